//! AMD's matrix instructions: their names, and what each lane of a wave holds.
//!
//! A kernel gives its tile of B to the instruction as the first operand, the *left*, and its tile of A
//! as the *right*. Then a lane's sums lie in one row of D, and sparse weights are where the hardware
//! wants them.
//!
//! An instruction pairs up the k of its operands lane by lane, so a kernel may share k out as it likes,
//! if it does so alike for both. A lane takes one *run* of neighbours from each slice, and feeds them to
//! one instruction after another. A run is at least one read of 16 bytes, unless a slice must be one group.
//!
//! Likewise any column of B may stand in any row of the left operand. They stand so that a lane's sums
//! are neighbours in D, and it stores them in whole vectors without trading any with other lanes.

use super::index::Int;
use super::instruction::{Cores, Family, Instruction};
use super::packing::VECTOR_WORDS;
use super::smem::VECTOR_BYTES;
use crate::DType;

/// The rows, and the columns, of every instruction.
pub const SIDE: u32 = 16;
/// The k of quantised weights that a lane decodes at a time: a pair from each word of a vector.
pub const CODE_RUN: u32 = 2 * VECTOR_WORDS;

impl Cores {
    pub const fn is_cdna(self) -> bool {
        matches!(self, Self::Cdna2 | Self::Cdna3)
    }

    pub const fn wave_size(self) -> u32 {
        if self.is_cdna() { 64 } else { 32 }
    }
}

/// How the lanes of a wave share one instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lanes {
    pub cores: Cores,
    instruction: Instruction,
    /// The k of a slice, if that isn't the least that fills a read and an instruction.
    slice: Option<u32>,
}

impl Lanes {
    /// `None` unless it is one of AMD's matrix instructions.
    pub const fn of(instruction: Instruction) -> Option<Self> {
        if let Family::Amd(cores) = instruction.family {
            Some(Self { cores, instruction, slice: None })
        } else {
            None
        }
    }

    /// The same, with slices of so much k. Zeros fill up an instruction that is deeper.
    pub const fn sliced(self, k: u32) -> Self {
        Self { slice: Some(k), ..self }
    }

    /// The groups of 16 lanes that share out k. Under RDNA 3, both halves of a wave hold the same.
    pub const fn groups(&self) -> u32 {
        if matches!(self.cores, Cores::Rdna3) { 1 } else { self.cores.wave_size() / SIDE }
    }

    /// The k that a lane holds for one instruction.
    pub const fn depth(&self) -> u32 {
        self.instruction.shape.k / self.groups()
    }

    /// The k that a lane takes from each slice.
    pub fn run(&self) -> u32 {
        let least = self.depth().max(VECTOR_BYTES / self.instruction.a.size());
        self.slice.map_or(least, |k| k / self.groups())
    }

    /// The k of a slice.
    pub fn slice(&self) -> u32 {
        self.run() * self.groups()
    }

    /// The 32-bit registers of an instruction's left and right operand.
    pub fn registers(&self) -> [u32; 2] {
        let dense = self.depth() * self.instruction.a.size() / 4;
        [if self.instruction.sparse { dense / 2 } else { dense }, dense]
    }

    /// The row of a lane's run in a fragment of either operand, and the k at which it starts in a slice.
    pub fn run_place<I: Int>(&self, lane: I) -> [I; 2] {
        [lane.modulo(SIDE), lane.over(SIDE).modulo(self.groups()).times(self.run())]
    }

    /// The sums that a lane holds.
    pub const fn sums(&self) -> u32 {
        SIDE * SIDE / self.cores.wave_size()
    }

    /// Whether the groups of 16 lanes take the rows of the left operand in turn, and not in runs.
    fn sums_in_turn(&self) -> bool {
        self.cores == Cores::Rdna3 || self.instruction.a == DType::F64
    }

    /// The rows of the right and of the left operand that a lane's sum at `index` belongs to.
    pub fn sum_place<I: Int>(&self, lane: I, index: I) -> [I; 2] {
        let left = match self.sums_in_turn() {
            true => index.times(SIDE / self.sums()) + lane.over(SIDE),
            false => lane.over(SIDE).times(self.sums()) + index,
        };
        [lane.modulo(SIDE), left]
    }

    /// How many of a lane's sums are neighbours in D, in a wave that has so many `columns`. They come
    /// from as many fragments as it takes to fill a vector with 16-bit results, unless the inputs are wider.
    pub fn neighbours(&self, columns: u32) -> u32 {
        let wanted = VECTOR_BYTES / self.instruction.a.size().max(DType::F16.size());
        wanted.clamp(self.sums(), self.sums() * columns / SIDE)
    }

    /// The column of the tile that stands in a `row` of the left operands, which are counted on from one
    /// fragment to the next.
    pub fn column<I: Int>(&self, columns: u32, row: I) -> I {
        let (own, neighbours) = (row.modulo(SIDE), self.neighbours(columns));
        let (groups, fragments) = (SIDE / self.sums(), neighbours / self.sums());
        let [group, index] = match self.sums_in_turn() {
            true => [own.modulo(groups), own.over(groups)],
            false => [own.over(self.sums()), own.modulo(self.sums())],
        };
        let in_lane = row.over(SIDE).modulo(fragments).times(self.sums()) + index;
        row.over(fragments * SIDE).times(fragments * SIDE) + group.times(neighbours) + in_lane
    }

    /// The hardware's mnemonic. It names the left operand's type first.
    pub fn mnemonic(&self) -> String {
        let Instruction { shape, a, b, accumulator, .. } = self.instruction;
        let kind = self.instruction.short_name();
        let input = match a {
            DType::Fp8 | DType::Bf8 => format!("{b}_{a}"),
            DType::I8 if !self.cores.is_cdna() => "iu8".into(),
            DType::Bf16 if self.cores == Cores::Cdna2 => "bf16_1k".into(),
            _ if self.reads_tf32() => "xf32".into(),
            _ => a.to_string(),
        };
        let joint = if self.cores == Cores::Cdna2 { "" } else { "_" };
        format!("v_{kind}_{accumulator}_{shape}{joint}{input}")
    }

    /// Whether it drops the low bits of f32 inputs.
    pub fn reads_tf32(&self) -> bool {
        self.instruction.a == DType::F32 && self.depth() > 1
    }
}
