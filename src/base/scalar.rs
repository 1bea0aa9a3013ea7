//! The four element types.

use std::fmt::{Debug, Display};
use std::ops::{Add, AddAssign, Div, Mul, MulAssign, Neg, Range, Sub, SubAssign};

use num_complex::Complex;

pub(crate) use sealed::Dtype;

mod sealed {
    /// A scalar type as a value, for the layers below the generic API.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub enum Dtype {
        F32,
        F64,
        C32,
        C64,
    }

    pub trait Sealed: bytemuck::Pod {
        #[doc(hidden)]
        const DTYPE: Dtype;
    }
}

impl Dtype {
    /// The bytes in one element.
    pub(crate) const fn size(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F64 | Self::C32 => 8,
            Self::C64 => 16,
        }
    }

    pub(crate) const fn is_double(self) -> bool {
        matches!(self, Self::F64 | Self::C64)
    }

    /// The type of the real part.
    pub(crate) const fn real(self) -> Self {
        match self {
            Self::F32 | Self::C32 => Self::F32,
            Self::F64 | Self::C64 => Self::F64,
        }
    }

    /// The gap between one and the next larger number.
    pub(crate) const fn epsilon(self) -> f64 {
        match self.real() {
            Self::F32 => f32::EPSILON as f64,
            _ => f64::EPSILON,
        }
    }

    /// The least normal number.
    pub(crate) const fn least(self) -> f64 {
        match self.real() {
            Self::F32 => f32::MIN_POSITIVE as f64,
            _ => f64::MIN_POSITIVE,
        }
    }

    /// The greatest finite number.
    pub(crate) const fn greatest(self) -> f64 {
        match self.real() {
            Self::F32 => f32::MAX as f64,
            _ => f64::MAX,
        }
    }

    pub(crate) const fn is_complex(self) -> bool {
        matches!(self, Self::C32 | Self::C64)
    }
}

/// An element type: `f32`, `f64`, [`Complex<f32>`] or [`Complex<f64>`]. `Debug` and traces call the
/// last two C32 and C64, after their parts.
///
/// The trait is sealed. Its few items let one function serve all four types, which are all
/// [`Pod`](crate::Pod).
///
/// # Examples
///
/// ```
/// use linflow::{Complex, Scalar};
///
/// fn magnitude<T: Scalar>(x: T) -> f64 {
///     let (re, im) = x.re_im();
///     re.hypot(im)
/// }
/// assert_eq!(magnitude(-2.0_f32), 2.0);
/// assert_eq!(magnitude(Complex::new(3.0_f64, 4.0)), 5.0);
/// ```
pub trait Scalar:
    sealed::Sealed
    + Copy
    + Debug
    + Display
    + Default
    + PartialEq
    + Send
    + Sync
    + Unpin
    + 'static
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
    + AddAssign
    + SubAssign
    + MulAssign
{
    /// The type of the real part.
    type Real: Scalar<Real = Self::Real> + PartialOrd;

    /// Zero.
    const ZERO: Self;

    /// One.
    const ONE: Self;

    /// Rounds `re + i·im` to this type. A real type ignores `im`.
    fn from_re_im(re: f64, im: f64) -> Self;

    /// The real and imaginary parts, exactly.
    fn re_im(self) -> (f64, f64);
}

/// The most terms that are added in turn, where there are many more. A running sum of k like terms
/// can be off by k·ε/4.
pub(crate) const PIECE: usize = 2048;

/// The sum of the terms with these indices. `piece` adds up to [`PIECE`] of them, and the pieces
/// are added by halves.
#[inline]
pub(crate) fn long_sum<T: Scalar>(terms: Range<usize>, piece: impl Fn(Range<usize>) -> T) -> T {
    #[cold]
    fn by_halves<T: Scalar>(terms: Range<usize>, piece: &dyn Fn(Range<usize>) -> T) -> T {
        if terms.len() <= PIECE {
            return piece(terms);
        }
        let middle = terms.start + terms.len() / 2;
        by_halves(terms.start..middle, piece) + by_halves(middle..terms.end, piece)
    }
    match terms.len() <= PIECE {
        true => piece(terms),
        false => by_halves(terms, &piece),
    }
}

macro_rules! scalars {
    ($real:ty, $real_dtype:ident, $complex_dtype:ident) => {
        impl sealed::Sealed for $real {
            const DTYPE: Dtype = Dtype::$real_dtype;
        }

        impl Scalar for $real {
            type Real = $real;
            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;

            #[inline]
            fn from_re_im(re: f64, _im: f64) -> Self {
                re as $real
            }

            #[inline]
            fn re_im(self) -> (f64, f64) {
                (f64::from(self), 0.0)
            }
        }

        impl sealed::Sealed for Complex<$real> {
            const DTYPE: Dtype = Dtype::$complex_dtype;
        }

        impl Scalar for Complex<$real> {
            type Real = $real;
            const ZERO: Self = Complex::new(0.0, 0.0);
            const ONE: Self = Complex::new(1.0, 0.0);

            #[inline]
            fn from_re_im(re: f64, im: f64) -> Self {
                Complex::new(re as $real, im as $real)
            }

            #[inline]
            fn re_im(self) -> (f64, f64) {
                (f64::from(self.re), f64::from(self.im))
            }
        }
    };
}

scalars!(f32, F32, C32);
scalars!(f64, F64, C64);

/// A number of any type, in double precision.
#[inline]
pub(crate) fn widen<T: Scalar>(x: T) -> Complex<f64> {
    let (re, im) = x.re_im();
    Complex::new(re, im)
}

/// The nearest `T`. A real type drops the imaginary part.
#[inline]
pub(crate) fn narrow<T: Scalar>(value: impl Into<Complex<f64>>) -> T {
    let Complex { re, im } = value.into();
    T::from_re_im(re, im)
}

#[inline]
pub(crate) fn modulus<T: Scalar>(x: T) -> f64 {
    match T::DTYPE.is_complex() {
        true => widen(x).norm(),
        false => x.re_im().0.abs(),
    }
}
