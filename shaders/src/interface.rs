//! What all kernels have in common: the header, the parameters and the bindings' numbers.

use anygemm_core::DType;
use anygemm_core::internal::batch::Groups;
use anygemm_core::internal::instruction::Family;
use anygemm_core::internal::operands::{KERNEL_MATRICES, Slot};
use anygemm_core::internal::order::{Partition, TileOrder};
use anygemm_core::internal::plan::Kernel;
use anygemm_core::internal::policy::{Access, Aliasing, Policy};
use anygemm_core::internal::sort::sort_by;
use anygemm_core::internal::target::{Compiler, Target};
use anygemm_core::internal::types::Types;

use crate::code::{Code, Index, wgsl};
use crate::global::{Memory, stores_halves};
use crate::matrices::Spelling;
use crate::{vector, work};

/// The name of every kernel's function.
pub const ENTRY_POINT: &str = "main";
/// The number of the uniform binding that holds the parameters.
pub const PARAMETERS_BINDING: u32 = 0;
/// The size of the parameters, in 32-bit words.
pub const PARAMETER_WORDS: usize = 8 * Binding::COUNT + 28;

/// A storage binding: one for each of core's operands, and those for the records of packed weights.
///
/// A's also holds its codes, or what a repack or a reduce pass reads. D's holds whatever the kernel writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Binding(usize);

impl Binding {
    pub(crate) const COUNT: usize = KERNEL_MATRICES + 2;
    pub(crate) const A: Self = Self::new(Slot::A);
    pub(crate) const B: Self = Self::new(Slot::B);
    pub(crate) const C: Self = Self::new(Slot::C);
    pub(crate) const D: Self = Self::new(Slot::D);
    pub(crate) const RECORDS: Self = Self(KERNEL_MATRICES);
    pub(crate) const UP: Self = Self::new(Slot::Up);
    pub(crate) const UP_RECORDS: Self = Self(KERNEL_MATRICES + 1);
    pub(crate) const INPUTS: [Self; 2] = [Self::A, Self::B];

    pub(crate) const fn new(slot: Slot) -> Self {
        Self(slot as usize)
    }

    pub(crate) fn all() -> [Self; Self::COUNT] {
        std::array::from_fn(Self)
    }

    /// Matrices that overlap in one buffer are found behind the last of their bindings in this order.
    /// D is written through its own, and those that are read most have the fewest places to look.
    pub(crate) fn homes() -> [Self; Self::COUNT] {
        let mut homes = Self::all();
        let rank = |home: &Self| [Self::A, Self::B, Self::D].iter().position(|it| it == home);
        sort_by(&mut homes, |x, y| rank(x).cmp(&rank(y)));
        homes
    }

    /// Those in the layout of `kernel`, in order: A to D, and the others that its types call for. No
    /// kernel has more than WebGPU's default of eight.
    pub fn of(kernel: &Kernel) -> impl Iterator<Item = Self> + use<> {
        let types = kernel.types();
        Self::all().into_iter().filter(move |&binding| match types {
            None => binding.0 <= Self::D.0,
            Some(it) if binding.0 >= KERNEL_MATRICES => {
                let is_there = binding == Self::RECORDS || it.gate().is_some();
                is_there && it.weights.is_some() && !it.planes_share_a_binding()
            }
            Some(it) => it.takes(Slot::nth(binding.0)),
        })
    }

    /// Its number in the bind group.
    pub const fn number(self) -> u32 {
        self.0 as u32 + 1
    }

    /// Whether `kernel` declares it `read`. Inputs that may lie in D's buffer are `read_write`.
    pub fn is_read_only(self, kernel: &Kernel) -> bool {
        !self.is_writable(aliasing(kernel))
    }

    /// Records are bound as UP is.
    pub(crate) fn is_writable(self, aliasing: Aliasing) -> bool {
        aliasing.writes(if self.0 < KERNEL_MATRICES { Slot::nth(self.0) } else { Slot::Up })
    }

    pub(crate) const fn index(self) -> usize {
        self.0
    }

    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::RECORDS => "records",
            Self::UP_RECORDS => "up_records",
            _ => Slot::nth(self.0).name(),
        }
    }
}

/// Where a matrix lies, in elements from the start of a binding. Negative strides wrap.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Placement {
    /// Its own binding, unless it shares another's.
    pub binding: u32,
    pub offset: u32,
    pub strides: [u32; 2],
    pub batch_strides: [u32; 2],
    pub repeat: u32,
    /// The repeats of its first matrix that earlier passes have used.
    pub repeated: u32,
}

impl Placement {
    /// A matrix that isn't to be read.
    pub const ABSENT: Self = Self {
        binding: 0,
        offset: 0,
        strides: [0; 2],
        batch_strides: [0; 2],
        repeat: 1,
        repeated: 0,
    };

