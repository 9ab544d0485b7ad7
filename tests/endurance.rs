//! Eight threads launch on one device, and its memory stays as it was. `ANYGEMM_BACKEND` names the
//! device, and `--nocapture` shows the figures.

#![cfg(target_os = "linux")]

use std::alloc::{self, GlobalAlloc, System};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use anygemm::{Args, DType, Device, Layout, MatrixView, Plan, PlanOptions, Problem, Result, Split};

const THREADS: usize = 8;
const ROUNDS: usize = 25;
/// By each thread in a round, without waiting for any.
const LAUNCHES: usize = 500;
const SIDE: usize = 16;
const K: usize = 128;

static HEAP: AtomicI64 = AtomicI64::new(0);

struct Counting;

// SAFETY: it only counts what the system's allocator does.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: alloc::Layout) -> *mut u8 {
        HEAP.fetch_add(layout.size() as i64, Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: alloc::Layout) {
        HEAP.fetch_sub(layout.size() as i64, Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// It counts the driver's memory too.
fn resident() -> i64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let mut words = status.split_whitespace().skip_while(|&it| it != "VmRSS:");
    1024 * words.nth(1).unwrap().parse::<i64>().unwrap()
}

#[allow(unused_variables)]
fn on_device(device: &Device) -> Option<i64> {
    #[cfg(feature = "cuda")]
    if let Some(stream) = device.cuda_stream() {
        let (free, total) = stream.context().mem_get_info().unwrap();
        return Some((total - free) as i64);
    }
    #[cfg(feature = "wgpu")]
    if let Some((raw, _)) = anygemm::wgpu::raw_device(device) {
        return Some(raw.generate_allocator_report()?.total_allocated_bytes as i64);
    }
    None
}

/// `D += A·B`.
fn plan(device: &Device, input: DType, split: Split) -> Result<Plan> {
    let (a, d) = (Layout::row_major(input, SIDE, K), Layout::row_major(DType::F32, SIDE, SIDE));
    let problem = Problem::new(a, a.transposed(), d)?.with_c(d)?;
    device.plan_with(&problem, &PlanOptions::new().split(split))
}

/// Each thread has new buffers, and ends with a plan of its own. D counts the launches.
fn work(plans: &[Plan; 2]) -> Result<()> {
    let (device, ones) = (plans[0].device(), [1.0_f32; SIDE * K]);
    let wide = MatrixView::row_major(&ones, SIDE, K)?;
    let narrow = [anygemm::f16::ONE; SIDE * K];
    let inputs = [device.upload(wide)?, device.upload(MatrixView::row_major(&narrow, SIDE, K)?)?];
    let d = device.zeros(DType::F32, SIDE, SIDE)?;
    for (plan, a) in plans.iter().zip(&inputs).cycle().take(LAUNCHES) {
        plan.launch(Args::new(a, &a.transposed(), &d).c(&d))?;
    }
    assert_eq!(d.download::<f32>()?.as_slice(), [(LAUNCHES * K) as f32; SIDE * SIDE]);
    assert_eq!(device.matmul(wide, wide.transposed())?.as_slice(), [K as f32; SIDE * SIDE]);
    Ok(())
}

#[test]
#[ignore = "takes a while, on the device that ANYGEMM_BACKEND names"]
fn a_hundred_thousand_launches_leave_memory_as_it_was() -> Result<()> {
    let device = Device::builder().tuning_file(None).open()?;
    let plans =
        [plan(&device, DType::F32, Split::Slices(2))?, plan(&device, DType::F16, Split::None)?];
    let after = |rounds: usize| {
        for _ in 0..rounds {
            std::thread::scope(|scope| {
                (0..THREADS).for_each(|_| _ = scope.spawn(|| work(&plans).unwrap()));
            });
        }
        device.finish().map(|()| [Some(HEAP.load(Relaxed)), Some(resident()), on_device(&device)])
    };
    // The first rounds fill the pools of the allocators and the driver.
    let (first, last) = (after(5)?, after(ROUNDS)?);
    println!("{device}: {} launches on {THREADS} threads", ROUNDS * THREADS * LAUNCHES);
    // A leak of 8 bytes a launch would exceed the first. The driver's come in larger pieces.
    let kinds = [("heap", 512 << 10), ("resident", 16 << 20), ("device", 0)];
    let mut grown = Vec::new();
    for ((name, most), bytes) in kinds.into_iter().zip(first.into_iter().zip(last)) {
        let (Some(first), Some(last)) = bytes else {
            println!("{name}: not measured");
            continue;
        };
        println!("{name}: {first} bytes, and then {:+}", last - first);
        grown.extend((last - first > most).then_some(name));
    }
    assert!(grown.is_empty(), "{grown:?} grew");
    Ok(())
}
