//! Matrix products: general, self-adjoint and rank updates, alone, in groups and in batches.

use fastrand::Rng;
use futures::future::try_join_all;
use linflow::{
    Batch, Device, DeviceMatrix, DeviceScalar, HostMatrix, Precision, Result, Scalar, Side,
};

use crate::common::*;

/// An m×k matrix times a k×n one, as `(m, n, k)`.
type Shape = (usize, usize, usize);

/// A shape for each way in which a GPU multiplies: a thread or several for an element, tiles, and
/// the vendor's library.
const METHODS: [Shape; 5] = [
    (7, 5, 3),
    (19, 3, 150),
    (70, 45, 37),
    (161, 130, 131),
    (3, 2, 4097),
];

/// Both sides of each threshold, but for those of [`LARGE_SHAPES`].
const SHAPES: [Shape; 22] = [
    (0, 3, 2),
    (3, 0, 2),
    (2, 3, 0),
    (1, 1, 1),
    (12, 12, 12),
    (12, 1, 6),
    (6, 6, 15),
    (6, 6, 16),
    (32, 32, 32),
    (33, 32, 32),
    (64, 64, 64),
    (200, 8, 33),
    (200, 9, 33),
    (1, 300, 257),
    (300, 1, 257),
    (300, 200, 1),
    (40, 40, 512),
    (40, 40, 513),
    (2, 3, 4096),
    (2, 3, 4097),
    (128, 128, 128),
    (129, 128, 128),
];

const LARGE_SHAPES: [Shape; 7] = [
    (256, 256, 256),
    (257, 256, 256),
    (416, 416, 404),
    (417, 416, 404),
    (64, 64, 1024),
    (64, 64, 1025),
    (65, 33, 2049),
];

/// The operands of α·a·b + β·c.
struct Case<T: Scalar> {
    a: HostMatrix<T>,
    b: HostMatrix<T>,
    c: HostMatrix<T>,
}

impl<T: Scalar> Case<T> {
    fn new((m, n, k): Shape, rng: &mut Rng) -> Self {
        let [a, b, c] = [(m, k), (k, n), (m, n)].map(|(rows, cols)| random(rows, cols, rng));
        Self { a, b, c }
    }

    /// The factors, in the pair of layouts with this number.
    fn factors(&self, device: &Device, layouts: usize) -> (DeviceMatrix<T>, DeviceMatrix<T>) {
        let a = laid_out(device, &self.a, layouts);
        (a, laid_out(device, &self.b, layouts / LAYOUTS))
    }

    /// Asserts that `found` is α·a·b + β·c, through a probe.
    #[track_caller]
    fn check(&self, found: &HostMatrix<T>, alpha: T, beta: T, case: &str) {
        let ((m, k), n) = (self.a.shape(), self.b.ncols());
        let case = format!("{case}, {m}×{k} times {k}×{n}");
        assert_eq!(found.shape(), (m, n), "{case}");
        let v = probe(n);
        let terms = times(&self.a, &times(&self.b, &v)).into_iter();
        let sum = |(ab, c)| wide(alpha) * ab + wide(beta) * c;
        let expected: Vec<C64> = terms.zip(times(&self.c, &v)).map(sum).collect();
        // Elements of about √k each, added with random phases.
        let bound = tolerance::<T>(k) * (((k + 1) * n) as f64).sqrt();
        assert_within(&times(found, &v), &expected, bound, &case);
    }
}

fn coefficients<T: Scalar>() -> (T, T) {
    (T::from_re_im(-0.75, 0.5), T::from_re_im(0.5, -1.25))
}

fn on_device<T: Scalar>(device: &Device, value: T) -> DeviceScalar<T> {
    DeviceMatrix::filled(device, 1, 1, value).sum()
}

fn is_stored(side: Side, i: usize, j: usize) -> bool {
    if side == Side::Upper { i <= j } else { i >= j }
}

/// One triangle of `a`, with NaNs for the other and for the imaginary part of the diagonal.
fn triangle<T: Scalar>(a: &HostMatrix<T>, side: Side) -> HostMatrix<T> {
    from_fn(a.nrows(), a.ncols(), |i, j| match is_stored(side, i, j) {
        true if i == j => T::from_re_im(a[(i, j)].re_im().0, f64::NAN),
        true => a[(i, j)],
        false => nan(),
    })
}

/// The self-adjoint matrix that has the `side` triangle of `a`.
fn mirrored<T: Scalar>(a: &HostMatrix<T>, side: Side) -> HostMatrix<T> {
    from_fn(a.nrows(), a.ncols(), |i, j| match is_stored(side, i, j) {
        true if i == j => real(a[(i, j)].re_im().0),
        true => a[(i, j)],
        false => conj(a[(j, i)]),
    })
}

