//! The descriptors through which TMA reaches a matrix.

use std::sync::{Mutex, PoisonError};

use anygemm_core::internal::plan::Product;
use anygemm_core::internal::policy::{Placed, Policy};
use anygemm_core::internal::smem::{CHUNK_BYTES, SmemTile, Staging};
use anygemm_core::{DType, Error, Layout, Result, SmemLayout};

use super::driver::Checked;
use super::ffi::{Driver, TensorMap};
use crate::arguments::ProductArguments;
use crate::kernels::lines_per_block;

/// A map that the kernel won't use.
const UNUSED: TensorMap = TensorMap([0; 16]);

/// From `CUtensorMapDataType`. The unsigned integers of 1, 2 and 4 bytes are 0, 1 and 2.
const TFLOAT32: u32 = 11;
/// From `CUtensorMapL2promotion`.
const FETCH_128_BYTES: u32 = 2;
const FETCH_256_BYTES: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    /// A `wide` load has the cache fetch 256 bytes for each line. That streams weights a little
    /// faster, and the scattered slices of a split product slower.
    Load {
        wide: bool,
    },
    Store,
}

/// The maps of a plan's latest launch. Most launches differ from the one before only in their
/// addresses, and moving a map is cheaper than encoding one.
#[derive(Debug, Default)]
pub struct Latest(Mutex<Option<(Shapes, [TensorMap; 5])>>);

/// All that a plan's maps depend on, but for addresses: A, B and D at offset zero, and whether D has a map.
type Shapes = ([Layout; 3], u32);

impl Latest {
    /// The maps of the plan's Hopper kernel, in the order of its parameters.
    pub fn maps(
        &self,
        policy: &Policy,
        product: &Product,
        arguments: &ProductArguments,
    ) -> Result<[TensorMap; 5]> {
        let layouts = [product.a, product.b, product.d].map(|it| it.layout.with_offset(0));
        let shapes = (layouts, arguments.d_in_chunks);
        let latest = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = latest().as_ref().filter(|(known, _)| *known == shapes).map(|(_, maps)| *maps);
        let Some(mut maps) = known else {
            let maps = encode_all(policy, product, arguments)?;
            *latest() = Some((shapes, maps));
            return Ok(maps);
        };
        let [a, b, d] = [arguments.a, arguments.b, arguments.d].map(|matrix| matrix.address);
        for (map, address) in
            maps.iter_mut().zip([a, a, b, b, d]).filter(|(map, _)| map.0 != UNUSED.0)
        {
            // SAFETY: the map is valid, and the driver doesn't read the matrix here.
            unsafe { (Driver::get()?.move_tensor_map)(map, address) }.result().checked()?;
        }
        Ok(maps)
    }
}

fn encode_all(
    policy: &Policy,
    product: &Product,
    arguments: &ProductArguments,
) -> Result<[TensorMap; 5]> {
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
) -> Result<TensorMap> {
    if matrix.is_empty() || box_lines == 0 {
        return Ok(UNUSED);
    }
    let size = u64::from(tile.dtype.size());
    // TMA rounds f32 inputs to tf32 on the way. The tensor cores would only truncate them.
    let data_type =
        if usage != Use::Store && tile.dtype == DType::F32 { TFLOAT32 } else { size.ilog2() };
    // `CUtensorMapSwizzle` is 0 for none, and 1, 2 and 3 for 32, 64 and 128 bytes.
    let swizzle =
        if tile.layout == SmemLayout::Xor { (tile.pitch_bytes() / CHUNK_BYTES).ilog2() } else { 0 };
    let promotion =
        if usage == (Use::Load { wide: true }) { FETCH_256_BYTES } else { FETCH_128_BYTES };
    let extents = [matrix.cols() as u64, matrix.rows() as u64];
    // A lone row may have any stride, and the driver wants a valid one.
    let pitch = match matrix.rows() {
        1 => (extents[0] * size).next_multiple_of(CHUNK_BYTES.into()),
        _ => matrix.row_stride() as u64 * size,
    };
    let (encode, mut map, box_extents) =
        (Driver::get()?.encode_tensor_map, UNUSED, [tile.pitch(), box_lines]);
    // SAFETY: the rank is that of the arrays, and the driver doesn't read the matrix here.
    let status = unsafe {
        encode(
            &mut map,
            data_type,
            2,
            address,
            &extents,
            &pitch,
            &box_extents,
            &[1, 1],
            0,
            swizzle,
            promotion,
            0,
        )
    };
    status.result().checked().map(|()| map)
}
