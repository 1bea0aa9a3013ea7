//! Loops in programs, and programs that call others.

use linflow::{
    Arg, Batch, DeviceMatrix, ErrorKind, Executor, Llt, Lu, Program, Result, Side, repeat, scan,
    scan_back,
};

use crate::common::*;

#[tokio::test]
async fn a_loop_is_traced_once_whatever_its_length() -> Result<()> {
    for device in devices() {
        let fibonacci = async |count| {
            let step = |(a, b): (DeviceMatrix<f64>, DeviceMatrix<f64>)| (b.clone(), a + b);
            Program::compile(device, [Arg::<f64>::matrix(1, 1); 2], |[a, b]| {
                repeat(count, (a, b), step).0
            })
            .await
        };
        let (short, long) = (fibonacci(10).await?, fibonacci(70).await?);
        assert_eq!(short.source().len(), long.source().len());
        assert_eq!(short.call_host([&[0.0], &[1.0]]).await?[(0, 0)], 55.0);
        assert_eq!(
            long.call_host([&[0.0], &[1.0]]).await?[(0, 0)],
            190_392_490_709_135.0
        );
        assert_eq!(
            fibonacci(0).await?.call_host([&[7.0], &[1.0]]).await?[(0, 0)],
            7.0
        );
    }
    Ok(())
}

