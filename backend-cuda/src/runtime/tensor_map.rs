//! The descriptors through which TMA reaches a matrix.

use std::sync::{Mutex, PoisonError};

use anygemm_core::internal::arguments::{MatrixArguments, ProductArguments};
use anygemm_core::internal::batch::{BatchSteps, Batching, Routing};
use anygemm_core::internal::operands::Slot;
use anygemm_core::internal::plan::{Operand, Product};
use anygemm_core::internal::policy::{Placed, Policy};
use anygemm_core::internal::smem::{SmemTile, VECTOR_BYTES};
use anygemm_core::{DType, Layout, Result, SmemLayout};

use super::driver::Checked;
use super::ffi::{Driver, TensorMap};
use crate::kernels::{lines_per_block, packed_boxes, staged_part};

/// The most maps that a kernel has.
pub const MAPS: usize = 7;

/// A map that the kernel won't use.
const UNUSED: TensorMap = TensorMap([0; 16]);

/// From `CUtensorMapDataType`. The unsigned integers of 1, 2 and 4 bytes are 0, 1 and 2.
const UINT64: u32 = 4;
const TFLOAT32: u32 = 11;
/// The bytes that L2 fetches at once for a line that TMA loads. So many stream weights a little faster
/// than half as many, and the scattered slices of a split product slower.
const FETCH_BYTES: u32 = 256;

/// The maps of a plan's latest launch. Most launches differ from the one before only in their
/// addresses, and moving a map is cheaper than encoding one.
#[derive(Debug, Default)]
pub struct Latest(Mutex<Option<(Shapes, [TensorMap; MAPS])>>);

/// All that a plan's maps depend on, but for addresses: the kernel's index, A, B, D and UP at offset zero, and
/// whether D has a map.
type Shapes = (usize, [Option<Layout>; 4], u32);

impl Latest {
    /// The maps of one of the plan's Hopper kernels, in the order of its parameters.
    pub fn maps(
        &self,
        kernel: usize,
        policy: &Policy,
        product: &Product,
        arguments: &ProductArguments,
    ) -> Result<[TensorMap; MAPS]> {
        let layouts = [Slot::A, Slot::B, Slot::D, Slot::Up]
            .map(|it| Some(product.get(it)?.layout.with_offset(0)));
        let shapes = (kernel, layouts, arguments.d_in_vectors);
        let latest = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = latest().as_ref().filter(|(known, _)| *known == shapes).map(|(_, maps)| *maps);
        let Some(mut maps) = known else {
            let maps = encode_all(policy, product, arguments)?;
            *latest() = Some((shapes, maps));
            return Ok(maps);
        };
        let addresses = addresses(product, arguments);
        for (map, address) in maps.iter_mut().zip(addresses).filter(|(map, _)| map.0 != UNUSED.0) {
            // SAFETY: the map is valid, and the driver doesn't read the matrix here.
            unsafe { (Driver::get()?.move_tensor_map)(map, address) }.result().checked()?;
        }
        Ok(maps)
    }
}

/// Where each map starts.
fn addresses(product: &Product, arguments: &ProductArguments) -> [u64; MAPS] {
    let ProductArguments {
        matrices: [a, b, _, d, ..],
        planes: [codes, records, up_codes, up_records],
        ..
    } = arguments;
    let up = &arguments.matrices[Slot::Up as usize];
    let [first, second, third, fourth] = if product.planes.is_some() {
        [codes, records, up_codes, up_records]
    } else {
        [a, a, up, up]
    };
    [first, second, b, b, d, third, fourth].map(MatrixArguments::lowest)
}

