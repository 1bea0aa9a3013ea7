//! Adds steps to a program, and runs the model as it goes.

use std::sync::Arc;

use fastrand::Rng;
use futures::channel::oneshot;

use super::model::Shape;
use super::program::{Action, Cause, Clock, Stage, Step, THREADS, Tag, Var};
use super::variables::{
    BatchVar, DirectVar, Factor, FunctionVar, MatrixVar, Pending, ScalarVar, SparseVar, StreamVar,
};
use crate::{ErrorKind, Stream};

#[derive(Default)]
pub struct Builder {
    pub rng: Rng,
    pub matrices: Vec<MatrixVar>,
    pub scalars: Vec<ScalarVar>,
    pub factors: Vec<Factor>,
    pub batches: Vec<BatchVar>,
    pub sparse: Vec<SparseVar>,
    pub directs: Vec<DirectVar>,
    pub functions: Vec<FunctionVar>,
    pub streams: Vec<StreamVar>,
    pub pending: Vec<Pending>,
    pub sizes: [usize; 3],
    /// Of every hundred steps that can be made to fail, how many are.
    pub faults: u8,
    pub blunders: bool,
    pub threads: usize,
    /// The thread of the step that is being made, and its stream.
    pub thread: usize,
    pub stream: Option<StreamVar>,
    /// Whether it runs on a stream that is dropped at once.
    pub has_own_stream: bool,
    pub steps: Vec<Step>,
    /// What each thread knows, and what it knew at each step.
    pub clocks: [Clock; THREADS],
    pub history: Vec<Clock>,
    /// The last step that used each variable.
    pub users: Vec<usize>,
    pub waits: Vec<oneshot::Receiver<()>>,
}

impl Builder {
    pub fn one_in(&mut self, n: u8) -> bool {
        self.rng.u8(..n) == 0
    }

    /// Whether to give this step bad input.
    pub fn errs(&mut self) -> bool {
        self.rng.u8(..100) < self.faults
    }

    pub fn size(&mut self) -> usize {
        self.sizes[self.rng.usize(..self.sizes.len())]
    }

    pub fn shape(&mut self) -> Shape {
        (self.size(), self.size())
    }

    pub fn small(&mut self) -> f64 {
        self.rng.i8(-3..=3).into()
    }

    /// Begins a step that reads `inputs`, perhaps on a stream. It makes at least one command of
    /// each input, and fails with `own` if none of them has failed. Gives its results' failures.
    pub fn begin(&mut self, inputs: &[&Tag], own: Option<ErrorKind>) -> Vec<Cause> {
        let stream = self.rng.choice(&self.streams).cloned();
        let causes = self.begin_off_stream(inputs, own);
        if let Some(stream) = stream.filter(|_| self.rng.bool()) {
            self.enter(
                stream,
                causes.iter().map(|cause| cause.kind).chain(own).collect(),
            );
        } else {
            self.has_own_stream = self.one_in(12);
        }
        causes
    }

    pub fn begin_off_stream(&mut self, inputs: &[&Tag], own: Option<ErrorKind>) -> Vec<Cause> {
        if self.one_in(4) {
            self.thread = self.rng.usize(..self.threads);
        }
        let mut causes = Vec::new();
        for input in inputs {
            self.touch(input);
            let new = Vec::from_iter(
                input
                    .causes
                    .iter()
                    .filter(|c| !causes.contains(*c))
                    .copied(),
            );
            causes.extend(new);
        }
        match causes.is_empty() {
            true => self.anew(own),
            false => causes,
        }
    }

    /// Failures that begin in this step.
    pub fn anew(&self, kinds: impl IntoIterator<Item = ErrorKind>) -> Vec<Cause> {
        let step = self.steps.len();
        kinds.into_iter().map(|kind| Cause { step, kind }).collect()
    }

    /// Makes the step wait for the last that used the variable.
    pub fn touch(&mut self, tag: &Tag) {
        let user = std::mem::replace(&mut self.users[tag.id], self.steps.len());
        let clock = &mut self.clocks[self.thread];
        if let Some(step) = self.steps.get_mut(user)
            && clock[step.thread] <= user
        {
            let (signal, wait) = oneshot::channel();
            step.signals.push(signal);
            self.waits.push(wait);
            *clock = std::array::from_fn(|thread| clock[thread].max(self.history[user][thread]));
        }
    }

    /// A variable that the step sets.
    pub fn declare<T, M>(&mut self, model: M, causes: Vec<Cause>) -> Var<T, M> {
        let id = self.users.len();
        self.users.push(self.steps.len());
        Var::new(Tag { id, causes }, model)
    }

    /// Ends a step that does not wait.
    pub fn end(&mut self, text: String, calls: impl FnOnce(&Stage) + Send + 'static) {
        let action = move |stage: &Stage| {
            calls(stage);
            None
        };
        self.end_with(text, Box::new(action));
    }

    pub fn end_with(&mut self, mut text: String, mut action: Action) {
        if let Some(stream) = self.stream.take() {
            text = format!("on {stream}: {text}");
            action = Box::new(move |stage| stream.get().run(|| action(stage)));
        } else if std::mem::take(&mut self.has_own_stream) {
            text = format!("on a stream of its own: {text}");
            action = Box::new(move |stage| Stream::new(&stage.home).run(|| action(stage)));
        }
        self.clocks[self.thread][self.thread] = self.steps.len() + 1;
        self.history.push(self.clocks[self.thread]);
        self.steps.push(Step {
            text,
            thread: self.thread,
            action,
            waits: std::mem::take(&mut self.waits),
            signals: Vec::new(),
        });
    }

    /// The kinds of those failures that can be the first. That is one, unless threads raced.
    pub fn first_kinds(&self, causes: &[Cause]) -> Arc<[ErrorKind]> {
        let is_before = |a: usize, b: usize| {
            a < b && (self.history.get(b)).is_none_or(|clock| clock[self.steps[a].thread] > a)
        };
        let is_first = |cause: &&Cause| !causes.iter().any(|c| is_before(c.step, cause.step));
        causes.iter().filter(is_first).map(|c| c.kind).collect()
    }

    /// Drops a variable now, or leaves that to the last step that used it.
    pub fn discard<T: Send + 'static, M: Send + Sync + 'static>(&mut self, var: Var<T, M>) {
        if self.rng.bool() {
            self.begin_off_stream(&[&var], None);
            self.end(format!("drop({var})"), move |_| drop(var.take()));
        }
    }

    /// The same, but it may be forgotten instead. It then `owns` so many bytes.
    pub fn abandon<T: Send + 'static, M: Send + Sync + 'static>(
        &mut self,
        var: Var<T, M>,
        owns: fn(&T) -> usize,
    ) {
        if !self.one_in(4) {
            return self.discard(var);
        }
        self.begin_off_stream(&[&var], None);
        self.end(format!("forget({var})"), move |stage| {
            let value = var.take().unwrap();
            let bytes = owns(&value);
            stage.forgotten.lock().push((Box::new(value), bytes));
        });
    }
}

/// Puts a variable that was written in the place of its earlier self.
pub fn replace<T, M>(pool: &mut [Var<T, M>], var: Var<T, M>) {
    if let Some(place) = pool.iter_mut().find(|old| old.id == var.id) {
        *place = var;
    }
}
