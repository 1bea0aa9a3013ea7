//! Users' pointers and streams. On a GPU the other party is plain cudarc.

use futures::channel::oneshot;
use linflow::{Device, DeviceMatrix, ErrorKind, Lu, Result, Side, Stream};

use crate::common::*;

/// Memory that linflow does not know as the storage of the matrices under test: a loan of `values`.
async fn foreign(device: &Device, values: &[f64]) -> Result<(DeviceMatrix<f64>, u64)> {
    let mut owner = DeviceMatrix::from_slice(device, values.len(), 1, values).await?;
    let pointer = owner.lend_mut().await?.pointer();
    Ok((owner, pointer))
}

/// A 2×2 matrix with a gap of nines after each column.
const GAPPED: [f64; 6] = [4.0, 2.0, 9.0, 2.0, 10.0, 9.0];

#[tokio::test]
async fn viewed_memory_is_read_in_place_and_never_written() -> Result<()> {
    for device in devices() {
        let (memory, pointer) = foreign(device, &GAPPED).await?;
        let (owner, returned) = oneshot::channel::<()>();
        // SAFETY: `memory` is left alone until the owner has been dropped.
        let view =
            |owner| unsafe { DeviceMatrix::<f64>::view_raw(device, pointer, 2, 2, 3, owner) };
        let mut a = view(Some(owner)).await?;
        assert_eq!(a.lend().await?.pointer(), pointer);
        let sum = a.sum();
        a *= 2.0;
        let l = linflow::Llt::compute(view(None), Side::Lower).l();
        assert_ne!(view(None).lend_mut().await?.pointer(), pointer);
        assert_eq!(
            (sum.await?, a.sum().await?, l.sum().await?),
            (18.0, 36.0, 6.0)
        );
        assert!(
            returned.await.is_err(),
            "the write moved the matrix off the memory"
        );
        assert_eq!(memory.to_host().await?.as_slice(), GAPPED);
    }
    Ok(())
}

