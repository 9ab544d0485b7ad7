//! Decodes quantised weights from a stage straight into the fragments that `mma.sync` takes for its A.
//!
//! A column's vector is a row to `ldmatrix`, which gives each lane the word that has that lane's pairs.

use std::cell::RefCell;
use std::collections::HashMap;

use anygemm_core::DType;
use anygemm_core::internal::packing::{CHUNK, Shift, VECTOR_BYTES, VECTOR_WORDS};
use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::share::RUN;
use anygemm_core::internal::staged::{StagedChunk, column};
use anygemm_core::internal::types::Types;

use super::fragments::{BLOCK_ROWS, Blocks, blocks};
use crate::kernels::bytes;
use crate::kernels::site::Site;
use crate::kernels::weights::{Group, codes_at, inverse};
use crate::ptx::{Address, Type, Value};

/// A wave's columns of the weights, of which a lane has a run.
pub struct Unpacker<'k> {
    chunk: StagedChunk,
    dtype: DType,
    slice_depth: u32,
    /// Whether fragments have the bare codes.
    pub is_bare: bool,
    /// Bytes from a stage's start: to the vector whose address the lane gives to `ldmatrix`, and to its records.
    vector: Value<'k>,
    records: Value<'k>,
    /// The inverse of the factor of each of the lane's columns, if the kernel has factors.
    inverses: Vec<Option<Value<'k>>>,
    /// The words that have been read of the current chunk, by their address. Each is read when a slice first needs it.
    read: RefCell<HashMap<u32, Vec<Value<'k>>>>,
    pub sets: Vec<Fragments<'k>>,
}

/// One slice of the lane's columns.
pub struct Fragments<'k> {
    pub weights: Blocks<'k>,
    /// Beside bare codes: the lower level of any mins, and for each column its group's scale and that of its mins.
    pub mins: Option<Blocks<'k>>,
    pub scales: [Vec<Value<'k>>; 2],
}

impl<'k> Unpacker<'k> {
    /// For a wave of this `team`, whose columns start at `first` in the tile at `site`.
    pub fn new(
        policy: &Policy,
        site: &Site<'k>,
        [team, first]: [Value<'k>; 2],
        is_bare: bool,
        sets: u32,
    ) -> Self {
        let (ptx, lane) = (first.ptx, first.ptx.lane());
        let packing = policy.types.packings()[0].expect("it decodes weights");
        let (chunk, slice_depth) = (
            StagedChunk { packing, columns: policy.tile.m, sides: policy.types.sides(0) },
            policy.wave_tile.k,
        );
        let (start, own) = (team * chunk.size(), first + column(ptx.u32(0), lane / 4));
        let dtype = policy.instruction.a;
        let fragment = || blocks(ptx, Type::U32, [RUN, slice_depth * dtype.size() / VECTOR_BYTES]);
        let set = |_| Fragments {
            weights: fragment(),
            mins: (is_bare && packing.shift == Shift::Min && dtype.size() > 1).then(fragment),
            scales: [(); 2].map(|()| ptx.registers(Type::F32, RUN)),
        };
        let (sides, Site { job, origin }) = (policy.types.sides(0), site.at_row(0, own));
        let inverse_of =
            |nth| inverse(&Site { job: job.of_side(ptx.u32(nth % sides)), origin }, nth / sides);
        Self {
            chunk,
            dtype,
            slice_depth,
            is_bare,
            vector: start + chunk.vector(first + column(lane / BLOCK_ROWS, lane % BLOCK_ROWS)),
            records: start + own * chunk.record_bytes(),
            inverses: (0..RUN).map(inverse_of).collect(),
            read: RefCell::default(),
            sets: (0..sets).map(set).collect(),
        }
    }

    /// Whether a slice is the first to have the scale of the codes, and of the mins. The slice past the last is.
    pub fn starts(&self, slice: u32) -> [bool; 2] {
        [self.chunk.packing.group, CHUNK]
            .map(|depth| (slice * self.slice_depth).is_multiple_of(depth))
    }

    /// Reads a slice as bytes. Such a kernel has one set of fragments.
    pub fn read_bytes(&self, types: &Types, stage: Value<'k>, slice: u32) {
        if slice == 0 {
            self.read.borrow_mut().clear();
        }
        for (nth, row) in self.sets[0].weights.iter().enumerate() {
            for (k, four) in (slice * self.slice_depth..).step_by(VECTOR_BYTES as usize).zip(row) {
                let word = |line| self.word(stage, nth, line);
                four.set(bytes::at(&self.chunk.packing, types, k, word, || {
                    self.group(stage, nth, k)
                }));
            }
        }
    }

    /// The scale and the offset of a slice's bytes, in each of the lane's columns.
    pub fn scales_of_bytes(&self, stage: Value<'k>, slice: u32) -> Vec<[Value<'k>; 2]> {
        let group = |nth| self.group(stage, nth, slice * self.slice_depth);
        (0..RUN as usize).map(|nth| group(nth).of_bytes(self.dtype)).collect()
    }

    pub fn read(&self, stage: Value<'k>, slice: u32, set: usize) {
        // The mainloop starts again after a tile's first slice. Reading those words twice saves carrying them round.
        if slice <= 1 {
            self.read.borrow_mut().clear();
        }
        let (Fragments { weights, mins, scales }, first_k) =
            (&self.sets[set], slice * self.slice_depth);
        for (nth, row) in weights.iter().enumerate() {
            let group = |k| self.group(stage, nth, k);
            for (k, pair) in
                (first_k..).step_by((VECTOR_BYTES / self.dtype.size()) as usize).zip(row)
            {
                let codes = codes_at(&self.chunk.packing, k, |line, _| self.word(stage, nth, line));
                pair.set(match self.is_bare {
                    true => group(k).unscaled_pair(codes, self.dtype),
                    false => group(k).pair(codes, self.dtype),
                });
            }
            let [ends_group, ends_chunk] = self.starts(slice + 1);
            if self.is_bare && ends_group {
                scales[0][nth].set(group(first_k).scale());
            }
            if let Some(mins) = mins {
                mins[nth].iter().for_each(|pair| pair.set(group(first_k).min_pair(self.dtype)));
                if ends_chunk {
                    scales[1][nth].set(group(first_k).min_scale());
                }
            }
        }
    }

    /// The lane's word in a line of its `nth` column.
    fn word(&self, stage: Value<'k>, nth: usize, line: u32) -> Value<'k> {
        let at = Address::shared(stage + self.vector).plus(line * self.chunk.line_bytes());
        self.once(at, |words| at.load_matrices(words, false))[nth]
    }

    fn group(&self, stage: Value<'k>, nth: usize, k: u32) -> Group<'k> {
        let word = |index: u32| {
            let byte = self.chunk.records() + nth as u32 * self.chunk.record_bytes() + 4 * index;
            let at = Address::shared(stage + self.records).plus(byte - byte % VECTOR_BYTES);
            let words =
                self.once(at, |words| at.load_into(words, VECTOR_BYTES, stage.ptx.always()));
            words[(byte % VECTOR_BYTES / 4) as usize]
        };
        Group { inverse: self.inverses[nth], ..Group::at(self.chunk.packing, word, k) }
    }

    /// The four words that `load` reads from `at`, unless it has done so already.
    fn once(&self, at: Address<'k>, load: impl FnOnce(&[Value<'k>])) -> Vec<Value<'k>> {
        let read = || {
            let words = at.base.ptx.registers(Type::U32, VECTOR_WORDS);
            load(&words);
            words.into_iter().map(Value::get).collect()
        };
        self.read.borrow_mut().entry(at.offset).or_insert_with(read).clone()
    }
}
