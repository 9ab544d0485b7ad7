//! Fitting coefficients to timings, and judging the choices that they lead to.
//!
//! A model has only to rank kernels. So an error counts for less if a product's kernels all share it,
//! or if its kernel is far from the best both by the clock and by the model. What the choice loses counts too.

use nalgebra::{DMatrix, DVector};

use crate::timings::{Product, Timing};

/// How much of the error that a product's kernels share is forgiven.
const SHARED_ERROR: f64 = 0.8;
/// A kernel whose time is so much above the best, as a logarithm, counts for half.
const FAR: f64 = 0.12;
/// Past this, an error counts in proportion, and not by its square.
const OUTLIER: f64 = 0.08;
/// Holds coefficients on which no timing bears where they are.
const INERTIA: f64 = 0.08;
/// What a choice's loss counts beside the squared errors, which are about a sixth as large.
const REGRET: f64 = 0.15;
/// Estimates that differ by about this much, as a logarithm, share the choice. That gives the loss a slope.
const TIE: f64 = 0.015;
/// The steps from one [`leap`] to the next.
const LEAP_EVERY: usize = 8;

fn estimates(product: &Product, coefficients: &[f64]) -> Vec<f64> {
    product.timings.iter().map(|it| it.passes.microseconds(&product.target, coefficients)).collect()
}

fn least(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(f64::INFINITY, f64::min)
}

/// The timed kernel that the model would choose, and its time over the best's.
pub fn choice<'a>(product: &'a Product, coefficients: &[f64]) -> (&'a Timing, f64) {
    let estimated = product.timings.iter().zip(estimates(product, coefficients));
    let (chosen, _) = estimated.min_by(|x, y| x.1.total_cmp(&y.1)).expect("a product has timings");
    (chosen, chosen.us / least(product.timings.iter().map(|it| it.us)))
}

/// The mean and the worst of the choices' times over the best's.
pub fn losses(products: &[&Product], coefficients: &[f64]) -> [f64; 2] {
    let each: Vec<_> = products.iter().map(|it| choice(it, coefficients).1).collect();
    [each.iter().sum::<f64>() / each.len() as f64, each.into_iter().fold(1.0, f64::max)]
}

/// The logarithm of each estimate over its time, less most of the weighted mean of those.
fn errors(product: &Product, estimates: &[f64], weights: &[f64]) -> Vec<f64> {
    let estimated = estimates.iter().zip(&product.timings);
    let errors: Vec<_> = estimated.map(|(estimate, timing)| (estimate / timing.us).ln()).collect();
    let shared =
        errors.iter().zip(weights).map(|(x, y)| x * y).sum::<f64>() / weights.iter().sum::<f64>();
    errors.into_iter().map(|it| it - SHARED_ERROR * shared).collect()
}

/// The logarithm of the choice's time over the best's.
fn regret(product: &Product, estimates: &[f64]) -> f64 {
    let (first, times) = (least(estimates.iter().copied()), product.timings.iter().map(|it| it.us));
    let (shares, best) =
        (estimates.iter().map(|it| (first / it).powf(1.0 / TIE)), least(times.clone()));
    let lost = shares.clone().zip(times).map(|(share, us)| share * (us / best).ln());
    lost.sum::<f64>() / shares.sum::<f64>()
}

fn weights(product: &Product, coefficients: &[f64]) -> Vec<f64> {
    let estimates = estimates(product, coefficients);
    let best = [least(product.timings.iter().map(|it| it.us)), least(estimates.iter().copied())];
    let nearness = |(timing, estimate): (&Timing, &f64)| {
        let behind = (timing.us / best[0]).min(estimate / best[1]).ln();
        1.0 / (1.0 + (behind / FAR).powi(2))
    };
    let near: Vec<_> = product.timings.iter().zip(&estimates).map(nearness).collect();
    // A product with many kernels near the best isn't worth so many times more.
    let crowd = near.iter().sum::<f64>().sqrt();
    let errors = errors(product, &estimates, &near);
    near.iter()
        .zip(errors)
        .map(|(near, error)| near / crowd * (OUTLIER / error.abs()).min(1.0))
        .collect()
}

/// Tries each coefficient far above and far below its value. One that sets a threshold, such as a
/// count of registers, has no slope until it comes near.
fn leap(logarithms: &mut DVector<f64>, error: impl Fn(&DVector<f64>) -> f64) {
    let mut least = error(logarithms);
    for index in 0..logarithms.len() {
        for by in [-2.1, -1.4, -0.7, 0.7, 1.4, 2.1] {
            let mut moved = logarithms.clone();
            moved[index] += by;
            let found = error(&moved);
            if found < least {
                (*logarithms, least) = (moved, found);
            }
        }
    }
}

/// So many steps of Levenberg and Marquardt's method, on the logarithms of the coefficients.
pub fn fit(products: &[&Product], start: &[f64], steps: usize) -> Vec<f64> {
    // A larger one would reach across the kinks of a model, and give slopes that lead nowhere.
    const NUDGE: f64 = 1e-4;
    let origin = DVector::from_iterator(start.len(), start.iter().map(|it| it.ln()));
    let (mut logarithms, mut damping) = (origin.clone(), 1.0);
    let values =
        |logarithms: &DVector<f64>| logarithms.iter().map(|it| it.exp()).collect::<Vec<_>>();
    for step in 0..steps {
        let weights: Vec<_> = products.iter().map(|it| weights(it, &values(&logarithms))).collect();
        let residuals = |at: &DVector<f64>| {
            let coefficients = values(at);
            let of_timings = products.iter().zip(&weights).flat_map(|(product, weights)| {
                let estimates = estimates(product, &coefficients);
                let errors = errors(product, &estimates, weights).into_iter().zip(weights);
                errors
                    .map(|(x, y)| x * y.sqrt())
                    .chain([(REGRET * regret(product, &estimates)).sqrt()])
            });
            DVector::from_vec(
                of_timings.chain(((at - &origin) * INERTIA).iter().copied()).collect(),
            )
        };
        if step % LEAP_EVERY == LEAP_EVERY - 1 {
            leap(&mut logarithms, |at| residuals(at).norm());
        }
        let now = residuals(&logarithms);
        let slope = |index| {
            let mut nudged = logarithms.clone();
            nudged[index] += NUDGE;
            (residuals(&nudged) - &now) / NUDGE
        };
        let slopes = DMatrix::from_columns(&(0..start.len()).map(slope).collect::<Vec<_>>());
        let (curvature, gradient) = (slopes.tr_mul(&slopes), slopes.tr_mul(&now));
        damping = f64::clamp(damping, 0.01, 100.0);
        while damping < 1e4 {
            let damped = &curvature + DMatrix::identity(start.len(), start.len()) * damping;
            let next =
                &logarithms - damped.cholesky().expect("it is positive definite").solve(&gradient);
            if residuals(&next).norm() < now.norm() {
                (logarithms, damping) = (next, damping / 4.0);
                break;
            }
            damping *= 4.0;
        }
    }
    values(&logarithms)
}
