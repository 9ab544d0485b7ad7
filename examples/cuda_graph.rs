//! Two layers of a network in a CUDA graph, on the program's own stream and memory.

use anygemm::cuda::Args;
use anygemm::cuda::cudarc::driver::CudaContext;
use anygemm::cuda::cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use anygemm::{Device, Precision, Problem};

const MOST_ROWS: usize = 64;
const ROWS: usize = 5;
const WIDTH: usize = 1024;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let context = CudaContext::new(0)?;
    // cudarc orders the uses of a slice with events, and a capture can't wait for an earlier event.
    // SAFETY: this program has one stream, which orders them by itself.
    unsafe { context.disable_event_tracking() };
    let stream = context.new_stream()?;

    // Compiling and allocating come before the capture. One plan serves any number of rows up to its own.
    let device = Device::from_cuda_stream(stream.clone())?;
    let plan = device.plan(&Problem::contiguous(Precision::F32, MOST_ROWS, WIDTH, WIDTH)?)?;
    let mut workspace = stream.alloc_zeros::<u8>(plan.workspace().max(1) as usize)?;
    let weights = stream.clone_htod(&vec![1.0 / WIDTH as f32; WIDTH * WIDTH])?;
    let activations = || stream.alloc_zeros::<f32>(ROWS * WIDTH);
    let (mut input, mut hidden, mut output) = (activations()?, activations()?, activations()?);

    let layer = Problem::contiguous(Precision::F32, ROWS, WIDTH, WIDTH)?;
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    let first = Args::new(&stream, &layer, &input, &weights, &mut hidden);
    plan.launch_cuda(first.alpha(2.0).workspace(&mut workspace))?;
    let second = Args::new(&stream, &layer, &hidden, &weights, &mut output);
    plan.launch_cuda(second.alpha(3.0).workspace(&mut workspace))?;
    let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    let graph = stream.end_capture(flags)?.ok_or("nothing was captured")?;

    for value in [1.0_f32, 2.0, -3.0] {
        stream.memcpy_htod(&vec![value; ROWS * WIDTH], &mut input)?;
        graph.launch()?;
        let result = stream.clone_dtoh(&output)?;
        stream.synchronize()?;
        assert!(result.iter().all(|&element| element == 6.0 * value));
        println!("{value} became {} on {device}", result[0]);
    }
    Ok(())
}