fn encode_all(
    policy: &Policy,
    product: &Product,
    arguments: &ProductArguments,
) -> Result<[TensorMap; MAPS]> {
    let fetch_bytes = if policy.partials || policy.joins() { FETCH_BYTES / 2 } else { FETCH_BYTES };
    let input = |operand: usize, matrix: Layout, planes: Option<[Operand; 2]>| {
        if let Some((planes, packing)) = planes.zip(policy.types.packings()[operand]) {
            let (widths, lines) =
                (packed_boxes(policy, &packing), [packing.lines(packing.staged_depth()), 1]);
            return [0, 1].map(|it| {
                Some(Boxes::of_plane(planes[it].layout, widths[it], lines[it], FETCH_BYTES))
            });
        }
        let matrix =
            [Placed::a, Placed::b][operand](matrix).lines(policy.input(operand).access.along);
        let (tile, lines) = (staged_part(policy, operand), lines_per_block(policy)[operand]);
        let left_over = match policy.types.routing {
            Some(Routing::Pairs(_)) if operand == policy.types.rows_axis() as usize => 1,
            _ if tile.k_major => matrix.rows() as u32 % lines,
            _ => 0,
        };
        let whole = Boxes::of_slab(matrix, &tile, lines, fetch_bytes);
        // TMA rounds f32 inputs to tf32 on the way. The tensor cores would only truncate them.
        let data_type = if tile.dtype == DType::F32 { TFLOAT32 } else { whole.data_type };
        [lines, left_over].map(|lines| Some(Boxes { data_type, lines, ..whole }))
    };
    let (smem, [a, a_edge]) = (&policy.smem, input(0, product.a.layout, product.planes));
    let [b, b_edge] = input(1, product.b.layout, None);
    let up = policy.types.gate().zip(product.get(Slot::Up));
    let [up, up_edge] =
        up.map_or([None; 2], |(along, up)| input(along as usize, up.layout, product.up_planes));
    let d = smem.staging.filter(|_| arguments.d_in_vectors == 1).map(|staging| {
        let lines = Placed::output(product.d.layout).lines(staging.along());
        Boxes::of_slab(lines, &staging.tile, staging.tile.lines(), FETCH_BYTES / 2)
    });
    let rank = if policy.types.batching == Batching::Single { 2 } else { 4 };
    let mut maps = [UNUSED; MAPS];
    let all = [a, a_edge, b, b_edge, d, up, up_edge].into_iter().zip(addresses(product, arguments));
    for (map, (boxes, address)) in maps.iter_mut().zip(all) {
        if let Some(boxes) = boxes.filter(|it| !it.matrix.is_empty() && it.lines > 0) {
            *map = boxes.encode(address, rank)?;
        }
    }
    Ok(maps)
}

/// The boxes that a map moves between shared memory and a matrix whose rows are contiguous and
/// aligned. TMA reads zeros outside the matrix, and writes nothing there.
#[derive(Clone, Copy)]
struct Boxes {
    matrix: Layout,
    data_type: u32,
    /// The elements of a box's line, and its lines.
    width: u32,
    lines: u32,
    /// `CUtensorMapSwizzle` is 0 for none, and 1, 2 and 3 for 32, 64 and 128 bytes.
    swizzle: u32,
    /// In bytes. `CUtensorMapL2promotion` is 1, 2 and 3 for 64, 128 and 256.
    fetch: u32,
}

impl Boxes {
    /// Some lines of one slab of `tile`.
    fn of_slab(matrix: Layout, tile: &SmemTile, lines: u32, fetch: u32) -> Self {
        let swizzle = if tile.layout == SmemLayout::Xor {
            (tile.pitch_bytes() / VECTOR_BYTES).ilog2()
        } else {
            0
        };
        Self {
            matrix,
            data_type: tile.dtype.size().ilog2(),
            width: tile.pitch(),
            lines,
            swizzle,
            fetch,
        }
    }

    /// Some lines of a plane of weights. Its words count in pairs, which lets a box be twice as wide.
    /// An odd word at the end of a row has padding after it.
    fn of_plane(words: Layout, width: u32, lines: u32, fetch: u32) -> Self {
        let matrix = Layout::strided(
            DType::F64,
            words.rows(),
            words.cols().div_ceil(2),
            words.row_stride() / 2,
            1,
        )
        .with_batches(words.batches(), words.batch_strides().map(|stride| stride / 2));
        Self { matrix, data_type: UINT64, width, lines, swizzle: 0, fetch }
    }

    /// The map for the matrix at `address`, with its two batch axes if `rank` is 4.
    fn encode(&self, address: u64, rank: u32) -> Result<TensorMap> {
        let (matrix, size) = (&self.matrix, u64::from(self.matrix.dtype().size()));
        let ([outer, inner], steps) = (matrix.batches(), BatchSteps::of(matrix).strides);
        // An axis of one, or one that broadcasts, may have any stride, and the driver wants a valid one.
        let axis = |extent: usize, stride: i64| match (extent, stride) {
            (1, _) | (_, 0) => {
                (1, (matrix.cols() as u64 * size).next_multiple_of(VECTOR_BYTES.into()))
            }
            _ => (extent as u64, stride.unsigned_abs() * size),
        };
        let axes = [
            axis(matrix.rows(), matrix.row_stride()),
            axis(inner, steps[1]),
            axis(outer, steps[0]),
        ];
        let extents = [matrix.cols() as u64, axes[0].0, axes[1].0, axes[2].0];
        let (encode, mut map) = (Driver::get()?.encode_tensor_map, UNUSED);
        // SAFETY: the arrays have at least `rank` entries, and the driver doesn't read the matrix here.
        let status = unsafe {
            encode(
                &mut map,
                self.data_type,
                rank,
                address,
                &extents,
                &axes.map(|(_, stride)| stride),
                &[self.width, self.lines, 1, 1],
                &[1; 4],
                0,
                self.swizzle,
                (self.fetch / 32).ilog2(),
                0,
            )
        };
        status.result().checked().map(|()| map)
    }
}
