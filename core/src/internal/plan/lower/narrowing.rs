//! The passes that round a product's inputs to its kernel's type.

use super::{Lowering, Refusal};
use crate::internal::batch::Batching;
use crate::internal::index::Axis;
use crate::internal::launch::Slot;
use crate::internal::narrow::{self, Narrow, Part};
use crate::internal::plan::{Kernel, Operand, Product, Task};
use crate::internal::policy::Placed;
use crate::{DType, Layout};

/// A row with fewer elements would leave most of a block's threads idle.
const SHORT_ROW: usize = 512;

impl Lowering<'_> {
    /// Replaces the input whose lines count this axis with a rounded copy, and gives the product its scales.
    pub(super) fn narrow(&mut self, product: &mut Product, along: Axis) -> Result<(), Refusal> {
        let (types, shape) = (self.choice.policy.types, product.d.layout);
        let (input, placed) = match along {
            Axis::M => (product.a, Placed::a(product.a.layout)),
            _ => (product.b, Placed::b(product.b.layout)),
        };
        let (lines, repeat) = (placed.lines(Axis::K), input.layout.repeat());
        let (rows, cols, batches) = (lines.rows(), lines.cols(), lines.batches());
        let depth = i32::try_from(narrow::depth(&types, cols)).map_err(|_| Refusal::TooLarge)?;
        let to = Layout::row_major(types.a, rows, depth as usize).with_batches(batches, [0, 0]);
        let to = self.reserve_like(to)?;
        let copy = Operand { layout: to.layout.repeated(repeat), ..to };
        if along == Axis::M {
            product.a = copy
        } else {
            product.b = copy.transposed()
        }
        if cols == 0 {
            return Ok(());
        }

        let all_rows = (rows as u64).saturating_mul((batches[0] * batches[1]) as u64);
        let all_rows = i32::try_from(all_rows).map_err(|_| Refusal::TooLarge)? as usize;
        let scales = self.reserve_like(Layout::row_major(DType::F32, 1, all_rows))?;
        let strides = if along == Axis::M { [1, 0] } else { [0, 1] };
        let spread = scales.layout.reshaped([shape.rows(), shape.cols()], strides);
        let spread = spread.with_batches(batches, [rows * batches[1], rows].map(|it| it as i64));
        let spread = Operand { layout: spread.repeated(repeat), ..scales };
        product.extras.set(Slot::scale(along), Some(spread));

        let is_crowded = self.grid(all_rows as u64).is_err();
        let narrow = Narrow {
            from: lines.dtype(),
            to: types.a,
            transposes: placed.major() != Axis::K || cols < SHORT_ROW || is_crowded,
            batched: types.batching != Batching::Single,
            parts: Part::of(&types, along),
        };
        // Either takes any strides, so a plan makes do with the one that it holds.
        let lacks = self.planned && !self.kernels.contains(&Kernel::Narrow(narrow));
        let narrow = Narrow { transposes: narrow.transposes != lacks, ..narrow };
        let from = Operand { layout: lines.repeated(1), ..input };
        let task = || Task::Copy { from, to, order: None, scales: Some(scales) };
        self.push(Kernel::Narrow(narrow), (all_rows as u64).div_ceil(narrow.rows().into()), task)
    }
}
