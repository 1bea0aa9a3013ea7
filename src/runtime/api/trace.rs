//! Records commands as the steps of a function, in place of queueing them.
//!
//! A command is recorded if one of its buffers is *traced*: an argument, or the output of a recorded
//! command. Any other runs as usual, and if a recorded one reads its result, the function captures that.
//!
//! Invariant: a traced buffer is poisoned, since the scheduler knows nothing of it.

use std::any::Any;
use std::cell::RefCell;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Weak;

use num_complex::Complex;
use rustc_hash::FxHashMap;

use super::device::Device;
use super::handle::{Handle, escaped, mismatch};
use crate::base::call_site::{self, CallSite};
use crate::base::scalar::Dtype;
use crate::ir::program::{self, Function, Id, Loop, Node, Origin, Role, Shape, Step};
use crate::ir::{Combine, Elementary, Opcode, Space, View};
use crate::runtime::channel::submission::{Access, Extra, Header, Key, Part, Returns};
use crate::runtime::completion::block::Waiter;
use crate::runtime::sync::in_trace;
use crate::{Error, ErrorKind, Result};

/// The most steps and loops in a trace.
const MOST_NODES: usize = 1 << 16;

thread_local! {
    static CURRENT: RefCell<Option<Trace>> = const { RefCell::new(None) };
}

/// A command's operand: its index, its buffer, and how it is used.
pub(super) type Operand = (u16, Handle, View, Access);

/// A buffer that a loop has written, and the count of its handles.
type Written = (Key, Weak<dyn Any>);

/// A buffer that a function reads, and that was written outside it.
pub(crate) struct Capture {
    pub handle: Handle,
    /// The matrix in the buffer that the function's value is a copy of, unless it is the buffer itself.
    pub part: Option<View>,
    pub value: Id,
}

pub(crate) struct Trace {
    device: Device,
    pub function: Function,
    pub captures: Vec<Capture>,
    captured: FxHashMap<(Key, Option<View>), Id>,
    /// The present value of each traced buffer, or `None` if that was in a loop that has ended.
    values: FxHashMap<Key, Option<Id>>,
    /// For each loop that is open, the nodes before it and the buffers that were written in it.
    loops: Vec<(Vec<Node>, Vec<Written>)>,
    /// The captured buffers that were then changed. They are poisoned once they have been copied.
    changed: Vec<Handle>,
    /// How many handles of each buffer are in `captures` and `changed`.
    held: FxHashMap<Key, usize>,
    nodes: usize,
}

impl Drop for Trace {
    fn drop(&mut self) {
        self.changed.iter().for_each(Handle::mark_traced);
    }
}

/// Traces `closure`, and fails with the first fault in it.
#[track_caller]
pub(crate) fn run(device: &Device, closure: impl FnOnce()) -> Result<Trace> {
    let (function, captures, captured, values, loops, changed, held) = Default::default();
    let outer = CURRENT.replace(Some(Trace {
        device: device.clone(),
        function,
        captures,
        captured,
        values,
        loops,
        changed,
        held,
        nodes: 0,
    }));
    let fault = in_trace::during(|| {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(closure)) {
            let what = "the closure of a program";
            in_trace::fail(&Error::panicked(ErrorKind::InvalidInput, what, &*panic));
        }
    });
    let trace = CURRENT.replace(outer).expect("the trace is this thread's");
    let unfinished = || Error::invalid("a panic left a loop of the program unfinished");
    match fault.or_else(|| (!trace.loops.is_empty()).then(unfinished)) {
        Some(error) => Err(error.at(call_site::current())),
        None => Ok(trace),
    }
}

/// Whether this thread is tracing.
#[inline]
pub(crate) fn is_running() -> bool {
    in_trace::is_set()
}

/// Fails this thread's trace.
pub(crate) fn fail(error: Error, site: CallSite) {
    in_trace::fail(&error.at(site));
}

/// Passes `f` this thread's trace, which is running.
pub(crate) fn with<R>(f: impl FnOnce(&mut Trace) -> R) -> R {
    CURRENT.with_borrow_mut(|trace| f(trace.as_mut().expect("a trace is running")))
}

/// Whether a buffer belongs to a trace that is running on this thread.
pub(crate) fn has_written(handle: &Handle) -> bool {
    is_running() && with(|trace| trace.values.contains_key(&handle.key()))
}

fn no_contents() -> Error {
    Error::invalid(
        "a traced value has no contents yet, so it cannot be downloaded, lent, moved to another device or \
         given to an iterative solve; return it from the program's closure instead",
    )
}

/// Fails the trace if it has written a buffer, whose contents the host is about to need.
#[track_caller]
pub(crate) fn require_contents(handle: &Handle) {
    if has_written(handle) {
        fail(no_contents(), call_site::current());
    }
}

