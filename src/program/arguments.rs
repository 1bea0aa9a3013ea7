//! What a call can pass for a program's arguments.

use std::mem::MaybeUninit;

use smallvec::SmallVec;

use super::untyped::Untyped;
use super::values::for_tuples;
use crate::base::error::counted;
use crate::base::scalar::Dtype;
use crate::ir::program::Shape;
use crate::ir::program::linkage::room;
use crate::{
    Batch, BatchView, Device, DeviceMatrix, DeviceScalar, Error, ErrorKind, HostMatrix, MatrixView,
    Op, Result, Scalar, Scaled,
};

/// What a call passes to a [`Program`](crate::Program) that takes `A`.
///
/// | The program takes | A call may pass |
/// |---|---|
/// | A matrix | Any [`Operand`](crate::Operand); a reference to a [`HostMatrix`]; or one to a slice, an array or a `Vec` of its elements, column after column |
/// | A scalar | A number, or a [`DeviceScalar`] or a reference to one |
/// | A tuple or an array | One of the same length. A tuple may stand for an array, and so mix kinds of argument |
///
/// With [`Batched`], it may also pass a [`Batch`] for a matrix, and one of 1×1 items for a scalar. Whatever is
/// on the host is copied during the call.
///
/// [`Program`](crate::Program) has an example. The trait is sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed to a program that takes `{A}`",
    note = "pass one value for each `Arg`, of its element type and nested in the same way",
    note = "a matrix on the host is passed by reference, and a `Batch` needs `call_batch`"
)]
pub trait Arguments<A, Mode = Single> {
    #[doc(hidden)]
    fn give<'a>(self, given: &mut Givens<'a>)
    where
        Self: 'a;
}

/// Marks the [`Arguments`] of one problem.
///
/// The compiler infers it. [`Program`](crate::Program) has an example.
#[derive(Debug)]
pub enum Single {}

/// Marks the [`Arguments`] of [`Program::call_batch`](crate::Program::call_batch).
///
/// The compiler infers it. [`Program`](crate::Program) has an example.
#[derive(Debug)]
pub enum Batched {}

pub type Givens<'a> = SmallVec<[Given<'a>; 6]>;

/// One argument of a call.
#[derive(Debug)]
pub enum Given<'a> {
    /// The bytes of some elements, and their shape if they have one.
    Host(&'a [u8], Option<(usize, usize)>),
    /// The bytes of a number, and how many they are.
    Number([u64; 2], usize),
    Device(Untyped),
}

impl Given<'_> {
    /// The bytes of an argument that is on the host.
    #[inline]
    pub(super) fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Host(bytes, _) => Some(bytes),
            Self::Number(words, len) => Some(&bytemuck::bytes_of(words)[..*len]),
            Self::Device(_) => None,
        }
    }

    /// The argument on the device. It has been [checked](check).
    #[track_caller]
    pub(super) fn into_device(self, device: &Device, shape: Shape) -> Untyped {
        match self {
            Self::Device(argument) => argument,
            host => Untyped::upload(device, shape, host.bytes().unwrap_or_default()),
        }
    }

    #[inline]
    fn fits(&self, wanted: Shape) -> bool {
        match self {
            Self::Host(_, Some(shape)) => *shape == (wanted.rows as usize, wanted.cols as usize),
            Self::Host(bytes, None) => bytes.len() == wanted.bytes(),
            Self::Number(..) => true,
            Self::Device(matrix) => matrix.shape() == wanted,
        }
    }

    fn describe(&self, dtype: Dtype) -> String {
        let (rows, cols) = match self {
            Self::Host(bytes, None) => return counted(bytes.len() / dtype.size(), "element"),
            Self::Host(_, Some(shape)) => *shape,
            Self::Number(..) => (1, 1),
            Self::Device(argument) => argument.matrix.shape(),
        };
        format!("a {rows}×{cols} one")
    }
}

