//! Layouts, problems and launches, against brute force over every byte.

use std::collections::BTreeSet;

use anygemm_core::internal::launch::{Launch, Region, Slot};
use anygemm_core::{DType, Error, Layout, Precision, Problem};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

const BUFFER: Region = Region { space: 0, address: 1024, bytes: 4096 };
const ELSEWHERE: Region = Region { space: 1, ..BUFFER };

/// A small matrix of this shape, which may reach before the start of its buffer.
fn layout(rows: usize, cols: usize) -> impl Strategy<Value = Layout> {
    let dtype = select([DType::F64, DType::F32, DType::F16, DType::Fp8].as_slice());
    (dtype, -12..=12_i64, -12..=12_i64, 0..100_u64).prop_map(
        move |(dtype, down, across, offset)| {
            Layout::strided(dtype, rows, cols, down, across).with_offset(offset)
        },
    )
}

fn any_layout() -> impl Strategy<Value = Layout> {
    (0..6_usize, 0..6_usize).prop_flat_map(|(rows, cols)| layout(rows, cols))
}

/// An A and a D that fit together.
fn a_and_d() -> impl Strategy<Value = (Layout, Layout)> {
    (0..5_usize, 0..5_usize, 0..5_usize).prop_flat_map(|(m, n, k)| (layout(m, k), layout(m, n)))
}

/// Every byte of every element, with repeats.
fn bytes(matrix: Layout) -> Vec<i64> {
    let size = i64::from(matrix.dtype().size());
    let cells =
        (0..matrix.rows() as i64).flat_map(|i| (0..matrix.cols() as i64).map(move |j| (i, j)));
    let index = |(i, j)| matrix.offset() as i64 + i * matrix.row_stride() + j * matrix.col_stride();
    cells.map(index).flat_map(|index| index * size..(index + 1) * size).collect()
}

/// A problem whose only trouble can come from `a` and `d`.
fn problem(a: Layout, d: Layout) -> Result<Problem, Error> {
    Problem::new(a, Layout::row_major(DType::F32, a.cols(), d.cols()), d)
}

fn launch(problem: Problem) -> Launch<Region> {
    Launch::new(problem, [BUFFER, ELSEWHERE, Region { space: 2, ..BUFFER }].into())
}

fn with(launch: Launch<Region>, slot: Slot, region: Region) -> Launch<Region> {
    Launch { buffers: launch.buffers.with(slot, region), ..launch }
}

fn extreme<T: Clone + std::fmt::Debug + 'static>(
    values: &[T],
) -> impl Strategy<Value = T> + use<T> {
    select(values.to_vec())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_span_runs_from_the_lowest_byte_to_the_highest(matrix in any_layout()) {
        let bytes = bytes(matrix);
        match (bytes.iter().min(), bytes.iter().max()) {
            (Some(..0), _) => prop_assert!(matches!(matrix.span(), Err(Error::OutOfBounds(_))), "{matrix:?}"),
            (Some(&low), Some(&high)) => prop_assert_eq!(matrix.span(), Ok(low as u64..high as u64 + 1)),
            _ => prop_assert_eq!(matrix.span(), Ok(0..0)),
        }
    }

    #[test]
    fn blocks_and_transposes_keep_their_elements(matrix in any_layout(), row in 0..3_usize, col in 0..3_usize) {
        let block = matrix.block(row..matrix.rows(), col..matrix.cols());
        prop_assert_eq!(block.is_ok(), matrix.span().is_ok() && row <= matrix.rows() && col <= matrix.cols());
        let Ok(block) = block else { return Ok(()) };
        for (i, j) in (0..block.rows()).flat_map(|i| (0..block.cols()).map(move |j| (i, j))) {
            prop_assert_eq!(block.transposed().index(j, i), matrix.index(row + i, col + j));
        }
    }

    #[test]
    fn d_is_refused_exactly_when_it_overlaps_itself(d in any_layout()) {
        let d = d.with_offset(200);
        let repeats = BTreeSet::from_iter(bytes(d)).len() < bytes(d).len();
        let outcome = problem(Layout::row_major(DType::F32, d.rows(), 1), d);
        prop_assert_eq!(outcome.is_err(), repeats);
        prop_assert_eq!(matches!(outcome, Err(Error::Overlap(_))), repeats);
    }

    #[test]
    fn a_launch_is_refused_exactly_when_d_shares_a_byte_with_a((a, d) in a_and_d(), words in 0..8_u64) {
        let Ok(problem) = problem(a, d) else { return Ok(()) };
        let shifted = Region { address: BUFFER.address + 8 * words, ..BUFFER };
        let of_a = BTreeSet::from_iter(bytes(a));
        let shared = bytes(d).iter().any(|byte| of_a.contains(&(byte + 8 * words as i64)));
        let expected = if shared { Err(Error::Overlap("D overlaps A".into())) } else { Ok(()) };
        prop_assert_eq!(with(launch(problem), Slot::D, shifted).validate(&problem, 0), expected);
    }

    #[test]
    fn a_launch_is_refused_exactly_when_it_leaves_a_buffer((a, d) in a_and_d(), size in 0..600_u64) {
        let Ok(problem) = problem(a, d) else { return Ok(()) };
        let outcome = with(launch(problem), Slot::A, Region { bytes: size, ..BUFFER }).validate(&problem, 0);
        let outside = bytes(a).iter().any(|&byte| byte >= size as i64);
        prop_assert_eq!(outcome.is_err(), outside);
        prop_assert_eq!(matches!(outcome, Err(Error::OutOfBounds(_))), outside);
    }

    #[test]
    fn extreme_layouts_are_refused_or_stay_inside(
        shape in prop::array::uniform2(extreme(&[0, 1, 2, Layout::MAX_EXTENT, usize::MAX])),
        strides in prop::array::uniform2(extreme(&[0, 1, -1, 1 << 31, 1 << 62, i64::MAX, i64::MIN])),
        offset in extreme(&[0, 1, 1 << 62, u64::MAX]),
    ) {
        let a = Layout::strided(DType::F32, shape[0], shape[1], strides[0], strides[1]).with_offset(offset);
        let Ok(problem) = problem(a, Layout::row_major(DType::F32, shape[0], 1)) else { return Ok(()) };
        if launch(problem).validate(&problem, 0).is_ok() && !a.is_empty() {
            let (bottom, right) = (a.rows() - 1, a.cols() - 1);
            for (row, col) in [(0, 0), (0, right), (bottom, 0), (bottom, right)] {
                prop_assert!(a.index(row, col) < BUFFER.bytes / 4);
            }
        }
    }
}

