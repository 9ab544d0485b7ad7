//! What a thread of the `vector` kernel multiplies in one turn.

use std::collections::BTreeMap;
use std::ops::Range;

use anygemm_core::DType;
use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::share::RUN;

use crate::code::{Code, list, wgsl};
use crate::dots::{self, Line};
use crate::input::{Input, Unscaled};
use crate::threads::Sums;

/// The products of a thread's part of B with what it holds of A, which starts at the part's k `first`.
pub(crate) struct Products<'p, 'a> {
    pub code: &'a Code,
    pub policy: &'p Policy,
    pub a: &'p dyn Input<'a>,
    pub b: &'p dyn Input<'a>,
    pub first: u32,
}

impl Products<'_, '_> {
    pub fn add(&self, sums: &Sums, ks: Range<u32>) {
        if let Some(quantised) = self.policy.types.quantised {
            let starts = ks.step_by(quantised.group as usize);
            return starts.for_each(|k| {
                self.code.block("", || self.add_bytes(sums, k..k + quantised.group))
            });
        }
        let Some(groups) = self.b.unscaled() else { return self.add_factors(sums, ks) };
        let depth = groups.depth().min(ks.len() as u32);
        for first in ks.step_by(depth as usize) {
            self.code.block("", || self.add_group(sums, groups, first..first + depth));
        }
    }

    fn a(&self, row: u32, k: u32) -> String {
        self.a.factor(0, [row, k - self.first], self.policy.instruction.a)
    }

    fn add_factors(&self, sums: &Sums, ks: Range<u32>) {
        let (policy, run) = (self.policy, [RUN, self.policy.factor_depth()]);
        for k in ks.step_by(run[1] as usize) {
            for col in (0..policy.thread_tile()[1]).step_by(RUN as usize) {
                wgsl!(
                    self.code,
                    "let cols{k}_{col} = {};",
                    self.b.run(0, [col, k], run, policy.instruction.a)
                );
            }
            sums.add(|row| self.a(row, k), |col| format!("cols{k}_{col}"));
        }
    }

    fn add_bytes(&self, sums: &Sums, group: Range<u32>) {
        let line = |input: &dyn Input, row, first: u32| Line {
            words: group
                .clone()
                .step_by(RUN as usize)
                .map(|k| input.factor(0, [row, k - first], DType::I8))
                .collect(),
            entries: input.entries(0, [row, group.start - first]),
        };
        let columns: Vec<_> =
            (0..self.policy.thread_tile()[1]).map(|col| line(self.b, col, 0)).collect();
        dots::add_group(self.code, self.policy, sums, &columns, |row| {
            line(self.a, row, self.first)
        });
    }

    /// Sums a group's products from zero, and scales that. Its min meets the sum of A.
    fn add_group(&self, sums: &Sums, groups: &dyn Unscaled, ks: Range<u32>) {
        let (code, terms) = (self.code, Sums::named(self.code, self.policy, "term"));
        for row in (0..self.policy.thread_tile()[0]).filter(|_| groups.has_mins()) {
            self.sum_a(&terms, groups, row, ks.clone());
        }
        self.add_factors(&terms, ks.clone());
        for at @ [row, col] in sums.runs() {
            let of_groups = |part| {
                list(
                    (col..col + RUN).map(|col| format!("{}.{part}", groups.group([col, ks.start]))),
                )
            };
            let sum = sums.name(at);
            wgsl!(code, "{sum} = fma({}, vec4({}), {sum});", terms.name(at), of_groups('x'));
            if groups.has_mins() {
                wgsl!(code, "{sum} = fma(vec4(row{row}), vec4({}), {sum});", of_groups('y'));
            }
        }
    }

    /// Names the sum of a row of A over a group, and starts that row's `terms` at what cancels the biases.
    fn sum_a(&self, terms: &Sums, groups: &dyn Unscaled, row: u32, ks: Range<u32>) {
        let (code, mut by_bias) = (self.code, BTreeMap::<u32, Vec<String>>::new());
        ks.for_each(|k| by_bias.entry(groups.bias(k)).or_default().push(self.a(row, k)));
        let name = |bias: &u32| format!("row{row}_at{bias}");
        by_bias
            .iter()
            .for_each(|(bias, each)| wgsl!(code, "let {} = {};", name(bias), each.join(" + ")));
        wgsl!(code, "let row{row} = {};", by_bias.keys().map(name).collect::<Vec<_>>().join(" + "));
        let biased = by_bias.keys().filter(|&&bias| bias > 0);
        let excess: Vec<_> = biased.map(|bias| format!("{} * -{bias}.0", name(bias))).collect();
        for at in terms.runs().filter(|at| at[0] == row && !excess.is_empty()) {
            wgsl!(code, "{} = vec4({});", terms.name(at), excess.join(" + "));
        }
    }
}
