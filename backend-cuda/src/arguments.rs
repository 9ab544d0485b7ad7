//! The arguments of kernels. The host fills these records, and kernels load their fields by offset.

use anygemm_core::DType;
use anygemm_core::internal::index::Axis;
use anygemm_core::internal::launch::{Launch, Region, Slot};
use anygemm_core::internal::order::{Partition, TileOrder};
use anygemm_core::internal::plan::{Operand, Tiled};
use anygemm_core::internal::policy::{Access, Placed};
use anygemm_core::internal::smem::CHUNK_BYTES;

/// The address of a matrix's element (0, 0), and its strides in bytes.
#[derive(Debug, Clone, Copy, Default)]
#[repr(C)]
pub struct MatrixArguments {
    pub address: u64,
    pub row_stride: i64,
    pub col_stride: i64,
}

impl MatrixArguments {
    pub fn new(Operand { slot, layout }: Operand, launch: &Launch<Region>) -> Self {
        let size = layout.dtype().size();
        // What wraps here is the stride of an axis of size 1, or the offset of an empty matrix.
        let start = layout.offset().wrapping_mul(size.into());
        Self {
            address: launch.buffer(slot).address.wrapping_add(start),
            row_stride: layout.row_stride().wrapping_mul(size.into()),
            col_stride: layout.col_stride().wrapping_mul(size.into()),
        }
    }
}

/// For product kernels and the reduce kernel.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct ProductArguments {
    pub a: MatrixArguments,
    /// Bᵀ, so that kernels treat both inputs as rows by k.
    pub b: MatrixArguments,
    /// Its address is zero if it isn't to be read.
    pub c: MatrixArguments,
    pub d: MatrixArguments,
    /// The address of the first slot of partial sums.
    pub partials: u64,
    /// Bits in the epilogue's type.
    pub alpha: u64,
    pub beta: u64,
    pub m: u32,
    pub n: u32,
    pub k: u32,
    /// 1 if D's rows are whole, aligned chunks, which TMA can store.
    pub d_in_chunks: u32,
    pub order: TileOrder<u32>,
    pub partition: Partition<u32>,
}

impl ProductArguments {
    pub fn new(tiled: &Tiled, scalar: DType, launch: &Launch<Region>) -> Self {
        let (product, size) = (&tiled.product, tiled.product.size());
        let matrix = |operand| MatrixArguments::new(operand, launch);
        let chunks = Access::vectors(Axis::N, CHUNK_BYTES);
        let d_buffer = launch.buffer(product.d.slot).address;
        Self {
            a: matrix(product.a),
            b: matrix(product.b.transposed()),
            c: product.c.map(matrix).unwrap_or_default(),
            d: matrix(product.d),
            partials: launch.buffer(Slot::Workspace).address + tiled.partials,
            alpha: scalar.encode(product.alpha),
            beta: scalar.encode(product.beta),
            m: size.m,
            n: size.n,
            k: size.k,
            d_in_chunks: Placed::output(product.d.layout).allows(chunks, d_buffer).into(),
            order: tiled.order,
            partition: tiled.partition,
        }
    }
}

/// For the repack kernel, which makes two copies in one launch. A launch costs more than a small copy.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct RepackArguments {
    pub copies: [CopyArguments; 2],
    /// The blocks that make the first copy. Any others make the second.
    pub first_blocks: u32,
}

#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct CopyArguments {
    pub from: MatrixArguments,
    pub to: MatrixArguments,
    pub rows: u32,
    pub cols: u32,
}

impl CopyArguments {
    pub fn new(from: Operand, to: Operand, launch: &Launch<Region>) -> Self {
        Self {
            from: MatrixArguments::new(from, launch),
            to: MatrixArguments::new(to, launch),
            rows: to.layout.rows() as u32,
            cols: to.layout.cols() as u32,
        }
    }
}