/// Records a command. Its future fails, and so does the trace if that is polled.
#[cold]
pub(super) fn record(
    header: &Header,
    parts: &[Part],
    operands: &[Operand],
    extra: &mut Extra,
) -> Waiter {
    let needs_host = header.opcode == Opcode::Transfer
        || matches!(header.returns, Returns::Memory | Returns::Address)
        || extra.gate.is_some()
        || extra.source.is_some();
    let fault = (extra.refusal.take()).or_else(|| needs_host.then(no_contents));
    let mut step = Step {
        opcode: header.opcode,
        dtype: header.dtype,
        constants: [Complex::ZERO; 2],
        operands: Vec::new(),
        batch: (header.count > 1 || header.has_status).then_some((header.count, header.has_status)),
        attachment: extra.attachment.take(),
        status: None,
        site: header.location,
    };
    for part in parts {
        if let Part::Constant(index, value) = *part {
            step.constants[usize::from(index)] = value;
        }
    }
    fault
        .iter()
        .for_each(|error| fail(error.clone(), header.location));
    with(|trace| trace.add(step, operands));
    let message = "a traced value cannot be awaited: the steps of a program run only when it is called; \
                   return the value from its closure instead";
    Waiter::failed(
        fault
            .unwrap_or_else(|| Error::invalid(message))
            .at(header.location),
    )
}

/// The type of an operand's elements. Integers count as `f32`.
fn dtype_of(step: &Step, index: u16, view: &View) -> Dtype {
    let is_complex = match step.opcode {
        Opcode::Combine(Combine::CastReal) | Opcode::Apply(Elementary::Select) if index == 1 => {
            false
        }
        Opcode::Combine(Combine::CastComplex) if index == 1 => true,
        _ => step.dtype == Dtype::C32,
    };
    match view.element {
        16 => Dtype::C64,
        8 if is_complex => Dtype::C32,
        8 => Dtype::F64,
        _ => Dtype::F32,
    }
}

/// Drops the stride that a batch of one item has, in a step that `is_dense`. Executors give such a step strides of
/// their own.
fn alone(view: View, is_dense: bool) -> View {
    let stride = if is_dense { 0 } else { view.stride };
    View { stride, ..view }
}

/// A whole buffer as a matrix, with the columns of `view` if those fit.
fn shape_of(handle: &Handle, view: &View, dtype: Dtype) -> Shape {
    let (len, ld) = (handle.bytes() / dtype.size(), view.ld as usize);
    let (rows, cols) = match () {
        () if view.is_packed(1) && view.len() == len => (view.rows as usize, view.cols as usize),
        () if ld > 0 && len.is_multiple_of(ld) => (ld, len / ld),
        () => (len, 1),
    };
    Shape {
        dtype,
        rows: rows as u32,
        cols: cols as u32,
    }
}

impl Trace {
    pub fn push(&mut self, node: Node, site: CallSite) {
        self.nodes += 1;
        if self.nodes <= MOST_NODES {
            return self.function.body.push(node);
        }
        let message = "a program has at most 65,536 steps; write its loops with `repeat` or `scan`, whose \
                       steps count once";
        fail(Error::invalid(message), site);
    }

    fn name(&mut self, handle: &Handle, value: Id) {
        self.values.insert(handle.key(), Some(value));
        if let Some((_, written)) = self.loops.last_mut() {
            written.push((handle.key(), handle.watch()));
        }
    }

    /// Gives a new buffer that holds a value.
    pub fn handle(&mut self, value: Id) -> Handle {
        let handle = Handle::new(&self.device, self.function.shape(value).bytes());
        handle.mark_traced();
        self.name(&handle, value);
        handle
    }

    /// The value of a buffer, if that is traced.
    fn find(&self, handle: &Handle, site: CallSite) -> Option<Id> {
        let value = *self.values.get(&handle.key())?;
        value.or_else(|| {
            fail(escaped(), site);
            None
        })
    }

    fn capture(&mut self, handle: &Handle, part: Option<View>, shape: Shape) -> Id {
        *(self.captured.entry((handle.key(), part))).or_insert_with(|| {
            let value = (self.function).add(shape, Origin::Captured(self.captures.len()));
            *self.held.entry(handle.key()).or_default() += 1;
            let handle = handle.clone();
            self.captures.push(Capture {
                handle,
                part,
                value,
            });
            value
        })
    }

    /// Finds a matrix that is read, as a value and a view of it. Of a larger buffer that is not traced, only
    /// that matrix is captured if it `is_dense`.
    fn read(
        &mut self,
        handle: &Handle,
        view: View,
        dtype: Dtype,
        is_dense: bool,
        site: CallSite,
    ) -> (Id, View) {
        let view = View {
            space: Space::Device,
            ..alone(view, is_dense)
        };
        if let Some(value) = self.find(handle, site) {
            return (value, view);
        }
        let stored = View {
            conjugated: false,
            ..if view.transposed {
                view.transpose()
            } else {
                view
            }
        };
        let is_whole = stored.is_packed(1) && stored.bytes() == handle.bytes();
        if !is_dense || view.bytes() == 0 || (is_whole && handle.space() == Space::Device) {
            return (
                self.capture(handle, None, shape_of(handle, &stored, dtype)),
                view,
            );
        }
        let (rows, cols) = (stored.rows, stored.cols);
        let value = self.capture(handle, Some(stored), Shape { dtype, rows, cols });
        let (address, ld) = (0, rows);
        (
            value,
            View {
                address,
                ld,
                ..view
            },
        )
    }

