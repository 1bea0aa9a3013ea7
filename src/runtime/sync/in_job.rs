//! Tells whether this thread is polling a [`Job`](crate::Job).

use std::cell::Cell;

thread_local! {
    static IS_SET: Cell<bool> = const { Cell::new(false) };
}

#[inline]
pub(crate) fn is_set() -> bool {
    IS_SET.get()
}

/// Runs one poll of a job, which must not unwind.
pub(crate) fn during<R>(poll: impl FnOnce() -> R) -> R {
    let outer = IS_SET.replace(true);
    let result = poll();
    IS_SET.set(outer);
    result
}
