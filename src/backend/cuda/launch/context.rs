//! What all devices opened on one GPU share.
//!
//! The context, kernels, streams and library handles are slow to make, and destroying them can
//! stall the whole GPU. So they are kept for the life of the process, and reused.

use std::cell::Cell;
use std::ffi::CStr;
use std::{ptr, thread};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};

use super::clusters::Clusters;
use super::cooperative::Grids;
use super::side_streams::Fan;
use crate::backend::cuda::driver::exit::{self, Pass};
use crate::backend::cuda::driver::toolkit::{Major, OLDEST_ARCHITECTURE};
use crate::backend::cuda::driver::{self, Driver, Raw, call};
use crate::backend::cuda::kernels::{Compiler, Kernel, Kernels};
use crate::backend::cuda::ops::reduce::Tally;
use crate::backend::cuda::vendor::{self, Handles};
use crate::base::locks::Mutex;
use crate::{Error, ErrorKind, Result};

const HARDWARE_QUEUES: usize = 8;

pub(crate) struct Card {
    pub ordinal: usize,
    pub name: String,
    pub memory: usize,
    pub has_pools: bool,
    /// Whether the host may touch managed memory while kernels run.
    pub shares_managed: bool,
    pub kernels: Kernels,
    pub grids: Grids,
    pub clusters: Clusters,
    pub fft_plans: vendor::fft_plans::Plans,
    /// The primary context, which other CUDA code in the process shares.
    context: Raw<sys::CUctx_st>,
    pub spare_channels: Mutex<Vec<Channel>>,
    pub fan: Mutex<Fan>,
    spare_events: Mutex<Vec<Raw<sys::CUevent_st>>>,
}

/// A stream, and the library handles and the memory that are bound to it.
pub(crate) struct Channel {
    pub stream: Raw<sys::CUstream_st>,
    pub urgent: bool,
    pub handles: Handles,
    pub tally: Tally,
}

impl Channel {
    pub fn new(card: &'static Card, urgent: bool) -> Result<Self> {
        let _pass = card.enter()?;
        let stream = card.stream(urgent)?;
        // SAFETY: nothing else has the stream, and it holds no work.
        let destroy = |_: &Error| _ = unsafe { call!(cuStreamDestroy_v2(stream.0)) };
        Ok(Self {
            stream,
            urgent,
            handles: Handles::default(),
            tally: Tally::new(stream).inspect_err(destroy)?,
        })
    }
}

static CARDS: Mutex<Vec<&'static Card>> = Mutex::new(Vec::new());

thread_local! {
    /// The card whose context is current. Only our own threads ever enter one.
    static CURRENT: Cell<*const Card> = const { Cell::new(ptr::null()) };
}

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

/// A card's compute capability, such as 90 for 9.0.
fn architecture_of(ordinal: usize) -> Result<u32> {
    let device = device(ordinal)?;
    let major = attribute(
        device,
        Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
    )?;
    let minor = attribute(
        device,
        Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
    )?;
    Ok(10 * major + minor)
}

