//! Checks with loom that the handshakes between threads lose no wake-up.
//!
//! The modules under test are the runtime's own files, compiled a second time. Here their `sync` is
//! loom's, so the rest of the library needs no build of its own.

#![expect(clippy::duplicate_mod)]

#[expect(dead_code)]
#[path = "../board.rs"]
mod board;
#[path = "../memory/janitor.rs"]
#[expect(dead_code)]
mod janitor;
#[expect(dead_code)]
#[path = "../mailbox.rs"]
mod mailbox;
#[cfg_attr(unix, expect(dead_code))]
#[path = "../relay.rs"]
mod relay;
#[expect(dead_code)]
#[path = "../turn.rs"]
mod turn;

mod mail;
mod sync;
mod waking;

use super::{Safeguard, cache, job, omits, process, run_without};

/// A download, whose count shows whether it was dropped.
type Memory = std::sync::Arc<()>;

/// Runs `test` in every interleaving with no more than so many preemptions, and with every value
/// that its atomic loads may see.
fn check(preemptions: usize, test: fn()) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions);
    model.check(move || {
        sync::Instant::reset();
        test();
    });
}

/// Makes time pass so fast that every spin ends at its first turn. loom lets a thread that spins wait
/// for the others, so it might otherwise never sleep.
fn never_spin() {
    sync::Instant::set_pace(std::time::Duration::from_secs(1));
}

#[test]
fn each_seeded_bug_is_found() {
    use Safeguard::*;
    for (safeguard, test, symptom) in [
        (
            FlagUnderLock,
            "mail::a_receiver_gets_all_that_is_sent",
            "stale flag",
        ),
        (
            TrayUnderLock,
            "mail::a_release_rings_and_follows_its_command",
            "deadlock",
        ),
        (
            Resignation,
            "mail::the_janitor_does_every_chore",
            "chore was lost",
        ),
        (
            SecondLook,
            "waking::a_future_is_woken_by_its_own_resolver",
            "deadlock",
        ),
        (
            Withdrawal,
            "waking::an_offer_is_resolved_though_no_one_takes_it",
            "deadlock",
        ),
        (
            OwnTurn,
            "waking::one_future_at_a_time_has_the_turn",
            "turn was lost",
        ),
    ] {
        let output = run_without(safeguard, &format!("runtime::handshakes::{test}"));
        assert!(output.contains(symptom), "without {safeguard:?}:\n{output}");
    }
}
