//! A step's operands in interleaved memory.

use std::marker::PhantomData;

use super::vector::{Number, Real};
use crate::ir::{Call, View};

/// One step on all lanes, whose elements are `N`.
///
/// Invariant: each operand of the call lies in `memory`, which nothing else touches, and is as its opcode states.
/// So a step that keeps its indices within its operands' shapes is sound, and the accessors here check those
/// only in debug builds.
#[derive(Clone, Copy)]
pub(super) struct Operands<'a, N: Number> {
    pub call: &'a Call,
    pub zero: N::Real,
    memory: *mut u8,
    iteration: u32,
}

impl<'a, N: Number> Operands<'a, N> {
    /// # Safety
    ///
    /// The invariant holds in this `iteration` of the innermost loop, and `N` is the call's type.
    #[inline(always)]
    pub unsafe fn new(call: &'a Call, zero: N::Real, memory: *mut u8, iteration: u32) -> Self {
        Self {
            call,
            zero,
            memory,
            iteration,
        }
    }

    #[inline(always)]
    fn first(&self, view: &View) -> *mut u8 {
        (self.memory).wrapping_add(view.item(self.iteration).address as usize * N::Real::LANES)
    }

    /// An operand whose elements are `E`.
    #[inline(always)]
    pub fn of<E: Number>(&self, index: usize) -> Matrix<'a, E> {
        let view = &self.call.args[index];
        debug_assert!(
            !view.is_present() || usize::from(view.element) * N::Real::LANES == size_of::<E>()
        );
        let (down, across) = view.steps();
        Matrix {
            first: self.first(view).cast(),
            rows: view.rows as usize,
            cols: view.cols as usize,
            down: down as isize,
            across: across as isize,
            conjugated: view.conjugated,
            memory: PhantomData,
        }
    }

    #[inline(always)]
    pub fn matrix(&self, index: usize) -> Matrix<'a, N> {
        self.of(index)
    }

    #[inline(always)]
    pub fn has(&self, index: usize) -> bool {
        self.call.args[index].is_present()
    }

    #[inline(always)]
    pub fn constant(&self, which: usize) -> N {
        let value = self.call.constants[which];
        N::new(self.zero.splat(value.re), self.zero.splat(value.im))
    }

    /// Where one lane has this one of an operand's 32-bit integers.
    #[inline(always)]
    fn integer(&self, operand: usize, index: usize, lane: usize) -> *mut u32 {
        let (view, size) = (
            &self.call.args[operand],
            size_of::<<N::Real as Real>::Lane>(),
        );
        debug_assert!(index < view.len() && lane < N::Real::LANES);
        let offset = (4 * index / size * N::Real::LANES + lane) * size + 4 * index % size;
        self.first(view).wrapping_add(offset).cast()
    }

    #[inline(always)]
    pub fn get_integer(&self, operand: usize, index: usize, lane: usize) -> usize {
        // SAFETY: the invariant.
        unsafe { self.integer(operand, index, lane).read() as usize }
    }

    #[inline(always)]
    pub fn set_integer(&self, operand: usize, index: usize, lane: usize, value: usize) {
        // SAFETY: the invariant.
        unsafe { self.integer(operand, index, lane).write(value as u32) }
    }
}

/// Where an operand lies in one problem's memory. A lone row or column is repeated.
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// The offset in bytes, and the bytes from one iteration of the innermost loop to the next.
    offset: (u32, u32),
    steps: (u32, u32),
    conjugated: bool,
}

impl Place {
    /// With `is_flat`, all of the view is taken as one column.
    pub fn new(view: View, is_flat: bool) -> Self {
        let ((down, across), moves) = (view.steps(), |len: u32| u32::from(len > 1));
        Self {
            offset: (view.address as u32, view.stride),
            steps: match is_flat {
                true => (moves(view.rows * view.cols), 0),
                false => (
                    down as u32 * moves(view.rows),
                    across as u32 * moves(view.cols),
                ),
            },
            conjugated: view.conjugated,
        }
    }

