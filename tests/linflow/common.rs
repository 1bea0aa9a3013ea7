//! Devices, seeded matrices, and checks that cost O(n²).

use std::sync::LazyLock;

use fastrand::Rng;
use linflow::{
    Batch, Complex, Device, DeviceMatrix, ErrorKind, HostBatch, HostMatrix, Op, Result, Scalar,
};

pub type C64 = Complex<f64>;

/// Both sides of the sizes at which a back end may change its method. systems.rs has larger ones.
pub const SIZES: [usize; 20] = [
    0, 1, 2, 7, 8, 9, 16, 17, 32, 33, 64, 65, 96, 97, 128, 129, 256, 257, 512, 513,
];

/// A size beyond all of those.
pub const LARGE: usize = 1030;

/// Numbers of right-hand sides.
pub const WIDTHS: [usize; 4] = [0, 1, 3, 40];

/// Turns each generic `async fn name<T>() -> Result<()>` into a test for each scalar type, each
/// under another executor.
macro_rules! for_every_scalar {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            $crate::common::for_every_scalar!(@one $name, f32, f32, 0);
            $crate::common::for_every_scalar!(@one $name, f64, f64, 1);
            $crate::common::for_every_scalar!(@one $name, c32, linflow::Complex<f32>, 2);
            $crate::common::for_every_scalar!(@one $name, c64, linflow::Complex<f64>, 3);
        }
    )+};
    (@one $name:ident, $test:ident, $type:ty, $executor:literal) => {
        #[test]
        fn $test() -> linflow::Result<()> {
            $crate::common::EXECUTORS[$executor](Box::pin(super::$name::<$type>()))
        }
    };
}
pub(crate) use for_every_scalar;

pub type Test = futures::future::LocalBoxFuture<'static, Result<()>>;

/// tokio's two flavours, smol, and that of `futures`.
pub const EXECUTORS: [fn(Test) -> Result<()>; 4] = [
    |test| {
        tokio::runtime::Builder::new_current_thread()
            .build()?
            .block_on(test)
    },
    |test| tokio::runtime::Runtime::new()?.block_on(test),
    |test| smol::block_on(test),
    |test| futures::executor::block_on(test),
];

/// The CPU, and the GPU if `Device::auto` picks one. All tests share them.
pub fn devices() -> &'static [Device] {
    static DEVICES: LazyLock<Result<Vec<Device>>> = LazyLock::new(|| {
        // On a thread of its own, as the caller may be inside `block_on` already.
        let opening = std::thread::spawn(|| futures::executor::block_on(Device::auto()));
        let gpu = Some(opening.join().unwrap()?).filter(Device::is_gpu);
        Ok([Device::cpu()].into_iter().chain(gpu).collect())
    });
    DEVICES.as_ref().expect("`Device::auto` failed")
}

/// The GPU, for a test that is ignored by default and has `on_a_real_gpu` in its name.
pub fn gpu() -> &'static Device {
    devices().get(1).expect("this test needs a GPU")
}

/// As [`devices`], but newly opened, for a test that needs them to itself.
pub async fn own_devices() -> Result<Vec<Device>> {
    let gpu = Some(Device::auto().await?).filter(Device::is_gpu);
    Ok([Device::cpu()].into_iter().chain(gpu).collect())
}

/// `(n, right-hand sides)` for one `join_all`: every size, and up to 257 enough of each to batch.
pub fn mixed_shapes() -> Vec<(usize, usize)> {
    let copies = |n| if n <= 257 { 8 } else { 1 };
    let of_size = |n| (0..copies(n)).map(move |k| (n, [1, 1, 1, 1, 3, 3, 40, 0][k]));
    let mut shapes: Vec<_> = SIZES.into_iter().flat_map(of_size).collect();
    Rng::with_seed(0).shuffle(&mut shapes);
    shapes
}

