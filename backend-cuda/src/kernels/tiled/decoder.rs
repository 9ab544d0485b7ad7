//! Brings the tiles of quantised or sparse weights to shared memory, as numbers.

use std::cell::RefCell;

use anygemm_core::DType;
use anygemm_core::internal::index::Int;
use anygemm_core::internal::packing::{CHUNK, Packing};
use anygemm_core::internal::share::TileCopy;
use anygemm_core::internal::smem::SmemTile;

use super::Feed;
use crate::kernels::global::Planes;
use crate::kernels::shared::Cursor;
use crate::kernels::sparse::spread;
use crate::kernels::weights::{Group, codes_at};
use crate::ptx::{Address, Ptx, Type, Value, join, split};

/// A thread's part in decoding the weights. Threads stand side by side along the weights' columns, and
/// each takes a few packs along k. What is outside the weights is zero.
pub struct Decoder<'k> {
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
    slots: Vec<Vec<Box<dyn Pack<'k> + 'k>>>,
    /// The words of each pack of the slot that was decoded last.
    decoded: RefCell<Vec<Vec<Value<'k>>>>,
}

impl<'k> Decoder<'k> {
    /// `planes` start at the thread's column, and the block's first tile at `k`. `inverse` is that of the
    /// column's factor.
    pub fn new(
        planes: Planes<'k>,
        inverse: Option<Value<'k>>,
        k: Value<'k>,
        tile: SmemTile,
        copy: TileCopy,
        slots: u32,
    ) -> Self {
        let (ptx, packing, [_, pack]) = (k.ptx, planes.packing, copy.patch);
        let first = copy.position(ptx.thread());
        let places: Vec<_> = copy.places(copy.patch).into_iter().map(|[_, k]| k).collect();
        let registers = |_: &u32| -> Box<dyn Pack<'k> + 'k> {
            match packing.sparse() {
                Some(dtype) => Box::new(Sparse::new(ptx, dtype, pack)),
                None => Box::new(Quantised::new(ptx, packing, pack, inverse)),
            }
        };
        Self {
            planes,
            tile,
            pack,
            first_k: first[1],
            cursor: Cursor::new(tile, first),
            slots: (0..slots).map(|_| places.iter().map(registers).collect()).collect(),
            places,
            next_k: ptx.variable(k),
            decoded: RefCell::default(),
        }
    }
}

impl<'k> Feed<'k> for Decoder<'k> {
    fn load(&self, slot: usize, k_left: Value<'k>) {
        let tile_k = self.next_k.get();
        self.next_k.set(tile_k + self.tile.depth);
        for (&place, pack) in self.places.iter().zip(&self.slots[slot]) {
            let inside = self.planes.columns.gt(0) & k_left.gt(self.first_k + place);
            let k = tile_k + self.first_k + place;
            pack.load(&self.planes, [k / CHUNK, k % CHUNK], &fetch_if(inside));
        }
    }

    fn decode(&self, slot: usize) {
        self.decoded
            .replace(self.slots[slot].iter().map(|it| it.decode(self.tile.dtype)).collect());
    }

    fn store(&self, _: usize, stage: Value<'k>) {
        let (always, dtype) = (stage.ptx.always(), self.tile.dtype);
        for (&k, words) in self.places.iter().zip(self.decoded.take()) {
            if self.tile.k_major {
                self.cursor.at(stage, [0, k]).store(&words, self.pack * dtype.size(), always);
            } else {
                for (index, weight) in (0..).zip(split(&words, dtype, self.pack)) {
                    self.cursor.at(stage, [0, k + index]).store(&[weight], dtype.size(), always);
                }
            }
        }
    }
}

/// So many quantised weights from `k` on in the first column of `planes`, as f32. They are zeros where `guard` fails.
pub fn decode_run<'k>(
    planes: &Planes<'k>,
    k: Value<'k>,
    count: u32,
    guard: Value<'k>,
) -> Vec<Value<'k>> {
    let pack = Quantised::new(k.ptx, planes.packing, count, None);
    pack.load(planes, [k / CHUNK, k % CHUNK], &fetch_if(guard));
    pack.decode(DType::F32).into_iter().map(|it| it.cast(Type::F32)).collect()
}

fn fetch_if<'k>(guard: Value<'k>) -> impl Fn(Value<'k>, &[Value<'k>], u32) {
    move |address, words, bytes| {
        words.iter().for_each(|word| word.set(0));
        Address::global(address).load_into(words, bytes, guard);
    }
}

