//! The board, the relay and the turn.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use super::board::{Board, Payload, Resolver, Run, Waiter};
use super::sync::{Condvar, Instant, Mutex, thread};
use super::turn::{self, Turn};
use super::{Memory, check, never_spin, relay};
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

/// The id of the boards' device.
const DEVICE: u64 = 1;

/// Resolvers of these bits of a new board, which has no others.
fn board<const N: usize>(bits: [u64; N]) -> (Arc<Board>, [Resolver; N]) {
    // loom makes a static at its first use, and the first thread must outlive that.
    relay::accept(DEVICE);
    turn::is_taken();
    let board = Board::new(DEVICE);
    let mut whole = Resolver::whole(&board);
    let resolvers = bits.map(|bits| whole.split(bits));
    whole.resolve(Vec::new());
    (board, resolvers)
}

fn resolve_two() {
    let (board, [mut first, second]) = board([1, 2]);
    let [mut one, mut two] = [1, 2].map(|bit| Waiter::new(Arc::clone(&board), bit, false));
    let threads = [
        thread::spawn(move || first.resolve(vec![(1, Ok(Payload::Value([7, 7])))])),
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
fn a_future_is_woken_by_its_own_resolver() {
    check(2, || {
        never_spin();
        resolve_two();
    });
    check(2, resolve_two);
}

#[test]
fn a_stirred_future_is_woken_again_and_so_is_its_clone() {
    check(3, || {
        let (board, [mut resolver]) = board([1]);
        let (mut waiter, bell) = (Waiter::new(board, 1, false), Arc::new(Bell::default()));
        let (mut clone, waker) = (waiter.clone(), Waker::from(Arc::clone(&bell)));
        never_spin();
        // The first poll of each takes a turn, and the second leaves a waker.
        for _ in 0..2 {
            poll_once(&mut waiter);
            *bell.0.lock() = false;
            assert!(clone.poll(&mut Context::from_waker(&waker)).is_pending());
        }
        let reactor = thread::spawn(move || {
            assert!(resolver.stir());
            resolver.resolve(Vec::new());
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
        let (board, [mut first, mut second]) = board([1, 2]);
        let (memory, mut download) = (Memory::default(), Waiter::new(Arc::clone(&board), 1, true));
        let outcomes = vec![(1, Ok(Payload::Memory(Arc::clone(&memory))))];
        let threads = [
            thread::spawn(move || {
                first.resolve(outcomes);
                second.resolve(Vec::new());
            }),
            thread::spawn(move || {
                poll_once(&mut download);
                poll_once(&mut download);
            }),
        ];
        assert!(wait(&mut Waiter::new(Arc::clone(&board), 2, false)).is_ok());
        threads
            .into_iter()
            .for_each(|thread| thread.join().unwrap());
        assert_eq!(Arc::strong_count(&memory), 1);
    });
}

/// Takes the turn, for as long as a model lasts.
fn hold_turn() -> Turn {
    Instant::set_pace(Duration::from_micros(1));
    let mut turn = Turn::default();
    assert!(turn.spins());
    turn
}

/// What a reactor does with a flight that has landed.
fn land(resolver: Resolver, device: u64) {
    let outcomes = Vec::new();
    Run::complete(vec![Run { resolver, outcomes }], device);
}

/// Enough sleeping futures of a bit for a reactor to offer their wakers.
fn crowd(board: &Arc<Board>, bit: u64) -> [Waiter; relay::MANY] {
    let mut waiters = std::array::from_fn(|_| Waiter::new(Arc::clone(board), bit, false));
    assert!(!waiters.iter_mut().any(poll_once));
    waiters
}

#[test]
fn an_offer_is_resolved_though_no_one_takes_it() {
    check(2, || {
        let (board, [first, second]) = board([1, 2]);
        let _turn = hold_turn();
        let mut crowds = [1, 2].map(|bit| crowd(&board, bit));
        // The reactors of two devices.
        let reactors = [(first, DEVICE), (second, DEVICE + 1)]
            .map(|(resolver, device)| thread::spawn(move || land(resolver, device)));
        for [waiter, ..] in &mut crowds {
            assert!(wait(waiter).is_ok());
        }
        reactors
            .into_iter()
            .for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn a_later_flight_does_not_overtake_one_that_was_taken() {
    check(2, || {
        let (board, [first, second]) = board([1, 2]);
        let _turn = hold_turn();
        let [mut earlier, ..] = crowd(&board, 1);
        let _crowd = crowd(&board, 1);
        let threads = [
            thread::spawn(move || {
                [first, second]
                    .into_iter()
                    .for_each(|each| land(each, DEVICE))
            }),
            thread::spawn(|| relay::accept(DEVICE)),
        ];
        assert!(wait(&mut Waiter::new(board, 2, false)).is_ok());
        assert!(poll_once(&mut earlier), "it was overtaken");
        threads
            .into_iter()
            .for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn one_future_at_a_time_has_the_turn() {
    check(3, || {
        let mut late = hold_turn();
        never_spin();
        assert!(!late.spins());
        Instant::set_pace(Duration::from_micros(1));
        let contenders = [(); 2].map(|()| {
            thread::spawn(|| {
                let mut turn = Turn::default();
                turn.spins().then_some(turn)
            })
        });
        drop(late);
        let turns = contenders.map(|thread| thread.join().unwrap());
        let holders = turns.iter().flatten().count();
        assert_eq!(turn::is_taken(), holders > 0, "a turn was lost");
        assert!(holders <= 1);
        drop(turns);
        assert!(!turn::is_taken());
    });
}
