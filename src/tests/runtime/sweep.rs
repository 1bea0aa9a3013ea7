//! Sabotages each call that a varied program makes of its back end, one call a run.

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};

use super::*;
use crate::tests::mock_backend::Sabotage;
use crate::{
    Batch, BatchLu, DeviceMemory, ErrorKind, HostMemory, Iterative, Kernel, Method, Preconditioner,
    Result, SparseMatrix, Stream,
};

/// Starts one of each kind of work. Each future gives two, if it succeeds.
fn program(device: &Device, sparse: &SparseMatrix<f64>) -> Vec<BoxFuture<'static, Result<f64>>> {
    let last = |x: HostTransfer<f64>| async { Ok(*x.await?.as_slice().last().unwrap()) }.boxed();
    let stream = Stream::new(device);
    let dot = stream.run(|| filled(device, 2, 1, 1.0).squared_norm());
    let batch = Batch::from_fn(device, 3, 1, 1, |_, _, _| 0.5);
    let mut mapped = filled(device, 4, 4, 1.0).copy_in(DeviceMemory::Mapped);
    let nothing = Kernel::from_launcher("nothing", |_, _| Ok(()), |_| Ok(()));
    // SAFETY: it touches nothing.
    drop(unsafe { nothing.launch(device).write(&mut mapped).start() });
    mapped *= 2.0;
    let (reading, twos) = (mapped.read(), filled(device, 5000, 1, 2.0));
    let solving =
        Iterative::compute(Method::Cg, sparse.transpose(), Preconditioner::Jacobi).solve(&twos);
    let registering = HostMatrix::zeros_in(device, 5000, 1, HostMemory::Registered);
    vec![
        last(solve(device, 4, 2.0)),
        last(solve(device, LARGE, 2.0)),
        last(
            BatchLu::compute(batch)
                .solve(Batch::from_fn(device, 3, 1, 1, |_, _, _| 1.0))
                .item(2)
                .to_host(),
        ),
        last(twos.to_device(&Device::cpu()).to_device(device).to_host()),
        async move { stream.await.and(dot.await) }.boxed(),
        async { Ok(reading.await?[(3, 3)]) }.boxed(),
        async { solving.await?.x.max_abs().await }.boxed(),
        async move { Ok(twos.to_host_into(registering.await?).await?[(9, 0)]) }.boxed(),
    ]
}

/// Gives the failures, after checking all that succeeded.
fn run(device: &Device, sparse: &SparseMatrix<f64>, case: &str) -> Vec<crate::Error> {
    let (sender, receiver) = std::sync::mpsc::channel();
    let outcomes = join_all(program(device, sparse));
    thread::spawn(move || sender.send(wait(outcomes)));
    let outcomes = receiver.recv_timeout(Duration::from_secs(60));
    let outcomes = outcomes.unwrap_or_else(|_| panic!("{case}: a future hangs"));
    let wrong = outcomes.iter().flatten().find(|x| (*x - 2.0).abs() > 1e-9);
    assert_eq!(wrong, None, "{case}");
    outcomes.into_iter().filter_map(Result::err).collect()
}

fn sweep(how: Sabotage, kinds: &[ErrorKind]) {
    for backend in backends().into_iter().take(2) {
        let (mut seen, mut call, mut passes) = (Vec::new(), 0, 1);
        loop {
            let (backend, controls) = Controlled::wrap(Arc::clone(&backend));
            let device = Device::start(backend, None);
            let case = format!("{device}, call {call}");
            let sparse = wait(SparseMatrix::identity(&device, 5000)).unwrap();
            controls.sabotage(call, how);
            let failures = run(&device, &sparse, &case);
            // This also lets work end that no future waits for.
            let alive = wait(device.trim()).is_ok();
            let struck = controls.relent();
            for failure in &failures {
                assert!(
                    struck && kinds.contains(&failure.kind()),
                    "{case}: {failure:?}"
                );
                seen.push(failure.kind());
            }
            let again = run(&device, &sparse, &case);
            if wait(device.ready()).is_ok() {
                assert!(
                    again.is_empty(),
                    "{case}: the device does not recover: {again:?}"
                );
                drop(sparse);
                eventually(|| device.stats().bytes_in_use == 0);
            } else {
                assert!(struck && (alive || again.len() == 8), "{case}: {again:?}");
            }
            call += 1;
            if !struck {
                assert!(call > 41, "{case}: the program makes more calls than that");
                if kinds.iter().all(|kind| seen.contains(kind)) {
                    break;
                }
                // Timing orders the calls, so one pass may miss all those of some kind.
                assert!(passes < 4, "{seen:?}");
                (call, passes) = (0, passes + 1);
            }
        }
    }
}

#[test]
fn any_call_may_fail_once() {
    sweep(
        Sabotage::Fails(0),
        &[ErrorKind::Backend, ErrorKind::DeviceLost],
    );
}

#[test]
fn memory_may_run_out_at_any_call() {
    let kinds = [
        ErrorKind::OutOfMemory,
        ErrorKind::Backend,
        ErrorKind::DeviceLost,
    ];
    sweep(Sabotage::Fails(8), &kinds);
}

#[test]
fn any_call_may_panic() {
    sweep(
        Sabotage::Panics,
        &[ErrorKind::Backend, ErrorKind::DeviceLost],
    );
}
