//! The thread that collects commands and hands windows to the queues.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::admission::{self, Boards};
use super::binder::Binder;
use super::flight::Flight;
use super::handle::Key;
use super::intake::Mail;
use super::launcher::Launcher;
use super::ledger::Ledger;
use super::mailbox::{FEW_CORES, Mailbox};
use super::placement::Placement;
use super::run_ahead::TICK;
use super::shared::Shared;
use super::{QUEUES, URGENT, landing, turn};

/// Collecting goes on while commands come closer together than this.
const GAP: Duration = Duration::from_nanos(1500);
/// The same, once [`BURST`] commands show that a caller is submitting many.
const BURST_GAP: Duration = Duration::from_micros(10);
const BURST: usize = 8;
/// The longest that a command waits for others to join it.
const PATIENCE: Duration = Duration::from_micros(100);
/// The most parts that an empty mail keeps room for.
const MAIL_CAPACITY: usize = 16384;

type Lane = Arc<Mailbox<Vec<Flight>>>;

struct Scheduler {
    shared: Arc<Shared>,
    boards: Boards,
    ledger: Ledger,
    placement: Placement,
    /// Launches the urgent queue's windows on this thread, if the device is asynchronous.
    urgent: Option<Launcher>,
    /// The mailbox of each queue's thread, once it has been needed.
    lanes: [Option<Lane>; QUEUES],
    mail: Mail,
    released: Vec<Key>,
    /// [`turn::pauses`] when the last burst was taken.
    pauses: u64,
}

/// Runs until the last handle to the device is gone and all its work is done.
pub(super) fn run(shared: &Arc<Shared>) {
    let asynchronous = shared.backend.info().asynchronous;
    let mut scheduler = Scheduler {
        shared: Arc::clone(shared),
        boards: Boards::default(),
        ledger: Ledger::default(),
        placement: Placement::new(),
        urgent: asynchronous.then(|| Launcher::new(Arc::clone(shared), URGENT)),
        lanes: Default::default(),
        mail: Mail::default(),
        released: Vec::new(),
        pauses: 0,
    };
    loop {
        let open = scheduler.collect();
        scheduler.dispatch();
        if !open && (scheduler.placement.graph.is_empty() || shared.flights.is_closed()) {
            return;
        }
    }
}

impl Scheduler {
    /// Waits for news, and admits a burst of commands. Returns whether the device is still open.
    fn collect(&mut self) -> bool {
        let longest = self.placement.run_ahead.is_holding().then_some(TICK);
        let slept = self.shared.intake.wait_for(longest);
        let start = Instant::now();
        let (mut taken, mut count, mut pauses) = (start, 0, None);
        loop {
            self.shared
                .intake
                .take(|intake| intake.swap(&mut self.mail));
            if slept && count == 0 && !self.mail.parts.is_empty() {
                // The reactor is asleep too, and can wake while the window is prepared.
                self.shared.flights.ring();
            }
            let seen = turn::pauses();
            let new = self.admit();
            count += new;
            if count >= BURST {
                pauses.get_or_insert(seen);
            }
            // The time spent admitting counts towards the gap.
            let until = taken + if count < BURST { GAP } else { BURST_GAP };
            let paused = || {
                let now = turn::pauses();
                // The caller may have begun to wait before its last command was seen.
                let waits = || now >= self.pauses + 2 && turn::is_taken();
                pauses.is_some_and(|seen| seen != now) || waits()
            };
            let more = new > 0
                && self
                    .shared
                    .intake
                    .linger(|| paused() || Instant::now() >= until);
            taken = Instant::now();
            if !more || paused() || taken >= start + PATIENCE {
                break;
            }
        }
        self.pauses = turn::pauses();
        self.placement.graph.has_let_go = false;
        // Releases are taken only now, since each look takes their lock's line from the callers.
        let (intake, released) = (&self.shared.intake, &self.shared.released);
        let open = released.take_with(&mut self.released, intake, |intake| {
            intake.swap(&mut self.mail);
        });
        self.admit();
        self.released
            .drain(..)
            .for_each(|key| self.ledger.release(key));
        open
    }

