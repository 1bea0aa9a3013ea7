//! Functions of single elements, on all lanes.
//!
//! Most steps of a nonlinear program are such, and of few elements. So their operands are decoded once, and a run of
//! them chooses its instructions once.

use num_complex::Complex;

use super::matrix::{Matrix, Place};
use super::vector::{Number, Real};
use crate::Scalar;
use crate::backend::cpu::formula::real;
use crate::ir::{Call, Combine, Elementary, Opcode};

/// One function, for each element of its output.
pub(super) struct Application {
    function: Elementary,
    shape: (usize, usize),
    out: Place,
    /// Each operand, or else the constant that stands in for it.
    operands: [Result<Place, Complex<f64>>; 3],
}

impl Application {
    /// The step as a function of single elements, if it is one that has vector code.
    pub fn of(call: &Call) -> Option<Self> {
        use Elementary as E;
        let [out, x, y, alpha, _] = call.operands();
        let function = match call.opcode {
            Opcode::Apply(function) => function,
            Opcode::Combine(Combine::Product) => E::Mul,
            Opcode::Combine(Combine::Sum)
                if call.constants[0] == Complex::ONE
                    && x.is_present()
                    && !y.is_present()
                    && !alpha.is_present() =>
            {
                E::Copy
            }
            _ => return None,
        };
        let has_complex_form = matches!(
            function,
            E::Copy | E::Neg | E::Conj | E::Add | E::Sub | E::Mul | E::Select
        );
        let views = [0, 1, 2, 3].map(|index| {
            Some(call.args[index]).filter(|view| view.is_present() && index <= function.arity())
        });
        let is_flat = (views.iter().flatten())
            .all(|view| view.len() == 1 || (view.len() == out.len() && view.is_packed(1)));
        let [_, operands @ ..] = std::array::from_fn::<_, 4, _>(|index| {
            views[index]
                .map(|view| Place::new(view, is_flat))
                .ok_or(call.constants[index % 2])
        });
        (has_complex_form || !call.dtype.is_complex()).then(|| Self {
            function,
            shape: if is_flat {
                (out.len(), 1)
            } else {
                (out.rows as usize, out.cols as usize)
            },
            out: Place::new(out, is_flat),
            operands,
        })
    }
}

/// # Safety
///
/// As for [`Operands::new`](super::matrix::Operands::new), for the call that this was made of.
#[inline(always)]
pub(super) unsafe fn apply<N: Number>(
    step: &Application,
    zero: N::Real,
    memory: *mut u8,
    iteration: u32,
) {
    let (function, mut constants) = (step.function, [N::real(zero); 3]);
    let constants = constants.as_mut_ptr();
    macro_rules! operand {
        ($index:literal) => {
            // SAFETY: the caller's promise, and the constants outlive the matrices. A condition is never a constant.
            unsafe {
                match step.operands[$index] {
                    Ok(place) => place.matrix(step.shape, memory, iteration),
                    Err(value) => {
                        constants.add($index).write(N::new(zero.splat(value.re), zero.splat(value.im)));
                        Matrix::filled(step.shape, constants.add($index).cast())
                    }
                }
            }
        };
    }
    // SAFETY: the caller's promise.
    let out: Matrix<'_, N> = unsafe { step.out.matrix(step.shape, memory, iteration) };
    let y: Matrix<'_, N> = operand!(1);
    macro_rules! fill {
        (|$i:ident, $j:ident| $value:expr) => {
            out.fill(
                #[inline(always)]
                |$i, $j| $value,
            )
        };
    }
    if function == Elementary::Select {
        let (condition, z): (Matrix<'_, N::Real>, Matrix<'_, N>) = (operand!(0), operand!(2));
        return fill!(|i, j| {
            let (holds, y, z) = (condition.get(i, j), y.get(i, j), z.get(i, j));
            N::new(
                holds.if_above(zero, y.re(), z.re()),
                holds.if_above(zero, y.im(), z.im()),
            )
        });
    }
    let x: Matrix<'_, N> = operand!(0);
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
        _ if N::IS_COMPLEX => unreachable!("the ordinary routine has that step"),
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
