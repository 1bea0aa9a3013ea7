//! Matrices in host memory.

use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::{fmt, slice};

use super::error::counted;
use super::host_memory;
use crate::{Error, ErrorKind, Result, Scalar};

/// The kinds of memory that a [`HostMatrix`] can live in.
///
/// [`DeviceMatrix::copy_from_host`](crate::DeviceMatrix::copy_from_host) has an example.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HostMemory {
    /// Ordinary memory. A GPU's transfers stage it through pinned memory, on several threads.
    #[default]
    Pageable,
    /// Page-locked memory from the device's pool, which a GPU copies directly.
    Pinned,
    /// An ordinary allocation that has been page-locked where it lies. A GPU copies it directly too.
    Registered,
}

/// How a matrix's memory is page-locked.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Lock {
    pub kind: HostMemory,
    /// Whether the memory really is page-locked. The CPU back end locks nothing.
    pub by_gpu: bool,
}

impl Lock {
    pub fn new(kind: HostMemory, on_gpu: bool) -> Self {
        let by_gpu = on_gpu && kind != HostMemory::Pageable;
        Self { kind, by_gpu }
    }
}

enum Storage<T> {
    Vec(Vec<T>),
    /// The matrix's initialised elements, which nothing else refers to, in memory that `_owner`
    /// keeps alive.
    Owned {
        address: usize,
        lock: Lock,
        _owner: Arc<dyn Send + Sync>,
    },
}

/// An owned, column-major matrix on the host: what a download gives.
///
/// Index it with `(row, column)`. As with a slice, an index out of range panics;
/// [`get`](Self::get) does not. Each conversion with another crate's type needs that crate's
/// [feature](crate#features).
///
/// # Examples
///
/// ```
/// let m = linflow::HostMatrix::from_vec(2, 2, vec![1.0, 2.0, 3.0, 4.0])?;
/// assert_eq!(m[(0, 1)], 3.0);
/// # Ok::<(), linflow::Error>(())
/// ```
pub struct HostMatrix<T: Scalar> {
    rows: usize,
    cols: usize,
    storage: Storage<T>,
}

/// Checks that `len` elements are exactly those of a `rows` × `cols` matrix.
pub(crate) fn check_len(rows: usize, cols: usize, len: usize) -> Result<()> {
    if rows.checked_mul(cols) == Some(len) {
        return Ok(());
    }
    let message = format!(
        "{} cannot make a {rows}×{cols} matrix",
        counted(len, "element")
    );
    Err(Error::new(ErrorKind::Shape, message))
}

/// An empty `Vec` with room for a `rows` × `cols` matrix, or an error where `Vec` would abort.
pub(crate) fn reserve<T>(rows: usize, cols: usize) -> Result<Vec<T>> {
    let (mut data, len) = (Vec::new(), rows.saturating_mul(cols));
    let bytes = len.saturating_mul(size_of::<T>());
    let reserved = host_memory::check(bytes).and_then(|()| {
        data.try_reserve_exact(len)
            .map_err(|_| host_memory::refused(bytes))
    });
    reserved.map(|()| data).map_err(|error| {
        let message = format!("a {rows}×{cols} matrix does not fit: {error}");
        Error::new(ErrorKind::OutOfMemory, message)
    })
}

impl<T: Scalar> HostMatrix<T> {
    /// Wraps column-major `data`.
    ///
    /// # Errors
    ///
    /// Fails if `data` does not hold `rows * cols` elements.
    pub fn from_vec(rows: usize, cols: usize, data: Vec<T>) -> Result<Self> {
        check_len(rows, cols, data.len())?;
        let storage = Storage::Vec(data);
        Ok(Self {
            rows,
            cols,
            storage,
        })
    }

    /// # Safety
    ///
    /// `address` holds `rows * cols` initialised elements for as long as `owner` lives, and nothing
    /// else reads or writes them. It is not null, and `lock` is true of it.
    pub(crate) unsafe fn from_owner(
        (rows, cols): (usize, usize),
        address: usize,
        owner: Arc<dyn Send + Sync>,
        lock: Lock,
    ) -> Self {
        let storage = Storage::Owned {
            address,
            lock,
            _owner: owner,
        };
        Self {
            rows,
            cols,
            storage,
        }
    }

    /// The number of rows.
    pub fn nrows(&self) -> usize {
        self.rows
    }

    /// The number of columns.
    pub fn ncols(&self) -> usize {
        self.cols
    }

    /// The rows and the columns.
    pub fn shape(&self) -> (usize, usize) {
        (self.rows, self.cols)
    }

