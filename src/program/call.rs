//! Starts a call whose results stay on the device: fused, replayed or refused.

use std::sync::Arc;

use super::arguments::{Given, Givens, check};
use super::compile::Compilation;
use super::untyped::{Parts, Untyped};
use crate::base::call_site;
use crate::dense::{Items, Operation};
use crate::ir::Opcode;
use crate::runtime::{self, Waiter};
use crate::{Error, Result};

impl Compilation {
    /// Starts a call whose results stay on the device.
    #[inline]
    #[track_caller]
    pub(super) fn call(&self, mut given: Givens<'_>, is_batch: bool) -> (Parts, Waiter) {
        let mut checked = check(&given, &self.arguments);
        if is_batch {
            checked = checked.and_then(|()| check_batches(&given));
        }
        match (&self.fused, checked) {
            (_, Err(error)) => self.refuse(&given, is_batch, error),
            (Some(fused), _) if !runtime::trace::is_running() => {
                fused.call(&self.device, &mut given)
            }
            _ => self.replay(given, is_batch),
        }
    }

    #[track_caller]
    fn replay(&self, given: Givens<'_>, is_batch: bool) -> (Parts, Waiter) {
        let _site = call_site::hold();
        let (mut operation, items) = self.depend_on(&given, is_batch);
        let count = items.as_ref().map_or(1, |items| items.count);
        let checked = self.replay.check(count);
        if count == 0 || checked.is_err() || operation.is_refused() {
            return self.nothing(operation.check(checked), items);
        }
        drop(operation);
        let upload = |(given, &shape): (Given<'_>, _)| given.into_device(&self.device, shape);
        let arguments = given.into_iter().zip(&self.arguments).map(upload);
        self.replay.run(&self.device, arguments.collect(), items)
    }

    /// Begins an operation that does nothing with the arguments on the device. Gives the items of its results.
    #[track_caller]
    fn depend_on(
        &self,
        given: &[Given<'_>],
        is_batch: bool,
    ) -> (Operation<'_>, Option<Arc<Items>>) {
        let mut operation = Operation::new::<f64>(&self.device, Opcode::Nop);
        for (given, index) in given.iter().zip(self.results.len()..) {
            if let Given::Device(argument) = given {
                operation.input(index, &argument.matrix);
            }
        }
        let items = is_batch.then(|| {
            operation
                .items()
                .cloned()
                .unwrap_or_else(|| Items::sound(1))
        });
        (operation, items)
    }

    /// Submits such an operation, with results that have no contents.
    fn nothing(&self, operation: &mut Operation<'_>, items: Option<Arc<Items>>) -> (Parts, Waiter) {
        let mut results = Parts::new();
        for (index, &shape) in self.results.iter().enumerate() {
            let mut result = Untyped::create(operation, index, shape);
            result.matrix.items.clone_from(&items);
            results.push(result);
        }
        (results, operation.submit())
    }

    #[cold]
    #[track_caller]
    fn refuse(&self, given: &[Given<'_>], is_batch: bool, error: Error) -> (Parts, Waiter) {
        runtime::trace::fail(error.clone(), call_site::current());
        let (mut operation, items) = self.depend_on(given, is_batch);
        self.nothing(operation.check(Err(error)), items)
    }
}

fn check_batches(given: &[Given<'_>]) -> Result<()> {
    let is_batch = |given: &Given<'_>| matches!(given, Given::Device(argument) if argument.matrix.items.is_some());
    let message = match () {
        () if runtime::trace::is_running() => {
            "`call_batch` cannot be used in the closure of a program; use `call`"
        }
        () if !given.iter().any(is_batch) => {
            "`call_batch` needs a `Batch` among its arguments; use `call`"
        }
        () => return Ok(()),
    };
    Err(Error::invalid(message))
}
