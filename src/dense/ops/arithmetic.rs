//! Arithmetic on device scalars, which stays on the device.

use std::any::Any;
use std::borrow::Borrow;
use std::ops::{Add, Div, Mul, Neg, Sub};

use num_complex::Complex;

use super::term::Weight;
use crate::dense::matrix::operation::Operation;
use crate::ir::{Arithmetic, Elementary, Opcode};
use crate::runtime::trace;
use crate::{Device, DeviceScalar, Scalar};

enum Value<'a, T: Scalar> {
    Device(&'a DeviceScalar<T>),
    Host(T),
}

/// Starts an operation on scalars, of which at most one is on the host.
#[track_caller]
fn apply<T: Scalar>(
    device: &Device,
    kind: Arithmetic,
    operands: &[Value<'_, T>],
) -> DeviceScalar<T> {
    if operands
        .iter()
        .any(|operand| matches!(operand, Value::Device(x) if x.needs_apply()))
    {
        return by_elements(device, kind, operands);
    }
    let mut operation = Operation::new::<T>(device, Opcode::Arithmetic(kind));
    for (operand, index) in operands.iter().zip(1..) {
        match operand {
            Value::Device(scalar) => _ = operation.input(index, &scalar.storage),
            Value::Host(value) => operation.constant(0, value.re_im()),
        }
    }
    DeviceScalar::produce(&mut operation)
}

#[track_caller]
fn by_elements<T: Scalar>(
    device: &Device,
    kind: Arithmetic,
    operands: &[Value<'_, T>],
) -> DeviceScalar<T> {
    let function = match kind {
        Arithmetic::Add => Elementary::Add,
        Arithmetic::Sub => Elementary::Sub,
        Arithmetic::Mul => Elementary::Mul,
        Arithmetic::Div => Elementary::Div,
        Arithmetic::Neg => Elementary::Neg,
        Arithmetic::Sqrt => Elementary::Sqrt,
        Arithmetic::Conj => Elementary::Conj,
    };
    let operands = Vec::from_iter(operands.iter().map(|operand| match operand {
        Value::Device(scalar) => scalar.operand(),
        Value::Host(value) => Weight::host(*value),
    }));
    super::apply::apply(device, function, &operands, (1, 1))
}

impl<T: Scalar> DeviceScalar<T> {
    /// Whether its arithmetic needs [`Opcode::Apply`]. A lone value's has an opcode of its own, which can join a chain.
    #[inline]
    fn needs_apply(&self) -> bool {
        self.is_wide() || trace::is_running()
    }

    /// Starts putting `value` on the device.
    #[track_caller]
    pub fn new(device: &Device, value: T) -> Self {
        apply(device, Arithmetic::Neg, &[Value::Host(-value)])
    }

    /// Starts taking the complex conjugate.
    #[track_caller]
    pub fn conjugate(&self) -> Self {
        apply(self.device(), Arithmetic::Conj, &[Value::Device(self)])
    }

    /// Starts taking the magnitude.
    #[track_caller]
    pub fn abs(&self) -> DeviceScalar<T::Real> {
        match self.needs_apply() {
            true => self.unary(Elementary::Abs).cast(),
            false => self.storage.max_abs(),
        }
    }

    /// Starts converting to another type, as [`DeviceMatrix::cast`](crate::DeviceMatrix::cast) does.
    #[track_caller]
    pub fn cast<S: Scalar>(&self) -> DeviceScalar<S> {
        match (self as &dyn Any).downcast_ref() {
            Some(same) => DeviceScalar::clone(same),
            None => DeviceScalar::of(self.storage.cast().into_inner()),
        }
    }

    /// Starts taking the square root: for a complex number the principal one, and for a negative
    /// real number NaN.
    #[track_caller]
    pub fn sqrt(&self) -> Self {
        apply(self.device(), Arithmetic::Sqrt, &[Value::Device(self)])
    }
}

/// Implements all the operators, for a left side that is a scalar or a reference to one.
macro_rules! operators {
    ($($left:tt)?) => {
        impl<T: Scalar> Neg for $($left)? DeviceScalar<T> {
            type Output = DeviceScalar<T>;

            #[track_caller]
            fn neg(self) -> DeviceScalar<T> {
                apply(self.device(), Arithmetic::Neg, &[Value::Device(self.borrow())])
            }
        }

        operators!(@binary Add add $($left)?);
        operators!(@binary Sub sub $($left)?);
        operators!(@binary Mul mul $($left)?);
        operators!(@binary Div div $($left)?);
    };
    (@binary $name:ident $method:ident $($reference:tt)?) => {
        operators!(@one $name $method <T> $($reference)? DeviceScalar<T>, DeviceScalar<T> => T, |x, y| x, [Value::Device(x.borrow()), Value::Device(y.borrow())]);
        operators!(@one $name $method <T> $($reference)? DeviceScalar<T>, &DeviceScalar<T> => T, |x, y| x, [Value::Device(x.borrow()), Value::Device(y.borrow())]);
        operators!(@one $name $method <T> $($reference)? DeviceScalar<T>, T => T, |x, y| x, [Value::Device(x.borrow()), Value::Host(y)]);
        operators!(@host $name $method f32, $($reference)?);
        operators!(@host $name $method f64, $($reference)?);
        operators!(@host $name $method Complex<f32>, $($reference)?);
        operators!(@host $name $method Complex<f64>, $($reference)?);
    };
    // A host value on the left needs an implementation for each type.
    (@host $name:ident $method:ident $host:ty, $($reference:tt)?) => {
        operators!(@one $name $method <> $host, $($reference)? DeviceScalar<$host> => $host, |x, y| y, [Value::Host(x), Value::Device(y.borrow())]);
    };
    (@one $name:ident $method:ident <$($generic:ident)?> $left:ty, $right:ty => $element:ty, |$x:ident, $y:ident| $on:ident, $operands:expr) => {
        impl<$($generic: Scalar)?> $name<$right> for $left {
            type Output = DeviceScalar<$element>;

            #[track_caller]
            fn $method(self, $y: $right) -> Self::Output {
                let $x = self;
                apply::<$element>($on.device(), Arithmetic::$name, &$operands)
            }
        }
    };
}

operators!();
operators!(&);
