//! The few calls of cuBLASLt that make it a peer, bound at run time. Values are those of `cublasLt.h`.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use anygemm::internal::{Slot, Slots};
use anygemm::{Activation, DType, Layout, Problem};
use anyhow::{Context, Result, bail, ensure};
use libloading::Library;

const LIBRARIES: [&str; 4] =
    ["libcublasLt.so.13", "libcublasLt.so.12", "cublasLt64_13.dll", "cublasLt64_12.dll"];
pub const WORKSPACE_BYTES: u64 = 32 << 20;
const PICKS: usize = 16;

const DESC_TRANSA: u32 = 3;
const DESC_TRANSB: u32 = 4;
const DESC_EPILOGUE: u32 = 7;
const DESC_BIAS_POINTER: u32 = 8;
/// Of A, and of B.
const DESC_SCALE_POINTER: [u32; 2] = [17, 18];
const DESC_SCALE_MODE: [u32; 2] = [31, 32];
const LAYOUT_BATCH_COUNT: u32 = 5;
const LAYOUT_STRIDED_BATCH_OFFSET: u32 = 6;
const PREF_MAX_WORKSPACE_BYTES: u32 = 1;

const EPILOGUE_DEFAULT: u32 = 1;
const EPILOGUE_RELU: u32 = 2;
const EPILOGUE_BIAS: u32 = 4;
/// It is the approximation by tanh.
const EPILOGUE_GELU: u32 = 32;

const SCALE_SCALAR: c_int = 0;
const SCALE_OUTER_VEC: c_int = 3;
/// Contiguous along m or n.
const SCALE_VEC128: c_int = 4;
/// Contiguous along k, and padded to a multiple of 4 scales along it.
const SCALE_BLK128X128: c_int = 5;

type Object = *mut c_void;
type Status = c_int;
type Destroy = unsafe extern "C" fn(Object) -> Status;
type SetAttribute = unsafe extern "C" fn(Object, u32, *const c_void, usize) -> Status;

/// `cublasLtMatmulHeuristicResult_t`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Pick {
    algorithm: [u64; 8],
    workspace: usize,
    state: Status,
    waves: f32,
    reserved: [c_int; 4],
}

/// Declares the table of functions, and loads it.
macro_rules! api {
    ($($field:ident = $symbol:literal: $type:ty,)+) => {
        struct Api {
            $($field: $type,)+
        }

        impl Api {
            fn load(library: &'static Library) -> Result<Self> {
                // SAFETY: each symbol is given the type that the header declares for it.
                unsafe { Ok(Self { $($field: *library.get($symbol).context($symbol)?,)+ }) }
            }
        }
    };
}

api! {
    create = "cublasLtCreate": unsafe extern "C" fn(*mut Object) -> Status,
    destroy = "cublasLtDestroy": Destroy,
    create_operation = "cublasLtMatmulDescCreate": unsafe extern "C" fn(*mut Object, u32, u32) -> Status,
    set_operation = "cublasLtMatmulDescSetAttribute": SetAttribute,
    destroy_operation = "cublasLtMatmulDescDestroy": Destroy,
    create_layout = "cublasLtMatrixLayoutCreate": unsafe extern "C" fn(*mut Object, u32, u64, u64, i64) -> Status,
    set_layout = "cublasLtMatrixLayoutSetAttribute": SetAttribute,
    destroy_layout = "cublasLtMatrixLayoutDestroy": Destroy,
    create_preference = "cublasLtMatmulPreferenceCreate": unsafe extern "C" fn(*mut Object) -> Status,
    set_preference = "cublasLtMatmulPreferenceSetAttribute": SetAttribute,
    destroy_preference = "cublasLtMatmulPreferenceDestroy": Destroy,
    heuristic = "cublasLtMatmulAlgoGetHeuristic": Heuristic,
    matmul = "cublasLtMatmul": Matmul,
}

/// The handle, the operation, the layouts of A, B, C and D, the preference, and room for the picks.
#[rustfmt::skip]
type Heuristic = unsafe extern "C" fn(
    Object, Object, Object, Object, Object, Object, Object, c_int, *mut Pick, *mut c_int,
) -> Status;

/// The handle, the operation, alpha, A and B with their layouts, beta, C and D with theirs, the
/// algorithm, the workspace with its size, and the stream.
#[rustfmt::skip]
type Matmul = unsafe extern "C" fn(
    Object, Object, *const u64, u64, Object, u64, Object, *const u64, u64, Object, u64, Object,
    *const [u64; 8], u64, usize, Object,
) -> Status;

/// An object of the library, which is destroyed with this.
struct Owned(Object, Destroy);

impl Owned {
    fn new(destroy: Destroy, create: impl FnOnce(*mut Object) -> Status) -> Result<Self> {
        let mut object = null_mut();
        checked(create(&raw mut object))?;
        Ok(Self(object, destroy))
    }

