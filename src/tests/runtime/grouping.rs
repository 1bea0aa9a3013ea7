//! Separate calls become few launches, and work that no one wants becomes none.

use futures::future::join_all;

use super::*;
use crate::tests::mock_backend::Hold;
use crate::{Lu, Stream};

/// The launches that `submit`'s `commands` take when they are all waiting at once.
pub(super) fn launches_for<F: Future>(
    device: &Device,
    controls: &Controls,
    commands: u64,
    submit: impl Fn() -> F,
) -> (u64, F::Output) {
    launches_after(device, controls, commands, submit, || ())
}

/// As [`launches_for`], and calls `prepare` just before the queues are let go.
pub(super) fn launches_after<F: Future>(
    device: &Device,
    controls: &Controls,
    commands: u64,
    submit: impl Fn() -> F,
    prepare: impl FnOnce(),
) -> (u64, F::Output) {
    // A first run loads the kernels.
    wait(submit());
    wait(DeviceMatrix::<f64>::zeros(device, 1, 1)).unwrap();
    let hold = controls.hold(Hold::All);
    let _clog = clog(device);
    let before = device.stats();
    let work = submit();
    eventually(|| device.stats().commands == before.commands + commands);
    prepare();
    drop(hold);
    let output = wait(work);
    (device.stats().launches - before.launches, output)
}

#[test]
fn solves_of_mixed_sizes_take_one_launch_a_step() {
    on_each(|device, controls| {
        let all = || join_all((0..64).map(|k| solve(device, 9 + k % 8, k as f64)));
        let (launches, results) = launches_for(device, controls, 64 * 5, all);
        assert_eq!(
            launches, 3,
            "upload, factor, and solve with its download on {device}"
        );
        results
            .into_iter()
            .zip(0..)
            .for_each(|(x, k)| assert_all(x, f64::from(k)));
    });
}

#[test]
fn chains_at_different_stages_share_launches() {
    on_each(|device, controls| {
        let (a, b) = (
            wait(diagonal(device, 16, 4.0)).unwrap(),
            wait(filled(device, 16, 1, 8.0)).unwrap(),
        );
        let llt = wait(Llt::compute(&a, Side::Lower)).unwrap();
        let x = wait(llt.solve(&b)).unwrap();
        let stages = || {
            let late =
                Stream::new(device).run(|| Llt::compute(&a, Side::Lower).solve(&b).to_host());
            let early = Stream::new(device).run(|| llt.solve(&b).to_host());
            join_all([x.to_host(), early, late])
        };
        let (launches, results) = launches_for(device, controls, 6, stages);
        assert_eq!(launches, 3, "factor, solve and download on {device}");
        results.into_iter().for_each(|x| assert_all(x, 2.0));
    });
}

#[test]
fn a_download_that_a_solve_makes_itself_behaves_as_any_other() {
    on_each(|device, controls| {
        let solved = |value: f64| {
            let b = DeviceMatrix::from_fn(device, 9, 11, |i, j| value * (i + 9 * j) as f64);
            Lu::compute(diagonal(device, 9, value)).solve_transpose(b)
        };
        let submit = || {
            let (x, singular, unwanted) = (solved(2.0), solved(0.0), solved(4.0));
            drop(unwanted.to_host());
            let downloads = [
                x.to_host(),
                x.to_host(),
                unwanted.to_host(),
                singular.to_host(),
            ];
            join_all(downloads)
        };
        let (launches, mut results) = launches_for(device, controls, 17, submit);
        assert_eq!(
            launches, 4,
            "only second downloads need a launch on {device}"
        );
        let kind = results.pop().unwrap().unwrap_err().kind();
        assert_eq!(kind, crate::ErrorKind::Singular { pivot: 0 });
        for x in results {
            assert_eq!(
                x.unwrap().into_vec(),
                Vec::from_iter((0..99).map(f64::from))
            );
        }
    });
}

