//! Faults that concern a whole process. Each test runs itself again, in a child.

use std::time::{Duration, Instant};
use std::{env, thread};

use futures::FutureExt;
use futures::executor::block_on;
use futures::future::join_all;
use linflow::{
    Device, DeviceMatrix, ErrorKind, Iterative, Kernel, Lu, Method, Preconditioner, Result,
    SparseMatrix, Svd,
};

use crate::child::{CHILD, falls_back, in_child};
use crate::common::*;

#[test]
fn the_process_may_exit_with_work_in_flight() -> Result<()> {
    let Ok(note) = env::var(CHILD) else {
        for delay in ["0", "20", "300"] {
            in_child(delay, |child| child);
        }
        return Ok(());
    };
    let (mut pending, devices) = (Vec::new(), block_on(own_devices())?);
    for (device, n) in devices
        .iter()
        .flat_map(|device| [8, 600].map(|n| (device, n)))
    {
        let a = DeviceMatrix::from_fn(device, n, n, |i, j| 1.0 / (i + 2 * j + 1) as f64);
        for _ in 0..50 {
            pending.extend([
                Lu::compute(&a).inverse().to_host(),
                Svd::compute(&a).solve(&a).to_host(),
            ]);
        }
    }
    thread::sleep(Duration::from_millis(note.parse().unwrap()));
    std::process::exit(0)
}

#[test]
#[ignore = "needs a GPU"]
fn on_a_real_gpu_an_illegal_access_fails_every_pending_and_later_future() -> Result<()> {
    if env::var(CHILD).is_err() {
        gpu();
        in_child("", |child| child);
        return Ok(());
    }
    const SOURCE: &str = "__global__ void stray(double* y, double* nowhere) { *y = *nowhere; }";
    let stray = Kernel::new(SOURCE, "stray", |_| Ok(()));
    block_on(async {
        let (device, other) = (Device::auto().await?, Device::auto().await?);
        let work = |y: &DeviceMatrix<f64>| {
            let (device, n) = (y.device(), y.nrows());
            let solving = Iterative::compute(
                Method::Cg,
                SparseMatrix::identity(device, n),
                Preconditioner::Jacobi,
            )
            .solve(y.col(0));
            [
                Lu::compute(y).inverse().to_host().map(failure).boxed(),
                y.block(0, 0, 4, 4).sum().map(failure).boxed(),
                y.lend().map(failure).boxed(),
                solving.map(failure).boxed(),
            ]
        };
        let mut y = DeviceMatrix::<f64>::identity(&device, 600).await?;
        // Every kernel is compiled before the clock starts.
        assert_eq!(join_all(work(&y)).await, [None; 4]);
        stray.compile(&device).await?;
        let elsewhere = y.to_device(&other).await?;

        let start = Instant::now();
        // SAFETY: it is not, and this process is there to bear that.
        let done = unsafe {
            stray
                .launch(&device)
                .threads(1)
                .write(&mut y)
                .value(8_u64)
                .start()
        };
        let pending: Vec<_> = (0..100).flat_map(|_| work(&y)).collect();
        let error = done.await.unwrap_err();
        assert!(error.to_string().contains("ILLEGAL_ADDRESS"), "{error}");
        let mut failures = join_all(pending).await;
        failures.extend(join_all(work(&y)).await);
        failures.extend([
            failure(device.ready().await),
            failure(elsewhere.sum().await),
        ]);
        eprintln!(
            "all {} futures had failed after {:?}",
            failures.len(),
            start.elapsed()
        );
        assert!(
            failures
                .iter()
                .all(|kind| *kind == Some(ErrorKind::DeviceLost)),
            "{failures:?}"
        );
        let moved = y.to_device(&Device::cpu());
        assert_eq!(failure((&moved).await), Some(ErrorKind::Backend));
        assert_eq!(
            DeviceMatrix::filled(moved.device(), 2, 2, 1.0)
                .sum()
                .await?,
            4.0
        );
        Ok(())
    })
}

#[test]
fn with_no_visible_gpu_the_cpu_stands_in() -> Result<()> {
    match env::var(CHILD) {
        Ok(cause) => falls_back(&cause)?,
        Err(_) => {
            let has_gpu = devices().iter().any(Device::is_gpu);
            in_child(if has_gpu { "NO_DEVICE" } else { "" }, |child| {
                child
                    .env("CUDA_VISIBLE_DEVICES", "")
                    .env_remove("LINFLOW_DEVICE")
            });
        }
    }
    Ok(())
}

