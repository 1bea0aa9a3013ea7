//! What one part of a program does wrong, or does much of, costs the other parts nothing.

use std::pin::pin;
use std::sync::{Barrier, mpsc};
use std::task::{Context, Wake, Waker};

use futures::FutureExt;
use parking_lot::Mutex;

use super::*;
use crate::tests::mock_backend::Hold;
use crate::{ErrorKind, Job, Precision, Svd};

#[test]
fn a_short_solve_passes_a_burst_of_heavier_work() {
    let (backend, controls) = Controlled::wrap(backends().remove(0));
    let device = Device::start(backend, None);
    let _hold = controls.hold(Hold::Lanes);
    // Or the device might keep up with a slow caller, and never see a burst.
    let stall = controls.stall();
    let burst = (0..600).map(|_| Svd::compute_values(diagonal(&device, 32, 2.0)));
    let burst: Vec<_> = burst.collect();
    drop(stall);
    assert_all(wait(solve(&device, 8, 1.0)), 1.0);
    let unfinished = burst
        .iter()
        .filter(|svd| (*svd).into_future().now_or_never().is_none());
    assert!(unfinished.count() > 100);
}

#[test]
fn work_that_is_held_for_memory_holds_up_no_other() {
    on_each(|device, controls| {
        device.set_memory_limit(64 << 20);
        let (u, large) = (filled(device, 128, 1, 1.0), diagonal(device, LARGE, 4.0));
        let product = || &u * u.transpose();
        // These load the kernels.
        assert_all(wait(product().to_host()), 1.0);
        assert_all(wait(solve(device, 8, 1.0)), 1.0);
        wait(large.ready()).unwrap();
        let hold = controls.hold(Hold::Lanes);
        let mut s = Llt::compute(&large, Side::Lower)
            .l()
            .block(128, 0, 128, 128)
            .copy();
        for step in 0..1000 {
            s += product();
            // A slow caller, whose products arrive before the sums that show them to be early.
            if step % 4 == 0 {
                let early = product();
                thread::sleep(Duration::from_micros(20));
                s += early;
            }
        }
        assert_all(wait(solve(device, 8, 2.0)), 2.0);
        drop(hold);
        assert_all(wait(s.to_host()), 1250.0);
    });
}

#[test]
fn a_failed_matrix_slows_only_its_dependants() {
    on_each(|device, controls| {
        let failed = Llt::compute(diagonal(device, 2, -1.0), Side::Lower);
        assert!(wait(&failed).is_err());
        let ones = wait(filled(device, 2, 2, 1.0)).unwrap();
        assert_eq!(wait(ones.sum()).unwrap(), 4.0);
        let (hold, launches) = (controls.hold(Hold::All), device.stats().launches);
        let sum = ones.sum();
        eventually(|| device.stats().launches > launches);
        // The reactor must complete it without the scheduler.
        let stall = controls.stall();
        let stalled = ones.sum();
        thread::sleep(Duration::from_millis(20));
        drop(hold);
        assert_eq!(wait(sum).unwrap(), 4.0);
        drop(stall);
        assert_eq!(wait(stalled).unwrap(), 4.0);
        let inherited = wait(failed.solve(&ones)).unwrap_err().kind();
        assert_eq!(inherited, ErrorKind::NotPositiveDefinite { pivot: 0 });
    });
}

#[test]
fn a_refused_allocation_does_not_wait_for_work_in_flight() {
    on_each(|device, controls| {
        device.set_memory_limit(16 << 20);
        let large = wait(diagonal(device, LARGE, 4.0)).unwrap();
        let _taken = wait(DeviceMatrix::<f64>::zeros(device, 1 << 20, 1)).unwrap();
        let (hold, launches) = (controls.hold(Hold::Lanes), device.stats().launches);
        let held = Llt::compute(&large, Side::Lower);
        eventually(|| device.stats().launches > launches);
        // Were each to wait for the held work, this would take an hour.
        for _ in 0..2000 {
            let refused = wait(DeviceMatrix::<f64>::zeros(device, 1 << 20, 1));
            assert_eq!(refused.unwrap_err().kind(), ErrorKind::OutOfMemory);
        }
        drop(hold);
        wait(held).unwrap();
    });
}

#[test]
fn a_waker_that_blocks_stalls_no_other_device() {
    struct Blocks(Barrier, Mutex<mpsc::Receiver<()>>, std::sync::Once);

    impl Wake for Blocks {
        fn wake(self: Arc<Self>) {
            self.2.call_once(|| _ = self.0.wait());
            _ = self.1.lock().recv();
        }

        fn wake_by_ref(self: &Arc<Self>) {}
    }

    on_each(|device, controls| {
        let (release, released) = mpsc::channel();
        let blocks = Arc::new(Blocks(
            Barrier::new(2),
            released.into(),
            std::sync::Once::new(),
        ));
        let waker = Waker::from(Arc::clone(&blocks));
        let (hold, other) = (controls.hold(Hold::All), Device::cpu());
        let mut solves: Vec<_> = (0..32).map(|_| solve(device, 8, 1.0)).collect();
        for _ in 0..2 {
            for solve in &mut solves {
                assert!(
                    pin!(solve)
                        .poll(&mut Context::from_waker(&waker))
                        .is_pending()
                );
            }
            thread::sleep(Duration::from_millis(2));
        }
        let crowds = || {
            for _ in 0..20 {
                let solves = (0..32).map(|_| solve(&other, 8, 2.0));
                let results = wait(futures::future::join_all(solves));
                results.into_iter().for_each(|x| assert_all(x, 2.0));
            }
        };
        drop(hold);
        crowds();
        blocks.0.wait();
        crowds();
        drop(release);
        solves.into_iter().for_each(|x| assert_all(wait(x), 1.0));
    });
}

#[test]
fn a_job_keeps_the_precision_of_its_call() {
    let device = Device::cpu();
    let steps = async {
        let first = Precision::current();
        crate::runtime::leave_caller().await;
        Ok([first, Precision::current()])
    };
    let job = Precision::Tf32.run(|| Job::start(&device, steps));
    assert_eq!(wait(job).unwrap(), [Precision::Tf32; 2]);
    let later = async { Ok(crate::runtime::unblock(Precision::current).await) };
    assert_eq!(
        wait(Job::start(&device, later)).unwrap(),
        Precision::Default
    );
}
