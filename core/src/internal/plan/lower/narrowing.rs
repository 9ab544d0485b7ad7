//! The passes that round a product's inputs to its kernel's type.

use super::{Lowering, Refusal};
use crate::internal::batch::Batching;
use crate::internal::index::Axis;
use crate::internal::launch::Slot;
use crate::internal::narrow::{self, Narrow, Part};
use crate::internal::plan::{Kernel, Operand, Product, Task};
use crate::internal::policy::{Placed, Policy};
use crate::internal::quantise::{Quantise, Quantised};
use crate::internal::types::Types;
use crate::{DType, Layout};

/// A row with fewer elements would leave most of a block's threads idle.
const SHORT_ROW: usize = 512;

/// An input as rows by k, and its copy in the workspace. Neither repeats its matrices.
#[derive(Clone, Copy)]
struct Copied {
    from: Operand,
    to: Operand,
    /// The rows of all the matrices.
    all_rows: usize,
    repeat: usize,
}

impl Copied {
    /// Scales of this shape and these strides for each matrix, where those of a row take so many `entries`.
    fn spread(
        &self,
        scales: Operand,
        entries: usize,
        shape: [usize; 2],
        strides: [i64; 2],
    ) -> Operand {
        let (each, batches) = (self.from.layout.rows() * entries, self.from.layout.batches());
        let layout = scales.layout.reshaped(shape, strides);
        let layout = layout.with_batches(batches, [each * batches[1], each].map(|it| it as i64));
        Operand { layout: layout.repeated(self.repeat), ..scales }
    }
}

impl Lowering<'_> {
    /// Gives the input whose lines count this axis the order and the type that the kernel takes.
    pub(super) fn convert(&mut self, product: &mut Product, along: Axis) -> Result<(), Refusal> {
        let types = self.choice.policy.types;
        let is_a = along == types.rows_axis();
        if let Some([from, order]) = product.unsorted.take_if(|_| is_a) {
            let sorted = self.copy(from, Some(order), false)?;
            if self.choice.swapped { product.b = sorted.transposed() } else { product.a = sorted }
        }
        match types.quantised {
            Some(quantised) if is_a => self.quantise(product, quantised),
            _ if types.narrowed[along as usize] => self.narrow(product, along),
            _ => Ok(()),
        }
    }

    /// Replaces that input with a rounded copy, and gives the product its scales.
    fn narrow(&mut self, product: &mut Product, along: Axis) -> Result<(), Refusal> {
        let (types, major) = (self.choice.policy.types, placed(product, along).major());
        let Some(copied @ Copied { from, to, all_rows, .. }) = self.replace(product, along)? else {
            return Ok(());
        };
        let scales = self.scale_lines(product, &copied, along)?;
        let is_crowded = self.grid(all_rows as u64).is_err();
        let narrow = Narrow {
            from: from.layout.dtype(),
            to: types.a,
            transposes: major != Axis::K || from.layout.cols() < SHORT_ROW || is_crowded,
            batched: types.batching != Batching::Single,
            parts: Part::of(&types, along),
        };
        // Either takes any strides, so a plan makes do with the one that it holds.
        let lacks = self.planned && !self.kernels.contains(&Kernel::Narrow(narrow));
        let narrow = Narrow { transposes: narrow.transposes != lacks, ..narrow };
        let task = || Task::Copy { from, to, order: None, scales: Some(scales) };
        self.push(Kernel::Narrow(narrow), (all_rows as u64).div_ceil(narrow.rows().into()), task)
    }

    /// Replaces the problem's A with a quantised copy, and gives the product its scales.
    fn quantise(&mut self, product: &mut Product, quantised: Quantised) -> Result<(), Refusal> {
        let types = self.choice.policy.types;
        let along = types.rows_axis();
        let Some(copied @ Copied { from, to, all_rows, .. }) = self.replace(product, along)? else {
            return Ok(());
        };
        let batched = types.batching != Batching::Single;
        let quantise = Quantise { from: from.layout.dtype(), to: types.a, quantised, batched };
        let (scales, blocks) = if quantised.by_rows {
            (self.scale_lines(product, &copied, along)?, all_rows as u64)
        } else {
            let groups = quantise.groups(from.layout.cols() as u64);
            let threads = u64::from(quantise.lanes()) * groups * all_rows as u64;
            let threads = u32::try_from(threads).map_err(|_| Refusal::TooLarge)?;
            let blocks = threads.div_ceil(Quantise::THREADS * Quantise::merged(self.target));
            (self.scale_groups(product, &copied, along, groups as usize)?, blocks.into())
        };
        let task = || Task::Copy { from, to, order: None, scales: Some(scales) };
        self.push(Kernel::Quantise(quantise), blocks, task)
    }

    /// Makes room for a scale for each row of a copy. The product's epilogue gets them.
    fn scale_lines(
        &mut self,
        product: &mut Product,
        copied: &Copied,
        along: Axis,
    ) -> Result<Operand, Refusal> {
        let (scales, shape) = (self.reserve_scales(copied.all_rows, 1)?, product.d.layout);
        let strides = if along == Axis::M { [1, 0] } else { [0, 1] };
        let spread = copied.spread(scales, 1, [shape.rows(), shape.cols()], strides);
        product.extras.set(Slot::scale(along), Some(spread));
        Ok(scales)
    }

    /// The same for the entries of so many `groups` in each row. The product gets them as a matrix that lies as
    /// A does: the kernel's m by entries, or entries by its n.
    fn scale_groups(
        &mut self,
        product: &mut Product,
        copied: &Copied,
        along: Axis,
        groups: usize,
    ) -> Result<Operand, Refusal> {
        let (rows, entries) = (copied.from.layout.rows(), groups * Quantised::ENTRIES as usize);
        let scales = self.reserve_scales(copied.all_rows, entries)?;
        let spread = copied.spread(scales, entries, [rows, entries], [entries as i64, 1]);
        let spread = if along == Axis::M { spread } else { spread.transposed() };
        product.extras.set(Slot::scale(along), Some(spread));
        Ok(scales)
    }

    /// Makes room for the copy of an input, and puts that in its place. Without any k, there is nothing to copy.
    fn replace(&mut self, product: &mut Product, along: Axis) -> Result<Option<Copied>, Refusal> {
        let (types, lines) = (self.choice.policy.types, placed(product, along).lines(Axis::K));
        let (rows, batches, repeat) = (lines.rows(), lines.batches(), lines.repeat());
        let depth = narrow::depth(&types, lines.cols());
        i32::try_from(depth).map_err(|_| Refusal::TooLarge)?;
        let to = self
            .reserve_like(Layout::row_major(types.a, rows, depth).with_batches(batches, [0, 0]))?;
        let copy = Operand { layout: to.layout.repeated(repeat), ..to };
        let input = match along {
            Axis::M => std::mem::replace(&mut product.a, copy),
            _ => std::mem::replace(&mut product.b, copy.transposed()),
        };
        if depth == 0 {
            return Ok(None);
        }
        let all_rows = (rows as u64).saturating_mul((batches[0] * batches[1]) as u64);
        let all_rows = i32::try_from(all_rows).map_err(|_| Refusal::TooLarge)? as usize;
        Ok(Some(Copied {
            from: Operand { layout: lines.repeated(1), ..input },
            to,
            all_rows,
            repeat,
        }))
    }

    /// One row of f32, with so many `entries` for each of a copy's rows.
    fn reserve_scales(&mut self, rows: usize, entries: usize) -> Result<Operand, Refusal> {
        let count = i32::try_from(rows as u64 * entries as u64).map_err(|_| Refusal::TooLarge)?;
        self.reserve_like(Layout::row_major(DType::F32, 1, count as usize))
    }
}

