//! The second pass of split-K and stream-K: adds up each tile's partial sums, always in one order.

use anygemm_core::internal::plan::Reduce;

use super::epilogue::{Epilogue, Run};
use super::job::Job;
use super::site::Tiles;
use crate::ptx::{Address, Ptx, Type};

/// The bytes that a thread has in flight, from as many slots as that takes.
const BYTES_PER_BATCH: u32 = 192;

pub fn kernel(ptx: &Ptx, reduce: &Reduce) {
    let job = Job::load(ptx, reduce.types);
    let (ty, size) = (Type::of(reduce.types.accumulator), reduce.types.accumulator.size());
    let [tile, element] = reduce.position(ptx.block(), ptx.thread());
    let [first_slot, slots] = job.partition.slots_of(tile);
    let site = Tiles::only(&job, reduce.tile, job.partition.whole + tile);
    let in_tile = [element / reduce.slot_width(), element % reduce.slot_width() / reduce.sides()];
    let partials = job.slot(first_slot, reduce.tile, site.origin).from(in_tile);
    ptx.wait_for_previous_kernel();

    ptx.when(element.lt(reduce.slot_elements()) & partials.has([0, 0]), || {
        let sums = ptx.zeros(ty, Reduce::WIDTH);
        let per_batch = BYTES_PER_BATCH / (Reduce::WIDTH * size);
        let slot_bytes = reduce.slot_elements() * size;
        ptx.count(ptx.u32(0), slots, ptx.u32(per_batch), |done| {
            let batch = Address::global(partials.address + done.wide() * slot_bytes);
            let load = |slot| {
                batch.plus(slot * slot_bytes).load(
                    ty,
                    Reduce::WIDTH * size,
                    (slots - done).gt(slot),
                )
            };
            for terms in (0..per_batch).map(load).collect::<Vec<_>>() {
                sums.iter().zip(terms).for_each(|(&sum, term)| sum.set(sum + term));
            }
        });
        Epilogue { first: site.plus(in_tile), c: reduce.c }
            .store(&[Run { at: [0, 0], values: sums }], reduce.d);
    });
}
