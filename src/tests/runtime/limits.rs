//! A long queue slows its callers down, and then rejects them.

use std::pin::pin;

use futures::FutureExt;

use super::*;
use crate::backend::cpu::Workers;
use crate::backend::interface::Budget;
use crate::backend::procedure::Procedure;
use crate::ir::View;
use crate::tests::mock_backend::{Fault, Hold};
use crate::{ErrorKind, SparseMatrix, Stream};

#[test]
fn ready_waits_while_many_operations_or_bytes_are_queued() {
    for (count, len) in [(17_000, 1), (33, 4 << 20)] {
        on_each(|device, controls| {
            let hold = controls.hold(Hold::All);
            assert!(matches!(device.ready().now_or_never(), Some(Ok(()))));
            let queued: Vec<_> = (0..count).map(|_| filled(device, len, 1, 0.0)).collect();
            let mut ready = pin!(device.ready());
            assert!(ready.as_mut().now_or_never().is_none());
            drop(queued);
            thread::scope(|scope| {
                let waiting = scope.spawn(|| wait(ready));
                drop(hold);
                waiting.join().unwrap().unwrap();
            });
        });
    }
}

#[test]
fn resizes_do_not_run_ahead_of_a_matrix_that_is_on_its_way() {
    on_each(|device, controls| {
        let target = Device::cpu();
        target.set_memory_limit(16 << 20);
        let hold = controls.hold(Hold::All);
        let mut a = filled(device, 1024, 700, 1.0)
            .to_device(&target)
            .into_inner();
        (701..720).for_each(|cols| _ = a.resize(1024, cols));
        // Held commands are looked at again and again meanwhile.
        for _ in 0..50 {
            wait(filled(&target, 1, 1, 0.0)).unwrap();
            thread::sleep(Duration::from_millis(1));
        }
        drop(hold);
        assert_eq!(wait(a.sum()).unwrap(), 1024.0 * 700.0);
    });
}

#[test]
fn ready_fails_once_the_device_is_lost() {
    on_each(|device, controls| {
        let hold = controls.hold(Hold::All);
        let _queued: Vec<_> = (0..30_000).map(|_| filled(device, 1, 1, 0.0)).collect();
        let mut ready = pin!(device.ready());
        assert!(ready.as_mut().now_or_never().is_none());
        controls.inject(Fault::Lose);
        drop(hold);
        assert_eq!(wait(ready).unwrap_err().kind(), ErrorKind::DeviceLost);
    });
}

#[test]
fn a_full_queue_fails_calls_at_once_and_marks_what_they_would_have_written() {
    on_each(|device, controls| {
        device.set_queue_limit(1000);
        let (ones, stream) = (
            wait(filled(device, 3, 3, 1.0)).unwrap(),
            Stream::new(device),
        );
        let sparse = wait(SparseMatrix::<f64>::identity(device, 3)).unwrap();
        let (mut updated, before) = (wait(ones.copy()).unwrap(), device.stats().commands);
        let hold = controls.hold(Hold::All);
        let sums: Vec<_> = (0..50_000).map(|_| ones.sum()).collect();
        let (mut made, _) = (stream.run(|| &ones * &ones), sparse.transpose());
        updated += &ones;
        let error = (&made).into_future().now_or_never().unwrap().unwrap_err();
        assert!(error.to_string().contains("Device::ready"), "{error}");
        drop(hold);

        let (done, refused): (Vec<_>, Vec<_>) = sums.into_iter().map(wait).partition(Result::is_ok);
        assert!(
            (900..1100).contains(&done.len()) && done.into_iter().all(|sum| sum.unwrap() == 9.0)
        );
        assert!(device.stats().commands - before < 1100);
        eventually(|| wait(ones.sum()).is_ok());
        let later = [
            wait(made.sum()),
            wait(updated.sum()),
            wait(&stream).map(|()| 0.0),
        ];
        for outcome in refused.into_iter().chain(later) {
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Overloaded);
        }
        made.block_mut(0, 0, 1, 1).fill(1.0);
        assert_eq!(wait(made.sum()).unwrap_err().kind(), ErrorKind::Overloaded);
        stream.run(|| [&mut *made, &mut updated].map(|matrix| matrix.fill(2.0)));
        assert_all(wait((sparse.transpose() * (made + updated)).to_host()), 4.0);
        drop((ones, sparse));
        eventually(|| device.stats().bytes_in_use == 0);
    });
}

