//! Interprets scripts.

mod machine;
mod orthogonalize;
mod pass;
mod triangular;

use faer::Par;

use self::machine::Machine;
use super::views::{Element, Wide, elements_mut};
use crate::ir::Call;
use crate::ir::script::{BEGIN, STATE_HEAD, Script, Step, Sweep};

/// Whether any sweep of a call's script may be shared among threads.
pub(super) fn has_large_sweep(call: &Call) -> bool {
    Script::of(call).steps.iter().any(|step| match step {
        Step::Sweep(Sweep::Pass(pass)) => pass::is_large(pass),
        Step::Sweep(Sweep::Orthogonalize { basis, w, .. }) => {
            orthogonalize::is_large(w.len as usize, call.args[*basis].cols as usize)
        }
        _ => false,
    })
}

/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch), and `T` is the call's type.
pub(super) unsafe fn run<T: Element>(call: &Call, par: Par) {
    let (script, expected) = (Script::of(call), call.constants[0].re);
    // SAFETY: the first operand is the script's state.
    let (state, log) =
        unsafe { elements_mut::<f64>(call.args[0]) }.split_at_mut(script.log_start());
    let (head, registers) = state.split_at_mut(STATE_HEAD);
    let mut next = match expected == f64::from(BEGIN) {
        true => 0,
        false if head[0] == expected => head[1] as usize,
        false => return,
    };
    let registers: &mut [Wide] = bytemuck::cast_slice_mut(registers);
    let mut machine = Machine {
        operands: &call.args,
        registers,
        par,
    };
    let code = loop {
        next += 1;
        match &script.steps[next - 1] {
            // SAFETY: the caller's promise, and the script keeps to the rules of its sweeps.
            Step::Sweep(sweep) => unsafe { run_sweep::<T>(&mut machine, sweep) },
            Step::Set(to, value) => machine.set(*to, machine.scalar(value)),
            Step::Log { index, value } => {
                log[machine.scalar(index).re as usize] = machine.scalar(value).re
            }
            Step::Jump { unless, to } if !machine.holds(unless) => next = *to,
            Step::Pause { when, code } if machine.holds(when) => break *code,
            Step::Jump { .. } | Step::Pause { .. } => {}
        }
    };
    head.copy_from_slice(&[code.into(), next as f64]);
}

/// # Safety
///
/// As for [`run`], and the sweep is one of the call's script.
unsafe fn run_sweep<T: Element>(machine: &mut Machine<'_>, sweep: &Sweep) {
    // SAFETY: the caller's promise.
    unsafe {
        match *sweep {
            Sweep::Pass(ref pass) => pass::run::<T>(machine, pass),
            Sweep::Orthogonalize {
                part,
                basis,
                count,
                w,
                column,
                size,
                norm,
            } => {
                let (basis, count) = (machine.operands[basis], machine.get(count).re as usize);
                let (w, column) = (machine.vector_mut::<T>(w), machine.vector_mut(column));
                let size = machine.get(size).re;
                let left =
                    orthogonalize::run((part, basis), w, &mut column[..=count], size, machine.par);
                left.inspect(|&left| machine.set(norm, left.into()));
            }
            Sweep::Substitute {
                triangle,
                inverses,
                x,
            } => {
                let inverses = inverses.map(|inverses| machine.vector::<T>(inverses));
                let matrix = machine.matrix(triangle.matrix);
                triangular::substitute(matrix, triangle.is_upper, inverses, machine.vector_mut(x));
            }
            Sweep::Eliminate {
                triangle,
                is_definite,
                inverses,
            } => {
                let (pattern, values) = machine.matrix_mut::<T>(triangle.matrix);
                triangular::eliminate(pattern, values, is_definite, machine.vector_mut(inverses));
            }
        }
    }
}
