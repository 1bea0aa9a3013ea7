//! Ordinary programs neither hang, nor lose data, nor take memory without bound.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};

use futures::executor::block_on;
use futures::future::join_all;
use linflow::{
    Batch, Device, DeviceMatrix, ErrorKind, Iterative, LinearOperator, Method, Preconditioner,
    Result, SparseMatrix, Stream,
};

use crate::common::*;

const MIB: usize = 1 << 20;

/// An operator of order 3 that runs a closure.
struct Closure<F>(F);

impl<F> LinearOperator<f64> for Closure<F>
where
    F: Fn(&DeviceMatrix<f64>) -> DeviceMatrix<f64> + Send + Sync + 'static,
{
    fn shape(&self) -> (usize, usize) {
        (3, 3)
    }

    fn apply(&self, x: &DeviceMatrix<f64>) -> DeviceMatrix<f64> {
        self.0(x)
    }
}

/// A solver for diag(1, 2, 4), and a right-hand side whose solution adds up to 7.
fn system(
    device: &Device,
    preconditioner: Preconditioner<f64>,
) -> (Iterative<f64>, DeviceMatrix<f64>) {
    let a = SparseMatrix::from_triplets(device, 3, 3, &[(0, 0, 1.0), (1, 1, 2.0), (2, 2, 4.0)]);
    let solver = Iterative::compute(Method::Cg, &a, preconditioner).into_inner();
    (solver, DeviceMatrix::filled(device, 3, 1, 4.0).into())
}

fn custom(
    apply: impl Fn(&DeviceMatrix<f64>) -> DeviceMatrix<f64> + Send + Sync + 'static,
) -> Preconditioner<f64> {
    Preconditioner::custom(Closure(apply))
}

async fn assert_solves((solver, b): &(Iterative<f64>, DeviceMatrix<f64>)) {
    let sum = solver.solve(b).await.unwrap().x.sum().await.unwrap();
    assert!((sum - 7.0).abs() < 1e-7, "{sum}");
}

#[test]
fn preconditioners_may_block_on_inner_solves() {
    for device in devices() {
        let nest = |(inner, _): (Iterative<f64>, _)| {
            system(device, custom(move |r| block_on(inner.solve(r)).unwrap().x))
        };
        let outer = nest(nest(system(device, Preconditioner::None)));
        block_on(join_all((0..20).map(|_| assert_solves(&outer))));
    }
}

#[tokio::test]
async fn other_solves_go_on_while_an_operator_blocks() {
    for device in devices() {
        let ((entered, has_entered), (release, released)) =
            (mpsc::channel(), mpsc::channel::<()>());
        let released = Mutex::new(released);
        let (solver, b) = system(
            device,
            custom(move |r| {
                _ = entered.send(());
                _ = released.lock().unwrap().recv();
                r.clone()
            }),
        );
        let blocked = solver.solve(&b);
        has_entered.recv().unwrap();
        assert_solves(&system(device, Preconditioner::Jacobi)).await;
        assert_solves(&system(device, custom(DeviceMatrix::clone))).await;
        drop(release);
        assert!((blocked.await.unwrap().x.sum().await.unwrap() - 7.0).abs() < 1e-7);
    }
}

#[tokio::test]
async fn an_operator_may_use_the_stream_of_its_own_solve() -> Result<()> {
    for device in devices() {
        let (stream, refusals) = (Stream::new(device), Arc::new(AtomicUsize::new(0)));
        let (own, counted) = (stream.clone(), Arc::clone(&refusals));
        let (solver, b) = system(
            device,
            custom(move |r| {
                let awaited = failure(block_on(own.clone().into_future()));
                counted.fetch_add(
                    usize::from(awaited == Some(ErrorKind::InvalidInput)),
                    Relaxed,
                );
                own.run(|| r.copy()).into()
            }),
        );
        let solving = stream.run(|| solver.solve(&b));
        (&stream).await?;
        assert!((solving.await?.x.sum().await? - 7.0).abs() < 1e-7);
        assert!(refusals.load(Relaxed) > 0);
    }
    Ok(())
}

