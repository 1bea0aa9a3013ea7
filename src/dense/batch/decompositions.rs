//! The decompositions of each item of a batch.

use std::fmt;

use super::device_batch::Batch;
use super::forward::for_each_item;
use super::operators::BatchOperand;
use crate::dense::matrix::device_matrix::{Items, Statuses};
use crate::dense::matrix::operation::merge;
use crate::{Llt, Lu, Op, Qr, Scalar, SelfAdjointEigen, Side, Svd, Triangular};

/// The [`Llt`] of each item of a [`Batch`].
///
/// Each method does what its namesake of `Llt` does, but a numerical failure is an item's own.
///
/// # Examples
///
/// ```
/// use linflow::{Batch, BatchLlt, Device, Side};
///
/// # futures::executor::block_on(async {
/// let device = Device::cpu();
/// let a = Batch::from_slice(&device, 2, 1, 1, &[4.0_f64, 9.0]);
/// assert_eq!(BatchLlt::compute(&a, Side::Lower).l().to_host().await?.as_slice(), [2.0, 3.0]);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone, Debug)]
pub struct BatchLlt<T: Scalar>(Llt<T>);

impl<T: Scalar> BatchLlt<T> {
    /// Starts the factorizations, as [`Llt::compute`] does.
    #[track_caller]
    pub fn compute(a: impl Into<Batch<T>>, side: Side) -> Op<Self> {
        Llt::compute(a.into().0, side).wrap(Self)
    }

    /// Starts the factorizations, as [`Llt::compute_lenient`] does.
    #[track_caller]
    pub fn compute_lenient(a: impl Into<Batch<T>>, side: Side) -> Op<Self> {
        Llt::compute_lenient(a.into().0, side).wrap(Self)
    }

    for_each_item! {
        Llt, |llt| llt.0;
        solve[b]() -> Op<Batch<T>>;
        inverse() -> Op<Batch<T>>;
        l() -> Op<Batch<T>>;
        u() -> Op<Batch<T>>;
        log_determinant() -> Op<Batch<T::Real>>;
        rcond() -> Op<Batch<T::Real>>;
    }

    /// As [`Batch::succeeded`], for each factorization.
    #[track_caller]
    pub fn succeeded(&self) -> Op<Batch<T::Real>> {
        Batch(self.0.0.packed.clone()).succeeded()
    }
}

/// The [`Lu`] of each item of a [`Batch`].
///
/// Each method does what its namesake of `Lu` does, but a numerical failure is an item's own.
///
/// # Examples
///
/// ```
/// use linflow::{Batch, BatchLu, Device};
///
/// # futures::executor::block_on(async {
/// let device = Device::cpu();
/// let a = Batch::from_fn(&device, 3, 2, 2, |k, i, j| if i == j { 0.0 } else { 1.0 + k as f64 });
/// let b = Batch::from_fn(&device, 3, 2, 1, |_, i, _| [2.0, 6.0][i]);
/// assert_eq!(BatchLu::compute(&a).solve(&b).to_host().await?.get(1)?, [3.0, 1.0]);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct BatchLu<T: Scalar> {
    lu: Lu<T>,
    /// The statuses of the matrices that were factored.
    earlier: Option<Statuses>,
}

impl<T: Scalar> BatchLu<T> {
    /// Starts the factorizations, as [`Lu::compute`] does.
    #[track_caller]
    pub fn compute(a: impl Into<Batch<T>>) -> Op<Self> {
        let a = a.into();
        let earlier = a.statuses().cloned();
        Lu::compute(a.0).wrap(|lu| Self { lu, earlier })
    }

    /// Starts the factorizations, as [`Lu::compute_lenient`] does.
    #[track_caller]
    pub fn compute_lenient(a: impl Into<Batch<T>>) -> Op<Self> {
        let a = a.into();
        let earlier = a.statuses().cloned();
        Lu::compute_lenient(a.0).wrap(|lu| Self { lu, earlier })
    }

    for_each_item! {
        Lu, |lu| lu.lu;
        solve[b]() -> Op<Batch<T>>;
        solve_transpose[b]() -> Op<Batch<T>>;
        solve_adjoint[b]() -> Op<Batch<T>>;
        inverse() -> Op<Batch<T>>;
    }

