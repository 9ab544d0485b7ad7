//! The judge passes honest sums, and catches the usual short cuts.

use std::cell::Cell;

use anygemm::{Activation, DType, Layout, Precision, Problem};
use anygemm_conformance::judge::{Judge, MOST_TERMS};
use anygemm_conformance::random::random_value;
use anygemm_conformance::reference::Sum;

const DOTS: usize = 400;

/// How many of `DOTS` random dot products the judge refuses, when `dot` computes them into f32.
fn refused(precision: Precision, k: usize, dot: impl Fn(&[(f32, f32)]) -> f32) -> usize {
    let (packed, dtype) = (Problem::contiguous(precision, 1, 1, k).unwrap(), precision.types().a);
    let problem = Problem::new(packed.a(), packed.b(), Layout::row_major(DType::F32, 1, 1));
    let judge = Judge::plain(problem.unwrap().with_tf32(packed.tf32()));
    let mut random = fastrand::Rng::with_seed(7);
    let mut value = || random_value(dtype, &mut random) as f32;
    let wrong = |_: &usize| {
        let pairs: Vec<_> = (0..k).map(|_| (value(), value())).collect();
        let sum = Sum::of(pairs.iter().map(|&(a, b)| f64::from(a) * f64::from(b)));
        !judge.allowed(sum, |_| 0.0).admits(dot(&pairs).into())
    };
    (0..DOTS).filter(wrong).count()
}

fn in_f32(pairs: &[(f32, f32)]) -> f32 {
    pairs.iter().map(|(a, b)| a * b).sum()
}

fn in_tf32(pairs: &[(f32, f32)]) -> f32 {
    let tf32 = |value: f32| f32::from_bits((value.to_bits() + 0x1000) & !0x1fff);
    pairs.iter().map(|&(a, b)| tf32(a) * tf32(b)).sum()
}

#[test]
fn honest_sums_pass() {
    for k in [1, 7, 330, 4096] {
        assert_eq!(refused(Precision::F32, k, in_f32), 0);
        assert_eq!(refused(Precision::F16, k, in_f32), 0);
        assert_eq!(refused(Precision::Tf32, k, in_tf32), 0);
    }
}

#[test]
fn tf32_rounding_is_caught() {
    assert!(refused(Precision::F32, 330, in_tf32) > DOTS / 2);
}

#[test]
fn f16_accumulation_is_caught() {
    let add = |sum: f32, &(a, b): &(f32, f32)| anygemm::f16::from_f32(sum + a * b).to_f32();
    assert!(refused(Precision::F16, 330, |pairs| pairs.iter().fold(0.0, add)) > DOTS * 9 / 10);
}

#[test]
fn a_dropped_term_is_caught() {
    for precision in [Precision::F32, Precision::Tf32, Precision::Bf16, Precision::Fp8] {
        assert!(refused(precision, 330, |pairs| in_f32(&pairs[1..])) > DOTS / 3, "{precision}");
    }
}

#[test]
fn integers_wrap_and_infinities_stay() {
    let allowed = |precision, alpha, value: f64| {
        let judge = Judge::plain(Problem::contiguous(precision, 1, 1, 1).unwrap());
        Judge { alpha, ..judge }.allowed(Sum::of([value].into_iter()), |_| 0.0)
    };
    let wrapping = allowed(Precision::I8, 1_073_741_824.0, 3.0);
    assert!(wrapping.admits(-1_073_741_824.0) && !wrapping.admits(i32::MAX.into()));
    let infinite = allowed(Precision::F32, f64::INFINITY, 3.0);
    assert!(infinite.admits(f64::INFINITY) && !infinite.admits(f64::NAN));
}

#[test]
fn one_gelu_is_not_taken_for_the_other() {
    let problem = Problem::contiguous(Precision::F32, 1, 1, 1).unwrap();
    let judge = Judge::plain(problem.with_activation(Activation::Gelu).unwrap());
    let allowed = judge.allowed(Sum::of([1.0].into_iter()), |_| 0.0);
    // Φ(1), and what the approximation by tanh gives for it.
    assert!(allowed.admits(0.841_344_746) && !allowed.admits(0.841_191_991));
}

#[test]
fn an_element_is_checked_once_and_a_long_k_has_few() {
    for ([m, n, k], elements) in [([1, 1, 9], 1), ([2, 1, 9], 2), ([50, 50, MOST_TERMS / 2], 2)] {
        let (problem, checked) = (Problem::contiguous(Precision::F32, m, n, k), Cell::new(0));
        let d = |_, _, _| {
            checked.set(checked.get() + 1);
            Ok(0.0)
        };
        Judge::plain(problem.unwrap()).check_samples(&[], |_, _, _, _| 0.0, d).unwrap();
        assert_eq!(checked.get(), elements);
    }
}

#[test]
fn nan_is_wrong_where_a_number_is_due() {
    assert_eq!(refused(Precision::F32, 5, |_| f32::NAN), DOTS);
}
