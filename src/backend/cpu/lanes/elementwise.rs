//! Sums, scalings, triangles and reductions, on all lanes.
//!
//! Like those of the other files, each function gives the lanes that the ordinary routine must do again.

use num_complex::Complex;

use super::matrix::Operands;
use super::vector::{Number, Real};
use crate::ir::{Combine, Map, Reduction};

/// A coefficient: a constant, perhaps times a 1×1 operand.
#[derive(Clone, Copy)]
pub(super) struct Coefficient<N> {
    value: N,
    /// Whether the lanes have values of their own, so that some may be zero.
    varies: bool,
    is_real: bool,
    is_one: bool,
}

impl<N: Number> Coefficient<N> {
    /// The coefficient with this constant and this operand, unless the constant is zero.
    #[inline(always)]
    pub fn new(step: &Operands<'_, N>, which: usize, operand: Option<usize>) -> Option<Self> {
        let constant = step.call.constants[which];
        let host = Self {
            value: step.constant(which),
            varies: false,
            is_real: constant.im == 0.0,
            is_one: constant == Complex::ONE,
        };
        match operand.filter(|&index| step.has(index)) {
            _ if constant == Complex::ZERO => None,
            Some(index) => Some(Self {
                value: host.times(step.matrix(index).get(0, 0)),
                varies: true,
                is_real: false,
                is_one: false,
            }),
            None => Some(host),
        }
    }

    /// The value, if all lanes have the same.
    #[inline(always)]
    pub fn constant(&self) -> Option<N> {
        (!self.varies).then_some(self.value)
    }

    #[inline(always)]
    pub fn is_one(&self) -> bool {
        self.is_one
    }

    /// The coefficient times `x`. A zero one leaves even a NaN out, and a real one leaves the parts apart.
    #[inline(always)]
    pub fn times(&self, x: N) -> N {
        let product = match !N::IS_COMPLEX || self.is_real {
            true => x.scale(self.value.re()),
            false => self.value * x,
        };
        if !self.varies {
            return product;
        }
        let (size, zero) = (self.value.magnitude(), x.re().splat(0.0));
        // A NaN is not above zero, and must stay.
        let otherwise = size * zero;
        N::new(
            size.if_above(zero, product.re(), otherwise),
            size.if_above(zero, product.im(), otherwise),
        )
    }
}

#[inline(always)]
pub(super) fn combine<N: Number>(step: &Operands<'_, N>, kind: Combine) -> u32 {
    let (out, x, y) = (step.matrix(0), step.matrix(1), step.matrix(2));
    let (alpha, beta) = (
        Coefficient::new(step, 0, Some(3)),
        Coefficient::new(step, 1, Some(4)),
    );
    let (zero, beta) = (N::real(step.zero), beta.filter(|_| step.has(2)));
    let value = alpha.map_or(zero, |alpha| alpha.value);
    match (kind, alpha.filter(|_| step.has(1)), beta) {
        (Combine::Sum, Some(alpha), Some(beta)) => out.fill(
            #[inline(always)]
            |i, j| alpha.times(x.get(i, j)) + beta.times(y.get(i, j)),
        ),
        (Combine::Sum, Some(factor), None) | (Combine::Sum, None, Some(factor)) => {
            let only = if beta.is_some() { y } else { x };
            out.fill(
                #[inline(always)]
                |i, j| factor.times(only.get(i, j)),
            );
        }
        (Combine::Shift, _, Some(beta)) => out.fill(
            #[inline(always)]
            |i, j| value + beta.times(y.get(i, j)),
        ),
        (Combine::Sum, ..) => out.fill(|_, _| zero),
        (Combine::Shift, ..) => out.fill(|_, _| value),
        (Combine::Product, ..) => out.fill(
            #[inline(always)]
            |i, j| x.get(i, j) * y.get(i, j),
        ),
        (Combine::Quotient | Combine::Divide, ..) if !N::IS_COMPLEX => out.fill(
            #[inline(always)]
            |i, j| {
                N::real(
                    x.get(i, j).re()
                        / if kind == Combine::Divide {
                            value
                        } else {
                            y.get(i, j)
                        }
                        .re(),
                )
            },
        ),
        _ => return !0,
    }
    0
}

#[inline(always)]
pub(super) fn map<N: Number>(step: &Operands<'_, N>, kind: Map) -> u32 {
    if kind == Map::Permutation {
        return !0;
    }
    let (a, zero, one) = (
        step.matrix(1),
        N::real(step.zero),
        N::real(step.zero.splat(1.0)),
    );
    step.matrix(0).fill(
        #[inline(always)]
        |i, j| match kind {
            Map::Identity | Map::UnitLower | Map::UnitUpper if i == j => one,
            Map::SelfAdjoint if i == j => N::real(a.get(i, i).re()),
            Map::Lower | Map::UnitLower | Map::SelfAdjoint if i >= j => a.get(i, j),
            Map::Upper | Map::UnitUpper if i <= j => a.get(i, j),
            Map::SelfAdjoint => a.get(j, i).conj(),
            _ => zero,
        },
    );
    0
}

#[inline(always)]
pub(super) fn reduce<N: Number>(step: &Operands<'_, N>, kind: Reduction) -> u32 {
    if N::IS_COMPLEX && kind == Reduction::MaxAbs {
        return !0;
    }
    let (a, b, zero) = (step.matrix(1), step.matrix(2), step.zero);
    let (mut sum, mut largest) = (N::real(zero), zero);
    for j in 0..a.cols {
        for i in 0..a.rows {
            let x = a.get(i, j);
            sum = match kind {
                Reduction::Dot => sum.add_product(x.conj(), b.get(i, j)),
                Reduction::Sum if (i, j) == (0, 0) => x,
                Reduction::Sum => sum + x,
                Reduction::SquaredNorm | Reduction::Norm | Reduction::MaxAbs => {
                    largest = x.magnitude().if_above(largest, x.magnitude(), largest);
                    N::real(sum.re() + x.square())
                }
            };
        }
    }
    // The ordinary routine has more range, and is exact about what is not finite.
    let (one, size) = (zero.splat(1.0), sum.magnitude());
    let mut is_doubtful = zero.splat(1e30).if_above(size, zero, one);
    match kind {
        Reduction::Dot | Reduction::Sum => step.matrix(0).set(0, 0, sum),
        Reduction::MaxAbs => step.of(0).set(0, 0, largest),
        Reduction::SquaredNorm => step.of(0).set(0, 0, sum.re()),
        Reduction::Norm => {
            let is_tiny = largest.if_above(zero, one, zero);
            is_doubtful = size.if_above(zero.splat(1e-30), is_doubtful, is_doubtful + is_tiny);
            step.of(0).set(0, 0, sum.re().sqrt());
        }
    }
    is_doubtful.bits()
}
