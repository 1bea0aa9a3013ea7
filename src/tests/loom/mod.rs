//! Checks with loom that the exchanges between threads lose no wake-up.
//!
//! The modules under test are the runtime's own files, compiled a second time in a copy of its folders.
//! Here their `primitives` are loom's, so the rest of the library needs no build of its own.

#![expect(clippy::duplicate_mod)]

mod mailboxes;
mod primitives;
mod waking;

mod sync {
    pub(super) use super::primitives;
}

#[expect(dead_code)]
#[path = "../../runtime/channel"]
mod channel {
    pub mod mailbox;
}

#[expect(dead_code)]
#[path = "../../runtime/completion"]
mod completion {
    pub mod block;
    pub mod policy;
    pub mod spin_permit;
}

#[expect(dead_code)]
#[path = "../../runtime/memory"]
mod memory {
    pub mod deferred_drop;

    /// A download, whose count shows whether it was dropped.
    pub type Memory = std::sync::Arc<()>;
}

use crate::runtime::{Mechanism, run_without};

/// Runs `test` in every interleaving with no more than so many preemptions, and with every value
/// that its atomic loads may see.
fn check(preemptions: usize, test: fn()) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions);
    model.check(move || {
        primitives::Instant::reset();
        test();
    });
}

/// Makes time pass so fast that every spin ends at its first iteration. loom lets a thread that spins wait
/// for the others, so it might otherwise never sleep.
fn never_spin() {
    primitives::Instant::set_pace(std::time::Duration::from_secs(1));
}

#[test]
fn each_seeded_bug_is_found() {
    use Mechanism::*;
    for (mechanism, test, symptom) in [
        (
            FlagUnderLock,
            "mailboxes::a_receiver_gets_all_that_is_sent",
            "stale flag",
        ),
        (
            ReleasesUnderLock,
            "mailboxes::a_release_notifies_and_follows_its_command",
            "deadlock",
        ),
        (
            ThreadExit,
            "mailboxes::every_deferred_task_runs",
            "task was lost",
        ),
        (
            SecondLook,
            "waking::a_future_is_woken_by_its_own_completer",
            "deadlock",
        ),
        (
            OwnPermit,
            "waking::one_future_at_a_time_has_the_permit",
            "permit was lost",
        ),
    ] {
        let output = run_without(mechanism, &format!("tests::loom::{test}"));
        assert!(output.contains(symptom), "without {mechanism:?}:\n{output}");
    }
}
