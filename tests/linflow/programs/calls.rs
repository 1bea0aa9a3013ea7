//! The library's promises, for the calls of a program.

use std::pin::pin;
use std::task::{Context, Waker};

use futures::future::{join_all, try_join_all};
use linflow::{
    Arg, Batch, BatchLlt, Device, DeviceMatrix, DeviceScalar, ErrorKind, Llt, Lu, Program, Result,
    Side, Stream, repeat,
};

use crate::common::*;

type Matrix = DeviceMatrix<f64>;
/// x = b / a for a positive a, and a·b.
type Divide = Program<(Matrix, DeviceScalar<f64>), (Matrix, Matrix)>;

const NOT_DEFINITE: Option<ErrorKind> = Some(ErrorKind::NotPositiveDefinite { pivot: 0 });

async fn divide(device: &Device) -> Result<Divide> {
    let arguments = (Arg::<f64>::matrix(1, 1), Arg::<f64>::scalar());
    let one = Matrix::identity(device, 1);
    Program::compile(device, arguments, |(a, b)| {
        (Llt::compute(&a, Side::Lower).solve(&one * &b), a * b)
    })
    .await
}

/// Each device's program, fused and replayed.
async fn all_executors() -> Result<Vec<Divide>> {
    let fused = try_join_all(devices().iter().map(divide)).await?;
    Ok(fused
        .into_iter()
        .flat_map(|program| [program.replayed(), program])
        .collect())
}

