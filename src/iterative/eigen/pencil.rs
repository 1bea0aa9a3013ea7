//! The two matrices of an eigenproblem, and the true errors of vectors for them.

use futures::future::try_join_all;

use crate::base::scalar::narrow;
use crate::iterative::method::Method;
use crate::iterative::preconditioner::Preconditioner;
use crate::iterative::solution::StopReason;
use crate::iterative::solver::Iterative;
use crate::iterative::vectors::{
    at_least, check_finite, count_from, hypot, moduli, random, real, reciprocals, roots, row_norms,
};
use crate::{DeviceMatrix, Error, ErrorKind, Result, Scalar, SparseMatrix};

/// A residual within so many epsilons of the terms that it is made of is rounding.
const ROUNDING: f64 = 16.0;
/// The most iterations that are spent on finding M indefinite.
const PROBES: usize = 200;

#[derive(Clone)]
pub(super) struct Pencil<T: Scalar> {
    pub k: SparseMatrix<T>,
    /// M, unless that is the identity.
    pub m: Option<SparseMatrix<T>>,
}

/// The errors of one vector.
#[derive(Clone, Copy)]
pub(super) struct Errors {
    pub value: f64,
    /// As [`Eigenpairs::residuals`](crate::Eigenpairs::residuals) has it.
    pub residual: f64,
    /// The same with the rows scaled, so that heavy ones count less.
    pub scaled: f64,
    /// The residual that rounding would leave of an exact vector.
    pub floor: f64,
    /// Whether the value is zero but for rounding.
    pub is_zero: bool,
}

pub(super) fn not_definite() -> Error {
    let message =
        "the mass matrix is not positive definite; leave out the unknowns that have no mass";
    Error::new(ErrorKind::NotPositiveDefinite { pivot: 0 }, message)
}

/// Each column times its element of a row.
pub(super) fn scale_columns<T: Scalar>(
    x: &DeviceMatrix<T>,
    row: &DeviceMatrix<T>,
) -> DeviceMatrix<T> {
    x.cwise_zip([row], |x, [factor]| x * factor).into_inner()
}

/// The inner product of each column of `x` with that of `y`, as a row.
pub(super) fn column_dots<T: Scalar>(x: &DeviceMatrix<T>, y: &DeviceMatrix<T>) -> DeviceMatrix<T> {
    x.conjugate().cwise_mul(y).col_sums().into_inner()
}

async fn check_self_adjoint<T: Scalar>(a: &SparseMatrix<T>, name: &str) -> Result<()> {
    let x = random::<T>(a.device(), a.nrows(), 0);
    let (sizes, difference) = (row_norms(a), a * &x - a.adjoint_once() * &x);
    let worst = difference.cwise_mul(reciprocals(&sizes)).max_abs();
    check_finite(&sizes, &format!("the {name} matrix")).await?;
    if real(&worst).await? > T::DTYPE.epsilon().sqrt() {
        let message =
            format!("the {name} matrix is not self-adjoint, or has only one triangle stored");
        return Err(Error::invalid(message));
    }
    Ok(())
}

/// Conjugate gradients break down if they meet a negative direction, and would have to meet one to converge.
async fn check_definite<T: Scalar>(m: &SparseMatrix<T>) -> Result<()> {
    let solver =
        Iterative::compute(Method::Cg, m, Preconditioner::Jacobi).with_max_iterations(PROBES);
    let b = random::<T>(m.device(), m.nrows(), 0).cwise_mul(roots(&m.diagonal().into()));
    let Err(error) = solver.solve(b).await else {
        return Ok(());
    };
    match error.solution::<T>().map(|solution| solution.stop) {
        Some(StopReason::Breakdown) => Err(not_definite()),
        Some(_) => Ok(()),
        None => Err(error),
    }
}

impl<T: Scalar> Pencil<T> {
    pub async fn check(&self) -> Result<()> {
        let (name, shape) = ("an eigenproblem", self.k.shape());
        let checked = self.k.require(|operation| {
            operation.square(name, shape);
            if let Some(m) = &self.m {
                operation
                    .input(2, m.values())
                    .same_shapes(name, shape, m.shape());
            }
        });
        checked.await?;
        check_self_adjoint(&self.k, "stiffness").await?;
        let Some(m) = &self.m else { return Ok(()) };
        check_self_adjoint(m, "mass").await?;
        let diagonal = m.diagonal().to_host().await?;
        match diagonal.as_slice().iter().position(|x| x.re_im().0 <= 0.0) {
            None => check_definite(m).await,
            Some(pivot) => {
                let message = format!("{}, such as {pivot}", not_definite().message());
                Err(Error::new(
                    ErrorKind::NotPositiveDefinite { pivot },
                    message,
                ))
            }
        }
    }

