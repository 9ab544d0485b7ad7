//! Made-up weights, and their values. The library has no part in those.

use anygemm::internal::packing::{Packing, Shift, Values};
use anygemm::{DType, Import, Layout, Result, WeightFormat, Weights};
use fastrand::Rng;

use crate::blocks::{BlockType, IQ4_VALUES};
use crate::random::{Fill, LEAST_NORMAL_F16};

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
    zeros: Vec<f32>,
    outer: Option<f32>,
    /// Of sorted weights, the group of each k.
    groups: Vec<i32>,
}

impl Columns {
    pub fn new(format: WeightFormat, k: usize, count: usize, fill: Fill, random: &mut Rng) -> Self {
        Self::sized(format, [k, count], fill, random, |_| 1.0)
    }

    /// With the weights of each column times a power of two.
    pub fn sized(
        format: WeightFormat,
        [k, count]: [usize; 2],
        fill: Fill,
        random: &mut Rng,
        size: impl Fn(usize) -> f64,
    ) -> Self {
        let (scales, zeros, groups) = Default::default();
        let mut columns =
            Self { format, k, count, codes: Vec::new(), scales, zeros, outer: None, groups };
        match (format.sparse_type(), BlockType::of(format)) {
            (Some(dtype), _) => columns.codes = two_of_four(dtype, k, count, fill, random),
            (_, Some(blocks)) => columns.draw_blocks(blocks, fill, random, size),
            _ => columns.draw_codes(fill, random, size),
        }
        columns
    }

    /// One column of whole numbers, whose zero is the middle code or else the last but one. `above` gives
    /// how far each code lies above that, and `scale` each group's scale.
    pub fn of(
        format: WeightFormat,
        k: usize,
        above: impl Fn(usize) -> i32,
        scale: impl Fn(usize) -> f32,
    ) -> Self {
        let (bits, groups) = (format.bits() as usize, k.div_ceil(format.group().unwrap_or(k)));
        let zero = if format.has_zeros() { (1 << bits) - 2 } else { 1 << (bits - 1) };
        let mut codes = vec![0; k.div_ceil(8 / bits)];
        (0..k).for_each(|row| {
            codes[row * bits / 8] |= ((zero + above(row)) as u8) << (row * bits % 8)
        });
        let zeros = vec![zero as f32; if format.has_zeros() { groups } else { 0 }];
        Self {
            format,
            k,
            count: 1,
            codes,
            scales: (0..groups).map(scale).collect(),
            zeros,
            outer: None,
            groups: Vec::new(),
        }
    }

    fn draw_blocks(
        &mut self,
        blocks: &BlockType,
        fill: Fill,
        random: &mut Rng,
        size: impl Fn(usize) -> f64,
    ) {
        let (format, (weights, bytes)) = (self.format, blocks.size());
        self.codes = vec![0; self.count * (self.k / weights) * bytes];
        random.fill(&mut self.codes);
        for (index, block) in self.codes.chunks_mut(bytes).enumerate() {
            let col = index / (self.k / weights);
            // Exact sums need a block's scales in a fixed ratio, so they share one draw.
            let shared = (fill == Fill::Integers).then(|| scale(format, 1.0, fill, random));
            if shared.is_some() {
                (blocks.shorten)(block);
            }
            for &(byte, [usual, exact]) in blocks.scales {
                let most = most_scale(format, col, usual, fill);
                let value =
                    shared.map_or_else(|| scale(format, most, fill, random), |it| it * exact);
                BlockType::set_scale(block, byte, value * size(col));
            }
        }
    }

    fn draw_codes(&mut self, fill: Fill, random: &mut Rng, size: impl Fn(usize) -> f64) {
        let (format, k, is_exact) = (self.format, self.k, fill == Fill::Integers);
        let (Packing { bits, values, shift, outer, sorted, .. }, group) =
            (Packing::of(format), self.group());
        let draw_byte = |_| match (values, random.u8(..)) {
            (Values::Fp8, byte) if is_exact => byte & 0x8f | 0x30,
            (Values::Fp8, byte) if byte & 0x7f == 0x7f => byte - 1,
            // These three codes are whole numbers.
            (_, byte) if is_exact && is_nf4(format) => {
                [0, 7, 15][byte as usize % 3] | [0, 0x70, 0xf0][byte as usize / 3 % 3]
            }
            (_, byte) => byte,
        };
        self.codes = (0..self.count * k.div_ceil(8 / bits as usize)).map(draw_byte).collect();
        let largest =
            (0..=u8::MAX >> (8 - bits)).map(|code| meaning(format, code).abs()).fold(0.0, f32::max);
        self.outer = outer.then_some(if is_exact { 0.25 } else { 0.0123 });
        let step = match values {
            Values::Whole if is_exact => 1.0 / f64::from(1 << bits.saturating_sub(4)),
            _ if is_exact => {
                if format == WeightFormat::IQ4_NL {
                    1.0 / 16.0
                } else {
                    1.0
                }
            }
            _ => 2.0 / f64::from(largest * self.outer.unwrap_or(1.0)),
        };
        let each = k.div_ceil(group);
        let draw = |at| {
            scale(format, most_scale(format, at / each, step, fill), fill, random) * size(at / each)
        };
        self.scales = (0..self.count * each).map(draw).map(|it| it as f32).collect();
        let zero = |_| {
            let (whole, dtype) = (f64::from(random.u8(..) >> (8 - bits)), format.scale_type());
            let part = match shift {
                Shift::FloatZero if is_exact => {
                    if bits < 8 {
                        0.5
                    } else {
                        0.0
                    }
                }
                Shift::FloatZero => random.f64(),
                _ => return whole as f32,
            };
            dtype.decode(dtype.encode(whole - part)) as f32
        };
        self.zeros =
            (0..if format.has_zeros() { self.scales.len() } else { 0 }).map(zero).collect();
        self.groups = (0..if sorted { k } else { 0 }).map(|row| (row / group) as i32).collect();
        random.shuffle(&mut self.groups);
    }

