//! What all devices opened on one GPU share.
//!
//! The context, kernels, streams and library handles are slow to make, and destroying them can
//! stall the whole GPU. So they are kept for the life of the process, and reused.

use std::ffi::CStr;
use std::ops::Deref;
use std::thread;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};

use super::primary::PrimaryContext;
use super::residency::{Clusters, Grids};
use super::streams::{SideStreams, StreamState};
use crate::backend::cuda::bindings::{self, fft::FftPlans};
use crate::backend::cuda::driver::toolkit::{Major, OLDEST_ARCHITECTURE};
use crate::backend::cuda::driver::{self, Driver, Raw, call, exit};
use crate::backend::cuda::kernels::interpreter::{Interpreter, InterpreterSlot};
use crate::backend::cuda::kernels::program_cache::ProgramCache;
use crate::backend::cuda::kernels::{Compiler, Kernel, Kernels};
use crate::base::locks::Mutex;
use crate::base::scalar::Dtype;
use crate::{Error, ErrorKind, Result};

const HARDWARE_QUEUES: usize = 8;

/// One GPU's primary context, with all that is kept in it.
pub(crate) struct Context {
    pub ordinal: usize,
    pub name: String,
    pub memory: usize,
    pub has_pools: bool,
    /// Whether the host may touch managed memory while kernels run.
    pub shares_managed: bool,
    pub multiprocessors: u32,
    pub kernels: Kernels,
    pub programs: ProgramCache,
    interpreters: [InterpreterSlot; 4],
    pub grids: Grids,
    pub clusters: Clusters,
    pub fft_plans: FftPlans,
    primary: PrimaryContext,
    pub spare_streams: Mutex<Vec<StreamState>>,
    pub side_streams: Mutex<SideStreams>,
}

impl Deref for Context {
    type Target = PrimaryContext;

    #[inline]
    fn deref(&self) -> &PrimaryContext {
        &self.primary
    }
}

static CONTEXTS: Mutex<Vec<&'static Context>> = Mutex::new(Vec::new());

fn device(ordinal: usize) -> Result<sys::CUdevice> {
    let mut device = 0;
    // SAFETY: the pointer is to a local.
    unsafe { call!(cuDeviceGet(&mut device, ordinal as i32)) }.map(|()| device)
}

fn attribute(device: sys::CUdevice, name: Attribute) -> Result<u32> {
    let mut value = 0;
    // SAFETY: the pointer is to a local.
    unsafe { call!(cuDeviceGetAttribute(&mut value, name, device)) }.map(|()| value as u32)
}

/// A GPU's compute capability, such as 90 for 9.0.
fn architecture_of(ordinal: usize) -> Result<u32> {
    let device = device(ordinal)?;
    let of = |name| attribute(device, name);
    let major = of(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    Ok(10 * major + of(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?)
}

impl Context {
    pub fn get(ordinal: usize) -> Result<&'static Self> {
        let mut contexts = CONTEXTS.lock();
        if let Some(context) = contexts.iter().find(|context| context.ordinal == ordinal) {
            return Ok(context);
        }
        let unavailable = |error: Error| {
            let message = format!("cuda:{ordinal} cannot be used: {error}");
            Error::new(ErrorKind::Unavailable, message)
        };
        let context = &*Box::leak(Box::new(Self::open(ordinal).map_err(unavailable)?));
        contexts.push(context);
        // Streams take the GPU's few hardware queues in turn, so these get one each.
        for _ in 0..HARDWARE_QUEUES {
            let state = StreamState::new(context, false)?;
            context.spare_streams.lock().push(state);
        }
        Ok(context)
    }

    fn open(ordinal: usize) -> Result<Self> {
        let driver = driver::start()?;
        let count = driver.gpus;
        if ordinal >= count {
            let message = format!("the driver shows {count} GPU(s), counted from 0");
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        let _permit = exit::enter()?;
        let context = Self::query(driver, ordinal)?;
        bindings::load()?;
        exit::guard();
        Ok(context)
    }

    fn query(driver: Driver, ordinal: usize) -> Result<Self> {
        let (device, mut name, mut memory) = (device(ordinal)?, [0_u8; 256], 0);
        // SAFETY: the driver is loaded, and the pointers are to locals of the stated sizes.
        unsafe {
            let room = name.len() as i32 - 1;
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), room, device))?;
            call!(cuDeviceTotalMem_v2(&mut memory, device))?;
        }
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        let name = name.to_string_lossy().into_owned();
        let attribute = |name| attribute(device, name);
        let architecture = architecture_of(ordinal)?;
        let unified = attribute(Attribute::CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING)? != 0;
        if architecture < OLDEST_ARCHITECTURE || !unified {
            let message = format!("{name} lacks compute capability 7.0 or unified addressing");
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        let all: Vec<_> = (0..driver.gpus).flat_map(architecture_of).collect();
        let (compiler, primary) = Major::choose(driver.version, architecture, &all, |major| {
            let compiler = Compiler::load(major)?;
            compiler.check_architecture(architecture)?;
            Ok((compiler, Self::retain_context(device, major)?))
        })?;
        let multiprocessors = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        Ok(Self {
            multiprocessors,
            programs: ProgramCache::default(),
            ordinal,
            name,
            memory,
            has_pools: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0,
            shares_managed: attribute(Attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)?
                != 0,
            kernels: Kernels::new(
                compiler,
                architecture,
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            ),
            interpreters: Default::default(),
            clusters: Clusters::default(),
            grids: Grids::new(
                multiprocessors,
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH)? != 0,
            ),
            primary: PrimaryContext::new(primary),
            fft_plans: Default::default(),
            spare_streams: Mutex::default(),
            side_streams: Mutex::default(),
        })
    }

    /// Makes the context, and meanwhile loads a version's libraries, which takes about as long.
    fn retain_context(device: sys::CUdevice, major: Major) -> Result<Raw<sys::CUctx_st>> {
        let context = thread::scope(|scope| {
            _ = thread::Builder::new().spawn_scoped(scope, || bindings::probe(major));
            // SAFETY: `device` is valid. The context is never released.
            Raw::create(|out| unsafe { call!(cuDevicePrimaryCtxRetain(out, device)) })
        })?;
        bindings::probe(major).map(|()| context)
    }

    /// Whether a kernel is loaded. If not, it may begin to compile on a thread of its own, so that the
    /// kernels of a chain of calls do not wait for each other.
    #[inline]
    pub fn prepare(&'static self, kernel: Kernel) -> bool {
        let is_loaded = self.kernels.is_loaded(kernel);
        if !is_loaded && let Some(expected) = self.kernels.expect(kernel) {
            // After a failure, the lane that launches the kernel tries again, and reports it.
            self.in_background(move || expected.load());
        }
        is_loaded
    }

    /// The chain's kernel, if it is loaded. If not, this counts as a launch that it could have saved.
    #[inline]
    pub fn interpreter(&'static self, dtype: Dtype) -> Option<&'static Interpreter> {
        let slot = &self.interpreters[dtype as usize];
        if slot.count_miss() {
            // If this fails, each call goes on using its own kernel.
            self.in_background(move || slot.load(&self.kernels, dtype));
        }
        slot.get()
    }

    /// Does work that nothing relies on, on a new thread that has entered the context.
    #[cold]
    fn in_background(&'static self, work: impl FnOnce() -> Result<()> + Send + 'static) {
        let builder = thread::Builder::new().name("linflow-compile".into());
        _ = builder.spawn(move || self.enter().and_then(|_permit| work()));
    }
}
