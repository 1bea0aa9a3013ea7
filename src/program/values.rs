//! The types that go into and come out of a traced closure.

use std::sync::Arc;
use std::{array, slice};

use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};

use super::untyped::{Parts, Untyped};
use crate::Condition;
use crate::base::call_site;
use crate::base::host_matrix::Lock;
use crate::base::scalar::Dtype;
use crate::ir::program::Shape;
use crate::ir::program::linkage::room;
use crate::runtime::DownloadBlock;
use crate::{
    Batch, DeviceMatrix, DeviceScalar, HostMatrix, HostMemory, MatrixView, Op, Result, Scalar,
    Scaled,
};

/// The element type of each of some values, and whether that is a matrix.
pub type Types = Vec<(Dtype, bool)>;

/// What a [`Program`](crate::Program) takes and gives, and what a loop carries: a [`DeviceMatrix`], a
/// [`DeviceScalar`], a [`Condition`], or a tuple or an array of such, to any depth. A tuple has up to twelve members.
///
/// [`Program`](crate::Program) has an example. The trait is sealed.
pub trait Values: Clone + Send + Sync + 'static {
    /// The same on the host: a [`HostMatrix`] for each matrix, and a number for each scalar.
    type Host: Send + 'static;
    /// The same with a [`Batch`] for each matrix, and one of 1×1 items for each scalar.
    type Batches: Clone;
    /// The same with a matrix for each scalar, as [`scan`](crate::scan) collects them.
    type Stacked: Values;

    #[doc(hidden)]
    fn list_types(types: &mut Types);

    #[doc(hidden)]
    fn split(self, parts: &mut Parts);

    #[doc(hidden)]
    fn join(parts: &mut impl Iterator<Item = Untyped>) -> Self;

    #[doc(hidden)]
    fn join_batches(parts: &mut impl Iterator<Item = Untyped>) -> Self::Batches;

    #[doc(hidden)]
    fn read(record: &mut Record<'_>) -> Self::Host;

    #[doc(hidden)]
    fn download(self) -> BoxFuture<'static, Result<Self::Host>>;
}

/// What a traced closure may return: [`Values`], with anything that an operator gives in place of a matrix,
/// and references too.
///
/// [`Program`](crate::Program) has an example. The trait is sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a matrix or a device scalar, nor a tuple or an array of them"
)]
pub trait IntoValues {
    /// The values that it stands for.
    type Values: Values;

    #[doc(hidden)]
    fn into_parts(self, parts: &mut Parts);
}

/// Any [`Values`], as what a closure may return.
pub(crate) struct Owned<V>(pub V);

impl<V: Values> IntoValues for Owned<V> {
    type Values = V;

    fn into_parts(self, parts: &mut Parts) {
        self.0.split(parts);
    }
}

/// The matrices that `values` stand for.
#[track_caller]
pub(crate) fn parts_of(values: impl IntoValues) -> Parts {
    let (_site, mut parts) = (call_site::hold(), Parts::new());
    values.into_parts(&mut parts);
    parts
}

/// The values that have these matrices.
#[track_caller]
pub(crate) fn values_of<V: Values>(parts: Parts) -> V {
    let _site = call_site::hold();
    V::join(&mut parts.into_iter())
}

/// The results of one call that are still to be read.
#[expect(missing_debug_implementations, reason = "users cannot name it")]
pub struct Record<'a> {
    address: usize,
    shapes: slice::Iter<'a, Shape>,
    /// The block that holds the record, if a matrix may stay there.
    block: Option<&'a Arc<DownloadBlock>>,
    is_gpu: bool,
}

/// The least bytes of a result that stays in its record. A smaller one is copied out, and keeps no block alive.
const KEPT_RESULT: usize = 1024;

impl<'a> Record<'a> {
    /// # Safety
    ///
    /// `address` is that of a record of these results, in `block`, which only what is read from here uses.
    #[inline]
    pub(super) unsafe fn new(
        address: usize,
        shapes: &'a [Shape],
        block: Option<&'a Arc<DownloadBlock>>,
        is_gpu: bool,
    ) -> Self {
        let shapes = shapes.iter();
        Self {
            address,
            shapes,
            block,
            is_gpu,
        }
    }

