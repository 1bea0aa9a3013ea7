//! The transport of a CPU rank that has no others.

use std::ptr;

use crate::Result;
use crate::backend::interface::{Message, Span, Transport};

pub(crate) struct Alone;

impl Transport for Alone {
    unsafe fn start(&mut self, message: &Message) -> Result<()> {
        // SAFETY: the caller's promise, and all memory is the host's.
        let copy = |from: &Span, to: u64| unsafe {
            ptr::copy(from.address as *const u8, to as *mut u8, from.bytes);
        };
        match message {
            Message::Sum { from, to, .. }
            | Message::Broadcast { from, to, .. }
            | Message::Gather { from, to } => copy(from, *to),
            Message::Exchange { sends, receives } => {
                let pairs = sends.iter().zip(receives);
                pairs.for_each(|((_, from), (_, to))| copy(from, to.address));
            }
        }
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        Ok(())
    }

    fn is_done(&mut self) -> Result<bool> {
        Ok(true)
    }
}