#[test]
fn reductions_and_their_arithmetic_take_one_launch_a_step() {
    on_each(|device, controls| {
        let xs = Vec::from_iter((1..=50).map(|n| wait(filled(device, n * n, 1, 2.0)).unwrap()));
        let all = || join_all(xs.iter().map(|x| x.dot(x) / x.norm()));
        let (launches, results) = launches_for(device, controls, 50 * 3, all);
        assert_eq!(launches, 2, "{device}");
        results
            .into_iter()
            .zip(1..)
            .for_each(|(x, n)| assert_eq!(x.unwrap(), f64::from(2 * n)));
    });
}

#[test]
fn work_on_different_streams_is_grouped() {
    on_each(|device, controls| {
        let on_a_stream = |k| Stream::new(device).run(|| solve(device, 16, f64::from(k)));
        let all = || join_all((0..64).map(on_a_stream));
        let (launches, results) = launches_for(device, controls, 64 * 5, all);
        assert_eq!(launches, 5, "one for each step of a stream on {device}");
        results
            .into_iter()
            .zip(0..)
            .for_each(|(x, k)| assert_all(x, f64::from(k)));
    });
}

#[test]
fn a_chain_whose_handles_are_gone_is_skipped() {
    on_each(|device, controls| {
        // Work that is skipped loads no kernels, and without them it would go to a lane.
        assert_all(wait(solve(device, 16, 1.0)), 1.0);
        wait(Lu::compute(diagonal(device, 8, 2.0)).determinant()).unwrap();
        let submit = || {
            drop(solve(device, 16, 1.0));
            drop(Lu::compute(diagonal(device, 8, 2.0)).determinant());
            DeviceMatrix::<f64>::zeros(device, 2, 2)
        };
        let (launches, zeros) = launches_for(device, controls, 9, submit);
        assert_eq!(launches, 1, "{device}");
        assert_all(wait(zeros.unwrap().to_host()), 0.0);
    });
}

#[test]
fn a_chain_of_long_calls_whose_handles_are_gone_is_skipped() {
    on_each(|device, controls| {
        let a = wait(diagonal(device, 1100, 4.0)).unwrap();
        let submit = |a: &DeviceMatrix<f64>| {
            // The stream keeps the chain behind the held queue until it has been dropped.
            Stream::new(device).run(|| {
                let zeros = DeviceMatrix::<f64>::zeros(device, 2, 2);
                drop(Llt::compute(a, Side::Lower).solve(a).to_host());
                zeros
            })
        };
        wait(DeviceMatrix::<f64>::zeros(device, 1, 1)).unwrap();
        let hold = controls.hold(Hold::All);
        let _clog = clog(device);
        let before = device.stats();
        let _zeros = submit(&a);
        // This follows the chain, which reads `a`.
        let last = Llt::compute(a, Side::Lower);
        eventually(|| device.stats().commands == before.commands + 5);
        drop(hold);
        wait(last).unwrap();
        assert_eq!(device.stats().launches - before.launches, 2, "{device}");
    });
}

#[test]
fn middle_sizes_share_a_launch_on_a_lane() {
    on_each(|device, controls| {
        let a = wait(diagonal(device, LARGE, 4.0)).unwrap();
        wait(Llt::compute(&a, Side::Lower)).unwrap();
        wait(DeviceMatrix::<f64>::zeros(device, 1, 1)).unwrap();
        // Each follows the held urgent queue, so that all become ready together.
        let hold = controls.hold(Hold::Urgent);
        let _clog = clog(device);
        let before = device.stats();
        let factor = |_| {
            Stream::new(device).run(|| {
                (
                    DeviceMatrix::<f64>::zeros(device, 1, 1),
                    Llt::compute(&a, Side::Lower),
                )
            })
        };
        let (_zeros, factors): (Vec<_>, Vec<_>) = (0..8).map(factor).unzip();
        eventually(|| device.stats().commands == before.commands + 16);
        drop(hold);
        assert!(wait(join_all(factors)).iter().all(Result::is_ok));
        assert_eq!(device.stats().launches - before.launches, 2, "{device}");
    });
}
