//! The rules of `numpy.matmul`, and where the released interfaces depart from each other.

use anygemm_core::DType::*;
use anygemm_core::internal::arrays::{Array, Launches, Rules, Stacks, Stored};
use anygemm_core::internal::operands::{Slot, Slots};
use anygemm_core::{Problem, Result};

fn stacks(shapes: &[(Slot, &[usize])], rules: Rules) -> Result<Stacks> {
    Stacks::new(
        &shapes.iter().map(|&(slot, it)| (slot, Array::gapless(F32, it))).collect(),
        None,
        rules,
    )
}

#[test]
fn each_interface_keeps_its_default_output() {
    for (a, b, scaled, expected) in [
        (F16, "f32", false, [F16, F32, F16]),
        (F32, "f16", false, [F32; 3]),
        (F16, "bf16", false, [F16, F32, F16]),
        (Fp8, "f16", false, [Bf16, F16, Bf16]),
        (Bf16, "q4_k", false, [Bf16; 3]),
        (I8, "i8", false, [I32; 3]),
        (I8, "sparse", false, [I32; 3]),
        (I8, "bf8", false, [I32, Bf16, F32]),
        (I8, "i8", true, [I32, I32, F32]),
    ] {
        let mut inputs =
            Slots::default().with(Slot::A, Stored::Elements(a)).with(Slot::B, b.parse().unwrap());
        inputs.set(Slot::ScaleB, scaled.then_some(Stored::Elements(F32)));
        let found =
            [Rules::Library, Rules::Command, Rules::Web].map(|it| it.default_output(&inputs));
        assert_eq!(found, expected, "{a} with {b}");
    }
}

#[test]
fn vectors_drop_their_axes_and_batches_broadcast() {
    let cases: [[&[usize]; 3]; 5] = [
        [&[3], &[3, 4], &[4]],
        [&[2, 3], &[3], &[2]],
        [&[3], &[5, 3, 4], &[5, 4]],
        [&[6, 1, 2, 3], &[5, 3, 4], &[6, 5, 2, 4]],
        [&[0, 2, 3], &[1, 3, 4], &[0, 2, 4]],
    ];
    for [a, b, d] in cases {
        for rules in [Rules::Command, Rules::Web] {
            let found = stacks(&[(Slot::A, a), (Slot::B, b), (Slot::C, &[1])], rules).unwrap();
            assert_eq!(found.result.shape, d);
            Problem::of(found.arrays.map(Array::layout), false).unwrap();
        }
    }
    assert!(stacks(&[(Slot::A, &[2, 1, 1]), (Slot::B, &[3, 1, 1])], Rules::Web).is_err());
}

#[test]
fn the_command_and_the_web_differ_in_dot_products_and_biases() {
    let dot = |rules| stacks(&[(Slot::A, &[3]), (Slot::B, &[3])], rules).unwrap().result.shape;
    assert_eq!([Rules::Command, Rules::Web].map(dot), [vec![], vec![1]]);
    let row_bias = |rules| {
        stacks(&[(Slot::A, &[3]), (Slot::B, &[3, 4]), (Slot::Bias, &[1, 4])], rules).is_ok()
    };
    assert_eq!([Rules::Command, Rules::Web].map(row_bias), [false, true]);
}

#[test]
fn only_three_axes_that_stay_apart_take_several_launches() {
    let launches = |b| {
        let stacks = stacks(&[(Slot::A, &[4, 2, 5, 1, 1]), (Slot::B, b)], Rules::Command).unwrap();
        Launches::new(&stacks).unwrap().count()
    };
    assert_eq!([&[4, 2, 5, 1, 1][..], &[5, 1, 1], &[4, 1, 5, 1, 1]].map(launches), [1, 1, 2]);
}
