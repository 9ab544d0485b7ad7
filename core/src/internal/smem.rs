//! Shared memory: where each element of a tile lies, and how large everything is.

use super::index::{Axis, Int};
use crate::{DType, SmemDescription, SmemLayout};

/// The widest access of a thread, which `xor` keeps together.
pub const VECTOR_BYTES: u32 = 16;
/// The 32 banks of 4 bytes repeat after this many bytes.
pub const BANK_LINE_BYTES: u32 = 128;
/// The least that a cache moves at a time.
pub(crate) const SECTOR_BYTES: u32 = 32;
/// Bytes of a barrier that lives in shared memory.
pub const BARRIER_BYTES: u32 = 8;

/// One tile in shared memory: `rows` of m or n, by `depth` of k.
///
/// It is stored as *lines* of adjacent elements: the rows if it is k-major, else the columns. A tile
/// of D takes n for its depth.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct SmemTile {
    pub layout: SmemLayout,
    pub dtype: DType,
    pub rows: u32,
    pub depth: u32,
    pub k_major: bool,
    /// Bytes that move together: a power of two, at least one element, and one vector under `xor`.
    pub vector_bytes: u32,
}

impl SmemTile {
    /// Rows that follow each other without a gap.
    pub const fn plain(dtype: DType, [rows, depth]: [u32; 2], vector_bytes: u32) -> Self {
        Self { layout: SmemLayout::Plain, dtype, rows, depth, k_major: true, vector_bytes }
    }

    /// Elements that are contiguous, aligned and moved together.
    pub const fn pack(&self) -> u32 {
        self.vector_bytes / self.dtype.size()
    }

    pub const fn lines(&self) -> u32 {
        if self.k_major { self.rows } else { self.depth }
    }

    /// Elements in a line.
    pub const fn line_length(&self) -> u32 {
        if self.k_major { self.depth } else { self.rows }
    }

    /// Elements from one line to the next. An `xor` tile with longer lines is cut into slabs of this
    /// width: the widest of 128, 64 and 32 bytes that divides its lines.
    pub const fn pitch(&self) -> u32 {
        match self.layout {
            SmemLayout::Plain => self.line_length(),
            SmemLayout::Padded => self.line_length() + self.pack(),
            SmemLayout::Xor => {
                let widths = (self.line_length() * self.dtype.size()) | BANK_LINE_BYTES;
                (1 << widths.trailing_zeros()) / self.dtype.size()
            }
        }
    }

    pub const fn pitch_bytes(&self) -> u32 {
        self.pitch() * self.dtype.size()
    }

    /// The slabs of an `xor` tile. Other layouts have one.
    pub const fn slabs(&self) -> u32 {
        self.line_length().div_ceil(self.pitch())
    }

    /// Bytes from one slab to the next.
    pub const fn slab_bytes(&self) -> u32 {
        (self.lines() * self.pitch_bytes()).next_multiple_of(self.alignment())
    }

    /// Bytes of the tile.
    pub const fn size(&self) -> u32 {
        self.slabs() * self.slab_bytes()
    }

    /// What the tile's address must be a multiple of. The `xor` pattern repeats after eight lines,
    /// and hardware takes it from the bits of the address.
    pub const fn alignment(&self) -> u32 {
        match self.layout {
            SmemLayout::Plain | SmemLayout::Padded => self.vector_bytes,
            SmemLayout::Xor => 8 * self.pitch_bytes(),
        }
    }

    /// The offset, in elements, of the element at `row` and `k`.
    pub fn offset<I: Int>(&self, row: I, k: I) -> I {
        if self.k_major { self.offset_in_line(row, k) } else { self.offset_in_line(k, row) }
    }

    /// How an offset changes from one element to the one `rows` and `k` further on: it is xor-ed with
    /// the first number, and the second is added. So a thread computes one offset, and reaches its
    /// others with constants.
    ///
    /// Under `xor` this holds if neither sum carries: not in the low three bits of the line, nor in
    /// the position within a slab.
    pub fn displacement(&self, rows: u32, k: u32) -> [u32; 2] {
        let offset = self.offset(rows, k);
        let flip = if self.layout == SmemLayout::Xor { offset % self.pitch() } else { 0 };
        [flip, offset - flip]
    }

