//! Programs, fits and sparse solvers, with a fault or a drop in their midst.
//!
//! They make too many calls of the back end to sweep them all, so each seed picks one.
//! `LINFLOW_TRIALS=50` runs so many seeds for each piece of work.

use std::sync::mpsc;
use std::task::Poll;
use std::{env, iter};

use fastrand::Rng;
use futures::FutureExt;
use futures::future::{Either, join, poll_fn, select};

use super::*;
use crate::backend::interface::Backend;
use crate::tests::mock_backend::{Hold, Sabotage};
use crate::tests::models::{Models, Piece};
use crate::{Error, ErrorKind, Result, SparseMatrix};

/// A piece of work, on a new device whose models have made nothing for it yet.
struct Trial {
    device: Device,
    controls: Arc<Controls>,
    models: Arc<Models>,
    piece: Piece,
    case: String,
}

impl Trial {
    /// From here on, the controls count only the calls with this `name`, if there is one.
    fn new(backend: &Arc<dyn Backend>, piece: Piece, name: Option<&'static str>) -> Self {
        let (backend, controls) = Controlled::wrap(Arc::clone(backend));
        let device = Device::start(backend, None);
        let models = Arc::new(wait(Models::new(&device)).unwrap());
        // With no blocks in the pools, the work has to allocate.
        wait(device.trim()).unwrap();
        controls.watch(name);
        Self {
            case: format!("{piece:?} on {device}, counting {name:?}"),
            device,
            controls,
            models,
            piece,
        }
    }

    /// Does the work, and checks the values if it gives any.
    fn work(&self, k: f64) -> impl Future<Output = Result<()>> + use<> {
        let (models, piece, case) = (Arc::clone(&self.models), self.piece, self.case.clone());
        async move {
            let values = models.run(piece, k).await?;
            let is_right = !values.is_empty() && values.iter().all(|x| (x - k).abs() < 1e-7);
            assert!(is_right, "{case}: {values:?}, not {k}");
            Ok(())
        }
    }

    /// Takes all of the pool's blocks but for `room` bytes of one chunk, and lets it get no more.
    fn crowd(&self, room: usize) -> Vec<DeviceMatrix<f32>> {
        const LARGEST: usize = 256 << 10;
        let take = |bytes: usize| wait(DeviceMatrix::zeros(&self.device, bytes / 4, 1)).ok();
        let starve = || self.controls.sabotage(0, Sabotage::Fails(usize::MAX));
        starve();
        let sizes = iter::successors(Some(LARGEST), |&size| (size > 32).then_some(size * 7 / 8));
        let mut ballast = Vec::from_iter(sizes.flat_map(|size| iter::from_fn(move || take(size))));
        self.controls.relent();
        let rest = (8..=18).map(|bit| (LARGEST - room) & (1 << bit));
        let sizes = [LARGEST; 7].into_iter().chain(rest);
        ballast.extend(sizes.map(|size| take(size).unwrap()));
        starve();
        ballast
    }

    /// Does the work under sabotage, which it then ends. Returns whether the work failed, which it
    /// may only with these `kinds`.
    fn fails(&self, kinds: &[ErrorKind]) -> bool {
        let outcome = finish(&self.case, self.work(2.0));
        // This also lets the commands pass the scheduler that no future waits for.
        _ = finish(&self.case, self.device.trim());
        let (struck, case) = (self.controls.relent(), &self.case);
        let is_due = |error: &Error| struck && kinds.contains(&error.kind());
        assert!(
            outcome.as_ref().err().is_none_or(is_due),
            "{case}: {outcome:?}"
        );
        outcome.is_err()
    }

    /// Checks that the same models still work and that all memory then comes back, unless the
    /// device may be lost and is.
    fn recover(self, may_be_lost: bool) {
        if let Err(error) = finish(&self.case, self.work(3.0)) {
            let is_lost = may_be_lost && error.kind() == ErrorKind::DeviceLost;
            assert!(is_lost, "{}: it does not recover: {error:?}", self.case);
            return;
        }
        drop(self.models);
        let device = self.device;
        finish(&self.case, async move {
            eventually(|| device.stats().bytes_in_use == 0)
        });
    }
}

/// Waits for `work`. The limit only ends a hang, and leaves a GPU time to compile.
fn finish<T: Send + 'static>(case: &str, work: impl Future<Output = T> + Send + 'static) -> T {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(wait(work)));
    let outcome = receiver.recv_timeout(Duration::from_secs(120));
    outcome.unwrap_or_else(|error| panic!("{case}: it hung or panicked ({error})"))
}

