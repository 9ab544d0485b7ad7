//! The encodings of elements.

use anygemm_core::DType;
use half::{bf16, f16};

fn same(x: f64, y: f64) -> bool {
    x.to_bits() == y.to_bits() || (x.is_nan() && y.is_nan())
}

#[test]
fn sixteen_bit_floats_decode_as_the_half_crate_does() {
    for bits in 0..=u16::MAX {
        assert!(same(DType::F16.decode(bits.into()), f16::from_bits(bits).to_f64()));
        assert!(same(DType::Bf16.decode(bits.into()), bf16::from_bits(bits).to_f64()));
    }
}

#[test]
fn eight_bit_floats_have_the_ocp_values() {
    for bits in 0..=u8::MAX {
        assert!(same(
            DType::Bf8.decode(bits.into()),
            f16::from_bits(u16::from(bits) << 8).to_f64()
        ));
    }
    let e4m3 = [
        (0x01, 1.0 / 512.0),
        (0x08, 1.0 / 64.0),
        (0x38, 1.0),
        (0x78, 256.0),
        (0xfe, -448.0),
        (0x7f, f64::NAN),
    ];
    for (bits, value) in e4m3 {
        assert!(same(DType::Fp8.decode(bits), value));
    }
}

#[test]
fn narrow_floats_round_once_to_nearest_even() {
    for (dtype, largest) in
        [(DType::F16, 0x7bff), (DType::Bf16, 0x7f7f), (DType::Fp8, 0x7e), (DType::Bf8, 0x7b)]
    {
        for code in 0..largest {
            let (low, high) = (dtype.decode(code), dtype.decode(code + 1));
            let tie = (low + high) / 2.0;
            let codes = [low, tie.next_down(), tie, tie.next_up()].map(|value| dtype.encode(value));
            assert_eq!(codes, [code, code, code + code % 2, code + 1], "{dtype} near {tie}");
            assert_eq!(dtype.decode(dtype.encode(-high)), -high);
        }
    }
}

#[test]
fn only_eight_bit_floats_and_integers_saturate() {
    let rounded = |dtype: DType, value| dtype.decode(dtype.encode(value));
    assert_eq!(rounded(DType::F16, 65_519.0), 65_504.0);
    assert_eq!(rounded(DType::F16, 65_520.0), f64::INFINITY);
    assert_eq!(rounded(DType::Bf16, -1e300), f64::NEG_INFINITY);
    assert_eq!(rounded(DType::Fp8, f64::INFINITY), 448.0);
    assert_eq!(rounded(DType::Bf8, -1e9), -57_344.0);
    assert_eq!(
        [2.5, 3.5, 300.0, -300.0, f64::NAN].map(|value| rounded(DType::I8, value)),
        [2.0, 4.0, 127.0, -128.0, 0.0]
    );
}
