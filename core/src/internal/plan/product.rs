//! A product, as a kernel computes it: after any swapping, cutting and repacking.

use crate::internal::batch::{Groups, Routing};
use crate::internal::index::{Axis, Shape};
use crate::internal::operands::{Extras, Role, Slot};
use crate::internal::order::TileOrder;
use crate::internal::packing::Packing;
use crate::internal::policy::{Access, Placed};
use crate::internal::smem::VECTOR_BYTES;
use crate::{Layout, Problem};

/// A matrix in one of a launch's buffers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Operand {
    pub slot: Slot,
    pub layout: Layout,
}

impl Operand {
    pub const fn transposed(self) -> Self {
        Self { layout: self.layout.transposed(), ..self }
    }
}

/// `D = activation(alpha · A·B + beta · C + bias)`.
///
/// Planning has applied the BLAS rules. If alpha was 0 then k is 0, and if k is 0 then alpha is 0 and
/// there are no scales and no planes. `c` is `None` exactly when beta is 0. So a kernel may be
/// without a C or scales that its types have. D is never empty.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Product {
    /// Of one that is quantised, only the shape counts.
    pub a: Operand,
    pub b: Operand,
    pub c: Option<Operand>,
    pub d: Operand,
    /// The bias, and scales that the epilogue applies, have D's shape and strides of zero. Block
    /// scales have their own shapes. The offsets are one row. The scale of quantised weights is their
    /// factors, which not every kernel takes. A kernel finds UP and its terms here too, as it does B's.
    pub extras: Extras<Operand>,
    /// The codes and the records of the operand that is quantised. Swapping leaves them as they are.
    pub planes: Option<[Operand; 2]>,
    pub up_planes: Option<[Operand; 2]>,
    /// A or B, if the kernel has UP in its tiles too.
    pub beside_up: Option<Slot>,
    /// Where the weights are sorted: all the k of the matrix that meets them, as rows by k, and their
    /// order. Swapping leaves these as they are too.
    pub unsorted: Option<[Operand; 2]>,
    /// The products along the outer and the inner axis.
    pub batches: [u32; 2],
    /// The groups, and the axis that they share out.
    pub groups: Option<(Groups<u32>, Axis)>,
    /// The problem's m, of which a piece may have only some.
    pub all_rows: u32,
    /// Until its pairs are sorted, a routed product has a row for each row of the routes. Matrices that have
    /// one for each slot are then batches along the outer axis.
    pub routing: Option<Routing>,
    pub alpha: f64,
    pub beta: f64,
}

impl Product {
    /// The whole of `problem`, but for any UP. A C that is D itself is found in D's slot.
    pub fn new(problem: &Problem, alpha: f64, beta: f64, c_is_d: bool) -> Self {
        let operand = |slot, layout| Operand { slot, layout };
        let (m, n, slots) = (problem.m(), problem.n(), problem.slots());
        let by_slots = |it: Layout| if problem.is_per_slot(&it) { in_slots(it, slots) } else { it };
        let (mut a, mut b) = (by_slots(problem.a()), problem.b());
        let no_sum = alpha == 0.0 || problem.k() == 0;
        let extra = |(slot, &layout): (Slot, &Layout)| {
            let layout = if slot == Slot::ScaleA { by_slots(layout) } else { layout };
            match slot.role() {
                Role::Main | Role::Twin(_) => None,
                Role::Scale(_) if no_sum => None,
                Role::Scale(_) if problem.is_block_scaled() => Some(operand(slot, layout)),
                Role::Scale(_) | Role::Term => Some(operand(slot, broadcast(layout, [m, n]))),
                Role::Indices if layout.rows() > 1 => Some(operand(slot, layout.transposed())),
                Role::Indices | Role::Routing => Some(operand(slot, layout)),
            }
        };
        let extras: Extras<_> =
            problem.layouts().iter().filter_map(extra).map(|it| (it.slot, it)).collect();
        if no_sum {
            a = Layout::row_major(a.dtype(), m, 0);
            b = Layout::col_major(problem.types().b, 0, n);
        }
        let d = operand(Slot::D, by_slots(problem.d()));
        let c = problem.c().map(|c| if c_is_d { d } else { operand(Slot::C, by_slots(c)) });
        let batches = problem.batches().map(|count| count as u32);
        let groups = Groups::whole(batches[1], m as u32, slots as u32);
        let routing = problem.routes().map(|it| Routing::Pairs(it.dtype()));
        Self {
            c: c.filter(|_| beta != 0.0),
            extras,
            batches,
            groups: (extras.has(Slot::Offsets) || routing.is_some()).then_some((groups, Axis::M)),
            all_rows: m as u32,
            routing,
            alpha: if no_sum { 0.0 } else { alpha },
            beta,
            ..Self::plain(operand(Slot::A, a), operand(Slot::B, b), d)
        }
        .with_planes()
    }

