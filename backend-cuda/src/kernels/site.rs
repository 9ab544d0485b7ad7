//! Finding a tile: which product it belongs to, and where in D it starts.

use anygemm_core::internal::batch::{Batching, GroupWalk, Groups, divide};
use anygemm_core::internal::index::Axis;

use super::job::Job;
use crate::ptx::{Address, Type, Value};

/// A place in D.
#[derive(Clone, Copy)]
pub struct Site<'k> {
    /// The product that it is in.
    pub job: Job<'k>,
    pub origin: [Value<'k>; 2],
}

impl<'k> Site<'k> {
    /// Variables that can hold any site in `job`.
    pub fn variable(job: &Job<'k>) -> Self {
        Self { job: job.variable(), origin: [(); 2].map(|()| job.ptx.register(Type::U32)) }
    }

    pub fn set(&self, site: &Self) {
        self.job.set(&site.job);
        self.origin.iter().zip(site.origin).for_each(|(variable, value)| variable.set(value));
    }

    /// The place some rows and columns further on.
    pub fn plus(&self, [rows, cols]: [Value<'k>; 2]) -> Self {
        Self { origin: [self.origin[0] + rows, self.origin[1] + cols], ..*self }
    }
}

/// The tiles of a launch, which a thread visits in rising order.
pub struct Tiles<'k> {
    job: Job<'k>,
    /// The rows and columns of each.
    tile: [u32; 2],
    /// The groups, the variables of the walk along them, and the axis that they share out.
    groups: Option<(Groups<Value<'k>>, GroupWalk<Value<'k>>, Axis)>,
}

impl<'k> Tiles<'k> {
    pub fn new(job: &Job<'k>, tile: [u32; 2]) -> Self {
        let Batching::Grouped(along) = job.types.batching else {
            return Self { job: *job, tile, groups: None };
        };
        let (ptx, groups) = (job.ptx, job.groups());
        // The kernel before this one is likely the one that wrote the offsets.
        ptx.wait_for_previous_kernel();
        let walk = groups.start(offset(job, ptx.u32(0))).map(|value| ptx.variable(value));
        Self { job: *job, tile, groups: Some((groups, walk, along)) }
    }

    /// Goes on to the tile at `index`, and says whether there is one. Groups may have fewer tiles than
    /// the launch has room for.
    pub fn seek(&self, index: Value<'k>) -> Value<'k> {
        let Job { ptx, order, .. } = self.job;
        let Some((groups, walk, along)) = self.groups else { return ptx.always() };
        let (rows, across) = match along {
            Axis::M => (self.tile[0], order.tiles_n),
            _ => (self.tile[1], order.tiles_m),
        };
        ptx.repeat(|exit| {
            exit.leave_if(index.lt(walk.end_tile) | walk.read.eq(groups.end));
            let now = walk.map(Value::get);
            let next = groups.advance(now, offset(&self.job, now.read + 1), rows, across);
            walk.values().zip(next.values()).for_each(|(variable, value)| variable.set(value));
        });
        index.lt(walk.end_tile)
    }

    /// Where the tile at `index` starts. It must have been sought.
    pub fn site(&self, index: Value<'k>) -> Site<'k> {
        let (job, tile) = (self.job, self.tile);
        if let Some((groups, walk, along)) = self.groups {
            let walk = walk.map(Value::get);
            let job = job.in_batch(groups.place(&walk)).ending(along, walk.rows[1]);
            return Site { job, origin: walk.origin(job.order, along, tile, index) };
        }
        let (job, index) = if job.types.batching == Batching::Strided {
            let [batch, index] = job.order.in_batch(index);
            (job.in_batch(divide(batch, job.inner_batches())), index)
        } else {
            (job, index)
        };
        let [row, col] = job.order.position(index);
        Site { job, origin: [row * tile[0], col * tile[1]] }
    }

    /// The site of a block's only tile. If there is no such tile, the kernel ends here.
    pub fn only(job: &Job<'k>, tile: [u32; 2], index: Value<'k>) -> Site<'k> {
        let tiles = Self::new(job, tile);
        job.ptx.emit_if(!tiles.seek(index), "ret");
        tiles.site(index)
    }
}

fn offset<'k>(job: &Job<'k>, index: Value<'k>) -> Value<'k> {
    let offsets = job.offsets();
    let address = Address::global(offsets.address + index.wide() * offsets.strides[1]);
    address.load(Type::U32, 4, job.ptx.always())[0].get()
}
