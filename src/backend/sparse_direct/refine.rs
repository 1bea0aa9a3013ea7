//! Iterative refinement, and the judgement of factors and solutions by their residuals.

use super::errors::singular;
use super::processor::Processor;
use super::solver::{Factored, Refinement, Sizes};
use crate::ir::View;
use crate::{Error, ErrorKind, Result};

/// The backward error at which refinement stops, and the largest that is accepted, in epsilons.
const GOAL: f64 = 2.0;
const TOLERANCE: f64 = 64.0;
/// The most steps of a solve. The probe gets fewer, so that factors which pass it have room to spare.
const STEPS: usize = 24;
const PROBE_STEPS: usize = 8;
/// A matrix counts as singular if a step still changes an accepted solution by this share.
const UNSETTLED: f64 = 1.0 / 16.0;
/// A step that changes a solution by less than this share shows that it has settled.
const SETTLED: f64 = 1e-3;
/// A bound on the probe's error that needs no closer look. It is also about the chance that the noise
/// misses a singular matrix's null vector so widely.
const HARMLESS: f64 = 1e-6;

/// The most columns that are solved together, and about the most elements if they are long.
pub(super) const MAX_COLUMNS: usize = 256;
const MAX_ELEMENTS: usize = 1 << 25;

impl Factored<'_> {
    /// The least normal number and the greatest.
    fn range(&self) -> (f64, f64) {
        (self.form.dtype.least(), self.form.dtype.greatest())
    }

    /// ‖b − A·x‖ / (‖A‖·‖x‖ + ‖b‖) in epsilons, for the worse of the two systems.
    fn error(&self, sizes: &Sizes) -> f64 {
        let epsilon = self.form.dtype.epsilon();
        // Numbers that underflow have no relative accuracy to check.
        let floor = self.range().0 / epsilon;
        let of = |k: usize| match sizes.residual[k].is_finite() {
            true => sizes.residual[k] / (self.norms[k] * (sizes.x[k] + floor) + sizes.b[k] + floor),
            false => f64::INFINITY,
        };
        of(0).max(of(1)) / epsilon
    }

    /// Takes steps while they halve the error of a column that is short of the goal. Gives the last
    /// sizes and the largest error.
    fn refine(&self, refinement: &mut dyn Refinement, steps: usize) -> Result<(Vec<Sizes>, f64)> {
        let (mut sizes, mut errors) = (Vec::new(), Vec::new());
        for _ in 0..steps {
            sizes = refinement.step()?;
            errors.resize(sizes.len(), f64::INFINITY);
            let mut gains = false;
            for (error, sizes) in errors.iter_mut().zip(&sizes) {
                let before = std::mem::replace(error, self.error(sizes));
                gains |= GOAL < *error && *error < before / 2.0;
            }
            if !gains {
                break;
            }
        }
        Ok((sizes, errors.into_iter().fold(0.0, f64::max)))
    }

    fn accept(&self, error: f64) -> Result<()> {
        if error <= TOLERANCE {
            return Ok(());
        }
        let [error, limit] = [error, TOLERANCE].map(|error| error * self.form.dtype.epsilon());
        let message = format!(
            "the solve is inaccurate: refinement leaves a backward error of {error:.1e}, above \
             {limit:.1e}"
        );
        Err(Error::new(ErrorKind::Inaccurate, message))
    }
}

/// Tries new factors on a right-hand side of noise.
///
/// A small backward error does not show that the matrix is regular, since a huge x makes any
/// residual look small. If the factors' own errors hide that it is singular, each further step adds
/// about as much to x again. If not, the factors can tell how near to singular it is.
pub(super) fn probe(factored: Factored<'_>, processor: &mut Processor<'_, '_>) -> Result<()> {
    // SAFETY: the factorization succeeded.
    let mut refinement = unsafe { factored.solver.begin(processor, None, false) }?;
    let (sizes, error) = factored.refine(&mut *refinement, PROBE_STEPS)?;
    let (x, form) = (sizes[0].x[0], factored.form);
    // The noise may have had little of the worst direction in it, whence the order.
    let bound = factored.norms[0] * x * factored.whole.order as f64 * form.dtype.epsilon();
    if x.is_finite() && (bound <= HARMLESS || form.is_lenient) {
        return factored.accept(error);
    }
    let settles = x.is_finite() && settles(&mut *refinement)?;
    let x = refinement.first_column()?;
    drop(refinement);
    if !settles {
        return Err(singular(factored.largest(&x)));
    }
    factored.accept(error)?;
    factored.check_regular(processor, x)
}

/// Whether further steps leave the first column nearly as it is.
fn settles(refinement: &mut dyn Refinement) -> Result<bool> {
    for _ in 0..3 {
        let Sizes { x, correction, .. } = refinement.step()?[0];
        match correction[0] / x[0] {
            change if change < SETTLED => break,
            change if change < UNSETTLED => {}
            _ => return Ok(false),
        }
    }
    Ok(true)
}

/// Solves for some columns at a time, which bounds the workspace. The inner error is for a
/// residual that stays too large, which other factors may mend.
///
/// # Safety
///
/// `x` and `b` are packed operands on `processor`, of one shape, with the matrix's rows.
pub(super) unsafe fn solve(
    factored: Factored<'_>,
    processor: &mut Processor<'_, '_>,
    x: View,
    b: View,
) -> Result<Result<()>> {
    let most = (MAX_ELEMENTS / factored.whole.order).clamp(1, MAX_COLUMNS);
    let (mut left, mut width) = (0, most as u32);
    while left < b.cols {
        width = width.min(b.cols - left);
        let [x, b] = [x, b].map(|of| of.block(0, left, b.rows, width));
        // SAFETY: the caller's promise.
        match unsafe { solve_block(factored, processor, x, b, left) } {
            Ok(Ok(())) => left += width,
            Err(error) if error.kind() == ErrorKind::OutOfMemory && width > 1 => {
                width = width.div_ceil(4)
            }
            failure => return failure,
        }
    }
    Ok(Ok(()))
}

/// # Safety
///
/// As for [`solve`], with no more columns than it takes at a time. `left` others come before them.
unsafe fn solve_block(
    factored: Factored<'_>,
    processor: &mut Processor<'_, '_>,
    x: View,
    b: View,
    left: u32,
) -> Result<Result<()>> {
    // SAFETY: the caller's promise, and the factorization succeeded.
    let mut refinement = unsafe {
        factored
            .solver
            .begin(processor, Some(b), factored.is_adjoint)
    }?;
    let (sizes, error) = factored.refine(&mut *refinement, STEPS)?;
    for (sizes, column) in sizes.iter().zip(left..) {
        if !sizes.b[1].is_finite() {
            let message = format!(
                "column {column} of the right-hand side holds a NaN or an infinity, or is so \
                 large that its solution overflows"
            );
            return Err(Error::new(ErrorKind::NotFinite, message));
        }
        if sizes.x[1] > factored.range().1 {
            let message = format!("column {column} of the solution overflows");
            return Err(Error::new(ErrorKind::NotFinite, message));
        }
    }
    match factored.accept(error) {
        // SAFETY: the caller's promise.
        Ok(()) => unsafe { refinement.finish(x) }.map(Ok),
        poor => Ok(poor),
    }
}
