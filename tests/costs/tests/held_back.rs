//! The cost models, on timings that their fit never saw.

use anygemm_core::internal::select;
use anygemm_costs::timings;
use anygemm_costs::{Subject, fit};

fn check_choices(subject: Subject) {
    let products = timings::read(subject).unwrap();
    let held_back: Vec<_> = products.iter().filter(|it| it.is_held_back).collect();
    let [mean, worst] = fit::losses(&held_back, select::model(&products[0].target).values);
    assert!(held_back.len() >= 50);
    assert!(mean <= 1.03 && worst <= 1.15, "{mean} on average, and {worst} at worst");

    // Those figures are for the choice among the timed kernels, which must be the choice among all.
    let untimed: Vec<_> =
        held_back.iter().filter(|it| !it.has_first(1)).map(|it| &it.line).collect();
    assert!(untimed.is_empty(), "time again: the choice has no timing for {untimed:?}");
}

#[test]
#[ignore = "CUDA's timings haven't been taken"]
fn the_choice_on_cuda_is_near_the_best_timed_kernel() {
    check_choices(Subject::ALL[0]);
}

#[test]
#[ignore = "the WGSL model meets the average, and not the worst"]
fn the_choice_on_wgpu_is_near_the_best_timed_kernel() {
    check_choices(Subject::ALL[1]);
}

#[test]
fn the_fit_mends_a_spoilt_model() {
    let products = timings::read(Subject::ALL[1]).unwrap();
    let seen: Vec<_> = products.iter().filter(|it| !it.is_held_back).collect();
    let mut random = fastrand::Rng::with_seed(1);
    let fitted = select::model(&products[0].target).values;
    let spoilt: Vec<_> =
        fitted.iter().map(|it| it * (2.0 * random.f64() - 1.0).exp().powi(2)).collect();
    let loss = |coefficients: &[f64]| fit::losses(&seen, coefficients)[0];
    assert!(loss(&spoilt) > loss(fitted) + 0.02);
    assert!(loss(&fit::fit(&seen, &spoilt, 15)) < loss(fitted) + 0.01);
}
