//! The usual functions of numbers, on device scalars.

use std::f64::consts::{LN_2, LOG2_E, LOG10_E};
use std::ops::Rem;

use super::apply::{apply, select};
use super::operand::Coefficient;
use super::term::Weight;
use crate::base::call_site;
use crate::ir::Elementary;
use crate::{DeviceScalar, Scalar};

impl<T: Scalar> DeviceScalar<T> {
    /// The scalar as an operand of a function.
    pub(crate) fn operand(&self) -> Weight<T> {
        self.storage.clone().into()
    }

    #[track_caller]
    pub(crate) fn unary(&self, function: Elementary) -> Self {
        apply(self.device(), function, &[self.operand()], (1, 1))
    }

    #[track_caller]
    pub(crate) fn binary(&self, function: Elementary, other: Weight<T>) -> Self {
        apply(self.device(), function, &[self.operand(), other], (1, 1))
    }

    /// A function of a real number, or for a complex one what `otherwise` gives.
    #[track_caller]
    fn real_or(&self, function: Elementary, otherwise: impl FnOnce(fn(f64) -> T) -> Self) -> Self {
        let _site = call_site::hold();
        match T::DTYPE.is_complex() {
            true => otherwise(|x| T::from_re_im(x, 0.0)),
            false => self.unary(function),
        }
    }
}

macro_rules! functions {
    ($($name:ident $function:ident $doc:literal,)*) => {$(
        #[doc = concat!("Starts computing ", $doc, ".")]
        #[track_caller]
        pub fn $name(&self) -> Self {
            self.unary(Elementary::$function)
        }
    )*};
    ($($name:ident($other:ident) $function:ident $doc:literal,)*) => {$(
        #[doc = concat!("Starts computing ", $doc, ".")]
        #[track_caller]
        pub fn $name(&self, $other: impl Coefficient<T>) -> Self {
            self.binary(Elementary::$function, $other.into_operand())
        }
    )*};
}

/// The functions of real and complex numbers. As with `f64`'s own, an argument outside the domain is no failure: it
/// gives a NaN or an infinity. A complex function gives its principal value.
///
/// ```
/// use linflow::{Device, DeviceScalar};
///
/// # futures::executor::block_on(async {
/// let angle = DeviceScalar::new(&Device::cpu(), 0.5_f64);
/// let again = angle.sin().atan2(angle.cos());
/// assert!((again.await? - 0.5).abs() < 1e-15);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
impl<T: Scalar> DeviceScalar<T> {
    functions! {
        exp Exp "e to this power",
        ln Ln "the natural logarithm",
        sin Sin "the sine",
        cos Cos "the cosine",
        tan Tan "the tangent",
        sinh Sinh "the hyperbolic sine",
        cosh Cosh "the hyperbolic cosine",
        tanh Tanh "the hyperbolic tangent",
        asin Asin "the arcsine",
        acos Acos "the arccosine",
        atan Atan "the arctangent",
        asinh Asinh "the inverse hyperbolic sine",
        acosh Acosh "the inverse hyperbolic cosine",
        atanh Atanh "the inverse hyperbolic tangent",
    }

    functions! {
        powf(exponent) Pow "this to a power",
    }

    /// Starts computing two to this power.
    #[track_caller]
    pub fn exp2(&self) -> Self {
        self.real_or(Elementary::Exp2, |number| (self * number(LN_2)).exp())
    }

    /// Starts computing the logarithm to the base two.
    #[track_caller]
    pub fn log2(&self) -> Self {
        self.real_or(Elementary::Log2, |number| self.ln() * number(LOG2_E))
    }

    /// Starts computing the logarithm to the base ten.
    #[track_caller]
    pub fn log10(&self) -> Self {
        self.real_or(Elementary::Log10, |number| self.ln() * number(LOG10_E))
    }

    /// Starts computing the logarithm to a `base`.
    #[track_caller]
    pub fn log(&self, base: impl Coefficient<T>) -> Self {
        self.ln()
            / apply(
                self.device(),
                Elementary::Ln,
                &[base.into_operand()],
                (1, 1),
            )
    }

