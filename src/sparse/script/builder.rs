//! Writes a script statement by statement, and joins neighbouring statements into as few passes as their order allows.

use std::marker::PhantomData;
use std::sync::Arc;

use super::arithmetic::Arithmetic;
use super::joining::{may_join, multiplied, needs_sum, rows};
use super::messages::{FIRST_MESSAGE, Message};
use super::run::{DONE, Run, SLICE, Slot};
use super::schedule::Schedule;
use crate::dense::Operation;
use crate::ir::script::{
    Csr, Expr, GramSchmidt, Pass, Register, Script, Statement, Step, Sweep, Triangle, Vector,
};
use crate::ir::{Opcode, Space};
use crate::ranks::Ranks;
use crate::sparse::distributed::RowBlock;
use crate::sparse::matrix::SparseMatrix;
use crate::{Device, DeviceMatrix, Scalar};

/// The iterations in a slice over ranks. It must be the same on all, whatever their shares cost.
const RANKS_SLICE: usize = 16;

pub(crate) struct Builder<T> {
    device: Device,
    script: Script,
    /// The pass that statements may still join.
    open: Option<Pass>,
    slots: Vec<Slot>,
    /// The ranks over which the vectors are spread. A sum is then over all of them.
    ranks: Ranks,
    messages: Vec<Message>,
    /// The sums of which this rank has only its own part so far. They are added up together when the first is needed.
    /// That point must not depend on how statements were joined, which differs between ranks.
    partial: Vec<Register>,
    element: PhantomData<T>,
}

/// What the steps of a script take, if each runs once.
#[derive(Clone, Copy, Default)]
struct Cost {
    /// The elements that they move.
    traffic: u64,
    /// How often all threads wait for each other.
    barriers: u64,
}

impl<T: Scalar> Builder<T> {
    pub fn new(device: &Device) -> Self {
        Self::among(device, &Ranks::default())
    }

    pub fn among(device: &Device, ranks: &Ranks) -> Self {
        let (script, open, slots, messages, partial, element) = Default::default();
        Self {
            device: device.clone(),
            script,
            open,
            slots,
            ranks: ranks.clone(),
            messages,
            partial,
            element,
        }
    }

