//! Writes to a matrix, or to a part of one.
//!
//! Invariant: a write has turned its operands into handles of their own before it asks whether the
//! matrix is shared. So an input that overlaps the output makes the write go to a copy.

use std::sync::Arc;

use super::operand::{Coefficient, Either, Operand};
use super::term::{Term, Weight};
use super::triangular::Side;
use crate::dense::matrix::device_matrix::Items;
use crate::dense::matrix::operation::{Operation, check_batch};
use crate::dense::matrix::views::Region;
use crate::ir::{Combine, Opcode, Product, Space, View};
use crate::runtime::Handle;
use crate::{DeviceMatrix, Scalar};

/// A part of a matrix, borrowed so that writes go through to it.
///
/// Its methods, and `+=`, `-=`, `*=` and `/=`, start their work at once and have no future. A
/// failure, such as a part that does not fit or a wrong shape, marks the whole matrix until that is
/// overwritten. An input may be a view that overlaps the part, if it is taken before the borrow: the
/// matrix is then copied first.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix};
///
/// # futures::executor::block_on(async {
/// let device = Device::cpu();
/// let mut a = DeviceMatrix::<f64>::zeros(&device, 2, 2);
/// a.row_mut(1).assign(DeviceMatrix::from_rows(&device, &[[3.0, 4.0]]));
/// a.diagonal_mut().add_scalar(10.0);
/// assert_eq!(a.to_host().await?.as_slice(), [10.0, 3.0, 0.0, 14.0]);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Debug)]
pub struct BlockMut<'a, T: Scalar> {
    matrix: &'a mut DeviceMatrix<T>,
    region: Region,
}

/// Like `+=`, these write in place, unless a clone or a view shares the storage. They have no
/// future: a failure marks the matrix until it is overwritten. [`ready`](Self::ready) waits for them.
impl<T: Scalar> DeviceMatrix<T> {
    /// The `rows` × `cols` block whose first element is at (`top`, `left`), for writing.
    pub fn block_mut(
        &mut self,
        top: usize,
        left: usize,
        rows: usize,
        cols: usize,
    ) -> BlockMut<'_, T> {
        self.region_mut(Region::Block([top, left, rows, cols]))
    }

    /// Row `i`, for writing.
    pub fn row_mut(&mut self, i: usize) -> BlockMut<'_, T> {
        self.block_mut(i, 0, 1, self.ncols())
    }

    /// Column `j`, for writing.
    pub fn col_mut(&mut self, j: usize) -> BlockMut<'_, T> {
        self.block_mut(0, j, self.nrows(), 1)
    }

    /// The diagonal, as a column, for writing.
    pub fn diagonal_mut(&mut self) -> BlockMut<'_, T> {
        self.region_mut(Region::Diagonal)
    }

    #[inline]
    pub(crate) fn whole_mut(&mut self) -> BlockMut<'_, T> {
        self.region_mut(Region::Whole)
    }

    #[inline]
    pub(crate) fn region_mut(&mut self, region: Region) -> BlockMut<'_, T> {
        BlockMut {
            matrix: self,
            region,
        }
    }

    /// Overwrites the matrix with `value`, which has its shape.
    #[track_caller]
    pub fn assign(&mut self, value: impl Operand<T>) {
        self.whole_mut().assign(value);
    }

    /// Sets every element to `value`.
    #[track_caller]
    pub fn fill(&mut self, value: impl Coefficient<T>) {
        self.whole_mut().fill(value);
    }

    /// Adds `value` to every element.
    #[track_caller]
    pub fn add_scalar(&mut self, value: impl Coefficient<T>) {
        self.whole_mut().add_scalar(value);
    }

    /// Makes the matrix `alpha * a * b + beta * self`. With a `beta` of zero it is not read.
    #[track_caller]
    pub fn gemm(
        &mut self,
        alpha: impl Coefficient<T>,
        a: impl Operand<T>,
        b: impl Operand<T>,
        beta: impl Coefficient<T>,
    ) {
        self.whole_mut().gemm(alpha, a, b, beta);
    }

    /// Makes the `side` triangle that of `alpha * a * a.adjoint() + beta * self`, with a real
    /// diagonal. The other triangle is neither read nor written.
    #[track_caller]
    pub fn rank_update(&mut self, side: Side, alpha: T::Real, a: impl Operand<T>, beta: T::Real) {
        self.whole_mut().rank_update(side, alpha, a, beta);
    }
}

