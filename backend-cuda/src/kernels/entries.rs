//! Scales the sums of each group of a quantised A, by its entries in a stage and by the weights' own.

use std::collections::BTreeMap;

use anygemm_core::DType;
use anygemm_core::internal::index::Axis;
use anygemm_core::internal::real::Real;
use anygemm_core::internal::staged::StagedScales;

use super::epilogue::Run;
use crate::ptx::{Address, ORIGIN, Type, Value};

/// What the tensor cores leave of a group's products.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Terms {
    Floats,
    Integers,
    /// Integers that were added to the bits of [`ORIGIN`].
    FromOrigin,
}

/// One group's entries, for each of a thread's rows of A.
pub struct Entries<'k> {
    /// The axis that counts those rows, and by each one's place its scale, and its sum if that is needed.
    along: Axis,
    rows: BTreeMap<u32, Vec<Value<'k>>>,
}

impl<'k> Entries<'k> {
    /// For a thread that holds `sums` from `first` on in the tile. The group's scales start at `group`.
    pub fn read(
        staged: StagedScales,
        group: Address<'k>,
        first: [Value<'k>; 2],
        sums: &[Run<'k>],
    ) -> Self {
        let (along, _) = staged.sides().next().expect("A has entries");
        let own = Address { base: group.base + first[along as usize] * staged.bytes(), ..group };
        let mut rows = BTreeMap::new();
        for run in sums {
            let (place, count) = (
                run.at[along as usize],
                if along == Axis::N { run.values.len() as u32 } else { 1 },
            );
            if !rows.contains_key(&place) {
                let at = own.plus(place * staged.bytes());
                let words = at.load(Type::F32, count * staged.bytes(), at.base.ptx.always());
                rows.extend((place..).zip(words.chunks(staged.words as usize).map(Vec::from)));
            }
        }
        Self { along, rows }
    }
}

/// Adds a group's `terms` to the `sums` that have the same places. For each row of the tile, `weights` gives the
/// scale and the offset of their bytes, unless they are dense. An A with one scale for each row has no `entries`.
pub fn promote<'k>(
    [sums, terms]: [&[Run<'k>]; 2],
    kind: Terms,
    entries: Option<&Entries<'k>>,
    weights: impl Fn(u32) -> Option<[Value<'k>; 2]>,
) {
    for (sums, terms) in sums.iter().zip(terms) {
        let (scale, offset) = weights(sums.at[0]).map(|[scale, offset]| (scale, offset)).unzip();
        for ((at, &sum), &term) in sums.places().zip(&sums.values).zip(&terms.values) {
            let Some(of_a) = entries.map(|it| &it.rows[&at[it.along as usize]]) else {
                sum.accumulate(kind.scaled(term, None), scale.expect("such an A meets weights"));
                continue;
            };
            sum.accumulate(kind.scaled(term, scale), of_a[0]);
            if let Some((offset, &of_a)) = offset.zip(of_a.get(1)) {
                sum.accumulate(offset, of_a);
            }
        }
    }
}

impl Terms {
    /// A `term` as an f32, times any `scale`.
    fn scaled<'k>(self, term: Value<'k>, scale: Option<Value<'k>>) -> Value<'k> {
        let times = |value: Value<'k>| scale.map_or(value, |scale| value * scale);
        let (biased, minus_origin) = (term.cast(Type::F32), term.ptx.f32(-ORIGIN));
        match (self, scale) {
            (Self::Floats, _) => times(term),
            (Self::Integers, _) => times(term.widen(DType::I32, DType::F32)),
            (Self::FromOrigin, None) => biased + minus_origin,
            (Self::FromOrigin, Some(scale)) => {
                // The origin has two bits. Without its last two, the scale's product with that is exact.
                let scale = (scale.cast(Type::U32) & !0b11).cast(Type::F32);
                biased.mul_add(scale, scale * minus_origin)
            }
        }
    }
}