#[test]
fn programs_and_their_futures_go_anywhere() {
    fn is_shared<T: Clone + Send + Sync + 'static>() {}
    fn is_future<T: Future + Send + Unpin + 'static>() {}
    is_shared::<Divide>();
    is_future::<linflow::HostCall<(Matrix, [DeviceScalar<f32>; 2])>>();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn each_of_many_tasks_gets_its_own_result_or_failure() -> Result<()> {
    for program in all_executors().await? {
        let task = |k: usize| {
            let program = program.clone();
            tokio::spawn(async move {
                for round in 0..20 {
                    let (a, b) = (
                        if (k + round).is_multiple_of(7) {
                            -4.0
                        } else {
                            4.0
                        },
                        (100 * k + round) as f64,
                    );
                    match program.call_host((&[a], b)).await {
                        Ok((x, product)) => {
                            assert_eq!((a, x[(0, 0)], product[(0, 0)]), (4.0, b / 4.0, 4.0 * b))
                        }
                        Err(error) => {
                            assert_eq!((a, Some(error.kind())), (-4.0, NOT_DEFINITE));
                            assert_eq!(error.location().map(|place| place.file()), Some(file!()));
                        }
                    }
                }
            })
        };
        join_all((0..200).map(task))
            .await
            .into_iter()
            .for_each(Result::unwrap);
    }
    Ok(())
}

#[tokio::test]
async fn calls_from_the_host_share_commands_and_need_no_new_memory() -> Result<()> {
    for device in own_devices().await? {
        let program = divide(&device).await?;
        let burst = async || {
            try_join_all((0..4000).map(|k| program.call_host((&[4.0], f64::from(k))))).await
        };
        let mut is_steady = false;
        for _ in 0..30 {
            let before = device.stats();
            assert_eq!(burst().await?[3000].0[(0, 0)], 750.0);
            let after = device.stats();
            is_steady |= after.driver_allocations == before.driver_allocations
                && after.commands - before.commands < 2000;
        }
        assert!(is_steady, "{device}: {:?}", device.stats());
    }
    Ok(())
}

#[tokio::test]
async fn calls_keep_program_order_and_take_snapshots() -> Result<()> {
    for device in devices() {
        let mut captured = Matrix::filled(device, 2, 2, 1.0).into_inner();
        let program = Program::compile(device, Arg::<f64>::matrix(2, 2), |a| {
            (&a + &captured, a.clone(), a.transpose())
        })
        .await?;
        for program in [program.replayed(), program] {
            captured.fill(100.0);
            let mut a = Matrix::from_rows(device, &[[1.0, 2.0], [3.0, 4.0]]).into_inner();
            let (sum, mut same, transposed) = program.call(&a).into_inner();
            a.fill(0.0);
            same.add_scalar(1.0);
            let (again, ..) = program.call(&same).into_inner();
            assert_eq!(
                (sum.sum().await?, again.sum().await?, a.sum().await?),
                (14.0, 18.0, 0.0)
            );
            assert_eq!(transposed.to_host().await?.as_slice(), [1.0, 2.0, 3.0, 4.0]);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_failure_reaches_all_results_and_no_argument() -> Result<()> {
    for program in all_executors().await? {
        let device = program.device();
        let a = Matrix::from_rows(device, &[[-1.0]]);
        let call = program.call((&a, 2.0));
        let next = program.call_host((&call.1, 1.0));
        assert_eq!(failure((&call).await), NOT_DEFINITE);
        assert_eq!(
            (failure(call.1.to_host().await), failure(next.await)),
            (NOT_DEFINITE, NOT_DEFINITE)
        );
        assert_eq!(a.sum().await?, -1.0);

        // Item 0 had failed before, and item 2 fails now.
        let signs = Batch::from_slice(device, 4, 1, 1, &[-1.0, 16.0, 1.0, 16.0]);
        let roots = BatchLlt::compute(signs, Side::Lower).l();
        let shifted = roots - Batch::from_slice(device, 4, 1, 1, &[0.0, 0.0, 2.0, 0.0]);
        let (xs, products) = program.call_batch((shifted, 8.0)).await?;
        let (xs, products) = (xs.to_host().await?, products.to_host().await?);
        assert_eq!(Vec::from_iter(products.failures().map(|(k, _)| k)), [0, 2]);
        assert_eq!((xs.get(1)?, products.get(3)?), (&[2.0][..], &[32.0][..]));
        let (none, _) = program
            .call_batch((Batch::<f64>::zeros(device, 0, 1, 1), 1.0))
            .await?;
        assert!(none.to_host().await?.is_empty());
    }
    Ok(())
}

#[tokio::test]
async fn a_stream_orders_calls_and_keeps_their_failure() -> Result<()> {
    for program in all_executors().await? {
        let stream = Stream::new(program.device());
        let good = stream.run(|| program.call_host((&[4.0], 8.0)));
        (&stream).await?;
        let mut good = pin!(good);
        assert!(
            good.as_mut()
                .poll(&mut Context::from_waker(Waker::noop()))
                .is_ready()
                || good.await.is_ok()
        );
        let bad = stream.run(|| program.call_host((&[-4.0], 8.0)));
        assert_eq!(
            (failure((&stream).await), failure(bad.await)),
            (NOT_DEFINITE, NOT_DEFINITE)
        );
    }
    Ok(())
}

/// One call of a group wakes the others, unless it is never polled again.
#[tokio::test]
async fn dropped_and_forgotten_calls_hold_up_no_others() -> Result<()> {
    for program in all_executors().await? {
        for round in 0..50 {
            let mut calls =
                Vec::from_iter((0..30).map(|k| program.call_host((&[1.0], f64::from(k)))));
            let mut cx = Context::from_waker(Waker::noop());
            let kept = calls.split_off(20);
            for mut call in calls {
                _ = pin!(&mut call).poll(&mut cx);
                if round % 10 == 0 {
                    std::mem::forget(call);
                }
            }
            let tasks = kept.into_iter().map(tokio::spawn);
            assert_eq!(
                join_all(tasks).await.pop().unwrap().unwrap()?.0[(0, 0)],
                29.0
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn results_count_against_the_memory_limit() -> Result<()> {
    for device in own_devices().await? {
        let outer =
            Program::compile(&device, Arg::<f64>::matrix(16, 1), |x| &x * x.transpose()).await?;
        let columns = Batch::<f64>::zeros(&device, 20_000, 16, 1).await?;
        device.set_memory_limit(16 << 20);
        for outer in [outer.replayed(), outer] {
            assert_eq!(
                failure(outer.call_batch(&columns).await),
                Some(ErrorKind::OutOfMemory)
            );
            assert_eq!(outer.call_host(&[2.0; 16]).await?[(3, 5)], 4.0);
        }
    }
    Ok(())
}

#[tokio::test]
async fn numbers_and_captured_values_are_no_part_of_the_source() -> Result<()> {
    for device in devices() {
        let scaled = async |factor: f64| {
            let offset = Matrix::filled(device, 2, 1, factor);
            Program::compile(device, Arg::<f64>::matrix(2, 1), |x| x * factor + &offset).await
        };
        let (first, second) = (scaled(1234.5).await?, scaled(-7.25).await?);
        assert_eq!(first.source(), second.source());
        let calls = [&first, &second, &first].map(|program| program.call_host(&[1.0, 0.0]));
        let results = try_join_all(calls).await?;
        assert_eq!(
            Vec::from_iter(results.iter().map(|x| x[(0, 0)])),
            [2469.0, -14.5, 2469.0]
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_call_gives_the_failure_that_came_first() -> Result<()> {
    for device in devices() {
        let arguments = [Arg::<f64>::matrix(1, 1); 2];
        let chained = Program::compile(device, arguments, |[a, b]| {
            let (x, y) = (
                Llt::compute(&a, Side::Lower).solve(&a),
                Lu::compute(&b).solve(&b),
            );
            Lu::compute(&x).solve(&x) + y
        })
        .await?;
        // The second value fails in the first step, and the first in the second.
        let looped = Program::compile(device, arguments, |[a, b]| {
            let [x, y] = repeat(2, [a, b], |[x, y]| {
                [
                    Llt::compute(&x, Side::Lower).solve(-&x),
                    Lu::compute(&y).solve(&y),
                ]
            });
            x + y
        })
        .await?;
        let singular = Some(ErrorKind::Singular { pivot: 0 });
        for (program, a, expected) in [(chained, -1.0, NOT_DEFINITE), (looped, 1.0, singular)] {
            for program in [program.replayed(), program] {
                let error = program.call_host([&[a], &[0.0]]).await.err();
                assert_eq!(error.map(|error| error.kind()), expected, "{program:?}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_unread_argument_keeps_its_room_and_its_failure() -> Result<()> {
    for device in devices() {
        let double = |n| {
            let arguments = (Arg::<f64>::matrix(n, n), Arg::<f64>::matrix(1, 1));
            Program::compile(device, arguments, |(_, x)| x * 2.0)
        };
        let (programs, unread) = ([double(2).await?, double(9).await?], [7.0; 81]);
        let call = |k: usize| {
            let unread = &unread[..[4, 81][k % 2]];
            programs[k % 2].call_host((unread, &[k as f64]))
        };
        let results = try_join_all((0..200).map(call)).await?;
        assert!((results.iter().zip(0..)).all(|(x, k)| x[(0, 0)] == f64::from(2 * k)));

        let failed = Llt::compute(Matrix::zeros(device, 2, 2), Side::Lower).l();
        for program in [programs[0].replayed(), programs[0].clone()] {
            let error = program.call_host((&failed, &[1.0])).await.err();
            assert_eq!(error.map(|error| error.kind()), NOT_DEFINITE, "{program:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_batch_of_one_item_is_an_ordinary_matrix() -> Result<()> {
    for device in devices() {
        let double = Program::compile(device, Arg::<f64>::matrix(2, 1), |x| {
            repeat(10, x, |x| {
                let items = Batch::from_matrix(&x, 2, 1);
                Matrix::from((&items + &items).item(0))
            })
        })
        .await?;
        let xs = Batch::from_fn(device, 50, 2, 1, |k, i, _| (k + i) as f64);
        for program in [double.replayed(), double] {
            let doubled = program.call_batch(&xs).to_host().await?;
            assert_eq!(doubled.get(49)?, [49.0 * 1024.0, 50.0 * 1024.0]);
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_item_fails_alone_in_a_step_on_a_batch() -> Result<()> {
    for device in devices() {
        let shifts = Batch::from_slice(device, 2, 1, 1, &[100.0, 0.0]);
        let root = Program::compile(device, Arg::<f64>::matrix(1, 1), |x| {
            Matrix::from(BatchLlt::compute(&shifts + &x, Side::Lower).l().item(1))
        })
        .await?;
        let xs = Batch::from_slice(device, 3, 1, 1, &[4.0, -1.0, 9.0]);
        let roots = root.call_batch(xs).to_host().await?;
        assert_eq!([roots.get(0)?, roots.get(2)?], [[2.0], [3.0]]);
        assert_eq!(roots.get(1).err().map(|error| error.kind()), NOT_DEFINITE);
    }
    Ok(())
}

#[tokio::test]
async fn a_closure_may_stack_an_empty_matrix_and_handle_a_failed_constant() -> Result<()> {
    for device in devices() {
        let stack = Program::compile(device, Arg::<f64>::matrix(1, 2), |x| {
            let factor = Llt::compute(Matrix::zeros(device, 1, 1), Side::Lower);
            assert!(futures::executor::block_on(factor).is_err());
            Matrix::vstack(device, [&x, &Matrix::zeros(device, 0, 2)])
        })
        .await?;
        assert_eq!(stack.call_host(&[1.0, 2.0]).await?.as_slice(), [1.0, 2.0]);
    }
    Ok(())
}
