//! Runs a pass tile by tile, so that its intermediate values stay in the nearest cache.

use std::cell::RefCell;
use std::ops::Range;

use faer::Par;
use rayon::prelude::*;
use smallvec::SmallVec;

use super::machine::{Machine, PARALLEL_ELEMENTS};
use crate::Scalar;
use crate::backend::cpu::csr::CHUNK;
use crate::backend::cpu::sparse::block_row;
use crate::backend::cpu::views::{Wide, elements, elements_mut};
use crate::base::scalar::{narrow, widen};
use crate::ir::Elementary;
use crate::ir::script::{Expr, Pass, Statement, Vector};

const TILE: usize = 512;
/// The most intermediate values of a statement.
const DEPTH: usize = 12;

thread_local! {
    /// Room for the intermediate values, in any type.
    static SCRATCH: RefCell<Vec<Wide>> = RefCell::new(vec![Wide::ZERO; DEPTH * TILE]);
}

/// A sum for each statement.
type Sums = SmallVec<[Wide; 8]>;

/// Whether a pass is worth sharing among threads.
pub(super) fn is_large(pass: &Pass) -> bool {
    pass.rows as usize > CHUNK && pass.traffic() >= PARALLEL_ELEMENTS
}

/// # Safety
///
/// The pass keeps to its rules, and its operands are valid, with elements of `T`.
pub(super) unsafe fn run<T: Scalar>(machine: &mut Machine<'_>, pass: &Pass) {
    let (rows, shared) = (pass.rows as usize, &*machine);
    let chunk = |index: usize| {
        let (mut sums, end) = (
            Sums::from_elem(Wide::ZERO, pass.statements.len()),
            rows.min((index + 1) * CHUNK),
        );
        SCRATCH.with_borrow_mut(|scratch| {
            for first in (index * CHUNK..end).step_by(TILE) {
                let tile = Tile {
                    machine: shared,
                    rows: first..end.min(first + TILE),
                };
                for (statement, sum) in pass.statements.iter().zip(&mut sums) {
                    // SAFETY: the caller's promise, and no other thread has these rows.
                    *sum += unsafe { tile.run::<T>(statement, bytemuck::cast_slice_mut(scratch)) };
                }
            }
        });
        sums
    };
    let add = |mut total: Sums, sums: Sums| {
        total
            .iter_mut()
            .zip(sums)
            .for_each(|(total, sum)| *total += sum);
        total
    };
    let (chunks, zeros) = (
        0..rows.div_ceil(CHUNK),
        Sums::from_elem(Wide::ZERO, pass.statements.len()),
    );
    let total = match machine.par != Par::Seq && is_large(pass) {
        true => Vec::from_par_iter(chunks.into_par_iter().map(chunk))
            .into_iter()
            .fold(zeros, add),
        false => chunks.map(chunk).fold(zeros, add),
    };
    for (statement, total) in pass.statements.iter().zip(total) {
        statement
            .sum()
            .inspect(|&register| machine.set(register, total));
    }
}

/// The sum of conj(x)·y, in double precision.
pub(super) fn dot<T: Scalar>(x: &[T], y: &[T]) -> Wide {
    // Separate sums let the compiler use SIMD.
    const WAYS: usize = 8;
    let (mut re, mut im) = ([0.0; WAYS], [0.0; WAYS]);
    let mut add = |x: &[T], y: &[T]| {
        for (way, (x, y)) in x.iter().zip(y).enumerate() {
            let ((a, b), (c, d)) = (x.re_im(), y.re_im());
            re[way] += a * c;
            if T::DTYPE.is_complex() {
                re[way] += b * d;
                im[way] += a * d - b * c;
            }
        }
    };
    let ((xs, x_rest), (ys, y_rest)) = (x.as_chunks::<WAYS>(), y.as_chunks::<WAYS>());
    xs.iter().zip(ys).for_each(|(x, y)| add(x, y));
    add(x_rest, y_rest);
    Wide::new(re.iter().sum(), im.iter().sum())
}

/// An expression's value in the rows of a tile.
#[derive(Clone, Copy)]
enum Value<'a, T> {
    Same(T),
    Each(&'a [T]),
}

struct Tile<'a> {
    machine: &'a Machine<'a>,
    rows: Range<usize>,
}

