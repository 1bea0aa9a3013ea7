//! Sparse matrices, against their dense counterparts.

use fastrand::Rng;
use linflow::{
    Device, DeviceMatrix, DeviceScalar, ErrorKind, HostMatrix, HostSparse, Result, Scalar,
    SparseMatrix, Stream,
};

use crate::common::*;

for_every_scalar!(
    products_with_dense_matrices,
    sums_and_products_of_sparse_ones,
    uneven_rows_give_the_same_bits,
    new_values_go_where_the_inputs_went
);

/// Rows, columns and triplets. The last is large enough for a worker thread.
const SHAPES: [(usize, usize, usize); 7] = [
    (0, 0, 0),
    (3, 0, 0),
    (0, 3, 0),
    (4, 5, 0),
    (1, 1, 3),
    (9, 7, 30),
    (150, 130, 5000),
];

/// A matrix from triplets in no order, some of them duplicates, and the same as a dense one.
fn pair<T: Scalar>(
    device: &Device,
    (rows, cols, count): (usize, usize, usize),
    rng: &mut Rng,
) -> (SparseMatrix<T>, HostMatrix<T>) {
    let values = random::<T>(count, 1, rng).into_vec();
    let triplets: Vec<_> = values
        .into_iter()
        .map(|x| (rng.usize(..rows), rng.usize(..cols), x))
        .collect();
    let mut dense = from_fn(rows, cols, |_, _| T::ZERO);
    triplets.iter().for_each(|&(i, j, x)| dense[(i, j)] += x);
    (
        SparseMatrix::from_triplets(device, rows, cols, &triplets).into_inner(),
        dense,
    )
}

async fn products_with_dense_matrices<T: Scalar>() -> Result<()> {
    let (mut rng, alpha) = (Rng::with_seed(1), T::from_re_im(-1.5, 0.5));
    for device in devices() {
        for (shape, layout) in SHAPES
            .into_iter()
            .flat_map(|shape| (0..LAYOUTS).map(move |layout| (shape, layout)))
        {
            let ((a, dense), (m, n, _), width) = (
                pair::<T>(device, shape, &mut rng),
                shape,
                [1, 3, 1, 2, 0][layout],
            );
            let (x, y) = (
                random::<T>(n, width, &mut rng),
                random::<T>(m, width, &mut rng),
            );
            let (on_x, mut on_y) = (laid_out(device, &x, layout), laid_out(device, &y, layout));
            let (ax, case) = (
                product(&dense, &x),
                format!("{device}, {shape:?}, layout {layout}"),
            );
            assert_eq!(a.to_dense().to_host().await?, dense, "{case}");
            assert_eq!(
                a.adjoint().to_dense().to_host().await?,
                adjoint(&dense),
                "{case}"
            );
            assert_eq!(
                a.diagonal().to_host().await?,
                from_fn(m.min(n), 1, |i, _| dense[(i, i)]),
                "{case}"
            );
            assert_close(&(&a * &on_x).to_host().await?, &ax, &case);
            assert_close(
                &(a.adjoint() * &on_y).to_host().await?,
                &product(&adjoint(&dense), &y),
                &case,
            );
            assert_close(
                &(on_y.adjoint() * &a).to_host().await?,
                &product(&adjoint(&y), &dense),
                &case,
            );
            assert_close(
                &(a.adjoint().adjoint() * &on_x).to_host().await?,
                &ax,
                &case,
            );
            on_y += DeviceScalar::new(device, alpha) * &a * &on_x;
            on_y -= &a * real::<T>(2.0) * &on_x;
            let expected = from_fn(m, width, |i, j| {
                y[(i, j)] + (alpha - real(2.0)) * ax[(i, j)]
            });
            assert_close(&on_y.to_host().await?, &expected, &case);
        }
    }
    Ok(())
}

async fn sums_and_products_of_sparse_ones<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(2);
    for device in devices() {
        for shape in SHAPES {
            let ((mut a, mut x), (b, y)) = (
                pair::<T>(device, shape, &mut rng),
                pair::<T>(device, shape, &mut rng),
            );
            // The second round has new values, and the plans of the first.
            for _ in 0..2 {
                let case = format!("{device}, {shape:?}");
                let (difference, gram) = (&a - &b, a.adjoint() * &b);
                let twice = (&a + &a * T::ONE).await?.to_dense();
                assert_close(
                    &twice.to_host().await?,
                    &from_fn(shape.0, shape.1, |i, j| x[(i, j)] + x[(i, j)]),
                    &case,
                );
                let expected = from_fn(shape.0, shape.1, |i, j| x[(i, j)] - y[(i, j)]);
                assert_close(
                    &difference.await?.to_dense().to_host().await?,
                    &expected,
                    &case,
                );
                let gram = gram.await?.to_host().await?;
                let mut found = from_fn(shape.1, shape.1, |_, _| T::ZERO);
                gram.triplets()
                    .for_each(|(i, j, value)| found[(i, j)] = value);
                assert_close(&found, &product(&adjoint(&x), &y), &case);
                assert_eq!(
                    gram.nnz(),
                    found.as_slice().iter().filter(|&&x| x != T::ZERO).count(),
                    "{case}"
                );
                a = a.with_sorted_values(-a.values().conjugate());
                x = from_fn(shape.0, shape.1, |i, j| -conj(x[(i, j)]));
            }
        }
    }
    Ok(())
}

