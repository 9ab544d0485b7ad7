//! Something for each matrix of a product.

use anygemm_core::internal::extras::Extras;
use anygemm_core::internal::launch::{Launch, Slot};

use crate::{Layout, Problem, Result};

const SLOTS: [Slot; 8] = {
    use Slot::*;
    [A, B, C, D, Bias, ScaleA, ScaleB, Offsets]
};

/// A value for some of the slots. Indexing by one that has none panics.
#[derive(Debug, Clone, Copy)]
pub struct Slots<T>([Option<T>; SLOTS.len()]);

impl<T> Slots<T> {
    /// Fills a slot.
    #[must_use]
    pub fn with(mut self, slot: Slot, value: T) -> Self {
        self.0[slot as usize] = Some(value);
        self
    }

    /// The value, if the slot has one.
    pub fn get(&self, slot: Slot) -> Option<&T> {
        self.0[slot as usize].as_ref()
    }

    /// The same, to change.
    pub fn get_mut(&mut self, slot: Slot) -> Option<&mut T> {
        self.0[slot as usize].as_mut()
    }

    /// Exchanges what two slots hold.
    pub fn swap(&mut self, x: Slot, y: Slot) {
        self.0.swap(x as usize, y as usize);
    }

    /// The slots that are filled, and their values.
    pub fn iter(&self) -> impl Iterator<Item = (Slot, &T)> {
        SLOTS.into_iter().filter_map(|slot| Some((slot, self.get(slot)?)))
    }

    /// Another value for each slot that is filled.
    pub fn map<'a, U>(&'a self, mut convert: impl FnMut(&'a T) -> U) -> Slots<U> {
        Slots(self.0.each_ref().map(|it| it.as_ref().map(&mut convert)))
    }
}

impl<T: Copy> Slots<T> {
    fn extras(&self) -> Extras<T> {
        let [bias, a, b, offsets] = Extras::<T>::SLOTS.map(|slot| self.0[slot as usize]);
        Extras { bias, scales: [a, b], offsets }
    }

    /// The launch over these buffers, with no workspace.
    pub(crate) fn launch(&self, problem: Problem, alpha: f64, beta: f64) -> Launch<T> {
        let ([a, b, d], extras) = ([Slot::A, Slot::B, Slot::D].map(|it| self[it]), self.extras());
        let c = self.get(Slot::C).copied();
        Launch { problem, alpha, beta, a, b, c, d, extras, workspace: None }
    }
}

impl Slots<Layout> {
    /// The layouts of a problem.
    pub fn of(problem: &Problem) -> Self {
        problem.matrices().map(|(slot, &layout)| (slot, layout)).collect()
    }

    /// The product that has exactly these matrices.
    pub(crate) fn new_problem(&self, block_scaled: bool) -> Result<Problem> {
        let ([a, b, d], layout) =
            ([Slot::A, Slot::B, Slot::D].map(|slot| self[slot]), |slot| self.get(slot).copied());
        let mut problem = match layout(Slot::Offsets) {
            Some(offsets) => Problem::grouped(a, b, d, offsets)?,
            None => Problem::new(a, b, d)?,
        };
        problem = layout(Slot::C).map_or(Ok(problem), |it| problem.with_c(it))?;
        problem = layout(Slot::Bias).map_or(Ok(problem), |it| problem.with_bias(it))?;
        if block_scaled {
            return problem.with_block_scales(self[Slot::ScaleA], self[Slot::ScaleB]);
        }
        problem = layout(Slot::ScaleA).map_or(Ok(problem), |it| problem.with_scale_a(it))?;
        layout(Slot::ScaleB).map_or(Ok(problem), |it| problem.with_scale_b(it))
    }

    /// The same kind of product as `kind`, over these layouts.
    pub fn problem(&self, kind: &Problem) -> Result<Problem> {
        let always = [Slot::A, Slot::B, Slot::D].map(|slot| self[slot]);
        kind.over(always, self.get(Slot::C).copied(), self.extras())
    }
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<T> std::ops::Index<Slot> for Slots<T> {
    type Output = T;

    fn index(&self, slot: Slot) -> &T {
        self.get(slot).expect("the product has this matrix")
    }
}

impl<T> FromIterator<(Slot, T)> for Slots<T> {
    fn from_iter<I: IntoIterator<Item = (Slot, T)>>(values: I) -> Self {
        values.into_iter().fold(Self::default(), |slots, (slot, value)| slots.with(slot, value))
    }
}
