//! Sparse direct solvers, as procedures that share a factorization.
//!
//! A [`Solver`] writes the matrix out [whole](Whole), scales its rows and columns by powers of two,
//! and factors it, perhaps inexactly. `ladder` tries solvers until one passes a probe, `refine`
//! decides when a solution is good enough, `condition` when the matrix is singular, and `symmetry`
//! whether it is self-adjoint. They serve faer and cuDSS alike.
//!
//! Invariant: the scheduler orders a factorization's procedures, through a buffer that factoring
//! writes and solving reads. So no solve meets factors that failed, or those of other values.

mod bordered;
mod condition;
mod factors;
mod fallback;
mod footprint;
#[cfg(feature = "cuda")]
mod gpu;
mod host;
mod place;
mod refine;
mod symmetry;
mod whole;

use std::borrow::Cow;
use std::ops::Deref;
use std::sync::Arc;

use self::fallback::Ladder;
use super::cpu::Workers;
use super::interface::{Budget, Charge};
use super::procedure::Procedure;
use crate::base::host_sparse::Pattern;
use crate::base::locks::{Mutex, RwLock};
use crate::base::scalar::Dtype;
use crate::ir::View;
use crate::{Error, ErrorKind, Result};
pub(super) use place::Place;
#[cfg(feature = "cuda")]
pub(super) use refine::MAX_COLUMNS;
pub(super) use refine::{Refinement, Sizes};

/// The most sweeps over a matrix that look for its scales. Each halves their exponents' errors.
pub(super) const SWEEPS: usize = 12;

/// The library that factored a sparse matrix, and that solves with it.
///
/// [`SparseLu`](crate::SparseLu) has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SparseEngine {
    /// NVIDIA's cuDSS, on the GPU. Its analysis of the pattern is host work.
    Cudss,
    /// faer, on the host's worker threads, even if the matrices are on a GPU. For an LU of a matrix
    /// with some very long columns, faer only orders the rows.
    Faer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decomposition {
    Llt,
    Ldlt,
    Lu,
    /// The same, but with a tiny pivot in place of a zero. Only the host has it.
    LenientLu,
}

/// What a factorization is of, whatever the values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Form {
    pub decomposition: Decomposition,
    pub dtype: Dtype,
    /// Whether a self-adjoint matrix is read from its upper triangle.
    pub upper: bool,
    /// Whether a matrix that is singular to rounding is factored all the same.
    pub is_lenient: bool,
}

/// Gives a pattern, which it may first have to work out.
pub(crate) type PatternSource = Arc<dyn Fn() -> Arc<Pattern> + Send + Sync>;

/// One way to factor the matrices that have a pattern.
pub(super) trait Solver: Send + Sync {
    /// Factors the matrix, and analyses it the first time. Gives its infinity norm, scaled and as
    /// it was given.
    ///
    /// # Safety
    ///
    /// `values` is a packed column in `place`, with an element for each entry of the pattern.
    unsafe fn factor(&mut self, place: &mut Place<'_, '_>, values: View) -> Result<[f64; 2]>;

    /// Begins a solve at x = 0. Without `b`, the scaled right-hand side is one column of noise.
    ///
    /// # Safety
    ///
    /// The last [`factor`](Self::factor) succeeded. `b` is packed, in `place`, has the matrix's
    /// rows, and has no more columns than [`refine::solve`] takes at a time.
    unsafe fn begin<'a>(
        &'a self,
        place: &'a mut Place<'_, '_>,
        b: Option<View>,
    ) -> Result<Box<dyn Refinement + 'a>>;

    /// Whether it can solve with the matrix's adjoint.
    fn has_adjoint(&self) -> bool;

    /// Solves with the scaled matrix or its `adjoint`, for the parts of one column, in place and
    /// with no refinement. The last [`factor`](Self::factor) succeeded.
    fn apply_inverse(&self, place: &mut Place<'_, '_>, x: &mut [f64], adjoint: bool) -> Result<()>;

    /// The matrix that it last factored.
    fn scaled(&self, place: &mut Place<'_, '_>) -> Result<Scaled<'_>>;
}

/// A solver's scaled matrix, on the host.
pub(super) struct Scaled<'a> {
    /// The parts of the whole matrix's values.
    pub values: Cow<'a, [f64]>,
    /// For each index, what its row and its column were multiplied by.
    pub scales: Cow<'a, [[f64; 2]]>,
    /// That of the factors.
    pub precision: Dtype,
    /// For any copies.
    pub _charge: Charge,
}

/// An analysis and its latest factors. Dropping it may wait for the GPU.
pub(crate) struct Factorization {
    pub form: Form,
    pub pattern: PatternSource,
    /// Apart from the rest, so that a caller can read it without waiting.
    engine: Mutex<Option<SparseEngine>>,
    ladder: RwLock<Option<Ladder>>,
}

impl Factorization {
    pub fn new(form: Form, pattern: PatternSource) -> Self {
        Self {
            form,
            pattern,
            engine: Mutex::default(),
            ladder: RwLock::default(),
        }
    }

