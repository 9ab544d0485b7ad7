//! Where AMD's cost model quantises A.

use anygemm_core::internal::select;
use anygemm_core::internal::target::Gfx;
use anygemm_core::{Compute, DType, Layout, PlanOptions, Problem, WeightFormat};

const K: usize = 4096;
const N: usize = 14_336;

fn weights(name: &str) -> Layout {
    Layout::weights(WeightFormat::named(name).unwrap(), K, N)
}

/// The type in which a linear layer multiplies `m` rows of f32.
fn multiplied_in(gfx: Gfx, compute: Compute, m: usize, b: Layout) -> DType {
    let [a, d] = [K, N].map(|cols| Layout::row_major(DType::F32, m, cols));
    let problem = Problem::new(a, b, d).unwrap().with_compute(compute);
    select::best(&gfx.typical(), &problem, &PlanOptions::new()).unwrap().policy.instruction.a
}

#[test]
fn many_rows_are_quantised_only_where_bytes_are_faster_than_f16() {
    let in_type = |gfx, compute| multiplied_in(gfx, compute, 4096, weights("int4"));
    for gfx in [Gfx::Gfx942, Gfx::Gfx950, Gfx::Gfx1201] {
        assert_eq!(in_type(gfx, Compute::I8), DType::I8, "{gfx:?}");
        assert_eq!(in_type(gfx, Compute::Exact), DType::F32, "{gfx:?}");
    }
    assert_eq!(in_type(Gfx::Gfx1100, Compute::I8), DType::F16);
}

#[test]
fn small_groups_pay_only_while_decoding_costs_more_than_their_promotion() {
    for gfx in Gfx::NAMED {
        let types = [1, 16, 4096].map(|m| multiplied_in(gfx, Compute::I8, m, weights("q4_k")));
        assert_eq!(types, [DType::F32, DType::I8, DType::F16], "{gfx:?}");
    }
}

#[test]
fn a_dense_b_of_bytes_reaches_the_matrix_cores() {
    for gfx in Gfx::NAMED {
        let b = Layout::col_major(DType::I8, K, N);
        assert_eq!(multiplied_in(gfx, Compute::I8, 512, b), DType::I8, "{gfx:?}");
    }
}

#[test]
fn fp8_needs_instructions_for_ocps_floats() {
    let types = Gfx::NAMED.map(|gfx| multiplied_in(gfx, Compute::Fp8, 4096, weights("fp8")));
    assert_eq!(types, [DType::F16, DType::F16, DType::Fp8, DType::F16, DType::Fp8]);
}
