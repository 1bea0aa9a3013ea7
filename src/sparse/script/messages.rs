//! What a script asks of the other ranks.
//!
//! It pauses for each message. The communicator's thread runs it from one to the next, with no command between them,
//! until it pauses for another reason.

use std::slice;
use std::sync::Arc;

use crate::backend::interface::{self, Span};
use crate::ir::Call;
use crate::ir::script::{Register, STATE_HEAD, Vector};
use crate::ranks::{Communicator, Link};
use crate::sparse::distributed::Halo;
use crate::{Error, Result, Scalar};

/// The code of the pause for the first message.
pub(super) const FIRST_MESSAGE: u32 = 1 << 20;

pub(super) enum Message {
    /// Adds up each of these registers over the ranks.
    Sums(Vec<Register>),
    /// The same for the elements of a vector, which has one length on all. They go into the second.
    Add([Vector; 2]),
    /// Starts an exchange, from the first vector to the second. The script must leave both alone until it has asked for
    /// a `Receive`.
    Send(Arc<Halo>, [Vector; 2]),
    Receive,
}

/// Runs a call of a script to its next pause that is for no message. All ranks fail if any has no `call`.
///
/// # Safety
///
/// The call's operands are lent to this thread, and its state is in mapped memory. All ranks run scripts that have the
/// same sums, in the same order, with halos that match.
pub(super) unsafe fn run<T: Scalar>(
    link: &mut Link,
    call: Result<Call>,
    messages: &[Message],
) -> Result<()> {
    // The first call, which may fail to compile, comes before any message.
    // SAFETY: the caller's promise.
    let call = call.and_then(|mut call| unsafe { link.run(&mut call) }.map(|()| call));
    let sums = Vec::from_iter(messages.iter().filter_map(|message| match message {
        Message::Sums(registers) => Some(registers.len()),
        Message::Add([vector, _]) => Some(vector.len as usize),
        Message::Send(..) | Message::Receive => None,
    }));
    link.agree(
        &format!("a solver's iterations, with sums of {sums:?} numbers"),
        call.as_ref().map(|_| [0; 2]).map_err(Error::clone),
    )?;
    // SAFETY: the caller's promise, and all ranks have come here.
    unsafe { go_on::<T>(link, call?, messages) }.map_err(|error| link.abandon(error))
}

/// # Safety
///
/// As for [`run`].
unsafe fn go_on<T: Scalar>(link: &mut Link, mut call: Call, messages: &[Message]) -> Result<()> {
    loop {
        // SAFETY: the state is in the host's reach, and the script is not running.
        let state = unsafe {
            slice::from_raw_parts_mut(call.args[0].address as *mut f64, call.args[0].len())
        };
        let (code, address) = (state[0], |vector: &Vector| {
            call.args[vector.operand].address
        });
        let Some(index) = (code as u32).checked_sub(FIRST_MESSAGE) else {
            return Ok(());
        };
        match &messages[index as usize] {
            Message::Sums(registers) => add_registers(link, registers, &mut state[STATE_HEAD..])?,
            Message::Add([vector, to]) => {
                let from = Span {
                    address: address(vector),
                    bytes: vector.len as usize * size_of::<T>(),
                };
                // SAFETY: the caller's promise.
                unsafe {
                    link.send(interface::Message::Sum {
                        from,
                        to: address(to),
                        real: T::DTYPE.real(),
                    })
                }?;
            }
            Message::Send(halo, vectors) => {
                let message = Communicator::parts::<T>(
                    [&halo.sends, &halo.receives],
                    vectors.each_ref().map(address),
                );
                // SAFETY: the caller's promise.
                unsafe { link.start(message) }?;
            }
            Message::Receive => link.finish()?,
        }
        call.constants[0].re = code;
        // SAFETY: the caller's promise.
        unsafe { link.run(&mut call) }?;
    }
}

fn add_registers(link: &mut Link, registers: &[Register], values: &mut [f64]) -> Result<()> {
    let values = values.as_chunks_mut::<2>().0;
    let mut sums = Vec::from_iter(registers.iter().map(|register| values[register.0 as usize]));
    link.add_up(sums.as_flattened_mut())?;
    (sums.into_iter().zip(registers)).for_each(|(sum, register)| values[register.0 as usize] = sum);
    Ok(())
}
