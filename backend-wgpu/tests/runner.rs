//! The runner's memory, errors and clock.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use anygemm_core::internal::launch::{Launch, Slot};
use anygemm_core::internal::plan::{Plan, Task};
use anygemm_core::internal::runner::Runner;
use anygemm_core::{DType, Error, Layout, PlanOptions, Precision, Problem, Schedule};
#[cfg(feature = "wgpu-30")]
use anygemm_wgpu::v30::{Buffer, Options, Wgpu, wgpu};
#[cfg(not(feature = "wgpu-30"))]
use anygemm_wgpu::v31::{Buffer, Options, Wgpu, wgpu};
use pollster::block_on;

fn open(minimal: bool) -> Wgpu {
    block_on(Wgpu::open(Options { minimal, allow_software: true }))
        .expect("these tests need an adapter: software Vulkan will do")
}

static FULL: LazyLock<Wgpu> = LazyLock::new(|| open(false));
static MINIMAL: LazyLock<Wgpu> = LazyLock::new(|| open(true));

fn upload(gpu: &Wgpu, bytes: &[u8]) -> Buffer {
    let buffer = gpu.allocate(bytes.len() as u64).unwrap();
    gpu.write(&buffer, 0, bytes).unwrap();
    buffer
}

fn problem() -> Problem {
    Problem::contiguous(Precision::F32, 1, 1, 1).unwrap()
}

fn compile(gpu: &Wgpu) -> anygemm_core::Result<<Wgpu as Runner>::Program> {
    let options = PlanOptions::new().schedule(Schedule::Vector);
    block_on(gpu.compile(Plan::new(gpu.target(), &problem(), &options)?))
}

/// D = A².
fn square<'a>(a: &'a Buffer, d: &'a Buffer) -> Launch<&'a Buffer> {
    Launch::new(problem(), [a, a, d].into())
}

fn three_and_zero(gpu: &Wgpu) -> [Buffer; 2] {
    [3.0_f32, 0.0].map(|value| upload(gpu, &value.to_le_bytes()))
}

fn first_f32(gpu: &Wgpu, buffer: &Buffer) -> f32 {
    let mut bytes = [0; 4];
    block_on(gpu.read(buffer, 0, &mut bytes)).unwrap();
    f32::from_le_bytes(bytes)
}

#[test]
fn bytes_come_back_from_any_offset() {
    let bytes: Vec<u8> = (1..=250).cycle().take((64 << 20) + 1003).collect();
    let buffer = upload(&FULL, &bytes);
    let mut found = vec![0; bytes.len() - 3];
    block_on(FULL.read(&buffer, 3, &mut found)).unwrap();
    assert!(found == bytes[3..]);

    FULL.copy((&buffer, 4), (&buffer, 16), 8).unwrap();
    block_on(FULL.read(&buffer, 15, &mut found[..10])).unwrap();
    assert_eq!(found[..10], [16, 5, 6, 7, 8, 9, 10, 11, 12, 25]);
}

#[test]
fn ranges_outside_a_buffer_are_errors() {
    let buffer = FULL.allocate(16).unwrap();
    let results = [
        FULL.write(&buffer, 12, &[0; 8]),
        block_on(FULL.read(&buffer, u64::MAX, &mut [0; 2])),
        FULL.copy((&buffer, 0), (&buffer, 16), 4),
    ];
    assert!(results.iter().all(|it| matches!(it, Err(Error::OutOfBounds(_)))), "{results:?}");
}

#[test]
fn too_much_memory_is_a_typed_error() {
    for bytes in [1 << 40, u64::MAX] {
        assert!(matches!(MINIMAL.allocate(bytes), Err(Error::OutOfMemory(_))));
    }
}

#[test]
fn a_lost_device_is_a_typed_error() {
    let gpu = open(true);
    let (program, [a, d]) = (compile(&gpu).unwrap(), three_and_zero(&gpu));
    let recording = gpu.record(&program, &[square(&a, &d)]).unwrap();
    gpu.launch(&program, &square(&a, &d)).unwrap();
    gpu.device().destroy();
    let results = [
        block_on(gpu.read(&d, 0, &mut [0; 4])),
        block_on(gpu.finish()),
        gpu.launch(&program, &square(&a, &d)),
        block_on(gpu.time(&recording)).map(drop),
    ];
    assert!(results.iter().all(|it| matches!(it, Err(Error::DeviceLost(_)))), "{results:?}");
}

