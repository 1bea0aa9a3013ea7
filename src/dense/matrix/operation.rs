//! A command over matrices, any of which may be a batch.
//!
//! A batch is a [`DeviceMatrix`] that has [`Items`]. An operation's results are batches if an input
//! is one, and carry on its statuses. So each algorithm is written once, for one matrix.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::device_matrix::{DeviceMatrix, Items, Statuses, check_fit, check_shape, clamp};
use super::integers::{Integers, Word};
use crate::base::error::counted;
use crate::ir::{Combine, Opcode, Space, View};
use crate::runtime::{Command, Waiter};
use crate::{Device, Error, ErrorKind, Op, Result, Scalar};

/// A result of so many bytes is checked against the device's limit at its call, where an error can
/// name its shape. Smaller ones are spared the look at the limit.
const LARGE: usize = 1 << 20;

pub(crate) struct Operation<'a> {
    command: Command<'a>,
    /// The items of the results, if those are batches.
    items: Option<Arc<Items>>,
    /// The inputs' statuses and this operation's own, which then are merged into the results'.
    merge: Option<Box<[Statuses; 3]>>,
    /// Where new results go.
    space: Space,
}

impl<'a> Operation<'a> {
    /// An operation over elements of `T` that has no batch among its inputs.
    #[inline]
    #[track_caller]
    pub fn new<T: Scalar>(device: &'a Device, opcode: Opcode) -> Self {
        Self {
            command: Command::new(device, opcode, T::DTYPE),
            items: None,
            merge: None,
            space: Space::Device,
        }
    }

    /// Puts the new results in a pooled space other than the device's.
    pub fn place(&mut self, space: Space) -> &mut Self {
        self.space = space;
        self
    }

    /// Adds an input. All inputs come before the first result.
    #[inline]
    pub fn input<T: Scalar>(&mut self, index: usize, matrix: &DeviceMatrix<T>) -> &mut Self {
        self.command.read(index, &matrix.handle, &matrix.view);
        self.for_each(matrix.items.as_ref())
    }

    /// Makes the results a batch of these `items`, if there are any, which passes their statuses on.
    #[inline]
    pub fn for_each(&mut self, items: Option<&Arc<Items>>) -> &mut Self {
        if let Some(items) = items {
            self.join(items);
        }
        self
    }

    /// Adds an input of integers. If they are a batch's, another input has that batch's statuses.
    #[inline]
    pub fn integers(&mut self, index: usize, integers: &Integers) -> &mut Self {
        self.command.read(index, &integers.handle, &integers.view);
        self
    }

    /// The items of the results, if an input so far is a batch.
    pub fn items(&self) -> Option<&Arc<Items>> {
        self.items.as_ref()
    }

    fn join(&mut self, other: &Arc<Items>) {
        let own = self.items.get_or_insert_with(|| Arc::clone(other));
        let count = own.count;
        self.command.repeat(count);
        if count != other.count {
            let message = format!("the batches have {count} and {} items", other.count);
            return self.command.refuse(Error::new(ErrorKind::Shape, message));
        }
        match (&own.statuses, &other.statuses) {
            (None, Some(_)) => *own = Arc::clone(other),
            (Some(first), Some(second)) if first.handle != second.handle => {
                let statuses = Some(merged(first, second));
                *own = Arc::new(Items { count, statuses });
            }
            _ => {}
        }
    }

    /// Fails the operation, with a wrong shape, unless `holds`.
    #[inline]
    pub fn require(&mut self, holds: bool, message: impl FnOnce() -> String) -> &mut Self {
        if !holds {
            self.command.refuse(Error::new(ErrorKind::Shape, message()));
        }
        self
    }

    /// Fails the operation, which has this `name`, unless the shapes are equal.
    #[inline]
    pub fn same_shapes(
        &mut self,
        name: &str,
        (a, b): (usize, usize),
        (c, d): (usize, usize),
    ) -> &mut Self {
        self.require((a, b) == (c, d), || {
            let repeats = (a == c && b.min(d) == 1) || (b == d && a.min(c) == 1);
            let remedy = if repeats {
                "; `cwise_zip` repeats a row or a column"
            } else {
                ""
            };
            format!("{name} needs equal shapes, not {a}×{b} and {c}×{d}{remedy}")
        })
    }

