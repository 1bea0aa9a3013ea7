//! A rank's link to the others, as the communicator's thread uses it: each method waits, up to the timeout.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;
use std::{mem, ptr, slice};

use rustc_hash::FxBuildHasher;

use super::failure::{self, FAILURE_BYTES};
use crate::backend::interface::{Message, Span, Transport};
use crate::base::locks::Mutex;
use crate::base::scalar::Dtype;
use crate::ir::Call;
use crate::runtime::{Block, OwnQueue, poll_until};
use crate::{Device, Error, ErrorKind, Result};

/// The numbers that a rank adds to an agreement.
pub(super) type Words = [u64; 2];
/// What a rank says in an agreement: its [`Status`], the hash of its operation or its error, and its [`Words`].
type Record = [u64; 4];

/// The greater takes precedence.
#[derive(Clone, Copy)]
enum Status {
    Ready,
    Cancelled,
    Failed,
    Closing,
}

/// What one rank has sent through a [`Communicator`](crate::Communicator), which has an example.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// The steps in which all ranks took part. That includes those in which they compare what they are about to do.
    pub collectives: u64,
    /// The messages to single ranks.
    pub messages: u64,
    /// The bytes that this rank put into both.
    pub bytes: u64,
}

/// What a communicator's handles share with its thread.
pub(super) struct Common {
    pub device: Device,
    pub rank: usize,
    pub size: usize,
    pub timeout: Mutex<Duration>,
    pub traffic: Mutex<Traffic>,
}

pub(crate) struct Link {
    common: Arc<Common>,
    /// The transport, or why there is none any more.
    transport: Result<Box<dyn Transport>>,
    /// Pinned memory for the host's own messages, and its size. If the transport is lost, so is this.
    staging: Option<(Block, usize)>,
    queue: Option<OwnQueue>,
    /// Whether a message is under way.
    is_sending: bool,
    /// The failure that has ended the present session on all ranks.
    pub(super) failure: Option<Error>,
    /// How many agreements there have been, which is the same on all ranks.
    pub(super) agreements: u64,
    /// Whether a rank was lost, and the transport may still use the last message's memory.
    pub(super) is_lost: bool,
}

fn hash(text: &str) -> u64 {
    FxBuildHasher.hash_one(text)
}

impl Link {
    pub(super) fn new(common: Arc<Common>) -> Self {
        let transport = Err(Error::new(
            ErrorKind::RankLost,
            "the communicator is not connected",
        ));
        Self {
            common,
            transport,
            staging: None,
            queue: None,
            is_sending: false,
            failure: None,
            agreements: 0,
            is_lost: false,
        }
    }

    pub(super) fn rank(&self) -> usize {
        self.common.rank
    }

    /// Waits for a transport to connect, and uses it from then on.
    pub(super) fn connect(&mut self, transport: Box<dyn Transport>) -> Result<()> {
        self.transport = Ok(transport);
        self.finish()
    }

    fn lose(&mut self, cause: Error) -> Error {
        mem::forget(self.staging.take());
        (self.transport, self.is_lost) = (Err(cause.abroad()), true);
        cause
    }

    /// Does something with the transport, whose failure is the end of it.
    fn attempt<R>(&mut self, step: impl FnOnce(&mut dyn Transport) -> Result<R>) -> Result<R> {
        let transport = self.transport.as_mut().map_err(|error| error.clone())?;
        step(&mut **transport).map_err(|error| self.lose(error))
    }

    /// Starts a message, without its empty parts.
    ///
    /// # Safety
    ///
    /// As for [`Transport::start`]. If a rank is lost before the message has [finished](Self::finish), its memory is
    /// never freed.
    pub unsafe fn start(&mut self, mut message: Message) -> Result<()> {
        let (collectives, messages, bytes) = match &mut message {
            Message::Sum { from, .. }
            | Message::Broadcast { from, .. }
            | Message::Gather { from, .. }
                if from.bytes == 0 =>
            {
                return Ok(());
            }
            Message::Broadcast { root, .. } if *root != self.rank() => (1, 0, 0),
            Message::Sum { from, .. }
            | Message::Broadcast { from, .. }
            | Message::Gather { from, .. } => (1, 0, from.bytes),
            Message::Exchange { sends, receives } => {
                for spans in [&mut *sends, receives] {
                    spans.retain(|(_, span)| span.bytes > 0);
                }
                (
                    0,
                    sends.len(),
                    sends.iter().map(|(_, span)| span.bytes).sum(),
                )
            }
        };
        let mut traffic = self.common.traffic.lock();
        traffic.collectives += collectives;
        traffic.messages += messages as u64;
        traffic.bytes += bytes as u64;
        drop(traffic);
        self.is_sending = true;
        // SAFETY: the caller's promise.
        self.attempt(|transport| unsafe { transport.start(&message) })
    }