    /// The value that is this matrix, without gaps.
    pub fn value(&mut self, handle: &Handle, view: View, dtype: Dtype, site: CallSite) -> Id {
        if *handle.device() != self.device {
            fail(mismatch("a value", handle.device(), &self.device), site);
        }
        let (rows, cols) = (view.rows, view.cols);
        let (from, shape) = (
            self.read(handle, view, dtype, true, site),
            Shape { dtype, rows, cols },
        );
        if self.function.shape(from.0) == shape && from.1.is_packed(1) {
            return from.0;
        }
        let copy = self.function.add(shape, Origin::Computed);
        let mut step = Step::copy(dtype, (copy, shape.view()), from, site);
        if shape.bytes() == 0 {
            step.opcode = Opcode::Nop;
        }
        self.push(Node::Step(step), site);
        copy
    }

    fn add(&mut self, mut step: Step, operands: &[Operand]) {
        let site = step.site;
        let is_dense = step.batch.is_none() && step.opcode.is_dense();
        let mut written = Vec::new();
        for (index, handle, view, _) in operands
            .iter()
            .filter(|operand| operand.3 == Access::Update)
        {
            if !self.values.contains_key(&handle.key()) {
                let shape = shape_of(handle, view, dtype_of(&step, *index, view));
                let before = self.capture(handle, Some(shape.view()), shape);
                self.name(handle, before);
                self.changed.push(handle.clone());
                *self.held.entry(handle.key()).or_default() += 1;
            }
        }
        for &(index, ref handle, view, access) in operands {
            let dtype = dtype_of(&step, index, &view);
            let (value, view, role) = match access {
                Access::Read | Access::Follow => {
                    let (value, view) = self.read(handle, view, dtype, is_dense, site);
                    (value, view, Role::Read)
                }
                Access::Write | Access::Update => {
                    let shape = shape_of(handle, &view, dtype);
                    let is_whole =
                        view.span(step.batch.map_or(1, |batch| batch.0)) >= handle.bytes();
                    let before = match access {
                        Access::Update => self.find(handle, site),
                        _ => (!is_whole).then(|| self.unwritten(shape, site)),
                    };
                    let shape = before.map_or(shape, |before| self.function.shape(before));
                    let value = self.function.add(shape, Origin::Computed);
                    written.push((handle, value, access));
                    let role = before.map_or(Role::Write, Role::Update);
                    (value, alone(view, is_dense), role)
                }
            };
            step.operands.push(program::Operand {
                index,
                value,
                view,
                role,
            });
        }
        for (handle, value, access) in written {
            if handle.space() == Space::Adopted {
                fail(
                    Error::invalid("a program cannot write to adopted memory"),
                    site,
                );
            }
            if access == Access::Write {
                handle.mark_traced();
            }
            self.name(handle, value);
        }
        self.push(Node::Step(step), site);
    }

    /// A value that has no contents.
    fn unwritten(&mut self, shape: Shape, site: CallSite) -> Id {
        let value = self.function.add(shape, Origin::Computed);
        let whole = (value, shape.view());
        let mut step = Step::copy(shape.dtype, whole, whole, site);
        step.opcode = Opcode::Nop;
        step.operands.truncate(1);
        self.push(Node::Step(step), site);
        value
    }

    /// Has the steps from here on go to the body of a loop.
    pub fn open_loop(&mut self) {
        self.loops
            .push((mem::take(&mut self.function.body), Vec::new()));
    }

    /// Fails if a matrix that the innermost loop has written is still there, after its body has returned. The
    /// next step would see that write in a plain loop, and not in a traced one.
    pub fn require_no_escape(&self, site: CallSite) {
        let is_kept = |(key, watch): &Written| {
            watch.strong_count() > self.held.get(key).copied().unwrap_or(0)
        };
        if (self.loops.last()).is_some_and(|(_, written)| written.iter().any(is_kept)) {
            let message = "a traced value has escaped from the body of a loop, which is traced only once; make \
                           all that the body changes a part of the loop's state";
            fail(Error::invalid(message), site);
        }
    }

    /// Closes the innermost loop, and gives its steps. What it has written can no longer be used.
    pub fn take_steps(&mut self) -> Vec<Node> {
        let (before, written) = self.loops.pop().expect("a loop is open");
        (self.values).extend(written.into_iter().map(|(key, _)| (key, None)));
        mem::replace(&mut self.function.body, before)
    }

    /// Gives the innermost loop its steps, and adds it to the function.
    pub fn close_loop(&mut self, inner: Loop) {
        let (body, site) = (self.take_steps(), inner.site);
        self.push(Node::Loop(Loop { body, ..inner }), site);
    }
}
