//! Matrices in the host's memory.

mod matrix;
#[cfg(feature = "ndarray")]
mod ndarray;
mod operand;
mod view;

use std::ops::Range;

pub(crate) use anygemm_core::internal::arrays::gapless;
pub(crate) use anygemm_core::internal::weights::zeroed;

pub use self::matrix::Matrix;
pub(crate) use self::operand::HostBuffer;
pub use self::operand::{Multiplies, Operand};
pub use self::view::MatrixView;
use crate::{DType, Error, Layout, Result};

pub(crate) fn describe(layout: Layout) -> String {
    let (rows, cols) = (layout.rows(), layout.cols());
    let kind = layout.format().map_or(layout.dtype().name(), |_| "packed");
    match layout.batches() {
        [1, 1] => format!("a {rows}×{cols} {kind} matrix"),
        batches => format!("a batch of {batches:?} {rows}×{cols} {kind} matrices"),
    }
}

/// Checks that a matrix has elements of this type.
pub(crate) fn check_type(layout: Layout, wanted: DType) -> Result<()> {
    let found = layout.format().map_or(layout.dtype().name(), |_| "packed");
    if found != wanted.name() {
        return Err(Error::InvalidArgument(format!("the matrix is {found}, not {wanted}")));
    }
    Ok(())
}

/// The span of a matrix that must lie in a buffer of `bytes`.
pub(crate) fn span_within(layout: Layout, bytes: u64) -> Result<Range<u64>> {
    let span = layout.span()?;
    if span.end > bytes {
        return Err(Error::OutOfBounds(format!(
            "{} reaches byte {} of a buffer of {bytes} bytes",
            describe(layout),
            span.end
        )));
    }
    Ok(span)
}

/// The span of a matrix in a buffer of `bytes`, and its layout in a copy of that span alone.
pub(crate) fn cropped(layout: Layout, bytes: u64) -> Result<(Range<u64>, Layout)> {
    let span = span_within(layout, bytes)?;
    let skipped = span.start / u64::from(layout.dtype().size());
    Ok((span, layout.with_offset(layout.offset() - skipped)))
}

/// The even columns of a matrix, and the odd ones.
pub(crate) fn alternate_columns(layout: Layout) -> Result<[Layout; 2]> {
    let (rows, cols) = (layout.rows(), layout.cols());
    if !cols.is_multiple_of(2) {
        return Err(Error::Shape(format!("{} has an odd number of columns", describe(layout))));
    }
    let from = |first: usize| {
        let strides = [layout.row_stride(), layout.col_stride().saturating_mul(2)];
        Ok(layout.block(0..rows, first.min(cols)..cols)?.reshaped([rows, cols / 2], strides))
    };
    Ok([from(0)?, from(1)?])
}

/// Copies the elements of one batch of matrices to another of the same shape and type.
pub(crate) fn copy_elements(
    (from, source): (&[u8], Layout),
    (to, sink): (&mut [u8], Layout),
) -> Result<()> {
    let (size, [outer, inner]) = (sink.dtype().size() as usize, sink.batches());
    let contiguous = source.col_stride() == 1 && sink.col_stride() == 1;
    let run = if contiguous { sink.cols() } else { 1 };
    let bytes = |index: u64| index as usize * size..(index as usize + run) * size;
    for index in 0..if sink.is_empty() { 0 } else { outer * inner } {
        let matrix = |batch: Layout| batch.repeated(1).batch(index / inner, index % inner);
        let (source, sink) = (matrix(source)?, matrix(sink)?);
        for row in 0..sink.rows() {
            for col in (0..sink.cols()).step_by(run) {
                to[bytes(sink.index(row, col))]
                    .copy_from_slice(&from[bytes(source.index(row, col))]);
            }
        }
    }
    Ok(())
}

/// The bytes of each longest run of neighbouring elements, in a valid matrix that doesn't overlap itself.
pub(crate) fn runs(layout: Layout) -> impl Iterator<Item = Range<u64>> {
    let ([outer, inner], [outer_stride, inner_stride]) = (layout.batches(), layout.batch_strides());
    let strides = [layout.col_stride(), layout.row_stride(), inner_stride, outer_stride];
    let counts = [layout.cols(), layout.rows(), inner, outer].map(|it| it as u64);
    let mut axes: Vec<_> = strides.map(i64::unsigned_abs).into_iter().zip(counts).collect();
    axes.sort_unstable();
    let mut length = u64::from(!layout.is_empty());
    axes.retain(|&(stride, count)| {
        let continues = stride == length || count == 1;
        length *= if continues { count } else { 1 };
        !continues
    });
    let (first, size) = (layout.span().map_or(0, |it| it.start), u64::from(layout.dtype().size()));
    let all = if length == 0 { 0 } else { axes.iter().map(|(_, count)| count).product() };
    (0..all).map(move |index| {
        let step = |(offset, left): (u64, u64), &(stride, count): &(u64, u64)| {
            (offset + left % count * stride, left / count)
        };
        let start = first + axes.iter().fold((0, index), step).0 * size;
        start..start + length * size
    })
}
