//! Compiles a kernel with clang, and parses its disassembly.

use std::process::Command;

fn run(tool: &str, arguments: &[&str]) -> Result<String, String> {
    let output = Command::new(tool)
        .args(arguments)
        .output()
        .unwrap_or_else(|error| panic!("{tool}: {error}"));
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(text) } else { Err(text) }
}

/// One machine instruction.
pub struct Line {
    pub opcode: String,
    /// The vector registers of each operand.
    pub operands: Vec<std::ops::Range<u32>>,
    pub wait_states: u32,
    /// If it waits for loads from global memory: how many may stay in flight.
    pub loads_left: Option<u32>,
    address: i64,
    /// The address that a branch goes to.
    target: Option<i64>,
}

impl Line {
    fn parse(text: &str) -> Option<Self> {
        let (text, comment) = text.strip_prefix('\t')?.split_once("// ")?;
        let (opcode, operands) = text.trim().split_once(' ').unwrap_or((text.trim(), ""));
        let address = i64::from_str_radix(comment.split_once(':')?.0, 16).ok()?;
        // A branch counts words from the next instruction, in 16 bits with a sign.
        let words = operands.parse::<u16>().ok().filter(|_| opcode.contains("branch"));
        let immediate = || u32::from_str_radix(operands.strip_prefix("0x")?, 16).ok();
        let registers = |operand: &str| {
            let span = operand.trim().strip_prefix('v')?.trim_matches(['[', ']']);
            let (first, last) = span.split_once(':').unwrap_or((span, span));
            Some(first.parse().ok()?..last.parse::<u32>().ok()? + 1)
        };
        Some(Self {
            opcode: opcode.into(),
            operands: operands.split(',').map(|it| registers(it).unwrap_or(0..0)).collect(),
            wait_states: if opcode == "s_nop" { operands.parse::<u32>().ok()? + 1 } else { 1 },
            loads_left: match opcode {
                "s_wait_loadcnt" => immediate(),
                "s_wait_loadcnt_dscnt" => immediate().map(|both| both >> 8),
                _ => operands
                    .split_once("vmcnt(")
                    .and_then(|it| it.1.split(')').next()?.parse().ok()),
            },
            address,
            target: words.map(|words| address + 4 + 4 * i64::from(words as i16)),
        })
    }

    pub fn is_load(&self) -> bool {
        self.opcode.starts_with("global_load")
    }

    pub fn is_pack(&self) -> bool {
        self.opcode == "v_perm_b32"
    }
}

/// The machine code, and the notes that say what it uses.
pub fn compile(arch: &str, source: &str) -> Result<(Vec<Line>, String), String> {
    let folder = tempfile::tempdir().unwrap();
    let [hip, object] =
        ["k.hip", "k.co"].map(|name| folder.path().join(name).display().to_string());
    std::fs::write(&hip, source).unwrap();
    let flags = "-x hip -std=c++17 --offload-device-only --no-gpu-bundle-output -nogpuinc -nogpulib -O3 -Werror";
    let arch = format!("--offload-arch={arch}");
    run("clang-22", &flags.split(' ').chain([&arch, &hip, "-o", &object]).collect::<Vec<_>>())?;
    let code = run("llvm-objdump-22", &["-d", &object])?;
    Ok((
        code.lines().filter_map(Line::parse).collect(),
        run("llvm-readelf-22", &["--notes", &object])?,
    ))
}

pub fn note(notes: &str, key: &str) -> u32 {
    notes
        .split(&format!(".{key}:"))
        .nth(1)
        .unwrap()
        .split_whitespace()
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

/// The longest loop that loads from global memory. One with a barrier comes first, since a branch of the
/// epilogue may go backwards too.
pub fn mainloop(code: &[Line]) -> &[Line] {
    let ending_at = |(last, line): (usize, &Line)| {
        let first = code.iter().position(|it| Some(it.address) == line.target)?;
        code.get(first..=last).filter(|body| body.iter().any(Line::is_load))
    };
    let loops = code.iter().enumerate().filter_map(ending_at);
    let has_barrier = |body: &[Line]| body.iter().any(|it| it.opcode.starts_with("s_barrier"));
    loops.max_by_key(|body| (has_barrier(body), body.len())).expect("a product has a loop over k")
}