    pub fn engine(&self) -> Option<SparseEngine> {
        *self.engine.lock()
    }

    /// # Safety
    ///
    /// As for [`Solver::factor`], where the pattern is `given`.
    unsafe fn factor(
        &self,
        place: &mut Place<'_, '_>,
        given: &Pattern,
        values: View,
    ) -> Result<()> {
        let pattern = (self.pattern)();
        if !std::ptr::eq(given, &*pattern) && *given != *pattern {
            let message = "`refactor` needs the pattern that was analysed, but this matrix has \
                           its entries in other places; use `compute`";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let mut ladder = self.ladder.write();
        let ladder = match &mut *ladder {
            Some(ladder) => ladder,
            none => none.insert(Ladder::new(place, self.form, &pattern)?),
        };
        // SAFETY: the caller's promise, and the patterns are equal.
        let outcome = unsafe { ladder.factor(place, values) };
        *self.engine.lock() = Some(ladder.rung().0);
        outcome
    }

    /// # Safety
    ///
    /// As for [`refine::solve`]. The last factorization succeeded, and was of `values`.
    unsafe fn solve(
        &self,
        place: &mut Place<'_, '_>,
        x: View,
        b: View,
        values: View,
    ) -> Result<()> {
        loop {
            let (rung, verdict) = {
                let ladder = self.ladder.read();
                let ladder = ladder.as_ref().expect("it has factored");
                // SAFETY: the caller's promise.
                (ladder.rung(), unsafe {
                    refine::solve(ladder.factored(), place, x, b)
                }?)
            };
            if verdict.is_ok() {
                return verdict;
            }
            let mut ladder = self.ladder.write();
            let ladder = ladder.as_mut().expect("it has factored");
            // SAFETY: the caller's promise.
            if !unsafe { ladder.climb(rung, place, values) }? {
                return verdict;
            }
            *self.engine.lock() = Some(ladder.rung().0);
        }
    }
}

/// A command's part in a factorization.
pub(crate) struct Task {
    pub factorization: Arc<dyn Deref<Target = Factorization> + Send + Sync>,
    pub kind: TaskKind,
}

/// Each lists its operands, which are packed. `token` only orders the commands.
pub(crate) enum TaskKind {
    /// `[token, values]`, of a square matrix with this pattern.
    Factor(PatternSource),
    /// `[x, b, values, token]`, which are not empty. `values` are those that were last factored.
    Solve,
    /// `[rcond, values, token]`, where `rcond` is one real number.
    Rcond,
}

impl Task {
    /// # Safety
    ///
    /// As for [`Procedure::on_cpu`], in `place`.
    unsafe fn run(&self, place: &mut Place<'_, '_>, operands: &[View]) -> Result<()> {
        // SAFETY: the caller's promise, and the operands are as the kind lists them.
        unsafe {
            match &self.kind {
                TaskKind::Factor(pattern) => {
                    self.factorization.factor(place, &pattern(), operands[1])
                }
                TaskKind::Solve => {
                    self.factorization
                        .solve(place, operands[0], operands[1], operands[2])
                }
                TaskKind::Rcond => {
                    let Factorization { ladder, form, .. } = &**self.factorization;
                    let ladder = ladder.read();
                    let rcond = ladder
                        .as_ref()
                        .expect("it has factored")
                        .rcond(place, operands[1])?;
                    place.store(operands[0], &[rcond], form.dtype.real())
                }
            }
        }
    }
}

impl Procedure for Task {
    fn name(&self) -> &str {
        match self.kind {
            TaskKind::Factor(_) => "Sparse.Factor",
            TaskKind::Solve => "Sparse.Solve",
            TaskKind::Rcond => "Sparse.Rcond",
        }
    }

    unsafe fn on_cpu(
        &self,
        operands: &[View],
        workers: &Workers,
        budget: &dyn Budget,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.run(&mut Place::Cpu(workers, budget), operands) }
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, operands: &[View], group: &mut super::cuda::Group<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.run(&mut Place::Gpu(group), operands) }
    }
}

pub(super) fn not_finite() -> Error {
    let message = "the matrix holds a NaN or an infinity";
    Error::new(ErrorKind::NotFinite, message)
}

pub(super) fn not_positive(pivot: usize) -> Error {
    let message = format!(
        "the matrix is not positive definite: the Cholesky pivot of row {pivot} is not positive; \
         if the matrix is indefinite, use `SparseLdlt`"
    );
    Error::new(ErrorKind::NotPositiveDefinite { pivot }, message)
}

pub(super) fn zero_line(pivot: usize) -> Error {
    let message = format!("the matrix is singular: row or column {pivot} is zero");
    Error::new(ErrorKind::Singular { pivot }, message)
}

pub(super) fn singular(pivot: usize) -> Error {
    let message = "the matrix is singular, or so nearly that rounding decides its solutions";
    Error::new(ErrorKind::Singular { pivot }, message)
}
