//! Any number of batch axes, as launches that have two.

use anygemm::internal::{Slot, Slots, gapless};
use anygemm::{DType, Layout};
use anyhow::{Context, Result};

use super::shapes::{Shape, Stack};

/// A batch axis, or several that follow each other in every array.
#[derive(Clone)]
struct Axis {
    extent: usize,
    /// In elements for the inputs, and in matrices for D.
    strides: Slots<i64>,
}

/// The launches of a product. There is one, unless broadcasting keeps three axes apart.
pub struct Batches {
    /// Each input's first matrix, and D's.
    matrices: Slots<Layout>,
    /// The outer and the inner axis of a launch.
    within: [Axis; 2],
    /// The axes that have a launch for each place.
    across: Vec<Axis>,
    /// The matrices of the result.
    count: usize,
}

impl Batches {
    pub fn new(shape: &Shape, inputs: &Slots<Stack>, output: DType) -> Result<Self> {
        let count = shape
            .batches
            .iter()
            .try_fold(1, |count: i64, &it| count.checked_mul(it.try_into().ok()?));
        let count = count.context("the result has impossibly many matrices")? as usize;
        let lone = |extent| Axis { extent, strides: inputs.map(|_| 0).with(Slot::D, 0) };
        let (mut axes, mut in_d) = (Vec::<Axis>::new(), 1);
        // From the innermost out. An empty result needs no launch but one of nothing.
        for (index, &extent) in
            shape.batches.iter().enumerate().rev().filter(|it| *it.1 > 1 && count > 0)
        {
            let strides = inputs.map(|it| it.strides[index]).with(Slot::D, in_d);
            in_d *= extent as i64;
            match axes.last_mut() {
                Some(finer) if finer.is_continued_by(&strides) => finer.extent *= extent,
                _ => axes.push(Axis { extent, strides }),
            }
        }
        let mut across = Vec::new();
        while axes.len() > 2 {
            let shortest = (0..axes.len()).rev().min_by_key(|&index| axes[index].extent);
            across.extend(shortest.map(|index| axes.remove(index)));
        }
        let mut axes = axes.into_iter();
        let inner = axes.next().unwrap_or_else(|| lone(count.min(1)));
        let within = [axes.next().unwrap_or_else(|| lone(1)), inner];
        let d = Layout::row_major(output, shape.matrix[0], shape.matrix[1]);
        Ok(Self { matrices: inputs.map(|it| it.matrix).with(Slot::D, d), within, across, count })
    }

    pub fn launches(&self) -> usize {
        self.across.iter().map(|axis| axis.extent).product()
    }

    /// The whole result.
    pub fn result(&self) -> Layout {
        self.gapless([1, self.count])
    }

    fn gapless(&self, batches: [usize; 2]) -> Layout {
        let d = self.matrices[Slot::D];
        gapless(d.dtype(), batches, d.rows(), d.cols())
    }

    /// Where a launch starts in an array.
    fn start(&self, mut launch: usize, slot: Slot) -> i64 {
        let step = |axis: &Axis| {
            let place = launch % axis.extent;
            launch /= axis.extent;
            place as i64 * axis.strides[slot]
        };
        self.across.iter().map(step).sum()
    }

    /// The layouts of a launch. Its D is gapless, in a buffer of its own.
    pub fn layouts(&self, launch: usize) -> Slots<Layout> {
        let extents = self.within.each_ref().map(|axis| axis.extent);
        let layout = |(slot, matrix): (Slot, &Layout)| {
            let strides = self.within.each_ref().map(|axis| axis.strides[slot]);
            let counts = [0, 1]
                .map(|axis| if strides[axis] == 0 { extents[axis].min(1) } else { extents[axis] });
            (
                slot,
                matrix.with_batches(counts, strides).with_offset(self.start(launch, slot) as u64),
            )
        };
        self.matrices.iter().map(layout).collect::<Slots<_>>().with(Slot::D, self.gapless(extents))
    }

    /// Copies the matrices of a launch's D to their places in the result.
    pub fn scatter(&self, launch: usize, part: &[u8], result: &mut [u8]) {
        let ([outer, inner], bytes) = (&self.within, result.len() / self.count);
        for (index, matrix) in part.chunks(bytes.max(1)).enumerate() {
            let steps = [(index / inner.extent, outer), (index % inner.extent, inner)];
            let within: i64 =
                steps.iter().map(|(steps, axis)| *steps as i64 * axis.strides[Slot::D]).sum();
            result[(self.start(launch, Slot::D) + within) as usize * bytes..][..bytes]
                .copy_from_slice(matrix);
        }
    }
}

impl Axis {
    fn is_continued_by(&self, strides: &Slots<i64>) -> bool {
        self.strides
            .iter()
            .all(|(slot, stride)| stride.checked_mul(self.extent as i64) == Some(strides[slot]))
    }
}
