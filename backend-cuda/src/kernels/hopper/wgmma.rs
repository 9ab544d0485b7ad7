//! The operands of `wgmma`.

use anygemm_core::internal::packing::VECTOR_BYTES;
use anygemm_core::internal::policy::Policy;
use anygemm_core::internal::smem::SmemTile;

use crate::ptx::{Type, Value, vector};

/// One `wgmma`: a fragment of A times all of B, over the slice at `k`.
pub struct Wgmma<'k> {
    pub sums: Vec<Value<'k>>,
    /// A descriptor, or a fragment in registers.
    pub a: String,
    /// The positions of a sparse A.
    pub metadata: Option<Value<'k>>,
    pub k: u32,
    /// Unless it holds, the product replaces what the sums held.
    pub keep: Value<'k>,
}

/// Starts `products` with the tile `b`, as one group.
pub fn start<'k>(policy: &Policy, b: Descriptor<'k>, products: &[Wgmma<'k>]) {
    let (ptx, opcode, flags) = (b.low.ptx, policy.instruction.mnemonic(), flags(policy));
    ptx.wgmma_fence();
    for Wgmma { sums, a, metadata, k, keep } in products {
        let (b, sparse) =
            (b.at(0, *k), metadata.map(|it| format!(", {it}, 0")).unwrap_or_default());
        ptx.emit(format_args!("{opcode} {}, {a}, {b}{sparse}, {keep}{flags}", vector(sums)));
    }
    ptx.wgmma_commit();
}

/// The last operands of `wgmma`. Integers have none that negate A and B, and only 16-bit types in
/// shared memory have those that transpose.
fn flags(policy: &Policy) -> String {
    let [a, b] = [policy.smem.a, policy.smem.b].map(|tile| u8::from(!tile.k_major));
    let in_registers = policy.types.weights.is_some() && !policy.instruction.sparse;
    match (policy.types.a.is_integer(), policy.types.a.size(), in_registers) {
        (true, ..) => String::new(),
        (false, 2, false) => format!(", 1, 1, {a}, {b}"),
        (false, 2, true) => format!(", 1, 1, {b}"),
        (false, ..) => ", 1, 1".into(),
    }
}

/// How `wgmma` finds a tile in shared memory: the PTX ISA's "matrix descriptor". Its addresses and
/// offsets count units of 16 bytes.
#[derive(Clone, Copy)]
pub struct Descriptor<'k> {
    tile: SmemTile,
    /// The low word: the address, and the offset from slab to slab.
    low: Value<'k>,
}

impl<'k> Descriptor<'k> {
    pub fn new(tile: SmemTile, address: Value<'k>) -> Self {
        Self { tile, low: low_word(address, tile.slab_bytes()) }
    }

    pub fn in_stage(self, stage: Value<'k>) -> Self {
        Self { low: self.low + stage * (self.tile.size() >> 4), ..self }
    }

    /// The descriptor of the part that starts at `row` and `k`.
    pub fn at(self, row: u32, k: u32) -> Value<'k> {
        let pitch = self.tile.pitch_bytes();
        let low = self.low + ((self.tile.offset(row, k) * self.tile.dtype.size()) >> 4);
        // The high word: the offset from one group of eight lines to the next, and the swizzle,
        // which is 1, 2 or 3 for 128, 64 or 32 bytes.
        let high = ((8 * pitch) >> 4) | ((8 - pitch.ilog2()) << 30);
        descriptor(low, high)
    }
}

/// The descriptor of the rows that start at `address`, among lines of vectors that are `line_bytes`
/// apart. Eight vectors are what the hardware calls a core matrix, so they need no swizzle.
pub fn packed_descriptor(address: Value<'_>, line_bytes: u32) -> Value<'_> {
    descriptor(low_word(address, line_bytes), (8 * VECTOR_BYTES) >> 4)
}

fn low_word(address: Value<'_>, slab_bytes: u32) -> Value<'_> {
    // In a cluster, the upper bits of an address name the block.
    ((address & 0x3ffff) >> 4) | ((slab_bytes >> 4) << 16)
}

fn descriptor(low: Value<'_>, high: u32) -> Value<'_> {
    let (ptx, descriptor) = (low.ptx, low.ptx.register(Type::U64));
    ptx.emit(format_args!("mov.b64 {descriptor}, {}", vector(&[low, ptx.u32(high)])));
    descriptor
}
