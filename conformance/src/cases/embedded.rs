//! Hard cases inside a CUDA program: its context, streams, memory and graphs.

use std::sync::Arc;

use anygemm::cuda::cudarc::driver::sys::CUgraphInstantiate_flags;
use anygemm::cuda::cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
use anygemm::cuda::cudarc::driver::{
    CudaContext, CudaGraph, CudaSlice, CudaStream, DevicePtr, DevicePtrMut,
};
use anygemm::cuda::{Args, RawArgs};
use anygemm::internal::{Slot, Slots};
use anygemm::{Backend, Device, Plan, PlanOptions, Precision, Problem, Split};
use anyhow::{Context, Result, ensure};

use super::Case;
use crate::flavour::{Flavour, LINEAR, Routed, Scales};
use crate::random::Fill;
use crate::trial::{POISON, Trial};

pub fn cases() -> Vec<Case> {
    let case = |name: &str, precision, check: fn(Arc<CudaContext>, Precision) -> Result<()>| {
        let check = move |device: &Device| {
            let ordinal = device.cuda_stream().context("there is no stream")?.context().ordinal();
            check(CudaContext::new(ordinal)?, precision)
        };
        Case::new(format!("{name}/{precision}"), precision, check).alone().only_on(Backend::Cuda)
    };
    let plain = [Precision::F32, Precision::Bf16].map(|it| {
        [
            case("embedded/graph-replay", it, graph_replay),
            case("embedded/two-streams", it, two_streams),
        ]
    });
    let grouped = [
        case("fused/embedded/grouped/quant/bias", Precision::Bf16, grouped_graph),
        case("fused/embedded/grouped/line-scaled/bias", Precision::Fp8, grouped_graph),
        case("routed/embedded/gated/bias", Precision::Bf16, routed_graph),
        case("routed/embedded/gated/summed/line-scaled/bias", Precision::Fp8, routed_graph),
    ];
    plain.into_iter().flatten().chain(grouped).collect()
}

/// A split-K plan on the caller's stream, for up to 512 rows.
fn split_plan(stream: &Arc<CudaStream>, precision: Precision) -> Result<Plan> {
    let device = Device::from_cuda_stream(stream.clone())?;
    let bounds = Problem::contiguous(precision, 512, 136, 1024)?;
    Ok(device.plan_with(&bounds, &PlanOptions::new().split(Split::Slices(4)))?)
}

/// Passes the operands besides A, B and D to the setters that `Args` and `RawArgs` both have.
macro_rules! with_extras {
    ($args:expr, $inputs:expr) => {
        $inputs.fold($args, |args, (slot, input)| match slot {
            Slot::Bias => args.bias(input),
            Slot::ScaleA => args.scale_a(input),
            Slot::ScaleB => args.scale_b(input),
            Slot::Offsets => args.offsets(input),
            Slot::Up => args.up(input),
            Slot::UpBias => args.up_bias(input),
            Slot::UpScale => args.up_scale(input),
            Slot::Routes => args.routes(input),
            Slot::RouteWeights => args.route_weights(input),
            _ => args,
        })
    };
}

/// A trial in the caller's memory.
struct Product<'a> {
    plan: &'a Plan,
    trial: Trial,
    stream: Arc<CudaStream>,
    inputs: Slots<CudaSlice<u8>>,
    d: CudaSlice<u8>,
    workspace: CudaSlice<u8>,
    before: Vec<u8>,
}

impl<'a> Product<'a> {
    fn new(stream: &Arc<CudaStream>, plan: &'a Plan, m: usize) -> Result<Self> {
        let bounds = plan.problem();
        let rows = |matrix: anygemm::Layout| matrix.block(0..m, 0..matrix.cols());
        let problem = Problem::new(rows(bounds.a())?, bounds.b(), rows(bounds.d())?)?;
        Self::of(stream, plan, problem)
    }

    fn of(stream: &Arc<CudaStream>, plan: &'a Plan, problem: Problem) -> Result<Self> {
        let trial = Trial::new(problem, Fill::Integers)?.scaled(2.0, 0.0);
        let before = trial.image(Slot::D)?;
        let upload = |(slot, _)| Ok((slot, stream.clone_htod(&trial.image(slot)?)?));
        Ok(Self {
            inputs: trial.inputs().map(upload).collect::<Result<_>>()?,
            d: stream.clone_htod(&before)?,
            workspace: stream.clone_htod(&vec![POISON; plan.workspace() as usize + 1])?,
            stream: stream.clone(),
            plan,
            trial,
            before,
        })
    }

    /// Writes another trial's values over those that a graph has captured.
    fn reload(&mut self, trial: Trial) -> Result<()> {
        for (slot, _) in trial.inputs() {
            let slice = self.inputs.get_mut(slot).context("the trial has another input")?;
            self.stream.memcpy_htod(&trial.image(slot)?, slice)?;
        }
        self.trial = trial;
        Ok(())
    }