#[tokio::test]
async fn writes_to_adopted_memory_are_never_skipped_and_spare_its_gaps() -> Result<()> {
    for device in devices() {
        let (memory, pointer) = foreign(device, &GAPPED).await?;
        let (owner, returned) = oneshot::channel::<()>();
        // SAFETY: `memory` is left alone until the owner has been dropped.
        let mut a =
            unsafe { DeviceMatrix::adopt_raw(device, pointer, 2, 2, 3, owner) }.into_inner();
        let slow = Lu::compute(DeviceMatrix::<f64>::identity(device, 300)).inverse();
        a += slow.block(0, 0, 2, 2);
        a *= DeviceMatrix::from_rows(device, &[[2.0, 0.0], [0.0, 1.0]]);
        a.resize(2, 1);
        a.resize(3, 1);
        drop(a);
        assert!(returned.await.is_err());
        assert_eq!(
            memory.to_host().await?.as_slice(),
            [10.0, 4.0, 9.0, 2.0, 11.0, 9.0]
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_layout_is_refused_and_its_owner_released() {
    for device in devices() {
        for (pointer, shape, ld, cause) in [
            (0, (2, 2), 2, "null"),
            (8, (2, 2), 2, "aligned"),
            (16, (3, 2), 2, "leading dimension"),
            (16, (2, 2), usize::MAX, "too large"),
        ] {
            let (owner, returned) = oneshot::channel::<()>();
            // SAFETY: it is refused, so the pointer is never used.
            let mut a = unsafe {
                DeviceMatrix::<C64>::adopt_raw(device, pointer, shape.0, shape.1, ld, owner)
            };
            let error = (&a).await.unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
            assert!(returned.await.is_err());
            a.fill(C64::ONE);
            assert_eq!(a.max_abs().await.unwrap(), 1.0, "it has storage of its own");
        }
    }
}

#[tokio::test]
async fn a_loan_describes_a_view_and_keeps_its_memory() -> Result<()> {
    for device in devices() {
        let mut a = DeviceMatrix::from_fn(device, 4, 3, |i, j| (i + 4 * j) as f64).into_inner();
        let (whole, part) = (a.lend().await?, a.block(1, 1, 2, 2).lend().await?);
        assert_eq!(
            (part.pointer() - whole.pointer(), part.leading_dimension()),
            (40, 4)
        );
        a.fill(0.0);
        drop(a);
        // SAFETY: the loan is the owner.
        let seen = unsafe { DeviceMatrix::<f64>::view_raw(device, part.pointer(), 2, 2, 4, part) };
        drop(whole);
        assert_eq!(seen.to_host().await?.as_slice(), [5.0, 6.0, 9.0, 10.0]);
        assert_eq!(failure(seen.row(2).lend().await), Some(ErrorKind::Shape));
    }
    Ok(())
}

#[test]
fn the_cpu_follows_no_cuda_stream() {
    // SAFETY: it is refused.
    let stream = unsafe { Stream::from_cuda(&Device::cpu(), std::ptr::null_mut(), ()) };
    assert_eq!(failure(stream), Some(ErrorKind::InvalidInput));
}

#[cfg(feature = "cuda")]
mod with_cudarc {
    use std::sync::Arc;

    use cudarc::driver::{CudaContext, DevicePtr, LaunchConfig, PushKernelArg, result};
    use linflow::{Kernel, KernelResult};

    use super::*;

    /// Takes a tenth of a second before it writes.
    const SLOW_FILL: &str = r#"
        extern "C" __global__ void slow_fill(double* x, double value) {
            for (long long start = clock64(); clock64() - start < 200000000;) {}
            x[threadIdx.x] = value;
        }"#;

    #[tokio::test]
    #[ignore = "needs a GPU"]
    async fn on_a_real_gpu_our_work_follows_their_stream() -> KernelResult {
        let device = gpu();
        let context = CudaContext::new(device.cuda_ordinal().unwrap())?;
        let module = context.load_module(cudarc::nvrtc::compile_ptx(SLOW_FILL)?)?;
        let slow_fill = module.load_function("slow_fill")?;
        for theirs in [context.new_stream()?, context.default_stream()] {
            let mut x = theirs.alloc_zeros::<f64>(64)?;
            let (raw, pointer) = (theirs.cu_stream().cast(), x.device_ptr(&theirs).0);
            // SAFETY: the stream is its own owner.
            let ours = unsafe { Stream::from_cuda(device, raw, Arc::clone(&theirs)) }?;
            for value in [1.0, 2.0, 3.0] {
                let config = LaunchConfig {
                    grid_dim: (1, 1, 1),
                    block_dim: (64, 1, 1),
                    shared_mem_bytes: 0,
                };
                // SAFETY: `x` has an element for each thread, and outlives the awaited sum.
                let sum = unsafe {
                    theirs
                        .launch_builder(&slow_fill)
                        .arg(&mut x)
                        .arg(&value)
                        .launch(config)?;
                    ours.run(|| DeviceMatrix::<f64>::view_raw(device, pointer, 64, 1, 64, ()).sum())
                };
                assert_eq!(sum.await?, 64.0 * value);
            }
        }
        Ok(())
    }

    #[tokio::test]
    async fn their_calls_take_their_place_among_ours() -> Result<()> {
        let copy = Kernel::from_launcher(
            "copy",
            |args, stream| {
                assert!(args.read::<f64>(0).is_err(), "the host cannot see it");
                let (to, from, (rows, cols)) = (args.pointer(1)?, args.pointer(0)?, args.shape(0)?);
                // SAFETY: both hold so many doubles.
                Ok(unsafe { result::memcpy_dtod_async(to, from, 8 * rows * cols, stream.cast()) }?)
            },
            |args| {
                args.write::<f64>(1)?.copy_from_slice(args.read(0)?);
                Ok(())
            },
        );
        for device in devices() {
            let inverse = Lu::compute(DeviceMatrix::<f64>::identity(device, 600) * 0.5).inverse();
            let mut y = DeviceMatrix::<f64>::zeros(device, 600, 600);
            // SAFETY: the shapes are equal.
            drop(unsafe { copy.launch(device).read(&inverse).write(&mut y).start() });
            drop(inverse);
            assert_eq!(y.sum().await?, 1200.0);
        }
        Ok(())
    }
}
