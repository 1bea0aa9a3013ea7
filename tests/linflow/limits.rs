//! Limits on memory, and chains of any length.

use futures::future::join_all;
use linflow::{DeviceMatrix, DeviceMemory, ErrorKind, HostMatrix, Result, SelfAdjointEigen, Side};

use crate::common::*;

const MIB: usize = 1 << 20;

fn mebibytes(device: &linflow::Device, count: usize) -> linflow::Op<DeviceMatrix<f64>> {
    DeviceMatrix::filled(device, MIB / 8, count, 1.0)
}

#[tokio::test]
async fn past_its_limit_an_operation_fails_and_the_device_goes_on() -> Result<()> {
    for device in own_devices().await? {
        let held = |stats: linflow::Stats| (stats.bytes_in_use + stats.bytes_cached) as usize;
        drop(mebibytes(&device, 48).await?);
        device.set_memory_limit(32 * MIB);
        assert_eq!(device.memory_limit(), 32 * MIB);
        let first = mebibytes(&device, 20).await?;
        for kind in [
            DeviceMemory::Device,
            DeviceMemory::Managed,
            DeviceMemory::Mapped,
        ] {
            let error = first.copy_in(kind).sum().await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::OutOfMemory);
            let text = error.to_string();
            assert!(text.contains("20971520 bytes were asked for"), "{text}");
            assert!(text.contains("of its limit of 33554432 are free"), "{text}");
        }
        assert_eq!(first.max_abs().await?, 1.0);
        // What is cached for one size or kind makes way for another.
        drop(first);
        assert_eq!(mebibytes(&device, 28).max_abs().await?, 1.0);
        assert!(
            held(device.stats()) <= 32 * MIB,
            "{device}: {:?}",
            device.stats()
        );
        let never = DeviceMatrix::<f64>::from_fn(&device, MIB, 5, |_, _| unreachable!());
        assert_eq!(failure(never.await), Some(ErrorKind::OutOfMemory));
        device.set_memory_limit(usize::MAX);
        assert_eq!(mebibytes(&device, 48).max_abs().await?, 1.0);
    }
    Ok(())
}

#[tokio::test]
async fn a_refusal_names_the_block_or_the_shape_that_does_not_fit() -> Result<()> {
    for device in own_devices().await? {
        let zeros = |rows, cols| DeviceMatrix::<f64>::zeros(&device, rows, cols);
        let refusal = async |op: linflow::Op<DeviceMatrix<f64>>, words: &str| {
            let error = op.await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::OutOfMemory);
            assert!(error.to_string().contains(words), "{error}");
        };
        device.set_memory_limit(MIB);
        refusal(
            zeros(1, 1),
            "8 bytes were asked for, which take a block of 2097152, and 1048576 of",
        )
        .await;
        device.set_memory_limit(63 * MIB);
        refusal(
            zeros(MIB / 8, 63),
            "take a block of 67108864, and 66060288 of",
        )
        .await;
        let words = "a 4096×4096 matrix does not fit";
        refusal(zeros(4096, 1) * zeros(1, 4096), words).await;
        refusal(
            DeviceMatrix::from_fn(&device, 4096, 4096, |_, _| 0.0),
            words,
        )
        .await;
    }
    Ok(())
}

#[tokio::test]
async fn an_overwrite_mends_a_matrix_that_could_not_grow() -> Result<()> {
    const HUGE: usize = 1 << 22;
    for (device, case) in devices().iter().flat_map(|d| (0..6).map(move |k| (d, k))) {
        // A single column has no gaps, however much room there is.
        let cols = 1 + case / 3;
        let mut a = DeviceMatrix::filled(device, 2, cols, 1.0_f64).into_inner();
        a.resize(HUGE, HUGE);
        a.resize(2, cols);
        assert_eq!(failure(a.ready().await), Some(ErrorKind::OutOfMemory));
        assert_eq!(a.capacity(), (2, cols));
        let threes = from_fn(2, cols, |_, _| 3.0);
        match case % 3 {
            0 => a.fill(3.0),
            1 => a.assign(upload(device, &threes)),
            _ => _ = a.copy_from_host(threes.clone()).await?,
        }
        assert_eq!(a.to_host().await?, threes, "{device}, case {case}");
    }
    Ok(())
}

#[tokio::test]
async fn a_matrix_keeps_its_room_when_the_limit_is_lowered() -> Result<()> {
    for device in own_devices().await? {
        let mut a = DeviceMatrix::filled(&device, 2, 2, 1.0_f64).into_inner();
        a.reserve(1024, 1024);
        a.ready().await?;
        device.set_memory_limit(MIB);
        a.fill(3.0);
        assert_eq!(a.capacity(), (1024, 1024), "{device}");
        a.resize(512, 512);
        a.ready().await?;
        device.set_memory_limit(usize::MAX);
        assert_eq!(a.sum().await?, 12.0, "{device}");
    }
    Ok(())
}

