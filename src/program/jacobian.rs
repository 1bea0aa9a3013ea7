//! The derivatives of a closure.

use super::compile::{Traced, trace as trace_function};
use super::loops::{ids_of, new_values};
use super::replay::Replay;
use super::rules::differentiate;
use super::tangents::Tangents;
use super::untyped::{Parts, Untyped};
use super::values::{IntoValues, Values, parts_of, values_of};
use crate::base::call_site;
use crate::ir::View;
use crate::ir::program::Shape;
use crate::runtime::trace::{self, Trace};
use crate::{DeviceMatrix, Error, Operand, Scalar};

/// Starts computing what `function` gives `at` a point, and its derivatives there.
///
/// The Jacobian has a row for each element of the value and a column for each element of the point, both counted column
/// after column. The value may be a matrix, a scalar, or a tuple or an array of those, whose rows then follow each
/// other. What the closure captures is a constant, even if that is the point itself.
///
/// The closure is traced once, and differentiated in forward mode. So the derivatives are exact up to rounding, and
/// their cost grows with the elements of the point. In a [`Program`](crate::Program) they become steps of that. Outside
/// one, each step is an operation of its own. [The manual](crate::manual::p07_nonlinear#derivatives) lists the steps
/// that have a rule.
///
/// # Errors
///
/// The results fail, and so does a program's compilation, if the value depends on the point through a step that has no
/// rule.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix};
///
/// # futures::executor::block_on(async {
/// let at = DeviceMatrix::from_slice(&Device::cpu(), 2, 1, &[3.0_f64, 4.0]);
/// let (length, gradient) = linflow::jacobian(&at, |x| x.squared_norm());
/// assert_eq!(length.await?, 25.0);
/// assert_eq!(gradient.to_host().await?.as_slice(), [6.0, 8.0]);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[track_caller]
pub fn jacobian<T: Scalar<Real = T>, O: IntoValues>(
    at: impl Operand<T>,
    function: impl FnOnce(DeviceMatrix<T>) -> O,
) -> (O::Values, DeviceMatrix<T>) {
    let (_site, at) = (call_site::hold(), at.into());
    let record = |at: Untyped| record(at.typed::<T>(), |x| parts_of(function(x)));
    if trace::is_running() {
        return values_of(record(at.into()));
    }
    let (device, mut shapes) = (at.device(), Vec::new());
    let traced = trace_function(device, vec![(T::DTYPE, at.shape())], |mut arguments| {
        let results = record(arguments.remove(0));
        shapes.extend(results.iter().map(Untyped::shape));
        results
    });
    values_of(match traced {
        Ok(Traced { function, captured }) => {
            let arguments = Parts::from_iter([at.clone().into()]);
            Replay::new(&function, captured)
                .run(device, arguments, None)
                .0
        }
        Err(error) => {
            let mut types = Vec::new();
            <(O::Values, DeviceMatrix<T>)>::list_types(&mut types);
            let failed = |(index, (dtype, _)): (usize, _)| {
                let (rows, cols) = shapes
                    .get(index)
                    .map_or((1, 1), |shape: &Shape| (shape.rows, shape.cols));
                Untyped::failed(device, Shape { dtype, rows, cols }, error.clone())
            };
            types.into_iter().enumerate().map(failed).collect()
        }
    })
}

/// Adds a function and its derivatives to the trace. Gives its results, and then the Jacobian.
#[track_caller]
fn record<T: Scalar<Real = T>>(
    at: DeviceMatrix<T>,
    function: impl FnOnce(DeviceMatrix<T>) -> Parts,
) -> Parts {
    let (device, site, at) = (at.device().clone(), call_site::current(), Untyped::from(at));
    let (shape, at) = (at.shape(), ids_of(Parts::from_iter([at]), site)[0]);
    trace::with(Trace::open_loop);
    let (stand_in, mut argument) = new_values([shape]);
    let results = ids_of(function(argument.remove(0).typed()), site);
    let steps = trace::with(Trace::take_steps);

    let mut tangents = Tangents::new(&device, (stand_in[0], at), differentiate);
    tangents.block(&steps);
    let mut values = Parts::from_iter(results.iter().map(|&id| tangents.value(id)));
    if values.iter().any(|value| value.dtype != T::DTYPE) {
        let message = "the value in `jacobian` must have the element type of the point";
        trace::fail(Error::invalid(message), site);
        values.push(DeviceMatrix::<T>::zeros(&device, 1, 1).into_inner().into());
        return values;
    }
    let rows = values.iter().map(|value| value.matrix.view.len()).sum();
    let column = |k: usize| {
        let mut parts = Vec::from_iter(results.iter().map(|&id| {
            let tangent = tangents.whole(id, k).packed();
            let (address, len) = (tangent.view.address, tangent.view.len() as u32);
            tangent.with_view(View {
                address,
                ..View::packed::<T>(len, 1)
            })
        }));
        match parts.len() {
            0 => DeviceMatrix::zeros(&device, 0, 1).into_inner(),
            1 => parts.remove(0),
            _ => DeviceMatrix::vstack(&device, parts).into_inner(),
        }
    };
    let jacobian = match tangents.directions {
        0 => DeviceMatrix::<T>::zeros(&device, rows, 0),
        directions => DeviceMatrix::hstack(&device, (0..directions).map(column)),
    };
    values.push(jacobian.into_inner().into());
    values
}
