//! Discrete Fourier transforms: validation, once for all back ends.

mod batch;

use num_complex::Complex;

use crate::base::error::counted;
use crate::dense::Operation;
use crate::ir::{Fourier, Opcode, half};
use crate::{DeviceMatrix, Op, Scalar};

/// Fourier transforms, for `R` either `f32` or `f64`.
///
/// They take any length and any view, and leave the matrix as it is. A forward transform is the sum
/// Xₖ = Σ xⱼ·exp(−2πi·jk/n), and an inverse divides by n, so it gives the signal back. An empty
/// matrix has an empty transform.
///
/// On a GPU, large transforms and those whose length has a large prime factor use cuFFT. Their
/// futures fail with [`Unavailable`](crate::ErrorKind::Unavailable) if it is not installed.
impl<R: Scalar> DeviceMatrix<Complex<R>>
where
    Complex<R>: Scalar,
{
    /// Starts the Fourier transform of each column. For that of each row, use the
    /// [`transpose`](Self::transpose).
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Complex, Device, DeviceMatrix};
    ///
    /// # futures::executor::block_on(async {
    /// let x = DeviceMatrix::filled(&Device::cpu(), 4, 1, Complex::new(1.0_f32, 2.0));
    /// let spectrum = x.fft();
    /// assert_eq!(spectrum.to_host().await?[(0, 0)], Complex::new(4.0, 8.0));
    /// assert_eq!(spectrum.ifft().to_host().await?, x.to_host().await?);
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn fft(&self) -> Op<Self> {
        start::<R, _>(self, Fourier::Forward, false).produce(self.shape())
    }

    /// Starts the inverse of [`fft`](Self::fft).
    #[track_caller]
    pub fn ifft(&self) -> Op<Self> {
        start::<R, _>(self, Fourier::Inverse, false).produce(self.shape())
    }

    /// Starts the two-dimensional Fourier transform: that of each column, and then of each row.
    #[track_caller]
    pub fn fft2(&self) -> Op<Self> {
        start::<R, _>(self, Fourier::Forward, true).produce(self.shape())
    }

    /// Starts the inverse of [`fft2`](Self::fft2).
    #[track_caller]
    pub fn ifft2(&self) -> Op<Self> {
        start::<R, _>(self, Fourier::Inverse, true).produce(self.shape())
    }

    /// Starts the inverse of [`rfft`](DeviceMatrix::rfft), which gives real columns of so many
    /// `rows`. The spectrum alone does not tell an even length from the next odd one.
    ///
    /// The imaginary part of the first term is ignored, and for an even length that of the last. In
    /// the spectrum of a real column they are zero.
    ///
    /// # Errors
    ///
    /// The future fails unless the matrix has `rows / 2 + 1` rows, or both numbers are zero.
    #[track_caller]
    pub fn irfft(&self, rows: usize) -> Op<DeviceMatrix<R>> {
        self.inverse_real(rows, false)
    }

    /// Starts the inverse of [`rfft2`](DeviceMatrix::rfft2), which gives a real matrix of so many
    /// `rows`. It is the [`ifft`](Self::ifft) of each row, and then [`irfft`](Self::irfft).
    ///
    /// # Errors
    ///
    /// As for [`irfft`](Self::irfft).
    #[track_caller]
    pub fn irfft2(&self, rows: usize) -> Op<DeviceMatrix<R>> {
        self.inverse_real(rows, true)
    }

    #[track_caller]
    fn inverse_real(&self, rows: usize, plane: bool) -> Op<DeviceMatrix<R>> {
        let (found, wanted) = (self.nrows(), half(rows));
        start::<R, _>(self, Fourier::InverseReal, plane)
            .require(found == wanted, || {
                format!(
                    "an inverse real transform to {} needs a spectrum of {}, but this has {found}",
                    counted(rows, "row"),
                    counted(wanted, "row")
                )
            })
            .produce((rows, self.ncols()))
    }
}

/// Fourier transforms of a real matrix, for `R` either `f32` or `f64`. They follow the rules of the
/// [complex ones](DeviceMatrix::fft).
impl<R: Scalar> DeviceMatrix<R>
where
    Complex<R>: Scalar,
{
    /// Starts the Fourier transform of each column, and keeps its first `nrows / 2 + 1` terms. The
    /// others are their conjugates. For all of them, [`cast`](Self::cast) the matrix and use
    /// [`fft`](DeviceMatrix::fft).
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Complex, Device, DeviceMatrix};
    ///
    /// # futures::executor::block_on(async {
    /// let x = DeviceMatrix::from_slice(&Device::cpu(), 4, 1, &[2.0_f64, -1.0, 0.0, 5.0]);
    /// let spectrum = x.rfft();
    /// assert_eq!(spectrum.shape(), (3, 1));
    /// assert_eq!(spectrum.to_host().await?[(1, 0)], Complex::new(2.0, 6.0));
    /// assert_eq!(spectrum.irfft(4).to_host().await?, x.to_host().await?);
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn rfft(&self) -> Op<DeviceMatrix<Complex<R>>> {
        start::<R, _>(self, Fourier::Real, false).produce((half(self.nrows()), self.ncols()))
    }

    /// Starts the two-dimensional Fourier transform, and keeps its first `nrows / 2 + 1` rows.
    #[track_caller]
    pub fn rfft2(&self) -> Op<DeviceMatrix<Complex<R>>> {
        start::<R, _>(self, Fourier::Real, true).produce((half(self.nrows()), self.ncols()))
    }
}

#[inline]
#[track_caller]
fn start<R, T: Scalar>(from: &DeviceMatrix<T>, kind: Fourier, plane: bool) -> Operation<'_>
where
    Complex<R>: Scalar,
{
    let plane = plane && from.ncols() > 1;
    let mut operation = Operation::new::<Complex<R>>(from.device(), Opcode::Fft { kind, plane });
    operation.input(1, from);
    operation
}