for_every_scalar!(
    every_shape_alone_and_in_a_group,
    every_pair_of_layouts,
    a_scaled_product_is_added,
    a_block_is_written_and_nothing_else,
    a_zero_coefficient_leaves_its_term_out,
    an_output_may_be_an_input,
    self_adjoint_products_read_one_triangle,
    rank_updates_touch_one_triangle,
    batches_multiply_item_by_item,
    every_precision_multiplies,
);

async fn every_shape_alone_and_in_a_group<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(1);
    let shapes = SHAPES.into_iter().chain(LARGE_SHAPES);
    let cases: Vec<Case<T>> = shapes.map(|shape| Case::new(shape, &mut rng)).collect();
    for device in devices() {
        let mut factors = Vec::new();
        for (index, case) in cases.iter().enumerate() {
            let (a, b) = case.factors(device, 7 * index);
            let found = (&a * &b).to_host().await?;
            case.check(&found, T::ONE, T::ZERO, &format!("{device}, alone"));
            factors.push((a, b));
        }
        let together = factors.iter().map(|(a, b)| (a * b).to_host());
        for (found, case) in try_join_all(together).await?.iter().zip(&cases) {
            case.check(found, T::ONE, T::ZERO, &format!("{device}, together"));
        }
    }
    Ok(())
}

async fn every_pair_of_layouts<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(2);
    for shape in METHODS.into_iter().chain([(65, 33, 2049)]) {
        let case = Case::<T>::new(shape, &mut rng);
        for device in devices() {
            let all = |x| [0, 1, 2, 3, 4].map(|layout| laid_out(device, x, layout));
            let (left, right): ([_; LAYOUTS], _) = (all(&case.a), all(&case.b));
            let products = left
                .iter()
                .flat_map(|a| right.iter().map(move |b| (a * b).to_host()));
            for (index, found) in try_join_all(products).await?.iter().enumerate() {
                case.check(found, T::ONE, T::ZERO, &format!("{device}, pair {index}"));
            }
        }
    }
    Ok(())
}

async fn a_scaled_product_is_added<T: Scalar>() -> Result<()> {
    let (mut rng, (alpha, beta)) = (Rng::with_seed(3), coefficients::<T>());
    for (index, shape) in METHODS.into_iter().chain([(2, 3, 0)]).enumerate() {
        let case = Case::<T>::new(shape, &mut rng);
        for device in devices() {
            let ((a, b), name) = (case.factors(device, 6 * index + 2), device.to_string());
            let (device_alpha, device_beta) = (on_device(device, alpha), on_device(device, beta));
            let mut c = [(); 5].map(|()| upload(device, &case.c));
            c[0] += &a * alpha * &b;
            c[1] -= &a * &device_alpha * &b;
            c[2].gemm(alpha, &a, &b, beta);
            c[3].gemm(&device_alpha, &a, &b, &device_beta);
            c[4].assign(&a * &device_alpha * &b * beta);
            let weights = [
                (alpha, T::ONE),
                (-alpha, T::ONE),
                (alpha, beta),
                (alpha, beta),
                (alpha * beta, T::ZERO),
            ];
            for (c, (alpha, beta)) in c.iter().zip(weights) {
                case.check(&c.to_host().await?, alpha, beta, &name);
            }
        }
    }
    Ok(())
}

async fn a_block_is_written_and_nothing_else<T: Scalar>() -> Result<()> {
    let (mut rng, (alpha, beta)) = (Rng::with_seed(4), coefficients::<T>());
    for shape @ (m, n, _) in METHODS.into_iter().chain([(301, 263, 259)]) {
        let case = Case::<T>::new(shape, &mut rng);
        let inside = |i, j| (3..3 + m).contains(&i) && (1..1 + n).contains(&j);
        let frame = from_fn(m + 5, n + 2, |i, j| match inside(i, j) {
            true => case.c[(i - 3, j - 1)],
            false => real(9.0),
        });
        for device in devices() {
            let (a, b) = case.factors(device, 6);
            let mut c = [(); 3].map(|()| upload(device, &frame));
            c[0].block_mut(3, 1, m, n).assign(&a * alpha * &b);
            c[1].block_mut(3, 1, m, n).gemm(alpha, &a, &b, beta);
            c[2].block_mut(3, 1, m, n)
                .gemm(on_device(device, alpha), &a, &b, beta);
            for (c, beta) in c.iter().zip([T::ZERO, beta, beta]) {
                let found = c.to_host().await?;
                assert!(
                    all(&found, |i, j, x| inside(i, j) || x == real(9.0)),
                    "{device}: {shape:?}"
                );
                let block = from_fn(m, n, |i, j| found[(i + 3, j + 1)]);
                case.check(&block, alpha, beta, &device.to_string());
            }
        }
    }
    Ok(())
}

