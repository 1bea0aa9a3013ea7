//! Forward-mode differentiation: records each step of a traced function again, followed by its derivatives.
//!
//! A *tangent* is a value's derivative in one direction, which is by one element of the point. One that is known to be
//! zero is absent. `rules.rs` has the rule for each kind of step.

use rustc_hash::FxHashMap;

use super::loops::{self, Extent, ids_of};
use super::untyped::{Parts, Untyped};
use crate::base::call_site::{self, CallSite};
use crate::dense::apply;
use crate::ir::program::{Id, Loop, Node, Operand, Origin, Role, Shape, Step};
use crate::ir::{Elementary, Opcode, View};
use crate::runtime::trace;
use crate::{Device, DeviceMatrix, Error, Scalar};

#[derive(Clone)]
pub(super) enum Tangent<T: Scalar> {
    /// A one at this place among zeros, as the point itself has.
    Unit(u64),
    /// A matrix without gaps.
    Matrix(DeviceMatrix<T>),
    /// The value is a factorization, and this is the step that made it, with the tangent of what that factored.
    Factored(Step, DeviceMatrix<T>),
    /// What a rule gives for a step with several outputs: the index of each that has a tangent, and that.
    Outputs(Vec<(u16, DeviceMatrix<T>)>),
    /// The step at this place has no rule. That is an error only if a result depends on it.
    Missing(CallSite),
}

/// What gives the tangent of a step's first output in each direction, where the step reads one.
pub(super) type Rule<T> = fn(&Tangents<T>, &Step) -> Vec<Option<Tangent<T>>>;

pub(super) struct Tangents<T: Scalar> {
    pub device: Device,
    pub directions: usize,
    /// The 1×1 matrix that stands for the one of a [`Tangent::Unit`].
    pub one: DeviceMatrix<T>,
    rule: Rule<T>,
    /// The values that have other names now.
    names: FxHashMap<Id, Id>,
    known: FxHashMap<(Id, usize), Tangent<T>>,
}

fn shape_of(id: Id) -> Shape {
    trace::with(|trace| trace.function.shape(id))
}

/// A matrix within a traced value.
fn matrix<T: Scalar>(id: Id, view: View) -> DeviceMatrix<T> {
    DeviceMatrix::from_parts(trace::with(|trace| trace.handle(id)), view)
}

/// Fails the trace, since a result depends on the step at this place.
fn fail(site: CallSite) {
    let message = "`jacobian` has no rule for this step: it takes dense, real matrices in one precision, but not `rcond`, \
                   a solve by `Svd`, or a full Q or U";
    trace::fail(Error::invalid(message), site);
}

impl<T: Scalar> Tangents<T> {
    /// Begins with a `stand_in` for the point `at`.
    #[track_caller]
    pub fn new(device: &Device, (stand_in, at): (Id, Id), rule: Rule<T>) -> Self {
        let directions = shape_of(at).view().len();
        Self {
            device: device.clone(),
            directions,
            one: DeviceMatrix::identity(device, 1).into_inner(),
            rule,
            names: FxHashMap::from_iter([(stand_in, at)]),
            known: (0..directions)
                .map(|k| ((stand_in, k), Tangent::Unit(k as u64)))
                .collect(),
        }
    }

    pub fn name(&self, id: Id) -> Id {
        self.names.get(&id).copied().unwrap_or(id)
    }

    /// A whole value.
    pub fn value(&self, id: Id) -> Untyped {
        let id = self.name(id);
        Untyped::new(trace::with(|trace| trace.handle(id)), shape_of(id))
    }

    /// The matrix that is an operand of a step.
    pub fn primal(&self, operand: &Operand) -> DeviceMatrix<T> {
        matrix(self.name(operand.value), operand.view)
    }

    pub fn get(&self, id: Id, k: usize) -> Option<&Tangent<T>> {
        self.known.get(&(id, k))
    }

    #[track_caller]
    pub fn zeros(&self, view: View) -> DeviceMatrix<T> {
        DeviceMatrix::zeros(&self.device, view.rows as usize, view.cols as usize).into_inner()
    }

