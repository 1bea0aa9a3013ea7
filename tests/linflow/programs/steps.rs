//! Fused steps against plain loops, and at the edges where they must fail as the ordinary ones do.

use fastrand::Rng;
use futures::future::{join_all, try_join_all};
use linflow::{
    Arg, Batch, BatchLlt, BatchLu, Complex, DeviceMatrix, ErrorKind, Executor, HostMatrix, Llt, Lu,
    Program, Qr, Result, Scalar, SelfAdjointEigen, Side, SparseLlt, SparseMatrix, Svd,
};

use crate::common::*;

for_every_scalar!(
    products_and_solves_of_every_size,
    factorizations_fail_as_they_do_alone,
    extreme_values_stay_in_range,
    small_batches_fail_as_their_items_do,
);

async fn products_and_solves_of_every_size<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(1);
    for device in devices() {
        for (n, cols) in [
            (1, 1),
            (5, 2),
            (8, 8),
            (16, 1),
            (24, 40),
            (47, 3),
            (64, 9),
            (150, 2),
        ] {
            let arguments = (Arg::<T>::matrix(n, n), Arg::<T>::matrix(n, cols));
            let program = Program::compile(device, arguments, |(a, b)| {
                (
                    &a * &b,
                    Llt::compute(&a, Side::Lower).solve(&b),
                    Lu::compute(&a).solve(&b),
                )
            });
            let program = program.await?;
            assert!(
                n > 64 || program.executor() != Executor::Replay,
                "{n}: {}",
                program.reason()
            );
            let problems = Vec::from_iter(
                (0..5).map(|_| (positive_definite(n, &mut rng), random(n, cols, &mut rng))),
            );
            let results =
                try_join_all(problems.iter().map(|(a, b)| program.call_host((a, b)))).await?;
            for ((a, b), (ab, by_llt, by_lu)) in problems.iter().zip(results) {
                let case = format!("{device}, {n}");
                assert_solves(a, b, &ab, &case);
                assert_solves(a, &by_llt, b, &case);
                assert_solves(a, &by_lu, b, &case);
            }
        }
    }
    Ok(())
}

/// Matrices of order `n` on both sides of each rule.
fn awkward<T: Scalar>(n: usize) -> Vec<HostMatrix<T>> {
    let mut rng = Rng::with_seed(n as u64);
    let good = positive_definite::<T>(n, &mut rng);
    let with = |place, value| {
        from_fn(
            n,
            n,
            |i, j| if (i, j) == place { value } else { good[(i, j)] },
        )
    };
    // A chain of springs, which is singular unless it is held.
    let springs = Vec::from_iter((0..n).map(|k| 0.1 + 0.7 * k as f64));
    let chain = |held: f64| {
        let spring = |k: usize| if (1..n).contains(&k) { springs[k] } else { 0.0 };
        from_fn(n, n, |i, j| match i.abs_diff(j) {
            0 => real::<T>(spring(i) + spring(i + 1) + if i == 0 { held } else { 0.0 }),
            1 => real(-spring(i.max(j))),
            _ => T::ZERO,
        })
    };
    vec![
        good.clone(),
        with((1, 1), real(-50.0)),
        with((n - 1, 0), nan()),
        with((2, 2), real(f64::INFINITY)),
        with((1, 1), T::from_re_im(40.0, 9.0)),
        from_fn(n, n, |_, _| T::ZERO),
        from_fn(n, n, |_, _| T::ONE),
        chain(0.0),
        chain(2e4 * epsilon::<T>() * (n * n) as f64),
    ]
}

