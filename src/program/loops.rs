//! Loops that stay loops in a program.

use super::untyped::{Parts, Untyped};
use super::values::{IntoValues, Owned, Values, parts_of, values_of};
use crate::base::call_site::{self, CallSite};
use crate::ir::program::{Id, Loop, Origin, Shape, Slice, State};
use crate::runtime::trace::{self, Trace};
use crate::{Condition, Error, ErrorKind, Scalar};

/// Applies `body` so many times, each time to what it last gave.
///
/// In a [`Program`](crate::Program), `body` is traced once and the loop stays a loop, so its length adds nothing
/// to the time to compile. The values must then keep their shapes. Elsewhere this is a plain loop.
///
/// # Examples
///
/// ```
/// use linflow::{Arg, Device, Program};
///
/// # futures::executor::block_on(async {
/// // Heron's method for a square root.
/// let root = Program::compile(&Device::cpu(), Arg::<f64>::scalar(), |a| {
///     linflow::repeat(20, &a, |x| (&x + &a / &x) * 0.5)
/// })
/// .await?;
/// assert_eq!(root.call_host(81.0).await?, 9.0);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[track_caller]
pub fn repeat<S, N>(count: usize, first: S, body: impl Fn(S::Values) -> N) -> S::Values
where
    S: IntoValues,
    N: IntoValues<Values = S::Values>,
{
    match count {
        0 => values_of(parts_of(first)),
        _ => scan(count, first, (), |state, ()| (body(state), ())).0,
    }
}

/// Applies `body` for as long as `condition` holds of what it last gave, but at most `bound` times.
///
/// In a fused [`Program`](crate::Program), each problem stops by itself, and the loop ends once all that run side by
/// side have. Where it is replayed, and outside a program, all `bound` steps are computed and the needless ones are
/// discarded.
///
/// # Examples
///
/// ```
/// use linflow::{Arg, Device, Program};
///
/// # futures::executor::block_on(async {
/// // Kepler's equation, x − sin(x) / 2 = mean, by Newton's method.
/// let anomaly = Program::compile(&Device::cpu(), Arg::<f64>::scalar(), |mean| {
///     let error = |x: &linflow::DeviceScalar<f64>| x - x.sin() * 0.5 - &mean;
///     linflow::repeat_while(50, &mean, |x| error(x).abs().gt(1e-14), |x| &x - error(&x) / (1.0 - x.cos() * 0.5))
/// })
/// .await?;
/// let x = anomaly.call_host(1.0).await?;
/// assert!((x - x.sin() / 2.0 - 1.0).abs() < 1e-14);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[track_caller]
pub fn repeat_while<S, N, T>(
    bound: usize,
    first: S,
    condition: impl Fn(&S::Values) -> Condition<T>,
    body: impl Fn(S::Values) -> N,
) -> S::Values
where
    S: IntoValues,
    N: IntoValues<Values = S::Values>,
    T: Scalar,
{
    let _site = call_site::hold();
    let first: S::Values = values_of(parts_of(first));
    if bound == 0 {
        return first;
    }
    let extent = Extent {
        running: Some(0),
        ..Extent::new(bound, false)
    };
    let step = |(holds, state): (Condition<T>, S::Values), ()| {
        let next = holds.select(body(state.clone()), &state);
        let holds = condition(&next);
        (Owned((holds, next)), ())
    };
    let first = parts_of(&(condition(&first), first));
    let ((holds, last), ()) = typed(extent, first, Parts::new(), step);
    // The result has any failure of the last condition, however many steps came after that.
    holds.select(&last, &last)
}

/// As [`repeat`], where each step also takes a slice of some `inputs`, and gives a slice of some outputs.
///
/// A matrix of `inputs` has its `count` slices side by side, so its columns are a multiple of that. `body` gives
/// the next state and its outputs, which are put side by side likewise; scalars make a row. Either may be `()`.
/// There is at least one step.
///
/// # Examples
///
/// ```
/// use linflow::{Arg, Device, Program};
///
/// # futures::executor::block_on(async {
/// // The path of x ← a·x + u, for a column of `inputs` at each of three steps.
/// let matrix = Arg::<f64>::matrix;
/// let arguments = (matrix(1, 1), matrix(1, 1), matrix(1, 3));
/// let simulate = Program::compile(&Device::cpu(), arguments, |(a, start, inputs)| {
///     let (_end, path) = linflow::scan(3, start, inputs, |x, u| {
///         let next = (&a * x + u).into_inner();
///         (next.clone(), next)
///     });
///     path
/// })
/// .await?;
/// let path = simulate.call_host((&[2.0], &[1.0], &[0.0, 1.0, 0.5])).await?;
/// assert_eq!(path.as_slice(), [2.0, 5.0, 10.5]);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[track_caller]
pub fn scan<S, X, N, Y>(
    count: usize,
    first: S,
    inputs: X,
    body: impl Fn(S::Values, X::Values) -> (N, Y),
) -> (S::Values, <Y::Values as Values>::Stacked)
where
    S: IntoValues,
    X: IntoValues,
    N: IntoValues<Values = S::Values>,
    Y: IntoValues,
{
    typed(
        Extent::new(count, false),
        parts_of(first),
        parts_of(inputs),
        body,
    )
}