    fn launch_on_slices(&mut self) -> Result<()> {
        let (a, b) = (&self.inputs[Slot::A], &self.inputs[Slot::B]);
        let args = Args::new(&self.stream, &self.trial.judge.problem, a, b, &mut self.d);
        let args = with_extras!(args, self.inputs.iter());
        Ok(self.plan.launch_cuda(args.alpha(2.0).workspace(&mut self.workspace))?)
    }

    fn launch_on_pointers(&mut self) -> Result<()> {
        let stream = &self.stream;
        let inputs = self.inputs.map(|slice| slice.device_ptr(stream));
        let ((d, _d), (scratch, _scratch)) =
            (self.d.device_ptr_mut(stream), self.workspace.device_ptr_mut(stream));
        let (a, b) = (inputs[Slot::A].0, inputs[Slot::B].0);
        let args = RawArgs::new(stream.cu_stream(), &self.trial.judge.problem, a, b, d);
        let args = with_extras!(args, inputs.iter().map(|(slot, it)| (slot, it.0)));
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

/// The one stream of a `CudaContext`, which may then be captured.
fn only_stream(context: &Arc<CudaContext>) -> Result<Arc<CudaStream>> {
    // SAFETY: this `CudaContext` has one stream, which orders every use of its slices.
    unsafe { context.disable_event_tracking() };
    Ok(context.new_stream()?)
}

/// A graph of one launch on slices, and one on pointers.
fn capture(first: &mut Product<'_>, second: &mut Product<'_>) -> Result<CudaGraph> {
    let stream = first.stream.clone();
    stream.begin_capture(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    let captured = first.launch_on_slices().and_then(|()| second.launch_on_pointers());
    let graph = stream
        .end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
    captured.and_then(|()| graph?.context("nothing was captured"))
}

/// A graph reads the offsets of its experts at each replay. They are quantised, or scaled fp8.
fn grouped_graph(context: Arc<CudaContext>, precision: Precision) -> Result<()> {
    let mut flavour = Flavour { groups: 4.try_into().ok(), bias: true, ..Flavour::default() };
    match precision {
        Precision::Fp8 => flavour.scales = Some(Scales::Line),
        _ => flavour.weights = "int4".parse().ok(),
    }
    let (stream, problem) =
        (only_stream(&context)?, flavour.problem(precision, [50, 136, 256], LINEAR)?);
    let plan = Device::from_cuda_stream(stream.clone())?.plan(&problem)?;
    let product = || Product::of(&stream, &plan, problem);
    let (mut first, mut second) = (product()?, product()?);
    let graph = capture(&mut first, &mut second)?;
    for offsets in [[0, 50, 100, 150, 200], [0, 0, 199, 199, 200], [9, 4, 140, 900, -1]] {
        [&mut first, &mut second]
            .into_iter()
            .try_for_each(|it| it.reload(it.trial.clone().with_offsets(&offsets)))?;
        graph.launch()?;
        [&mut first, &mut second].into_iter().try_for_each(Product::check)?;
    }
    Ok(())
}

/// A graph reads the routes at each replay.
fn routed_graph(context: Arc<CudaContext>, precision: Precision) -> Result<()> {
    let summed = precision == Precision::Fp8;
    let routed = Some(Routed { experts: 5, top: 2, per_slot: summed, summed });
    let scales = summed.then_some(Scales::Line);
    let flavour = Flavour { routed, gated: true, bias: true, scales, ..Flavour::default() };
    let (stream, problem) =
        (only_stream(&context)?, |m| flavour.problem(precision, [m, 72, 256], LINEAR));
    let plan = Device::from_cuda_stream(stream.clone())?.plan(&problem(90)?)?;
    let product = |m| Product::of(&stream, &plan, problem(m)?);
    let (mut first, mut second) = (product(90)?, product(2)?);
    let graph = capture(&mut first, &mut second)?;
    for (step, end) in [(1, 5), (0, 5), (3, 7)] {
        let route = |row, slot| ((row * step + slot) % end) as i64;
        [&mut first, &mut second]
            .into_iter()
            .try_for_each(|it| it.reload(it.trial.clone().with_routes(route)))?;
        graph.launch()?;
        [&mut first, &mut second].into_iter().try_for_each(Product::check)?;
    }
    Ok(())
}

/// A graph keeps the arguments that it captured, whatever the plan launches afterwards.
fn graph_replay(context: Arc<CudaContext>, precision: Precision) -> Result<()> {
    let stream = only_stream(&context)?;
    let plan = split_plan(&stream, precision)?;
    let product = |m| Product::new(&stream, &plan, m);
    let (mut first, mut second, mut larger) = (product(3)?, product(130)?, product(512)?);
    let graph = capture(&mut first, &mut second)?;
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
