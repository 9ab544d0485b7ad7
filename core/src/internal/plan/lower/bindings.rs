//! Which variant of a kernel can bind a launch's matrices, when some lie in the buffer that it writes.

use std::ops::Range;

use super::{Lowering, Refusal, in_aligned_rows};
use crate::internal::instruction::Family;
use crate::internal::launch::Slot;
use crate::internal::plan::{Kernel, Operand, Product, Reduce};
use crate::internal::policy::{Aliasing, Policy};
use crate::internal::smem::VECTOR_BYTES;

/// On an H100, cooperative matrices take 1.4 times as long if their inputs are bound as writable. From so
/// many multiply-adds on, that costs more than a pass that copies A.
const WORTH_A_COPY: f64 = 4e8;

/// Some bytes of the buffer in a slot.
type Window = (Slot, Range<u64>);

fn window(operand: &Operand) -> Window {
    (operand.slot, operand.layout.span().unwrap_or_default())
}

/// What the epilogue reads. A C that is D itself is read through D's binding.
fn terms(product: &Product) -> impl Iterator<Item = &Operand> + Clone {
    let c = product.c.iter().filter(|&c| *c != product.d);
    let extras = product.extras.iter().filter(|it| it.0 != Slot::Up || product.beside_up.is_none());
    c.chain(extras.map(|(_, extra)| extra))
}

impl Lowering<'_> {
    /// For a product kernel, which writes these bytes of the workspace if it has `slots`, and else D.
    pub(super) fn product_aliasing(
        &self,
        policy: &Policy,
        product: &Product,
        slots: Option<Range<u64>>,
    ) -> Result<Aliasing, Refusal> {
        if policy.aliasing == Aliasing::Any {
            return Ok(Aliasing::Any);
        }
        let up = product.beside_up.and(product.get(Slot::Up));
        let dense = [&product.a, &product.b]
            .into_iter()
            .chain(up)
            .filter(|it| it.layout.format().is_none());
        let reads = dense
            .chain(product.planes.iter().chain(&product.up_planes).flatten())
            .chain(terms(product));
        self.aliasing(reads, slots.map_or(window(&product.d), |bytes| (Slot::Workspace, bytes)))
    }

    /// Whether the problem's A moves out of D's buffer: if no kernel can read it there, or not fast.
    pub(super) fn evicts(&self, policy: &Policy, product: &Product) -> bool {
        match self.product_aliasing(policy, product, None) {
            Ok(Aliasing::Apart) => {}
            aliasing => return aliasing.is_err(),
        }
        let mut moved = *product;
        let a = if self.choice.swapped { &mut moved.b } else { &mut moved.a };
        let (was, bytes) =
            (std::mem::replace(&mut a.slot, Slot::Workspace), in_aligned_rows(a.layout).1);
        let copies = |kernel: &Kernel| matches!(kernel, Kernel::Repack(it) if !it.gathers);
        policy.instruction.family == Family::Cooperative
            && product.size().volume() >= WORTH_A_COPY
            && (was != Slot::Workspace && bytes <= self.allowed - self.used)
            && (!self.planned || self.kernels.iter().any(copies))
            && self.product_aliasing(policy, &moved, None) == Ok(Aliasing::None)
    }

    pub(super) fn reduce_aliasing(
        &self,
        reduce: &Reduce,
        product: &Product,
    ) -> Result<Aliasing, Refusal> {
        match reduce.aliasing {
            Aliasing::Any => Ok(Aliasing::Any),
            // It reads the slots from the buffer that holds a running sum.
            _ if product.d.slot == Slot::Workspace => Err(Refusal::SharedBuffer(Slot::Workspace)),
            _ => self.aliasing(terms(product), window(&product.d)),
        }
    }

    fn aliasing<'a>(
        &self,
        reads: impl Iterator<Item = &'a Operand> + Clone,
        written: Window,
    ) -> Result<Aliasing, Refusal> {
        let reads = reads.filter(|it| !it.layout.is_empty());
        let space = |slot| self.launch.buffer(slot).space;
        let Some(shared) = reads.clone().find(|it| space(it.slot) == space(written.0)) else {
            return Ok(Aliasing::None);
        };
        // A binding starts at an aligned byte, and ends with a whole vector.
        let alignment: u64 = self.target.limits.map_or(1, |limits| limits.binding_alignment).into();
        let bound = reads.map(window).chain([written.clone()]).map(|(slot, bytes)| {
            let base = self.launch.buffer(slot).address;
            let end = bytes.end.next_multiple_of(VECTOR_BYTES.into());
            (space(slot), base + bytes.start / alignment * alignment, base.saturating_add(end))
        });
        let overlaps = |(index, x): (usize, (u64, u64, u64))| {
            bound.clone().take(index).any(|y| x.0 == y.0 && x.1 < y.2 && y.1 < x.2)
        };
        match bound.clone().enumerate().any(overlaps) {
            true => Err(Refusal::SharedBuffer(shared.slot)),
            false => Ok(Aliasing::Apart),
        }
    }
}
