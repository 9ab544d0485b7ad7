//! What the lanes of AMD's waves read from shared memory, and the sums that they hold.

use std::collections::{HashMap, HashSet};

use anygemm_core::internal::lanes::{Lanes, SIDE};
use anygemm_core::internal::select;
use anygemm_core::internal::smem::SmemTile;
use anygemm_core::internal::target::Gfx;
use anygemm_core::{DType, Layout, Problem, WeightFormat};

/// Whether the reads of `bytes` at these addresses each take one pass. Shared memory serves 128 bytes
/// at a time, to at most 32 lanes, from 32 banks of a word.
fn conflict_free(addresses: &[u32], bytes: u32) -> bool {
    addresses.chunks(128 / bytes.max(4) as usize).all(|phase| {
        let mut banks = HashMap::new();
        let mut words = phase.iter().flat_map(|address| address / 4..(address + bytes).div_ceil(4));
        words.all(|word| *banks.entry(word % 32).or_insert(word) == word)
    })
}

#[test]
fn no_read_of_a_fragment_has_a_bank_conflict() {
    let (mut tiles, dtypes) = (0, [DType::F16, DType::I8, DType::F32, DType::F64, DType::Fp8]);
    for (gfx, dtype) in Gfx::NAMED.into_iter().flat_map(|gfx| dtypes.map(|dtype| (gfx, dtype))) {
        let square = Layout::row_major(dtype, 256, 256);
        let sparse = WeightFormat::sparse(dtype).map(|format| Layout::weights(format, 256, 256));
        for b in [square, square.transposed()].into_iter().chain(sparse) {
            let problem = Problem::new(square, b, Layout::row_major(DType::F32, 256, 256)).unwrap();
            for policy in select::kernels(&gfx.typical(), &problem).unwrap() {
                let Some(lanes) = Lanes::of(policy.instruction) else { continue };
                // A tile has one element for every `per_element` of k.
                let mut check = |tile: SmemTile, width: u32, is_left: bool| {
                    let picks = is_left && !tile.k_major;
                    let stored =
                        |row| if picks { lanes.column(policy.wave_tile.n, row) } else { row };
                    let (size, per_element) = (tile.dtype.size(), policy.tile.k / tile.depth);
                    for k in (0..policy.tile.k).step_by(lanes.slice() as usize) {
                        let address = |[row, own]: [u32; 2]| {
                            tile.offset(stored(row), (k + own) / per_element) * size
                        };
                        let places = (0..lanes.cores.wave_size()).map(|lane| lanes.run_place(lane));
                        let addresses: Vec<_> = places.map(address).collect();
                        assert!(
                            conflict_free(&addresses, width * size),
                            "{}: {tile:?}",
                            policy.name()
                        );
                    }
                    tiles += 1;
                };
                let stages = [policy.smem.a, policy.smem.b].into_iter().chain(policy.smem.metadata);
                for (index, tile) in stages.enumerate() {
                    check(tile, if tile.k_major { tile.pack() } else { 1 }, index > 0);
                }
            }
        }
    }
    assert!(tiles > 400);
    assert!(!conflict_free(&[0, 128], 4));
}

#[test]
fn a_wave_holds_each_sum_once() {
    for instruction in Gfx::NAMED.into_iter().flat_map(|gfx| gfx.typical().instructions) {
        let lanes = Lanes::of(instruction).unwrap();
        let of_lane = |lane| (0..lanes.sums()).map(move |index| lanes.sum_place(lane, index));
        let places: HashSet<_> = (0..lanes.cores.wave_size()).flat_map(of_lane).collect();
        assert_eq!(places, (0..SIDE * SIDE).map(|at| [at / SIDE, at % SIDE]).collect());
    }
}

#[test]
fn a_lanes_sums_are_neighbours_and_a_wave_has_each_column_once() {
    for instruction in Gfx::NAMED.into_iter().flat_map(|gfx| gfx.typical().instructions) {
        let lanes = Lanes::of(instruction).unwrap();
        for columns in [16, 32, 64] {
            let (mut all, neighbours) = (Vec::new(), lanes.neighbours(columns));
            for lane in (0..lanes.cores.wave_size()).step_by(SIDE as usize) {
                let row =
                    |at| at / lanes.sums() * SIDE + lanes.sum_place(lane, at % lanes.sums())[1];
                let own =
                    (0..columns / SIDE * lanes.sums()).map(|at| lanes.column(columns, row(at)));
                all.extend(own);
            }
            let is_aligned_run = |run: &[u32]| {
                run[0].is_multiple_of(neighbours) && run.windows(2).all(|it| it[1] == it[0] + 1)
            };
            assert!(all.chunks(neighbours as usize).all(is_aligned_run), "{instruction:?}");
            all.sort_unstable();
            assert!(all.into_iter().eq(0..columns));
        }
    }
}
