//! What users' threads send to the scheduler, in program order.

use std::any::Any;
use std::mem;
use std::sync::Arc;

use num_complex::Complex;

use super::board::{Board, Resolver};
use super::cache::prefetch;
use super::handle::Key;
use super::trace::Trace;
use super::{Handle, Memory, Waiter};
use crate::Error;
use crate::backend::{Opcode, Procedure, Space, View};
use crate::call_site::CallSite;
use crate::scalar::Dtype;

/// How many bytes of parts ahead their cache lines are fetched.
pub(super) const AHEAD: usize = 448;

/// How a command uses a buffer.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Access {
    #[default]
    None,
    Read,
    /// Overwrites all of it that can still be seen, and so clears its failure.
    Write,
    /// Writes it, but what it held still matters.
    Update,
    /// Takes its place on a user's stream, whose buffer holds only the first failure.
    Follow,
}

impl Access {
    #[inline]
    pub fn reads(self) -> bool {
        matches!(self, Self::Read | Self::Update)
    }

    #[inline]
    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::Update)
    }
}

/// What a command's future gets.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Returns {
    #[default]
    Nothing,
    /// The value in its report.
    Value,
    /// The address of its first operand, as a value.
    Address,
    /// The memory of its first operand.
    Memory,
}

/// A command crosses between cores as a run of these, which leaves out all that it does not need.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Operand(Operand),
    /// Where in its buffer an operand begins, in bytes.
    Offset(u8, u64),
    Constant(u8, Complex<f64>),
    End(Header),
}

const _: () = assert!(size_of::<Part>() == 32);

/// Marks a command that runs even if no one can see its results.
pub(super) const INSISTS: u8 = 1;
/// Marks one that a job submitted. Earlier commands may be waiting for that job at a gate.
pub(super) const FROM_JOB: u8 = 2;

#[derive(Clone, Copy)]
pub(super) struct Header {
    pub opcode: Opcode,
    pub dtype: Dtype,
    pub count: u32,
    pub returns: Returns,
    pub has_status: bool,
    pub has_extra: bool,
    /// [`INSISTS`] and [`FROM_JOB`], which have only one byte's room.
    pub marks: u8,
    /// What it adds to the [backlog](super::backlog).
    pub weight: u32,
    /// The user's call.
    pub location: CallSite,
}

/// A [`View`] without its address, and the buffer that it lies in.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    /// Host memory has none.
    pub key: Option<Key>,
    /// Its place among the operands. The user's stream comes after them all.
    pub index: u8,
    pub access: Access,
    sizes: [u32; 4],
    element: u8,
    space: Space,
    form: (bool, bool),
}

impl Operand {
    #[inline]
    pub fn new(index: usize, handle: Option<&Handle>, view: &View, access: Access) -> Self {
        Self {
            key: handle.map(Handle::key),
            index: index as u8,
            access,
            sizes: [view.rows, view.cols, view.ld, view.stride],
            element: view.element,
            space: handle.map_or(view.space, Handle::space),
            form: (view.transposed, view.conjugated),
        }
    }

    #[inline]
    pub fn view(&self) -> View {
        let ([rows, cols, ld, stride], (transposed, conjugated)) = (self.sizes, self.form);
        View {
            address: 0,
            rows,
            cols,
            ld,
            stride,
            element: self.element,
            space: self.space,
            transposed,
            conjugated,
        }
    }
}

/// What only some commands have.
#[derive(Default)]
pub(super) struct Extra {
    /// Which operand has memory of its own, and that memory.
    pub source: Option<(usize, Memory)>,
    /// Why the command is not to be launched.
    pub refusal: Option<Error>,
    /// Names the [`Gate`](super::Gate) that the command waits at.
    pub gate: Option<Key>,
    pub attachment: Option<Box<Attachment>>,
    /// What its failure [keeps](super::Command::keep_on_failure).
    pub kept: Option<Arc<dyn Any + Send + Sync>>,
    pub trace: Option<Box<Trace>>,
}

impl Extra {
    /// Whether it has nothing that changes what the command does.
    pub fn is_plain(&self) -> bool {
        matches!(
            self,
            Self {
                source: None,
                refusal: None,
                gate: None,
                attachment: None,
                kept: None,
                trace: _
            }
        )
    }
}

/// A procedure, and its operands.
pub(super) struct Attachment {
    pub procedure: Arc<dyn Procedure>,
    pub operands: Vec<(Option<Key>, View, Access)>,
    /// Whether its command's type means anything.
    pub is_typed: bool,
}

impl Attachment {
    #[cold]
    pub fn set(&mut self, index: usize, handle: &Handle, view: &View, access: Access) {
        if self.operands.len() <= index {
            self.operands.resize(index + 1, Default::default());
        }
        let space = handle.space();
        self.operands[index] = (Some(handle.key()), View { space, ..*view }, access);
    }
}

#[derive(Default)]
#[repr(C)]
pub(super) struct Mail {
    pub parts: Vec<Part>,
    /// The boards that the commands have begun. Each command has the next bit.
    pub boards: Vec<Resolver>,
    pub extras: Vec<Extra>,
    /// For commands in this or earlier mail: the gates that have opened, with what they bring.
    pub openings: Vec<Extra>,
}

#[derive(Default)]
#[repr(C)]
pub(super) struct Intake {
    /// A share in its board for each bit to come, so that no count is touched under the lock.
    shares: Vec<Arc<Board>>,
    /// The weight of all commands so far.
    pub weight: u64,
    pub mail: Mail,
}

impl Intake {
    /// `parts` ends with `header`, and `device` is the device's id.
    #[inline]
    pub fn submit(
        &mut self,
        device: u64,
        parts: &[Part],
        header: &Header,
        extra: &mut Extra,
    ) -> Waiter {
        let board = self.shares.pop().unwrap_or_else(|| {
            let board = Board::new(device);
            self.mail.boards.push(Resolver::whole(&board));
            self.shares
                .resize(u64::BITS as usize - 1, Arc::clone(&board));
            board
        });
        let bit = 1 << (u64::BITS as usize - 1 - self.shares.len());
        let waiter = Waiter::new(board, bit, header.returns == Returns::Memory);
        let is_first = self.mail.parts.is_empty();
        self.mail.parts.extend_from_slice(parts);
        if header.has_extra {
            self.mail.extras.push(mem::take(extra));
        }
        // The scheduler was the last to read the lines that later commands will fill.
        let (end, size) = (
            self.mail.parts.as_ptr_range().end as usize,
            size_of_val(parts),
        );
        match is_first {
            true => prefetch::<true>(end, AHEAD + size),
            false => prefetch::<true>(end + AHEAD, size),
        }
        waiter
    }

    /// Exchanges the mail for `empty`.
    pub fn swap(&mut self, empty: &mut Mail) {
        mem::swap(&mut self.mail, empty);
    }
}
