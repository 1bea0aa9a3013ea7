//! Incomplete factorizations.
//!
//! The incomplete LU factors of a self-adjoint matrix are L and D·Lᴴ, so Cholesky's is the same elimination, with a
//! test of the pivots' signs.

use std::sync::Arc;

use futures::future::try_join3;

use crate::base::scalar::{modulus, narrow};
use crate::ir::script::{BEGIN, Expr, Sweep, Vector};
use crate::iterative::progress::{Level, Reporter};
use crate::iterative::vectors::{check_finite, count_from, real};
use crate::sparse::script::Builder;
use crate::sparse::{Analysis, Schedule, Structure, Substitution, on_host};
use crate::{DeviceMatrix, Error, ErrorKind, Result, Scalar, SparseMatrix};

/// After a breakdown, the diagonal grows by this share of itself, which then doubles so many times.
const FIRST_SHIFT: f64 = 1e-3;
const DOUBLINGS: i32 = 24;

pub(in crate::iterative) struct Incomplete<T: Scalar> {
    /// The pattern of both factors, and the order of its elimination.
    structure: Arc<Structure>,
    schedule: Schedule,
    analyses: [Analysis<T>; 2],
    /// L, whose diagonal is ones, and U.
    factors: [Substitution<T>; 2],
}

async fn analyse<T: Scalar>(
    structure: &Arc<Structure>,
    fill: usize,
) -> Result<(Arc<Structure>, Schedule, [Analysis<T>; 2])> {
    let mut structure = structure.with_diagonal().await?;
    if fill > 0 {
        let pattern = structure.host().await?;
        let pattern = on_host(usize::MAX, move || pattern.with_fill(fill)).await?;
        structure = Structure::new(structure.device(), Arc::new(pattern), None);
    }
    let [lower, upper] = [false, true].map(|is_upper| Analysis::new(&structure, is_upper));
    let (schedule, lower, upper) =
        try_join3(Schedule::new(&structure, false), lower, upper).await?;
    Ok((structure, schedule, [lower, upper]))
}

impl<T: Scalar> Incomplete<T> {
    /// Factors `a`. An `earlier` factorization is of the same pattern and fill.
    pub async fn new(
        a: &SparseMatrix<T>,
        (fill, is_definite): (usize, bool),
        earlier: Option<&Self>,
        reporter: &Reporter<Level>,
    ) -> Result<Self> {
        let (structure, schedule, analyses) = match earlier {
            Some(earlier) => (
                Arc::clone(&earlier.structure),
                earlier.schedule.clone(),
                earlier.analyses.clone(),
            ),
            None => analyse(&a.structure, fill).await?,
        };
        let (a, n) = (a.on(&structure), a.nrows());
        reporter.push(Level {
            unknowns: n,
            entries: a.nnz(),
        });
        let mut shifts = (0..=DOUBLINGS)
            .map(|k| FIRST_SHIFT * 2_f64.powi(k))
            .filter(|_| is_definite);
        let mut shifted = a.clone();
        loop {
            let (factors, inverses) = eliminate(&shifted, &schedule, is_definite);
            let (sound, size) = (
                count_from(&inverses, f64::from_bits(1)),
                factors.values().norm(),
            );
            if sound.await? == n && real(&size).await?.is_finite() {
                let lower = Substitution::new(&analyses[0], &factors, None).await?;
                let upper = Substitution::new(&analyses[1], &factors, Some(inverses)).await?;
                return Ok(Self {
                    structure,
                    schedule,
                    analyses,
                    factors: [lower, upper],
                });
            }
            check_finite(a.values(), "the matrix").await?;
            let Some(shift) = shifts.next() else {
                return Err(breakdown(inverses.to_host().await?.as_slice(), is_definite));
            };
            let added = DeviceMatrix::from(a.diagonal() * narrow::<T>(shift));
            shifted = a.rescaled([None, None, Some(&added)]);
        }
    }

    pub fn write(&self, s: &mut Builder<T>, b: Expr) -> Vector {
        let x = s.vector_of(self.structure.shape().0 as u32, b);
        self.factors.iter().for_each(|factor| factor.write(s, x));
        x
    }
}

/// Starts the elimination, and gives the factors and the pivots' reciprocals.
fn eliminate<T: Scalar>(
    a: &SparseMatrix<T>,
    lower: &Schedule,
    is_definite: bool,
) -> (SparseMatrix<T>, DeviceMatrix<T>) {
    let mut s = Builder::new(a.device());
    let (values, inverses) = (s.own(a.values().clone()), s.vector(a.nrows() as u32));
    let matrix = s.pattern(a, values);
    let triangle = s.triangle(matrix, lower);
    s.sweep(Sweep::Eliminate {
        triangle,
        is_definite,
        inverses,
    });
    let run = s.finish(0, 1);
    run.submit(BEGIN);
    (a.with_sorted_values(run.get(values)), run.get(inverses))
}

fn breakdown<T: Scalar>(inverses: &[T], is_definite: bool) -> Error {
    let pivot = inverses
        .iter()
        .position(|&x| x == T::ZERO || !modulus(x).is_finite());
    let (kind, message) = match pivot {
        Some(pivot) if is_definite => (
            ErrorKind::NotPositiveDefinite { pivot },
            format!(
                "IC breaks down in row {pivot} however it is shifted, so the matrix is not definite; use ILU, or MINRES with Jacobi"
            ),
        ),
        Some(pivot) => (
            ErrorKind::Singular { pivot },
            format!(
                "ILU has a zero pivot in row {pivot}, and does not exchange rows; use `SparseLu`"
            ),
        ),
        None => (
            ErrorKind::NotFinite,
            "the incomplete factors overflow; use `SparseLu`".into(),
        ),
    };
    Error::new(kind, message)
}