    /// Gives the number of commands in the mail.
    fn admit(&mut self) -> usize {
        let Self {
            shared,
            boards,
            ledger,
            placement,
            mail,
            ..
        } = self;
        let count = admission::admit(mail, &*shared.backend, boards, ledger, &mut placement.graph);
        mail.parts.shrink_to(MAIL_CAPACITY);
        // Or work on a result that was awaited would follow it onto its lane, behind long calls.
        let landed = &shared.lane_has_landed;
        if landed.load(Ordering::Relaxed) && landed.swap(false, Ordering::Relaxed) {
            landing::retire(shared, &mut placement.graph, ledger);
        }
        // Placing as they come leaves less to do after the last.
        placement.place_ready(None);
        shared
            .counters
            .commands
            .fetch_add(count as u64, Ordering::Relaxed);
        count
    }

    /// Retires what has landed, and launches as many windows as there is room for.
    fn dispatch(&mut self) {
        let Self {
            shared,
            boards,
            ledger,
            placement,
            urgent,
            lanes,
            ..
        } = self;
        let mut launched = true;
        while std::mem::take(&mut launched) {
            landing::retire(shared, &mut placement.graph, ledger);
            for (queue, (progress, lane)) in shared.progress.iter().zip(&*lanes).enumerate() {
                let idle = placement.set_retired(queue, progress.retired.load(Ordering::Relaxed));
                let landing = progress.landing.load(Ordering::Relaxed)
                    && progress.landing.swap(false, Ordering::Relaxed);
                // A result is often followed by more work, which should find the lane awake.
                if let Some(lane) = lane.as_ref().filter(|_| (idle || landing) && !*FEW_CORES) {
                    lane.ring();
                }
            }
            let (room, cache) = (shared.pools.room(), shared.backend.info().cache_limit);
            (placement.run_ahead).update(room, cache, &mut placement.graph, ledger);
            placement.place_ready(Some(ledger));
            placement.grant_lanes(ledger);
            while let Some(window) = placement.close_window() {
                let (queue, graph) = (window.queue, &mut placement.graph);
                let mut launcher = urgent.as_mut().filter(|_| queue == URGENT);
                let mut drain = |graph: &mut _, ledger: &mut _| {
                    shared.drain(
                        |queue| &queue.bound,
                        || landing::retire(shared, graph, ledger),
                    );
                };
                // The device starts on a group while the next is bound.
                let mut start = |flight: &mut _| launcher.iter_mut().for_each(|l| l.start(flight));
                let mut flight =
                    Binder::new(shared, ledger).bind(window, graph, boards, &mut drain, &mut start);
                shared.progress[queue].bound.fetch_add(1, Ordering::Relaxed);
                if let Some(launcher) = launcher {
                    launcher.finish(&mut flight);
                    flight.seal(graph, boards);
                    shared.flights.send(flight);
                } else {
                    flight.seal(graph, boards);
                    lanes[queue]
                        .get_or_insert_with(|| start_lane(shared, queue))
                        .send(flight);
                }
                launched = true;
            }
            placement.run_ahead.fulfil();
        }
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        self.lanes.iter().flatten().for_each(|lane| lane.close());
        self.shared.flights.close();
    }
}

/// Starts the thread that launches one queue's windows.
fn start_lane(shared: &Arc<Shared>, queue: usize) -> Lane {
    let mailbox = Lane::default();
    let flights = Arc::clone(&mailbox);
    shared.spawn(format!("linflow-lane-{queue}"), move |shared| {
        let mut launcher = Launcher::new(Arc::clone(shared), queue);
        let (mut inbox, mut open) = (Vec::new(), true);
        while open {
            flights.wait();
            open = flights.take(|flights| inbox.append(flights));
            for mut flight in inbox.drain(..) {
                launcher.finish(&mut flight);
                shared.flights.send(flight);
            }
        }
    });
    mailbox
}
