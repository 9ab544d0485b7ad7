//! The driver's calls that are bound here, and not through cudarc.
//!
//! cudarc offers the calls of whichever CUDA version it finds when it is built, which may be an old
//! toolkit's or none. These must depend on the driver alone. Their declarations are `cuda.h`'s.

use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;

use anygemm_core::internal::target::PtxVersion;
use anygemm_core::{Error, Result};
use cudarc::driver::sys::{CUevent, CUfunction, CUmodule, CUresult, CUstream};
use libloading::Library;

const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

/// `CUtensorMap`.
#[derive(Debug, Clone, Copy)]
#[repr(C, align(128))]
pub struct TensorMap(pub [u64; 16]);

/// `CUlaunchAttribute`, for the attributes whose value is an integer.
#[repr(C)]
pub struct LaunchAttribute {
    id: u32,
    padding: u32,
    value: [u64; 8],
}

impl LaunchAttribute {
    /// `CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION`, turned on.
    pub const DEPENDENT_LAUNCH: Self = Self { id: 6, padding: 0, value: [1, 0, 0, 0, 0, 0, 0, 0] };

    /// `CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION`, whose value is three u32.
    pub const fn cluster(blocks: u32) -> Self {
        Self { id: 4, padding: 0, value: [blocks as u64 | 1 << 32, 1, 0, 0, 0, 0, 0, 0] }
    }
}

/// `CUlaunchConfig`.
#[repr(C)]
pub struct LaunchConfig {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub smem_bytes: u32,
    pub stream: CUstream,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: u32,
}

/// A driver that is new enough.
pub struct Driver {
    /// Its CUDA version, as major and minor.
    pub version: (u32, u32),
    /// `cuLaunchKernelEx`.
    pub launch: unsafe extern "system" fn(
        &LaunchConfig,
        CUfunction,
        *mut *mut c_void,
        *mut *mut c_void,
    ) -> CUresult,
    /// `cuTensorMapEncodeTiled`, for a rank of 2.
    pub encode_tensor_map: unsafe extern "system" fn(
        map: &mut TensorMap,
        data_type: u32,
        rank: u32,
        address: u64,
        extents: &[u64; 4],
        strides: &[u64; 3],
        box_extents: &[u32; 4],
        element_strides: &[u32; 4],
        interleave: u32,
        swizzle: u32,
        l2_promotion: u32,
        fill: u32,
    ) -> CUresult,
    /// `cuTensorMapReplaceAddress`.
    pub move_tensor_map: unsafe extern "system" fn(&mut TensorMap, u64) -> CUresult,
    /// `cuLibraryLoadData`, with its two lists of options.
    pub load_library: unsafe extern "system" fn(
        library: &mut *mut c_void,
        code: *const c_char,
        *const c_void,
        *const c_void,
        u32,
        *const c_void,
        *const c_void,
        u32,
    ) -> CUresult,
    /// `cuLibraryGetModule`, which compiles the library for the current context.
    pub library_module: unsafe extern "system" fn(&mut CUmodule, *mut c_void) -> CUresult,
    /// `cuLibraryUnload`.
    pub unload_library: unsafe extern "system" fn(*mut c_void) -> CUresult,
    /// `cuEventElapsedTime`.
    pub elapsed_ms: unsafe extern "system" fn(&mut f32, CUevent, CUevent) -> CUresult,
    /// Never unloaded: the driver starts threads.
    _library: Library,
}

impl Driver {
    /// The driver, or why there is none. cudarc panics on a missing library or symbol, so this comes
    /// before any call into it.
    pub fn get() -> Result<&'static Self> {
        static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();
        DRIVER.get_or_init(Self::load).as_ref().map_err(Error::clone)
    }

    /// A version of PTX that it compiles, with all before it. CUDA 12.0 to 12.5 brought PTX 8.0 to
    /// 8.5, and no kernel needs a later one.
    pub fn ptx_version(&self) -> PtxVersion {
        PtxVersion(8, self.version.min((12, 5)).1)
    }

    fn load() -> Result<Self> {
        let missing =
            |_| Error::Unavailable(format!("no NVIDIA driver: {LIBRARY} can't be loaded"));
        // SAFETY: the driver's initialisers have no preconditions, each type is that of its symbol,
        // and `cuDriverGetVersion` needs no `cuInit`.
        unsafe {
            let (library, mut version) = (Library::new(LIBRARY).map_err(missing)?, 0);
            let get_version =
                library.get::<unsafe extern "system" fn(&mut c_int) -> c_int>("cuDriverGetVersion");
            get_version.map_err(missing)?(&mut version);
            let (major, minor) = (version as u32 / 1000, version as u32 % 1000 / 10);
            if major < 12 {
                let message =
                    format!("the NVIDIA driver has CUDA {major}.{minor}, and anygemm needs 12.0");
                return Err(Error::Unavailable(message));
            }
            Ok(Self {
                version: (major, minor),
                launch: *library.get("cuLaunchKernelEx").map_err(missing)?,
                encode_tensor_map: *library.get("cuTensorMapEncodeTiled").map_err(missing)?,
                move_tensor_map: *library.get("cuTensorMapReplaceAddress").map_err(missing)?,
                load_library: *library.get("cuLibraryLoadData").map_err(missing)?,
                library_module: *library.get("cuLibraryGetModule").map_err(missing)?,
                unload_library: *library.get("cuLibraryUnload").map_err(missing)?,
                elapsed_ms: *library.get("cuEventElapsedTime").map_err(missing)?,
                _library: library,
            })
        }
    }
}