    /// Starts computing the sine and the cosine.
    #[track_caller]
    pub fn sin_cos(&self) -> (Self, Self) {
        (self.sin(), self.cos())
    }

    /// Starts computing one over this.
    #[track_caller]
    pub fn recip(&self) -> Self {
        let operands = [Weight::host(T::ONE), self.operand()];
        apply(self.device(), Elementary::Div, &operands, (1, 1))
    }

    /// Starts computing this to a whole power, by multiplications.
    #[track_caller]
    pub fn powi(&self, exponent: i32) -> Self {
        let Some(top) = exponent.unsigned_abs().checked_ilog2() else {
            return self.powf(T::ZERO);
        };
        let mut power = self.clone();
        for bit in (0..top).rev() {
            power = &power * &power;
            if exponent.unsigned_abs() >> bit & 1 == 1 {
                power = power * self;
            }
        }
        if exponent < 0 { power.recip() } else { power }
    }
}

/// The functions of real numbers alone.
impl<T: Scalar<Real = T>> DeviceScalar<T> {
    functions! {
        cbrt Cbrt "the cube root",
        exp_m1 ExpM1 "eˣ − 1, which is accurate near zero",
        ln_1p Ln1p "ln(1 + x), which is accurate near zero",
        signum Signum "one with this sign, even that of a zero",
        floor Floor "the nearest whole number that is not above this",
        ceil Ceil "the nearest whole number that is not below this",
        round Round "the nearest whole number, with halves going away from zero",
        trunc Trunc "the whole part",
    }

    functions! {
        atan2(x) Atan2 "the angle of the point that has this y, from −π to π",
        hypot(other) Hypot "the length of the vector of this and `other`",
        min(other) Min "the lesser of two numbers. A NaN gives the other",
        max(other) Max "the greater of two numbers. A NaN gives the other",
        copysign(sign) Copysign "this magnitude with the sign of another number",
    }

    /// Starts computing the remainder of a division that is not negative, as for an angle. `%` gives that with this
    /// sign.
    #[track_caller]
    pub fn rem_euclid(&self, divisor: impl Coefficient<T>) -> Self {
        let size = apply(
            self.device(),
            Elementary::Abs,
            &[divisor.into_operand()],
            (1, 1),
        );
        let rest = self % &size;
        select(
            &rest.lt(T::ZERO).0.storage,
            [(&rest + size).operand(), rest.operand()],
        )
    }

    /// Starts computing what is left without the whole part.
    #[track_caller]
    pub fn fract(&self) -> Self {
        self - self.trunc()
    }

    /// Starts converting radians to degrees.
    #[track_caller]
    pub fn to_degrees(&self) -> Self {
        self * T::from_re_im(1.0_f64.to_degrees(), 0.0)
    }

    /// Starts converting degrees to radians.
    #[track_caller]
    pub fn to_radians(&self) -> Self {
        self * T::from_re_im(1.0_f64.to_radians(), 0.0)
    }

    /// Starts computing the nearest number from `low` to `high`. A NaN stays, and if `low` is the greater, `high` wins.
    #[track_caller]
    pub fn clamp(&self, low: impl Coefficient<T>, high: impl Coefficient<T>) -> Self {
        let (low, high) = (low.into_operand(), high.into_operand());
        let is_low = self.binary(Elementary::Less, low.clone());
        let raised = select(&is_low.storage, [low, self.operand()]);
        let operands = [high.clone(), raised.operand()];
        let is_high = apply(self.device(), Elementary::Less, &operands, (1, 1));
        select(&is_high.storage, operands)
    }
}

macro_rules! remainder {
    ($($scalar:ty),*) => {$(
        impl<T: Scalar<Real = T>, R: Coefficient<T>> Rem<R> for $scalar {
            type Output = DeviceScalar<T>;

            #[track_caller]
            fn rem(self, divisor: R) -> DeviceScalar<T> {
                self.binary(Elementary::Rem, divisor.into_operand())
            }
        }
    )*};
}

remainder!(DeviceScalar<T>, &DeviceScalar<T>);
