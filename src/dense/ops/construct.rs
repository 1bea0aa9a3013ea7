//! Matrices that are made on the device.

use std::borrow::Borrow;

use super::operand::Operand;
use crate::base::call_site;
use crate::dense::matrix::operation::Operation;
use crate::dense::matrix::views::Region;
use crate::ir::{Combine, Map, Opcode};
use crate::runtime::trace;
use crate::{Device, DeviceMatrix, DeviceScalar, Error, ErrorKind, Op, Scalar};

impl<T: Scalar> DeviceMatrix<T> {
    /// Starts making a matrix of zeros.
    ///
    /// # Errors
    ///
    /// The future fails if the shape is too large or memory runs out, as every constructor's does.
    #[track_caller]
    pub fn zeros(device: &Device, rows: usize, cols: usize) -> Op<Self> {
        Self::filled(device, rows, cols, T::ZERO)
    }

    /// Starts making a matrix whose every element is `value`.
    #[track_caller]
    pub fn filled(device: &Device, rows: usize, cols: usize, value: T) -> Op<Self> {
        let mut operation = Operation::new::<T>(device, Opcode::Combine(Combine::Shift));
        operation.constant(0, value.re_im());
        operation.produce((rows, cols))
    }

    /// Starts making the identity matrix of order `n`.
    #[track_caller]
    pub fn identity(device: &Device, n: usize) -> Op<Self> {
        Operation::new::<T>(device, Opcode::Map(Map::Identity)).produce((n, n))
    }

    /// Starts making a small matrix from its `rows` of scalars. Outside a program, each takes a launch of its own.
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Device, DeviceMatrix, DeviceScalar};
    ///
    /// # futures::executor::block_on(async {
    /// let device = Device::cpu();
    /// let angle = DeviceScalar::new(&device, 0.0_f64);
    /// let (sin, cos) = (angle.sin(), angle.cos());
    /// let rotation = DeviceMatrix::from_scalars(&device, [[&cos, &-&sin], [&sin, &cos]]);
    /// assert_eq!(rotation.trace().await?, 2.0);
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn from_scalars<const ROWS: usize, const COLS: usize>(
        device: &Device,
        rows: [[impl Borrow<DeviceScalar<T>>; COLS]; ROWS],
    ) -> Op<Self> {
        let _site = call_site::hold();
        let elements = Vec::from_iter(rows.iter().flatten().map(|scalar| scalar.borrow().single()));
        let mut matrix = Self::blank(device, (ROWS, COLS), &elements);
        for (k, element) in elements.into_iter().enumerate() {
            matrix.block_mut(k / COLS, k % COLS, 1, 1).assign(element);
        }
        matrix
    }

    /// Starts a matrix that has no contents, until all of it is written with some `parts`.
    #[track_caller]
    fn blank(device: &Device, shape: (usize, usize), parts: &[Self]) -> Op<Self> {
        let mut operation = Operation::new::<T>(device, Opcode::Nop);
        // In a program, it then begins there, and not as a matrix that the program captures.
        if let Some(traced) = parts.iter().find(|part| trace::has_written(&part.handle)) {
            operation.input(1, traced);
        }
        parts
            .iter()
            .for_each(|part| _ = operation.for_each(part.items.as_ref()));
        operation.produce(shape)
    }

    /// Starts making the square matrix that has `column` on its diagonal, and zeros elsewhere.
    ///
    /// # Errors
    ///
    /// The future fails unless `column` has one column.
    #[track_caller]
    pub fn from_diagonal(column: impl Operand<T>) -> Op<Self> {
        let column = column.into();
        if let (rows, cols @ (0 | 2..)) = column.shape() {
            let message = format!("a diagonal is given as one column, but this is {rows}×{cols}");
            return column.refuse((rows, rows), Error::new(ErrorKind::Shape, message));
        }
        let mut matrix = Self::zeros(column.device(), column.nrows(), column.nrows());
        matrix.diagonal_mut().assign(column);
        matrix
    }

    /// Starts putting matrices side by side, from left to right. Each takes a launch of its own.
    ///
    /// # Errors
    ///
    /// The future fails if they differ in their numbers of rows.
    #[track_caller]
    pub fn hstack(device: &Device, parts: impl IntoIterator<Item = impl Operand<T>>) -> Op<Self> {
        Self::stack(device, parts.into_iter().map(Into::into).collect(), 1)
    }

    /// Starts putting matrices one below the other. Each takes a launch of its own.
    ///
    /// # Errors
    ///
    /// The future fails if they differ in their numbers of columns.
    #[track_caller]
    pub fn vstack(device: &Device, parts: impl IntoIterator<Item = impl Operand<T>>) -> Op<Self> {
        Self::stack(device, parts.into_iter().map(Into::into).collect(), 0)
    }

    /// Starts stacking matrices. `along` is 0 for rows and 1 for columns.
    #[track_caller]
    pub(crate) fn stack(device: &Device, parts: Vec<Self>, along: usize) -> Op<Self> {
        let sizes = |part: &Self| <[usize; 2]>::from(part.shape());
        let mut shape = parts.first().map_or([0; 2], sizes);
        shape[along] = parts.iter().map(|part| sizes(part)[along]).sum();
        let (across, name) = (1 - along, ["columns", "rows"][along]);
        if let Some(odd) = parts
            .iter()
            .find(|part| sizes(part)[across] != shape[across])
        {
            let (first, other) = (shape[across], sizes(odd)[across]);
            let message =
                format!("matrices of {first} and {other} {name} cannot be stacked that way");
            return odd.refuse(shape.into(), Error::new(ErrorKind::Shape, message));
        }
        let mut stack = Self::blank(device, shape.into(), &parts);
        let mut corner = [0; 2];
        for part in parts {
            let ([top, left], [rows, cols]) = (corner, sizes(&part));
            corner[along] += sizes(&part)[along];
            stack
                .region_mut(Region::Block([top, left, rows, cols]))
                .assign(part);
        }
        stack
    }

    /// Starts a map of this matrix to one of its shape.
    #[track_caller]
    pub(crate) fn map(&self, kind: Map) -> Op<Self> {
        self.start(Opcode::Map(kind))
            .input(1, self)
            .produce(self.shape())
    }

    /// Starts a result that needs no arithmetic, since an input is empty: zeros, or with `identity`
    /// ones on the diagonal. `inputs` adds operands 1 and 2, which are not read, but whose failures count.
    #[track_caller]
    pub(crate) fn trivial(
        device: &Device,
        identity: bool,
        shape: (usize, usize),
        inputs: impl FnOnce(&mut Operation<'_>),
    ) -> Op<Self> {
        let opcode = match identity {
            true => Opcode::Map(Map::Identity),
            // With no constants, both terms are left out.
            false => Opcode::Combine(Combine::Sum),
        };
        let mut operation = Operation::new::<T>(device, opcode);
        inputs(&mut operation);
        operation.produce(shape)
    }
}
