//! Truth values on a device: comparisons, logic, and whether a factorization has succeeded.

use std::future::{Future, poll_fn};
use std::ops::{BitAnd, BitOr, BitXor, Not};
use std::pin::Pin;
use std::task::{Context, Poll};

use super::apply::apply;
use super::operand::Coefficient;
use super::term::Weight;
use crate::dense::matrix::operation::Operation;
use crate::ir::{Elementary, Opcode, Space, View};
use crate::runtime::{Handle, HeapBlock, Memory, detach, trace};
use crate::{DeviceMatrix, DeviceScalar, Result, Scalar};

/// A truth value that stays on the device, and the future of it. `T` is the real type that it was found from.
///
/// `&`, `|`, `^` and `!` combine conditions, and [`select`](Self::select) branches on one.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceScalar};
///
/// # futures::executor::block_on(async {
/// let x = DeviceScalar::new(&Device::cpu(), 3.0_f64);
/// let is_inside = x.gt(0.0) & !x.ge(5.0);
/// assert_eq!(is_inside.select(&x, 0.0).await?, 3.0);
/// assert!(is_inside.await?);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone, Debug)]
#[must_use = "work whose result is dropped may be skipped"]
pub struct Condition<T: Scalar>(pub(crate) DeviceScalar<T>);

impl<T: Scalar> Condition<T> {
    /// Gives one if it holds, and zero if not.
    pub fn to_scalar(&self) -> DeviceScalar<T> {
        self.0.clone()
    }

    /// Starts finding whether the work that wrote a buffer met no numerical failure. Outside a program the host
    /// does that, since only it knows.
    #[track_caller]
    pub(crate) fn of_success(handle: &Handle, view: View) -> DeviceMatrix<T> {
        let device = handle.device();
        if trace::has_written(handle) {
            let mut operation = Operation::new::<T>(device, Opcode::Apply(Elementary::Succeeded));
            operation.read(1, handle, &view);
            return operation.produce((1, 1)).into_inner();
        }
        let mut outcome = handle.written();
        let mut operation = Operation::new::<T>(device, Opcode::Transfer);
        let truth = operation.create(0, (1, 1));
        operation.read_later(1, truth.view, Space::Heap);
        let (_, mut gate) = operation.submit_gated();
        detach(device, async move {
            let value = match poll_fn(|cx| outcome.poll(cx)).await {
                Ok(_) => T::ONE,
                Err(error) if error.is_numerical() => T::ZERO,
                Err(error) => return gate.set(Err(error)),
            };
            gate.deliver(1, Memory::Heap(HeapBlock::from_vec(vec![value])));
        });
        truth
    }
}

impl<T: Scalar> DeviceMatrix<T> {
    /// Starts finding whether nothing that the matrix was computed from has met a numerical failure, as a solve by
    /// [`Qr`](crate::Qr) does if the rank is short. Outside a program, the answer passes through the host.
    ///
    /// [`Condition::select`] has an example.
    #[track_caller]
    pub fn succeeded(&self) -> Condition<T::Real> {
        Condition(DeviceScalar::of(Condition::of_success(
            &self.handle,
            self.view,
        )))
    }
}

impl<T: Scalar> Future for Condition<T> {
    type Output = Result<bool>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<bool>> {
        Pin::new(&mut self.0)
            .poll(cx)
            .map_ok(|value| value != T::ZERO)
    }
}

/// Each comparison gives a [`Condition`], which has an example. One with a NaN is false, but for `ne`.
impl<T: Scalar<Real = T>> DeviceScalar<T> {
    /// Starts finding whether this is less than `other`.
    #[track_caller]
    pub fn lt(&self, other: impl Coefficient<T>) -> Condition<T> {
        Condition(self.binary(Elementary::Less, other.into_operand()))
    }

    /// Starts finding whether this is at most `other`.
    #[track_caller]
    pub fn le(&self, other: impl Coefficient<T>) -> Condition<T> {
        Condition(self.binary(Elementary::LessOrEqual, other.into_operand()))
    }

    /// Starts finding whether this is greater than `other`.
    #[track_caller]
    pub fn gt(&self, other: impl Coefficient<T>) -> Condition<T> {
        self.reversed(Elementary::Less, other.into_operand())
    }

    /// Starts finding whether this is at least `other`.
    #[track_caller]
    pub fn ge(&self, other: impl Coefficient<T>) -> Condition<T> {
        self.reversed(Elementary::LessOrEqual, other.into_operand())
    }

    /// Starts finding whether this is equal to `other`.
    #[track_caller]
    pub fn eq(&self, other: impl Coefficient<T>) -> Condition<T> {
        Condition(self.binary(Elementary::Equal, other.into_operand()))
    }

    /// Starts finding whether this is not equal to `other`.
    #[track_caller]
    pub fn ne(&self, other: impl Coefficient<T>) -> Condition<T> {
        !self.eq(other)
    }

    /// Starts finding whether this is neither infinite nor a NaN.
    #[track_caller]
    pub fn is_finite(&self) -> Condition<T> {
        Condition(self.unary(Elementary::IsFinite))
    }

    /// Starts finding whether this is a NaN.
    #[track_caller]
    pub fn is_nan(&self) -> Condition<T> {
        self.ne(self)
    }

    #[track_caller]
    fn reversed(&self, function: Elementary, other: Weight<T>) -> Condition<T> {
        Condition(apply(
            self.device(),
            function,
            &[other, self.operand()],
            (1, 1),
        ))
    }
}

macro_rules! logic {
    ($($left:ty),*) => {$(
        impl<T: Scalar> Not for $left {
            type Output = Condition<T>;

            #[track_caller]
            fn not(self) -> Condition<T> {
                Condition(self.0.binary(Elementary::Less, Weight::host(T::ONE)))
            }
        }

        logic!(@ $left, Condition<T>);
        logic!(@ $left, &Condition<T>);
    )*};
    (@ $left:ty, $right:ty) => {
        logic!(@ $left, $right, BitAnd bitand |x, y| x.binary(Elementary::Mul, y));
        logic!(@ $left, $right, BitOr bitor |x, y| x.binary(Elementary::Max, y));
        logic!(@ $left, $right, BitXor bitxor |x, y| x.binary(Elementary::Sub, y).unary(Elementary::Abs));
    };
    (@ $left:ty, $right:ty, $name:ident $method:ident |$x:ident, $y:ident| $value:expr) => {
        impl<T: Scalar> $name<$right> for $left {
            type Output = Condition<T>;

            #[track_caller]
            fn $method(self, other: $right) -> Condition<T> {
                let ($x, $y) = (&self.0, other.0.operand());
                Condition($value)
            }
        }
    };
}

logic!(Condition<T>, &Condition<T>);
