//! LOBPCG, with an orthonormal basis, as Duersch, Shao, Yang and Gu describe it (arXiv 1704.07458).
//!
//! Each iteration finds the best vectors within the present ones X, their preconditioned residuals W, and the last step
//! P.

use super::basis::{extend, ritz};
use super::dense;
use super::pairs::Eigenpairs;
use super::pencil::{Errors, Pencil, not_definite};
use crate::base::error::counted;
use crate::base::scalar::narrow;
use crate::iterative::inverse::Inverse;
use crate::iterative::invert::Target;
use crate::iterative::method::Method;
use crate::iterative::preconditioner::Preconditioner;
use crate::iterative::progress::{self, Reporter};
use crate::iterative::rule::Rule;
use crate::iterative::solution::StopReason;
use crate::iterative::vectors::random;
use crate::ranks::Ranks;
use crate::{DeviceMatrix, Error, ErrorKind, Qr, Result, Scalar, SparseMatrix};

/// A problem is solved as a dense one if it has at most so many unknowns, or so many for each vector of the block.
const DENSE: (usize, usize) = (64, 5);
/// The least vectors beyond the wanted ones, which make the last of those converge sooner.
const GUARDS: usize = 3;
/// The block grows until it has a value that is not zero, or about so many more vectors than are wanted.
const MOST_ZEROS: usize = 64;
/// A solve has stagnated if nothing has gained for so many iterations, and a quarter of those before.
const PATIENCE: usize = 20;
/// A shift is taken back if it is so many times what the open pairs need.
const EXCESS: f64 = 10.0;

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

/// Whether all values in view are zero but for rounding, so that nothing shows how well they are known.
fn is_blind(errors: &[Errors]) -> bool {
    errors.iter().all(|each| each.is_zero) && errors.iter().any(|each| each.residual > 0.0)
}

/// The least residual and sum of values so far, and the iteration by which one of them must have fallen again.
struct Gains {
    residual: f64,
    sum: f64,
    deadline: usize,
}

impl Gains {
    fn new(iteration: usize) -> Self {
        Self {
            residual: f64::INFINITY,
            sum: f64::INFINITY,
            deadline: iteration + PATIENCE,
        }
    }

