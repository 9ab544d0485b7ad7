//! One slice's matrix instructions, with their packs in the order that core gives.

use anygemm_core::DType;
use anygemm_core::internal::instruction::{Cores, Instruction};
use anygemm_core::internal::lanes::{Lanes, SIDE};
use anygemm_core::internal::packs::{Issue, Pool, Timing, packs_per_fragment, schedule};
use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::smem::SmemTile;
use anygemm_core::internal::source::list;

use super::code::{Code, cpp};

pub fn multiplier(code: &Code, policy: &Policy, lanes: Lanes) {
    let wave = policy.wave_tile;
    code.constants(&[
        ("WAVE", lanes.cores.wave_size()),
        ("WAVE_M", wave.m),
        ("WAVE_N", wave.n),
        ("SLICE", wave.k),
    ]);
    code.constants(&[
        ("SIDE", SIDE),
        ("LANE_RUN", lanes.run()),
        ("LANE_SUMS", lanes.sums()),
        ("NEIGHBOURS", lanes.neighbours(wave.n)),
    ]);
    code.function("wave_origin(u32 wave)", policy.wave_origin(code.named("wave")));
    code.function("run_place(u32 lane)", lanes.run_place(code.named("lane")));
    code.function(
        "sum_place(u32 lane, u32 index)",
        lanes.sum_place(code.named("lane"), code.named("index")),
    );
    // Beside a quantised A, the instruction may sum in integers.
    let own = policy.instruction.accumulator;
    let sum = if own == policy.types.accumulator { "Sum" } else { own.name() };
    cpp!(code, "\ntypedef Vector<{sum}, LANE_SUMS> Sums;");
    instruction(code, policy.instruction, lanes);
    code.part(include_str!("cpp/matrix.h"));
    code.block("\nDEVICE void Multiplier::multiply(u32 set)", || multiply(code, policy, lanes));
}

/// Writes `mma`, which takes its operands as words.
fn instruction(code: &Code, instruction: Instruction, lanes: Lanes) {
    let (cores, Instruction { a: dtype, sparse, .. }) = (lanes.cores, instruction);
    let operand = |name: &str, registers: u32| {
        let element = match dtype {
            DType::F16 | DType::F32 | DType::F64 => dtype.name(),
            DType::Bf16 => "i16",
            _ if cores.is_cdna() && !sparse && registers == 2 => "i64",
            _ => "i32",
        };
        let bytes = if element.ends_with("16") {
            2
        } else if element.ends_with("64") {
            8
        } else {
            4
        };
        let value = match 4 * registers / bytes {
            1 => format!("cast<{element}>({name})"),
            count => format!("cast<Vector<{element}, {count}>>({name})"),
        };
        // RDNA is told whether each operand is signed.
        if dtype == DType::I8 && !cores.is_cdna() { format!("true, {value}") } else { value }
    };
    let modifiers = match (cores.is_cdna(), sparse) {
        (true, false) => ", 0, 0, 0",
        (true, true) => ", 0, 0",
        (false, _) if dtype == DType::I8 => ", false",
        (false, _) => "",
    };
    let ([left, right], positions) = (lanes.registers(), |text| if sparse { text } else { "" });
    let signature = format!(
        "Array<u32, {left}> left, Array<u32, {right}> right, Sums sums{}",
        positions(", u32 positions")
    );
    code.block(format!("DEVICE Sums mma({signature})"), || {
        let (left, right, name) =
            (operand("left", left), operand("right", right), builtin(instruction, lanes));
        cpp!(
            code,
            "return __builtin_amdgcn_{name}({left}, {right}, sums{}{modifiers});",
            positions(", positions")
        );
    });
}

/// An instruction keeps the name of its builtin from the generation that brought it in.
fn builtin(instruction: Instruction, lanes: Lanes) -> String {
    let name = |lanes: Lanes| lanes.mnemonic()["v_".len()..].to_string();
    match lanes.cores {
        Cores::Cdna3 if instruction.a.size() > 1 && !instruction.sparse && !lanes.reads_tf32() => {
            let mut older = lanes;
            older.cores = Cores::Cdna2;
            name(older)
        }
        Cores::Cdna2 | Cores::Cdna3 => name(lanes),
        Cores::Rdna4 if !instruction.sparse => name(lanes) + "_w32_gfx12",
        Cores::Rdna3 | Cores::Rdna4 => name(lanes) + "_w32",
    }
}

