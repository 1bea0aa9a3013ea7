//! Builds a command on the caller's thread.

use std::any::Any;
use std::sync::Arc;

use num_complex::Complex;
use smallvec::SmallVec;

use super::handle::next_key;
use super::intake::{Access, Attachment, Extra, FROM_JOB, Header, INSISTS, Operand, Part, Returns};
use super::{Device, Gate, Handle, Memory, Waiter, backlog, job, stream, trace};
use crate::backend::{MAX_ARGS, Opcode, Procedure, STATUS, Space, View};
use crate::scalar::Dtype;
use crate::{Error, ErrorKind, Result, call_site, room};

/// A command that is being given its operands, each at the index where its [`Opcode`] lists it.
///
/// A buffer's first command must write all of it, since that gives it its size.
pub(crate) struct Command<'a> {
    device: &'a Device,
    header: Header,
    parts: SmallVec<[Part; 8]>,
    extra: Extra,
    /// Whether the backlog was full when it was begun, so that it will not be queued.
    turned_away: bool,
}

impl<'a> Command<'a> {
    #[inline]
    #[track_caller]
    pub fn new(device: &'a Device, opcode: Opcode, dtype: Dtype) -> Self {
        let header = Header {
            opcode,
            dtype,
            count: 1,
            returns: Returns::Nothing,
            has_status: false,
            has_extra: false,
            marks: if job::is_inside() { FROM_JOB } else { 0 },
            weight: 1,
            location: call_site::current(),
        };
        Self {
            device,
            header,
            parts: SmallVec::new(),
            extra: Extra::default(),
            turned_away: device.shared().backlog.is_full(),
        }
    }

    /// A command that runs `procedure`. It takes any number of operands, and no host memory.
    #[track_caller]
    pub fn procedure(device: &'a Device, procedure: Arc<dyn Procedure>) -> Self {
        let mut command = Self::new(device, Opcode::Procedure, Dtype::F32);
        command.attach(procedure);
        if let Some(attachment) = &mut command.extra.attachment {
            attachment.is_typed = false;
        }
        command
    }

    /// Gives a command of [`Opcode::Procedure`] its procedure, before any operand.
    pub fn attach(&mut self, procedure: Arc<dyn Procedure>) {
        let operands = Vec::new();
        self.extra.attachment = Some(Box::new(Attachment {
            procedure,
            operands,
            is_typed: true,
        }));
        self.header.has_extra = true;
    }

    /// Makes the command run even if no one can see its results.
    pub fn insist(&mut self) {
        self.header.marks |= INSISTS;
    }

    /// Keeps `value` for as long as a buffer carries the command's own failure, if it has one. The
    /// error's partial result is then a weak reference to it.
    pub fn keep_on_failure(&mut self, value: Arc<dyn Any + Send + Sync>) {
        (self.extra.kept, self.header.has_extra) = (Some(value), true);
    }

