//! What inputs may be converted to on their way to the multipliers.

/// What A and a dense B may be converted to. Each value is a permission: where a kernel that converts
/// nothing is faster, that one runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compute {
    /// Nothing is rounded more than the types are.
    #[default]
    Exact,
    /// Tensor cores may read f32 with 10 bits of mantissa.
    Tf32,
    /// A product of two f32 matrices may be made of three of f16, with about the accuracy of f32.
    /// Beside quantised weights, only A is split.
    Split,
    /// f32 and bf16 may be rounded to f16, after a power of two for each row of A and each column of B.
    F16,
    /// The same, or f32 may be rounded to bf16.
    Bf16,
    /// What [`F16`](Self::F16) permits. Or A may be quantised to i8 in groups, to meet quantised weights or a B of i8.
    I8,
    /// What [`F16`](Self::F16) permits. Or A may be quantised to fp8 in groups or whole rows, to meet quantised weights or a B of fp8.
    Fp8,
}

crate::named!(Compute, "kind of compute", {
    Exact => "exact", Tf32 => "tf32", Split => "split", F16 => "f16", Bf16 => "bf16",
    I8 => "i8", Fp8 => "fp8",
});
