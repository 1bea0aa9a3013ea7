//! A traced function: steps over values that are each written once, and loops of such steps.

use std::any::Any;
use std::sync::Arc;

use num_complex::Complex;

use crate::base::call_site::CallSite;
use crate::base::scalar::Dtype;
use crate::ir::{Call, Combine, Elementary, Opcode, Reduction, View};

/// A value's place in its function's list.
pub(crate) type Id = u32;

/// The operand of a product that β multiplies in place of the output. Only fused code has one.
pub(crate) const ADDEND: u16 = 4;

/// The type and size of a matrix without gaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub dtype: Dtype,
    pub rows: u32,
    pub cols: u32,
}

impl Shape {
    /// The shape of a status, which has the size of an `f32`.
    pub const STATUS: Self = Self {
        dtype: Dtype::F32,
        rows: 1,
        cols: 1,
    };

    #[inline]
    pub fn view(self) -> View {
        View {
            element: self.dtype.size() as u8,
            ..View::packed::<u8>(self.rows, self.cols)
        }
    }

    #[inline]
    pub fn bytes(self) -> usize {
        self.view().bytes()
    }
}

/// Where a value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Argument(usize),
    /// A buffer that the closure read, and that is the same in every call.
    Captured(usize),
    Computed,
    /// Zero, or the code of a failure.
    Status,
}

/// The contents of a buffer between two writes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Value {
    /// The whole buffer, as a matrix.
    pub shape: Shape,
    pub origin: Origin,
}

/// What a step does with an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    Read,
    Write,
    /// The step makes its value by changing a copy of this one.
    Update(Id),
}

/// A matrix within a value. The view's address is an offset in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Operand {
    /// The operand's place in the step's call.
    pub index: u16,
    pub value: Id,
    pub view: View,
    pub role: Role,
}

/// For each operand of a function of single elements, its matrix or else its number.
pub(crate) type Sources = [Result<Operand, Complex<f64>>; 3];

/// One command of a trace.
#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub opcode: Opcode,
    pub dtype: Dtype,
    pub constants: [Complex<f64>; 2],
    pub operands: Vec<Operand>,
    /// The items and whether they have statuses, if the closure itself worked on a batch.
    pub batch: Option<(u32, bool)>,
    pub attachment: Option<Arc<dyn Any + Send + Sync>>,
    /// The value that gets the code of the step's own failure.
    pub status: Option<Id>,
    pub site: CallSite,
}

impl Step {
    /// A step that copies one matrix of this type to another.
    pub fn copy(dtype: Dtype, to: (Id, View), from: (Id, View), site: CallSite) -> Self {
        let operand = |index, (value, view), role| Operand {
            index,
            value,
            view,
            role,
        };
        Self {
            opcode: Opcode::Combine(Combine::Sum),
            dtype,
            constants: [Complex::ONE, Complex::ZERO],
            operands: vec![operand(0, to, Role::Write), operand(1, from, Role::Read)],
            batch: None,
            attachment: None,
            status: None,
            site,
        }
    }

    pub fn operand(&self, index: u16) -> Option<&Operand> {
        self.operands.iter().find(|operand| operand.index == index)
    }

    /// The first output.
    pub fn output(&self) -> Operand {
        *self.operand(0).expect("the step has an output")
    }

    /// Whether its value is a truth.
    pub fn is_comparison(&self) -> bool {
        use Elementary::{Equal, IsFinite, Less, LessOrEqual, Succeeded};
        matches!(
            self.opcode,
            Opcode::Apply(Equal | IsFinite | Less | LessOrEqual | Succeeded)
        )
    }

    /// The function of single elements that the step is, if it is one, and its operands.
    pub fn as_elementary(&self) -> Option<(Elementary, Sources)> {
        let function = match self.opcode {
            Opcode::Apply(Elementary::Succeeded) => return None,
            Opcode::Apply(function) => function,
            Opcode::Combine(Combine::Product) => Elementary::Mul,
            Opcode::Combine(Combine::Quotient) => Elementary::Div,
            Opcode::Combine(Combine::CastReal | Combine::CastComplex) => Elementary::Copy,
            Opcode::Reduce(Reduction::Sum) if self.operand(1)?.view.len() == 1 => Elementary::Copy,
            _ => return None,
        };
        let source = |index: u16| {
            (self.operand(index).copied()).ok_or(self.constants[usize::from(index % 2)])
        };
        self.batch
            .is_none()
            .then(|| (function, [1, 2, 3].map(source)))
    }

    /// The output and the input, if the step only copies.
    pub fn as_copy(&self) -> Option<(&Operand, &Operand)> {
        let copies = self.opcode == Opcode::Combine(Combine::Sum)
            && self.constants[0] == Complex::ONE
            && self.operands.len() == 2
            && self.batch.is_none();
        self.operand(0).zip(self.operand(1)).filter(|_| copies)
    }

    /// The values that the step needs.
    pub fn inputs(&self) -> impl Iterator<Item = Id> {
        self.operands
            .iter()
            .filter_map(|operand| match operand.role {
                Role::Read => Some(operand.value),
                Role::Update(before) => Some(before),
                Role::Write => None,
            })
    }