/// The outputs of the first pass are too many for a GPU's shared memory.
#[tokio::test]
async fn a_long_horizon_goes_back_and_then_forth() -> Result<()> {
    const STEPS: usize = 3000;
    for device in devices() {
        let program = Program::compile(device, Arg::<f64>::matrix(3, STEPS), |inputs| {
            let zero = DeviceMatrix::<f64>::zeros(device, 3, 1);
            let add = |sum: DeviceMatrix<f64>, u: DeviceMatrix<f64>| {
                let sum: DeviceMatrix<f64> = (sum + u).into();
                (sum.clone(), sum)
            };
            let (_, to_go) = scan_back(STEPS, &zero, inputs, add);
            scan(STEPS, &zero, to_go, add)
        });
        let program = program.await?;
        assert_ne!(program.executor(), Executor::Replay);
        let input = |k: usize, i: usize, j: usize| ((k + 2 * i + j) % 5) as f64;
        let (totals, paths) = program
            .call_batch(Batch::from_fn(device, 70, 3, STEPS, input))
            .await?;
        let (totals, paths) = (totals.to_host().await?, paths.to_host().await?);
        for (k, i) in (0..70).map(|k| (k, k % 3)) {
            let total: f64 = (0..STEPS).map(|j| (j + 1) as f64 * input(k, i, j)).sum();
            let first: f64 = (0..STEPS).map(|j| input(k, i, j)).sum();
            assert_eq!(
                (totals.get(k)?[i], paths.get(k)?[i]),
                (total, first),
                "{device}, {k}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_failure_in_a_loop_counts_only_if_a_result_depends_on_it() -> Result<()> {
    for device in devices() {
        // Each step factors its own slice.
        let roots = |keep_all: bool| {
            Program::compile(device, Arg::<f64>::matrix(1, 3), move |squares| {
                let (last, all) = scan(3, squares.col(0), &squares, |_, square| {
                    let root = Llt::compute(square, Side::Lower).l().into_inner();
                    (root.clone(), root)
                });
                if keep_all { all.sum() } else { last.sum() }
            })
        };
        let (last, all) = (roots(false).await?, roots(true).await?);
        for (last, all) in [(last.replayed(), all.replayed()), (last, all)] {
            assert_eq!(
                (
                    last.call_host(&[1.0, -4.0, 9.0]).await?,
                    all.call_host(&[1.0, 4.0, 9.0]).await?
                ),
                (3.0, 6.0)
            );
            let not_definite = Some(ErrorKind::NotPositiveDefinite { pivot: 0 });
            assert_eq!(
                failure(all.call_host(&[1.0, -4.0, 9.0]).await),
                not_definite
            );
            assert_eq!(
                failure(last.call_host(&[1.0, 4.0, -9.0]).await),
                not_definite
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_program_calls_others() -> Result<()> {
    for device in devices() {
        let arguments = (Arg::<f64>::matrix(1, 2), Arg::<f64>::scalar());
        let inner = Program::compile(device, arguments, |(row, shift)| {
            let (sum, _) = scan(2, &shift, &row, |sum, x| (sum + x.sum(), ()));
            (sum, Llt::compute(row.col(0), Side::Lower).l())
        });
        let inner = inner.await?;
        let outer = Program::compile(device, Arg::<f64>::matrix(1, 2), |row| {
            let first = inner.call((&row, 0.5)).into_inner().0;
            repeat(3, first, |sum| inner.call((&row, sum)).into_inner().0)
        });
        let outer = outer.await?;
        assert_ne!(outer.executor(), Executor::Replay);
        for outer in [outer.replayed(), outer] {
            assert_eq!(outer.call_host(&[1.0, 2.0]).await?, 12.5);
            // The inner call fails as a whole, though the result that failed is not used.
            assert_eq!(
                failure(outer.call_host(&[-1.0, 2.0]).await),
                Some(ErrorKind::NotPositiveDefinite { pivot: 0 })
            );
        }
    }
    Ok(())
}

/// On a GPU, a step that comes again and again is written once.
#[tokio::test]
async fn a_loop_in_rust_repeats_its_steps() -> Result<()> {
    const N: usize = 12;
    for device in devices() {
        let program = Program::compile(device, [Arg::<f64>::matrix(N, N); 2], |[shift, x]| {
            // Each pair of steps has a number of its own, which cancels.
            let step = |x: DeviceMatrix<f64>, k: i32| {
                let number = if k < 100 { f64::from(2 + k / 2) } else { 1.0 };
                Lu::compute(number * (&shift * x))
                    .solve(&shift)
                    .into_inner()
            };
            (0..101).fold(x, step)
        })
        .await?;
        // Each step inverts x.
        let shift = from_fn(N, N, |i, j| f64::from(i == (j + 1) % N));
        let x = from_fn(N, N, |i, j| f64::from(i == j) * (1 + i) as f64);
        let inverse = program.call_host([&shift, &x]).await?;
        assert!(
            all(&inverse, |i, j, y| (y - f64::from(i == j) / (1 + i) as f64)
                .abs()
                < 1e-12),
            "{device}"
        );
    }
    Ok(())
}

/// On a GPU, so many steps take several functions.
#[tokio::test]
async fn a_long_program_without_loops() -> Result<()> {
    for device in devices() {
        let program = Program::compile(device, Arg::<f64>::matrix(5, 5), |a| {
            let step = |x: DeviceMatrix<f64>, _| {
                Llt::compute(&a, Side::Lower)
                    .solve(&a * x + &a)
                    .into_inner()
            };
            (0..60).fold(a.clone(), step)
        });
        let a = positive_definite::<f64>(5, &mut fastrand::Rng::with_seed(0));
        let x = program.await?.call_host(&a).await?;
        assert!(
            all(&x, |i, j, x| (x
                - a[(i, j)]
                - if i == j { 60.0 } else { 0.0 })
            .abs()
                < 1e-11),
            "{device}: {x:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_traced_sparse_matrix_is_first_transposed_in_a_loop() -> Result<()> {
    for device in devices() {
        let pattern =
            linflow::SparseMatrix::from_triplets(device, 2, 2, &[(0, 1, 1.0), (1, 0, 1.0)]);
        let program = Program::compile(device, [Arg::<f64>::matrix(2, 1); 2], |[values, x]| {
            let a = pattern.with_sorted_values(values);
            repeat(3, x, |x: DeviceMatrix<f64>| a.transpose() * x)
        });
        let x = program.await?.call_host([&[2.0, 3.0], &[1.0, 1.0]]).await?;
        assert_eq!(x.as_slice(), [18.0, 12.0]);
    }
    Ok(())
}