    /// The kind of memory that holds the matrix. A clone is always pageable, and a GPU's small
    /// downloads are usually pinned.
    pub fn memory_kind(&self) -> HostMemory {
        self.lock().kind
    }

    pub(crate) fn lock(&self) -> Lock {
        match self.storage {
            Storage::Vec(_) => Lock::default(),
            Storage::Owned { lock, .. } => lock,
        }
    }

    /// Whether [`into_vec`](Self::into_vec) copies nothing.
    pub(crate) fn is_vec(&self) -> bool {
        matches!(self.storage, Storage::Vec(_))
    }

    /// The element at `(row, col)`, or `None` outside the matrix.
    pub fn get(&self, row: usize, col: usize) -> Option<&T> {
        (row < self.rows && col < self.cols).then(|| &self[(row, col)])
    }

    /// The elements, column after column.
    pub fn as_slice(&self) -> &[T] {
        match &self.storage {
            Storage::Vec(data) => data,
            // SAFETY: the variant's invariant.
            Storage::Owned { address, .. } => unsafe {
                slice::from_raw_parts(*address as *const T, self.rows * self.cols)
            },
        }
    }

    /// The elements, column after column, for writing.
    pub fn as_mut_slice(&mut self) -> &mut [T] {
        match &mut self.storage {
            Storage::Vec(data) => data,
            // SAFETY: the variant's invariant, and `self` is borrowed uniquely.
            Storage::Owned { address, .. } => unsafe {
                slice::from_raw_parts_mut(*address as *mut T, self.rows * self.cols)
            },
        }
    }

    /// The elements, column after column. This copies them if they are page-locked, or still in the
    /// block that a download put them in.
    pub fn into_vec(self) -> Vec<T> {
        match self.storage {
            Storage::Vec(data) => data,
            Storage::Owned { .. } => self.as_slice().to_vec(),
        }
    }
}

impl Error {
    /// The host matrix that a failed transfer, [`into_memory`](HostMatrix::into_memory) or `TryFrom`
    /// was given, so that its data is not lost. There is none if the device was lost, which may still
    /// be using it.
    pub fn host_matrix<T: Scalar>(&self) -> Option<&HostMatrix<T>> {
        self.partial()
    }

    /// Takes the [`host_matrix`](Self::host_matrix), in the memory that it had. While a clone of the
    /// error exists, this gives a pageable copy.
    pub fn into_host_matrix<T: Scalar>(self) -> Option<HostMatrix<T>> {
        self.into_partial()
    }
}

/// Where an element lies in a column-major matrix of this shape. It panics outside the matrix.
#[inline]
#[track_caller]
pub(crate) fn offset((rows, cols): (usize, usize), (row, col): (usize, usize)) -> usize {
    assert!(
        row < rows && col < cols,
        "index ({row}, {col}) is outside a {rows}×{cols} matrix"
    );
    row + col * rows
}

impl<T: Scalar> Index<(usize, usize)> for HostMatrix<T> {
    type Output = T;

    #[track_caller]
    fn index(&self, index: (usize, usize)) -> &T {
        &self.as_slice()[offset(self.shape(), index)]
    }
}

impl<T: Scalar> IndexMut<(usize, usize)> for HostMatrix<T> {
    #[track_caller]
    fn index_mut(&mut self, index: (usize, usize)) -> &mut T {
        let offset = offset(self.shape(), index);
        &mut self.as_mut_slice()[offset]
    }
}

impl<T: Scalar> Clone for HostMatrix<T> {
    fn clone(&self) -> Self {
        let storage = Storage::Vec(self.as_slice().to_vec());
        Self { storage, ..*self }
    }
}

impl<T: Scalar> PartialEq for HostMatrix<T> {
    fn eq(&self, other: &Self) -> bool {
        self.shape() == other.shape() && self.as_slice() == other.as_slice()
    }
}

/// The most rows, columns or entries that `Debug` shows.
const SHOWN: usize = 16;

/// Shows a list as `Debug` does, but only the start of a long one.
pub(crate) fn abridged(items: impl Iterator<Item: fmt::Debug> + Clone) -> impl fmt::Debug {
    fmt::from_fn(move |f| {
        let (mut list, mut items) = (f.debug_list(), items.clone());
        list.entries(items.by_ref().take(SHOWN));
        match items.next() {
            Some(_) => list.finish_non_exhaustive(),
            None => list.finish(),
        }
    })
}

/// Shows the matrix by rows, up to 16 of them and 16 columns.
impl<T: Scalar> fmt::Debug for HostMatrix<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HostMatrix {}×{} ", self.rows, self.cols)?;
        let row = |i| abridged((0..self.cols).map(move |j| self[(i, j)]));
        abridged((0..self.rows).map(row)).fmt(f)
    }
}