/// A library with none of cuFFT's functions comes first on a child's search path.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[test]
#[ignore = "needs a GPU"]
fn on_a_real_gpu_without_cufft_only_large_transforms_fail() -> Result<()> {
    use std::fs;

    if env::var(CHILD).is_ok() {
        return block_on(async {
            let device = Device::auto().await?;
            let ones = |len| DeviceMatrix::filled(&device, len, 1, 1.0_f64);
            let error = ones(1 << 21).rfft().irfft(1 << 21).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unavailable);
            assert!(error.to_string().contains("cuFFT"), "{error}");
            assert!((ones(64).rfft().max_abs().await? - 64.0).abs() < 1e-12);
            Ok(())
        });
    }
    gpu();
    let maps = fs::read_to_string("/proc/self/maps")?;
    let is_libc = |word: &&str| word.contains("/libc.so") || word.contains("/libc-");
    let libc = maps.split_whitespace().find(is_libc).unwrap();
    let folder = env::temp_dir().join(format!("linflow-no-cufft-{}", std::process::id()));
    fs::create_dir_all(&folder)?;
    std::os::unix::fs::symlink(libc, folder.join("libcufft.so.12"))?;
    let others = env::var("LD_LIBRARY_PATH").map_or(String::new(), |path| format!(":{path}"));
    let path = format!("{}{others}", folder.display());
    in_child("", |child| child.env("LD_LIBRARY_PATH", path));
    Ok(fs::remove_dir_all(folder)?)
}

#[cfg(unix)]
#[test]
fn a_forked_child_gets_errors_from_its_parents_devices_and_can_open_its_own() -> Result<()> {
    if env::var(CHILD).is_err() {
        in_child("fork", |child| child);
        return Ok(());
    }
    for device in block_on(own_devices())? {
        let a = block_on(DeviceMatrix::<f64>::identity(&device, 300))?;
        let sparse = block_on(SparseMatrix::<f64>::identity(&device, 300))?;
        let (pending, job) = (Svd::compute(&a).values().sum(), &sparse + &sparse);
        // SAFETY: the child only uses linflow, and ends without unwinding or running exit handlers.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let checks = move || {
                let errors = [
                    block_on(pending).err(),
                    block_on(job).err(),
                    block_on(a.sum()).err(),
                    block_on(DeviceMatrix::from_rows(&device, &[[1.0]]).to_host()).err(),
                    block_on(&sparse * &sparse).err(),
                    block_on(device.ready()).err(),
                    block_on(device.trim()).err(),
                ];
                for error in errors.map(Option::unwrap) {
                    assert!(error.to_string().contains("forked"), "{error}");
                }
                drop((a, sparse, device));
                let own =
                    block_on(Device::all()).map_or_else(|_| Device::cpu(), |mut all| all.remove(0));
                let sparse = SparseMatrix::<f64>::identity(&own, 100_000);
                let sum = block_on(&sparse + sparse.transpose()).unwrap();
                assert_eq!(block_on(sum.values().sum()).unwrap(), 200_000.0);
                block_on(own.trim()).unwrap();
            };
            let failed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(checks)).is_err();
            // SAFETY: it ends the process.
            unsafe { libc::_exit(failed.into()) };
        }
        let mut status = -1;
        // SAFETY: `status` can be written.
        let ended = unsafe { libc::waitpid(child, &mut status, 0) };
        assert_eq!((ended, status), (child, 0));
        assert!((block_on(pending)? - 300.0).abs() < 1e-9);
        assert_eq!(block_on(job)?.nnz(), 300);
    }
    Ok(())
}

#[cfg(target_os = "linux")]
#[test]
fn a_child_that_is_forked_while_threads_sleep_loses_no_wake_up() {
    if env::var(CHILD).is_err() {
        in_child("fork", |child| child);
        return;
    }
    let open_and_work = || {
        [(); 3].map(|()| {
            let device = Device::cpu();
            for _ in 0..6 {
                let a = DeviceMatrix::filled(&device, 150, 150, 1.0_f64);
                for sum in [(); 4].map(|()| (&a * &a).sum()) {
                    assert_eq!(block_on(sum.into_future()).unwrap(), 3_375_000.0);
                }
                thread::sleep(Duration::from_millis(1));
            }
            device
        })
    };
    let _asleep = open_and_work();
    for _ in 0..4 {
        // SAFETY: the child only uses linflow, and ends without unwinding or running exit handlers.
        // `status` can be written.
        unsafe {
            let (child, mut status) = (libc::fork(), -1);
            if child == 0 {
                libc::alarm(60);
                libc::_exit(std::panic::catch_unwind(open_and_work).is_err().into());
            }
            assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
        }
    }
}
