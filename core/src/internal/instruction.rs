//! The instructions that multiply, as rows of data.

use super::index::{Int, Shape};
use super::lanes::Lanes;
use super::types::Types;
use crate::DType;

/// A family of instructions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Family {
    /// One thread's multiply-add, which every target has.
    Fma,
    /// NVIDIA's `mma.sync`: a wave multiplies fragments that are in its registers.
    MmaSync,
    /// NVIDIA's `wgmma`: four waves multiply tiles that are in shared memory, asynchronously.
    Wgmma,
    /// WGSL's packed dot product: one thread multiplies four pairs of bytes.
    Dot4,
    /// WGSL's cooperative matrices: a wave multiplies fragments whose lanes it can't see.
    Cooperative,
    /// AMD's MFMA and WMMA, and their sparse forms: see [`Lanes`].
    Amd(Cores),
}

/// The generations of AMD's matrix cores.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cores {
    Cdna2,
    Cdna3,
    Rdna3,
    Rdna4,
}

/// An instruction that multiplies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Instruction {
    pub family: Family,
    /// What one instruction multiplies. A target lists `wgmma` with its largest n.
    pub shape: Shape,
    /// The type in which it reads A. NVIDIA's matrix instructions read f32 as tf32.
    pub a: DType,
    /// The type in which it reads B.
    pub b: DType,
    pub accumulator: DType,
    /// Whether its A is 2:4 sparse. The shape counts the k of the dense matrix.
    pub sparse: bool,
}

impl Instruction {
    /// The multiply-add of one type.
    pub const fn fma(dtype: DType) -> Self {
        let shape = Shape::new(1, 1, 1);
        Self { family: Family::Fma, shape, a: dtype, b: dtype, accumulator: dtype, sparse: false }
    }

    /// The packed dot product of signed bytes.
    pub const DOT4: Self = Self::matrix(Family::Dot4, [1, 1, 4], (DType::I8, DType::I8));

    /// The product of square cooperative matrices of `dtype`, summed in f32.
    pub const fn cooperative(size: u32, dtype: DType) -> Self {
        Self::matrix(Family::Cooperative, [size; 3], (dtype, dtype))
    }

    /// A dense instruction that sums as the contract does.
    pub const fn matrix(family: Family, [m, n, k]: [u32; 3], (a, b): (DType, DType)) -> Self {
        let accumulator = match a {
            DType::F64 => DType::F64,
            DType::I8 => DType::I32,
            _ => DType::F32,
        };
        Self { family, shape: Shape::new(m, n, k), a, b, accumulator, sparse: false }
    }

    /// Whether this matrix instruction multiplies such inputs as they are, within the contract.
    pub fn takes(&self, types: &Types) -> bool {
        (self.a, self.b, self.accumulator) == (types.a, types.b, types.accumulator)
            && (self.a != DType::F32 || types.tf32)
    }

    /// Whether it sums in fewer bits than its accumulator's type has. Tensor cores keep about 14
    /// bits of a sum of 8-bit floats.
    pub const fn sums_short(&self) -> bool {
        matches!(self.a, DType::Fp8 | DType::Bf8)
    }

    /// The family's name, as it stands in the names of kernels.
    pub const fn short_name(&self) -> &'static str {
        match self.family {
            Family::Fma => "fma",
            Family::MmaSync if self.sparse => "mmasp",
            Family::MmaSync => "mma",
            Family::Wgmma if self.sparse => "wgmmasp",
            Family::Wgmma => "wgmma",
            Family::Dot4 => "dot4",
            Family::Cooperative => "coop",
            Family::Amd(cores) => match (cores.is_cdna(), self.sparse) {
                (true, false) => "mfma",
                (true, true) => "smfmac",
                (false, false) => "wmma",
                (false, true) => "swmmac",
            },
        }
    }

    /// The hardware's mnemonic.
    pub fn mnemonic(&self) -> String {
        let Shape { m, n, k } = self.shape;
        let (a, b) = (tensor_core_type(self.a), tensor_core_type(self.b));
        let sum = match self.accumulator {
            DType::F32 => "f32",
            other => tensor_core_type(other),
        };
        let sp = if self.sparse { ".sp" } else { "" };
        match self.family {
            Family::Fma if self.accumulator.is_integer() => "mad".into(),
            Family::Fma => "fma".into(),
            Family::MmaSync => {
                format!("mma{sp}.sync.aligned.m{m}n{n}k{k}.row.col.{sum}.{a}.{b}.{sum}")
            }
            Family::Wgmma => format!("wgmma.mma_async{sp}.sync.aligned.m{m}n{n}k{k}.{sum}.{a}.{b}"),
            Family::Dot4 => "dot4I8Packed".into(),
            Family::Cooperative => super::target::Compiler::default().matrix_product().into(),
            Family::Amd(_) => Lanes::of(*self).map(|lanes| lanes.mnemonic()).unwrap_or_default(),
        }
    }
}

const fn tensor_core_type(dtype: DType) -> &'static str {
    match dtype {
        DType::F32 => "tf32",
        DType::Fp8 => "e4m3",
        DType::Bf8 => "e5m2",
        DType::I8 => "s8",
        DType::I32 => "s32",
        DType::F64 | DType::F16 | DType::Bf16 | DType::I64 => dtype.name(),
    }
}

/// The row and column of the pair of accumulators that `lane` holds in each 8×8 block of an NVIDIA
/// matrix instruction's result. An instruction's registers go down its blocks, then across.
pub fn nvidia_accumulator_pair<I: Int>(lane: I) -> [I; 2] {
    [lane.over(4), lane.modulo(4).times(2)]
}
