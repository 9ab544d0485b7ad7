//! The pack scheduler.

use anygemm_core::internal::packs::{Issue, Pool, Timing, packs_per_fragment, schedule};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const CDNA: Timing = Timing { latency: 2, room: 2 };

/// The fragments of a wave's instructions: each of A's with each of B's, one step of k after another.
fn grid(steps: u32, down: u32, across: u32) -> Vec<[u32; 3]> {
    let at = |index: u32| {
        [index / across, index / across, index / (down * across) * across + index % across]
    };
    (0..steps * down * across).map(at).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

    #[test]
    fn each_pack_is_issued_once_in_order_and_in_time(
        (steps, down, across) in (1_u32..4, 1_u32..5, 1_u32..5),
        per_fragment in [0_u32..7, 0_u32..3, 0_u32..13],
        (latency, room) in (0_u32..5, 0_u32..7),
    ) {
        let fragments = grid(steps, down, across);
        let totals = [0, 1, 2].map(|pool| (fragments.last().unwrap()[pool] + 1) * per_fragment[pool]);
        let order = schedule(&fragments, per_fragment, Timing { latency, room });
        let (mut times, mut clock, mut multiplied): ([Vec<u32>; 3], _, _) = (Default::default(), 0, 0);
        for (place, &issue) in order.iter().enumerate() {
            let empty = (0..3).all(|pool| times[pool].len() as u32 == totals[pool]);
            match issue {
                Issue::Pack(pool, number) => {
                    prop_assert_eq!(number as usize, times[pool as usize].len());
                    times[pool as usize].push(clock);
                }
                Issue::Nop(more) => {
                    prop_assert!(empty, "a nop stands where a pack could");
                    clock += more;
                }
                Issue::Multiply(index) => {
                    prop_assert_eq!(index, multiplied);
                    multiplied += 1;
                    let mut least = u32::MAX;
                    for pool in (0..3).filter(|&pool| per_fragment[pool] > 0) {
                        let last = (fragments[index as usize][pool] + 1) * per_fragment[pool] - 1;
                        least = least.min(clock - times[pool][last as usize] - 1);
                    }
                    prop_assert!(least >= latency, "a pack is {least} wait states ahead");
                    let after_nop = place > 0 && matches!(order[place - 1], Issue::Nop(_));
                    prop_assert!(!after_nop || least == latency, "a nop is longer than it need be");
                    prop_assert!(empty || multiplied < fragments.len() as u32);
                }
            }
            clock += 1;
        }
        prop_assert_eq!(order.last(), Some(&Issue::Multiply(fragments.len() as u32 - 1)));
    }
}

#[test]
fn wait_states_are_paid_with_later_packs_before_nops() {
    use Issue::{Multiply, Nop, Pack};
    let b = |number| Pack(Pool::B, number);
    assert_eq!(schedule(&grid(1, 1, 1), [0, 0, 2], CDNA), [b(0), b(1), Nop(1), Multiply(0)]);
    assert_eq!(
        schedule(&grid(1, 1, 2), [0, 0, 1], CDNA),
        [b(0), b(1), Nop(0), Multiply(0), Multiply(1)]
    );
    assert_eq!(
        schedule(&grid(1, 1, 2), [0, 0, 2], CDNA),
        [b(0), b(1), b(2), b(3), Multiply(0), Nop(0), Multiply(1)]
    );
}

#[test]
fn pools_are_visited_as_a_then_metadata_then_b() {
    let order = schedule(&grid(1, 2, 1), [1, 1, 1], CDNA);
    let expected =
        [(Pool::A, 0), (Pool::Metadata, 0), (Pool::B, 0), (Pool::A, 1), (Pool::Metadata, 1)];
    assert_eq!(order[..5], expected.map(|(pool, number)| Issue::Pack(pool, number)));
    assert_eq!([1, 2, 4, 8].map(|bytes| packs_per_fragment(2, bytes)), [6, 2, 0, 0]);
}
