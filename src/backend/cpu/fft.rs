//! Fourier transforms, by rustfft and realfft.
//!
//! Each column goes through a buffer, since those crates overwrite their inputs and know no views.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use faer::{Conj, MatMut, MatRef, Par};
use num_complex::Complex;
use rayon::prelude::*;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{Fft, FftNum, FftPlanner};

use super::views::{input, write};
use crate::Scalar;
use crate::base::locks::Mutex;
use crate::base::lru::Lru;
use crate::base::scalar::Dtype;
use crate::ir::{Call, Fourier, Opcode, Transform, View, table_elements};

const MOST_PLANS: usize = 64;
const PLAN_BYTES: usize = 256 << 20;
/// The longest length whose plan takes only microseconds.
const QUICK_LENGTH: u32 = 256;
/// The number of rows that are transformed together, so that each cache line is fetched once.
const ROWS: usize = 16;

enum FftPlan<R> {
    Complex(Arc<dyn Fft<R>>),
    Real(Arc<dyn RealToComplex<R>>),
    InverseReal(Arc<dyn ComplexToReal<R>>),
}

type AnyPlan = Arc<dyn Any + Send + Sync>;

static PLANS: Mutex<Lru<(Dtype, Fourier, u32), AnyPlan>> =
    Mutex::new(Lru::new(MOST_PLANS, PLAN_BYTES));

/// Whether a call is a transform that would first have to make a plan, and take long over it.
#[inline]
pub(super) fn must_plan(call: &Call) -> bool {
    if !matches!(call.opcode, Opcode::Fft { .. }) {
        return false;
    }
    let transform = Transform::of(call);
    let lacks = |kind, length| {
        length > QUICK_LENGTH
            && PLANS
                .lock()
                .get(&(call.dtype.real(), kind, length))
                .is_none()
    };
    let kind = transform.kind;
    lacks(kind, transform.rows) || (transform.plane && lacks(of_rows(kind), transform.cols))
}

/// About the most bytes that a transform's plans and buffers take, on so many threads.
pub(super) fn temporaries(call: &Call, threads: usize) -> usize {
    let transform = Transform::of(call);
    let (rows, cols) = (transform.rows as usize, transform.cols as usize);
    // A plan has tables of about so many elements, and each thread buffers of twice as many.
    let pass = |length: usize, lines: usize| {
        (length + 4 * convolved(length)).saturating_mul(1 + 2 * threads.min(lines))
    };
    let mut elements = pass(rows, cols);
    if transform.plane {
        let between = match transform.kind {
            Fourier::InverseReal => call.args[1].len(),
            _ => 0,
        };
        let more = [pass(cols, rows), cols * rows.min(ROWS * threads), between];
        elements = more.into_iter().fold(elements, usize::saturating_add);
    }
    elements.saturating_mul(call.dtype.size())
}

/// The part of a length that has no small factor, and so may become a longer convolution.
fn convolved(length: usize) -> usize {
    let mut rest = length.max(1);
    rest >>= rest.trailing_zeros();
    for factor in [3, 5, 7, 11] {
        while rest.is_multiple_of(factor) {
            rest /= factor;
        }
    }
    rest
}

/// The complex transform in the same direction, which is that of the rows.
fn of_rows(kind: Fourier) -> Fourier {
    match kind {
        Fourier::Forward | Fourier::Real => Fourier::Forward,
        Fourier::Inverse | Fourier::InverseReal => Fourier::Inverse,
    }
}

