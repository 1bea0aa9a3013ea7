//! Reductions of columns that may be spread over ranks. Each starts on the device at its call, and goes to the other
//! ranks when it is awaited.

use num_complex::Complex;

use super::vectors::{count_from, random, wide};
use crate::ranks::Ranks;
use crate::{Device, DeviceMatrix, DeviceScalar, Result, Scalar};

type Wide = Complex<f64>;

impl Ranks {
    fn combined<S: Scalar>(
        &self,
        own: DeviceScalar<S>,
        fold: fn(Wide, Wide) -> Wide,
    ) -> impl Future<Output = Result<Wide>> + Send + use<S> {
        let ranks = self.clone();
        async move { ranks.fold(wide(&own).await?, fold).await }
    }

    pub(super) fn norm<T: Scalar>(
        &self,
        x: &DeviceMatrix<T>,
    ) -> impl Future<Output = Result<f64>> + Send + use<T> {
        let norm = self.combined(x.norm(), |x, y| x.re.hypot(y.re).into());
        async { Ok(norm.await?.re) }
    }

    pub(super) fn max_abs<T: Scalar>(
        &self,
        x: &DeviceMatrix<T>,
    ) -> impl Future<Output = Result<f64>> + Send + use<T> {
        let most = self.combined(x.max_abs(), |x, y| {
            if x.re.is_nan() || x.re >= y.re { x } else { y }
        });
        async { Ok(most.await?.re) }
    }

    pub(super) fn sum<T: Scalar>(
        &self,
        own: DeviceScalar<T>,
    ) -> impl Future<Output = Result<Wide>> + Send + use<T> {
        self.combined(own, |x, y| x + y)
    }

    /// How many elements of a column have at least this magnitude.
    pub(super) async fn count_from<T: Scalar>(
        &self,
        x: &DeviceMatrix<T>,
        least: f64,
    ) -> Result<usize> {
        Ok(self.totals((count_from(x, least).await?, 0)).await?.0)
    }

    /// This rank's part of a [`random`] column.
    pub(super) fn random<T: Scalar>(
        &self,
        device: &Device,
        n: usize,
        seed: u32,
    ) -> DeviceMatrix<T> {
        random(
            device,
            n,
            seed.wrapping_add((self.rank() as u32).wrapping_mul(64)),
        )
    }
}
