//! From what size the GPU beats the CPU, once the uploads and the download count.
//!
//! It times one-call products of square f32 matrices on both. `ANYGEMM_BACKEND` names the GPU's backend.

use std::time::{Duration, Instant};

use anygemm::{Backend, Device, MatrixView, Result};

const CALLS: usize = 9;

fn main() -> Result<()> {
    let (gpu, cpu) = (Device::auto()?, Device::new(Backend::Cpu)?);
    println!("{gpu}, against {cpu}");
    for size in [32, 64, 128, 192, 256, 384, 512, 768, 1024, 2048, 4096] {
        let data: Vec<f32> = (0..size * size).map(|index| (index as f32).sin()).collect();
        let a = MatrixView::row_major(&data, size, size)?;
        let (on_gpu, on_cpu) = (median_call(&gpu, a)?, median_call(&cpu, a)?);
        let ratio = on_cpu.div_duration_f64(on_gpu);
        println!("{size:>5}³ {on_gpu:>10.1?} against {on_cpu:>10.1?}: {ratio:.2} times as fast");
    }
    Ok(())
}

/// The median leaves out the first call, which compiles.
fn median_call(device: &Device, a: MatrixView<'_, f32>) -> Result<Duration> {
    let call = |_| {
        let start = Instant::now();
        device.matmul(a, a.transposed()).map(|_| start.elapsed())
    };
    let mut times = (0..CALLS).map(call).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(times[CALLS / 2])
}
