//! The transforms of each item of a batch, and of a batch as a volume.

use num_complex::Complex;

use crate::{Batch, DeviceMatrix, Op, Scalar};

/// Starts a transform of each row.
#[track_caller]
fn by_rows<T: Scalar>(
    batch: &Batch<T>,
    transform: fn(&DeviceMatrix<T>) -> Op<DeviceMatrix<T>>,
) -> Op<Batch<T>> {
    batch
        .transpose()
        .by_columns(transform)
        .wrap(|rows| rows.transpose().into())
}

impl<R: Scalar> Batch<Complex<R>>
where
    Complex<R>: Scalar,
{
    /// As [`DeviceMatrix::fft`], for each item.
    #[track_caller]
    pub fn fft(&self) -> Op<Self> {
        self.by_columns(DeviceMatrix::fft)
    }

    /// As [`DeviceMatrix::ifft`], for each item.
    #[track_caller]
    pub fn ifft(&self) -> Op<Self> {
        self.by_columns(DeviceMatrix::ifft)
    }

    /// As [`DeviceMatrix::fft2`], for each item.
    #[track_caller]
    pub fn fft2(&self) -> Op<Self> {
        by_rows(&self.fft(), DeviceMatrix::fft)
    }

    /// As [`DeviceMatrix::ifft2`], for each item.
    #[track_caller]
    pub fn ifft2(&self) -> Op<Self> {
        by_rows(self, DeviceMatrix::ifft).ifft()
    }

    /// Starts the three-dimensional Fourier transform of the volume whose slices are the items: that of each item, and
    /// then along the batch. A failed item makes all of the result NaN.
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Batch, Complex, Device};
    ///
    /// # futures::executor::block_on(async {
    /// let volume = Batch::filled(&Device::cpu(), 4, 2, 3, Complex::new(1.0_f64, 0.0));
    /// assert_eq!(volume.fft3().to_host().await?.get(0)?[0], Complex::new(24.0, 0.0));
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn fft3(&self) -> Op<Self> {
        self.fft2().across_items(DeviceMatrix::fft)
    }

    /// Starts the inverse of [`fft3`](Self::fft3).
    #[track_caller]
    pub fn ifft3(&self) -> Op<Self> {
        self.across_items(DeviceMatrix::ifft).ifft2()
    }

    /// Starts the inverse of [`rfft3`](Batch::rfft3), which gives real items of so many `rows`.
    #[track_caller]
    pub fn irfft3(&self, rows: usize) -> Op<Batch<R>> {
        self.across_items(DeviceMatrix::ifft).irfft2(rows)
    }

    /// As [`DeviceMatrix::irfft`], for each item.
    #[track_caller]
    pub fn irfft(&self, rows: usize) -> Op<Batch<R>> {
        self.by_columns(|spectra| spectra.irfft(rows))
    }

    /// As [`DeviceMatrix::irfft2`], for each item.
    #[track_caller]
    pub fn irfft2(&self, rows: usize) -> Op<Batch<R>> {
        by_rows(self, DeviceMatrix::ifft).irfft(rows)
    }
}

impl<R: Scalar> Batch<R>
where
    Complex<R>: Scalar,
{
    /// As [`DeviceMatrix::rfft`], for each item.
    #[track_caller]
    pub fn rfft(&self) -> Op<Batch<Complex<R>>> {
        self.by_columns(DeviceMatrix::rfft)
    }

    /// As [`DeviceMatrix::rfft2`], for each item.
    #[track_caller]
    pub fn rfft2(&self) -> Op<Batch<Complex<R>>> {
        by_rows(&self.rfft(), DeviceMatrix::fft)
    }

    /// As [`fft3`](Batch::fft3), for a real volume. It keeps the first `nrows / 2 + 1` rows of each item.
    #[track_caller]
    pub fn rfft3(&self) -> Op<Batch<Complex<R>>> {
        self.rfft2().across_items(DeviceMatrix::fft)
    }
}
