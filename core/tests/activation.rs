//! The formulas that kernels spell, against libm.

use anygemm_core::Activation;
use anygemm_core::internal::real::exp_by_arithmetic;

fn exact(activation: Activation, x: f64) -> f64 {
    let inner = (2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x * x * x);
    match activation {
        Activation::Relu => x.max(0.0),
        Activation::Gelu => x / 2.0 * libm::erfc(-x / std::f64::consts::SQRT_2),
        Activation::GeluTanh => x / 2.0 * (1.0 + inner.tanh()),
        _ => x / (1.0 + (-x).exp()),
    }
}

#[test]
fn each_activation_is_within_a_few_roundings_of_its_argument() {
    let large = [1e3, -1e3, 1e30, -1e30, f32::MAX, f32::MIN];
    for &activation in Activation::ALL {
        for single in (-4000..4000).map(|step| step as f32 / 199.0).chain(large) {
            let x = f64::from(single);
            let error = |found: f64| (found - exact(activation, x)).abs();
            assert!(error(activation.apply(x)) <= 4.0 * f64::EPSILON * x.abs(), "{activation} {x}");
            let bound = 4.0 * f64::from(f32::EPSILON) * x.abs();
            assert!(error(activation.apply(single).into()) <= bound, "{activation} {x} in f32");
        }
        assert!(activation.apply(f32::NAN).is_nan());
        assert_eq!(activation.apply(f32::INFINITY), f32::INFINITY);
    }
}

#[test]
fn the_exponential_by_arithmetic_keeps_its_bound() {
    for x in (-7000..7000).map(|step| f64::from(step) / 10.1) {
        let error = (exp_by_arithmetic(x) / x.exp() - 1.0).abs();
        assert!(error <= 4.0 * (4.0 + x.abs()) * f64::EPSILON, "{x}: {error:e}");
    }
    assert_eq!([-1e300, 1e300].map(exp_by_arithmetic), [0.0, f64::INFINITY]);
}
