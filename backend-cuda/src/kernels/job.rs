//! A launch's arguments, as a kernel sees them.

use std::mem::offset_of;

use anygemm_core::DType;
use anygemm_core::internal::batch::{Batching, Groups, Routing};
use anygemm_core::internal::epilogue::Term;
use anygemm_core::internal::index::{Axis, Int, Shape};
use anygemm_core::internal::operands::Slot;
use anygemm_core::internal::order::{Partition, TileOrder, Unit};
use anygemm_core::internal::policy::{Access, Policy};
use anygemm_core::internal::quantise::Quantised;
use anygemm_core::internal::types::{SCALE_BLOCK, Types};

use super::global::{Matrix, Planes};
use crate::ptx::{Address, Ptx, Type, Value};
use anygemm_core::internal::arguments::{MatrixArguments, ProductArguments};

/// The arguments of a product or a reduce kernel, as one product of the batch has them.
#[derive(Clone, Copy)]
pub struct Job<'k> {
    pub ptx: &'k Ptx,
    pub types: Types,
    pub order: TileOrder<Value<'k>>,
    pub partition: Partition<Value<'k>>,
    /// The m, n and k of the product. A group's matrices end where the group does.
    size: [Value<'k>; 3],
    /// The product's place along the outer and the inner batch axis.
    batch: [Value<'k>; 2],
    /// Beside UP: 1 where its matrices stand in for B's, and else 0.
    side: Value<'k>,
    /// Whether it is a pair whose route names no expert.
    pub is_void: Value<'k>,
}

/// Loads a field of [`ProductArguments`].
macro_rules! argument {
    ($ptx:expr, $ty:expr, $field:ident) => {
        $ptx.argument($ty, offset_of!(ProductArguments, $field), stringify!($field))
    };
}

/// Where the record of a matrix lies in [`ProductArguments`], and its name.
#[derive(Clone, Copy)]
pub struct Record(usize, &'static str);

impl Record {
    pub const INPUTS: [Self; 2] = [Self::of(Slot::A), Self::of(Slot::B)];
    /// B's planes, and UP's.
    pub const PLANES: [[Self; 2]; 2] = [
        [Self::plane(0, "codes"), Self::plane(1, "records")],
        [Self::plane(2, "up_codes"), Self::plane(3, "up_records")],
    ];

    pub const fn of(slot: Slot) -> Self {
        Self(
            offset_of!(ProductArguments, matrices) + slot as usize * size_of::<MatrixArguments>(),
            slot.name(),
        )
    }

    const fn plane(index: usize, name: &'static str) -> Self {
        Self(offset_of!(ProductArguments, planes) + index * size_of::<MatrixArguments>(), name)
    }
}

/// Loads one word after another from `offset` on, each under its name.
pub fn words_from<'k>(ptx: &'k Ptx, mut offset: usize) -> impl FnMut(&'static str) -> Value<'k> {
    move |name| {
        offset += 4;
        ptx.argument(Type::U32, offset - 4, name)
    }
}

impl<'k> Job<'k> {
    pub fn load(ptx: &'k Ptx, types: Types) -> Self {
        let size = [
            argument!(ptx, Type::U32, m),
            argument!(ptx, Type::U32, n),
            argument!(ptx, Type::U32, k),
        ];
        let order = TileOrder::from_names(words_from(ptx, offset_of!(ProductArguments, order)));
        let partition =
            Partition::from_names(words_from(ptx, offset_of!(ProductArguments, partition)));
        Self {
            ptx,
            types,
            order,
            partition,
            size,
            batch: [ptx.u32(0); 2],
            side: ptx.u32(0),
            is_void: !ptx.always(),
        }
    }

    pub fn in_batch(self, batch: [Value<'k>; 2]) -> Self {
        Self { batch, ..self }
    }

    pub fn of_side(self, side: Value<'k>) -> Self {
        Self { side, ..self }
    }

    /// With matrices that go only as far as `end` along an axis.
    pub fn ending(mut self, along: Axis, end: Value<'k>) -> Self {
        self.size[along as usize] = end;
        self
    }

    /// What differs from one product of the launch to another.
    fn particulars(&mut self) -> Vec<&mut Value<'k>> {
        match self.types.batching {
            Batching::Single => Vec::new(),
            Batching::Strided => self.batch.iter_mut().collect(),
            Batching::Grouped(along) => vec![&mut self.batch[1], &mut self.size[along as usize]],
        }
    }

    /// Variables that can hold any product of the launch.
    pub fn variable(mut self) -> Self {
        self.particulars().into_iter().for_each(|it| *it = it.ptx.register(Type::U32));
        self
    }

    pub fn set(mut self, job: &Self) {
        let mut job = *job;
        self.particulars()
            .into_iter()
            .zip(job.particulars())
            .for_each(|(it, value)| it.set(*value));
    }

    fn matrix(&self, Record(offset, name): Record, extents: [Value<'k>; 2]) -> Matrix<'k> {
        let mut matrix = Matrix::load(self.ptx, offset, name, extents);
        if self.types.batching != Batching::Single {
            let steps = Matrix::steps(self.ptx, offset, name);
            matrix.address = matrix.address + steps.offset(self.batch, Value::wide);
        }
        matrix
    }

    /// B's matrix or UP's, as the side has it.
    fn either(&self, records: [Record; 2], extents: [Value<'k>; 2]) -> Matrix<'k> {
        if let Some(side) = self.side.as_constant() {
            return self.matrix(records[side as usize], extents);
        }
        let [own, up] = records.map(|it| self.matrix(it, extents));
        let pick = |own, up: Value<'k>| self.side.eq(0).select(own, up);
        let strides = [0, 1].map(|axis| pick(own.strides[axis], up.strides[axis]));
        Matrix { address: pick(own.address, up.address), strides, extents }
    }

    /// The coordinates of this product's matrix along a tensor map's batch axes, the inner first. A
    /// map has no negative strides, so it counts such an axis from its other end.
    pub fn batch_coordinates(&self, Record(offset, name): Record) -> Vec<Value<'k>> {
        if self.types.batching == Batching::Single {
            return Vec::new();
        }
        let steps = Matrix::steps(self.ptx, offset, name);
        let coordinate = |axis: usize| {
            let (stride, index) = (steps.strides[axis], steps.stored(self.batch)[axis]);
            let last = offset + offset_of!(MatrixArguments, last) + 4 * axis;
            let mirrored = self.ptx.argument(Type::U32, last, &format!("{name}.last")) - index;
            (stride >> 63).ne(0).select(mirrored, stride.ne(0).select(index, 0))
        };
        [1, 0].map(coordinate).into()
    }

    /// A as m by k if `operand` is 0, and Bᵀ as n by k if it is 1.
    pub fn input(&self, operand: usize, access: Access) -> Matrix<'k> {
        let matrix = self.either(
            [Record::INPUTS[operand], Record::of(Slot::Up)],
            [self.size[operand], self.size[2]],
        );
        matrix.reached_by(access, Axis::K, [self.types.a, self.types.b][operand])
    }

    /// The planes of that input, if it is quantised.
    pub fn planes(&self, operand: usize) -> Option<Planes<'k>> {
        let packing = self.types.packings()[operand]?;
        let [codes, records] =
            [0, 1].map(|plane| self.either(Record::PLANES.map(|it| it[plane]), self.extents()));
        Some(Planes { packing, codes, records, columns: self.size[operand] })
    }

    /// The scales of the input whose rows count `axis`, as blocks of `rows` by blocks of k. Those of a quantised A
    /// have its sums between them.
    pub fn block_scales(&self, axis: Axis, rows: u32) -> Matrix<'k> {
        let blocks = |axis: Axis, block: u32| (self.size[axis as usize] + (block - 1)) / block;
        let depth = self.types.quantised.map_or(SCALE_BLOCK, |it| it.group);
        let extents = [blocks(axis, rows), blocks(Axis::K, depth)];
        let mut scales = self.matrix(Record::of(Slot::scale(axis)), extents);
        if self.types.quantised.is_some() {
            let group = scales.address.constant(Quantised::ENTRIES * DType::F32.size());
            scales.strides = [scales.strides[axis as usize], group];
        }
        scales
    }

    /// Whether the launch has a matrix that its types allow for.
    pub fn has(&self, slot: Slot) -> Value<'k> {
        let Record(offset, name) = Record::of(slot);
        self.ptx.argument(Type::U64, offset, &format!("{name}.address")).ne(0)
    }

    /// A matrix that the epilogue reads.
    pub fn term(&self, term: Term) -> Matrix<'k> {
        let mut matrix =
            self.either([term.slot, self.types.twin(term.slot)].map(Record::of), self.extents());
        if let Some(along) = term.along {
            matrix.strides[along.swapped() as usize] = self.ptx.constant(Type::U64, 0);
        }
        matrix
    }

    pub fn d(&self, access: Access) -> Matrix<'k> {
        self.matrix(Record::of(Slot::D), self.extents()).reached_by(access, Axis::N, self.types.d)
    }

    /// The offsets of the groups, or what stands in their place.
    pub fn offsets(&self) -> Matrix<'k> {
        let Record(offset, name) = Record::of(Slot::Offsets);
        Matrix::load(self.ptx, offset, name, self.extents())
    }

    /// One of those, as 32 bits. It is zero where `guard` fails.
    pub fn index(&self, at: [Value<'k>; 2], guard: Value<'k>) -> Value<'k> {
        let dtype =
            if let Some(Routing::Pairs(dtype)) = self.types.routing { dtype } else { DType::I32 };
        self.offsets().index(at, dtype, guard)
    }

    /// The address of a word of the table of tiles, or of the order after it.
    pub fn table(&self, word: Value<'k>) -> Address<'k> {
        Address::global(self.offsets().address + word.wide() * 4)
    }

    /// A launch is never cut, so it starts with the first group and the first row.
    pub fn groups(&self) -> Groups<Value<'k>> {
        let groups = Groups::from_names(words_from(self.ptx, offset_of!(ProductArguments, groups)));
        Groups { first: self.ptx.u32(0), first_row: self.ptx.u32(0), ..groups }
    }

    pub fn inner_batches(&self) -> Value<'k> {
        argument!(self.ptx, Type::U32, inner_batches)
    }

    /// The rows and columns of D.
    pub fn extents(&self) -> [Value<'k>; 2] {
        [self.size[0], self.size[1]]
    }

    pub fn k(&self) -> Value<'k> {
        self.size[2]
    }

    /// Alpha and beta.
    pub fn scalars(&self) -> [Value<'k>; 2] {
        let ty = Type::of(self.types.epilogue());
        [argument!(self.ptx, ty, alpha), argument!(self.ptx, ty, beta)]
    }

    /// Whether TMA can store D.
    pub fn d_in_vectors(&self) -> Value<'k> {
        argument!(self.ptx, Type::U32, d_in_vectors).ne(0)
    }

    /// The slot of partial sums at `index`, for a tile of this size at `origin` in D. Its extents
    /// are those of D from there on.
    pub fn slot(
        &self,
        index: Value<'k>,
        [rows, cols]: [u32; 2],
        origin: [Value<'k>; 2],
    ) -> Matrix<'k> {
        let size = self.types.accumulator.size() * self.types.sides(0) * self.types.sides(1);
        let first = argument!(self.ptx, Type::U64, partials);
        Matrix {
            address: first + index.wide() * (rows * cols * size),
            strides: [first.constant(cols * size), first.constant(size)],
            extents: [0, 1].map(|axis| self.size[axis] - origin[axis]),
        }
    }

    /// The unit of work at `index`.
    pub fn work(&self, policy: &Policy, index: Value<'k>) -> Work<'k> {
        let (zero, Shape { m, n, .. }) = (self.ptx.u32(0), policy.cluster_tile());
        let (unit, is_partial) = if policy.partials {
            (self.partition.unit(index), index.ge(self.partition.whole))
        } else if policy.joins() {
            (self.partition.unit(index), !self.ptx.always())
        } else {
            let whole = Unit {
                tile: index,
                first_k_tile: zero,
                k_tiles: self.partition.k_tiles,
                slot: zero,
            };
            (whole, !self.ptx.always())
        };
        Work { unit, is_partial, tile: [m, n] }
    }
}

/// A unit of work, and where its sums go.
#[derive(Clone, Copy)]
pub struct Work<'k> {
    pub unit: Unit<Value<'k>>,
    /// Whether they go to a slot, rather than through the epilogue.
    pub is_partial: Value<'k>,
    /// The rows and columns of its tile, which a cluster shares.
    pub tile: [u32; 2],
}

impl<'k> Work<'k> {
    /// The same in one product of the launch. A void pair has no k.
    pub fn within(mut self, job: &Job<'k>) -> Self {
        if job.is_void.as_constant().is_none() {
            self.unit.k_tiles = job.is_void.select(job.ptx.u32(0), self.unit.k_tiles);
        }
        self
    }
}