    /// Fails the operation, which has this `name`, unless the shape is square.
    #[inline]
    pub fn square(&mut self, name: &str, (rows, cols): (usize, usize)) -> &mut Self {
        self.require(rows == cols, || {
            format!("{name} needs a square matrix, but this is {rows}×{cols}")
        })
    }

    /// Fails a solve with a matrix of this shape, unless the right-hand side has as many rows.
    #[inline]
    pub fn solvable(&mut self, (m, n): (usize, usize), (rows, cols): (usize, usize)) -> &mut Self {
        self.require(rows == m, || {
            let needed = counted(m, "row");
            format!("the right-hand side is {rows}×{cols}, but the {m}×{n} matrix needs {needed}")
        })
    }

    #[inline]
    pub fn check(&mut self, check: Result<()>) -> &mut Self {
        self.command.check(check);
        self
    }

    /// Adds a result in a new buffer. The first operand comes before any other result.
    #[inline]
    pub fn create<T: Scalar>(
        &mut self,
        index: usize,
        (rows, cols): (usize, usize),
    ) -> DeviceMatrix<T> {
        self.command.check(check_shape::<T>(rows, cols));
        if index == 0 {
            self.arm(rows == 0 || cols == 0);
        }
        let (device, space) = (self.command.device(), self.space);
        let unwritten = |rows, cols| DeviceMatrix::unwritten_in(device, (rows, cols), space);
        let result = match &self.items {
            None => unwritten(rows, cols),
            Some(items) => {
                let (count, items) = (items.count as usize, Arc::clone(items));
                if let Err(error) = check_batch::<T>(count, rows, cols) {
                    self.command.refuse(error);
                    unwritten(rows, cols).repeated(items)
                } else {
                    let columns = unwritten(rows * cols, count);
                    columns.into_items(items, rows, cols)
                }
            }
        };
        if result.handle.bytes() >= LARGE
            && let Err(error) = check_fit::<T>(device, result.count() as usize, (rows, cols))
        {
            result.handle.mark_oversized();
            self.command.refuse(error);
        }
        self.command.write(index, &result.handle, &result.view);
        result
    }

    /// Adds a [result](Self::create) of so many integers.
    #[inline]
    pub fn create_integers(&mut self, index: usize, len: usize) -> Integers {
        self.create::<Word>(index, (len, 1)).into_integers()
    }

    /// Submits an operation whose one result is a row of so many integers, and gives them as a column.
    pub fn produce_integers(&mut self, len: usize) -> Integers {
        let row = self.produce::<Word>((1, len)).into_inner().into_integers();
        let view = View::packed::<u32>(row.view.cols, 1);
        Integers { view, ..row }
    }

    /// Makes `matrix`, which no other handle shares, the first operand, and gives its new items.
    #[inline]
    pub fn reuse<T: Scalar>(&mut self, matrix: &DeviceMatrix<T>) -> Option<Arc<Items>> {
        self.arm(matrix.view.len() == 0);
        self.command.write(0, &matrix.handle, &matrix.view);
        self.items.clone()
    }

    /// Launches nothing if there is nothing to write. Otherwise gives a batch its statuses.
    #[inline]
    pub fn arm(&mut self, is_empty: bool) {
        if is_empty || self.items.as_ref().is_some_and(|items| items.count == 0) {
            self.command.skip_launch();
        } else if self.items.is_some() && self.command.opcode().can_fail() {
            self.add_statuses();
        }
    }

    fn add_statuses(&mut self) {
        let Some(items) = &mut self.items else { return };
        let count = items.count;
        let column = || Statuses::unwritten(self.command.device(), count);
        let own = column();
        let merged = items
            .statuses
            .as_ref()
            .map(|earlier| [earlier.clone(), own.clone(), column()]);
        self.command.write_status(&own.handle);
        let statuses = Some(merged.as_ref().map_or(own, |[.., merged]| merged.clone()));
        (*items, self.merge) = (Arc::new(Items { count, statuses }), merged.map(Box::new));
    }

