//! Fixes some unknowns of a sparse system.

use std::fmt;
use std::sync::Arc;

use super::matrix::SparseMatrix;
use crate::base::host_sparse::filled;
use crate::ir::Opcode;
use crate::{Device, DeviceMatrix, Error, ErrorKind, HostSparse, Job, Op, Operand, Result, Scalar};

/// The unknowns of a system that have given values.
///
/// Applying it keeps a self-adjoint matrix so. One `Dirichlet` serves any number of matrices and right-hand sides, and
/// clones are cheap.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix, Dirichlet, Iterative, Method, Preconditioner, SparseMatrix};
///
/// # futures::executor::block_on(async {
/// let device = Device::auto().await?;
/// // A chain of two springs, whose ends are held at 0 and 4.
/// let entries = [(0, 0, 1.0_f64), (0, 1, -1.0), (1, 0, -1.0), (1, 1, 2.0), (1, 2, -1.0), (2, 1, -1.0), (2, 2, 1.0)];
/// let k = SparseMatrix::from_triplets(&device, 3, 3, &entries);
/// let ends = Dirichlet::new(&device, 3, &[0, 2])?;
/// let held = DeviceMatrix::from_rows(&device, &[[0.0], [4.0]]);
/// let b = ends.rhs(&k, DeviceMatrix::zeros(&device, 3, 1), held);
/// let cg = Iterative::compute(Method::Cg, ends.matrix(&k).await?, Preconditioner::Jacobi);
/// assert!((cg.solve(b).await?.x.to_host().await?[(1, 0)] - 2.0).abs() < 1e-12);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Dirichlet<T: Scalar> {
    /// The matrices that put a value for each fixed unknown, and one for each free one, in its place.
    fixed: SparseMatrix<T>,
    free: SparseMatrix<T>,
}

impl<T: Scalar> Dirichlet<T> {
    /// Fixes these of `n` unknowns. They may be in any order, and of two that are the same, the later one's value
    /// counts. The call takes time in proportion to `n`.
    ///
    /// # Errors
    ///
    /// Fails if an index is not below `n`.
    #[track_caller]
    pub fn new(device: &Device, n: usize, fixed: &[usize]) -> Result<Self> {
        crate::base::host_sparse::check_size((n, fixed.len()), n)?;
        let mut places = filled(n, None)?;
        for (place, &i) in fixed.iter().enumerate() {
            let outside =
                || Error::invalid(format!("unknown {i} cannot be fixed in a system of {n}"));
            *places.get_mut(i).ok_or_else(outside)? = Some(place as u32);
        }
        let held = (places.iter().enumerate())
            .filter_map(|(i, place)| Some((i, (*place)? as usize, T::ONE)));
        let free = (0..n)
            .filter(|&i| places[i].is_none())
            .enumerate()
            .map(|(k, i)| (i, k, T::ONE));
        let count = free.clone().count();
        let held = HostSparse::assemble((n, fixed.len()), n - count, held)?;
        Ok(Self {
            fixed: SparseMatrix::from_host(device, held).into_inner(),
            free: SparseMatrix::from_host(device, HostSparse::assemble((n, count), count, free)?)
                .into_inner(),
        })
    }

    /// A column with a one for each row of a selection that has an entry.
    fn mask(selection: &SparseMatrix<T>) -> DeviceMatrix<T> {
        (selection * DeviceMatrix::filled(selection.device(), selection.ncols(), 1, T::ONE))
            .into_inner()
    }

    /// The values of `a`, which have failed unless it suits.
    #[track_caller]
    fn check(&self, a: &SparseMatrix<T>) -> Option<Op<DeviceMatrix<T>>> {
        let n = self.free.nrows();
        (a.shape() != (n, n) || a.device() != self.free.device()).then(|| {
            let mut operation = self.free.values().start(Opcode::Nop);
            operation
                .input(1, a.values())
                .same_shapes("a Dirichlet condition", a.shape(), (n, n))
                .produce((n, 1))
        })
    }

