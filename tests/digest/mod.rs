//! A digest of many kernels' sources, which each emitter's tests store for its covering set. Its
//! diff shows which kinds of kernel a change has altered, and so must be verified on a GPU again.

use std::collections::{BTreeMap, HashSet};
use std::hash::BuildHasher;

use anygemm_core::internal::narrow::{Narrow, Part};
use anygemm_core::internal::plan::{Kernel, Plan};
use anygemm_core::internal::policy::{Mainloop, Policy};
use anygemm_core::internal::select;
use anygemm_core::internal::target::Target;
use anygemm_core::{Activation, DType, Layout, PlanOptions, Problem, Split, WeightFormat};

/// A line for each kind of kernel, with their count and a hash that doesn't depend on their order.
pub fn of(
    name: &str,
    target: &Target,
    kernels: impl IntoIterator<Item = Kernel>,
    emit: impl Fn(&Target, &Kernel) -> String,
) -> String {
    let mut kinds = BTreeMap::<String, (u32, u64)>::new();
    for kernel in kernels {
        let kind = match kernel {
            Kernel::Repack(_) => "repack".into(),
            Kernel::Narrow(_) => "narrow".into(),
            Kernel::Quantise(_) => "quantise".into(),
            Kernel::Tabulate(_) => "tabulate".into(),
            Kernel::Reduce(_) => "reduce".into(),
            Kernel::Product(Policy { mainloop: Mainloop::Rows(_), .. }) => "rows".into(),
            Kernel::Product(it) => {
                let weights = it.types.weights.map_or("", |_| ", weights");
                let bytes = it.types.quantised.map_or("", |_| ", bytes");
                format!("{} {}{weights}{bytes}", it.schedule, it.instruction.short_name())
            }
        };
        let (count, hash) = kinds.entry(kind).or_default();
        *count += 1;
        *hash = hash.wrapping_add(rustc_hash::FxBuildHasher.hash_one(emit(target, &kernel)));
    }
    let line = |(kind, (count, hash))| format!("{name:8} {kind:32} {count:3} {hash:016x}\n");
    kinds.into_iter().map(line).collect()
}

/// The passes that round an input: each pair of types, both ways through a matrix, alone and in a batch.
pub fn narrowing() -> [Kernel; 3] {
    use DType::{Bf16, F16, F32};
    [(F32, F16, false, false), (F32, Bf16, true, true), (Bf16, F16, true, false)].map(
        |(from, to, transposes, batched)| {
            let is_split = (from, to) == (F32, F16);
            let parts: &[_] =
                if is_split { &[Part::Low, Part::FiniteHigh, Part::High] } else { &[Part::Whole] };
            Kernel::Narrow(Narrow { from, to, transposes, batched, parts })
        },
    )
}

/// Every `step`th kernel of a gated product and of a layer of experts, with the passes around it.
pub fn layers(target: &Target, step: usize) -> Vec<Kernel> {
    let [rows, size, experts, top] = [256, 1024, 8, 2];
    let a = |rows| Layout::row_major(DType::F16, rows, size);
    let routes = |dtype| Layout::row_major(dtype, rows, top);
    let gated = |it: Problem| it.with_up(it.b())?.with_activation(Activation::Silu);
    let weights = [
        Layout::col_major(DType::F16, size, size),
        Layout::weights(WeightFormat::Q4_K, size, size),
    ];
    let problems = weights.into_iter().flat_map(|b| {
        let stack = b.batched(experts, 1 << 24);
        [
            Problem::new(a(rows), b, a(rows)).and_then(gated),
            Problem::routed(a(rows), stack, a(rows * top), routes(DType::I32)).and_then(gated),
            Problem::routed_sum(
                a(rows * top),
                stack,
                a(rows),
                routes(DType::I64),
                routes(DType::F32),
            ),
        ]
    });
    let across = Problem::new(a(rows), a(size), a(rows)).and_then(gated);
    let mut kernels = Vec::new();
    for (nth, problem) in problems.chain([across]).map(Result::unwrap).enumerate() {
        let policies = select::kernels(target, &problem).unwrap();
        for policy in policies.iter().skip(nth % step).step_by(step) {
            let options = PlanOptions::new().kernel(policy.name()).split(Split::None);
            kernels.extend_from_slice(Plan::exact(target, &problem, &options).unwrap().kernels());
        }
    }
    let mut seen = HashSet::new();
    kernels.retain(|it| seen.insert(*it));
    kernels
}
