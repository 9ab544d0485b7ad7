//! The arrays of a routed product that have an axis of slots.

use anygemm::internal::arrays::Array;
use anygemm::internal::{Slot, Slots, zeroed};
use anygemm_files::Tensor;
use anyhow::Result;

/// Copies an A or a C whose slots no one stride leads through, such as one in Fortran's order. Shapes that
/// don't suit the routes are left for others to refuse.
pub fn space_evenly(tensors: &mut Slots<Tensor>, arrays: &mut Slots<Array>) -> Result<()> {
    let Some(&[m, t]) = arrays.get(Slot::Routes).map(|it| &it.shape[..]) else { return Ok(()) };
    let (a, n) = (arrays[Slot::A].clone(), arrays[Slot::B].shape.last().copied().unwrap_or(0));
    let c = arrays.get(Slot::C).filter(|_| !arrays.has(Slot::RouteWeights));
    let c = c.and_then(|it| it.broadcast(&[m, t, n]));
    for (slot, array) in [(Slot::A, a)].into_iter().chain(c.map(|it| (Slot::C, it))) {
        if array.shape.len() == 3 && array.with_first_axes_merged().is_none() {
            let copy = gapless_copy(&array, tensors[slot].bytes())?;
            arrays.set(slot, Some(copy.array.clone()));
            tensors.set(slot, Some(copy));
        }
    }
    Ok(())
}

fn gapless_copy(array: &Array, bytes: &[u8]) -> Result<Tensor> {
    let layout = array.layout();
    let (gapless, size) =
        (Array::gapless(layout.dtype(), &array.shape), layout.dtype().size() as usize);
    let mut copy: Vec<u8> = zeroed(gapless.layout().span()?.end)?;
    let (rows, cols) = (layout.rows(), layout.cols());
    for (outer, part) in copy.chunks_mut((rows * cols * size).max(1)).enumerate() {
        let matrix = layout.batch(0, outer)?;
        for (index, element) in part.chunks_mut(size).enumerate() {
            element.copy_from_slice(
                &bytes[matrix.index(index / cols, index % cols) as usize * size..][..size],
            );
        }
    }
    Ok(Tensor::new(gapless, copy))
}
