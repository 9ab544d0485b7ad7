//! Finding a tile: which product it belongs to, and where in D it starts.

use std::collections::BTreeMap;

use anygemm_core::internal::batch::{Batching, GroupWalk, Groups, Routing, divide};
use anygemm_core::internal::index::{Axis, Int};
use anygemm_core::internal::share::within_side;
use anygemm_core::internal::tabulate::ENTRY_WORDS;

use super::global::Matrix;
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

    /// The place of a row of a tile of A, which is operand 0, or of B. Beside UP, the odd rows are UP's.
    pub fn at_row(&self, operand: usize, row: Value<'k>) -> Self {
        self.in_granules(operand, row, 1)
    }

    /// The same, where each side has a `granule` of rows in turn.
    pub fn in_granules(&self, operand: usize, row: Value<'k>, granule: u32) -> Self {
        let (sides, mut site) = (self.job.types.sides(operand), *self);
        site.origin[operand] = site.origin[operand] + within_side(row, sides, granule);
        Self { job: site.job.of_side(row / granule % sides), ..site }
    }

    /// Gives the address of each of these `places` from here in a matrix that has D's rows, and whether it is inside.
    /// Sorted pairs find their rows through the order, which this loads.
    pub fn locate<P: IntoIterator<Item = [u32; 2]>>(
        &self,
        matrix: Matrix<'k>,
        places: P,
    ) -> impl Fn([u32; 2]) -> (Address<'k>, Value<'k>) + use<'k, P> {
        let (Self { job, mut origin }, inside) = (*self, matrix.from(self.origin));
        let (axis, mut lines) = (job.types.rows_axis() as usize, BTreeMap::new());
        if job.types.scatters() {
            let order = job.table(job.groups().table_words + origin[axis]);
            origin[axis] = job.ptx.u32(0);
            for nth in places.into_iter().map(|at| at[axis]) {
                let pair = || order.plus(4 * nth).load_words(1, inside.extents[axis].gt(nth))[0];
                lines.entry(nth).or_insert_with(pair);
            }
        }
        move |at| {
            let Some(pair) = lines.get(&at[axis]) else { return (inside.at(at), inside.has(at)) };
            let (mut along, first) = (at, matrix.from(origin));
            along[axis] = 0;
            let line =
                Matrix { address: first.address + pair.wide() * first.strides[axis], ..first };
            (line.at(along), inside.has(at))
        }
    }
}

/// The tiles of a launch, which a thread visits in rising order.
pub struct Tiles<'k> {
    job: Job<'k>,
    /// The rows and columns of each.
    tile: [u32; 2],
    /// The groups, the variables of the walk along them, and the axis that they share out.
    groups: Option<(Groups<Value<'k>>, GroupWalk<Value<'k>>, Axis)>,
    /// Where each tile has one pair, variables: the pair's slot, and its route.
    pair: Option<[Value<'k>; 2]>,
}

impl<'k> Tiles<'k> {
    pub fn new(job: &Job<'k>, tile: [u32; 2]) -> Self {
        let Batching::Grouped(along) = job.types.batching else {
            return Self { job: *job, tile, groups: None, pair: None };
        };
        let (ptx, groups) = (job.ptx, job.groups());
        // The kernel before this one is likely the one that wrote the offsets.
        ptx.wait_for_previous_kernel();
        let first = if job.types.routing.is_some() { ptx.u32(0) } else { offset(job, ptx.u32(0)) };
        let walk = groups.start(first).map(|value| ptx.variable(value));
        let has_pairs = matches!(job.types.routing, Some(Routing::Pairs(_)));
        let pair = has_pairs.then(|| [(); 2].map(|()| ptx.register(Type::U32)));
        Self { job: *job, tile, groups: Some((groups, walk, along)), pair }
    }

    /// Goes on to the tile at `index`, and says whether there is one. Groups may have fewer tiles than
    /// the launch has room for.
    pub fn seek(&self, index: Value<'k>) -> Value<'k> {
        let job @ Job { ptx, order, .. } = self.job;
        let Some((groups, walk, along)) = self.groups else { return ptx.always() };
        let (rows, across) = match along {
            Axis::M => (self.tile[0], order.tiles_n),
            _ => (self.tile[1], order.tiles_m),
        };
        let assign = |next: GroupWalk<Value<'k>>| {
            walk.values().zip(next.values()).for_each(|(it, value)| it.set(value))
        };
        let recall = || {
            let entry =
                job.table(index / across * ENTRY_WORDS).load_words(ENTRY_WORDS, ptx.always());
            assign(groups.recall(std::array::from_fn(|it| entry[it]), index, across));
        };
        let walk_on = || {
            ptx.repeat(|exit| {
                exit.leave_if(index.lt(walk.end_tile) | walk.read.eq(groups.end));
                let now = walk.map(Value::get);
                assign(groups.advance(now, offset(&job, now.read + 1), rows, across));
            })
        };
        match self.pair {
            Some([slot, route]) => {
                let [row, nth] = groups.pair(index, across);
                slot.set(nth);
                route.set(job.index([row, nth], ptx.always()));
                assign(groups.alone(row, route.get(), index, across));
            }
            None if job.types.scatters() => recall(),
            None => ptx.either(groups.table_words.gt(0), recall, walk_on),
        }
        index.lt(walk.end_tile)
    }

    /// The address of the table's entry for the tile at `index`, or for the last tile.
    fn entry(&self, index: Value<'k>) -> Address<'k> {
        let (order, words) = (self.job.order, self.job.groups().table_words);
        let across =
            if self.job.types.rows_axis() == Axis::M { order.tiles_n } else { order.tiles_m };
        self.job.table((index / across * ENTRY_WORDS).at_most(words - ENTRY_WORDS))
    }

    /// Asks for any such entry to be brought into the L1 cache. A ring of short k tiles doesn't cover a miss.
    pub fn prefetch_entry(&self, index: Value<'k>) {
        if self.groups.is_some() {
            self.job.ptx.when(self.job.groups().table_words.gt(0), || self.entry(index).prefetch());
        }
    }

    /// The same for the first of that tile's group in the order, by a whole wave.
    pub fn prefetch_order(&self, index: Value<'k>) {
        const WORDS_PER_LINE: u32 = 32;
        let (job, entry) =
            (self.job, self.entry(index).load_words(ENTRY_WORDS, self.job.ptx.always()));
        let row = entry[1] + job.ptx.lane() * WORDS_PER_LINE;
        let is_own = row.lt(entry[2] + WORDS_PER_LINE) & entry[2].gt(0);
        job.ptx.when(is_own, || {
            job.table(job.groups().table_words + row.at_most(entry[2] - 1)).prefetch()
        });
    }

    /// The job of the tile that was sought, as far as that says whether it is void.
    pub fn job(&self) -> Job<'k> {
        let mut job = self.job;
        self.pair.iter().for_each(|[_, route]| job.is_void = route.ge(job.groups().all));
        job
    }

    /// Where the tile at `index` starts. It must have been sought.
    pub fn site(&self, index: Value<'k>) -> Site<'k> {
        let (job, tile) = (self.job(), self.tile);
        if let Some((groups, walk, along)) = self.groups {
            let walk = walk.map(Value::get);
            let [outer, inner] = groups.place(&walk);
            let job = job
                .in_batch([self.pair.map_or(outer, |[slot, _]| slot.get()), inner])
                .ending(along, walk.rows[1]);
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
    job.index([job.ptx.u32(0), index], job.ptx.always())
}
