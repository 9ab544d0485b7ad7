//! The scales of the groups of a quantised A, and of the weights that it meets.

use anygemm_core::DType;
use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::quantise::Quantised;

use super::code::Code;

/// What both the patches of weights and the promotion need to know.
pub fn constants(code: &Code, policy: &Policy, quantised: Quantised) {
    let staged = policy.smem.metadata.expect("a stage has the scales of its groups");
    code.constants(&[
        ("QUANTISED", policy.types.rows_axis() as u32),
        ("GROUP", quantised.group),
        ("GROUP_BYTES", Quantised::ENTRIES * DType::F32.size()),
        ("SCALES", staged.depth / policy.slices()),
        ("SCALE_PACK", staged.pack()),
    ]);
    code.flags(&[("HAS_WEIGHTS", policy.types.weights.is_some())]);
}

/// Declares `Scales`, which promotes each group's sums. Gives the name and the type of each loader that feeds it.
pub fn declare(code: &Code, policy: &Policy) -> Vec<(&'static str, String)> {
    let (smem, stage) = (&policy.smem, code.named("stage"));
    let staged = smem.metadata.expect("a stage has the scales of its groups");
    let signature = "staged_scale(u32 stage, u32 row, u32 k)";
    code.lines("");
    code.smem_function(signature, &staged, smem.offset_metadata(), stage);
    code.part(include_str!("cpp/groups.h"));

    let loader = |patch, operand| format!("Loader<{patch}<{operand}>, StageOfScales<{operand}>>");
    let of_a = ("scales_of_a", loader("ScalesOfA", policy.types.rows_axis() as u32));
    let of_weights = (policy.types.weights)
        .map(|(_, along)| ("scales_of_weights", loader("ScalesOfWeights", along as u32)));
    [of_a].into_iter().chain(of_weights).collect()
}