/// Runs `test` for each piece and seed, with the number of one of that piece's calls. It returns
/// whether it has interrupted the work, and must do so at times.
fn at_some_calls(name: Option<&'static str>, test: impl Fn(Trial, usize, &mut Rng) -> bool) {
    let seeds = env::var("LINFLOW_TRIALS").map_or(2, |text| text.parse::<u64>().unwrap());
    for backend in backends().into_iter().take(2) {
        let mut interrupted = 0;
        for (piece, index) in Piece::all().into_iter().zip(0..) {
            let whole = Trial::new(&backend, piece, name);
            finish(&whole.case, whole.work(1.0)).unwrap();
            let calls = whole.controls.calls();
            for seed in 0..seeds {
                let mut rng = Rng::with_seed((seed << 8) | index);
                let (mut trial, call) =
                    (Trial::new(&backend, piece, name), rng.usize(..calls.max(1)));
                trial.case += &format!(", seed {seed}, call {call}");
                interrupted += usize::from(test(trial, call, &mut rng));
            }
        }
        assert!(interrupted > 0);
    }
}

/// Sabotages a call with this `name`. The work may fail only with these `kinds`.
fn sabotage(name: Option<&'static str>, how: Sabotage, kinds: &[ErrorKind]) {
    at_some_calls(name, |trial, call, _| {
        trial.controls.sabotage(call, how);
        let fails = trial.fails(kinds);
        trial.recover(kinds.contains(&ErrorKind::DeviceLost));
        fails
    });
}

#[test]
fn a_failed_launch_spoils_nothing_that_is_shared() {
    sabotage(Some("launch"), Sabotage::Fails(0), &[ErrorKind::Backend]);
}

#[test]
fn a_lack_of_memory_spoils_nothing_that_is_shared() {
    // Small matrices seldom need an allocation of their own, so the seed picks the room instead.
    at_some_calls(Some("allocate"), |trial, _, rng| {
        let most = 256 << rng.u8(..=10);
        let ballast = trial.crowd(rng.usize(..=most));
        let fails = trial.fails(&[ErrorKind::OutOfMemory]);
        drop(ballast);
        trial.recover(false);
        fails
    });
}

#[test]
fn a_retry_does_not_inherit_a_refusal_that_is_still_in_flight() {
    for backend in backends().into_iter().take(2) {
        let trial = Trial::new(&backend, Piece::all()[0], Some("allocate"));
        let (device, controls) = (&trial.device, &trial.controls);
        let a = wait(SparseMatrix::<f64>::identity(device, 20)).unwrap();
        let mut ones = wait(DeviceMatrix::filled(device, 20, 1, 1.0)).unwrap();
        // Bad input would fail again, so it casts no doubt on what is cached.
        assert!(wait(&(&ones * &ones).into_inner() + &ones).is_err());
        assert_eq!(device.refusals(), 0);
        let ballast = trial.crowd(0);
        // The refused work cannot retire before this write does.
        let (hold, launches) = (controls.hold(Hold::All), device.stats().launches);
        ones.fill(1.0);
        eventually(|| device.stats().launches > launches);
        let refusals = device.refusals();
        let refused = a.transpose();
        eventually(|| device.refusals() > refusals);
        controls.relent();
        let retried = a.transpose();
        drop((hold, ballast));
        let error = wait(&refused * &ones).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert_all(wait((&retried * &ones).to_host()), 1.0);
    }
}

#[test]
fn a_lost_device_ends_the_work() {
    sabotage(
        Some("is_complete"),
        Sabotage::Fails(0),
        &[ErrorKind::DeviceLost],
    );
}

#[test]
fn a_panic_ends_the_work_or_the_device() {
    sabotage(
        None,
        Sabotage::Panics,
        &[ErrorKind::Backend, ErrorKind::DeviceLost],
    );
}

#[test]
fn dropped_work_spoils_nothing_for_its_twin() {
    at_some_calls(None, |trial, call, _| {
        let controls = Arc::clone(&trial.controls);
        let is_due = poll_fn(move |cx| {
            if controls.calls() >= call {
                return Poll::Ready(());
            }
            thread::yield_now();
            cx.waker().wake_by_ref();
            Poll::Pending
        });
        // It starts first, so it makes what the two share.
        let doomed = select(trial.work(1.0).boxed(), is_due).map(|first| match first {
            Either::Left((outcome, _)) => Some(outcome),
            Either::Right(_) => None,
        });
        let (doomed, twin) = finish(&trial.case, join(doomed, trial.work(2.0)));
        let is_dropped = doomed.is_none();
        let outcome = doomed.transpose().and(twin);
        assert!(outcome.is_ok(), "{}: {outcome:?}", trial.case);
        trial.recover(false);
        is_dropped
    });
}
