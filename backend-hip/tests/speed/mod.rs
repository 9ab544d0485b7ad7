//! What the machine code must look like if a kernel is to be fast. No card has timed it.

use std::collections::BTreeSet;

use anygemm_core::internal::lanes::Lanes;
use anygemm_core::internal::plan::{Kernel, Plan};
use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::smem::VECTOR_BYTES;
use anygemm_core::internal::target::Gfx;
use anygemm_core::{Compute, DType, Layout, PlanOptions, Problem, Schedule, WeightFormat};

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
    compiled(gfx, &layer(dtype, m, b), options)
}

fn layer(dtype: DType, m: usize, b: Layout) -> Problem {
    let [a, d] = [K, N].map(|cols| Layout::row_major(dtype, m, cols));
    Problem::new(a, b, d).unwrap()
}

fn compiled(gfx: Gfx, problem: &Problem, options: PlanOptions) -> (Policy, Vec<Line>) {
    let target = gfx.typical();
    let plan = Plan::exact(&target, problem, &options).unwrap();
    let kernel = *plan.kernels().iter().find(|it| !matches!(it, Kernel::Quantise(_))).unwrap();
    let Kernel::Product(policy) = kernel else { panic!("nothing is repacked") };
    let (code, notes) = compile(gfx.name(), &anygemm_hip::emit(&target, &kernel).unwrap()).unwrap();
    assert_eq!(note(&notes, "vgpr_spill_count"), 0, "{} on {gfx:?}", policy.name());
    (policy, code)
}

fn assert_keeps_tiles_in_flight(gfx: Gfx, policy: &Policy, code: &[Line]) {
    let (body, name) = (mainloop(code), format!("{} on {gfx:?}", policy.name()));
    let masks = |it: &Line| it.opcode.contains("saveexec") || it.opcode.starts_with("v_cmpx");
    assert!(!body.iter().any(masks), "{name} has a branch that only some lanes take");

    // A wait is for the oldest tile, and leaves the others in flight.
    let (loads, tiles) =
        (body.iter().filter(|it| it.is_load()).count() as u32, policy.tiles_in_flight());
    let least = body.iter().filter_map(|it| it.loads_left).min().unwrap();
    assert!(least >= loads - loads / tiles, "{name} waits until {least} of {loads} loads are left");
}

#[test]
#[ignore = "needs clang-22 and LLVM's tools"]
fn no_branch_or_barrier_drains_the_tiles_in_flight() {
    let cases =
        [(16, dense()), (16, weights("int4")), (16, weights("q4_k")), (64, weights("q4_k"))];
    for (gfx, (m, b)) in FAMILIES.into_iter().flat_map(|gfx| cases.map(|case| (gfx, case))) {
        let options = PlanOptions::new().schedule(Schedule::Prefetch).swapped(false);
        let (policy, code) = chosen(gfx, (DType::F16, m), b, options);
        assert_keeps_tiles_in_flight(gfx, &policy, &code);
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

        // The next tile is in flight during all of this one's products, and the barriers between them.
        let body = mainloop(&code);
        let after_loads = &body[body.iter().rposition(Line::is_load).unwrap()..];
        let in_flight = after_loads.iter().take_while(|it| it.loads_left.is_none());
        let hidden = in_flight.filter(|it| it.opcode == policy.instruction.mnemonic()).count();
        assert_eq!(hidden as u32, products, "{name} waits for its loads early");

        let stores = code.iter().map(|it| &it.opcode).filter(|it| it.starts_with("global_store"));
        let widths: BTreeSet<_> = stores.map(|it| &it["global_store_".len()..]).collect();
        assert!(
            widths == ["dwordx4"].into() || widths == ["b128"].into(),
            "{name} stores {widths:?}"
        );
    }
}

/// The vector instructions of a mainloop that goes through so many `tiles`, for each of a thread's weights.
fn instructions_per_weight(policy: &Policy, body: &[Line], tiles: u32) -> f64 {
    let is_arithmetic =
        |it: &&Line| it.opcode.starts_with("v_") && it.opcode != policy.instruction.mnemonic();
    let weights = tiles * policy.tile.n * policy.tile.k / policy.threads;
    body.iter().filter(is_arithmetic).count() as f64 / f64::from(weights)
}

/// The kernels that take whole chunks have two of them, which take turns.
const CHUNKS_IN_LOOP: u32 = 2;