    #[inline]
    fn next<T: Scalar>(&mut self) -> (Shape, &'a [T]) {
        let shape = *(self.shapes.next().filter(|shape| shape.dtype == T::DTYPE))
            .expect("it has this result");
        let first = self.address as *const T;
        self.address += room(shape);
        // SAFETY: the record has a matrix of this type and shape here, by the promise to `new`.
        (shape, unsafe {
            slice::from_raw_parts(first, shape.view().len())
        })
    }
}

#[inline]
fn next<T: Scalar>(parts: &mut impl Iterator<Item = Untyped>) -> DeviceMatrix<T> {
    parts
        .next()
        .expect("there is a matrix for each value")
        .typed()
}

impl<T: Scalar> Values for DeviceMatrix<T> {
    type Host = HostMatrix<T>;
    type Batches = Batch<T>;
    type Stacked = Self;

    fn list_types(types: &mut Types) {
        types.push((T::DTYPE, true));
    }

    fn split(self, parts: &mut Parts) {
        parts.push(self.into());
    }

    #[inline]
    fn join(parts: &mut impl Iterator<Item = Untyped>) -> Self {
        next(parts)
    }

    fn join_batches(parts: &mut impl Iterator<Item = Untyped>) -> Batch<T> {
        Batch(next(parts))
    }

    #[inline]
    fn read(record: &mut Record<'_>) -> HostMatrix<T> {
        let address = record.address;
        let (shape, elements) = record.next();
        let (rows, cols) = (shape.rows as usize, shape.cols as usize);
        match record.block.filter(|_| shape.bytes() >= KEPT_RESULT) {
            Some(block) => {
                let lock = if record.is_gpu {
                    Lock::new(HostMemory::Pinned, true)
                } else {
                    Lock::default()
                };
                // SAFETY: the elements lie in the block, and each result of a record is read once.
                unsafe {
                    HostMatrix::from_owner((rows, cols), address, Arc::clone(block) as _, lock)
                }
            }
            None => HostMatrix::from_vec(rows, cols, elements.to_vec())
                .expect("the shape has so many elements"),
        }
    }

    fn download(self) -> BoxFuture<'static, Result<HostMatrix<T>>> {
        self.to_host().boxed()
    }
}

impl<T: Scalar> Values for DeviceScalar<T> {
    type Host = T;
    type Batches = Batch<T>;
    type Stacked = DeviceMatrix<T>;

    fn list_types(types: &mut Types) {
        types.push((T::DTYPE, false));
    }

    fn split(self, parts: &mut Parts) {
        parts.push(self.storage.into());
    }

    fn join(parts: &mut impl Iterator<Item = Untyped>) -> Self {
        Self::of(next(parts))
    }

    fn join_batches(parts: &mut impl Iterator<Item = Untyped>) -> Batch<T> {
        Batch(next(parts))
    }

    #[inline]
    fn read(record: &mut Record<'_>) -> T {
        record.next().1[0]
    }

    fn download(self) -> BoxFuture<'static, Result<T>> {
        self.boxed()
    }
}

impl<T: Scalar> Values for Condition<T> {
    type Host = bool;
    type Batches = Batch<T>;
    type Stacked = DeviceMatrix<T>;

    fn list_types(types: &mut Types) {
        types.push((T::DTYPE, false));
    }

    fn split(self, parts: &mut Parts) {
        self.0.split(parts);
    }

    fn join(parts: &mut impl Iterator<Item = Untyped>) -> Self {
        Self(Values::join(parts))
    }

    fn join_batches(parts: &mut impl Iterator<Item = Untyped>) -> Batch<T> {
        Batch(next(parts))
    }

    fn read(record: &mut Record<'_>) -> bool {
        DeviceScalar::<T>::read(record) != T::ZERO
    }

    fn download(self) -> BoxFuture<'static, Result<bool>> {
        self.boxed()
    }
}

impl<V: Values, const N: usize> Values for [V; N] {
    type Host = [V::Host; N];
    type Batches = [V::Batches; N];
    type Stacked = [V::Stacked; N];

    fn list_types(types: &mut Types) {
        (0..N).for_each(|_| V::list_types(types));
    }

    fn split(self, parts: &mut Parts) {
        self.into_iter().for_each(|value| value.split(parts));
    }

