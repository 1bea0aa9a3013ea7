//! Calls of programs under back-pressure and faults.

use futures::future::join_all;

use super::{eventually, filled, on_each, wait};
use crate::tests::mock_backend::{Fault, Hold};
use crate::{Arg, Device, DeviceMatrix, ErrorKind, Program};

fn square(device: &Device) -> Program<DeviceMatrix<f64>, DeviceMatrix<f64>> {
    let square = Program::compile(device, Arg::<f64>::matrix(1, 1), |a| &a * &a);
    wait(square).unwrap()
}

#[test]
fn calls_that_wait_together_share_launches() {
    on_each(|device, controls| {
        let (square, three) = (square(device), wait(filled(device, 1, 1, 3.0)).unwrap());
        let (stall, before) = (controls.stall(), device.stats().launches);
        let from_host = Vec::from_iter((0..500).map(|k| square.call_host(&[f64::from(k)])));
        let on_device = Vec::from_iter((0..500).map(|_| square.call(&three).to_host()));
        drop(stall);
        for (k, result) in wait(join_all(from_host)).into_iter().enumerate() {
            assert_eq!(result.unwrap()[(0, 0)], (k * k) as f64);
        }
        for result in wait(join_all(on_device)) {
            assert_eq!(result.unwrap()[(0, 0)], 9.0);
        }
        assert!(device.stats().launches - before < 100);
    });
}

#[test]
fn a_full_queue_turns_calls_away_until_it_has_drained() {
    on_each(|device, controls| {
        let (square, three) = (square(device), wait(filled(device, 1, 1, 3.0)).unwrap());
        device.set_queue_limit(100);
        let hold = controls.hold(Hold::All);
        let calls = Vec::from_iter((0..1000).map(|_| square.call(&three)));
        let from_host = square.call_host(&[3.0]);
        assert_eq!(wait(from_host).unwrap_err().kind(), ErrorKind::Overloaded);
        drop(hold);
        let outcomes = wait(join_all(calls));
        assert!(outcomes[0].is_ok());
        let last = outcomes[999].as_ref().unwrap_err();
        assert_eq!(last.kind(), ErrorKind::Overloaded);
        eventually(|| wait(three.ready()).is_ok());
        assert_eq!(wait(square.call_host(&[3.0])).unwrap()[(0, 0)], 9.0);
    });
}

#[test]
fn a_failed_launch_fails_its_calls_and_no_later_ones() {
    on_each(|device, controls| {
        let square = square(device);
        for fault in [Fault::Launch, Fault::Panic] {
            controls.inject(fault);
            let error = wait(square.call_host(&[2.0])).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Backend, "{fault:?}");
            assert_eq!(wait(square.call_host(&[3.0])).unwrap()[(0, 0)], 9.0);
        }
    });
}
