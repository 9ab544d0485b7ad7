//! The problems that multiply nothing: a lookup and a copy.

use anygemm_core::internal::launch::Slot;
use anygemm_core::internal::weights::dequantize_block;

use super::elements::{Elements, block, place};
use crate::host::{copy_elements, gapless, zeroed};
use crate::product::HostProduct;
use crate::{Layout, Result};

pub(super) fn copy(call: &HostProduct<'_>, d: &mut [u8]) -> Result<()> {
    let (source, sink) = (call.problem.a(), call.problem.d());
    if let Some(from) = call.inputs.get(Slot::A) {
        return copy_elements((from, source), (d, sink));
    }
    let between = gapless(sink.dtype(), sink.batches(), sink.rows(), sink.cols());
    let mut bytes = zeroed(between.span()?.end)?;
    copy_elements((d, source), (&mut bytes, between))?;
    copy_elements((&bytes, between), (d, sink))
}

pub(super) fn lookup(call: &HostProduct<'_>, d: &mut [u8]) -> Result<()> {
    let sink = call.problem.d();
    let (dtype, k) = (sink.dtype(), 0..sink.cols());
    let as_column = Layout::col_major(dtype, k.len(), 1);
    let mut line = zeroed(as_column.span()?.end)?;
    let mut values: Vec<f32> = zeroed(call.problem.b().format().map_or(0, |_| k.len() as u64))?;
    for row in 0..sink.rows() {
        let [indices, table] =
            [Slot::A, Slot::B].map(|it| Elements::of(call, it, d).expect("a lookup has both"));
        let Elements { bytes, layout } = table;
        match indices.index_at(row, 0, layout.cols()) {
            None => line.fill(0),
            Some(col) if layout.format().is_some() => {
                dequantize_block(bytes, &layout, k.clone(), col..col + 1, &mut values);
                (0..).zip(&values).for_each(|(at, &it)| dtype.store(&mut line, at, it.into()));
            }
            Some(col) if layout.dtype() == dtype => {
                let column = block(layout, &k, &(col..col + 1));
                copy_elements((bytes, column.transposed()), (&mut line, as_column.transposed()))?;
            }
            Some(col) => {
                k.clone().for_each(|at| dtype.store(&mut line, at as u64, table.at(at, col)));
            }
        }
        place(&line, d, block(sink, &(row..row + 1), &k));
    }
    Ok(())
}
