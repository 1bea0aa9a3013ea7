//! Sums of very many like terms, whose rounding errors would all lean one way.

use linflow::{
    Batch, DeviceMatrix, HostMatrix, Indices, Pairings, Qr, Result, Scalar, Side, SparseMatrix, Svd,
};

use crate::common::*;

for_every_scalar!(
    dense_products,
    rank_updates,
    batches,
    reductions,
    sparse_products,
    tall_least_squares,
);

const LONG: usize = 1_000_000;

fn tenth<T: Scalar>() -> T {
    T::from_re_im(0.1, 0.2)
}

/// Asserts that each element is so many times the `term`: in single precision, to 0.01%.
#[track_caller]
fn assert_sums<T: Scalar>(found: &[T], terms: usize, term: C64, case: &str) {
    let found = Vec::from_iter(found.iter().map(|&x| wide(x)));
    let expected = term * terms as f64;
    let bound = 800.0 * epsilon::<T>() * expected.norm();
    assert!(!found.is_empty(), "{case}");
    assert_within(&found, &vec![expected; found.len()], bound, case);
}

async fn dense_products<T: Scalar>() -> Result<()> {
    let shapes = [
        (1, LONG, 1),
        (3, LONG / 4, 1),
        (1, LONG / 4, 3),
        (2, LONG / 2, 2),
        (31, 40_000, 2),
        (32, 70_000, 33),
    ];
    for (device, (m, k, n)) in devices().iter().flat_map(|d| shapes.map(|s| (d, s))) {
        let forms = |rows, cols, value: T| -> [DeviceMatrix<T>; 2] {
            let adjoint = DeviceMatrix::filled(device, cols, rows, conj(value)).adjoint();
            [
                DeviceMatrix::filled(device, rows, cols, value).into(),
                adjoint.into(),
            ]
        };
        let (lefts, rights) = (forms(m, k, tenth()), forms(k, n, T::ONE));
        for (a, b) in lefts
            .iter()
            .flat_map(|a| rights.iter().map(move |b| (a, b)))
        {
            let (case, term) = (format!("{device}, {m}×{k}×{n}"), wide(tenth::<T>()));
            let mut c = a * b;
            assert_sums(c.to_host().await?.as_slice(), k, term, &case);
            c.gemm(real::<T>(3.0), a, b, real::<T>(-1.0));
            assert_sums(c.to_host().await?.as_slice(), 2 * k, term, &case);
        }
    }
    Ok(())
}

/// Small integers, whose sums are exact, show a piece that is lost, repeated or out of place.
#[tokio::test]
async fn every_term_of_a_long_product_counts_once() -> Result<()> {
    let pattern = |rows, cols, seed: usize| -> HostMatrix<f32> {
        let mut rng = fastrand::Rng::with_seed(seed as u64);
        from_fn(rows, cols, |_, _| rng.i8(-3..4).into())
    };
    for (device, k) in devices()
        .iter()
        .flat_map(|d| [4097, 16_384, 21_001].map(|k| (d, k)))
    {
        let (a, b) = (
            [0, 1].map(|seed| pattern(3, k, seed)),
            [2, 3].map(|seed| pattern(k, 2, seed)),
        );
        for layout in 0..3 {
            let c = laid_out(device, &a[0], layout) * laid_out(device, &b[0], layout + 1);
            assert_eq!(c.to_host().await?, product(&a[0], &b[0]), "{device}, {k}");
        }
        let c = upload_batch(device, &a, (3, k)) * upload_batch(device, &b, (k, 2));
        let c = c.to_host().await?;
        for index in 0..2 {
            assert_eq!(
                item(&c, index)?,
                product(&a[index], &b[index]),
                "{device}, {k}"
            );
        }
    }
    Ok(())
}

async fn rank_updates<T: Scalar>() -> Result<()> {
    for (device, (n, k)) in devices()
        .iter()
        .flat_map(|d| [(d, (1, LONG)), (d, (3, LONG / 2))])
    {
        for side in [Side::Lower, Side::Upper] {
            let mut c = DeviceMatrix::<T>::zeros(device, n, n);
            let (one, zero) = (real::<T::Real>(1.0), real::<T::Real>(0.0));
            c.rank_update(
                side,
                one,
                DeviceMatrix::filled(device, n, k, tenth::<T>()),
                zero,
            );
            let c = c.self_adjoint(side).to_dense().to_host().await?;
            let term = wide(tenth::<T>()).norm_sqr().into();
            assert_sums(c.as_slice(), k, term, &format!("{device}, order {n}"));
        }
    }
    Ok(())
}

#[tokio::test]
async fn large_self_adjoint_products_and_updates_are_cut_into_pieces() -> Result<()> {
    const N: usize = 4099;
    let entry = |i: usize, j: usize| ((i * i + 3 * j) % 7) as f32 - 3.0;
    let x = from_fn(N, 2, |i, j| ((i + j) % 5) as f32 - 2.0);
    for (device, side) in devices()
        .iter()
        .flat_map(|d| [(d, Side::Lower), (d, Side::Upper)])
    {
        let (a, x) = (
            DeviceMatrix::from_fn(device, N, N, entry),
            upload(device, &x),
        );
        let expected = (a.self_adjoint(side).to_dense() * &x).to_host().await?;
        assert_eq!(
            (a.self_adjoint(side) * &x).to_host().await?,
            expected,
            "{device}"
        );
        let right = x.transpose() * a.self_adjoint(side);
        assert_eq!(right.transpose().to_host().await?, expected, "{device}");

        let (a, mut c) = (
            a.block(0, 0, 513, N),
            DeviceMatrix::filled(device, 513, 513, 1.0_f32),
        );
        c.rank_update(side, 1.0, &a, 2.0);
        let mut expected = &a * a.transpose();
        expected.add_scalar(2.0);
        let difference = c.self_adjoint(side).to_dense() - expected;
        assert_eq!(difference.max_abs().await?, 0.0, "{device}");
    }
    Ok(())
}