    /// The tangent of a matrix within a value, in direction `k`. It fails the trace if that has none.
    #[track_caller]
    pub fn within(&self, id: Id, view: View, k: usize) -> Option<DeviceMatrix<T>> {
        match self.get(id, k)? {
            Tangent::Matrix(whole) => Some(whole.with_view(View {
                address: whole.view.address + view.address,
                ..view
            })),
            Tangent::Unit(place) => {
                let ((rows, cols), size) = ((view.rows, view.cols), u64::from(view.element));
                let is_one = |i: usize, j: usize| {
                    view.block(i as u32, j as u32, 1, 1).address == place * size
                };
                let mut places =
                    (0..cols as usize).flat_map(|j| (0..rows as usize).map(move |i| (i, j)));
                places.find(|&(i, j)| is_one(i, j))?;
                Some(match view.len() {
                    1 => self.one.clone(),
                    _ => {
                        DeviceMatrix::from_fn(&self.device, rows as usize, cols as usize, |i, j| {
                            if is_one(i, j) { T::ONE } else { T::ZERO }
                        })
                        .into_inner()
                    }
                })
            }
            Tangent::Outputs(_) => unreachable!("each output gets its own"),
            Tangent::Factored(Step { site, .. }, _) | Tangent::Missing(site) => {
                fail(site);
                None
            }
        }
    }

    /// The tangent of a whole value, with zeros for one that is absent.
    #[track_caller]
    pub fn whole(&self, id: Id, k: usize) -> DeviceMatrix<T> {
        let view = shape_of(id).view();
        (self.within(id, view, k)).unwrap_or_else(|| self.zeros(view))
    }

    #[track_caller]
    pub fn block(&mut self, nodes: &[Node]) {
        for node in nodes {
            match node {
                Node::Step(step) => self.step(step),
                Node::Merge(_) => unreachable!("a trace has no statuses"),
                Node::Loop(inner) => self.repeat(inner),
            }
        }
    }

    #[track_caller]
    fn step(&mut self, step: &Step) {
        let mut renamed = step.clone();
        for operand in &mut renamed.operands {
            match &mut operand.role {
                Role::Read => operand.value = self.name(operand.value),
                Role::Update(before) => *before = self.name(*before),
                Role::Write => {}
            }
        }
        trace::with(|trace| trace.push(Node::Step(renamed), step.site));
        // Such a step changes no value.
        if step.opcode == Opcode::Nop {
            for (operand, k) in step
                .operands
                .iter()
                .flat_map(|x| (0..self.directions).map(move |k| (x, k)))
            {
                if let Role::Update(before) = operand.role
                    && let Some(tangent) = self.get(before, k).cloned()
                {
                    self.known.insert((operand.value, k), tangent);
                }
            }
            return;
        }
        let read = || (step.inputs()).flat_map(|id| (0..self.directions).map(move |k| (id, k)));
        let mut tangents = read().filter_map(|(id, k)| self.get(id, k)).peekable();
        let (Some(_), Some(&out)) = (tangents.peek(), step.operand(0)) else {
            return;
        };
        let missing = tangents.find(|tangent| matches!(tangent, Tangent::Missing(_)));
        let found = match missing.filter(|_| !step.is_comparison()) {
            Some(missing) => vec![Some(missing.clone()); self.directions],
            None => (self.rule)(self, step),
        };
        for (k, tangent) in found.into_iter().enumerate() {
            let written = match tangent {
                Some(Tangent::Matrix(tangent)) => Some(tangent),
                None => None,
                Some(Tangent::Outputs(tangents)) => {
                    for out in step.operands.iter().filter(|out| out.role != Role::Read) {
                        let own = tangents.iter().find(|(index, _)| *index == out.index);
                        let own = own.map(|(_, tangent)| Tangent::Matrix(tangent.clone().packed()));
                        self.known
                            .insert((out.value, k), own.unwrap_or(Tangent::Missing(step.site)));
                    }
                    continue;
                }
                Some(other) => {
                    (step.outputs()).for_each(|id| _ = self.known.insert((id, k), other.clone()));
                    continue;
                }
            };
            let whole = self.write(&out, written, k);
            (self.known).extend(whole.map(|whole| ((out.value, k), Tangent::Matrix(whole))));
        }
    }

