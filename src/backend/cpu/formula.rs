//! Applies a formula to each element, some elements at a time.

use smallvec::{SmallVec, smallvec};

use super::reduce::arithmetic;
use super::views::{Wide, conj};
use crate::Scalar;
use crate::base::scalar::{Dtype, narrow, widen};
use crate::ir::{Arithmetic, Call, Elementary, Formula, Place, Report, View};

/// The elements that an instruction takes at a time.
const CHUNK: usize = 128;

/// A function of real numbers.
#[inline(always)]
pub(super) fn real(function: Elementary, x: f64, y: f64, z: f64) -> f64 {
    use Elementary as E;
    match function {
        E::Copy | E::Conj => x,
        E::Neg => -x,
        E::Abs => x.abs(),
        E::Signum => x.signum(),
        E::Sqrt => x.sqrt(),
        E::Cbrt => x.cbrt(),
        E::Exp => x.exp(),
        E::Exp2 => x.exp2(),
        E::ExpM1 => x.exp_m1(),
        E::Ln => x.ln(),
        E::Log2 => x.log2(),
        E::Log10 => x.log10(),
        E::Ln1p => x.ln_1p(),
        E::Sin => x.sin(),
        E::Cos => x.cos(),
        E::Tan => x.tan(),
        E::Asin => x.asin(),
        E::Acos => x.acos(),
        E::Atan => x.atan(),
        E::Sinh => x.sinh(),
        E::Cosh => x.cosh(),
        E::Tanh => x.tanh(),
        // The standard library's forms of these two overflow for a large argument.
        E::Asinh => libm::asinh(x),
        E::Acosh if x < 1.0 => f64::NAN,
        E::Acosh => libm::acosh(x),
        E::Atanh => x.atanh(),
        E::Floor => x.floor(),
        E::Ceil => x.ceil(),
        E::Round => x.round(),
        E::Trunc => x.trunc(),
        E::IsFinite => x.is_finite().into(),
        E::Succeeded => (x == 0.0).into(),
        E::Add => x + y,
        E::Sub => x - y,
        E::Weighted if x == 0.0 => 0.0,
        E::Mul | E::Weighted => x * y,
        E::Div => x / y,
        E::Rem => x % y,
        E::Pow => x.powf(y),
        E::Atan2 => x.atan2(y),
        E::Hypot => x.hypot(y),
        E::Min => x.min(y),
        E::Max => x.max(y),
        E::Copysign => x.copysign(y),
        E::Less => (x < y).into(),
        E::LessOrEqual => (x <= y).into(),
        E::Equal => (x == y).into(),
        E::Select if x > 0.0 => y,
        E::Select => z,
    }
}

/// Kahan's form, which does not overflow.
fn tanh(z: Wide) -> Wide {
    if z.re.abs() > 20.0 {
        let fading = (-2.0 * z.re.abs()).exp();
        return Wide::new(z.re.signum(), 4.0 * z.im.sin() * z.im.cos() * fading);
    }
    let (t, s) = (z.im.tan(), z.re.sinh());
    let beta = 1.0 + t * t;
    Wide::new(beta * z.re.cosh() * s, t) / (1.0 + beta * s * s)
}

/// The inverse sine, cosine or hyperbolic cosine, in Kahan's forms, which are accurate near the branch points.
fn inverse(function: Elementary, z: Wide) -> Wide {
    let root = |z: Wide| arithmetic(Arithmetic::Sqrt, z, z);
    let below = Wide::new(z.re - 1.0, z.im);
    let (low, high) = (
        root(if function == Elementary::Acosh {
            below
        } else {
            -below
        }),
        root(Wide::new(z.re + 1.0, z.im)),
    );
    let mixed = low.conj() * high;
    match function {
        Elementary::Asin => Wide::new(z.re.atan2((low * high).re), libm::asinh(mixed.im)),
        Elementary::Acos => Wide::new(2.0 * low.re.atan2(high.re), -libm::asinh(mixed.im)),
        _ => Wide::new(libm::asinh(mixed.re), 2.0 * low.im.atan2(high.re)),
    }
}

fn atanh(z: Wide) -> Wide {
    let (x, y, distance) = (z.re.abs(), z.im, (1.0 - z.re.abs()).hypot(z.im));
    let re = match distance < 0.5 {
        true => ((1.0 + x).hypot(y).ln() - distance.ln()) / 2.0,
        false => (4.0 * (x / distance) / distance).ln_1p() / 4.0,
    };
    Wide::new(
        re.copysign(z.re),
        (2.0 * y).atan2((1.0 - x) * (1.0 + x) - y * y) / 2.0,
    )
}

/// A function of complex numbers. One that has no complex form takes the real parts.
fn complex<T: Scalar>(function: Elementary, x: T, y: T, z: T) -> T {
    use Elementary as E;
    let (w, turn) = (widen(x), |w: Wide| Wide::new(-w.im, w.re));
    narrow(match function {
        E::Copy => w,
        E::Conj => w.conj(),
        E::Neg => -w,
        E::Abs => w.norm().into(),
        E::Sqrt => return arithmetic(Arithmetic::Sqrt, x, x),
        E::Exp => w.exp(),
        E::Ln => w.ln(),
        E::Sin => w.sin(),
        E::Cos => w.cos(),
        E::Tan => -turn(tanh(turn(w))),
        E::Sinh => w.sinh(),
        E::Cosh => w.cosh(),
        E::Tanh => tanh(w),
        E::Asin | E::Acos | E::Acosh => inverse(function, w),
        E::Asinh => -turn(inverse(E::Asin, turn(w))),
        E::Atan => -turn(atanh(turn(w))),
        E::Atanh => atanh(w),
        E::Add => return x + y,
        E::Sub => return x - y,
        E::Mul => return x * y,
        E::Div => return arithmetic(Arithmetic::Div, x, y),
        E::Pow if y == T::ZERO => Wide::ONE,
        E::Pow if x == T::ZERO && y.re_im().0 > 0.0 => Wide::ZERO,
        E::Pow => (widen(y) * w.ln()).exp(),
        E::Select => return if w.re > 0.0 { y } else { z },
        _ => real(function, w.re, y.re_im().0, 0.0).into(),
    })
}

