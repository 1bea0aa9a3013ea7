//! Groups that a back end fuses take one launch, and fail together if that does.

use futures::future::{join, join_all, try_join_all};

use super::grouping::launches_after;
use super::*;
use crate::tests::mock_backend::Fault;
use crate::{DeviceScalar, ErrorKind};

/// Submits `commands` as one launch list, whose groups fuse up to `run` at a time, and whose first launch
/// meets any `fault`. Gives the launches that it took.
fn fused<F: Future>(
    (device, controls): (&Device, &Controls),
    (run, fault): (usize, Option<Fault>),
    commands: u64,
    submit: impl Fn() -> F,
) -> (u64, F::Output) {
    let outcome = launches_after(device, controls, commands, submit, || {
        controls.fuse(run);
        fault.into_iter().for_each(|fault| controls.inject(fault));
    });
    controls.fuse(0);
    outcome
}

/// `count` commands, each of which adds one to the value before.
fn counted(from: &DeviceScalar<f64>, count: usize) -> Vec<DeviceScalar<f64>> {
    let mut last = from.clone();
    let step = |_| {
        last = &last + 1.0;
        last.clone()
    };
    (0..count).map(step).collect()
}

#[test]
fn a_run_is_as_long_as_the_back_end_wants() {
    on_each(|device, controls| {
        let zero = DeviceScalar::new(device, 0.0);
        for (run, expected) in [(1, 7), (2, 4), (3, 3), (7, 1), (8, 1)] {
            let all = || try_join_all(counted(&zero, 7));
            let (launches, values) = fused((device, controls), (run, None), 7, all);
            assert_eq!(launches, expected, "runs of {run} on {device}");
            assert_eq!(values.unwrap(), [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]);
        }
    });
}

#[test]
fn a_failed_launch_fails_its_run_and_what_depends_on_that() {
    for fault in [Fault::Launch, Fault::Panic] {
        on_each(|device, controls| {
            let x = wait(filled(device, 4, 1, 2.0)).unwrap();
            // Five levels of one command each. The fourth waits for the third, which reads what it
            // overwrites, but takes nothing from it.
            let all = || {
                let mut y = x.copy().into_inner();
                let scaled = (y.sum() * &y).into_future();
                y.fill(5.0);
                join(scaled, y.sum())
            };
            for run in 1..=5 {
                let (launches, (scaled, sum)) =
                    fused((device, controls), (run, Some(fault)), 5, all);
                let cause = scaled.unwrap_err().to_string();
                assert!(
                    cause.contains("injected") || cause.contains("panicked"),
                    "{cause}"
                );
                let expected = if run <= 3 {
                    (2, Ok(20.0))
                } else {
                    (0, Err(cause))
                };
                let found = (launches, sum.map_err(|error| error.to_string()));
                assert_eq!(found, expected, "runs of {run} on {device}");
            }
        });
    }
}

#[test]
fn a_numerical_failure_in_a_run_stays_with_its_dependants() {
    on_each(|device, controls| {
        let [good, bad] = [4.0, -4.0].map(|value| wait(diagonal(device, 1, value)).unwrap());
        let all = || {
            let factor = |a| Llt::compute(a, Side::Lower);
            join_all([&good, &bad].map(|a| factor(a).solve(&good).norm() + 1.0))
        };
        let (launches, results) = fused((device, controls), (8, None), 8, all);
        assert_eq!(launches, 1, "{device}");
        let results = Vec::from_iter(results.into_iter().map(|x| x.map_err(|e| e.kind())));
        let failure = ErrorKind::NotPositiveDefinite { pivot: 0 };
        assert_eq!(results, [Ok(2.0), Err(failure)]);
    });
}