    /// The matrices that the step makes.
    pub fn outputs(&self) -> impl Iterator<Item = Id> {
        let written = (self.operands.iter()).filter(|operand| operand.role != Role::Read);
        written.map(|operand| operand.value)
    }

    /// The step as a call on one item, whose addresses are offsets into the values.
    pub fn call(&self) -> Call {
        let mut call = Call::new(self.opcode, self.dtype);
        for operand in &self.operands {
            *call.args.entry(operand.index.into()) = operand.view;
        }
        call.constants = self.constants;
        call
    }
}

/// Makes a status that has the first failure of two. One that is absent is zero.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Merge {
    pub to: Id,
    pub earlier: Option<Id>,
    pub later: Option<Id>,
    /// The [number](crate::base::call_site::number) of the call that a later failure is to name, or zero.
    pub site: u32,
    /// Whether a singular matrix counts as no later failure.
    pub is_lenient: bool,
}

impl Merge {
    pub fn new(to: Id, earlier: Option<Id>, later: Option<Id>) -> Self {
        Self {
            to,
            earlier,
            later,
            site: 0,
            is_lenient: false,
        }
    }
}

/// A value that a loop passes from one iteration to the next. All four have one shape.
#[derive(Clone, Copy, Debug)]
pub(crate) struct State {
    /// What the first iteration sees, unless no iteration looks.
    pub first: Option<Id>,
    /// What an iteration sees.
    pub current: Id,
    /// What an iteration leaves.
    pub next: Id,
    /// What the code after the loop sees.
    pub last: Id,
}

/// A value inside a loop, and the one outside that has it for each iteration, side by side.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slice {
    pub part: Id,
    pub whole: Id,
}

#[derive(Clone, Debug)]
pub(crate) struct Loop {
    /// The iterations, of which there is at least one.
    pub count: u32,
    /// Whether the first iteration has the last slices.
    pub is_backward: bool,
    pub states: Vec<State>,
    /// The [current](State::current) value of a truth. An iteration in which that is false changes nothing, so the loop
    /// may end there.
    pub running: Option<Id>,
    pub inputs: Vec<Slice>,
    pub outputs: Vec<Slice>,
    pub body: Vec<Node>,
    pub site: CallSite,
}

impl Loop {
    /// Passes `note` each value that it reads, once for each read.
    pub fn each_read(&self, note: &mut dyn FnMut(Id)) {
        for state in &self.states {
            state
                .first
                .into_iter()
                .chain([state.next])
                .for_each(&mut *note);
        }
        self.inputs.iter().for_each(|input| note(input.whole));
        self.outputs.iter().for_each(|output| note(output.part));
        self.body.iter().for_each(|node| node.each_read(note));
    }
}

impl Node {
    /// Passes `note` each matrix that it reads, once for each read.
    pub fn each_read(&self, note: &mut dyn FnMut(Id)) {
        match self {
            Self::Step(step) => step.inputs().for_each(note),
            Self::Merge(_) => {}
            Self::Loop(inner) => inner.each_read(note),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Node {
    Step(Step),
    Merge(Merge),
    Loop(Loop),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Function {
    pub values: Vec<Value>,
    pub arguments: Vec<Id>,
    pub body: Vec<Node>,
    pub results: Vec<Id>,
    /// The status of a call, once failures are tracked, if it can fail.
    pub status: Option<Id>,
}

impl Function {
    pub fn add(&mut self, shape: Shape, origin: Origin) -> Id {
        self.values.push(Value { shape, origin });
        self.values.len() as Id - 1
    }

    pub fn shape(&self, id: Id) -> Shape {
        self.values[id as usize].shape
    }

    pub fn shapes(&self, ids: &[Id]) -> Vec<Shape> {
        ids.iter().map(|&id| self.shape(id)).collect()
    }

    /// Whether an operand is all of its value, as that is stored.
    pub fn is_whole(&self, operand: &Operand) -> bool {
        let (view, shape) = (operand.view, self.shape(operand.value));
        view.address == 0
            && view.is_packed(1)
            && (view.rows, view.cols, view.bytes()) == (shape.rows, shape.cols, shape.bytes())
    }

    /// Passes `visit` each step, and how often a call runs it.
    pub fn each_step<'a>(&'a self, mut visit: impl FnMut(&'a Step, u64)) {
        fn walk<'a>(nodes: &'a [Node], times: u64, visit: &mut dyn FnMut(&'a Step, u64)) {
            for node in nodes {
                match node {
                    Node::Step(step) => visit(step, times),
                    Node::Merge(_) => {}
                    Node::Loop(inner) => {
                        walk(&inner.body, times.saturating_mul(inner.count.into()), visit);
                    }
                }
            }
        }
        walk(&self.body, 1, &mut visit);
    }

    /// The steps that one call runs. An iteration counts as one more.
    pub fn steps_run(&self) -> u64 {
        fn count(nodes: &[Node]) -> u64 {
            let each = nodes.iter().map(|node| match node {
                Node::Step(_) | Node::Merge(_) => 1,
                Node::Loop(inner) => {
                    (count(&inner.body).saturating_add(1)).saturating_mul(inner.count.into())
                }
            });
            each.fold(0, u64::saturating_add)
        }
        count(&self.body)
    }
}
