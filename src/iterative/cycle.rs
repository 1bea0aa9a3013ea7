//! A method's view of a cycle.

use std::sync::Arc;

use super::scales::adjoint;
use super::stage::Stage;
use super::system::System;
use super::writer::{Operator, Writer};
use crate::ir::script::{Expr, Register, Vector};
use crate::sparse::script::{Arithmetic, Run, SLICE, State};
use crate::{Result, Scalar};

/// The most iterations in a slice.
const LONGEST_SLICE: usize = 250;

/// Why a cycle ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    /// The recurrence's residual met the target, or can go no lower.
    Reached,
    /// LSQR's recurrence has brought the gradient down to the depth.
    Flat,
    /// GMRES has no room for another vector, or BiCGSTAB has stopped gaining.
    Full,
    Limit,
    Breakdown,
}

/// What a cycle is to reach.
#[derive(Clone, Copy)]
pub(super) struct Goal {
    /// The target for ‖W·r‖ / ‖W·b‖, with the weights W of the stage.
    pub target: f64,
    /// The target for LSQR's gradient.
    pub depth: f64,
}

impl End {
    /// The code of the pause at this end.
    pub fn code(self) -> u32 {
        SLICE + 1 + self as u32
    }
}

/// A method solves A·d = r from d = 0, for the stage's scaled matrix, where ‖W·r‖ = 1.
pub(super) struct Cycle<'a, T: Scalar> {
    pub s: Writer<T>,
    pub system: &'a mut System<T>,
    pub stage: &'a Stage<T>,
    /// The norm that r stands for, relative to that of b.
    pub scale: f64,
    pub goal: Goal,
    /// The factor by which r is greater than its part in the light rows, or one.
    pub excess: f64,
    /// The iterations of this cycle.
    pub count: Register,
    /// The place in the log for the next iteration's residual.
    place: Register,
}

impl<'a, T: Scalar> Cycle<'a, T> {
    pub fn new(
        system: &'a mut System<T>,
        stage: &'a Stage<T>,
        (scale, excess): (f64, f64),
        goal: Goal,
    ) -> Self {
        let mut s = Writer::new(system.b.device(), &system.ranks);
        let (count, place) = (s.scalar(0.0), s.scalar(0.0));
        Self {
            s,
            system,
            stage,
            scale,
            goal,
            excess,
            count,
            place,
        }
    }

    /// A·x for the system as it was given, or Aᴴ·x.
    pub fn times_given(&mut self, x: impl Into<Expr>, is_adjoint: bool) -> Expr {
        let (a, (rows, cols)) = (Arc::clone(&self.system.a), self.system.a.shape());
        match (&self.system.sparse, is_adjoint) {
            (Some(sparse), false) => self.s.times_rows(&sparse.a, x),
            (Some(sparse), true) => self
                .s
                .times_rows(sparse.adjoint.as_ref().expect("LSQR has the adjoint"), x),
            (None, false) => self
                .s
                .ask(Operator::Start(Box::new(move |x| Ok(a.apply(&x)))), x, rows)
                .into(),
            (None, true) => self
                .s
                .ask(
                    Operator::Start(Box::new(move |x| adjoint(&*a, &x))),
                    x,
                    cols,
                )
                .into(),
        }
    }

    /// The product with the scaled matrix, or with its adjoint.
    pub fn times(&mut self, x: impl Into<Expr>, is_adjoint: bool) -> Expr {
        let mut scales = [&self.stage.columns, &self.stage.weights];
        scales.rotate_left(is_adjoint.into());
        let x = self.s.weighed(scales[0].as_ref(), x);
        let image = self.times_given(x, is_adjoint);
        self.s.weighed(scales[1].as_ref(), image)
    }

    /// M⁻¹·W⁻¹·v, which preconditions the scaled matrix as M⁻¹ does A. It may be `v` itself.
    pub fn precondition(&mut self, v: Vector) -> Vector {
        let v = match self.stage.weights() {
            Some(weights) => v / self.s.input(weights),
            None => v.into(),
        };
        self.stage.inverse.write(&mut self.s, v)
    }

    pub fn stop_if(&mut self, condition: impl Into<Expr>, end: End) {
        self.s.pause_if(condition, end.code());
    }

    /// Counts an iteration that left a residual of this norm, and ends the cycle if that is enough.
    pub fn step(&mut self, norm: Register) {
        let left = self.system.max_iterations - self.system.iterations;
        self.s.log(self.place, norm * self.scale);
        self.s.set(self.place, self.place + 1.0);
        self.s.set(self.count, self.count + 1.0);
        self.stop_if(
            (norm * self.scale).at_most(self.goal.target) | norm.at_most(T::DTYPE.epsilon()),
            End::Reached,
        );
        self.stop_if(!self.count.below(left as f64), End::Limit);
    }

    /// Closes the loop that begins at `top`, and runs the script to its end.
    pub async fn run(mut self, top: usize) -> Result<(Run<T>, State, End)> {
        let needs_host = self.s.needs_host();
        let (length, place) = (
            if needs_host {
                4
            } else {
                self.s.slice_length().min(LONGEST_SLICE)
            },
            self.place,
        );
        self.s.jump(!place.below(length as f64), top);
        self.s.set(place, 0.0);
        self.s.pause_if(f64::from(!needs_host), SLICE);
        self.s.jump(0.0, top);
        let (system, count, mut seen) = (self.system, self.count, 0);
        let report = |state: &State| {
            for index in std::mem::replace(&mut seen, state.get(count) as usize)..seen {
                system.iterations += 1;
                system
                    .reporter
                    .report(system.iterations, state.log()[index % length]);
            }
        };
        let (run, state) = self
            .s
            .run(length, if needs_host { 1 } else { length }, report)
            .await?;
        let ends = [End::Reached, End::Flat, End::Full, End::Limit];
        let end = ends.into_iter().find(|end| end.code() == state.code());
        Ok((run, state, end.unwrap_or(End::Breakdown)))
    }
}
