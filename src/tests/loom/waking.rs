//! Completion blocks and the spin permit.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use super::completion::block::{Completer, CompletionBlock, Payload, Waiter};
use super::completion::spin_permit::{self, SpinPermit};
use super::memory::Memory;
use super::primitives::{Condvar, Instant, Mutex, thread};
use super::{check, never_spin};
use crate::{ErrorKind, Result};

/// A task's waker. It has no spurious wake-ups, which could hide a lost one.
#[derive(Default)]
struct Bell(Mutex<bool>, Condvar);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        *self.0.lock() = true;
        self.1.notify_one();
    }
}

fn wait(waiter: &mut Waiter) -> Result<Payload> {
    let bell = Arc::new(Bell::default());
    let waker = Waker::from(Arc::clone(&bell));
    loop {
        if let Poll::Ready(outcome) = waiter.poll(&mut Context::from_waker(&waker)) {
            return outcome;
        }
        bell.1
            .wait_while(bell.0.lock(), |rung| !std::mem::take(rung), None);
    }
}

/// Polls once, for a task that is then gone.
fn poll_once(waiter: &mut Waiter) -> bool {
    waiter
        .poll(&mut Context::from_waker(Waker::noop()))
        .is_ready()
}

/// Completers of these bits of a new block, which has no others.
fn block<const N: usize>(bits: [u64; N]) -> (Arc<CompletionBlock>, [Completer; N]) {
    // loom makes a static at its first use, and the first thread must outlive that.
    spin_permit::is_taken();
    let block = Arc::default();
    let mut whole = Completer::whole(&block);
    let completers = bits.map(|bits| whole.split(bits));
    whole.complete(Vec::new());
    (block, completers)
}

fn complete_two() {
    let (block, [mut first, second]) = block([1, 2]);
    let [mut one, mut two] = [1, 2].map(|bit| Waiter::new(Arc::clone(&block), bit, false));
    let threads = [
        thread::spawn(move || first.complete(vec![(1, Ok(Payload::Value([7, 7])))])),
        thread::spawn(move || drop(second)),
    ];
    // The future moves to another task.
    poll_once(&mut one);
    assert!(matches!(wait(&mut one), Ok(Payload::Value([7, 7]))));
    assert!(wait(&mut two).is_err_and(|error| error.kind() == ErrorKind::DeviceLost));
    threads
        .into_iter()
        .for_each(|thread| thread.join().unwrap());
}

#[test]
fn a_future_is_woken_by_its_own_completer() {
    check(2, || {
        never_spin();
        complete_two();
    });
    check(2, complete_two);
}

#[test]
fn a_future_is_woken_and_so_is_its_clone() {
    check(3, || {
        let (block, [mut completer]) = block([1]);
        let (mut waiter, bell) = (Waiter::new(block, 1, false), Arc::new(Bell::default()));
        let (mut clone, waker) = (waiter.clone(), Waker::from(Arc::clone(&bell)));
        never_spin();
        // The first poll of each takes a permit, and the second leaves a waker.
        for _ in 0..2 {
            poll_once(&mut waiter);
            *bell.0.lock() = false;
            assert!(clone.poll(&mut Context::from_waker(&waker)).is_pending());
        }
        let reactor = thread::spawn(move || {
            completer.complete(Vec::new());
        });
        assert!(wait(&mut waiter).is_ok());
        reactor.join().unwrap();
        assert!(*bell.0.lock() && poll_once(&mut clone));
    });
}

#[test]
fn a_download_goes_with_its_future_and_takes_no_other_waker() {
    check(2, || {
        never_spin();
        let (block, [mut first, mut second]) = block([1, 2]);
        let (memory, mut download) = (Memory::default(), Waiter::new(Arc::clone(&block), 1, true));
        let outcomes = vec![(1, Ok(Payload::Memory(Arc::clone(&memory))))];
        let threads = [
            thread::spawn(move || {
                first.complete(outcomes);
                second.complete(Vec::new());
            }),
            thread::spawn(move || {
                poll_once(&mut download);
                poll_once(&mut download);
            }),
        ];
        assert!(wait(&mut Waiter::new(Arc::clone(&block), 2, false)).is_ok());
        threads
            .into_iter()
            .for_each(|thread| thread.join().unwrap());
        assert_eq!(Arc::strong_count(&memory), 1);
    });
}

/// Takes the permit, for as long as a model lasts.
fn hold_permit() -> SpinPermit {
    Instant::set_pace(Duration::from_micros(1));
    let mut permit = SpinPermit::default();
    assert!(permit.spins());
    permit
}

#[test]
fn one_future_at_a_time_has_the_permit() {
    check(3, || {
        let mut late = hold_permit();
        never_spin();
        assert!(!late.spins());
        Instant::set_pace(Duration::from_micros(1));
        let contenders = [(); 2].map(|()| {
            thread::spawn(|| {
                let mut permit = SpinPermit::default();
                permit.spins().then_some(permit)
            })
        });
        drop(late);
        let permits = contenders.map(|thread| thread.join().unwrap());
        let holders = permits.iter().flatten().count();
        assert_eq!(spin_permit::is_taken(), holders > 0, "a permit was lost");
        assert!(holders <= 1);
        drop(permits);
        assert!(!spin_permit::is_taken());
    });
}