async fn uneven_rows_give_the_same_bits<T: Scalar>() -> Result<()> {
    let (n, mut rng) = (6000, Rng::with_seed(3));
    let length = |i: usize| if i % 997 == 3 { 5000 } else { i % 41 };
    let places: Vec<_> = (0..n)
        .flat_map(|i| (0..length(i)).map(move |k| (i, (7 * i + k) % n)))
        .collect();
    let values = random::<T>(places.len(), 1, &mut rng).into_vec();
    let triplets: Vec<_> = places
        .into_iter()
        .zip(values)
        .map(|((i, j), value)| (i, j, value))
        .collect();
    let (x, mut expected) = (random::<T>(n, 1, &mut rng), vec![C64::ZERO; n]);
    triplets
        .iter()
        .for_each(|&(i, j, value)| expected[i] += wide(value) * wide(x[(j, 0)]));
    for device in devices() {
        let (a, x) = (
            SparseMatrix::from_triplets(device, n, n, &triplets),
            upload(device, &x),
        );
        let alone = (&a * &x).to_host().await?;
        let found: Vec<C64> = alone.as_slice().iter().map(|&y| wide(y)).collect();
        assert_within(
            &found,
            &expected,
            70.0 * tolerance::<T>(5000),
            &device.to_string(),
        );
        for grouped in futures::future::join_all((0..5).map(|_| (&a * &x).to_host())).await {
            assert!(grouped? == alone, "{device}");
        }
    }
    Ok(())
}

