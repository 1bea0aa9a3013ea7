//! A script with its operands, which runs from one pause to the next.

use std::marker::PhantomData;
use std::sync::Arc;

use num_complex::Complex;

use super::messages::{self, Message};
use crate::dense::Operation;
use crate::ir::script::{Register, STATE_HEAD, Script, Vector};
use crate::ir::{Call, Opcode, View};
use crate::ranks::{Communicator, Operands, Ranks};
use crate::runtime::{Handle, Waiter};
use crate::{DeviceMatrix, HostMatrix, Result, Scalar};

/// The code of the pause at a script's end.
pub(super) const DONE: u32 = 1;
/// The code of the pause at the end of a slice. A script's own codes follow it.
pub(crate) const SLICE: u32 = 2;

/// An operand of a script, after its state.
pub(super) struct Slot {
    pub handle: Handle,
    pub view: View,
    pub is_written: bool,
}

pub(crate) struct Run<T> {
    pub script: Arc<Script>,
    pub(super) state: DeviceMatrix<f64>,
    pub(super) slots: Vec<Slot>,
    /// About the [work](crate::ir::Call::work) in one call.
    pub(super) work: f64,
    /// The session that its messages go through, if its vectors are spread over ranks.
    pub(super) ranks: Ranks,
    pub(super) messages: Arc<[Message]>,
    pub(super) element: PhantomData<T>,
}

impl<T: Scalar> Run<T> {
    /// Starts the script, or resumes it if it has paused with this code.
    #[track_caller]
    pub fn submit(&self, code: u32) -> Waiter {
        if let Some(ranks) = &self.ranks.0 {
            return self.submit_among(ranks, code);
        }
        let mut operation = Operation::new::<T>(self.state.device(), Opcode::Script);
        operation.carry(Arc::clone(&self.script) as _);
        operation.constant(0, (code.into(), self.work));
        operation.update(0, &self.state.handle, &self.state.view);
        for (slot, index) in self.slots.iter().zip(1..) {
            match slot.is_written {
                true => operation.update(index, &slot.handle, &slot.view),
                false => operation.read(index, &slot.handle, &slot.view),
            }
        }
        operation.submit()
    }

    fn submit_among(&self, ranks: &Communicator, code: u32) -> Waiter {
        let (mut operands, mut call) = (Operands::new(ranks), Call::new(Opcode::Script, T::DTYPE));
        call.attachment = Some(Arc::clone(&self.script) as _);
        call.constants[0] = Complex::new(code.into(), self.work);
        operands.update(&self.state.handle, &self.state.view);
        for slot in &self.slots {
            match slot.is_written {
                true => operands.update(&slot.handle, &slot.view),
                false => operands.read(&slot.handle, &slot.view),
            }
        }
        let messages = Arc::clone(&self.messages);
        operands.submit(move |link, views| {
            let call = views.map(|views| {
                (views.into_iter().enumerate())
                    .for_each(|(index, view)| *call.args.entry(index) = view);
                call
            });
            // SAFETY: the operands are lent, and the builder has put the state in mapped memory. All ranks write their
            // scripts by the same steps.
            unsafe { messages::run::<T>(link, call, &messages) }
        })
    }

    /// Starts reading the state that the calls so far leave.
    pub fn state(&self) -> impl Future<Output = Result<State>> + Send + use<T> {
        let (numbers, log_start) = (self.state.to_host(), self.script.log_start());
        async move { numbers.await.map(|numbers| State { numbers, log_start }) }
    }

    /// All columns of a vector's operand. A later call may change them.
    pub fn get(&self, vector: Vector) -> DeviceMatrix<T> {
        let slot = &self.slots[vector.operand - 1];
        DeviceMatrix::from_parts(slot.handle.clone(), slot.view)
    }

    /// Puts another column of the same length in the place of an input.
    pub fn replace(&mut self, vector: Vector, column: DeviceMatrix<T>) {
        let (slot, column) = (&mut self.slots[vector.operand - 1], column.plain());
        assert!(!slot.is_written && column.shape() == (vector.len as usize, 1));
        (slot.handle, slot.view) = (column.handle, column.view);
    }
}

/// A script's state at a pause.
pub(crate) struct State {
    numbers: HostMatrix<f64>,
    log_start: usize,
}

impl State {
    pub fn code(&self) -> u32 {
        self.numbers.as_slice()[0] as u32
    }

    /// The real part of a register.
    pub fn get(&self, register: Register) -> f64 {
        self.numbers.as_slice()[STATE_HEAD + 2 * register.0 as usize]
    }

    pub fn log(&self) -> &[f64] {
        &self.numbers.as_slice()[self.log_start..]
    }
}