async fn factorizations_fail_as_they_do_alone<T: Scalar>() -> Result<()> {
    type Step<T> = fn(&DeviceMatrix<T>) -> DeviceMatrix<T>;
    let steps: [(&str, Step<T>); 8] = [
        ("llt", |a| {
            Llt::compute(a, Side::Lower).solve(a.col(0)).into()
        }),
        ("lu", |a| Lu::compute(a).solve(a.col(0)).into()),
        ("lenient lu", |a| Lu::compute_lenient(a).u().into()),
        ("determinant", |a| (a * Lu::compute(a).determinant()).into()),
        ("triangle", |a| {
            a.triangular(Side::Upper).solve(a.col(0)).into()
        }),
        ("qr", |a| Qr::compute(a).solve(a.col(0)).into()),
        ("svd", |a| Svd::compute_values(a).cast().into()),
        ("eigen", |a| {
            SelfAdjointEigen::compute_values(a, Side::Lower)
                .cast()
                .into()
        }),
    ];
    for device in devices() {
        let cases = [3, 14]
            .into_iter()
            .flat_map(|n| steps.map(|step| (n, step)));
        let compare = async |(n, (name, step)): (usize, (&str, Step<T>))| {
            let program = Program::compile(device, Arg::<T>::matrix(n, n), |a| step(&a)).await?;
            assert_ne!(program.executor(), Executor::Replay);
            let matrices = awkward::<T>(n);
            let found = join_all(matrices.iter().map(|a| program.call_host(a))).await;
            for (index, (a, found)) in matrices.iter().zip(found).enumerate() {
                let expected = step(&upload(device, a)).to_host().await;
                // Which pivot a NaN reaches first, or which is the weakest, may depend on the order of the work.
                let [found, expected] = [found, expected]
                    .map(|result| failure(result).map(|kind| std::mem::discriminant(&kind)));
                assert_eq!(
                    found, expected,
                    "{device}, {name}, order {n}, matrix {index}"
                );
            }
            Ok::<(), linflow::Error>(())
        };
        try_join_all(cases.map(compare)).await?;
    }
    Ok(())
}

async fn extreme_values_stay_in_range<T: Scalar>() -> Result<()> {
    let extreme = if size_of::<T::Real>() == 4 {
        1e30
    } else {
        1e280
    };
    for device in devices() {
        for n in [2, 12] {
            let program = Program::compile(
                device,
                (Arg::<T>::matrix(n, n), Arg::<T>::scalar()),
                |(a, zero)| {
                    let b = a.col(0);
                    let solutions = [
                        Llt::compute(&a, Side::Lower).solve(&b),
                        Lu::compute(&a).solve(&b),
                    ];
                    (b.norm(), solutions, &a * &a * zero)
                },
            );
            let (program, a) = (
                program.await?,
                positive_definite::<T>(n, &mut Rng::with_seed(3)),
            );
            for scale in [extreme, 1.0 / extreme] {
                let scaled = from_fn(n, n, |i, j| a[(i, j)] * real(scale));
                let (norm, solutions, left_out) = program.call_host((&scaled, T::ZERO)).await?;
                let expected = (0..n)
                    .map(|i| wide(a[(i, 0)]).norm_sqr())
                    .sum::<f64>()
                    .sqrt();
                let case = format!("{device}, {n}, {scale:e}");
                assert!(
                    (norm.re_im().0 / scale / expected - 1.0).abs() < tolerance::<T>(n),
                    "{case}: {norm}"
                );
                for x in solutions {
                    assert_close(&x, &from_fn(n, 1, |i, _| real(f64::from(i == 0))), &case);
                }
                assert!(
                    all(&left_out, |_, _, x| x == T::ZERO),
                    "{case}: a zero leaves even an overflow out"
                );
            }
        }
    }
    Ok(())
}

/// On the CPU, these go through the lanes outside any program.
async fn small_batches_fail_as_their_items_do<T: Scalar>() -> Result<()> {
    for device in devices() {
        let (matrices, b) = (awkward::<T>(5), random::<T>(5, 2, &mut Rng::with_seed(2)));
        let (batch, sides) = (upload_batch(device, &matrices, (5, 5)), upload(device, &b));
        let all_sides = upload_batch(device, &vec![b.clone(); matrices.len()], (5, 2));
        let by_llt = BatchLlt::compute(&batch, Side::Lower)
            .solve(&all_sides)
            .to_host()
            .await?;
        let by_lu = BatchLu::compute(&batch).solve(&all_sides).to_host().await?;
        for (k, a) in matrices.iter().enumerate() {
            let own = upload(device, a);
            let alone = [
                Llt::compute(&own, Side::Lower).solve(&sides),
                Lu::compute(&own).solve(&sides),
            ];
            for (batched, alone) in [&by_llt, &by_lu].into_iter().zip(alone) {
                assert_eq!(
                    failure(batched.get(k)),
                    failure(alone.await),
                    "{device}, {k}"
                );
            }
            item(&by_lu, k)
                .iter()
                .for_each(|x| assert_solves(a, x, &b, "a batch's LU"));
        }
    }
    Ok(())
}