    const fn words(self) -> [u32; 8] {
        let Self { strides: [down, across], batch_strides: [outer, inner], .. } = self;
        [self.binding, self.offset, down, across, outer, inner, self.repeat, self.repeated]
    }
}

/// The parameters of a pass, as [`declare`] spells them.
pub(crate) struct Parameters {
    pub matrices: [Placement; Binding::COUNT],
    /// The bits of alpha and of beta.
    pub scalars: [u64; 2],
    pub size: [u32; 3],
    pub batches: [u32; 2],
    pub activates: bool,
    pub order: TileOrder<u32>,
    pub partition: Partition<u32>,
    pub groups: Groups<u32>,
}

impl Parameters {
    pub fn words(&self) -> [u32; PARAMETER_WORDS] {
        let scalars = self.scalars.map(|bits| [bits as u32, (bits >> 32) as u32]);
        let mut values = (self.matrices.into_iter().flat_map(Placement::words))
            .chain(scalars.into_iter().flatten())
            .chain(self.size)
            .chain(self.batches)
            .chain([self.activates.into()])
            .chain(self.order.values())
            .chain(self.partition.values())
            .chain(self.groups.values());
        std::array::from_fn(|_| values.next().unwrap_or(0))
    }
}

pub(crate) fn declare(code: &Code) {
    let fields: [Vec<_>; 3] = [
        TileOrder::from_names(|name| name).values().collect(),
        Partition::from_names(|name| name).values().collect(),
        Groups::from_names(|name| name).values().collect(),
    ];
    wgsl!(
        code,
        "
        // Element (i, j) is element offset + i * row_stride + j * col_stride of a binding, modulo 2^32.
        struct Matrix {{
            binding: u32, offset: u32, row_stride: u32, col_stride: u32,
            outer_stride: u32, inner_stride: u32, repeat: u32, repeated: u32,
        }}

        struct Parameters {{
            {}: Matrix,
            alpha: vec2<u32>, beta: vec2<u32>,
            m: u32, n: u32, k: u32, outer: u32, inner: u32, activates: u32,
            {}
        }}

        @group(0) @binding({PARAMETERS_BINDING}) var<uniform> params: Parameters;",
        Binding::all().map(Binding::name).join(": Matrix, "),
        fields.map(|names| names.join(": u32, ") + ": u32,").join("\n")
    );
}

pub(crate) fn parameter<'a>(code: &'a Code, name: &str) -> Index<'a> {
    code.named(format!("params.{name}"))
}

/// Writes the entry point. Its body has `block`, `thread`, and the further `builtins` by their names.
pub(crate) fn entry_point(code: &Code, threads: u32, builtins: &[&str], body: impl FnOnce()) {
    let type_of = |it| if it == "num_workgroups" { "vec3<u32>" } else { "u32" };
    let more: String =
        builtins.iter().map(|&it| format!(", @builtin({it}) {it}: {}", type_of(it))).collect();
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
    types.remarks().iter().for_each(|remark| wgsl!(code, "// {remark}"));
    if policy.partials {
        code.lines("// Each block leaves the sums of one slice of k, for a reduce pass.");
    }
    extensions(code, &types, policy.d, policy.aliasing, instruction.a == DType::F16);
    let has_matrices = instruction.family == Family::Cooperative;
    if code.is_for_browsers() && (has_matrices || vector::adds_by_waves(code, policy)) {
        code.lines("enable subgroups;");
    }
    if has_matrices {
        wgsl!(code, "enable {};", Spelling::of(code).extension());
    }
    declare(code);
    work::declare(Memory::of(code, policy));
    if policy.smem.has_flag {
        code.lines("var<workgroup> has_tile: u32;");
    }
}

/// Enables the types that a kernel with an epilogue uses.
pub(crate) fn extensions(
    code: &Code,
    types: &Types,
    d: Access,
    aliasing: Aliasing,
    f16_factors: bool,
) {
    if f16_factors || stores_halves(code, types.d, d, aliasing) {
        code.lines("enable f16;");
    }
    if types.accumulator == DType::F64 && code.dialect.compiler != Compiler::Naga30 {
        code.lines("enable wgpu_f64;");
    }
}

pub(crate) fn has_writable_inputs(kernel: &Kernel) -> bool {
    aliasing(kernel) != Aliasing::None
}

pub(crate) const fn aliasing(kernel: &Kernel) -> Aliasing {
    match kernel {
        Kernel::Repack(_) | Kernel::Tabulate(_) => Aliasing::None,
        // Its source may be a sorted copy in the workspace.
        Kernel::Narrow(_) | Kernel::Quantise(_) => Aliasing::Apart,
        Kernel::Product(policy) => policy.aliasing,
        Kernel::Reduce(reduce) => reduce.aliasing,
    }
}
