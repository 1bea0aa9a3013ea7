//! Gives a batch's types the methods of a matrix's.
//!
//! Each algorithm is written once, for a matrix that may have items, so a batch's method only converts its types.
//! `.ci/parity.py` fails if a matrix's type has a method that its batch's lacks.

use super::device_batch::Batch;
use crate::{DeviceMatrix, DeviceScalar, Op, Scalar};

/// What a matrix's method gives, which for a batch stands for a `B`.
pub(crate) trait IntoBatch<B> {
    fn into_batch(self) -> B;
}

impl<T: Scalar> IntoBatch<Op<Batch<T>>> for Op<DeviceMatrix<T>> {
    fn into_batch(self) -> Op<Batch<T>> {
        self.wrap(Batch)
    }
}

impl<T: Scalar> IntoBatch<Op<Batch<T>>> for DeviceScalar<T> {
    fn into_batch(self) -> Op<Batch<T>> {
        self.into_op().wrap(Batch)
    }
}

/// Defines methods that call their namesakes of a type, on what `|this|` gives. The arguments in brackets are
/// [`BatchOperand`](super::BatchOperand)s, and come first.
macro_rules! for_each_item {
    ($of:ident, |$this:ident| $inner:expr; $($name:ident$([$operand:ident])?($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[doc = concat!("As [`", stringify!($of), "::", stringify!($name), "`](crate::", stringify!($of), "::", stringify!($name), "), for each item.")]
        #[track_caller]
        pub fn $name(&self, $($operand: impl BatchOperand<T>,)? $($argument: $type),*) -> $result {
            let $this = self;
            $crate::dense::batch::forward::IntoBatch::into_batch($inner.$name($($operand.into_items(),)? $($argument),*))
        }
    )*};
}
pub(super) use for_each_item;
