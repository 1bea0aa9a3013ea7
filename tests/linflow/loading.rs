//! Which of NVIDIA's libraries are used, what their statuses become, and what may happen during their
//! first use. Each test runs itself again in children, on mocks.

#![cfg(all(feature = "cuda", target_os = "linux"))]

use std::time::Duration;
use std::{env, fs, process, thread};

use futures::executor::block_on;
use linflow::{Device, DeviceMatrix, ErrorKind, Llt, Result, Side, SparseLu, SparseMatrix};

use crate::child::{CHILD, falls_back};
use crate::mock::{Held, Mocks, files};

/// Calls each of the toolkit's libraries.
async fn use_every_library(ordinal: usize) -> Result<()> {
    let device = Device::cuda(ordinal).await?;
    let a = DeviceMatrix::<f64>::identity(&device, 1100);
    (&a * &a).await?;
    Llt::compute(&a, Side::Lower).await?;
    DeviceMatrix::<f32>::zeros(&device, 1 << 21, 1)
        .rfft()
        .await?;
    Ok(())
}

#[track_caller]
fn assert_only_version(log: &str, major: u32) {
    let functions =
        "nvrtcCompileProgram cublasLtCreate cublasCreate_v2 cusolverDnCreate cufftCreate";
    for function in functions.split(' ') {
        let calls = log.lines().filter(|line| line.contains(function));
        assert!(calls.eq([format!("called {function} of {major}")]), "{log}");
    }
}

#[test]
#[ignore = "needs a C compiler"]
fn the_driver_and_the_cards_choose_one_version() -> Result<()> {
    if let Ok(ordinals) = env::var(CHILD) {
        let open = |ordinal: &str| block_on(use_every_library(ordinal.parse().unwrap()));
        return ordinals.split(' ').try_for_each(open);
    }
    let mocks = Mocks::new();
    // An old toolkit's unversioned names are never used.
    for name in ["libnvrtc.so", "libcuda.so", "libcublas.so"] {
        mocks.spoil(name);
    }
    for (version, cards, ordinals, major) in [
        ("13000", "90", "0", 13),
        ("14020", "75", "0", 13),
        ("12090", "90", "0", 12),
        ("13000", "70", "0", 12),
        ("13000", "90 70", "0 1", 12),
        ("13000", "61 90", "1", 13),
        ("13000", "120 70", "0", 13),
    ] {
        let log = mocks.run(
            ordinals,
            &[("MOCK_VERSION", version), ("MOCK_CARDS", cards)],
        );
        assert_only_version(&log, major);
    }
    // A version that lacks a part is passed over whole.
    let [nvrtc, _, _, cublas, cusolver, _] = files(13);
    for part in [nvrtc, cublas, cusolver] {
        mocks.spoil(&part);
        assert_only_version(&mocks.run("0", &[]), 12);
        mocks.link(&part, "cuda-13.so");
    }
    Ok(())
}

#[test]
#[ignore = "needs a C compiler"]
fn a_toolkit_need_not_be_on_the_search_path() -> Result<()> {
    if env::var(CHILD).is_ok() {
        return block_on(use_every_library(0));
    }
    let mocks = Mocks::new();
    let (root, folder) = (mocks.folder(), mocks.folder().join("lib64"));
    fs::create_dir(&folder)?;
    for file in files(13) {
        fs::copy(root.join(&file), folder.join(&file))?;
        mocks.write(&file, "not a library");
    }
    assert_only_version(&mocks.run("", &[("CUDA_HOME", root.to_str().unwrap())]), 13);
    Ok(())
}

#[test]
#[ignore = "needs a C compiler"]
fn a_missing_or_old_driver_or_library_is_named() -> Result<()> {
    if let Ok(cause) = env::var(CHILD) {
        return falls_back(&cause);
    }
    let mocks = Mocks::new();
    for (variable, value, cause) in [
        (
            "MOCK_VERSION",
            "11080",
            "is for CUDA 11.8; 12 or later is needed",
        ),
        ("MOCK_FAULT", "cuInit 100", "cuInit failed with error 100"),
        (
            "MOCK_FAULT",
            "cuDevicePrimaryCtxRetain 46",
            "Retain failed with error 46",
        ),
        ("MOCK_CARDS", "", "the driver shows 0 GPU(s)"),
        ("MOCK_CARDS", "61", "lacks compute capability 7.0"),
        (
            "MOCK_CARDS",
            "130",
            "not for sm_130; install CUDA 13 or 12's",
        ),
    ] {
        mocks.run(cause, &[(variable, value)]);
    }
    mocks.spoil("libcusolver.so.11");
    mocks.run(
        "the driver is for CUDA 12: cuSOLVER is too old",
        &[("MOCK_VERSION", "12040")],
    );
    mocks.spoil("libnvrtc.so.12");
    mocks.run(
        "sm_70 needs CUDA 12: NVRTC is too old",
        &[("MOCK_CARDS", "70")],
    );
    mocks.spoil("libcublasLt.so.13");
    mocks.run("cuBLASLt is too old", &[]);
    mocks.build(
        "libcuda.so.1",
        "driver.c driver-stubs.c -DcuLaunchKernelEx=gone",
    );
    mocks.run("driver is too old: it has no cuLaunchKernelEx", &[]);
    mocks.write("libcuda.so.1", "not a library");
    mocks.run("the NVIDIA driver (libcuda.so.1) could not be loaded", &[]);
    Ok(())
}

