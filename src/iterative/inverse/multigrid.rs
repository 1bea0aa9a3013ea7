//! Algebraic multigrid: its levels, and a V-cycle over them.

use std::sync::Arc;

use super::boundary::Transfer;
use super::coarsening::Coarsening;
use super::relaxation::Relaxation;
use super::tentative::Space;
use crate::base::scalar::narrow;
use crate::ir::script::{Expr, Vector};
use crate::iterative::progress::{Level, Reporter};
use crate::iterative::vectors::{hypot, real, reciprocals, roots};
use crate::ranks::Ranks;
use crate::sparse::Structure;
use crate::sparse::distributed::{Numbering::Own, RowBlock, upload};
use crate::sparse::script::Builder;
use crate::{
    DeviceMatrix, Error, ErrorKind, Lu, Result, Scalar, SelfAdjointEigen, Side, SparseMatrix,
};

/// The greatest order that is inverted.
const BOTTOM: usize = 256;
const MOST_LEVELS: usize = 20;
/// A coarse level is gathered onto every rank if it has no more entries than this, or no more unknowns for each rank
/// than that.
const GATHERED_ENTRIES: usize = 1 << 17;
const GATHERED_SHARE: usize = 32;
/// The most unknowns in a node, and the most near-null-space vectors.
const MOST_MODES: usize = 32;

/// A level that has a coarser one.
struct Fine<T: Scalar> {
    relaxation: Relaxation<T>,
    coarsening: Arc<Coarsening<T>>,
    transfer: Transfer<T>,
}

enum Bottom<T: Scalar> {
    Inverse(SparseMatrix<T>),
    /// A large level that has no strong entries left, or too few.
    Relaxed(Relaxation<T>),
}

pub(in crate::iterative) struct Multigrid<T: Scalar> {
    levels: Vec<Fine<T>>,
    bottom: Bottom<T>,
    gathering: Option<Gathering<T>>,
}

/// The step from a level that is spread over ranks to the same level on each of them.
struct Gathering<T: Scalar> {
    depth: usize,
    /// The matrix that picks this rank's part of a whole vector, and its transpose.
    picks: SparseMatrix<T>,
    places: SparseMatrix<T>,
}

async fn check<T: Scalar>(a: &SparseMatrix<T>, Space { block, modes }: &Space<T>) -> Result<()> {
    let n = a.nrows();
    if !(1..=MOST_MODES).contains(block) || !n.is_multiple_of(*block) {
        let message = format!(
            "multigrid's block must be from 1 to {MOST_MODES} and divide the order, {n}, but is {block}"
        );
        return Err(Error::invalid(message));
    }
    let Some(modes) = modes else { return Ok(()) };
    // This gives the cause of a matrix that has failed, or is elsewhere.
    let size = real(&(modes.norm() + a.values().block(0, 0, 0, 1).norm())).await?;
    let (kind, message) = match modes.shape() {
        (rows, cols) if rows != n || !(1..=MOST_MODES).contains(&cols) => (
            ErrorKind::Shape,
            format!(
                "multigrid's modes must be from 1 to {MOST_MODES} columns of {n} rows, but are {rows}×{cols}"
            ),
        ),
        _ if !size.is_finite() => (
            ErrorKind::NotFinite,
            "multigrid's modes hold a NaN or an infinity".into(),
        ),
        _ => return Ok(()),
    };
    Err(Error::new(kind, message))
}

/// The part of itself by which a small matrix's diagonal grows, so that the matrix may be singular.
fn growth<T: Scalar>() -> f64 {
    if T::DTYPE.is_double() { 1e-10 } else { 1e-4 }
}

/// The inverse of a small matrix.
async fn invert<T: Scalar>(a: &SparseMatrix<T>) -> Result<DeviceMatrix<T>> {
    let (dense, diagonal) = (a.to_dense(), DeviceMatrix::from(a.diagonal()));
    let padding = (a.padded_diagonal() - &diagonal).into_inner();
    let mut shift = growth::<T>();
    loop {
        let shifted =
            &dense + DeviceMatrix::from_diagonal(&padding + &diagonal * narrow::<T>(shift));
        match Lu::compute(shifted).inverse().await {
            Err(error) if matches!(error.kind(), ErrorKind::Singular { .. }) && shift < 1.0 => {
                shift *= 100.0
            }
            inverse => return inverse,
        }
    }
}

/// The same for a self-adjoint one, with the moduli of its eigenvalues once its diagonal is scaled to ones.
async fn invert_positively<T: Scalar>(a: &SparseMatrix<T>) -> Result<DeviceMatrix<T>> {
    let diagonal = a.padded_diagonal();
    let scales = DeviceMatrix::from_diagonal(reciprocals(&roots(&diagonal))).into_inner();
    let padded = a.to_dense() + DeviceMatrix::from_diagonal(diagonal - a.diagonal());
    let eigen = SelfAdjointEigen::compute((&scales * padded).into_inner() * &scales, Side::Lower);
    let sizes = hypot(
        (1.0, &eigen.values().cast::<T>().into()),
        (growth::<T>(), None),
    );
    let half = (scales * eigen.vectors()).into_inner()
        * DeviceMatrix::from_diagonal(reciprocals(&roots(&sizes)));
    (&half * half.adjoint()).await
}

