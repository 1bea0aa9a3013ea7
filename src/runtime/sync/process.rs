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
pub(crate) struct Process(u32);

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

/// Notes, in a child, that it has been forked.
#[cfg(unix)]
pub(crate) fn note_fork() {
    FORKS.fetch_add(1, Relaxed);
}
