//! The queue between any two threads of the runtime.
//!
//! Invariant: `flag` changes only under the lock, and the receiver sleeps only after it has seen,
//! under the lock, that the flag is down. So no wake-up is lost.

use std::mem;
use std::sync::LazyLock;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::cache::Padded;
use super::process::Process;
use super::sync::{
    AtomicBool, Condvar, Instant, Manner, Mutex, MutexGuard, hint, lock_busy, thread,
};
use super::{Safeguard, omits};

/// Whether the machine has so few cores that a spinning thread takes one from the application.
/// The unit tests say no, so that they cover the spinning paths on any machine.
pub(super) static FEW_CORES: LazyLock<bool> = LazyLock::new(|| {
    !cfg!(test) && std::thread::available_parallelism().map_or(true, |cores| cores.get() < 6)
});

/// One turn of a spinning loop. The unit tests have more spinning threads than cores.
pub(super) fn relax() {
    if *FEW_CORES || cfg!(test) {
        thread::yield_now();
    } else {
        (0..4).for_each(|_| hint::spin_loop());
    }
}

#[inline]
fn lock<T>(mutex: &Padded<Mutex<T>>) -> MutexGuard<'_, T> {
    lock_busy(&mutex.0, Manner::Eager, || !*FEW_CORES)
}

#[derive(Default)]
#[repr(C)]
struct Inner<M> {
    closed: bool,
    /// A copy of the flag, which spares senders its cache line.
    raised: bool,
    contents: M,
}

/// Many senders add to the contents, and a receiver takes them. In a forked child it acts as if closed.
#[derive(Default)]
pub(super) struct Mailbox<M> {
    inner: Padded<Mutex<Inner<M>>>,
    bell: Condvar,
    flag: Padded<AtomicBool>,
    process: Process,
}

impl<T> Mailbox<Vec<T>> {
    /// Sends `item`, or drops it if the mailbox is closed.
    pub fn send(&self, item: T) {
        self.post(|items| items.push(item));
    }
}

impl<M: Default> Mailbox<M> {
    /// Lets `add` change the contents, unless the mailbox is closed.
    #[inline]
    pub fn post<R>(&self, add: impl FnOnce(&mut M) -> R) -> Option<R> {
        if !self.process.is_current() {
            return None;
        }
        let mut inner = lock_busy(&self.inner.0, Manner::Patient, || !*FEW_CORES);
        if inner.closed {
            // The destructors of what `add` owns may come back here.
            drop(inner);
            return None;
        }
        let result = add(&mut inner.contents);
        self.raise(inner);
        Some(result)
    }

    #[inline]
    fn raise(&self, mut inner: MutexGuard<'_, Inner<M>>) {
        if !mem::replace(&mut inner.raised, true) {
            let locked = (!omits(Safeguard::FlagUnderLock)).then_some(inner);
            self.flag.0.store(true, Ordering::Release);
            drop(locked);
            self.bell.notify_one();
        }
    }

    /// Wakes the receiver with nothing.
    pub fn ring(&self) {
        self.raise(lock(&self.inner));
    }

    /// Refuses further items. Those already sent can still be taken.
    pub fn close(&self) {
        let mut inner = lock(&self.inner);
        inner.closed = true;
        self.raise(inner);
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.inner).closed
    }

    /// Drops the items of a mailbox whose receiver may be gone.
    pub fn discard(&self) {
        let items = mem::take(&mut lock(&self.inner).contents);
        drop(items);
    }

    pub fn has_news(&self) -> bool {
        self.flag.0.load(Ordering::Acquire)
    }

    /// Lets `take` empty the contents. Returns whether the mailbox is still open.
    pub fn take(&self, take: impl FnOnce(&mut M)) -> bool {
        let mut inner = lock(&self.inner);
        take(&mut inner.contents);
        inner.raised = false;
        self.flag.0.store(false, Ordering::Release);
        !inner.closed
    }

    /// Spins for up to `limit`. Returns whether there is news.
    fn spin(&self, limit: Duration) -> bool {
        let start = Instant::now();
        while !self.has_news() {
            if start.elapsed() >= limit {
                return false;
            }
            relax();
        }
        true
    }

    /// Sleeps until there is news, or for at most `limit`.
    pub fn sleep(&self, limit: Option<Duration>) {
        let quiet = |inner: &mut Inner<M>| !inner.raised;
        self.bell.wait_while(lock(&self.inner), quiet, limit);
    }

    /// Waits for news: briefly awake, since waking a thread takes longer than most work here.
    /// Returns whether it slept.
    pub fn wait(&self) -> bool {
        self.wait_for(None)
    }

    /// As [`wait`](Self::wait), but it sleeps for at most `longest`.
    pub fn wait_for(&self, longest: Option<Duration>) -> bool {
        let limit = if *FEW_CORES { 30 } else { 300 };
        let sleeps = !self.spin(Duration::from_micros(limit));
        if sleeps {
            self.sleep(longest);
        }
        sleeps
    }

    /// Spins until `over`, and returns whether there is news. Looking sooner would take the lock's
    /// cache line from a busy sender at every item.
    pub fn linger(&self, over: impl Fn() -> bool) -> bool {
        while !over() {
            relax();
        }
        self.has_news()
    }
}

/// Items for a mailbox's receiver, under a lock of their own so that they do not contend for the
/// mailbox's. Only the first of them rings.
pub(super) struct Tray<T>(Padded<Mutex<Vec<T>>>);

impl<T> Tray<T> {
    pub fn new() -> Self {
        Self(Padded::default())
    }

    #[inline]
    pub fn push<M: Default>(&self, item: T, mailbox: &Mailbox<M>) {
        if !mailbox.process.is_current() {
            return;
        }
        let mut items = lock(&self.0);
        items.push(item);
        if items.len() == 1 {
            drop(items);
            mailbox.ring();
        }
    }

    /// Exchanges the items for `empty` during a [`Mailbox::take`], which must be the receiver's last
    /// before it waits. So a later item rings anew, and none is ahead of what was posted before it.
    pub fn take_with<M: Default>(
        &self,
        empty: &mut Vec<T>,
        mailbox: &Mailbox<M>,
        take: impl FnOnce(&mut M),
    ) -> bool {
        let mut swap = || mem::swap(&mut *lock(&self.0), empty);
        if omits(Safeguard::TrayUnderLock) {
            swap();
            return mailbox.take(take);
        }
        mailbox.take(|contents| {
            swap();
            take(contents);
        })
    }
}
