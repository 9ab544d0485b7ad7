//! What all kernels have in common: the header, the parameters and the bindings' numbers.

use anygemm_core::DType;
use anygemm_core::internal::index::Int;
use anygemm_core::internal::order::{Partition, TileOrder};
use anygemm_core::internal::plan::Kernel;
use anygemm_core::internal::policy::{Access, Policy};
use anygemm_core::internal::target::{Compiler, Target};
use anygemm_core::internal::types::Types;

use crate::code::{Code, Index, wgsl};
use crate::global::stores_halves;

/// The name of every kernel's function.
pub const ENTRY_POINT: &str = "main";
/// The number of the uniform binding that holds the parameters.
pub const PARAMETERS_BINDING: u32 = 0;
/// The size of the parameters, in 32-bit words.
pub const PARAMETER_WORDS: usize = 34;

/// A storage binding. Its discriminant is its number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Binding {
    /// A, or what a repack or a reduce pass reads.
    A = 1,
    /// B.
    B,
    /// C.
    C,
    /// Whatever the kernel writes: D, partial sums or a repacked matrix.
    D,
}

impl Binding {
    /// Every storage binding, in order.
    pub const ALL: [Self; 4] = [Self::A, Self::B, Self::C, Self::D];

    pub(crate) const fn name(self) -> &'static str {
        ["a", "b", "c", "d"][self as usize - 1]
    }
}

/// Where a matrix lies, in elements from the start of a binding. Negative strides wrap.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Placement {
    /// Its own binding, unless it shares a later one. Zero for a C that isn't to be read.
    pub binding: u32,
    pub offset: u32,
    pub strides: [u32; 2],
}

/// The parameters of a pass, as [`declare`] spells them.
pub(crate) struct Parameters {
    pub matrices: [Placement; 4],
    /// The bits of alpha and of beta.
    pub scalars: [u64; 2],
    pub size: [u32; 3],
    pub order: TileOrder<u32>,
    pub partition: Partition<u32>,
}

impl Parameters {
    pub fn words(&self) -> [u32; PARAMETER_WORDS] {
        let matrices =
            self.matrices.map(|it| [it.binding, it.offset, it.strides[0], it.strides[1]]);
        let scalars = self.scalars.map(|bits| [bits as u32, (bits >> 32) as u32]);
        let mut values = (matrices.into_iter().flatten().chain(scalars.into_iter().flatten()))
            .chain(self.size)
            .chain(self.order.values())
            .chain(self.partition.values());
        std::array::from_fn(|_| values.next().unwrap_or(0))
    }
}

pub(crate) fn declare(code: &Code) {
    code.lines(
        "
        // Element (i, j) is element offset + i * row_stride + j * col_stride of a binding, modulo 2^32.
        struct Matrix { binding: u32, offset: u32, row_stride: u32, col_stride: u32 }

        struct Parameters {
            a: Matrix, b: Matrix, c: Matrix, d: Matrix,
            alpha: vec2<u32>, beta: vec2<u32>,
            m: u32, n: u32, k: u32,",
    );
    let mut names = Vec::new();
    TileOrder::from_names(|name| names.push(format!("{name}: u32,")));
    code.lines(&std::mem::take(&mut names).join(" "));
    Partition::from_names(|name| names.push(format!("{name}: u32,")));
    wgsl!(
        code,
        "{}
        }}

        @group(0) @binding({PARAMETERS_BINDING}) var<uniform> params: Parameters;",
        names.join(" ")
    );
}

pub(crate) fn parameter<'a>(code: &'a Code, name: &str) -> Index<'a> {
    code.named(format!("params.{name}"))
}

pub(crate) fn partition(code: &Code) -> Partition<Index<'_>> {
    Partition::from_names(|name| parameter(code, name))
}

/// The first row and column of the tile at `index` in the order.
pub(crate) fn tile_origin<'a>(code: &'a Code, index: Index<'a>, tile: [u32; 2]) -> [Index<'a>; 2] {
    let [row, col] = TileOrder::from_names(|name| parameter(code, name)).position(index);
    [row.times(tile[0]).bind("top"), col.times(tile[1]).bind("left")]
}

