//! What can be seen of a batch's failed items: in downloads, and in users' kernels.

use linflow::{
    Batch, BatchEigen, BatchLlt, BatchLu, BatchQr, BatchSvd, Device, DeviceMatrix, ErrorKind,
    HostBatch, Indices, Kernel, KernelInput, KernelOutput, Result, Scalar, Side,
};

use crate::common::*;
use crate::qr::failures;

for_every_scalar!(a_failed_item_is_nans_in_a_download_and_in_a_kernel);

const SOURCE: &str = "
    template <class Part> __global__ void copy(int n, const Part* x, Part* y) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) y[i] = x[i];
    }

    __global__ void ones(int n, const double* x, const double* y, double* z) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) z[i] = 1;
    }

    __global__ void take(int n, double* x, double* y) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) y[i] = x[i];
    }";

fn copy_kernel<T: Scalar>() -> Kernel {
    let single = size_of::<T::Real>() == 4;
    let name = if single {
        "copy<float>"
    } else {
        "copy<double>"
    };
    Kernel::new(SOURCE, name, |args| {
        args.write::<T>(2)?.copy_from_slice(args.read(1)?);
        Ok(())
    })
}

/// Copies `x` to `y`, which has as many elements.
fn copy<T: Scalar>(kernel: &Kernel, x: &Batch<T>, y: &mut impl KernelOutput) {
    let parts = x.len() * x.nrows() * x.ncols() * size_of::<T>() / size_of::<T::Real>();
    let launch = kernel.launch(x.device()).threads(parts);
    // SAFETY: both have so many real numbers.
    drop(unsafe { launch.value(parts as i32).read(x).write(y).start() });
}

/// Asserts that the items in `elements` are all NaNs if they are among the `failed`, and else finite.
#[track_caller]
fn assert_nans<T: Scalar>(elements: &[T], count: usize, failed: &[usize], case: &str) {
    for (k, item) in elements.chunks(elements.len() / count).enumerate() {
        let is_right = |x: &T| match failed.contains(&k) {
            true => wide(*x).re.is_nan(),
            false => wide(*x).is_finite(),
        };
        assert!(item.iter().all(is_right), "{case}, item {k}: {item:?}");
    }
}

fn failed<T: Scalar>(batch: &HostBatch<T>) -> Vec<usize> {
    batch.failures().map(|(k, _)| k).collect()
}

async fn a_failed_item_is_nans_in_a_download_and_in_a_kernel<T: Scalar>() -> Result<()> {
    let kernel = copy_kernel::<T>();
    for (device, n) in devices().iter().flat_map(|d| [(d, 2), (d, 40)]) {
        // Identities, but for the leading block of item 1.
        let with = |block: [f64; 2]| {
            Batch::from_fn(device, 3, n, n, move |k, i, j| match (k, i.max(j)) {
                (1, 0 | 1) => real::<T>(block[usize::from(i != j)]),
                _ => real(f64::from(i == j)),
            })
        };
        let b = Batch::from_fn(device, 3, n, 1, |_, _, _| real::<T>(3.0));
        let llt = BatchLlt::compute(with([1.0, 2.0]), Side::Lower);
        let lu = BatchLu::compute(with([1.0, 1.0]));
        let infinite = with([1.0, f64::INFINITY]);
        let (qr, svd) = (BatchQr::compute(&infinite), BatchSvd::compute(&infinite));
        let eigen = BatchEigen::compute(&infinite, Side::Lower);
        let x = llt.solve(&b);
        let cases: [(&str, Batch<T>); 14] = [
            ("Cholesky's solve", (&x).into()),
            ("L", llt.l().into()),
            ("a view", llt.l().adjoint().block(0, 1, 2, 1).into()),
            ("LU's solve", lu.solve(&b).into()),
            ("the inverse", lu.inverse().into()),
            ("a fit", BatchQr::compute(with([1.0; 2])).solve(&b).into()),
            ("Q", qr.q().into()),
            ("R", qr.r().into()),
            ("U", svd.u().into()),
            ("the SVD's solve", svd.solve(&b).into()),
            ("eigenvalues", eigen.values().cast().into()),
            ("eigenvectors", eigen.vectors().into()),
            ("a term left out", (&x * T::ZERO + &b).into()),
            ("a maximum", x.max_abs().cast().into()),
        ];
        for (name, x) in cases {
            let (case, (rows, cols)) = (format!("{device}, order {n}, {name}"), x.shape());
            let mut items = Batch::<T>::zeros(device, 3, rows, cols);
            let mut seen = DeviceMatrix::<T>::zeros(device, rows * cols, 3);
            copy(&kernel, &x, &mut items);
            copy(&kernel, &x, &mut seen);
            let (x, items) = (x.to_host().await?, items.to_host().await?);
            assert_eq!(failed(&x), [1], "{case}");
            assert_eq!(failures(&items), failures(&x), "{case}");
            assert_eq!(items.get(2)?, x.get(2)?, "{case}");
            let seen = seen.to_host().await?;
            for elements in [x.as_slice(), items.as_slice(), seen.as_slice()] {
                assert_nans(elements, 3, &[1], &case);
            }
        }
    }
    Ok(())
}

