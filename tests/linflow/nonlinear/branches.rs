//! A selection takes one side whole, and each problem leaves its loop by itself.

use futures::future::join_all;
use linflow::{
    Arg, Batch, Condition, DeviceMatrix, DeviceScalar, ErrorKind, Llt, Lu, Program, Result, Side,
    repeat_while,
};

use crate::common::*;

type Matrix = DeviceMatrix<f64>;

/// Checks a closure of one number: untraced, and in each kind of call on each executor.
async fn check(
    closure: fn(Matrix) -> Matrix,
    cases: &[(f64, std::result::Result<f64, ErrorKind>)],
) -> Result<()> {
    for device in devices() {
        let fused = Program::compile(device, Arg::<f64>::matrix(1, 1), closure).await?;
        assert_ne!(fused.executor(), linflow::Executor::Replay);
        let first = |result: Result<linflow::HostMatrix<f64>>| result.map(|x| x[(0, 0)]);
        let untraced = cases
            .iter()
            .map(|case| closure(Matrix::filled(device, 1, 1, case.0).into()).to_host());
        let mut ways = vec![Vec::from_iter(
            join_all(untraced).await.into_iter().map(first),
        )];
        for program in [fused.replayed(), fused] {
            let calls = join_all(cases.iter().map(|case| program.call_host(&[case.0]))).await;
            let batch = Batch::from_fn(device, cases.len(), 1, 1, |k, _, _| cases[k].0);
            let batch = program.call_batch(batch).to_host().await?;
            ways.push(calls.into_iter().map(first).collect());
            ways.push(
                (0..cases.len())
                    .map(|k| batch.get(k).map(|x| x[0]))
                    .collect(),
            );
        }
        for (way, results) in ways.into_iter().enumerate() {
            let found = Vec::from_iter(
                results
                    .into_iter()
                    .map(|result| result.map_err(|error| error.kind())),
            );
            assert_eq!(
                found,
                Vec::from_iter(cases.iter().map(|case| case.1)),
                "{device}, way {way}"
            );
        }
    }
    Ok(())
}

const INDEFINITE: ErrorKind = ErrorKind::NotPositiveDefinite { pivot: 0 };
const SINGULAR: ErrorKind = ErrorKind::Singular { pivot: 0 };

#[tokio::test]
async fn only_the_chosen_side_can_fail_a_selection() -> Result<()> {
    let closure = |a: Matrix| {
        let shifted = &a - Matrix::filled(a.device(), 1, 1, 4.0);
        (a.sum().lt(3.0)).select(
            Llt::compute(&a, Side::Lower).l(),
            Lu::compute(shifted).inverse(),
        )
    };
    check(
        closure,
        &[
            (1.0, Ok(1.0)),
            (-1.0, Err(INDEFINITE)),
            (4.0, Err(SINGULAR)),
            (6.0, Ok(0.5)),
        ],
    )
    .await?;
    let closure = |a: Matrix| (a.sum().gt(0.0)).select(Llt::compute(&a, Side::Lower).l(), &a);
    check(closure, &[(4.0, Ok(2.0)), (-1.0, Ok(-1.0))]).await
}

#[tokio::test]
async fn a_failed_condition_fails_a_selection() -> Result<()> {
    let closure = |a: Matrix| {
        Llt::compute(&a, Side::Lower)
            .l()
            .sum()
            .gt(1.0)
            .select(&a, -&a)
    };
    check(
        closure,
        &[(4.0, Ok(4.0)), (0.25, Ok(-0.25)), (-1.0, Err(INDEFINITE))],
    )
    .await
}

#[tokio::test]
async fn a_factorization_is_retried_until_it_succeeds() -> Result<()> {
    let closure = |a: Matrix| {
        let fails = |a: &Matrix| !Llt::compute(a, Side::Lower).succeeded();
        let shifted = repeat_while(5, a, fails, |a| &a + Matrix::identity(a.device(), 1));
        Llt::compute(shifted, Side::Lower).l().into_inner()
    };
    check(
        closure,
        &[
            (9.0, Ok(3.0)),
            (-2.75, Ok(0.5)),
            (0.0, Ok(1.0)),
            (-7.0, Err(INDEFINITE)),
        ],
    )
    .await
}