/// Plans are made and freed outside the cache's lock.
fn plan<R: Scalar + FftNum>(kind: Fourier, length: u32) -> Arc<FftPlan<R>> {
    let key = (R::DTYPE, kind, length);
    let cached = PLANS.lock().get(&key).cloned();
    if let Some(Ok(plan)) = cached.map(Arc::downcast) {
        return plan;
    }
    // A planner keeps all that it has made, so each plan has a new one.
    let n = length as usize;
    let plan = Arc::new(match kind {
        Fourier::Forward => FftPlan::Complex(FftPlanner::new().plan_fft_forward(n)),
        Fourier::Inverse => FftPlan::Complex(FftPlanner::new().plan_fft_inverse(n)),
        Fourier::Real => FftPlan::Real(RealFftPlanner::new().plan_fft_forward(n)),
        Fourier::InverseReal => FftPlan::InverseReal(RealFftPlanner::new().plan_fft_inverse(n)),
    });
    let bytes = table_elements(length) * size_of::<Complex<R>>();
    let mut plans = PLANS.lock();
    if plans.get(&key).is_none() {
        let evicted = plans.make_room(bytes);
        plans.insert(key, plan.clone(), bytes);
        drop((plans, evicted));
    }
    plan
}

/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch), and `call` is a transform.
pub(super) unsafe fn run(call: &Call, par: Par) {
    let ([out, from, ..], transform) = (call.operands(), Transform::of(call));
    let pass = match call.dtype {
        Dtype::C32 => pass::<f32>,
        _ => pass::<f64>,
    };
    let (kind, scale) = (transform.kind, transform.scale());
    // SAFETY: the caller's promise, and `between` is a buffer of the input's shape and type.
    unsafe {
        if !transform.plane {
            pass(kind, out, from, scale, par);
        } else if kind == Fourier::InverseReal {
            let mut buffer = vec![0_u64; from.bytes() / 8];
            let between = View {
                address: buffer.as_mut_ptr() as u64,
                element: from.element,
                ..View::packed::<u8>(from.rows, from.cols)
            };
            let [to, from] = [between, from].map(View::transpose);
            pass(of_rows(kind), to, from, scale, par);
            pass(kind, out, between, 1.0, par);
        } else {
            pass(kind, out, from, scale, par);
            pass(of_rows(kind), out.transpose(), out.transpose(), 1.0, par);
        }
    }
}

/// Transforms each column of `from` times `scale`, and writes it to `out`. A real transform has no scale.
///
/// # Safety
///
/// The views have the shapes and elements of this transform, and nothing else writes either or reads
/// `out`. That is transposed only if both are complex, and only then may it be the same as `from`.
unsafe fn pass<R: Scalar + FftNum>(kind: Fourier, out: View, from: View, scale: f64, par: Par) {
    let (plan, scale) = (
        plan::<R>(kind, out.rows.max(from.rows)),
        R::from_re_im(scale, 0.0),
    );
    share(out.cols, par, &|columns| {
        let part = |view: View| view.block(0, columns.start, view.rows, columns.len() as u32);
        // SAFETY: the caller's promise, and each thread has columns of its own.
        unsafe {
            match &*plan {
                FftPlan::Complex(fft) => complex(&**fft, part(out), part(from), scale),
                FftPlan::Real(fft) => real(&**fft, part(out), part(from)),
                FftPlan::InverseReal(fft) => inverse_real(&**fft, part(out), part(from), scale),
            }
        }
    });
}

/// Gives each thread a range of the columns.
fn share(cols: u32, par: Par, work: &(dyn Fn(Range<u32>) + Sync)) {
    let each = cols.div_ceil(par.degree() as u32);
    match cols.div_ceil(each) {
        1 => work(0..cols),
        parts => (0..parts)
            .into_par_iter()
            .for_each(|part| work(part * each..cols.min((part + 1) * each))),
    }
}

/// Copies the columns of a matrix to `to`, end to end.
fn gather<T: Copy>(to: &mut [T], from: MatRef<'_, T>) {
    let rows = from.nrows();
    if from.row_stride() == 1 {
        for (to, column) in to.chunks_exact_mut(rows).zip(from.col_iter()) {
            to.copy_from_slice(column.try_as_col_major().expect("no gaps").as_slice());
        }
        return;
    }
    for (i, row) in from.row_iter().enumerate() {
        for (j, &x) in row.iter().enumerate() {
            to[i + j * rows] = x;
        }
    }
}

