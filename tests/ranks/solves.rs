//! Distributed solves, against the undistributed ones.

use linflow::{
    Communicator, Complex, DeviceMatrix, DistributedMatrix, Iterative, LinearOperator, Method,
    Preconditioner, Result, Scalar, SparseLu,
};

use crate::launch::on_ranks;
use crate::systems::{Deal, System, check_part, columns};

on_ranks!(
    methods_match_the_whole: 1,
    multigrid_hardly_slows: 1,
    a_hub_with_remote_neighbours_keeps_multigrid_sparse: 2,
    uneven_rows_and_least_squares_match: 1,
    operators_and_inner_solvers_may_communicate: 1,
);

const GMRES: Method = Method::Gmres { restart: 7 };

/// On a GPU each kind of solve compiles a kernel, and ranks that share it take milliseconds for each message.
fn is_slow(ranks: &Communicator) -> bool {
    ranks.device().is_gpu()
}

/// Solves both ways, and gives the iterations of each.
async fn compare<T: Scalar>(
    (system, a): (&System<T>, &DistributedMatrix<T>),
    method: Method,
    preconditioner: impl Fn(std::ops::Range<u64>) -> Preconditioner<T>,
    width: usize,
) -> Result<[usize; 2]> {
    let (ranks, name) = (
        a.communicator(),
        format!("{method:?} with {:?} for {a:?}", preconditioner(0..0)),
    );
    let whole = Iterative::compute(method, system.whole(ranks), preconditioner(0..a.shape().1));
    let whole = whole
        .solve(columns::<T>(ranks, 0..a.shape().0, width))
        .await
        .expect(&name);
    let own = Iterative::compute(method, a, preconditioner(a.local_cols()))
        .solve(columns::<T>(ranks, a.local_rows(), width))
        .await
        .expect(&name);
    check_part(
        &own.x,
        &whole.x,
        a.local_cols(),
        if size_of::<T::Real>() == 4 {
            2e-3
        } else {
            2e-6
        },
        &name,
    )
    .await?;
    let all = ranks
        .all_gather(DeviceMatrix::from_slice(
            ranks.device(),
            2,
            1,
            &[own.iterations as f64, own.residual],
        ))
        .to_host()
        .await?;
    assert!(
        all.as_slice()
            .chunks(2)
            .all(|pair| pair == [own.iterations as f64, own.residual]),
        "{name}"
    );
    Ok([own.iterations, whole.iterations])
}

async fn methods<T: Scalar>(ranks: &Communicator, deal: Deal) -> Result<()> {
    let preconditioners = [
        Preconditioner::None,
        Preconditioner::Jacobi,
        Preconditioner::Chebyshev { degree: 2 },
        Preconditioner::BlockJacobi { order: 3 },
        Preconditioner::ilu(),
        Preconditioner::multigrid(),
    ];
    for (k, (method, wind)) in [
        (Method::Cg, 0.0),
        (Method::Minres, 0.0),
        (Method::BiCgStab, 0.3),
        (GMRES, 0.3),
        (Method::Lsqr, 0.3),
    ]
    .into_iter()
    .enumerate()
    {
        let system = System::<T>::grid(7, if is_slow(ranks) { 30.0 } else { 2.0 }, wind);
        let a = system.spread(ranks, deal).await?;
        for (index, preconditioner) in preconditioners
            .iter()
            .enumerate()
            .filter(|(index, _)| !is_slow(ranks) || *index == (k + 4) % 6)
        {
            let [own, whole] =
                compare((&system, &a), method, |_| preconditioner.clone(), 1).await?;
            // The first two, and but for LSQR the third, are the same operator however the rows are dealt out.
            assert!(
                if index < 2 + usize::from(method != Method::Lsqr) {
                    own.abs_diff(whole) <= 2
                } else {
                    own <= 4 * whole + 4
                },
                "{method:?} {preconditioner:?}: {own} and {whole}"
            );
        }
    }
    Ok(())
}

async fn methods_match_the_whole(ranks: &Communicator) -> Result<()> {
    methods::<f64>(ranks, Deal::Uneven).await?;
    if !is_slow(ranks) || ranks.size() == 2 {
        methods::<Complex<f32>>(ranks, Deal::Even).await?;
    }
    Ok(())
}

async fn multigrid_hardly_slows(ranks: &Communicator) -> Result<()> {
    // Its second level is too large to be gathered.
    let cube = System::<f64>::grid(40, 0.0, 0.0);
    let mut cases = vec![(cube.clone(), Deal::Even, 1.5)];
    if !is_slow(ranks) {
        cases.extend([
            (cube, Deal::Uneven, 1.5),
            (System::grid(16, 0.0, 0.0).shuffled(), Deal::Even, 2.0),
        ]);
    }
    for (system, deal, factor) in cases {
        let a = system.spread(ranks, deal).await?;
        let [own, whole] = compare(
            (&system, &a),
            Method::Cg,
            |_| Preconditioner::multigrid(),
            1,
        )
        .await?;
        assert!(
            own as f64 <= factor * whole as f64,
            "{deal:?} {a:?}: {own} and {whole}"
        );
    }
    if !is_slow(ranks) {
        let system = System::<Complex<f64>>::grid(12, 0.5, 0.0);
        let with_modes = |rows| Preconditioner::Multigrid {
            block: 1,
            modes: Some(columns(ranks, rows, 2)),
        };
        let [own, whole] = compare(
            (&system, &system.spread(ranks, Deal::Uneven).await?),
            Method::Cg,
            with_modes,
            2,
        )
        .await?;
        assert!(own <= 2 * whole, "{own} and {whole}");
    }
    Ok(())
}

