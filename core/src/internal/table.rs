//! The tables in which some formats look their codes up.

use crate::DType;

/// The values of up to 16 codes. Those of GGUF's types are ggml's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Table {
    Iq1,
    Iq2,
    Iq3Xxs,
    Iq3S,
    Iq4,
    /// Twice the values of E2M1, which makes them whole.
    Fp4,
    /// The quantiles of the QLoRA paper, as bitsandbytes has them.
    Nf4,
}

impl Table {
    #[rustfmt::skip]
    pub const fn values(self) -> &'static [f32] {
        match self {
            Self::Iq1 => &[-7., 1., 9., 0.],
            Self::Iq2 => &[8., 25., 43., 0., -8., -25., -43., 0.],
            Self::Iq3Xxs => &[4., 12., 20., 28., 36., 44., 52., 62., -4., -12., -20., -28., -36., -44., -52., -62.],
            Self::Iq3S => &[1., 3., 5., 7., 9., 11., 13., 15., -1., -3., -5., -7., -9., -11., -13., -15.],
            Self::Iq4 => &[-127., -104., -83., -65., -49., -35., -22., -10., 1., 13., 25., 38., 53., 69., 89., 113.],
            Self::Fp4 => &[0., 1., 2., 3., 4., 6., 8., 12., 0., -1., -2., -3., -4., -6., -8., -12.],
            Self::Nf4 => &[
                -1.0, -0.696_192_8, -0.525_073_05, -0.394_917_5, -0.284_441_38, -0.184_773_43, -0.091_050_036, 0.0,
                0.079_580_3, 0.160_930_2, 0.246_112_3, 0.337_915_24, 0.440_709_83, 0.562_617, 0.722_956_84, 1.0,
            ],
        }
    }

    /// The least size of a value that isn't zero, and the greatest.
    pub fn sizes(self) -> [f32; 2] {
        let sizes = self.values().iter().map(|it| it.abs()).filter(|&it| it > 0.0);
        sizes.fold([f32::MAX, 0.0], |[least, most], it| [least.min(it), most.max(it)])
    }

    /// If its values are whole, the bits that they have with their sign.
    pub fn whole_bits(self) -> Option<u32> {
        let is_whole = self.values().iter().all(|it| it.fract() == 0.0);
        is_whole.then(|| (self.sizes()[1] as u32).ilog2() + 2)
    }

    /// For instructions that pick bytes out of words: a table for each byte of the values as `dtype`,
    /// the lowest first. Whole numbers as i8 are biased: they have the middle of their bits added.
    pub fn byte_tables(self, dtype: DType) -> Vec<[u32; 4]> {
        let encode = |&value: &f32| match (dtype, self.whole_bits()) {
            (DType::I8, Some(bits)) => (value as i64 + (1 << (bits - 1))) as u64,
            _ => dtype.encode(value.into()),
        };
        let table = |byte: u32| {
            let mut words = [0; 4];
            for (code, bits) in self.values().iter().map(encode).enumerate() {
                words[code / 4] |= u32::from((bits >> (8 * byte)) as u8) << (code % 4 * 8);
            }
            words
        };
        (0..dtype.size()).map(table).collect()
    }
}
