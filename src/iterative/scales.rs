//! The sizes of a matrix's rows and columns.
//!
//! Those of a sparse matrix come from its entries, once. Any other operator is asked at each solve,
//! by products with random columns, since what it does may have changed.

use std::ops::Range;

use super::method::Method;
use super::operator::{LinearOperator, Sparse};
use super::vectors::{hypot, reciprocals, weighed, whole_row_norms};
use crate::ranks::Ranks;
use crate::{Device, DeviceMatrix, Error, Result, Scalar};

/// Sizes within this factor of each other count as one size.
pub(super) const EVEN: f64 = 32.0;

/// The products that show whether an operator's rows are of one size.
const FIRST_PROBES: u32 = 4;
/// The products that find the sizes, to about a fifth, if they are not.
const ALL_PROBES: u32 = 16;

/// An operator whose sizes are to be found.
#[derive(Clone, Copy)]
pub(super) struct Probed<'a, T: Scalar> {
    pub device: &'a Device,
    pub a: &'a dyn LinearOperator<T>,
    pub ranks: &'a Ranks,
    /// That of the whole matrix.
    pub shape: (usize, usize),
}

/// The sizes of all rows, or of all columns.
#[derive(Clone)]
pub(super) struct Sizes<T: Scalar> {
    /// A column with these magnitudes.
    pub values: DeviceMatrix<T>,
    /// The sizes' reciprocals, with zero for a size of zero.
    pub inverses: DeviceMatrix<T>,
    /// The least size that is not zero.
    pub least: f64,
    largest: f64,
}

impl<T: Scalar> Sizes<T> {
    async fn new(ranks: &Ranks, values: DeviceMatrix<T>) -> Result<Self> {
        let inverses = reciprocals(&values);
        let (largest, inverse) = (ranks.max_abs(&values), ranks.max_abs(&inverses));
        Ok(Self {
            least: 1.0 / inverse.await?,
            largest: largest.await?,
            values,
            inverses,
        })
    }

    /// Estimates the row sizes of a matrix of `cols` columns, whose product with a column `times` gives.
    async fn probe(
        Probed { device, ranks, .. }: Probed<'_, T>,
        cols: usize,
        times: impl Fn(&DeviceMatrix<T>) -> Result<DeviceMatrix<T>>,
    ) -> Result<Self> {
        // The root of the mean square of the products so far.
        let extend = |mut mean: DeviceMatrix<T>, seeds: Range<u32>| {
            for seed in seeds {
                let (image, share) = (
                    times(&ranks.random(device, cols, seed))?,
                    f64::from(seed + 1),
                );
                let (old, new) = ((1.0 - 1.0 / share).sqrt(), (1.0 / share).sqrt());
                mean = hypot((old, &mean), (new, Some(&image)));
            }
            Ok::<_, Error>(mean)
        };
        let first = extend(times(&ranks.random(device, cols, 0))?, 1..FIRST_PROBES)?;
        match Self::new(ranks, first).await? {
            rough if rough.are_even() => Ok(rough),
            rough => Self::new(ranks, extend(rough.values, FIRST_PROBES..ALL_PROBES)?).await,
        }
    }

    /// Estimates the column sizes of an operator, with its rows times the `weights`.
    pub async fn of_columns(
        probed: Probed<'_, T>,
        weights: Option<&DeviceMatrix<T>>,
    ) -> Result<Self> {
        Self::probe(probed, probed.a.shape().0, |u| {
            adjoint(probed.a, &weighed(weights, u))
        })
        .await
    }

    pub fn spread(&self) -> f64 {
        self.largest / self.least
    }

    /// Sizes that are not finite count as even: the residual will show that fault.
    fn are_even(&self) -> bool {
        !(self.largest.is_finite() && self.spread() > EVEN)
    }

    /// The size that has this `rank` from the largest down, to a factor of two, or else the least.
    async fn ranked(&self, ranks: &Ranks, rank: usize) -> Result<f64> {
        let (mut low, mut high) = (self.least, self.largest);
        while high / low > 2.0 {
            let middle = low.sqrt() * high.sqrt();
            match ranks.count_from(&self.values, middle).await? >= rank {
                true => low = middle,
                false => high = middle,
            }
        }
        Ok(low)
    }

    /// The sizes, with those below `least` raised to about that.
    pub fn raised_to(&self, least: f64) -> Self {
        let values = hypot((1.0, &self.values), (least, None));
        Self {
            inverses: reciprocals(&values),
            values,
            least,
            ..*self
        }
    }
}

pub(super) fn adjoint<T: Scalar>(
    a: &dyn LinearOperator<T>,
    x: &DeviceMatrix<T>,
) -> Result<DeviceMatrix<T>> {
    let message = "LSQR needs an operator that has `apply_adjoint`";
    (a.apply_adjoint(x)).ok_or_else(|| Error::invalid(message))
}

