//! The formulas that kernels spell, against libm.

use anygemm_core::Activation;
use anygemm_core::internal::real::exp_by_arithmetic;

fn exact(activation: Activation, x: f64) -> f64 {
    let inner = (2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x * x * x);
    match activation {
        Activation::Relu => x.max(0.0),
        Activation::Gelu => x / 2.0 * libm::erfc(-x / std::f64::consts::SQRT_2),
        Activation::GeluTanh => x / 2.0 * (1.0 + inner.tanh()),
        Activation::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Activation::Tanh => x.tanh(),
        Activation::SquaredRelu => x.max(0.0).powi(2),
        _ => x / (1.0 + (-x).exp()),
    }
}

#[test]
fn each_activation_is_within_a_few_roundings_of_its_argument() {
    let far = [1e-30, -1e-5, 1e3, -1e3, 1e18, -1e30, f32::MIN];
    for &activation in Activation::ALL {
        let largest = (activation != Activation::SquaredRelu).then_some(f32::MAX);
        for single in (-4000..4000).map(|step| step as f32 / 199.0).chain(far).chain(largest) {
            let (x, y) = (f64::from(single), exact(activation, single.into()));
            let (error, size) = (|found: f64| (found - y).abs(), 4.0 * x.abs().max(y.abs()));
            assert!(error(activation.apply(x)) <= f64::EPSILON * size, "{activation} {x}");
            let bound = f64::from(f32::EPSILON) * size;
            assert!(error(activation.apply(single).into()) <= bound, "{activation} {x} in f32");
        }
        assert!(activation.apply(f32::NAN).is_nan());
        assert_eq!(activation.apply(f64::INFINITY), exact(activation, f64::INFINITY));
    }
}

#[test]
fn the_bounded_activations_reach_their_limits() {
    let ends =
        |it: Activation| [f32::NEG_INFINITY, -1e30, 1e30, f32::INFINITY].map(|x| it.apply(x));
    assert_eq!(ends(Activation::Sigmoid), [0.0, 0.0, 1.0, 1.0]);
    assert_eq!(ends(Activation::Tanh), [-1.0, -1.0, 1.0, 1.0]);
}

#[test]
fn the_exponential_by_arithmetic_keeps_its_bound() {
    for x in (-7000..7000).map(|step| f64::from(step) / 10.1) {
        let error = (exp_by_arithmetic(x) / x.exp() - 1.0).abs();
        assert!(error <= 4.0 * (4.0 + x.abs()) * f64::EPSILON, "{x}: {error:e}");
    }
    assert_eq!([-1e300, 1e300].map(exp_by_arithmetic), [0.0, f64::INFINITY]);
}
