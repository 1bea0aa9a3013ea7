//! The mailbox, which is the queue between any two threads of the runtime.
//!
//! Invariant: `flag` changes only under the lock, and the receiver sleeps only after it has seen,
//! under the lock, that the flag is down. So no wake-up is lost.

use std::mem;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::super::completion::policy::{self, relax};
use super::super::sync::primitives::{
    AtomicBool, Condvar, Instant, Mutex, MutexGuard, lock_retrying,
};
use crate::runtime::sync::process::Process;
use crate::runtime::{Mechanism, is_disabled};

#[inline]
fn lock<T>(mutex: &CachePadded<Mutex<T>>) -> MutexGuard<'_, T> {
    lock_retrying(mutex, policy::receiver_retries)
}

#[derive(Default)]
#[repr(C)]
struct Inner<M> {
    closed: bool,
    /// A copy of the flag, which spares senders its cache line.
    raised: bool,
    contents: M,
}

/// Contents that many senders add to, and that a receiver takes. In a forked child it acts as if closed.
#[derive(Default)]
pub(crate) struct Mailbox<M> {
    inner: CachePadded<Mutex<Inner<M>>>,
    condvar: Condvar,
    flag: CachePadded<AtomicBool>,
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
        let mut inner = lock_retrying(&self.inner, policy::sender_retries);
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
            let locked = (!is_disabled(Mechanism::FlagUnderLock)).then_some(inner);
            self.flag.store(true, Ordering::Release);
            drop(locked);
            self.condvar.notify_one();
        }
    }

    /// Wakes the receiver with nothing.
    pub fn notify(&self) {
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
        self.flag.load(Ordering::Acquire)
    }

    /// Lets `take` empty the contents. Returns whether the mailbox is still open.
    pub fn take(&self, take: impl FnOnce(&mut M)) -> bool {
        let mut inner = lock(&self.inner);
        take(&mut inner.contents);
        inner.raised = false;
        self.flag.store(false, Ordering::Release);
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
        self.condvar.wait_while(lock(&self.inner), quiet, limit);
    }

    /// Waits for news: briefly awake, since waking a thread takes longer than most work here.
    /// Returns whether it slept.
    pub fn wait(&self) -> bool {
        self.wait_for(None)
    }

    /// As [`wait`](Self::wait), but it sleeps for at most `longest`.
    pub fn wait_for(&self, longest: Option<Duration>) -> bool {
        let sleeps = !self.spin(policy::thread_spin());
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
/// mailbox's. Only the first of them notifies.
pub(crate) struct ReleaseQueue<T>(CachePadded<Mutex<Vec<T>>>);

impl<T> ReleaseQueue<T> {
    pub fn new() -> Self {
        Self(CachePadded::default())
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
            mailbox.notify();
        }
    }

    /// Exchanges the items for `empty` during a [`Mailbox::take`], which must be the receiver's last
    /// before it waits. So a later item notifies anew, and none is ahead of what was posted before it.
    pub fn take_with<M: Default>(
        &self,
        empty: &mut Vec<T>,
        mailbox: &Mailbox<M>,
        take: impl FnOnce(&mut M),
    ) -> bool {
        let mut swap = || mem::swap(&mut *lock(&self.0), empty);
        if is_disabled(Mechanism::ReleasesUnderLock) {
            swap();
            return mailbox.take(take);
        }
        mailbox.take(|contents| {
            swap();
            take(contents);
        })
    }
}