impl<T: Scalar> Multigrid<T> {
    /// Makes the levels of `a`, with nodes of so many unknowns. An `earlier` multigrid is of the same pattern. One that
    /// `is_positive` has a positive definite cycle for any self-adjoint matrix.
    pub async fn new(
        (mut ranks, mut a): (Ranks, RowBlock<T>),
        (block, modes): (usize, Option<DeviceMatrix<T>>),
        is_positive: bool,
        earlier: Option<&Self>,
        reporter: &Reporter<Level>,
    ) -> Result<Self> {
        let (mut space, mut levels) = (Space { block, modes }, Vec::new());
        let mut gathering = None;
        check(&a.local, &space).await?;
        let bottom = loop {
            let (unknowns, entries) = (a.shape().0, ranks.totals((a.nnz(), 0)).await?.0);
            reporter.push(Level { unknowns, entries });
            let is_small = entries <= GATHERED_ENTRIES || unknowns <= GATHERED_SHARE * ranks.size();
            if let Some((remote, session)) = a
                .spread(&ranks)
                .filter(|_| unknowns <= BOTTOM || is_small && !levels.is_empty())
            {
                let (own, all) = (remote.rows.own(), 0..remote.rows.total());
                let picks = upload(
                    session.device(),
                    [Own(&own), Own(&all)],
                    &Vec::from_iter(own.clone().map(|i| (i, i, T::ONE))),
                )
                .await?;
                let places = picks.transposed();
                space.modes = space
                    .modes
                    .map(|modes| session.all_reduce(&places * modes).into_inner());
                gathering = Some(Gathering {
                    depth: levels.len(),
                    picks,
                    places,
                });
                (a, ranks) = (a.gathered(&ranks).await?.into(), Ranks::default());
            }
            if unknowns <= BOTTOM {
                let a = a.local;
                let inverse = if is_positive {
                    invert_positively(&a).await?
                } else {
                    invert(&a).await?
                };
                let n = a.nrows();
                let pattern = Structure::blocks(a.device(), (n, n), (n.max(1), n), None).await?;
                break Bottom::Inverse(SparseMatrix::sampled(pattern, &inverse));
            }
            let (relaxation, couplings) =
                Relaxation::new(&ranks, a, "multigrid", is_positive).await?;
            let coarsening = match earlier {
                Some(earlier) => earlier
                    .levels
                    .get(levels.len())
                    .map(|level| Arc::clone(&level.coarsening)),
                None if levels.len() + 1 == MOST_LEVELS => None,
                None => Coarsening::new(&ranks, &relaxation.a, &couplings, &space)
                    .await?
                    .map(|(coarsening, next)| {
                        space = next;
                        Arc::new(coarsening)
                    }),
            };
            let Some(coarsening) = coarsening else {
                break Bottom::Relaxed(relaxation);
            };
            let transfer;
            (transfer, a) = coarsening.evaluate(&ranks, &relaxation, &couplings).await?;
            levels.push(Fine {
                relaxation,
                coarsening,
                transfer,
            });
        };
        Ok(Self {
            levels,
            bottom,
            gathering,
        })
    }

    /// Writes a V-cycle on A·x = b, from zero. Gives x.
    pub fn write(&self, s: &mut Builder<T>, b: Expr) -> Vector {
        self.write_from(s, 0, b)
    }

    fn write_from(&self, s: &mut Builder<T>, depth: usize, b: Expr) -> Vector {
        let Some(gathering) = self
            .gathering
            .as_ref()
            .filter(|gathering| gathering.depth == depth)
        else {
            return self.write_level(s, depth, b);
        };
        let whole = s.times(&gathering.places, b);
        let whole = s.store(whole);
        let whole = s.add_up(whole);
        let x = self.write_level(s, depth, whole.into());
        let own = s.times(&gathering.picks, x);
        s.store(own)
    }

    fn write_level(&self, s: &mut Builder<T>, depth: usize, b: Expr) -> Vector {
        let Some(Fine {
            relaxation,
            transfer,
            ..
        }) = self.levels.get(depth)
        else {
            return match &self.bottom {
                Bottom::Relaxed(relaxation) => relaxation.write_polynomial(s, b, 4),
                Bottom::Inverse(inverse) => {
                    let x = s.times(inverse, b);
                    s.store(x)
                }
            };
        };
        let b = s.store(b);
        let [x, spare] = [(); 2].map(|()| s.vector(b.len));
        relaxation.write_smoothing(s, b, [x, spare], false);
        let image = s.times_rows(&relaxation.a, x);
        s.assign(spare, b - image);
        let restricted = s.times_rows(&transfer.restriction, spare);
        let coarse = self.write_from(s, depth + 1, restricted);
        let correction = s.times_rows(&transfer.prolongation, coarse);
        s.assign(x, x + correction);
        relaxation.write_smoothing(s, b, [x, spare], true);
        x
    }
}
