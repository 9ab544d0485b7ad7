//! The kernels of NVIDIA's cards that have only `mma.sync`, or not even that.

use std::collections::HashSet;

use anygemm_core::internal::index::Axis;
use anygemm_core::internal::instruction::Family;
use anygemm_core::internal::packing::{Packing, VECTOR_BYTES};
use anygemm_core::internal::policy::{Decoding, Mainloop, Policy};
use anygemm_core::internal::select;
use anygemm_core::internal::smem::BANK_LINE_BYTES;
use anygemm_core::internal::staged::{StagedChunk, WAVE_COLUMNS, column};
use anygemm_core::internal::target::{Card, Sm, Target};
use anygemm_core::{DType, Layout, PlanOptions, Precision, Problem, WeightFormat};

/// The card under a new driver, with the sizes of a small one.
fn target(capability: (u32, u32), name: &str) -> Target {
    let sm = Sm::ALL.into_iter().rfind(|it| it.runs_on(capability)).unwrap();
    sm.target(Card::of(capability, name).unwrap(), [40, 1700, 400])
}

fn quantised(format: WeightFormat, [m, n, k]: [usize; 3]) -> Problem {
    let [a, d] = [k, n].map(|cols| Layout::row_major(DType::F16, m, cols));
    Problem::new(a, Layout::weights(format, k, n), d).unwrap()
}

fn best(target: &Target, problem: &Problem) -> Policy {
    select::best(target, problem, &PlanOptions::new()).unwrap().policy
}

fn formats() -> [WeightFormat; 6] {
    use WeightFormat as F;
    [F::grouped(4, 128).unwrap(), F::Q2_K, F::Q4_K, F::Q5_1, F::Q8_0, F::IQ4_XS]
}

#[test]
fn a_capability_takes_its_own_row_or_the_one_before_it() {
    let smem = |capability| Card::of(capability, "").map(|it| it.smem_per_block >> 10);
    let capabilities = [(7, 0), (7, 5), (8, 0), (8, 6), (8, 9), (10, 0), (10, 1), (12, 1), (13, 0)];
    let expected = [0, 64, 163, 99, 99, 227, 227, 99, 99];
    assert_eq!(capabilities.map(|it| smem(it).unwrap_or(0)), expected);
    assert!(Card::ALL.is_sorted_by_key(|it| it.capability));
}

#[test]
fn cards_without_tensor_cores_multiply_f16_with_fmas() {
    let dense = Problem::contiguous(Precision::F16, 2048, 2048, 2048).unwrap();
    for (name, family) in [
        ("NVIDIA GeForce GTX 1660 SUPER", Family::Fma),
        ("NVIDIA T400 4GB", Family::Fma),
        ("Quadro T1000", Family::Fma),
        ("Tesla T4", Family::MmaSync),
        ("NVIDIA GeForce RTX 2060", Family::MmaSync),
    ] {
        for problem in [dense, quantised(WeightFormat::Q4_K, [512, 4096, 4096])] {
            assert_eq!(best(&target((7, 5), name), &problem).instruction.family, family, "{name}");
        }
    }
}

#[test]
fn weights_reach_the_tensor_cores_without_passing_through_smem_decoded() {
    for card in Card::ALL.into_iter().filter(|it| it.capability != (9, 0)) {
        let target = target(card.capability, "");
        for (format, m) in formats().into_iter().flat_map(|it| [8, 16, 64].map(|m| (it, m))) {
            let policy = best(&target, &quantised(format, [m, 4096, 4096]));
            let place = format!("{:?}, {format}, {m} rows: {}", card.capability, policy.name());
            let Mainloop::Stepped { decoding, .. } = policy.mainloop else { panic!("{place}") };
            assert_ne!(decoding, Decoding::IntoStages, "{place}");
            assert!(policy.tile.along(Axis::N) <= m.max(16) as u32, "{place}");
        }
    }
}

#[test]
fn the_blocks_that_a_kernel_counts_on_fit_a_multiprocessor_together() {
    let dense = Problem::contiguous(Precision::F16, 512, 512, 512).unwrap();
    let problems = formats().map(|it| quantised(it, [512; 3]));
    for card in Card::ALL {
        let target = target(card.capability, "");
        for problem in problems.iter().chain([&dense]) {
            for policy in select::kernels(&target, problem).unwrap() {
                let others = (policy.blocks_per_unit - 1) * (policy.smem.size() + 1024);
                assert!(others + policy.smem.size() <= card.smem_per_block, "{}", policy.name());
            }
        }
    }
}

#[test]
fn teams_hand_over_their_sums_in_places_of_their_own_within_the_stages() {
    let dense = Problem::contiguous(Precision::F16, 512, 512, 512).unwrap();
    let mut checked = 0;
    for target in [Sm::Sm75, Sm::Sm80, Sm::Sm89].map(Sm::typical) {
        for problem in formats().map(|it| quantised(it, [512; 3])).into_iter().chain([dense]) {
            let policies = select::kernels(&target, &problem).unwrap();
            for policy in policies.into_iter().filter(|it| it.teams() > 1) {
                let team = policy.threads / policy.teams();
                let vectors = policy.tile.m * policy.tile.n / team / 4;
                let mut places = HashSet::new();
                for (thread, nth) in
                    (team..policy.threads).flat_map(|it| (0..vectors).map(move |nth| (it, nth)))
                {
                    let (own, rest) = policy.handed_at(thread, nth);
                    assert!(own + rest + VECTOR_BYTES <= policy.smem.size(), "{}", policy.name());
                    assert!((own + rest) % VECTOR_BYTES == 0 && places.insert(own + rest));
                }
                checked += 1;
            }
        }
    }
    assert!(checked > 100);
}

#[test]
fn each_block_of_staged_codes_is_read_without_a_bank_conflict() {
    for (columns, sides) in [32, 64, 128, 256].into_iter().flat_map(|it| [(it, 1), (it, 2)]) {
        let chunk = StagedChunk { packing: Packing::of(WeightFormat::Q4_K), columns, sides };
        // A sector of B or of UP has two neighbouring columns of that side, and lands whole.
        for first in (0..columns).filter(|it| it / sides % 2 == 0) {
            assert_eq!(chunk.vector(first) ^ chunk.vector(first + sides), VECTOR_BYTES);
        }
        let line: HashSet<_> = (0..columns).map(|it| chunk.vector(it)).collect();
        assert_eq!(line, (0..columns).map(|it| it * VECTOR_BYTES).collect());
        for first in (0..columns).step_by(WAVE_COLUMNS as usize) {
            for block in 0..4 {
                let bank = |row| chunk.vector(first + column(block, row)) % BANK_LINE_BYTES;
                assert_eq!((0..8).map(bank).collect::<HashSet<_>>().len(), 8);
            }
        }
    }
}