/// Loads so many bytes from an address into some words.
type Fetch<'f, 'k> = &'f dyn Fn(Value<'k>, &[Value<'k>], u32);

/// The registers in which a pack of weights waits.
trait Pack<'k> {
    /// Loads the pack that starts in a chunk, at some k in it.
    fn load(&self, planes: &Planes<'k>, at: [Value<'k>; 2], fetch: Fetch<'_, 'k>);

    /// The words that hold its weights as `to`.
    fn decode(&self, to: DType) -> Vec<Value<'k>>;
}

struct Quantised<'k> {
    /// For each field, a word for each pair, and the bit at which the pairs start.
    fields: Vec<(Vec<Value<'k>>, Value<'k>)>,
    group: Group<'k>,
}

impl<'k> Quantised<'k> {
    fn new(ptx: &'k Ptx, packing: Packing, count: u32, inverse: Option<Value<'k>>) -> Self {
        let word = || ptx.register(Type::U32);
        Self {
            fields: packing
                .fields()
                .map(|_| (ptx.registers(Type::U32, count / 2), word()))
                .collect(),
            group: Group { inverse, ..Group::new(packing, |_| (word(), 0)) },
        }
    }
}

impl<'k> Pack<'k> for Quantised<'k> {
    fn load(&self, planes: &Planes<'k>, [chunk, k]: [Value<'k>; 2], fetch: Fetch<'_, 'k>) {
        let Group { packing, entries, .. } = self.group;
        for (field, (words, first_bit)) in packing.fields().zip(&self.fields) {
            let [line, word, bit] = field.place(k);
            fetch(planes.vector(chunk, line) + (word * 4).wide(), words, 4 * words.len() as u32);
            first_bit.set(bit);
        }
        let (record, group) = (planes.record(chunk), k.over(packing.group));
        for (entry, (word, _)) in packing.entries().zip(entries.into_iter().flatten()) {
            let at = record + packing.entry_at(entry, group).wide();
            fetch(at, &[word], packing.entry_type(entry).size());
        }
    }

    fn decode(&self, to: DType) -> Vec<Value<'k>> {
        let Group { packing, entries, .. } = self.group;
        let group =
            Group { entries: entries.map(|it| it.map(|(word, _)| (word.get(), 0))), ..self.group };
        let decode = |pair: usize| {
            let fields = packing.fields().zip(&self.fields);
            let words: Vec<_> =
                fields.map(|(field, (words, bit))| (field.lowest, words[pair] >> *bit)).collect();
            let of_line =
                |line, _| words.iter().find(|it| it.0 == line).expect("a field starts there").1;
            let codes = codes_at(&packing, 0, of_line);
            match to {
                DType::F32 => group.singles(codes).to_vec(),
                _ => vec![group.pair(codes, to)],
            }
        };
        (0..self.fields[0].0.len()).flat_map(decode).collect()
    }
}

struct Sparse<'k> {
    dtype: DType,
    count: u32,
    kept: Vec<Value<'k>>,
    /// A word of the record, and the bit at which the pack's positions start in it.
    positions: [Value<'k>; 2],
}

impl<'k> Sparse<'k> {
    fn new(ptx: &'k Ptx, dtype: DType, count: u32) -> Self {
        let kept = ptx.registers(Type::U32, (count / 2 * dtype.size()).div_ceil(4));
        Self { dtype, count, kept, positions: [(); 2].map(|()| ptx.register(Type::U32)) }
    }
}

impl<'k> Pack<'k> for Sparse<'k> {
    fn load(&self, planes: &Planes<'k>, [chunk, k]: [Value<'k>; 2], fetch: Fetch<'_, 'k>) {
        let [line, byte, bit] = planes.packing.kept_place(k);
        fetch(
            planes.vector(chunk, line) + byte.wide(),
            &self.kept,
            self.count / 2 * self.dtype.size(),
        );
        fetch(planes.record(chunk) + (bit / 32 * 4).wide(), &self.positions[..1], 4);
        self.positions[1].set(bit % 32);
    }

    fn decode(&self, to: DType) -> Vec<Value<'k>> {
        let weights =
            spread(&self.kept, self.positions[0] >> self.positions[1], self.dtype, self.count);
        join(&weights.iter().map(|it| it.widen(self.dtype, to)).collect::<Vec<_>>(), 8 * to.size())
    }
}
