//! A matrix or a batch whose element type is known only at run time.

use std::fmt;

use num_complex::Complex;
use smallvec::SmallVec;

use crate::base::scalar::Dtype;
use crate::dense::{Operation, Weight, Word, select};
use crate::ir::program::Shape;
use crate::ir::{Opcode, View};
use crate::runtime::Handle;
use crate::{Batch, Condition, Device, DeviceMatrix, Scalar};

/// The matrices of some [`Values`](crate::Values), in order.
pub type Parts = SmallVec<[Untyped; 4]>;

#[derive(Clone)]
pub struct Untyped {
    pub(super) dtype: Dtype,
    /// The storage. Its view has the size of the true elements, so it serves only as an operand.
    pub(super) matrix: DeviceMatrix<Word>,
}

/// Evaluates an expression in which `$T` is the type that a [`Dtype`] stands for.
macro_rules! with_type {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            Dtype::F32 => with_type!(@ $T = f32, $body),
            Dtype::F64 => with_type!(@ $T = f64, $body),
            Dtype::C32 => with_type!(@ $T = Complex<f32>, $body),
            Dtype::C64 => with_type!(@ $T = Complex<f64>, $body),
        }
    };
    (@ $T:ident = $type:ty, $body:expr) => {{
        type $T = $type;
        $body
    }};
}

#[inline]
fn retype<S: Scalar, T: Scalar>(matrix: DeviceMatrix<S>) -> DeviceMatrix<T> {
    let mut retyped = DeviceMatrix::from_parts(matrix.handle, matrix.view);
    retyped.items = matrix.items;
    retyped
}

impl<T: Scalar> From<DeviceMatrix<T>> for Untyped {
    #[inline]
    fn from(matrix: DeviceMatrix<T>) -> Self {
        let (dtype, matrix) = (T::DTYPE, retype(matrix));
        Self { dtype, matrix }
    }
}

impl Untyped {
    pub(super) fn new(handle: Handle, shape: Shape) -> Self {
        let (dtype, matrix) = (shape.dtype, DeviceMatrix::from_parts(handle, shape.view()));
        Self { dtype, matrix }
    }

    /// Adds a new result to an operation.
    #[inline]
    pub(super) fn create(operation: &mut Operation<'_>, index: usize, shape: Shape) -> Self {
        let size = (shape.rows as usize, shape.cols as usize);
        with_type!(shape.dtype, T => operation.create::<T>(index, size).into())
    }

    #[inline]
    pub(super) fn typed<T: Scalar>(self) -> DeviceMatrix<T> {
        assert_eq!(self.dtype, T::DTYPE, "a program's values keep their types");
        retype(self.matrix)
    }

    #[inline]
    pub(super) fn shape(&self) -> Shape {
        let (dtype, View { rows, cols, .. }) = (self.dtype, self.matrix.view);
        Shape { dtype, rows, cols }
    }

    /// The matrix without gaps, which is a copy unless it has none.
    #[track_caller]
    pub(super) fn packed(self) -> Self {
        with_type!(self.dtype, T => self.typed::<T>().packed().into())
    }

    /// A copy in the device's own memory.
    #[track_caller]
    pub(super) fn copy(self) -> Self {
        with_type!(self.dtype, T => self.typed::<T>().copy().into_inner().into())
    }

    /// Uploads the bytes of a matrix, which are aligned to its elements.
    #[track_caller]
    pub(super) fn upload(device: &Device, shape: Shape, bytes: &[u8]) -> Self {
        let (rows, cols) = (shape.rows as usize, shape.cols as usize);
        with_type!(shape.dtype, T => {
            DeviceMatrix::<T>::from_slice(device, rows, cols, bytemuck::cast_slice(bytes)).into_inner().into()
        })
    }

    /// A batch of so many zeros.
    #[track_caller]
    pub(super) fn zeros(device: &Device, shape: Shape, count: usize) -> Self {
        let (rows, cols) = (shape.rows as usize, shape.cols as usize);
        with_type!(shape.dtype, T => Batch::<T>::zeros(device, count, rows, cols).into_inner().0.into())
    }

    /// Some of the columns.
    pub(super) fn columns(&self, left: u32, cols: u32) -> Self {
        let view = self.matrix.view.block(0, left, self.matrix.view.rows, cols);
        let (dtype, matrix) = (self.dtype, self.matrix.with_view(view));
        Self { dtype, matrix }
    }

    /// Puts some matrices of one type, of which there is at least one, side by side.
    #[track_caller]
    pub(super) fn side_by_side(parts: Vec<Self>) -> Self {
        let device = parts[0].matrix.device().clone();
        with_type!(parts[0].dtype, T => {
            let parts = parts.into_iter().map(Self::typed::<T>);
            DeviceMatrix::hstack(&device, parts).into_inner().into()
        })
    }

    /// Starts choosing between two `sides` of this type, each of which is a matrix or a number.
    #[track_caller]
    pub(super) fn select<R: Scalar>(
        condition: &DeviceMatrix<R>,
        dtype: Dtype,
        sides: [Result<Self, Complex<f64>>; 2],
    ) -> Self {
        with_type!(dtype, T => {
            let sides = sides.map(|side| match side {
                Ok(matrix) => matrix.typed::<T>().into(),
                Err(number) => Weight::host(T::from_re_im(number.re, number.im)),
            });
            select(condition, sides).storage.into()
        })
    }

    /// Starts finding whether a buffer has met no numerical failure, as a real number of this type.
    #[track_caller]
    pub(super) fn of_success(dtype: Dtype, handle: &Handle, view: View) -> Self {
        with_type!(dtype, T => Condition::<T>::of_success(handle, view).into())
    }

    #[track_caller]
    pub(super) fn failed(device: &Device, shape: Shape, error: crate::Error) -> Self {
        let mut operation = Operation::new::<Word>(device, Opcode::Nop);
        let failed = Self::create(operation.check(Err(error)), 0, shape);
        operation.submit();
        failed
    }

    /// A failed matrix of this one's type.
    #[track_caller]
    pub(super) fn refuse(&self, shape: (usize, usize), error: crate::Error) -> Self {
        with_type!(self.dtype, T => self.clone().typed::<T>().refuse(shape, error).into_inner().into())
    }
}

impl fmt::Debug for Untyped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shape().fmt(f)
    }
}