#[test]
fn a_resize_that_fills_the_queue_midway_leaves_the_matrix_as_it_was() {
    // A resize is four commands, and each takes a turn as the first to be rejected.
    for shift in 0..4 {
        on_each(|device, controls| {
            let ones = |_| wait(filled(device, 3, 3, 1.0)).unwrap();
            let (other, mut matrices) = (ones(0), Vec::from_iter((0..60).map(ones)));
            let mut roomy = ones(0);
            wait(roomy.reserve(8, 8)).unwrap();
            device.set_queue_limit(100);
            let hold = controls.hold(Hold::All);
            let _sums = Vec::from_iter((0..shift).map(|_| other.sum()));
            let resizes = Vec::from_iter(matrices.iter_mut().map(|a| a.resize(4, 5)));
            let in_place = roomy.resize(4, 5);
            drop(hold);
            assert_eq!(wait(in_place).unwrap_err().kind(), ErrorKind::Overloaded);
            let outcomes = Vec::from_iter(resizes.into_iter().map(wait));
            assert!(outcomes[0].is_ok() && outcomes[59].is_err());
            device.set_queue_limit(1000);
            eventually(|| wait(other.ready()).is_ok());
            assert_eq!(wait(roomy.sum()).unwrap_err().kind(), ErrorKind::Overloaded);
            for (a, outcome) in matrices.iter().zip(outcomes) {
                let shape = outcome.map(|()| (4, 5)).unwrap_or_else(|error| {
                    assert_eq!(error.kind(), ErrorKind::Overloaded);
                    (3, 3)
                });
                assert_eq!((a.shape(), wait(a.sum()).unwrap()), (shape, 9.0));
            }
        });
    }
}

#[test]
fn the_queue_is_full_sooner_where_the_host_is_short_of_memory() {
    on_each(|device, controls| {
        let ones = wait(filled(device, 1, 1, 1.0)).unwrap();
        let _hold = controls.hold(Hold::All);
        // A sum that was dropped could be skipped, and so leave the queue.
        let mut sums = Vec::new();
        let mut is_refused = || {
            sums.push(ones.sum());
            matches!(sums.last_mut().unwrap().now_or_never(), Some(Err(_)))
        };
        assert!(!(0..20_000).any(|_| is_refused()));
        device.fit_queue_to(8 << 20);
        assert!((0..100).any(|_| is_refused()));
    });
}

/// Stands for the wait for a user's CUDA stream.
struct Prelude;

impl Procedure for Prelude {
    unsafe fn on_cpu(&self, _: &[View], _: &Workers, _: &dyn Budget) -> crate::Result<()> {
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(
        &self,
        _: &[View],
        _: &mut crate::backend::cuda::Group<'_>,
    ) -> crate::Result<()> {
        Ok(())
    }
}

#[test]
fn a_run_whose_wait_for_a_users_stream_was_turned_away_starts_nothing() {
    on_each(|device, controls| {
        device.set_queue_limit(100);
        let stream = Stream::with_prelude(device, Arc::new(Prelude));
        let ones = wait(filled(device, 3, 3, 1.0)).unwrap();
        let hold = controls.hold(Hold::All);
        let _sums: Vec<_> = (0..300).map(|_| ones.sum()).collect();
        let too_soon = stream.run(|| {
            drop(hold);
            eventually(|| wait(ones.ready()).is_ok());
            ones.sum()
        });
        assert_eq!(wait(too_soon).unwrap_err().kind(), ErrorKind::Overloaded);
        assert_eq!(wait(stream.run(|| ones.sum())).unwrap(), 9.0);
    });
}

#[test]
fn a_write_to_adopted_memory_does_not_succeed_elsewhere_after_one_was_turned_away() {
    on_each(|device, controls| {
        device.set_queue_limit(100);
        let ones = wait(filled(device, 3, 3, 1.0)).unwrap();
        let loan = wait(filled(device, 3, 3, 0.0).lend()).unwrap();
        // SAFETY: the loan is all that is left of its matrix, and is the owner.
        let adopted = unsafe { DeviceMatrix::adopt_raw(device, loan.pointer(), 3, 3, 3, loan) };
        let mut adopted = wait(adopted).unwrap();
        let hold = controls.hold(Hold::All);
        let _sums: Vec<_> = (0..300).map(|_| ones.sum()).collect();
        adopted.assign(&ones);
        drop(hold);
        eventually(|| wait(ones.ready()).is_ok());
        adopted.assign(&ones);
        let error = wait(adopted.ready()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Overloaded);
    });
}