    /// # Safety
    ///
    /// As for [`Operands::new`], where the operand has elements of `N`, and this shape or one that is repeated to it.
    #[inline(always)]
    pub unsafe fn matrix<'a, N: Number>(
        self,
        shape: (usize, usize),
        memory: *mut u8,
        iteration: u32,
    ) -> Matrix<'a, N> {
        let offset = (self.offset.0 + self.offset.1 * iteration) as usize * N::Real::LANES;
        Matrix {
            down: self.steps.0 as isize,
            across: self.steps.1 as isize,
            conjugated: self.conjugated,
            // SAFETY: the caller's promise.
            ..unsafe { Matrix::filled(shape, memory.wrapping_add(offset).cast()) }
        }
    }
}

/// An operand, of any form. It is read and written through a pointer, since an input may be the output.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'a, N> {
    first: *mut N,
    pub rows: usize,
    pub cols: usize,
    down: isize,
    across: isize,
    conjugated: bool,
    memory: PhantomData<&'a ()>,
}

impl<N: Number> Matrix<'_, N> {
    /// The matrix whose elements are all one number.
    ///
    /// # Safety
    ///
    /// `first` points to a number for as long as the matrix is used.
    #[inline(always)]
    pub unsafe fn filled((rows, cols): (usize, usize), first: *mut N) -> Self {
        Self {
            first,
            rows,
            cols,
            down: 0,
            across: 0,
            conjugated: false,
            memory: PhantomData,
        }
    }

    #[inline(always)]
    fn place(&self, i: usize, j: usize) -> *mut N {
        debug_assert!(i < self.rows && j < self.cols);
        (self.first).wrapping_offset(i as isize * self.down + j as isize * self.across)
    }

    #[inline(always)]
    pub fn get(&self, i: usize, j: usize) -> N {
        // SAFETY: the invariant of `Operands`.
        let value = unsafe { self.place(i, j).read() };
        if N::IS_COMPLEX && self.conjugated {
            value.conj()
        } else {
            value
        }
    }

    #[inline(always)]
    pub fn set(&self, i: usize, j: usize, value: N) {
        // SAFETY: the invariant of `Operands`.
        unsafe { self.place(i, j).write(value) }
    }

    /// Sets each element to its `value`.
    #[inline(always)]
    pub fn fill(&self, value: impl Fn(usize, usize) -> N) {
        for j in 0..self.cols {
            for i in 0..self.rows {
                self.set(i, j, value(i, j));
            }
        }
    }

    /// Where one lane has each part of an element.
    #[inline(always)]
    fn parts(
        &self,
        i: usize,
        j: usize,
        lane: usize,
    ) -> impl Iterator<Item = *mut <N::Real as Real>::Lane> {
        let first = self.place(i, j).cast::<<N::Real as Real>::Lane>();
        (0..1 + usize::from(N::IS_COMPLEX))
            .map(move |part| first.wrapping_add(part * N::Real::LANES + lane))
    }

    /// Swaps two rows in one lane.
    #[inline(always)]
    pub fn swap_rows(&self, first: usize, second: usize, lane: usize) {
        for j in 0..self.cols {
            for (x, y) in self.parts(first, j, lane).zip(self.parts(second, j, lane)) {
                // SAFETY: the invariant of `Operands`.
                unsafe { x.swap(y) };
            }
        }
    }

    /// Copies a row of a matrix that is not conjugated to row `i`, in one lane.
    #[inline(always)]
    pub fn copy_row(&self, i: usize, from: &Self, row: usize, lane: usize) {
        for j in 0..self.cols {
            for (to, from) in self.parts(i, j, lane).zip(from.parts(row, j, lane)) {
                // SAFETY: the invariant of `Operands`.
                unsafe { to.write(from.read()) };
            }
        }
    }

    /// The block that begins at an element, and reaches to the last.
    #[inline(always)]
    pub fn tail(self, i: usize, j: usize) -> Self {
        Self {
            first: self.place(i, j),
            rows: self.rows - i,
            cols: self.cols - j,
            ..self
        }
    }

    #[inline(always)]
    pub fn adjoint(self) -> Self {
        Self {
            rows: self.cols,
            cols: self.rows,
            down: self.across,
            across: self.down,
            conjugated: !self.conjugated,
            ..self
        }
    }

    /// The rows in reverse order.
    #[inline(always)]
    pub fn upside_down(self) -> Self {
        Self {
            first: self.place(self.rows - 1, 0),
            down: -self.down,
            ..self
        }
    }

    /// The rows and the columns in reverse order, which makes an upper triangle a lower one.
    #[inline(always)]
    pub fn reversed(self) -> Self {
        self.upside_down().adjoint().upside_down().adjoint()
    }
}
