//! What the Cholesky and LU factorizations have in common.

use super::condition;
use crate::base::call_site;
use crate::dense::matrix::integers::Integers;
use crate::dense::matrix::operation::Operation;
use crate::ir::{Map, Opcode, Solve};
use crate::{DeviceMatrix, DeviceScalar, Op, Scalar};

impl Operation<'_> {
    /// Makes the call [lenient](crate::ir::Call::is_lenient).
    pub(crate) fn lenient(&mut self) -> &mut Self {
        self.constant(0, (1.0, 0.0));
        self
    }
}

/// Triangular factors packed into one square matrix, and their row permutation if they have one.
#[derive(Clone)]
pub(crate) struct Factor<T: Scalar> {
    pub packed: DeviceMatrix<T>,
    perm: Option<Integers>,
}

impl<T: Scalar> Factor<T> {
    #[track_caller]
    pub fn compute<F>(
        a: DeviceMatrix<T>,
        opcode: Opcode,
        lenient: bool,
        wrap: fn(Self) -> F,
    ) -> Op<F> {
        let (pivoted, shape) = (opcode == Opcode::Lu, a.shape());
        let (packed, perm, waiter) = a.plain().decompose(opcode, |operation| {
            operation.square(if pivoted { "LU" } else { "Cholesky" }, shape);
            if lenient {
                operation.lenient();
            }
            pivoted.then(|| operation.create_integers(2, shape.0 + 1))
        });
        Op::new(wrap(Self { packed, perm }), waiter)
    }

    /// Makes the factors an operation's operands from `index` on.
    #[inline]
    fn add_to(&self, operation: &mut Operation<'_>, index: usize) {
        operation.input(index, &self.packed);
        if let Some(perm) = &self.perm {
            operation.integers(index + 1, perm);
        }
    }

    #[track_caller]
    pub fn solve(&self, kind: Solve, b: &DeviceMatrix<T>) -> Op<DeviceMatrix<T>> {
        self.finish_solve(&mut self.packed.start(Opcode::Solve(kind)), b)
    }

    #[inline]
    fn finish_solve(
        &self,
        operation: &mut Operation<'_>,
        b: &DeviceMatrix<T>,
    ) -> Op<DeviceMatrix<T>> {
        self.add_to(operation, 2);
        operation
            .input(1, b)
            .solvable(self.packed.shape(), b.shape());
        operation.produce((self.packed.nrows(), b.ncols()))
    }

    #[track_caller]
    pub fn inverse(&self, kind: Solve) -> Op<DeviceMatrix<T>> {
        // If A was not square this fails anyway, and should not first fill a huge matrix.
        let n = self.packed.nrows().min(self.packed.ncols());
        self.solve(kind, &DeviceMatrix::identity(self.packed.device(), n))
    }

    /// Starts making the matrix of the permutation.
    #[track_caller]
    pub fn permutation(&self) -> Op<DeviceMatrix<T>> {
        let mut operation = self.packed.start(Opcode::Map(Map::Permutation));
        self.perm
            .iter()
            .for_each(|perm| _ = operation.integers(1, perm));
        operation.for_each(self.packed.items.as_ref());
        operation.lenient().produce(self.packed.shape())
    }

    /// Starts copying out one triangle.
    #[track_caller]
    pub fn triangle(&self, kind: Map) -> Op<DeviceMatrix<T>> {
        let mut operation = self.packed.start(Opcode::Map(kind));
        operation
            .input(1, &self.packed)
            .lenient()
            .produce(self.packed.shape())
    }

    /// Starts estimating the reciprocal of the condition number.
    #[track_caller]
    pub fn rcond(&self) -> DeviceScalar<T::Real> {
        let _site = call_site::hold();
        let (l, u, solves, power) = match self.perm {
            Some(_) => {
                let [l, u] =
                    [Map::UnitLower, Map::Upper].map(|kind| self.triangle(kind).into_inner());
                (l, u, [Solve::Lu, Solve::LuAdjoint], 0.5)
            }
            None => {
                let l = self.triangle(Map::Lower).into_inner();
                (l.clone(), l.adjoint().into(), [Solve::Llt; 2], 1.0)
            }
        };
        // L·U has the 1-norm of A, whatever the permutation.
        let matrix = |x: &DeviceMatrix<T>, adjoint: bool| match adjoint {
            false => (&l * (&u * x)).into_inner(),
            true => (u.adjoint() * (l.adjoint() * x)).into_inner(),
        };
        let inverse = |x: &DeviceMatrix<T>, adjoint: bool| {
            let mut operation = self
                .packed
                .start(Opcode::Solve(solves[usize::from(adjoint)]));
            self.finish_solve(operation.lenient(), x).into_inner()
        };
        let estimate = || condition::reciprocal((&self.packed, power), [&matrix, &inverse]);
        crate::Precision::Default.run(estimate)
    }

    /// Starts a reduction over the diagonal.
    #[track_caller]
    pub fn reduce<S: Scalar>(&self, opcode: Opcode) -> DeviceScalar<S> {
        let mut operation = self.packed.start(opcode);
        self.add_to(&mut operation, 1);
        DeviceScalar::produce(operation.lenient())
    }
}
