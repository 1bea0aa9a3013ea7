//! A cycle of the back end's own conjugate gradients.
//!
//! It runs in slices of about a millisecond, so that it can be dropped, and other work gets its turn.

use std::collections::VecDeque;
use std::future::poll_fn;

use super::cycle::End;
use super::inverse::Inverse;
use super::method::Method;
use super::stage::Stage;
use super::system::{Checked, System};
use crate::ir::{CG_COLUMNS, CG_WEIGHTS, CgReport, CgStart, CgState, Opcode, cg_state_bytes};
use crate::runtime::{Payload, Waiter};
use crate::{DeviceMatrix, Result, Scalar, SparseMatrix};

/// The most iterations in a slice.
const SLICE: usize = 250;
/// If an iteration moves no more bytes, a large GPU keeps them on the chip.
const ON_CHIP: usize = 48 << 20;

pub(super) fn suits<T: Scalar>(system: &System<T>) -> bool {
    system.method == Method::Cg
        && system.ranks.0.is_none()
        && system
            .sparse
            .as_ref()
            .is_some_and(|sparse| sparse.a.nnz() > 0)
        && matches!(system.inverse, Inverse::Identity | Inverse::Blocks(_))
}

/// The iterations that take about a millisecond.
fn slice_length<T: Scalar>(a: &SparseMatrix<T>, inverse: &Inverse<T>) -> usize {
    // Ten passes over vectors, which include a diagonal preconditioner's.
    let passes = match inverse {
        Inverse::Blocks(blocks) => 9 + blocks.nrows(),
        _ => 10,
    };
    let bytes = a.nnz() * (size_of::<T>() + 4) + passes * a.nrows() * size_of::<T>();
    let bytes_a_millisecond = match a.device().is_gpu() {
        true if bytes <= ON_CHIP => 7_000_000_000,
        true => 3_000_000_000,
        false => 20_000_000,
    };
    (bytes_a_millisecond / bytes).clamp(1, SLICE)
}

struct Slices<'a, T: Scalar> {
    system: &'a System<T>,
    stage: &'a Stage<T>,
    a: &'a SparseMatrix<T>,
    work: DeviceMatrix<T>,
    target: f64,
    /// The iterations that no slice has been given yet.
    left: usize,
    running: VecDeque<Waiter>,
}

impl<T: Scalar> Slices<'_, T> {
    fn submit(&mut self, start: CgStart) {
        let (system, a, work) = (self.system, self.a, &self.work);
        let length = slice_length(a, &self.stage.inverse).min(self.left);
        let mut operation = work.start(Opcode::Cg {
            start,
            last: length == self.left,
        });
        operation
            .input(1, &system.b)
            .input(2, a.pattern())
            .input(3, a.values());
        if let Inverse::Blocks(blocks) = &self.stage.inverse {
            operation.input(4, blocks);
        }
        operation.constant(0, (self.target, length as f64));
        if self.stage.weights().is_some() {
            operation.constant(1, (1.0, 0.0));
        }
        operation.return_value();
        match start {
            CgStart::Zero => operation.write(0, &work.handle, &work.view),
            _ => operation.update(0, &work.handle, &work.view),
        }
        let waiter = operation.submit();
        drop(operation);
        self.running.push_back(waiter);
        self.left -= length;
    }
}

pub(super) async fn cycle<T: Scalar>(
    system: &mut System<T>,
    stage: &Stage<T>,
    guess: Option<DeviceMatrix<T>>,
    target: f64,
) -> Result<(Checked<T>, End)> {
    let a = &system.sparse.as_ref().expect("the system suits").a.local;
    let (n, mut iterations) = (a.nrows(), system.iterations);
    let cols = CG_COLUMNS + (cg_state_bytes(n) + 16).div_ceil(n * size_of::<T>());
    let guess = guess.or_else(|| stage.weights().map(|_| system.zeros()));
    let (work, start) = match guess {
        None => (DeviceMatrix::unwritten(a.device(), n, cols), CgStart::Zero),
        Some(guess) => {
            let mut work = a.values().start(Opcode::Nop).produce((n, cols));
            work.col_mut(0).assign(guess);
            if let Some(weights) = stage.weights() {
                work.col_mut(CG_WEIGHTS).assign(weights);
            }
            (work.into_inner(), CgStart::Guess)
        }
    };
    let (left, running) = (system.max_iterations - iterations, VecDeque::new());
    let mut slices = Slices {
        system,
        stage,
        a,
        work,
        target,
        left,
        running,
    };
    slices.submit(start);
    let (report, end) = loop {
        let mut oldest = slices
            .running
            .pop_front()
            .expect("the last slice stops the solve");
        let Payload::Value(value) = poll_fn(|cx| oldest.poll(cx)).await? else {
            unreachable!("a slice returns a value")
        };
        let report = CgReport::decode(value);
        iterations += report.iterations as usize;
        system.reporter.report(iterations, report.residual);
        match report.state {
            CgState::Running => {}
            CgState::Reached => break (report, End::Reached),
            CgState::Breakdown => break (report, End::Breakdown),
            CgState::OutOfIterations => break (report, End::Limit),
        }
        // With a second in flight, the device does not wait for the host between slices.
        while slices.running.len() < 2 && slices.left > 0 {
            slices.submit(CgStart::Resume);
        }
    };
    // A copy, so that the solution does not keep the other columns alive.
    let x = slices.work.col(0).copy().into_inner();
    drop(slices);
    system.iterations = iterations;
    if system.scales.rows.is_none() {
        return Ok((Checked::new(x, report.residual, report.growth), end));
    }
    // The back end finds only one of the two residuals that uneven rows have.
    let (found, _) = system.check(x).await?;
    system.reporter.report(iterations, found.residual);
    Ok((found, end))
}
