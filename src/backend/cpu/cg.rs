//! Slices of conjugate gradients, with the vector operations fused into few passes.

use faer::Par;
use rayon::prelude::*;

use super::csr::{CHUNK, Csr};
use super::scaling::norm;
use super::sparse::block_row;
use super::views::{Element, elements, elements_mut};
use crate::Scalar;
use crate::base::scalar::{narrow, widen};
use crate::ir::{CG_COLUMNS, CG_WEIGHTS, Call, CgReport, CgStart, CgState};

/// The fewest entries for which threads save more than they cost.
const PARALLEL_ENTRIES: usize = 1 << 17;

/// What one slice leaves for the next. The vectors are those of the system divided by `scale`.
#[derive(Clone, Copy)]
struct Recurrence {
    scale: f64,
    b_norm: f64,
    /// The norm of r at which the solve stops.
    goal: f64,
    r_norm: f64,
    rz: f64,
    /// rᴴ·z and pᴴ·A·p of the iteration before, or zeros.
    before: [f64; 2],
    report: CgReport,
}

/// A [`Recurrence`] without padding, which would leave uninitialised bytes in pooled memory.
type Saved = ([f64; 5], [f64; 2], [u64; 2]);

impl Recurrence {
    fn save(self) -> Saved {
        let numbers = [self.scale, self.b_norm, self.goal, self.r_norm, self.rz];
        (numbers, self.before, self.report.encode())
    }

    fn restore(([scale, b_norm, goal, r_norm, rz], before, report): Saved) -> Self {
        Self {
            scale,
            b_norm,
            goal,
            r_norm,
            rz,
            before,
            report: CgReport::decode(report),
        }
    }
}

struct Solve<'a, T> {
    a: Csr<'a, T>,
    b: &'a [T],
    blocks: &'a [T],
    /// Empty if there are none.
    weights: &'a [T],
    /// The order of a block, or zero without a preconditioner.
    order: usize,
    parallel: bool,
    x: &'a mut [T],
    r: &'a mut [T],
    p: &'a mut [T],
    /// A·p, and then the preconditioned r.
    q: &'a mut [T],
}

/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch), and `T` is the call's type.
pub(super) unsafe fn run<T: Element>(
    call: &Call,
    start: CgStart,
    last: bool,
    par: Par,
) -> CgReport {
    let [work, b, pattern, values, blocks] = call.operands();
    let columns = work.block(0, 0, work.rows, CG_COLUMNS as u32);
    let saved = (columns.address as usize + columns.bytes()).next_multiple_of(16) as *mut Saved;
    // SAFETY: the views are valid for the call. The state's bytes follow the columns, and a slice
    // that resumes comes after one that has written them.
    unsafe {
        let mut vectors = elements_mut::<T>(columns).chunks_exact_mut(b.len());
        let [x, r, p, q, .., weights]: [_; CG_WEIGHTS + 1] =
            std::array::from_fn(|_| vectors.next().unwrap_or_default());
        let is_weighted = call.constants[1].re != 0.0;
        let mut solve = Solve {
            a: Csr::of(pattern, values),
            b: elements(b),
            blocks: elements(blocks),
            weights: if is_weighted { weights } else { &[] },
            order: blocks.rows as usize,
            parallel: par != Par::Seq && values.len() >= PARALLEL_ENTRIES,
            x,
            r,
            p,
            q,
        };
        let (target, limit) = (call.constants[0].re, call.constants[0].im as u32);
        let mut state = match start {
            CgStart::Resume => Recurrence::restore(saved.read()),
            _ => solve.begin(start == CgStart::Guess, target),
        };
        state.report.iterations = 0;
        if state.report.state == CgState::Running {
            solve.iterate(&mut state, limit, last);
        }
        saved.write(state.save());
        state.report
    }
}

/// Calls `f` for each pair of elements, and adds up what it returns in an order that is always the same.
fn pass<T: Scalar, U: Send>(
    parallel: bool,
    (x, y): (&mut [T], &mut [U]),
    f: impl Fn(usize, &mut T, &mut U) -> f64 + Sync,
) -> f64 {
    let chunk = |(index, (x, y)): (usize, (&mut [T], &mut [U]))| -> f64 {
        x.iter_mut()
            .zip(y)
            .zip(index * CHUNK..)
            .map(|((x, y), i)| f(i, x, y))
            .sum()
    };
    if !parallel {
        return x
            .chunks_mut(CHUNK)
            .zip(y.chunks_mut(CHUNK))
            .enumerate()
            .map(chunk)
            .sum();
    }
    let chunks = x.par_chunks_mut(CHUNK).zip(y.par_chunks_mut(CHUNK));
    chunks
        .enumerate()
        .map(chunk)
        .collect::<Vec<f64>>()
        .into_iter()
        .sum()
}

/// A [`pass`] over one vector.
fn over<T: Scalar>(parallel: bool, x: &mut [T], f: impl Fn(usize, &mut T) -> f64 + Sync) -> f64 {
    let nothing = &mut vec![(); x.len()];
    pass(parallel, (x, nothing), |i, x, ()| f(i, x))
}

