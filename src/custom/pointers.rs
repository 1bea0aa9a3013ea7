//! Users' memory as matrices, and matrices as pointers.

use std::fmt;
use std::future::Future;
use std::marker::PhantomData;
use std::sync::Arc;

use futures::TryFutureExt;

use crate::base::error::counted;
use crate::dense::check_shape;
use crate::ir::{Opcode, Space, View};
use crate::runtime::{Command, Deferred, Handle, Memory};
use crate::{Device, DeviceMatrix, Error, Op, Result, Scalar};

/// A matrix's memory, lent to your own CUDA code.
///
/// All earlier work on it is done. While the loan lives, the memory stays where it is and linflow
/// does not write it, nor read it if it was [lent for writing](DeviceMatrix::lend_mut). Wait for your
/// own work to end before you drop the loan. To use a pointer with no waiting on the host, see
/// [`Kernel::from_launcher`](super::kernel::Kernel::from_launcher).
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix};
///
/// # futures::executor::block_on(async {
/// let device = Device::cpu();
/// let mut a = DeviceMatrix::<f64>::zeros(&device, 2, 2);
/// let loan = a.lend_mut().await?;
/// // SAFETY: the CPU's addresses are the host's, and this is element (0, 1).
/// unsafe { *(loan.pointer() as *mut f64).add(loan.leading_dimension()) = 5.0 };
/// drop(loan);
/// assert_eq!(a.element(0, 1).await?, 5.0);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
pub struct Loan<'a> {
    address: u64,
    ld: usize,
    _handle: Handle,
    matrix: PhantomData<&'a mut ()>,
}

impl Loan<'_> {
    /// The address of the first element: on a GPU, a `CUdeviceptr` in its primary context. That of an
    /// empty matrix may be null.
    pub fn pointer(&self) -> u64 {
        self.address
    }

    /// The elements from the start of one column to that of the next.
    pub fn leading_dimension(&self) -> usize {
        self.ld
    }
}

/// Makes the borrow of the matrix last until the loan is dropped, and not only until its last use.
impl Drop for Loan<'_> {
    fn drop(&mut self) {}
}

impl fmt::Debug for Loan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Loan({:#x})", self.address)
    }
}