    fn set<T>(&self, set: SetAttribute, attribute: u32, value: T) -> Result<()> {
        // SAFETY: the library copies the value, after checking its size against the attribute's.
        checked(unsafe { set(self.0, attribute, (&raw const value).cast(), size_of::<T>()) })
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the object was created successfully, and the library is never unloaded.
        unsafe { (self.1)(self.0) };
    }
}

fn checked(status: Status) -> Result<()> {
    match status {
        0 => Ok(()),
        15 => bail!("cuBLASLt doesn't support this product"),
        _ => bail!("cuBLASLt failed with status {status}"),
    }
}

pub struct CublasLt {
    api: Api,
    handle: Owned,
}

/// A problem, described to the library.
pub struct Operation<'a> {
    library: &'a CublasLt,
    operation: Owned,
    /// Of the library's A, B and D.
    layouts: [Owned; 3],
    /// The library's D is column-major, so a row-major one is computed as Dᵀ = BᵀAᵀ.
    swapped: bool,
    /// 1, in the type of alpha.
    one: u64,
}

impl CublasLt {
    /// A CUDA context must be current.
    pub fn load() -> Result<Self> {
        // SAFETY: loading runs the library's initialisers, which ask nothing of the caller.
        let library = LIBRARIES.into_iter().find_map(|name| unsafe { Library::new(name) }.ok());
        let library = library.context("cuBLASLt 12 or 13 isn't on the library path")?;
        let api = Api::load(Box::leak(Box::new(library)))?;
        // SAFETY: it writes one handle.
        let handle = Owned::new(api.destroy, |to| unsafe { (api.create)(to) })?;
        Ok(Self { api, handle })
    }

    /// Describes a gapless problem. The defaults are what a fair peer needs: f32 isn't tf32, fp8 has
    /// no fast accumulation, and pointers are aligned to 256 bytes, as ours are. The heuristic
    /// looks at the `addresses` of the bias and the scales.
    pub fn describe(&self, problem: &Problem, addresses: &Slots<u64>) -> Result<Operation<'_>> {
        let (api, accumulator) = (&self.api, problem.accumulator());
        let compute = match accumulator {
            DType::F64 => 70,
            DType::I32 => 72,
            _ if problem.tf32() => 77,
            _ => 68,
        };
        let scale = data_type(accumulator)?;
        // SAFETY: it writes one handle.
        let create = |to| unsafe { (api.create_operation)(to, compute, scale) };
        let operation = Owned::new(api.destroy_operation, create)?;

        let swapped = !is_col_major(problem.d());
        let [a, b, d] = match swapped {
            false => [problem.a(), problem.b(), problem.d()],
            true => [problem.b(), problem.a(), problem.d()].map(Layout::transposed),
        };
        operation.set(api.set_operation, DESC_TRANSA, c_int::from(!is_col_major(a)))?;
        operation.set(api.set_operation, DESC_TRANSB, c_int::from(!is_col_major(b)))?;
        let layout = |matrix: Layout| {
            let stored = if is_col_major(matrix) { matrix } else { matrix.transposed() };
            let (dtype, rows, cols) = (data_type(stored.dtype())?, stored.rows(), stored.cols());
            // SAFETY: it writes one handle.
            let create = |to| unsafe {
                (api.create_layout)(to, dtype, rows as u64, cols as u64, rows as i64)
            };
            let layout = Owned::new(api.destroy_layout, create)?;
            if let [1, count @ (2..)] = problem.batches() {
                layout.set(api.set_layout, LAYOUT_BATCH_COUNT, count as i32)?;
                layout.set(
                    api.set_layout,
                    LAYOUT_STRIDED_BATCH_OFFSET,
                    matrix.batch_strides()[1],
                )?;
            }
            anyhow::Ok(layout)
        };
        let (layouts, one) = ([layout(a)?, layout(b)?, layout(d)?], accumulator.encode(1.0));
        let operation = Operation { library: self, operation, layouts, swapped, one };
        operation.describe_epilogue(problem)?;
        operation.describe_scales(problem)?;
        operation.point_at(addresses)?;
        Ok(operation)
    }
}

fn is_col_major(matrix: Layout) -> bool {
    matrix.row_stride() == 1 && matrix.col_stride() == matrix.rows() as i64
}

/// `cudaDataType`.
fn data_type(dtype: DType) -> Result<u32> {
    Ok(match dtype {
        DType::F32 => 0,
        DType::F64 => 1,
        DType::F16 => 2,
        DType::I8 => 3,
        DType::I32 => 10,
        DType::Bf16 => 14,
        DType::Fp8 => 28,
        DType::Bf8 => 29,
        _ => bail!("cuBLASLt has no {dtype}"),
    })
}