#[tokio::test]
async fn other_steps_are_replayed_with_their_reason() -> Result<()> {
    for device in devices() {
        let sparse = SparseMatrix::from_triplets(device, 2, 2, &[(0, 0, 2.0_f64), (1, 1, 4.0)]);
        let factor = SparseLlt::compute(&sparse, Side::Lower);
        let program = Program::compile(device, Arg::<f64>::matrix(2, 1), |x| {
            let y = (&sparse * &x).into_inner();
            (
                factor.solve(&y),
                y.cast::<Complex<f64>>().fft(),
                x.cast::<f32>(),
            )
        });
        let program = program.await?;
        assert_eq!(program.executor(), Executor::Replay);
        assert!(
            program.reason().contains("sparse") && program.reason().contains(file!()),
            "{}",
            program.reason()
        );
        let (x, spectrum, single) = program.call_host(&[1.0, 3.0]).await?;
        assert_close(&x, &from_rows(&[[1.0], [3.0]]), "a sparse solve");
        assert_eq!((spectrum[(1, 0)].re, single[(1, 0)]), (-10.0, 3.0));

        let (xs, spectra, _) = program
            .call_batch(Batch::from_fn(device, 3, 2, 1, |k, i, _| (k + i) as f64))
            .await?;
        assert_close(
            &item(&xs.to_host().await?, 2)?,
            &from_rows(&[[2.0], [3.0]]),
            "a batch of them",
        );
        assert_eq!(spectra.to_host().await?.get(1)?[0].re, 10.0);

        let mixed = Program::compile(device, Arg::<f64>::matrix(2, 2), |a| a.cast::<f32>()).await?;
        assert!(
            mixed.reason().contains("single and double"),
            "{}",
            mixed.reason()
        );
        let large = Program::compile(device, Arg::<f64>::matrix(300, 300), |a| &a * &a).await?;
        assert_eq!(large.executor(), Executor::Replay);
        assert_eq!(
            large
                .call(DeviceMatrix::filled(device, 300, 300, 2.0))
                .element(7, 9)
                .await?,
            1200.0
        );
        let empty =
            Program::compile(device, Arg::<f64>::matrix(0, 3), |a| a.transpose() * &a).await?;
        assert_eq!(empty.call_host(&[0.0; 0]).await?.as_slice(), [0.0; 9]);
        let condition =
            Program::compile(device, Arg::<f64>::matrix(2, 2), |a| Lu::compute(a).rcond()).await?;
        assert!((condition.call_host(&[1.0, 0.0, 0.0, 4.0]).await? - 0.25).abs() < 1e-14);
    }
    Ok(())
}

#[tokio::test]
async fn captured_factors_solve() -> Result<()> {
    let mut rng = Rng::with_seed(4);
    let (a, b) = (
        positive_definite::<f64>(7, &mut rng),
        random::<f64>(7, 2, &mut rng),
    );
    for device in devices() {
        let own = upload(device, &a);
        let (llt, lu, qr) = (
            Llt::compute(&own, Side::Lower),
            Lu::compute(&own),
            Qr::compute(&own),
        );
        let program = Program::compile(device, Arg::<f64>::matrix(7, 2), |b| {
            [llt.solve(&b), lu.solve(&b), qr.solve(&b)]
        });
        for x in program.await?.call_host(&b).await? {
            assert_solves(&a, &x, &b, &device.to_string());
        }
        let failed = Llt::compute(-&own, Side::Lower);
        let program = Program::compile(device, Arg::<f64>::matrix(7, 2), |b| failed.solve(b)).await;
        assert_eq!(
            failure(program),
            Some(ErrorKind::NotPositiveDefinite { pivot: 0 })
        );
    }
    Ok(())
}
