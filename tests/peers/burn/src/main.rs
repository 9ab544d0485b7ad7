//! Times Burn's autotuned matmul as `anygemm bench` times its own: A is row-major, B is stored
//! [n, k], inputs rotate through more than the L2 cache, and the clock is the device's.
//!
//! ```text
//! cargo run --release [--features spirv] -- f32|f16 MxNxK...
//! ```

use std::time::Instant;

use burn::tensor::{DType, Device, DeviceKind, Distribution, Tensor};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "usage: burn-peer f32|f16 MxNxK...";
const ROUNDS: usize = 7;
/// Burn submits every 32 dispatches. A round has fewer, so the device never waits for the host.
const PRODUCTS: usize = 12;
/// Several times any L2 cache.
const ROTATED_BYTES: usize = 256 << 20;
const SAMPLES: usize = 64;

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [precision, sizes @ ..] = &args[..] else { return Err(USAGE.into()) };
    #[cfg(feature = "spirv")]
    let (path, device) = ("spirv", Device::vulkan(DeviceKind::DefaultDevice));
    #[cfg(not(feature = "spirv"))]
    let (path, device) = ("wgsl", Device::wgpu(DeviceKind::DefaultDevice));
    // Each bound is a share of an element's sum of magnitudes.
    let (dtype, bound) = match precision.as_str() {
        "f32" => (DType::F32, 1e-4),
        "f16" => (DType::F16, 2e-3),
        _ => return Err(USAGE.into()),
    };
    for size in sizes {
        let extents = size.split('x').map(|it| it.parse().ok().filter(|&it| it > 0));
        let Some(&[m, n, k]) = extents.collect::<Option<Vec<usize>>>().as_deref() else {
            return Err(USAGE.into());
        };
        let random = |rows| {
            Tensor::<2>::random([rows, k], Distribution::Uniform(-1.0, 1.0), (&device, dtype))
        };
        let count = ROTATED_BYTES.div_ceil((m + n) * k * dtype.size()).min(PRODUCTS);
        let sets: Vec<_> = (0..count).map(|_| [random(m), random(n)]).collect();

        let start = Instant::now();
        let error = worst_error(&sets[0])?;
        let first = start.elapsed().as_secs_f64();
        if error.is_nan() || error > bound {
            return Err(format!("{size} is wrong by {error:.1e} of a sum of magnitudes").into());
        }
        let seconds = median_seconds(&device, &sets)?;
        let tflops = 2e-12 * m as f64 * n as f64 * k as f64 / seconds;
        println!(
            "{path} {precision} {size}: {:.1} µs, {tflops:.1} TFLOP/s, error {error:.1e}, tuned and checked in {first:.1} s",
            seconds * 1e6
        );
    }
    Ok(())
}

fn product([a, b]: &[Tensor<2>; 2]) -> Tensor<2> {
    a.clone().matmul(b.clone().transpose())
}

/// Compares elements from the first to the last with sums in f64.
fn worst_error(inputs: &[Tensor<2>; 2]) -> Result<f64> {
    let d = product(inputs);
    let [m, n] = d.dims();
    let row = |matrix: &Tensor<2>, row| matrix.clone().narrow(0, row, 1).try_into_vec_as::<f64>();
    let mut errors = Vec::new();
    for sample in 0..SAMPLES {
        let [i, j] = [m, n].map(|extent| sample * (extent - 1) / (SAMPLES - 1));
        let (a, b) = (row(&inputs[0], i)?, row(&inputs[1], j)?);
        let terms = a.iter().zip(&b).map(|(a, b)| a * b);
        let (sum, magnitudes): (f64, f64) = (terms.clone().sum(), terms.map(f64::abs).sum());
        errors.push((row(&d, i)?[j] - sum).abs() / magnitudes);
    }
    Ok(errors.into_iter().max_by(f64::total_cmp).unwrap_or(f64::NAN))
}

fn median_seconds(device: &Device, sets: &[[Tensor<2>; 2]]) -> Result<f64> {
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        device.sync()?;
        let ((), window) =
            device.profile(|| sets.iter().cycle().take(PRODUCTS).map(product).for_each(drop))?;
        let ticks = pollster::block_on(window.resolve()).ok_or("the device timed nothing")?;
        rounds.push(ticks.duration().as_secs_f64() / PRODUCTS as f64);
    }
    rounds.sort_by(f64::total_cmp);
    Ok(rounds[ROUNDS / 2])
}
