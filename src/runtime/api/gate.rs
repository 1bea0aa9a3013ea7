//! Lets a command that has its place in program order wait for work on the host.

use super::device::Device;
use crate::runtime::channel::submission::{Extra, Key};
use crate::runtime::memory::Memory;
use crate::{Error, ErrorKind, Result};

/// A gate, which holds one command back until it is dropped. Unless it was opened, the command then fails.
pub(crate) struct Gate {
    device: Device,
    opening: Extra,
}

impl Gate {
    pub(crate) fn new(device: &Device, key: Key) -> Self {
        let opening = Extra {
            gate: Some(key),
            refusal: Some(Error::new(
                ErrorKind::Backend,
                "the work on the host was given up",
            )),
            ..Extra::default()
        };
        let device = device.clone();
        Self { device, opening }
    }

    /// Sets what dropping the gate does: lets the command run, or fails it.
    pub fn set(&mut self, outcome: Result<()>) {
        self.opening.refusal = outcome.err();
    }

    /// Lets the command run, with `memory` as the operand that it reads [later](super::command::Command::read_later).
    pub fn deliver(mut self, index: u16, memory: Memory) {
        (self.opening.source, self.opening.refusal) = (Some((index, memory)), None);
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        let opening = std::mem::take(&mut self.opening);
        (self.device.shared().submissions)
            .post(|submissions| submissions.pending.openings.push(opening));
    }
}
