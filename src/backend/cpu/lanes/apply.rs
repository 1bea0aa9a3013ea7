//! Functions of single elements, on all lanes.

use super::matrix::{Matrix, Operands};
use super::vector::{Number, Real};
use crate::Scalar;
use crate::backend::cpu::formula::real;
use crate::ir::Elementary;

/// An operand that is repeated to the output's shape, or else the constant that stands in for it.
#[derive(Clone, Copy)]
struct Input<'a, N>(Result<Matrix<'a, N>, N>);

impl<'a, N: Number> Input<'a, N> {
    #[inline(always)]
    fn new(step: &Operands<'a, N>, index: usize) -> Self {
        Self(match step.has(index) {
            true => Ok(step.matrix(index).repeated(&step.call.args[0])),
            false => Err(step.constant(index % 2)),
        })
    }

    #[inline(always)]
    fn get(&self, i: usize, j: usize) -> N {
        match self.0 {
            Ok(matrix) => matrix.get(i, j),
            Err(constant) => constant,
        }
    }
}

/// Gives the lanes that the ordinary routine must do instead.
#[inline(always)]
pub(super) fn apply<N: Number>(step: &Operands<'_, N>, function: Elementary) -> u32 {
    let (out, y, zero) = (step.matrix(0), Input::new(step, 2), step.zero);
    macro_rules! fill {
        (|$i:ident, $j:ident| $value:expr) => {
            out.fill(
                #[inline(always)]
                |$i, $j| $value,
            )
        };
    }
    if function == Elementary::Select {
        let condition = step.of::<N::Real>(1).repeated(&step.call.args[0]);
        let z = Input::new(step, 3);
        fill!(|i, j| {
            let (holds, y, z) = (condition.get(i, j), y.get(i, j), z.get(i, j));
            N::new(
                holds.if_above(zero, y.re(), z.re()),
                holds.if_above(zero, y.im(), z.im()),
            )
        });
        return 0;
    }
    let x = Input::new(step, 1);
    macro_rules! of_reals {
        (|$x:ident, $y:pat_param| $value:expr) => {
            fill!(|i, j| {
                let ($x, $y) = (x.get(i, j).re(), y.get(i, j).re());
                N::real($value)
            })
        };
    }
    match function {
        Elementary::Copy => fill!(|i, j| x.get(i, j)),
        Elementary::Neg => fill!(|i, j| -x.get(i, j)),
        Elementary::Conj => fill!(|i, j| x.get(i, j).conj()),
        Elementary::Add => fill!(|i, j| x.get(i, j) + y.get(i, j)),
        Elementary::Sub => fill!(|i, j| x.get(i, j) - y.get(i, j)),
        Elementary::Mul => fill!(|i, j| x.get(i, j) * y.get(i, j)),
        _ if N::IS_COMPLEX => return !0,
        Elementary::Div => of_reals!(|x, y| x / y),
        Elementary::Abs => of_reals!(|x, _| x.abs()),
        Elementary::Sqrt => of_reals!(|x, _| x.sqrt()),
        Elementary::Less => of_reals!(|x, y| y.if_above(x, zero.splat(1.0), zero)),
        Elementary::LessOrEqual => of_reals!(|x, y| x.if_above(y, zero, are_ordered(x, y))),
        Elementary::Equal => {
            of_reals!(|x, y| x.if_above(y, zero, y.if_above(x, zero, are_ordered(x, y))))
        }
        Elementary::IsFinite => {
            of_reals!(|x, _| zero
                .splat(f64::INFINITY)
                .if_above(x.abs(), zero.splat(1.0), zero))
        }
        Elementary::Min => of_reals!(|x, y| y.if_above(x, x, unless_nan(y, y, x))),
        Elementary::Max => of_reals!(|x, y| x.if_above(y, x, unless_nan(y, y, x))),
        Elementary::Exp => of_reals!(|x, _| exp(x)),
        // A NaN is not above zero, and must stay.
        Elementary::Weighted => of_reals!(|x, y| x.abs().if_above(zero, x * y, x.abs())),
        _ => of_reals!(|x, y| each_lane(function, x, y)),
    }
    0
}

#[inline(always)]
fn unless_nan<R: Real>(x: R, then: R, otherwise: R) -> R {
    x.abs().if_above(x.splat(-1.0), then, otherwise)
}

/// One, or zero if either is a NaN.
#[inline(always)]
fn are_ordered<R: Real>(x: R, y: R) -> R {
    unless_nan(x.abs() + y.abs(), x.splat(1.0), x.splat(0.0))
}

/// eˣ as 2ⁿ·eʳ, with r at most ln(2) / 2 and its Taylor series.
#[inline(always)]
fn exp<R: Real>(x: R) -> R {
    /// The part of ln(2) whose multiples are exact, and the rest.
    const LN_2: [f64; 2] = [0.693_145_751_953_125, 1.428_606_820_309_417_3e-6];
    let (limit, degree) = if size_of::<R::Lane>() == 4 {
        (110.0, 7)
    } else {
        (760.0, 13)
    };
    let (low, high, one) = (x.splat(-limit), x.splat(limit), x.splat(1.0));
    let x = x.if_above(high, high, low.if_above(x, low, x));
    let n = (x * x.splat(std::f64::consts::LOG2_E)).round();
    let r = x
        .sub_product(n, x.splat(LN_2[0]))
        .sub_product(n, x.splat(LN_2[1]));
    let (mut series, mut coefficients) = (x.splat(0.0), [1.0; 14]);
    for k in 2..=degree {
        coefficients[k] = coefficients[k - 1] / k as f64;
    }
    for k in (1..=degree).rev() {
        series = x.splat(coefficients[k]).add_product(series, r);
    }
    // 2ⁿ itself may be out of range.
    let half = (n * x.splat(0.5)).round();
    one.add_product(series, r) * half.power_of_two() * (n - half).power_of_two()
}

#[inline(always)]
fn each_lane<R: Real>(function: Elementary, mut x: R, y: R) -> R {
    #[inline(never)]
    fn run<T: Scalar>(function: Elementary, x: &mut [T], y: &[T]) {
        for (x, y) in x.iter_mut().zip(y) {
            *x = T::from_re_im(real(function, x.re_im().0, y.re_im().0, 0.0), 0.0);
        }
    }
    run(function, x.lanes_mut(), y.lanes());
    x
}
