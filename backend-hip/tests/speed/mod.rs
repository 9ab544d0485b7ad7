//! What the machine code must look like if a kernel is to be fast. No card has timed it.

use std::collections::BTreeSet;

use anygemm_core::internal::lanes::Lanes;
use anygemm_core::internal::plan::{Kernel, Plan};
use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::smem::VECTOR_BYTES;
use anygemm_core::internal::target::Gfx;
use anygemm_core::{DType, Layout, PlanOptions, Problem, Schedule, WeightFormat};

use crate::machine::{Line, compile, mainloop, note};

/// One family for each way of waiting for loads, and of holding sums.
const FAMILIES: [Gfx; 3] = [Gfx::Gfx942, Gfx::Gfx1100, Gfx::Gfx1201];
const K: usize = 4096;
const N: usize = 14336;

fn dense() -> Layout {
    Layout::col_major(DType::F16, K, N)
}

fn weights(name: &str) -> Layout {
    Layout::weights(WeightFormat::named(name).unwrap(), K, N)
}

/// The kernel that is chosen for `m` rows of a linear layer, and its machine code.
fn chosen(
    gfx: Gfx,
    (dtype, m): (DType, usize),
    b: Layout,
    options: PlanOptions,
) -> (Policy, Vec<Line>) {
    let [a, d] = [K, N].map(|cols| Layout::row_major(dtype, m, cols));
    let (target, problem) = (gfx.typical(), Problem::new(a, b, d).unwrap());
    let kernel = Plan::exact(&target, &problem, &options).unwrap().kernels()[0];
    let Kernel::Product(policy) = kernel else { panic!("nothing is repacked") };
    let (code, notes) = compile(gfx.name(), &anygemm_hip::emit(&target, &kernel).unwrap()).unwrap();
    assert_eq!(note(&notes, "vgpr_spill_count"), 0, "{} on {gfx:?}", policy.name());
    (policy, code)
}

#[test]
#[ignore = "needs clang-22 and LLVM's tools"]
fn no_branch_or_barrier_drains_the_tiles_in_flight() {
    for (gfx, b) in
        FAMILIES.into_iter().flat_map(|gfx| [dense(), weights("int4")].map(|b| (gfx, b)))
    {
        let options = PlanOptions::new().schedule(Schedule::Prefetch).swapped(false);
        let (policy, code) = chosen(gfx, (DType::F16, 16), b, options);
        let (body, name) = (mainloop(&code), format!("{} on {gfx:?}", policy.name()));
        let masks = |it: &Line| it.opcode.contains("saveexec") || it.opcode.starts_with("v_cmpx");
        assert!(!body.iter().any(masks), "{name} has a branch that only some lanes take");

        // A wait is for the oldest tile, and leaves the others in flight.
        let (loads, tiles) =
            (body.iter().filter(|it| it.is_load()).count() as u32, policy.tiles_in_flight());
        let least = body.iter().filter_map(|it| it.loads_left).min().unwrap();
        assert!(
            least >= loads - loads / tiles,
            "{name} waits until {least} of {loads} loads are left"
        );
    }
}

#[test]
#[ignore = "needs clang-22 and LLVM's tools"]
fn a_large_product_reuses_its_fragments_and_stores_whole_vectors() {
    for gfx in FAMILIES {
        let (policy, code) = chosen(gfx, (DType::F16, 4096), dense(), PlanOptions::new());
        let (tile, name) = (policy.tile, format!("{} on {gfx:?}", policy.name()));
        assert!(tile.m * tile.n >= 256 * 128, "{name}");

        // A wave of 64×64 reads eight fragments for sixteen instructions.
        let count = |prefixes: &[&str]| {
            let is_one = |it: &&Line| prefixes.iter().any(|prefix| it.opcode.starts_with(prefix));
            mainloop(&code).iter().filter(is_one).count() as u32
        };
        let (reads, products) = (count(&["ds_read", "ds_load"]), count(&["v_mfma", "v_wmma"]));
        let fragment_bytes = 4 * Lanes::of(policy.instruction).unwrap().registers()[0];
        let fragments = reads * VECTOR_BYTES / fragment_bytes;
        assert!(reads > 0 && 2 * fragments <= products, "{name} reads {fragments} for {products}");

        let stores = code.iter().map(|it| &it.opcode).filter(|it| it.starts_with("global_store"));
        let widths: BTreeSet<_> = stores.map(|it| &it["global_store_".len()..]).collect();
        assert!(
            widths == ["dwordx4"].into() || widths == ["b128"].into(),
            "{name} stores {widths:?}"
        );
    }
}

#[test]
#[ignore = "needs clang-22 and LLVM's tools"]
fn one_row_takes_three_instructions_a_weight_and_loads_each_once() {
    for gfx in FAMILIES {
        for (dtype, format) in [(DType::F16, "int4"), (DType::Bf16, "q4_k")] {
            let (policy, code) = chosen(gfx, (dtype, 1), weights(format), PlanOptions::new());
            let (body, name) = (mainloop(&code), format!("{} on {gfx:?}", policy.name()));
            let per_thread = (policy.tile.n * policy.tile.k / policy.threads) as usize;
            let arithmetic = body.iter().filter(|it| it.opcode.starts_with("v_")).count();
            assert!(
                arithmetic <= 3 * per_thread,
                "{name} takes {arithmetic} for {per_thread} of {format}"
            );

            // A vector has 32 codes. There is also a record, and a vector of A.
            let loads = body.iter().filter(|it| it.is_load()).count();
            assert!(
                loads <= per_thread / 32 + 2,
                "{name} has {loads} loads for {per_thread} of {format}"
            );
        }
    }
}
