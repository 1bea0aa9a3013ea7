//! The sparse matrix type.

use std::fmt;
use std::sync::{Arc, Weak};

use super::host_work::{check_room, off_stream, on_host};
use super::kept::Kept;
use super::structure::Structure;
use crate::base::call_site;
use crate::base::host_sparse::check_size;
use crate::dense::Operation;
use crate::dense::Term;
use crate::ir::{Entries, Opcode, Sparse};
use crate::{Device, DeviceMatrix, Error, HostSparse, Job, MatrixView, Op, Scalar};

/// A sparse matrix on a [`Device`], in CSR form.
///
/// It is a value, as a [`DeviceMatrix`] is, and clones are cheap. The host keeps its copy of a pattern that came from
/// there.
///
/// | Expression | Gives |
/// |---|---|
/// | `&a * &x`, `&x * &a`, with a dense `x` | an [`Op`] of a dense matrix |
/// | `alpha * &a * &x` | a [`Scaled`](crate::Scaled), so `y += alpha * &a * &x` is one pass |
/// | `alpha * &a` | a [`ScaledSparse`](super::operators::ScaledSparse) |
/// | `&a + &b`, `&a - &b`, `&a * &b`, with a sparse `b` | a [`Job`] of a sparse matrix |
///
/// The last are jobs because the device must count the result's entries before it has their memory. A pattern
/// remembers its last sum and its last product, so doing either again with
/// [new values](Self::with_input_values) only computes values. The same input gives
/// the same bits on the same device.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix, SparseMatrix};
///
/// # futures::executor::block_on(async {
/// let device = Device::auto().await?;
/// let a = SparseMatrix::from_triplets(&device, 2, 2, &[(0, 1, 3.0), (1, 0, 7.0), (0, 0, 1.0)]);
/// let x = DeviceMatrix::from_rows(&device, &[[1.0], [10.0]]);
/// assert_eq!((&a * &x).to_host().await?.as_slice(), [31.0, 7.0]);
/// let gram = (a.transpose() * &a).await?;
/// assert_eq!(gram.diagonal().to_host().await?.as_slice(), [50.0, 9.0]);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct SparseMatrix<T: Scalar> {
    pub(crate) structure: Arc<Structure>,
    /// A column with an element for each entry. It may be conjugated, but is not transposed.
    values: DeviceMatrix<T>,
    /// Those of the transpose, once it has been asked for.
    transposed: Arc<Kept<DeviceMatrix<T>>>,
    /// What identifies each [`Dirichlet`](crate::Dirichlet) that has cleared this matrix, or one it was computed from.
    pub(super) cleared_by: Vec<Weak<Structure>>,
}

impl<T: Scalar> SparseMatrix<T> {
    pub(crate) fn new(structure: Arc<Structure>, values: DeviceMatrix<T>) -> Self {
        let transposed = Arc::default();
        Self {
            structure,
            values,
            transposed,
            cleared_by: Vec::new(),
        }
    }

    /// This matrix, which lacks the entries that a `Dirichlet` has cleared in any of its `sources`.
    pub(super) fn computed_from<const N: usize>(mut self, sources: [&Self; N]) -> Self {
        for mark in sources.iter().flat_map(|source| &source.cleared_by) {
            if mark.strong_count() > 0 && !self.cleared_by.iter().any(|own| own.ptr_eq(mark)) {
                self.cleared_by.push(mark.clone());
            }
        }
        self
    }

    /// An `Op` that waits for the pattern and the values.
    #[track_caller]
    pub(super) fn into_op(self) -> Op<Self> {
        let mut operation = self.values.start(Opcode::Nop);
        let waiter = operation
            .input(1, self.pattern())
            .input(2, &self.values)
            .submit();
        drop(operation);
        Op::new(self, waiter)
    }

    /// Starts uploading a matrix. The call takes no longer for a large one.
    ///
    /// # Errors
    ///
    /// The future fails if memory runs out.
    #[track_caller]
    pub fn from_host(device: &Device, matrix: HostSparse<T>) -> Op<Self> {
        let values = DeviceMatrix::from_vec(device, matrix.nnz(), 1, matrix.values);
        let structure = Structure::new(device, matrix.pattern, matrix.targets);
        Self::new(structure, values.into_inner()).into_op()
    }

