//! Retires finished flights on the scheduler's thread, and passes their failures on.

use std::mem;
use std::sync::atomic::Ordering;

use super::flight::Flight;
use super::graph::Graph;
use super::ledger::Ledger;
use super::shared::Shared;
use crate::backend::{Report, Space};

/// Enough for the windows in flight on one queue.
const SPARE_TABLES: usize = 2;

/// Retires all that has landed, in the order in which it did, and gives its memory back.
pub(super) fn retire(shared: &Shared, graph: &mut Graph, ledger: &mut Ledger) {
    let landed = mem::take(&mut *shared.landed.lock());
    for mut flight in landed {
        ledger.leaks |= flight.is_running();
        let (progress, unsettled) = (
            &shared.progress[flight.window.queue],
            !flight.runs.is_empty(),
        );
        if unsettled && settle(&mut flight, graph, ledger) {
            progress.failed.fetch_add(1, Ordering::Relaxed);
        }
        for (index, entry) in flight.window.entries.iter().enumerate() {
            graph.look_ahead(ledger, |by| Some(flight.window.entries.get(index + by)?.id));
            graph.record(entry.id).leave(ledger);
            graph.retire(entry.id);
        }
        ledger.flush(shared.pools.get(Space::Device));
        if unsettled {
            (flight.runs.drain(..)).for_each(|mut run| run.resolver.resolve(run.outcomes));
            progress.unsettled.fetch_sub(1, Ordering::Release);
        }
        shared.backlog.set_done(graph.done);
        ledger.spare_tables.extend(flight.into_tables());
        ledger.spare_tables.truncate(SPARE_TABLES);
        progress.retired.fetch_add(1, Ordering::Release);
    }
    ledger.flush(shared.pools.get(Space::Device));
}

/// Gives each command of a flight that may have failures its first cause. Returns whether any failed.
fn settle(flight: &mut Flight, graph: &mut Graph, ledger: &mut Ledger) -> bool {
    let mut any_failed = false;
    for (position, error) in mem::take(&mut flight.unlaunched) {
        let id = flight.window.entries[position].id;
        graph.record(id).refuse(id, error, ledger);
    }
    for position in 0..flight.window.entries.len() {
        let reported = flight.reports().get(position).and_then(Report::failure);
        let id = flight.window.entries[position].id;
        let (order, record) = (graph.order(id), graph.record(id));
        if let Some(error) = record.settle(order, reported, ledger) {
            flight.fail(position, error);
            any_failed = true;
        }
    }
    any_failed
}
