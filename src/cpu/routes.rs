//! A routed product, as a grouped one over copies of its rows that are sorted by expert.

use anygemm_core::internal::launch::Slot;
use anygemm_core::internal::operands::{Role, Slots};
use anygemm_core::internal::real::Real;
use bytemuck::cast_slice;

use super::elements::{Elements, block, cut, place};
use super::epilogue::{Number, RUN, Run};
use super::job::Job;
use crate::host::{copy_elements, zeroed};
use crate::product::HostProduct;
use crate::{DType, Error, Layout, Result};

/// `run` computes the grouped product.
pub(super) fn compute(
    call: &HostProduct<'_>,
    d: &mut [u8],
    run: impl FnOnce(&Job<'_>) -> Result<()>,
) -> Result<()> {
    let problem = &call.problem;
    let routes = Elements::of(call, Slot::Routes, d).expect("the product is routed");
    let pairs = Pairs::sorted(routes, problem.batches()[1])?;
    let layout = Layout::row_major(problem.types().d, pairs.count(), problem.n());
    let mut bytes = zeroed(layout.span()?.end)?;
    multiply(call, d, &pairs, (&mut bytes, layout), run)?;
    let slots = Elements { bytes: &bytes, layout };
    match (problem.route_weights(), layout.dtype()) {
        (None, _) => scatter(&pairs, slots, d, problem.d()),
        (Some(_), DType::F64) => sum::<f64>(call, &pairs, slots, d),
        (Some(_), _) => sum::<f32>(call, &pairs, slots, d),
    }
}

/// The pairs of a row and a slot, in the order of their experts. Pair `i·t + j` is slot j of row i.
struct Pairs {
    /// For each pair: its expert and its place in that order, unless its route is out of range.
    places: Vec<Option<[usize; 2]>>,
    /// The place at which each expert's pairs start, and then the one at which the last end.
    offsets: Vec<i32>,
}

impl Pairs {
    fn sorted(routes: Elements<'_>, experts: usize) -> Result<Self> {
        let (m, t) = (routes.layout.rows(), routes.layout.cols());
        let mut offsets: Vec<i32> = zeroed(experts as u64 + 1)?;
        let mut places = Vec::new();
        places.try_reserve_exact(m * t).map_err(|why| Error::OutOfMemory(why.to_string()))?;
        places.extend((0..m * t).map(|pair| {
            let expert = routes.index_at(pair / t, pair % t, experts)?;
            offsets[expert + 1] += 1;
            Some([expert, offsets[expert + 1] as usize - 1])
        }));
        (0..experts).for_each(|expert| offsets[expert + 1] += offsets[expert]);
        for [expert, place] in places.iter_mut().flatten() {
            *place += offsets[*expert] as usize;
        }
        Ok(Self { places, offsets })
    }

    /// Those that have an expert.
    fn count(&self) -> usize {
        self.offsets[self.offsets.len() - 1] as usize
    }

    /// A row-major matrix with each pair's row of `from`, which has one for each pair, for each row or for all.
    fn gather(&self, from: Elements<'_>) -> Result<(Vec<u8>, Layout)> {
        let (Elements { bytes, layout }, cols) = (from, 0..from.layout.cols());
        let sink = Layout::row_major(layout.dtype(), self.count(), cols.len());
        let mut to = zeroed(sink.span()?.end)?;
        for (pair, place) in self.places.iter().enumerate() {
            let Some([expert, place]) = *place else { continue };
            let row = pair / (self.places.len() / layout.rows());
            let source = block(layout.batch(0, expert)?, &(row..row + 1), &cols);
            copy_elements((bytes, source), (&mut to, block(sink, &(place..place + 1), &cols)))?;
        }
        Ok((to, sink))
    }
}

/// Fills `slots` with a row for each pair that has an expert.
fn multiply(
    call: &HostProduct<'_>,
    d: &[u8],
    pairs: &Pairs,
    slots: (&mut [u8], Layout),
    run: impl FnOnce(&Job<'_>) -> Result<()>,
) -> Result<()> {
    if slots.1.is_empty() {
        return Ok(());
    }
    let is_summed = call.problem.route_weights().is_some();
    let (mut matrices, mut gathered) = (Slots::default(), Slots::default());
    for slot in Slot::matrices().filter(|&it| it != Slot::D && it.role() != Role::Routing) {
        let Some(matrix) = Elements::of(call, slot, d) else { continue };
        match slot {
            Slot::C if is_summed => {}
            Slot::A | Slot::C | Slot::ScaleA => _ = gathered.set(slot, Some(pairs.gather(matrix)?)),
            _ => _ = matrices.set(slot, Some(matrix)),
        }
    }
    for (slot, (bytes, layout)) in gathered.iter() {
        matrices.set(slot, Some(Elements { bytes, layout: *layout }));
    }
    let layout = Layout::row_major(DType::I32, 1, pairs.offsets.len());
    matrices.set(Slot::Offsets, Some(Elements { bytes: cast_slice(&pairs.offsets), layout }));
    let problem = call.problem.over(matrices.map(|it| it.layout).with(Slot::D, slots.1))?;
    run(&Job::new(HostProduct { problem, inputs: matrices.map(|it| it.bytes), ..*call }, slots.0)?)
}

/// Gives each pair's row of D its slot, or zeros.
fn scatter(pairs: &Pairs, slots: Elements<'_>, d: &mut [u8], sink: Layout) -> Result<()> {
    let zeros = zeroed(sink.cols() as u64 * u64::from(sink.dtype().size()))?;
    for (pair, found) in pairs.places.iter().enumerate() {
        let row = found.map_or(&zeros[..], |[_, at]| &slots.bytes[slots.byte(at, 0)..]);
        place(&row[..zeros.len()], d, block(sink, &(pair..pair + 1), &(0..sink.cols())));
    }
    Ok(())
}

/// Gives each row of D the weighted sum of its slots, in their order, and then adds C.
fn sum<N: Number>(
    call: &HostProduct<'_>,
    pairs: &Pairs,
    slots: Elements<'_>,
    d: &mut [u8],
) -> Result<()> {
    let (sink, all) = (call.problem.d(), 0..call.problem.n());
    let size = sink.dtype().size() as usize;
    let mut results = zeroed(all.len().next_multiple_of(RUN) as u64 * size as u64)?;
    for (row, places) in pairs.places.chunks(call.problem.slots()).enumerate() {
        let weights = Elements::of(call, Slot::RouteWeights, d).expect("the slots are summed");
        let c = Elements::of(call, Slot::C, d).filter(|_| call.beta != 0.0);
        for cols in cut(&all, RUN) {
            let mut sum = Run::<N>::splat(0.0);
            for (slot, found) in places.iter().enumerate() {
                let Some([_, at]) = *found else { continue };
                sum = Run::load(&slots, at, &cols).mul_add(Run::splat(weights.at(row, slot)), sum);
            }
            if let Some(c) = &c {
                sum = Run::load(c, row, &cols).mul_add(Run::splat(call.beta), sum);
            }
            sum.store(sink.dtype(), &mut results[cols.start * size..]);
        }
        place(&results, d, block(sink, &(row..row + 1), &all));
    }
    Ok(())
}
