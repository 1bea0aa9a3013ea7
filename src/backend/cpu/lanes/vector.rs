//! Real and complex numbers with a value in each lane, over pulp.
//!
//! Everything here is inlined, since only then does it get the instructions that pulp has enabled.

use std::ops::{Add, Div, Mul, Neg, Sub};

use bytemuck::Pod;
use pulp::Simd;

use crate::Scalar;

/// A real or a complex number in each lane. A value shows that the processor has its instructions.
pub(super) trait Number:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Neg<Output = Self>
{
    type Real: Real;
    const IS_COMPLEX: bool;

    /// A real number drops the second part.
    fn new(re: Self::Real, im: Self::Real) -> Self;
    fn re(self) -> Self::Real;
    fn im(self) -> Self::Real;
    /// `self + a * b`.
    fn add_product(self, a: Self, b: Self) -> Self;
    /// `self - a * b`.
    fn sub_product(self, a: Self, b: Self) -> Self;

    #[inline(always)]
    fn real(re: Self::Real) -> Self {
        Self::new(re, re.splat(0.0))
    }

    #[inline(always)]
    fn conj(self) -> Self {
        Self::new(self.re(), -self.im())
    }

    #[inline(always)]
    fn scale(self, factor: Self::Real) -> Self {
        Self::new(self.re() * factor, self.im() * factor)
    }

    /// The square of the modulus.
    #[inline(always)]
    fn square(self) -> Self::Real {
        match Self::IS_COMPLEX {
            true => (self.re() * self.re()).add_product(self.im(), self.im()),
            false => self.re() * self.re(),
        }
    }

    /// The size by which pivots are compared.
    #[inline(always)]
    fn magnitude(self) -> Self::Real {
        match Self::IS_COMPLEX {
            true => self.re().abs() + self.im().abs(),
            false => self.re().abs(),
        }
    }

    /// One over a number whose square is in range.
    #[inline(always)]
    fn inverse(self) -> Self {
        let one = self.re().splat(1.0);
        match Self::IS_COMPLEX {
            true => self.conj().scale(one / self.square()),
            false => Self::real(one / self.re()),
        }
    }
}

pub(super) trait Real: Number<Real = Self> + Div<Output = Self> {
    type Lane: Scalar + PartialOrd;
    const LANES: usize;

    /// Another number of the same kind, with `value` in each lane.
    fn splat(self, value: f64) -> Self;
    fn lanes(&self) -> &[Self::Lane];
    fn lanes_mut(&mut self) -> &mut [Self::Lane];
    fn abs(self) -> Self;
    fn sqrt(self) -> Self;
    /// In each lane, `then` if this is greater than `other`, and `otherwise` if not, as with a NaN.
    fn if_above(self, other: Self, then: Self, otherwise: Self) -> Self;

    /// The nearest whole number, for a moderate one.
    fn round(self) -> Self;
    /// Two to this power, which is whole and gives a normal number.
    fn power_of_two(self) -> Self;

    /// A bit for each lane that is not zero.
    #[inline(always)]
    fn bits(self) -> u32 {
        let bit = |lane: usize| u32::from(self.lanes()[lane] != Self::Lane::ZERO) << lane;
        (0..Self::LANES).fold(0, |bits, lane| bits | bit(lane))
    }
}

