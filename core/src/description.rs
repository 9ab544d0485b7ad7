//! What every kernel of every backend reports about itself.

use serde::Serialize;

use crate::{PlanOptions, Precision, Split};

/// How a kernel's mainloop overlaps its loads with its products.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Schedule {
    /// Global memory to registers to one buffer of shared memory, with two barriers a tile.
    Basic,
    /// Several tiles wait in registers, ahead of one buffer of shared memory.
    Prefetch,
    /// Two buffers of shared memory, with fragments read a step ahead and one barrier a tile.
    DoubleBuffer,
    /// Waves meet and raise their priority while they multiply, so that another block loads meanwhile.
    Interwave,
    /// A ring of stages that asynchronous copies fill.
    Multistage,
    /// Persistent: a producer fills a ring of stages for consumers that split one tile.
    Cooperative,
    /// Persistent: two consumers own different tiles, and each stores while the other multiplies.
    Pingpong,
    /// For few rows: streams the other operand once, at the speed of memory.
    Vector,
    /// For small products: the blocks of a cluster share one tile's k, and add up through shared memory.
    Cluster,
}

crate::named!(Schedule, "schedule", {
    Basic => "basic", Prefetch => "prefetch", DoubleBuffer => "double-buffer",
    Interwave => "interwave", Multistage => "multistage", Cooperative => "cooperative", Pingpong => "pingpong",
    Vector => "vector", Cluster => "cluster",
});

/// How a tile is arranged in shared memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SmemLayout {
    /// Line after line.
    Plain,
    /// One pack of padding after each line moves the next line to other banks.
    Padded,
    /// 16-byte vectors are permuted within each line, as TMA does it.
    Xor,
}

crate::named!(SmemLayout, "shared-memory layout", {
    Plain => "plain", Padded => "padded", Xor => "xor",
});

/// A kernel's use of shared memory.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SmemDescription {
    /// The arrangement of the tiles.
    pub layout: SmemLayout,
    /// Bytes of one stage of A.
    pub size_a: u32,
    /// Bytes of one stage of B.
    pub size_b: u32,
    /// Bytes in all: every stage, the epilogue's staging, barriers and alignment.
    pub size: u32,
    /// Elements of A that are contiguous and move together.
    pub pack_a: u32,
    /// Elements of B that are contiguous and move together.
    pub pack_b: u32,
}

/// What a kernel is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Description {
    /// The name to ask for it by. It is the same for every layout and output type.
    pub name: String,
    /// The target that it is written for, such as `wgsl` or `sm_90a`.
    pub target: String,
    /// The precision of its inputs.
    pub precision: Precision,
    /// The schedule of its mainloop.
    pub schedule: Schedule,
    /// The mnemonic of the instruction that multiplies.
    pub instruction: String,
    /// The m, n and k of a block's tile.
    pub tile: [u32; 3],
    /// Tiles of A and B that shared memory holds at once.
    pub stages: u32,
    /// Whether it multiplies 2:4 sparse weights.
    pub sparse: bool,
    /// Its use of shared memory.
    pub smem: SmemDescription,
    /// Threads per block.
    pub threads: u32,
    /// Blocks along m and n that share their loads.
    pub cluster: [u32; 2],
    /// Whether it computes the transposed product, Dᵀ = BᵀAᵀ.
    pub swapped: bool,
    /// How it shares out the sum over k.
    pub split: Split,
}

impl Description {
    /// The options that make planning choose exactly this kernel, orientation and split.
    pub fn options(&self) -> PlanOptions {
        PlanOptions::new().kernel(&self.name).swapped(self.swapped).split(self.split)
    }
}

impl std::fmt::Display for Description {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { name, target, schedule, instruction, tile: [m, n, k], stages, .. } = self;
        write!(f, "{name} for {target}: {schedule} schedule, {instruction}, {m}×{n}×{k} tiles, ")?;
        let plural = if *stages == 1 { "" } else { "s" };
        let SmemDescription { size, layout, .. } = self.smem;
        write!(f, "{stages} stage{plural}, {size} bytes of {layout} shared memory")?;
        if self.swapped {
            write!(f, ", operands swapped")?;
        }
        if self.split != Split::None {
            write!(f, ", {}", self.split)?;
        }
        Ok(())
    }
}

/// A kernel that planning considered for a problem. It has either an estimate or a refusal.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Candidate {
    /// The kernel, in the orientation and with the split that were considered.
    pub kernel: Description,
    /// The cost model's estimate of the whole plan, in microseconds.
    pub estimate_us: Option<f64>,
    /// Why the kernel can't serve.
    pub refusal: Option<String>,
}
