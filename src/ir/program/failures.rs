//! Makes the flow of failures a part of a function.
//!
//! Each value gets a status: the first failure among the steps that it depends on. So a call fails
//! exactly if one of its results would have failed outside a program, and for the same cause.

use std::mem;

use super::function::{Function, Id, Loop, Merge, Node, Operand, Origin, Role, Shape, State, Step};
use crate::base::call_site;
use crate::ir::{Combine, Elementary, Opcode};

/// How many merges back a status is searched for one that it already covers.
const SEARCH: usize = 4;

impl Function {
    /// Adds the statuses, some of which may be dead.
    pub fn track_failures(&mut self) {
        let (nodes, count) = (mem::take(&mut self.body), self.values.len());
        let mut tracker = Tracker {
            function: self,
            statuses: vec![None; count],
            lenient: vec![None; count],
            parents: Vec::new(),
            tested: vec![None; count],
        };
        let mut body = tracker.block(nodes);
        let results = tracker.function.results.iter();
        let results = results.filter_map(|&id| tracker.statuses[id as usize]);
        self.status = tracker.first_of(results.collect(), &mut body);
        self.body = body;
    }
}

/// A status as a step's input.
fn status_at(index: u16, value: Id) -> Operand {
    let (view, role) = (Shape::STATUS.view(), Role::Read);
    Operand {
        index,
        value,
        view,
        role,
    }
}

struct Tracker<'a> {
    function: &'a mut Function,
    /// Each value's status, unless it cannot fail.
    statuses: Vec<Option<Id>>,
    /// For LU factors, the status that a step gets which takes those of a singular matrix.
    lenient: Vec<Option<Id>>,
    /// For each status, those whose every failure it has.
    parents: Vec<[Option<Id>; 2]>,
    /// For the truth that a status is zero, that status.
    tested: Vec<Option<Id>>,
}

