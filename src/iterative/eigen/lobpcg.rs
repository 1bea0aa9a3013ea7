//! LOBPCG, with an orthonormal basis, as Duersch, Shao, Yang and Gu describe it (arXiv 1704.07458).
//!
//! Each iteration finds the best vectors within the present ones X, their preconditioned residuals W, and the last step P.

use super::basis::{extend, ritz};
use super::pairs::Eigenpairs;
use super::pencil::{Errors, Pencil, not_definite};
use crate::base::error::counted;
use crate::iterative::inverse::Inverse;
use crate::iterative::method::Method;
use crate::iterative::preconditioner::Preconditioner;
use crate::iterative::progress::{self, Reporter};
use crate::iterative::rule::Rule;
use crate::iterative::solution::StopReason;
use crate::iterative::vectors::{narrow, random};
use crate::{DeviceMatrix, Error, ErrorKind, Qr, Result, Scalar, SparseMatrix};

/// A problem is solved as a dense one if it has at most so many unknowns, or so many for each vector of the block.
const DENSE: (usize, usize) = (64, 5);
/// A solve has stagnated if nothing has gained for so many iterations more than it had taken until then.
const PATIENCE: usize = 20;

pub(super) struct Lobpcg<T: Scalar> {
    pub pencil: Pencil<T>,
    /// `None` leaves the choice to the solver.
    pub preconditioner: Option<Preconditioner<T>>,
    pub guess: Option<DeviceMatrix<T>>,
    pub count: usize,
    pub rule: Rule,
    pub max_iterations: usize,
    pub reporter: Reporter,
}

/// The columns with these indices.
fn choose<T: Scalar>(x: &DeviceMatrix<T>, indices: &[usize]) -> DeviceMatrix<T> {
    let runs = indices.chunk_by(|a, b| a + 1 == *b);
    DeviceMatrix::hstack(
        x.device(),
        runs.map(|run| x.block(0, run[0], x.nrows(), run.len())),
    )
    .into_inner()
}

impl<T: Scalar> Lobpcg<T> {
    /// The inverse of the preconditioner, which stands for K + shift·M.
    async fn invert(&self, shift: f64) -> Result<Inverse<T>> {
        let Pencil { k, m } = &self.pencil;
        let mut a = k.clone();
        if shift != 0.0 {
            let m = m
                .clone()
                .unwrap_or_else(|| SparseMatrix::identity(k.device(), k.nrows()).into_inner());
            a = (a + m.with_sorted_values(m.values() * narrow::<T>(shift))).await?;
        }
        let chosen = self
            .preconditioner
            .clone()
            .unwrap_or_else(Preconditioner::multigrid);
        match chosen
            .invert(
                (Some(a), k.nrows()),
                Method::Cg,
                None,
                progress::channel().0,
            )
            .await
        {
            // Then K is indefinite, and a shift will follow.
            Err(error)
                if self.preconditioner.is_none() && error.kind() == ErrorKind::InvalidInput =>
            {
                Ok(Inverse::Identity)
            }
            inverse => inverse,
        }
    }

    fn is_done(&self, errors: &Errors) -> bool {
        let is_rounding = errors.residual <= errors.floor
            && (errors.is_zero || !self.rule.is_given && errors.scaled <= self.rule.small);
        errors.residual <= self.rule.tolerance || is_rounding
    }

    fn conclude(
        &self,
        x: &DeviceMatrix<T>,
        errors: &[Errors],
        iterations: usize,
        short: StopReason,
    ) -> (Eigenpairs<T>, f64) {
        let wanted = &errors[..self.count];
        let is_small = |errors: &Errors| self.is_done(errors) || errors.scaled <= self.rule.small;
        let stop = match () {
            () if wanted.iter().all(|each| {
                self.is_done(each) && (each.is_zero || each.residual <= self.rule.tolerance)
            }) =>
            {
                StopReason::Converged
            }
            () if wanted.iter().all(|each| self.is_done(each)) => StopReason::RoundingLimit,
            () if short == StopReason::Stagnated
                && !self.rule.is_given
                && wanted.iter().all(is_small) =>
            {
                StopReason::RoundingLimit
            }
            () => short,
        };
        let pairs = Eigenpairs {
            values: wanted.iter().map(|each| narrow(each.value)).collect(),
            vectors: x.block(0, 0, x.nrows(), self.count).copy().into_inner(),
            residuals: wanted.iter().map(|each| each.residual).collect(),
            iterations,
            stop,
        };
        (
            pairs,
            wanted.iter().map(|each| each.residual).fold(0.0, f64::max),
        )
    }

    /// The error for pairs that have missed the tolerance, by this residual.
    pub fn failure(&self, pairs: Eigenpairs<T>, worst: f64) -> Error {
        let (event, advice) = match pairs.stop {
            StopReason::Stagnated => (
                "stagnated",
                "a looser tolerance, double precision or another preconditioner",
            ),
            _ => (
                "reached the iteration limit",
                "a stronger preconditioner, such as a `SparseLlt`",
            ),
        };
        let (iterations, tolerance) = (counted(pairs.iterations, "iteration"), self.rule.tolerance);
        let message = format!(
            "LOBPCG {event} after {iterations}, at a relative residual of {worst:.2e} (tolerance {tolerance:.2e}); try {advice}"
        );
        Error::new(ErrorKind::NoConvergence, message).with_partial(pairs)
    }