/// # Safety
///
/// `from` is a complex matrix that nothing writes meanwhile.
unsafe fn gather_complex<R: FftNum>(to: &mut [Complex<R>], from: View) {
    // SAFETY: the caller's promise.
    let from = unsafe { input(from) };
    gather(to, from.stored);
    if from.conj == Conj::Yes {
        to.iter_mut().for_each(|z| z.im = -z.im);
    }
}

fn column<T>(matrix: MatMut<'_, T>, j: u32) -> &mut [T] {
    let column = matrix.col_mut(j as usize).try_as_col_major_mut();
    column.expect("the matrix is plain").as_slice_mut()
}

fn zeros<R: FftNum>(len: usize) -> Vec<Complex<R>> {
    vec![Complex::new(R::zero(), R::zero()); len]
}

/// # Safety
///
/// As for [`pass`].
unsafe fn complex<R: FftNum>(fft: &dyn Fft<R>, out: View, from: View, scale: R) {
    let (rows, mut scratch) = (fft.len(), zeros(fft.get_inplace_scratch_len()));
    let mut transform = |columns: &mut [Complex<R>], from: View| {
        // SAFETY: the caller's promise, and `columns` is not a part of `from`.
        unsafe { gather_complex(columns, from) };
        if scale != R::one() {
            columns.iter_mut().for_each(|z| *z = *z * scale);
        }
        fft.process_with_scratch(columns, &mut scratch);
    };
    if !out.transposed {
        for j in 0..out.cols {
            // SAFETY: the caller's promise.
            let to = column(unsafe { write(out) }, j);
            transform(to, from.block(0, j, from.rows, 1));
        }
        return;
    }
    let mut buffer = zeros(rows * ROWS.min(out.cols as usize));
    for left in (0..out.cols).step_by(ROWS) {
        let count = ROWS.min((out.cols - left) as usize);
        let [out, from] = [out, from].map(|view| view.block(0, left, view.rows, count as u32));
        transform(&mut buffer[..rows * count], from);
        // SAFETY: the caller's promise, and this part of `from` has been read.
        let stored = unsafe { write::<Complex<R>>(out.transpose()) };
        for (i, stored) in stored.col_iter_mut().enumerate() {
            for (j, z) in stored.iter_mut().enumerate() {
                *z = buffer[i + j * rows];
            }
        }
    }
}

/// # Safety
///
/// As for [`pass`].
unsafe fn real<R: FftNum>(fft: &dyn RealToComplex<R>, out: View, from: View) {
    let (mut signal, mut scratch) = (fft.make_input_vec(), fft.make_scratch_vec());
    for j in 0..out.cols {
        // SAFETY: the caller's promise.
        let (out, from) = unsafe { (write(out), input(from.block(0, j, from.rows, 1))) };
        gather(&mut signal, from.stored);
        (fft.process_with_scratch(&mut signal, column(out, j), &mut scratch))
            .expect("the lengths are the plan's");
    }
}

/// # Safety
///
/// As for [`pass`].
unsafe fn inverse_real<R: FftNum>(fft: &dyn ComplexToReal<R>, out: View, from: View, scale: R) {
    let (mut spectrum, mut scratch) = (fft.make_input_vec(), fft.make_scratch_vec());
    for j in 0..out.cols {
        // SAFETY: the caller's promise.
        let signal = unsafe {
            gather_complex(&mut spectrum, from.block(0, j, from.rows, 1));
            column(write(out), j)
        };
        spectrum.iter_mut().for_each(|z| *z = *z * scale);
        spectrum[0].im = R::zero();
        if fft.len().is_multiple_of(2) {
            spectrum[fft.len() / 2].im = R::zero();
        }
        (fft.process_with_scratch(&mut spectrum, signal, &mut scratch))
            .expect("the lengths are the plan's, and the outer terms are real");
    }
}
