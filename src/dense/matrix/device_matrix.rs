//! The matrix type.

use std::fmt;
use std::marker::PhantomData;
use std::ops::DerefMut;
use std::sync::Arc;

use super::integers::{Integers, Word};
use crate::ir::{Space, View};
use crate::runtime::Handle;
use crate::{Device, Error, ErrorKind, Op, Result, Scalar};

/// The most rows or columns: the vendor's libraries count them in 32 bits.
const MAX_DIMENSION: usize = i32::MAX as usize;

/// A column-major matrix on a [`Device`].
///
/// A matrix is a value. Clones and views, such as [`block`](Self::block) and
/// [`transpose`](Self::transpose), are cheap and share the storage, and no operation on one changes
/// another: a write copies the matrix first if its storage is shared. The storage goes back to the
/// device's pool once the last of them is dropped and the last operation that reads it is done.
///
/// `+`, `-` and `*` work on any [`Operand`](crate::Operand), and `*` and `/` with any
/// [`Coefficient`](crate::Coefficient). So do `+=`, `-=`, `*=` and `/=`, which work in place. Those
/// have no future: a failure, such as a wrong shape, marks the matrix until it is overwritten, and
/// fails whatever uses it.
///
/// [The manual](crate::manual::p17_dense) lists its operators and decompositions.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix};
///
/// # futures::executor::block_on(async {
/// let a = DeviceMatrix::from_rows(&Device::cpu(), &[[1.0_f64, 2.0], [3.0, 4.0]]);
/// assert_eq!(a.shape(), (2, 2));
/// let mut b = &a * a.transpose() - &a;
/// b += &a * 2.0;
/// assert_eq!(b.to_host().await?.as_slice(), [6.0, 14.0, 13.0, 29.0]);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct DeviceMatrix<T: Scalar> {
    pub(crate) handle: Handle,
    pub(crate) view: View,
    /// The items, if the matrix is inside a [`Batch`](crate::Batch).
    pub(crate) items: Option<Arc<Items>>,
    pub(super) element: PhantomData<T>,
}

/// A dimension as it is stored. Larger ones belong to failed matrices, which no launch reads.
#[inline]
pub(crate) fn clamp(dimension: usize) -> u32 {
    dimension.min(MAX_DIMENSION) as u32
}

/// Checks that a matrix of this shape can be addressed.
#[inline]
pub(crate) fn check_shape<T>(rows: usize, cols: usize) -> Result<()> {
    let bytes = rows
        .checked_mul(cols)
        .and_then(|len| len.checked_mul(size_of::<T>()));
    let reason = if bytes.is_none_or(|bytes| bytes > isize::MAX as usize) {
        "its size in bytes overflows"
    } else if rows.max(cols) > MAX_DIMENSION {
        "the limit is 2,147,483,647 rows or columns"
    } else {
        return Ok(());
    };
    let message = format!("a {rows}×{cols} matrix is too large: {reason}");
    Err(Error::new(ErrorKind::Shape, message))
}

/// Checks that `count` matrices of this shape are within the device's limit.
#[inline]
pub(crate) fn check_fit<T>(
    device: &Device,
    count: usize,
    (rows, cols): (usize, usize),
) -> Result<()> {
    let bytes = [count, rows, cols]
        .into_iter()
        .fold(size_of::<T>(), usize::saturating_mul);
    device.check_fit(bytes).map_err(|error| {
        let what = match count {
            1 => format!("a {rows}×{cols} matrix"),
            _ => format!("a batch of {count} matrices of {rows}×{cols}"),
        };
        Error::new(error.kind(), format!("{what} does not fit: {error}"))
    })
}

/// The statuses of a batch: for each item, zero or why it failed.
pub(crate) type Statuses = Integers;

/// What makes a matrix a batch.
pub(crate) struct Items {
    pub count: u32,
    /// The items' statuses, or `None` if no item can have failed.
    pub statuses: Option<Statuses>,
}

impl Items {
    /// So many items, none of which can have failed.
    pub fn sound(count: u32) -> Arc<Self> {
        let statuses = None;
        Arc::new(Self { count, statuses })
    }
}