async fn a_zero_coefficient_leaves_its_term_out<T: Scalar>() -> Result<()> {
    let (mut rng, (alpha, _)) = (Rng::with_seed(5), coefficients::<T>());
    for shape @ (m, n, k) in METHODS.into_iter().chain([(301, 263, 259)]) {
        let case = Case::<T>::new(shape, &mut rng);
        for device in devices() {
            let nans = |rows, cols| DeviceMatrix::filled(device, rows, cols, nan::<T>());
            let ((a, b), zero) = (case.factors(device, 0), on_device(device, T::ZERO));
            let mut c = [(); 3].map(|()| nans(m, n));
            c[0].gemm(alpha, &a, &b, T::ZERO);
            c[1].gemm(on_device(device, alpha), &a, &b, T::ZERO);
            c[2].gemm(alpha, &a, &b, &zero);
            for c in c {
                case.check(&c.to_host().await?, alpha, T::ZERO, &device.to_string());
            }
            let mut c = upload(device, &case.c);
            c += nans(m, k) * T::ZERO * nans(k, n);
            c += nans(m, k) * &zero * nans(k, n);
            assert!(c.to_host().await? == case.c, "{device}: {shape:?}");
        }
    }
    Ok(())
}

async fn an_output_may_be_an_input<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(6);
    for n in [5, 70, 140, 260] {
        let x = random::<T>(n, n, &mut rng);
        let [a, b, c] = [x.clone(), adjoint(&x), x.clone()];
        let case = Case { a, b, c };
        for device in devices() {
            let mut c = [(); 3].map(|()| upload(device, &x).into_inner());
            let [a, b, d] = c.clone();
            c[0].gemm(T::ONE, &a, a.adjoint(), T::ONE);
            c[1].assign(&b * T::ONE * b.adjoint());
            c[2] *= d.adjoint();
            for (c, beta) in c.iter().zip([T::ONE, T::ZERO, T::ZERO]) {
                case.check(&c.to_host().await?, T::ONE, beta, &device.to_string());
            }
            assert!(a.to_host().await? == x, "{device}: {n}");
        }
    }
    Ok(())
}

async fn self_adjoint_products_read_one_triangle<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(7);
    let shapes = [
        (0, 2),
        (1, 1),
        (7, 3),
        (33, 40),
        (150, 1),
        (150, 131),
        (290, 270),
        (2049, 1),
    ];
    for (index, (n, width)) in shapes.into_iter().enumerate() {
        // That one is there for the vendor's matrix-vector product.
        for device in devices()
            .iter()
            .filter(|device| n < 2049 || device.is_gpu())
        {
            let (mut left, mut right) = (
                Case::<T>::new((n, width, n), &mut rng),
                Case::new((width, n, n), &mut rng),
            );
            left.a = mirrored(&left.a, Side::Lower);
            right.b = left.a.clone();
            for side in [Side::Lower, Side::Upper] {
                let case = format!("{device}, {side:?}");
                let own = laid_out(device, &triangle(&left.a, side), index).self_adjoint(side);
                let found = &own * laid_out(device, &left.b, index + 1);
                left.check(&found.to_host().await?, T::ONE, T::ZERO, &case);
                let found = laid_out(device, &right.a, index + 1) * &own;
                right.check(&found.to_host().await?, T::ONE, T::ZERO, &case);
            }
        }
    }
    Ok(())
}

async fn rank_updates_touch_one_triangle<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(8);
    let shapes = [
        (0, 2),
        (3, 0),
        (1, 1),
        (7, 3),
        (70, 37),
        (161, 131),
        (290, 270),
        (9, 4097),
        (513, 513),
    ];
    for (index, (n, k)) in shapes.into_iter().enumerate() {
        let mut case = Case::<T>::new((n, n, k), &mut rng);
        (case.b, case.c) = (adjoint(&case.a), mirrored(&case.c, Side::Lower));
        let variants = [
            (Side::Lower, -0.5, 2.0, index),
            (Side::Upper, 1.0, 0.0, 3),
            (Side::Upper, 0.0, 2.0, 0),
        ];
        for (side, alpha, beta, layout) in variants {
            let before = from_fn(n, n, |i, j| match is_stored(side, i, j) {
                true if beta == 0.0 => nan(),
                true if i == j => case.c[(i, j)] + T::from_re_im(0.0, 1.0),
                true => case.c[(i, j)],
                false => real(9.0),
            });
            for device in devices() {
                let (mut c, a) = (upload(device, &before), laid_out(device, &case.a, layout));
                c.rank_update(side, real(alpha), a, real(beta));
                let (found, name) = (c.to_host().await?, format!("{device}, {side:?}"));
                assert!(
                    all(&found, |i, j, x| is_stored(side, i, j) || x == real(9.0)),
                    "{name}, {n}"
                );
                assert!(
                    all(&found, |i, j, x| i != j || x.re_im().1 == 0.0),
                    "{name}, {n}"
                );
                case.check(&mirrored(&found, side), real(alpha), real(beta), &name);
            }
        }
    }
    Ok(())
}

