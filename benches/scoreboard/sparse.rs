//! Large sparse systems: preconditioners, the other Krylov methods, eigenpairs and uploads.

use std::f64::consts::PI;
use std::time::{Duration, Instant};

use linflow::{
    Communicator, Device, DeviceMatrix, DistributedMatrix, Eigenproblem, Error, HostSparse,
    Iterative, Method, Preconditioner, SparseMatrix,
};

use crate::common::measure::{Medians, Plan};
use crate::common::sparse::{Stencil, check_distance, times, upload};
use crate::common::{Result, Sampler, timed};

/// Few samples, as one may take half a second.
const PLAN: Plan = Plan {
    first_uses: 1,
    blocks: 4,
    block_samples: 1,
    ..Plan::DEFAULT
};
const TOLERANCE: f64 = 1e-8;

/// A system on the host and on a device.
struct System {
    a: HostSparse<f64>,
    b: Vec<f64>,
    on_device: (SparseMatrix<f64>, DeviceMatrix<f64>),
}

impl System {
    async fn new(device: &Device, a: HostSparse<f64>) -> Result<Self> {
        let b = Vec::from_iter((0..a.nrows()).map(|i| 1.0 + (i % 7) as f64 / 7.0));
        Ok(Self {
            on_device: upload(device, &a, &b).await?,
            a,
            b,
        })
    }

    async fn laplacian(device: &Device, (side, dimensions): (usize, u32)) -> Result<Self> {
        Self::new(device, Stencil::laplacian(side, dimensions).a).await
    }

    fn solver(&self, method: Method, preconditioner: Preconditioner<f64>) -> Iterative<f64> {
        Iterative::compute(method, &self.on_device.0, preconditioner).with_tolerance(TOLERANCE)
    }

    fn check(&self, x: &[f64]) -> Result<()> {
        check_distance("A·x", times(&self.a, x), &self.b, 2.0 * TOLERANCE).map(drop)
    }

    /// Solves with what `solver` gives, within the time.
    fn solving(&self, solver: impl Fn() -> Iterative<f64>) -> impl Sampler {
        let mut is_checked = false;
        async move || {
            let (time, solution) = timed(|| solver().solve(&self.on_device.1)).await;
            let x = solution?.x;
            if !std::mem::replace(&mut is_checked, true) {
                self.check(x.to_host().await?.as_slice())?;
            }
            Ok(time)
        }
    }

    /// A whole solve's time for each of its iterations, of which there are at most 600.
    fn iterating(&self, method: Method) -> impl Sampler {
        let solver = self
            .solver(method, Preconditioner::Jacobi)
            .with_max_iterations(600);
        async move || {
            let (time, outcome) = timed(|| solver.solve(&self.on_device.1)).await;
            match outcome.as_ref().map_or_else(Error::solution, Some) {
                Some(found) if found.residual < 1.0 => Ok(time / found.iterations as u32),
                _ => Err(format!("the solve gained nothing: {outcome:?}").into()),
            }
        }
    }

    /// As `iterating`, for unpreconditioned BiCGSTAB in plain loops on one thread.
    fn iterating_plainly(&self) -> impl Sampler {
        let dot = |x: &[f64], y: &[f64]| x.iter().zip(y).map(|(x, y)| x * y).sum::<f64>();
        async move || {
            let (start, b, n) = (Instant::now(), &self.b, self.b.len());
            let (mut x, mut r, mut p, mut v, mut t) = (
                vec![0.0; n],
                b.clone(),
                b.clone(),
                vec![0.0; n],
                vec![0.0; n],
            );
            let (mut rho, goal, mut iterations) = (dot(b, b), TOLERANCE.powi(2) * dot(b, b), 0);
            while dot(&r, &r) > goal {
                v.iter_mut()
                    .zip(times(&self.a, &p))
                    .for_each(|(v, sum)| *v = sum);
                let alpha = rho / dot(b, &v);
                r.iter_mut().zip(&v).for_each(|(r, v)| *r -= alpha * v);
                t.iter_mut()
                    .zip(times(&self.a, &r))
                    .for_each(|(t, sum)| *t = sum);
                let omega = dot(&t, &r) / dot(&t, &t);
                (x.iter_mut().zip(&p).zip(&r)).for_each(|((x, p), r)| *x += alpha * p + omega * r);
                r.iter_mut().zip(&t).for_each(|(r, t)| *r -= omega * t);
                let next = dot(b, &r);
                let beta = next / rho * alpha / omega;
                (p.iter_mut().zip(&r).zip(&v))
                    .for_each(|((p, r), v)| *p = r + beta * (*p - omega * v));
                (rho, iterations) = (next, iterations + 1);
            }
            let time = start.elapsed();
            self.check(&x).map(|()| time / iterations)
        }
    }
}