/// Raw pointers. On a GPU they are `CUdeviceptr`s in its primary context, which cudarc, candle and
/// CUDA's runtime API use too. On the CPU they are addresses on the host.
impl<T: Scalar> DeviceMatrix<T> {
    /// A matrix that reads your memory where it lies, and never writes it: a write to the matrix
    /// copies it first. Column `j` begins `j * ld` elements after `pointer`.
    ///
    /// `owner` is dropped, on one of linflow's threads, once the last matrix that shares the memory is
    /// gone and the last operation that reads it is done. Pass what frees the memory, or what tells you
    /// that it is yours again, such as the sender of a channel. If the device is lost with work perhaps
    /// still running, it is never dropped: so await the work first, and that channel only afterwards.
    ///
    /// # Errors
    ///
    /// The future fails if `pointer` is null or not a multiple of the element's size, or if `ld` is
    /// less than the rows or too large.
    ///
    /// # Safety
    ///
    /// Until `owner` is dropped, `device` can read all the elements, and nothing writes them. Earlier
    /// writes have ended, or this is called in a [stream that follows them](crate::Stream::from_cuda).
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Device, DeviceMatrix};
    ///
    /// # futures::executor::block_on(async {
    /// let device = Device::cpu();
    /// let data = vec![1.0, 2.0, f64::NAN, 3.0, 4.0];
    /// let pointer = data.as_ptr() as u64;
    /// // SAFETY: the CPU can read both columns, and the `Vec` is its own owner.
    /// let a = unsafe { DeviceMatrix::<f64>::view_raw(&device, pointer, 2, 2, 3, data) };
    /// assert_eq!(a.sum().await?, 10.0);
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    #[track_caller]
    pub unsafe fn view_raw(
        device: &Device,
        pointer: u64,
        rows: usize,
        cols: usize,
        ld: usize,
        owner: impl Send + Sync + 'static,
    ) -> Op<Self> {
        Self::from_foreign(
            device,
            pointer,
            [rows, cols, ld],
            Space::Viewed,
            Box::new(owner),
        )
    }

    /// As [`view_raw`](Self::view_raw), but the memory becomes the matrix's own storage.
    ///
    /// A write such as `+=` or [`assign`](Self::assign) goes to that memory, and is never skipped. A
    /// solver that is given the matrix by value may overwrite it too. Only a change of shape that needs
    /// more room moves the matrix off the memory.
    ///
    /// # Errors
    ///
    /// A write fails with [`InvalidInput`](crate::ErrorKind::InvalidInput), and leaves the memory as it is, while a
    /// clone, a view, a loan, a guard or a running [`Job`](crate::Job) shares the matrix, even among the
    /// write's own operands. Use a [`copy`](Self::copy) there. So does a guard's or a
    /// [`Kernel`](super::kernel::Kernel)'s write to columns with gaps between them. After that error, or
    /// [`Overloaded`](crate::ErrorKind::Overloaded), all later writes fail too: adopt the memory anew.
    ///
    /// # Safety
    ///
    /// As for `view_raw`, but `device` can write the elements too, and nothing else reads them while it
    /// may be doing so.
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Device, DeviceMatrix};
    ///
    /// # futures::executor::block_on(async {
    /// let device = Device::cpu();
    /// let mut data = vec![1.0_f64, 2.0];
    /// let pointer = data.as_mut_ptr() as u64;
    /// let (owner, returned) = futures::channel::oneshot::channel::<()>();
    /// // SAFETY: `data` is neither touched nor dropped until `owner` has been.
    /// let mut a = unsafe { DeviceMatrix::<f64>::adopt_raw(&device, pointer, 2, 1, 2, owner) };
    /// a *= 10.0;
    /// drop(a);
    /// returned.await.expect_err("the owner is dropped, and sends nothing");
    /// assert_eq!(data, [10.0, 20.0]);
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    #[track_caller]
    pub unsafe fn adopt_raw(
        device: &Device,
        pointer: u64,
        rows: usize,
        cols: usize,
        ld: usize,
        owner: impl Send + Sync + 'static,
    ) -> Op<Self> {
        Self::from_foreign(
            device,
            pointer,
            [rows, cols, ld],
            Space::Adopted,
            Box::new(owner),
        )
    }

    #[track_caller]
    fn from_foreign(
        device: &Device,
        pointer: u64,
        [rows, cols, ld]: [usize; 3],
        space: Space,
        owner: Box<dyn Send + Sync>,
    ) -> Op<Self> {
        let owner = Deferred::new(owner);
        if let Err(error) = check_layout::<T>(pointer, [rows, cols, ld]) {
            return Self::upload(device, rows, cols, Err(error));
        }
        let view = View {
            ld: ld.max(1) as u32,
            ..View::packed::<T>(rows as u32, cols as u32)
        };
        // With no bytes of its own, the matrix never grows into the gaps between its columns.
        let handle = Handle::new_in(device, 0, space);
        let mut command = Command::new(device, Opcode::Nop, T::DTYPE);
        command.import(&handle, Memory::foreign(pointer, Arc::new(owner)));
        let waiter = command.submit();
        Op::new(Self::from_parts(handle, view), waiter)
    }

    /// Lends the matrix's memory for reading, once all that writes it is done. A transposed or
    /// conjugated view is copied first.
    ///
    /// # Errors
    ///
    /// The future fails if the matrix has failed.
    #[track_caller]
    pub fn lend(&self) -> impl Future<Output = Result<Loan<'static>>> + Send + Unpin + use<T> {
        self.clone().plain().loan(false)
    }

    /// Lends the matrix's memory for writing, once all that uses it is done. As for any write, the
    /// matrix is copied first if its storage is shared.
    ///
    /// # Errors
    ///
    /// The future fails if the matrix has failed.
    #[track_caller]
    pub fn lend_mut(&mut self) -> impl Future<Output = Result<Loan<'_>>> + Send + Unpin {
        if !self.is_writable() {
            self.make_exclusive();
        }
        self.loan(true)
    }

    #[track_caller]
    fn loan<'a>(
        &self,
        writes: bool,
    ) -> impl Future<Output = Result<Loan<'a>>> + Send + Unpin + use<'a, T> {
        let ld = self.view.ld as usize;
        (self.locate(writes, Ok(()))).map_ok(move |(address, _handle)| Loan {
            address,
            ld,
            _handle,
            matrix: PhantomData,
        })
    }
}

fn check_layout<T>(pointer: u64, [rows, cols, ld]: [usize; 3]) -> Result<()> {
    let size = size_of::<T>();
    let message = if ld < rows {
        format!(
            "a leading dimension of {ld} is less than the matrix's {}",
            counted(rows, "row")
        )
    } else if pointer == 0 && rows > 0 && cols > 0 {
        format!("a null pointer cannot hold a {rows}×{cols} matrix")
    } else if !pointer.is_multiple_of(size as u64) {
        format!("the pointer {pointer:#x} is not aligned to its elements' {size} bytes")
    } else {
        return check_shape::<T>(ld, cols);
    };
    Err(Error::invalid(message))
}