/// Checks that the arguments have the shapes that were compiled for.
#[inline]
pub(super) fn check(given: &[Given<'_>], shapes: &[Shape]) -> Result<()> {
    let Some(index) = (0..shapes.len()).find(|&index| !given[index].fits(shapes[index])) else {
        return Ok(());
    };
    let Shape { dtype, rows, cols } = shapes[index];
    let found = given[index].describe(dtype);
    let message = format!(
        "argument {index}, counted from 0, must be a {rows}×{cols} matrix, but the call has {found}"
    );
    Err(Error::new(ErrorKind::Shape, message))
}

/// Writes the record of those [checked](check) arguments that are on the host.
#[inline]
pub(super) fn write_record(
    given: &[Given<'_>],
    shapes: &[Shape],
    mut record: &mut [MaybeUninit<u8>],
) {
    for (given, &shape) in given.iter().zip(shapes) {
        if let Some(bytes) = given.bytes() {
            record[..bytes.len()].write_copy_of_slice(bytes);
            record = &mut record[room(shape)..];
        }
    }
}

macro_rules! arguments {
    ($([$($generics:tt)*] $argument:ty, $mode:ty: $($from:ty),* => |$x:ident| $given:expr;)*) => {$(
        arguments!(@each [$($generics)*] $argument, $mode: $($from),* => |$x| $given);
    )*};
    (@each $generics:tt $argument:ty, $mode:ty: $($from:ty),* => |$x:ident| $given:expr) => {$(
        arguments!(@one $generics $argument, $mode: $from => |$x| $given);
    )*};
    (@one [$($generics:tt)*] $argument:ty, $mode:ty: $from:ty => |$x:ident| $given:expr) => {
        impl<T: Scalar, $($generics)*> Arguments<$argument, $mode> for $from {
            #[inline]
            #[track_caller]
            #[allow(clippy::useless_conversion, reason = "one conversion serves all types")]
            fn give<'a>(self, given: &mut Givens<'a>)
            where
                Self: 'a,
            {
                let $x = self;
                given.push($given);
            }
        }
    };
}

#[inline]
fn number<'a, T: Scalar>(value: T) -> Given<'a> {
    let mut words = [0; 2];
    bytemuck::cast_slice_mut(&mut words)[0] = value;
    Given::Number(words, size_of::<T>())
}

arguments! {
    [M] DeviceMatrix<T>, M: DeviceMatrix<T>, &DeviceMatrix<T>, Op<DeviceMatrix<T>>, &Op<DeviceMatrix<T>>,
        MatrixView<T>, &MatrixView<T>, Scaled<T>, &Scaled<T>
        => |x| Given::Device(DeviceMatrix::from(x).into());
    [M] DeviceMatrix<T>, M: &[T], &Vec<T> => |x| Given::Host(bytemuck::cast_slice(x), None);
    [M, const N: usize] DeviceMatrix<T>, M: &[T; N] => |x| Given::Host(bytemuck::cast_slice(x), None);
    [M] DeviceMatrix<T>, M: &HostMatrix<T>
        => |x| Given::Host(bytemuck::cast_slice(x.as_slice()), Some(x.shape()));
    [M] DeviceScalar<T>, M: T => |x| number(x);
    [M] DeviceScalar<T>, M: DeviceScalar<T>, &DeviceScalar<T> => |x| Given::Device(x.storage.clone().into());
    [] DeviceMatrix<T>, Batched: Batch<T>, &Batch<T>, Op<Batch<T>>, &Op<Batch<T>>, BatchView<T>, &BatchView<T>
        => |x| Given::Device(Batch::from(x).0.into());
    [] DeviceScalar<T>, Batched: Batch<T>, &Batch<T>, Op<Batch<T>>, &Op<Batch<T>>, BatchView<T>, &BatchView<T>
        => |x| Given::Device(Batch::from(x).0.into());
}

impl<A, M, X: Arguments<A, M>, const N: usize> Arguments<[A; N], M> for [X; N] {
    #[inline]
    #[track_caller]
    fn give<'a>(self, given: &mut Givens<'a>)
    where
        Self: 'a,
    {
        for argument in self {
            argument.give(given);
        }
    }
}

macro_rules! tuple {
    ($($A:ident $X:ident $argument:ident,)*) => {
        #[allow(unused_variables, reason = "the tuple may be empty")]
        impl<M, $($A, $X: Arguments<$A, M>),*> Arguments<($($A,)*), M> for ($($X,)*) {
            tuple!(@give $($argument)*);
        }

        #[allow(unused_variables, reason = "the tuple may be empty")]
        impl<M, A, $($X: Arguments<A, M>),*> Arguments<[A; <[&str]>::len(&[$(stringify!($X)),*])], M> for ($($X,)*) {
            tuple!(@give $($argument)*);
        }
    };
    (@give $($argument:ident)*) => {
        #[inline]
        #[track_caller]
        fn give<'a>(self, given: &mut Givens<'a>)
        where
            Self: 'a,
        {
            let ($($argument,)*) = self;
            $($argument.give(given);)*
        }
    };
}

for_tuples!(tuple);
