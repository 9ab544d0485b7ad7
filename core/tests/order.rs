//! Tile orders and partitions: the functions that kernels run, on the host.

use std::collections::{BTreeMap, HashSet};

use anygemm_core::Split;
use anygemm_core::internal::index::Shape;
use anygemm_core::internal::order::{Partition, TileOrder};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn splits() -> impl Strategy<Value = Split> {
    prop_oneof![
        Just(Split::None),
        Just(Split::Stream),
        Just(Split::Stream),
        (0..40_u32).prop_map(Split::Slices)
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_order_visits_every_tile_once(m in 1..3000_u32, n in 1..3000_u32, tile_n in 32..300_u32, resident in 1..300_u32) {
        let order = TileOrder::new(Shape::new(m, n, 1), Shape::new(64, tile_n, 1), resident);
        let tiles: HashSet<_> = (0..order.tiles() as u32).map(|index| order.position(index)).collect();
        prop_assert_eq!(tiles.len() as u64, order.tiles());
        prop_assert!(tiles.iter().all(|[row, col]| row * 64 < m && col * tile_n < n));
    }

    #[test]
    fn units_cover_each_k_tile_once_and_reduce_finds_them_in_order(
        tiles in 1..400_u32, k_tiles in 0..200_u32, split in splits(), resident in 1..140_u32,
    ) {
        let partition = Partition::new(tiles, k_tiles, split, resident);
        let mut slots = BTreeMap::new();
        for index in 0..partition.units {
            let unit = partition.unit(index);
            if index < partition.whole {
                prop_assert_eq!((unit.tile, unit.first_k_tile, unit.k_tiles), (index, 0, k_tiles));
            } else if unit.k_tiles > 0 {
                prop_assert!(unit.slot < partition.slots());
                prop_assert!(slots.insert(unit.slot, unit).is_none());
            } else {
                prop_assert_eq!(split, Split::Stream);
            }
        }
        prop_assert_eq!(partition.whole + partition.tail(), tiles);
        for tile in 0..partition.tail() {
            let ([first, count], mut covered) = (partition.slots_of(tile), 0);
            for slot in first..first + count {
                let unit = slots.remove(&slot).unwrap();
                prop_assert_eq!((unit.tile, unit.first_k_tile), (partition.whole + tile, covered));
                covered += unit.k_tiles;
            }
            prop_assert_eq!(covered, k_tiles);
        }
        prop_assert!(slots.is_empty());
    }
}

#[test]
fn a_wave_of_tiles_is_a_compact_patch() {
    let order = TileOrder::new(Shape::new(8192, 8192, 1), Shape::new(128, 128, 1), 132);
    let distinct = |axis: usize| {
        (0..132).map(|index| order.position(index)[axis]).collect::<HashSet<_>>().len()
    };
    assert!(distinct(0) + distinct(1) <= 25);
}

#[test]
fn a_tail_too_long_to_count_is_left_whole() {
    assert_eq!(Partition::new(1000, 1 << 25, Split::Slices(4), 132).tail(), 0);
}
