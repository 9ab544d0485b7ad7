//! Made-up inputs.

use anygemm::{DType, Layout, Result, WeightFormat, Weights};
use fastrand::Rng;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fill {
    /// From −3 to 3, which every type holds and every kernel sums exactly. Quantised weights have
    /// every code, and scales that keep them exact in bf16.
    Integers,
    Random,
}

impl Fill {
    pub fn value(self, dtype: DType, random: &mut Rng) -> f64 {
        match self {
            Self::Integers => random.i8(-3..=3).into(),
            Self::Random => random_value(dtype, random),
        }
    }
}

/// A value of `dtype`: any byte for the integers, and else one in [−1, 1]. None is subnormal in f16,
/// because a WGSL device may flush those.
pub fn random_value(dtype: DType, random: &mut Rng) -> f64 {
    if dtype.is_integer() {
        return random.i8(..).into();
    }
    let value = 2.0 * random.f64() - 1.0;
    dtype.decode(dtype.encode(if value.abs() < 1.0 / 16_384.0 { 0.5 } else { value }))
}

/// `count` such values, encoded.
pub fn random_bytes(dtype: DType, count: u64, seed: u64) -> Vec<u8> {
    let mut random = Rng::with_seed(seed);
    let mut bytes = vec![0; (count * u64::from(dtype.size())) as usize];
    (0..count).for_each(|index| dtype.store(&mut bytes, index, random_value(dtype, &mut random)));
    bytes
}

/// A few columns of quantised or sparse weights, which any number of columns can go round. Random ones lie
/// within about [−2, 2].
#[derive(Clone)]
pub struct Columns {
    format: WeightFormat,
    k: usize,
    count: usize,
    /// For GGUF's K formats, whole blocks. For sparse weights, every value.
    codes: Vec<u8>,
    scales: Vec<f32>,
    zeros: Vec<u8>,
}

impl Columns {
    pub fn new(format: WeightFormat, k: usize, count: usize, fill: Fill, random: &mut Rng) -> Self {
        if let Some(dtype) = format.sparse_type() {
            let codes = two_of_four(dtype, k, count, fill, random);
            return Self { format, k, count, codes, scales: Vec::new(), zeros: Vec::new() };
        }
        let (blocks, bits) = (k_block(format), format.bits() as usize);
        let run = blocks.map_or(k.div_ceil(8 / bits), |(values, bytes)| k / values * bytes);
        let mut codes = vec![0; count * run];
        random.fill(&mut codes);
        let mut columns = Self { format, k, count, codes, scales: Vec::new(), zeros: Vec::new() };
        if let Some((_, bytes)) = blocks {
            columns.codes.chunks_mut(bytes).for_each(|block| tame(format, block, fill, random));
            return columns;
        }
        let groups = count * k.div_ceil(format.group().unwrap_or(k.max(1)));
        let step = match (fill, bits) {
            (Fill::Integers, 4) => 1.0,
            (Fill::Integers, _) => 1.0 / 16.0,
            (Fill::Random, _) => 2.0 / f64::from(1 << bits),
        };
        columns.scales = (0..groups).map(|_| scale(format, step, fill, random) as f32).collect();
        if format.has_zeros() {
            columns.zeros = (0..groups).map(|_| random.u8(..) >> (8 - bits)).collect();
        }
        columns
    }

    /// Weights of `n` columns, of which the first is column `first` of these.
    pub fn pack(&self, n: usize, first: usize) -> Result<Weights> {
        fn round<T: Copy>(all: &[T], count: usize, cols: std::ops::Range<usize>) -> Vec<T> {
            let each = all.len() / count;
            cols.map(|col| &all[col % count * each..][..each]).collect::<Vec<_>>().concat()
        }
        let (cols, count, shape) = (|| first..first + n, self.count, [1, self.k, n]);
        let codes = round(&self.codes, count, cols());
        if let Some(dtype) = self.format.sparse_type() {
            return Weights::compress(&codes, Layout::col_major(dtype, self.k, n));
        }
        if k_block(self.format).is_some() {
            return Weights::from_gguf(self.format, shape, &codes);
        }
        let (scales, zeros) =
            (round(&self.scales, count, cols()), round(&self.zeros, count, cols()));
        Weights::from_codes(self.format, shape, &codes, &scales, &zeros)
    }

    /// The value at each row and column, as the columns go round.
    pub fn values(&self) -> Result<impl Fn(usize, usize) -> f64 + use<>> {
        let (k, count) = (self.k, self.count);
        let values = match self.format.sparse_type() {
            Some(dtype) => {
                (0..k * count).map(|at| dtype.load(&self.codes, at as u64) as f32).collect()
            }
            None => self.pack(count, 0)?.dequantize()?,
        };
        Ok(move |row: usize, col: usize| f64::from(values[col % count * k + row]))
    }
}

/// Columns in which each four values have zeros at any two positions.
fn two_of_four(dtype: DType, k: usize, count: usize, fill: Fill, random: &mut Rng) -> Vec<u8> {
    const PAIRS: [[usize; 2]; 6] = [[0, 1], [0, 2], [0, 3], [1, 2], [1, 3], [2, 3]];
    let mut bytes = vec![0; k * count * dtype.size() as usize];
    for (col, first) in (0..count).flat_map(|col| (0..k).step_by(4).map(move |row| (col, row))) {
        for row in PAIRS[random.usize(..6)].map(|at| first + at).into_iter().filter(|&it| it < k) {
            dtype.store(&mut bytes, (col * k + row) as u64, fill.value(dtype, random));
        }
    }
    bytes
}

/// The weights and the bytes of a block, if the format is one of GGUF's K formats.
fn k_block(format: WeightFormat) -> Option<(usize, usize)> {
    format.gguf_block().filter(|_| matches!(format, WeightFormat::Q4_K | WeightFormat::Q6_K))
}

/// A scale of either sign, from a quarter of `most` up to that.
fn scale(format: WeightFormat, most: f64, fill: Fill, random: &mut Rng) -> f64 {
    let share = match fill {
        Fill::Integers => [0.25, 0.5, 1.0][random.usize(..3)],
        Fill::Random => 0.25 + 0.75 * random.f64(),
    };
    let dtype = format.scale_type();
    dtype.decode(dtype.encode(if random.bool() { share * most } else { -share * most }))
}

/// Gives a block of random bytes upper scales of a sensible size. For exact sums it also keeps the
/// lower ones small, so that a weight has at most 8 significant bits.
fn tame(format: WeightFormat, block: &mut [u8], fill: Fill, random: &mut Rng) {
    let mut upper = |most| scale(format, most, fill, random);
    let (at, uppers) = match (format, fill) {
        (WeightFormat::Q4_K, Fill::Random) => (0, vec![upper(1.0 / 640.0), upper(1.0 / 100.0)]),
        (WeightFormat::Q4_K, Fill::Integers) => {
            let masks = [7, 15, 0xf7].into_iter().flat_map(|mask| [mask; 4]);
            block[4..].iter_mut().zip(masks).for_each(|(byte, mask)| *byte &= mask);
            let upper = upper(0.25);
            (0, vec![upper, 2.0 * upper])
        }
        (_, Fill::Random) => (104, vec![upper(1.0 / 2048.0)]),
        (_, Fill::Integers) => {
            block[192..208].iter_mut().for_each(|byte| *byte = (*byte as i8 >> 4) as u8);
            (104, vec![upper(0.125)])
        }
    };
    (at..).zip(uppers).for_each(|(index, upper)| DType::F16.store(block, index, upper));
}