    /// Starts making `a` with zeros in the rows and columns of the fixed unknowns, but for the diagonal. That keeps its
    /// values, with ones for its zeros. The result has the pattern of `a`, if that has all of the diagonal.
    ///
    /// # Errors
    ///
    /// The future fails if `a` is not of this system's order, or is on another device.
    #[track_caller]
    pub fn matrix(&self, a: impl Into<SparseMatrix<T>>) -> Job<SparseMatrix<T>> {
        let (own, a) = (self.clone(), a.into());
        Job::start(self.free.device(), async move {
            if let Some(refusal) = own.check(&a) {
                refusal.await?;
            }
            let (free, diagonal) = (
                Self::mask(&own.free),
                Self::mask(&own.fixed).cwise_mul(a.padded_diagonal()),
            );
            let wide = a.on(&a.structure.with_diagonal().await?);
            let mut cleared = wide.rescaled([Some(&free), Some(&free), Some(&diagonal)]);
            cleared
                .cleared_by
                .push(Arc::downgrade(&own.fixed.structure));
            cleared.computed_from([&a]).into_op().await
        })
    }

    /// Starts making the right-hand side that goes with [`matrix`](Self::matrix), from the `a` and `b` that have no
    /// conditions. `values` has a row for each index that was given, and as many columns as `b`.
    ///
    /// # Errors
    ///
    /// The future fails if the shapes do not fit, or if `a` is what `matrix` gave or was computed from that by sparse
    /// operators, and so lacks the entries that are needed.
    #[track_caller]
    pub fn rhs(
        &self,
        a: impl Into<SparseMatrix<T>>,
        b: impl Operand<T>,
        values: impl Operand<T>,
    ) -> Op<DeviceMatrix<T>> {
        let (_site, a) = (crate::base::call_site::hold(), a.into());
        let (b, values): (DeviceMatrix<T>, DeviceMatrix<T>) = (b.into(), values.into());
        let (count, (rows, cols)) = (self.fixed.ncols(), values.shape());
        let own = Arc::as_ptr(&self.fixed.structure);
        let fault = if a.cleared_by.iter().any(|mark| mark.as_ptr() == own) {
            Some(Error::invalid(
                "`Dirichlet::rhs` needs the original matrix, not one that `matrix` has cleared or that was computed from such a one",
            ))
        } else {
            (b.nrows() == a.nrows() && values.shape() != (count, b.ncols())).then(|| {
                let message = format!(
                    "`Dirichlet::rhs` needs {count}×{} values, a row for each fixed unknown, not {rows}×{cols}",
                    b.ncols()
                );
                Error::new(ErrorKind::Shape, message)
            })
        };
        if let Some(fault) = fault {
            let mut operation = b.start(Opcode::Nop);
            return operation
                .input(1, &b)
                .input(2, &values)
                .input(3, a.values())
                .check(Err(fault))
                .produce(b.shape());
        }
        self.check(&a).unwrap_or_else(|| {
            let held = (&self.fixed * values).into_inner();
            let rest = &self.free * (self.free.transpose() * (b - &a * &held));
            rest + held.cwise_zip([a.padded_diagonal()], |held, [diagonal]| held * diagonal)
        })
    }

    /// Starts making `a` without the rows and columns of the fixed unknowns. That suits an eigenproblem, in which they
    /// are zero.
    ///
    /// # Errors
    ///
    /// As for [`matrix`](Self::matrix).
    #[track_caller]
    pub fn reduce(&self, a: impl Into<SparseMatrix<T>>) -> Job<SparseMatrix<T>> {
        let (own, a) = (self.clone(), a.into());
        Job::start(self.free.device(), async move {
            if let Some(refusal) = own.check(&a) {
                refusal.await?;
            }
            (own.free.transpose() * a).await?.product(own.free).await
        })
    }

    /// Starts taking the rows of the free unknowns from `x`.
    #[track_caller]
    pub fn restrict(&self, x: impl Operand<T>) -> Op<DeviceMatrix<T>> {
        self.free.transpose() * x.into()
    }

    /// Starts making columns of all unknowns, with zeros for the fixed ones, from columns of the free ones.
    #[track_caller]
    pub fn expand(&self, x: impl Operand<T>) -> Op<DeviceMatrix<T>> {
        &self.free * x.into()
    }
}

impl<T: Scalar> fmt::Debug for Dirichlet<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Dirichlet({} of {} unknowns)",
            self.fixed.nnz(),
            self.fixed.nrows()
        )
    }
}
