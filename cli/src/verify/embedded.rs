//! Hard cases inside a CUDA program: its context, streams, memory and graphs.

use std::sync::Arc;

use anygemm::cuda::cudarc::driver::sys::CUgraphInstantiate_flags;
use anygemm::cuda::cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
use anygemm::cuda::cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr, DevicePtrMut};
use anygemm::cuda::{Args, RawArgs};
use anygemm::{Backend, Device, Plan, PlanOptions, Precision, Problem, Split};
use anyhow::{Context, Result, ensure};

use super::Case;
use super::trial::{Fill, POISON, Trial};

pub fn cases() -> Vec<Case> {
    let of = |precision: Precision| {
        let case = |name: &str, check: fn(Arc<CudaContext>, Precision) -> Result<()>| {
            let check = move |device: &Device| {
                let ordinal =
                    device.cuda_stream().context("there is no stream")?.context().ordinal();
                check(CudaContext::new(ordinal)?, precision)
            };
            Case::new(format!("embedded/{name}/{precision}"), precision, check)
                .alone()
                .only_on(Backend::Cuda)
        };
        [case("graph-replay", graph_replay), case("two-streams", two_streams)]
    };
    [Precision::F32, Precision::Bf16].into_iter().flat_map(of).collect()
}

/// A split-K plan on the caller's stream, for up to 512 rows.
fn split_plan(stream: &Arc<CudaStream>, precision: Precision) -> Result<Plan> {
    let (device, bounds) =
        (Device::from_cuda_stream(stream.clone())?, Problem::packed(precision, 512, 136, 1024)?);
    Ok(device.plan_with(&bounds, &PlanOptions::new().split(Split::Slices(4)))?)
}

/// A trial in the caller's memory.
struct Product<'a> {
    plan: &'a Plan,
    trial: Trial,
    stream: Arc<CudaStream>,
    a: CudaSlice<u8>,
    b: CudaSlice<u8>,
    d: CudaSlice<u8>,
    workspace: CudaSlice<u8>,
    before: Vec<u8>,
}

impl<'a> Product<'a> {
    fn new(stream: &Arc<CudaStream>, plan: &'a Plan, m: usize) -> Result<Self> {
        let bounds = plan.problem();
        let rows = |matrix: anygemm::Layout| matrix.block(0..m, 0..matrix.cols());
        let problem = Problem::new(rows(bounds.a())?, bounds.b(), rows(bounds.d())?)?;
        let trial = Trial::new(problem, Fill::Integers).scaled(2.0, 0.0);
        let before = trial.blank_output()?;
        Ok(Self {
            a: stream.clone_htod(&trial.a.image(problem.a())?)?,
            b: stream.clone_htod(&trial.b.image(problem.b())?)?,
            d: stream.clone_htod(&before)?,
            workspace: stream.clone_htod(&vec![POISON; plan.workspace() as usize + 1])?,
            stream: stream.clone(),
            plan,
            trial,
            before,
        })
    }

    fn launch_on_slices(&mut self) -> Result<()> {
        let args =
            Args::new(&self.stream, &self.trial.judge.problem, &self.a, &self.b, &mut self.d);
        Ok(self.plan.launch_cuda(args.alpha(2.0).workspace(&mut self.workspace))?)
    }

    fn launch_on_pointers(&mut self) -> Result<()> {
        let stream = &self.stream;
        let ((a, _a), (b, _b)) = (self.a.device_ptr(stream), self.b.device_ptr(stream));
        let ((d, _d), (scratch, _scratch)) =
            (self.d.device_ptr_mut(stream), self.workspace.device_ptr_mut(stream));
        let args = RawArgs::new(stream.cu_stream(), &self.trial.judge.problem, a, b, d);
        // SAFETY: the slices hold the trial's matrices, and are used and freed on this stream alone.
        Ok(unsafe {
            self.plan.launch_cuda_raw(args.alpha(2.0).workspace(scratch, self.plan.workspace()))
        }?)
    }

    fn output(&self) -> Result<Vec<u8>> {
        let bytes = self.stream.clone_dtoh(&self.d)?;
        self.stream.synchronize()?;
        Ok(bytes)
    }

    /// Checks D, and spoils it for the next launch.
    fn check(&mut self) -> Result<()> {
        self.trial.check(&self.before, self.output()?).with_context(|| self.trial.to_string())?;
        Ok(self.stream.memcpy_htod(&self.before, &mut self.d)?)
    }
}

/// A graph keeps the arguments that it captured, whatever the plan launches afterwards.
fn graph_replay(context: Arc<CudaContext>, precision: Precision) -> Result<()> {
    // SAFETY: this `CudaContext` has one stream, which orders every use of its slices.
    unsafe { context.disable_event_tracking() };
    let stream = context.new_stream()?;
    let plan = split_plan(&stream, precision)?;
    let product = |m| Product::new(&stream, &plan, m);
    let (mut first, mut second, mut larger) = (product(3)?, product(130)?, product(512)?);

    stream.begin_capture(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    let captured = first.launch_on_slices().and_then(|()| second.launch_on_pointers());
    let graph = stream
        .end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
    let graph = captured.and_then(|()| graph?.context("nothing was captured"))?;
    ensure!(first.output()? == first.before, "a launch ran while it was being captured");
    for _ in 0..3 {
        larger.launch_on_slices()?;
        graph.launch()?;
        [&mut first, &mut second, &mut larger].into_iter().try_for_each(Product::check)?;
    }
    Ok(())
}

/// One plan on two streams at once, neither of them its device's, each with a workspace of its own.
fn two_streams(context: Arc<CudaContext>, precision: Precision) -> Result<()> {
    let plan = split_plan(&context.new_stream()?, precision)?;
    let product = |m| Product::new(&context.new_stream()?, &plan, m);
    let (mut first, mut second) = (product(512)?, product(257)?);
    for _ in 0..3 {
        for _ in 0..10 {
            first.launch_on_slices()?;
            second.launch_on_pointers()?;
        }
        first.check()?;
        second.check()?;
    }
    Ok(())
}
