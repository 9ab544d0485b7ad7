//! A product, as a kernel computes it: after any swapping, cutting and repacking.

use crate::internal::batch::Groups;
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
    /// factors, which not every kernel takes.
    pub extras: Extras<Operand>,
    /// The codes and the records of the operand that is quantised. Swapping leaves them as they are.
    pub planes: Option<[Operand; 2]>,
    /// Where the weights are sorted: all the k of the matrix that meets them, as rows by k, and their
    /// order. Swapping leaves these as they are too.
    pub unsorted: Option<[Operand; 2]>,
    /// The products along the outer and the inner axis.
    pub batches: [u32; 2],
    /// The groups, and the axis that they share out.
    pub groups: Option<(Groups<u32>, Axis)>,
    pub alpha: f64,
    pub beta: f64,
}

impl Product {
    /// The whole of `problem`. A C that is D itself is found in D's slot.
    pub fn new(problem: &Problem, alpha: f64, beta: f64, c_is_d: bool) -> Self {
        let operand = |slot, layout| Operand { slot, layout };
        let (mut a, mut b, m, n) = (problem.a(), problem.b(), problem.m(), problem.n());
        let no_sum = alpha == 0.0 || problem.k() == 0;
        let extra = |(slot, &layout): (Slot, &Layout)| match slot.role() {
            Role::Main => None,
            Role::Scale(_) if no_sum => None,
            Role::Scale(_) if problem.is_block_scaled() => Some(operand(slot, layout)),
            Role::Scale(_) | Role::Term => Some(operand(slot, broadcast(layout, [m, n]))),
            Role::Indices if layout.rows() > 1 => Some(operand(slot, layout.transposed())),
            Role::Indices => Some(operand(slot, layout)),
        };
        let mut extras: Extras<_> =
            problem.layouts().iter().filter_map(extra).map(|it| (it.slot, it)).collect();
        if no_sum {
            a = Layout::row_major(a.dtype(), m, 0);
            b = Layout::col_major(problem.types().b, 0, n);
        }
        let (mut planes, mut unsorted) = (None, None);
        if let Some(packing) = b.format().map(Packing::of) {
            let [codes, records, factors, order] =
                packing.planes_of(&b).map(|it| operand(Slot::B, it));
            if packing.sparse().is_none() {
                extras.set(Slot::ScaleB, Some(operand(Slot::B, broadcast(factors.layout, [m, n]))));
            }
            planes = Some([codes, records]);
            unsorted = packing.sorted.then_some([operand(Slot::A, a), order]);
        }
        let d = operand(Slot::D, problem.d());
        let c = problem.c().map(|c| if c_is_d { d } else { operand(Slot::C, c) });
        let batches = problem.batches().map(|count| count as u32);
        let groups = Groups { first: 0, end: batches[1], first_row: 0, rows: m as u32 };
        Self {
            a: operand(Slot::A, a),
            b: operand(Slot::B, b),
            c: c.filter(|_| beta != 0.0),
            d,
            extras,
            planes,
            unsorted,
            batches,
            groups: extras.get(Slot::Offsets).map(|_| (groups, Axis::M)),
            alpha: if no_sum { 0.0 } else { alpha },
            beta,
        }
    }

    /// Dᵀ = BᵀAᵀ.
    pub fn swapped(self) -> Self {
        let flip = Operand::transposed;
        let extra = |(slot, &it): (Slot, &Operand)| {
            (slot.swapped(), if slot.role() == Role::Indices { it } else { flip(it) })
        };
        Self {
            a: flip(self.b),
            b: flip(self.a),
            c: self.c.map(flip),
            d: flip(self.d),
            extras: self.extras.iter().map(extra).collect(),
            groups: self.groups.map(|(groups, along)| (groups, along.swapped())),
            ..self
        }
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
        match self.groups.map(|(groups, along)| (groups.even(), along)) {
            None => (u64::from(self.batches[0]) * u64::from(self.batches[1]), size),
            Some(([count, m], Axis::M)) => (count.into(), Shape { m, ..size }),
            Some(([count, n], _)) => (count.into(), Shape { n, ..size }),
        }
    }

    /// The bytes that pass through memory if each matrix does so once.
    pub fn least_bytes(&self) -> f64 {
        let (count, size) = self.typical();
        let bytes = |Operand { layout, .. }: Operand, rows: u32, cols: u32| {
            let per_element = match layout.format().map(Packing::of) {
                Some(packing) => packing.bytes_per_weight(),
                None => layout.dtype().size().into(),
            };
            // What a batch shares comes from the cache.
            let stored = layout.batches().iter().product::<usize>() as u64;
            let copies = if self.groups.is_some() { count } else { stored };
            f64::from(rows) * f64::from(cols) * per_element * copies as f64
        };
        bytes(self.a, size.m, size.k)
            + bytes(self.b, size.n, size.k)
            + self.c.map_or(0.0, |c| bytes(c, size.m, size.n))
            + bytes(self.d, size.m, size.n)
    }

    /// The order of a typical product's tiles, and the most tiles that all the products can have.
    pub fn tiling(&self, tile: Shape, resident: u32) -> (TileOrder<u32>, u64) {
        let (count, size) = self.typical();
        let order = TileOrder::new(size, tile, resident);
        let tiles = match self.groups {
            None => order.tiles().saturating_mul(count),
            Some((groups, Axis::M)) => groups.most_tiles(tile.m) * u64::from(order.tiles_n),
            Some((groups, _)) => groups.most_tiles(tile.n) * u64::from(order.tiles_m),
        };
        (order, tiles)
    }
}

/// A row, a column or one element, as a matrix of this shape.
fn broadcast(vector: Layout, shape: [usize; 2]) -> Layout {
    let stride = |extent, stride| if extent > 1 { stride } else { 0 };
    let down = stride(vector.rows(), vector.row_stride());
    vector.reshaped(shape, [down, stride(vector.cols(), vector.col_stride())])
}
