//! Traces a closure, and has the device's back end compile it if it can be fused.

use std::sync::Arc;

use futures::future::try_join_all;

use super::fused::Fused;
use super::listing::listing;
use super::loops::ids_of;
use super::replay::{MOST_COMMANDS, Replay};
use super::signature::Declared;
use super::untyped::{Parts, Untyped};
use crate::backend::interface::Compiled;
use crate::base::call_site;
use crate::base::scalar::Dtype;
use crate::dense::{Word, check_shape};
use crate::ir::program::linkage::{result_bytes, room};
use crate::ir::program::{Code, Function, Origin, Shape, Step};
use crate::ir::{Combine, Elementary, Opcode, View};
use crate::runtime::trace::{self, Capture};
use crate::runtime::{Handle, unblock};
use crate::{Device, DeviceMatrix, Error, Op, Result};

/// The most arguments and results together.
const MOST_PORTS: usize = 4096;
/// The most steps that one call may run.
const MOST_STEPS_RUN: u64 = 1 << 28;
/// The most arguments and results together in a fused program.
const FUSED_PORTS: usize = 128;
/// The most bytes in a fused program's arguments, in its results, and in what it captures.
const FUSED_BYTES: usize = 4 << 20;

/// A program, whatever its types.
pub(super) struct Compilation {
    pub device: Device,
    pub arguments: Vec<Shape>,
    pub results: Arc<[Shape]>,
    pub replay: Arc<Replay>,
    pub fused: Option<Fused>,
    /// How the program runs, and why.
    pub reason: String,
    pub source: String,
}

/// A function without its dead steps, and the buffers that it has captured and still reads.
pub(super) struct Traced {
    pub function: Function,
    pub captured: Vec<Option<Handle>>,
}

/// Traces a closure of arguments with these types and shapes.
#[track_caller]
pub(super) fn trace(
    device: &Device,
    declared: Declared,
    closure: impl FnOnce(Parts) -> Parts,
) -> Result<Traced> {
    let site = call_site::current();
    let mut shapes = Vec::new();
    for (dtype, (rows, cols)) in declared {
        check_shape::<[f64; 2]>(rows, cols)?;
        let (rows, cols) = (rows as u32, cols as u32);
        shapes.push(Shape { dtype, rows, cols });
    }
    let mut trace = trace::run(device, || {
        let argument = |(index, &shape): (usize, &Shape)| {
            trace::with(|trace| {
                let id = trace.function.add(shape, Origin::Argument(index));
                trace.function.arguments.push(id);
                Untyped::new(trace.handle(id), shape)
            })
        };
        let results = ids_of(
            closure(shapes.iter().enumerate().map(argument).collect()),
            site,
        );
        trace::with(|trace| trace.function.results = results);
    })?;
    let mut function = std::mem::take(&mut trace.function);
    let is_live = function.remove_dead_steps();
    let (ports, steps) = (
        function.arguments.len() + function.results.len(),
        function.steps_run(),
    );
    if ports > MOST_PORTS {
        return Err(Error::invalid(format!(
            "a program has at most 4,096 arguments and results, but this has {ports}"
        )));
    } else if steps > MOST_STEPS_RUN {
        return Err(Error::invalid(format!(
            "a call runs at most 268,435,456 steps, but this program's loops make {steps}"
        )));
    }
    let _site = call_site::hold();
    let keep = |Capture {
                    handle,
                    part,
                    value,
                }: &Capture| {
        is_live[*value as usize].then(|| {
            let mut matrix = Untyped::new(handle.clone(), function.shape(*value));
            let Some(view) = *part else {
                return matrix.matrix.handle;
            };
            matrix.matrix.view = view;
            matrix.copy().matrix.handle
        })
    };
    let captured = trace.captures.iter().map(keep).collect();
    Ok(Traced { function, captured })
}

/// Compiles a traced function. It fails if something that the function has captured does.
pub(super) async fn compile(
    device: Device,
    Traced { function, captured }: Traced,
) -> Result<Compilation> {
    try_join_all(
        captured
            .iter()
            .flatten()
            .map(|handle| Op::new((), handle.written())),
    )
    .await?;
    let (mut compilation, code) = unblock(|| {
        let code = element_type(&function, &captured).map(|dtype| lower(function.clone(), dtype));
        let compilation = Compilation {
            device: device.clone(),
            arguments: function.shapes(&function.arguments),
            results: function.shapes(&function.results).into(),
            replay: Arc::new(Replay::new(&function, captured.clone())),
            fused: None,
            reason: String::new(),
            source: listing(&function),
        };
        (compilation, code)
    })
    .await;
    let reason = match code {
        Ok(code) => fuse(&mut compilation, code, &captured).await?,
        Err(reason) => Some(reason),
    };
    if let Some(reason) = reason {
        let steps = function.steps_run();
        if steps > MOST_COMMANDS {
            return Err(Error::invalid(format!(
                "the program cannot be fused, because {reason}; and a call can be replayed as at most 1,048,576 \
                 operations, but its loops make {steps}"
            )));
        }
        compilation.reason =
            format!("Each call is replayed as separate operations, because {reason}.");
    }
    Ok(compilation)
}

