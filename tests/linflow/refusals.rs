//! A lack of memory in a group fails only the calls that would fail alone.

use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use futures::future::{join_all, try_join_all};
use linflow::{Device, DeviceMatrix, ErrorKind, Kernel, Lu, Op, Result, Scalar};

use crate::common::*;

const MIB: usize = 1 << 20;
/// So few LU factorizations of this order each get a vendor's call on a stream of their own.
const ORDER: usize = 600;
const FEW: usize = 4;

/// Starts an operation on each input, so that all wait for the same earlier work and are grouped.
fn grouped<T: Scalar, R>(
    mut inputs: Vec<DeviceMatrix<T>>,
    start: impl FnMut(DeviceMatrix<T>) -> R,
) -> Vec<R> {
    let (device, barrier) = (inputs[0].device().clone(), Arc::new(Barrier::new(2)));
    let [on_gpu, on_cpu] = [(); 2].map(|()| Arc::clone(&barrier));
    let wait = |barrier: &Barrier| {
        barrier.wait();
        Ok(())
    };
    let waits = Kernel::from_launcher("wait", move |_, _| wait(&on_gpu), move |_| wait(&on_cpu));
    let passes = Kernel::from_launcher("pass", |_, _| Ok(()), |_| Ok(()));
    // These two fill their lane, and the operations must wait outside it.
    for kernel in [waits, passes] {
        let launch = (inputs.iter_mut()).fold(kernel.launch(&device), |launch, x| launch.write(x));
        // SAFETY: the kernel touches nothing.
        drop(unsafe { launch.start() });
    }
    thread::sleep(Duration::from_millis(5));
    let started = inputs.into_iter().map(start).collect();
    thread::sleep(Duration::from_millis(5));
    barrier.wait();
    started
}

/// Leaves so many `bytes` free. The ballast that it gives makes the limit large, as that bounds a group.
async fn leave_free(device: &Device, bytes: usize) -> Result<Vec<DeviceMatrix<f32>>> {
    // The small one keeps a chunk for other small blocks.
    let zeros = [64 * MIB, 1].map(|len| DeviceMatrix::zeros(device, len, 1));
    let ballast = try_join_all(zeros).await?;
    device.trim().await?;
    let stats = device.stats();
    device.set_memory_limit((stats.bytes_in_use + stats.bytes_cached) as usize + bytes);
    Ok(ballast)
}

async fn copies<T: Scalar>(a: &Op<DeviceMatrix<T>>, count: usize) -> Result<Vec<DeviceMatrix<T>>> {
    try_join_all((0..count).map(|_| a.copy())).await
}

#[tokio::test]
async fn transforms_whose_scratch_does_not_fit_at_once_take_turns() -> Result<()> {
    let x = random::<f64>(512, 256, &mut Rng::with_seed(1));
    for device in own_devices().await? {
        let spectrum = upload(&device, &x).rfft2();
        let spectra = copies(&spectrum, FEW).await?;
        // Each result takes 1 MiB, and on a GPU its scratch a little more.
        let _ballast = leave_free(&device, FEW * MIB + 5 * MIB / 2).await?;
        let started = grouped(spectra, |spectrum| (spectrum.irfft2(512), spectrum));
        for (found, _) in &started {
            found.ready().await?;
        }
        device.set_memory_limit(usize::MAX);
        for (found, _) in started {
            assert_close(&found.to_host().await?, &x, &device.to_string());
        }
    }
    Ok(())
}

#[tokio::test]
async fn factorizations_in_place_need_no_more_room_together_than_alone() -> Result<()> {
    let mut rng = Rng::with_seed(2);
    let (a, b) = (
        positive_definite::<f64>(ORDER, &mut rng),
        random(ORDER, 1, &mut rng),
    );
    for device in own_devices().await? {
        let (on_a, mut fitted) = (upload(&device, &a), false);
        for free in [0, 4 * MIB, 64 * MIB] {
            let mut inputs = copies(&on_a, FEW + 1).await?;
            let _ballast = leave_free(&device, free).await?;
            let alone = Lu::compute(inputs.pop().unwrap()).await;
            let together = join_all(grouped(inputs, Lu::compute)).await;
            device.set_memory_limit(usize::MAX);
            fitted |= alone.is_ok();
            for lu in together {
                match lu {
                    Ok(lu) => {
                        let x = lu.solve(upload(&device, &b)).to_host().await?;
                        assert_solves(&a, &x, &b, &device.to_string());
                    }
                    Err(error) => assert!(
                        alone.is_err() && error.kind() == ErrorKind::OutOfMemory,
                        "{device}, {free} bytes free: {error}"
                    ),
                }
            }
        }
        assert!(fitted, "{device}");
    }
    Ok(())
}

#[cfg(all(feature = "cuda", target_os = "linux"))]
mod on_mocks {
    use std::env;

    use linflow::{Complex, Side};

    use super::*;
    use crate::child::CHILD;
    use crate::mock::Mocks;

    #[tokio::test]
    #[ignore = "needs a C compiler"]
    async fn a_side_stream_without_room_for_its_handles_fails_no_call() -> Result<()> {
        if env::var(CHILD).is_err() {
            let mocks = Mocks::new();
            for fault in ["cusolverDnCreate 2 1", "cublasCreate_v2 3 1"] {
                let log = mocks.run("", &[("MOCK_FAULT", fault)]);
                assert!(log.contains("failed"), "no side stream was tried: {log}");
            }
            return Ok(());
        }
        let device = Device::cuda(0).await?;
        let a = DeviceMatrix::<f64>::identity(&device, ORDER);
        try_join_all(grouped(copies(&a, FEW).await?, Lu::compute)).await?;
        // Two long solves with one column each go to the vendor too.
        let a = DeviceMatrix::<f64>::identity(&device, 1000).await?;
        let sides = copies(&DeviceMatrix::zeros(&device, 1000, 1), 2).await?;
        try_join_all(grouped(sides, |b| a.triangular(Side::Lower).solve(b))).await?;
        Ok(())
    }

    #[tokio::test]
    #[ignore = "needs a C compiler"]
    async fn a_workspace_that_does_not_fit_fails_its_own_call_and_its_dependants() -> Result<()> {
        if env::var(CHILD).is_err() {
            Mocks::new().run("", &[]);
            return Ok(());
        }
        let device = Device::cuda(0).await?;
        let expected = [None, Some(ErrorKind::OutOfMemory), None];
        // The results take 7 MB, and the work areas 1, 11 and 1.
        let signals = [70_000, 700_000, 70_001].map(|len| DeviceMatrix::zeros(&device, len, 1));
        let signals: Vec<DeviceMatrix<Complex<f32>>> = try_join_all(signals).await?;
        let ballast = leave_free(&device, 10 * MIB).await?;
        let (sums, _signals): (Vec<_>, Vec<_>) =
            (grouped(signals, |x| (x.fft().sum(), x)).into_iter()).unzip();
        assert!(join_all(sums).await.into_iter().map(failure).eq(expected));
        drop(ballast);
        device.set_memory_limit(usize::MAX);

        // These share a kernel's class, and their workspaces take 0.54, 0.82 and 0.54 MB.
        let matrices = [260, 320, 260].map(|n| DeviceMatrix::<C64>::identity(&device, n));
        let matrices = try_join_all(matrices).await?;
        let _ballast = leave_free(&device, 3 * MIB / 4).await?;
        let factors = join_all(grouped(matrices, Lu::compute)).await;
        assert!(factors.into_iter().map(failure).eq(expected));
        Ok(())
    }
}
