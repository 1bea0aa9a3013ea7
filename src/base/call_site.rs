//! Finds the place in the user's source where an operation was called, for its error to name.
//!
//! Every function between the public one and the command has `#[track_caller]`. A closure cannot have
//! that, so a function that starts commands in one first calls [`hold`].

use std::cell::Cell;
use std::panic::Location;

use rustc_hash::FxHashMap;

use super::locks::Mutex;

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

/// The bits in a call's [`number`].
pub(crate) const NUMBER_BITS: u32 = 17;

type Numbered = (Vec<CallSite>, FxHashMap<CallSite, u32>);

/// The calls that have numbers, and the number of each. There are only so many in a program's source.
static NUMBERED: Mutex<Option<Numbered>> = Mutex::new(None);

/// A number by which a status can name a call, or zero if none is left.
pub(crate) fn number(site: CallSite) -> u32 {
    let mut numbered = NUMBERED.lock();
    let (sites, numbers) = numbered.get_or_insert_default();
    *numbers.entry(site).or_insert_with(|| {
        sites.push(site);
        Some(sites.len() as u32)
            .filter(|number| number >> NUMBER_BITS == 0)
            .unwrap_or(0)
    })
}

/// Keeps other threads from the numbers until the guard is dropped, as a fork needs.
#[cfg(unix)]
pub(crate) fn pause() -> impl Sized {
    NUMBERED.lock()
}

/// The call that has this [`number`].
pub(crate) fn numbered(number: u32) -> Option<CallSite> {
    let index = (number as usize).checked_sub(1)?;
    NUMBERED.lock().as_ref()?.0.get(index).copied()
}
