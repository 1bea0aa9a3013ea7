//! A GPU's primary context in the driver, and the streams and events that are made in it.

use std::cell::Cell;
use std::ptr;

use cudarc::driver::sys;

use crate::Result;
use crate::backend::cuda::driver::exit::{self, CallPermit};
use crate::backend::cuda::driver::{self, Raw, call};
use crate::base::locks::Mutex;

/// The driver's context for a GPU, which other CUDA code in the process shares.
pub(crate) struct PrimaryContext {
    raw: Raw<sys::CUctx_st>,
    spare_events: Mutex<Vec<Raw<sys::CUevent_st>>>,
}

thread_local! {
    /// The context that is current. Only our own threads ever enter one.
    static CURRENT: Cell<*const PrimaryContext> = const { Cell::new(ptr::null()) };
}

impl PrimaryContext {
    pub fn new(raw: Raw<sys::CUctx_st>) -> Self {
        let spare_events = Mutex::default();
        Self { raw, spare_events }
    }

    /// Readies this thread for driver and library calls, which it may make while the permit lives.
    pub fn enter(&'static self) -> Result<CallPermit> {
        let permit = exit::enter()?;
        self.make_current().map(|()| permit)
    }

    /// Enters the context anew, after foreign code that may have made another context current.
    pub fn reenter(&'static self) -> Result<()> {
        CURRENT.set(ptr::null());
        self.make_current()
    }

    fn make_current(&'static self) -> Result<()> {
        if !ptr::eq(CURRENT.get(), self) {
            // SAFETY: the context lives as long as the process.
            unsafe { call!(cuCtxSetCurrent(self.raw.0)) }?;
            CURRENT.set(self);
        }
        Ok(())
    }

    /// A new stream that does not synchronise with the default one.
    pub fn stream(&'static self, urgent: bool) -> Result<Raw<sys::CUstream_st>> {
        let _permit = self.enter()?;
        let (mut least, mut greatest) = (0, 0);
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the context is current, and the pointers are to locals.
        Raw::create(|out| unsafe {
            call!(cuCtxGetStreamPriorityRange(&mut least, &mut greatest))?;
            let priority = if urgent { greatest } else { least };
            call!(cuStreamCreateWithPriority(out, flags, priority))
        })
    }

    /// Records an event on `stream`. The caller has entered the context.
    pub fn record(&'static self, stream: Raw<sys::CUstream_st>) -> Result<CudaEvent> {
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: the context is current.
        let create = || Raw::create(|out| unsafe { call!(cuEventCreate(out, flags)) });
        let spare = self.spare_events.lock().pop();
        let event = CudaEvent {
            context: self,
            event: spare.map_or_else(create, Ok)?,
        };
        // SAFETY: both belong to this context, and nothing else has the event.
        unsafe { call!(cuEventRecord(event.event.0, stream.0)) }?;
        Ok(event)
    }
}

/// A recorded event.
pub(crate) struct CudaEvent {
    context: &'static PrimaryContext,
    event: Raw<sys::CUevent_st>,
}

impl CudaEvent {
    /// Makes what is put on `stream` from now on wait for the event. The caller has entered the context.
    pub fn hold_back(&self, stream: Raw<sys::CUstream_st>) -> Result<()> {
        // SAFETY: events and streams are never destroyed while in use, and the wait is for this
        // recording even if the event is reused.
        unsafe { call!(cuStreamWaitEvent(stream.0, self.event.0, 0)) }
    }

    /// Blocks until the event is complete.
    pub fn wait(self) -> Result<()> {
        let _permit = self.context.enter()?;
        // SAFETY: events are never destroyed.
        unsafe { call!(cuEventSynchronize(self.event.0)) }
    }
}

impl crate::backend::interface::Event for CudaEvent {
    fn is_complete(&self) -> Result<bool> {
        // While the process exits the work may still be running, and must keep its memory.
        let Ok(_permit) = exit::enter() else {
            return Ok(false);
        };
        self.context.make_current()?;
        // SAFETY: events are never destroyed.
        match unsafe { (driver::api().cuEventQuery)(self.event.0) } {
            driver::NOT_READY => Ok(false),
            status => driver::check(status, "cuEventQuery").map(|()| true),
        }
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        self.context.spare_events.lock().push(self.event);
    }
}
