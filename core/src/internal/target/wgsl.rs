//! WebGPU devices.

use super::{Arch, Capabilities, DispatchLimits, Identity, Peaks, Target};
use crate::DType;
use crate::internal::instruction::{Family, Instruction};

/// The optional parts of WGSL that a device and its compiler have.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Wgsl {
    /// The type `f16`.
    pub f16: bool,
    /// The type `f64`.
    pub f64: bool,
    /// Operations across a wave, which WGSL calls a subgroup.
    pub subgroups: bool,
    pub compiler: Compiler,
    /// Whether `coopLoad` reads arrays of vectors. Vulkan's does, and Metal's takes only scalars.
    pub fragments_from_vectors: bool,
    pub class: Class,
}

/// What reads the source.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Compiler {
    /// It has f64 without asking, and no `bitcast` between words and `f16`s.
    Naga30,
    #[default]
    Naga31,
    /// Any browser's. It wants `enable subgroups`. Firefox's has no `bitcast` between words and `f16`s.
    Browser,
    /// A browser's that shows itself to be Chromium's, by having subgroup matrices.
    Chromium,
}

impl Compiler {
    pub const fn is_a_browsers(self) -> bool {
        matches!(self, Self::Browser | Self::Chromium)
    }

    /// Its function that multiplies cooperative matrices.
    pub const fn matrix_product(self) -> &'static str {
        match self {
            Self::Naga30 | Self::Naga31 => "coopMultiplyAdd",
            Self::Browser | Self::Chromium => "subgroupMatrixMultiplyAccumulate",
        }
    }
}

/// The kind of a device. WebGPU tells neither its compute units nor its registers nor its speed,
/// so they are estimated from this.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Class {
    /// A card with memory of its own.
    Discrete,
    /// Apple's, Intel's and AMD's GPUs beside a CPU, and whatever a browser doesn't name.
    #[default]
    Integrated,
    /// Mali, Adreno and PowerVR.
    Mobile,
    /// A CPU that stands in for a GPU.
    Software,
}

impl Class {
    /// Compute units, for a large device of the class: too many blocks cost less than too few.
    pub const fn units(self) -> u32 {
        match self {
            Self::Discrete => 132,
            Self::Integrated => 32,
            Self::Mobile | Self::Software => 8,
        }
    }

    /// Those of so many compute units of an H100.
    const fn peaks(self, emulates_matrices: bool) -> Peaks {
        let memory_gb_per_s = 3352 * self.units() / Self::Discrete.units();
        Peaks {
            megahertz: 1980,
            memory_gb_per_s,
            fma: [128, 32],
            // A driver that emulates them passes each factor from lane to lane.
            matrix: [
                if emulates_matrices || matches!(self, Self::Software) { 16 } else { 1280 },
                128,
            ],
            matrix_from_smem: 0,
            matrix_i8: None,
        }
    }

    /// The 32-bit registers that a thread can have without spilling.
    pub const fn registers(self) -> u32 {
        match self {
            Self::Discrete => 255,
            Self::Integrated => 128,
            Self::Mobile | Self::Software => 80,
        }
    }

    /// Whether kernels trade long code for speed. Small devices compile that slowly, and gain little.
    pub const fn unrolls(self) -> bool {
        matches!(self, Self::Discrete | Self::Integrated)
    }

    /// Whether elements of f16, fp8 or bf8 are left to `unpack2x16float`. WGSL lets it flush
    /// subnormals, which desktop drivers don't. A device that a browser doesn't name counts as
    /// integrated, so that class risks only f16's: they are tiny, and avoiding them costs speed.
    pub const fn unpacks(self, dtype: DType) -> bool {
        matches!((self, dtype), (Self::Discrete, _) | (Self::Integrated, DType::F16))
    }

    /// The multiply-adds of f32 that a slow device of the class does in well under a second.
    pub const fn work(self) -> u64 {
        match self {
            Self::Discrete => 1 << 37,
            Self::Integrated => 1 << 35,
            Self::Mobile => 1 << 33,
            Self::Software => 1 << 30,
        }
    }
}

impl Wgsl {
    /// Kernels count a binding's elements in 32 bits.
    pub const MOST_BINDING_BYTES: u64 = 1 << 31;

    /// The instruction for matrices that a device lists, if WGSL can name them and they sum in f32.
    pub fn instruction(self, shape: [u32; 3], inputs: DType, sums: DType) -> Option<Instruction> {
        let has_type = inputs == DType::F32 || inputs == DType::F16 && self.f16;
        // naga's only types are `coop_mat8x8` and `coop_mat16x16`.
        let has_shape = shape.iter().all(|it| matches!(it, 8 | 16))
            && (self.compiler == Compiler::Chromium || shape == [shape[0]; 3]);
        (has_type && has_shape && sums == DType::F32 && self.subgroups)
            .then(|| Instruction::matrix(Family::Cooperative, shape, (inputs, inputs)))
    }

    /// That GPU with WebGPU's default limits, and no matrix instruction yet.
    pub fn on(self, gpu: Identity) -> Target {
        Target { peaks: self.class.peaks(gpu.emulates_matrices()), ..self.with_default_limits() }
    }

    /// A device of this kind with WebGPU's default limits, and no matrix instruction.
    pub fn with_default_limits(self) -> Target {
        Target {
            arch: Arch::Wgsl(self),
            smem_per_block: 16_384,
            threads_per_block: 256,
            wave_sizes: [4, 128],
            units: self.class.units(),
            peaks: self.class.peaks(false),
            instructions: Vec::new(),
            can: Capabilities::default(),
            limits: Some(DispatchLimits {
                binding_bytes: 128 << 20,
                binding_alignment: 256,
                blocks: 65_535,
                work: self.class.work(),
            }),
        }
    }

    /// A device with WebGPU's default limits and no optional feature.
    pub fn typical() -> Target {
        Self::default().with_default_limits()
    }

    /// The target called `wgsl`. It has every kernel, and each uses only the features that it needs.
    pub fn named() -> Target {
        let Target { smem_per_block, instructions, .. } = Self::full();
        let wgsl = Self { f16: true, f64: true, ..Self::default() };
        Target { smem_per_block, instructions, ..wgsl.with_default_limits() }
    }

    /// A card with every optional feature, as NVIDIA's are through Vulkan.
    pub fn full() -> Target {
        let wgsl = Self {
            f16: true,
            f64: true,
            subgroups: true,
            compiler: Compiler::Naga31,
            fragments_from_vectors: true,
            class: Class::Discrete,
        };
        let base = wgsl.with_default_limits();
        Target {
            smem_per_block: 48 << 10,
            threads_per_block: 1024,
            wave_sizes: [32, 32],
            instructions: vec![Instruction::cooperative(16, DType::F16)],
            limits: base.limits.map(|limits| DispatchLimits { binding_bytes: 1 << 31, ..limits }),
            ..base
        }
    }
}
