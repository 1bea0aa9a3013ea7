//! Tests of the runtime's promises that need a held queue or an injected fault.

mod algebra;
mod fairness;
mod faults;
mod few_cores;
mod fft;
mod fusion;
mod grouping;
mod interruptions;
mod lending;
mod lifetimes;
mod limits;
mod ordering;
mod programs;
mod sweep;

use std::future::IntoFuture;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::mock_backend::{Controlled, Controls, backends};
use crate::{Device, DeviceMatrix, HostMatrix, HostTransfer, Llt, Op, Side};

/// An order whose factorization runs on a lane on every back end.
const LARGE: usize = 256;

/// Runs `test` on a new, controlled device for each back end.
fn on_each(test: impl Fn(&Device, &Arc<Controls>)) {
    for backend in backends() {
        let (backend, controls) = Controlled::wrap(backend);
        test(&Device::start(backend, None), &controls);
    }
}

pub(super) fn wait<F: IntoFuture>(future: F) -> F::Output {
    futures::executor::block_on(future.into_future())
}

/// Waits for something that another thread will bring about. The limit only ends a hang.
#[track_caller]
pub(super) fn eventually(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(
            start.elapsed() < Duration::from_secs(60),
            "it never happened"
        );
        thread::sleep(Duration::from_millis(1));
    }
}

/// `value` times the identity.
fn diagonal(device: &Device, n: usize, value: f64) -> Op<DeviceMatrix<f64>> {
    DeviceMatrix::from_fn(device, n, n, |i, j| if i == j { value } else { 0.0 })
}

fn filled(device: &Device, rows: usize, cols: usize, value: f64) -> Op<DeviceMatrix<f64>> {
    DeviceMatrix::from_vec(device, rows, cols, vec![value; rows * cols])
}

/// A system of order `n` whose solution is all `x`.
fn solve(device: &Device, n: usize, x: f64) -> HostTransfer<f64> {
    let llt = Llt::compute(diagonal(device, n, 4.0), Side::Lower);
    llt.solve(filled(device, n, 1, 4.0 * x)).to_host()
}

#[track_caller]
fn assert_all(matrix: crate::Result<HostMatrix<f64>>, value: f64) {
    let matrix = matrix.unwrap();
    assert!(!matrix.as_slice().is_empty());
    assert_eq!(
        matrix.as_slice().iter().find(|&&x| x != value),
        None,
        "expected {value}"
    );
}

/// Fills the held urgent queue, so that later short work waits in the scheduler. On a GPU the
/// kernel for these must have been loaded, or they would go to a lane.
fn clog(device: &Device) -> [Op<DeviceMatrix<f64>>; 2] {
    [(); 2].map(|()| {
        let launches = device.stats().launches;
        let op = DeviceMatrix::zeros(device, 1, 1);
        eventually(|| device.stats().launches > launches);
        op
    })
}