#[test]
fn waiting_needs_no_call_that_may_panic() {
    let gpu = open(true);
    let (program, [a, d]) = (compile(&gpu).unwrap(), three_and_zero(&gpu));
    let done = Arc::new(AtomicUsize::new(0));
    let counter = done.clone();
    gpu.launch(&program, &square(&a, &d)).unwrap();
    gpu.queue().on_submitted_work_done(move || counter.store(1, Ordering::Relaxed));
    gpu.wait_without_polling().unwrap();
    assert_eq!(done.load(Ordering::Relaxed), 1);

    gpu.launch(&program, &square(&a, &d)).unwrap();
    gpu.device().destroy();
    let result = gpu.wait_without_polling();
    assert!(matches!(result, Ok(()) | Err(Error::DeviceLost(_))), "{result:?}");
}

#[test]
fn errors_never_reach_the_callers_callback() {
    let (gpu, calls) = (open(true), Arc::new(AtomicUsize::new(0)));
    let counter = calls.clone();
    gpu.device().on_uncaptured_error(Arc::new(move |_| {
        counter.fetch_add(1, Ordering::Relaxed);
    }));
    let (program, [a, d]) = (compile(&gpu).unwrap(), three_and_zero(&gpu));
    a.raw().destroy();
    assert!(matches!(gpu.launch(&program, &square(&a, &d)), Err(Error::Driver(_))));
    assert_eq!(calls.load(Ordering::Relaxed), 0);

    gpu.queue().write_buffer(d.raw(), 1, &[0; 4]);
    assert_eq!(calls.load(Ordering::Relaxed), 1);
}

#[test]
fn unfit_buffers_are_refused() {
    for (size, usage) in [(16, wgpu::BufferUsages::VERTEX), (6, wgpu::BufferUsages::STORAGE)] {
        let descriptor =
            wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        let result = Buffer::from_raw(FULL.device().create_buffer(&descriptor));
        assert!(matches!(result, Err(Error::InvalidArgument(_))), "{result:?}");
    }
}

#[test]
fn a_recording_runs_only_when_it_is_timed() {
    for gpu in [&*FULL, &*MINIMAL] {
        let (program, [a, d]) = (compile(gpu).unwrap(), three_and_zero(gpu));
        let recording = gpu.record(&program, &[square(&a, &d), square(&d, &a)]).unwrap();
        assert_eq!(first_f32(gpu, &a), 3.0);
        assert!(block_on(gpu.time(&recording)).unwrap() > 0.0);
        assert_eq!(first_f32(gpu, &a), 81.0);
    }
}

#[test]
fn a_kernel_is_compiled_once() {
    let gpu = open(true);
    for _ in 0..2 {
        compile(&gpu).unwrap();
        assert_eq!(gpu.compilations(), 1);
    }
}

#[test]
fn a_repack_that_exceeds_the_grid_copies_everything() {
    let (n, k) = (16, 1000);
    let mut target = MINIMAL.target().clone();
    target.limits.as_mut().unwrap().blocks = 3;
    let [a, b, d] =
        [[1, k], [k, n], [1, n]].map(|[rows, cols]| Layout::row_major(DType::F32, rows, cols));
    let problem =
        Problem::new(a, b, d).unwrap().with_up(Layout::col_major(DType::F32, k, n)).unwrap();
    let plan =
        Plan::exact(&target, &problem, &PlanOptions::new().schedule(Schedule::Basic)).unwrap();
    let passes = plan.passes(&Launch::ideal(&problem)).unwrap();
    assert!(passes.iter().any(|it| matches!(it.task, Task::Copy { .. }) && it.blocks == 3));

    let floats = |count, value: &dyn Fn(usize) -> usize| {
        let bytes: Vec<_> = (0..count).flat_map(|at| (value(at) as f32).to_le_bytes()).collect();
        upload(&MINIMAL, &bytes)
    };
    let [ones, up, d] = [floats(k * n, &|_| 1), floats(k * n, &|at| at / k), floats(n, &|_| 0)];
    let workspace = MINIMAL.allocate(plan.workspace()).unwrap();
    let mut launch = Launch::new(problem, [&ones, &ones, &d].into());
    (launch.buffers, launch.workspace) = (launch.buffers.with(Slot::Up, &up), Some(&workspace));
    MINIMAL.launch(&block_on(MINIMAL.compile(plan)).unwrap(), &launch).unwrap();
    let mut found = vec![0; 4 * n];
    block_on(MINIMAL.read(&d, 0, &mut found)).unwrap();
    let expected: Vec<_> = (0..n).flat_map(|col| ((k * k * col) as f32).to_le_bytes()).collect();
    assert_eq!(found, expected);
}
