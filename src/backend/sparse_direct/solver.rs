//! What a solver on the host or on a GPU offers to the code that judges its factors.

use std::borrow::Cow;

use super::form::Form;
use super::processor::Processor;
use super::whole::Whole;
use crate::Result;
use crate::backend::interface::Charge;
use crate::base::scalar::Dtype;
use crate::ir::View;

/// One way to factor the matrices that have a pattern.
pub(super) trait Solver: Send + Sync {
    /// Factors the matrix, and analyses it the first time. Gives its infinity norm, scaled and as
    /// it was given.
    ///
    /// # Safety
    ///
    /// `values` is a packed column on `processor`, with an element for each entry of the pattern.
    unsafe fn factor(
        &mut self,
        processor: &mut Processor<'_, '_>,
        values: View,
    ) -> Result<[f64; 2]>;

    /// Begins a solve at x = 0. Without `b`, the scaled right-hand side is one column of noise. It is with the
    /// adjoint only if the solver [has that](Self::has_adjoint).
    ///
    /// # Safety
    ///
    /// The last [`factor`](Self::factor) succeeded. `b` is packed, on `processor`, has the matrix's
    /// rows, and has no more columns than [`solve`](super::refine::solve) takes at a time.
    unsafe fn begin<'a>(
        &'a self,
        processor: &'a mut Processor<'_, '_>,
        b: Option<View>,
        is_adjoint: bool,
    ) -> Result<Box<dyn Refinement + 'a>>;

    /// Whether the factors can solve with the matrix's adjoint.
    fn has_adjoint(&self) -> bool;

    /// What [`factor`](Self::factor) would have given for the adjoint, if the solver has that.
    fn adjoint_norms(&self) -> Result<[f64; 2]> {
        unreachable!("the solver has no adjoint")
    }

    /// Solves with the scaled matrix or its `adjoint`, for the parts of one column, in place and
    /// with no refinement. The last [`factor`](Self::factor) succeeded.
    fn apply_inverse(
        &self,
        processor: &mut Processor<'_, '_>,
        x: &mut [f64],
        adjoint: bool,
    ) -> Result<()>;

    /// The scaled matrix that was last factored.
    fn scaled(&self, processor: &mut Processor<'_, '_>) -> Result<Scaled<'_>>;
}

/// A solver's scaled matrix, on the host.
pub(super) struct Scaled<'a> {
    /// The parts of the whole matrix's values.
    pub values: Cow<'a, [f64]>,
    /// For each index, what its row and its column were multiplied by.
    pub scales: Cow<'a, [[f64; 2]]>,
    /// The type that the factors were computed in.
    pub precision: Dtype,
    /// The charge for any copies.
    pub _charge: Charge,
}

/// The largest parts of one column's vectors, where a NaN counts as infinite. Each pair is for the
/// scaled system, and then for the one that was given. The layout is shared with the kernel.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Sizes {
    pub residual: [f64; 2],
    pub x: [f64; 2],
    pub b: [f64; 2],
    pub correction: [f64; 2],
}

/// A solve that has begun.
pub(super) trait Refinement {
    /// Adds to x what the factors make of the residual, and computes the new residual.
    fn step(&mut self) -> Result<Vec<Sizes>>;

    /// Writes out the solution of the system that was given.
    ///
    /// # Safety
    ///
    /// `x` is a packed output with the shape of the right-hand side.
    unsafe fn finish(&mut self, x: View) -> Result<()>;

    /// The parts of the first column of the scaled system's solution.
    fn first_column(&mut self) -> Result<Vec<f64>>;
}

/// A solver whose last factorization succeeded.
#[derive(Clone, Copy)]
pub(super) struct Factored<'a> {
    pub solver: &'a dyn Solver,
    /// Whether it solves with the adjoint, which the norms then are of.
    pub is_adjoint: bool,
    pub norms: [f64; 2],
    pub whole: &'a Whole,
    pub form: Form,
}