    /// `D = A·B`, of one matrix each.
    pub(super) fn plain(a: Operand, b: Operand, d: Operand) -> Self {
        Self {
            a,
            b,
            c: None,
            d,
            extras: Extras::default(),
            planes: None,
            up_planes: None,
            beside_up: None,
            unsorted: None,
            batches: [1, 1],
            groups: None,
            all_rows: d.layout.rows() as u32,
            routing: None,
            alpha: 1.0,
            beta: 0.0,
        }
    }

    /// With the planes of a B that is packed.
    pub(super) fn with_planes(mut self) -> Self {
        let (Operand { slot, layout: b }, d) = (self.b, self.d.layout);
        if let Some(packing) = b.format().map(Packing::of) {
            let [codes, records, factors, order] =
                packing.planes_of(&b).map(|layout| Operand { slot, layout });
            let factors = Operand { slot, layout: broadcast(factors.layout, [d.rows(), d.cols()]) };
            if packing.sparse().is_none() {
                self.extras.set(Slot::ScaleB, Some(factors));
            }
            self.planes = Some([codes, records]);
            self.unsorted = packing.sorted.then_some([self.a, order]);
        }
        self
    }

    /// The product of A and any UP, in the same form.
    pub fn of_up(problem: &Problem, alpha: f64) -> Option<Self> {
        let mut up = Self::new(&problem.of_up()?, alpha, 0.0, false);
        let planes = up.planes.iter_mut().chain(&mut up.unsorted).flatten();
        let twin = |slot| Slot::matrices().find(|it| it.role() == Role::Twin(slot)).unwrap_or(slot);
        planes.chain([&mut up.b]).for_each(|it| it.slot = twin(it.slot));
        up.extras = up.extras.map(|it| Operand { slot: twin(it.slot), ..*it });
        Some(up)
    }

    /// What is left of a part of `problem` without its inputs, their scales and the bias.
    pub(super) fn without_k(self, problem: &Problem) -> Self {
        let (size, dtype) = (self.size(), |it: Operand| {
            it.layout.format().map_or(it.layout.dtype(), |_| problem.a().dtype())
        });
        let a = Operand { layout: Layout::row_major(dtype(self.a), size.m as usize, 0), ..self.a };
        let b = Operand { layout: Layout::col_major(dtype(self.b), 0, size.n as usize), ..self.b };
        let kept =
            self.extras.iter().filter(|it| !matches!(it.0.role(), Role::Term | Role::Scale(_)));
        let extras = kept.map(|(slot, &it)| (slot, it)).collect();
        Self { a, b, extras, planes: None, unsorted: None, alpha: 0.0, ..self }
    }

    /// Makes it Dᵀ = BᵀAᵀ.
    pub(super) fn swap(&mut self) {
        std::mem::swap(&mut self.a, &mut self.b);
        let scale_a = self.extras.set(Slot::ScaleA, None);
        let scale_b = self.extras.set(Slot::ScaleB, scale_a);
        self.extras.set(Slot::ScaleA, scale_b);
        let is_matrix = |slot: &Slot| !matches!(slot.role(), Role::Indices | Role::Routing);
        let extras = self.extras.iter_mut().filter(|it| is_matrix(&it.0)).map(|it| it.1);
        for operand in
            [&mut self.a, &mut self.b, &mut self.d].into_iter().chain(&mut self.c).chain(extras)
        {
            *operand = operand.transposed();
        }
        self.groups = self.groups.map(|(groups, along)| (groups, along.swapped()));
    }

    /// Swapped if `swapped` holds. So it takes a product to a choice's orientation, and back.
    pub fn oriented(mut self, swapped: bool) -> Self {
        if swapped {
            self.swap();
        }
        self
    }

    /// The matrix that a kernel knows by this slot. It may lie in another slot's buffer.
    pub fn get(&self, slot: Slot) -> Option<&Operand> {
        match slot {
            Slot::A => Some(&self.a),
            Slot::B => Some(&self.b),
            Slot::C => self.c.as_ref(),
            Slot::D => Some(&self.d),
            _ => self.extras.get(slot),
        }
    }

    /// Of one product of the batch, or of all the groups together. A quantised copy may have more k than the weights.
    pub fn size(&self) -> Shape {
        let (k, d) = (self.a.layout.cols().max(self.b.layout.rows()), &self.d.layout);
        Shape::new(d.rows() as u32, d.cols() as u32, k as u32)
    }

    /// Whether there is nothing to write.
    pub const fn is_empty(&self) -> bool {
        self.d.layout.is_empty() || self.batches[1] == 0
    }

    /// Whether D's lines `along` an axis, in a buffer at `address`, are whole, aligned vectors. A
    /// group's aren't if it may start anywhere in a line.
    pub fn has_d_in_vectors(&self, along: Axis, address: u64) -> bool {
        self.groups.is_none_or(|(_, grouped)| grouped != along)
            && Placed::output(self.d.layout).allows(Access::vectors(along, VECTOR_BYTES), address)
    }