impl Tile<'_> {
    fn view(&self, vector: Vector) -> crate::ir::View {
        (self.machine.view(vector)).block(self.rows.start as u32, 0, self.rows.len() as u32, 1)
    }

    /// Gives the statement's part of its sum.
    ///
    /// # Safety
    ///
    /// As for [`run`], and no other thread has these rows.
    unsafe fn run<T: Scalar>(&self, statement: &Statement, mut scratch: &mut [T]) -> Wide {
        // SAFETY: the caller's promise. A vector is written only once the value is complete, and is not that vector
        // itself. Nor is the term that is added to it in place.
        unsafe {
            match statement {
                Statement::Assign {
                    guard: Some(guard), ..
                } if self.machine.get(*guard).re == 0.0 => {}
                Statement::Assign {
                    to,
                    value: Expr::Element(from),
                    ..
                } if to == from => {}
                Statement::Assign { to, value, .. } => match self.as_axpy::<T>(value) {
                    Some((Expr::Element(x), factor, y))
                        if x == to && !matches!(y, Expr::Element(y) if y.operand == to.operand) =>
                    {
                        let y = self.elements::<T>(y, &mut scratch);
                        let x = elements_mut::<T>(self.view(*to));
                        x.iter_mut().zip(y).for_each(|(x, &y)| *x += factor * y);
                    }
                    _ => {
                        let value = self.elements(value, &mut scratch);
                        elements_mut(self.view(*to)).copy_from_slice(value);
                    }
                },
                Statement::Dot { x, y, .. } => {
                    return dot(
                        self.elements(x, &mut scratch),
                        self.elements(y, &mut scratch),
                    );
                }
                Statement::Squares { x, .. } => {
                    let x = self.elements(x, &mut scratch);
                    return dot(x, x).re.into();
                }
            }
        }
        Wide::ZERO
    }

    /// Gives x, a and y if the expression is x + a·y for a scalar a. That takes one loop.
    fn as_axpy<'e, T: Scalar>(&self, expression: &'e Expr) -> Option<(&'e Expr, T, &'e Expr)> {
        let Expr::Apply(sum @ (Elementary::Add | Elementary::Sub), terms) = expression else {
            return None;
        };
        let Expr::Apply(Elementary::Mul, factors) = &terms[1] else {
            return None;
        };
        matches!(factors[0], Expr::Number(_) | Expr::Register(_)).then(|| {
            let factor = self.machine.scalar(&factors[0]);
            let factor = if *sum == Elementary::Sub {
                -factor
            } else {
                factor
            };
            (&terms[0], narrow(factor), &factors[1])
        })
    }

    fn take<'s, T>(&self, scratch: &mut &'s mut [T]) -> &'s mut [T] {
        scratch
            .split_off_mut(..self.rows.len())
            .expect("a statement is not that long")
    }

    /// # Safety
    ///
    /// As for [`value`](Self::value).
    unsafe fn elements<'s, T: Scalar>(
        &self,
        expression: &Expr,
        scratch: &mut &'s mut [T],
    ) -> &'s [T] {
        // SAFETY: the caller's promise.
        match unsafe { self.value(expression, scratch) } {
            Value::Each(elements) => elements,
            Value::Same(value) => {
                let out = self.take(scratch);
                out.fill(value);
                out
            }
        }
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run), and nothing writes the expression's vectors while the value is in use.
    unsafe fn value<'s, T: Scalar>(
        &self,
        expression: &Expr,
        scratch: &mut &'s mut [T],
    ) -> Value<'s, T> {
        let (machine, rows) = (self.machine, self.rows.clone());
        // SAFETY: the caller's promise.
        let out = unsafe {
            match *expression {
                Expr::Number(_) | Expr::Register(_) => {
                    return Value::Same(narrow(machine.scalar(expression)));
                }
                Expr::Element(vector) => return Value::Each(elements(self.view(vector))),
                Expr::Product(matrix, x) => {
                    let (a, x, out) = (
                        machine.matrix::<T>(matrix),
                        machine.vector(x),
                        self.take(scratch),
                    );
                    a.multiply(rows.start, x, out);
                    out
                }
                Expr::Blocks { blocks, order, x } => {
                    let (blocks, x, out) = (
                        elements(machine.operands[blocks]),
                        machine.vector(x),
                        self.take(scratch),
                    );
                    (out.iter_mut().zip(rows))
                        .for_each(|(out, i)| *out = block_row(blocks, order as usize, i, x));
                    out
                }
                Expr::Apply(..) if let Some((x, factor, y)) = self.as_axpy::<T>(expression) => {
                    let (x, y) = (self.value(x, scratch), self.value(y, scratch));
                    let out = self.take(scratch);
                    apply(out, x, y, |x, y| x + factor * y);
                    out
                }
                Expr::Apply(function, ref operands) => {
                    let (x, y) = (
                        self.value(&operands[0], scratch),
                        self.value(&operands[1], scratch),
                    );
                    let out = self.take(scratch);
                    match function {
                        Elementary::Add => apply(out, x, y, |x, y| x + y),
                        Elementary::Sub => apply(out, x, y, |x, y| x - y),
                        Elementary::Mul => apply(out, x, y, |x, y| x * y),
                        Elementary::Div if T::DTYPE.is_complex() => {
                            apply(out, x, y, |x, y| narrow(widen(x) / y.re_im().0));
                        }
                        Elementary::Div => apply(out, x, y, |x, y| x / y),
                        _ => unreachable!("a pass has no {function:?}"),
                    }
                    out
                }
            }
        };
        Value::Each(out)
    }
}

#[inline]
fn apply<T: Scalar>(out: &mut [T], x: Value<'_, T>, y: Value<'_, T>, function: impl Fn(T, T) -> T) {
    match (x, y) {
        (Value::Same(x), Value::Same(y)) => out.fill(function(x, y)),
        (Value::Same(x), Value::Each(y)) => out
            .iter_mut()
            .zip(y)
            .for_each(|(out, &y)| *out = function(x, y)),
        (Value::Each(x), Value::Same(y)) => out
            .iter_mut()
            .zip(x)
            .for_each(|(out, &x)| *out = function(x, y)),
        (Value::Each(x), Value::Each(y)) => {
            (out.iter_mut().zip(x).zip(y)).for_each(|((out, &x), &y)| *out = function(x, y));
        }
    }
}