    fn join(parts: &mut impl Iterator<Item = Untyped>) -> Self {
        array::from_fn(|_| V::join(parts))
    }

    fn join_batches(parts: &mut impl Iterator<Item = Untyped>) -> Self::Batches {
        array::from_fn(|_| V::join_batches(parts))
    }

    fn read(record: &mut Record<'_>) -> Self::Host {
        array::from_fn(|_| V::read(record))
    }

    fn download(self) -> BoxFuture<'static, Result<Self::Host>> {
        let all = try_join_all(self.map(V::download));
        let into_array = |all: Vec<_>| all.try_into().ok().expect("there is one for each");
        all.map(move |all| all.map(into_array)).boxed()
    }
}

impl<V: IntoValues, const N: usize> IntoValues for [V; N] {
    type Values = [V::Values; N];

    fn into_parts(self, parts: &mut Parts) {
        self.into_iter().for_each(|value| value.into_parts(parts));
    }
}

/// Calls a macro for each length of tuple, with a type's name, another, and a variable's for each member.
macro_rules! for_tuples {
    ($apply:ident) => {
        for_tuples!($apply: A0 B0 a0, A1 B1 a1, A2 B2 a2, A3 B3 a3, A4 B4 a4, A5 B5 a5, A6 B6 a6, A7 B7 a7,
            A8 B8 a8, A9 B9 a9, A10 B10 a10, A11 B11 a11,);
    };
    ($apply:ident:) => {
        $apply!();
    };
    ($apply:ident: $A:ident $B:ident $a:ident, $($As:ident $Bs:ident $as:ident,)*) => {
        $apply!($A $B $a, $($As $Bs $as,)*);
        for_tuples!($apply: $($As $Bs $as,)*);
    };
}
pub(super) use for_tuples;

macro_rules! tuple {
    ($($V:ident $Other:ident $value:ident,)*) => {
        #[allow(unused_variables, clippy::unused_unit, reason = "the tuple may be empty")]
        impl<$($V: Values),*> Values for ($($V,)*) {
            type Host = ($($V::Host,)*);
            type Batches = ($($V::Batches,)*);
            type Stacked = ($($V::Stacked,)*);

            fn list_types(types: &mut Types) {
                $($V::list_types(types);)*
            }

            fn split(self, parts: &mut Parts) {
                let ($($value,)*) = self;
                $($value.split(parts);)*
            }

            #[inline]
            fn join(parts: &mut impl Iterator<Item = Untyped>) -> Self {
                ($($V::join(parts),)*)
            }

            fn join_batches(parts: &mut impl Iterator<Item = Untyped>) -> Self::Batches {
                ($($V::join_batches(parts),)*)
            }

            #[inline]
            fn read(record: &mut Record<'_>) -> Self::Host {
                ($($V::read(record),)*)
            }

            fn download(self) -> BoxFuture<'static, Result<Self::Host>> {
                let ($($value,)*) = self;
                $(let $value = $value.download();)*
                async move { Ok(($($value.await?,)*)) }.boxed()
            }
        }

        #[allow(unused_variables, reason = "the tuple may be empty")]
        impl<$($V: IntoValues),*> IntoValues for ($($V,)*) {
            type Values = ($($V::Values,)*);

            fn into_parts(self, parts: &mut Parts) {
                let ($($value,)*) = self;
                $($value.into_parts(parts);)*
            }
        }
    };
}

for_tuples!(tuple);

macro_rules! into_values {
    ($(<$generic:ident: $bound:ident> $($from:ty),* => $values:ty, $convert:expr;)*) => {$($(
        impl<$generic: $bound> IntoValues for $from {
            type Values = $values;

            fn into_parts(self, parts: &mut Parts) {
                <$values>::split($convert(self), parts);
            }
        }
    )*)*};
}

into_values! {
    <T: Scalar> DeviceMatrix<T>, MatrixView<T>, &MatrixView<T>, Scaled<T>, &Scaled<T>
        => DeviceMatrix<T>, DeviceMatrix::from;
    <T: Scalar> DeviceScalar<T> => DeviceScalar<T>, std::convert::identity;
    <T: Scalar> Condition<T> => Condition<T>, std::convert::identity;
    <V: Values> Op<V> => V, Op::into_inner;
    <V: Values> &V, &Op<V> => V, V::clone;
}