impl Card {
    pub fn get(ordinal: usize) -> Result<&'static Self> {
        let mut cards = CARDS.lock();
        if let Some(card) = cards.iter().find(|card| card.ordinal == ordinal) {
            return Ok(card);
        }
        let unavailable = |error: Error| {
            Error::new(
                ErrorKind::Unavailable,
                format!("cuda:{ordinal} cannot be used: {error}"),
            )
        };
        let card = &*Box::leak(Box::new(Self::open(ordinal).map_err(unavailable)?));
        cards.push(card);
        // Streams take the GPU's few hardware queues in turn, so these get one each.
        for _ in 0..HARDWARE_QUEUES {
            let channel = Channel::new(card, false)?;
            card.spare_channels.lock().push(channel);
        }
        Ok(card)
    }

    fn open(ordinal: usize) -> Result<Self> {
        let driver = driver::start()?;
        let count = driver.cards;
        if ordinal >= count {
            let message = format!("the driver shows {count} GPU(s), counted from 0");
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        let _pass = exit::enter()?;
        let card = Self::query(driver, ordinal)?;
        vendor::load()?;
        exit::guard();
        Ok(card)
    }

    fn query(driver: Driver, ordinal: usize) -> Result<Self> {
        let (device, mut name, mut memory) = (device(ordinal)?, [0_u8; 256], 0);
        // SAFETY: the driver is loaded, and the pointers are to locals of the stated sizes.
        unsafe {
            call!(cuDeviceGetName(
                name.as_mut_ptr().cast(),
                name.len() as i32 - 1,
                device
            ))?;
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
        let all: Vec<_> = (0..driver.cards).flat_map(architecture_of).collect();
        let (compiler, context) = Major::choose(driver.version, architecture, &all, |major| {
            let compiler = Compiler::load(major)?;
            compiler.check_architecture(architecture)?;
            Ok((compiler, Self::retain_context(device, major)?))
        })?;
        Ok(Self {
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
            clusters: Clusters::default(),
            grids: Grids::new(
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH)? != 0,
            ),
            context,
            fft_plans: Default::default(),
            spare_channels: Mutex::default(),
            fan: Mutex::default(),
            spare_events: Mutex::default(),
        })
    }

    /// Makes the context, and meanwhile loads a version's libraries, which takes about as long.
    fn retain_context(device: sys::CUdevice, major: Major) -> Result<Raw<sys::CUctx_st>> {
        let context = thread::scope(|scope| {
            _ = thread::Builder::new().spawn_scoped(scope, || vendor::probe(major));
            // SAFETY: `device` is valid. The context is never released.
            Raw::create(|out| unsafe { call!(cuDevicePrimaryCtxRetain(out, device)) })
        })?;
        vendor::probe(major).map(|()| context)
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

    /// Does work that nothing relies on, on a new thread that has entered the card.
    #[cold]
    pub fn in_background(&'static self, work: impl FnOnce() -> Result<()> + Send + 'static) {
        let builder = thread::Builder::new().name("linflow-compile".into());
        _ = builder.spawn(move || self.enter().and_then(|_pass| work()));
    }

    /// Readies this thread for driver and library calls, which it may make while the pass lives.
    pub fn enter(&'static self) -> Result<Pass> {
        let pass = exit::enter()?;
        self.make_current().map(|()| pass)
    }

    /// Enters the card anew, after foreign code that may have made another context current.
    pub fn reenter(&'static self) -> Result<()> {
        CURRENT.set(ptr::null());
        self.make_current()
    }

    fn make_current(&'static self) -> Result<()> {
        if !ptr::eq(CURRENT.get(), self) {
            // SAFETY: the context lives as long as the process.
            unsafe { call!(cuCtxSetCurrent(self.context.0)) }?;
            CURRENT.set(self);
        }
        Ok(())
    }

    /// A new stream that does not synchronise with the default one.
    pub fn stream(&'static self, urgent: bool) -> Result<Raw<sys::CUstream_st>> {
        let _pass = self.enter()?;
        let (mut least, mut greatest) = (0, 0);
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the context is current, and the pointers are to locals.
        Raw::create(|out| unsafe {
            call!(cuCtxGetStreamPriorityRange(&mut least, &mut greatest))?;
            call!(cuStreamCreateWithPriority(
                out,
                flags,
                if urgent { greatest } else { least }
            ))
        })
    }

    /// Records an event on `stream`. The caller has entered the card.
    pub fn record(&'static self, stream: Raw<sys::CUstream_st>) -> Result<CudaEvent> {
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: the context is current.
        let create = || Raw::create(|out| unsafe { call!(cuEventCreate(out, flags)) });
        let spare = self.spare_events.lock().pop();
        let event = CudaEvent {
            card: self,
            event: spare.map_or_else(create, Ok)?,
        };
        // SAFETY: both belong to this context, and nothing else has the event.
        unsafe { call!(cuEventRecord(event.event.0, stream.0)) }?;
        Ok(event)
    }
}

/// A recorded event.
pub(crate) struct CudaEvent {
    card: &'static Card,
    event: Raw<sys::CUevent_st>,
}

impl CudaEvent {
    /// Makes what is put on `stream` from now on wait for the event. The caller has entered the card.
    pub fn hold_back(&self, stream: Raw<sys::CUstream_st>) -> Result<()> {
        // SAFETY: events and streams are never destroyed while in use, and the wait is for this
        // recording even if the event is reused.
        unsafe { call!(cuStreamWaitEvent(stream.0, self.event.0, 0)) }
    }

    /// Blocks until the event is complete.
    pub fn wait(self) -> Result<()> {
        let _pass = self.card.enter()?;
        // SAFETY: events are never destroyed.
        unsafe { call!(cuEventSynchronize(self.event.0)) }
    }
}

impl crate::backend::interface::Event for CudaEvent {
    fn is_complete(&self) -> Result<bool> {
        // While the process exits the work may still be running, and must keep its memory.
        let Ok(_pass) = exit::enter() else {
            return Ok(false);
        };
        self.card.make_current()?;
        // SAFETY: events are never destroyed.
        match unsafe { (driver::api().cuEventQuery)(self.event.0) } {
            driver::NOT_READY => Ok(false),
            status => driver::check(status, "cuEventQuery").map(|()| true),
        }
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        self.card.spare_events.lock().push(self.event);
    }
}