    /// The tangent of a whole value, of which a step has `written` a part or all.
    #[track_caller]
    fn write(
        &self,
        out: &Operand,
        written: Option<DeviceMatrix<T>>,
        k: usize,
    ) -> Option<DeviceMatrix<T>> {
        let size = (out.view.rows as usize, out.view.cols as usize);
        let written = written.map(|tangent| match tangent.shape() == size {
            true => tangent,
            false => apply(&self.device, Elementary::Copy, &[tangent.into()], size).storage,
        });
        let shape = shape_of(out.value);
        let before = match out.role {
            Role::Update(before) if out.view.len() < shape.view().len() => before,
            _ => return written.map(DeviceMatrix::packed),
        };
        if written.is_none() && self.get(before, k).is_none() {
            return None;
        }
        let (written, site) = (
            written.unwrap_or_else(|| self.zeros(out.view)),
            call_site::current(),
        );
        let ids = ids_of(
            [self.whole(before, k).into(), written.into()]
                .into_iter()
                .collect(),
            site,
        );
        let id = trace::with(|trace| {
            let id = trace.function.add(shape, Origin::Computed);
            let from = (ids[1], trace.function.shape(ids[1]).view());
            let mut copy = Step::copy(shape.dtype, (id, out.view), from, site);
            copy.operands[0].role = Role::Update(ids[0]);
            trace.push(Node::Step(copy), site);
            id
        });
        Some(matrix(id, shape.view()))
    }

    /// Records a loop that also carries the tangents of its states, in each direction in which it reads any.
    #[track_caller]
    fn repeat(&mut self, inner: &Loop) {
        let mut read = Vec::new();
        inner.each_read(&mut |id| read.push(id));
        let is_active = |&k: &usize| read.iter().any(|&id| self.get(id, k).is_some());
        let active = Vec::from_iter((0..self.directions).filter(is_active));
        // Each value, and then the tangents of those that have the point's type.
        let members = |ids: Vec<Id>, wanted: &dyn Fn(usize, usize) -> bool| {
            let real = (0..ids.len()).filter(|&place| shape_of(ids[place]).dtype == T::DTYPE);
            let pairs = real.flat_map(|place| active.iter().map(move |&k| (place, k)));
            let tangents = pairs
                .filter(|&(place, k)| wanted(place, k))
                .map(|(place, k)| (place, Some(k)));
            Vec::from_iter((0..ids.len()).map(|place| (place, None)).chain(tangents))
        };
        let (states, inputs, outputs) = (&inner.states, &inner.inputs, &inner.outputs);
        let carried = members(
            states.iter().map(|state| state.current).collect(),
            &|_, _| true,
        );
        let sliced = members(inputs.iter().map(|x| x.whole).collect(), &|place, k| {
            self.get(inputs[place].whole, k).is_some()
        });
        let given = members(outputs.iter().map(|y| y.part).collect(), &|_, _| true);
        let first = self.gather(&carried, |place| {
            states[place].first.expect("a trace keeps it")
        });
        let wholes = self.gather(&sliced, |place| inputs[place].whole);
        let (last, stacks) =
            loops::run(Extent::of(inner), first, wholes, &mut |current, slices| {
                self.bind(&carried, |place| states[place].current, current);
                self.bind(&sliced, |place| inputs[place].part, slices);
                self.block(&inner.body);
                // A value of another type that depends on the point has no tangent to pass on.
                let ends = states
                    .iter()
                    .flat_map(|state| state.first.into_iter().chain([state.next]));
                let slices = inputs
                    .iter()
                    .map(|x| x.whole)
                    .chain(outputs.iter().map(|y| y.part));
                for id in ends.chain(slices) {
                    for tangent in active.iter().filter_map(|&k| self.get(id, k)) {
                        if let Tangent::Missing(site) = tangent {
                            fail(site);
                        }
                    }
                }
                (
                    self.gather(&carried, |place| states[place].next),
                    self.gather(&given, |place| outputs[place].part),
                )
            });
        self.bind(&carried, |place| states[place].last, last);
        self.bind(&given, |place| outputs[place].whole, stacks);
    }

    /// The matrices for some `members` of a loop. Each is the value with the `id` for its place, or a tangent of that.
    #[track_caller]
    fn gather(&self, members: &[(usize, Option<usize>)], id: impl Fn(usize) -> Id) -> Parts {
        let matrix = |&(place, direction): &(usize, Option<usize>)| match direction {
            None => self.value(id(place)),
            Some(k) => self.whole(id(place), k).into(),
        };
        members.iter().map(matrix).collect()
    }

    /// The reverse of [`gather`](Self::gather).
    #[track_caller]
    fn bind(&mut self, members: &[(usize, Option<usize>)], id: impl Fn(usize) -> Id, parts: Parts) {
        for (&(place, direction), part) in members.iter().zip(parts) {
            match direction {
                None => {
                    _ = (self.names).insert(
                        id(place),
                        ids_of([part].into_iter().collect(), call_site::current())[0],
                    )
                }
                Some(k) => {
                    _ = self
                        .known
                        .insert((id(place), k), Tangent::Matrix(part.typed()))
                }
            }
        }
    }
}