    pub fn times_mass(&self, x: &DeviceMatrix<T>) -> DeviceMatrix<T> {
        self.m
            .as_ref()
            .map_or_else(|| x.clone(), |m| (m * x).into_inner())
    }

    /// A column with a one for each row of K whose diagonal is not positive, if there are any.
    pub async fn nonpositive_rows(&self) -> Result<Option<DeviceMatrix<T>>> {
        let diagonal = DeviceMatrix::from(self.k.diagonal());
        let positive = at_least(
            &(moduli(&diagonal) + diagonal).into_inner(),
            T::DTYPE.least(),
        );
        let wells = (DeviceMatrix::filled(self.k.device(), self.k.nrows(), 1, T::ONE) - positive)
            .into_inner();
        Ok((count_from(&wells, 0.5).await? > 0).then_some(wells))
    }

    /// The sizes of the rows of K, as a column.
    pub fn sizes(&self) -> DeviceMatrix<T> {
        row_norms(&self.k)
    }

    /// The residuals of columns that have Xᴴ·M·X = I, and their errors.
    pub async fn judge(
        &self,
        x: &DeviceMatrix<T>,
        sizes: &DeviceMatrix<T>,
    ) -> Result<(DeviceMatrix<T>, Vec<Errors>)> {
        let (kx, mx) = ((&self.k * x).into_inner(), self.times_mass(x));
        let values = column_dots(x, &kx)
            .cwise_div(column_dots(x, &mx))
            .into_inner();
        let r = kx
            .cwise_zip([&mx, &values], |kx, [mx, value]| kx - mx * value)
            .into_inner();
        // Squares of these are in range whatever the matrices' units.
        let (largest, mass) = (
            real(&sizes.max_abs()).await?.max(T::DTYPE.least()),
            real(&mx.max_abs()).await?,
        );
        let relative = hypot((1.0 / largest, sizes), (0.0, None));
        let lightness = reciprocals(&roots(&hypot(
            (1.0, &relative),
            (T::DTYPE.epsilon().powi(4), None),
        )));
        let (unit, ones) = (
            narrow::<T>(1.0 / real(&r.max_abs()).await?.max(T::DTYPE.least())),
            DeviceMatrix::filled(x.device(), x.nrows(), 1, T::ONE),
        );
        let norms = |y: &DeviceMatrix<T>, weights: &DeviceMatrix<T>, factor: T| {
            let weighed = y
                .cwise_zip([weights], |y, [weight]| y * factor * weight)
                .into_inner();
            column_dots(&weighed, &weighed).cast::<f64>().to_host()
        };
        let per_mass = narrow::<T>(1.0 / mass);
        let rows = [
            values.cast::<f64>().to_host(),
            norms(&r, &ones, unit),
            norms(&mx, &ones, per_mass),
            norms(&r, &lightness, unit),
            norms(&mx, &lightness, per_mass),
            norms(x, &relative, T::ONE),
        ];
        let (rows, unit) = (try_join_all(rows).await?, unit.re_im().0);
        let (value, root) = (
            |j: usize| rows[0][(0, j)],
            |row: usize, j: usize| rows[row][(0, j)].sqrt(),
        );
        let (columns, rounding) = (0..x.ncols(), ROUNDING * T::DTYPE.epsilon());
        let greatest = columns.clone().map(|j| value(j).abs()).fold(0.0, f64::max);
        let terms = |j: usize| largest * root(5, j) / (mass * root(2, j));
        // A vector on an empty row has no terms of its own, and its value is the square of its error.
        let is_zero = |j: usize| {
            value(j).abs()
                <= (rounding * terms(j)).max((rounding * greatest).min(rounding.sqrt() * terms(j)))
        };
        let nearest = columns
            .clone()
            .filter(|&j| !is_zero(j))
            .map(|j| value(j).abs())
            .reduce(f64::min);
        let errors = columns.map(|j| {
            let scale = if is_zero(j) {
                nearest.unwrap_or(terms(j))
            } else {
                value(j).abs()
            };
            let relative = |of: usize, to: usize| match root(of, j) {
                0.0 => 0.0,
                norm => norm / unit / (mass * root(to, j)) / scale,
            };
            let (residual, floor) = (relative(1, 2), rounding * terms(j) / scale);
            Errors {
                value: value(j),
                residual,
                scaled: relative(3, 4).min(residual),
                floor,
                is_zero: is_zero(j),
            }
        });
        Ok((r, errors.collect()))
    }
}