    pub fn ranks(&self) -> &Ranks {
        &self.ranks
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    fn add_slot<S: Scalar>(&mut self, matrix: DeviceMatrix<S>, is_written: bool) -> Vector {
        let (handle, view) = (matrix.handle, matrix.view);
        let known = self
            .slots
            .iter()
            .position(|slot| slot.handle == handle && slot.view == view);
        let index = known.unwrap_or(self.slots.len());
        self.slots.extend(known.is_none().then_some(Slot {
            handle,
            view,
            is_written,
        }));
        Vector {
            operand: index + 1,
            len: view.rows,
            column: None,
        }
    }

    fn unset<S: Scalar>(&self, shape: (usize, usize)) -> DeviceMatrix<S> {
        Operation::new::<S>(&self.device, Opcode::Nop)
            .produce(shape)
            .into_inner()
    }

    /// New columns, which hold anything at first.
    pub fn columns(&mut self, len: u32, count: usize) -> Vector {
        self.add_slot(self.unset::<T>((len as usize, count)), true)
    }

    pub fn vector(&mut self, len: u32) -> Vector {
        self.columns(len, 1)
    }

    /// A new vector, which is given this value here.
    pub fn vector_of(&mut self, len: u32, value: impl Into<Expr>) -> Vector {
        let vector = self.vector(len);
        self.assign(vector, value);
        vector
    }

    /// Columns that begin as `matrix`, whose storage they take if nothing else shares it.
    pub fn own(&mut self, matrix: DeviceMatrix<T>) -> Vector {
        let is_own = matrix.is_writable() && matrix.view.is_packed(1);
        self.add_slot(
            if is_own {
                matrix
            } else {
                matrix.copy().into_inner()
            },
            true,
        )
    }

    /// Columns that the script only reads.
    pub fn input(&mut self, matrix: &DeviceMatrix<T>) -> Vector {
        self.add_slot(matrix.clone().packed(), false)
    }

    /// Whether the script may write a vector.
    pub fn is_own(&self, vector: Vector) -> bool {
        self.slots[vector.operand - 1].is_written
    }

    /// The pattern of `a`, with a vector as its values.
    pub fn pattern(&mut self, a: &SparseMatrix<T>, values: Vector) -> Csr {
        let pattern = self.add_slot(a.pattern().clone(), false).operand;
        Csr {
            pattern,
            values: values.operand,
            rows: a.nrows() as u32,
            entries: a.nnz() as u32,
        }
    }

    pub fn matrix(&mut self, a: &SparseMatrix<T>) -> Csr {
        let values = self.input(a.values());
        self.pattern(a, values)
    }

    pub fn triangle(&mut self, matrix: Csr, schedule: &Schedule) -> Triangle {
        let (is_upper, levels) = (schedule.is_upper, schedule.levels);
        Triangle {
            matrix,
            is_upper,
            schedule: self.add_slot(schedule.list.clone(), false).operand,
            levels,
        }
    }

    /// A vector that has the value of an expression over vectors: that itself, if it is one.
    pub fn store(&mut self, value: impl Into<Expr>) -> Vector {
        match value.into() {
            Expr::Element(vector) => vector,
            value => self.vector_of(rows(&value).expect("the expression has a vector"), value),
        }
    }

    /// A·x, which must be used before `x` changes.
    pub fn times(&mut self, a: &SparseMatrix<T>, x: impl Into<Expr>) -> Expr {
        Expr::Product(self.matrix(a), self.store(x))
    }

    /// The same for this rank's rows of a matrix. The local part is multiplied while the ghosts are on their way.
    pub fn times_rows(&mut self, a: &RowBlock<T>, x: impl Into<Expr>) -> Expr {
        let x = self.store(x);
        let Some(remote) = a
            .remote
            .as_ref()
            .filter(|remote| remote.halo.has_neighbours())
        else {
            return self.times(&a.local, x);
        };
        let sent = self.times(&remote.selection, x);
        let (sent, ghosts) = (
            self.store(sent),
            self.vector(remote.halo.ghosts.len() as u32),
        );
        self.message(Message::Send(Arc::clone(&remote.halo), [sent, ghosts]));
        let local = self.times(&a.local, x);
        let local = self.store(local);
        self.message(Message::Receive);
        match &remote.matrix {
            Some(matrix) => local + self.times(matrix, ghosts),
            None => local.into(),
        }
    }

    fn message(&mut self, message: Message) {
        self.close();
        let code = FIRST_MESSAGE + self.messages.len() as u32;
        self.script.steps.push(Step::Pause {
            when: 1.0.into(),
            code,
        });
        self.messages.push(message);
    }

    /// Adds up the ranks' vectors, which have one length.
    pub fn add_up(&mut self, own: Vector) -> Vector {
        let sum = self.vector(own.len);
        self.message(Message::Add([own, sum]));
        sum
    }

    /// Adds up the partial sums, if an expression needs one of them or there is no expression.
    fn complete(&mut self, expression: Option<&Expr>) {
        let is_partial = &mut |part: &Expr| matches!(part, Expr::Register(register) if self.partial.contains(register));
        if expression.map_or(!self.partial.is_empty(), |expression| {
            expression.any(is_partial)
        }) {
            let sums = std::mem::take(&mut self.partial);
            self.message(Message::Sums(sums));
        }
    }

    /// Writes [`Sweep::Orthogonalize`]. Over ranks, that takes three sums.
    pub fn orthogonalize(
        &mut self,
        (basis, count): (Vector, Register),
        w: Vector,
        column: Vector,
        [size, norm]: [Register; 2],
    ) {
        let sweep = |part, column| Sweep::Orthogonalize {
            part,
            basis: basis.operand,
            count,
            w,
            column,
            size,
            norm,
        };
        if self.ranks.0.is_none() {
            return self.sweep(sweep(GramSchmidt::Whole, column));
        }
        let (own, identity) = (
            self.vector_of(column.len, 0.0),
            DeviceMatrix::identity(&self.device, column.len as usize),
        );
        for is_first in [true, false] {
            self.sweep(sweep(GramSchmidt::Project, own));
            let shares = self.add_up(own);
            self.sweep(sweep(GramSchmidt::Subtract, shares));
            self.assign(
                column,
                if is_first {
                    shares.into()
                } else {
                    column + shares
                },
            );
        }
        let (left, units) = (self.norm(w), self.input(&identity));
        self.set(norm, left);
        self.assign(column, column + norm * units.at(count));
    }

    /// `x` times the `weights`, element by element, if there are any.
    pub fn weighed(&mut self, weights: Option<&DeviceMatrix<T>>, x: impl Into<Expr>) -> Expr {
        match weights {
            Some(weights) => self.input(weights) * x,
            None => x.into(),
        }
    }

    fn close(&mut self) {
        (self.script.steps).extend(self.open.take().map(|pass| Step::Sweep(Sweep::Pass(pass))));
    }

    fn push(&mut self, step: Step) {
        self.complete(None);
        self.close();
        self.script.steps.push(step);
    }

    pub fn sweep(&mut self, sweep: Sweep) {
        self.push(Step::Sweep(sweep));
    }

    /// A register that nothing has set.
    pub fn register(&mut self) -> Register {
        self.script.registers += 1;
        Register(self.script.registers - 1)
    }

    /// A new register, which is given this value here.
    pub fn scalar(&mut self, value: impl Into<Expr>) -> Register {
        let (register, value) = (self.register(), value.into());
        self.complete(Some(&value));
        if self
            .open
            .as_ref()
            .is_some_and(|pass| needs_sum(pass, &value))
        {
            self.close();
        }
        // Otherwise it goes ahead of the open pass.
        self.script.steps.push(Step::Set(register, value));
        register
    }

    pub fn set(&mut self, register: Register, value: impl Into<Expr>) {
        self.push(Step::Set(register, value.into()));
    }

    /// Gives each scalar function within an expression a register, so that no row computes it.
    fn hoist(&mut self, expression: Expr) -> Expr {
        match expression {
            Expr::Apply(..) if rows(&expression).is_none() => self.scalar(expression).into(),
            Expr::Apply(function, operands) => Expr::Apply(
                function,
                operands
                    .into_iter()
                    .map(|operand| self.hoist(operand))
                    .collect(),
            ),
            leaf => leaf,
        }
    }

    fn state(&mut self, rows: u32, statement: Statement) {
        statement
            .expressions()
            .for_each(|expression| self.complete(Some(expression)));
        self.partial
            .extend(statement.sum().filter(|_| self.ranks.0.is_some()));
        if !self
            .open
            .as_ref()
            .is_some_and(|pass| pass.rows == rows && may_join(pass, &statement))
        {
            self.close();
        }
        let statements = Vec::new();
        self.open
            .get_or_insert(Pass { rows, statements })
            .statements
            .push(statement);
    }

    fn write(&mut self, to: Vector, value: Expr, guard: Option<Register>) {
        assert!(
            self.is_own(to) && rows(&value).is_none_or(|rows| rows == to.len),
            "a statement fits its vector"
        );
        debug_assert!(!value.any(&mut |part| multiplied(part) == Some(to)));
        let value = self.hoist(value);
        self.state(to.len, Statement::Assign { to, value, guard });
    }

    pub fn assign(&mut self, to: Vector, value: impl Into<Expr>) {
        self.write(to, value.into(), None);
    }

    /// Assigns only if a condition, which no open pass finds, holds.
    pub fn assign_if(&mut self, condition: Register, to: Vector, value: impl Into<Expr>) {
        self.write(to, value.into(), Some(condition));
    }

    /// xᴴ·y.
    pub fn dot(&mut self, x: impl Into<Expr>, y: impl Into<Expr>) -> Register {
        let (to, x, y) = (self.register(), self.hoist(x.into()), self.hoist(y.into()));
        self.state(
            rows(&x).expect("the expression has a vector"),
            Statement::Dot { to, x, y },
        );
        to
    }

    fn squares(&mut self, x: Expr) -> Register {
        let (to, x) = (self.register(), self.hoist(x));
        self.state(
            rows(&x).expect("the expression has a vector"),
            Statement::Squares { to, x },
        );
        to
    }

    /// The Euclidean norms, with no overflow or underflow on the way. They end the open pass.
    pub fn norms<const N: usize>(&mut self, vectors: [Expr; N]) -> [Register; N] {
        let sums = vectors.map(|x| (self.squares(x.clone()), x));
        sums.map(|(sum, x)| {
            let norm = self.scalar(sum.sqrt());
            // The squares of single precision are far within the range of double.
            if size_of::<T::Real>() == 8 {
                self.when(sum.below(1e-280) | !sum.below(1e280), |script| {
                    let scale =
                        script.scalar(sum.below(1.0).select(2_f64.powi(600), 2_f64.powi(-600)));
                    let sum = script.squares(x * scale);
                    script.set(norm, sum.sqrt() / scale);
                });
            }
            norm
        })
    }

    pub fn norm(&mut self, x: impl Into<Expr>) -> Register {
        self.norms([x.into()])[0]
    }

    pub fn log(&mut self, index: impl Into<Expr>, value: impl Into<Expr>) {
        self.push(Step::Log {
            index: index.into(),
            value: value.into(),
        });
    }

    pub fn pause_if(&mut self, condition: impl Into<Expr>, code: u32) {
        self.push(Step::Pause {
            when: condition.into(),
            code,
        });
    }

    /// The place of the next step, for a later [`jump`](Self::jump).
    pub fn label(&mut self) -> usize {
        self.complete(None);
        self.close();
        self.script.steps.len()
    }

    pub fn jump(&mut self, unless: impl Into<Expr>, to: usize) {
        self.push(Step::Jump {
            unless: unless.into(),
            to,
        });
    }

    /// Begins steps that run only if a condition holds, up to the [`end_if`](Self::end_if) of what this gives.
    pub fn begin_if(&mut self, condition: impl Into<Expr>) -> usize {
        self.jump(condition, 0);
        self.script.steps.len() - 1
    }

    pub fn end_if(&mut self, begun: usize) {
        let end = self.label();
        if let Step::Jump { to, .. } = &mut self.script.steps[begun] {
            *to = end;
        }
    }

    pub fn when(&mut self, condition: impl Into<Expr>, body: impl FnOnce(&mut Self)) {
        let begun = self.begin_if(condition);
        body(self);
        self.end_if(begun);
    }

    /// Begins steps that run once for each column, up to [`end_columns`](Self::end_columns). Gives the column's index,
    /// and a label.
    pub fn begin_columns(&mut self) -> (Register, usize) {
        (self.scalar(0.0), self.label())
    }

    /// Ends those steps, for a `count` that is not zero. The script pauses with [`SLICE`] after so many columns as this
    /// gives.
    pub fn end_columns(&mut self, (index, top): (Register, usize), count: usize) -> usize {
        let (length, place) = (self.slice_length().min(count), self.register());
        // A register begins as anything, so the first column sets it.
        self.set(place, index.at_most(0.0).select(1.0, place + 1.0));
        self.set(index, index + 1.0);
        let more = self.begin_if(index.below(count as f64));
        self.jump(!place.below(length as f64), top);
        self.set(place, 0.0);
        self.pause_if(1.0, SLICE);
        self.jump(0.0, top);
        self.end_if(more);
        length
    }

    /// How many runs of the steps so far take about a millisecond. A slice of that length can be dropped, and lets
    /// other work have its turn.
    pub fn slice_length(&mut self) -> usize {
        if self.ranks.0.is_some() {
            return RANKS_SLICE;
        }
        let cost = self.cost();
        let (bytes_a_nanosecond, barrier) = if self.device.is_gpu() {
            (3000, 1500)
        } else {
            (20, 100)
        };
        let nanoseconds =
            cost.traffic * size_of::<T>() as u64 / bytes_a_nanosecond + cost.barriers * barrier;
        (1_000_000 / nanoseconds.max(1)).max(1) as usize
    }

    fn cost(&mut self) -> Cost {
        self.close();
        let sweeps = self.script.steps.iter().filter_map(|step| match step {
            Step::Sweep(Sweep::Pass(pass)) => Some((pass.traffic(), 1)),
            Step::Sweep(Sweep::Orthogonalize { basis, w, .. }) => Some((
                2 * u64::from(self.slots[basis - 1].view.cols) * u64::from(w.len),
                3,
            )),
            Step::Sweep(Sweep::Substitute { triangle, .. } | Sweep::Eliminate { triangle, .. }) => {
                Some((
                    2 * u64::from(triangle.matrix.entries),
                    triangle.levels.into(),
                ))
            }
            Step::Set(..) | Step::Log { .. } | Step::Jump { .. } | Step::Pause { .. } => None,
        });
        sweeps.fold(Cost::default(), |cost, (traffic, barriers)| Cost {
            traffic: cost.traffic + traffic,
            barriers: cost.barriers + barriers,
        })
    }

    /// Ends the script with a pause of the code [`DONE`]. Its log has so many places, and one call runs about so many
    /// `repeats` of its steps.
    pub fn finish(mut self, log: usize, repeats: usize) -> Run<T> {
        let (end, work) = (
            self.label(),
            4.0 * self.cost().traffic as f64 * repeats as f64,
        );
        self.pause_if(1.0, DONE);
        self.jump(0.0, end);
        let mut operation = Operation::new::<f64>(&self.device, Opcode::Nop);
        if self.ranks.0.is_some() {
            operation.place(Space::Mapped);
        }
        let state = operation
            .produce((self.script.log_start() + log, 1))
            .into_inner();
        drop(operation);
        Run {
            script: Arc::new(self.script),
            state,
            slots: self.slots,
            work,
            ranks: self.ranks,
            messages: self.messages.into(),
            element: PhantomData,
        }
    }
}
