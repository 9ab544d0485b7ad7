//! Made-up inputs.

use anygemm::DType;
use fastrand::Rng;

pub const LEAST_NORMAL_F16: f64 = 1.0 / 16_384.0;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fill {
    /// From −3 to 3, which every type holds and every kernel sums exactly. Quantised weights have
    /// every code, and scales that keep them exact in bf16.
    Integers,
    Random,
    /// As a model's: mostly small, with outliers some hundred times the rest. Many of the scales of
    /// quantised weights are subnormal in f16.
    Model,
}

impl Fill {
    pub fn value(self, dtype: DType, random: &mut Rng) -> f64 {
        match self {
            Self::Integers => random.i8(-3..=3).into(),
            Self::Model if !dtype.is_integer() => {
                let size = if random.u8(..40) == 0 { 32.0 } else { 1.0 / 8.0 };
                rounded(dtype, size * (random.f64() + random.f64() - 1.0))
            }
            _ => random_value(dtype, random),
        }
    }
}

/// A value of `dtype`: any byte for the integers, and else one in [−1, 1].
pub fn random_value(dtype: DType, random: &mut Rng) -> f64 {
    if dtype.is_integer() { random.i8(..).into() } else { rounded(dtype, 2.0 * random.f64() - 1.0) }
}

/// Never a subnormal of f16, which the matrix instructions of some devices flush.
fn rounded(dtype: DType, value: f64) -> f64 {
    dtype.decode(dtype.encode(if value.abs() < LEAST_NORMAL_F16 { 0.5 } else { value }))
}

/// `count` such values, encoded.
pub fn random_bytes(dtype: DType, count: u64, seed: u64) -> Vec<u8> {
    let mut random = Rng::with_seed(seed);
    let mut bytes = vec![0; (count * u64::from(dtype.size())) as usize];
    (0..count).for_each(|index| dtype.store(&mut bytes, index, random_value(dtype, &mut random)));
    bytes
}
