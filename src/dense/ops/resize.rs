//! Changes of a matrix's shape and capacity.

use std::any::Any;
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, ready};

use crate::base::call_site;
use crate::dense::matrix::device_matrix::{check_fit, check_shape};
use crate::ir::Opcode;
use crate::runtime::{Waiter, trace};
use crate::{DeviceMatrix, Error, Result, Scalar};

/// The future of a [`reserve`](DeviceMatrix::reserve) or a [`resize`](DeviceMatrix::resize), which
/// tells whether the matrix got its memory. If it did not, the future leaves the matrix as it was before the call.
///
/// It need not be awaited: the work has started, and later operations follow it. A matrix that had failed before stays
/// failed, which [`ready`](DeviceMatrix::ready) tells and this future does not.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix, ErrorKind};
///
/// # futures::executor::block_on(async {
/// let mut a = DeviceMatrix::filled(&Device::cpu(), 2, 2, 1.0_f64);
/// let error = a.resize(1 << 22, 1 << 22).await.unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::OutOfMemory);
/// assert_eq!((a.shape(), a.sum().await?), ((2, 2), 4.0));
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
pub struct Resizing<'a, T: Scalar> {
    matrix: &'a mut DeviceMatrix<T>,
    moved: Moved<T>,
}

/// The future of the allocation or of a failure, if there is either, and the matrix to put back.
type Moved<T> = Option<(Waiter, Arc<Before<T>>)>;

/// A matrix from before it moved. It is handed over and never cloned, since a write to a matrix that
/// is shared needs memory for a copy.
struct Before<T: Scalar>(Mutex<Option<DeviceMatrix<T>>>);

impl<T: Scalar> Before<T> {
    fn new(matrix: Option<DeviceMatrix<T>>) -> Arc<Self> {
        Arc::new(Self(Mutex::new(matrix)))
    }

    fn take(&self) -> Option<DeviceMatrix<T>> {
        self.0.lock().ok()?.take()
    }
}

impl<T: Scalar> Future for Resizing<'_, T> {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let Some((allocation, _)) = &mut self.moved else {
            return Poll::Ready(Ok(()));
        };
        let outcome = ready!(allocation.poll(cx)).map(drop);
        let before = self.moved.take().and_then(|(_, before)| before.take());
        if let (Some(before), Err(_)) = (before, &outcome) {
            *self.matrix = before;
        }
        Poll::Ready(outcome)
    }
}

impl<T: Scalar> fmt::Debug for Resizing<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Resizing").field(&self.matrix).finish()
    }
}

impl Error {
    /// Takes the matrix as it was before a [`resize`](DeviceMatrix::resize) or a
    /// [`reserve`](DeviceMatrix::reserve) that was not awaited, if that caused this error and its
    /// elements are `T`s. It is kept until the failed matrix is dropped or overwritten, and only the
    /// first call gets it.
    pub fn matrix_before_resize<T: Scalar>(&self) -> Option<DeviceMatrix<T>> {
        let kept = self.partial::<Weak<dyn Any + Send + Sync>>()?.upgrade()?;
        kept.downcast_ref::<Before<T>>()?.take()
    }
}

impl<T: Scalar> DeviceMatrix<T> {
    /// The most rows and columns that [`resize`](Self::resize) gives the matrix without moving it,
    /// provided that nothing shares its storage. Shrinking does not change them, but a write that
    /// must copy the matrix leaves it no spare room.
    pub fn capacity(&self) -> (usize, usize) {
        let ld = self.view.ld as usize;
        let cols = self.handle.bytes() / size_of::<T>() / ld;
        let is_corner = self.view.is_plain() && self.view.address == 0;
        match is_corner && cols >= self.ncols().max(1) && !self.has_impossible_room() {
            true => (ld.min(i32::MAX as usize), cols.min(i32::MAX as usize)),
            false => self.shape(),
        }
    }

    /// Whether its buffer has spare room, and was refused as past the device's limit, as after a failed
    /// `resize`. A write to that buffer would ask for all of it again.
    #[inline]
    pub(crate) fn has_impossible_room(&self) -> bool {
        self.handle.is_oversized() && self.handle.bytes() > self.view.bytes()
    }

