//! What a user's kernel can read and write.

use std::sync::Arc;

use super::arguments::Type;
use crate::dense::Items;
use crate::ir::View;
use crate::runtime::Handle;
use crate::{Batch, BatchView, DeviceMatrix, DeviceScalar, MatrixView, Op, Scalar};

/// What a [`Kernel`](super::kernel::Kernel) can read: a matrix, a batch, a view or a device scalar, or an
/// [`Op`] of one. The trait is sealed.
///
/// [`Kernel`](super::kernel::Kernel) has an example.
pub trait KernelInput: Readable {}

/// What a [`Kernel`](super::kernel::Kernel) can write: a matrix or a batch, or an [`Op`] of one. The trait
/// is sealed.
///
/// [`Kernel`](super::kernel::Kernel) has an example.
pub trait KernelOutput: Writable {}

/// Elements that follow each other with no gaps.
#[expect(missing_debug_implementations, reason = "users cannot name it")]
pub struct Buffer {
    pub(super) handle: Handle,
    pub(super) view: View,
    pub(super) len: usize,
    pub(super) of: Type,
    /// The items, if this is a batch.
    pub(super) items: Option<Arc<Items>>,
}

impl Buffer {
    /// Describes a matrix that is packed.
    fn new<T: Scalar>(matrix: DeviceMatrix<T>) -> Self {
        Self {
            len: matrix.view.len().saturating_mul(matrix.count() as usize),
            handle: matrix.handle,
            view: matrix.view,
            of: Type::of::<T>(),
            items: matrix.items,
        }
    }
}

pub trait Readable {
    #[doc(hidden)]
    fn buffer(&self) -> Buffer;
}

pub trait Writable: Send + 'static {
    /// Makes it packed, in a buffer that nothing else shares, with NaNs for its failed items.
    #[doc(hidden)]
    fn detach(&mut self);

    /// Where it lies. It has been detached.
    #[doc(hidden)]
    fn storage(&self) -> Buffer;

    /// Takes on the statuses of a buffer that has as many items.
    #[doc(hidden)]
    fn inherit(&mut self, from: &Buffer);
}

impl<T: Scalar> KernelInput for DeviceMatrix<T> {}
impl<T: Scalar> KernelOutput for DeviceMatrix<T> {}

impl<T: Scalar> Readable for DeviceMatrix<T> {
    #[track_caller]
    fn buffer(&self) -> Buffer {
        Buffer::new(self.masked())
    }
}

impl<T: Scalar> Writable for DeviceMatrix<T> {
    #[track_caller]
    fn detach(&mut self) {
        self.make_exclusive();
        self.mask();
    }

    fn storage(&self) -> Buffer {
        Buffer::new(self.clone())
    }

    fn inherit(&mut self, from: &Buffer) {
        self.items.clone_from(&from.items);
    }
}

impl<T: Scalar> KernelInput for Batch<T> {}
impl<T: Scalar> KernelOutput for Batch<T> {}

impl<T: Scalar> Readable for Batch<T> {
    #[track_caller]
    fn buffer(&self) -> Buffer {
        self.0.buffer()
    }
}

impl<T: Scalar> Writable for Batch<T> {
    #[track_caller]
    fn detach(&mut self) {
        self.0.detach();
    }

    fn storage(&self) -> Buffer {
        self.0.storage()
    }

    fn inherit(&mut self, from: &Buffer) {
        self.0.inherit(from);
    }
}

impl<T: Scalar> KernelInput for DeviceScalar<T> {}

impl<T: Scalar> Readable for DeviceScalar<T> {
    #[track_caller]
    fn buffer(&self) -> Buffer {
        self.storage.buffer()
    }
}

macro_rules! views {
    ($($view:ident),*) => {$(
        impl<T: Scalar> KernelInput for $view<T> {}

        impl<T: Scalar> Readable for $view<T> {
            #[track_caller]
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
    #[track_caller]
    fn buffer(&self) -> Buffer {
        A::buffer(self)
    }
}

impl<A: Writable> Writable for Op<A> {
    #[track_caller]
    fn detach(&mut self) {
        reopened(self).detach();
    }

    fn storage(&self) -> Buffer {
        A::storage(self)
    }

    fn inherit(&mut self, from: &Buffer) {
        reopened(self).inherit(from);
    }
}

fn reopened<A: Writable>(op: &mut Op<A>) -> &mut A {
    op.reopen(|value| value.storage().handle.written())
}
