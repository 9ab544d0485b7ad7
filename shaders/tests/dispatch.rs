//! Bindings obey WebGPU's rules, which browsers check more strictly than wgpu does.

use anygemm_core::internal::launch::{Launch, Region};
use anygemm_core::internal::plan::Plan;
use anygemm_core::internal::target::Wgsl;
use anygemm_core::{DType, Layout, PlanOptions, Precision, Problem, Result, WeightFormat};
use anygemm_shaders::{ExportedBuffer, export};

/// Exports a product whose matrices all lie in one buffer that is twice as large as a binding.
fn check_in_one_buffer(problem: Result<Problem>) {
    let (target, problem) = (Wgsl::typical(), problem.unwrap());
    let most = target.limits.unwrap().binding_bytes;
    let plan = Plan::new(&target, &problem, &PlanOptions::new()).unwrap();
    let arena = Region { space: 0, address: 0, bytes: 2 * most };
    let workspace = Some(Region { space: 1, address: 0, bytes: plan.workspace() });
    let launch = Launch { workspace, ..Launch::ideal(&problem).map(|_| arena) };
    let passes = export(&plan, &launch).unwrap().passes;
    assert!(!passes.is_empty());
    for (pass, in_workspace) in passes.iter().flat_map(|pass| [(pass, false), (pass, true)]) {
        let mut bindings = pass.bindings.clone();
        bindings.retain(|it| it.buffer != ExportedBuffer::Spare);
        bindings.retain(|it| (it.buffer == ExportedBuffer::Workspace) == in_workspace);
        bindings.sort_by_key(|it| it.offset);
        let is_written = bindings.iter().any(|it| !it.read_only);
        for it in &bindings {
            assert!(
                it.read_only != is_written,
                "one buffer is both read-only and writable: {bindings:?}"
            );
            assert!(it.offset % 256 == 0 && it.size % 4 == 0 && it.size <= most, "{it:?}");
            assert!(
                it.offset + it.size <= if in_workspace { plan.workspace() } else { arena.bytes },
                "{it:?}"
            );
        }
        let apart = bindings.windows(2).all(|pair| pair[0].offset + pair[0].size <= pair[1].offset);
        assert!(apart || !is_written, "writable bindings overlap: {bindings:?}");
    }
}

#[test]
fn layers_at_any_gaps() {
    let weights =
        [WeightFormat::Q4_K, WeightFormat::NVFP4].map(|it| Layout::weights(it, 2048, 136));
    for b in weights.into_iter().chain([Layout::col_major(DType::F16, 2048, 136)]) {
        for (m, alignment) in [1, 40].into_iter().flat_map(|m| [(m, 16), (m, 256)]) {
            let mut end = 0_u64;
            let mut next = |it: Layout| {
                let placed =
                    it.with_offset(end.next_multiple_of(alignment) / u64::from(it.dtype().size()));
                end = placed.span().unwrap().end;
                placed
            };
            let [bias, a, d] = [[1, 136], [m, 2048], [m, 136]]
                .map(|[m, n]| next(Layout::row_major(DType::F16, m, n)));
            check_in_one_buffer(Problem::new(a, next(b), d).and_then(|it| it.with_bias(bias)));
        }
    }
}

#[test]
fn blocks_of_one_matrix() {
    let whole = Layout::row_major(DType::F32, 8192, 8192);
    let block = |row: usize, col: usize| whole.block(row..row + 4000, col..col + 4000).unwrap();
    check_in_one_buffer(Problem::new(block(0, 0), block(2000, 1).transposed(), block(4100, 4001)));
}

#[test]
fn matrices_one_after_another() {
    let square =
        |index: u64| Layout::row_major(DType::F16, 6016, 6016).with_offset(index * 6016 * 6016);
    check_in_one_buffer(Problem::new(square(0), square(1), square(2)));
}

#[test]
fn small_matrices_within_one_alignment() {
    let square = |index: u64| Layout::row_major(DType::I8, 3, 3).with_offset(1 + 9 * index);
    check_in_one_buffer(Problem::new(square(2), square(0), square(1)));
}

#[test]
fn groups_of_weights_that_are_larger_than_a_binding() {
    let (a, d) =
        (Layout::row_major(DType::F16, 300, 4096), Layout::row_major(DType::F16, 300, 8192));
    let b = Layout::weights(WeightFormat::Q6_K, 4096, 8192);
    let b = b.batched(7, b.span().unwrap().end as i64).with_offset(8 << 20);
    let [offsets, bias] =
        [(DType::I32, 8, 0), (DType::F32, 8192, 8)].map(|(dtype, length, offset)| {
            Layout::row_major(dtype, 1, length).with_offset(2_000_000 + offset)
        });
    let problem = Problem::grouped(a, b, d.with_offset(300 * 4096), offsets);
    check_in_one_buffer(problem.and_then(|it| it.with_bias(bias)));
}

/// A GeForce card does 2³⁷ multiply-adds of f64 in 3 s, and Windows waits for 2.
#[test]
fn slow_multiply_adds_count_for_more_in_a_submission() {
    for (precision, [m, n, k], weight) in [
        (Precision::F32, [4096; 3], 1),
        (Precision::F64, [4096; 3], 8),
        (Precision::F16, [1, 4096, 4096], 16),
    ] {
        let problem = Problem::contiguous(precision, m, n, k).unwrap();
        let plan = Plan::new(&Wgsl::full(), &problem, &PlanOptions::new()).unwrap();
        let launch = Launch::ideal(&problem);
        let work: u64 = export(&plan, &launch).unwrap().passes.iter().map(|it| it.work).sum();
        assert_eq!(work / (m * n * k) as u64, weight, "{precision}");
    }
}
