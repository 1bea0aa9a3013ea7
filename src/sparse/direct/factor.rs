//! What the three sparse factorizations have in common.

use std::fmt;
use std::sync::Arc;

use crate::backend::sparse_direct::{Decomposition, Factorization, Form, Task, TaskKind};
use crate::dense::Operation;
use crate::ir::Opcode;
use crate::runtime::{Deferred, Waiter, trace};
use crate::{DeviceMatrix, DeviceScalar, Error, Op, Scalar, Side, SparseEngine, SparseMatrix};

#[derive(Clone)]
pub(super) struct Factor<T: Scalar> {
    /// A matrix that stands for the factors: factoring writes it and solving reads it, which orders them
    /// and passes failures on. Its element is never looked at.
    token: DeviceMatrix<T>,
    /// The matrix's values, packed, and kept for a solve that needs better factors.
    values: DeviceMatrix<T>,
    pub shape: (usize, usize),
    factorization: Arc<Deferred<Factorization>>,
}

impl<T: Scalar> Factor<T> {
    #[track_caller]
    pub fn compute(
        a: SparseMatrix<T>,
        decomposition: Decomposition,
        side: Side,
        is_lenient: bool,
    ) -> Op<Self> {
        let form = Form {
            decomposition,
            dtype: T::DTYPE,
            upper: side == Side::Upper,
            is_lenient,
        };
        let factor = Self {
            token: DeviceMatrix::unwritten(a.device(), 1, 1),
            values: a.values().clone().packed(),
            shape: a.shape(),
            factorization: Arc::new(Deferred::new(Factorization::new(
                form,
                (*a.structure.host).clone(),
            ))),
        };
        let waiter = factor.factor(&a);
        Op::new(factor, waiter)
    }

    #[track_caller]
    pub fn refactor(&mut self, a: SparseMatrix<T>) {
        if !self.token.is_writable() {
            let Factorization { form, pattern, .. } = &**self.factorization;
            let own = Factorization::new(*form, pattern.clone());
            self.factorization = Arc::new(Deferred::new(own));
            self.token = DeviceMatrix::unwritten(self.token.device(), 1, 1);
        }
        self.values = a.values().clone().packed();
        self.factor(&a);
    }

    #[track_caller]
    fn start(&self, kind: TaskKind) -> Operation<'_> {
        let mut operation = self.token.start(Opcode::Procedure);
        let factorization = Arc::clone(&self.factorization) as _;
        operation.attach(Arc::new(Task {
            factorization,
            kind,
        }));
        operation
    }

    /// Starts factoring `a`, whose values this holds. No other handle shares the token.
    #[track_caller]
    fn factor(&self, a: &SparseMatrix<T>) -> Waiter {
        let mut operation = self.start(TaskKind::Factor(Arc::clone(&a.structure.host)));
        operation
            .input(1, &self.values)
            .input(2, a.pattern())
            .square("a sparse factorization", a.shape())
            .same_shapes("`refactor`", self.shape, a.shape())
            .reuse(&self.token);
        // All calls of a program would share the one factorization.
        if trace::has_written(&self.values.handle) {
            let message = "a program cannot factor a sparse matrix whose values are traced; factor it outside \
                           the closure, and solve inside";
            operation.refuse(Error::invalid(message));
        }
        operation.submit()
    }

    #[track_caller]
    pub fn solve(&self, b: DeviceMatrix<T>, is_adjoint: bool) -> Op<DeviceMatrix<T>> {
        let b = b.packed();
        let is_other = is_adjoint && self.factorization.form.decomposition == Decomposition::Lu;
        let mut operation = self.start(if is_other {
            TaskKind::SolveAdjoint
        } else {
            TaskKind::Solve
        });
        operation
            .input(3, &self.token)
            .input(2, &self.values)
            .input(1, &b)
            .solvable(self.shape, b.shape())
            .produce((self.shape.1, b.ncols()))
    }

    #[track_caller]
    pub fn rcond(&self) -> DeviceScalar<T::Real> {
        let mut operation = self.start(TaskKind::Rcond);
        operation.input(2, &self.token).input(1, &self.values);
        operation.produce::<T::Real>((1, 1)).sum()
    }

    pub fn written(&self) -> Waiter {
        self.token.handle.written()
    }

    pub fn engine(&self) -> Option<SparseEngine> {
        self.factorization.engine()
    }

    pub fn describe(&self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ((rows, cols), device) = (self.shape, self.token.device());
        write!(f, "{name}({rows}×{cols} {:?} on {device})", T::DTYPE)
    }
}
