//! Runs a traced function as ordinary commands.
//!
//! For a batch, each step is one command over all items, and the statuses are values of the function. Inside
//! another trace the commands are recorded again, which is how one program calls another.

use std::sync::Arc;

use super::loops;
use super::untyped::{Parts, Untyped};
use crate::base::call_site::CallSite;
use crate::dense::{Integers, Items};
use crate::ir::program::{Function, Id, Lifetimes, Loop, Merge, Node, Origin, Role, Shape, Step};
use crate::ir::{Combine, Elementary, Opcode, View};
use crate::runtime::{Command, Handle, Waiter, trace};
use crate::{Device, Error, ErrorKind, Result};

/// The most commands that one call may be replayed as.
pub(super) const MOST_COMMANDS: u64 = 1 << 20;

/// A function, with the values that each of its [positions](Lifetimes) is the last to need.
struct Tape {
    function: Function,
    ends: Vec<Vec<Id>>,
}

impl Tape {
    fn new(function: Function) -> Self {
        let ends = Lifetimes::of(&function, true).ends();
        Self { function, ends }
    }
}

pub(super) struct Replay {
    single: Tape,
    /// The same with its failures tracked.
    batched: Tape,
    /// The buffers that the function has captured, unless it no longer reads them.
    captured: Vec<Option<Handle>>,
    /// The commands of one call, and those of them that a batch makes again for each item.
    commands: (u64, u64),
    /// The arguments whose failures may reach no result. A call fails if one of them has, as a fused call does.
    unread: Vec<usize>,
}

/// Where a value lies, for the first item of a batch.
#[derive(Clone)]
struct Buffer {
    handle: Handle,
    offset: u64,
    /// The bytes from one item to the next. With zero, all share the value.
    stride: u32,
}

impl Buffer {
    fn view(&self, view: View) -> View {
        View {
            address: view.address + self.offset,
            stride: view.stride + self.stride,
            ..view
        }
    }
}

impl From<Untyped> for Buffer {
    #[track_caller]
    fn from(matrix: Untyped) -> Self {
        let matrix = matrix.packed().matrix;
        Self {
            handle: matrix.handle,
            offset: matrix.view.address,
            stride: matrix.view.stride,
        }
    }
}

fn takes_batches(step: &Step) -> bool {
    step.opcode.is_dense() && step.batch.is_none()
}

impl Replay {
    pub fn new(function: &Function, captured: Vec<Option<Handle>>) -> Self {
        let (mut batched, mut for_each_item) = (function.clone(), 0_u64);
        function.each_step(|step, times| {
            for_each_item =
                for_each_item.saturating_add(if takes_batches(step) { 0 } else { times });
        });
        batched.track_failures();
        batched.remove_dead_steps();
        let is_live = function.clone().remove_dead_steps();
        let mut may_recover = false;
        function.each_step(|step, _| {
            may_recover |= matches!(
                step.opcode,
                Opcode::Apply(Elementary::Succeeded | Elementary::Select)
            )
        });
        let is_unread =
            |&index: &usize| may_recover || !is_live[function.arguments[index] as usize];
        Self {
            unread: (0..function.arguments.len()).filter(is_unread).collect(),
            commands: (function.steps_run(), for_each_item),
            single: Tape::new(function.clone()),
            batched: Tape::new(batched),
            captured,
        }
    }

    pub fn function(&self) -> &Function {
        &self.single.function
    }

    /// Checks that a call on so many items is within the limit.
    pub fn check(&self, count: u32) -> Result<()> {
        let commands = (self.commands.1.saturating_mul(count.into())).max(self.commands.0);
        if commands <= MOST_COMMANDS || trace::is_running() {
            return Ok(());
        }
        let message = format!(
            "a call can be replayed as at most 1,048,576 operations, but this needs {commands}"
        );
        Err(Error::invalid(message))
    }

    /// Starts a call on [checked](Self::check) arguments. For a batch, `items` has their count and their statuses.
    #[track_caller]
    pub fn run(
        &self,
        device: &Device,
        arguments: Parts,
        items: Option<Arc<Items>>,
    ) -> (Parts, Waiter) {
        let tape = if items.is_some() {
            &self.batched
        } else {
            &self.single
        };
        let function = &tape.function;
        let capture = |origin| match origin {
            Origin::Captured(index) => self.captured[index].clone(),
            Origin::Argument(_) | Origin::Computed | Origin::Status => None,
        };
        let whole = |handle| Buffer {
            handle,
            offset: 0,
            stride: 0,
        };
        let mut run = Run {
            device,
            tape,
            count: items.as_ref().map(|items| items.count),
            buffers: (function
                .values
                .iter()
                .map(|value| capture(value.origin).map(whole)))
            .collect(),
            position: 0,
        };
        let unread = self.unread.iter().filter(|_| !trace::is_running());
        let unread = Vec::from_iter(unread.map(|&index| arguments[index].matrix.handle.clone()));
        for (&id, argument) in function.arguments.iter().zip(arguments) {
            run.buffers[id as usize] = Some(argument.into());
        }
        run.block(&function.body);
        run.finish(items, &unread)
    }
}

