//! Matrices back to the host.

use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, slice};

use super::lent::{Lent, already_given};
use crate::backend::interface::{PINNED_COPY, SMALL_DOWNLOAD};
use crate::base::host_matrix::Lock;
use crate::ir::{Opcode, Space, View};
use crate::runtime::{Command, DownloadBlock, Memory, Payload, Reservation, Waiter};
use crate::{DeviceMatrix, HostMatrix, HostMemory, Result, Scalar};

/// A transfer that has started: a future of the [`HostMatrix`] that it fills, or was given.
///
/// It fails if the matrix does, with the first cause. Dropping it is safe and does not wait.
///
/// [`DeviceMatrix::copy_from_host`] has an example.
#[must_use = "a download that is dropped may be skipped"]
pub struct HostTransfer<T: Scalar> {
    reservation: Option<Reservation>,
    waiter: Waiter,
    shape: (usize, usize),
    /// The host matrix that it was given.
    lent: Option<Arc<Lent<T>>>,
    lock: Lock,
}

impl<T: Scalar> HostTransfer<T> {
    /// The future of a transfer that has been given a host matrix of this shape.
    pub(crate) fn lending((lent, shape): (Arc<Lent<T>>, (usize, usize)), waiter: Waiter) -> Self {
        Self {
            reservation: None,
            waiter,
            shape,
            lent: Some(lent),
            lock: Lock::default(),
        }
    }
}

impl<T: Scalar> DeviceMatrix<T> {
    /// Starts copying the matrix to the host, as it is once the operations before have run.
    #[track_caller]
    pub fn to_host(&self) -> HostTransfer<T> {
        match self.view.is_packed(1) {
            true => self.download(),
            false => self.clone().packed().download(),
        }
    }

    /// The matrix is plain and has no gaps.
    #[inline]
    #[track_caller]
    fn download(&self) -> HostTransfer<T> {
        let (device, shape) = (self.device(), self.shape());
        let len = shape.0.saturating_mul(shape.1);
        let bytes = len.saturating_mul(size_of::<T>());
        let keeps_block = device.is_gpu() && (SMALL_DOWNLOAD + 1..=PINNED_COPY).contains(&bytes);
        let reservation = keeps_block.then(|| device.reserve_pinned(bytes)).flatten();
        let pinned = bytes <= SMALL_DOWNLOAD || reservation.is_some();
        let space = if pinned { Space::Pinned } else { Space::Heap };
        let opcode = if len == 0 {
            Opcode::Nop
        } else {
            Opcode::Transfer
        };
        let mut command = Command::new(device, opcode, T::DTYPE);
        let to = View::packed::<T>(self.view.rows, self.view.cols);
        command.write_host(&View { space, ..to });
        command.read(1, &self.handle, &self.view);
        let waiter = command.submit();
        HostTransfer {
            reservation,
            waiter,
            shape,
            lent: None,
            lock: match device.is_gpu() {
                true => Lock::new(HostMemory::Pinned, true),
                false => Lock::default(),
            },
        }
    }
}

impl<T: Scalar> Future for HostTransfer<T> {
    type Output = Result<HostMatrix<T>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let (rows, cols) = self.shape;
        let (outcome, lock) = (ready!(self.waiter.poll(cx)), self.lock);
        if let Some(lent) = &self.lent {
            return Poll::Ready(lent.reclaim(outcome));
        }
        let memory = match outcome? {
            Payload::Memory(memory) => memory,
            _ if rows == 0 || cols == 0 => {
                return Poll::Ready(HostMatrix::from_vec(rows, cols, vec![]));
            }
            _ => return Poll::Ready(Err(already_given())),
        };
        let (len, address) = (rows * cols, memory.address() as usize);
        // SAFETY: the command has succeeded, and so has written `len` elements of `T` to this host
        // memory, which was allocated for them and is this future's alone.
        Poll::Ready(unsafe {
            let keep = |block: Arc<DownloadBlock>| {
                Ok(HostMatrix::from_owner((rows, cols), address, block, lock))
            };
            match memory {
                Memory::Heap(block) => HostMatrix::from_vec(rows, cols, block.into_vec(len)),
                Memory::Pooled(block) => {
                    keep(Arc::new(DownloadBlock::new(block, self.reservation.take())))
                }
                Memory::Shared { block, .. } if block.is_reserved() => keep(block),
                _ => {
                    let elements = slice::from_raw_parts(address as *const T, len);
                    HostMatrix::from_vec(rows, cols, elements.to_vec())
                }
            }
        })
    }
}

impl<T: Scalar> fmt::Debug for HostTransfer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "HostTransfer({}×{} {:?})",
            self.shape.0,
            self.shape.1,
            T::DTYPE
        )
    }
}
