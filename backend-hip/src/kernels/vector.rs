//! The kernels that stream B past a few rows of A.

use anygemm_core::DType;
use anygemm_core::internal::decode::Join;
use anygemm_core::internal::index::Int;
use anygemm_core::internal::lanes::CODE_RUN;
use anygemm_core::internal::packing::{CHUNK, Packing, Shift, Values};
use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::source::list;

use super::code::{Code, cpp};
use super::values;

pub fn kernel(code: &Code, policy: &Policy) {
    let staging = policy.smem.staging.expect("the vector kernel stages its sums");
    code.constants(&[("SLICES", staging.buffers)]);
    let (slice, offset) = (code.named("slice"), policy.smem.offset_staging());
    code.smem_function("staged(u32 slice, u32 row, u32 k)", &staging.tile, offset, slice);
    code.function(
        "slice_and_column(u32 thread)",
        policy.slice_and_column(code.constant(0), code.named("thread")),
    );
    code.part(include_str!("cpp/slices.h"));
    match policy.types.weights.filter(|_| policy.b.packed_depth == Some(CHUNK)) {
        Some((packing, _)) => by_chunks(code, policy, packing),
        None => code.part(include_str!("cpp/vector.h")),
    }
    code.block("\nDEVICE void run(const Arguments& args)", || {
        code.lines("const Work work = find_work(args);\nif (work.site.exists) multiply_by_vectors(args, work);");
    });
}

fn by_chunks(code: &Code, policy: &Policy, packing: Packing) {
    let (smem, only) = (&policy.smem, code.constant(0));
    // Core gives the totals of A's runs a place where mins may be summed apart.
    let mins_apart = smem.b.rows > 0;
    let scales_sums = mins_apart || matches!(packing.shift, Shift::Middle | Shift::Zero);
    code.constants(&[("RUN", CODE_RUN), ("PACK", smem.a.pack()), ("GROUP", packing.group)]);
    code.flags(&[
        ("SCALES_SUMS", scales_sums),
        ("MINS_APART", mins_apart),
        ("WHOLE_CHUNKS", packing.unit() == CHUNK),
    ]);
    cpp!(code, "typedef {} Staged;", smem.a.dtype);
    code.smem_function("staged_a(u32 row, u32 k)", &smem.a, 0, only);
    code.smem_function("total_of_run(u32 row, u32 k)", &smem.b, smem.offset_b(), only);
    let (one, unit) = (code.constant(1), packing.unit());
    let units = (code.named("k_end") - one).over(unit).plus(1);
    code.function("last_line(u32 k_end)", [units.times(packing.lines(unit)) - one]);
    joined(code, packing);
    factors(code, packing, policy.types.a);
    code.part(include_str!("cpp/chunks.h"));
}

/// `joined`: a word that has a pair of the run at `k` whole. `bit_of`: the bit of each half at which they start.
/// Both read tables, since the compiler would not unroll a chunk's loops round a branch for each run.
fn joined(code: &Code, packing: Packing) {
    let runs = || (0..CHUNK).step_by(CODE_RUN as usize);
    let table = |name: &str, entries: String| cpp!(code, "constexpr u8 {name}[] = {{{entries}}};");
    let widest = packing.fields().next().expect("a code has bits");
    code.block("\nDEVICE u32 bit_of(u32 k)", || {
        let bit = |k| if packing.needs_joins() { packing.joins(k).1 } else { widest.place(k)[2] };
        table("BITS", list(runs().map(|k| bit(k).to_string())));
        code.lines("return BITS[k / RUN];");
    });
    code.block("\nDEVICE u32 joined(const Lines& lines, u32 pair, u32 k)", || {
        if !packing.needs_joins() {
            return code.lines("return lines[code_place(0, k)[0]][pair];");
        }
        let field = |(index, Join { mask, .. })| {
            let joins = runs().filter_map(|k| packing.joins(k).0.nth(index));
            let shifts =
                |sign: i32| list(joins.clone().map(|it| (sign * it.up).max(0).to_string()));
            table(&format!("UP{index}"), shifts(1));
            table(&format!("DOWN{index}"), shifts(-1));
            let word = format!("lines[code_place({index}, k)[0]][pair]");
            (format!("{word} << UP{index}[k / RUN] >> DOWN{index}[k / RUN]"), mask)
        };
        let word = values::join(packing.joins(0).0.enumerate().map(field));
        // Several pairs share the word, but the compiler would join each one's fields anew.
        cpp!(code, "return opaque({word});");
    });
}

/// `factors_of`: what A is multiplied by, which is a pair's values over `worth_at` their k. Codes without a
/// zero, and E4M3 floats, need only be put in an f16's place to be their value over a power of two. The sum of
/// their products is then scaled instead. That is exact beside an f16 A, whose products can't underflow in f32.
fn factors(code: &Code, packing: Packing, a: DType) {
    let (factors, unit) = match (a, packing.values, packing.shift) {
        (DType::F16, Values::Whole, Shift::Min) => {
            ("small_pair(word, bit)", "small_worth(bit_of(k))")
        }
        (DType::F16, Values::Fp8, _) => ("small_fp8_pair(word, bit)", "FP8_WORTH"),
        _ => ("values_of(word, bit, group)", "1"),
    };
    cpp!(code, "\nDEVICE auto factors_of(u32 word, u32 bit, Group group) {{ return {factors}; }}");
    cpp!(code, "DEVICE f32 worth_at(u32 k) {{ return {unit}; }}");
}
