//! Cards and drivers as the stand-in for libcuda in tests/cuda/model reports them. It runs no
//! kernel, so these tests are of what is compiled, queued and kept. `tests/run drivers` runs them.

#![cfg(feature = "cuda")]

use anygemm::cuda::cudarc::driver::CudaContext;
use anygemm::cuda::{RawArgs, capture};
use anygemm::internal::{Slot, Slots, copy};
use anygemm::{
    Args, Backend, DType, Device, DeviceBuilder, DeviceMatrix, Error, Layout, MatrixView, Plan,
    PlanOptions, Precision, Problem, Result, Split, WeightFormat,
};
use pollster::block_on;

/// In the order of their ordinals, with the target of each under a new driver.
const CARDS: [(&str, &str); 7] = [
    ("GTX 1660", "sm_75"),
    ("RTX 3060", "sm_80"),
    ("RTX 4090", "sm_89"),
    ("RTX 5090", "sm_89"),
    ("A100", "sm_80"),
    ("H100", "sm_90a"),
    ("B200", "sm_89"),
];

/// The driver's CUDA version: 12020 is 12.2.
fn version() -> u32 {
    std::env::var("CUDA_MODEL_VERSION").expect("CUDA_MODEL_VERSION isn't set").parse().unwrap()
}

fn builder(card: &str) -> DeviceBuilder {
    let ordinal = CARDS.iter().position(|it| it.0 == card).unwrap();
    Device::builder().backend(Backend::Cuda).ordinal(ordinal).tuning_file(None)
}

fn open(card: &str) -> Device {
    builder(card).open().unwrap()
}

/// One of the stand-in's counters.
fn count(name: &str) -> i64 {
    // SAFETY: the stand-in has no initialiser, each counter has this type, and the library stays
    // loaded for anygemm.
    unsafe {
        let library = libloading::Library::new("libcuda.so.1").unwrap();
        library.get::<extern "C" fn() -> i64>(name).unwrap()()
    }
}

fn zeros(device: &Device, problem: &Problem) -> Slots<DeviceMatrix> {
    problem.layouts().map(|&layout| {
        DeviceMatrix::new(&device.allocate(layout.span().unwrap().end).unwrap(), layout).unwrap()
    })
}

fn contiguous(precision: Precision, [m, n, k]: [usize; 3]) -> Problem {
    Problem::contiguous(precision, m, n, k).unwrap()
}

fn with_weights(a: DType, format: WeightFormat, [m, n, k]: [usize; 3]) -> Problem {
    let [a, d] = [(a, k), (DType::F32, n)].map(|(dtype, cols)| Layout::row_major(dtype, m, cols));
    Problem::new(a, Layout::weights(format, k, n), d).unwrap()
}

/// Those whose instructions came after their cards' first drivers.
fn late_problems(size @ [m, n, k]: [usize; 3]) -> [Problem; 4] {
    let (fp8, f16) = (contiguous(Precision::Fp8, size), contiguous(Precision::F16, size));
    let scales = |rows, cols| Layout::row_major(DType::F32, rows, cols);
    let [across, deep] = [n, k].map(|it| it.div_ceil(128));
    [
        fp8,
        fp8.with_block_scales(scales(m, deep), scales(deep, across)).unwrap(),
        Problem::new(f16.a(), f16.b(), Layout::row_major(DType::Fp8, m, n)).unwrap(),
        with_weights(DType::F16, WeightFormat::sparse(DType::F16).unwrap(), size),
    ]
}

fn plan_and_launch(device: &Device, problem: &Problem) -> Plan {
    let run = || -> Result<Plan> {
        let plan = device.plan(problem)?;
        plan.launch(anygemm::Args::of(&zeros(device, problem))).map(|()| plan)
    };
    run().unwrap_or_else(|error| panic!("{device}: {error}: {problem:?}"))
}

#[test]
#[ignore = "needs the stand-in for libcuda"]
fn each_card_opens_with_the_newest_target_that_its_driver_knows() {
    for (card, newest) in CARDS {
        let too_new = newest == "sm_89" && version() < 12010;
        let device = open(card);
        assert!(device.name().ends_with(card));
        assert_eq!(device.target(), Some(if too_new { "sm_80" } else { newest }), "{card}");
        match builder(card).cuda_target(newest).open() {
            Err(Error::Unsupported(why)) => assert!(too_new && why.contains("CUDA 12.0"), "{why}"),
            opened => assert!(!too_new && opened.is_ok()),
        }
    }
}