macro_rules! real {
    ($name:ident, $lane:ty, $vector:ident: $splat:ident $add:ident $sub:ident $mul:ident $div:ident $neg:ident
        $abs:ident $sqrt:ident $add_product:ident $sub_product:ident $above:ident $select:ident) => {
        #[derive(Clone, Copy)]
        #[repr(C)]
        pub(super) struct $name<S: Simd>(S::$vector, S);

        impl<S: Simd> $name<S> {
            #[inline(always)]
            pub fn zero(simd: S) -> Self {
                const { assert!(size_of::<S>() == 0) };
                Self(simd.$splat(0.0), simd)
            }
        }

        real!(@binary $name Add add $add);
        real!(@binary $name Sub sub $sub);
        real!(@binary $name Mul mul $mul);
        real!(@binary $name Div div $div);

        impl<S: Simd> Neg for $name<S> {
            type Output = Self;

            #[inline(always)]
            fn neg(self) -> Self {
                Self(self.1.$neg(self.0), self.1)
            }
        }

        impl<S: Simd> Number for $name<S> {
            type Real = Self;
            const IS_COMPLEX: bool = false;

            #[inline(always)]
            fn new(re: Self, _: Self) -> Self {
                re
            }

            #[inline(always)]
            fn re(self) -> Self {
                self
            }

            #[inline(always)]
            fn im(self) -> Self {
                self.splat(0.0)
            }

            #[inline(always)]
            fn add_product(self, a: Self, b: Self) -> Self {
                Self(self.1.$add_product(a.0, b.0, self.0), self.1)
            }

            #[inline(always)]
            fn sub_product(self, a: Self, b: Self) -> Self {
                Self(self.1.$sub_product(a.0, b.0, self.0), self.1)
            }
        }

        impl<S: Simd> Real for $name<S> {
            type Lane = $lane;
            const LANES: usize = size_of::<S::$vector>() / size_of::<$lane>();

            #[inline(always)]
            fn splat(self, value: f64) -> Self {
                Self(self.1.$splat(value as $lane), self.1)
            }

            #[inline(always)]
            fn lanes(&self) -> &[$lane] {
                lanes_of(&self.0)
            }

            #[inline(always)]
            fn lanes_mut(&mut self) -> &mut [$lane] {
                bytemuck::cast_slice_mut(std::slice::from_mut(&mut self.0))
            }

            #[inline(always)]
            fn abs(self) -> Self {
                Self(self.1.$abs(self.0), self.1)
            }

            #[inline(always)]
            fn sqrt(self) -> Self {
                Self(self.1.$sqrt(self.0), self.1)
            }

            #[inline(always)]
            fn round(self) -> Self {
                let shift = self.splat(1.5 / <$lane>::EPSILON as f64);
                self + shift - shift
            }

            #[inline(always)]
            fn power_of_two(self) -> Self {
                // The sum has the biased exponent in its last bits.
                let mut sum = self + self.splat(1.0 / <$lane>::EPSILON as f64 + f64::from(<$lane>::MAX_EXP - 1));
                for lane in sum.lanes_mut() {
                    *lane = <$lane>::from_bits(lane.to_bits() << (<$lane>::MANTISSA_DIGITS - 1));
                }
                sum
            }

            #[inline(always)]
            fn if_above(self, other: Self, then: Self, otherwise: Self) -> Self {
                Self(self.1.$select(self.1.$above(self.0, other.0), then.0, otherwise.0), self.1)
            }
        }
    };
    (@binary $name:ident $operator:ident $method:ident $function:ident) => {
        impl<S: Simd> $operator for $name<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.1.$function(self.0, other.0), self.1)
            }
        }
    };
}

#[inline(always)]
fn lanes_of<Lane: Pod>(vector: &impl Pod) -> &[Lane] {
    bytemuck::cast_slice(std::slice::from_ref(vector))
}

real!(Singles, f32, f32s: splat_f32s add_f32s sub_f32s mul_f32s div_f32s neg_f32s
    abs_f32s sqrt_f32s mul_add_e_f32s negate_mul_add_e_f32s greater_than_f32s select_f32s);
real!(Doubles, f64, f64s: splat_f64s add_f64s sub_f64s mul_f64s div_f64s neg_f64s
    abs_f64s sqrt_f64s mul_add_e_f64s negate_mul_add_e_f64s greater_than_f64s select_f64s);

/// A complex number in each lane: the real parts, and then the imaginary ones.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Complexes<R>(R, R);

impl<R: Real> Add for Complexes<R> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0, self.1 + other.1)
    }
}

impl<R: Real> Sub for Complexes<R> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0, self.1 - other.1)
    }
}

impl<R: Real> Mul for Complexes<R> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self(
            self.0 * other.0 - self.1 * other.1,
            self.0 * other.1 + self.1 * other.0,
        )
    }
}

impl<R: Real> Neg for Complexes<R> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self(-self.0, -self.1)
    }
}

impl<R: Real> Number for Complexes<R> {
    type Real = R;
    const IS_COMPLEX: bool = true;

    #[inline(always)]
    fn new(re: R, im: R) -> Self {
        Self(re, im)
    }

    #[inline(always)]
    fn re(self) -> R {
        self.0
    }

    #[inline(always)]
    fn im(self) -> R {
        self.1
    }

    #[inline(always)]
    fn add_product(self, a: Self, b: Self) -> Self {
        let re = self.0.add_product(a.0, b.0).sub_product(a.1, b.1);
        Self(re, self.1.add_product(a.0, b.1).add_product(a.1, b.0))
    }

    #[inline(always)]
    fn sub_product(self, a: Self, b: Self) -> Self {
        let re = self.0.sub_product(a.0, b.0).add_product(a.1, b.1);
        Self(re, self.1.sub_product(a.0, b.1).sub_product(a.1, b.0))
    }
}
