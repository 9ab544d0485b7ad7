//! How long a pass takes on an NVIDIA card.

use crate::internal::instruction::Family;
use crate::internal::plan::{Kernel, Pass, Task, Tiled};
use crate::internal::policy::Policy;
use crate::internal::target::{Sm, Target};

pub(super) fn microseconds(_: Sm, target: &Target, pass: &Pass<Kernel>) -> f64 {
    match (&pass.kernel, &pass.task) {
        (Kernel::Product(policy), Task::Multiply(tiled)) => product(target, policy, tiled),
        _ => 2.0 + f64::from(pass.blocks) * 0.006,
    }
}

fn product(target: &Target, policy: &Policy, tiled: &Tiled) -> f64 {
    let (tile, size) = (policy.tile, f64::from(policy.instruction.a.size()));
    let rate = match policy.instruction.family {
        Family::MmaSync => 4000.0 / size,
        Family::Wgmma => 8192.0 / size,
        _ => 100.0,
    };
    let rows = f64::from(tile.m / policy.cluster[1] + tile.n / policy.cluster[0]);
    let load = rows * f64::from(tile.k) * size / 24.0;
    let step = (tile.volume() / rate).max(load) + 0.1 * load;
    let (partition, units) = (tiled.partition, target.units / policy.cluster_size());
    let whole = f64::from(partition.whole.div_ceil(units)) * f64::from(partition.k_tiles + 2);
    let tail = if partition.tail() > 0 {
        partition.workers.div_ceil(units) * (partition.share + 4)
    } else {
        0
    };
    2.0 + (whole + f64::from(tail)) * step / 1700.0
}