#[test]
#[ignore = "needs the stand-in for libcuda"]
fn each_card_plans_and_launches_every_type() {
    for device in CARDS.map(|it| open(it.0)) {
        for size in [[1, 512, 2048], [1024, 1024, 512]] {
            let plain = Precision::ALL.iter().map(|&it| contiguous(it, size));
            let quantised = with_weights(DType::F16, WeightFormat::Q4_K, size);
            for problem in plain.chain(late_problems(size)).chain([quantised]) {
                plan_and_launch(&device, &problem);
            }
        }
    }
}

#[test]
#[ignore = "needs the stand-in for libcuda"]
fn every_kernel_that_a_card_lists_compiles() {
    for device in ["RTX 3060", "RTX 4090", "H100"].map(open) {
        let [fp8, _, _, sparse] = late_problems([256; 3]);
        for problem in [fp8, sparse] {
            let kernels = device.kernels(&problem).unwrap();
            for alike in kernels.chunk_by(|x, y| x.schedule == y.schedule) {
                let options = PlanOptions::new().kernel(&alike[0].name);
                device.plan_with(&problem, &options).unwrap();
            }
        }
    }
}

#[test]
#[ignore = "needs the stand-in for libcuda"]
fn only_the_instructions_that_a_driver_lacks_are_given_up() {
    let [fp8, _, _, sparse] = late_problems([2048, 2048, 1024]);
    for (card, problem, since, [old, new]) in [
        ("RTX 4090", fp8, 12040, ["-fma-", "-mma-"]),
        ("H100", fp8, 12040, ["-wgmma-", "-wgmma-"]),
        ("H100", sparse, 12020, ["-mmasp-", "-wgmmasp-"]),
    ] {
        let name = open(card).plan(&problem).unwrap().description().unwrap().name.clone();
        assert!(name.contains(if version() < since { old } else { new }), "{card}: {name}");
    }
}

#[test]
#[ignore = "needs the stand-in for libcuda, and ptxas"]
fn what_is_planned_assembles_for_the_card() {
    assert!(std::env::var_os("CUDA_MODEL_PTXAS").is_some());
    for device in ["RTX 4090", "RTX 5090", "H100", "B200"].map(open) {
        for problem in late_problems([256; 3]) {
            plan_and_launch(&device, &problem);
        }
    }
}

#[test]
#[ignore = "needs the stand-in for libcuda"]
fn a_plan_for_tf32_refuses_a_launch_in_true_f32() {
    let device = open("A100");
    let (stream, exact) = (device.cuda_stream().unwrap(), contiguous(Precision::F32, [64; 3]));
    let [a, b, mut d] = [(); 3].map(|()| stream.alloc_zeros::<f32>(64 * 64).unwrap());
    let matrices = zeros(&device, &exact);
    let [raw_a, raw_b, raw_d] =
        [Slot::A, Slot::B, Slot::D].map(|it| matrices[it].buffer().cuda_address().unwrap());
    for (planned, given) in [(false, false), (false, true), (true, false), (true, true)] {
        let options = PlanOptions::new().max_workspace(0);
        let plan = device.plan_with(&exact.with_tf32(planned), &options).unwrap();
        let problem = exact.with_tf32(given);
        let on_slices =
            plan.launch_cuda(anygemm::cuda::Args::new(stream, &problem, &a, &b, &mut d));
        let raw = RawArgs::new(stream.cu_stream(), &problem, raw_a, raw_b, raw_d);
        // SAFETY: the stream is the device's, and `matrices` outlives the launch.
        for outcome in [on_slices, unsafe { plan.launch_cuda_raw(raw) }] {
            let refused =
                matches!(&outcome, Err(Error::InvalidArgument(it)) if it.contains("tf32"));
            assert!(if planned && !given { refused } else { outcome.is_ok() }, "{outcome:?}");
        }
    }
}

#[test]
#[ignore = "needs the stand-in for libcuda"]
fn a_raw_launch_tells_its_kernel() {
    let device = open("A100");
    let plan = device.plan(&contiguous(Precision::F16, [2048, 128, 16384])).unwrap();
    let kernel = |m, workspace| {
        let problem = contiguous(Precision::F16, [m, 128, 16384]);
        let args = RawArgs::new(std::ptr::null_mut(), &problem, 1 << 32, 2 << 32, 3 << 32);
        plan.kernel_raw(&args.workspace(4 << 32, workspace)).map(Option::unwrap)
    };
    let [few, all] = [16, 2048].map(|m| kernel(m, plan.workspace()).unwrap());
    assert_eq!(Some(&all), plan.description());
    assert!(few.name != all.name && few.split != Split::None);
    assert_eq!(kernel(16, 0).unwrap().split, Split::None);
    assert!(kernel(2049, 0).is_err());
}

