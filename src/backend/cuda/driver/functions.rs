//! Loads the driver, and turns its statuses into errors.
//!
//! The types of its handles and arguments are cudarc's, and the functions are our own bindings.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::LazyLock;

use cudarc::driver::sys::{
    CUcontext, CUdevice, CUdevice_attribute, CUevent, CUfunction, CUfunction_attribute,
    CUlaunchConfig, CUmemPool_attribute, CUmemPoolProps, CUmemoryPool, CUmodule, CUstream,
};

use super::exit;
use super::libraries::{Wanted, table};
use crate::{Error, ErrorKind, Result};

const DRIVER: Wanted = Wanted {
    title: "the NVIDIA driver",
    unix: &["libcuda.so.1"],
    windows: &["nvcuda.dll"],
    remedy: "install it to use a GPU",
};

const OLDEST_VERSION: i32 = 12_000;

/// `CUresult`.
pub(crate) type Status = i32;
const OUT_OF_MEMORY: Status = 2;
pub(crate) const NOT_READY: Status = 600;
pub(crate) const COOPERATIVE_LAUNCH_TOO_LARGE: Status = 720;
pub(crate) const NOT_PERMITTED: Status = 800;
pub(crate) const NOT_SUPPORTED: Status = 801;

// Every driver function that this back end needs. CUDA 12.0 has them all.
table!(Api {
    cuInit(flags: u32);
    cuDriverGetVersion(version: *mut i32);
    cuGetErrorName(status: Status, text: *mut *const c_char);
    cuGetErrorString(status: Status, text: *mut *const c_char);

    cuDeviceGet(device: *mut CUdevice, ordinal: i32);
    cuDeviceGetCount(count: *mut i32);
    cuDeviceGetName(name: *mut c_char, len: i32, device: CUdevice);
    cuDeviceGetAttribute(value: *mut i32, attribute: CUdevice_attribute, device: CUdevice);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuCtxSetCurrent(context: CUcontext);
    cuCtxGetStreamPriorityRange(least: *mut i32, greatest: *mut i32);
    cuCtxSynchronize();

    cuStreamCreateWithPriority(stream: *mut CUstream, flags: u32, priority: i32);
    cuStreamSynchronize(stream: CUstream);
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: u32);
    cuStreamDestroy_v2(stream: CUstream);
    cuEventCreate(event: *mut CUevent, flags: u32);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventQuery(event: CUevent);
    cuEventSynchronize(event: CUevent);

    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemAlloc_v2(address: *mut u64, bytes: usize);
    cuMemAllocManaged(address: *mut u64, bytes: usize, flags: u32);
    cuMemFree_v2(address: u64);
    cuMemHostAlloc(address: *mut *mut c_void, bytes: usize, flags: u32);
    cuMemFreeHost(address: *mut c_void);
    cuMemHostRegister_v2(address: *mut c_void, bytes: usize, flags: u32);
    cuMemHostUnregister(address: *mut c_void);
    cuMemPoolCreate(pool: *mut CUmemoryPool, properties: *const CUmemPoolProps);
    cuMemPoolDestroy(pool: CUmemoryPool);
    cuMemPoolSetAttribute(pool: CUmemoryPool, attribute: CUmemPool_attribute, value: *mut c_void);
    cuMemPoolTrimTo(pool: CUmemoryPool, kept_bytes: usize);
    cuMemAllocFromPoolAsync(address: *mut u64, bytes: usize, pool: CUmemoryPool, stream: CUstream);
    cuMemFreeAsync(address: u64, stream: CUstream);
    cuMemcpyAsync(to: u64, from: u64, bytes: usize, stream: CUstream);
    cuMemsetD32Async(to: u64, value: u32, words: usize, stream: CUstream);

    cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuModuleUnload(module: CUmodule);
    cuFuncGetAttribute(value: *mut i32, attribute: CUfunction_attribute, function: CUfunction);
    cuFuncSetAttribute(function: CUfunction, attribute: CUfunction_attribute, value: i32);
    cuOccupancyMaxActiveClusters(
        clusters: *mut i32, function: CUfunction, shape: *const CUlaunchConfig
    );
    cuOccupancyMaxPotentialClusterSize(
        blocks: *mut i32, function: CUfunction, shape: *const CUlaunchConfig
    );
    cuLaunchKernel(
        function: CUfunction, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32,
        block_z: u32, shared_bytes: u32, stream: CUstream, parameters: *mut *mut c_void,
        extra: *mut *mut c_void
    );
    cuLaunchKernelEx(
        shape: *const CUlaunchConfig, function: CUfunction, parameters: *mut *mut c_void,
        extra: *mut *mut c_void
    );
    cuLaunchCooperativeKernel(
        function: CUfunction, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32,
        block_z: u32, shared_bytes: u32, stream: CUstream, parameters: *mut *mut c_void
    );
});

static API: LazyLock<Result<Api>> = LazyLock::new(|| Api::load(&DRIVER.load()?));

