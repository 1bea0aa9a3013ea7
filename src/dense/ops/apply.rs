//! Starts one function of single elements, on scalars or on whole matrices.

use super::term::Weight;
use crate::dense::matrix::operation::Operation;
use crate::ir::{Elementary, Opcode};
use crate::runtime::trace;
use crate::{Device, DeviceMatrix, DeviceScalar, Scalar};

impl Operation<'_> {
    /// Adds an input whose one row or column is repeated if the `shape` has more, and widens that to fit it.
    pub(crate) fn broadcast<T: Scalar>(
        &mut self,
        index: usize,
        matrix: &DeviceMatrix<T>,
        shape: &mut (usize, usize),
    ) {
        let ((m, n), (rows, cols)) = (*shape, matrix.shape());
        let fits = |own, other| own == other || own == 1 || other == 1;
        self.input(index, matrix).require(fits(m, rows) && fits(n, cols), || {
            format!("elements are paired in matrices of one shape, or with a row or a column of it, not {m}×{n} and {rows}×{cols}")
        });
        *shape = (if m == 1 { rows } else { m }, if n == 1 { cols } else { n });
    }

    /// Adds the operands of [`Opcode::Apply`], from this index on.
    pub(crate) fn arguments<T: Scalar>(
        &mut self,
        first: usize,
        operands: &[Weight<T>],
        shape: &mut (usize, usize),
    ) {
        for (operand, index) in operands.iter().zip(first..) {
            match &operand.device {
                Some(matrix) => self.broadcast(index, matrix, shape),
                None => self.constant(index as u8 % 2, operand.host.re_im()),
            }
        }
    }
}

/// Starts a function whose result has at least this `shape`. An operand is on the device, or else a number.
#[track_caller]
pub(crate) fn apply<T: Scalar>(
    device: &Device,
    function: Elementary,
    operands: &[Weight<T>],
    mut shape: (usize, usize),
) -> DeviceScalar<T> {
    let mut operation = Operation::new::<T>(device, Opcode::Apply(function));
    operation.arguments(1, operands, &mut shape);
    DeviceScalar::produce_each(&mut operation, shape)
}

/// Starts choosing, for each element, the first of two `sides` where the real `condition` is one.
#[track_caller]
pub(crate) fn select<T: Scalar, R: Scalar>(
    condition: &DeviceMatrix<R>,
    sides: [Weight<T>; 2],
) -> DeviceScalar<T> {
    let empty =
        (sides[0].device.as_ref()).filter(|side| side.view.len() == 0 && side.items.is_none());
    if let Some(empty) = empty.filter(|_| {
        condition.shape() == (1, 1) && condition.items.is_none() && !trace::is_running()
    }) {
        // With no elements nothing would run, and so nothing would say whose failure counts.
        let (rows, cols) = empty.shape();
        let mut result = DeviceMatrix::zeros(empty.device(), rows, cols).into_inner();
        let sums = sides.map(|side| Weight {
            device: side.device.map(|side| side.sum().storage),
            ..side
        });
        result.fail_with(&select(condition, sums).storage);
        return DeviceScalar::of(result);
    }
    let opcode = Opcode::Apply(Elementary::Select);
    let (mut operation, mut shape) = (Operation::new::<T>(condition.device(), opcode), (1, 1));
    operation.broadcast(1, condition, &mut shape);
    operation.arguments(2, &sides, &mut shape);
    DeviceScalar::produce_each(&mut operation, shape)
}
