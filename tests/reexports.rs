//! What the last release re-exported from other crates, checked by the compiler. cargo-semver-checks
//! follows no re-export, and checks only anygemm-core beside this crate.

#![allow(dead_code, unused_imports)]

#[cfg(feature = "cuda")]
use anygemm::cuda::cudarc::driver::CudaStream;
use anygemm::{
    Activation, Backend, Candidate, DType, Description, Error, Layout, PlanOptions, Precision,
    Problem, Result, Schedule, SmemDescription, SmemLayout, Split, TypeConfig, WeightFormat,
    Weights, bf16, f16,
};

#[cfg(any(feature = "wgpu", feature = "wgpu-30"))]
macro_rules! wgpu_items {
    ($module:ident) => {
        mod $module {
            use std::fmt::Debug;
            use std::hash::Hash;

            use anygemm::$module::*;

            fn export(it: Export) -> (Vec<Shader>, Vec<ExportedPass>, [u64; 3]) {
                (
                    it.kernels,
                    it.passes,
                    [it.workspace_bytes, it.spare_bytes, it.work_per_submission],
                )
            }

            fn shader(it: Shader) -> (String, bool) {
                (it.source, it.writable_inputs)
            }

            fn pass(it: ExportedPass) -> (usize, [u32; 3], Vec<u32>, Vec<ExportedBinding>, u64) {
                (it.kernel, it.grid, it.parameters, it.bindings, it.work)
            }

            fn binding(it: ExportedBinding) -> (u32, bool, ExportedBuffer, u64, u64) {
                (it.binding, it.read_only, it.buffer, it.offset, it.size)
            }

            fn buffers() -> [impl Copy + Hash; 10] {
                use ExportedBuffer::*;
                [A, B, C, D, Bias, ScaleA, ScaleB, Offsets, Workspace, Spare]
            }

            fn traits() {
                fn data<T: Debug + Clone + Eq + serde::Serialize + Send + Sync>() {}
                fn handle<T: Debug + Clone + Send + Sync>() {}
                data::<(Export, Shader, ExportedPass, ExportedBinding, ExportedBuffer)>();
                handle::<Bound>();
            }

            const _: fn(&Bound, &mut wgpu::CommandEncoder) = Bound::record;
            const _: fn(&Bound, &mut wgpu::ComputePass<'_>) = Bound::record_in_pass;
            const _: fn(&wgpu::Adapter) -> wgpu::Features = wanted_features;
            const _: fn(&wgpu::Adapter, wgpu::Limits) -> wgpu::Limits = wanted_limits;
        }
    };
}

#[cfg(feature = "wgpu")]
wgpu_items!(wgpu);
#[cfg(feature = "wgpu-30")]
wgpu_items!(wgpu30);
