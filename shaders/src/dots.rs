//! The tiled kernel for a quantised A. Each thread sums a group's bytes as integers, and scales that into its floats.

use anygemm_core::DType;
use anygemm_core::internal::dots::{self, SLICE};
use anygemm_core::internal::index::Int;
use anygemm_core::internal::pipeline::Pipeline;
use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::share::{RUN, TileCopy};
use anygemm_core::internal::smem::VECTOR_BYTES;
use anygemm_core::internal::target::Target;

use crate::code::{Code, Index, component, list, on_lines, wgsl};
use crate::input::Input;
use crate::threads::Sums;
use crate::tiled::{self, Multiplier, Staged};
use crate::work::Work;

const STAGES: [&str; 2] = ["tile_a", "tile_b"];

pub(crate) fn kernel(code: &Code, target: &Target, policy: &Policy, pipeline: &Pipeline) {
    tiled::declare_product(code, target, policy);
    for (operand, name) in STAGES.into_iter().enumerate() {
        let vectors = policy.input(operand).stage.size() / VECTOR_BYTES;
        wgsl!(code, "var<workgroup> {name}: array<vec4<u32>, {vectors}>;");
    }
    let pairs = policy.smem.metadata.map_or(0, |it| it.size() / it.vector_bytes);
    wgsl!(code, "var<workgroup> entries: array<vec2<f32>, {pairs}>;");
    Work::entry_point(code, policy, &[], |work| {
        code.lines("\n// What this thread sums.");
        let [row, col] = policy.thread_origin(code.named("thread"));
        let origin = [row.bind("row"), col.bind("col")];
        let tile = ThreadTile { code, policy, origin, sums: Sums::new(code, policy) };
        tiled::mainloop(code, policy, pipeline, &work, &tile);
        tile.sums.store(policy, &work, origin);
    });
}

/// A row of A or a column of B, over one group.
pub(crate) struct Line {
    /// Its bytes, four at a time.
    pub words: Vec<String>,
    /// Its scale, and its sum or its offset. A dense B has none.
    pub entries: Option<String>,
}

/// Adds one group's products to a thread's sums. It asks for each row of A once, just before it is needed.
pub(crate) fn add_group(
    code: &Code,
    policy: &Policy,
    sums: &Sums,
    columns: &[Line],
    row: impl Fn(u32) -> Line,
) {
    let has_offsets = policy.types.weights.is_some_and(|it| it.0.has_offsets());
    for nth in 0..policy.thread_tile()[0] {
        let Line { words, entries } = row(nth);
        let entries = entries.expect("a quantised A has entries");
        for (first, run) in (0..).step_by(RUN as usize).zip(columns.chunks(RUN as usize)) {
            let dots = run.iter().map(|column| {
                let each =
                    words.iter().zip(&column.words).map(|(a, b)| format!("dot4I8Packed({a}, {b})"));
                each.collect::<Vec<_>>().join(" + ")
            });
            let (sum, term) = (sums.name([nth, first]), format!("term{nth}_{first}"));
            let of_columns = |part| {
                let each = run.iter().map(|it| Some(format!("{}.{part}", it.entries.as_ref()?)));
                each.collect::<Option<Vec<_>>>().map(list)
            };
            wgsl!(code, "let {term} = {entries}.x * vec4<f32>(vec4(\n{}));", on_lines(dots));
            match of_columns('x') {
                Some(scales) => wgsl!(code, "{sum} = fma({term}, vec4({scales}), {sum});"),
                None => wgsl!(code, "{sum} += {term};"),
            }
            if let Some(offsets) = of_columns('y').filter(|_| has_offsets) {
                wgsl!(code, "{sum} = fma(vec4({entries}.y), vec4({offsets}), {sum});");
            }
        }
    }
}

struct ThreadTile<'a> {
    code: &'a Code,
    policy: &'a Policy,
    /// The thread's first row and column in the block's tile.
    origin: [Index<'a>; 2],
    sums: Sums<'a>,
}

impl<'a> ThreadTile<'a> {
    /// Reads the group that starts at `k`, of the thread's `nth` row or column.
    fn read(&self, operand: usize, nth: u32, k: Index<'a>) -> Line {
        let (Self { code, policy, .. }, name) = (self, format!("{}{nth}", ["row", "col"][operand]));
        let (own, further) = (self.origin[operand], policy.spread(operand, nth));
        let mut words = Vec::new();
        for deep in (0..dots::group(&policy.types)).step_by(VECTOR_BYTES as usize) {
            let index =
                policy.vector_at(operand, own, k).plus(policy.vector_at(operand, further, deep));
            wgsl!(code, "let {name}_{deep} = {}[{index}];", STAGES[operand]);
            words.extend((0..RUN).map(|word| format!("{name}_{deep}.{}", component(word))));
        }
        let entries = (operand == 0 || policy.types.weights.is_some()).then(|| {
            wgsl!(
                code,
                "let {name}_entries = entries[{}];",
                policy.entries_at(operand, own, k).plus(further)
            );
            format!("{name}_entries")
        });
        Line { words, entries }
    }
}

impl<'a> Multiplier<'a> for ThreadTile<'a> {
    fn stage(&self, operand: usize, [row, k]: [Index<'a>; 2]) -> Box<dyn Staged<'a> + 'a> {
        let (code, policy, name) = (self.code, self.policy, STAGES[operand]);
        let vector = policy.vector_at(operand, row, k).bind(format!("{name}_vector"));
        let entries = policy.entries_at(operand, row, k).bind(format!("{name}_entries"));
        Box::new(Destination { code, policy, operand, vector, entries })
    }

    /// A whole slice of both operands would fill the registers, so each row is multiplied as it is read.
    fn read_fragments(&self, _: Index<'a>, first_slice: Index<'a>, slice: u32, _: u32) {
        let Self { code, policy, .. } = *self;
        for deep in (0..SLICE).step_by(dots::group(&policy.types) as usize) {
            code.block("", || {
                let k = first_slice.plus(slice).times(SLICE).plus(deep);
                let columns: Vec<_> =
                    (0..policy.thread_tile()[1]).map(|nth| self.read(1, nth, k)).collect();
                add_group(code, policy, &self.sums, &columns, |nth| self.read(0, nth, k));
            });
        }
    }

    fn multiply(&self, _: u32) {}
}

/// Where a thread's first patch of an operand goes.
struct Destination<'a> {
    code: &'a Code,
    policy: &'a Policy,
    operand: usize,
    vector: Index<'a>,
    entries: Index<'a>,
}

impl<'a> Staged<'a> for Destination<'a> {
    fn store(&self, input: &dyn Input<'a>, slot: u32, copy: &TileCopy, _: Index<'a>) {
        let Self { code, policy, operand, .. } = *self;
        for [row, k] in copy.places([1, VECTOR_BYTES]) {
            let words = (k..k + VECTOR_BYTES)
                .step_by(RUN as usize)
                .map(|k| input.factor(slot, [row, k], DType::I8));
            let index = self.vector.plus(policy.vector_at(operand, row, k));
            wgsl!(code, "{}[{index}] = vec4({});", STAGES[operand], list(words));
        }
        for at @ [row, k] in copy.places([1, dots::group(&policy.types)]) {
            let index = self.entries.plus(policy.entries_at(0, row, k));
            input.entries(slot, at).iter().for_each(|it| wgsl!(code, "entries[{index}] = {it};"));
        }
    }
}
