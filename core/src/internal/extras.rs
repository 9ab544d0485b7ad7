//! The inputs that only some products have.

use super::launch::Slot;

/// Something for each input besides A, B and C: its layout, or its buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Extras<T> {
    pub bias: Option<T>,
    /// The scales of A, and those of B.
    pub scales: [Option<T>; 2],
    /// Where the groups start and end.
    pub offsets: Option<T>,
}

impl<T> Extras<T> {
    pub const NONE: Self = Self { bias: None, scales: [None, None], offsets: None };
    pub const SLOTS: [Slot; 4] = [Slot::Bias, Slot::ScaleA, Slot::ScaleB, Slot::Offsets];

    /// In the order of [`SLOTS`](Self::SLOTS).
    pub fn all(&self) -> [Option<&T>; 4] {
        [&self.bias, &self.scales[0], &self.scales[1], &self.offsets].map(Option::as_ref)
    }

    /// Those that are present.
    pub fn iter(&self) -> impl Iterator<Item = (Slot, &T)> + Clone {
        Self::SLOTS.into_iter().zip(self.all()).filter_map(|(slot, it)| Some((slot, it?)))
    }

    pub fn try_map<'a, U, E>(
        &'a self,
        mut convert: impl FnMut(Slot, &'a T) -> Result<U, E>,
    ) -> Result<Extras<U>, E> {
        let mut each =
            |slot, it: &'a Option<T>| it.as_ref().map(|it| convert(slot, it)).transpose();
        Ok(Extras {
            bias: each(Slot::Bias, &self.bias)?,
            scales: [each(Slot::ScaleA, &self.scales[0])?, each(Slot::ScaleB, &self.scales[1])?],
            offsets: each(Slot::Offsets, &self.offsets)?,
        })
    }

    pub fn map<'a, U>(&'a self, mut convert: impl FnMut(Slot, &'a T) -> U) -> Extras<U> {
        let Ok(extras) =
            self.try_map(|slot, it| Ok::<_, std::convert::Infallible>(convert(slot, it)));
        extras
    }
}
