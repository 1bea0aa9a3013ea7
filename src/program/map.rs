//! Applies a closure of scalars to each element of some matrices.
//!
//! The closure runs once, on scalars that stand for whole matrices. In a program, its operations become steps. Outside
//! one they are traced, and then make one [`Formula`].

use std::cell::Cell;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::compile::{Traced, trace};
use super::replay::Replay;
use super::untyped::{Parts, Untyped};
use crate::base::call_site;
use crate::base::scalar::Dtype;
use crate::dense::{BatchOperand, Operation, apply};
use crate::ir::program::{Function, Id, Lifetimes, Node, Origin};
use crate::ir::{Elementary, Formula, MOST_INPUTS, MOST_INSTRUCTIONS, MOST_SLOTS, Opcode, Place};
use crate::runtime::trace::is_running;
use crate::{Batch, DeviceMatrix, DeviceScalar, Error, Op, Operand, Scalar};

thread_local! {
    static IS_MAPPING: Cell<bool> = const { Cell::new(false) };
}

fn while_mapping<R>(run: impl FnOnce() -> R) -> R {
    struct End;

    impl Drop for End {
        fn drop(&mut self) {
            IS_MAPPING.set(false);
        }
    }

    let _end = (IS_MAPPING.set(true), End);
    run()
}

impl<T: Scalar> DeviceMatrix<T> {
    /// Starts applying `function` to each element.
    ///
    /// The closure is called once, on a scalar that stands for all elements. It may use the arithmetic, the functions
    /// and the comparisons of [`DeviceScalar`], [`select`](crate::Condition::select), and scalars that it captures.
    /// That is one operation, which shares its launch with others. Past 96 functions or 16 matrices and captured
    /// scalars, or with mixed precisions, a loop, or a selection by a condition that all elements share, each function
    /// is an operation of its own.
    ///
    /// # Errors
    ///
    /// The future fails if the closure awaits its argument, scales a matrix by it, maps again, or panics.
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Device, DeviceMatrix};
    ///
    /// # futures::executor::block_on(async {
    /// let residuals = DeviceMatrix::from_slice(&Device::cpu(), 3, 1, &[0.5_f64, -4.0, 8.0]);
    /// let weights = residuals.cwise_map(|r| r.abs().gt(2.0).select(2.0 / r.abs(), 1.0));
    /// assert_eq!(weights.to_host().await?.as_slice(), [1.0, 0.5, 0.25]);
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn cwise_map<S: Scalar>(
        &self,
        function: impl FnOnce(DeviceScalar<T>) -> DeviceScalar<S>,
    ) -> Op<DeviceMatrix<S>> {
        map(self.clone(), [], |x, []| function(x))
    }

    /// As [`cwise_map`](Self::cwise_map), with the elements in the same place of some `others`.
    ///
    /// A matrix of one row or one column, this one too, is repeated to the shape of the rest.
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Device, DeviceMatrix};
    ///
    /// # futures::executor::block_on(async {
    /// let points = DeviceMatrix::from_rows(&Device::cpu(), &[[1.0_f64, 3.0], [2.0, 6.0]]);
    /// let relative = points.cwise_zip([points.col(0)], |x, [origin]| x - origin);
    /// assert_eq!(relative.to_host().await?.as_slice(), [0.0, 0.0, 2.0, 4.0]);
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn cwise_zip<S: Scalar, const N: usize>(
        &self,
        others: [impl Operand<T>; N],
        function: impl FnOnce(DeviceScalar<T>, [DeviceScalar<T>; N]) -> DeviceScalar<S>,
    ) -> Op<DeviceMatrix<S>> {
        let _site = call_site::hold();
        map(self.clone(), others.map(Into::into), function)
    }
}

impl<T: Scalar> Batch<T> {
    /// As [`DeviceMatrix::cwise_map`], for each item.
    #[track_caller]
    pub fn cwise_map<S: Scalar>(
        &self,
        function: impl FnOnce(DeviceScalar<T>) -> DeviceScalar<S>,
    ) -> Op<Batch<S>> {
        self.0.cwise_map(function).wrap(Batch)
    }

    /// As [`DeviceMatrix::cwise_zip`], for each item. A batch of 1×1 items gives each item a scalar of its own.
    #[track_caller]
    pub fn cwise_zip<S: Scalar, const N: usize>(
        &self,
        others: [impl BatchOperand<T>; N],
        function: impl FnOnce(DeviceScalar<T>, [DeviceScalar<T>; N]) -> DeviceScalar<S>,
    ) -> Op<Batch<S>> {
        let _site = call_site::hold();
        map(
            self.0.clone(),
            others.map(|other| other.into_items()),
            function,
        )
        .wrap(Batch)
    }
}

