//! Brings the tiles of quantised weights to shared memory, as numbers.

use anygemm_core::DType;
use anygemm_core::internal::index::Int;
use anygemm_core::internal::packing::{CELL_BYTES, CHUNK, Packing, Scales, Shift};
use anygemm_core::internal::smem::{CHUNK_BYTES, SmemTile};

use super::Source;
use crate::kernels::global::Planes;
use crate::kernels::shared::Cursor;
use crate::kernels::weights::{Codes, Group};
use crate::ptx::{Address, Type, Value, split};

/// A thread's part in decoding the weights. Threads stand side by side along the weights' columns, and
/// each takes a few packs along k. What is outside the weights is zero.
pub struct Decoder<'k> {
    packing: Packing,
    /// From the thread's column on.
    planes: Planes<'k>,
    tile: SmemTile,
    /// Neighbours along k that are decoded together.
    pack: u32,
    /// The k of the thread's first pack in a tile, and its place in shared memory.
    first_k: Value<'k>,
    cursor: Cursor<'k>,
    /// The k from that pack to each of the thread's.
    places: Vec<u32>,
    /// A variable: the k at which the next tile starts.
    next_k: Value<'k>,
    /// For each slot, the registers of each pack.
    slots: Vec<Vec<Pack<'k>>>,
}

struct Pack<'k> {
    /// For each field, a word for each pair, and the bit at which the pairs start.
    fields: Vec<(Vec<Value<'k>>, Value<'k>)>,
    group: Group<'k>,
}

impl<'k> Decoder<'k> {
    /// `planes` start at the block's first column, and its first tile at `k`.
    pub fn new(planes: Planes<'k>, k: Value<'k>, tile: SmemTile, threads: u32, slots: u32) -> Self {
        let (ptx, packing) = (k.ptx, planes.packing);
        let pack = (tile.rows * tile.depth / threads).min(CHUNK_BYTES / tile.dtype.size());
        let first = [ptx.thread() % tile.rows, ptx.thread() / tile.rows * pack];
        let places: Vec<_> =
            (0..tile.depth).step_by((threads / tile.rows * pack) as usize).collect();
        let word = || ptx.register(Type::U32);
        let registers = |_: &u32| Pack {
            fields: packing
                .fields()
                .map(|_| (ptx.registers(Type::U32, pack / 2), word()))
                .collect(),
            group: Group { packing, upper: word(), scale: word(), shift: (word(), 0) },
        };
        Self {
            packing,
            planes: planes.from(first[0]),
            tile,
            pack,
            first_k: first[1],
            cursor: Cursor::new(tile, first),
            slots: (0..slots).map(|_| places.iter().map(registers).collect()).collect(),
            places,
            next_k: ptx.variable(k),
        }
    }
}

impl<'k> Source<'k> for Decoder<'k> {
    fn load(&self, slot: usize, k_left: Value<'k>) {
        let (packing, tile_k) = (self.packing, self.next_k.get());
        self.next_k.set(tile_k + self.tile.depth);
        for (&place, Pack { fields, group }) in self.places.iter().zip(&self.slots[slot]) {
            let inside = self.planes.columns.gt(0) & k_left.gt(self.first_k + place);
            let load = |address: Value<'k>, words: &[Value<'k>], bytes: u32| {
                words.iter().for_each(|word| word.set(0));
                Address::global(address).load_into(words, bytes, inside);
            };
            let k = tile_k + self.first_k + place;
            let (chunk, k) = (k / CHUNK, k % CHUNK);
            for (field, (words, first_bit)) in packing.fields().zip(fields) {
                let [line, word, bit] = field.place(k);
                let cell = self.planes.cell(chunk, line);
                load(cell + (word * 4).wide(), words, (2 * self.pack).min(CELL_BYTES));
                first_bit.set(bit);
            }
            let (record, index) = (self.planes.record(chunk), k.over(packing.group));
            load(
                record + packing.scale_at(index).wide(),
                &[group.scale],
                packing.scale_type().size(),
            );
            if packing.shift != Shift::Middle {
                load(record + packing.shift_at(index).wide(), &[group.shift.0], 1);
            }
            if packing.scales == Scales::TwoLevel {
                load(record, &[group.upper], 4);
            }
        }
    }

    fn store(&self, slot: usize, stage: Value<'k>) {
        let (always, dtype) = (stage.ptx.always(), self.tile.dtype);
        for (&k, Pack { fields, group }) in self.places.iter().zip(&self.slots[slot]) {
            let [upper, scale, shift] = [group.upper, group.scale, group.shift.0].map(Value::get);
            let group = Group { upper, scale, shift: (shift, 0), ..*group };
            let decode = |pair: usize| {
                let fields = self.packing.fields().zip(fields);
                let codes: Codes<'k> =
                    fields.map(|(field, (words, bit))| (field, words[pair] >> *bit, 0)).collect();
                match dtype {
                    DType::F32 => group.singles(&codes).to_vec(),
                    _ => vec![group.pair(&codes, dtype)],
                }
            };
            let words: Vec<_> = (0..self.pack as usize / 2).flat_map(decode).collect();
            if self.tile.k_major {
                self.cursor.at(stage, [0, k]).store(&words, self.pack * dtype.size(), always);
            } else {
                for (index, weight) in (0..).zip(split(&words, dtype, self.pack)) {
                    self.cursor.at(stage, [0, k + index]).store(&[weight], dtype.size(), always);
                }
            }
        }
    }

    fn copy(&self, _: Value<'k>, _: Value<'k>) {
        unreachable!("weights pass through registers, so no policy copies them")
    }
}
