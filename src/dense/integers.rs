//! Integers on a device.

use super::DeviceMatrix;
use super::operation::Operation;

/// A column of 32-bit words, or one for each item of a batch.
///
/// Taken for floats, small integers are subnormal, and arithmetic may flush them to zero. So this type
/// has none: it can only be an operand of a call that knows what it holds.
#[derive(Clone, Debug)]
pub(crate) struct Integers(DeviceMatrix<f32>);

impl Operation<'_> {
    /// Adds an [input](Self::input) of integers.
    #[inline]
    pub(crate) fn integers(&mut self, index: usize, integers: &Integers) -> &mut Self {
        self.input(index, &integers.0)
    }

    /// Adds a [result](Self::create) of so many integers.
    #[inline]
    pub(crate) fn create_integers(&mut self, index: usize, len: usize) -> Integers {
        Integers(self.create(index, (len, 1)))
    }
}