async fn batches_multiply_item_by_item<T: Scalar>() -> Result<()> {
    let (mut rng, (alpha, _)) = (Rng::with_seed(9), coefficients::<T>());
    let batches = [
        (0, (3, 3, 3)),
        (1, (6, 3, 2)),
        (3, (2, 3, 0)),
        (257, (6, 3, 3)),
        (3, (20, 30, 70)),
        (40, (33, 1, 65)),
        (5, (70, 45, 137)),
        (1700, (13, 11, 15)),
        (2, (3, 2, 4097)),
        (3, (600, 1, 2049)),
    ];
    for (count, (m, n, k)) in batches {
        // These are there for the vendor's batches, and would take the CPU long.
        let wanted = |device: &&Device| count * m * (n + k) < 1 << 18 || device.is_gpu();
        for device in devices().iter().filter(wanted) {
            let mut items = |rows, cols| -> Vec<HostMatrix<T>> {
                (0..count.max(1))
                    .map(|_| random(rows, cols, &mut rng))
                    .collect()
            };
            let (a, b, c) = (items(m, k), items(k, n), items(m, n));
            let (on_a, on_b) = (
                upload_batch(device, &a[..count], (m, k)),
                upload_batch(device, &b[..count], (k, n)),
            );
            let views = [&a, &b].map(|x| adjoints_of_blocks(device, x, count));
            let (shared_a, shared_b) = (laid_out(device, &a[0], 3), laid_out(device, &b[0], 1));
            // Each result, with its α and whether its a and b are the item's own.
            let results = [
                (&on_a * &on_b, T::ONE, [1, 1]),
                (&views[0] * &views[1], T::ONE, [1, 1]),
                (&shared_a * &on_b, T::ONE, [0, 1]),
                (&shared_a * &views[1], T::ONE, [0, 1]),
                (&on_a * &shared_b, T::ONE, [1, 0]),
                (&on_a * (&shared_b * alpha), alpha, [1, 0]),
                (
                    &on_a * (&shared_b * on_device(device, alpha)),
                    alpha,
                    [1, 0],
                ),
            ];
            for (kind, (result, alpha, [own_a, own_b])) in results.into_iter().enumerate() {
                let found = result.to_host().await?;
                assert_eq!(found.len(), count);
                for index in 0..count {
                    let [a, b, c] =
                        [&a[own_a * index], &b[own_b * index], &c[index]].map(Clone::clone);
                    let name = format!("{device}, kind {kind}, item {index}");
                    Case { a, b, c }.check(&item(&found, index)?, alpha, T::ZERO, &name);
                }
            }
        }
    }
    Ok(())
}

/// The first `count` items, each as the adjoint of a block amid NaNs.
fn adjoints_of_blocks<T: Scalar>(
    device: &Device,
    items: &[HostMatrix<T>],
    count: usize,
) -> Batch<T> {
    let (m, n) = items[0].shape();
    let element = |k: usize, i, j| {
        if i > 0 && j > 0 {
            conj(items[k][(j - 1, i - 1)])
        } else {
            nan()
        }
    };
    Batch::from_fn(device, count, n + 1, m + 1, element)
        .block(1, 1, n, m)
        .adjoint()
        .into()
}

/// Factors of a few bits are exact in TF32 too.
async fn every_precision_multiplies<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(10);
    for shape in [(7, 5, 3), (288, 272, 264)] {
        let mut case = Case::<T>::new(shape, &mut rng);
        for x in case
            .a
            .as_mut_slice()
            .iter_mut()
            .chain(case.b.as_mut_slice())
        {
            let (re, im) = x.re_im();
            *x = T::from_re_im((8.0 * re).round() / 8.0, (8.0 * im).round() / 8.0);
        }
        for device in devices() {
            let factors = [0, 8].map(|layouts| case.factors(device, layouts));
            for precision in [Precision::Default, Precision::Tf32, Precision::Pedantic] {
                for (a, b) in &factors {
                    let found = precision.run(|| a * b).to_host().await?;
                    case.check(&found, T::ONE, T::ZERO, &format!("{device}, {precision:?}"));
                }
            }
        }
    }
    Ok(())
}