#[tokio::test]
async fn work_that_fits_step_by_step_stays_within_a_limit() -> Result<()> {
    for device in own_devices().await? {
        device.set_memory_limit(16 * MIB);
        let ones = mebibytes(&device, 2);
        let chain = (0..50).fold(mebibytes(&device, 2), |sum, _| sum + &ones);
        assert_eq!(chain.max_abs().await?, 51.0, "{device}");
        drop(chain);
        for largest in join_all((0..50).map(|_| (&ones + &ones).max_abs())).await {
            assert_eq!(largest?, 2.0, "{device}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_cpus_large_temporaries_count_and_their_refusal_fails_no_other_call() -> Result<()> {
    let cpu = linflow::Device::cpu();
    cpu.set_memory_limit(12 * MIB);
    // A prime length, whose plan and buffers take many times the 2 MiB of its signal.
    let (long, short) = (262_139, 251);
    let transform = |len| DeviceMatrix::filled(&cpu, len, 1, 1.0_f64).rfft().max_abs();
    let found = join_all([short, long, short].map(transform)).await;
    assert_eq!(failure(found[1].clone()), Some(ErrorKind::OutOfMemory));
    assert!((found[0].clone()? - 251.0).abs() < 1e-9 && found[2].is_ok());
    cpu.set_memory_limit(256 * MIB);
    assert!((transform(long).await? - long as f64).abs() < 1e-6);
    drop(found);
    cpu.trim().await?;
    assert!(cpu.stats().bytes_in_use < MIB as u64);
    Ok(())
}

#[tokio::test]
async fn trimming_leaves_only_what_is_in_use() -> Result<()> {
    for device in own_devices().await? {
        let kept = mebibytes(&device, 3).await?;
        kept.copy_in(DeviceMemory::Managed).await?;
        kept.copy().sum().await?;
        assert!(device.stats().bytes_in_use + device.stats().bytes_cached >= 8 << 20);
        device.trim().await?;
        let stats = device.stats();
        assert_eq!(
            (stats.bytes_in_use, stats.bytes_cached),
            (3 << 20, 0),
            "{device}"
        );
        assert_eq!(kept.max_abs().await?, 1.0);
    }
    Ok(())
}

/// An operating system would grant each of these, and kill the process when it was written.
#[tokio::test]
async fn sizes_that_the_host_cannot_back_are_refused() -> Result<()> {
    let cpu = linflow::Device::cpu();
    let len = cpu.memory_limit() / 8 - MIB / 8;
    let (rows, cols) = (1 << 12, len >> 12);
    let pageable = linflow::HostMemory::Pageable;
    // Its temporaries are several times the size of the matrix. That is never written, and so never
    // backed by memory.
    let n = (len / 6).isqrt();
    let untouched = |rows, cols| {
        let zeros = vec![0.0_f64; rows * cols];
        let pointer = zeros.as_ptr() as u64;
        // SAFETY: the `Vec` is its own owner.
        unsafe { DeviceMatrix::<f64>::view_raw(&cpu, pointer, rows, cols, rows, zeros) }
    };
    let mut errors = vec![
        DeviceMatrix::<f64>::zeros(&cpu, rows, cols)
            .await
            .unwrap_err(),
        DeviceMatrix::<f64>::from_fn(&cpu, rows, cols, |_, _| unreachable!())
            .await
            .unwrap_err(),
        HostMatrix::<f64>::zeros_in(&cpu, rows, cols, pageable)
            .await
            .unwrap_err(),
        SelfAdjointEigen::compute(untouched(n, n), Side::Lower)
            .await
            .unwrap_err(),
    ];
    // So are those of a transform whose length has no factor up to 11, unless the longest one fits.
    let rough = len / 16 / 2310 * 2310 + 1;
    if rough <= i32::MAX as usize {
        errors.push(untouched(rough, 1).rfft().await.unwrap_err());
    }
    for error in errors {
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert!(error.to_string().contains("are free"), "{error}");
    }
    assert_eq!(mebibytes(&cpu, 1).max_abs().await?, 1.0);
    Ok(())
}

#[test]
fn a_chain_of_a_million_needs_no_stack_and_keeps_no_ancestors() -> Result<()> {
    let chain = async || {
        for device in own_devices().await? {
            // A sixtieth of what its results add up to.
            device.set_memory_limit(4 * MIB);
            let one = DeviceMatrix::filled(&device, 32, 1, 1.0_f64);
            let last = (0..1_000_000).fold(one.copy(), |sum, _| sum + &one);
            assert_eq!(last.max_abs().await?, 1_000_001.0, "{device}");
            let dropped = (0..100_000).fold(last, |sum, _| sum + &one);
            drop(dropped);
        }
        Ok(())
    };
    let small_stack = std::thread::Builder::new().stack_size(256 << 10);
    small_stack
        .spawn(move || futures::executor::block_on(chain()))?
        .join()
        .unwrap()
}

#[tokio::test]
async fn a_matrix_as_large_as_the_device_fails_with_the_bytes_asked_for_and_free() -> Result<()> {
    for device in &own_devices().await? {
        // Filling the card would starve other tests, so that is a part of the benchmark `load`.
        let (rows, cols) = (1 << 17, (device.memory_limit() >> 20) - 1);
        let error = DeviceMatrix::<f64>::zeros(device, rows, cols)
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert!(error.to_string().contains(" are free"), "{error}");
        assert_eq!(DeviceMatrix::filled(device, 2, 2, 1.0).sum().await?, 4.0);
    }
    Ok(())
}