#[test]
fn bad_problems_name_the_cause() {
    let f32 = |rows, cols| Layout::row_major(DType::F32, rows, cols);
    let i32 = Layout::row_major(DType::I32, 2, 2);
    let integers = Problem::contiguous(Precision::I8, 2, 2, 2).unwrap();
    for (outcome, cause) in [
        (Problem::new(f32(2, 3), f32(4, 5), f32(2, 5)), "A is 2×3 and B is 4×5"),
        (Problem::new(f32(2, 3), f32(3, 5), f32(5, 2)), "D is 5×2, but A·B is 2×5"),
        (Problem::new(i32, i32, i32), "can't be i32"),
        (Problem::contiguous(Precision::F16, 1 << 31, 1, 1), "more than 2147483647"),
        (integers.with_c(f32(1, 2)), "C is 1×2"),
        (integers.with_c(f32(2, 2)), "C can't be f32"),
    ] {
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn bad_launches_name_the_cause() {
    let packed = |precision, m| Problem::contiguous(precision, m, 4, 4).unwrap();
    let (bounds, integers) = (packed(Precision::F32, 4), packed(Precision::I8, 4));
    let scratch = Region { space: 3, address: 0, bytes: 64 };
    let good = Launch { workspace: Some(scratch), ..launch(bounds) };
    let with_c = |c| Launch {
        problem: bounds.with_c(c).unwrap(),
        beta: 1.0,
        ..with(good, Slot::C, good.buffers[Slot::D])
    };
    let in_place = with_c(bounds.d());
    assert_eq!(good.validate(&bounds, 64), Ok(()));
    assert_eq!(in_place.validate(&in_place.problem, 64), Ok(()));
    assert_eq!(Launch { problem: packed(Precision::F32, 3), ..good }.validate(&bounds, 64), Ok(()));

    for (launch, bounds, cause) in [
        (Launch { problem: packed(Precision::F32, 5), ..good }, bounds, "serves at most 4×4×4"),
        (Launch { problem: packed(Precision::F16, 4), ..good }, bounds, "A is f16"),
        (Launch { beta: 1.0, ..good }, bounds, "there is no C"),
        (in_place, bounds, "without C"),
        (with_c(bounds.d().transposed()), in_place.problem, "D overlaps C"),
        (with(good, Slot::A, Region { address: 2, ..BUFFER }), bounds, "isn't aligned for f32"),
        (
            Launch { workspace: Some(Region { address: 8, ..scratch }), ..good },
            bounds,
            "aligned to 16",
        ),
        (Launch { workspace: Some(ELSEWHERE), ..good }, bounds, "the workspace overlaps B"),
        (Launch { problem: integers, alpha: 0.5, ..good }, integers, "use a whole number"),
    ] {
        let message = launch.validate(&bounds, 64).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