#[tokio::test]
async fn each_problem_counts_its_own_steps() -> Result<()> {
    // The steps of Collatz's sequence, up to a bound.
    let closure = |a: Matrix| {
        let first = (a.sum(), DeviceScalar::new(a.device(), 0.0));
        let (_, steps) = repeat_while(
            20,
            first,
            |(n, _)| n.gt(1.0),
            |(n, steps)| {
                let half = &n / 2.0;
                (
                    half.floor().eq(&half).select(&half, n * 3.0 + 1.0),
                    steps + 1.0,
                )
            },
        );
        Matrix::from_scalars(a.device(), [[steps]]).into_inner()
    };
    let steps = [0.0, 1.0, 7.0, 2.0, 5.0, 8.0, 16.0, 3.0, 19.0, 6.0, 14.0];
    let cases = Vec::from_iter(
        (1..)
            .zip(steps)
            .map(|(n, steps)| (f64::from(n), Ok(steps)))
            .chain([(27.0, Ok(20.0))]),
    );
    check(closure, &cases).await
}

#[tokio::test]
async fn a_fused_loop_ends_long_before_its_bound() -> Result<()> {
    for device in devices() {
        let halve = Program::compile(device, Arg::<f32>::scalar(), |x| {
            let x = repeat_while(10_000_000, x, |x| x.gt(1.0), |x| x * 0.5);
            let is_one: Condition<f32> = x.eq(1.0);
            (x, is_one)
        })
        .await?;
        let results = join_all((0..2000).map(|k| halve.call_host([8.0, 6.0][k % 2]))).await;
        assert_eq!(
            [results[0].clone()?, results[1999].clone()?],
            [(1.0, true), (0.75, false)]
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_condition_may_have_the_other_precision() -> Result<()> {
    for device in devices() {
        let holds = DeviceScalar::new(device, 1.0_f32).gt(0.0);
        let choose = Program::compile(device, [Arg::<f64>::scalar(); 2], |[x, y]| {
            holds.select(x, y)
        });
        assert_eq!(choose.await?.call_host([3.0, 4.0]).await?, 3.0);

        let failed = Llt::compute(Matrix::zeros(device, 1, 1), Side::Lower).log_determinant();
        let holds = DeviceScalar::new(device, 1.0).gt(0.0);
        let kept = Matrix::identity(device, 2).cwise_map(|x| holds.select(&x, &x * &failed));
        assert_eq!(kept.sum().await?, 2.0);
    }
    Ok(())
}

#[tokio::test]
async fn an_element_keeps_the_sign_of_its_zero() -> Result<()> {
    let closure = |a: Matrix| {
        let sign = a.element(0, 0).signum();
        Matrix::from_scalars(a.device(), [[&sign]]).into()
    };
    check(closure, &[(-0.0, Ok(-1.0)), (0.0, Ok(1.0))]).await
}

#[tokio::test]
async fn a_condition_that_never_ran_is_the_cause_and_not_an_older_side() -> Result<()> {
    for device in devices() {
        let good = Matrix::filled(device, 1, 1, 2.0).into_inner();
        let bad =
            linflow::Llt::compute(Matrix::filled(device, 1, 1, -1.0), Side::Lower).solve(&good);
        let condition = (&good * Matrix::zeros(device, 2, 1)).sum().gt(0.0);
        for (then, otherwise) in [(&good, &*bad), (&*bad, &good)] {
            let chosen: Matrix = condition.select(then, otherwise);
            assert_eq!(
                chosen.sum().await.unwrap_err().kind(),
                linflow::ErrorKind::Shape
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_side_that_never_ran_can_be_left_out() -> Result<()> {
    for device in devices() {
        let good = Matrix::filled(device, 1, 1, 2.0).into_inner();
        let negative = linflow::SparseMatrix::from_triplets(device, 1, 1, &[(0, 0, -1.0)]);
        let unsolved = linflow::SparseLlt::compute(&negative, Side::Lower).solve(&good);
        for bad in [unsolved, &good * Matrix::zeros(device, 2, 1)] {
            let is_good = good.sum().gt(0.0);
            for rows in [1, 0] {
                let [good, bad] = [&good, &*bad].map(|side| side.block(0, 0, rows, 1));
                let chosen: Matrix = is_good.select(&good, &bad);
                assert_eq!(chosen.sum().await?, 2.0 * rows as f64);
                let chosen: Matrix = is_good.select(&bad, &good);
                assert_eq!(
                    chosen.sum().await.unwrap_err().kind(),
                    bad.sum().await.unwrap_err().kind()
                );
            }
        }
    }
    Ok(())
}
