//! The collectives, and the product with a distributed matrix.

use futures::future::join_all;
use linflow::{
    Communicator, Complex, DeviceMatrix, DistributedMatrix, Iterative, Method, Preconditioner,
    Result, Scalar, Stream,
};

use crate::launch::on_ranks;
use crate::systems::{Deal, System, check_part, columns};

on_ranks!(each_gives_its_values: 1, calls_keep_their_order: 1, products_match_the_whole: 1, indices_have_64_bits: 1);

fn element<T: Scalar>(rank: usize, i: usize, j: usize) -> T {
    T::from_re_im((rank + 10 * i + 100 * j) as f64, (rank * i) as f64)
}

async fn values<T: Scalar>(ranks: &Communicator) -> Result<()> {
    let (rank, size) = (ranks.rank(), ranks.size());
    let total = |i, j| (0..size).fold(T::ZERO, |sum, rank| sum + element(rank, i, j));
    for (m, n) in [(0, 2), (3, 2), (300, 40)] {
        // A view that has gaps and is transposed.
        let own = DeviceMatrix::from_fn(ranks.device(), n + 1, m, move |j, i| {
            element::<T>(rank, i, j)
        })
        .block(0, 0, n, m)
        .transpose();
        let (next, last) = ((rank + 1) % size, (rank + size - 1) % size);
        let (sum, copy, all) = (
            ranks.all_reduce(&own),
            ranks.broadcast(&own, size - 1),
            ranks.all_gather(&own),
        );
        let passed = ranks
            .exchange(
                [(next, own.clone()), (next, own.col(1))],
                [(last, (m, n)), (last, (m, 1))],
            )
            .await?;
        let (sum, copy, all) = (
            sum.to_host().await?,
            copy.to_host().await?,
            all.to_host().await?,
        );
        let (whole, column) = (passed[0].to_host().await?, passed[1].to_host().await?);
        assert_eq!((sum.shape(), all.shape()), ((m, n), (m, n * size)));
        for (i, j) in (0..m).flat_map(|i| (0..n).map(move |j| (i, j))) {
            assert_eq!(
                (sum[(i, j)], copy[(i, j)]),
                (total(i, j), element(size - 1, i, j))
            );
            assert!((0..size).all(|rank| all[(i, rank * n + j)] == element(rank, i, j)));
            assert_eq!(
                (whole[(i, j)], column[(i, 0)]),
                (element(last, i, j), element(last, i, 1))
            );
        }
    }
    let own = DeviceMatrix::filled(ranks.device(), 1, 1, element::<T>(rank, 1, 0)).sum();
    assert_eq!(ranks.all_reduce(&own).await?, total(1, 0));
    assert_eq!(ranks.broadcast(&own, 0).await?, element(0, 1, 0));
    assert_eq!(
        ranks.all_gather(own).to_host().await?[(0, size - 1)],
        element(size - 1, 1, 0)
    );
    Ok(())
}

async fn each_gives_its_values(ranks: &Communicator) -> Result<()> {
    values::<f32>(ranks).await?;
    values::<f64>(ranks).await?;
    values::<Complex<f32>>(ranks).await?;
    values::<Complex<f64>>(ranks).await?;
    let (rank, last) = (ranks.rank() as f64, ranks.size() as f64 - 1.0);
    let own = DeviceMatrix::from_slice(
        ranks.device(),
        1,
        3,
        &[rank, -rank, if rank == last { f64::NAN } else { 0.0 }],
    );
    let (most, least) = (
        ranks.all_reduce_max(&own).to_host().await?,
        ranks.all_reduce_min(&own).to_host().await?,
    );
    assert_eq!(
        (&most.as_slice()[..2], &least.as_slice()[..2]),
        (&[last, 0.0][..], &[0.0, -last][..])
    );
    assert!(most[(0, 2)].is_nan() && least[(0, 2)].is_nan());
    Ok(())
}

/// Solves and collectives are all started before any is awaited, and each rank awaits or drops them in its own way.
async fn calls_keep_their_order(ranks: &Communicator) -> Result<()> {
    let (system, size) = (System::<f64>::grid(5, 20.0, 0.0), ranks.size() as f64);
    let a = system.spread(ranks, Deal::Even).await?;
    let (solver, x) = (
        Iterative::compute(Method::Cg, &a, Preconditioner::Jacobi),
        columns::<f64>(ranks, a.local_cols(), 1),
    );
    let (mut running, stream) = (
        DeviceMatrix::filled(ranks.device(), 2, 1, 1.0).into_inner(),
        Stream::new(ranks.device()),
    );
    let (mut sums, mut solves) = (Vec::new(), Vec::new());
    for k in 0..6 {
        let sum = if k % 2 == 0 {
            stream.run(|| ranks.all_reduce(&running))
        } else {
            ranks.all_reduce(&running)
        };
        // A write after the call does not reach it.
        running *= 2.0;
        sums.extend((k % ranks.size() != ranks.rank()).then_some((k, sum)));
        solves.extend((k % 3 == 0).then(|| stream.run(|| solver.solve(&a * &x))));
    }
    for (k, sum) in sums.into_iter().rev() {
        assert_eq!(sum.sum().await?, 2.0 * size * (1 << k) as f64);
    }
    for solution in join_all(solves).await {
        assert!((solution?.x - &x).max_abs().await? < 1e-6);
    }
    Ok(())
}

async fn products_match_the_whole(ranks: &Communicator) -> Result<()> {
    let mut wide = System::<Complex<f64>>::grid(4, 1.0, 0.3).shuffled();
    wide.triplets.retain(|entry| entry.0 < 9);
    wide.shape.0 = 9;
    for system in [System::grid(5, 1.0, 0.3), System::grid(1, 1.0, 0.0), wide] {
        for (deal, width) in [(Deal::Even, 1), (Deal::Uneven, 3)] {
            let a = system.spread(ranks, deal).await?;
            assert_eq!(
                (a.shape().1, a.nnz()),
                (system.shape.1 as u64, system.triplets.len() as u64)
            );
            let gathered = a.gather(columns(ranks, a.local_cols(), width));
            assert_eq!(
                (gathered - columns(ranks, 0..a.shape().1, width))
                    .max_abs()
                    .await?,
                0.0
            );
            let whole = system.whole(ranks) * columns(ranks, 0..a.shape().1, width);
            check_part(
                &(&a * columns(ranks, a.local_cols(), width)),
                &whole,
                a.local_rows(),
                1e-14,
                "a product",
            )
            .await?;
        }
    }
    Ok(())
}

/// Together the ranks have more columns than 32 bits can count. No vector of them is made.
async fn indices_have_64_bits(ranks: &Communicator) -> Result<()> {
    let (rank, size, width) = (ranks.rank() as u64, ranks.size() as u64, 2_000_000_000);
    let (columns, values) = ([rank * width], [1.0_f32]);
    let a = DistributedMatrix::from_csr(
        ranks,
        rank..rank + 1,
        rank * width..(rank + 1) * width,
        &[0, 1],
        &columns,
        &values,
    )
    .await?;
    assert_eq!((a.shape(), a.local().nnz()), ((size, size * width), 1));
    let last = [(rank, size * width - 1, 1.0_f32)];
    let a = DistributedMatrix::from_triplets(ranks, a.local_rows(), a.local_cols(), last).await?;
    assert_eq!(
        (a.nnz(), a.local().nnz()),
        (size, usize::from(rank == size - 1))
    );
    Ok(())
}