async fn a_hub_with_remote_neighbours_keeps_multigrid_sparse(ranks: &Communicator) -> Result<()> {
    let mut system = System::<f64>::grid(22, 0.0, 0.0);
    let hub = system.shape.0;
    for i in 0..hub / 4 {
        (system.triplets).extend([(i, i, 1.0), (hub, hub, 1.0), (i, hub, -1.0), (hub, i, -1.0)]);
    }
    system.shape = (hub + 1, hub + 1);
    let a = system.spread(ranks, Deal::Even).await?;
    let solver = Iterative::compute(Method::Cg, &a, Preconditioner::multigrid());
    let levels = futures::StreamExt::collect::<Vec<_>>(solver.setup_progress()).await;
    assert!(2 * levels[1].entries < levels[0].entries, "{levels:?}");
    assert!(
        solver
            .solve(columns::<f64>(ranks, a.local_rows(), 1))
            .await?
            .iterations
            < 30
    );
    Ok(())
}

async fn uneven_rows_and_least_squares_match(ranks: &Communicator) -> Result<()> {
    // Only the last rank has the penalty.
    let mut penalized = System::<f64>::grid(4, 30.0, 0.0);
    penalized.triplets.push((63, 63, 1e14));
    let mut tall = System::<f64>::grid(4, 30.0, 0.3).shuffled();
    tall.triplets.retain(|entry| entry.1 < 20);
    tall.shape.1 = 20;
    // These two take a trial solve, for rows that only some ranks have.
    let (mut faint, mut heavy) = (tall.clone(), System::<f64>::grid(3, 1.0, 0.3));
    faint.triplets.push((64, 3, 1e-12));
    faint.shape.0 += 1;
    (heavy.triplets.iter_mut().filter(|entry| entry.0 % 13 == 0)).for_each(|entry| entry.2 *= 1e15);
    let mut tiny = System::<f64>::grid(2, 30.0, 0.3);
    tiny.triplets.iter_mut().for_each(|entry| entry.2 *= 1e-200);
    for (system, method) in [
        (&penalized, Method::Cg),
        (&tall, Method::Lsqr),
        (&faint, Method::Lsqr),
        (&heavy, Method::BiCgStab),
        (&tiny, Method::BiCgStab),
        (&System::grid(1, 0.0, 0.0), GMRES),
    ] {
        compare(
            (system, &system.spread(ranks, Deal::Even).await?),
            method,
            |_| Preconditioner::None,
            1,
        )
        .await?;
    }
    Ok(())
}

struct Product(DistributedMatrix<f64>);

impl LinearOperator<f64> for Product {
    fn shape(&self) -> (usize, usize) {
        self.0.local().shape()
    }

    fn apply(&self, x: &DeviceMatrix<f64>) -> DeviceMatrix<f64> {
        (&self.0 * x).into_inner()
    }
}

async fn operators_and_inner_solvers_may_communicate(ranks: &Communicator) -> Result<()> {
    let system = System::<f64>::grid(4, 100.0, 0.0);
    let a = system.spread(ranks, Deal::Even).await?;
    let (x, inner) = (
        columns::<f64>(ranks, a.local_cols(), 1),
        Iterative::compute(Method::Cg, &a, Preconditioner::ic()).with_max_iterations(2),
    );
    let solvers = [
        Iterative::from_distributed_operator(
            ranks,
            Method::Cg,
            Product(a.clone()),
            inner.preconditioner(),
        ),
        Iterative::compute(GMRES, &a, inner.as_preconditioner()),
        Iterative::compute(GMRES, &a, SparseLu::compute(a.local()).await?.into()),
        Iterative::compute(Method::Cg, &a, Preconditioner::custom(Product(a.clone()))),
    ];
    for solver in solvers {
        assert!((solver.solve(&a * &x).await?.x - &x).max_abs().await? < 1e-6);
    }
    let other = Iterative::compute(Method::Cg, &a, Preconditioner::Jacobi);
    let own = [&inner, &other][ranks.rank() % 2].preconditioner();
    assert_eq!(
        Iterative::compute(GMRES, &a, own).await.is_ok(),
        ranks.size() == 1
    );
    let error = Iterative::compute(GMRES, a.local(), inner.as_preconditioner())
        .await
        .unwrap_err();
    assert!(error.message().contains("same communicator"), "{error}");
    Ok(())
}
