//! Brings the tiles of one operand from global memory to shared memory.

use anygemm_core::DType;
use anygemm_core::internal::index::{Axis, Int};
use anygemm_core::internal::policy::Input;
use anygemm_core::internal::share::TileCopy;
use anygemm_core::internal::smem::{SmemTile, VECTOR_BYTES};

use super::Feed;
use crate::kernels::global::Matrix;
use crate::kernels::shared::Cursor;
use crate::ptx::{Address, Transfer, Type, Value, join, split};

/// A thread's part in loading one operand. Threads stand side by side along the operand's lines in
/// global memory, a pack each, and step down the lines together. What is outside the operand is zero.
pub struct Loader<'k> {
    /// The operand as rows by k, from the thread's first pack in the next tile. Its address is a variable.
    matrix: Matrix<'k>,
    dtype: DType,
    tile: SmemTile,
    along_k: bool,
    /// Elements that move together.
    pack: u32,
    /// The k of the thread's first pack in a tile, and its place in shared memory.
    first_k: Value<'k>,
    cursor: Cursor<'k>,
    /// The rows and k from the thread's first pack to each of its packs.
    places: Vec<[u32; 2]>,
    sides: u32,
    /// For each slot, the registers of each pack.
    slots: Vec<Vec<Vec<Value<'k>>>>,
}

impl<'k> Loader<'k> {
    /// `matrix` starts at the thread's first row, in the block's first tile. That has so many `sides` for each of its rows.
    pub fn new(matrix: Matrix<'k>, sides: u32, input: Input, copy: TileCopy, slots: u32) -> Self {
        let Input { dtype, access, stage: tile, .. } = input;
        let (ptx, along_k, ty) = (matrix.address.ptx, access.along == Axis::K, Type::of(dtype));
        let (pack, first, places) =
            (access.pack(dtype), copy.position(ptx.thread()), copy.places(copy.patch));
        let words = (pack * dtype.size()).div_ceil(ty.bytes());
        let slots =
            (0..slots).map(|_| places.iter().map(|_| ptx.registers(ty, words)).collect()).collect();
        let matrix = matrix.from([ptx.u32(0), first[1]]);
        let matrix = Matrix { address: ptx.variable(matrix.address), ..matrix };
        let (first_k, cursor) = (first[1], Cursor::new(tile, first));
        Self { matrix, dtype, tile, along_k, pack, first_k, cursor, places, sides, slots }
    }

    /// The next tile, from the thread's first pack on, when `k_left` is left from its start.
    fn take_tile(&self, k_left: Value<'k>) -> Matrix<'k> {
        let (address, extents) =
            (self.matrix.address.get(), [self.matrix.extents[0], k_left.beyond(self.first_k)]);
        self.matrix.address.set(address + self.matrix.strides[1] * self.tile.depth);
        Matrix { address, extents, ..self.matrix }
    }

    /// The place of each of the thread's packs in the stage, and its place and address in `tile`. Each address comes from
    /// the one before, so that ptxas keeps one stride in registers, and not every multiple of it.
    fn packs(&self, tile: Matrix<'k>) -> impl Iterator<Item = ([[u32; 2]; 2], Address<'k>)> {
        let (across, own) =
            (usize::from(!self.along_k), |[row, k]: [u32; 2]| [row / self.sides, k]);
        let step =
            tile.strides[across] * self.places.get(1).map_or(0, |&second| own(second)[across]);
        let addresses =
            std::iter::successors(Some(tile.address), move |&address| Some(address + step));
        self.places.iter().map(move |&at| [at, own(at)]).zip(addresses.map(Address::global))
    }
}

impl<'k> Feed<'k> for Loader<'k> {
    fn load(&self, slot: usize, k_left: Value<'k>) {
        let tile = self.take_tile(k_left);
        for (([_, at], address), words) in self.packs(tile).zip(&self.slots[slot]) {
            words.iter().for_each(|word| word.set(0));
            address.load_into(words, self.pack * self.dtype.size(), tile.has(at));
        }
    }

    fn store(&self, slot: usize, stage: Value<'k>) {
        let (always, wide) = (stage.ptx.always(), self.tile.dtype);
        for (&[row, k], words) in self.places.iter().zip(&self.slots[slot]) {
            let elements = || {
                split(words, self.dtype, self.pack).into_iter().map(|it| it.widen(self.dtype, wide))
            };
            if self.along_k == self.tile.k_major {
                let words = if wide == self.dtype {
                    words.clone()
                } else {
                    join(&elements().collect::<Vec<_>>(), 8 * wide.size())
                };
                self.cursor.at(stage, [row, k]).store(&words, self.pack * wide.size(), always);
            } else {
                for (index, element) in (0..).zip(elements()) {
                    let at = if self.along_k { [row, k + index] } else { [row + index, k] };
                    self.cursor.at(stage, at).store(&[element], wide.size(), always);
                }
            }
        }
    }

    fn transfers(&self, stage: Value<'k>, k_left: Value<'k>) -> Vec<Transfer<'k>> {
        let tile = self.take_tile(k_left);
        let (along, across) = (usize::from(self.along_k), usize::from(!self.along_k));
        let bytes_in_line =
            tile.extents[along].at_most(stage.constant(self.pack)) * self.dtype.size();
        let transfer = |([staged, at], from): ([[u32; 2]; 2], _)| Transfer {
            to: self.cursor.at(stage, staged),
            from,
            bytes: VECTOR_BYTES,
            valid: tile.extents[across].gt(at[across]).select(bytes_in_line, 0),
            guard: stage.ptx.always(),
        };
        self.packs(tile).map(transfer).collect()
    }
}
