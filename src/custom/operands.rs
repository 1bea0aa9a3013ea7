//! What a user's kernel can read and write.

use super::arguments::Type;
use crate::backend::View;
use crate::runtime::Handle;
use crate::{Batch, BatchView, DeviceMatrix, DeviceScalar, MatrixView, Op, Scalar};

/// What a [`Kernel`](crate::Kernel) can read: a matrix, a batch, a view or a device scalar, or an
/// [`Op`] of one. The trait is sealed.
///
/// [`Kernel`](crate::Kernel) has an example.
pub trait KernelInput: Readable {}

/// What a [`Kernel`](crate::Kernel) can write: a matrix or a batch, or an [`Op`] of one. The trait
/// is sealed.
///
/// [`Kernel`](crate::Kernel) has an example.
pub trait KernelOutput: Writable {}

/// Elements that follow each other with no gaps.
#[expect(missing_debug_implementations, reason = "users cannot name it")]
pub struct Buffer {
    pub(super) handle: Handle,
    pub(super) view: View,
    pub(super) len: usize,
    pub(super) of: Type,
}

impl Buffer {
    /// `matrix` is packed, and its elements are to be taken as `E`s, which are of the same size.
    pub(super) fn new<T: Scalar, E: 'static>(matrix: DeviceMatrix<T>) -> Self {
        Self {
            len: matrix.view.len().saturating_mul(matrix.count() as usize),
            handle: matrix.handle,
            view: matrix.view,
            of: Type::of::<E>(),
        }
    }
}

pub trait Readable {
    #[doc(hidden)]
    fn buffer(&self) -> Buffer;
}

pub trait Writable: Readable + Send + 'static {
    /// Makes it packed, in a buffer that nothing else shares.
    #[doc(hidden)]
    fn detach(&mut self);
}

impl<T: Scalar> KernelInput for DeviceMatrix<T> {}
impl<T: Scalar> KernelOutput for DeviceMatrix<T> {}

impl<T: Scalar> Readable for DeviceMatrix<T> {
    fn buffer(&self) -> Buffer {
        Buffer::new::<T, T>(self.clone().packed())
    }
}

impl<T: Scalar> Writable for DeviceMatrix<T> {
    fn detach(&mut self) {
        self.make_exclusive();
    }
}

impl<T: Scalar> KernelInput for Batch<T> {}
impl<T: Scalar> KernelOutput for Batch<T> {}

impl<T: Scalar> Readable for Batch<T> {
    fn buffer(&self) -> Buffer {
        self.0.buffer()
    }
}

impl<T: Scalar> Writable for Batch<T> {
    fn detach(&mut self) {
        self.0.detach();
    }
}

impl<T: Scalar> KernelInput for DeviceScalar<T> {}

impl<T: Scalar> Readable for DeviceScalar<T> {
    fn buffer(&self) -> Buffer {
        self.storage.buffer()
    }
}

macro_rules! views {
    ($($view:ident),*) => {$(
        impl<T: Scalar> KernelInput for $view<T> {}

        impl<T: Scalar> Readable for $view<T> {
            fn buffer(&self) -> Buffer {
                self.0.buffer()
            }
        }
    )*};
}

views!(MatrixView, BatchView);

impl<A: KernelInput> KernelInput for Op<A> {}
impl<A: KernelOutput> KernelOutput for Op<A> {}

impl<A: Readable> Readable for Op<A> {
    fn buffer(&self) -> Buffer {
        A::buffer(self)
    }
}

impl<A: Writable> Writable for Op<A> {
    fn detach(&mut self) {
        self.reopen(|value| value.buffer().handle.written())
            .detach();
    }
}
