//! The derivatives of the functions of single elements.

use std::f64::consts::{LN_2, LOG2_E, LOG10_E};

use crate::dense::Weight;
use crate::ir::Elementary;
use crate::{DeviceScalar, Scalar};

/// The derivative of a function by one of its operands.
pub(super) enum Partial<T: Scalar> {
    Zero,
    One,
    Value(Weight<T>),
}

/// Whether a function's derivatives are finite wherever its value is. If not, a tangent of zero must hide them.
pub(super) fn is_smooth(function: Elementary) -> bool {
    use Elementary as E;
    matches!(
        function,
        E::Neg | E::Sub | E::Mul | E::Exp | E::Sin | E::Cos
    )
}

/// The derivative of `function` by its operand with this `index`. `operand` gives those, and with 2 the function's
/// value.
#[track_caller]
pub(super) fn partial<T: Scalar<Real = T>>(
    function: Elementary,
    index: usize,
    operand: &dyn Fn(usize) -> DeviceScalar<T>,
) -> Partial<T> {
    use Elementary as E;
    let (x, y, value) = (|| operand(0), || operand(1), || operand(2));
    let number = |value: f64| T::from_re_im(value, 0.0);
    let weighted =
        |weight: DeviceScalar<T>, x: DeviceScalar<T>| weight.binary(E::Weighted, x.operand());
    // 1 − x², without cancellation.
    let complement = || -(x() - T::ONE) * (x() + T::ONE);
    let partial = match (function, index) {
        (E::Copy | E::Conj | E::Add, _) | (E::Sub | E::Rem, 0) => return Partial::One,
        (E::Neg | E::Sub, _) => return Partial::Value(Weight::host(-T::ONE)),
        (E::Signum | E::Floor | E::Ceil | E::Round | E::Trunc, _)
        | (E::IsFinite | E::Succeeded | E::Less | E::LessOrEqual | E::Equal, _)
        | (E::Copysign, 1..) => return Partial::Zero,
        (E::Abs, _) => x().signum(),
        (E::Sqrt, _) => (value() + value()).recip(),
        (E::Cbrt, _) => (value() * value() * number(3.0)).recip(),
        (E::Exp, _) => value(),
        (E::Exp2, _) => value() * number(LN_2),
        (E::ExpM1, _) => x().exp(),
        (E::Ln, _) => x().recip(),
        (E::Log2, _) => x().recip() * number(LOG2_E),
        (E::Log10, _) => x().recip() * number(LOG10_E),
        (E::Ln1p, _) => (x() + T::ONE).recip(),
        (E::Sin, _) => x().cos(),
        (E::Cos, _) => -x().sin(),
        (E::Tan, _) => value() * value() + T::ONE,
        (E::Asin, _) => complement().sqrt().recip(),
        (E::Acos, _) => -complement().sqrt().recip(),
        (E::Atan, _) => (x() * x() + T::ONE).recip(),
        (E::Sinh, _) => x().cosh(),
        (E::Cosh, _) => x().sinh(),
        (E::Tanh, _) => x().cosh().powi(-2),
        (E::Asinh, _) => x().hypot(T::ONE).recip(),
        (E::Acosh, _) => (-complement()).sqrt().recip(),
        (E::Atanh, _) => complement().recip(),
        (E::Mul | E::Weighted, _) => operand(1 - index),
        (E::Div, 0) => y().recip(),
        (E::Div, _) => -(value() / y()),
        (E::Rem, _) => ((value() - x()) / y()).round(),
        (E::Pow, 0) => weighted(y(), x().powf(y() - T::ONE)),
        (E::Pow, _) => weighted(value(), x().ln()),
        (E::Atan2, _) => {
            let length = x().hypot(y());
            (if index == 0 { y() } else { -x() }) / &length / &length
        }
        (E::Hypot, _) => weighted(operand(index), value().recip()),
        (E::Copysign, _) => x().signum() * y().signum(),
        (E::Min | E::Max | E::Select, _) => unreachable!("a choice takes one side's derivative"),
    };
    Partial::Value(partial.operand())
}