/// Multigrid CG against Jacobi CG, each with its set-up or without.
pub async fn multigrid(device: &Device, grid: (usize, u32), with_setup: bool) -> Result<Medians> {
    let system = &System::laplacian(device, grid).await?;
    let [ours, baseline] =
        [Preconditioner::multigrid(), Preconditioner::Jacobi].map(|preconditioner| {
            let make = move || system.solver(Method::Cg, preconditioner.clone());
            let made = (!with_setup).then(&make);
            system.solving(move || made.clone().unwrap_or_else(&make))
        });
    PLAN.compare(ours, baseline).await
}

/// Multigrid CG with its set-up, through a distributed matrix on one rank, against the undistributed solve.
pub async fn one_rank(device: &Device, grid: (usize, u32)) -> Result<Medians> {
    let (system, ranks) = (
        &System::laplacian(device, grid).await?,
        Communicator::alone(device).await?,
    );
    let (all, triplets) = (
        0..system.b.len() as u64,
        system
            .a
            .triplets()
            .map(|(i, j, value)| (i as u64, j as u64, value)),
    );
    let a = DistributedMatrix::from_triplets(&ranks, all.clone(), all, triplets).await?;
    let ours = system.solving(|| {
        Iterative::compute(Method::Cg, &a, Preconditioner::multigrid()).with_tolerance(TOLERANCE)
    });
    let medians = PLAN
        .compare(
            ours,
            system.solving(|| system.solver(Method::Cg, Preconditioner::multigrid())),
        )
        .await;
    ranks.close().await?;
    medians
}

/// Multigrid's set-up for new values, against the whole.
pub async fn refresh(device: &Device, grid: (usize, u32)) -> Result<Medians> {
    let system = System::laplacian(device, grid).await?;
    let (a, first) = (
        &system.on_device.0,
        system.solver(Method::Cg, Preconditioner::multigrid()),
    );
    let same = a.with_sorted_values(a.values().copy().await?);
    system.solving(|| first.refresh(&same).into_inner())().await?;
    let ours = async || Ok(succeeded(timed(|| first.refresh(&same)).await)?);
    let whole = async || {
        Ok(succeeded(
            timed(|| Iterative::compute(Method::Cg, a, Preconditioner::multigrid())).await,
        )?)
    };
    PLAN.compare(ours, whole).await
}

fn succeeded<V>((time, outcome): (Duration, linflow::Result<V>)) -> linflow::Result<Duration> {
    outcome.map(|_| time)
}

/// ILU(0) BiCGSTAB with its set-up, on upwind convection and diffusion with a Péclet number of 100.
#[cfg(feature = "cuda")]
pub async fn ilu(rig: &crate::gpu::Rig, side: usize) -> Result<Medians> {
    let upwind = |(i, j, value): (usize, usize, f64)| {
        (
            i,
            j,
            value + 100.0 / side as f64 * if i == j { 2.0 } else { -f64::from(j < i) },
        )
    };
    let triplets = Vec::from_iter(Stencil::laplacian(side, 2).a.triplets().map(upwind));
    let system = System::new(
        &rig.device,
        HostSparse::from_triplets(side * side, side * side, &triplets)?,
    )
    .await?;
    let baseline =
        crate::common::vendor::ilu_bicgstab(&rig.gpu, (&system.a, &system.b), TOLERANCE, |x| {
            system.check(x)
        })?;
    // A sample of the baseline takes seconds.
    let plan = Plan {
        first_uses: 0,
        blocks: 1,
        ..PLAN
    };
    plan.compare(
        system.solving(|| system.solver(Method::BiCgStab, Preconditioner::ilu())),
        baseline,
    )
    .await
}

