//! Results are those of program order, whichever queue is slow.

use futures::FutureExt;

use super::*;
use crate::tests::mock_backend::Hold;
use crate::{ErrorKind, Lu, Stream};

/// Gives the queues that are not held time to do, wrongly, what they should not.
fn dawdle() {
    thread::sleep(Duration::from_millis(50));
}

#[test]
fn a_read_waits_for_a_write_on_another_queue() {
    on_each(|device, controls| {
        assert_all(wait(solve(device, LARGE, 1.0)), 1.0);
        for (held, x) in [(Hold::Lanes, 2.0), (Hold::Urgent, 3.0)] {
            let hold = controls.hold(held);
            let mut transfer = solve(device, LARGE, x);
            dawdle();
            assert!((&mut transfer).now_or_never().is_none());
            drop(hold);
            assert_all(wait(transfer), x);
        }
    });
}

#[test]
fn a_write_in_place_waits_for_a_read_on_another_queue() {
    on_each(|device, controls| {
        let a = wait(diagonal(device, 16, 4.0)).unwrap();
        wait(Llt::compute(&a, Side::Lower)).unwrap();
        let large = wait(diagonal(device, LARGE, 4.0)).unwrap();
        let hold = controls.hold(Hold::Lanes);
        // The stream puts the download behind the large factorization, on its lane.
        let (_slow, before) =
            Stream::new(device).run(|| (Llt::compute(&large, Side::Lower), a.to_host()));
        let llt = Llt::compute(a, Side::Lower);
        dawdle();
        drop(hold);
        assert_eq!(wait(before).unwrap()[(3, 3)], 4.0);
        assert_eq!(wait(llt.l().to_host()).unwrap()[(3, 3)], 2.0);
    });
}

#[test]
fn a_reduction_of_a_solution_is_queued_without_waiting_for_it() {
    on_each(|device, controls| {
        let hold = controls.hold(Hold::All);
        let a = DeviceMatrix::from_rows(device, &[[2.0, 0.0], [0.0, 4.0]]);
        let x = Lu::compute(a).solve(DeviceMatrix::from_rows(device, &[[2.0], [8.0]]));
        let dot = x.dot(&x);
        assert!(dot.clone().now_or_never().is_none());
        drop(hold);
        assert_eq!(wait(dot).unwrap(), 5.0);
    });
}

#[test]
fn short_work_passes_long_work() {
    on_each(|device, controls| {
        assert_all(wait(solve(device, 16, 1.0)), 1.0);
        let hold = controls.hold(Hold::Lanes);
        let long = solve(device, LARGE, 2.0);
        assert_all(wait(solve(device, 16, 3.0)), 3.0);
        drop(hold);
        assert_all(wait(long), 2.0);
    });
}

#[test]
fn short_work_on_an_awaited_result_does_not_follow_it_onto_its_lane() {
    on_each(|device, controls| {
        let a = wait(diagonal(device, LARGE, 1.0)).unwrap();
        wait(Llt::compute(&a, Side::Lower).log_determinant()).unwrap();
        let hold = controls.hold(Hold::Lanes);
        let launches = device.stats().launches;
        let llt = Llt::compute(&a, Side::Lower);
        eventually(|| device.stats().launches > launches);

        // The factorization ends, and is used, while the scheduler is busy.
        let stall = controls.stall();
        let _busy = DeviceMatrix::<f64>::zeros(device, 1, 1);
        dawdle();
        drop(hold);
        let llt = wait(llt).unwrap();
        let _hold = controls.hold(Hold::Lanes);
        let short = llt.log_determinant();
        drop(stall);
        eventually(|| short.clone().now_or_never().is_some());
        assert_eq!(wait(short).unwrap(), 0.0);
    });
}

#[test]
fn a_stream_orders_unrelated_work_and_reports_its_first_failure() {
    on_each(|device, controls| {
        let large = wait(diagonal(device, LARGE, -1.0)).unwrap();
        let stream = Stream::new(device);
        let hold = controls.hold(Hold::Lanes);
        let mut later = stream.run(|| {
            drop(Llt::compute(&large, Side::Lower));
            drop(Lu::compute(diagonal(device, 2, 0.0)));
            solve(device, 4, 5.0)
        });
        dawdle();
        assert!((&mut later).now_or_never().is_none());
        drop(hold);
        let first = wait(&stream).unwrap_err().kind();
        assert_eq!(first, ErrorKind::NotPositiveDefinite { pivot: 0 });
        assert_all(later.now_or_never().unwrap(), 5.0);
        assert_eq!(wait(stream).unwrap_err().kind(), first);
    });
}

#[test]
fn a_long_chain_needs_no_stack_and_keeps_no_ancestors() {
    on_each(|device, _| {
        let lu = Lu::compute(diagonal(device, 1, -1.0));
        let x = (0..10_001).fold(filled(device, 1, 1, 3.0), |x, _| lu.solve(x));
        assert_all(wait(x.to_host()), -3.0);
        eventually(|| device.stats().bytes_in_use <= 3 * 32);
    });
}

#[test]
fn a_future_that_only_waits_still_fails_once_its_stream_is_gone() {
    on_each(|device, controls| {
        wait(DeviceMatrix::<f64>::zeros(device, 1, 1)).unwrap();
        let hold = controls.hold(Hold::All);
        let _clog = clog(device);
        let failed = DeviceMatrix::<f64>::from_vec(device, 1, 1, Vec::new());
        let a = crate::SparseMatrix::identity(device, 1).with_values(failed);
        let negated = Stream::new(device).run(|| -&a);
        drop(hold);
        assert_eq!(wait(negated).unwrap_err().kind(), ErrorKind::Shape);
    });
}