/// One operand's fragments in a slice. They are numbered across the wave's tile, and then along k.
struct Side {
    name: &'static str,
    /// Fragments across the wave's tile, and the registers of each.
    across: u32,
    registers: u32,
    /// The reads that make up a register, if it needs packs.
    reads: u32,
}

impl Side {
    fn new(name: &'static str, tile: &SmemTile, rows: u32, registers: u32) -> Self {
        let reads = if tile.k_major { 1 } else { 4_u32.div_ceil(tile.dtype.size()) };
        Self { name, across: rows / SIDE, registers, reads }
    }

    fn inst_per_pack(&self) -> u32 {
        packs_per_fragment(self.registers, 4 / self.reads)
    }

    /// One of the words that were read for a register of a fragment.
    fn read(&self, fragment: u32, register: u32, index: u32) -> String {
        let word = (fragment / self.across * self.registers + register) * self.reads + index;
        format!("{}.words[set][{}][{word}]", self.name, fragment % self.across)
    }

    /// The pack that has this number. Two reads make a register in one pack, and four in three.
    fn pack(&self, number: u32) -> String {
        let (register, stage) = (number / (self.reads - 1), number % (self.reads - 1));
        let read = |index| self.read(register / self.registers, register % self.registers, index);
        match (self.reads, stage) {
            (2, _) => format!("pack_halves({}, {})", read(0), read(1)),
            (_, 2) => format!("pack_halves({0}{1}, {0}{2})", self.name, number - 2, number - 1),
            _ => format!("pack_bytes({}, {})", read(2 * stage), read(2 * stage + 1)),
        }
    }

    /// A fragment's registers.
    fn operand(&self, fragment: u32) -> String {
        let register = |index| match self.reads - 1 {
            0 => self.read(fragment, index, 0),
            packs => {
                format!("{}{}", self.name, (fragment * self.registers + index + 1) * packs - 1)
            }
        };
        format!("{{{}}}", list((0..self.registers).map(register)))
    }
}

fn multiply(code: &Code, policy: &Policy, lanes: Lanes) {
    let ([left, right], wave, sparse) =
        (lanes.registers(), policy.wave_tile, policy.instruction.sparse);
    // A run that is shorter than an instruction leaves its last registers zero.
    let filled = lanes.run() * policy.instruction.a.size() / 4;
    let (left, right) = (
        Side::new("left", &policy.smem.b, wave.n, left.min(filled)),
        Side::new("right", &policy.smem.a, wave.m, right.min(filled)),
    );
    // Each left fragment meets each right one, one step of k after another.
    let per_step = left.across * right.across;
    let reads = |index: u32| {
        let fragment = index / right.across;
        [fragment, fragment, index / per_step * right.across + index % right.across]
    };
    let fragments: Vec<_> =
        (0..per_step * lanes.run().div_ceil(lanes.depth())).map(reads).collect();
    let inst_per_pack = [left.inst_per_pack(), sparse.into(), right.inst_per_pack()];
    // Without packs, the compiler may order the instructions as it likes.
    let pin = if inst_per_pack == [0; 3] { "" } else { " PIN;" };
    if !pin.is_empty() {
        code.lines("PIN;");
    }
    for issue in schedule(&fragments, inst_per_pack, Timing::of(lanes.cores)) {
        match issue {
            Issue::Pack(Pool::A, number) => {
                cpp!(code, "const u32 left{number} = {}; PIN; // pool A", left.pack(number))
            }
            Issue::Pack(Pool::B, number) => {
                cpp!(code, "const u32 right{number} = {}; PIN; // pool B", right.pack(number))
            }
            Issue::Pack(Pool::Metadata, number) => {
                let pack = format!("pack_positions(left.positions[set][{number}], selector())");
                cpp!(code, "const u32 positions{number} = {pack}; PIN; // pool metadata");
            }
            Issue::Nop(more) => cpp!(code, "// s_nop {more}, which the compiler adds."),
            Issue::Multiply(index) => {
                let [of_left, _, of_right] = fragments[index as usize];
                let sums = format!(
                    "sums[{}]",
                    of_right % right.across * left.across + of_left % left.across
                );
                let positions =
                    if sparse { format!(", positions{of_left}") } else { String::new() };
                cpp!(
                    code,
                    "{sums} = mma({}, {}, {sums}{positions});{pin}",
                    left.operand(of_left),
                    right.operand(of_right)
                );
            }
        }
    }
}
