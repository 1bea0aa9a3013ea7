//! Branches: a condition chooses between two values.

use num_complex::Complex;

use super::untyped::{Parts, Untyped};
use super::values::{IntoValues, Values, parts_of, values_of};
use crate::base::call_site;
use crate::{Condition, DeviceScalar, Error, ErrorKind, Scalar};

/// One side of a [`select`](Condition::select) that gives `V`: any [`IntoValues`], or for a scalar a number.
///
/// [`Condition::select`] has an example. The trait is sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a side of a `select` that gives `{V}`",
    note = "both sides are matrices, scalars, or tuples or arrays of those, of the same types"
)]
pub trait Branch<V> {
    /// Its matrices, or else the number that it is.
    #[doc(hidden)]
    fn into_side(self) -> Result<Parts, Complex<f64>>;
}

impl<X: IntoValues> Branch<X::Values> for X {
    #[track_caller]
    fn into_side(self) -> Result<Parts, Complex<f64>> {
        Ok(parts_of(self))
    }
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Branch<DeviceScalar<$number>> for $number {
            fn into_side(self) -> Result<Parts, Complex<f64>> {
                let (re, im) = self.re_im();
                Err(Complex::new(re, im))
            }
        }
    )*};
}

numbers!(f32, f64, Complex<f32>, Complex<f64>);

impl<T: Scalar> Condition<T> {
    /// Starts choosing `then` if the condition holds, and `otherwise` if not. Both sides are computed.
    ///
    /// The chosen side is taken whole: a NaN or a numerical failure on the other side has no effect, on the result or
    /// on its derivative. In [`cwise_map`](crate::DeviceMatrix::cwise_map), each element is chosen alone, so a failed
    /// matrix on either side fails the whole result.
    ///
    /// # Errors
    ///
    /// It fails if the condition or the chosen side has failed, or if two matrices differ in shape.
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Device, DeviceMatrix, Llt, Lu, Side};
    ///
    /// # futures::executor::block_on(async {
    /// let a = DeviceMatrix::from_rows(&Device::cpu(), &[[-2.0_f64]]);
    /// let llt = Llt::compute(&a, Side::Lower);
    /// let inverse = llt.succeeded().select(llt.inverse(), Lu::compute(&a).inverse());
    /// assert_eq!(inverse.to_host().await?.as_slice(), [-0.5]);
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn select<V: Values>(&self, then: impl Branch<V>, otherwise: impl Branch<V>) -> V {
        let _site = call_site::hold();
        let sides = [then.into_side(), otherwise.into_side()];
        let mut types = Vec::new();
        V::list_types(&mut types);
        let choose = |(index, (dtype, is_matrix)): (usize, (_, bool))| {
            let sides = sides.each_ref().map(|side| match side {
                Ok(parts) => Ok(parts[index].clone()),
                Err(number) => Err(*number),
            });
            if let (true, [Ok(first), Ok(second)]) = (is_matrix, &sides) {
                let ((m, n), (rows, cols)) = (first.matrix.shape(), second.matrix.shape());
                if self.0.is_wide() {
                    let message = "a condition on each element chooses only between scalars";
                    return first.refuse((m, n), Error::invalid(message));
                } else if (m, n) != (rows, cols) {
                    let message =
                        format!("`select` needs equal shapes, not {m}×{n} and {rows}×{cols}");
                    return first.refuse((m, n), Error::new(ErrorKind::Shape, message));
                }
            }
            Untyped::select(&self.0.storage, dtype, sides)
        };
        values_of(types.into_iter().enumerate().map(choose).collect())
    }
}