impl<T: Scalar> BlockMut<'_, T> {
    /// The number of rows.
    pub fn nrows(&self) -> usize {
        self.shape().0
    }

    /// The number of columns.
    pub fn ncols(&self) -> usize {
        self.shape().1
    }

    /// The rows and the columns.
    pub fn shape(&self) -> (usize, usize) {
        self.region.shape(&self.matrix.view)
    }

    /// Overwrites the part with `value`, which has its shape.
    #[track_caller]
    pub fn assign(&mut self, value: impl Operand<T>) {
        self.accumulate(value.into_term(), Weight::host(T::ZERO));
    }

    /// Adds `value`, which has the part's shape. This is `+=`, which Rust allows only on a part that
    /// has a name: `a.col_mut(0) += &b` does not compile.
    #[track_caller]
    pub fn add_assign(&mut self, value: impl Operand<T>) {
        self.accumulate(value.into_term(), Weight::host(T::ONE));
    }

    /// Subtracts `value`, which has the part's shape.
    #[track_caller]
    pub fn sub_assign(&mut self, value: impl Operand<T>) {
        self.accumulate(value.into_term().negated(), Weight::host(T::ONE));
    }

    /// Sets every element to `value`.
    #[track_caller]
    pub fn fill(&mut self, value: impl Coefficient<T>) {
        self.shift(&value.into_weight(), &Weight::host(T::ZERO));
    }

    /// Adds `value` to every element.
    #[track_caller]
    pub fn add_scalar(&mut self, value: impl Coefficient<T>) {
        self.shift(&value.into_weight(), &Weight::host(T::ONE));
    }

    /// As [`DeviceMatrix::gemm`], for the part.
    #[track_caller]
    pub fn gemm(
        &mut self,
        alpha: impl Coefficient<T>,
        a: impl Operand<T>,
        b: impl Operand<T>,
        beta: impl Coefficient<T>,
    ) {
        let product = a.into_term().times(b.into_term());
        self.accumulate(product.scaled(alpha.into_weight()), beta.into_weight());
    }

    /// As [`DeviceMatrix::rank_update`], for the part.
    #[track_caller]
    pub fn rank_update(&mut self, side: Side, alpha: T::Real, a: impl Operand<T>, beta: T::Real) {
        let is_known = |a: &DeviceMatrix<T>| a.view.is_plain() || a.adjoint().view.is_plain();
        let mut a = a.into().arranged(is_known);
        if a.ncols() == 0 {
            a = DeviceMatrix::trivial(a.device(), false, (a.nrows(), 1), |operation| {
                _ = operation.input(1, &a)
            })
            .into();
        }
        let (upper, shape) = (side == Side::Upper, self.shape());
        self.write(
            Opcode::Product(Product::RankUpdate { upper }),
            true,
            |operation, _| {
                operation.constant(0, alpha.re_im());
                operation.constant(1, beta.re_im());
                operation.factors(&a, &a.adjoint());
                operation.same_shapes("a rank update", shape, (a.nrows(), a.nrows()));
            },
        );
    }

    pub(crate) fn reborrow(&mut self) -> BlockMut<'_, T> {
        self.matrix.region_mut(self.region)
    }

    /// Makes the part `term + beta * self`.
    #[track_caller]
    pub(crate) fn accumulate(&mut self, term: Term<T>, mut beta: Weight<T>) {
        let shapes = (self.shape(), term.shape());
        let name = if beta.is(T::ZERO) {
            "an assignment"
        } else {
            "a sum"
        };
        let Some(opcode) = term.product().filter(|_| self.region != Region::Diagonal) else {
            let Term { weight, a, .. } = term.single();
            return self.combine(Combine::Sum, Some(&a), &weight, &beta, |operation| {
                operation.same_shapes(name, shapes.0, shapes.1);
            });
        };
        if beta.device.is_some() {
            self.scale(Combine::Sum, &beta);
            beta = Weight::host(T::ONE);
        }
        self.write(opcode, !beta.is(T::ZERO), |operation, _| {
            term.feed(operation);
            operation.constant(0, term.weight.host.re_im());
            operation.constant(1, beta.host.re_im());
            operation.same_shapes(name, shapes.0, shapes.1);
        });
    }

    #[track_caller]
    pub(crate) fn multiply(&mut self, factor: Either<T>) {
        match factor {
            Either::Scalar(weight) => self.scale(Combine::Sum, &weight),
            Either::Matrix(term) => {
                let own = self.matrix.region(self.region);
                let product = Term::from(own).times(term).start().into_inner();
                let is_ordinary = self.matrix.handle.space() == Space::Device;
                match self.region {
                    Region::Whole if is_ordinary => *self.matrix = product,
                    Region::Whole if product.shape() != self.shape() => {
                        *self.matrix = product.copy_in(self.matrix.memory_kind()).into_inner();
                    }
                    _ => self.assign(product),
                }
            }
        }
    }

    /// Multiplies the part by `weight` if `kind` is a sum, or divides it.
    #[track_caller]
    pub(crate) fn scale(&mut self, kind: Combine, weight: &Weight<T>) {
        self.write(Opcode::Combine(kind), true, |operation, own| {
            operation.weight(0, weight).read(1, own.handle, &own.view);
        });
    }

    /// Makes the part `value + beta * self`.
    #[track_caller]
    fn shift(&mut self, value: &Weight<T>, beta: &Weight<T>) {
        self.combine(Combine::Shift, None, value, beta, |_| {});
    }

    /// An element-wise write, whose `y` is the part itself.
    #[inline]
    #[track_caller]
    fn combine(
        &mut self,
        kind: Combine,
        x: Option<&DeviceMatrix<T>>,
        alpha: &Weight<T>,
        beta: &Weight<T>,
        check: impl FnOnce(&mut Operation<'_>),
    ) {
        let reads = !beta.is(T::ZERO);
        self.write(Opcode::Combine(kind), reads, |operation, own| {
            check(operation.weight(0, alpha));
            if let Some(x) = x {
                let view = if own.flipped {
                    x.view.transpose()
                } else {
                    x.view
                };
                operation
                    .for_each(x.items.as_ref())
                    .read(1, &x.handle, &view);
            }
            if reads {
                operation.weight(1, beta).read(2, own.handle, &own.view);
            }
        });
    }

    /// Submits a command whose first operand is the part. Unless it `reads` that, it overwrites it.
    #[inline]
    #[track_caller]
    fn write(
        &mut self,
        opcode: Opcode,
        reads: bool,
        operands: impl FnOnce(&mut Operation<'_>, Target<'_>),
    ) {
        let (matrix, keeps) = (&mut *self.matrix, reads || self.region != Region::Whole);
        if !matrix.stays_for_write(keeps || !matrix.has_impossible_room()) {
            *matrix = match keeps || matrix.items.is_some() {
                true => matrix.copy_in(matrix.memory_kind()).into_inner(),
                false => DeviceMatrix::unwritten_in(matrix.device(), matrix.shape(), matrix.home()),
            };
        }
        let (mut operation, handle) = (matrix.start(opcode), &matrix.handle);
        if let Some(items) = &matrix.items {
            let own = if keeps {
                Arc::clone(items)
            } else {
                Items::sound(items.count)
            };
            let fits = check_batch::<T>(items.count as usize, matrix.nrows(), matrix.ncols());
            operation.for_each(Some(&own)).check(fits);
        }
        let view = self.region.of(matrix.view).unwrap_or_else(|error| {
            operation.refuse(error);
            View::default()
        });
        let flipped = view.transposed;
        let view = if flipped { view.transpose() } else { view };
        operands(
            &mut operation,
            Target {
                handle,
                view,
                flipped,
            },
        );
        match keeps {
            true => operation.update(0, handle, &view),
            false => operation.write(0, handle, &view),
        }
        operation.arm(view.len() == 0);
        operation.submit();
        if matrix.items.is_some() {
            let items = operation.items().cloned();
            drop(operation);
            matrix.items = items;
        }
    }
}

/// What a write goes to.
struct Target<'a> {
    handle: &'a Handle,
    view: View,
    /// Whether `view` is the transpose of the part, as for a diagonal, which is plain only as a row.
    flipped: bool,
}
