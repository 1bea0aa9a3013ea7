//! Jacobi's relaxation, with the weights of Chebyshev's polynomials.

use std::f64::consts::PI;

use crate::base::scalar::{modulus, narrow};
use crate::ir::script::{BEGIN, Expr, Vector};
use crate::ir::sparse::ISOLATED;
use crate::iterative::vectors::{at_least, check_finite, moduli, real, reciprocals, roots};
use crate::ranks::Ranks;
use crate::sparse::distributed::RowBlock;
use crate::sparse::script::{Arithmetic, Builder};
use crate::{DeviceMatrix, Error, Result, Scalar};

/// The steps of Lanczos's method that estimate the spectral radius, and the margin on what they find.
const STEPS: usize = 12;
const MARGIN: f64 = 1.1;
/// A smoother damps the eigenvalues from the spectral radius down to this share of it.
const SMOOTHED: f64 = 1.0 / 8.0;

pub(in crate::iterative) struct Relaxation<T: Scalar> {
    pub a: RowBlock<T>,
    /// D⁻¹, for the diagonal D with ones for its zeros.
    inverses: DeviceMatrix<T>,
    /// About the spectral radius of D⁻¹·A, and rather above it.
    pub radius: f64,
}

/// The greatest eigenvalue of a symmetric tridiagonal matrix, up to `bound`, by bisection. Each row is its element on
/// the diagonal, and the one after that.
fn greatest_eigenvalue(rows: &[[f64; 2]], bound: f64) -> f64 {
    let is_above = |shift: f64| {
        let step = |(pivot, before): (f64, f64), &[own, after]: &[f64; 2]| {
            Some((shift - own - before * before / pivot, after)).filter(|(pivot, _)| *pivot > 0.0)
        };
        rows.iter().try_fold((1.0, 0.0), step).is_some()
    };
    let halve = |(low, high): (f64, f64), _| match (low * high).sqrt() {
        middle if is_above(middle) => (low, middle),
        middle => (middle, high),
    };
    (0..24).fold((1.0, bound.min(1e100)), halve).1
}

impl<T: Scalar> Relaxation<T> {
    /// Gives the rows' [couplings](crate::ir::Entries::Couplings) too. `name` is that of the preconditioner. One that
    /// `is_positive` takes the diagonal's moduli, and so is positive definite for any self-adjoint matrix.
    pub async fn new(
        ranks: &Ranks,
        a: RowBlock<T>,
        name: &str,
        is_positive: bool,
    ) -> Result<(Self, DeviceMatrix<T>)> {
        let (mut couplings, mut diagonal) = (a.local.couplings(), a.local.padded_diagonal());
        if let Some(remote) = a.remote_matrix() {
            let ones = DeviceMatrix::filled(remote.device(), remote.ncols(), 1, T::ONE);
            let beside = &remote.with_sorted_values(moduli(remote.values())) * ones;
            // A row whose diagonal is zero gets the largest number, as it does for a local entry.
            let is_zero =
                at_least(&beside, T::DTYPE.least()).cwise_mul(&diagonal - a.local.diagonal());
            couplings += beside.cwise_mul(reciprocals(&diagonal))
                + is_zero * narrow::<T>(T::DTYPE.greatest());
        }
        if is_positive {
            diagonal = moduli(&diagonal);
        }
        let inverses = DeviceMatrix::filled(a.local.device(), a.local.nrows(), 1, T::ONE)
            .cwise_div(&diagonal)
            .into_inner();
        let (own_most, most) = (couplings.max_abs(), ranks.max_abs(&couplings));
        let mut relaxation = Self {
            a,
            inverses,
            radius: 0.0,
        };
        let lanczos = relaxation.lanczos(ranks, &roots(&diagonal), &couplings);
        drop(diagonal);
        let (rows, own_most) = (lanczos.await?, real(&own_most).await?);
        if own_most >= T::DTYPE.greatest() || own_most.is_nan() {
            return Err(relaxation.unsuited(&couplings, name).await?);
        }
        let most = most.await?;
        // Gershgorin's discs bound it.
        relaxation.radius = (MARGIN * greatest_eigenvalue(&rows, 1.0 + most)).min(1.0 + most);
        Ok((relaxation, couplings))
    }

