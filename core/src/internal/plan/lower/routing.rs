//! The passes around a grouped or a routed product: the table of its tiles, the sorted copy of A, and the sum of its slots.

use super::{Lowering, Refusal, in_aligned_rows};
use crate::internal::batch::{Groups, Routing};
use crate::internal::index::Axis;
use crate::internal::launch::Slot;
use crate::internal::plan::cut::{Axes, INNER, K, M, OUTER};
use crate::internal::plan::product::{broadcast, flattened};
use crate::internal::plan::{Kernel, Operand, Product, Task};
use crate::internal::policy::Policy;
use crate::internal::rows::Origin;
use crate::internal::tabulate::{ENTRY_WORDS, Tabulate};
use crate::internal::target::{Arch, Class};
use crate::{DType, Layout};

/// Past up to so many groups, a block finds its own sooner than a pass would.
const MOST_WALKED: u32 = 40;
/// Software Vulkan ends a thread after 2¹⁶ turns of its loops, of which its mainloop may need half.
const MOST_TURNS: u32 = 1 << 15;
/// A kernel that gathers counts A's vectors in 32 bits. A repacked A may be larger than the original.
const MOST_GATHERED_BYTES: u64 = 1 << 31;

impl Lowering<'_> {
    /// Gives a kernel what it finds its groups by, in the place of the offsets.
    pub(super) fn find_groups(
        &mut self,
        product: &mut Product,
        policy: &Policy,
    ) -> Result<(), Refusal> {
        let Some((groups, along)) = product.groups else { return Ok(()) };
        let tile_rows = policy.cluster_tile().along(along);
        if let Some(routes) = product.extras.set(Slot::Routes, None) {
            product.extras.set(Slot::Offsets, Some(routes));
        }
        match product.routing {
            Some(Routing::Pairs(_)) => Ok(()),
            Some(Routing::Sorted) => {
                let upright =
                    self.sort(product.oriented(self.choice.swapped), tile_rows, policy.gathers())?;
                *product = upright.oriented(self.choice.swapped);
                Ok(())
            }
            None if self.steps_to_a_tile(product, policy, &groups) <= MOST_WALKED => Ok(()),
            // Without room for the table, each block walks along the offsets.
            None => self
                .tabulate(product, tile_rows)
                .or_else(|refusal| if self.may_walk(product) { Ok(()) } else { Err(refusal) }),
        }
    }

    /// The groups that a block walks past for each of its tiles. A persistent one goes on from its last, which only the
    /// streaming of weights past a few rows hides. Every piece counts all the groups, since a plan learns its kernels
    /// from the first piece alone.
    fn steps_to_a_tile(&self, product: &Product, policy: &Policy, groups: &Groups<u32>) -> u32 {
        const FEW_ROWS: u32 = 16;
        let [busy, rows] = groups.even(product.all_rows);
        let Some(workers) = policy.workers(self.target).filter(|_| rows <= FEW_ROWS) else {
            return groups.all;
        };
        let each = product.tiling(policy.cluster_tile(), workers).0.tiles().max(1);
        groups
            .all
            .min(((u64::from(workers) / each) as u32 + 1).saturating_mul(groups.all.div_ceil(busy)))
    }

    /// Whether blocks can find the product's groups without a table.
    pub(super) fn may_walk(&self, product: &Product) -> bool {
        let is_short =
            |(groups, _): (Groups<u32>, _)| !self.limits_turns() || groups.all <= MOST_TURNS;
        product.routing.is_none() && product.groups.is_some_and(is_short)
    }

    fn limits_turns(&self) -> bool {
        matches!(self.target.arch, Arch::Wgsl(it) if it.class == Class::Software)
    }

    /// Replaces the product's offsets or routes with their table.
    fn tabulate(&mut self, product: &mut Product, tile_rows: u32) -> Result<(), Refusal> {
        let Some((groups, along)) = product.groups else { return Ok(()) };
        let (from, sorts) = (product.extras[Slot::Offsets], product.routing.is_some());
        let table_words = groups.most_tiles(tile_rows) * u64::from(ENTRY_WORDS);
        let words = table_words + if sorts { groups.pairs().into() } else { 0 };
        i32::try_from(words).map_err(|_| Refusal::TooLarge)?;
        let groups = Groups { table_words: table_words as u32, ..groups };
        let threads =
            if sorts { self.target.threads_per_block } else { 0 }.max(Tabulate::LEAST_THREADS);
        let kernel = Tabulate { routes: sorts.then_some(from.layout.dtype()), threads };
        let [rounds, turns] = kernel.steps(&groups);
        if self.limits_turns() && rounds.saturating_mul(turns + 4) > MOST_TURNS {
            return Err(Refusal::TooLarge);
        }
        let to = self.reserve_like(Layout::row_major(DType::I32, 1, words as usize))?;
        let task = || Task::Tabulate { from, to, groups, tile_rows };
        self.push(Kernel::Tabulate(kernel), kernel.blocks(&groups).into(), task)?;
        product.extras.set(Slot::Offsets, Some(to));
        product.groups = Some((groups, along));
        Ok(())
    }

    /// The grouped product of a routed one's sorted pairs. C, D and UP's product keep their rows, which kernels
    /// find through the order. So does A, if the kernel `gathers`.
    fn sort(
        &mut self,
        mut product: Product,
        tile_rows: u32,
        gathers: bool,
    ) -> Result<Product, Refusal> {
        self.tabulate(&mut product, tile_rows)?;
        let Some((groups, along)) = product.groups else { return Ok(product) };
        let (pairs, table) = (groups.pairs() as usize, product.extras[Slot::Offsets]);
        let order = Layout::row_major(DType::I32, pairs, 1);
        let order = Operand {
            layout: order.with_offset(table.layout.offset() + u64::from(groups.table_words)),
            ..table
        };
        let shape = [pairs, product.d.layout.cols()];
        let flat = |it: Operand| Operand { layout: flattened(it.layout), ..it };
        let spread = |it: Operand| Operand { layout: broadcast(it.layout, shape), ..it };

        // Sorting k comes first, while A has the fewest rows and lies outside the workspace.
        let a = match product.unsorted.take() {
            Some([whole, along_k]) => self.copy(flat(whole), Some(along_k), false)?,
            None => product.a,
        };
        product.a = if gathers { flat(a) } else { self.gather(a, order, &groups)? };
        let sharing = (pairs / product.a.layout.rows()) as u32;
        if gathers
            && product.a.layout.span().is_ok_and(|it| it.end - it.start > MOST_GATHERED_BYTES)
        {
            return Err(Refusal::TooLarge);
        }
        (product.c, product.d) = (product.c.map(flat), flat(product.d));
        let (given, by_blocks) = (product.extras, self.launch.problem.is_block_scaled());
        for (slot, &extra) in given.iter() {
            let sorted = match slot {
                Slot::Offsets => continue,
                Slot::Up if product.beside_up.is_some() => continue,
                Slot::Up => flat(extra),
                Slot::ScaleA if by_blocks => self.gather(extra, order, &groups)?,
                Slot::ScaleB if by_blocks => continue,
                Slot::ScaleA => spread(self.sort_scales(extra, order, &groups)?),
                _ => spread(extra),
            };
            product.extras.set(slot, Some(sorted));
        }
        let groups = Groups { first_row: 0, rows: pairs as u32, slots: 1, sharing, ..groups };
        Ok(Product { groups: Some((groups, along)), batches: [1, product.batches[1]], ..product })
    }

    /// A's `scales` in the `order` of the pairs, unless each expert has its own.
    fn sort_scales(
        &mut self,
        scales: Operand,
        order: Operand,
        groups: &Groups<u32>,
    ) -> Result<Operand, Refusal> {
        let column =
            scales.layout.reshaped([scales.layout.rows(), 1], [scales.layout.row_stride(), 1]);
        if self.launch.problem.scale_a().is_none_or(|it| it.batches()[1] == 1) {
            return self.gather(Operand { layout: column, ..scales }, order, groups);
        }
        if !self.planned {
            // Another launch may have one for each row, so the plan takes on that kernel and its room.
            let passes = self.passes.len();
            self.gather(Operand { layout: column.batched(1, 0), ..scales }, order, groups)?;
            self.passes.truncate(passes);
        }
        Ok(scales)
    }

    /// A copy of a matrix that has a row for each row of the routes, or for each slot, in the `order` of the pairs.
    fn gather(
        &mut self,
        from: Operand,
        order: Operand,
        groups: &Groups<u32>,
    ) -> Result<Operand, Refusal> {
        let (table, pairs) = (flattened(from.layout), groups.pairs());
        let to =
            self.reserve_like(Layout::row_major(table.dtype(), pairs as usize, table.cols()))?;
        let mut lookup =
            Product::of_rows(Some(Operand { layout: table.transposed(), ..from }), Some(order), to);
        let sharing = pairs / table.rows() as u32;
        lookup.groups =
            Some((Groups { all: u32::MAX, ..Groups::whole(pairs, pairs, sharing) }, Axis::M));
        self.rows(Origin::Lookup, lookup).map(|()| to)
    }

    /// About the workspace in which a piece of these extents is sorted, and its copy converted.
    pub(super) fn sorting_bytes(&self, piece: &Axes<u32>) -> u64 {
        /// An entry of the table, a place in the order and a row of scales.
        const BESIDE_A_ROW: u64 = 4 * ENTRY_WORDS as u64 + 4 + 16;
        let types = self.choice.policy.types;
        if !types.scatters() {
            return 0;
        }
        let pairs = u64::from(piece[M + types.rows_axis() as usize]) * u64::from(piece[OUTER]);
        let row = in_aligned_rows(Layout::row_major(
            self.launch.problem.a().dtype(),
            1,
            piece[K] as usize,
        ))
        .1;
        let copies = if types.converts() || types.scale_blocks.is_some() { 2 } else { 1 };
        pairs.saturating_mul(copies * row + BESIDE_A_ROW) + 16 * u64::from(piece[INNER]).min(pairs)
    }

    /// Where a product's slots are summed, it leaves them in the workspace.
    pub(super) fn keep_slots(&mut self, product: &mut Product) -> Result<(), Refusal> {
        if product.extras.set(Slot::RouteWeights, None).is_some() {
            let types = self.choice.policy.types;
            product.d = self.reserve_like_d(product, types.d, types.rows_axis().swapped())?;
            (product.c, product.beta) = (None, 0.0);
        }
        Ok(())
    }

    /// Adds up the `slots` that a product kept. Or it clears those that sorting left out.
    pub(super) fn finish_slots(&mut self, product: Product, slots: Operand) -> Result<(), Refusal> {
        let (Some(routing), Some((groups, _))) = (product.routing, product.groups) else {
            return Ok(());
        };
        let slots = if self.choice.swapped { slots.transposed() } else { slots };
        let (slots, product) = (
            Operand { layout: flattened(slots.layout), ..slots },
            product.oriented(self.choice.swapped),
        );
        let (routes, groups) = (Some(product.extras[Slot::Routes]), Some((groups, Axis::M)));
        match product.extras.get(Slot::RouteWeights) {
            Some(_) if self.limits_turns() && self.launch.problem.slots() > MOST_TURNS as usize => {
                Err(Refusal::Rule("software Vulkan sums at most 32,768 slots of a row"))
            }
            Some(&a) => {
                let sum = Product::of_rows(Some(slots.transposed()), routes, product.d);
                self.rows(
                    Origin::Sum,
                    Product { a, c: product.c, beta: product.beta, groups, ..sum },
                )
            }
            None if routing == Routing::Sorted => self
                .rows(Origin::Clear, Product { groups, ..Product::of_rows(None, routes, slots) }),
            None => Ok(()),
        }
    }
}
