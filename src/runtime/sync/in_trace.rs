//! Tells whether this thread is tracing a program, and keeps the first fault in that trace.

use std::cell::{Cell, RefCell};

use crate::{Error, ErrorKind};

thread_local! {
    static IS_SET: Cell<bool> = const { Cell::new(false) };
    static FAULT: RefCell<Option<Error>> = const { RefCell::new(None) };
}

#[inline]
pub(crate) fn is_set() -> bool {
    IS_SET.get()
}

/// Fails the trace, if there is one and it has not failed.
#[cold]
pub(crate) fn fail(error: &Error) {
    if is_set() {
        FAULT.with_borrow_mut(|fault| _ = fault.get_or_insert_with(|| error.clone()));
    }
}

/// Notes an error that a future has given. Awaiting a traced value fails the trace, but the closure may handle a
/// numerical failure of what is not traced.
#[cold]
pub(crate) fn awaited(error: &Error) {
    if error.kind() == ErrorKind::InvalidInput {
        fail(error);
    }
}

/// Runs a trace, which must not unwind, and gives its first fault.
pub(crate) fn during(trace: impl FnOnce()) -> Option<Error> {
    let outer = (IS_SET.replace(true), FAULT.take());
    trace();
    IS_SET.set(outer.0);
    FAULT.replace(outer.1)
}
