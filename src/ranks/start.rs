//! The ways to start a communicator.

use std::fmt;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use super::communicator::Communicator;
use super::link::{Common, Link};
use super::worker;
use crate::backend::cpu::Alone;
use crate::backend::open::{join_nccl, nccl_id};
use crate::base::locks::Mutex;
use crate::runtime::off_thread;
use crate::{Device, Error, ErrorKind, Job, Result};

const TIMEOUT: Duration = Duration::from_secs(300);

/// What the ranks of one NCCL communicator find each other by. One process makes it, and the application passes its
/// bytes to the others.
///
/// It holds that process's address, and serves one communicator. [`Communicator::join`] has an example.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CommunicatorId([u8; 128]);

impl CommunicatorId {
    /// Makes an id. This process must live until all ranks have joined, and need not be one of them.
    ///
    /// # Errors
    ///
    /// Fails with [`Unavailable`](ErrorKind::Unavailable) if NCCL cannot be loaded.
    pub async fn new() -> Result<Self> {
        off_thread(|| nccl_id(true)).await.map(Self)
    }

    /// The bytes to pass on.
    pub fn to_bytes(self) -> [u8; 128] {
        self.0
    }

    /// The id that had these bytes.
    pub fn from_bytes(bytes: [u8; 128]) -> Self {
        Self(bytes)
    }
}

impl fmt::Debug for CommunicatorId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("CommunicatorId(..)")
    }
}

impl Communicator {
    fn spawn(
        device: &Device,
        (rank, size): (usize, usize),
        is_patient: bool,
    ) -> Result<(Self, JoinHandle<bool>)> {
        if rank >= size || size > i32::MAX as usize {
            return Err(Error::invalid(format!(
                "there is no rank {rank} among {size}"
            )));
        }
        let (device, timeout, traffic) = (device.clone(), Mutex::new(TIMEOUT), Mutex::default());
        let common = Arc::new(Common {
            device,
            rank,
            size,
            timeout,
            traffic,
        });
        let (requests, thread) = worker::start(&common, is_patient)?;
        Ok((
            Self {
                common,
                requests: Arc::new(requests),
            },
            thread,
        ))
    }

    /// The future of a communicator, once its thread has run `connect` and the ranks have met.
    #[track_caller]
    fn connected(
        device: &Device,
        spawned: Result<Self>,
        connect: impl FnOnce(&mut Link) -> Result<()> + Send + 'static,
    ) -> Job<Self> {
        let started = spawned.map(|ranks| {
            (
                ranks.ask(|link| connect(link).and_then(|()| link.agree("the start", Ok([0; 2])))),
                ranks,
            )
        });
        Job::start(device, async {
            let (met, ranks) = started?;
            met.await.map(|_| ranks)
        })
    }

    /// Starts a communicator of one rank, for running a distributed program in one process. On a GPU it uses NCCL like
    /// any other.
    ///
    /// # Errors
    ///
    /// The future fails with [`Unavailable`](ErrorKind::Unavailable) if the device is a GPU and NCCL cannot be loaded.
    #[track_caller]
    pub fn alone(device: &Device) -> Job<Self> {
        let (spawned, ordinal) = (Self::spawn(device, (0, 1), false), device.cuda_ordinal());
        Self::connected(
            device,
            spawned.map(|(ranks, _)| ranks),
            move |link| match ordinal {
                Some(ordinal) => link.connect(join_nccl(ordinal, nccl_id(true)?, (0, 1))?),
                None => link.connect(Box::new(Alone)),
            },
        )
    }

    /// Starts joining the `size` ranks that have this id, as the one numbered `rank`. It needs a GPU for each, and no
    /// MPI.
    ///
    /// # Errors
    ///
    /// The future fails with [`Unavailable`](ErrorKind::Unavailable) if the device is the CPU or NCCL cannot be loaded,
    /// and with [`RankLost`](ErrorKind::RankLost) if a rank has not joined within five minutes.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// use linflow::{Communicator, CommunicatorId, Device};
    ///
    /// # futures::executor::block_on(async {
    /// # let (rank, size, path) = (0, 2, "id");
    /// // Once, before the ranks start:
    /// std::fs::write(path, CommunicatorId::new().await?.to_bytes())?;
    ///
    /// // In each rank:
    /// let id = CommunicatorId::from_bytes(std::fs::read(path)?.try_into().expect("128 bytes"));
    /// let ranks = Communicator::join(&Device::cuda(rank).await?, id, rank, size).await?;
    /// ranks.close().await?;
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn join(device: &Device, id: CommunicatorId, rank: usize, size: usize) -> Job<Self> {
        let (spawned, ordinal) = (
            Self::spawn(device, (rank, size), false),
            device.cuda_ordinal(),
        );
        Self::connected(device, spawned.map(|(ranks, _)| ranks), move |link| {
            let message = "an id joins GPUs; for ranks on CPUs, use `Communicator::from_mpi`, with the feature `mpi`";
            let ordinal = ordinal.ok_or_else(|| Error::new(ErrorKind::Unavailable, message))?;
            link.connect(join_nccl(ordinal, id.0, (rank, size))?)
        })
    }

    /// Starts a communicator with the ranks of one of MPI's, which you may go on using. It needs the feature `mpi`.
    ///
    /// All ranks call it, and all have GPUs or all CPUs. GPUs then use NCCL, so MPI need not know of CUDA. The end of
    /// MPI waits for the communicator's work, or aborts the job if a rank was [lost](ErrorKind::RankLost).
    ///
    /// # Errors
    ///
    /// The future fails unless MPI was started with `Threading::Multiple`, and as [`join`](Self::join) does.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// use linflow::{Communicator, Device};
    ///
    /// # futures::executor::block_on(async {
    /// let (mpi, _) = mpi::initialize_with_threading(mpi::Threading::Multiple).expect("MPI starts once");
    /// let ranks = Communicator::from_mpi(&Device::cpu(), &mpi.world()).await?;
    /// println!("rank {} of {}", ranks.rank(), ranks.size());
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    #[cfg(feature = "mpi")]
    #[track_caller]
    pub fn from_mpi(device: &Device, communicator: &impl mpi::topology::Communicator) -> Job<Self> {
        use crate::backend::mpi::{Mpi, before_finalizing};

        let (place, ordinal) = (
            (communicator.rank() as usize, communicator.size() as usize),
            device.cuda_ordinal(),
        );
        let transport = Mpi::duplicate(communicator);
        let spawned = (transport.as_ref().map_err(Error::clone)).and_then(|_| {
            let (ranks, thread) = Self::spawn(device, place, ordinal.is_none())?;
            let requests = Arc::downgrade(&ranks.requests);
            before_finalizing(Box::new(move || {
                let last = worker::Request::Last(Box::new(|_| ()));
                _ = requests.upgrade().map(|requests| requests.send(last));
                thread.join().unwrap_or(false)
            }))
            .map(|()| ranks)
        });
        Self::connected(device, spawned, move |link| {
            link.connect(Box::new(transport?))?;
            let Some(ordinal) = ordinal else {
                return link.agree("a communicator of CPUs", Ok([0; 2])).map(drop);
            };
            let id = nccl_id(place.0 == 0);
            link.agree("a communicator of GPUs", id.clone().map(|_| [0; 2]))?;
            let id = bytemuck::pod_read_unaligned(link.broadcast(&id?, 0)?);
            link.shut(Error::new(ErrorKind::RankLost, "NCCL has not connected"))?;
            link.connect(join_nccl(ordinal, id, place)?)
        })
    }
}