/// As [`scan`], from the last slice to the first. Each output lies in the place of its step's input.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix, DeviceScalar};
///
/// # futures::executor::block_on(async {
/// let device = Device::cpu();
/// let costs = DeviceMatrix::from_rows(&device, &[[1.0_f64, 2.0, 4.0]]);
/// let (_, to_go) = linflow::scan_back(3, DeviceScalar::new(&device, 0.0), costs, |rest, cost| {
///     let rest = rest + cost.sum();
///     (rest.clone(), rest)
/// });
/// assert_eq!(to_go.to_host().await?.as_slice(), [7.0, 6.0, 4.0]);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[track_caller]
pub fn scan_back<S, X, N, Y>(
    count: usize,
    first: S,
    inputs: X,
    body: impl Fn(S::Values, X::Values) -> (N, Y),
) -> (S::Values, <Y::Values as Values>::Stacked)
where
    S: IntoValues,
    X: IntoValues,
    N: IntoValues<Values = S::Values>,
    Y: IntoValues,
{
    typed(
        Extent::new(count, true),
        parts_of(first),
        parts_of(inputs),
        body,
    )
}

#[track_caller]
fn typed<S: Values, X: Values, N: IntoValues, Y: IntoValues>(
    extent: Extent,
    first: Parts,
    inputs: Parts,
    body: impl Fn(S, X) -> (N, Y),
) -> (S, <Y::Values as Values>::Stacked) {
    let _site = call_site::hold();
    let (last, outputs) = run(extent, first, inputs, &mut |state, slices| {
        let (next, outputs) = body(values_of(state), values_of(slices));
        (parts_of(next), parts_of(outputs))
    });
    (values_of(last), values_of(outputs))
}

/// One step: from the state and the slices of the inputs, to the next state and the slices of the outputs.
type Body<'a> = &'a mut dyn FnMut(Parts, Parts) -> (Parts, Parts);

/// The steps of a loop.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    count: usize,
    is_backward: bool,
    /// The place in the state of the truth that is [running](Loop::running).
    running: Option<usize>,
    /// Whether the body is a user's closure, which is checked for what it keeps.
    is_users: bool,
}

impl Extent {
    fn new(count: usize, is_backward: bool) -> Self {
        Self {
            count,
            is_backward,
            running: None,
            is_users: true,
        }
    }

    /// Those of a loop that is traced again.
    pub fn of(inner: &Loop) -> Self {
        Self {
            running: (inner.states.iter()).position(|state| Some(state.current) == inner.running),
            is_users: false,
            ..Self::new(inner.count as usize, inner.is_backward)
        }
    }
}

/// Runs or traces a loop. Gives the last state and the outputs.
#[track_caller]
pub(super) fn run(extent: Extent, first: Parts, inputs: Parts, body: Body<'_>) -> (Parts, Parts) {
    let site = call_site::current();
    let count = match check(extent.count, &inputs) {
        Ok(count) => count,
        Err(error) => {
            trace::fail(error.clone(), site);
            // One step shows the outputs' types, and has the failure reach them.
            let fail = |part: &Untyped| part.refuse(part.matrix.shape(), error.clone());
            let fail_all = |parts: Parts| parts.iter().map(fail).collect();
            let (last, outputs) = body(fail_all(first), fail_all(inputs));
            return (fail_all(last), fail_all(outputs));
        }
    };
    if trace::is_running() {
        return record((count, extent), first, inputs, body, site);
    }
    let (mut state, mut outputs) = (first, Vec::new());
    for step in 0..count {
        let index = if extent.is_backward {
            count - 1 - step
        } else {
            step
        };
        let slice = |input: &Untyped| {
            let cols = input.shape().cols / count;
            input.columns(index * cols, cols)
        };
        let (next, slices) = body(state, inputs.iter().map(slice).collect());
        outputs.resize(slices.len(), Vec::new());
        (outputs.iter_mut().zip(slices)).for_each(|(output, slice)| output.push(slice));
        state = next;
    }
    (outputs.iter_mut().filter(|_| extent.is_backward)).for_each(|slices| slices.reverse());
    (
        state,
        outputs.into_iter().map(Untyped::side_by_side).collect(),
    )
}