    /// Starts uploading the matrix that [`HostSparse::from_triplets`] makes, during the call. For a
    /// large matrix, call that away from the executor and use [`from_host`](Self::from_host).
    ///
    /// # Errors
    ///
    /// The future fails if a triplet lies outside the matrix. The failed matrix has no rows.
    #[track_caller]
    pub fn from_triplets(
        device: &Device,
        rows: usize,
        cols: usize,
        triplets: &[(usize, usize, T)],
    ) -> Op<Self> {
        match HostSparse::from_triplets(rows, cols, triplets) {
            Ok(matrix) => Self::from_host(device, matrix),
            Err(error) => Self::failed(device, error),
        }
    }

    /// Starts making the identity matrix of order `n`. For any other diagonal matrix, give it
    /// [other values](Self::with_values).
    ///
    /// # Errors
    ///
    /// The future fails if `n` is too large. The failed matrix has no rows.
    #[track_caller]
    pub fn identity(device: &Device, n: usize) -> Op<Self> {
        if let Err(error) = check_size((n, n), n).and_then(|()| check_room(2 * n)) {
            return Self::failed(device, error);
        }
        let ones = DeviceMatrix::filled(device, n, 1, T::ONE).into_inner();
        Self::new(Structure::diagonal(device, n), ones).into_op()
    }