/// Solves from inputs that are borrowed, that have a clone, and that are the last handles.
pub async fn assert_inputs_are_kept<T: Scalar>(
    device: &Device,
    a: &HostMatrix<T>,
    b: &HostMatrix<T>,
    solve: impl Fn(DeviceMatrix<T>, DeviceMatrix<T>) -> Op<DeviceMatrix<T>>,
) -> Result<()> {
    let (on_a, on_b) = (upload(device, a), upload(device, b));
    let borrowed = solve((&on_a).into(), (&on_b).into()).to_host();
    let (on_a, on_b) = (on_a.into_inner(), on_b.into_inner());
    let (clone_a, clone_b) = (on_a.clone(), on_b.clone());
    let owned = solve(on_a, on_b).to_host();
    // A download that is only queued must see the matrix as it was, too.
    let before = (clone_a.to_host(), clone_b.to_host());
    let in_place = solve(clone_a, clone_b).to_host();
    for x in [in_place, owned, borrowed] {
        assert_solves(a, &x.await?, b, &device.to_string());
    }
    assert!(
        before.0.await? == *a && before.1.await? == *b,
        "{device}: {}",
        a.nrows()
    );
    Ok(())
}

/// `text` in each of the ways that people save a file.
pub fn as_people_save(text: &str) -> Vec<Vec<u8>> {
    use std::io::Write;

    let gzip = |bytes: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        encoder
            .write_all(bytes)
            .and_then(|()| encoder.finish())
            .unwrap()
    };
    let bzip2 = |bytes: &[u8]| {
        let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), Default::default());
        encoder
            .write_all(bytes)
            .and_then(|()| encoder.finish())
            .unwrap()
    };
    let titled = format!("80 runs, Zürich\n\n2024 survey\n{text}");
    let windows = format!("\u{feff}{}", titled.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| Vec::from_iter(windows.encode_utf16().flat_map(bytes));
    let (first, second) = text.as_bytes().split_at(text.len() / 2);
    vec![
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        gzip(&utf16(u16::to_le_bytes)),
        [gzip(first), gzip(second)].concat(),
        [bzip2(first), bzip2(second)].concat(),
        [b"Z\xfcrich\n", text.as_bytes()].concat(),
        titled.replace('\n', "\r").into(),
        format!("# made by hand\n{text}# end\n").into(),
        format!("{text}\u{1a}").into(),
        format!("{}\u{1a}\u{1a}", text.trim_end()).into(),
        format!("{windows}\u{1a}\r\n").into(),
    ]
}

pub fn real<T: Scalar>(x: f64) -> T {
    T::from_re_im(x, 0.0)
}

pub fn wide<T: Scalar>(x: T) -> C64 {
    let (re, im) = x.re_im();
    C64 { re, im }
}

pub fn conj<T: Scalar>(x: T) -> T {
    let (re, im) = x.re_im();
    T::from_re_im(re, -im)
}

pub fn nan<T: Scalar>() -> T {
    T::from_re_im(f64::NAN, f64::NAN)
}

pub fn epsilon<T: Scalar>() -> f64 {
    match size_of::<T::Real>() {
        4 => f32::EPSILON.into(),
        _ => f64::EPSILON,
    }
}

/// The relative error that rounding may cause at size `n`.
pub fn tolerance<T: Scalar>(n: usize) -> f64 {
    4.0 * (4.0 + (n as f64).sqrt()) * epsilon::<T>()
}

pub fn from_fn<T: Scalar>(
    rows: usize,
    cols: usize,
    mut f: impl FnMut(usize, usize) -> T,
) -> HostMatrix<T> {
    let data = (0..rows * cols).map(|k| f(k % rows, k / rows)).collect();
    HostMatrix::from_vec(rows, cols, data).unwrap()
}

pub fn from_rows<T: Scalar, const N: usize>(rows: &[[f64; N]]) -> HostMatrix<T> {
    from_fn(rows.len(), N, |i, j| real(rows[i][j]))
}

pub fn identity<T: Scalar>(n: usize) -> HostMatrix<T> {
    from_fn(n, n, |i, j| if i == j { T::ONE } else { T::ZERO })
}

/// Real and imaginary parts are uniform in [−1, 1).
pub fn random<T: Scalar>(rows: usize, cols: usize, rng: &mut Rng) -> HostMatrix<T> {
    const SCALE: f64 = 1.0 / (1_u64 << 31) as f64;
    // One multiplication an element: unoptimised, `Rng` would take most of the tests' time.
    let mut state = rng.u64(..) | 1;
    from_fn(rows, cols, |_, _| {
        state = state.wrapping_mul(0xd134_2543_de82_ef95);
        let bits = state ^ (state >> 32);
        let (re, im) = ((bits >> 32) as i32, bits as i32);
        T::from_re_im(re as f64 * SCALE, im as f64 * SCALE)
    })
}