fn check(count: usize, inputs: &Parts) -> crate::Result<u32> {
    let Ok(count @ 1..) = u32::try_from(count) else {
        let message = format!("a loop has 1 to 4,294,967,295 steps, but this has {count}");
        return Err(Error::invalid(message));
    };
    let mut shapes = inputs.iter().map(Untyped::shape);
    let Some(Shape { rows, cols, .. }) = shapes.find(|shape| shape.cols % count != 0) else {
        return Ok(count);
    };
    let message = format!("the columns of a {rows}×{cols} matrix do not make {count} equal slices");
    Err(Error::new(ErrorKind::Shape, message))
}

/// The traced values that are these matrices.
pub(super) fn ids_of(parts: Parts, site: CallSite) -> Vec<Id> {
    let id = |part: Untyped| {
        trace::with(|trace| trace.value(&part.matrix.handle, part.matrix.view, part.dtype, site))
    };
    parts.into_iter().map(id).collect()
}

/// Adds a value for each shape to the trace, and gives the matrices that stand for them too.
pub(super) fn new_values(shapes: impl IntoIterator<Item = Shape>) -> (Vec<Id>, Parts) {
    let add = |trace: &mut Trace, shape| {
        let id = trace.function.add(shape, Origin::Computed);
        (id, Untyped::new(trace.handle(id), shape))
    };
    trace::with(|trace| shapes.into_iter().map(|shape| add(trace, shape)).unzip())
}

fn record(
    (count, extent): (u32, Extent),
    first: Parts,
    inputs: Parts,
    body: Body<'_>,
    site: CallSite,
) -> (Parts, Parts) {
    let shapes = |parts: &Parts| Vec::from_iter(parts.iter().map(Untyped::shape));
    let (state_shapes, input_shapes) = (shapes(&first), shapes(&inputs));
    let (first, wholes) = (ids_of(first, site), ids_of(inputs, site));
    trace::with(Trace::open_loop);
    let (current, state) = new_values(state_shapes.iter().copied());
    let (parts, slices) = new_values(input_shapes.into_iter().map(|shape| Shape {
        cols: shape.cols / count,
        ..shape
    }));
    let (next, outputs) = body(state, slices);
    let mut pairs = state_shapes.iter().zip(shapes(&next));
    if let Some((Shape { rows, cols, .. }, next)) = pairs.find(|(first, next)| *first != next) {
        let message = format!(
            "a loop's values must keep their shapes, but a {rows}×{cols} matrix becomes {}×{}",
            next.rows, next.cols
        );
        trace::fail(Error::new(ErrorKind::Shape, message), site);
    }
    let stacked = |part: Shape| {
        let cols = part
            .cols
            .checked_mul(count)
            .filter(|&cols| cols <= i32::MAX as u32);
        let cols = cols.unwrap_or_else(|| {
            let message = "a loop's output would pass the limit of 2,147,483,647 columns";
            trace::fail(Error::new(ErrorKind::Shape, message), site);
            0
        });
        Shape { cols, ..part }
    };
    let stacked = Vec::from_iter(shapes(&outputs).into_iter().map(stacked));
    let (next, given) = (ids_of(next, site), ids_of(outputs, site));
    let slices = |parts: Vec<Id>, wholes: &[Id]| {
        let pairs = parts.into_iter().zip(wholes);
        pairs.map(|(part, &whole)| Slice { part, whole }).collect()
    };
    trace::with(|trace| {
        if extent.is_users {
            trace.require_no_escape(site);
        }
        let mut add = |shape: &Shape| trace.function.add(*shape, Origin::Computed);
        let [last, stacks] =
            [&state_shapes, &stacked].map(|shapes| Vec::from_iter(shapes.iter().map(&mut add)));
        let state = |k: usize| State {
            first: Some(first[k]),
            current: current[k],
            next: next[k],
            last: last[k],
        };
        trace.close_loop(Loop {
            count,
            is_backward: extent.is_backward,
            running: (extent.running.map(|index| current[index]))
                .filter(|&id| trace.function.shape(id).view().len() == 1),
            states: (0..last.len()).map(state).collect(),
            inputs: slices(parts, &wholes),
            outputs: slices(given, &stacks),
            body: Vec::new(),
            site,
        });
        let mut matrix = |&id: &Id| Untyped::new(trace.handle(id), trace.function.shape(id));
        [last, stacks]
            .map(|ids| ids.iter().map(&mut matrix).collect())
            .into()
    })
}
