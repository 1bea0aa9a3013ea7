//! Gives a function's values their storage. A value takes over that of an input that it is the last to
//! need, where its step may work in place.

use std::mem;

use super::code::{Code, Home, Instruction, Storage, Transfer};
use super::function::{ADDEND, Function, Id, Loop, Merge, Node, Operand, Origin, Role, Step};
use super::lifetimes::Lifetimes;
use crate::base::call_site::CallSite;
use crate::base::scalar::Dtype;
use crate::ir::{Combine, Opcode, Product, Solve, View};

impl Function {
    /// Turns a function whose failures are tracked into code for elements of this type.
    pub fn assign_storage(&self, dtype: Dtype) -> Code {
        let mut assigner = Assigner {
            function: self,
            lifetimes: Lifetimes::of(self, false),
            pieces: vec![None; self.values.len()],
            storage: Vec::new(),
            merged: Vec::new(),
            is_read: vec![false; self.values.len()],
            position: 0,
        };
        note_reads(&self.body, self, &mut assigner.is_read);
        let mut instructions = Vec::new();
        for (&id, port) in self.arguments.iter().zip(self.results.len()..) {
            if assigner.is_read[id as usize] || self.results.contains(&id) {
                let storage = assigner.fresh(id);
                instructions.push(Instruction::Load(whole(port, storage)));
            }
        }
        let is_given = |id: Id| assigner.lifetimes.born[id as usize] == 0;
        let given = Vec::from_iter(self.results.iter().copied().filter(|&id| is_given(id)));
        assigner.store(&given, &mut instructions);
        assigner.block(&self.body, &mut instructions);

        // Only the pieces that were merged into no other get a number.
        let (mut numbers, mut storage) = (Vec::new(), Vec::new());
        for (piece, id) in assigner.storage.iter().zip(0..) {
            numbers.push(storage.len() as Id);
            storage.extend((assigner.root(id) == id).then_some(*piece));
        }
        let number = |piece: Id| numbers[assigner.root(piece) as usize];
        renumber(&mut instructions, &number);
        let status = self.status.and_then(|id| assigner.pieces[id as usize]);
        Code {
            dtype,
            storage,
            instructions,
            status: status.map(number),
            results: self.shapes(&self.results),
            arguments: self.shapes(&self.arguments),
        }
    }
}

fn whole(port: usize, storage: Id) -> Transfer {
    Transfer {
        port,
        storage,
        is_slice: false,
    }
}

/// Marks the values that need storage for the sake of a reader. A loop takes an argument's slices from the
/// argument itself.
fn note_reads(nodes: &[Node], function: &Function, is_read: &mut [bool]) {
    for node in nodes {
        match node {
            Node::Step(step) => step.inputs().for_each(|id| is_read[id as usize] = true),
            Node::Merge(_) => {}
            Node::Loop(inner) => {
                let states = inner.states.iter();
                let wholes = inner.inputs.iter().map(|input| input.whole);
                (states.flat_map(|state| state.first.into_iter().chain([state.next])))
                    .chain(inner.outputs.iter().map(|output| output.part))
                    .chain(wholes.filter(|id| !function.arguments.contains(id)))
                    .for_each(|id| is_read[id as usize] = true);
                note_reads(&inner.body, function, is_read);
            }
        }
    }
}

/// Replaces the pieces' names, and drops the copies of a matrix onto itself.
fn renumber(instructions: &mut Vec<Instruction>, number: &dyn Fn(Id) -> Id) {
    let rename = |id: &mut Id| *id = number(*id);
    instructions.retain_mut(|instruction| {
        match instruction {
            Instruction::Step(step) => {
                (step.operands.iter_mut()).for_each(|operand| rename(&mut operand.value));
                step.status.iter_mut().for_each(rename);
                let is_idle = |(to, from): (&Operand, &Operand)| {
                    (to.value, to.view) == (from.value, from.view)
                };
                return step.opcode != Opcode::Nop && !step.as_copy().is_some_and(is_idle);
            }
            Instruction::Merge(merge) => {
                rename(&mut merge.to);
                merge
                    .earlier
                    .iter_mut()
                    .chain(&mut merge.later)
                    .for_each(rename);
            }
            Instruction::Load(transfer) | Instruction::Store(transfer) => {
                rename(&mut transfer.storage)
            }
            Instruction::Loop { body, running, .. } => {
                running.iter_mut().for_each(rename);
                renumber(body, number);
            }
        }
        true
    });
}