async fn new_values_go_where_the_inputs_went<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(4);
    for (device, n) in devices().iter().flat_map(|d| [(d, 2), (d, 70)]) {
        let by_rows = Vec::from_iter((0..n * n).map(|k| (k / n, k % n)));
        let by_columns = Vec::from_iter(by_rows.iter().map(|&(j, i)| (i, j)));
        let backwards = Vec::from_iter(by_rows.iter().map(|&(i, j)| (i, n - 1 - j)));
        let twice = [&by_columns[..], &by_rows].concat();
        let offsets = Vec::from_iter((0..=n).map(|i| n * i));
        let ones = vec![T::ONE; n * n];
        let inner = |places: &[(usize, usize)]| Vec::from_iter(places.iter().map(|at| at.1));
        let csr = |places| HostSparse::from_csr(n, n, &offsets, &inner(places), &ones);
        let csc = HostSparse::from_csc(n, n, &offsets, &inner(&by_rows), &ones);
        let triplets = |places: &[(usize, usize)]| {
            let triplets = Vec::from_iter(places.iter().map(|&(i, j)| (i, j, T::ONE)));
            HostSparse::from_triplets(n, n, &triplets)
        };
        for (places, host, refusal) in [
            (&by_rows, csr(&by_rows), None),
            (&by_rows, triplets(&by_rows), None),
            (&by_columns, csc, Some(ErrorKind::InvalidInput)),
            (&backwards, csr(&backwards), Some(ErrorKind::InvalidInput)),
            (
                &by_columns,
                triplets(&by_columns),
                Some(ErrorKind::InvalidInput),
            ),
            (&twice, triplets(&twice), Some(ErrorKind::Shape)),
        ] {
            let (values, mut expected) = (
                random::<T>(places.len(), 1, &mut rng),
                from_fn(n, n, |_, _| T::ZERO),
            );
            (places.iter().zip(values.as_slice())).for_each(|(&at, &value)| expected[at] += value);
            let (a, values) = (
                SparseMatrix::from_host(device, host?).await?,
                upload(device, &values),
            );
            let again = SparseMatrix::from_host(device, a.to_host().await?).await?;
            for a in [(-&a).await?, (&a + &a).await?, again, a] {
                let new = a.with_input_values(&values);
                assert!(new.to_dense().to_host().await? == expected, "{device}");
                let same = a.with_sorted_values(new.values()).to_dense();
                assert!(same.to_host().await? == expected, "{device}");
                match a.with_values(&values).to_dense().to_host().await {
                    Ok(found) => assert!(refusal.is_none() && found == expected, "{device}"),
                    Err(error) => {
                        let text = error.to_string();
                        assert_eq!(Some(error.kind()), refusal, "{text}");
                        assert!(
                            text.contains("with_input_values")
                                && text.contains("with_sorted_values")
                        );
                    }
                }
                let short = a.with_input_values(DeviceMatrix::zeros(device, 3, 1));
                assert_eq!(failure(short.to_host().await), Some(ErrorKind::Shape));
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn what_a_pattern_keeps_is_made_again_after_a_lack_of_memory() -> Result<()> {
    let n = 100_000;
    let triplets = Vec::from_iter((0..n).map(|i| ((i + 1) % n, i, 2.0_f64)));
    for device in own_devices().await? {
        let a = SparseMatrix::from_triplets(&device, n, n, &triplets).await?;
        let identity = SparseMatrix::identity(&device, n).await?;
        let sum = async |a: Result<SparseMatrix<f64>>| a?.values().sum().await;
        for short in [true, false] {
            device.trim().await?;
            device.set_memory_limit(if short { 1 << 20 } else { usize::MAX });
            for (found, expected) in [
                (sum(Ok(a.transpose())).await, 2e5),
                (sum(Ok(a.with_input_values(identity.values()))).await, 1e5),
                (sum((&a + &identity).await).await, 3e5),
                (sum((&a * &a).await).await, 4e5),
            ] {
                let expected = if short {
                    Err(ErrorKind::OutOfMemory)
                } else {
                    Ok(expected)
                };
                assert_eq!(found.map_err(|error| error.kind()), expected, "{device}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn duplicates_are_summed_in_every_input_form() -> Result<()> {
    let triplets =
        HostSparse::from_triplets(2, 2, &[(1, 0, 2.0), (0, 1, 3.0), (1, 0, 5.0), (0, 0, 1.0)])?;
    assert_eq!(
        HostSparse::from_csr(2, 2, &[0, 2, 4], &[1, 0, 0, 0], &[3.0, 1.0, 2.0, 5.0])?,
        triplets
    );
    assert_eq!(
        HostSparse::from_csc(2, 2, &[0, 3, 4], &[1, 0, 1, 0], &[2.0, 1.0, 5.0, 3.0])?,
        triplets
    );
    let file = "%%MatrixMarket matrix coordinate real general\n2 2 3\n2 1 7\n1 2 3\n1 1 1\n";
    assert_eq!(
        linflow::matrix_market::read::<f64>(file.as_bytes())?.to_sparse()?,
        triplets
    );
    assert_eq!(
        [(1, 0), (1, 1), (2, 0)].map(|(i, j)| triplets.position(i, j)),
        [Some(2), None, None]
    );
    for device in devices() {
        let a = SparseMatrix::from_host(device, triplets.clone());
        let y = &a * DeviceMatrix::from_rows(device, &[[1.0], [10.0]]);
        assert_eq!(y.to_host().await?.as_slice(), [31.0, 7.0]);
        assert_eq!(a.transpose().transpose().to_host().await?, triplets);
        let shifted = (&a + 2.0 * SparseMatrix::identity(device, 2))
            .await?
            .to_dense();
        assert_eq!(shifted.to_host().await?.as_slice(), [3.0, 7.0, 3.0, 2.0]);
    }
    Ok(())
}

#[test]
fn malformed_arrays_name_their_fault() {
    let csr = |offsets: &[i32], columns: &[i32]| {
        HostSparse::from_csr(2, 3, offsets, columns, &[1.0, 2.0])
    };
    let cases = [
        (csr(&[0, 2], &[0, 1]), "2 rows needs 3 offsets, not 2"),
        (
            csr(&[0, 1, 2], &[0, -1]),
            "element 1 of the indices is negative",
        ),
        (
            csr(&[0, 1, -2], &[0, 1]),
            "element 2 of the offsets is negative",
        ),
        (csr(&[], &[0, 1]), "3 offsets, not 0"),
        (csr(&[0, 1, 2], &[0]), "2 values and 1 index"),
        (
            csr(&[0, 3, 2], &[0, 1]),
            "row 1 starts at offset 3, but ends at 2",
        ),
        (
            csr(&[1, 2, 3], &[0, 1]),
            "must run from 0 to 2; offsets and indices count from 0",
        ),
        (
            csr(&[0, 1, 2], &[0, 3]),
            "entry 1 is at (1, 3), outside the 2×3 matrix",
        ),
        (HostSparse::from_triplets(usize::MAX, 1, &[]), "too large"),
    ];
    for (result, text) in cases {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(text), "{error}");
    }
}

#[tokio::test]
async fn an_output_that_is_replaced_is_not_read() -> Result<()> {
    for device in devices() {
        let a = SparseMatrix::from_triplets(device, 2, 2, &[(0, 0, 2.0), (1, 1, 3.0)]);
        let (ones, bad) = (
            DeviceMatrix::filled(device, 2, 1, 1.0),
            [[f64::NAN], [f64::INFINITY]],
        );
        let mut y = DeviceMatrix::from_rows(device, &bad);
        assert_eq!(
            (&a * &ones + 0.0 * &y).to_host().await?.as_slice(),
            [2.0, 3.0]
        );
        y.assign(1.0 * &a * &ones);
        assert_eq!(y.to_host().await?.as_slice(), [2.0, 3.0]);
        for cols in [0, 2] {
            let mut nines = DeviceMatrix::filled(device, 3, 1, 9.0);
            nines.assign(
                1.0 * SparseMatrix::from_triplets(device, 3, cols, &[]) * ones.block(0, 0, cols, 1),
            );
            assert_eq!(nines.to_host().await?.as_slice(), [0.0; 3]);
        }
        let [left, right] = [(2, 0), (0, 3)]
            .map(|(rows, cols)| SparseMatrix::<f64>::from_triplets(device, rows, cols, &[]));
        assert_eq!(
            (left * right).await?.to_dense().to_host().await?.as_slice(),
            [0.0; 6]
        );
    }
    Ok(())
}

#[tokio::test]
async fn failures_keep_their_first_cause() {
    for device in devices() {
        let good = SparseMatrix::from_triplets(device, 2, 3, &[(0, 0, 1.0)]);
        let bad = SparseMatrix::from_triplets(device, 2, 3, &[(2, 0, 1.0)]);
        let other = SparseMatrix::from_triplets(&Device::cpu(), 2, 3, &[(0, 0, 1.0)]);
        let ones = DeviceMatrix::filled(device, 3, 1, 1.0);
        assert_eq!(failure((&bad * &ones).await), Some(ErrorKind::InvalidInput));
        assert_eq!(failure((&good + &bad).await), Some(ErrorKind::InvalidInput));
        assert_eq!(
            failure(bad.transpose().to_host().await),
            Some(ErrorKind::InvalidInput)
        );
        assert_eq!(failure((&good * &good).await), Some(ErrorKind::Shape));
        assert_eq!(
            failure((good.transpose() * &ones).await),
            Some(ErrorKind::Shape)
        );
        assert_eq!(
            failure((good.with_values(&ones) * &ones).await),
            Some(ErrorKind::Shape)
        );
        assert_eq!(
            failure((&good + &other).await),
            Some(ErrorKind::DeviceMismatch)
        );
        assert_eq!(
            failure((bad.with_values(&ones) * &ones).await),
            Some(ErrorKind::InvalidInput)
        );
        let stream = Stream::new(device);
        let (sum, wrong) = stream.run(|| (&good + good.transpose().transpose(), &good * &good));
        assert_eq!(failure(stream.await), Some(ErrorKind::Shape));
        assert!(sum.await.is_ok() && wrong.await.is_err());
    }
}

#[tokio::test]
async fn another_devices_stream_fails_a_job_and_spoils_no_transpose() -> Result<()> {
    for device in devices() {
        let a = SparseMatrix::from_triplets(device, 1, 2, &[(0, 1, 3.0)]);
        let (sum, _) = Stream::new(&Device::cpu()).run(|| (&a + &a, a.transpose()));
        assert_eq!(failure(sum.await), Some(ErrorKind::DeviceMismatch));
        assert_eq!(
            a.transpose().to_dense().to_host().await?.as_slice(),
            [0.0, 3.0]
        );
    }
    Ok(())
}

#[tokio::test]
async fn the_first_matrix_of_a_loop_does_not_keep_all_the_patterns() -> Result<()> {
    let (device, n) = (Device::cpu(), 300);
    let triplets: Vec<_> = (0..n).map(|i| (i, i, 1.0)).collect();
    let [first, term] = [(); 2].map(|()| SparseMatrix::from_triplets(&device, n, n, &triplets));
    let mut sum = SparseMatrix::from(&first);
    for _ in 0..100 {
        sum = (sum.transpose() + &term).await?;
    }
    assert_eq!(sum.values().to_host().await?.as_slice(), [101.0; 300]);
    // Each round makes over 8 KB of indices.
    let bytes = device.stats().bytes_in_use;
    assert!(bytes < 400_000, "{bytes}");
    Ok(())
}
