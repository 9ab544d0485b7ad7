//! The command's allocator, which ends it with a message where Rust would abort.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;

/// Anything larger is for a matrix, whose callers take a refusal and say what didn't fit. Smaller
/// requests come from everywhere, and fail only when the matrices have taken nearly all there is.
const SMALL_BYTES: usize = 16 << 20;

struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

fn checked(pointer: *mut u8, bytes: usize) -> *mut u8 {
    if pointer.is_null() && bytes <= SMALL_BYTES {
        // Standard error has no buffer, so this allocates nothing.
        let _ = writeln!(
            std::io::stderr(),
            "error: out of memory: the host can't allocate {bytes} more bytes"
        );
        crate::run::draft::abandon();
        std::process::exit(1);
    }
    pointer
}

// SAFETY: each call is the system's, and none unwinds.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller vouches for the layout.
        checked(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller vouches for the layout.
        checked(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the system gave this pointer for this layout, and the caller vouches for the size.
        checked(unsafe { System.realloc(pointer, layout, bytes) }, bytes)
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the system gave this pointer for this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}