    for_each_item! {
        Lu, |lu| lu.even_if_singular();
        determinant() -> Op<Batch<T>>;
        log_abs_determinant() -> Op<Batch<T::Real>>;
        rcond() -> Op<Batch<T::Real>>;
        l() -> Op<Batch<T>>;
        u() -> Op<Batch<T>>;
        p() -> Op<Batch<T>>;
    }

    /// As [`Batch::succeeded`], for each factorization.
    #[track_caller]
    pub fn succeeded(&self) -> Op<Batch<T::Real>> {
        Batch(self.lu.0.packed.clone()).succeeded()
    }

    /// The factors, with statuses in which a singular item has not failed.
    #[track_caller]
    fn even_if_singular(&self) -> Lu<T> {
        let mut lu = self.lu.clone();
        let factors = &mut lu.0.packed;
        if let Some(all) = factors
            .items
            .as_ref()
            .and_then(|items| items.statuses.as_ref())
        {
            let (count, kept) = (
                factors.count(),
                Statuses::unwritten(factors.device(), factors.count()),
            );
            merge(self.earlier.as_ref(), all, &kept, true);
            factors.items = Some(
                Items {
                    count,
                    statuses: Some(kept),
                }
                .into(),
            );
        }
        lu
    }
}

impl<T: Scalar> fmt::Debug for BatchLu<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BatchLu").field(&self.lu).finish()
    }
}

/// The [`Qr`] of each item of a [`Batch`].
///
/// Each method does what its namesake of `Qr` does, but a numerical failure is an item's own.
///
/// # Examples
///
/// ```
/// use linflow::{Batch, BatchQr, Device};
///
/// # futures::executor::block_on(async {
/// let device = Device::cpu();
/// // The constant that fits three values best is their mean.
/// let a = Batch::from_fn(&device, 2, 3, 1, |_, _, _| 1.0_f64);
/// let b = Batch::from_slice(&device, 2, 3, 1, &[1.0, 2.0, 3.0, 0.0, 0.0, 9.0]);
/// let x = BatchQr::compute(&a).solve(&b).to_host().await?;
/// assert!((x.get(1)?[0] - 3.0).abs() < 1e-14);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone, Debug)]
pub struct BatchQr<T: Scalar>(Qr<T>);

impl<T: Scalar> BatchQr<T> {
    /// Starts the factorizations, as [`Qr::compute`] does.
    #[track_caller]
    pub fn compute(a: impl Into<Batch<T>>) -> Op<Self> {
        Qr::compute(a.into().0).wrap(Self)
    }

    for_each_item! {
        Qr, |qr| qr.0;
        solve[b]() -> Op<Batch<T>>;
        q() -> Op<Batch<T>>;
        full_q() -> Op<Batch<T>>;
        r() -> Op<Batch<T>>;
    }
}

/// The [`Svd`] of each item of a [`Batch`].
///
/// Each method does what its namesake of `Svd` does, but a numerical failure is an item's own.
///
/// # Examples
///
/// ```
/// use linflow::{Batch, BatchSvd, Device};
///
/// # futures::executor::block_on(async {
/// let device = Device::cpu();
/// let a = Batch::from_slice(&device, 2, 2, 1, &[3.0_f64, 4.0, 5.0, 12.0]);
/// let values = BatchSvd::compute(&a).values().to_host().await?;
/// assert!((values.get(1)?[0] - 13.0).abs() < 1e-13);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone, Debug)]
pub struct BatchSvd<T: Scalar> {
    svd: Svd<T>,
    values: Batch<T::Real>,
    vectors: [Batch<T>; 2],
}

impl<T: Scalar> BatchSvd<T> {
    /// Starts the thin decompositions, as [`Svd::compute`] does.
    #[track_caller]
    pub fn compute(a: impl Into<Batch<T>>) -> Op<Self> {
        Svd::compute(a.into().0).wrap(Self::new)
    }

    /// Starts the decompositions with square U and V.
    #[track_caller]
    pub fn compute_full(a: impl Into<Batch<T>>) -> Op<Self> {
        Svd::compute_full(a.into().0).wrap(Self::new)
    }

