//! Adds up the sums of the teams that shared a tile's k, always in one order.

use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::smem::VECTOR_BYTES;

use crate::kernels::epilogue::Run;
use crate::ptx::{Address, Ptx, Value};

/// The first team goes on with the whole sums, and the others end here.
pub fn join(ptx: &Ptx, policy: &Policy, sums: &[Run<'_>]) {
    if policy.teams() == 1 {
        return;
    }
    let (team, sums) = (policy.threads / policy.teams(), sums.iter().flat_map(|run| &run.values));
    let (is_later, sums) = (ptx.thread().ge(team), sums.copied().collect::<Vec<Value<'_>>>());
    let vectors = || (0..).zip(sums.chunks((VECTOR_BYTES / sums[0].ty.bytes()) as usize));
    let address = |skipped: u32, nth| {
        let (own, rest) = policy.handed_at(ptx.thread() + skipped, nth);
        Address::shared(ptx.smem() + own).plus(rest)
    };
    ptx.comment("The later teams hand their sums to the first, through the stages.");
    ptx.barrier();
    vectors().for_each(|(nth, sums)| address(0, nth).store(sums, VECTOR_BYTES, is_later));
    ptx.barrier();
    ptx.emit_if(is_later, "ret");
    for skipped in (team..policy.threads).step_by(team as usize) {
        for (nth, sums) in vectors() {
            let terms = address(skipped, nth).load(sums[0].ty, VECTOR_BYTES, ptx.always());
            sums.iter().zip(terms).for_each(|(&sum, term)| sum.set(sum + term));
        }
    }
}
