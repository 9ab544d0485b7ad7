//! A consumer that sums each group of k from zero, and scales that: of bare codes, or of a quantised A.

use std::ops::Range;

use anygemm_core::internal::packing::{CHUNK, Shift};
use anygemm_core::internal::specialised::Specialised;
use anygemm_core::internal::staged::StagedScales;

use super::consumer::{Consumer, Left, runs};
use super::fragments::Weights;
use super::scales;
use super::wgmma::Wgmma;
use crate::kernels::entries::{Entries, Terms, promote};
use crate::kernels::weights::Group;
use crate::ptx::{Type, Value};

/// Multiplies the bare codes of the current stage, which are exact. Mins are a second product, of their lower level.
pub(super) fn sum_codes<'k>(consumer: &Consumer<'_, 'k>, weights: Weights<'k>) {
    let (policy, packing) = (consumer.block.policy, weights.packing);
    let (chunk, dtype) = (weights.read(consumer.ring.stage * policy.smem.size_a()), policy.types.a);
    // The terms of so much k fit in registers.
    let depth = Specialised::scaled_depth(packing.group);
    for first in (0..CHUNK).step_by(depth as usize) {
        let (mut products, mut scaled) = (Vec::new(), Vec::new());
        // Sums each `run` of k apart, to be multiplied by a `scale`.
        let mut add = |run: u32, scale: fn(&Group<'k>) -> Value<'k>, a: &dyn Fn(u32) -> String| {
            for start in (first..first + depth).step_by(run as usize) {
                let terms = sum_apart(consumer, start..start + run, a, |it| products.push(it));
                scaled.push((terms, chunk.groups(start).each_ref().map(scale)));
            }
        };
        add(packing.group, Group::scale, &|k| {
            chunk.fragment(k, |group, codes| group.unscaled_pair(codes, dtype))
        });
        if packing.shift == Shift::Min {
            add(depth, Group::min_scale, &|k| chunk.fragment(k, |group, _| group.min_pair(dtype)));
        }
        consumer.start(&products);
        consumer.wait(first + depth == CHUNK);
        for (terms, scales) in scaled {
            for (index, (sum, term)) in consumer.sums[0].iter().zip(terms).enumerate() {
                sum.accumulate(term, scales[index / 2 % 2]);
            }
        }
    }
}

/// Multiplies the bytes of a quantised A in the current stage. The thread's sums are those from `in_tile` on.
pub(super) fn sum_bytes<'k>(consumer: &Consumer<'_, 'k>, in_tile: [Value<'k>; 2]) {
    let (block, stage, sums) = (consumer.block, consumer.ring.stage, runs(0, &consumer.sums[0]));
    let (policy, types) = (block.policy, &block.policy.types);
    let (dtype, group) = (types.a, types.quantised.expect("A is quantised").group);
    let (chunk, a): (_, Box<dyn Fn(u32) -> String>) = match consumer.a {
        Left::Quantised(weights) => {
            let chunk = weights.read(stage * policy.smem.size_a());
            (Some(chunk.clone()), Box::new(move |k| chunk.bytes(k, types)))
        }
        Left::Shared(a) => (None, Box::new(move |k| a.in_stage(stage).at(0, k).to_string())),
        Left::Sparse(_) => unreachable!("no A is quantised beside sparse weights"),
    };
    let entries = StagedScales::of(types, policy.tile).map(|staged| {
        let of_other_pair = consumer.pair * (CHUNK / group * staged.group_bytes() / staged.bytes());
        (staged, scales::address(block, staged, stage, types.rows_axis(), of_other_pair))
    });
    let kind = if dtype.is_integer() { Terms::Integers } else { Terms::Floats };
    let depth = Specialised::scaled_depth(group);
    for first in (0..CHUNK).step_by(depth as usize) {
        let (starts, mut products) = ((first..first + depth).step_by(group as usize), Vec::new());
        // A slice of weights is multiplied while the next is decoded.
        let mut start = |product| match chunk {
            Some(_) => {
                consumer.start(&[product]);
                block.ptx.keep_order();
            }
            None => products.push(product),
        };
        let terms: Vec<_> =
            starts.clone().map(|k| sum_apart(consumer, k..k + group, &a, &mut start)).collect();
        if !products.is_empty() {
            consumer.start(&products);
        }
        // The products hide these reads, and the decoding of the weights' scales.
        let read = |k: u32| {
            let of_a = entries.map(|(staged, first)| {
                Entries::read(staged, first.plus(k / group * staged.group_bytes()), in_tile, &sums)
            });
            let of_weights = chunk.as_ref().map(|it| it.groups(k).map(|it| it.of_bytes(dtype)));
            (of_a, of_weights)
        };
        let scales: Vec<_> = starts.map(read).collect();
        consumer.wait(first + depth == CHUNK);
        for (terms, (of_a, of_weights)) in terms.iter().zip(scales) {
            let of_row = |row| of_weights.map(|columns| columns[usize::from(row > 0)]);
            promote([&sums, &runs(0, terms)], kind, of_a.as_ref(), of_row);
        }
    }
}

/// Hands on the products that sum a `run` of k from zero, with operands from `a`, and gives the registers of that sum.
fn sum_apart<'k>(
    consumer: &Consumer<'_, 'k>,
    run: Range<u32>,
    a: &dyn Fn(u32) -> String,
    take: impl FnMut(Wgmma<'k>),
) -> Vec<Value<'k>> {
    let (ptx, instruction) = (consumer.block.ptx, consumer.block.policy.instruction);
    let terms = ptx.registers(Type::of(instruction.accumulator), consumer.sums[0].len() as u32);
    let product = |k| {
        let keep = ptx.constant(Type::Pred, (k > run.start).into());
        Wgmma { sums: terms.clone(), a: a(k), metadata: None, k, keep }
    };
    run.clone().step_by(instruction.shape.k as usize).map(product).for_each(take);
    terms
}