/// All that the device has taken. Its pool keeps more than these tests need.
fn peak(device: &Device) -> usize {
    let stats = device.stats();
    (stats.bytes_in_use + stats.bytes_cached) as usize
}

#[tokio::test]
async fn products_do_not_run_ahead_of_the_sums_that_free_them() -> Result<()> {
    for device in own_devices().await? {
        // Products of an inner dimension of one are quick, and their results are 512 KiB.
        let u = DeviceMatrix::filled(&device, 256, 1, 1.0_f64);
        for (limit, steps) in [(8 * MIB, 100), (64 * MIB, 400), (usize::MAX, 3000)] {
            device.set_memory_limit(limit);
            let mut s = DeviceMatrix::<f64>::zeros(&device, 256, 256);
            for step in 0..steps {
                match step % 3 {
                    0 => s += &u * u.transpose(),
                    1 => s -= -(&u * u.transpose()),
                    _ => s += (&u * u.transpose()).cwise_mul(&u * u.transpose()),
                }
            }
            assert_eq!(s.element(255, 3).await?, steps as f64, "{device}");
        }
        let bound = if device.is_gpu() { 1024 } else { 160 };
        assert!(peak(&device) < bound * MIB, "{device}: {}", peak(&device));
    }
    Ok(())
}

#[tokio::test]
async fn separate_chains_that_each_need_most_of_the_memory_take_turns() -> Result<()> {
    for device in own_devices().await? {
        device.set_memory_limit(16 * MIB);
        let chain = |k: i32| {
            let part = DeviceMatrix::filled(&device, MIB / 8, 6, f64::from(k));
            (&part + &part).max_abs()
        };
        for (largest, k) in join_all((0..20).map(chain)).await.into_iter().zip(0..) {
            assert_eq!(largest?, f64::from(2 * k), "{device}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_matrix_that_cannot_grow_keeps_its_elements() -> Result<()> {
    for device in own_devices().await? {
        device.set_memory_limit(16 * MIB);
        let mut a = DeviceMatrix::filled(&device, 2, 2, 1.0_f64).into_inner();
        let _taken = DeviceMatrix::<f64>::zeros(&device, MIB / 8, 10).await?;
        // Too large to address, past the limit, and within the limit but more than is free.
        for n in [usize::MAX, 1 << 20, 1000] {
            let kind = if n == usize::MAX {
                ErrorKind::Shape
            } else {
                ErrorKind::OutOfMemory
            };
            assert_eq!(failure(a.reserve(n, n).await), Some(kind));
            assert_eq!(failure(a.resize(n, n).await), Some(kind));
            assert_eq!((a.shape(), a.sum().await?), ((2, 2), 4.0), "{device}");

            a.resize(n, n);
            let error = a.sum().await.unwrap_err();
            assert!(error.matrix_before_resize::<f32>().is_none());
            a = error.matrix_before_resize().unwrap();
            assert_eq!((a.shape(), a.sum().await?), ((2, 2), 4.0), "{device}");
        }
        a.reserve(1 << 20, 1 << 20);
        assert_eq!((a.capacity(), a.sum().await?), ((2, 2), 4.0), "{device}");
        a.reserve(8, 8).await?;
        a.resize(3, 3).await?;
        assert_eq!((a.capacity(), a.sum().await?), ((8, 8), 4.0), "{device}");
    }
    Ok(())
}

#[tokio::test]
async fn a_matrix_that_could_not_grow_is_written_in_place() -> Result<()> {
    for device in own_devices().await? {
        device.set_memory_limit(16 * MIB);
        let mut a = DeviceMatrix::filled(&device, MIB / 8, 10, 1.0_f64).await?;
        let refused = a.resize(MIB / 8, 11).await;
        assert_eq!(failure(refused), Some(ErrorKind::OutOfMemory));
        a.add_scalar(1.0);
        a.resize(MIB / 8, 11);
        a = a.ready().await.unwrap_err().matrix_before_resize().unwrap();
        a.add_scalar(1.0);
        assert_eq!(a.max_abs().await?, 3.0, "{device}");
    }
    Ok(())
}

#[tokio::test]
async fn a_matrix_grows_many_times_in_the_memory_of_two() -> Result<()> {
    for device in own_devices().await? {
        for (limit, awaits) in [(16, true), (16, false), (4096, false)] {
            device.trim().await?;
            device.set_memory_limit(limit * MIB);
            let mut a = DeviceMatrix::filled(&device, 1024, 700, 1.0_f64).await?;
            for cols in 701..if limit == 16 { 720 } else { 900 } {
                let resizing = a.resize(1024, cols);
                if awaits {
                    resizing.await?;
                }
            }
            let (mut sum, mut most) = (a.sum().into_future(), 0);
            let sum = loop {
                most = most.max(device.stats().bytes_in_use);
                match futures::poll!(&mut sum) {
                    std::task::Poll::Ready(sum) => break sum?,
                    std::task::Poll::Pending => std::thread::yield_now(),
                }
            };
            assert_eq!(sum, 1024.0 * 700.0, "{device}");
            let bound = if device.is_gpu() { 800 } else { 200 };
            assert!(most < bound * MIB as u64, "{device}: {most}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_solve_is_not_held_for_work_that_waits_for_it() -> Result<()> {
    for device in own_devices().await? {
        device.set_memory_limit(64 * MIB);
        let log = DeviceMatrix::<f64>::zeros(&device, MIB / 8, 10).await?;
        let log = Arc::new(Mutex::new(log));
        let (shared, first) = (Arc::clone(&log), std::sync::Once::new());
        let identity = Closure(move |x: &DeviceMatrix<f64>| {
            let mut y = x.clone();
            first.call_once(|| {
                let ones = DeviceMatrix::filled(x.device(), MIB / 8, 10, 1.0);
                *shared.lock().unwrap() += &ones;
                y = (ones.max_abs() * x).into_inner();
            });
            y
        });
        let cg = Iterative::from_operator(&device, Method::Cg, identity, Preconditioner::None);
        let b = DeviceMatrix::filled(&device, 3, 1, 2.0);
        let solving = {
            // This write waits for the solve, and the operator's write waits for this one.
            let mut log = log.lock().unwrap();
            Stream::new(&device).run(|| (cg.solve(&b), log.add_scalar(1.0)).0)
        };
        assert!((solving.await?.x.sum().await? - 6.0).abs() < 1e-12);
        let largest = log.lock().unwrap().max_abs();
        assert_eq!(largest.await?, 2.0, "{device}");
    }
    Ok(())
}

#[tokio::test]
async fn a_write_to_adopted_memory_goes_there_or_fails() -> Result<()> {
    for device in devices() {
        let mut memory = DeviceMatrix::filled(device, 2, 2, 1.0_f64).await?;
        let pointer = memory.lend_mut().await?.pointer();
        // SAFETY: `memory` outlives the work, and is read only when no write is pending.
        let adopt = || unsafe { DeviceMatrix::<f64>::adopt_raw(device, pointer, 2, 2, 2, ()) };
        for case in 0..3 {
            let mut a = adopt().into_inner();
            let view = a.col(0);
            match case {
                0 => a.fill(5.0),
                1 => a += view.sum() * &memory,
                _ => _ = a.copy_from_host(from_fn(2, 2, |_, _| 5.0)),
            }
            assert_eq!(view.sum().await?, 2.0);
            drop(view);
            a.fill(6.0);
            let error = a.ready().await.unwrap_err();
            assert!(error.to_string().contains("adopted memory"), "{error}");
            assert_eq!(memory.sum().await?, 4.0, "{device}");
        }
        let mut a = adopt().into_inner();
        let (kept, moved) = (a.copy(), a.to_device(&Device::cpu()));
        a += kept.transpose();
        let mut items = Batch::from_matrix(a, 2, 1).into_inner();
        items *= DeviceMatrix::filled(device, 1, 1, 3.0);
        items.ready().await?;
        assert_eq!((memory.sum().await?, moved.sum().await?), (24.0, 4.0));
    }
    Ok(())
}