#[test]
#[ignore = "needs clang-22 and LLVM's tools"]
fn one_row_takes_three_instructions_a_weight_and_loads_each_once() {
    use DType::{Bf16, F16};
    let everywhere = [(F16, "int4", 2.5), (Bf16, "q4_k", 3.0), (F16, "q5_k", 3.1)];
    // One for each other way to decode. Those past three join 6 bits, look up 16 values, or keep NaN.
    let others = [
        (F16, "q2_k", 3.0),
        (F16, "q8_0", 2.5),
        (F16, "q6_k", 3.4),
        (F16, "mxfp4", 3.2),
        (F16, "iq4_xs", 4.1),
        (F16, "fp8", 3.6),
    ];
    let everywhere = FAMILIES.into_iter().flat_map(|gfx| everywhere.map(|case| (gfx, case)));
    let in_turn = FAMILIES.into_iter().cycle().zip(others);
    for (gfx, (dtype, format, most)) in everywhere.chain(in_turn) {
        let (policy, code) = chosen(gfx, (dtype, 1), weights(format), PlanOptions::new());
        let (body, name) = (mainloop(&code), format!("{} for {format} on {gfx:?}", policy.name()));
        let each = instructions_per_weight(&policy, body, CHUNKS_IN_LOOP);
        println!("{name}: {each:.2} instructions a weight");
        // Less than the FMA and half a decode would be some other loop.
        assert!((1.5..=most).contains(&each), "{name} takes {each:.2} a weight");

        // A chunk has a vector for each bit of a code. There is also a record of up to 20 bytes, and A.
        let loads = body.iter().filter(|it| it.is_load()).count() as u32 / CHUNKS_IN_LOOP;
        let lines = policy.types.weights.unwrap().0.lines_per_chunk();
        assert!((lines..=lines + 2).contains(&loads), "{name} has {loads} loads for a chunk");
    }
}

#[test]
#[ignore = "needs clang-22 and LLVM's tools"]
fn four_rows_of_wide_codes_fit_the_registers_of_rdna() {
    for (gfx, dtype) in [(Gfx::Gfx1100, DType::F16), (Gfx::Gfx1201, DType::Bf16)] {
        let name = format!("vector-{dtype}-fma-4x32x1024");
        let (policy, code) =
            chosen(gfx, (dtype, 4), weights("q8_0"), PlanOptions::new().kernel(&name));
        let each = instructions_per_weight(&policy, mainloop(&code), CHUNKS_IN_LOOP);
        assert!(each <= 6.0, "{name} takes {each:.2} a weight on {gfx:?}");
    }
}

#[test]
#[ignore = "needs clang-22 and LLVM's tools"]
fn the_matrix_kernels_decode_in_pairs() {
    for (gfx, (dtype, most)) in
        FAMILIES.into_iter().zip([(DType::F16, 5.5), (DType::Bf16, 8.5), (DType::F16, 5.5)])
    {
        let options = PlanOptions::new().schedule(Schedule::Prefetch).swapped(false);
        let (policy, code) = chosen(gfx, (dtype, 16), weights("int4"), options);
        let each = instructions_per_weight(&policy, mainloop(&code), policy.tiles_in_flight());
        println!("{} for int4 on {gfx:?}: {each:.2} instructions a weight", policy.name());
        assert!(each <= most, "{} takes {each:.2} a weight on {gfx:?}", policy.name());
    }
}

#[test]
#[ignore = "needs clang-22 and LLVM's tools"]
fn bytes_take_few_instructions_and_keep_their_tiles_in_flight() {
    let problem = layer(DType::F32, 16, weights("q4_k")).with_compute(Compute::I8);
    for gfx in FAMILIES {
        let (policy, code) = compiled(gfx, &problem, PlanOptions::new());
        assert_eq!((policy.schedule, policy.instruction.a), (Schedule::Prefetch, DType::I8));
        assert_keeps_tiles_in_flight(gfx, &policy, &code);
        // That counts the promotion of each group's sums too.
        let each = instructions_per_weight(&policy, mainloop(&code), policy.tiles_in_flight());
        println!("{} for q4_k on {gfx:?}: {each:.2} instructions a weight", policy.name());
        assert!(each <= 3.75, "{} takes {each:.2} a weight on {gfx:?}", policy.name());
    }
}
