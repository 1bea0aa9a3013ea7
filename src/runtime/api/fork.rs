//! The handlers that run around a `fork`.

/// Counts the forks from now on, and keeps the one lock that all devices share usable in a child.
pub(super) fn watch_for_forks() {
    #[cfg(unix)]
    {
        use crate::runtime::memory::deferred_drop;
        use crate::runtime::sync::process;
        use std::any::Any;
        use std::cell::Cell;

        thread_local! {
            static LOCK: Cell<Option<Box<dyn Any>>> = const { Cell::new(None) };
        }
        extern "C" fn before() {
            let take = || Box::new((deferred_drop::pause(), crate::base::call_site::pause()));
            _ = LOCK.try_with(|lock| lock.set(Some(take())));
        }
        extern "C" fn in_parent() {
            _ = LOCK.try_with(Cell::take);
        }
        extern "C" fn in_child() {
            process::note_fork();
            in_parent();
        }
        static REGISTERED: std::sync::Once = std::sync::Once::new();
        // SAFETY: the handlers do not unwind. The thread that forks releases the lock that it took, and
        // allocators are usable by the time that handlers registered so late run in the child.
        REGISTERED.call_once(|| unsafe {
            libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child));
        });
    }
}
