//! The descriptors through which TMA reaches a matrix.

use std::ffi::c_void;

use anygemm_core::internal::plan::Product;
use anygemm_core::internal::policy::{Placed, Policy};
use anygemm_core::internal::smem::{CHUNK_BYTES, SmemTile, Staging};
use anygemm_core::{DType, Error, Layout, Result, SmemLayout};
use cudarc::driver::sys::{self, CUtensorMap};

use super::driver::Checked;
use crate::arguments::ProductArguments;
use crate::kernels::lines_per_block;

/// A map that the kernel won't use.
const UNUSED: CUtensorMap = CUtensorMap { opaque: [0; 16] };

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    /// A `wide` load has the cache fetch 256 bytes for each line. That streams weights a little
    /// faster, and the scattered slices of a split product slower.
    Load {
        wide: bool,
    },
    Store,
}

/// The maps of a Hopper kernel, in the order of its parameters.
pub fn all(
    policy: &Policy,
    product: &Product,
    arguments: &ProductArguments,
) -> Result<[CUtensorMap; 5]> {
    let input = |address, matrix: Layout, tile: &SmemTile, lines: u32| {
        let left_over = if tile.k_major { matrix.rows() as u32 % lines } else { 0 };
        let map =
            |lines| encode(address, matrix, tile, lines, Use::Load { wide: !policy.partials });
        Ok::<_, Error>([map(lines)?, map(left_over)?])
    };
    let (smem, [a_lines, b_lines]) = (&policy.smem, lines_per_block(policy));
    let a = Placed::a(product.a.layout).lines(policy.a.along);
    let b = Placed::b(product.b.layout).lines(policy.b.along);
    let [a, a_edge] = input(arguments.a.address, a, &smem.a, a_lines)?;
    let [b, b_edge] = input(arguments.b.address, b, &smem.b, b_lines)?;
    let d = match smem.staging.filter(|_| arguments.d_in_chunks == 1) {
        Some(Staging { tile, .. }) => {
            encode(arguments.d.address, product.d.layout, &tile, tile.rows, Use::Store)?
        }
        None => UNUSED,
    };
    Ok([a, a_edge, b, b_edge, d])
}

/// The map that moves boxes of `box_lines` lines between one slab of `tile` and a matrix whose rows
/// are contiguous and aligned, and start at `address`. TMA reads zeros outside the matrix, and
/// writes nothing there.
fn encode(
    address: u64,
    matrix: Layout,
    tile: &SmemTile,
    box_lines: u32,
    usage: Use,
) -> Result<CUtensorMap> {
    use sys::{CUtensorMapDataType::*, CUtensorMapL2promotion::*, CUtensorMapSwizzle::*};
    if matrix.is_empty() || box_lines == 0 {
        return Ok(UNUSED);
    }
    let size = u64::from(tile.dtype.size());
    let data_type = match size {
        // TMA rounds these to tf32 on the way. The tensor cores would only truncate them.
        _ if usage != Use::Store && tile.dtype == DType::F32 => CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
        1 => CU_TENSOR_MAP_DATA_TYPE_UINT8,
        2 => CU_TENSOR_MAP_DATA_TYPE_UINT16,
        _ => CU_TENSOR_MAP_DATA_TYPE_UINT32,
    };
    let swizzle = match (tile.layout, tile.pitch_bytes()) {
        (SmemLayout::Xor, 128) => CU_TENSOR_MAP_SWIZZLE_128B,
        (SmemLayout::Xor, 64) => CU_TENSOR_MAP_SWIZZLE_64B,
        (SmemLayout::Xor, 32) => CU_TENSOR_MAP_SWIZZLE_32B,
        _ => CU_TENSOR_MAP_SWIZZLE_NONE,
    };
    let promotion = match usage {
        Use::Load { wide: true } => CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        _ => CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
    };
    let extents = [matrix.cols() as u64, matrix.rows() as u64];
    // A lone row may have any stride, and the driver wants a valid one.
    let pitch = match matrix.rows() {
        1 => (extents[0] * size).next_multiple_of(CHUNK_BYTES.into()),
        _ => matrix.row_stride() as u64 * size,
    };
    let mut map = UNUSED;
    // SAFETY: the arrays have the lengths that a rank of 2 calls for, and the driver doesn't read
    // the matrix here.
    let status = unsafe {
        sys::cuTensorMapEncodeTiled(
            &mut map,
            data_type,
            2,
            address as *mut c_void,
            extents.as_ptr(),
            [pitch].as_ptr(),
            [tile.pitch(), box_lines].as_ptr(),
            [1, 1].as_ptr(),
            sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle,
            promotion,
            sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    };
    status.result().checked().map(|()| map)
}