/// An iteration of a method, against one of BiCGSTAB in plain loops.
pub async fn iteration(device: Device, method: Method, side: usize) -> Result<Medians> {
    let system = System::laplacian(&device, (side, 2)).await?;
    Plan::DEFAULT
        .compare(system.iterating(method), system.iterating_plainly())
        .await
}

/// The lowest eigenpairs of a cube, against as many multigrid solves, each with its set-up.
pub async fn modes(device: &Device, side: usize, count: usize) -> Result<Medians> {
    let system = System::laplacian(device, (side, 3)).await?;
    let one = |k: usize| 2.0 - 2.0 * (PI * (k + 1) as f64 / (side + 1) as f64).cos();
    let mut expected = Vec::from_iter((0..512).map(|k| one(k % 8) + one(k / 8 % 8) + one(k / 64)));
    expected.sort_by(f64::total_cmp);
    let ours = async || {
        let (time, pairs) = timed(|| Eigenproblem::new(&system.on_device.0).lowest(count)).await;
        check_distance(
            "the spectrum",
            pairs?.values.into_iter(),
            &expected[..count],
            1e-10,
        )
        .map(|_| time)
    };
    let mut solve = system.solving(|| system.solver(Method::Cg, Preconditioner::multigrid()));
    PLAN.compare(ours, async || Ok(solve().await? * count as u32))
        .await
}

/// From CSR slices to a matrix on the device, against one thread's copy of those slices.
pub async fn from_slices(device: &Device, (side, dimensions): (usize, u32)) -> Result<Medians> {
    let a = Stencil::<f64>::laplacian(side, dimensions).a;
    let (n, offsets, columns, values) = (a.nrows(), a.row_offsets(), a.col_indices(), a.values());
    let ours = async || {
        let start = Instant::now();
        let made = SparseMatrix::from_host(
            device,
            HostSparse::from_csr(n, n, offsets, columns, values)?,
        )
        .await?;
        let (time, trace) = (start.elapsed(), made.diagonal().sum().await?);
        check_distance(
            "the trace",
            [trace].into_iter(),
            &[(2 * dimensions as usize * n) as f64],
            0.0,
        )
        .map(|_| time)
    };
    let copy = async || {
        let start = Instant::now();
        let copies = std::hint::black_box((offsets.to_vec(), columns.to_vec(), values.to_vec()));
        Ok((start.elapsed(), copies).0)
    };
    Plan { blocks: 2, ..PLAN }.compare(ours, copy).await
}

/// The least limit under which a multigrid solve with its set-up succeeds, in hundredths of its matrix's bytes.
pub async fn least_memory(device: &Device, grid: (usize, u32)) -> Result<f64> {
    let system = System::laplacian(device, grid).await?;
    let bytes = 12 * system.a.nnz() + 4 * system.a.nrows();
    for hundredths in (350..=800).step_by(10) {
        device.set_memory_limit(bytes * hundredths / 100);
        match system
            .solver(Method::Cg, Preconditioner::multigrid())
            .solve(&system.on_device.1)
            .await
        {
            Err(error) if error.kind() == linflow::ErrorKind::OutOfMemory => {}
            solution => {
                return system
                    .check(solution?.x.to_host().await?.as_slice())
                    .map(|()| hundredths as f64);
            }
        }
    }
    Err("it does not fit in eight times its matrix's bytes".into())
}