/// One call, while its commands are being made.
struct Run<'a> {
    device: &'a Device,
    tape: &'a Tape,
    /// The items, if it is a batch.
    count: Option<u32>,
    buffers: Vec<Option<Buffer>>,
    position: usize,
}

impl<'a> Run<'a> {
    fn shape(&self, id: Id) -> Shape {
        self.tape.function.shape(id)
    }

    fn get(&self, id: Id) -> &Buffer {
        self.buffers[id as usize]
            .as_ref()
            .expect("the value is alive")
    }

    fn set(&mut self, id: Id, buffer: Buffer) {
        self.buffers[id as usize] = Some(buffer);
    }

    fn untyped(&self, buffer: Buffer, id: Id) -> Untyped {
        let (view, mut untyped) = (
            buffer.view(self.shape(id).view()),
            Untyped::new(buffer.handle, self.shape(id)),
        );
        untyped.matrix.view = view;
        untyped
    }

    /// Lets go of the values that end here, and moves to the next position.
    fn advance(&mut self) {
        for &id in &self.tape.ends[self.position] {
            self.buffers[id as usize] = None;
        }
        self.position += 1;
    }

    /// Names a new buffer for a value of each item, or of just one.
    fn allocate(&self, shape: Shape, count: Option<u32>) -> Buffer {
        Buffer {
            handle: Handle::new(
                self.device,
                shape.bytes().saturating_mul(count.unwrap_or(1) as usize),
            ),
            offset: 0,
            stride: count.map_or(0, |_| shape.bytes() as u32),
        }
    }

