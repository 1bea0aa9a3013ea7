//! Builds a command on the caller's thread.

use std::any::Any;
use std::sync::Arc;

use num_complex::Complex;
use smallvec::SmallVec;

use super::current_stream::with_current;
use super::describe::describe;
use super::device::Device;
use super::gate::Gate;
use super::handle::{Handle, mismatch};
use super::trace;
use crate::backend::procedure::{self, Procedure};
use crate::base::call_site::CallSite;
use crate::base::scalar::Dtype;
use crate::base::{call_site, host_memory};
use crate::ir::{Opcode, STATUS, Space, View};
use crate::runtime::channel::backpressure;
use crate::runtime::channel::profiling::{self, Profile, Scope};
use crate::runtime::channel::submission::{
    ALWAYS_RUNS, Access, Extra, FROM_JOB, Header, Members, Operand, Part, Returns, next_key,
};
use crate::runtime::completion::block::Waiter;
use crate::runtime::memory::Memory;
use crate::runtime::sync::{in_job, in_trace};
use crate::{Error, Result};

/// A command that is being given its operands, each at the index where its [`Opcode`] lists it.
///
/// A buffer's first command must write all of it, since that gives it its size.
pub(crate) struct Command<'a> {
    device: &'a Device,
    header: Header,
    parts: SmallVec<[Part; 8]>,
    extra: Extra,
    /// The procedure, and whether the command's type means anything, for profilers.
    procedure: Option<Arc<dyn Procedure>>,
    is_typed: bool,
    /// Whether the queue was full when the command was begun, so that it will not be queued.
    is_rejected: bool,
    /// The operands in buffers, while this thread is tracing a program.
    traced: Option<Vec<trace::Operand>>,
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
            marks: if in_job::is_set() { FROM_JOB } else { 0 },
            weight: 1,
            location: call_site::current(),
        };
        Self {
            device,
            header,
            parts: SmallVec::new(),
            extra: Extra::default(),
            procedure: None,
            is_typed: true,
            is_rejected: device.shared().backpressure.is_full(),
            traced: in_trace::is_set().then(Vec::new),
        }
    }

    /// Begins a command that runs `procedure`, and whose elements have no one type.
    #[track_caller]
    pub fn procedure(device: &'a Device, procedure: Arc<dyn Procedure>) -> Self {
        let mut command = Self::new(device, Opcode::Procedure, Dtype::F32);
        command.attach(procedure);
        command.is_typed = false;
        command
    }

    /// Gives a command of [`Opcode::Procedure`] its procedure.
    pub fn attach(&mut self, procedure: Arc<dyn Procedure>) {
        self.extra.attachment = Some(procedure::erase(Arc::clone(&procedure)));
        (self.procedure, self.header.has_extra) = (Some(procedure), true);
    }

    /// Gives the command its call's [attachment](crate::ir::Call::attachment).
    pub fn carry(&mut self, attachment: Arc<dyn Any + Send + Sync>) {
        (self.extra.attachment, self.header.has_extra) = (Some(attachment), true);
    }

    /// Lets up to so many items join the command, each of which weighs as much as a command.
    pub(super) fn open_to(&mut self, members: Arc<Members>, capacity: u32) {
        (self.extra.members, self.header.has_extra) = (Some(members), true);
        self.header.count = capacity;
        self.header.weight += capacity - 1;
    }

    /// Makes the command run even if no one can see its results.
    pub fn always_run(&mut self) {
        self.header.marks |= ALWAYS_RUNS;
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

    pub(crate) fn is_rejected(&self) -> bool {
        self.is_rejected
    }

    pub fn is_refused(&self) -> bool {
        self.extra.refusal.is_some()
    }

    /// Names another call as the one that makes the command.
    pub fn locate(&mut self, site: CallSite) {
        self.header.location = site;
    }

    /// Makes the command launch nothing. Its outputs still get memory, and its failures pass on.
    pub fn skip_launch(&mut self) {
        self.header.opcode = Opcode::Nop;
    }

    /// Changes what the command does, and in which type.
    pub fn recast(&mut self, opcode: Opcode, dtype: Dtype) {
        (self.header.opcode, self.header.dtype) = (opcode, dtype);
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
    pub fn use_host(&mut self, index: u16, memory: Memory, view: View) {
        let space = match memory {
            Memory::Pooled(_) | Memory::Shared { .. } => Space::Pinned,
            Memory::Heap(_) => Space::Heap,
            Memory::Foreign { .. } => view.space,
        };
        self.header.weight += (view.bytes() / backpressure::BYTES).min(1 << 20) as u32;
        self.extra.source = Some((index, memory));
        self.header.has_extra = true;
        self.operand(index.into(), None, &View { space, ..view }, Access::Read);
    }

    /// Makes a user's `memory` the storage of a new buffer, as the first operand. No write to that
    /// buffer is ever skipped.
    pub fn import(&mut self, handle: &Handle, memory: Memory) {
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
        self.always_run();
    }

    #[inline(always)]
    fn operand(&mut self, index: usize, handle: Option<&Handle>, view: &View, access: Access) {
        let Ok(index) = u16::try_from(index) else {
            return self.refuse(Error::invalid("an operation takes at most 65,536 operands"));
        };
        let mut view = *view;
        if let Some(handle) = handle {
            let is_usual = handle.device() == self.device
                && !handle.is_poisoned()
                && !self.is_rejected
                && self.traced.is_none();
            if !is_usual && !self.takes_unusual(index, handle, view, access) {
                return;
            }
            view.space = handle.space();
        }
        let operand = Operand::new(index, handle.map(Handle::key), &view, access);
        self.parts.push(Part::Operand(operand));
        if view.address != 0 {
            self.parts.push(Part::Offset(index, view.address));
        }
    }

    /// Traces or refuses an operand, as it needs. Returns whether it is still to be a part of the command.
    #[cold]
    fn takes_unusual(&mut self, index: u16, handle: &Handle, view: View, access: Access) -> bool {
        if handle.device() != self.device {
            self.refuse(mismatch("an operand", handle.device(), self.device));
            return false;
        }
        if let Some(traced) = &mut self.traced {
            traced.push((index, handle.clone(), view, access));
            if trace::has_written(handle) {
                return false;
            }
        }
        if self.is_rejected && access != Access::Read {
            handle.poison();
        }
        let is_sound = !self.is_rejected && !handle.is_poisoned();
        if !is_sound {
            self.refuse(handle.fault().unwrap_or_else(backpressure::overloaded));
        }
        is_sound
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

    /// Queues the command, on the current [`Stream`](super::stream::Stream) if there is one.
    pub fn submit(&mut self) -> Waiter {
        with_current(|current| {
            let token = &current.token;
            if token.device() == self.device {
                if self.is_rejected {
                    token.poison();
                }
                // A stream that has lost a command still orders the others.
                self.parts.push(Part::Stream(token.key()));
                if current.lacks_prelude {
                    self.refuse(backpressure::overloaded());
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

    /// Queues the command, on no stream. If an operand is traced, it goes to that trace instead.
    #[inline]
    pub fn enqueue(&mut self) -> Waiter {
        if let Some(operands) = self.traced.take()
            && operands
                .iter()
                .any(|(_, handle, ..)| trace::has_written(handle))
        {
            return trace::record(&self.header, &self.parts, &operands, &mut self.extra);
        }
        if self.is_rejected {
            let shared = self.device.shared();
            let error = shared
                .check()
                .err()
                .unwrap_or_else(backpressure::overloaded);
            return Waiter::failed(error.at(self.header.location));
        }
        let _scope = profiling::is_on().then(|| self.profile());
        self.parts.push(Part::End(self.header));
        let shared = self.device.shared();
        let mut has_grown = false;
        let waiter = shared.submissions.post(|queue| {
            has_grown = shared
                .backpressure
                .add(&mut queue.weight, self.header.weight);
            queue.submit(&self.parts, &self.header, &mut self.extra)
        });
        if has_grown {
            shared.backpressure.fit_to(host_memory::free());
        }
        waiter.unwrap_or_else(|| Waiter::failed(shared.loss()))
    }

    /// Gives the command its profile. The scope is for its submission.
    #[cold]
    fn profile(&mut self) -> Scope {
        let name = self.procedure.as_ref().map(|procedure| procedure.name());
        let description = describe(&self.header, &self.parts, (name, self.is_typed));
        let (profile, scope) =
            Profile::open(description, self.header.count, &self.device.to_string());
        (self.extra.profile, self.header.has_extra) = (Some(profile), true);
        scope
    }
}

impl Handle {
    /// Waits for the writes to the buffer so far, and fails if the buffer carries a failure.
    #[track_caller]
    pub fn written(&self) -> Waiter {
        let mut command = Command::new(self.device(), Opcode::Nop, Dtype::F32);
        command.read(0, self, &View::default());
        command.enqueue()
    }
}
