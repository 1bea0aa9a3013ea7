//! The waits that keep results right, each of which a test can leave out to see that it is missed.
//!
//! Only the unit tests can do that. In any other build [`omits`] is the constant `false`.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Safeguard {
    ReadAfterWrite,
    WriteAfterRead,
    WriteAfterWrite,
    StreamOrder,
    /// A command whose predecessors are on several queues waits on the host.
    Parking,
    /// A command is a level above its predecessors in its window.
    Levels,
    /// A straggler that joins a later group stays below its successors.
    StragglerLimit,
    Gates,
    /// A flight lands only once its event is complete.
    Event,
    /// A flight does not complete while an earlier one's failures are still to be passed on.
    Settling,
    /// A buffer outlives its handles for as long as commands use it.
    HeldMemory,
    CopyOnWrite,
    /// The host writes a matrix only after the device has read it.
    GuardAfterRead,
    /// A sender raises the mailbox's flag before it unlocks.
    FlagUnderLock,
    /// A tray is emptied under its mailbox's lock.
    TrayUnderLock,
    /// A future looks at its bit again, under the lock, before it leaves a waker.
    SecondLook,
    /// The reactor wakes what no one took of its offer.
    Withdrawal,
    /// A future ends no turn but its own.
    OwnTurn,
    /// The janitor sees that it has no chore, and resigns, under one lock.
    Resignation,
}

#[cfg(not(test))]
#[inline(always)]
pub(crate) const fn omits(_: Safeguard) -> bool {
    false
}

#[cfg(test)]
pub(crate) use child::{omits, omits_any, run_without};

/// Without a safeguard the runtime is unsound, so it runs that way only in a process of its own.
#[cfg(test)]
mod child {
    use std::env;
    use std::process::Command;
    use std::sync::LazyLock;

    use super::Safeguard;

    const VARIABLE: &str = "LINFLOW_TEST_OMITS";
    static OMITTED: LazyLock<Option<String>> = LazyLock::new(|| env::var(VARIABLE).ok());

    pub fn omits(safeguard: Safeguard) -> bool {
        (OMITTED.as_ref()).is_some_and(|name| *name == format!("{safeguard:?}"))
    }

    pub fn omits_any() -> bool {
        OMITTED.is_some()
    }

    /// Runs a unit test, which must fail, without `safeguard`. Gives what it printed.
    pub fn run_without(safeguard: Safeguard, test: &str) -> String {
        let output = Command::new(env::current_exe().unwrap())
            .args([test, "--exact", "--nocapture"])
            .env(VARIABLE, format!("{safeguard:?}"))
            .env("RUST_BACKTRACE", "0")
            .output()
            .unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(
            !output.status.success(),
            "{test} passes without {safeguard:?}:\n{text}"
        );
        text
    }
}
