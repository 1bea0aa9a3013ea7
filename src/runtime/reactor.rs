//! The thread that polls events and wakes futures.
//!
//! Invariant: flights land in their queue's order, on this one thread. Together with the
//! placement's invariant, that completes every command after those that it depends on.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use slab::Slab;

use super::board::Run;
use super::flight::Flight;
use super::forecast::{Forecast, Watch};
use super::mailbox::{FEW_CORES, relax};
use super::shared::{Progress, Shared};
use super::{QUEUES, Safeguard, URGENT, omits};

/// The longest nap between two polls.
const NAP: Duration = Duration::from_millis(1);

struct Reactor<'a> {
    shared: &'a Shared,
    flights: Slab<Flight>,
    /// Each queue's flights, oldest first.
    queues: [VecDeque<usize>; QUEUES],
    /// For each lane's oldest flight.
    watches: [Option<Watch>; QUEUES],
    forecast: Forecast,
}

/// Runs until the device is closed and nothing is in flight.
pub(super) fn run(shared: &Arc<Shared>) {
    let (flights, queues, watches) = Default::default();
    let mut reactor = Reactor {
        shared,
        flights,
        queues,
        watches,
        forecast: Forecast::new(),
    };
    let (mut inbox, mut open) = (Vec::new(), true);
    let mut last_news = Instant::now();
    // A nap overshoots by some 60 µs, which matters little only after a wait this long.
    let spin = Duration::from_micros(if *FEW_CORES { 200 } else { 10_000 });
    while open || !reactor.flights.is_empty() {
        if reactor.flights.is_empty() {
            shared.flights.wait();
        }
        if shared.flights.has_news() {
            open = shared.flights.take(|flights| inbox.append(flights));
            for flight in inbox.drain(..) {
                let queue = flight.window.queue;
                reactor.queues[queue].push_back(reactor.flights.insert(flight));
            }
            last_news = Instant::now();
        }
        if reactor.poll() {
            last_news = Instant::now();
        } else if last_news.elapsed() < spin {
            relax();
        } else {
            shared
                .flights
                .sleep(Some(NAP.min(last_news.elapsed() / 200)));
        }
    }
}

impl Reactor<'_> {
    /// Polls each queue's oldest event. Returns whether any was complete.
    fn poll(&mut self) -> bool {
        let mut progressed = false;
        for queue in 0..QUEUES {
            let Some(&key) = self.queues[queue].front() else {
                continue;
            };
            let complete = self.flights[key]
                .poll()
                .map_err(|error| self.shared.lose(error));
            // A lost device is not waited for: its events may never complete.
            let alive = self
                .shared
                .check()
                .inspect_err(|error| self.flights[key].strand(error));
            if alive.is_err() || matches!(complete, Ok(true)) {
                self.queues[queue].pop_front();
                let flight = self.flights.remove(key);
                self.land(flight);
                progressed = true;
                if let Some(watch) = self.watches[queue].take() {
                    self.forecast.learn(&watch, Instant::now());
                    // A download that ends a long chain may be too quick for the forecast.
                    if let Some(next) = self.queues[queue].front().map(|&key| &self.flights[key])
                        && next.runs.iter().any(|run| !run.outcomes.is_empty())
                    {
                        next.runs.iter().any(|run| run.resolver.stir());
                    }
                }
            } else if queue != URGENT && !*FEW_CORES {
                self.anticipate(queue, key);
            }
        }
        progressed
    }

    /// Stirs the threads that will have work once a lane's oldest flight lands, if that is near.
    fn anticipate(&mut self, queue: usize, key: usize) {
        let (flight, now) = (&self.flights[key], Instant::now());
        let watch =
            self.watches[queue].get_or_insert_with(|| self.forecast.watch(flight.signature(), now));
        if watch.is_due(now) {
            flight.runs.iter().any(|run| run.resolver.stir());
            self.shared.progress[queue]
                .landing
                .store(true, Ordering::Relaxed);
            self.shared.intake.ring();
        }
    }

    /// Returns a flight to the scheduler, and wakes its futures. If there may be failures, the
    /// scheduler wakes them instead, since only its ledger can tell who inherits one.
    fn land(&self, mut flight: Flight) {
        let Shared {
            landed,
            lane_has_landed,
            intake,
            ..
        } = self.shared;
        let Progress {
            unsettled, failed, ..
        } = &self.shared.progress[flight.window.queue];
        let mut runs = Vec::new();
        if !flight.runs.is_empty() {
            // What was unfinished when it was bound, and it depends on, is earlier on its own queue.
            if flight.read_reports()
                && (unsettled.load(Ordering::Acquire) == 0 || omits(Safeguard::Settling))
                && failed.load(Ordering::Relaxed) == flight.failed_before
            {
                runs = std::mem::take(&mut flight.runs);
            } else {
                unsettled.fetch_add(1, Ordering::Relaxed);
            }
        }
        let mut landed = landed.lock();
        if self.shared.flights.is_closed() {
            // The scheduler is gone. Dropping the flight fails whatever has not been completed.
            drop(landed);
        } else {
            if flight.window.queue != URGENT {
                lane_has_landed.store(true, Ordering::Relaxed);
            }
            landed.push(flight);
            drop(landed);
            intake.ring();
        }
        Run::complete(runs, self.shared.id());
    }
}