    pub fn device(&self) -> &'a Device {
        self.device
    }

    pub fn opcode(&self) -> Opcode {
        self.header.opcode
    }

    pub(super) fn is_turned_away(&self) -> bool {
        self.turned_away
    }

    /// Makes the command launch nothing. Its outputs still get memory, and its failures pass on.
    pub fn disarm(&mut self) {
        self.header.opcode = Opcode::Nop;
    }

    /// Makes it a batch of so many items.
    pub fn repeat(&mut self, count: u32) {
        self.header.count = count;
    }

    #[inline]
    pub fn read(&mut self, index: usize, handle: &Handle, view: &View) {
        self.operand(index, Some(handle), view, Access::Read);
    }

    /// Overwrites all of a buffer that can still be seen.
    #[inline]
    pub fn write(&mut self, index: usize, handle: &Handle, view: &View) {
        self.operand(index, Some(handle), view, Access::Write);
    }

    /// Writes a part of a buffer, or reads it first. A failure that it carries stays.
    #[inline]
    pub fn update(&mut self, index: usize, handle: &Handle, view: &View) {
        self.operand(index, Some(handle), view, Access::Update);
    }

    /// Has each item of the batch put its failure into a new buffer.
    pub fn write_status(&mut self, handle: &Handle) {
        self.header.has_status = true;
        let view = View {
            stride: 4,
            ..View::packed::<u32>(1, 1)
        };
        self.write(STATUS, handle, &view);
    }

    /// Reads or writes host memory, which the command owns from now on. If that is foreign, `view`
    /// has its space.
    pub fn use_host(&mut self, index: usize, memory: Memory, view: View) {
        let space = match memory {
            Memory::Pooled(_) | Memory::Shared { .. } => Space::Pinned,
            Memory::Heap(_) => Space::Heap,
            Memory::Foreign { .. } => view.space,
        };
        self.header.weight += (view.bytes() / backlog::BYTES).min(1 << 20) as u32;
        self.extra.source = Some((index, memory));
        self.header.has_extra = true;
        self.operand(index, None, &View { space, ..view }, Access::Read);
    }

    /// Makes a user's `memory` the storage of a new buffer, as the first operand. No write to that
    /// buffer is ever skipped.
    pub fn lodge(&mut self, handle: &Handle, memory: Memory) {
        self.extra.source = Some((0, memory));
        self.header.has_extra = true;
        self.write(0, handle, &View::default());
    }

    /// Writes, as the first operand, new host memory that goes to the command's future.
    #[inline]
    pub fn write_host(&mut self, view: &View) {
        self.header.returns = Returns::Memory;
        self.operand(0, None, view, Access::Write);
    }

    /// Sets one of the call's constants, which are zero otherwise.
    #[inline]
    pub fn constant(&mut self, index: u8, (re, im): (f64, f64)) {
        self.parts.push(Part::Constant(index, Complex::new(re, im)));
    }

    /// Gives the command's future the value in its report.
    pub fn return_value(&mut self) {
        self.header.returns = Returns::Value;
    }

    /// Gives the command's future the address of its first operand, as a value.
    pub fn return_address(&mut self) {
        self.header.returns = Returns::Address;
        self.insist();
    }

    #[inline]
    fn operand(&mut self, index: usize, handle: Option<&Handle>, view: &View, access: Access) {
        if let Some(other) = handle
            .map(Handle::device)
            .filter(|&other| other != self.device)
        {
            return self.refuse(mismatch("an operand", other, self.device));
        }
        if let Some(handle) = handle.filter(|handle| self.turned_away || handle.is_spoilt()) {
            if self.turned_away && access != Access::Read {
                handle.spoil();
            }
            // A stream that has lost a command still orders the others.
            if access != Access::Follow {
                return self.refuse(handle.misplaced().unwrap_or_else(backlog::overloaded));
            }
        }
        if let (Some(attachment), Some(handle)) = (&mut self.extra.attachment, handle)
            && access != Access::Follow
        {
            return attachment.set(index, handle, view, access);
        }
        let operand = Operand::new(index, handle, view, access);
        self.parts.push(Part::Operand(operand));
        if view.address != 0 {
            self.parts.push(Part::Offset(operand.index, view.address));
        }
    }

    /// Makes the command fail without a launch.
    ///
    /// It is still queued: an input's earlier failure is the first cause, and is reported instead.
    #[cold]
    pub fn refuse(&mut self, error: Error) {
        self.extra.refusal.get_or_insert(error);
        self.header.has_extra = true;
    }

    /// [Refuses](Self::refuse) the command if `check` failed.
    #[inline]
    pub fn check(&mut self, check: Result<()>) {
        if let Err(error) = check {
            self.refuse(error);
        }
    }

    /// Queues the command, on the current [`Stream`](super::Stream) if there is one.
    pub fn submit(&mut self) -> Waiter {
        stream::with_current(|current| {
            let token = &current.token;
            if token.device() == self.device {
                self.operand(MAX_ARGS, Some(token), &View::default(), Access::Follow);
                if current.lacks_prelude {
                    self.refuse(backlog::overloaded());
                }
            } else {
                self.refuse(mismatch("the stream", token.device(), self.device));
            }
        });
        self.enqueue()
    }

    /// Submits the command, which then waits for the gate, and so does all that depends on it.
    pub fn submit_gated(&mut self) -> (Waiter, Gate) {
        let key = next_key();
        (self.extra.gate, self.header.has_extra) = (Some(key), true);
        (self.submit(), Gate::new(self.device, key))
    }

    /// Reads memory in this `space`, which the command's [`Gate`] will bring.
    pub fn read_later(&mut self, index: usize, view: View, space: Space) {
        self.operand(index, None, &View { space, ..view }, Access::Read);
    }

    /// Queues the command, on no stream.
    #[inline]
    pub fn enqueue(&mut self) -> Waiter {
        if self.turned_away {
            let shared = self.device.shared();
            let error = shared.check().err().unwrap_or_else(backlog::overloaded);
            return Waiter::failed(error.at(self.header.location));
        }
        let _scope = trace::is_on()
            .then(|| trace::command(self.device, &self.parts, &mut self.header, &mut self.extra));
        self.parts.push(Part::End(self.header));
        let shared = self.device.shared();
        let mut has_grown = false;
        let waiter = shared.intake.post(|intake| {
            has_grown = shared.backlog.add(&mut intake.weight, self.header.weight);
            intake.submit(shared.id(), &self.parts, &self.header, &mut self.extra)
        });
        if has_grown {
            shared.backlog.fit_to(room::free());
        }
        waiter.unwrap_or_else(|| Waiter::failed(shared.loss()))
    }
}

#[cold]
fn mismatch(what: &str, found: &Device, expected: &Device) -> Error {
    let message = format!(
        "{what} is on {found}, but the operation is on another device, {expected}; open a \
         `Device` once and clone it to share it, or move the matrix with `to_device`"
    );
    Error::new(ErrorKind::DeviceMismatch, message)
}