fn lower(mut function: Function, dtype: Dtype) -> Code {
    function.merge_equal_values();
    function.remove_dead_steps();
    function.fold_sums();
    function.remove_dead_steps();
    function.track_failures();
    function.remove_dead_steps();
    function.assign_storage(dtype)
}

/// Has the back end compile the code. Gives its reason, if it will not.
async fn fuse(
    compilation: &mut Compilation,
    code: Code,
    captured: &[Option<Handle>],
) -> Result<Option<String>> {
    let device = &compilation.device;
    let downloads = captured.iter().map(|handle| {
        let words = |handle: &Handle| {
            let view = View::packed::<Word>((handle.bytes() / size_of::<Word>()) as u32, 1);
            DeviceMatrix::<Word>::from_parts(handle.clone(), view).to_host()
        };
        let download = handle.as_ref().map(words);
        async move {
            let Some(download) = download else {
                return Ok(Vec::new());
            };
            download
                .await
                .map(|words| bytemuck::cast_slice(words.as_slice()).to_vec())
        }
    });
    let contents = try_join_all(downloads).await?;
    let facts = (code.work(), code.status.is_some());
    match unblock(|| device.compile(code, &contents)).await? {
        Compiled::Unsuited(reason) => Ok(Some(reason)),
        Compiled::Fused {
            executable,
            data,
            source,
            method,
        } => {
            let words = Vec::from_iter(data.as_chunks().0.iter().copied().map(Word::from_ne_bytes));
            let data = match words.len() {
                0 => None,
                len => Some(DeviceMatrix::from_vec(device, len, 1, words).await?),
            };
            let shapes = (
                compilation.arguments.clone(),
                Arc::clone(&compilation.results),
            );
            compilation.fused = Some(Fused::new(device, executable, data, facts, shapes));
            compilation.reason = method;
            source
                .into_iter()
                .for_each(|source| compilation.source = source);
            Ok(None)
        }
    }
}

/// The one type, or complex type with its real one, of a function that a back end may be able to fuse. Otherwise
/// the reason why none can.
fn element_type(function: &Function, captured: &[Option<Handle>]) -> Result<Dtype, String> {
    let (arguments, results) = (
        function.shapes(&function.arguments),
        function.shapes(&function.results),
    );
    let ports = || arguments.iter().chain(&results);
    let mut dtypes = Vec::from_iter(ports().map(|shape| shape.dtype));
    let mut obstacle = None;
    function.each_step(|step, _| {
        let has_other_type = matches!(
            step.opcode,
            Opcode::Combine(Combine::CastReal | Combine::CastComplex)
                | Opcode::Apply(Elementary::Select)
        );
        let source = step
            .operand(1)
            .filter(|_| has_other_type)
            .map(|from| function.shape(from.value).dtype);
        dtypes.extend(
            source
                .into_iter()
                .chain((step.opcode != Opcode::Nop).then_some(step.dtype)),
        );
        obstacle = obstacle.take().or_else(|| obstacle_in(function, step));
    });
    let sum = |sizes: &mut dyn Iterator<Item = usize>| sizes.fold(0, usize::saturating_add);
    if let Some(obstacle) = obstacle {
        Err(obstacle)
    } else if results.is_empty() || ports().any(|shape| shape.bytes() == 0) {
        Err("an argument or a result is empty".into())
    } else if ports().count() > FUSED_PORTS {
        Err(format!(
            "it has more than {FUSED_PORTS} arguments and results"
        ))
    } else if ports().any(|shape| shape.bytes() > FUSED_BYTES)
        || sum(&mut arguments.iter().copied().map(room)).max(result_bytes(&results)) > FUSED_BYTES
        || sum(&mut captured.iter().flatten().map(Handle::bytes)) > FUSED_BYTES
    {
        Err(
            "its arguments, its results or the matrices that it captures take more than 4 MiB"
                .into(),
        )
    } else if dtypes.iter().any(|dtype| dtype.real() != dtypes[0].real()) {
        Err("it mixes single and double precision".into())
    } else {
        Ok(dtypes
            .iter()
            .copied()
            .find(|dtype| dtype.is_complex())
            .unwrap_or(dtypes[0]))
    }
}

fn obstacle_in(function: &Function, step: &Step) -> Option<String> {
    let is_empty = |view: View| view.is_present() && view.len() == 0;
    let what = match step.opcode {
        Opcode::Fft { .. } => "is a Fourier transform",
        Opcode::Sparse(_)
        | Opcode::Symbolic(_)
        | Opcode::Entries(_)
        | Opcode::Script
        | Opcode::Scaling(_)
        | Opcode::Cg { .. } => "is on a sparse matrix",
        Opcode::Procedure => "is a kernel of your own or a sparse solve",
        opcode if step.batch.is_some() || !opcode.is_dense() => "is on a `Batch`",
        _ if (step.operands.iter()).any(|operand| function.shape(operand.value).bytes() == 0) => {
            "is on an empty matrix"
        }
        Opcode::Nop => return None,
        _ if step.operands.iter().any(|operand| is_empty(operand.view)) => "is on an empty matrix",
        _ => return None,
    };
    Some(format!("the step at {} {what}", step.site))
}