async fn batches<T: Scalar>() -> Result<()> {
    const K: usize = LONG / 4;
    for device in devices() {
        let a = Batch::from_fn(device, 3, 2, K, |_, _, _| tenth::<T>());
        let b = Batch::from_fn(device, 3, K, 1, |_, _, _| T::ONE);
        let terms = Pairings::new(device, [1, 3, 3], (0..3).map(|k| [0, k, k]));
        let many = Batch::from_fn(device, LONG, 1, 1, |_, _, _| tenth::<T>());
        let short = [a.block(0, 0, 1, 2000), b.block(0, 0, 2000, 1)];
        let repeats = Pairings::new(device, [1, 3, 3], [[0, 0, 0]; 32]);
        for (name, terms, sums) in [
            ("products", K, &a * &b),
            ("a shared factor", K, a.item(0) * &b),
            ("sums of products", 3 * K, a.sum_products(&b, &terms)),
            (
                "of shorter ones",
                64_000,
                short[0].sum_products(&short[1], &repeats),
            ),
            ("sums", 2 * K, a.sum()),
            (
                "segments",
                LONG,
                many.segment_sums(&Indices::new(device, 1, vec![0; LONG])),
            ),
        ] {
            let (sums, case) = (sums.to_host().await?, format!("{device}, {name}"));
            assert_sums(sums.as_slice(), terms, wide(tenth::<T>()), &case);
        }
    }
    Ok(())
}

async fn reductions<T: Scalar>() -> Result<()> {
    for device in devices() {
        let (x, term) = (
            DeviceMatrix::filled(device, LONG, 1, tenth::<T>()),
            wide(tenth::<T>()),
        );
        let ones = DeviceMatrix::filled(device, LONG, 1, T::ONE);
        let (case, norm) = (device.to_string(), x.norm().await?);
        assert_sums(&[x.sum().await?, ones.dot(&x).await?], LONG, term, &case);
        let squares = [x.squared_norm().await?, norm * norm];
        assert_sums(&squares, LONG, term.norm_sqr().into(), &case);
    }
    Ok(())
}

async fn sparse_products<T: Scalar>() -> Result<()> {
    for device in devices() {
        let entries = Vec::from_iter((0..LONG).map(|j| (0, j, tenth::<T>())));
        let row = SparseMatrix::from_triplets(device, 1, LONG, &entries);
        let column = SparseMatrix::from_triplets(
            device,
            LONG,
            1,
            &Vec::from_iter((0..LONG).map(|i| (i, 0, T::ONE))),
        );
        let ones = |cols| DeviceMatrix::filled(device, LONG, cols, T::ONE);
        for (name, sums) in [
            ("a row", &row * ones(1)),
            ("two columns", &row * ones(2)),
            (
                "a column",
                column.transpose() * DeviceMatrix::filled(device, LONG, 1, tenth::<T>()),
            ),
            ("sparse factors", (&row * &column).await?.to_dense()),
        ] {
            let (sums, case) = (sums.to_host().await?, format!("{device}, {name}"));
            assert_sums(sums.as_slice(), LONG, wide(tenth::<T>()), &case);
        }
    }
    Ok(())
}

/// The columns are orthogonal, and each has elements of one size.
async fn tall_least_squares<T: Scalar>() -> Result<()> {
    let sign = |i: usize, j: usize| {
        real::<T>(if (i & j).count_ones().is_multiple_of(2) {
            1.0
        } else {
            -1.0
        })
    };
    for (device, (m, n)) in devices()
        .iter()
        .flat_map(|d| [(d, (1 << 20, 2)), (d, (1 << 18, 18))])
    {
        // Each column also has the first in it, so that the reflections have long sums to take away.
        let entry = |i, j| tenth::<T>() * (sign(i, j) + real(f64::from(j > 0)));
        let (a, case) = (
            DeviceMatrix::from_fn(device, m, n, entry),
            format!("{device}, {m}×{n}"),
        );
        let (qr, b) = (Qr::compute(&a), a.block(0, 0, m, n.min(9)));
        let expected =
            Vec::from_iter((0..n * b.ncols()).map(|k| C64::from(f64::from(k % n == k / n))));
        // Only single precision has its sums cut short. In double the order is cuSOLVER's, and if a warp
        // shares the m terms, each lane's running sum can be off by m / 32 · ε / 4.
        let by_vendor = device.is_gpu() && size_of::<T::Real>() == 8;
        let bound = if by_vendor { m as f64 / 128.0 } else { 800.0 } * epsilon::<T>();
        for x in [qr.solve(&b), Svd::compute(&a).solve(&b)] {
            let x = Vec::from_iter(x.to_host().await?.as_slice().iter().map(|&x| wide(x)));
            assert_within(&x, &expected, bound, &case);
        }
        let (r, size) = (qr.r().to_host().await?, wide(tenth::<T>()).norm());
        let lengths = Vec::from_iter((0..n).map(|j| real::<T>(wide(r[(j, j)]).norm())));
        assert_sums(&lengths, m.isqrt(), size.into(), &case);
        let q = qr.q();
        let error = (q.adjoint() * &q - DeviceMatrix::identity(device, n))
            .max_abs()
            .await?;
        assert!(wide(error).re < 800.0 * epsilon::<T>(), "{case}: {error}");
    }
    Ok(())
}
