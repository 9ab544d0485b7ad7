//! What the CPU allocates beyond a job's matrices. The allocator here has a cap, as a small machine's does.

#![cfg(feature = "cpu")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anygemm::{Args, Backend, DType, Device, Error, Matmul, MatrixView};

/// The bytes that are allocated, and the most that may be.
struct Capped(AtomicUsize, AtomicUsize);

#[global_allocator]
static HEAP: Capped = Capped(AtomicUsize::new(0), AtomicUsize::new(usize::MAX));

// SAFETY: each call is the system's, or fails.
unsafe impl GlobalAlloc for Capped {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let fits =
            |used: usize| Some(used + layout.size()).filter(|&it| it <= self.1.load(Relaxed));
        match self.0.fetch_update(Relaxed, Relaxed, fits) {
            // SAFETY: the caller vouches for the layout.
            Ok(_) => unsafe { System.alloc(layout) },
            Err(_) => std::ptr::null_mut(),
        }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        self.0.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the system gave this pointer for this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The tests share the heap, so each has it in turn, with a device of two threads.
fn alone() -> (MutexGuard<'static, ()>, rayon::ThreadPool, Device) {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    let device = pool.install(|| Device::new(Backend::Cpu)).unwrap();
    (turn, pool, device)
}

fn with_spare<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    HEAP.1.store(HEAP.0.load(Relaxed) + bytes, Relaxed);
    let outcome = work();
    HEAP.1.store(usize::MAX, Relaxed);
    outcome
}

const MB: usize = 1 << 20;

#[test]
fn threads_on_blocks_of_one_buffer_never_copy_it() {
    let (_turn, _, device) = alone();
    let whole = device.zeros(DType::F32, 4096, 2048).unwrap();
    let work = |first: usize| {
        let [a, d] = [0..64, 64..128].map(|cols| whole.block(first..first + 64, cols).unwrap());
        a.write(MatrixView::row_major(&[1.0_f32; 64 * 64], 64, 64)?)?;
        let args = Args::new(&a, &a, &d).c(&d);
        let plan = device.plan(&args.problem()?)?;
        (0..200).try_for_each(|_| plan.launch(args))?;
        d.download::<f32>()
    };
    let results = with_spare(4 * MB, || {
        std::thread::scope(|scope| {
            [0, 64, 128, 192].map(|first| scope.spawn(move || work(first))).map(|it| it.join())
        })
    });
    for result in results {
        assert_eq!(result.unwrap().unwrap().as_slice(), [200.0 * 64.0; 64 * 64]);
    }
}

#[test]
fn a_column_moves_without_what_lies_between_its_elements() {
    let (_turn, _, device) = alone();
    let column = device.zeros(DType::F32, 4096, 2048).unwrap().block(0..4096, 7..8).unwrap();
    let ones = MatrixView::row_major(&[1.0_f32; 4096], 4096, 1).unwrap();
    let back = with_spare(MB, || column.write(ones).and_then(|()| column.download::<f32>()));
    assert_eq!(back.unwrap().as_slice(), [1.0; 4096]);
}

#[test]
fn a_tall_product_needs_no_memory_beyond_its_result() {
    let ((_turn, pool, device), m) = (alone(), 4 * MB);
    let tall = vec![3_i8; m];
    let (a, b) = (MatrixView::row_major(&tall, m, 1).unwrap(), [2_i8]);
    let b = MatrixView::row_major(&b, 1, 1).unwrap();
    let d = with_spare(m + MB, || pool.install(|| Matmul::new(a, b).run::<i8>(&device)));
    assert!(d.unwrap().as_slice().iter().all(|&it| it == 6));

    let [a, b] = [a, b].map(|it| device.upload(it).unwrap());
    let d = device.zeros(DType::I8, m, 1).unwrap();
    let plan = device.plan(&Args::new(&a, &b, &d).problem().unwrap()).unwrap();
    with_spare(MB, || plan.launch(Args::new(&a, &b, &d))).unwrap();
    assert!(d.download::<i8>().unwrap().as_slice().iter().all(|&it| it == 6));
}

#[test]
fn under_any_cap_there_is_a_result_or_an_error() {
    let ((_turn, _, device), ones) = (alone(), vec![1.0_f32; 256 * 512]);
    // How much two threads need at once depends on their timing.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    let a = MatrixView::row_major(&ones, 256, 512).unwrap();
    let capped = |step: usize| match with_spare(step * 65_000, || device.matmul(a, a.transposed()))
    {
        Ok(d) => Some(d[(255, 255)]),
        Err(Error::OutOfMemory(_)) => None,
        Err(error) => panic!("{error}"),
    };
    let mut outcomes: Vec<_> = (1..64).map(|step| pool.install(|| capped(step))).collect();
    outcomes.dedup();
    assert_eq!(outcomes, [None, Some(512.0)]);
}
