//! Brings quantised weights to shared memory as they are packed. Each team copies the chunk that it multiplies.

use anygemm_core::internal::index::Int;
use anygemm_core::internal::packing::{CHUNK, VECTOR_BYTES, VECTOR_WORDS};
use anygemm_core::internal::staged::StagedChunk;

use super::Feed;
use crate::kernels::global::Planes;
use crate::ptx::{Address, Transfer, Type, Value};

/// A thread's part: one column's vector in each line, and some vectors of the records. What is outside the weights is zero.
pub struct Packed<'k> {
    chunk: StagedChunk,
    /// The k from a tile's start to the team's chunk, and the bytes from a stage's start.
    first_k: Value<'k>,
    start: Value<'k>,
    /// The thread's column, and the columns of the weights from the tile's first on.
    column: Value<'k>,
    columns: Value<'k>,
    codes: Plane<'k>,
    records: Plane<'k>,
    /// For each slot, the registers of each vector.
    slots: Vec<Vec<Vec<Value<'k>>>>,
}

struct Plane<'k> {
    /// A variable: the thread's first vector of the next tile.
    address: Value<'k>,
    /// The bytes to the next row of the plane, and to the next tile.
    row_bytes: Value<'k>,
    tile_bytes: Value<'k>,
}

impl<'k> Packed<'k> {
    /// `planes` start at the block's first column, and its first tile at `k`. A team has a thread for each column.
    pub fn new(planes: Planes<'k>, k: Value<'k>, columns: u32, teams: u32, slots: u32) -> Self {
        let (ptx, chunk) = (k.ptx, StagedChunk { packing: planes.packing, columns });
        let [team, column] = [ptx.thread() / columns % teams, ptx.thread() % columns];
        let plane = |first: Value<'k>, row_bytes: Value<'k>, rows: u32| Plane {
            address: ptx.variable(first + (column * VECTOR_BYTES).wide()),
            row_bytes,
            tile_bytes: row_bytes * (teams * rows),
        };
        let (first, lines) = (k / CHUNK + team, chunk.packing.lines_per_chunk());
        let vectors = lines + chunk.record_bytes().div_ceil(VECTOR_BYTES);
        let slot = |_| (0..vectors).map(|_| ptx.registers(Type::U32, VECTOR_WORDS)).collect();
        Self {
            chunk,
            first_k: team * CHUNK,
            start: team * chunk.size(),
            column,
            columns: planes.columns,
            codes: plane(planes.vector(first, ptx.u32(0)), planes.codes.strides[0], lines),
            records: plane(planes.record(first), planes.records.strides[0], 1),
            slots: (0..slots).map(slot).collect(),
        }
    }

    /// The address of each of the thread's vectors in the next tile, and whether the weights have it.
    fn take_tile(&self, k_left: Value<'k>) -> Vec<(Address<'k>, Value<'k>)> {
        let (packing, k_left) = (self.chunk.packing, k_left.beyond(self.first_k));
        let [mut line, records] = [&self.codes, &self.records].map(|plane| {
            let address = plane.address.get();
            plane.address.set(address + plane.tile_bytes);
            address
        });
        let mut vectors = Vec::new();
        for index in 0..packing.lines_per_chunk() {
            // A column is stored in whole units.
            let first_k = packing.first_k(index) / packing.unit() * packing.unit();
            vectors
                .push((Address::global(line), self.columns.gt(self.column) & k_left.gt(first_k)));
            line = line + self.codes.row_bytes;
        }
        let bytes =
            self.columns.at_most(line.ptx.u32(self.chunk.columns)) * self.chunk.record_bytes();
        vectors.extend(self.record_offsets().map(|offset| {
            let inside = bytes.gt(self.column * VECTOR_BYTES + offset);
            (Address::global(records).plus(offset), inside & k_left.gt(0))
        }));
        vectors
    }

    /// The place of each of those vectors in a stage, and whether the stage has it.
    fn places(&self, stage: Value<'k>) -> impl Iterator<Item = (Address<'k>, Value<'k>)> {
        let (chunk, always) = (self.chunk, stage.ptx.always());
        let codes = Address::shared(stage + (self.start + chunk.vector(self.column)));
        let lines = (0..chunk.packing.lines_per_chunk())
            .map(move |line| (codes.plus(line * chunk.line_bytes()), always));
        let own = self.column * VECTOR_BYTES;
        let records = Address::shared(stage + (self.start + own)).plus(chunk.records());
        lines.chain(self.record_offsets().map(move |offset| {
            let left = chunk.columns * chunk.record_bytes() - offset;
            (records.plus(offset), if left < chunk.line_bytes() { own.lt(left) } else { always })
        }))
    }

    /// The bytes from the thread's first vector of the records to each.
    fn record_offsets(&self) -> impl Iterator<Item = u32> + use<> {
        let chunk = self.chunk;
        (0..chunk.columns * chunk.record_bytes()).step_by(chunk.line_bytes() as usize)
    }
}

impl<'k> Feed<'k> for Packed<'k> {
    fn load(&self, slot: usize, k_left: Value<'k>) {
        for ((address, inside), words) in self.take_tile(k_left).into_iter().zip(&self.slots[slot])
        {
            words.iter().for_each(|word| word.set(0));
            address.load_into(words, VECTOR_BYTES, inside);
        }
    }

    fn store(&self, slot: usize, stage: Value<'k>) {
        for ((address, guard), words) in self.places(stage).zip(&self.slots[slot]) {
            address.store(words, VECTOR_BYTES, guard);
        }
    }

    fn transfers(&self, stage: Value<'k>, k_left: Value<'k>) -> Vec<Transfer<'k>> {
        let transfer = |((from, inside), (to, guard)): ((_, Value<'k>), _)| Transfer {
            to,
            from,
            bytes: VECTOR_BYTES,
            valid: inside.select(stage.ptx.u32(VECTOR_BYTES), 0),
            guard,
        };
        self.take_tile(k_left).into_iter().zip(self.places(stage)).map(transfer).collect()
    }
}