    /// Starts finding only the singular values.
    #[track_caller]
    pub fn compute_values(a: impl Into<Batch<T>>) -> Op<Batch<T::Real>> {
        Svd::compute_values(a.into().0).wrap(Batch)
    }

    fn new(svd: Svd<T>) -> Self {
        Self {
            values: Batch(svd.values().clone()),
            vectors: [svd.u(), svd.v()].map(|vectors| Batch(vectors.clone())),
            svd,
        }
    }

    /// The singular values, as a column for each item, from the largest to the smallest.
    pub fn values(&self) -> &Batch<T::Real> {
        &self.values
    }

    /// The left singular vectors.
    pub fn u(&self) -> &Batch<T> {
        &self.vectors[0]
    }

    /// The right singular vectors.
    pub fn v(&self) -> &Batch<T> {
        &self.vectors[1]
    }

    for_each_item! {
        Svd, |svd| svd.svd;
        solve[b]() -> Op<Batch<T>>;
        solve_truncated[b](rank: usize) -> Op<Batch<T>>;
        solve_tikhonov[b](lambda: T::Real) -> Op<Batch<T>>;
    }

    /// Starts counting each item's singular values above the [threshold](Self::with_threshold), into a batch of 1×1
    /// items.
    #[track_caller]
    pub fn rank(&self) -> Op<Batch<T::Real>> {
        self.svd.ranks().into_op().wrap(Batch)
    }

    /// The same decompositions, with another [threshold](Svd::with_threshold) for the solves.
    #[must_use]
    pub fn with_threshold(&self, threshold: T::Real) -> Self {
        Self::new(self.svd.with_threshold(threshold))
    }
}

/// The [`SelfAdjointEigen`] of each item of a [`Batch`].
///
/// Each method does what its namesake of `SelfAdjointEigen` does, but a numerical failure is an
/// item's own.
///
/// # Examples
///
/// ```
/// use linflow::{Batch, BatchEigen, Device, Side};
///
/// # futures::executor::block_on(async {
/// let device = Device::cpu();
/// // The eigenvalues of item k are k − 1 and k + 1.
/// let a = Batch::from_fn(&device, 5, 2, 2, |k, i, j| if i == j { k as f64 } else { 1.0 });
/// let values = BatchEigen::compute(&a, Side::Lower).values().to_host().await?;
/// assert!((values.get(4)?[0] - 3.0).abs() < 1e-13);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone, Debug)]
pub struct BatchEigen<T: Scalar> {
    values: Batch<T::Real>,
    vectors: Batch<T>,
}

impl<T: Scalar> BatchEigen<T> {
    /// Starts the decompositions, as [`SelfAdjointEigen::compute`] does.
    #[track_caller]
    pub fn compute(a: impl Into<Batch<T>>, side: Side) -> Op<Self> {
        SelfAdjointEigen::compute(a.into().0, side).wrap(|eigen| Self {
            values: Batch(eigen.values().clone()),
            vectors: Batch(eigen.vectors().clone()),
        })
    }

    /// Starts finding only the eigenvalues.
    #[track_caller]
    pub fn compute_values(a: impl Into<Batch<T>>, side: Side) -> Op<Batch<T::Real>> {
        SelfAdjointEigen::compute_values(a.into().0, side).wrap(Batch)
    }

    /// The eigenvalues, as a column for each item, from the smallest to the largest.
    pub fn values(&self) -> &Batch<T::Real> {
        &self.values
    }

    /// The orthonormal eigenvectors, as the columns of each item.
    pub fn vectors(&self) -> &Batch<T> {
        &self.vectors
    }
}

macro_rules! shared {
    ($($factors:ident)*) => {$(
        impl<T: Scalar> $factors<T> {
            /// As [`solve`](Self::solve), for each item of a [`Batch`] of right-hand sides.
            #[track_caller]
            pub fn solve_batch(&self, b: impl Into<Batch<T>>) -> Op<Batch<T>> {
                self.solve(b.into().0).wrap(Batch)
            }
        }
    )*};
}

shared!(Llt Lu Qr Svd Triangular);
