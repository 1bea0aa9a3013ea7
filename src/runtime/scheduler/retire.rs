//! Retires finished work on the scheduler's thread, and propagates its errors.

use std::mem;
use std::sync::atomic::Ordering;

use super::buffer_table::BufferTable;
use super::graph::Graph;
use crate::ir::Space;
use crate::runtime::execute::in_flight::InFlight;
use crate::runtime::execute::shared::Shared;

/// Retires all launch lists that have finished, in the order in which they did, and gives their memory back.
pub(super) fn retire(shared: &Shared, graph: &mut Graph, buffers: &mut BufferTable) {
    let finished = mem::take(&mut *shared.finished.lock());
    for mut work in finished {
        buffers.leaks |= work.is_running();
        let (progress, may_fail) = (
            &shared.progress[work.list.queue],
            !work.completions.is_empty(),
        );
        if may_fail && propagate_errors(&mut work, graph, buffers) {
            progress.failed.fetch_add(1, Ordering::Relaxed);
        }
        for entry in &work.list.entries {
            graph[entry.id].leave(buffers);
            graph.retire(entry.id);
        }
        buffers.flush(shared.pools.get(Space::Device));
        if may_fail {
            for mut completion in work.completions.drain(..) {
                completion.completer.complete(completion.outcomes);
            }
            progress.unpropagated.fetch_sub(1, Ordering::Release);
        }
        shared.backpressure.set_done(graph.done);
        drop(work);
        progress.retired.fetch_add(1, Ordering::Release);
    }
    buffers.flush(shared.pools.get(Space::Device));
}

/// Gives each command the first cause of its failure. Returns whether any failed.
fn propagate_errors(work: &mut InFlight, graph: &mut Graph, buffers: &mut BufferTable) -> bool {
    let mut any_failed = false;
    for (position, error) in mem::take(&mut work.unlaunched) {
        let id = work.list.entries[position].id;
        graph[id].refuse(id, error, buffers);
    }
    for position in 0..work.list.entries.len() {
        let report = work.reports().get(position).copied().unwrap_or_default();
        let id = work.list.entries[position].id;
        let order = graph.order(id);
        if let Some(error) = graph[id].propagate_error(order, &report, buffers) {
            work.fail(position, error);
            any_failed = true;
        }
    }
    any_failed
}
