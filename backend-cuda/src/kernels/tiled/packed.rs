//! Brings quantised weights to shared memory as they are packed. Each team copies the chunk that it multiplies.

use anygemm_core::internal::index::Int;
use anygemm_core::internal::packing::{CHUNK, VECTOR_BYTES};
use anygemm_core::internal::staged::StagedChunk;

use super::Feed;
use crate::kernels::site::Site;
use crate::ptx::{Address, Transfer, Type, Value};

/// A thread's part: one column's vector in each line, and some of the records. What is outside the weights is zero.
pub struct Packed<'k> {
    chunk: StagedChunk,
    /// The k from a tile's start to the team's chunk, and the bytes from a stage's start.
    first_k: Value<'k>,
    start: Value<'k>,
    /// The thread's column in the tile, and whether the weights have it.
    column: Value<'k>,
    has_column: Value<'k>,
    codes: Plane<'k>,
    records: Plane<'k>,
    share: Share<'k>,
    /// For each slot, the registers of each load.
    slots: Vec<Vec<Vec<Value<'k>>>>,
}

struct Plane<'k> {
    /// A variable: the thread's first load of the next tile.
    address: Value<'k>,
    /// The bytes to the next row of the plane, and to the next tile.
    row_bytes: Value<'k>,
    tile_bytes: Value<'k>,
}

/// A thread's loads of a tile's records.
struct Share<'k> {
    /// The byte of the records at which the first lies, and the bytes from there to each.
    first: Value<'k>,
    offsets: Vec<u32>,
    bytes: u32,
    /// The byte at which the weights' records end.
    end: Value<'k>,
}

impl<'k> Packed<'k> {
    /// The block's tile starts at `site`, and its first at `k`. A team has a thread for each column.
    pub fn new(site: &Site<'k>, k: Value<'k>, columns: u32, teams: u32, slots: u32) -> Self {
        let from =
            |site: &Site<'k>| site.job.planes(0).expect("it copies weights").from(site.origin[0]);
        let (ptx, planes, sides) = (k.ptx, from(site), site.job.types.sides(0));
        let chunk = StagedChunk { packing: planes.packing, columns, sides };
        let [team, column] = [ptx.thread() / columns % teams, chunk.traded(ptx.thread() % columns)];
        // Where B's and UP's columns alternate, the thread has planes of its own, which start at its column.
        let own = (sides > 1).then(|| from(&site.at_row(0, column)));
        let (first, lines, record) =
            (k / CHUNK + team, chunk.packing.lines_per_chunk(), chunk.record_bytes());
        let (share, records) = match own {
            // A tile's records lie together, so threads take whole vectors of them.
            None => {
                let offsets = (0..columns * record).step_by(chunk.line_bytes() as usize).collect();
                let end = planes.columns.at_most(ptx.u32(columns)) * record;
                let share =
                    Share { first: column * VECTOR_BYTES, offsets, bytes: VECTOR_BYTES, end };
                let address = planes.record(first) + share.first.wide();
                (share, address)
            }
            Some(own) => {
                let bytes = 1 << (record | VECTOR_BYTES).trailing_zeros();
                let end = own.columns.gt(0).select(ptx.u32(columns * record), 0);
                let offsets = (0..record).step_by(bytes as usize).collect();
                (Share { first: column * record, offsets, bytes, end }, own.record(first))
            }
        };
        let own = own.unwrap_or_else(|| planes.from(column));
        let plane = |first: Value<'k>, row_bytes: Value<'k>, rows: u32| Plane {
            address: ptx.variable(first),
            row_bytes,
            tile_bytes: row_bytes * (teams * rows),
        };
        let sizes =
            (0..lines).map(|_| VECTOR_BYTES).chain(share.offsets.iter().map(|_| share.bytes));
        let slot = |_| sizes.clone().map(|bytes| ptx.registers(Type::U32, bytes / 4)).collect();
        Self {
            chunk,
            first_k: team * CHUNK,
            start: team * chunk.size(),
            column,
            has_column: own.columns.gt(0),
            codes: plane(own.vector(first, ptx.u32(0)), own.codes.strides[0], lines),
            records: plane(records, own.records.strides[0], 1),
            slots: (0..slots).map(slot).collect(),
            share,
        }
    }

    /// The address of each of the thread's loads in the next tile, and whether the weights have it.
    fn take_tile(&self, k_left: Value<'k>) -> Vec<(Address<'k>, Value<'k>)> {
        let (packing, k_left) = (self.chunk.packing, k_left.beyond(self.first_k));
        let [mut line, records] = [&self.codes, &self.records].map(|plane| {
            let address = plane.address.get();
            plane.address.set(address + plane.tile_bytes);
            address
        });
        let mut loads = Vec::new();
        for index in 0..packing.lines_per_chunk() {
            // A column is stored in whole units.
            let first_k = packing.first_k(index) / packing.unit() * packing.unit();
            loads.push((Address::global(line), self.has_column & k_left.gt(first_k)));
            line = line + self.codes.row_bytes;
        }
        loads.extend(self.share.offsets.iter().map(|&offset| {
            (
                Address::global(records).plus(offset),
                self.share.end.gt(self.share.first + offset) & k_left.gt(0),
            )
        }));
        loads
    }

    /// The place of each of those in a stage, its bytes, and whether the stage has it.
    fn places(&self, stage: Value<'k>) -> impl Iterator<Item = (Address<'k>, u32, Value<'k>)> {
        let (chunk, always, Share { first, offsets, bytes, .. }) =
            (self.chunk, stage.ptx.always(), &self.share);
        let codes = Address::shared(stage + (self.start + chunk.vector(self.column)));
        let lines = (0..chunk.packing.lines_per_chunk())
            .map(move |line| (codes.plus(line * chunk.line_bytes()), VECTOR_BYTES, always));
        let records = Address::shared(stage + (self.start + *first)).plus(chunk.records());
        lines.chain(offsets.iter().map(move |&offset| {
            let left = chunk.columns * chunk.record_bytes() - offset;
            (
                records.plus(offset),
                *bytes,
                if left < chunk.line_bytes() { first.lt(left) } else { always },
            )
        }))
    }
}

impl<'k> Feed<'k> for Packed<'k> {
    fn load(&self, slot: usize, k_left: Value<'k>) {
        for ((address, inside), words) in self.take_tile(k_left).into_iter().zip(&self.slots[slot])
        {
            words.iter().for_each(|word| word.set(0));
            address.load_into(words, 4 * words.len() as u32, inside);
        }
    }

    fn store(&self, slot: usize, stage: Value<'k>) {
        for ((address, bytes, guard), words) in self.places(stage).zip(&self.slots[slot]) {
            address.store(words, bytes, guard);
        }
    }

    fn transfers(&self, stage: Value<'k>, k_left: Value<'k>) -> Vec<Transfer<'k>> {
        let transfer = |((from, inside), (to, bytes, guard)): ((_, Value<'k>), _)| Transfer {
            to,
            from,
            bytes,
            valid: inside.select(stage.ptx.u32(bytes), 0),
            guard,
        };
        self.take_tile(k_left).into_iter().zip(self.places(stage)).map(transfer).collect()
    }
}