    /// How many products there are and the size of each, if any groups are of equal size.
    pub fn typical(&self) -> (u64, Shape) {
        let size = self.size();
        let usual = |groups: Groups<u32>| match self.routing {
            None => groups.even(self.all_rows),
            Some(Routing::Sorted) => groups.random(),
            Some(Routing::Pairs(_)) => {
                [(f64::from(groups.pairs()) * groups.shares(self.all_rows)[0]).ceil() as u32, 1]
            }
        };
        match self.groups.map(|(groups, along)| (usual(groups), along)) {
            None => (u64::from(self.batches[0]) * u64::from(self.batches[1]), size),
            Some(([count, m], Axis::M)) => (count.into(), Shape { m, ..size }),
            Some(([count, n], _)) => (count.into(), Shape { n, ..size }),
        }
    }

    /// The share of such pieces that have any work. Groups have their rows in order, so where both are cut, most don't meet.
    pub fn busy_share(&self) -> f64 {
        let in_order = self.groups.filter(|_| self.routing.is_none());
        in_order
            .map_or(1.0, |(groups, _)| groups.shares(self.all_rows).into_iter().fold(0.0, f64::max))
    }

    /// The bytes that pass through memory if each matrix does so once.
    pub fn least_bytes(&self) -> f64 {
        self.bytes_of(Slot::A)
            + self.bytes_of(Slot::B)
            + self.bytes_of(Slot::C)
            + self.bytes_of(Slot::D)
    }

    /// Those of A, B or a matrix of D's shape. A fused kernel's UP counts with the input that it stands beside.
    pub fn bytes_of(&self, slot: Slot) -> f64 {
        let (Some(Operand { layout, .. }), (count, Shape { m, n, k })) =
            (self.get(slot), self.typical())
        else {
            return 0.0;
        };
        let per_element = match layout.format().map(Packing::of) {
            Some(packing) => packing.bytes_per_weight(),
            None => layout.dtype().size().into(),
        };
        let [rows, cols] = match slot {
            Slot::A => [m, k],
            Slot::B => [n, k],
            _ => [m, n],
        };
        // What a batch shares comes from the cache.
        let stored = layout.batches().iter().product::<usize>() as u64;
        let copies = if self.groups.is_some() { count } else { stored };
        let is_rows = |along: Axis| [Slot::A, Slot::B][along as usize] == slot;
        let sharing = self.groups.filter(|it| is_rows(it.1)).map_or(1, |it| it.0.sharing);
        let per_element = per_element / f64::from(sharing);
        let sides = 1 + u32::from(self.beside_up == Some(slot));
        f64::from(rows) * f64::from(cols) * per_element * copies as f64 * f64::from(sides)
    }

    /// The order of a typical product's tiles, and the most tiles that all the products can have.
    pub fn tiling(&self, tile: Shape, resident: u32) -> (TileOrder<u32>, u64) {
        let (count, size) = self.typical();
        let order = TileOrder::new(size, tile, resident);
        let tiles = match self.groups {
            None => order.tiles().saturating_mul(count),
            Some((groups, _)) if matches!(self.routing, Some(Routing::Pairs(_))) => {
                order.tiles().saturating_mul(groups.pairs().into())
            }
            Some((groups, Axis::M)) => groups.most_tiles(tile.m) * u64::from(order.tiles_n),
            Some((groups, _)) => groups.most_tiles(tile.n) * u64::from(order.tiles_m),
        };
        (order, tiles)
    }
}

/// A row, a column or one element, as a matrix of this shape.
pub(super) fn broadcast(vector: Layout, shape: [usize; 2]) -> Layout {
    let stride = |extent, stride| if extent > 1 { stride } else { 0 };
    let down = stride(vector.rows(), vector.row_stride());
    vector.reshaped(shape, [down, stride(vector.cols(), vector.col_stride())])
}

/// A matrix that has a row for each of so many `slots` of each row, as a batch of one for each slot.
pub(super) fn in_slots(flat: Layout, slots: usize) -> Layout {
    let (down, shape) = (flat.row_stride(), [flat.rows() / slots, flat.cols()]);
    let rows = flat.reshaped(shape, [down.wrapping_mul(slots as i64), flat.col_stride()]);
    rows.with_batches([slots, 1], [down, 0])
}

/// The reverse. Any other matrix stays as it is.
pub(super) fn flattened(rows: Layout) -> Layout {
    match rows.batches() {
        [1, _] => rows,
        [slots, _] => rows
            .reshaped(
                [rows.rows() * slots, rows.cols()],
                [rows.batch_strides()[0], rows.col_stride()],
            )
            .with_batches([1, 1], [0, 0]),
    }
}
