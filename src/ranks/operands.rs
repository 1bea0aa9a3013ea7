//! Lends matrices to the communicator's thread, in program order.
//!
//! A command for each operand gives its address once it is ready. A gated one then stands for the work: it writes the
//! results, so all that uses them waits until the thread opens the gate. The thread holds the handles meanwhile, so
//! nothing writes an operand in place.

use std::future::poll_fn;
use std::mem;

use futures::executor::block_on;

use super::communicator::{Communicator, ended};
use super::link::Link;
use super::worker::Request;
use crate::base::scalar::Dtype;
use crate::ir::{Opcode, View};
use crate::runtime::{Command, Handle, Payload, Waiter, trace};
use crate::{DeviceMatrix, ErrorKind, Result, Scalar};

pub(crate) struct Operands<'a> {
    ranks: &'a Communicator,
    lent: Vec<(Handle, View, Waiter)>,
    gated: Command<'a>,
}

impl<'a> Operands<'a> {
    #[track_caller]
    pub fn new(ranks: &'a Communicator) -> Self {
        let gated = Command::new(ranks.device(), Opcode::Nop, Dtype::F32);
        Self {
            ranks,
            lent: Vec::new(),
            gated,
        }
    }

    #[track_caller]
    fn lend(
        &mut self,
        handle: &Handle,
        view: &View,
        access: fn(&mut Command<'a>, usize, &Handle, &View),
    ) {
        trace::require_contents(handle);
        let mut command = Command::new(self.ranks.device(), Opcode::Nop, Dtype::F32);
        access(&mut command, 0, handle, view);
        command.return_address();
        self.lent.push((handle.clone(), *view, command.submit()));
    }

    #[track_caller]
    pub fn read(&mut self, handle: &Handle, view: &View) {
        self.lend(handle, view, Command::read);
    }

    /// Adds an operand that no one else has a handle of.
    #[track_caller]
    pub fn update(&mut self, handle: &Handle, view: &View) {
        self.gated.update(self.lent.len(), handle, view);
        self.lend(handle, view, Command::update);
    }

    /// Adds a new matrix, which is packed.
    #[track_caller]
    pub fn create<T: Scalar>(&mut self, shape: (usize, usize)) -> DeviceMatrix<T> {
        let mut operation = crate::dense::Operation::new::<T>(self.ranks.device(), Opcode::Nop);
        let matrix = operation.produce::<T>(shape).into_inner();
        self.gated
            .write(self.lent.len(), &matrix.handle, &matrix.view);
        self.lend(&matrix.handle, &matrix.view, Command::update);
        matrix
    }

    /// Has the thread call `work` with the operands' views, in the order in which they were added, or with the first
    /// one's failure. It must take part in an agreement either way, and leave nothing under way unless it fails. The
    /// waiter gets its outcome.
    pub fn submit(
        mut self,
        work: impl FnOnce(&mut Link, Result<Vec<View>>) -> Result<()> + Send + 'static,
    ) -> Waiter {
        let (waiter, mut gate) = self.gated.submit_gated();
        let (mut lent, mut rejected) =
            (self.lent, self.gated.is_rejected().then(|| waiter.clone()));
        gate.set(Err(ended()));
        self.ranks.post(Request::Run(Box::new(move |link| {
            let views = block_on(async {
                let mut views = Vec::new();
                for (handle, view, waiter) in &mut lent {
                    let Payload::Value([address, _]) = poll_fn(|cx| waiter.poll(cx)).await? else {
                        unreachable!("the command returns an address")
                    };
                    views.push(View {
                        address,
                        space: handle.space(),
                        ..*view
                    });
                }
                if let Some(waiter) = &mut rejected {
                    poll_fn(|cx| waiter.poll(cx)).await?;
                }
                Ok(views)
            });
            let was_lost = link.is_lost;
            let outcome = work(link, views);
            let is_device_lost = outcome
                .as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::DeviceLost);
            match link.is_lost != was_lost || is_device_lost {
                true => mem::forget(lent),
                false => drop(lent),
            }
            gate.set(outcome.map_err(|error| error.bare()));
        })));
        waiter
    }
}