    /// Whether what is under way has ended. It fails if that has been `waited` for past the timeout.
    fn is_done(&mut self, waited: Duration) -> Result<bool> {
        let timeout = *self.common.timeout.lock();
        self.attempt(|transport| match transport.is_done()? {
            false if waited > timeout => {
                let message = format!(
                    "another rank has not answered within {timeout:?}: it has ended, is stuck, or needs a longer timeout"
                );
                Err(Error::new(ErrorKind::RankLost, message))
            }
            is_done => Ok(is_done),
        })
    }

    /// Waits for what is under way.
    pub fn finish(&mut self) -> Result<()> {
        poll_until(|waited| self.is_done(waited))?;
        self.is_sending = false;
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`start`](Self::start).
    pub unsafe fn send(&mut self, message: Message) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.start(message) }?;
        self.finish()
    }

    /// As [`send`](Self::send), for a result that a user gets with no agreement after it.
    ///
    /// # Safety
    ///
    /// As for [`start`](Self::start).
    pub(super) unsafe fn deliver(&mut self, message: Message) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.send(message) }?;
        // A GPU whose rank has given up passes stale data on as if it were good. That rank would not come to this step.
        if self.common.device.is_gpu() && self.common.size > 1 {
            self.gather(Status::Ready, "", [0; 2])?;
        }
        Ok(())
    }

    /// Sends the host's `bytes` in the message that `make` gives for them and a place for the answer, which has `len`
    /// bytes.
    fn send_host(
        &mut self,
        bytes: &[u8],
        len: usize,
        make: impl FnOnce(Span, u64) -> Message,
    ) -> Result<&[u8]> {
        self.attempt(|_| Ok(()))?;
        let place = bytes.len().next_multiple_of(16);
        if (self.staging.as_ref()).is_none_or(|&(_, room)| room < place + len) {
            let room =
                (place + len).max(2 * FAILURE_BYTES + 16 * self.common.size * size_of::<Record>());
            self.staging = Some((
                self.common
                    .device
                    .allocate_pinned(room)
                    .map_err(|error| self.lose(error))?,
                room,
            ));
        }
        let address = self
            .staging
            .as_ref()
            .map_or(0, |(block, _)| block.address());
        let (from, to) = (
            Span {
                address,
                bytes: bytes.len(),
            },
            address + place as u64,
        );
        // SAFETY: the block has room for both, and is kept for ever if a rank is lost. All ranks are at this very step.
        unsafe {
            ptr::copy_nonoverlapping(bytes.as_ptr(), address as *mut u8, bytes.len());
            self.send(make(from, to))?;
            Ok(slice::from_raw_parts(to as *const u8, len))
        }
    }

    /// Adds up so many numbers of each rank, which have all [agreed](Self::agree) to that.
    pub fn add_up(&mut self, numbers: &mut [f64]) -> Result<()> {
        let sum = |from, to| Message::Sum {
            from,
            to,
            real: Dtype::F64,
        };
        let sums = self.send_host(bytemuck::cast_slice(numbers), size_of_val(numbers), sum)?;
        bytemuck::cast_slice_mut(numbers).copy_from_slice(sums);
        Ok(())
    }

    /// Gives the `root`'s bytes. All ranks pass as many, and have [agreed](Self::agree) to that.
    pub(super) fn broadcast(&mut self, bytes: &[u8], root: usize) -> Result<&[u8]> {
        self.send_host(bytes, bytes.len(), |from, to| Message::Broadcast {
            from,
            to,
            root,
        })
    }

    fn gather(&mut self, status: Status, text: &str, [x, y]: Words) -> Result<Vec<Record>> {
        let (own, len) = (
            [status as u64, hash(text), x, y],
            self.common.size * size_of::<Record>(),
        );
        let all = self.send_host(bytemuck::bytes_of(&own), len, |from, to| Message::Gather {
            from,
            to,
        })?;
        Ok(bytemuck::cast_slice(all).to_vec())
    }

    /// Tells all ranks that this one is ready for the `operation`, which is described to the letter, or why it is not.
    /// Gives each rank's words if all are ready for the same, and otherwise fails on all.
    pub fn agree(&mut self, operation: &str, own: Result<Words>) -> Result<Vec<Words>> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let records = match &own {
            Ok(words) => self.gather(Status::Ready, operation, *words)?,
            Err(error) if error.kind() == ErrorKind::Cancelled => {
                self.gather(Status::Cancelled, error.message(), [0; 2])?
            }
            Err(error) => self.gather(Status::Failed, error.message(), [0; 2])?,
        };
        self.agreements += 1;
        let other = records
            .iter()
            .position(|record| record[..2] != records[0][..2]);
        let (rank, status) = (records.iter().map(|record| record[0]).enumerate().rev())
            .max_by_key(|&(_, status)| status)
            .unwrap_or_default();
        let error = match (own, other) {
            (Ok(_), None) => return Ok(records.into_iter().map(|[.., x, y]| [x, y]).collect()),
            (Err(error), None) => error,
            _ if status == Status::Closing as u64 => {
                let error = Error::new(
                    ErrorKind::RankLost,
                    format!("rank {rank} has closed or dropped its communicator"),
                );
                self.shut(error.clone())?;
                error
            }
            (_, Some(other)) if status == Status::Ready as u64 => {
                let own = Error::invalid(operation);
                let (first, second) = (
                    self.error_of(0, Some(&own))?,
                    self.error_of(other, Some(&own))?,
                );
                let message = format!(
                    "the ranks are out of step: rank 0 asks for {first}, but rank {other} for {second}"
                );
                Error::invalid(message)
            }
            (own, Some(_)) => {
                let cause = self.error_of(rank, own.as_ref().err())?;
                let error = Error::new(cause.kind(), format!("rank {rank}: {cause}"));
                let place = own
                    .err()
                    .filter(|_| rank == self.rank())
                    .and_then(|own| own.location());
                place.map_or(error.clone(), |place| error.at(place))
            }
        };
        Err(self.failure.insert(error).clone())
    }

    /// The error that one rank has.
    fn error_of(&mut self, rank: usize, own: Option<&Error>) -> Result<Error> {
        let bytes = own.map_or_else(|| vec![0; FAILURE_BYTES], failure::encode);
        self.broadcast(&bytes, rank).map(failure::decode)
    }

    /// Ends the transport in order. Later operations fail with `error`.
    pub(super) fn shut(&mut self, error: Error) -> Result<()> {
        self.attempt(|transport| transport.close())?;
        self.finish()?;
        self.transport = Err(error);
        Ok(())
    }

    /// Tells the other ranks that this one is leaving, at their next operation, and ends the transport.
    pub(super) fn close(&mut self) -> Result<()> {
        if self.transport.is_err() && !self.is_lost {
            return Ok(());
        }
        self.gather(Status::Closing, "", [0; 2])?;
        self.shut(Error::invalid("the communicator has been closed"))
    }

    /// Runs a call on this rank's device, to its end.
    ///
    /// # Safety
    ///
    /// As for [`OwnQueue::run`].
    pub unsafe fn run(&mut self, call: &mut Call) -> Result<()> {
        let mut queue = (self.queue.take()).map_or_else(|| self.common.device.own_queue(), Ok)?;
        // On a GPU the call may wait for room behind a message. If that never ends, only losing the transport frees it.
        let watch = |waited| {
            if self.is_sending && !matches!(self.is_done(waited), Ok(false)) {
                self.is_sending = false;
            }
        };
        // SAFETY: the caller's promise.
        let ran = unsafe { queue.run(call, watch) };
        self.queue = Some(queue);
        ran.and_then(|()| self.attempt(|_| Ok(())))
    }

    /// Gives up on the other ranks, after a failure that they cannot be told of.
    pub fn abandon(&mut self, cause: Error) -> Error {
        match self.is_lost {
            true => cause,
            false => self.lose(cause),
        }
    }
}
