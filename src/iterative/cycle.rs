//! A method's view of a cycle.

use super::stage::Stage;
use super::system::System;
use crate::{DeviceMatrix, Scalar};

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

/// A method solves A·d = r from d = 0, for the stage's scaled matrix, where ‖W·r‖ = 1.
pub(super) struct Cycle<'a, T: Scalar> {
    pub system: &'a mut System<T>,
    pub stage: &'a Stage<T>,
    /// The norm that r stands for, relative to that of b.
    pub scale: f64,
    pub goal: Goal,
    /// The factor by which r is greater than its part in the light rows, or one.
    pub excess: f64,
}

impl<T: Scalar> Cycle<'_, T> {
    /// M⁻¹·W⁻¹·v, which preconditions the scaled matrix as M⁻¹ does A.
    pub fn precondition(&self, v: &DeviceMatrix<T>) -> DeviceMatrix<T> {
        match self.stage.weights() {
            Some(weights) => self.stage.inverse.apply(&v.cwise_div(weights)),
            None => self.stage.inverse.apply(v),
        }
    }

    /// Counts an iteration that left a residual of this norm. Gives the end, if it has come.
    pub fn step(&mut self, norm: f64) -> Option<End> {
        self.system.iterations += 1;
        self.system
            .reporter
            .report(self.system.iterations, norm * self.scale);
        let limit = self.system.iterations >= self.system.max_iterations;
        if norm * self.scale <= self.goal.target || norm <= T::DTYPE.epsilon() {
            Some(End::Reached)
        } else {
            limit.then_some(End::Limit)
        }
    }
}