#[test]
#[ignore = "needs the stand-in for libcuda"]
fn a_recording_keeps_its_buffers_workspace_and_kernels() {
    let (device, problem) = (open("H100"), contiguous(Precision::F32, [16, 16, 4096]));
    let before = count("model_allocations");
    let recording = {
        // Its kernels are in a cache that goes with it.
        let other = Device::from_cuda_stream(device.cuda_stream().unwrap().clone()).unwrap();
        let plan = other.plan_with(&problem, &PlanOptions::new().split(Split::Slices(2))).unwrap();
        let (matrices, spare) = (zeros(&other, &problem), zeros(&other, &problem));
        let queue = || {
            copy((spare[Slot::A].buffer(), 0), (spare[Slot::B].buffer(), 0), 64)?;
            plan.launch(anygemm::Args::of(&matrices))
        };
        let recording = capture(&device, queue).unwrap();
        // The plan allocated its workspace during the capture.
        plan.launch(anygemm::Args::of(&matrices)).unwrap();
        recording
    };
    block_on(recording.time()).unwrap();
    drop(recording);
    assert_eq!(count("model_allocations"), before);
}

#[test]
#[ignore = "needs the stand-in for libcuda"]
fn a_recording_refuses_work_that_it_cannot_keep_alive() {
    let stream = CudaContext::new(0).unwrap().per_thread_stream();
    let device = Device::from_cuda_stream(stream.clone()).unwrap();
    let problem = contiguous(Precision::F32, [8; 3]);
    let (plan, matrices) = (device.plan(&problem).unwrap(), zeros(&device, &problem));
    let [a, b, mut d] = [(); 3].map(|()| stream.alloc_zeros::<f32>(64).unwrap());
    let refused = |queue: &mut dyn FnMut() -> Result<()>| matches!(capture(&device, queue), Err(Error::InvalidArgument(it)) if it.contains("alive"));
    assert!(refused(
        &mut || plan.launch_cuda(anygemm::cuda::Args::new(&stream, &problem, &a, &b, &mut d))
    ));
    let mut other = stream.alloc_zeros::<f32>(64).unwrap();
    assert!(refused(&mut || {
        stream.memset_zeros(&mut other).unwrap();
        plan.launch(anygemm::Args::of(&matrices))
    }));

    let panics = std::panic::AssertUnwindSafe(|| capture(&device, || panic!("in the capture")));
    assert!(std::panic::catch_unwind(panics).is_err());
    device.finish().unwrap();
}

#[test]
#[ignore = "needs the stand-in for libcuda"]
fn a_strided_write_or_download_waits_once() {
    let whole = open("A100").zeros(DType::F32, 100, 5).unwrap();
    let (block, values) = (whole.block(0..100, 1..3).unwrap(), (0..200).map(|it| it as f32));
    let (values, before): (Vec<_>, _) = (values.collect(), count("model_waits"));
    block.write(MatrixView::row_major(&values, 100, 2).unwrap()).unwrap();
    assert_eq!(count("model_waits") - before, 1);
    assert_eq!(block.download::<f32>().unwrap().as_slice(), values);
    assert_eq!(count("model_waits") - before, 2);
    assert_eq!(whole.download::<f32>().unwrap().as_slice()[495..], [0.0, 198.0, 199.0, 0.0, 0.0]);
}

/// It runs kernels, so it is for a real card: `cargo test --test drivers -- --ignored on_a_card`.
#[test]
#[ignore = "needs an NVIDIA card"]
fn on_a_card_a_recording_outlives_its_inputs() {
    let device = Device::new(Backend::Cuda).unwrap();
    let d = device.zeros(DType::F32, 16, 16).unwrap();
    let filled = |value: f32| device.upload(MatrixView::row_major(&[value; 16 * 4096], 16, 4096)?);
    let recording = {
        let (a, b) = (filled(1.0).unwrap(), filled(2.0).unwrap().transposed());
        let (args, options) = (Args::new(&a, &b, &d), PlanOptions::new().split(Split::Slices(2)));
        let plan = device.plan_with(&args.problem().unwrap().with_c(d.layout()).unwrap(), &options);
        let (plan, args) = (plan.unwrap(), args.c(&d));
        capture(&device, || plan.launch(args).and_then(|()| plan.launch(args))).unwrap()
    };
    // These would take the place of the inputs, if those had been freed.
    let _others = [(); 4].map(|()| filled(f32::NAN).unwrap());
    assert_eq!(d.download::<f32>().unwrap().as_slice(), [0.0; 256]);
    block_on(recording.time()).unwrap();
    assert_eq!(d.download::<f32>().unwrap().as_slice(), [2.0 * 8192.0; 256]);
}
