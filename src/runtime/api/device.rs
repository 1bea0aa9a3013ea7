//! The handle to a device and its threads.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::fork;
use crate::backend::interface::{Backend, Compiled};
use crate::ir::Space;
use crate::ir::program::Code;
use crate::runtime::execute::own_queue::OwnQueue;
use crate::runtime::execute::reactor;
use crate::runtime::execute::shared::Shared;
use crate::runtime::memory::{Block, Registration, Reservation};
use crate::runtime::scheduler;
use crate::{Error, Result, Scalar};

/// A GPU, or the CPU.
///
/// Each call of [`auto`](Self::auto), [`cpu`](Self::cpu) or [`cuda`](Self::cuda) opens a device of
/// its own, with its own threads, memory and [`Stats`]. Open one and clone it, which is cheap:
/// only work on the same device is grouped, and only its matrices can be used together. The
/// threads sleep while there is no work, and end once the last clone and the last matrix are gone.
///
/// # Examples
///
/// ```
/// # futures::executor::block_on(async {
/// let device = linflow::Device::auto().await?;
/// match device.fallback_reason() {
///     Some(reason) => println!("using {device}: {reason}"),
///     None => println!("using {device}"),
/// }
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Device(Arc<Owner>);

/// What the clones of a device share. It is aligned so that the busy reference count has a cache line to itself.
#[repr(align(128))]
struct Owner {
    shared: Arc<Shared>,
    fallback_reason: Option<Error>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        if self.shared.process.is_current() {
            self.shared.submissions.close();
            self.shared.jobs.close();
        }
    }
}

/// Counters of a device's work and memory, for tests and monitoring.
///
/// A future is woken before its memory is released, so `bytes_in_use` can lag by a moment.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix};
///
/// # futures::executor::block_on(async {
/// let device = Device::cpu();
/// let a = DeviceMatrix::<f64>::zeros(&device, 32, 32).await?;
/// assert_eq!(device.stats().bytes_in_use, 32 * 32 * 8);
/// drop(a);
/// device.trim().await?;
/// assert_eq!(device.stats().bytes_in_use, 0);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The operations that have reached the scheduler.
    pub commands: u64,
    /// The kernel launches, copies and library calls made for them. On the CPU, the groups run.
    pub launches: u64,
    /// The device, managed and mapped memory that matrices and work in flight hold, and an estimate
    /// of what sparse factors and the CPU's large temporaries do.
    pub bytes_in_use: u64,
    /// The memory of those kinds that is kept for reuse.
    pub bytes_cached: u64,
    /// How often memory was asked of the driver, or for the CPU of the system.
    pub driver_allocations: u64,
}

impl Device {
    pub(crate) fn start(backend: Arc<dyn Backend>, fallback_reason: Option<Error>) -> Self {
        fork::watch_for_forks();
        let shared = Shared::new(backend);
        shared.spawn("linflow-reactor".into(), reactor::run);
        shared.spawn("linflow-sched".into(), scheduler::run);
        Self(Arc::new(Owner {
            shared,
            fallback_reason,
        }))
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    /// How many commands have been refused for a cause that may pass, such as a lack of memory.
    pub(crate) fn refusals(&self) -> u64 {
        self.shared().counters.refusals.load(Ordering::Relaxed)
    }

    /// Fails in a child that was forked after the device was opened.
    pub(crate) fn check_process(&self) -> Result<()> {
        self.shared().process.check()
    }

    /// Opens a queue for the calling thread.
    pub(crate) fn own_queue(&self) -> Result<OwnQueue> {
        OwnQueue::new(self.shared())
    }

    /// Whether this is a GPU.
    pub fn is_gpu(&self) -> bool {
        self.cuda_ordinal().is_some()
    }

    /// The number that [`cuda`](Self::cuda) takes for this GPU, or `None` for the CPU.
    pub fn cuda_ordinal(&self) -> Option<usize> {
        self.shared().backend.info().ordinal
    }

    /// Why [`auto`](Self::auto) found no GPU to use, if that is why this is the CPU.
    pub fn fallback_reason(&self) -> Option<&Error> {
        self.0.fallback_reason.as_ref()
    }

    /// The counters as they are now.
    pub fn stats(&self) -> Stats {
        let shared = self.shared();
        let (matrices, pinned) = (
            shared.pools.usage(),
            shared.pools.get(Space::Pinned).usage(),
        );
        Stats {
            commands: shared.counters.commands.load(Ordering::Relaxed),
            launches: shared.counters.launches.load(Ordering::Relaxed),
            bytes_in_use: matrices.in_use as u64,
            bytes_cached: (matrices.reserved - matrices.in_use) as u64,
            driver_allocations: matrices.driver_allocations + pinned.driver_allocations,
        }
    }

    /// Compiles a program, which may take seconds.
    pub(crate) fn compile(&self, code: Code, captured: &[Vec<u8>]) -> Result<Compiled> {
        self.shared().backend.compile(code, captured)
    }

    /// Takes a pinned block, if one can be had without calling the driver.
    pub(crate) fn cached_pinned(&self, bytes: usize) -> Option<Block> {
        self.shared().pools.get(Space::Pinned).cached(bytes)
    }

    /// Allocates a pinned block. This may call the driver, and wait.
    pub(crate) fn allocate_pinned(&self, bytes: usize) -> Result<Block> {
        self.shared().pools.allocate(Space::Pinned, bytes, || ())
    }

    /// Page-locks `data`, whose capacity is not zero, and takes it unless that fails.
    pub(crate) fn register<T: Scalar>(&self, data: &mut Vec<T>) -> Result<Registration<T>> {
        Registration::new(&self.shared().backend, data)
    }

    /// Lets a result keep so many pinned bytes, unless results hold too many already.
    pub(crate) fn reserve_pinned(&self, bytes: usize) -> Option<Reservation> {
        self.shared().pinned_quota.reserve(bytes)
    }
}

/// Devices are equal if one is a clone of the other.
impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

/// Shows, for example, `cuda:0 (NVIDIA H200)` or `cpu (8 threads)`.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.shared().backend.info().name)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}