    #[inline]
    pub fn submit(&mut self) -> Waiter {
        let waiter = self.command.submit();
        if let Some([earlier, own, merged]) = self.merge.as_deref() {
            merge(Some(earlier), own, merged, false);
        }
        waiter
    }

    /// Submits an operation whose one result, the first operand, is new.
    #[inline]
    pub fn produce<T: Scalar>(&mut self, shape: (usize, usize)) -> Op<DeviceMatrix<T>> {
        let result = self.create(0, shape);
        Op::new(result, self.submit())
    }
}

impl<T: Scalar> DeviceMatrix<T> {
    /// Begins an operation of this type on this matrix's device.
    #[inline]
    #[track_caller]
    pub(crate) fn start(&self, opcode: Opcode) -> Operation<'_> {
        Operation::new::<T>(self.device(), opcode)
    }

    /// A failed matrix that depends on this one.
    #[cold]
    #[track_caller]
    pub(crate) fn refuse(&self, shape: (usize, usize), error: Error) -> Op<Self> {
        let mut operation = self.start(Opcode::Nop);
        operation.input(1, self).check(Err(error)).produce(shape)
    }

    /// Makes this matrix, which no other handle shares, wait for `other` and fail if that does.
    #[track_caller]
    pub(crate) fn fail_with(&mut self, other: &Self) {
        let mut operation = self.start(Opcode::Nop);
        operation
            .input(1, other)
            .update(0, &self.handle, &self.view);
        operation.submit();
    }

    /// Starts a decomposition whose first result takes this matrix's storage if no other handle
    /// shares that. `results` adds the others.
    #[inline]
    #[track_caller]
    pub(crate) fn decompose<R>(
        self,
        opcode: Opcode,
        results: impl FnOnce(&mut Operation<'_>) -> R,
    ) -> (Self, R, Waiter) {
        let (first, others, waiter) = {
            let mut operation = self.start(opcode);
            operation.input(1, &self);
            let first = match self.is_writable() {
                true => Err(operation.reuse(&self)),
                false => Ok(operation.create(0, self.shape())),
            };
            (first, results(&mut operation), operation.submit())
        };
        (
            first.unwrap_or_else(|items| Self { items, ..self }),
            others,
            waiter,
        )
    }
}

impl<'a> Deref for Operation<'a> {
    type Target = Command<'a>;

    fn deref(&self) -> &Command<'a> {
        &self.command
    }
}

impl DerefMut for Operation<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.command
    }
}

/// Starts making a column that has, for each item, the first of two statuses that is not zero.
pub(crate) fn merged(first: &Statuses, second: &Statuses) -> Statuses {
    let merged = Statuses::unwritten(first.handle.device(), first.view.rows);
    merge(Some(first), second, &merged, false);
    merged
}

/// Starts writing such a column. If it `is_lenient`, a singular matrix in the `second` counts as no failure.
pub(crate) fn merge(
    first: Option<&Statuses>,
    second: &Statuses,
    merged: &Statuses,
    is_lenient: bool,
) {
    let mut operation = Operation::new::<Word>(
        merged.handle.device(),
        Opcode::Combine(Combine::FirstFailure),
    );
    first.inspect(|first| _ = operation.integers(1, first));
    operation
        .integers(2, second)
        .constant(1, (is_lenient.into(), 0.0));
    operation.arm(merged.view.rows == 0);
    operation.write(0, &merged.handle, &merged.view);
    operation.submit();
}

/// Checks that a batch of this shape can be addressed.
pub(crate) fn check_batch<T>(count: usize, rows: usize, cols: usize) -> Result<()> {
    check_shape::<T>(rows, cols)?;
    if rows * cols * size_of::<T>() <= u32::MAX as usize && clamp(count) as usize == count {
        return check_shape::<T>(rows * cols, count);
    }
    let message = format!(
        "a batch of {} of {rows}×{cols} is too large: the limits are 2,147,483,647 items, each \
         under 4 GiB",
        counted(count, "matrix")
    );
    Err(Error::new(ErrorKind::Shape, message))
}
