//! Batches and groups: which matrix a product takes, and which tiles a group has.

use std::collections::HashSet;

use anygemm_core::internal::batch::Groups;
use anygemm_core::internal::index::{Axis, Shape};
use anygemm_core::internal::order::TileOrder;
use anygemm_core::{DType, Error, Layout, Problem, WeightFormat};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn config() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() }
}

fn matrix(rows: usize, cols: usize) -> Layout {
    Layout::row_major(DType::F32, rows, cols)
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn any_offsets_give_each_row_to_at_most_one_tile(
        offsets in prop::collection::vec(prop_oneof![8 => -3_i32..70, 1 => any::<i32>()], 1..9),
        rows in 1_u32..60,
        swapped: bool,
    ) {
        let (tile, across, offsets): (_, _, Vec<i32>) = (8, 3, offsets);
        let groups = Groups::whole(offsets.len() as u32 - 1, rows, 1);
        let (along, axis) = if swapped { (Axis::N, 1) } else { (Axis::M, 0) };
        let mut size = [across * tile; 2];
        size[axis] = groups.even(rows)[1];
        let order = TileOrder::new(Shape::new(size[0], size[1], 1), Shape::new(tile, tile, 1), 4);

        let (mut found, mut walk) = (HashSet::new(), groups.start(offsets[0] as u32));
        for &offset in &offsets[1..] {
            walk = groups.advance(walk, offset as u32, tile, across);
            for index in walk.first_tile..walk.end_tile {
                let origin = walk.origin(order, along, [tile; 2], index);
                for row in origin[axis]..walk.rows[1].min(origin[axis] + tile) {
                    prop_assert!(found.insert((groups.place(&walk)[1], row, origin[1 - axis] / tile)));
                }
            }
        }
        prop_assert!(u64::from(walk.end_tile) <= groups.most_tiles(tile) * u64::from(across));

        let edge = |index: usize| (*offsets[..=index].iter().max().unwrap()).clamp(0, rows as i32) as u32;
        let mut expected = HashSet::new();
        for group in 0..offsets.len() - 1 {
            for row in edge(group)..edge(group + 1) {
                expected.extend((0..across).map(|col| (group as u32, row, col)));
            }
        }
        prop_assert_eq!(found, expected);
    }

    #[test]
    fn a_batch_of_outputs_is_refused_exactly_when_two_elements_meet(
        extents in [1_usize..4, 1_usize..4, 1_usize..4, 1_usize..4],
        strides in [-14_i64..15, -14_i64..15, -14_i64..15, -14_i64..15],
    ) {
        let [rows, cols, outer, inner] = extents;
        let d = Layout::strided(DType::F32, rows, cols, strides[0], strides[1])
            .with_batches([outer, inner], [strides[2], strides[3]])
            .with_offset(200);
        let mut places = HashSet::new();
        for batch in 0..outer * inner {
            let one = d.batch(batch / inner, batch % inner).unwrap();
            places.extend((0..rows * cols).map(|at| one.index(at / cols, at % cols)));
        }
        let [first, last] = [places.iter().min(), places.iter().max()].map(|it| 4 * it.unwrap());
        prop_assert_eq!(d.span(), Ok(first..last + 4));
        let refused = matches!(Problem::new(matrix(rows, 1), matrix(1, cols), d), Err(Error::Overlap(_)));
        prop_assert_eq!(refused, places.len() < extents.iter().product());
    }
}

#[test]
fn heads_share_a_repeated_matrix_and_an_axis_of_one_broadcasts() {
    let keys = matrix(2, 2).with_batches([1, 2], [1000, 10]).repeated(3);
    let offsets: Vec<_> = (0..6).map(|head| keys.batch(7, head).unwrap().offset()).collect();
    assert_eq!(offsets, [0, 0, 0, 10, 10, 10]);
    assert!(matches!(keys.batch(0, 6), Err(Error::Shape(_))));
}

#[test]
fn an_invalid_problem_names_its_cause() {
    let (square, ints) = (matrix(4, 4), |count| Layout::row_major(DType::I32, 1, count));
    let stack = |count| square.batched(count, 16);
    let plain = Problem::new(square, square, square).unwrap();
    let weights = Layout::weights(WeightFormat::Q4_0, 4, 4);
    let bytes = Layout::row_major(DType::I8, 4, 4);
    let integers = Problem::new(bytes, bytes, Layout::row_major(DType::I32, 4, 4)).unwrap();
    let cases = [
        (Problem::new(stack(2), square, stack(4)), "A serves a batch of [1, 2], but D has [1, 4]"),
        (Problem::new(square, square, stack(2).repeated(2)), "D can't be repeated"),
        (Problem::new(square.repeated(0), square, square), "repeated 0 times"),
        (
            Problem::new(square.with_batches([1 << 16; 2], [0; 2]), square, square),
            "batch of more than",
        ),
        (Problem::grouped(square, stack(3), square, ints(3)), "the offsets give [1, 2]"),
        (Problem::grouped(stack(2), stack(2), square, ints(3)), "A is a batch"),
        (Problem::grouped(square, square, square, ints(0)), "an entry more than there are groups"),
        (Problem::grouped(square, square, square, matrix(1, 2)), "must be i32, not f32"),
        (Problem::new(weights, square, square), "A can't be packed weights"),
        (Problem::new(square, weights.transposed(), square), "can't be transposed"),
        (Problem::new(square, weights.with_offset(8), square), "multiple of 16 bytes"),
        (
            Problem::new(square, Layout::weights(WeightFormat::Q6_K, 4, 4), square),
            "multiple of 256",
        ),
        (Problem::new(bytes, weights, square), "f16, bf16 or f32, not i8"),
        (plain.with_bias(matrix(1, 3)), "must be 1×4 or 4×1 or 1×1, not 1×3"),
        (plain.with_scale_a(matrix(1, 4)), "must be 4×1 or 1×1"),
        (plain.with_block_scales(matrix(4, 1), matrix(1, 1)), "for fp8 and bf8"),
        (integers.with_scale_b(matrix(1, 1)), "computed in integers"),
        (integers.with_activation(anygemm_core::Activation::Silu), "can't be silu"),
    ];
    for (outcome, cause) in cases {
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains(cause), "{message:?} doesn't say {cause:?}");
    }
}
