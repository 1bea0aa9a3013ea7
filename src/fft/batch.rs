//! The transforms of each item of a batch.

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
}
