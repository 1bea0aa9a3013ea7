//! Loads cuFFT on first use, and keeps a GPU's plans.
//!
//! Making or destroying a plan loads or unloads a module. For that the driver waits for all running
//! kernels, and lets no thread launch another meanwhile. So we wait for them first, which stops no
//! one. No lock that a cached plan needs is held while another is made.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::CUstream;

use super::dense::Status;
use crate::backend::cuda::driver::libraries::table;
use crate::backend::cuda::driver::toolkit::ToolkitLibrary;
use crate::backend::cuda::driver::{call, exit};
use crate::base::locks::Mutex;
use crate::base::lru::Lru;
use crate::base::scalar::Dtype;
use crate::ir::{Call, Fourier, Transform, table_elements};
use crate::{Error, ErrorKind, Result};

const MOST_PLANS: usize = 64;
/// The device memory for the plans' tables. Work areas are the launch's scratch.
const PLAN_BYTES: usize = 256 << 20;

table!(Cufft from CUFFT as cufft {
    create = "cufftCreate"(plan: *mut i32);
    destroy = "cufftDestroy"(plan: i32);
    set_auto_allocation = "cufftSetAutoAllocation"(plan: i32, allocates: i32);
    make_plan = "cufftMakePlanMany64"(
        plan: i32, rank: i32, lengths: *mut i64, in_layout: *mut i64, in_step: i64,
        in_distance: i64, out_layout: *mut i64, out_step: i64, out_distance: i64, kind: i32,
        count: i64, work_bytes: *mut usize
    );
    set_stream = "cufftSetStream"(plan: i32, stream: CUstream);
    set_work_area = "cufftSetWorkArea"(plan: i32, work: u64);
    execute = "cufftXtExec"(plan: i32, from: u64, to: u64, direction: i32);
});

const CUFFT: ToolkitLibrary = ToolkitLibrary {
    title: "cuFFT",
    unix: ["libcufft.so.12", "libcufft.so.11"],
    windows: ["cufft64_12.dll", "cufft64_11.dll"],
};

pub(crate) fn check(status: Status, function: &str) -> Result<()> {
    super::dense::check(status, 2, "cuFFT", function)
}

/// A transform and its type. One plan serves both directions of a complex one.
#[derive(Clone, Copy, PartialEq)]
struct Key(Transform, Dtype);

impl Key {
    fn of(call: &Call) -> Self {
        let mut transform = Transform::of(call);
        if transform.kind == Fourier::Inverse {
            transform.kind = Fourier::Forward;
        }
        Self(transform, call.dtype)
    }

    /// The size of the plan's tables. It is an estimate, since cuFFT does not tell.
    fn bytes(self) -> usize {
        let Self(transform, dtype) = self;
        let across = if transform.plane { transform.cols } else { 1 };
        (table_elements(transform.rows) + table_elements(across)) * dtype.size()
    }
}

/// A cuFFT plan. It is dropped only on a thread that has entered its context.
pub(crate) struct FftPlan {
    api: &'static Cufft,
    pub handle: Mutex<i32>,
    pub work_bytes: usize,
}

impl FftPlan {
    fn new(Key(transform, dtype): Key) -> Result<Self> {
        let (api, mut handle) = (cufft()?, 0);
        // SAFETY: the pointer is to a local.
        check(unsafe { (api.create)(&mut handle) }, "Create")?;
        let mut plan = Self {
            api,
            handle: Mutex::new(handle),
            work_bytes: 0,
        };
        // cuFFT lists the length that varies fastest last.
        let (rows, cols) = (i64::from(transform.rows), i64::from(transform.cols));
        let (rank, mut lengths, count) = match transform.plane {
            true => (2, [cols, rows], 1),
            false => (1, [rows, 0], cols),
        };
        // `cufftType`.
        let [single, double] = match transform.kind {
            Fourier::Forward | Fourier::Inverse => [0x29, 0x69],
            Fourier::Real => [0x2a, 0x6a],
            Fourier::InverseReal => [0x2c, 0x6c],
        };
        let kind = if dtype == Dtype::C32 { single } else { double };
        let (lengths, packed, bytes) = (lengths.as_mut_ptr(), null_mut(), &mut plan.work_bytes);
        // SAFETY: the context is current, the handle is new, and there are `rank` lengths.
        let status = unsafe {
            check((api.set_auto_allocation)(handle, 0), "SetAutoAllocation")?;
            call!(cuCtxSynchronize())?;
            (api.make_plan)(
                handle, rank, lengths, packed, 1, 0, packed, 1, 0, kind, count, bytes,
            )
        };
        exit::guard();
        if status == INVALID_SIZE {
            let message = format!("cuFFT has no transform of a {rows}×{cols} matrix");
            return Err(Error::new(ErrorKind::Shape, message));
        }
        check(status, "MakePlanMany64").map(|()| plan)
    }
}

const INVALID_SIZE: Status = 8;

impl Drop for FftPlan {
    fn drop(&mut self) {
        // SAFETY: the context is current, and after the wait no launch of this plan is running.
        unsafe {
            if call!(cuCtxSynchronize()).is_ok() {
                (self.api.destroy)(*self.handle.get_mut());
            }
        }
    }
}

pub(crate) struct FftPlans {
    cache: Mutex<Lru<Key, Arc<FftPlan>>>,
    /// A lock that is held during a miss, so that lanes which want the same plan make it once.
    making: Mutex<()>,
}

impl Default for FftPlans {
    fn default() -> Self {
        Self {
            cache: Mutex::new(Lru::new(MOST_PLANS, PLAN_BYTES)),
            making: Mutex::new(()),
        }
    }
}

impl FftPlans {
    pub fn has(&self, call: &Call) -> bool {
        self.cache.lock().get(&Key::of(call)).is_some()
    }

    /// Finds or makes a call's plan. The caller has entered the context.
    pub fn get(&self, call: &Call) -> Result<Arc<FftPlan>> {
        let key = Key::of(call);
        let cached = || self.cache.lock().get(&key).cloned();
        if let Some(plan) = cached() {
            return Ok(plan);
        }
        let _making = self.making.lock();
        if let Some(plan) = cached() {
            return Ok(plan);
        }
        let bytes = key.bytes();
        let evicted = self.cache.lock().make_room(bytes);
        drop(evicted);
        let plan = Arc::new(FftPlan::new(key)?);
        self.cache.lock().insert(key, Arc::clone(&plan), bytes);
        Ok(plan)
    }
}
