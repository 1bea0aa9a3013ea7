//! Strong and weak scaling of CG over CPU ranks, and what an iteration sends.
//!
//! Build it with `cargo bench --features mpi --bench scaling --no-run`, and run the binary under
//! `mpirun --bind-to core -n RANKS`, with the side of a cube as its argument. The strong case deals that cube's
//! Laplacian out in slabs. The weak case has a cube of half the side for each rank, one above the other.

use std::time::Instant;

use linflow::{
    Communicator, Device, DeviceMatrix, DistributedMatrix, Iterative, Method, Preconditioner,
    Result,
};

const RUNS: usize = 3;

async fn laplacian(ranks: &Communicator, side: u64, height: u64) -> Result<DistributedMatrix<f64>> {
    let own = ranks.local_range(side * side * height);
    let row = |i: u64| {
        let axis = move |(stride, len): (u64, u64)| {
            [
                (i / stride % len > 0).then(|| i - stride),
                (i / stride % len + 1 < len).then(|| i + stride),
            ]
        };
        let neighbours = [(1, side), (side, side), (side * side, height)]
            .into_iter()
            .flat_map(axis)
            .flatten();
        neighbours.map(move |j| (i, j, -1.0)).chain([(i, i, 6.0)])
    };
    DistributedMatrix::from_triplets(ranks, own.clone(), own.clone(), own.flat_map(row)).await
}

async fn measure(
    case: &str,
    a: &DistributedMatrix<f64>,
    preconditioner: Preconditioner<f64>,
) -> Result<()> {
    let (ranks, rows) = (a.communicator(), a.local_rows());
    let b = DeviceMatrix::from_vec(
        ranks.device(),
        a.local().nrows(),
        1,
        rows.map(|i| 1.0 + (i % 7) as f64 / 7.0).collect(),
    )
    .await?;
    let (mut set_ups, mut solves, mut iterations, mut sent) = (Vec::new(), Vec::new(), 0, [0.0; 3]);
    for _ in 0..RUNS {
        ranks.agree(Ok(())).await?;
        let start = Instant::now();
        let solver = Iterative::compute(Method::Cg, a, preconditioner.clone()).await?;
        set_ups.push(start.elapsed());
        let start = Instant::now();
        iterations = solver.solve(&b).await?.iterations;
        solves.push(start.elapsed());
        // Two solves that are cut short differ by one iteration. The first few may end with extra steps.
        let mut counts = vec![ranks.traffic()];
        for limit in [5, 6] {
            _ = solver.with_max_iterations(limit).solve(&b).await;
            counts.push(ranks.traffic());
        }
        let step = |of: fn(&linflow::Traffic) -> u64| {
            (of(&counts[2]) + of(&counts[0])) as f64 - 2.0 * of(&counts[1]) as f64
        };
        sent = [
            step(|sent| sent.collectives),
            step(|sent| sent.messages),
            step(|sent| sent.bytes),
        ];
    }
    let most = ranks
        .all_reduce_max(DeviceMatrix::from_slice(ranks.device(), 3, 1, &sent))
        .to_host()
        .await?;
    let [set_up, solve] = [set_ups, solves]
        .map(|mut times| times.select_nth_unstable(RUNS / 2).1.as_secs_f64() * 1e3);
    if ranks.rank() == 0 {
        let (size, unknowns, [collectives, messages, bytes]) =
            (ranks.size(), a.shape().0, [0, 1, 2].map(|k| most[(k, 0)]));
        println!(
            "{case}: {size} ranks, {unknowns} unknowns, set-up {set_up:.0} ms, solve {solve:.0} ms, {iterations} iterations; each has \
             {collectives} collectives, and the busiest rank sends {messages} messages and {bytes} bytes"
        );
    }
    Ok(())
}

fn main() -> Result<()> {
    let side = std::env::args()
        .nth(1)
        .and_then(|side| side.parse().ok())
        .unwrap_or(128);
    let (mpi, _) =
        mpi::initialize_with_threading(mpi::Threading::Multiple).expect("MPI starts once");
    futures::executor::block_on(async {
        let ranks = Communicator::from_mpi(&Device::cpu(), &mpi.world()).await?;
        let (strong, weak) = (
            laplacian(&ranks, side, side).await?,
            laplacian(&ranks, side / 2, side / 2 * ranks.size() as u64).await?,
        );
        measure("strong, multigrid", &strong, Preconditioner::multigrid()).await?;
        measure("weak, multigrid", &weak, Preconditioner::multigrid()).await?;
        measure("weak, Jacobi", &weak, Preconditioner::Jacobi).await
    })
}
