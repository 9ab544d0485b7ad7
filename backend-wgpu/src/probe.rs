//! Cooperative matrices are experimental in wgpu, and young in drivers. Each instruction is trusted
//! only after one small product has come out exactly right.

use anygemm_core::internal::probe::check;
use anygemm_core::internal::runner::Runner;
use anygemm_core::internal::target::Target;

use super::runner::Wgpu;

/// The device's target, without the instructions that fail.
pub(super) async fn trusted_target(gpu: &Wgpu) -> Target {
    let mut instructions = Vec::new();
    for &instruction in &gpu.target().instructions {
        let alone = Target { instructions: vec![instruction], ..gpu.target().clone() };
        match check(&gpu.with_target(alone), instruction).await {
            Ok(()) => instructions.push(instruction),
            Err(error) => log::warn!(
                "not using {} cooperative matrices of {}: {error}",
                instruction.shape,
                instruction.a
            ),
        }
    }
    Target { instructions, ..gpu.target().clone() }
}
