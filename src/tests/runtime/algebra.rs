//! What the operators cost, in commands, launches and memory.

use futures::future::join_all;

use super::grouping::launches_for;
use super::*;
use crate::tests::mock_backend::{Fault, Hold};
use crate::{ErrorKind, Qr, Svd};

/// The commands that `work` submits, and the most bytes that they add while they run.
fn cost(device: &Device, controls: &Controls, work: impl FnOnce()) -> (u64, u64) {
    let before = device.stats();
    let _hold = controls.hold(Hold::All);
    work();
    eventually(|| device.stats().launches > before.launches);
    let after = device.stats();
    (
        after.commands - before.commands,
        after.bytes_in_use.saturating_sub(before.bytes_in_use),
    )
}

#[test]
fn an_update_is_one_command_with_no_temporary() {
    on_each(|device, controls| {
        let mut x = wait(filled(device, 8, 8, 1.0)).unwrap();
        let p = wait(filled(device, 8, 8, 0.5)).unwrap();
        let alpha = p.trace();
        wait(&alpha).unwrap();
        assert_eq!(
            cost(device, controls, || x += &alpha * p.transpose()),
            (1, 0)
        );
        wait(x.ready()).unwrap();
        assert_eq!(
            cost(device, controls, || x -= 3.0 * p.adjoint() * &p),
            (1, 0)
        );
        assert_all(wait(x.to_host()), -3.0);
        x.resize(4, 8);
        assert_eq!(cost(device, controls, || _ = x.resize(8, 8)).1, 0);
        assert_eq!(wait(x.sum()).unwrap(), -96.0);
    });
}

#[test]
fn a_thousand_kalman_updates_take_tens_of_launches() {
    on_each(|device, controls| {
        let h = wait(DeviceMatrix::from_fn(device, 6, 12, |i, j| {
            f64::from(i == j % 6)
        }))
        .unwrap();
        let (p, r) = (
            wait(diagonal(device, 12, 1.0)).unwrap(),
            wait(diagonal(device, 6, 2.0)).unwrap(),
        );
        let x = wait(filled(device, 12, 1, 1.0)).unwrap();
        let update = |k: u32| {
            let z = filled(device, 6, 1, f64::from(k));
            let hp = &h * &p;
            let gain = Llt::compute(&hp * h.transpose() + &r, Side::Lower)
                .solve(&hp)
                .transpose();
            let (x, p) = (&x + &gain * (z - &h * &x), &p - &gain * &hp);
            futures::future::join(x.to_host(), p.trace())
        };
        let (launches, results) =
            launches_for(device, controls, 14_000, || join_all((0..1000).map(update)));
        assert!(launches < 60, "{launches} launches on {device}");
        for ((x, trace), k) in results.into_iter().zip(0..) {
            assert_all(x, 1.0 + (f64::from(k) - 2.0) / 4.0);
            assert_eq!(trace.unwrap(), 9.0);
        }
    });
}

#[test]
fn small_triangular_and_least_squares_solves_are_grouped() {
    on_each(|device, controls| {
        let a = wait(diagonal(device, 8, 2.0)).unwrap();
        let b = wait(filled(device, 8, 1, 8.0)).unwrap();
        let solve = |k: usize| {
            let y = a.triangular(Side::Upper).solve(&b);
            Qr::compute(a.block(0, 0, 8, 5 + k % 4)).solve(y).to_host()
        };
        let (launches, results) =
            launches_for(device, controls, 400, || join_all((0..100).map(solve)));
        // The sizes lie in two classes, for the factors and for their solves.
        assert!(launches <= 5, "{launches} launches on {device}");
        results.into_iter().for_each(|x| assert_all(x, 2.0));
    });
}

#[test]
fn a_long_decomposition_holds_up_no_other_work() {
    on_each(|device, controls| {
        assert_all(wait(solve(device, 8, 1.0)), 1.0);
        let a = wait(diagonal(device, LARGE, 3.0)).unwrap();
        let (launches, hold) = (device.stats().launches, controls.hold(Hold::Lanes));
        let largest = Svd::compute_values(&a).max_abs();
        eventually(|| device.stats().launches > launches);
        assert_all(wait(solve(device, 8, 2.0)), 2.0);
        drop(hold);
        assert!((wait(largest).unwrap() - 3.0).abs() < 1e-12);
    });
}

#[test]
fn a_write_to_a_block_that_is_never_launched_fails_the_other_blocks_too() {
    on_each(|device, controls| {
        let mut a = wait(filled(device, 4, 4, 1.0)).unwrap();
        controls.inject(Fault::Launch);
        a.col_mut(3).fill(2.0);
        a.col_mut(0).fill(3.0);
        assert_eq!(wait(a.col(1).sum()).unwrap_err().kind(), ErrorKind::Backend);
        a.fill(5.0);
        assert_all(wait(a.to_host()), 5.0);
    });
}
