//! The host's access to a matrix where it lies.
//!
//! Invariant: a guard that reads holds a handle, so any write through another goes to a copy. A guard
//! that writes borrows the only handle, so nothing reads the matrix while it lives.

use std::future::Future;
use std::marker::PhantomData;
use std::ops::{Deref, Index, IndexMut};
use std::{fmt, ptr, slice};

use futures::TryFutureExt;

use super::storage::DeviceMemory;
use crate::base::host_matrix::offset;
use crate::runtime::Handle;
use crate::{DeviceMatrix, Error, Result, Scalar};

/// A matrix's elements, for the host to read where they lie. Index it with `(row, column)`.
///
/// It is a snapshot, as a clone is: while it lives, a write to the matrix copies that first.
///
/// [`DeviceMatrix::read`] has an example.
pub struct ReadGuard<T: Scalar> {
    /// The address of the elements, which have no gaps. It is not null, and nothing else writes them.
    address: usize,
    shape: (usize, usize),
    /// A share in the buffer. It is `None` inside a [`WriteGuard`], whose borrow may end before it is dropped.
    _handle: Option<Handle>,
    element: PhantomData<T>,
}

/// A matrix's elements, for the host to read and write where they lie. It has a [`ReadGuard`]'s
/// methods too.
///
/// It borrows the matrix, so no operation can use that until the guard is gone.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix, DeviceMemory};
///
/// # futures::executor::block_on(async {
/// let device = Device::cpu();
/// let mut a = DeviceMatrix::<f64>::zeros_in(&device, 2, 2, DeviceMemory::Managed);
/// let mut guard = a.write().await?;
/// guard.as_mut_slice().fill(1.0);
/// guard[(1, 1)] = 5.0;
/// drop(guard);
/// assert_eq!(a.sum().await?, 8.0);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
pub struct WriteGuard<'a, T: Scalar> {
    elements: ReadGuard<T>,
    matrix: PhantomData<&'a mut DeviceMatrix<T>>,
}

impl<T: Scalar> DeviceMatrix<T> {
    /// Whether [`read`](Self::read) and [`write`](Self::write) work: on a GPU for managed and mapped
    /// memory, and on the CPU always.
    pub fn is_host_visible(&self) -> bool {
        !self.device().is_gpu() || self.memory_kind() != DeviceMemory::Device
    }

    /// Lets the host read the matrix with no transfer, once all that writes it is done. Only a view
    /// that has gaps between its columns, or is transposed or conjugated, is copied first.
    ///
    /// # Errors
    ///
    /// The future fails if the matrix has, or if it is not [visible](Self::is_host_visible).
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Device, DeviceMatrix, DeviceMemory};
    ///
    /// # futures::executor::block_on(async {
    /// let device = Device::auto().await?;
    /// let mut a = DeviceMatrix::<f64>::zeros_in(&device, 2, 2, DeviceMemory::Mapped).await?;
    /// a.write().await?[(0, 1)] = 3.0;
    /// a *= 2.0;
    /// assert_eq!(a.read().await?.as_slice(), [0.0, 0.0, 6.0, 0.0]);
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn read(&self) -> impl Future<Output = Result<ReadGuard<T>>> + Send + Unpin + use<T> {
        match self.view.simplified().is_packed(1) || !self.is_host_visible() {
            true => self.guard(false),
            false => self.copy_in(self.memory_kind()).guard(false),
        }
    }

    /// Lets the host read and write the matrix with no transfer, once all that uses it is done. It is
    /// copied first if its storage is shared, or if [`read`](Self::read) would copy it.
    ///
    /// ```compile_fail,E0502
    /// # async fn race(mut a: linflow::DeviceMatrix<f64>) -> linflow::Result<()> {
    /// let mut guard = a.write().await?;
    /// let sum = a.sum(); // the device cannot read what the host is writing
    /// guard[(0, 0)] = 1.0;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for `read`.
    #[track_caller]
    pub fn write(&mut self) -> impl Future<Output = Result<WriteGuard<'_, T>>> + Send + Unpin {
        if self.is_host_visible() {
            self.make_exclusive();
        }
        let matrix = PhantomData;
        (self.guard(true)).map_ok(move |elements| WriteGuard { elements, matrix })
    }

    #[track_caller]
    fn guard(
        &self,
        writes: bool,
    ) -> impl Future<Output = Result<ReadGuard<T>>> + Send + Unpin + use<T> {
        let shape = self.shape();
        let visible = self.is_host_visible().then_some(()).ok_or_else(|| {
            let message = "the host cannot see a matrix in a GPU's own memory: use `to_host`, or \
                           make the matrix in managed or mapped memory";
            Error::invalid(message)
        });
        self.locate(writes, visible)
            .map_ok(move |(address, handle)| ReadGuard {
                address: match shape.0.min(shape.1) {
                    0 => ptr::dangling::<T>() as usize,
                    _ => address as usize,
                },
                shape,
                _handle: (!writes).then_some(handle),
                element: PhantomData,
            })
    }
}

impl<T: Scalar> ReadGuard<T> {
    /// The number of rows.
    pub fn nrows(&self) -> usize {
        self.shape().0
    }

    /// The number of columns.
    pub fn ncols(&self) -> usize {
        self.shape().1
    }

    /// The rows and the columns.
    pub fn shape(&self) -> (usize, usize) {
        self.shape
    }

    /// The elements, column after column.
    pub fn as_slice(&self) -> &[T] {
        // SAFETY: the field's invariant, and the handle or the borrow keeps the memory.
        unsafe { slice::from_raw_parts(self.address as *const T, self.shape.0 * self.shape.1) }
    }
}

impl<T: Scalar> WriteGuard<'_, T> {
    /// The elements, column after column, for writing.
    pub fn as_mut_slice(&mut self) -> &mut [T] {
        let ReadGuard { address, shape, .. } = self.elements;
        // SAFETY: as for `as_slice`. The buffer was unique and idle, and its matrix is borrowed.
        unsafe { slice::from_raw_parts_mut(address as *mut T, shape.0 * shape.1) }
    }
}

impl<T: Scalar> Deref for WriteGuard<'_, T> {
    type Target = ReadGuard<T>;

    fn deref(&self) -> &ReadGuard<T> {
        &self.elements
    }
}

impl<T: Scalar> Index<(usize, usize)> for ReadGuard<T> {
    type Output = T;

    #[track_caller]
    fn index(&self, index: (usize, usize)) -> &T {
        &self.as_slice()[offset(self.shape, index)]
    }
}

impl<T: Scalar> Index<(usize, usize)> for WriteGuard<'_, T> {
    type Output = T;

    #[track_caller]
    fn index(&self, index: (usize, usize)) -> &T {
        &self.elements[index]
    }
}

impl<T: Scalar> IndexMut<(usize, usize)> for WriteGuard<'_, T> {
    #[track_caller]
    fn index_mut(&mut self, index: (usize, usize)) -> &mut T {
        let offset = offset(self.shape, index);
        &mut self.as_mut_slice()[offset]
    }
}

impl<T: Scalar> fmt::Debug for ReadGuard<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rows, cols) = self.shape;
        write!(f, "ReadGuard({rows}×{cols} {:?})", T::DTYPE)
    }
}

impl<T: Scalar> fmt::Debug for WriteGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rows, cols) = self.shape;
        write!(f, "WriteGuard({rows}×{cols} {:?})", T::DTYPE)
    }
}
