//! Branches for each item of a batch, by which a failed item can recover.

use std::sync::Arc;

use super::device_batch::Batch;
use super::each::scalars;
use super::operators::BatchOperand;
use crate::base::call_site;
use crate::dense::matrix::device_matrix::{Items, Statuses};
use crate::dense::matrix::integers::Word;
use crate::dense::matrix::operation::Operation;
use crate::dense::matrix::statuses::each;
use crate::dense::ops::apply::{apply, select};
use crate::dense::ops::term::Weight;
use crate::ir::{Elementary, Opcode, View};
use crate::{DeviceMatrix, Op, Scalar};

/// The same items, as if none had failed.
fn unchecked<T: Scalar>(matrix: &DeviceMatrix<T>) -> DeviceMatrix<T> {
    let mut matrix = matrix.clone();
    matrix.items = (matrix.items).map(|items| Items::sound(items.count));
    matrix
}

/// The statuses as a batch of 1×1 items, or zero if no item can have failed.
fn statuses_of<T: Scalar>(matrix: &DeviceMatrix<T>) -> Weight<Word> {
    let statuses = (matrix.items.as_ref()).and_then(|items| items.statuses.as_ref());
    statuses.map_or(Weight::host(0.0), |statuses| {
        let mut each = DeviceMatrix::from_parts(statuses.handle.clone(), each(statuses));
        each.items = Some(Items::sound(matrix.count()));
        each.into()
    })
}

impl<T: Scalar> Batch<T> {
    /// Starts making a 1×1 item for each of these: zero if that has failed, and one if not.
    ///
    /// [`select`](Self::select) has an example.
    #[track_caller]
    pub fn succeeded(&self) -> Op<Batch<T::Real>> {
        let (_site, statuses) = (call_site::hold(), statuses_of(&self.0));
        let inputs = |operation: &mut Operation<'_>| _ = operation.input(1, &unchecked(&self.0));
        let mut truths = DeviceMatrix::<T::Real>::trivial(self.device(), false, (1, 1), inputs);
        match statuses.device {
            Some(_) => {
                truths += apply(self.device(), Elementary::Succeeded, &[statuses], (1, 1))
                    .storage
                    .cast::<T::Real>()
            }
            None => truths.add_scalar(T::Real::ONE),
        }
        truths.wrap(Batch)
    }
}

impl<T: Scalar<Real = T>> Batch<T> {
    /// Starts choosing each item of `then` where this batch's 1×1 item is above zero, and of `otherwise` where it is
    /// not. A failed item on the side that is not chosen has no effect.
    ///
    /// Such truths come from [`succeeded`](Self::succeeded), from a program's [`Condition`](crate::Condition), or from
    /// [`cwise_map`](Self::cwise_map) with [`to_scalar`](crate::Condition::to_scalar).
    ///
    /// # Errors
    ///
    /// The future fails if the sides differ in shape, or if either has failed as a whole.
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Batch, BatchLlt, BatchLu, Device, Side};
    ///
    /// # futures::executor::block_on(async {
    /// let a = Batch::from_slice(&Device::cpu(), 2, 1, 1, &[4.0_f64, -2.0]);
    /// let quick = BatchLlt::compute(&a, Side::Lower).inverse();
    /// let inverses = quick.succeeded().select(&quick, BatchLu::compute(&a).inverse());
    /// assert_eq!(inverses.to_host().await?.get(1)?, [-0.5]);
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn select<S: Scalar>(
        &self,
        then: impl BatchOperand<S>,
        otherwise: impl BatchOperand<S>,
    ) -> Op<Batch<S>> {
        let (_site, mut condition) = (call_site::hold(), scalars(self.0.clone()));
        let sides = [then.into_items(), otherwise.into_items()];
        if self.len() == 1 {
            // A selection of one whole matrix would pass over a side that has failed as a whole.
            let inputs = |operation: &mut Operation<'_>| {
                _ = operation
                    .input(1, &unchecked(&sides[0]))
                    .input(2, &unchecked(&sides[1]))
            };
            condition += DeviceMatrix::<T>::trivial(self.device(), false, (1, 1), inputs);
        }
        let mut checks = condition.start(Opcode::Nop);
        checks
            .input(1, &condition)
            .input(2, &unchecked(&sides[0]))
            .input(3, &unchecked(&sides[1]));
        checks.same_shapes("`select`", sides[0].shape(), sides[1].shape());
        if checks.is_refused() {
            return checks.produce(sides[0].shape()).wrap(Batch);
        }
        let mut chosen = select(
            &condition,
            sides.each_ref().map(|side| unchecked(side).into()),
        )
        .into_op();
        let statuses = sides.each_ref().map(statuses_of);
        if statuses.iter().any(|statuses| statuses.device.is_some()) {
            let (count, codes) = (
                self.0.count(),
                select(&unchecked(&condition), statuses).storage,
            );
            let (handle, view) = (codes.handle, View::packed::<u32>(count, 1));
            let statuses = Some(Statuses { handle, view });
            checks.for_each(Some(&Arc::new(Items { count, statuses })));
            chosen = chosen.wrap(|mut chosen| {
                chosen.items = checks.items().cloned();
                chosen
            });
        }
        chosen.wrap(Batch)
    }
}
