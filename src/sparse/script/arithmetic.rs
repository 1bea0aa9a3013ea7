//! The operators and functions with which expressions are written. A truth is one or zero.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Not, Sub};

use crate::ir::Elementary;
use crate::ir::script::{Expr, Register, Vector};

impl From<f64> for Expr {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

impl From<Register> for Expr {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

impl From<Vector> for Expr {
    fn from(vector: Vector) -> Self {
        Self::Element(vector)
    }
}

impl Vector {
    /// The column of the same operand whose index a register holds.
    pub fn at(self, column: Register) -> Self {
        Self {
            column: Some(column),
            ..self
        }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $function:ident),*) => {$(
        operators!(@ $trait $method $function: Expr, Register, Vector);
    )*};
    (@ $trait:ident $method:ident $function:ident: $($left:ty),*) => {$(
        impl<R: Into<Expr>> $trait<R> for $left {
            type Output = Expr;

            fn $method(self, right: R) -> Expr {
                Expr::Apply(Elementary::$function, vec![self.into(), right.into()])
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand Mul, BitOr bitor Max);

impl Not for Expr {
    type Output = Self;

    fn not(self) -> Self {
        self.at_most(0.0)
    }
}

macro_rules! functions {
    ($($(#[$doc:meta])* $method:ident($($operand:ident),*) $function:ident;)*) => {
        /// The functions of scalars.
        pub(crate) trait Arithmetic: Into<Expr> {$(
            $(#[$doc])*
            fn $method(self, $($operand: impl Into<Expr>),*) -> Expr {
                Expr::Apply(Elementary::$function, vec![self.into(), $($operand.into()),*])
            }
        )*}
    };
}

functions! {
    conj() Conj;
    abs() Abs;
    finite() IsFinite;
    real() Copy;
    sqrt() Sqrt;
    hypot(other) Hypot;
    /// The greater, or the one that is not NaN.
    max(other) Max;
    below(other) Less;
    at_most(other) LessOrEqual;
    select(if_true, if_false) Select;
}

impl Arithmetic for Expr {}
impl Arithmetic for Register {}