/// How a matrix is scaled.
#[derive(Clone)]
pub(super) struct Scales<T: Scalar> {
    /// The size of its largest row.
    pub largest: f64,
    /// The rows' sizes, unless they are even. In a tall matrix of n columns, the n heaviest rows can settle
    /// x, so lighter rows count as being as heavy as the last of those, unless a column needs them.
    pub rows: Option<Sizes<T>>,
    /// If lighter rows count so, their true sizes, and the size that they count as.
    pub raised: Option<(Sizes<T>, f64)>,
    /// For each column of a tall matrix, the size of the rows that hold it, as a share of the largest.
    /// `None` if heavy rows have a part in every column.
    pub holders: Option<Sizes<T>>,
    /// For LSQR, the columns' sizes, unless they are even and the preconditioner does not scale them.
    pub columns: Option<Sizes<T>>,
    /// For LSQR, the factor by which heavy rows hide the others' share of the gradient, or one.
    pub stiffness: f64,
}

impl<T: Scalar> Scales<T> {
    /// Finds a sparse matrix's scales. With `keeps_columns`, LSQR gets the columns' sizes even if they are even.
    pub async fn of_sparse(
        sparse: &Sparse<T>,
        method: Method,
        keeps_columns: bool,
    ) -> Result<Self> {
        let Sparse { a, adjoint, ranks } = sparse;
        let probed = Probed {
            device: a.local.device(),
            a: sparse,
            ranks,
            shape: a.shape(),
        };
        // In a definite matrix, the diagonal bounds the rest, and is not swayed by other rows' scales.
        let rows = Sizes::new(
            ranks,
            match method {
                Method::Cg => a.local.diagonal().into(),
                _ => whole_row_norms(a),
            },
        );
        let Some(adjoint) = adjoint else {
            return Self::new(probed, rows.await?, None, false).await;
        };
        let (rows, columns) = ranks
            .join(rows, Sizes::new(ranks, whole_row_norms(adjoint)))
            .await?;
        Self::new(probed, rows, Some(columns), keeps_columns).await
    }

    pub async fn of_operator(probed: Probed<'_, T>, method: Method) -> Result<Self> {
        let columns = match method {
            Method::Lsqr => Some(Sizes::of_columns(probed, None).await?),
            _ => None,
        };
        let rows = Sizes::probe(probed, probed.a.shape().1, |x| Ok(probed.a.apply(x))).await?;
        Self::new(probed, rows, columns, false).await
    }

    async fn new(
        probed: Probed<'_, T>,
        mut rows: Sizes<T>,
        columns: Option<Sizes<T>>,
        keeps_columns: bool,
    ) -> Result<Self> {
        let ((m, n), ranks) = (probed.shape, probed.ranks);
        let (mut holders, mut raised) = (None, None);
        if let Some(columns) = columns.as_ref().filter(|_| m > n && !rows.are_even()) {
            let shares = hypot((1.0 / rows.largest, &rows.values), (0.0, None));
            let held = Sizes::of_columns(probed, Some(&shares)).await?;
            let sizes = Sizes::new(ranks, weighed(Some(&columns.inverses), &held.values)).await?;
            holders = Some(sizes).filter(|sizes| sizes.least > 0.0 && EVEN * sizes.least < 1.0);
            let light = holders.as_ref().map(|sizes| sizes.least * rows.largest);
            let ranked = rows.ranked(ranks, n).await?;
            let floor = light
                .filter(|light| EVEN * light < ranked)
                .unwrap_or(ranked);
            (rows, raised) = (rows.raised_to(floor), Some((rows, floor)));
        }
        let (largest, rows) = (rows.largest, Some(rows).filter(|rows| !rows.are_even()));
        let stiffness = match (&rows, &columns) {
            (Some(rows), Some(columns)) => stiffness(probed, rows, columns).await?,
            _ => 1.0,
        };
        Ok(Self {
            largest,
            raised,
            holders: holders.filter(|_| rows.is_some()),
            rows,
            columns: columns.filter(|columns| keeps_columns || !columns.are_even()),
            stiffness,
        })
    }
}

/// About the least condition number that the heavy rows of an operator leave it, however its columns are scaled.
///
/// If k heavy rows have all but 1/s of each of k + 1 columns, then a combination of those cancels there,
/// and leaves only 1/s of their size.
async fn stiffness<T: Scalar>(
    probed: Probed<'_, T>,
    rows: &Sizes<T>,
    columns: &Sizes<T>,
) -> Result<f64> {
    let ranks = probed.ranks;
    let heavy = ranks.count_from(&rows.values, EVEN * rows.least).await?;
    // Weights that cut the heavy rows down, and leave the light ones nearly as they are.
    let knee = EVEN / 4.0 * rows.least;
    let weights = reciprocals(&hypot((1.0 / knee, &rows.values), (1.0, None)));
    let light = Sizes::of_columns(probed, Some(&weights)).await?;
    let ratios = Sizes::new(ranks, weighed(Some(&light.inverses), &columns.values)).await?;
    if ranks.count_from(&ratios.values, EVEN).await? <= heavy {
        // With no rows to spare, a residual is left only if some depend on each other, and those may be the heavy ones.
        let (m, n) = probed.shape;
        return Ok(if m <= n && ratios.largest > EVEN {
            ratios.largest.min(f64::MAX)
        } else {
            1.0
        });
    }
    match ratios.largest.is_finite() {
        true => ratios.ranked(ranks, heavy + 1).await,
        false => Ok(f64::MAX),
    }
}