/// The two products of quantised weights with the copy of a split A. The low part's goes to D with any C. It is
/// so small that its weights may be rounded. The high part's adds to that, with the bias and the activation.
pub(super) fn each_part(whole: Product, policy: Policy) -> [(Product, Policy); 2] {
    let (types, along) = (policy.types, policy.types.rows_axis());
    let part = |nth: usize| {
        let (mut product, copy) = (whole, placed(&whole, along).lines(Axis::K));
        let k = if along == Axis::M { whole.b.layout.rows() } else { whole.a.layout.cols() };
        let lines = copy.reshaped([copy.rows(), k], [copy.row_stride(), 1]);
        let lines = lines.with_offset(copy.offset() + (nth * copy.cols() / 2) as u64);
        match along {
            Axis::M => product.a.layout = lines,
            _ => product.b.layout = lines.transposed(),
        }
        product
    };
    let (mut low, mut early) = (part(0), policy.rounding_weights());
    low.extras.set(Slot::Bias, None);
    early.types.lines.set(Slot::Bias, None);
    low.extras.set(Slot::Up, None);
    (early.types.activation, early.types.gating) = (None, None);
    let mut high = Product { c: Some(whole.d), beta: 1.0, ..part(1) };
    high.extras =
        high.extras.iter().filter(|it| types.takes(it.0)).map(|(slot, &it)| (slot, it)).collect();
    let late = Policy { types: Types { c: Some(types.d), ..types }, c: policy.d, ..policy };
    [(low, early), (high, late)]
}

fn placed(product: &Product, along: Axis) -> Placed {
    if along == Axis::M { Placed::a(product.a.layout) } else { Placed::b(product.b.layout) }
}
