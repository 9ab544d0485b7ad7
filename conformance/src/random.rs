//! Made-up inputs.

use anygemm::{DType, Layout, Result, WeightFormat, Weights};
use fastrand::Rng;

use crate::blocks::BlockType;

const LEAST_NORMAL_F16: f64 = 1.0 / 16_384.0;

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

/// A few columns of quantised or sparse weights, which any number of columns can go round. Random ones lie
/// within about [−2, 2].
#[derive(Clone)]
pub struct Columns {
    format: WeightFormat,
    k: usize,
    count: usize,
    /// For a [`BlockType`], whole blocks. For sparse weights, every value.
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
        let (blocks, bits) = (BlockType::of(format), format.bits() as usize);
        let column_bytes = blocks.map_or(k.div_ceil(8 / bits), |it| k / it.weights * it.bytes);
        let mut codes = vec![0; count * column_bytes];
        random.fill(&mut codes);
        let mut columns = Self { format, k, count, codes, scales: Vec::new(), zeros: Vec::new() };
        if let Some(&BlockType { bytes, scales, shorten, .. }) = blocks {
            for (index, block) in columns.codes.chunks_mut(bytes).enumerate() {
                // Exact sums need a block's scales in a fixed ratio, so they share one draw.
                let shared = (fill == Fill::Integers).then(|| scale(format, 1.0, fill, random));
                if shared.is_some() {
                    shorten(block);
                }
                for &(byte, [usual, exact]) in scales {
                    let most = most_scale(format, index * bytes / column_bytes, usual, fill);
                    let value =
                        shared.map_or_else(|| scale(format, most, fill, random), |it| it * exact);
                    DType::F16.store(block, byte as u64 / 2, value);
                }
            }
            return columns;
        }
        let each = k.div_ceil(format.group().unwrap_or(k.max(1)));
        let step = match (fill, bits) {
            (Fill::Integers, 4) => 1.0,
            (Fill::Integers, _) => 1.0 / 16.0,
            _ => 2.0 / f64::from(1 << bits),
        };
        let groups = count * each;
        let draw =
            |at| scale(format, most_scale(format, at / each, step, fill), fill, random) as f32;
        columns.scales = (0..groups).map(draw).collect();
        if format.has_zeros() {
            columns.zeros = (0..groups).map(|_| random.u8(..) >> (8 - bits)).collect();
        }
        columns
    }

    /// One column in which every weight is `scale`: a code of one more than the zero.
    pub fn level(format: WeightFormat, k: usize, scale: f32) -> Self {
        let (bits, groups) = (format.bits(), k.div_ceil(format.group().unwrap_or(k)));
        let zero = if format.has_zeros() { (1 << bits) - 2 } else { 1_u32 << (bits - 1) };
        let byte = (zero + 1) * if bits == 4 { 0x11 } else { 1 };
        let codes = vec![byte as u8; k.div_ceil(8 / bits as usize)];
        let zeros = vec![zero as u8; if format.has_zeros() { groups } else { 0 }];
        Self { format, k, count: 1, codes, scales: vec![scale; groups], zeros }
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
        if BlockType::of(self.format).is_some() {
            return Weights::from_gguf(self.format, shape, &codes);
        }
        let (scales, zeros) =
            (round(&self.scales, count, cols()), round(&self.zeros, count, cols()));
        Weights::from_codes(self.format, shape, &codes, &scales, &zeros)
    }

    /// The value at a row and a column, as the columns go round. The library has no part in it.
    pub fn value(&self, row: usize, col: usize) -> f64 {
        let (format, col) = (self.format, col % self.count);
        let codes = &self.codes[col * (self.codes.len() / self.count)..];
        if let Some(dtype) = format.sparse_type() {
            return dtype.load(codes, row as u64);
        }
        if let Some(&BlockType { weights, bytes, weight, .. }) = BlockType::of(format) {
            return weight(&codes[row / weights * bytes..], row % weights).into();
        }
        let group = col * (self.scales.len() / self.count) + row / format.group().unwrap_or(self.k);
        let code =
            if format.bits() == 8 { codes[row] } else { codes[row / 2] >> (row % 2 * 4) & 15 };
        let zero = self.zeros.get(group).copied().unwrap_or(1 << (format.bits() - 1));
        f64::from(self.scales[group] * (f32::from(code) - f32::from(zero)))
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

/// The most that a column's scales are, outliers aside. In every other column of a model they are subnormal.
fn most_scale(format: WeightFormat, col: usize, usual: f64, fill: Fill) -> f64 {
    let is_tiny = fill == Fill::Model && format.scale_type() == DType::F16 && col.is_multiple_of(2);
    if is_tiny { 0.99 * LEAST_NORMAL_F16 } else { usual }
}

/// A scale of either sign, from a quarter of `most` up to that, unless it is an outlier's.
fn scale(format: WeightFormat, most: f64, fill: Fill, random: &mut Rng) -> f64 {
    let share = match fill {
        Fill::Integers => [0.25, 0.5, 1.0][random.usize(..3)],
        Fill::Model if random.u8(..16) == 0 => 32.0 * random.f64().max(0.25),
        _ => 0.25 + 0.75 * random.f64(),
    };
    let dtype = format.scale_type();
    dtype.decode(dtype.encode(if random.bool() { share * most } else { -share * most }))
}
