//! Finds the place in the user's source where an operation was called, for its error to name.
//!
//! Every function between the public one and the command has `#[track_caller]`. A closure cannot have
//! that, so a function that starts commands in one first calls [`hold`].

use std::cell::Cell;
use std::panic::Location;

pub(crate) type CallSite = &'static Location<'static>;

thread_local! {
    static HELD: Cell<Option<CallSite>> = const { Cell::new(None) };
}

/// Whether a place is in this crate's own source.
pub(crate) fn is_internal(site: CallSite) -> bool {
    (site.file()).starts_with(file!().trim_end_matches("base/call_site.rs"))
}

/// The user's call that this thread is serving.
#[inline]
#[track_caller]
pub(crate) fn current() -> CallSite {
    let caller = Location::caller();
    HELD.get().filter(|_| is_internal(caller)).unwrap_or(caller)
}

/// Lets this crate's closures see the [`current`] call, until the result is dropped.
#[track_caller]
pub(crate) fn hold() -> impl Drop {
    struct Restore(Option<CallSite>);

    impl Drop for Restore {
        fn drop(&mut self) {
            HELD.set(self.0);
        }
    }

    Restore(HELD.replace(Some(current())))
}
