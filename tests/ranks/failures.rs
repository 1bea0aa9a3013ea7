//! A failure, a cancellation or a mismatch on one rank, and the loss of a rank.

use std::fmt::Debug;
use std::time::Duration;
use std::{process, thread};

use futures::StreamExt;
use linflow::{
    Communicator, DeviceMatrix, DistributedMatrix, ErrorKind, Iterative, Llt, Method,
    Preconditioner, Result, Side,
};

use crate::launch::on_ranks;
use crate::systems::{Deal, System, columns};

on_ranks!(
    one_rank_fails_all: 2,
    a_mismatch_fails_all: 2,
    a_dropped_solve_strands_no_rank: 2,
    a_rank_that_leaves_is_named: 2,
    a_killed_rank_hangs_no_other: 2 lose 1,
    a_stuck_rank_meets_the_timeout: 2 lose 1,
);

/// Checks an error, and that the communicator still works.
#[track_caller]
fn fails<V: Debug>(
    ranks: &Communicator,
    outcome: Result<V>,
    kind: ErrorKind,
    words: &[&str],
) -> impl Future<Output = Result<()>> + use<V> {
    let error = outcome.unwrap_err();
    assert!(
        error.kind() == kind && words.iter().all(|word| error.message().contains(word)),
        "{error:?}"
    );
    let (sum, size) = (ranks.all_reduce(one(ranks).sum()), ranks.size() as f64);
    async move { sum.await.map(|sum| assert_eq!(sum, size)) }
}

fn one(ranks: &Communicator) -> DeviceMatrix<f64> {
    DeviceMatrix::filled(ranks.device(), 1, 1, 1.0).into_inner()
}

/// The identity of this order, unless it is to panic.
struct Panicking(usize, bool);

impl linflow::LinearOperator<f64> for Panicking {
    fn shape(&self) -> (usize, usize) {
        (self.0, self.0)
    }

    fn apply(&self, x: &DeviceMatrix<f64>) -> DeviceMatrix<f64> {
        assert!(!self.1);
        x.clone()
    }
}

async fn one_rank_fails_all(ranks: &Communicator) -> Result<()> {
    let (is_last, last) = (
        ranks.rank() == ranks.size() - 1,
        &format!("rank {}: ", ranks.size() - 1),
    );
    let factor = Llt::compute(one(ranks) * if is_last { -1.0 } else { 1.0 }, Side::Lower).inverse();
    fails(
        ranks,
        (ranks.all_reduce(factor) * 2.0).norm().await,
        ErrorKind::NotPositiveDefinite { pivot: 0 },
        &[last, "positive definite"],
    )
    .await?;
    let opened = if is_last {
        Err(std::io::Error::other("no such file").into())
    } else {
        Ok(())
    };
    fails(
        ranks,
        ranks.agree(opened).await,
        ErrorKind::Io(std::io::ErrorKind::Other),
        &[last, "no such file"],
    )
    .await?;

    let mut system = System::<f64>::grid(4, 30.0, 0.0);
    let a = system.spread(ranks, Deal::Even).await?;
    for (stray, words) in [
        ((0, 0, 1.0), "not in this rank's rows"),
        ((63, 64, 1.0), "outside"),
    ] {
        let made = DistributedMatrix::from_triplets(
            ranks,
            a.local_rows(),
            a.local_cols(),
            is_last.then_some(stray),
        );
        fails(ranks, made.await, ErrorKind::Shape, &[last, words]).await?;
    }
    let (b, long) = (
        columns::<f64>(ranks, a.local_rows(), 1),
        columns::<f64>(
            ranks,
            a.local_rows().start..a.local_rows().end + u64::from(is_last),
            1,
        ),
    );
    fails(
        ranks,
        (&a * &long).await,
        ErrorKind::Shape,
        &[last, "multiply"],
    )
    .await?;
    let solver = Iterative::compute(Method::Cg, &a, Preconditioner::Jacobi);
    fails(
        ranks,
        solver.solve(&long).await,
        ErrorKind::Shape,
        &[last, "right-hand side"],
    )
    .await?;
    fails(
        ranks,
        solver
            .solve(&b * if is_last { f64::NAN } else { 1.0 })
            .await,
        ErrorKind::NotFinite,
        &["NaN"],
    )
    .await?;
    fails(ranks, a.gather(&long).await, ErrorKind::Shape, &[last]).await?;
    fails(
        ranks,
        solver.refresh(a.local()).await,
        ErrorKind::InvalidInput,
        &["DistributedMatrix"],
    )
    .await?;
    let panicking = Preconditioner::custom(Panicking(a.local().nrows(), is_last));
    let solving = Iterative::compute(Method::Cg, &a, panicking).solve(&b);
    fails(ranks, solving.await, ErrorKind::Backend, &["panicked"]).await?;
    let error = solver.with_max_iterations(1).solve(&b).await.unwrap_err();
    assert_eq!(error.solution::<f64>().unwrap().x.shape(), b.shape());

    system.triplets.retain(|&(i, j, _)| i != 63 || j < 32);
    system.triplets.push((63, 0, 1.0));
    let a = system.spread(ranks, Deal::Even).await?;
    let solving = Iterative::compute(
        Method::BiCgStab,
        &a,
        Preconditioner::Chebyshev { degree: 2 },
    )
    .solve(&b);
    fails(
        ranks,
        solving.await,
        ErrorKind::InvalidInput,
        &[last, "zero on its diagonal"],
    )
    .await
}