/// Hermitian and well conditioned, with a diagonal that does not drown the rest.
pub fn positive_definite<T: Scalar>(n: usize, rng: &mut Rng) -> HostMatrix<T> {
    let mut a = random::<T>(n, n, rng);
    let data = a.as_mut_slice();
    for j in 0..n {
        // The eigenvalues of the random part lie within about 1.7 √n of zero.
        data[j + j * n] = real(3.0 * (n as f64).sqrt() + 1.0 + rng.f64());
        for i in 0..j {
            data[i + j * n] = conj(data[j + i * n]);
        }
    }
    a
}

pub fn adjoint<T: Scalar>(a: &HostMatrix<T>) -> HostMatrix<T> {
    let (data, rows) = (a.as_slice(), a.nrows());
    from_fn(a.ncols(), rows, |i, j| conj(data[j + i * rows]))
}

pub fn upload<T: Scalar>(device: &Device, a: &HostMatrix<T>) -> Op<DeviceMatrix<T>> {
    DeviceMatrix::from_slice(device, a.nrows(), a.ncols(), a.as_slice())
}

/// How many ways [`laid_out`] has.
pub const LAYOUTS: usize = 5;

/// `a` on the device: plain, a block amid NaNs, or such a block's transpose, adjoint or conjugate.
pub fn laid_out<T: Scalar>(device: &Device, a: &HostMatrix<T>, layout: usize) -> DeviceMatrix<T> {
    let block = |rows: usize, cols: usize, f: &dyn Fn(usize, usize) -> T| {
        let inside = |i, j| (1..=rows).contains(&i) && (1..=cols).contains(&j);
        let element = |i, j| if inside(i, j) { f(i - 1, j - 1) } else { nan() };
        DeviceMatrix::from_fn(device, rows + 2, cols + 2, element).block(1, 1, rows, cols)
    };
    let (m, n) = a.shape();
    match layout % LAYOUTS {
        0 => upload(device, a).into_inner(),
        1 => block(m, n, &|i, j| a[(i, j)]).into(),
        2 => block(n, m, &|i, j| a[(j, i)]).transpose().into(),
        3 => block(n, m, &|i, j| conj(a[(j, i)])).adjoint().into(),
        _ => block(m, n, &|i, j| conj(a[(i, j)])).conjugate().into(),
    }
}

pub fn upload_batch<T: Scalar>(
    device: &Device,
    items: &[HostMatrix<T>],
    (rows, cols): (usize, usize),
) -> Op<Batch<T>> {
    Batch::from_fn(device, items.len(), rows, cols, |k, i, j| items[k][(i, j)])
}

pub fn item<T: Scalar>(batch: &HostBatch<T>, index: usize) -> Result<HostMatrix<T>> {
    HostMatrix::from_vec(batch.shape().0, batch.shape().1, batch.get(index)?.to_vec())
}

/// A·B, by plain loops.
pub fn product<T: Scalar>(a: &HostMatrix<T>, b: &HostMatrix<T>) -> HostMatrix<T> {
    from_fn(a.nrows(), b.ncols(), |i, j| {
        let sum: C64 = (0..a.ncols())
            .map(|k| wide(a[(i, k)]) * wide(b[(k, j)]))
            .sum();
        T::from_re_im(sum.re, sum.im)
    })
}

/// Whether `holds(row, column, value)` for every element.
pub fn all<T: Scalar>(a: &HostMatrix<T>, holds: impl Fn(usize, usize, T) -> bool) -> bool {
    let (data, rows) = (a.as_slice(), a.nrows());
    (0..data.len()).all(|k| holds(k % rows, k / rows, data[k]))
}

/// The kind of the error, if there is one.
pub fn failure<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

