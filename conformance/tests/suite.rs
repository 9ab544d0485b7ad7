//! The suite's own parts: the check of a trial, the covering arrays and the session.

use std::collections::BTreeSet;

use anygemm::internal::Slot;
use anygemm::{DType, Layout, Problem};
use anygemm_conformance::cases::pairwise::{cover, economise, pairs_of};
use anygemm_conformance::trial::{Grid, Trial, row_major};
use anyhow::Result;

/// The verdict on a 2×2 product in rows of 3, after `damage` to the right output.
fn verdict(damage: impl Fn(&mut [u8])) -> Result<()> {
    let packed = row_major([DType::F32; 3], [2, 2, 1])?;
    let d = Layout::strided(DType::F32, 2, 2, 3, 1);
    let problem = Problem::new(packed.a(), packed.b(), d)?;
    let trial = Trial::of(problem, Grid::column(&[1.0, 2.0]), Grid::row(&[3.0, 4.0]));
    let before = [0x7b; 32];
    let mut after = before.to_vec();
    Grid::new(2, 2, |row, col| ((row + 1) * (col + 3)) as f64).paint(&mut after, Slot::D, d);
    damage(&mut after);
    trial.check(&before, after)
}

#[test]
fn wrong_and_stray_writes_are_named() {
    verdict(|_| ()).unwrap();
    let message = |damage: fn(&mut [u8])| verdict(damage).unwrap_err().to_string();
    let wrong = message(|bytes| DType::F32.store(bytes, 4, 7.0));
    assert!(wrong.starts_with("D[1, 1] is 7.0, and should be 8.0; 1 of 4"), "{wrong}");
    assert!(message(|bytes| bytes[..4].fill(0x7b)).contains("as before the launch"));
    assert!(message(|bytes| bytes[9] = 0).contains("outside D changed, from byte 9"));
    assert!(message(|bytes| bytes[31] = 0).contains("outside D changed, from byte 31"));
}

#[test]
fn gates_and_routes_are_judged_by_their_definition() {
    // A is 2, and the two experts are 3 and 5 in B, and 7 and 11 in UP.
    let (one, row) = (Layout::row_major(DType::F32, 1, 1), |it| Layout::row_major(it, 1, 3));
    let (experts, slots) = (one.batched(2, 1), row(DType::F32).transposed());
    let admits = |problem: anygemm::Result<Problem>, d: &[f32]| {
        let problem = problem.and_then(|it| it.with_up(experts)?.with_bias(one)).unwrap();
        let mut trial = Trial::of(problem, Grid::all(2.0), Grid::row(&[3.0, 5.0]));
        trial.extras = (trial.extras.with(Slot::Up, Grid::row(&[7.0, 11.0])))
            .with(Slot::Bias, Grid::all(1.0))
            .with(Slot::RouteWeights, Grid::row(&[0.5, f64::NAN, -1.0]));
        let after: Vec<_> = d.iter().flat_map(|it| it.to_le_bytes()).collect();
        trial
            .with_routes(|_, slot| [1, 1 << 32, 0][slot])
            .check(&vec![0x7b; after.len()], after)
            .is_ok()
    };
    let routed = |d: &[f32]| admits(Problem::routed(one, experts, slots, row(DType::I64)), d);
    assert!(routed(&[242.0, 0.0, 98.0]));
    assert!(
        !routed(&[242.0, 98.0, 98.0])
            && !routed(&[98.0, 0.0, 242.0])
            && !routed(&[221.0, 0.0, 85.0])
    );
    let summed =
        |d| admits(Problem::routed_sum(one, experts, one, row(DType::I64), row(DType::F32)), &[d]);
    assert!(summed(23.0) && !summed(23.001) && !summed(f32::NAN));
}

#[test]
fn every_possible_pair_is_covered_by_few_rows() {
    let possible = |row: &[usize; 4]| row[0] != 0 || row[1] != 0;
    let mut rows = cover([5, 4, 3, 3], |_, _| true, possible);
    economise(&mut rows, 3, |_, _| true, possible);
    assert!(rows.iter().filter(|row| row[3] == 0).count() > rows.len() / 3);
    let covered: BTreeSet<_> = rows.iter().flat_map(|row| pairs_of(row)).collect();
    assert_eq!(covered.len(), (5 * 4 - 1) + 2 * (5 * 3) + 2 * (4 * 3) + 3 * 3);
    assert!(rows.iter().all(possible) && rows.len() < 25);
}

#[test]
#[cfg(feature = "cpu")]
fn only_a_known_lack_excuses_a_case() {
    use anygemm::{Backend, Device, Error, Precision};
    use anygemm_conformance::cases::{Case, Need};
    use anygemm_conformance::session::{Status, run};

    let device = Device::new(Backend::Cpu).unwrap();
    let full = || Case::new("full", Precision::F32, |_| Err(Error::OutOfMemory("".into()).into()));
    let cases = [full().needs(Need::Buffer(1 << 60)), full().needs(Need::Buffer(16)), full()];
    let statuses = run(&device, &cases, 1, |_| ()).into_iter().map(|it| it.status);
    assert!(statuses.eq([Status::NotRun, Status::Failed, Status::Failed]));
}

#[test]
#[cfg(feature = "cpu")]
fn a_deadline_starts_lone_cases_last_and_none_once_it_has_passed() {
    use std::time::{Duration, Instant};

    use anygemm::{Backend, Device, Precision};
    use anygemm_conformance::cases::{Case, Need};
    use anygemm_conformance::session::run_until;

    let device = Device::new(Backend::Cpu).unwrap();
    let case = |name: &str| Case::new(name, Precision::F32, |_| Ok(()));
    let cases = [case("lone").needs(Need::Buffer(16)), case("other")];
    let names = |deadline| -> Vec<_> {
        run_until(deadline, &device, &cases, 1, |_| ()).into_iter().map(|it| it.name).collect()
    };
    assert_eq!(names(None), ["lone", "other"]);
    assert_eq!(names(Some(Instant::now() + Duration::from_secs(1 << 20))), ["other", "lone"]);
    assert!(names(Some(Instant::now())).is_empty());
}
