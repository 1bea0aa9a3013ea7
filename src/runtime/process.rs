//! Tells a process from the children that it forks.
//!
//! A child has copies of its parent's devices, but none of their threads, and a lock that one of those
//! held stays locked. So whatever has a lock or a thread notes its process, and checks that first.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::{Error, ErrorKind, Result};

/// The number of forks between the process that began to open the first device and this one.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process in which a value was made.
#[derive(Clone, Copy)]
pub(super) struct Process(u32);

impl Default for Process {
    #[inline]
    fn default() -> Self {
        Self(FORKS.load(Relaxed))
    }
}

impl Process {
    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }

    /// Fails in a forked child.
    #[inline]
    pub fn check(self) -> Result<()> {
        let message = "the device belongs to the process that this one was forked from, and its \
                       threads stayed there; open a device after the fork";
        match self.is_current() {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::DeviceLost, message)),
        }
    }
}

/// Counts the forks from now on, and keeps the locks that all devices share usable in a child.
pub(super) fn watch_for_forks() {
    #[cfg(unix)]
    {
        use std::any::Any;
        use std::cell::Cell;

        thread_local! {
            static LOCKS: Cell<Option<Box<dyn Any>>> = const { Cell::new(None) };
        }
        extern "C" fn before() {
            let take = || Box::new((super::memory::janitor::pause(), super::relay::pause()));
            _ = LOCKS.try_with(|locks| locks.set(Some(take())));
        }
        extern "C" fn in_parent() {
            _ = LOCKS.try_with(Cell::take);
        }
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Relaxed);
            in_parent();
        }
        static REGISTERED: std::sync::Once = std::sync::Once::new();
        // SAFETY: the handlers do not unwind. The thread that forks releases the locks that it took, and
        // allocators are usable by the time that handlers registered so late run in the child.
        REGISTERED.call_once(|| unsafe {
            libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child));
        });
    }
}