async fn a_mismatch_fails_all(ranks: &Communicator) -> Result<()> {
    let (rank, bad) = (ranks.rank(), ErrorKind::InvalidInput);
    let own = DeviceMatrix::<f64>::zeros(ranks.device(), 2, 1 + rank % 2);
    fails(
        ranks,
        ranks.all_reduce(&own).await,
        bad,
        &["2×1", "rank 1", "2×2"],
    )
    .await?;
    let outcome = if rank == 1 {
        ranks.all_gather(one(ranks)).await
    } else {
        ranks.all_reduce(one(ranks)).await
    };
    fails(ranks, outcome, bad, &["all_reduce", "all_gather"]).await?;
    fails(
        ranks,
        ranks.broadcast(one(ranks), rank).await,
        bad,
        &["from rank 0", "from rank 1"],
    )
    .await?;
    fails(
        ranks,
        ranks.broadcast(one(ranks), 9).await,
        bad,
        &["no rank 9"],
    )
    .await?;
    fails(
        ranks,
        ranks
            .exchange(
                (rank == 0).then_some((1, &own)),
                (rank == 1).then_some((0, (1, 2))),
            )
            .await,
        ErrorKind::Shape,
        &["rank 1"],
    )
    .await?;
    let overlapping = DistributedMatrix::<f64>::from_triplets(ranks, 0..2, 0..2, []);
    fails(
        ranks,
        overlapping.await,
        ErrorKind::Shape,
        &["rank 1 has the rows 0..2"],
    )
    .await?;
    let a = System::<f64>::grid(3, 1.0, 0.0)
        .spread(ranks, Deal::Even)
        .await?;
    let (solver, b) = (
        Iterative::compute(Method::Cg, &a, Preconditioner::None),
        columns::<f64>(ranks, a.local_rows(), 1),
    );
    fails(
        ranks,
        solver
            .with_tolerance(0.5 / (rank + 1) as f64)
            .solve(&b)
            .await,
        bad,
        &["of 5e-1", "of 2.5e-1"],
    )
    .await?;
    let outcome = if rank == 0 {
        solver.solve(&b).await.map(drop)
    } else {
        ranks.agree(Ok(())).await
    };
    fails(ranks, outcome, bad, &["a solve", "agree"]).await
}

/// A solve that cannot end by itself.
async fn endless(ranks: &Communicator) -> Result<linflow::Solving<f64>> {
    let (n, own) = (400_000, ranks.local_range(400_000));
    let row = |i: u64| {
        (i.saturating_sub(1)..n.min(i + 2)).map(move |j| (i, j, if i == j { 2.0 } else { -1.0 }))
    };
    let a = DistributedMatrix::from_triplets(
        ranks,
        own.clone(),
        own.clone(),
        own.clone().flat_map(row),
    )
    .await?;
    Ok(Iterative::compute(Method::Cg, &a, Preconditioner::None)
        .await?
        .solve(columns::<f64>(ranks, own, 1)))
}

async fn a_dropped_solve_strands_no_rank(ranks: &Communicator) -> Result<()> {
    for waits in [false, true] {
        let solving = endless(ranks).await?;
        if ranks.rank() == 1 {
            if waits {
                solving.progress().next().await;
            }
            drop(solving);
            ranks.all_reduce(one(ranks).sum()).await?;
        } else {
            fails(ranks, solving.await, ErrorKind::Cancelled, &["rank 1"]).await?;
        }
    }
    Ok(())
}

async fn a_rank_that_leaves_is_named(ranks: &Communicator) -> Result<()> {
    if ranks.rank() == 1 {
        ranks.close().await?;
        assert!(
            ranks
                .agree(Ok(()))
                .await
                .unwrap_err()
                .message()
                .contains("closed")
        );
        return Ok(());
    }
    for _ in 0..2 {
        let error = ranks.all_reduce(one(ranks)).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::RankLost && error.message().contains("rank 1 has closed"),
            "{error}"
        );
    }
    Ok(())
}

/// Checks that a rank was lost, that later calls fail too, and that the device still works.
async fn is_lost<V: Debug>(ranks: &Communicator, outcome: Result<V>) -> Result<()> {
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::RankLost);
    assert_eq!(
        ranks.all_reduce(one(ranks)).await.unwrap_err().kind(),
        ErrorKind::RankLost
    );
    one(ranks).sum().await.map(|sum| assert_eq!(sum, 1.0))
}

async fn a_killed_rank_hangs_no_other(ranks: &Communicator) -> Result<()> {
    let solving = endless(ranks).await?;
    solving.progress().next().await;
    ranks.set_timeout(Duration::from_secs(2));
    if ranks.rank() == 1 {
        process::abort();
    }
    is_lost(ranks, solving.await).await
}

async fn a_stuck_rank_meets_the_timeout(ranks: &Communicator) -> Result<()> {
    ranks.set_timeout(Duration::from_millis(300));
    if ranks.rank() == 1 {
        // Under MPI, the others end the job.
        thread::sleep(Duration::from_secs(if ranks.device().is_gpu() {
            3
        } else {
            3600
        }));
        process::abort();
    }
    is_lost(ranks, ranks.all_reduce(one(ranks)).await).await
}