    /// Makes the [`capacity`](Self::capacity) at least this, so that a matrix can grow in place.
    ///
    /// # Errors
    ///
    /// As for [`resize`](Self::resize). But room that is past the device's
    /// [limit](crate::Device::memory_limit) leaves the matrix as it is, awaited or not.
    #[track_caller]
    pub fn reserve(&mut self, rows: usize, cols: usize) -> Resizing<'_, T> {
        let (shape, capacity) = (self.shape(), self.capacity());
        let wanted = (rows.max(capacity.0), cols.max(capacity.1));
        let possible = || {
            check_shape::<T>(wanted.0, wanted.1)?;
            check_fit::<T>(self.device(), 1, wanted)
        };
        let moved = match (wanted != capacity).then(possible) {
            None => None,
            Some(Ok(())) => self.move_to(wanted, shape),
            Some(Err(error)) => Some((
                Waiter::failed(error.at(call_site::current())),
                Before::new(None),
            )),
        };
        Resizing {
            matrix: self,
            moved,
        }
    }

    /// Changes the shape. The elements that both shapes have stay, and new ones are zero. Within the
    /// [`capacity`](Self::capacity), nothing is allocated or copied. The future waits for the new storage. It may
    /// also wait for earlier work, when memory is tight or many resizes are queued.
    ///
    /// # Errors
    ///
    /// The future fails if the shape is too large, memory runs out or the queue is too full for the move, and puts the
    /// matrix back as it was. If it is not awaited the matrix fails instead, and but for a full queue that error has
    /// the [matrix from before](Error::matrix_before_resize). Growing within the capacity is an ordinary write, so a
    /// full queue then fails both the future and the matrix.
    #[track_caller]
    pub fn resize(&mut self, rows: usize, cols: usize) -> Resizing<'_, T> {
        let (kept_rows, kept_cols) = (rows.min(self.nrows()), cols.min(self.ncols()));
        let (capacity, mut moved) = (self.capacity(), None);
        let fits = self.is_writable() && rows <= capacity.0 && cols <= capacity.1;
        if fits || (rows, cols) == (kept_rows, kept_cols) {
            (self.view.rows, self.view.cols) = (rows as u32, cols as u32);
        } else {
            moved = self.move_to((rows, cols), (rows, cols));
        }
        if (rows, cols) != (kept_rows, kept_cols) {
            let below = (kept_rows, 0, rows - kept_rows, kept_cols);
            for (top, left, rows, cols) in [below, (0, kept_cols, rows, cols - kept_cols)] {
                self.block_mut(top, left, rows, cols).fill(T::ZERO);
                moved = self.unless_rejected(moved);
            }
        }
        Resizing {
            matrix: self,
            moved,
        }
    }

    /// Moves the elements that lie within `shape` to new storage of this `capacity`. Gives the
    /// allocation's future and the old matrix.
    #[track_caller]
    fn move_to(&mut self, capacity: (usize, usize), shape: (usize, usize)) -> Moved<T> {
        let (rows, cols) = (shape.0.min(self.nrows()), shape.1.min(self.ncols()));
        let mut operation = self.start(Opcode::Nop);
        let before = Before::new(Some(self.clone()));
        // A traced matrix has no contents to give back.
        if !trace::has_written(&self.handle) {
            operation.keep_on_failure(Arc::clone(&before) as _);
        }
        let mut larger: Self = operation.place(self.home()).create(0, capacity);
        let allocation = operation.submit();
        drop(operation);
        (larger.block_mut(0, 0, rows, cols)).assign(self.block(0, 0, rows, cols));
        if shape != capacity {
            (larger.view.rows, larger.view.cols) = (rows as u32, cols as u32);
        }
        *self = larger;
        self.unless_rejected(Some((allocation, before)))
    }

    /// Gives `moved` a future that fails, if the latest write to this matrix was rejected. The queue may have become
    /// full after it took the allocation.
    #[track_caller]
    fn unless_rejected(&self, moved: Moved<T>) -> Moved<T> {
        if !self.handle.is_poisoned() || trace::has_written(&self.handle) {
            return moved;
        }
        let before = moved.map_or_else(|| Before::new(None), |(_, before)| before);
        Some((self.handle.written(), before))
    }
}
