//! Calls a program again and again from the host, each time on the state that it last gave.

use std::marker::PhantomData;
use std::sync::Arc;

use super::arguments::{Arguments, Given, Givens, check};
use super::compile::Compilation;
use super::public::Program;
use super::untyped::{Parts, Untyped};
use super::values::{Owned, Values, parts_of, values_of};
use crate::{DeviceMatrix, Result, Scalar};

/// The arguments of the next call of a program that takes a state and some data, and gives the next state and an `R`.
pub(crate) struct Iteration<R> {
    program: Arc<Compilation>,
    state: Parts,
    data: Parts,
    results: PhantomData<fn() -> R>,
}

impl<R: Values> Iteration<R> {
    /// Takes the first matrix of the state, from which `first` makes the rest, and the data.
    #[track_caller]
    pub fn new<T: Scalar, S: Values, D, Mode>(
        program: &Program<(S, D), (S, R)>,
        arguments: impl Arguments<(DeviceMatrix<T>, D), Mode>,
        first: fn(DeviceMatrix<T>) -> S,
    ) -> Result<Self> {
        let (program, mut given) = (Arc::clone(&program.inner), Givens::new());
        arguments.give(&mut given);
        let (start, rest) = program
            .arguments
            .split_at(program.arguments.len() + 1 - given.len());
        let shapes = [&start[..1], rest].concat();
        check(&given, &shapes)?;
        let upload = |(given, shape): (Given<'_>, _)| given.into_device(&program.device, shape);
        let mut data: Parts = given.into_iter().zip(shapes).map(upload).collect();
        let state = parts_of(Owned(first(data.remove(0).typed())));
        Ok(Self {
            program,
            state,
            data,
            results: PhantomData,
        })
    }

    fn call(&mut self, is_batch: bool) -> impl Iterator<Item = Untyped> {
        let arguments = self
            .state
            .iter()
            .chain(&self.data)
            .cloned()
            .map(Given::Device);
        let mut results = self
            .program
            .call(arguments.collect(), is_batch)
            .0
            .into_iter();
        self.state = results.by_ref().take(self.state.len()).collect();
        results
    }

    pub fn step(&mut self) -> R {
        values_of(self.call(false).collect())
    }

    pub fn step_batch(&mut self) -> R::Batches {
        R::join_batches(&mut self.call(true))
    }
}
