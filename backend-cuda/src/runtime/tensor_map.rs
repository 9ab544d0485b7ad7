//! The descriptors through which TMA reaches a matrix.

use std::ffi::c_void;

use anygemm_core::internal::smem::{CHUNK_BYTES, SmemTile};
use anygemm_core::{DType, Layout, Result, SmemLayout};
use cudarc::driver::sys::{self, CUtensorMap};

use super::driver::Checked;

/// A map that the kernel won't use.
pub const UNUSED: CUtensorMap = CUtensorMap { opaque: [0; 16] };

/// The map that moves boxes of `box_lines` lines between one slab of `tile` and a matrix whose rows
/// are contiguous and aligned, and start at `address`. TMA reads zeros outside the matrix, and
/// writes nothing there.
pub fn encode(
    address: u64,
    matrix: Layout,
    tile: &SmemTile,
    box_lines: u32,
    is_input: bool,
) -> Result<CUtensorMap> {
    use sys::{CUtensorMapDataType::*, CUtensorMapSwizzle::*};
    if matrix.is_empty() {
        return Ok(UNUSED);
    }
    let size = u64::from(tile.dtype.size());
    let data_type = match size {
        // TMA rounds these to tf32 on the way. The tensor cores would only truncate them.
        _ if is_input && tile.dtype == DType::F32 => CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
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
            sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    };
    status.result().checked().map(|()| map)
}
