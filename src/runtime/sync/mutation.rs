//! Mutation testing: the mechanisms that keep results right, each of which a test can disable to see
//! that it is missed.
//!
//! Only the unit tests can do that. In any other build [`is_disabled`] is the constant `false`.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mechanism {
    ReadAfterWrite,
    WriteAfterRead,
    WriteAfterWrite,
    StreamOrder,
    /// A command whose predecessors are on several queues waits on the host.
    Parking,
    /// A command is a level above its predecessors in its launch list.
    Levels,
    /// A straggler that joins a later group stays below its successors.
    StragglerLimit,
    Gates,
    /// A launch list finishes only once its event is complete.
    Event,
    /// A launch list does not complete while an earlier one's errors are still to be propagated.
    ErrorOrder,
    /// A buffer outlives its handles for as long as commands use it.
    HeldMemory,
    CopyOnWrite,
    /// The host writes a matrix only after the device has read it.
    GuardAfterRead,
    /// A sender raises the mailbox's flag before it unlocks.
    FlagUnderLock,
    /// The release queue is emptied under its mailbox's lock.
    ReleasesUnderLock,
    /// A future looks at its bit again, under the lock, before it leaves a waker.
    SecondLook,
    /// A future gives back no spin permit but its own.
    OwnPermit,
    /// The thread of deferred drops sees that it has no task, and ends, under one lock.
    ThreadExit,
}

#[cfg(not(test))]
#[inline(always)]
pub(crate) const fn is_disabled(_: Mechanism) -> bool {
    false
}

#[cfg(test)]
pub(crate) use child::{is_any_disabled, is_disabled, run_without};

/// Runs a test in a process of its own, since the runtime is unsound without a mechanism.
#[cfg(test)]
mod child {
    use std::env;
    use std::process::Command;
    use std::sync::LazyLock;

    use super::Mechanism;

    const VARIABLE: &str = "LINFLOW_TEST_DISABLES";
    static DISABLED: LazyLock<Option<String>> = LazyLock::new(|| env::var(VARIABLE).ok());

    pub fn is_disabled(mechanism: Mechanism) -> bool {
        (DISABLED.as_ref()).is_some_and(|name| *name == format!("{mechanism:?}"))
    }

    pub fn is_any_disabled() -> bool {
        DISABLED.is_some()
    }

    /// Runs a unit test, which must fail, without `mechanism`. Gives what it printed.
    pub fn run_without(mechanism: Mechanism, test: &str) -> String {
        let output = Command::new(env::current_exe().unwrap())
            .args([test, "--exact", "--nocapture"])
            .env(VARIABLE, format!("{mechanism:?}"))
            .env("RUST_BACKTRACE", "0")
            .output()
            .unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(
            !output.status.success(),
            "{test} passes without {mechanism:?}:\n{text}"
        );
        text
    }
}
