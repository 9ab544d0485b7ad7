//! Addresses in tiles of shared memory.

use anygemm_core::internal::smem::SmemTile;

use crate::ptx::{Address, Value};

/// A thread's place in a tile, from which it reaches its other places with constants.
#[derive(Clone, Copy)]
pub struct Cursor<'k> {
    tile: SmemTile,
    /// Bytes from the start of the tile.
    offset: Value<'k>,
}

impl<'k> Cursor<'k> {
    pub fn new(tile: SmemTile, [row, k]: [Value<'k>; 2]) -> Self {
        Self { tile, offset: tile.offset(row, k) * tile.dtype.size() }
    }

    /// The address `rows` and `k` further on, in the copy of the tile that starts at `start`. Adding
    /// them to the cursor's own must not carry: see [`SmemTile::displacement`].
    pub fn at(&self, start: Value<'k>, [rows, k]: [u32; 2]) -> Address<'k> {
        let [flip, shift] =
            self.tile.displacement(rows, k).map(|elements| elements * self.tile.dtype.size());
        Address::shared(start + (self.offset ^ flip)).plus(shift)
    }
}