    /// The offset, in elements, of the element at `position` along `line`.
    pub fn offset_in_line<I: Int>(&self, line: I, position: I) -> I {
        let (pitch, size) = (self.pitch(), self.dtype.size());
        match self.layout {
            SmemLayout::Plain | SmemLayout::Padded => line.times(pitch) + position,
            SmemLayout::Xor => {
                let slab = position.over(pitch).times(self.slab_bytes() / size);
                let bank_line = line.over(BANK_LINE_BYTES / self.pitch_bytes());
                let key = bank_line.modulo(self.pitch_bytes() / VECTOR_BYTES);
                slab + line.times(pitch) + (position.modulo(pitch) ^ key.times(VECTOR_BYTES / size))
            }
        }
    }
}

/// Buffers through which the epilogue passes tiles of D.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Staging {
    pub tile: SmemTile,
    pub buffers: u32,
}

impl Staging {
    /// The axis of D along which a buffer's lines run.
    pub const fn along(&self) -> Axis {
        if self.tile.k_major { Axis::N } else { Axis::M }
    }
}

/// All the shared memory of a kernel, in order: the stages of A, those of B and of its metadata, staging,
/// barriers, a table, a flag.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Smem {
    pub a: SmemTile,
    pub b: SmemTile,
    /// For each stage, the positions of a sparse B that is stored as a tile, or scales.
    pub metadata: Option<SmemTile>,
    pub stages: u32,
    pub staging: Option<Staging>,
    /// Barriers that live in shared memory.
    pub barriers: u32,
    /// The f32 of a table in which codes are looked up.
    pub table: u32,
    /// Whether a word tells a block if it has a tile. WGSL lets no barrier depend on writable global memory.
    pub has_flag: bool,
}

impl Smem {
    /// Stages of A and B, and nothing else.
    pub const fn new(a: SmemTile, b: SmemTile, stages: u32) -> Self {
        Self { a, b, metadata: None, stages, staging: None, barriers: 0, table: 0, has_flag: false }
    }

    /// For a kernel that stages neither input, and reads `pack` elements of these types at a time.
    pub fn unstaged(dtypes: [DType; 2], pack: u32, staging: Option<Staging>) -> Self {
        let [a, b] = dtypes.map(|dtype| SmemTile::plain(dtype, [0, 1], pack * dtype.size()));
        Self { staging, ..Self::new(a, b, 0) }
    }

    /// Bytes of one stage of A. The first is at offset zero.
    pub const fn size_a(&self) -> u32 {
        self.a.size()
    }

    /// Bytes of one stage of B.
    pub const fn size_b(&self) -> u32 {
        self.b.size()
    }

    /// The offset, in bytes, of the first stage of B.
    pub const fn offset_b(&self) -> u32 {
        (self.stages * self.size_a()).next_multiple_of(self.b.alignment())
    }

    /// The offset, in bytes, of the first stage of metadata.
    pub const fn offset_metadata(&self) -> u32 {
        self.offset_b() + self.stages * self.size_b()
    }

    /// The offset, in bytes, of the first staging buffer.
    pub fn offset_staging(&self) -> u32 {
        // Kernels that have barriers store through TMA, whose boxes start on a line of the banks.
        let least = if self.barriers > 0 { BANK_LINE_BYTES } else { 1 };
        let alignment = self.staging.map_or(1, |staging| staging.tile.alignment().max(least));
        let metadata = self.metadata.map_or(0, |tile| self.stages * tile.size());
        (self.offset_metadata() + metadata).next_multiple_of(alignment)
    }

    /// The offset, in bytes, of the first barrier.
    pub fn offset_barriers(&self) -> u32 {
        let staging = self.staging.map_or(0, |staging| staging.buffers * staging.tile.size());
        let alignment = if self.barriers == 0 { 1 } else { BARRIER_BYTES };
        (self.offset_staging() + staging).next_multiple_of(alignment)
    }

    /// Bytes in all.
    pub fn size(&self) -> u32 {
        self.offset_barriers()
            + self.barriers * BARRIER_BYTES
            + (self.table + u32::from(self.has_flag)) * DType::F32.size()
    }

    /// What the address of the whole must be a multiple of.
    pub fn alignment(&self) -> u32 {
        let staging = self.staging.map_or(1, |staging| staging.tile.alignment());
        self.a.alignment().max(self.b.alignment()).max(staging).max(BARRIER_BYTES)
    }

    pub fn describe(&self) -> SmemDescription {
        SmemDescription {
            layout: self.a.layout,
            size_a: self.size_a(),
            size_b: self.size_b(),
            size: self.size(),
            pack_a: self.a.pack(),
            pack_b: self.b.pack(),
        }
    }
}