#[track_caller]
fn map<T: Scalar, S: Scalar, const N: usize>(
    first: DeviceMatrix<T>,
    others: [DeviceMatrix<T>; N],
    function: impl FnOnce(DeviceScalar<T>, [DeviceScalar<T>; N]) -> DeviceScalar<S>,
) -> Op<DeviceMatrix<S>> {
    let (_site, device) = (call_site::hold(), first.device().clone());
    let given = Vec::from_iter([first].into_iter().chain(others));
    let (mut operation, mut shape) = (Operation::new::<T>(&device, Opcode::Nop), (1, 1));
    (given.iter().zip(1..))
        .for_each(|(matrix, index)| operation.broadcast(index, matrix, &mut shape));
    if IS_MAPPING.get() {
        let message = "`cwise_map` cannot be used in the closure of another; use `cwise_zip` of a row and a column";
        operation.refuse(Error::invalid(message));
    }
    if operation.is_refused() || shape.0 * shape.1 == 0 {
        return operation.produce(shape);
    }
    let evaluate = |matrices: &mut dyn Iterator<Item = DeviceMatrix<T>>| {
        let mut next = || DeviceScalar::of(matrices.next().expect("there is one for each"));
        let result = while_mapping(|| function(next(), std::array::from_fn(|_| next())));
        match result.storage.shape() == shape {
            true => result.storage,
            false => apply(&device, Elementary::Copy, &[result.operand()], shape).storage,
        }
    };
    if is_running() {
        return evaluate(&mut given.iter().cloned()).into_op();
    }
    let declared = given.iter().map(|matrix| (T::DTYPE, matrix.shape()));
    let traced = trace(&device, declared.collect(), |arguments| {
        Parts::from_iter([evaluate(&mut arguments.into_iter().map(Untyped::typed)).into()])
    });
    let Traced { function, captured } = match traced {
        Ok(traced) => traced,
        Err(error) => return operation.check(Err(error)).produce(shape),
    };
    let Some((dtype, formula, inputs)) = formula_of(&function) else {
        let (items, replay) = (operation.items().cloned(), Replay::new(&function, captured));
        if items.as_ref().is_some_and(|items| items.count == 0) {
            return operation.produce(shape);
        }
        let (mut results, waiter) = replay.run(
            &device,
            given.iter().cloned().map(Into::into).collect(),
            items,
        );
        return Op::new(results.remove(0).typed(), waiter);
    };
    operation.recast(Opcode::Formula, dtype);
    for (id, index) in inputs.into_iter().zip(1..).skip(given.len()) {
        let Origin::Captured(place) = function.values[id as usize].origin else {
            unreachable!("the arguments come first")
        };
        let handle = captured[place].as_ref().expect("the formula reads it");
        operation.read(index, handle, &function.shape(id).view());
    }
    operation.constant(0, (formula.instructions.len() as f64, 0.0));
    operation.carry(Arc::new(formula));
    operation.produce(shape)
}

/// Gives the type of a function's arithmetic, its formula, and the values that are the inputs of that; unless it has
/// other steps, or too many.
fn formula_of(function: &Function) -> Option<(Dtype, Formula, Vec<Id>)> {
    let (mut formula, mut inputs) = (Formula::default(), function.arguments.clone());
    let mut places = FxHashMap::from_iter(
        inputs
            .iter()
            .enumerate()
            .map(|(k, &id)| (id, Place::Input.at(k))),
    );
    let (result, ends) = (function.results[0], Lifetimes::of(function, true).ends());
    let (mut free, mut dtypes) = (Vec::new(), vec![function.shape(result).dtype]);
    let mut place = |id: Id, places: &mut FxHashMap<Id, u32>| {
        *(places.entry(id)).or_insert_with(|| {
            inputs.push(id);
            Place::Input.at(inputs.len() - 1)
        })
    };
    formula.constants.push(0.0.into());
    for (node, ending) in function.body.iter().zip(&ends[1..]) {
        let Node::Step(step) = node else { return None };
        let (elementary, sources) = step.as_elementary()?;
        // A formula has the failures of all its inputs.
        if step.call().chooses() {
            return None;
        }
        let mut operands = [Place::Constant.at(0); 3];
        for (source, operand) in sources
            .into_iter()
            .zip(&mut operands)
            .take(elementary.arity())
        {
            *operand = match source {
                Ok(read) if function.is_whole(&read) => place(read.value, &mut places),
                Ok(_) => return None,
                Err(number) => {
                    formula.constants.push(number);
                    Place::Constant.at(formula.constants.len() - 1)
                }
            };
        }
        let ended = ending
            .iter()
            .filter_map(|id| places.get(id))
            .map(|&operand| Place::of(operand));
        free.extend(
            ended
                .filter(|(place, _)| *place == Place::Slot)
                .map(|(_, slot)| slot),
        );
        let slot = free.pop().unwrap_or(formula.slots as usize);
        formula.push(elementary, !step.dtype.is_complex(), slot as u32, operands);
        places.insert(step.outputs().next()?, Place::Slot.at(slot));
        dtypes.push(step.dtype);
    }
    if function.body.is_empty() {
        formula.push(Elementary::Copy, false, 0, [place(result, &mut places); 3]);
    }
    formula.inputs = inputs.iter().map(|&id| function.shape(id).dtype).collect();
    dtypes.extend(&formula.inputs);
    let dtype = *dtypes
        .iter()
        .find(|dtype| dtype.is_complex())
        .unwrap_or(&dtypes[0]);
    let is_scalar = |&id: &Id| function.shape(id).view().len() == 1;
    let fits = formula.instructions.len() <= MOST_INSTRUCTIONS
        && inputs.len() <= MOST_INPUTS
        && formula.slots as usize <= MOST_SLOTS
        && inputs[function.arguments.len()..].iter().all(is_scalar)
        && dtypes.iter().all(|other| other.real() == dtype.real());
    fits.then_some((dtype, formula, inputs))
}