fn apply<T: Scalar>(function: Elementary, is_real: bool, out: &mut [T], [x, y, z]: [&[T]; 3]) {
    let elements = out.iter_mut().zip(x).zip(y).zip(z);
    if T::DTYPE.is_complex() && !is_real {
        return elements.for_each(|(((out, &x), &y), &z)| *out = complex(function, x, y, z));
    }
    // The cheap functions get loops of their own, which use vector instructions.
    macro_rules! run {
        ($($cheap:ident)*) => {
            match function {
                $(Elementary::$cheap => run!(@ Elementary::$cheap),)*
                _ => run!(@ function),
            }
        };
        (@ $function:expr) => {
            for (((out, x), y), z) in elements {
                *out = T::from_re_im(real($function, x.re_im().0, y.re_im().0, z.re_im().0), 0.0);
            }
        };
    }
    run!(Neg Abs Sqrt Add Sub Mul Div Min Max Less LessOrEqual Select);
}

/// Reads the elements from the `first` on, column after column, of a matrix of `S` that is repeated to so many `rows`.
///
/// # Safety
///
/// The view is valid, and has those elements or one row or column in their place.
unsafe fn load<S: Scalar, T: Scalar>(to: &mut [T], view: View, first: usize, rows: usize) {
    let ((down, across), (mut i, mut j)) = (view.steps(), (first % rows, first / rows));
    let (down, across) = (
        down * usize::from(view.rows > 1),
        across * usize::from(view.cols > 1),
    );
    let get = |offset: usize| {
        // SAFETY: the caller's promise.
        narrow(widen(unsafe {
            (view.address as *const S).add(offset).read()
        }))
    };
    if view.len() == 1 {
        to.fill(get(0));
    } else if down == 1 && (across == rows || i + to.len() <= rows) {
        let start = i + j * across;
        to.iter_mut().zip(start..).for_each(|(x, k)| *x = get(k));
    } else {
        for x in to.iter_mut() {
            *x = get(i * down + j * across);
            (i, j) = if i + 1 == rows {
                (0, j + 1)
            } else {
                (i + 1, j)
            };
        }
    }
    if view.conjugated {
        to.iter_mut().for_each(|x| *x = conj(*x));
    }
}

/// # Safety
///
/// The call is one item of [`Opcode::Apply`](crate::ir::Opcode::Apply) or
/// [`Opcode::Formula`](crate::ir::Opcode::Formula), with valid operands, and `T` is its type.
pub(super) unsafe fn run<T: Scalar>(call: &Call, formula: &Formula, report: &mut Report) {
    let (out, inputs) = (call.args[0], formula.inputs.len());
    let (width, first_slot) = (out.len().min(CHUNK), formula.constants.len() + inputs);
    // The constants, the inputs, the slots, and room for one instruction's value.
    let mut memory: SmallVec<[T; 64]> =
        smallvec![T::ZERO; (first_slot + formula.slots as usize + 1) * width];
    let (values, result) = memory.split_at_mut((first_slot + formula.slots as usize) * width);
    (values.chunks_mut(width).zip(&formula.constants))
        .for_each(|(chunk, &x)| chunk.fill(narrow(x)));
    let start = |operand| match Place::of(operand) {
        (Place::Constant, index) => index * width,
        (Place::Input, index) => (formula.constants.len() + index) * width,
        (Place::Slot, index) => (first_slot + index) * width,
    };
    for first in (0..out.len()).step_by(width) {
        let len = width.min(out.len() - first);
        for (index, (&dtype, &view)) in formula.inputs.iter().zip(&call.args[1..]).enumerate() {
            let load = match dtype {
                _ if !view.is_present() || (first > 0 && view.len() == 1) => continue,
                _ if dtype == T::DTYPE => load::<T, T>,
                Dtype::F32 => load::<f32, T>,
                _ => load::<f64, T>,
            };
            let to = &mut values[start(Place::Input.at(index))..][..len];
            // SAFETY: the caller's promise, and an input that is not of the call's type is real.
            unsafe { load(to, view, first, out.rows as usize) };
        }
        let mut slot = None;
        for (function, instruction) in &formula.instructions {
            if let Some(slot) = slot.replace(instruction.slot as usize) {
                values[start(Place::Slot.at(slot))..][..len].copy_from_slice(&result[..len]);
            }
            let operands = (instruction.operands).map(|operand| &values[start(operand)..][..len]);
            apply(
                *function,
                instruction.is_real != 0,
                &mut result[..len],
                operands,
            );
        }
        for (k, &x) in (first..).zip(&result[..len]) {
            // SAFETY: the caller's promise. The output has no gaps, and each of its elements is written after the
            // one in its place was read.
            unsafe {
                match usize::from(out.element) == size_of::<T>() {
                    true => (out.address as *mut T).add(k).write(x),
                    false => (out.address as *mut T::Real).add(k).write(narrow(widen(x))),
                }
            }
        }
    }
    bytemuck::cast_slice_mut(&mut report.value)[0] = result[0];
    if call.chooses() {
        report.ignored = if values[start(Place::Input.at(0))] == T::ZERO {
            2
        } else {
            3
        };
    }
}