/// A·v.
pub fn times<T: Scalar>(a: &HostMatrix<T>, v: &[C64]) -> Vec<C64> {
    assert_eq!(a.ncols(), v.len());
    let mut product = vec![C64::ZERO; a.nrows()];
    for (column, v) in a.as_slice().chunks(a.nrows().max(1)).zip(v) {
        for (sum, a) in product.iter_mut().zip(column) {
            let (re, im) = a.re_im();
            sum.re += re * v.re - im * v.im;
            sum.im += re * v.im + im * v.re;
        }
    }
    product
}

/// The infinity norm, with |re| + |im| for the magnitude.
pub fn norm<T: Scalar>(a: &HostMatrix<T>) -> f64 {
    let mut sums = vec![0.0; a.nrows()];
    for column in a.as_slice().chunks(a.nrows().max(1)) {
        for (sum, a) in sums.iter_mut().zip(column) {
            let (re, im) = a.re_im();
            *sum += re.abs() + im.abs();
        }
    }
    sums.into_iter().fold(0.0, f64::max)
}

/// Numbers of magnitude 1. Two matrices that differ almost surely give different products with it.
pub fn probe(len: usize) -> Vec<C64> {
    let mut rng = Rng::with_seed(len as u64);
    let angle = |_| C64::cis(std::f64::consts::TAU * rng.f64());
    (0..len).map(angle).collect()
}

/// Asserts that no elements differ by more than `bound`, or by NaN.
#[track_caller]
pub fn assert_within(found: &[C64], expected: &[C64], bound: f64, case: &str) {
    assert_eq!(found.len(), expected.len(), "{case}");
    for (i, (x, y)) in found.iter().zip(expected).enumerate() {
        let close = (x - y).norm() <= bound && bound.is_finite();
        assert!(close, "{case}: element {i} is {x}, not {y} ± {bound:.1e}");
    }
}

/// Asserts that small matrices are equal but for rounding.
#[track_caller]
pub fn assert_close<T: Scalar>(found: &HostMatrix<T>, expected: &HostMatrix<T>, case: &str) {
    assert_eq!(found.shape(), expected.shape(), "{case}");
    let elements = |a: &HostMatrix<T>| a.as_slice().iter().map(|&x| wide(x)).collect::<Vec<_>>();
    let bound = 8.0 * epsilon::<T>() * norm(expected);
    assert_within(&elements(found), &elements(expected), bound, case);
}

/// Asserts that A·X = B with a small backward error, all columns at once through a probe.
#[track_caller]
pub fn assert_solves<T: Scalar>(
    a: &HostMatrix<T>,
    x: &HostMatrix<T>,
    b: &HostMatrix<T>,
    case: &str,
) {
    let case = format!("{case}, n = {}, {} columns", a.nrows(), b.ncols());
    assert_eq!(x.shape(), b.shape(), "{case}");
    if b.as_slice().is_empty() {
        return;
    }
    let v = probe(b.ncols());
    // The probe adds the columns' errors with random phases, so they grow as a square root.
    let scale = (norm(a) * norm(x) + norm(b)) / (b.ncols() as f64).sqrt();
    let bound = tolerance::<T>(a.nrows()) * scale;
    assert_within(&times(a, &times(x, &v)), &times(b, &v), bound, &case);
}

/// Asserts that A = L·U but for rounding, with L lower and U upper triangular.
#[track_caller]
pub fn assert_factors<T: Scalar>(
    a: &HostMatrix<T>,
    l: &HostMatrix<T>,
    u: &HostMatrix<T>,
    case: &str,
) {
    let n = a.nrows();
    let case = format!("{case}, n = {n}");
    assert_eq!((l.shape(), u.shape()), ((n, n), (n, n)), "{case}");
    assert!(all(l, |i, j, x| i >= j || x == T::ZERO), "{case}: L");
    assert!(all(u, |i, j, x| i <= j || x == T::ZERO), "{case}: U");
    let (v, bound) = (probe(n), tolerance::<T>(n) * norm(a));
    assert_within(&times(l, &times(u, &v)), &times(a, &v), bound, &case);
}

#[test]
#[should_panic(expected = "one wrong element")]
fn the_probe_sees_one_wrong_element_among_many_columns() {
    let mut rng = Rng::with_seed(0);
    let b = random::<f32>(513, 40, &mut rng);
    let mut x = b.clone();
    x[(512, 39)] += 1e-3;
    assert_solves(&identity(513), &x, &b, "one wrong element");
}
