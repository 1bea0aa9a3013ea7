//! The bounds of a fit's unknowns, on the device.

use crate::base::scalar::narrow;
use crate::{Device, DeviceMatrix, Scalar};

pub(super) struct Bounds<T: Scalar>([DeviceMatrix<T>; 2]);

impl<T: Scalar<Real = T>> Bounds<T> {
    #[track_caller]
    pub fn upload(device: &Device, bounds: &[Vec<f64>; 2]) -> Self {
        Self(bounds.each_ref().map(|side| {
            DeviceMatrix::from_fn(device, side.len(), 1, |i, _| narrow(side[i])).into_inner()
        }))
    }

    pub fn clamp(&self, x: &DeviceMatrix<T>) -> DeviceMatrix<T> {
        x.cwise_zip(self.0.each_ref(), |x, [lower, upper]| x.clamp(lower, upper))
            .into()
    }

    /// One for each unknown that is on neither of its bounds, and zero for the others.
    pub fn inside(&self, x: &DeviceMatrix<T>) -> DeviceMatrix<T> {
        let inside = x.cwise_zip(self.0.each_ref(), |x, [lower, upper]| {
            (x.gt(lower) & x.lt(upper)).to_scalar()
        });
        inside.into()
    }

    /// Zero for each unknown that the `gradient` presses against its bound, which fixes it, and one for the others.
    pub fn free(&self, x: &DeviceMatrix<T>, gradient: &DeviceMatrix<T>) -> DeviceMatrix<T> {
        let [lower, upper] = &self.0;
        let free = x.cwise_zip([gradient, lower, upper], |x, [slope, lower, upper]| {
            let is_fixed = (x.le(lower) & slope.ge(T::ZERO)) | (x.ge(upper) & slope.le(T::ZERO));
            (!is_fixed).to_scalar()
        });
        free.into()
    }
}