impl<T: Scalar> DeviceMatrix<T> {
    /// A matrix for a command to write. Unless the shape is known to be good, that command must
    /// fail when [`check_shape`] does.
    #[inline]
    pub(crate) fn unwritten(device: &Device, rows: usize, cols: usize) -> Self {
        Self::unwritten_in(device, (rows, cols), Space::Device)
    }

    #[inline]
    pub(crate) fn unwritten_in(
        device: &Device,
        (rows, cols): (usize, usize),
        space: Space,
    ) -> Self {
        let view = View::packed::<T>(clamp(rows), clamp(cols));
        Self::from_parts(Handle::new_in(device, view.bytes(), space), view)
    }

    #[inline]
    pub(crate) fn from_parts(handle: Handle, view: View) -> Self {
        Self {
            handle,
            view,
            items: None,
            element: PhantomData,
        }
    }

    /// Another view of the same storage.
    #[inline]
    pub(crate) fn with_view(&self, view: View) -> Self {
        Self {
            view,
            ..self.clone()
        }
    }

    /// The batch whose items are the columns of this matrix, which has no gaps. Its shape has passed
    /// [`check_batch`](super::operation::check_batch).
    pub(crate) fn into_items(self, items: Arc<Items>, rows: usize, cols: usize) -> Self {
        let item = View::packed::<T>(clamp(rows), clamp(cols));
        let stride = item.bytes().try_into().unwrap_or(u32::MAX);
        Self {
            view: View { stride, ..item },
            items: Some(items),
            ..self
        }
    }

    /// The batch whose items are all this one matrix. That is the layout of a batch that is too large:
    /// it has failed, but an item can be overwritten, and so must lie within the buffer.
    pub(crate) fn repeated(self, items: Arc<Items>) -> Self {
        let items = Some(items);
        Self { items, ..self }
    }

    /// The future of all that has been written so far.
    pub(crate) fn into_op(self) -> Op<Self> {
        let waiter = self.handle.written();
        Op::new(self, waiter)
    }

    /// The items of a batch, or one.
    #[inline]
    pub(crate) fn count(&self) -> u32 {
        self.items.as_ref().map_or(1, |items| items.count)
    }

    /// Whether a command may write this matrix where it lies.
    #[inline]
    pub(crate) fn is_writable(&self) -> bool {
        self.view.is_plain() && self.handle.is_unique()
    }

    /// The number of rows.
    pub fn nrows(&self) -> usize {
        self.view.rows as usize
    }

    /// The number of columns.
    pub fn ncols(&self) -> usize {
        self.view.cols as usize
    }

    /// The rows and the columns.
    pub fn shape(&self) -> (usize, usize) {
        (self.nrows(), self.ncols())
    }

    /// Waits for all that has been written to the matrix so far, as by `+=`.
    ///
    /// # Errors
    ///
    /// The future fails if the matrix has failed.
    pub fn ready(&self) -> Op<()> {
        Op::new((), self.handle.written())
    }

    /// The device that holds the matrix.
    pub fn device(&self) -> &Device {
        self.handle.device()
    }
}

/// A matrix can be changed before it is ready. Awaiting the `Op` then waits for the changes too.
impl<T: Scalar> DerefMut for Op<DeviceMatrix<T>> {
    fn deref_mut(&mut self) -> &mut DeviceMatrix<T> {
        self.reopen(|matrix| matrix.handle.written())
    }
}

impl<T: Scalar> From<&DeviceMatrix<T>> for DeviceMatrix<T> {
    fn from(matrix: &Self) -> Self {
        matrix.clone()
    }
}

impl<T: Scalar> From<Op<DeviceMatrix<T>>> for DeviceMatrix<T> {
    fn from(op: Op<Self>) -> Self {
        op.into_inner()
    }
}

impl<T: Scalar> From<&Op<DeviceMatrix<T>>> for DeviceMatrix<T> {
    fn from(op: &Op<Self>) -> Self {
        Self::clone(op)
    }
}

impl<T: Scalar> fmt::Debug for DeviceMatrix<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rows, cols) = self.shape();
        write!(
            f,
            "DeviceMatrix({rows}×{cols} {:?} on {})",
            T::DTYPE,
            self.device()
        )
    }
}

impl DeviceMatrix<Word> {
    /// Takes the elements for the integers that they hold.
    pub(crate) fn into_integers(self) -> Integers {
        let Self { handle, view, .. } = self;
        Integers { handle, view }
    }
}