/// So many numbers, each a half but those that have `failed`.
fn halves(device: &Device, count: usize, failed: &[usize]) -> Batch<f64> {
    let value = |k, _, _| if failed.contains(&k) { -4.0 } else { 4.0 };
    let a = Batch::from_fn(device, count, 1, 1, value);
    (BatchLlt::compute(a, Side::Lower).l() / 4.0).into()
}

/// Writes ones to `z`, whatever the inputs hold.
fn ones(kernel: &Kernel, x: &impl KernelInput, y: &impl KernelInput, z: &mut Batch<f64>) {
    let launch = kernel.launch(z.device()).threads(z.len());
    let launch = launch.value(z.len() as i32).read(x).read(y);
    // SAFETY: it writes an element for each item of `z`, and reads nothing.
    drop(unsafe { launch.write(z).start() });
}

#[tokio::test]
async fn statuses_pass_through_a_kernel_that_ignores_the_nans() -> Result<()> {
    let kernel = Kernel::new(SOURCE, "ones", |args| {
        args.write::<f64>(3)?.fill(1.0);
        Ok(())
    });
    for device in devices() {
        let of = |count, failed: &[usize]| halves(device, count, failed);
        let zeros = || Batch::zeros(device, 5, 1, 1).into_inner();
        let all = vec![0, 1, 2, 3, 4];
        for (x, y, mut z, expected) in [
            (of(5, &[1]), of(5, &[3]), of(5, &[4]), vec![1, 3, 4]),
            (of(5, &[]), zeros(), zeros(), vec![]),
            (of(9, &[]), of(5, &[2]), zeros(), vec![2]),
            (of(5, &[2]), of(0, &[]), zeros(), vec![2]),
            (of(9, &[7]), zeros(), zeros(), all.clone()),
            (of(5, &[]), of(1, &[0]), of(5, &[]), all),
        ] {
            let (snapshot, before) = (z.clone(), failed(&z.to_host().await?));
            ones(&kernel, &x, &y.transpose(), &mut z);
            let (found, case) = ((&z + &z).to_host().await?, device.to_string());
            assert_eq!(failed(&found), expected, "{case}");
            assert_nans(found.as_slice(), 5, &expected, &case);
            let cause = ErrorKind::NotPositiveDefinite { pivot: 0 };
            assert!(found.failures().all(|(_, error)| error.kind() == cause));
            assert_eq!(failed(&snapshot.to_host().await?), before, "{case}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_kernel_finds_nans_in_the_failed_items_that_it_writes() -> Result<()> {
    let kernel = Kernel::new(SOURCE, "take", |args| {
        args.write::<f64>(2)?.copy_from_slice(args.write(1)?);
        Ok(())
    });
    for device in devices() {
        let mut x = halves(device, 3, &[2]) * 0.0;
        let mut seen = DeviceMatrix::<f64>::zeros(device, 3, 1);
        let launch = kernel.launch(device).threads(3).value(3_i32);
        // SAFETY: both have three elements.
        drop(unsafe { launch.write(&mut x).write(&mut seen).start() });
        let seen = seen.to_host().await?;
        assert_nans(seen.as_slice(), 3, &[2], &device.to_string());
        assert_eq!(failed(&x.await?.to_host().await?), [2]);
    }
    Ok(())
}

/// A library that was built with `-ffast-math` sets these modes, and new threads inherit them. Taken
/// for a float, every status and index is subnormal.
#[cfg(target_arch = "x86_64")]
#[test]
fn statuses_and_indices_survive_flushing_to_zero() -> Result<()> {
    let test = async {
        let device = Device::cpu();
        let mut x = halves(&device, 4, &[3]);
        x.scatter(&Indices::new(&device, 4, [1]), halves(&device, 1, &[0]));
        let x = x.gather(&Indices::new(&device, 4, [3, 2, 1, 0]));
        let sums =
            (&x + halves(&device, 4, &[])).segment_sums(&Indices::new(&device, 3, [0, 1, 2, 1]));
        assert_eq!(failed(&sums.to_host().await?), [0, 2]);
        let swap = Batch::from_slice(&device, 1, 2, 2, &[0.0_f32, 1.0, 1.0, 0.0]);
        let inverse = BatchLu::compute(swap).inverse().to_host().await?;
        assert_eq!(inverse.get(0)?, [0.0, 1.0, 1.0, 0.0]);
        Ok(())
    };
    let flushing = || {
        // The default, with subnormal results and operands taken for zeros.
        let modes = 0x1f80_u32 | 0x8040;
        // SAFETY: it changes only how this thread, and those that it starts, treat subnormal numbers.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &modes) };
        futures::executor::block_on(test)
    };
    std::thread::spawn(flushing).join().unwrap()
}