    #[track_caller]
    fn failed(device: &Device, error: Error) -> Op<Self> {
        let values = DeviceMatrix::upload(device, 0, 1, Err(error)).into_inner();
        Self::new(Structure::diagonal(device, 0), values).into_op()
    }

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
        self.structure.layout.shape
    }

    /// The number of entries, which may include zeros.
    pub fn nnz(&self) -> usize {
        self.structure.entries
    }

    /// The device that holds the matrix.
    pub fn device(&self) -> &Device {
        self.pattern().device()
    }

    pub(crate) fn pattern(&self) -> &DeviceMatrix<f32> {
        &self.structure.layout.pattern
    }

    /// The values of the entries, as a column, sorted by row and then by column.
    pub fn values(&self) -> &DeviceMatrix<T> {
        &self.values
    }

    /// The transpose, in CSR form of its own, so that products with it are as fast and as repeatable.
    ///
    /// The first call starts making it on the device: the pattern once for all matrices that
    /// share it, and then the values. Both are kept, so later calls cost nothing,
    /// and the work is no part of any [`Stream`](crate::Stream).
    #[must_use]
    #[track_caller]
    pub fn transpose(&self) -> Self {
        let _site = call_site::hold();
        let kept = self.transposed.get(self.device());
        let transpose = self.structure.transpose().share();
        let values = kept.unwrap_or_else(|vacancy| {
            let values = off_stream(self.device(), || {
                self.look_up(Entries::LookupTransposed, &transpose).values
            });
            // A traced value exists only in the loop or the program that made it.
            match crate::runtime::trace::has_written(&values.handle) {
                true => values,
                false => vacancy.fill(values.clone(), [&values]),
            }
        });
        Self::new(transpose, values).computed_from([self])
    }

    /// Starts an operation that does nothing, but fails if this matrix has or if `check` refuses it.
    #[track_caller]
    pub(crate) fn require(&self, check: impl FnOnce(&mut Operation<'_>)) -> Op<DeviceMatrix<T>> {
        let mut operation = self.values.start(Opcode::Nop);
        check(operation.input(1, &self.values));
        operation.produce((0, 0))
    }

    /// The transpose, which this matrix does not keep.
    pub(crate) fn transposed(&self) -> Self {
        self.look_up(
            Entries::LookupTransposed,
            &Arc::new(self.structure.transposed()),
        )
    }

    /// The conjugate of the [`transpose`](Self::transpose).
    #[must_use]
    #[track_caller]
    pub fn adjoint(&self) -> Self {
        let mut adjoint = self.transpose();
        adjoint.values = adjoint.values.conjugate().into();
        adjoint
    }

    /// The elements of this matrix in the places of another pattern of its shape.
    pub(crate) fn on(&self, structure: &Arc<Structure>) -> Self {
        match self.structure.is(structure) {
            true => self.clone(),
            false => self.look_up(Entries::Lookup, structure),
        }
    }

    /// The adjoint, which this matrix does not keep.
    pub(crate) fn adjoint_once(&self) -> Self {
        self.adjoint_on(&Arc::new(self.structure.transposed()))
    }

    /// As [`on`](Self::on), for the adjoint.
    pub(crate) fn adjoint_on(&self, structure: &Arc<Structure>) -> Self {
        let transpose = self.look_up(Entries::LookupTransposed, structure);
        Self::new(
            transpose.structure,
            transpose.values.conjugate().into_inner().plain(),
        )
    }

    fn look_up(&self, kind: Entries, structure: &Arc<Structure>) -> Self {
        let values = self.values.clone().plain();
        let mut operation = structure.values::<T>(kind, self.nrows());
        operation.input(2, self.pattern()).input(3, &values);
        Self::new(
            Arc::clone(structure),
            operation.produce((structure.entries, 1)).into_inner(),
        )
    }

    /// The diagonal, as a column, with ones for its zeros.
    pub(crate) fn padded_diagonal(&self) -> DeviceMatrix<T> {
        let row = self.expand(Sparse::Blocks { padded: true }, (1, self.nrows()));
        row.transpose().into_inner().plain()
    }

    #[track_caller]
    pub(crate) fn times(&self, right: Term<T>) -> Term<T> {
        Term::sparse(
            Arc::clone(&self.structure.layout),
            self.values.clone(),
            right,
        )
    }

    /// Starts copying out the diagonal, as a column, with zeros where it has no entry. To change
    /// the diagonal, add a multiple of the [`identity`](Self::identity), or use
    /// [`with_sorted_values`](Self::with_sorted_values).
    #[track_caller]
    pub fn diagonal(&self) -> MatrixView<T> {
        let row = (1, self.nrows().min(self.ncols()));
        let row = self.expand(Sparse::Blocks { padded: false }, row);
        MatrixView(row.transpose().into_inner().plain())
    }

    /// Starts making the dense matrix, with all of its zeros.
    ///
    /// # Errors
    ///
    /// The future fails if that is too large for the device.
    #[track_caller]
    pub fn to_dense(&self) -> Op<DeviceMatrix<T>> {
        self.expand(Sparse::Dense, self.shape())
    }

    #[track_caller]
    pub(crate) fn expand(&self, kind: Sparse, shape: (usize, usize)) -> Op<DeviceMatrix<T>> {
        let values = self.values.clone().plain();
        let mut operation = values.start(Opcode::Sparse(kind));
        operation
            .input(1, self.pattern())
            .input(2, &values)
            .produce(shape)
    }

    /// Starts copying the matrix to the host.
    #[track_caller]
    pub fn to_host(&self) -> Job<HostSparse<T>> {
        let (values, structure) = (self.values.to_host(), Arc::clone(&self.structure));
        Job::start(self.device(), async move {
            let (values, pattern) = (values.await?, structure.host().await?);
            let values = on_host(structure.work(), move || values.into_vec()).await;
            let targets = structure.targets.clone();
            Ok(HostSparse {
                pattern,
                values,
                targets,
            })
        })
    }
}

impl<T: Scalar> From<&SparseMatrix<T>> for SparseMatrix<T> {
    fn from(matrix: &Self) -> Self {
        matrix.clone()
    }
}

impl<T: Scalar> From<Op<SparseMatrix<T>>> for SparseMatrix<T> {
    fn from(op: Op<Self>) -> Self {
        op.into_inner()
    }
}

impl<T: Scalar> From<&Op<SparseMatrix<T>>> for SparseMatrix<T> {
    fn from(op: &Op<Self>) -> Self {
        Self::clone(op)
    }
}

impl<T: Scalar> fmt::Debug for SparseMatrix<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ((rows, cols), nnz) = (self.shape(), self.nnz());
        write!(
            f,
            "SparseMatrix({rows}×{cols} {:?}, {nnz} entries, on {})",
            T::DTYPE,
            self.device()
        )
    }
}
