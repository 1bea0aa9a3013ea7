//! Matrices from host data.
//!
//! The data is read during the call, into memory that the command owns, so no future borrows from
//! the caller.

use std::mem::MaybeUninit;
use std::slice;

use crate::backend::interface::PINNED_COPY;
use crate::base::error::counted;
use crate::base::host_matrix::{check_len, reserve};
use crate::dense::matrix::device_matrix::{check_fit, check_shape, clamp};
use crate::dense::matrix::operation::Operation;
use crate::ir::{Opcode, Space, View};
use crate::runtime::{HeapBlock, Memory, detach, may_block};
use crate::{Device, DeviceMatrix, Error, ErrorKind, HostMatrix, Op, Result, Scalar};

/// The most bytes of an owned `Vec` that the caller's thread copies to pinned memory itself.
const INLINE_COPY: usize = 16 << 10;

impl<T: Scalar> DeviceMatrix<T> {
    /// Starts uploading the matrix whose element `(i, j)` is `f(i, j)`.
    ///
    /// `f` runs during the call, column by column. For a large matrix, fill a `Vec` away from the
    /// executor and use [`from_vec`](Self::from_vec).
    ///
    /// # Errors
    ///
    /// The future fails if the shape is too large or memory runs out.
    #[track_caller]
    pub fn from_fn(
        device: &Device,
        rows: usize,
        cols: usize,
        mut f: impl FnMut(usize, usize) -> T,
    ) -> Op<Self> {
        let fill = |elements: &mut [MaybeUninit<T>]| {
            for (j, column) in elements.chunks_exact_mut(rows.max(1)).enumerate() {
                for (i, element) in column.iter_mut().enumerate() {
                    element.write(f(i, j));
                }
            }
        };
        // SAFETY: `fill` writes all `rows * cols` elements.
        let staged = unsafe { stage(device, rows, cols, fill) };
        Self::upload(device, rows, cols, staged)
    }

    /// Starts uploading a matrix that is given by rows, as it is written on paper.
    ///
    /// # Errors
    ///
    /// The future fails if the rows differ in length.
    #[track_caller]
    pub fn from_rows(device: &Device, rows: &[impl AsRef<[T]>]) -> Op<Self> {
        let cols = rows.first().map_or(0, |row| row.as_ref().len());
        let mut lengths = rows.iter().map(|row| row.as_ref().len()).enumerate();
        if let Some((i, len)) = lengths.find(|&(_, len)| len != cols) {
            let message = format!(
                "row {i} has {}, but row 0 has {cols}",
                counted(len, "element")
            );
            let error = Error::new(ErrorKind::Shape, message);
            return Self::upload(device, rows.len(), cols, Err(error));
        }
        Self::from_fn(device, rows.len(), cols, |i, j| rows[i].as_ref()[j])
    }

    /// Starts uploading column-major `data`, which is copied during the call.
    ///
    /// # Errors
    ///
    /// The future fails if `data` does not hold `rows * cols` elements.
    #[track_caller]
    pub fn from_slice(device: &Device, rows: usize, cols: usize, data: &[T]) -> Op<Self> {
        let fill = |elements: &mut [MaybeUninit<T>]| {
            for (element, &value) in elements.iter_mut().zip(data) {
                element.write(value);
            }
        };
        // SAFETY: `data` has a value for every element, so `fill` writes them all.
        let stage = |()| unsafe { stage(device, rows, cols, fill) };
        Self::upload(
            device,
            rows,
            cols,
            check_len(rows, cols, data.len()).and_then(stage),
        )
    }

    /// Starts uploading column-major `data`. The call takes no longer for a large matrix.
    ///
    /// # Errors
    ///
    /// The future fails if `data` does not hold `rows * cols` elements.
    #[track_caller]
    pub fn from_vec(device: &Device, rows: usize, cols: usize, data: Vec<T>) -> Op<Self> {
        if size_of_val(data.as_slice()) <= INLINE_COPY {
            return Self::from_slice(device, rows, cols, &data);
        }
        let checked = check_len(rows, cols, data.len());
        let memory = Memory::Heap(HeapBlock::from_vec(data));
        Self::upload(device, rows, cols, checked.map(|()| memory))
    }

    /// Starts uploading a host matrix. To get that back for reuse, see
    /// [`copy_from_host`](Self::copy_from_host).
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Device, DeviceMatrix, HostMatrix};
    ///
    /// # futures::executor::block_on(async {
    /// let host = HostMatrix::from_vec(1, 2, vec![1.0, 2.0])?;
    /// let a = DeviceMatrix::from_host(&Device::cpu(), host.clone());
    /// assert_eq!(a.to_host().await?, host);
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn from_host(device: &Device, matrix: HostMatrix<T>) -> Op<Self> {
        let (rows, cols) = matrix.shape();
        if size_of_val(matrix.as_slice()) <= INLINE_COPY {
            return Self::from_slice(device, rows, cols, matrix.as_slice());
        }
        let mut operation = Operation::new::<T>(device, Opcode::Transfer);
        let ((memory, space), view) = (
            matrix.into_source(),
            View::packed::<T>(clamp(rows), clamp(cols)),
        );
        operation.use_host(1, memory, View { space, ..view });
        operation.produce((rows, cols))
    }

    /// Starts uploading the column of `len` elements that `make` gives, on a worker thread.
    #[track_caller]
    pub(crate) fn from_worker(
        device: &Device,
        len: usize,
        make: impl FnOnce() -> Vec<T> + Send + 'static,
    ) -> Self {
        let mut operation = Operation::new::<T>(device, Opcode::Transfer);
        let column = operation.create(0, (len, 1));
        operation.read_later(1, column.view, Space::Heap);
        let (_, gate) = operation.submit_gated();
        let deliver = move || {
            let data = make();
            assert_eq!(data.len(), len, "the upload reads so many elements");
            gate.deliver(1, Memory::Heap(HeapBlock::from_vec(data)));
        };
        detach(device, async { may_block(deliver) });
        column
    }

    #[track_caller]
    pub(crate) fn upload(
        device: &Device,
        rows: usize,
        cols: usize,
        staged: Result<Memory>,
    ) -> Op<Self> {
        let mut operation = Operation::new::<T>(device, Opcode::Transfer);
        match staged {
            Ok(memory) => {
                operation.use_host(1, memory, View::packed::<T>(clamp(rows), clamp(cols)))
            }
            Err(error) => operation.refuse(error),
        }
        operation.produce((rows, cols))
    }
}

/// Host memory that `fill` has written: pinned, if the pool has a block to spare.
///
/// # Safety
///
/// `fill` initialises every element, or panics.
unsafe fn stage<T: Scalar>(
    device: &Device,
    rows: usize,
    cols: usize,
    fill: impl FnOnce(&mut [MaybeUninit<T>]),
) -> Result<Memory> {
    check_shape::<T>(rows, cols)?;
    let len = rows * cols;
    let bytes = len * size_of::<T>();
    check_fit::<T>(device, 1, (rows, cols))?;
    let pinned = (1..=PINNED_COPY)
        .contains(&bytes)
        .then(|| device.cached_pinned(bytes));
    let memory = match pinned.flatten() {
        Some(block) => Memory::Pooled(block),
        None => Memory::Heap(HeapBlock::from_vec(reserve::<T>(rows, cols)?)),
    };
    // SAFETY: either block is host memory with the room and alignment for `len` elements, and
    // nothing else has it yet.
    fill(unsafe { slice::from_raw_parts_mut(memory.address() as *mut MaybeUninit<T>, len) });
    Ok(memory)
}
