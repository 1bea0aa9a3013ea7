//! A running script's operands and registers, and its scalar arithmetic.

use faer::Par;

use crate::Scalar;
use crate::backend::cpu::csr::{Csr, Pattern};
use crate::backend::cpu::views::{Wide, elements, elements_mut, quotient};
use crate::ir::script::{self, Expr, Register, Vector};
use crate::ir::{Elementary, View};

/// The least elements in a sweep for which threads save more than they cost.
pub(super) const PARALLEL_ELEMENTS: u64 = 1 << 18;

pub(super) struct Machine<'a> {
    pub operands: &'a [View],
    pub registers: &'a mut [Wide],
    pub par: Par,
}

impl Machine<'_> {
    #[inline]
    pub fn get(&self, register: Register) -> Wide {
        self.registers[register.0 as usize]
    }

    #[inline]
    pub fn set(&mut self, register: Register, value: Wide) {
        self.registers[register.0 as usize] = value;
    }

    #[inline]
    pub fn view(&self, vector: Vector) -> View {
        let (operand, column) = (self.operands[vector.operand], vector.column);
        let column = column.map_or(0, |column| self.get(column).re as u32);
        assert!(
            column < operand.cols.max(1),
            "a script stays within its operands"
        );
        operand.block(0, column, vector.len, 1)
    }

    /// # Safety
    ///
    /// The operand has elements of `T`, and nothing writes the vector during `'v`.
    pub unsafe fn vector<'v, T>(&self, vector: Vector) -> &'v [T] {
        // SAFETY: the caller's promise.
        unsafe { elements(self.view(vector)) }
    }

    /// # Safety
    ///
    /// The operand has elements of `T`, and nothing else touches the vector during `'v`.
    pub unsafe fn vector_mut<'v, T>(&self, vector: Vector) -> &'v mut [T] {
        // SAFETY: the caller's promise.
        unsafe { elements_mut(self.view(vector)) }
    }

    /// # Safety
    ///
    /// As for [`vector`](Self::vector).
    pub unsafe fn matrix<'v, T: Scalar>(&self, matrix: script::Csr) -> Csr<'v, T> {
        // SAFETY: the caller's promise.
        unsafe { Csr::of(self.operands[matrix.pattern], self.operands[matrix.values]) }
    }

    /// # Safety
    ///
    /// As for [`vector_mut`](Self::vector_mut), for the values.
    pub unsafe fn matrix_mut<'v, T>(&self, matrix: script::Csr) -> (Pattern<'v>, &'v mut [T]) {
        let (pattern, values) = (self.operands[matrix.pattern], self.operands[matrix.values]);
        // SAFETY: the caller's promise.
        unsafe {
            (
                Pattern::of(pattern, matrix.rows as usize),
                elements_mut(values),
            )
        }
    }

    pub fn holds(&self, condition: &Expr) -> bool {
        self.scalar(condition).re > 0.0
    }

    pub fn scalar(&self, expression: &Expr) -> Wide {
        let (function, operands) = match expression {
            Expr::Number(number) => return number.into(),
            Expr::Register(register) => return self.get(*register),
            Expr::Apply(function, operands) => (*function, operands),
            Expr::Element(_) | Expr::Product(..) | Expr::Blocks { .. } => {
                unreachable!("a scalar has no vector")
            }
        };
        let (x, y) = (self.scalar(&operands[0]), || self.scalar(&operands[1]));
        Wide::from(match function {
            Elementary::Add => return x + y(),
            Elementary::Sub => return x - y(),
            Elementary::Mul => match y() {
                y if x.im == 0.0 && y.im == 0.0 => x.re * y.re,
                y => return x * y,
            },
            Elementary::Div => return quotient(x, y()),
            Elementary::Conj => return x.conj(),
            Elementary::Select => return self.scalar(&operands[if x.re > 0.0 { 1 } else { 2 }]),
            Elementary::Abs if x.im == 0.0 => x.re.abs(),
            Elementary::Abs => x.norm(),
            Elementary::IsFinite => x.is_finite().into(),
            Elementary::Copy => x.re,
            Elementary::Sqrt => x.re.sqrt(),
            Elementary::Hypot => x.re.hypot(y().re),
            Elementary::Max => x.re.max(y().re),
            Elementary::Less => (x.re < y().re).into(),
            Elementary::LessOrEqual => (x.re <= y().re).into(),
            _ => unreachable!("a script has no {function:?}"),
        })
    }
}
