//! The kernels that stream B past a few rows of A.

use anygemm_core::DType;
use anygemm_core::internal::decode::Join;
use anygemm_core::internal::index::Int;
use anygemm_core::internal::lanes::CODE_RUN;
use anygemm_core::internal::packing::{CHUNK, Packing, Shift, Values};
use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::source::list;

use super::code::{Code, cpp};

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
    code.constants(&[
        ("RUN", CODE_RUN),
        ("PACK", smem.a.pack()),
        ("GROUP", packing.group),
        ("CODE_BITS", packing.bits),
    ]);
    code.flags(&[("SCALES_SUMS", scales_sums), ("MINS_APART", mins_apart)]);
    cpp!(code, "typedef {} Staged;", smem.a.dtype);
    code.smem_function("staged_a(u32 row, u32 k)", &smem.a, 0, only);
    code.smem_function("total_of_run(u32 row, u32 k)", &smem.b, smem.offset_b(), only);
    let (one, unit) = (code.constant(1), packing.unit());
    let units = (code.named("k_end") - one).over(unit).plus(1);
    code.function("last_line(u32 k_end)", [units.times(packing.lines(unit)) - one]);
    code.part(include_str!("cpp/pairs.h"));
    joined(code, packing);
    values(code, packing, policy.types.a);
    code.part(include_str!("cpp/chunks.h"));
}

/// `joined`: a word that has a pair of the run at `k` whole, and the bit of each half at which they start.
fn joined(code: &Code, packing: Packing) {
    let field = |Join { line, up, mask }| {
        let shift = if up < 0 { ">>" } else { "<<" };
        format!("(lines[{line}][pair] {shift} {} & {mask:#x}u)", up.unsigned_abs())
    };
    code.block("\nDEVICE Pair joined(const Lines& lines, u32 pair, u32 k)", || {
        for k in (0..CHUNK).step_by(CODE_RUN as usize) {
            let (word, bit) = if packing.needs_joins() {
                let (joins, bit) = packing.joins(k);
                // Several pairs share the word, but the compiler would join each one's fields anew.
                (format!("opaque({})", joins.map(field).collect::<Vec<_>>().join(" | ")), bit)
            } else {
                let [line, _, bit] = packing.fields().next().expect("a code has bits").place(k);
                (format!("lines[{line}][pair]"), bit)
            };
            cpp!(code, "if (k == {k}) return {{{word}, {bit}}};");
        }
        code.lines("__builtin_unreachable();");
    });
}

/// `values_of`: what a pair of codes means, less any zero that is a whole number. Where `weight_of` is to
/// take it, nothing is subtracted, since those formats have no such zero.
fn values(code: &Code, packing: Packing, a: DType) {
    code.block("\nDEVICE auto values_of(const Lines& lines, u32 pair, u32 k, Group group)", || {
        code.lines("const auto [word, bit] = joined(lines, pair, k).at;");
        match packing.values {
            Values::Whole => {
                let own = if packing.shift == Shift::Zero { " + f16(group.offset)" } else { "" };
                cpp!(code, "return whole_pair(word, bit, f16({}){own});", packing.middle());
            }
            // Only beside a 16-bit A may a table be rounded.
            Values::Table(table) if table.whole_bits().is_some() || a.size() == 2 => {
                let bytes = |words: &[u32; 4]| match words {
                    [0, 0, 0, 0] => "0".into(),
                    _ => format!("look_up_four(word >> bit % 8, {})", list(words.map(|it| format!("{it:#x}u")))),
                };
                cpp!(code, "return table_pair({}, bit);", list(table.byte_tables(DType::F16).iter().map(bytes)));
            }
            Values::Fp8 => code.lines("return fp8_pair(word >> bit);"),
            Values::Table(_) => code.lines(
                "const u32 mask = (1 << CODE_BITS) - 1;
                return Array<f32, 2>{value_of(word >> bit & mask), value_of(word >> (bit + 16) & mask)};",
            ),
        }
    });
}