impl Operation<'_> {
    fn set<T>(&self, attribute: u32, value: T) -> Result<()> {
        self.operation.set(self.library.api.set_operation, attribute, value)
    }

    /// Ours of A and B, as the library's.
    fn oriented<T>(&self, [a, b]: [T; 2]) -> [T; 2] {
        if self.swapped { [b, a] } else { [a, b] }
    }

    /// The bias has D's type, which is the library's default.
    fn describe_epilogue(&self, problem: &Problem) -> Result<()> {
        ensure!(problem.bias().is_none() || self.swapped, "cuBLASLt has no bias for each column");
        let activation = match problem.activation() {
            None => 0,
            Some(Activation::Relu) => EPILOGUE_RELU,
            Some(Activation::GeluTanh) => EPILOGUE_GELU,
            Some(other) => bail!("cuBLASLt has no {other}"),
        };
        let epilogue = activation | problem.bias().map_or(0, |_| EPILOGUE_BIAS);
        self.set(DESC_EPILOGUE, epilogue.max(EPILOGUE_DEFAULT))
    }

    /// Our scales are column-major. Modes came with cuBLASLt 12.9.
    fn describe_scales(&self, problem: &Problem) -> Result<()> {
        let Some((a, b)) = problem.scale_a().zip(problem.scale_b()) else { return Ok(()) };
        ensure!(problem.batches() == [1, 1], "cuBLASLt has no batches of scales");
        let modes = if problem.is_block_scaled() {
            ensure!(b.rows().is_multiple_of(4), "cuBLASLt pads the block scales of this k");
            [SCALE_VEC128, SCALE_BLK128X128]
        } else {
            [if a.rows() * b.cols() == 1 { SCALE_SCALAR } else { SCALE_OUTER_VEC }; 2]
        };
        let mut modes = DESC_SCALE_MODE.into_iter().zip(self.oriented(modes));
        modes.try_for_each(|(attribute, mode)| match mode {
            SCALE_SCALAR => Ok(()),
            _ => self.set(attribute, mode),
        })
    }

    /// Gives it the addresses of the bias and the scales, if it has them.
    fn point_at(&self, addresses: &Slots<u64>) -> Result<()> {
        let scales =
            DESC_SCALE_POINTER.into_iter().zip(self.oriented([Slot::ScaleA, Slot::ScaleB]));
        scales.chain([(DESC_BIAS_POINTER, Slot::Bias)]).try_for_each(|(attribute, slot)| {
            addresses.get(slot).map_or(Ok(()), |&address| self.set(attribute, address))
        })
    }

    /// The algorithms that the library's heuristic proposes.
    pub fn picks(&self) -> Result<Vec<Pick>> {
        let CublasLt { api, handle } = self.library;
        // SAFETY: it writes one handle.
        let preference =
            Owned::new(api.destroy_preference, |to| unsafe { (api.create_preference)(to) })?;
        preference.set(api.set_preference, PREF_MAX_WORKSPACE_BYTES, WORKSPACE_BYTES)?;
        let ([a, b, d], operation) = (self.layouts.each_ref().map(|it| it.0), self.operation.0);
        let (mut picks, mut count) = (vec![Pick::default(); PICKS], 0);
        // SAFETY: the objects are alive, and there is room for as many picks as are asked for.
        checked(unsafe {
            let (room, to) = (PICKS as c_int, picks.as_mut_ptr());
            (api.heuristic)(handle.0, operation, a, b, d, d, preference.0, room, to, &raw mut count)
        })?;
        picks.truncate(count as usize);
        picks.retain(|pick| pick.state == 0);
        ensure!(!picks.is_empty(), "cuBLASLt has no algorithm for this product");
        Ok(picks)
    }

    /// Queues the product.
    ///
    /// # Safety
    ///
    /// The addresses are those of the problem's matrices, and of [`WORKSPACE_BYTES`] of workspace,
    /// on the device of `stream`. They stay valid until the stream has done the work.
    pub unsafe fn launch(
        &self,
        pick: &Pick,
        addresses: &Slots<u64>,
        workspace: u64,
        stream: Object,
    ) -> Result<()> {
        let CublasLt { api, handle } = self.library;
        self.point_at(addresses)?;
        let ([a, b], d) =
            (self.oriented([addresses[Slot::A], addresses[Slot::B]]), addresses[Slot::D]);
        let [a_layout, b_layout, d_layout] = self.layouts.each_ref().map(|it| it.0);
        // SAFETY: the caller vouches for the memory, and the scalars are read before this returns.
        checked(unsafe {
            (api.matmul)(
                handle.0,
                self.operation.0,
                &self.one,
                a,
                a_layout,
                b,
                b_layout,
                &0,
                d,
                d_layout,
                d,
                d_layout,
                &pick.algorithm,
                workspace,
                WORKSPACE_BYTES as usize,
                stream,
            )
        })
    }
}
