//! The host and users' code get memory only when the device has done with it.

use futures::FutureExt;
use futures::channel::oneshot;

use super::*;
use crate::tests::mock_backend::{Fault, Hold};
use crate::{DeviceMemory, ErrorKind, HostMemory, Kernel};

/// Waits until a command that was submitted after all others so far has come and gone.
fn settle(device: &Device) {
    wait(DeviceMatrix::<f64>::zeros(device, 0, 0)).unwrap();
}

#[test]
fn a_guard_waits_for_the_work_that_it_could_race_with() {
    on_each(|device, controls| {
        let mut a = wait(diagonal(device, LARGE, 4.0).copy_in(DeviceMemory::Mapped)).unwrap();
        let hold = controls.hold(Hold::Lanes);
        let l = Llt::compute(&a, Side::Lower)
            .l()
            .copy_in(DeviceMemory::Mapped);
        assert_eq!(
            wait(a.read()).unwrap()[(0, 0)],
            4.0,
            "readers need not wait for readers"
        );
        let (mut writing, mut reading) = (a.write(), l.read());
        settle(device);
        assert!((&mut writing).now_or_never().is_none() && (&mut reading).now_or_never().is_none());
        drop(hold);
        wait(writing).unwrap().as_mut_slice().fill(f64::NAN);
        assert_eq!(wait(reading).unwrap()[(LARGE - 1, LARGE - 1)], 2.0);
    });
}

#[test]
fn an_abandoned_transfer_keeps_its_host_matrix() {
    on_each(|device, controls| {
        for kind in [
            HostMemory::Pageable,
            HostMemory::Pinned,
            HostMemory::Registered,
        ] {
            let host = |value| {
                let mut host = wait(HostMatrix::zeros_in(device, LARGE, LARGE, kind)).unwrap();
                host.as_mut_slice().fill(value);
                host
            };
            let mut a = wait(filled(device, LARGE, LARGE, 1.0)).unwrap();
            let hold = controls.hold(Hold::All);
            drop((a.to_host_into(host(2.0)), a.copy_from_host(host(3.0))));
            let sevens = [(); 4].map(|()| host(7.0));
            drop(hold);
            assert_all(wait(a.to_host()), 3.0);
            sevens
                .into_iter()
                .for_each(|host| assert_all(Ok(host), 7.0));
        }
    });
}

#[test]
fn an_owner_is_kept_until_the_last_reader_is_done() {
    on_each(|device, controls| {
        let loan = wait(diagonal(device, LARGE, 4.0).lend()).unwrap();
        let (pointer, (sender, mut returned)) = (loan.pointer(), oneshot::channel::<()>());
        let hold = controls.hold(Hold::Lanes);
        // SAFETY: the loan is part of the owner.
        let a = unsafe {
            DeviceMatrix::<f64>::view_raw(device, pointer, LARGE, LARGE, LARGE, (loan, sender))
        };
        let trace = Llt::compute(a, Side::Lower).l().trace();
        settle(device);
        assert_eq!(returned.try_recv(), Ok(None));
        drop(hold);
        assert_eq!(wait(trace).unwrap(), 2.0 * LARGE as f64);
        assert!(wait(returned).is_err());
    });
}

#[test]
fn a_kernel_whose_input_was_never_computed_does_not_run() {
    on_each(|device, controls| {
        let kernel = Kernel::from_launcher(
            "never",
            |_, _| std::process::abort(),
            |_| std::process::abort(),
        );
        for (fault, kind) in [
            (Fault::Allocate, ErrorKind::OutOfMemory),
            (Fault::Launch, ErrorKind::Backend),
        ] {
            let a = wait(diagonal(device, 8 * LARGE, 4.0)).unwrap();
            let mut y = wait(filled(device, 1, 1, 0.0)).unwrap();
            let tries = if fault == Fault::Allocate { 4 } else { 1 };
            (0..tries).for_each(|_| controls.inject(fault));
            let unwritten = &a * &a;
            let launch = (0..6).fold(kernel.launch(device), |launch, _| launch.read(&a));
            // SAFETY: it touches nothing.
            let done = unsafe { launch.read(&unwritten).write(&mut y).start() };
            assert_eq!(wait(done).unwrap_err().kind(), kind);
            assert_eq!(wait(y.sum()).unwrap_err().kind(), kind);
        }
        eventually(|| device.stats().bytes_in_use == 0);
    });
}