    fn go_on(&mut self, iteration: usize, residual: f64, errors: &[Errors]) -> bool {
        let sum: f64 = errors.iter().map(|each| each.value).sum();
        let noise: f64 = errors
            .iter()
            .map(|each| each.value.abs() * each.floor.min(1.0))
            .sum();
        if residual < 0.9 * self.residual || sum < self.sum - noise {
            (self.residual, self.sum) = (self.residual.min(residual), self.sum.min(sum));
            self.deadline = iteration + PATIENCE + iteration / 4;
        }
        iteration <= self.deadline
    }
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
        let identity = || SparseMatrix::identity(k.device(), k.nrows()).into_inner();
        let mut a = k.clone();
        if shift != 0.0 {
            let m = m.clone().unwrap_or_else(identity);
            a = (a + m.with_sorted_values(m.values() * narrow::<T>(shift))).await?;
        }
        let chosen = self
            .preconditioner
            .clone()
            .unwrap_or_else(Preconditioner::multigrid);
        // An indefinite inverse would lead to the values nearest zero. Those made for MINRES are positive.
        let method = if chosen.is_built_in() {
            Method::Minres
        } else {
            Method::Cg
        };
        let invert = |a: SparseMatrix<T>| {
            let target = Target::whole(a);
            chosen
                .clone()
                .invert(target, method, None, progress::channel().0)
        };
        match invert(a).await {
            // If the identity suits the preconditioner, then K is indefinite, and a shift will follow.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::InvalidInput
                        | ErrorKind::Singular { .. }
                        | ErrorKind::NotPositiveDefinite { .. }
                ) =>
            {
                invert(identity()).await.map(|_| Inverse::Identity)
            }
            inverse => inverse,
        }
    }

    fn is_done(&self, errors: &Errors) -> bool {
        let is_rounding = !self.rule.is_given
            && errors.residual <= errors.floor
            && errors.scaled <= self.rule.small;
        errors.residual <= self.rule.tolerance || is_rounding
    }

    /// The wanted pairs among the columns of `x`. If they have not all converged, the solve has stopped for the reason
    /// `short`.
    fn conclude(
        &self,
        x: &DeviceMatrix<T>,
        errors: &[Errors],
        iterations: usize,
        short: StopReason,
    ) -> Eigenpairs<T> {
        let mut order = Vec::from_iter(0..self.count);
        order.sort_by(|&i, &j| errors[i].value.total_cmp(&errors[j].value));
        let wanted = || order.iter().map(|&j| &errors[j]);
        let stop = match () {
            () if short == StopReason::IterationLimit => short,
            // Single precision cannot tell such values from those of a fine mesh.
            () if is_blind(errors) && errors.len() < x.nrows() && !T::DTYPE.is_double() => {
                StopReason::Stagnated
            }
            () if wanted().all(|each| each.residual <= self.rule.tolerance) => {
                StopReason::Converged
            }
            () if !self.rule.is_given && wanted().all(|each| each.scaled <= self.rule.small) => {
                StopReason::RoundingLimit
            }
            () => StopReason::Stagnated,
        };
        Eigenpairs {
            values: wanted().map(|each| narrow(each.value)).collect(),
            vectors: choose(x, &order),
            residuals: wanted().map(|each| each.residual).collect(),
            iterations,
            stop,
        }
    }

    /// The error for pairs that have missed the tolerance.
    pub fn failure(&self, pairs: Eigenpairs<T>) -> Error {
        let (event, advice) = match pairs.stop {
            StopReason::Stagnated if !T::DTYPE.is_double() => (
                "stagnated",
                "rounding is the likely cause, so try double precision",
            ),
            StopReason::Stagnated => (
                "stagnated",
                "rounding is the likely cause, so try a looser tolerance or a coarser mesh",
            ),
            _ => (
                "reached the iteration limit",
                "try a stronger preconditioner, such as a `SparseLlt`",
            ),
        };
        let (iterations, tolerance) = (counted(pairs.iterations, "iteration"), self.rule.tolerance);
        let worst = pairs.residuals.iter().copied().fold(0.0, f64::max);
        let message = format!(
            "the eigensolver {event} after {iterations}, at a relative residual of {worst:.2e} (tolerance {tolerance:.2e}); {advice}"
        );
        Error::new(ErrorKind::NoConvergence, message).with_partial(pairs)
    }

    /// Adds random vectors to an orthonormal `x`, up to so many at least. The preconditioner smooths them.
    async fn widen(
        &self,
        mut x: DeviceMatrix<T>,
        inverse: &Inverse<T>,
        block: usize,
    ) -> Result<DeviceMatrix<T>> {
        let (device, n) = (self.pencil.k.device(), self.pencil.k.nrows());
        let draw = |attempt: usize, first: usize| {
            let columns =
                (first..block).map(|j| random::<T>(device, n, (attempt * block + j) as u32));
            DeviceMatrix::hstack(device, columns).into_inner()
        };
        for attempt in 0..4 {
            let mut more = draw(attempt, x.ncols());
            if attempt == 0 {
                more = inverse.apply(&Ranks::default(), more).await?;
            }
            let more = extend(&self.pencil, &x, more).await?;
            x = DeviceMatrix::hstack(device, [x, more]).into_inner();
            if x.ncols() < block {
                continue;
            }
            // Smoothing damps empty rows and deep wells, where the lowest vectors lie, so those get vectors of their
            // own.
            if let Some(wells) = self.pencil.nonpositive_rows().await? {
                let more = draw(4, 0).cwise_zip([&wells], |x, [well]| x * well);
                let more = extend(&self.pencil, &x, more.into_inner()).await?;
                x = DeviceMatrix::hstack(device, [x, more]).into_inner();
            }
            return Ok(x);
        }
        Err(not_definite())
    }

    async fn solve_densely(&self, sizes: &DeviceMatrix<T>) -> Result<Eigenpairs<T>> {
        let (n, mut best) = (self.pencil.k.nrows(), None);
        // The inverse comes first, since its low values are right even beside a heavy one.
        for is_inverse in [true, false] {
            let all = match is_inverse {
                true => match dense::by_inverse(&self.pencil).await {
                    Ok(all) => all,
                    Err(_) => continue,
                },
                false => dense::directly(&self.pencil).await?,
            };
            // The values of a few more, and of all that are zero, are in view.
            let mut block = self.count + GUARDS;
            let pairs = loop {
                let x = DeviceMatrix::from(all.block(0, 0, n, block.min(n)));
                let (_, errors) = self.pencil.judge(&x, sizes).await?;
                if block >= n || !is_blind(&errors) {
                    break self.conclude(&x, &errors, 0, StopReason::Stagnated);
                }
                block *= 2;
            };
            if pairs.stop == StopReason::Converged {
                return Ok(pairs);
            }
            let rank = |pairs: &Eigenpairs<T>| {
                (
                    !pairs.stop.is_success(),
                    pairs.residuals.iter().sum::<f64>(),
                )
            };
            best = best
                .filter(|best| rank(best) <= rank(&pairs))
                .or(Some(pairs));
        }
        Ok(best.expect("the last form gives pairs"))
    }

    /// The best `block` vectors within a basis, and then the steps that led to the `active` ones.
    async fn improve(
        &self,
        basis: DeviceMatrix<T>,
        block: usize,
        active: &[usize],
    ) -> Result<DeviceMatrix<T>> {
        let (width, adjoint) = (basis.ncols(), basis.adjoint());
        let [k, m] = [
            (&self.pencil.k * &basis).into_inner(),
            self.pencil.times_mass(&basis),
        ]
        .map(|image| (&adjoint * image).into_inner());
        let (y, upper) = ritz(k, m).await?;
        let mut kept = DeviceMatrix::from(y.block(0, 0, width, block));
        let (rest, steps) = (width - block, active.len().min(width - block));
        if steps > 0 {
            // A step is the part of an earlier vector that the new ones lack.
            let earlier = choose(&y.block(0, block, block, rest).adjoint(), &active[..steps]);
            let step = y.block(0, block, width, rest) * Qr::compute(earlier).q();
            kept = DeviceMatrix::hstack(basis.device(), [kept, step.into_inner()]).into_inner();
        }
        Ok((basis * upper.solve(kept)).into_inner())
    }

    /// Gives the lowest pairs that it finds.
    pub async fn run(&self) -> Result<Eigenpairs<T>> {
        let (pencil, sizes) = (&self.pencil, self.pencil.sizes());
        let (device, n) = (pencil.k.device(), pencil.k.nrows());
        let mut block = self.count + (self.count / 5).max(GUARDS);
        let is_small = |block: usize| n <= DENSE.0.max(DENSE.1 * block);
        if is_small(block) {
            return self.solve_densely(&sizes).await;
        }
        let (mut shift, mut inverse) = (0.0, self.invert(0.0).await?);
        let mut basis = DeviceMatrix::zeros(device, n, 0).into_inner();
        if let Some(guess) = &self.guess {
            basis = extend(
                pencil,
                &basis,
                guess.block(0, 0, n, self.count.min(guess.ncols())).into(),
            )
            .await?;
        }
        let (mut basis, mut active, mut gains) = (
            self.widen(basis, &inverse, block).await?,
            Vec::new(),
            Gains::new(0),
        );
        for iteration in 0.. {
            let known = self.improve(basis, block, &active).await?;
            let x = DeviceMatrix::from(known.block(0, 0, n, block));
            let (r, errors) = pencil.judge(&x, &sizes).await?;
            let (wanted, guard) = (&errors[..self.count], &errors[self.count]);
            self.reporter.report(
                iteration,
                wanted.iter().map(|each| each.residual).fold(0.0, f64::max),
            );

            // A guess may be exact and yet not the lowest. The random vectors beside it would then find a lower one.
            let is_unsure = self.guess.is_some()
                && !self.is_done(guard)
                && guard.scaled > self.rule.tolerance.sqrt();
            let open = wanted
                .iter()
                .filter(|each| !self.is_done(each))
                .chain(is_unsure.then_some(guard));
            let open = open.map(|each| each.residual).reduce(f64::max);
            if is_blind(&errors)
                && block < self.count + MOST_ZEROS
                && iteration < self.max_iterations
            {
                block *= 2;
                if is_small(block) {
                    return self.solve_densely(&sizes).await;
                }
                (basis, active, gains) = (
                    self.widen(x, &inverse, block).await?,
                    Vec::new(),
                    Gains::new(iteration),
                );
                continue;
            }
            match open {
                Some(open)
                    if gains.go_on(iteration, open, &errors) && iteration < self.max_iterations => {
                }
                Some(_) if iteration >= self.max_iterations => {
                    return Ok(self.conclude(&x, &errors, iteration, StopReason::IterationLimit));
                }
                _ => return Ok(self.conclude(&x, &errors, iteration, StopReason::Stagnated)),
            }

            // The preconditioner's matrix is shifted past the lowest value that is still sought, and not much further.
            active = Vec::from_iter((0..block).filter(|&j| !self.is_done(&errors[j])));
            let (lowest, highest) = (errors[active[0]], errors[block - 1].value);
            let is_negative = !lowest.is_zero && lowest.value < 0.0;
            let suited = match is_negative {
                true => -lowest.value * (1.0 + lowest.residual.min(1.0)) + (highest - lowest.value),
                false => 0.0,
            };
            let is_built_in = self
                .preconditioner
                .as_ref()
                .is_none_or(Preconditioner::is_built_in);
            let is_off = (is_negative && lowest.value + shift < 0.0)
                || shift > EXCESS * suited.max(highest.abs());
            if is_built_in && is_off {
                (shift, inverse) = (suited, self.invert(suited).await?);
            }
            let w = extend(
                pencil,
                &known,
                inverse
                    .apply(&Ranks::default(), choose(&r, &active))
                    .await?,
            )
            .await?;
            basis = DeviceMatrix::hstack(device, [known, w]).into_inner();
        }
        unreachable!("the iterations have a limit")
    }
}