/// 1 + 2⁻¹² has one bit more than TF32 keeps. PyTorch's issue 75778 lost it without asking.
#[tokio::test]
async fn tf32_is_used_only_on_request() -> Result<()> {
    const VALUE: f32 = 1.0 + 1.0 / 4096.0;
    for device in devices() {
        for n in [256, 512] {
            let (a, b) = (
                DeviceMatrix::filled(device, n, n, VALUE),
                DeviceMatrix::identity(device, n),
            );
            // Had the precision no part in a plan's key, the later ones would get the first's.
            let rounded = Precision::Tf32.run(|| &a * &b).to_host().await?;
            assert!(all(&rounded, |_, _, x| x == 1.0 || x == VALUE), "{device}");
            // Cards before compute capability 8.0 have no TF32.
            let has_tf32 = ["A100", "H100", "H200"]
                .iter()
                .any(|name| device.to_string().contains(name));
            if has_tf32 && n == 512 {
                assert!(all(&rounded, |_, _, x| x == 1.0), "{device}");
            }
            for precision in [Precision::Default, Precision::Pedantic] {
                let found = precision.run(|| &a * &b).to_host().await?;
                assert!(
                    all(&found, |_, _, x| x == VALUE),
                    "{device}, {precision:?}, {n}"
                );
            }
        }
    }
    Ok(())
}

/// Each product follows the one before on its stream, which so meets more shapes than it keeps
/// plans for, and then each of them again.
#[tokio::test]
async fn forgotten_plans_are_made_again() -> Result<()> {
    let depths = (4100..4200).chain(4100..4200);
    for device in devices() {
        let (ones, mut sum) = (
            DeviceMatrix::filled(device, 4200, 2, 1.0),
            DeviceMatrix::zeros(device, 2, 2),
        );
        for k in depths.clone() {
            let a = ones.block(0, 0, k, 2);
            sum.gemm(1.0, a.transpose(), &a, 1.0);
        }
        let expected = depths.clone().sum::<usize>() as f64;
        assert_eq!(sum.to_host().await?.as_slice(), [expected; 4], "{device}");
    }
    Ok(())
}

/// More items than a grid has rows or layers.
#[tokio::test]
async fn a_long_batch_reaches_its_last_item() -> Result<()> {
    const COUNT: usize = 70_000;
    for device in devices() {
        for n in [2, 13].into_iter().filter(|&n| n == 2 || device.is_gpu()) {
            let a = Batch::from_fn(device, COUNT, n, n, |k, _, _| k as f32);
            let found = (&a * DeviceMatrix::filled(device, n, n, 1.0))
                .to_host()
                .await?;
            for k in 0..COUNT {
                assert!(
                    found.get(k)?.iter().all(|&x| x == (n * k) as f32),
                    "{device}: {k}"
                );
            }
        }
    }
    Ok(())
}

/// Ginkgo's issue 1573.
#[tokio::test]
async fn zero_times_the_old_output_hides_its_nan_and_infinity() -> Result<()> {
    for device in devices() {
        let mut y = DeviceMatrix::from_rows(device, &[[f64::NAN], [f64::INFINITY]]);
        let a = DeviceMatrix::from_rows(device, &[[2.0, 0.0], [0.0, 3.0]]);
        y.gemm(1.0, a, DeviceMatrix::filled(device, 2, 1, 1.0), 0.0);
        assert_eq!(y.to_host().await?.as_slice(), [2.0, 3.0], "{device}");
    }
    Ok(())
}

/// rocSPARSE's issue 246.
#[tokio::test]
async fn a_product_without_terms_is_zero() -> Result<()> {
    for device in devices() {
        let empty = |rows, cols| DeviceMatrix::<f64>::zeros(device, rows, cols);
        let mut y = DeviceMatrix::filled(device, 3, 1, 9.0);
        y.gemm(1.0, empty(3, 0), empty(0, 1), 0.0);
        assert_eq!(y.to_host().await?.as_slice(), [0.0; 3], "{device}");
        let found = (empty(2, 0) * empty(0, 3)).to_host().await?;
        assert_eq!(
            (found.shape(), found.as_slice()),
            ((2, 3), &[0.0; 6][..]),
            "{device}"
        );
    }
    Ok(())
}