#[test]
#[ignore = "needs a C compiler"]
fn without_cufft_only_large_transforms_fail() -> Result<()> {
    if env::var(CHILD).is_err() {
        let mocks = Mocks::new();
        mocks.spoil("libcufft.so.12");
        mocks.run("", &[]);
        return Ok(());
    }
    block_on(async {
        let device = Device::cuda(0).await?;
        let ones = |len| DeviceMatrix::filled(&device, len, 1, 1.0_f64);
        let error = ones(1 << 21).rfft().irfft(1 << 21).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(error.to_string().contains("cuFFT"), "{error}");
        ones(64).rfft().await.map(drop)
    })
}

#[test]
#[ignore = "needs a C compiler"]
fn any_status_is_reported_and_only_a_fatal_one_loses_the_device() -> Result<()> {
    let Ok(note) = env::var(CHILD) else {
        let mocks = Mocks::new();
        for (fault, fate) in [
            ("cuLaunchKernel 810", "lost"),
            ("cuLaunchKernel 911", "lost"),
            ("cuEventQuery 911", "lost"),
            // No version of CUDA has these yet.
            ("cuLaunchKernel 54321", "kept"),
            ("cuLaunchKernel -3", "kept"),
            ("nvrtcCompileProgram 4321", "kept"),
        ] {
            let status = fault.split_once(' ').unwrap().1;
            mocks.run(&format!("{status} {fate}"), &[("MOCK_FAULT", fault)]);
        }
        return Ok(());
    };
    let (status, fate) = note.split_once(' ').unwrap();
    block_on(async {
        let device = Device::cuda(0).await?;
        let error = DeviceMatrix::filled(&device, 2, 2, 1.0).await.unwrap_err();
        assert!(error.to_string().contains(status), "{error}");
        let found = (error.kind(), device.ready().await.is_ok());
        match fate {
            "lost" => assert_eq!(found, (ErrorKind::DeviceLost, false)),
            _ => assert_eq!(found, (ErrorKind::Backend, true)),
        }
        Ok(())
    })
}

#[cfg(target_env = "gnu")]
#[test]
#[ignore = "needs a C compiler"]
fn any_thread_may_exit_during_a_first_use() {
    if env::var(CHILD).is_err() {
        let mocks = Mocks::new();
        for step in "cuInit load map.cu cublasLtCreate cusolverDnCreate cufftCreate".split(' ') {
            mocks.run(step, &[("MOCK_HOLD", step)]);
        }
        return;
    }
    // No thread can start while a library loads, so this one starts the other.
    thread::spawn(|| {
        thread::spawn(|| block_on(use_every_library(0)));
        let held = Held::wait();
        thread::sleep(Duration::from_millis(300));
        held.release();
    });
    // This thread never calls linflow.
    Held::wait();
    process::exit(0)
}

#[tokio::test]
#[ignore = "needs a C compiler"]
async fn short_work_never_waits_for_a_compilation() -> Result<()> {
    if env::var(CHILD).is_err() {
        Mocks::new().run("", &[("MOCK_HOLD", "product_direct.cu")]);
        return Ok(());
    }
    let device = Device::cuda(0).await?;
    let a = DeviceMatrix::<f64>::identity(&device, 64).await?;
    a.sum().await?;
    // These are routed to tiles, which load meanwhile, but so few get the direct kernel.
    let mut products = vec![&a * &a];
    let held = Held::wait();
    for _ in 0..4 {
        thread::sleep(Duration::from_millis(50));
        products.push(&a * &a);
        let sum = tokio::time::timeout(Duration::from_secs(30), a.sum());
        sum.await.expect("the scheduler is stuck")?;
    }
    held.release();
    futures::future::try_join_all(products).await.map(drop)
}

#[test]
#[ignore = "needs a C compiler"]
fn a_cudss_that_is_refused_hides_no_other() -> Result<()> {
    if let Ok(cause) = env::var(CHILD) {
        let a = SparseMatrix::<f64>::identity(&block_on(Device::cuda(0))?, 2);
        let error = block_on(SparseLu::compute(a)).unwrap_err();
        assert!(error.to_string().contains(&cause), "{error}");
        return Ok(());
    }
    let mocks = Mocks::new();
    let home = mocks.folder().to_str().unwrap();
    let run = |setting, cause| {
        let fault = ("MOCK_FAULT", "cudssCreate 5");
        mocks.run(
            cause,
            &[("LINFLOW_CUDSS", setting), ("CUDA_HOME", home), fault],
        )
    };
    let assert_used = |version: u32| {
        for setting in ["auto", "require"] {
            assert!(run(setting, "set-up").contains(&format!("called cudssCreate of {version}\n")));
        }
    };
    mocks.add_cudss("libcudss.so.0", 6);
    mocks.add_cudss("libcudss.so.1", 100);
    assert_used(100);
    // A path demands that very file.
    let old = format!("{home}/libcudss.so.0");
    run(&old, "version 0.6");
    mocks.spoil("libcudss.so.0");
    assert_used(100);
    // The toolkit's folder comes after the search path.
    mocks.add_cudss("libcudss.so.1", 109);
    fs::create_dir(mocks.folder().join("lib64"))?;
    mocks.add_cudss("lib64/libcudss.so.0", 7);
    assert_used(7);
    Ok(())
}