impl Tracker<'_> {
    fn new_status(&mut self) -> Id {
        let id = self.function.add(Shape::STATUS, Origin::Status);
        self.parents.resize(id as usize + 1, [None; 2]);
        id
    }

    fn merge(&mut self, merge: impl FnOnce(Id) -> Merge, body: &mut Vec<Node>) -> Id {
        let merge = merge(self.new_status());
        self.parents[merge.to as usize] =
            [merge.earlier, merge.later.filter(|_| !merge.is_lenient)];
        body.push(Node::Merge(merge));
        merge.to
    }

    fn covers(&self, status: Id, other: Id, depth: usize) -> bool {
        let mut parents = self.parents[status as usize].into_iter().flatten();
        status == other || (depth > 0 && parents.any(|id| self.covers(id, other, depth - 1)))
    }

    /// The status that has the first failure of all those given.
    fn first_of(&mut self, mut statuses: Vec<Id>, body: &mut Vec<Node>) -> Option<Id> {
        statuses.sort_unstable();
        statuses.into_iter().reduce(|earlier, later| match () {
            () if self.covers(later, earlier, SEARCH) => later,
            () if self.covers(earlier, later, SEARCH) => earlier,
            () => self.merge(|to| Merge::new(to, Some(earlier), Some(later)), body),
        })
    }

    fn block(&mut self, nodes: Vec<Node>) -> Vec<Node> {
        let mut body = Vec::with_capacity(nodes.len());
        for node in nodes {
            match node {
                Node::Step(step) => self.step(step, &mut body),
                Node::Merge(_) => unreachable!("failures are tracked once"),
                Node::Loop(inner) => self.repeat(inner, &mut body),
            }
        }
        body
    }

    fn step(&mut self, mut step: Step, body: &mut Vec<Node>) {
        match step.opcode {
            Opcode::Apply(Elementary::Succeeded) => return self.test(step, body),
            Opcode::Apply(Elementary::Select) if step.call().chooses() && step.batch.is_none() => {
                return self.select(step, body);
            }
            _ => {}
        }
        let is_lenient = step.call().is_lenient();
        let of = |id: Id| {
            let lenient = self.lenient[id as usize].filter(|_| is_lenient);
            lenient.or(self.statuses[id as usize])
        };
        let earlier = self.first_of(step.inputs().filter_map(of).collect(), body);
        let outputs = Vec::from_iter(step.outputs());
        let (opcode, site) = (step.opcode, step.site);
        step.status = (opcode.can_fail() && step.batch.is_none()).then(|| self.new_status());
        let own = step.status.or_else(|| self.split_check(&mut step, body));
        body.push(Node::Step(step));
        let mut with_own = |is_lenient| {
            let merge = |to| Merge {
                site: call_site::number(site),
                is_lenient,
                ..Merge::new(to, earlier, own)
            };
            own.map(|_| self.merge(merge, body))
        };
        let status = with_own(false).or(earlier);
        let lenient = (opcode == Opcode::Lu).then(|| with_own(true)).flatten();
        for id in outputs {
            (self.statuses[id as usize], self.lenient[id as usize]) = (status, lenient);
        }
    }

    /// Has a step that asks whether a matrix has failed read its status. The answer cannot fail.
    fn test(&mut self, mut step: Step, body: &mut Vec<Node>) {
        let (out, matrix) = (step.output(), step.inputs().next());
        let status = matrix.and_then(|id| self.statuses[id as usize]);
        self.tested[out.value as usize] = status;
        step.operands = [out]
            .into_iter()
            .chain(status.map(|id| status_at(1, id)))
            .collect();
        body.push(Node::Step(step));
    }

    /// Gives a selection the status of its condition, and that of the side that it takes.
    fn select(&mut self, step: Step, body: &mut Vec<Node>) {
        let [condition, then, otherwise] =
            [1, 2, 3].map(|index| self.statuses[step.operand(index)?.value as usize]);
        // A side that is taken only if it has succeeded brings no failure.
        let tested = step
            .operand(1)
            .and_then(|truth| self.tested[truth.value as usize]);
        let then = then.filter(|&then| tested != Some(then));
        let mut chosen = then;
        if then != otherwise {
            let to = *chosen.insert(self.new_status());
            let sides =
                [(2, then), (3, otherwise)].map(|(index, id)| id.map(|id| status_at(index, id)));
            let out = Operand {
                role: Role::Write,
                ..status_at(0, to)
            };
            body.push(Node::Step(Step {
                dtype: Shape::STATUS.dtype,
                constants: Default::default(),
                operands: [Some(out), step.operand(1).copied()]
                    .into_iter()
                    .chain(sides)
                    .flatten()
                    .collect(),
                ..step.clone()
            }));
        }
        let status = self.first_of(condition.into_iter().chain(chosen).collect(), body);
        self.statuses[step.output().value as usize] = status;
        body.push(Node::Step(step));
    }

    /// Makes a copy that fails with a given status a plain copy, and gives that status.
    fn split_check(&mut self, step: &mut Step, body: &mut Vec<Node>) -> Option<Id> {
        let is_check = step.opcode == Opcode::Combine(Combine::Checked);
        let given = *step.operand(2).filter(|_| is_check)?;
        step.operands.retain(|operand| operand.index != 2);
        (step.opcode, step.constants[0]) = (Opcode::Combine(Combine::Sum), 1.0.into());
        let own = self.new_status();
        let (to, from) = ((own, Shape::STATUS.view()), (given.value, given.view));
        body.push(Node::Step(Step {
            opcode: Opcode::Combine(Combine::FirstFailure),
            constants: Default::default(),
            ..Step::copy(Shape::STATUS.dtype, to, from, step.site)
        }));
        Some(own)
    }

    /// Gives a loop a further state for the status of each of its states and outputs.
    fn repeat(&mut self, mut inner: Loop, body: &mut Vec<Node>) {
        if !self.may_fail(&inner) {
            return body.push(Node::Loop(inner));
        }
        for input in &inner.inputs {
            self.statuses[input.part as usize] = self.statuses[input.whole as usize];
        }
        if let Some(inner) = self.without_statuses(&inner) {
            return body.push(Node::Loop(inner));
        }
        let none = self.merge(|to| Merge::new(to, None, None), body);
        for state in &inner.states {
            self.statuses[state.current as usize] = Some(self.new_status());
        }
        inner.body = self.block(mem::take(&mut inner.body));
        let mut added = Vec::new();
        for state in &inner.states {
            let of = |id: Id| self.statuses[id as usize].unwrap_or(none);
            let (first, current, next) = (state.first.map(of), of(state.current), of(state.next));
            added.push((state.last, first, current, next));
        }
        for output in &inner.outputs {
            if let Some(status) = self.statuses[output.part as usize] {
                let current = self.new_status();
                let merge = |to| Merge::new(to, Some(current), Some(status));
                let next = self.merge(merge, &mut inner.body);
                added.push((output.whole, Some(none), current, next));
            }
        }
        for (value, first, current, next) in added {
            let last = self.new_status();
            self.statuses[value as usize] = Some(last);
            inner.states.push(State {
                first,
                current,
                next,
                last,
            });
        }
        body.push(Node::Loop(inner));
    }

    /// The loop with its failures tracked, if it is an innermost one that recovers from them all.
    fn without_statuses(&mut self, inner: &Loop) -> Option<Loop> {
        if inner.body.iter().any(|node| matches!(node, Node::Loop(_))) {
            return None;
        }
        (inner.states.iter()).for_each(|state| self.statuses[state.current as usize] = None);
        let body = self.block(inner.body.clone());
        let mut ends = (inner.states.iter())
            .flat_map(|state| state.first.into_iter().chain([state.next]))
            .chain(inner.outputs.iter().map(|output| output.part));
        (ends.all(|id| self.statuses[id as usize].is_none())).then(|| Loop {
            body,
            ..inner.clone()
        })
    }

    /// Whether anything that a loop does or reads can fail.
    fn may_fail(&self, inner: &Loop) -> bool {
        let has_status = |id: Id| self.statuses[id as usize].is_some();
        let firsts = inner.states.iter().filter_map(|state| state.first);
        let mut ends = firsts
            .chain(inner.states.iter().map(|state| state.next))
            .chain(inner.inputs.iter().map(|input| input.whole))
            .chain(inner.outputs.iter().map(|output| output.part));
        ends.any(has_status)
            || inner.body.iter().any(|node| match node {
                Node::Step(step) => {
                    step.opcode.can_fail()
                        || step.opcode == Opcode::Combine(Combine::Checked)
                        || step.inputs().any(has_status)
                }
                Node::Merge(_) => true,
                Node::Loop(nested) => self.may_fail(nested),
            })
    }
}
