//! Launches formulas, and single functions of elements, all with one kernel that interprets them.

use std::ptr;

use super::route::{Route, SHORT_WORK};
use crate::Result;
use crate::backend::cuda::kernels::formula::{InputForm, RecordHead, RecordInput};
use crate::backend::cuda::kernels::{Helper, Item};
use crate::backend::cuda::launch::group::Group;
use crate::base::scalar::Dtype;
use crate::ir::{Call, Formula, Space, View};

#[inline]
pub(super) fn route(call: &Call) -> Route {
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
        let is_narrow = usize::from(out.element) < call.dtype.size();
        let mut item = Item::new(&[out], is_narrow.into(), call.report);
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