    async fn unsuited(&self, couplings: &DeviceMatrix<T>, name: &str) -> Result<Error> {
        for part in [Some(&self.a.local), self.a.remote_matrix()]
            .into_iter()
            .flatten()
        {
            check_finite(part.values(), "the matrix").await?;
        }
        let couplings = couplings.to_host().await?;
        let row = couplings
            .as_slice()
            .iter()
            .position(|&x| modulus(x) >= T::DTYPE.greatest())
            .unwrap_or_default();
        let message = format!(
            "{name} does not suit a matrix with a zero on its diagonal, as in row {row} of order {}; use ILU, MINRES with \
             Jacobi, or a sparse direct solver",
            self.a.local.nrows()
        );
        Ok(Error::invalid(message))
    }

    /// Starts making the tridiagonal matrix of D⁻¹·A, in the inner product of |D|, whose `roots` are given.
    fn lanczos(
        &self,
        ranks: &Ranks,
        roots: &DeviceMatrix<T>,
        couplings: &DeviceMatrix<T>,
    ) -> impl Future<Output = Result<Vec<[f64; 2]>>> + use<T> {
        let (mut s, n) = (Builder::among(roots.device(), ranks), roots.nrows());
        let w = s.own(
            ranks
                .random(roots.device(), n, 0)
                .cwise_mul(at_least(couplings, ISOLATED))
                .into(),
        );
        let (roots, inverses) = (s.input(roots), s.input(&self.inverses));
        let [v, earlier] = [(); 2].map(|()| s.vector_of(w.len, 0.0));
        s.assign(w, w / roots);
        let (beta, count) = (s.norm(roots * w), s.scalar(0.0));
        let top = s.label();
        let alive = s.begin_if(beta.finite() & !beta.at_most(T::DTYPE.epsilon().sqrt()));
        s.assign(earlier, v);
        s.assign(v, w / beta);
        let image = s.times_rows(&self.a, v);
        s.assign(w, inverses * image - beta * earlier);
        let alpha = s.dot(roots * v, roots * w);
        s.assign(w, w - alpha * v);
        let norm = s.norm(roots * w);
        s.set(beta, norm);
        s.log(count * 2.0, alpha.abs());
        s.log(count * 2.0 + 1.0, beta);
        s.set(count, count + 1.0);
        s.jump(!count.below(STEPS as f64), top);
        s.end_if(alive);
        let run = s.finish(2 * STEPS, STEPS);
        run.submit(BEGIN);
        let state = run.state();
        async move {
            state
                .await
                .map(|state| state.log().as_chunks().0[..state.get(count) as usize].to_vec())
        }
    }

    /// D⁻¹·(b − A·x), where an absent `x` is zero.
    fn correction(&self, s: &mut Builder<T>, b: Vector, x: Option<Vector>) -> Expr {
        let residual = x.map_or(b.into(), |x| b - s.times_rows(&self.a, x));
        s.input(&self.inverses) * residual
    }

    /// Writes two sweeps on A·x = b, from zero unless it `goes_on` from `x`. They overwrite `spare`.
    pub fn write_smoothing(
        &self,
        s: &mut Builder<T>,
        b: Vector,
        [x, spare]: [Vector; 2],
        goes_on: bool,
    ) {
        let (middle, width) = (
            self.radius * (1.0 + SMOOTHED) / 2.0,
            self.radius * (1.0 - SMOOTHED) / 2.0,
        );
        let [first, second] =
            [1.0, -1.0].map(|sign| 1.0 / (middle + sign * width * (PI / 4.0).cos()));
        let step = self.correction(s, b, goes_on.then_some(x)) * first;
        s.assign(spare, if goes_on { x + step } else { step });
        let step = self.correction(s, b, Some(spare)) * second;
        s.assign(x, spare + step);
    }

    /// Writes so many steps of Chebyshev's iteration on A·x = b, from zero. Gives x.
    pub fn write_polynomial(&self, s: &mut Builder<T>, b: Expr, steps: usize) -> Vector {
        let (b, low) = (s.store(b), self.radius / (2 * steps * steps + 1) as f64);
        let (middle, width) = ((self.radius + low) / 2.0, (self.radius - low) / 2.0);
        let step = self.correction(s, b, None) / middle;
        let (mut x, mut earlier, mut rho) =
            (s.store(step), s.vector_of(b.len, 0.0), width / middle);
        for _ in 1..steps {
            let next = 1.0 / (2.0 * middle / width - rho);
            let step = self.correction(s, b, Some(x)) * (2.0 * next / width);
            s.assign(earlier, x + (x - earlier) * (next * rho) + step);
            (x, earlier, rho) = (earlier, x, next);
        }
        x
    }
}