    fn group(&self) -> usize {
        self.format.group().unwrap_or(self.k.max(1))
    }

    /// Weights of `n` columns, of which the first is column `first` of these.
    pub fn pack(&self, n: usize, first: usize) -> Result<Weights> {
        fn round<T: Copy>(all: &[T], count: usize, cols: std::ops::Range<usize>) -> Vec<T> {
            let each = all.len() / count;
            cols.map(|col| &all[col % count * each..][..each]).collect::<Vec<_>>().concat()
        }
        let (format, cols, count, shape) =
            (self.format, || first..first + n, self.count, [1, self.k, n]);
        let codes = round(&self.codes, count, cols());
        if let Some(dtype) = format.sparse_type() {
            return Weights::compress(&codes, Layout::col_major(dtype, self.k, n));
        }
        if BlockType::of(format).is_some() {
            return Weights::from_gguf(format, shape, &codes);
        }
        let [scales, zeros] = [&self.scales, &self.zeros].map(|it| round(it, count, cols()));
        let whole_zeros: Vec<_> = zeros.iter().map(|&it| it as u8).collect();
        let mut import = match Packing::of(format).shift {
            Shift::FloatZero => {
                Import::codes_with_float_zeros(format, shape, &codes, &scales, &zeros)
            }
            _ => Import::codes(format, shape, &codes, &scales, &whole_zeros),
        }?;
        if let Some(outer) = self.outer {
            import = import.with_outer_scales(&[outer])?;
        }
        if format.is_sorted() { import.with_group_indices(&self.groups)? } else { import }.pack()
    }

    /// The value at a row and a column, as the columns go round.
    pub fn value(&self, row: usize, col: usize) -> f64 {
        let (format, col) = (self.format, col % self.count);
        let codes = &self.codes[col * (self.codes.len() / self.count)..];
        if let Some(dtype) = format.sparse_type() {
            return dtype.load(codes, row as u64);
        }
        if let Some(blocks) = BlockType::of(format) {
            let (weights, bytes) = blocks.size();
            return (blocks.weight)(&codes[row / weights * bytes..], row % weights).into();
        }
        let own = self.groups.get(row).map_or(row / self.group(), |&it| it as usize);
        let (group, bits) = (col * (self.scales.len() / self.count) + own, format.bits() as usize);
        let code = codes[row * bits / 8] >> (row * bits % 8) & u8::MAX >> (8 - bits);
        let value =
            self.zeros.get(group).map_or(meaning(format, code), |zero| f32::from(code) - zero);
        f64::from(self.scales[group] * value * self.outer.unwrap_or(1.0))
    }
}

fn is_nf4(format: WeightFormat) -> bool {
    Packing::of(format).values == Packing::of(WeightFormat::NF4).values
}

/// What a code means in a group that has no zero of its own.
fn meaning(format: WeightFormat, code: u8) -> f32 {
    /// The bits of bitsandbytes' values.
    const NF4: [u32; 16] = [
        0xbf80_0000,
        0xbf32_39b1,
        0xbf06_6b30,
        0xbeca_32a0,
        0xbe91_a24d,
        0xbe3d_353f,
        0xbdba_7871,
        0x0000_0000,
        0x3da2_faff,
        0x3e24_cae3,
        0x3e7c_04dd,
        0x3ead_033a,
        0x3ee1_a4b8,
        0x3f10_07ab,
        0x3f39_13b3,
        0x3f80_0000,
    ];
    match (Packing::of(format).values, usize::from(code)) {
        (Values::Whole, _) => f32::from(code) - (1 << (format.bits() - 1)) as f32,
        (Values::Fp8, _) => DType::Fp8.decode(code.into()) as f32,
        (_, code) if is_nf4(format) => f32::from_bits(NF4[code]),
        (_, code) if format == WeightFormat::IQ4_NL => IQ4_VALUES[code].into(),
        (_, code) => [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][code % 8] * [1.0, -1.0][code / 8],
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
    let is_half = format.scale_type() == DType::F16 && format != WeightFormat::NVFP4;
    if fill == Fill::Model && is_half && col.is_multiple_of(2) {
        0.99 * LEAST_NORMAL_F16
    } else {
        usual
    }
}

/// A scale of either sign, from a quarter of `most` up to that, unless it is an outlier's.
fn scale(format: WeightFormat, most: f64, fill: Fill, random: &mut Rng) -> f64 {
    let share = match fill {
        Fill::Integers => [0.25, 0.5, 1.0][random.usize(..3)],
        Fill::Model if random.u8(..16) == 0 => 32.0 * random.f64().max(0.25),
        _ => 0.25 + 0.75 * random.f64(),
    };
    let dtype = if format == WeightFormat::NVFP4 { DType::Fp8 } else { format.scale_type() };
    dtype.decode(dtype.encode(if random.bool() { share * most } else { -share * most }))
}
