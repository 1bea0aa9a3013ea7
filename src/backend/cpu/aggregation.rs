//! The steps that split a graph into aggregates.

use faer::Par;

use super::csr::{Pattern, update};
use super::views::elements;
use crate::ir::sparse::{NO_AGGREGATE, ROOT, priority};
use crate::ir::{Aggregation, Call};

/// Gives the report's value.
///
/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch), and `out` is the call's first operand.
pub(super) unsafe fn run(kind: Aggregation, call: &Call, out: &mut [u32], par: Par) -> bool {
    let [_, graph, x, keys, _] = call.operands();
    // SAFETY: the views are valid for the call, with the shapes that `Aggregation` states.
    let (graph, x, keys) = unsafe {
        (
            Pattern::of(graph, out.len()),
            elements::<u32>(x),
            elements::<u32>(keys),
        )
    };
    let neighbours = |i: usize| graph.row(i).iter().map(|&j| j as usize);
    let greatest = |i: usize| neighbours(i).fold(x[i], |greatest, j| greatest.max(x[j]));
    let is_priority = |key: u32| key != 0 && key != ROOT;
    match kind {
        Aggregation::Priorities => update(out, par, |i, _| match neighbours(i).any(|j| j != i) {
            true => priority(i as u32),
            false => 0,
        }),
        Aggregation::Greatest => update(out, par, |i, _| greatest(i)),
        Aggregation::Elect => update(out, par, |i, _| {
            match is_priority(keys[i]).then(|| greatest(i)) {
                Some(ROOT) => 0,
                Some(key) if key == keys[i] => ROOT,
                _ => keys[i],
            }
        }),
        Aggregation::JoinRoots => update(out, par, |i, _| {
            let root = [i]
                .into_iter()
                .chain(neighbours(i).rev())
                .find(|&j| x[j + 1] > x[j]);
            root.map_or(NO_AGGREGATE, |j| x[j])
        }),
        Aggregation::JoinNeighbours => update(out, par, |i, _| {
            let mut found = [i].into_iter().chain(neighbours(i)).map(|j| x[j]);
            found
                .find(|&found| found != NO_AGGREGATE)
                .unwrap_or(NO_AGGREGATE)
        }),
    }
    call.constants[1].re != 0.0 && out.iter().copied().any(is_priority)
}