/// What one block of a product kernel computes.
pub(crate) struct Work<'a> {
    /// The tile's first row and column in D.
    pub origin: [Index<'a>; 2],
    pub k_begin: Index<'a>,
    pub k_end: Index<'a>,
    /// Where the sums go, if they are partial.
    pub slot: Option<Index<'a>>,
}

impl<'a> Work<'a> {
    pub fn new(code: &'a Code, policy: &Policy) -> Self {
        let (block, k, tile) = (code.named("block.x"), parameter(code, "k"), policy.tile);
        if !policy.partials {
            let origin = tile_origin(code, block, [tile.m, tile.n]);
            return Self { origin, k_begin: code.constant(0), k_end: k, slot: None };
        }
        // Under split-K, every tile belongs to the tail.
        let unit = Partition { whole: code.constant(0), ..partition(code) }.unit(block);
        let origin = tile_origin(code, unit.tile.bind("tile"), [tile.m, tile.n]);
        let k_begin = unit.first_k_tile.times(tile.k).bind("k_begin");
        let k_end = (k_begin + unit.k_tiles.times(tile.k)).at_most(k).bind("k_end");
        Self { origin, k_begin, k_end, slot: Some(unit.slot.bind("slot")) }
    }
}

/// Writes the entry point. Its body has `block`, `thread`, and the further `builtins` by their names.
pub(crate) fn entry_point(code: &Code, threads: u32, builtins: &[&str], body: impl FnOnce()) {
    let more: String = builtins.iter().map(|it| format!(", @builtin({it}) {it}: u32")).collect();
    wgsl!(code, "\n@compute @workgroup_size({threads})");
    let always =
        "@builtin(workgroup_id) block: vec3<u32>, @builtin(local_invocation_index) thread: u32";
    code.block(format!("fn {ENTRY_POINT}({always}{more})"), body);
}

/// The description of a product kernel, its extensions and its parameters.
pub(crate) fn product_header(code: &Code, target: &Target, policy: &Policy) {
    let Policy { types, instruction, .. } = *policy;
    wgsl!(code, "// {}", policy.describe(target).to_string().replacen(": ", "\n// ", 1));
    let matrices = [("A", Some(types.a), policy.a), ("B", Some(types.b), policy.b)];
    let outputs = [("C", types.c, policy.c), ("D", Some(types.d), policy.d)];
    for (name, dtype, access) in matrices.iter().chain(outputs.iter().filter(|_| !policy.partials))
    {
        let Some(dtype) = dtype else { continue };
        match access.vector_bytes {
            Some(bytes) => {
                wgsl!(code, "// {name}: {dtype}, {bytes} bytes at a time along {:?}", access.along)
            }
            None => wgsl!(code, "// {name}: {dtype}, with any strides"),
        }
    }
    if policy.partials {
        code.lines("// Each block leaves the sums of one slice of k, for a reduce pass.");
    }
    extensions(code, &types, policy.d, policy.aliasing, instruction.a == DType::F16);
    if instruction.shape.m > 1 {
        code.lines("enable wgpu_cooperative_matrix;");
    }
    declare(code);
}

/// Enables the types that a kernel with an epilogue uses.
pub(crate) fn extensions(code: &Code, types: &Types, d: Access, aliasing: bool, f16_cells: bool) {
    if f16_cells || stores_halves(code, types.d, d, aliasing) {
        code.lines("enable f16;");
    }
    if types.accumulator == DType::F64 && code.dialect.compiler != Compiler::Naga30 {
        code.lines("enable wgpu_f64;");
    }
}

pub(crate) const fn is_aliasing(kernel: &Kernel) -> bool {
    match kernel {
        Kernel::Repack(_) => false,
        Kernel::Product(policy) => policy.aliasing,
        Kernel::Reduce(reduce) => reduce.aliasing,
    }
}
