//! Launches formulas, and single functions of elements, with one kernel that interprets them. For a
//! large matrix that would be slower than memory, so each formula then gets a kernel of its own.

use std::ptr;

use super::route::{Route, SHORT_WORK};
use crate::Result;
use crate::backend::cuda::driver::call;
use crate::backend::cuda::generator::formula_source;
use crate::backend::cuda::kernels::formula::{
    FORMULA_DEPTH, FORMULA_THREADS, FormulaOutput, InputForm, RecordHead, RecordInput,
};
use crate::backend::cuda::kernels::{Helper, Item};
use crate::backend::cuda::launch::group::Group;
use crate::base::scalar::Dtype;
use crate::ir::{Call, Formula, Space, View};

/// The least elements for which a kernel is compiled.
const COMPILED_ELEMENTS: u64 = 1 << 22;

fn elements(call: &Call) -> u64 {
    call.args[0].len() as u64 * u64::from(call.count)
}

/// A choice between whole matrices is bound by memory anyway.
#[inline]
fn is_compiled(call: &Call) -> bool {
    let has_input = || call.args[1..].iter().any(|view| view.is_present());
    elements(call) >= COMPILED_ELEMENTS && has_input() && !call.chooses()
}

fn is_narrow(call: &Call) -> bool {
    usize::from(call.args[0].element) < call.dtype.size()
}

#[inline]
pub(super) fn route(call: &Call) -> Route {
    if is_compiled(call) {
        return Route::SOLO;
    }
    Route::kernel(
        Helper::Formula.kernel(call.dtype),
        call.work() <= 16 * SHORT_WORK,
    )
}

fn input(call: &Call, view: View, dtype: Dtype) -> RecordInput {
    let (out, (down, across)) = (call.args[0], view.steps());
    let is_flat = dtype == call.dtype && view.len() == out.len() && view.is_packed(call.count);
    let form = match () {
        () if !view.is_present() => InputForm::Absent,
        () if is_flat => InputForm::Flat,
        () if view.len() == 1 && (call.count == 1 || view.stride == 0) => InputForm::Single,
        () => InputForm::Any,
    };
    RecordInput {
        first: view.address,
        down: if view.rows > 1 { down as u32 } else { 0 },
        across: if view.cols > 1 { across as u32 } else { 0 },
        stride: view.stride,
        real_bytes: if dtype == call.dtype {
            0
        } else {
            dtype.size() as u32
        },
        conjugated: view.conjugated.into(),
        form: form as u32,
    }
}

/// Adds the bytes of a value, which has no padding, to some records.
fn append<V: Copy>(records: &mut Vec<u8>, value: V) {
    // SAFETY: the value has so many bytes, and all are initialised.
    let bytes = unsafe { std::slice::from_raw_parts(ptr::from_ref(&value).cast(), size_of::<V>()) };
    records.extend_from_slice(bytes);
}

/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch).
pub(super) unsafe fn run(group: &mut Group<'_>, calls: &[Call]) -> Result<()> {
    if is_compiled(&calls[0]) {
        // SAFETY: the caller's promise.
        return group.each(calls, |group, call| unsafe { run_compiled(group, call) });
    }
    let (mut records, mut items) = (Vec::new(), Vec::with_capacity(calls.len()));
    for call in calls {
        let (start, out) = (records.len(), call.args[0]);
        Formula::with(call, |formula| {
            let head = RecordHead {
                inputs: formula.inputs.len() as u32,
                constants: formula.constants.len() as u32,
                instructions: formula.instructions.len() as u32,
                chooses: call.chooses().into(),
            };
            append(&mut records, head);
            for (&dtype, &view) in formula.inputs.iter().zip(&call.args[1..]) {
                append(&mut records, input(call, view, dtype));
            }
            (formula.constants.iter()).for_each(|&constant| append(&mut records, constant));
            (formula.instructions.iter()).for_each(|&(_, each)| append(&mut records, each));
        });
        records.resize(records.len().next_multiple_of(16), 0);
        let mut item = Item::new(&[out], is_narrow(call).into(), call.report);
        (item.k, item.p[1], item.ld[1]) = (
            call.count,
            start as u64,
            (records.len() - start) as u32 / 16,
        );
        items.push(item);
    }
    let address = group.scratch.take(Space::Pinned, records.len())?;
    items.iter_mut().for_each(|item| item.p[1] += address);
    // SAFETY: the caller's promise. The scratch is new host memory with room for the records, and the items are as
    // `formula.cu` states.
    unsafe {
        ptr::copy_nonoverlapping(records.as_ptr(), address as *mut u8, records.len());
        group.run(Helper::Formula.kernel(calls[0].dtype), &items)
    }
}

/// The source of a call's own kernel, and the bytes of its parameter.
fn prepare(call: &Call) -> (String, Vec<u8>) {
    Formula::with(call, |formula| {
        let views = formula.inputs.iter().zip(&call.args[1..]);
        let inputs = Vec::from_iter(views.map(|(&dtype, &view)| input(call, view, dtype)));
        let (out, len, mut parameter) = (call.args[0], elements(call), Vec::new());
        let output = FormulaOutput {
            first: out.address,
            len,
            m: out.rows,
            n: out.cols,
        };
        append(&mut parameter, output);
        (inputs.iter()).for_each(|&input| append(&mut parameter, input));
        (formula.constants.iter()).for_each(|&constant| append(&mut parameter, constant));
        let source = formula_source(formula, call.dtype, &inputs, len, is_narrow(call));
        (source, parameter)
    })
}

/// # Safety
///
/// As for [`run`].
unsafe fn run_compiled(group: &mut Group<'_>, call: &Call) -> Result<()> {
    let (context, (source, mut parameter)) = (group.context, prepare(call));
    // As in the interpreter, each function rounds its own result.
    let module = (context.programs).load(&context.kernels, &source, 0, false)?;
    let blocks = elements(call).div_ceil((FORMULA_THREADS * FORMULA_DEPTH).into()) as u32;
    let (function, mut parameters) = (module.function.0, [parameter.as_mut_ptr().cast()]);
    group.modules.push(module);
    group.launches += 1;
    // SAFETY: the caller's promise. The parameter is as `formula_kernel.cuh` declares it, and the driver copies it.
    unsafe {
        call! { cuLaunchKernel(
            function, blocks, 1, 1, FORMULA_THREADS, 1, 1, 0, group.stream.0, parameters.as_mut_ptr(), ptr::null_mut(),
        ) }
    }
}
