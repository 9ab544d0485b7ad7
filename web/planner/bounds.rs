//! The bounds of the plan that a `matmul` shares with products like it.
//!
//! They follow from the product alone, and never from earlier calls. So its kernel, and with that the
//! bits of its result, are the same whenever it is computed.

use anygemm_core::internal::index::Axis;
use anygemm_core::internal::operands::{Role, Slot};
use anygemm_core::internal::policy::Placed;
use anygemm_core::internal::smem::VECTOR_BYTES;
use anygemm_core::internal::types::SCALE_BLOCK;
use anygemm_core::{Layout, Problem};

/// The side of the largest tile. One plan serves all rows up to here.
const SMALL: usize = 128;
/// So many small products leave a GPU partly idle, so their exact n and k hardly matter.
const FEW_PRODUCTS: usize = 64;

pub struct Bounds {
    pub problem: Problem,
    pub min_rows: usize,
}

impl Bounds {
    /// There are none for a product that is empty or that walks backwards, nor for one with a matrix
    /// that is longer than a binding: its strides decide how it is cut.
    pub fn around(problem: &Problem, binding_bytes: u64) -> Option<Self> {
        let is_usual = |(_, it): (Slot, &Layout)| {
            let [outer, inner] = it.batch_strides();
            let is_forwards = outer.min(inner).min(it.row_stride()).min(it.col_stride()) >= 0;
            let fits = it.span().is_ok_and(|span| span.end - span.start <= binding_bytes);
            !it.is_empty() && is_forwards && fits
        };
        if !problem.matrices().all(is_usual) {
            return None;
        }
        let size @ [m, ..] = sizes(problem);
        let stretch = |(slot, layout): (Slot, &Layout)| {
            let shape = shape(problem, slot, size);
            // The offsets fix the number of groups, and a model that of its experts.
            let is_grouped = problem.offsets().is_some() || problem.routes().is_some();
            let batches = layout.batches().map(|it| if is_grouped { it } else { rounded(it) });
            (slot, stretched(slot, layout, shape, batches))
        };
        let problem = problem.over(problem.matrices().map(stretch).collect()).ok()?;
        Some(Self { problem, min_rows: if m > SMALL { m / 2 + 1 } else { 1 } })
    }
}

/// The next power of two for a small extent. A larger one grows by less than a quarter, and the widths
/// of most models, such as 384, 896 and 14336, not at all.
fn rounded(extent: usize) -> usize {
    let power = extent.next_power_of_two();
    if extent <= SMALL { power } else { extent.next_multiple_of(power / 8) }
}

/// The most m, n and k. A plan has kernels for a range of rows, but chooses them for its own n and k.
fn sizes(problem: &Problem) -> [usize; 3] {
    let (m, n, k) = (problem.m(), problem.n(), problem.k());
    // A model that generates text spends its time on single rows, which get the very best kernel.
    let rows = if m == 1 { 1 } else { m.next_power_of_two().max(SMALL) };
    let [outer, inner] = problem.batches();
    if problem.b().format().is_some() {
        [rows, n, k]
    } else if m.max(n).max(k) <= SMALL && outer * inner <= FEW_PRODUCTS {
        [SMALL; 3]
    } else {
        [rows, rounded(n), rounded(k)]
    }
}

/// The shape of a matrix of `problem` in a product of this size.
fn shape(problem: &Problem, slot: Slot, [m, n, k]: [usize; 3]) -> [usize; 2] {
    let (own, blocks) = (problem.layouts()[slot], |it: usize| it.div_ceil(SCALE_BLOCK as usize));
    let unless_one = |own: usize, most: usize| if own == 1 { 1 } else { most };
    let m = if problem.is_per_slot(&own) { m.saturating_mul(problem.slots()) } else { m };
    match (slot.like(), slot.like().role()) {
        (_, Role::Routing) => [m, own.cols()],
        (Slot::A, _) => [m, k],
        (Slot::B, _) => [k, n],
        (_, Role::Main) => [m, n],
        (_, Role::Indices) => [own.rows(), own.cols()],
        (Slot::ScaleA, _) if problem.is_block_scaled() => [m, blocks(k)],
        (Slot::ScaleB, _) if problem.is_block_scaled() => [blocks(k), blocks(n)],
        _ => [unless_one(own.rows(), m), unless_one(own.cols(), n)],
    }
}

/// A layout of this shape that keeps only what kernels are specialised for: the axis along which its
/// lines run, whether they are contiguous or broadcast, and their alignment.
fn stretched(slot: Slot, layout: &Layout, shape: [usize; 2], batches: [usize; 2]) -> Layout {
    if layout.format().is_some() {
        return layout.with_batches(batches, layout.batch_strides());
    }
    let is_row_major = Placed::a(*layout).major() == Axis::K;
    let orient = |it: Layout| if is_row_major { it } else { it.transposed() };
    let lines = orient(*layout);
    let [count, length] = if is_row_major { shape } else { [shape[1], shape[0]] };

    let vector = i64::from(VECTOR_BYTES / layout.dtype().size());
    let skew = alignment(slot, &lines, vector) % vector;
    let step = if lines.cols() == 1 { 1 } else { lines.col_stride().min(2) };
    let pitch = (length as i64 * step.max(1) + vector - 1) / vector * vector + skew;
    let inner = pitch.saturating_mul(count as i64);
    let outer = inner.saturating_mul(batches[1] as i64);
    let unless_zero = |own: i64, stride: i64| if own == 0 { 0 } else { stride };
    let pitch = if lines.rows() == 1 { pitch } else { unless_zero(lines.row_stride(), pitch) };
    let [own_outer, own_inner] = layout.batch_strides();
    let lines = Layout::strided(layout.dtype(), count, length, pitch, step)
        .with_batches(batches, [unless_zero(own_outer, outer), unless_zero(own_inner, inner)]);
    orient(lines.with_offset(skew as u64))
}

/// The elements of the widest vector, up to `vector`, by which a kernel can reach these rows.
fn alignment(slot: Slot, lines: &Layout, vector: i64) -> i64 {
    let [outer, inner] = lines.batch_strides();
    let strides = outer | inner | if lines.rows() > 1 { lines.row_stride() } else { 0 };
    let offset = lines.offset() as i64;
    let multiples = match slot.like() {
        // Every plan has kernels for an A that starts anywhere.
        Slot::A => strides,
        Slot::B => strides | offset,
        // The epilogue moves only whole vectors.
        Slot::C | Slot::D => strides | offset | lines.cols() as i64,
        _ => 0,
    };
    1 << (multiples | vector).trailing_zeros()
}