    fn command(
        &self,
        opcode: Opcode,
        shape: Shape,
        count: Option<u32>,
        site: CallSite,
    ) -> Command<'a> {
        let mut command = Command::new(self.device, opcode, shape.dtype);
        command.locate(site);
        command.repeat(count.unwrap_or(1));
        if count.is_some() && shape.bytes() > u32::MAX as usize {
            command.refuse(Error::new(
                ErrorKind::Shape,
                "an item of a batch must be under 4 GiB",
            ));
        }
        command
    }

    /// A new buffer, whose contents are then written in parts.
    fn unwritten(&self, shape: Shape, site: CallSite) -> Buffer {
        let (buffer, mut command) = (
            self.allocate(shape, self.count),
            self.command(Opcode::Nop, shape, self.count, site),
        );
        command.write(0, &buffer.handle, &buffer.view(shape.view()));
        command.submit();
        buffer
    }

    /// Copies so many items of a value, into a part of a buffer or else to a new one.
    fn copy(
        &self,
        to: Option<Buffer>,
        from: &Buffer,
        shape: Shape,
        count: Option<u32>,
        site: CallSite,
    ) -> Buffer {
        let opcode = if shape.bytes() == 0 {
            Opcode::Nop
        } else {
            Opcode::Combine(Combine::Sum)
        };
        let (mut command, is_new) = (self.command(opcode, shape, count, site), to.is_none());
        let to = to.unwrap_or_else(|| self.allocate(shape, count));
        command.constant(0, (1.0, 0.0));
        command.read(1, &from.handle, &from.view(shape.view()));
        match is_new {
            true => command.write(0, &to.handle, &to.view(shape.view())),
            false => command.update(0, &to.handle, &to.view(shape.view())),
        }
        command.submit();
        to
    }

    /// A value in a buffer that nothing else has, which is a copy unless the value ends here.
    fn exclusive(&self, id: Id, site: CallSite) -> Buffer {
        let (buffer, shape) = (self.get(id), self.shape(id));
        let size = shape
            .bytes()
            .saturating_mul(self.count.unwrap_or(1) as usize);
        let is_own = self.tape.ends[self.position].contains(&id)
            && buffer.handle.is_unique()
            && buffer.handle.bytes() == size
            && self
                .count
                .is_none_or(|_| buffer.stride as usize == shape.bytes());
        match is_own {
            true => buffer.clone(),
            false => self.copy(None, buffer, shape, self.count, site),
        }
    }

    fn block(&mut self, nodes: &[Node]) {
        for node in nodes {
            self.advance();
            match node {
                Node::Step(step) => self.step(step),
                Node::Merge(merge) => self.merge(merge),
                Node::Loop(inner) if trace::is_running() => self.record(inner),
                Node::Loop(inner) => self.repeat(inner),
            }
        }
    }

    fn step(&mut self, step: &Step) {
        if let (Opcode::Apply(Elementary::Succeeded), None, Some(tested)) =
            (step.opcode, self.count, step.operand(1))
        {
            let buffer = self.get(tested.value);
            let truth = Untyped::of_success(step.dtype, &buffer.handle, buffer.view(tested.view));
            return self.set(step.output().value, truth.into());
        }
        let by_items = self.count.filter(|_| !takes_batches(step));
        for operand in &step.operands {
            let shape = self.shape(operand.value);
            let buffer = match operand.role {
                Role::Read => continue,
                Role::Update(before) => self.exclusive(before, step.site),
                Role::Write if by_items.is_some() => self.unwritten(shape, step.site),
                Role::Write => self.allocate(shape, self.count),
            };
            self.set(operand.value, buffer);
        }
        if let Some(status) = step.status {
            self.set(status, self.allocate(Shape::STATUS, self.count));
        }
        let Some(count) = by_items else {
            return self.submit(step, self.count, |id| self.get(id).clone());
        };
        // Such a step may need whole buffers, so each item's outputs are made apart.
        for index in 0..count {
            let item = |id: Id| {
                let Buffer {
                    handle,
                    offset,
                    stride,
                } = self.get(id).clone();
                let offset = offset + u64::from(index) * u64::from(stride);
                Buffer {
                    handle,
                    offset,
                    stride: 0,
                }
            };
            let outputs = step
                .operands
                .iter()
                .filter(|operand| operand.role != Role::Read);
            let apart = Vec::from_iter(outputs.map(|output| {
                let (id, shape) = (output.value, self.shape(output.value));
                match output.role {
                    Role::Update(_) => (id, self.copy(None, &item(id), shape, None, step.site)),
                    Role::Write | Role::Read => (id, self.allocate(shape, None)),
                }
            }));
            let find = |id| apart.iter().find(|(output, _)| *output == id);
            self.submit(step, None, |id| {
                find(id).map_or_else(|| item(id), |(_, own)| own.clone())
            });
            for (id, own) in &apart {
                self.copy(Some(item(*id)), own, self.shape(*id), None, step.site);
            }
        }
    }

    /// Submits a step's command, on the buffers that `find` gives.
    fn submit(&self, step: &Step, count: Option<u32>, find: impl Fn(Id) -> Buffer) {
        let shape = Shape {
            dtype: step.dtype,
            ..step
                .outputs()
                .next()
                .map_or(Shape::STATUS, |id| self.shape(id))
        };
        let own_count = step.batch.map(|(count, _)| count);
        let mut command = self.command(step.opcode, shape, count.or(own_count), step.site);
        for operand in &step.operands {
            let (index, buffer) = (operand.index.into(), find(operand.value));
            let (handle, view) = (&buffer.handle, buffer.view(operand.view));
            match operand.role {
                Role::Read => command.read(index, handle, &view),
                Role::Write
                    if index == crate::ir::STATUS && step.batch.is_some_and(|batch| batch.1) =>
                {
                    command.write_status(handle);
                }
                Role::Write => command.write(index, handle, &view),
                Role::Update(_) => command.update(index, handle, &view),
            }
        }
        for (constant, index) in step.constants.iter().zip(0..) {
            command.constant(index, (constant.re, constant.im));
        }
        step.status
            .into_iter()
            .for_each(|id| command.write_status(&find(id).handle));
        (step.attachment.iter()).for_each(|attachment| command.carry(Arc::clone(attachment)));
        command.submit();
    }

    fn merge(&mut self, merge: &Merge) {
        let inputs = [merge.earlier, merge.later].map(|id| id.map(|id| self.get(id).clone()));
        let merged = self.merged(inputs, merge);
        self.set(merge.to, merged);
    }

    /// Merges columns of statuses.
    #[track_caller]
    fn merged(&self, inputs: [Option<Buffer>; 2], merge: &Merge) -> Buffer {
        let (to, view) = (
            self.allocate(Shape::STATUS, self.count),
            View::packed::<u32>(self.count.unwrap_or(1), 1),
        );
        let mut command = Command::new(
            self.device,
            Opcode::Combine(Combine::FirstFailure),
            Shape::STATUS.dtype,
        );
        for (index, input) in (1..).zip(inputs) {
            if let Some(Buffer { handle, offset, .. }) = input {
                command.read(
                    index,
                    &handle,
                    &View {
                        address: offset,
                        ..view
                    },
                );
            }
        }
        command.constant(0, (merge.site.into(), 0.0));
        command.constant(1, (u8::from(merge.is_lenient).into(), 0.0));
        command.write(0, &to.handle, &view);
        command.submit();
        to
    }

    fn repeat(&mut self, inner: &Loop) {
        let entry = self.position;
        let mut states = Vec::from_iter(
            inner
                .states
                .iter()
                .map(|state| state.first.map(|id| self.get(id).clone())),
        );
        let wholes = (inner.outputs.iter())
            .map(|output| self.unwritten(self.shape(output.whole), inner.site));
        let wholes = Vec::from_iter(wholes);
        for step in 0..inner.count {
            let index = if inner.is_backward {
                inner.count - 1 - step
            } else {
                step
            };
            let slice = |whole: &Buffer, part: Shape| Buffer {
                offset: whole.offset + u64::from(index) * part.bytes() as u64,
                ..whole.clone()
            };
            for input in &inner.inputs {
                self.set(
                    input.part,
                    slice(self.get(input.whole), self.shape(input.part)),
                );
            }
            for (state, buffer) in inner.states.iter().zip(states) {
                self.buffers[state.current as usize] = buffer;
            }
            self.position = entry;
            self.block(&inner.body);
            self.advance();
            for (output, whole) in inner.outputs.iter().zip(&wholes) {
                let shape = self.shape(output.part);
                self.copy(
                    Some(slice(whole, shape)),
                    self.get(output.part),
                    shape,
                    self.count,
                    inner.site,
                );
            }
            states = (inner
                .states
                .iter()
                .map(|state| Some(self.get(state.next).clone())))
            .collect();
            self.advance();
        }
        for (state, buffer) in inner.states.iter().zip(states) {
            self.buffers[state.last as usize] = buffer;
        }
        (inner.outputs.iter().zip(wholes))
            .for_each(|(output, whole)| self.set(output.whole, whole));
    }

    /// Makes a loop one of the trace that is running.
    fn record(&mut self, inner: &Loop) {
        let matrix = |run: &Self, id: Id| run.untyped(run.get(id).clone(), id);
        let first = inner.states.iter().map(|state| match state.first {
            Some(id) => matrix(self, id),
            None => self.untyped(
                self.unwritten(self.shape(state.current), inner.site),
                state.current,
            ),
        });
        let (first, inputs) = (
            first.collect(),
            inner
                .inputs
                .iter()
                .map(|input| matrix(self, input.whole))
                .collect(),
        );
        let extent = loops::Extent::of(inner);
        let (last, outputs) = loops::run(extent, first, inputs, &mut |states, slices| {
            (inner.states.iter().zip(states))
                .for_each(|(state, matrix)| self.set(state.current, matrix.into()));
            (inner.inputs.iter().zip(slices))
                .for_each(|(input, matrix)| self.set(input.part, matrix.into()));
            self.block(&inner.body);
            self.advance();
            let next = inner.states.iter().map(|state| matrix(self, state.next));
            (
                next.collect(),
                inner
                    .outputs
                    .iter()
                    .map(|output| matrix(self, output.part))
                    .collect(),
            )
        });
        self.advance();
        (inner.states.iter().zip(last))
            .for_each(|(state, matrix)| self.set(state.last, matrix.into()));
        (inner.outputs.iter().zip(outputs))
            .for_each(|(output, matrix)| self.set(output.whole, matrix.into()));
    }

    /// Gives the results, each of which has the failures of all, and of the `unread` arguments.
    #[track_caller]
    fn finish(mut self, mut items: Option<Arc<Items>>, unread: &[Handle]) -> (Parts, Waiter) {
        let (function, site) = (&self.tape.function, crate::base::call_site::current());
        self.advance();
        let mut results = Parts::new();
        // The second of two equal results finds its buffer shared, and is a copy.
        for &id in &function.results {
            results.push(self.untyped(self.exclusive(id, site), id));
        }
        if let (Some(items), Some(own)) = (&mut items, function.status) {
            let own = self.get(own).clone();
            let given = items.statuses.as_ref().map(|statuses| Buffer {
                handle: statuses.handle.clone(),
                offset: statuses.view.address,
                stride: 4,
            });
            let merged = given.map(|given| {
                self.merged([Some(given), Some(own.clone())], &Merge::new(0, None, None))
            });
            let (count, handle) = (items.count, merged.unwrap_or(own).handle);
            let statuses = Some(Integers {
                handle,
                view: View::packed::<u32>(count, 1),
            });
            *items = Arc::new(Items { count, statuses });
        }
        let mut command = self.command(Opcode::Nop, Shape::STATUS, None, site);
        for (index, result) in results.iter_mut().enumerate() {
            command.update(index, &result.matrix.handle, &result.matrix.view);
            result.matrix.items.clone_from(&items);
        }
        for (handle, index) in unread.iter().zip(results.len()..) {
            command.read(index, handle, &View::default());
        }
        (results, command.submit())
    }
}