    /// The first vectors: the guess, and then random ones, which the preconditioner smooths.
    async fn start(&self, inverse: &Inverse<T>, block: usize) -> Result<DeviceMatrix<T>> {
        let (device, n) = (self.pencil.k.device(), self.pencil.k.nrows());
        let mut x = DeviceMatrix::zeros(device, n, 0).into_inner();
        for attempt in 0..4 {
            let columns =
                (x.ncols()..block).map(|j| random::<T>(device, n, (attempt * block + j) as u32));
            let more = match (attempt, &self.guess) {
                (0, Some(guess)) => guess.block(0, 0, n, block.min(guess.ncols())).into(),
                (0 | 1, _) => {
                    inverse
                        .apply(DeviceMatrix::hstack(device, columns).into_inner())
                        .await?
                }
                _ => DeviceMatrix::hstack(device, columns).into_inner(),
            };
            let more = extend(&self.pencil, &x, more).await?;
            x = DeviceMatrix::hstack(device, [x, more]).into_inner();
            if x.ncols() == block {
                return Ok(x);
            }
        }
        Err(not_definite())
    }

    /// Gives the lowest pairs that it finds, with the greatest of their residuals.
    pub async fn run(&self) -> Result<(Eigenpairs<T>, f64)> {
        let (pencil, sizes) = (&self.pencil, self.pencil.sizes());
        let (device, n) = (pencil.k.device(), pencil.k.nrows());
        // More vectors than are wanted make the last of those converge sooner.
        let block = self.count + (self.count / 5).max(3);
        if n <= DENSE.0.max(DENSE.1 * block) {
            let m = pencil
                .m
                .as_ref()
                .map_or_else(|| DeviceMatrix::identity(device, n), SparseMatrix::to_dense);
            let (y, upper) = ritz(pencil.k.to_dense().into_inner(), m.into_inner()).await?;
            let x = upper.solve(y.block(0, 0, n, block.min(n))).into_inner();
            let (_, errors) = pencil.judge(&x, &sizes).await?;
            return Ok(self.conclude(&x, &errors, 0, StopReason::Stagnated));
        }

        let (mut shift, mut inverse) = (0.0, self.invert(0.0).await?);
        let mut basis = self.start(&inverse, block).await?;
        let (mut active, mut deadline, mut best) =
            (Vec::new(), PATIENCE, (f64::INFINITY, f64::INFINITY));
        for iteration in 0.. {
            let (width, adjoint) = (basis.ncols(), basis.adjoint());
            let (y, upper) = ritz(
                (&adjoint * (&pencil.k * &basis)).into_inner(),
                (adjoint * pencil.times_mass(&basis)).into_inner(),
            )
            .await?;
            let mut kept = DeviceMatrix::from(y.block(0, 0, width, block));
            let (rest, steps) = (width - block, active.len().min(width - block));
            if steps > 0 {
                // The step is the part of the earlier vectors that the new ones lack.
                let earlier = choose(&y.block(0, block, block, rest).adjoint(), &active[..steps]);
                let step = y.block(0, block, width, rest) * Qr::compute(earlier).q();
                kept = DeviceMatrix::hstack(device, [kept, step.into_inner()]).into_inner();
            }
            let known = (basis * upper.solve(kept)).into_inner();
            let x = DeviceMatrix::from(known.block(0, 0, n, block));
            let (r, errors) = pencil.judge(&x, &sizes).await?;

            let wanted = &errors[..self.count];
            let worst = wanted.iter().map(|each| each.residual).fold(0.0, f64::max);
            self.reporter.report(iteration, worst);
            let sum: f64 = wanted.iter().map(|each| each.value).sum();
            let noise: f64 = wanted
                .iter()
                .map(|each| each.value.abs() * each.floor.min(1.0))
                .sum();
            let open = wanted
                .iter()
                .filter(|each| !self.is_done(each))
                .map(|each| each.residual)
                .fold(0.0, f64::max);
            if open < 0.9 * best.0 || sum < best.1 - noise {
                (best, deadline) = (
                    (best.0.min(open), best.1.min(sum)),
                    iteration + PATIENCE + iteration / 4,
                );
            }
            let stop = match () {
                () if wanted.iter().all(|each| self.is_done(each)) => Some(StopReason::Converged),
                () if iteration > deadline => Some(StopReason::Stagnated),
                () => (iteration >= self.max_iterations).then_some(StopReason::IterationLimit),
            };
            if let Some(stop) = stop {
                return Ok(self.conclude(&x, &errors, iteration, stop));
            }

            // The preconditioner must be definite, so its matrix is moved to the right of the spectrum's low end.
            let (lowest, is_built_in) = (
                errors[0],
                self.preconditioner
                    .as_ref()
                    .is_none_or(Preconditioner::is_built_in),
            );
            if is_built_in && !lowest.is_zero && lowest.value + shift < 0.0 {
                shift = -lowest.value * (1.0 + lowest.residual.min(1.0))
                    + (errors[block - 1].value - lowest.value);
                inverse = self.invert(shift).await?;
            }
            active = Vec::from_iter((0..block).filter(|&j| !self.is_done(&errors[j])));
            let w = extend(pencil, &known, inverse.apply(choose(&r, &active)).await?).await?;
            basis = DeviceMatrix::hstack(device, [known, w]).into_inner();
        }
        unreachable!("the iterations have a limit")
    }
}