/// The inputs that a step may overwrite with its first output, if they have its view.
fn in_place(opcode: Opcode) -> &'static [u16] {
    match opcode {
        Opcode::Combine(Combine::Sum | Combine::Shift | Combine::Product | Combine::Quotient) => {
            &[1, 2]
        }
        Opcode::Combine(Combine::Divide)
        | Opcode::Llt { upper: false }
        | Opcode::Lu
        | Opcode::Solve(Solve::Llt)
        | Opcode::Triangular { .. } => &[1],
        Opcode::Apply(_) => &[1, 2, 3],
        Opcode::Product(Product::General(_)) => &[ADDEND],
        _ => &[],
    }
}

struct Assigner<'a> {
    function: &'a Function,
    lifetimes: Lifetimes,
    /// Each value's piece of storage, once it has one.
    pieces: Vec<Option<Id>>,
    storage: Vec<Storage>,
    /// For each piece, the one that it has become a part of, or itself.
    merged: Vec<Id>,
    is_read: Vec<bool>,
    position: u32,
}

impl Assigner<'_> {
    fn root(&self, mut piece: Id) -> Id {
        while self.merged[piece as usize] != piece {
            piece = self.merged[piece as usize];
        }
        piece
    }

    /// Adds a piece that suits a value, in use at this position.
    fn add(&mut self, like: Id) -> Id {
        let value = self.function.values[like as usize];
        let home = match value.origin {
            Origin::Captured(index) => Home::Captured(index),
            Origin::Status => Home::Status,
            Origin::Argument(_) | Origin::Computed => Home::Problem,
        };
        let (shape, lifetime) = (value.shape, (self.position, self.position));
        self.storage.push(Storage {
            shape,
            home,
            lifetime,
        });
        *self.merged.push_mut(self.merged.len() as Id)
    }

    fn keep(&mut self, piece: Id, until: u32) {
        let piece = self.root(piece);
        let (_, last) = &mut self.storage[piece as usize].lifetime;
        *last = until.max(*last);
    }

    fn put(&mut self, id: Id, piece: Id) -> Id {
        self.pieces[id as usize] = Some(piece);
        self.keep(piece, self.lifetimes.last[id as usize]);
        piece
    }

    fn fresh(&mut self, id: Id) -> Id {
        let piece = self.add(id);
        self.put(id, piece)
    }

    /// The piece of a value that is read. A captured one gets it at its first use.
    fn piece(&mut self, id: Id) -> Id {
        let piece = self.pieces[id as usize].unwrap_or_else(|| self.fresh(id));
        self.root(piece)
    }

    /// Whether `heir` can have the storage of a value, which is needed no later than here.
    fn ends_here(&self, id: Id, heir: Id) -> bool {
        let value = self.function.values[id as usize];
        self.lifetimes.last[id as usize] == self.position
            && !matches!(value.origin, Origin::Captured(_))
            && value.shape == self.function.shape(heir)
            && (value.origin == Origin::Status)
                == (self.function.values[heir as usize].origin == Origin::Status)
    }

    /// The instruction that copies one piece to another.
    fn copy(&self, to: Id, from: Id, site: CallSite) -> Instruction {
        let Storage { shape, home, .. } = self.storage[to as usize];
        let view = shape.view();
        match home {
            Home::Status => Instruction::Merge(Merge::new(to, Some(from), None)),
            _ => Instruction::Step(Step::copy(shape.dtype, (to, view), (from, view), site)),
        }
    }

    /// Stores those of the values that are results.
    fn store(&mut self, values: &[Id], code: &mut Vec<Instruction>) {
        for (port, id) in self.function.results.iter().enumerate() {
            if values.contains(id) {
                code.push(Instruction::Store(whole(port, self.piece(*id))));
            }
        }
    }

    fn block(&mut self, nodes: &[Node], code: &mut Vec<Instruction>) {
        for node in nodes {
            self.position += 1;
            match node {
                Node::Step(step) => self.step(step, code),
                Node::Merge(merge) => code.push(Instruction::Merge(Merge {
                    earlier: merge.earlier.map(|id| self.piece(id)),
                    later: merge.later.map(|id| self.piece(id)),
                    to: self.fresh(merge.to),
                    ..*merge
                })),
                Node::Loop(inner) => self.repeat(inner, code),
            }
        }
    }

    fn step(&mut self, traced: &Step, code: &mut Vec<Instruction>) {
        let (mut step, mut taken) = (traced.clone(), Vec::new());
        let allowed = in_place(step.opcode);
        for operand in &mut step.operands {
            let (id, view) = (operand.value, operand.view);
            // Whether each read of a value is of the very elements that are written in their place.
            let is_safe = |source: Id| {
                let is_read = |other: &&Operand| other.role == Role::Read && other.value == source;
                let is_own = |other: &Operand| allowed.contains(&other.index) && other.view == view;
                traced.opcode == Opcode::Nop || traced.operands.iter().filter(is_read).all(is_own)
            };
            let source = match operand.role {
                Role::Read => {
                    operand.value = self.piece(id);
                    continue;
                }
                Role::Update(before) => Some(before),
                Role::Write if operand.index > 0 => None,
                Role::Write => (allowed.iter().filter_map(|&index| traced.operand(index)))
                    .map(|input| input.value)
                    .find(|&input| self.ends_here(input, id) && is_safe(input)),
            };
            let heir = |&source: &Id| {
                self.ends_here(source, id) && is_safe(source) && !taken.contains(&source)
            };
            operand.value = match source.filter(heir) {
                Some(source) => {
                    let piece = self.piece(*taken.push_mut(source));
                    self.put(id, piece)
                }
                None => {
                    let piece = self.fresh(id);
                    if let Some(before) = source {
                        let from = self.piece(before);
                        code.push(self.copy(piece, from, traced.site));
                    }
                    piece
                }
            };
        }
        step.status = step.status.map(|id| self.fresh(id));
        code.push(Instruction::Step(step));
        self.store(&Vec::from_iter(traced.outputs()), code);
    }

    fn repeat(&mut self, inner: &Loop, code: &mut Vec<Instruction>) {
        let (entry, site, function) = (self.position, inner.site, self.function);
        let mut states = Vec::new();
        for state in &inner.states {
            let first = state.first.map(|id| (id, self.piece(id)));
            let piece = match first {
                Some((id, piece))
                    if self.ends_here(id, state.current) && !states.contains(&piece) =>
                {
                    piece
                }
                _ => {
                    let piece = self.add(state.current);
                    code.extend(first.map(|(_, from)| self.copy(piece, from, site)));
                    piece
                }
            };
            states.push(self.put(state.current, piece));
        }
        // A copy between a part, and its slice of a whole.
        let slice = |part: Id| {
            let shape = function.shape(part);
            let stride = shape.bytes() as u32;
            (
                shape.dtype,
                shape.view(),
                View {
                    stride,
                    ..shape.view()
                },
            )
        };
        let mut body = Vec::new();
        for input in &inner.inputs {
            let (storage, (dtype, part, slice)) = (self.fresh(input.part), slice(input.part));
            body.push(match function.values[input.whole as usize].origin {
                Origin::Argument(index) => Instruction::Load(Transfer {
                    is_slice: true,
                    ..whole(function.results.len() + index, storage)
                }),
                _ => {
                    let from = (self.piece(input.whole), slice);
                    Instruction::Step(Step::copy(dtype, (storage, part), from, site))
                }
            });
        }
        self.block(&inner.body, &mut body);
        self.position += 1;
        for output in &inner.outputs {
            let (storage, (dtype, part, slice)) = (self.piece(output.part), slice(output.part));
            let ports =
                (0..function.results.len()).filter(|&k| function.results[k] == output.whole);
            body.extend(ports.map(|port| {
                Instruction::Store(Transfer {
                    is_slice: true,
                    ..whole(port, storage)
                })
            }));
            if self.is_read[output.whole as usize] {
                let piece = self.fresh(output.whole);
                let sequence = &mut self.storage[piece as usize];
                (sequence.home, sequence.lifetime.0) = (Home::Sequence, entry);
                let copy = Step::copy(dtype, (piece, slice), (storage, part), site);
                body.push(Instruction::Step(copy));
            }
        }
        self.pass_on(inner, &states, entry, &mut body);
        self.position += 1;
        for (state, &piece) in inner.states.iter().zip(&states) {
            self.put(state.last, piece);
        }
        code.push(Instruction::Loop {
            count: inner.count,
            is_backward: inner.is_backward,
            running: inner.running.and_then(|id| self.pieces[id as usize]),
            body,
        });
        self.store(
            &Vec::from_iter(inner.states.iter().map(|state| state.last)),
            code,
        );
    }

    /// Ends an iteration: brings each state's next value into its piece, with a copy only where that cannot
    /// be made there.
    fn pass_on(&mut self, inner: &Loop, states: &[Id], entry: u32, body: &mut Vec<Instruction>) {
        let mut copies = Vec::new();
        for (state, &own) in inner.states.iter().zip(states) {
            let mut next = self.piece(state.next);
            let ((born, _), (_, free)) = (
                self.storage[next as usize].lifetime,
                self.storage[own as usize].lifetime,
            );
            let is_local =
                born > entry && self.storage[next as usize].home == self.storage[own as usize].home;
            if next == own {
                continue;
            } else if states.contains(&next) {
                // That state is about to change too.
                let spare = self.add(state.next);
                body.push(self.copy(spare, mem::replace(&mut next, spare), inner.site));
            } else if is_local && born > free {
                self.merged[next as usize] = own;
                self.keep(own, self.position);
                continue;
            }
            copies.push(self.copy(own, next, inner.site));
        }
        body.append(&mut copies);
    }
}