/// The real part of conj(x)·y.
#[inline]
fn inner<T: Scalar>(x: T, y: T) -> f64 {
    let ((a, b), (c, d)) = (x.re_im(), y.re_im());
    if T::DTYPE.is_complex() {
        a * c + b * d
    } else {
        a * c
    }
}

#[inline]
fn times<T: Scalar>(factor: f64, x: T) -> T {
    narrow(widen(x) * factor)
}

/// Whether `x` is finite and has the sign of `before`, or any sign if that is zero.
fn keeps_sign(x: f64, before: f64) -> bool {
    x != 0.0 && x.is_finite() && (before == 0.0 || (x > 0.0) == (before > 0.0))
}

/// Element `i` of a residual, as its norm counts it. There may be no `weights`.
#[inline]
fn weighed<T: Scalar>(weights: &[T], i: usize, r: T) -> T {
    weights.get(i).map_or(r, |w| times(w.re_im().0, r))
}

fn weighed_norm<T: Scalar>(weights: &[T], r: &[T]) -> f64 {
    norm(r.iter().enumerate().map(|(i, &r)| weighed(weights, i, r)))
}

impl<T: Scalar> Solve<'_, T> {
    /// Puts b − A·x into r, and gives its norm.
    fn residual(&mut self) -> f64 {
        let Self { a, b, x, .. } = self;
        over(self.parallel, self.r, |i, r| {
            *r = b[i] - a.dot(i, x);
            0.0
        });
        weighed_norm(self.weights, self.r)
    }

    /// Puts the preconditioned r into q, and gives rᴴ·q.
    fn precondition(&mut self) -> f64 {
        let Self {
            r, blocks, order, ..
        } = self;
        over(self.parallel, self.q, |i, z| {
            *z = match *order {
                0 => r[i],
                1 => blocks[i] * r[i],
                _ => block_row(blocks, *order, i, r),
            };
            inner(r[i], *z)
        })
    }

    fn begin(&mut self, guess: bool, target: f64) -> Recurrence {
        let b_norm = weighed_norm(self.weights, self.b);
        let r_norm = if guess && b_norm != 0.0 {
            self.residual()
        } else {
            self.x.fill(T::ZERO);
            self.r.copy_from_slice(self.b);
            b_norm
        };
        let scale = libm::ldexp(1.0, libm::frexp(r_norm).1.clamp(-1000, 1000));
        self.r.iter_mut().for_each(|r| *r = times(1.0 / scale, *r));
        let rz = self.precondition();
        self.p.copy_from_slice(self.q);
        let (state, residual) = match r_norm / b_norm {
            _ if b_norm == 0.0 => (CgState::Reached, 0.0),
            _ if !(b_norm.is_finite() && r_norm.is_finite()) => (CgState::Breakdown, f64::NAN),
            ratio => (CgState::Running, ratio),
        };
        Recurrence {
            scale,
            b_norm,
            goal: (target * b_norm).max(T::DTYPE.epsilon() * r_norm) / scale,
            r_norm: r_norm / scale,
            rz,
            before: [0.0; 2],
            report: CgReport {
                residual,
                growth: 0.0,
                iterations: 0,
                state,
            },
        }
    }

    fn iterate(&mut self, state: &mut Recurrence, limit: u32, last: bool) {
        state.report.state = loop {
            match state.report.iterations {
                _ if state.r_norm <= state.goal => break CgState::Reached,
                done if done == limit && last => break CgState::OutOfIterations,
                done if done == limit => break CgState::Running,
                _ if !self.step(state) => break CgState::Breakdown,
                _ => state.report.iterations += 1,
            }
        };
        state.report.residual = match state.report.state {
            CgState::Running => state.r_norm * state.scale,
            _ => self.residual(),
        } / state.b_norm;
        if state.report.state != CgState::Running {
            state.report.growth = norm(self.x.iter().copied()) / state.b_norm;
        }
    }

    /// Runs one iteration, unless it breaks down.
    fn step(&mut self, state: &mut Recurrence) -> bool {
        let Self { a, p, parallel, .. } = self;
        let pq = over(*parallel, self.q, |i, q| {
            *q = a.dot(i, p);
            inner(p[i], *q)
        });
        if !(keeps_sign(state.rz, state.before[0]) && keeps_sign(pq, state.before[1])) {
            return false;
        }
        state.before = [state.rz, pq];
        let weights = self.weights;
        let (alpha, scale, q) = (state.rz / pq, state.scale, &*self.q);
        let squares = pass(*parallel, (self.x, self.r), |i, x, r| {
            *x += narrow(widen(p[i]) * alpha * scale);
            *r -= times(alpha, q[i]);
            let r = weighed(weights, i, *r);
            inner(r, r)
        });
        let rz = self.precondition();
        let (beta, z) = (rz / state.rz, &*self.q);
        over(self.parallel, self.p, |i, p| {
            *p = z[i] + times(beta, *p);
            0.0
        });
        (state.rz, state.r_norm) = (rz, squares.sqrt());
        true
    }
}
