//! A fault fails the futures that it touches, and none hangs.

use std::pin::pin;
use std::task::{Context, Wake, Waker};

use futures::future::join_all;

use super::*;
use crate::ErrorKind;
use crate::tests::mock_backend::{Fault, Hold};

#[test]
fn a_passing_lack_of_memory_is_retried() {
    on_each(|device, controls| {
        controls.inject(Fault::Allocate);
        assert_all(wait(solve(device, 16, 1.0)), 1.0);
    });
}

#[test]
fn what_was_never_launched_fails_its_dependants_without_a_launch() {
    let cases = [
        (&[Fault::Allocate; 4][..], ErrorKind::OutOfMemory),
        (&[Fault::Launch], ErrorKind::Backend),
        (&[Fault::Panic], ErrorKind::Backend),
    ];
    for (faults, kind) in cases {
        on_each(|device, controls| {
            faults.iter().for_each(|&fault| controls.inject(fault));
            let a = DeviceMatrix::<f64>::identity(device, 16);
            let error = wait(Llt::compute(&a, Side::Lower).l().to_host()).unwrap_err();
            assert_eq!(error.kind(), kind);
            assert_eq!(wait(a).unwrap_err().to_string(), error.to_string());
            assert_eq!(device.stats().launches, 0);
            assert_all(wait(solve(device, 16, 2.0)), 2.0);
            eventually(|| device.stats().bytes_in_use == 0);
        });
    }
}

#[test]
fn a_lost_device_fails_every_pending_and_later_future() {
    for fault in [Fault::Lose, Fault::Record] {
        on_each(|device, controls| {
            assert_all(wait(solve(device, 16, 1.0)), 1.0);
            let large = wait(diagonal(device, LARGE, 4.0)).unwrap();
            let _hold = controls.hold(Hold::Lanes);
            let launches = device.stats().launches;
            let held = Llt::compute(&large, Side::Lower);
            eventually(|| device.stats().launches > launches);
            controls.inject(fault);
            let pending: Vec<_> = (0..8)
                .map(|_| held.solve(filled(device, LARGE, 1, 1.0)).to_host())
                .collect();
            assert_eq!(wait(held).unwrap_err().kind(), ErrorKind::DeviceLost);
            for result in wait(join_all(pending))
                .into_iter()
                .chain([wait(solve(device, 4, 1.0))])
            {
                assert_eq!(result.unwrap_err().kind(), ErrorKind::DeviceLost);
            }
        });
    }
}

#[test]
fn a_panicking_waker_harms_no_other_future() {
    struct Panics;

    impl Wake for Panics {
        fn wake(self: Arc<Self>) {
            // Only the reactor consumes a waker; a future that asks for another poll borrows it.
            panic!("a waker panics");
        }

        fn wake_by_ref(self: &Arc<Self>) {}
    }

    on_each(|device, controls| {
        let hold = controls.hold(Hold::All);
        let (mut first, second) = (pin!(solve(device, 8, 1.0)), solve(device, 8, 2.0));
        let mut job = pin!(crate::SparseMatrix::<f64>::identity(device, 2).to_host());
        let waker = Waker::from(Arc::new(Panics));
        for _ in 0..2 {
            let cx = &mut Context::from_waker(&waker);
            assert!(first.as_mut().poll(cx).is_pending() && job.as_mut().poll(cx).is_pending());
            thread::sleep(Duration::from_millis(2));
        }
        drop(hold);
        assert_all(wait(second), 2.0);
        assert_all(wait(first), 1.0);
        // Jobs that do not block take turns, so the first has ended before a later one does.
        wait(crate::SparseMatrix::<f64>::identity(device, 2).to_host()).unwrap();
        assert_eq!(wait(job).unwrap().nnz(), 2);
    });
}