/// The driver's functions, once [`start`] has succeeded.
#[inline]
pub(crate) fn api() -> &'static Api {
    API.as_ref().expect("the driver is loaded")
}

/// What the driver says of itself.
#[derive(Clone, Copy)]
pub(crate) struct Driver {
    /// The newest CUDA that it serves, such as 12040 for 12.4.
    pub version: u32,
    /// How many GPUs it shows.
    pub gpus: usize,
}

static STARTED: LazyLock<Result<Driver>> = LazyLock::new(|| {
    let _permit = exit::enter()?;
    API.as_ref().map_err(Error::clone)?;
    let (mut version, mut count) = (0, 0);
    // SAFETY: the pointers are to locals.
    unsafe {
        call!(cuInit(0))?;
        call!(cuDriverGetVersion(&mut version))?;
        call!(cuDeviceGetCount(&mut count))?;
    }
    exit::guard();
    if version < OLDEST_VERSION {
        let (major, minor) = (version / 1000, version % 1000 / 10);
        let message =
            format!("the NVIDIA driver is for CUDA {major}.{minor}; 12 or later is needed");
        return Err(Error::new(ErrorKind::Unavailable, message));
    }
    Ok(Driver {
        version: version as u32,
        gpus: count as usize,
    })
});

/// Loads the driver. No other driver call is made before this has succeeded.
pub(crate) fn start() -> Result<Driver> {
    STARTED.clone()
}

/// Gives the offset and the size of a kernel's parameter, and fails past the last.
type ParameterInfo = unsafe extern "C" fn(CUfunction, usize, *mut usize, *mut usize) -> Status;

/// Drivers before CUDA 12.4 lack it.
pub(crate) static PARAMETER_INFO: LazyLock<Option<ParameterInfo>> = LazyLock::new(|| {
    // SAFETY: that is the function's signature.
    unsafe { DRIVER.load().ok()?.symbol("cuFuncGetParamInfo").ok() }
});

/// Calls a driver function, and checks its status.
macro_rules! call {
    ($name:ident($($arg:expr),* $(,)?)) => {
        $crate::backend::cuda::driver::check(
            ($crate::backend::cuda::driver::api().$name)($($arg),*),
            stringify!($name),
        )
    };
}
pub(crate) use call;

#[inline]
pub(crate) fn check(status: Status, function: &str) -> Result<()> {
    if status == 0 {
        Ok(())
    } else {
        Err(error(status, function))
    }
}

#[cold]
fn error(status: Status, function: &str) -> Error {
    let kind = match status {
        OUT_OF_MEMORY => ErrorKind::OutOfMemory,
        // These end the context: shutdown, uncorrectable hardware faults, faults in a kernel,
        4 | 214 | 220 | 226 | 700 | 702 | 709 | 710 | 714..=719 | 721 | 999 => {
            ErrorKind::DeviceLost
        }
        // an MPS server that has ended this client, and a fault in a device that it waits for.
        810 | 911 => ErrorKind::DeviceLost,
        _ => ErrorKind::Backend,
    };
    let text = |lookup: unsafe extern "C" fn(Status, *mut *const c_char) -> Status| {
        let mut text = ptr::null();
        // SAFETY: the driver leaves the pointer null, or points it at a static C string.
        unsafe {
            _ = lookup(status, &mut text);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        }
    };
    let name = text(api().cuGetErrorName).unwrap_or_else(|| format!("error {status}"));
    let meaning = text(api().cuGetErrorString).map_or(String::new(), |text| format!(" ({text})"));
    let lost = if kind == ErrorKind::DeviceLost {
        "the device is lost: "
    } else {
        ""
    };
    Error::new(
        kind,
        format!("{lost}{function} failed with {name}{meaning}"),
    )
}

/// The shape of a launch of `across` × `down` blocks, without attributes.
pub(crate) fn launch_config(
    (across, down): (u32, u32),
    (threads, shared_bytes): (u32, u32),
    stream: CUstream,
) -> CUlaunchConfig {
    CUlaunchConfig {
        gridDimX: across,
        gridDimY: down,
        gridDimZ: 1,
        blockDimX: threads,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: shared_bytes,
        hStream: stream,
        attrs: ptr::null_mut(),
        numAttrs: 0,
    }
}

/// A driver or library handle that may move between threads.
pub(crate) struct Raw<T>(pub *mut T);

impl<T> Clone for Raw<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Raw<T> {}

// SAFETY: the handle is only an address here. The driver's objects are thread-safe, and a library
// handle, which is not, belongs to one queue.
unsafe impl<T> Send for Raw<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Raw<T> {}

impl<T> Raw<T> {
    /// The handle that `create` writes.
    pub fn create(create: impl FnOnce(*mut *mut T) -> Result<()>) -> Result<Self> {
        let mut handle = ptr::null_mut();
        create(&mut handle).map(|()| Self(handle))
    }
}
