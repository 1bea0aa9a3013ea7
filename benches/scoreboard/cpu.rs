//! The CPU back end against faer, nalgebra and plain loops.

use faer::linalg::solvers::Solve;
use faer::{MatRef, Par, Side};
use linflow::{Batch, Device};
use nalgebra_0_35::Matrix4;
use rayon::prelude::*;

use crate::common::jobs::{self, Input, Job};
use crate::common::measure::{Medians, Plan};
use crate::common::programs::{check, wave};
use crate::common::solves::{Solves, Style};
use crate::common::systems::{Method, System, check_slices};
use crate::common::{Result, SpotChecks, timed};

/// `join_all` of Cholesky solves against a sequential loop.
pub async fn join(n: usize, count: usize) -> Result<Medians> {
    let systems = System::<f64>::many(Method::Llt, n, count);
    let solves = Solves::upload(&Device::cpu(), systems).await?;
    let systems = solves.systems();
    let owned = |data, cols| MatRef::<f64>::from_column_major_slice(data, n, cols).to_owned();
    let inputs: Vec<_> = systems
        .iter()
        .map(|s| (owned(&s.a, n), owned(&s.b, 1)))
        .collect();

    let baseline = async || {
        let solutions = inputs
            .iter()
            .map(|(a, b)| a.llt(Side::Lower).map(|llt| llt.solve(b)));
        let (time, found) = timed(async || solutions.collect::<Result<Vec<_>, _>>()).await;
        check_slices(systems, found?.iter().map(|x| x.col_as_slice(0)))?;
        Ok(time)
    };
    // By default faer may use its thread pool, which can only slow a loop of tiny solves.
    let _sequential = Parallelism::set(Par::Seq);
    let ours = async || solves.sample(Style::Join).await;
    Plan::DEFAULT.compare(ours, baseline).await
}

/// One Cholesky factorization against faer's, each with a thread for every core.
pub async fn llt(n: usize) -> Result<Medians> {
    let (device, system) = (Device::cpu(), System::<f64>::new(Method::Llt, n, 0));
    let ours = jobs::job(&device, &system, Job::Compute(Input::Device)).await?;
    let a = MatRef::from_column_major_slice(&system.a, n, n).to_owned();
    let b = MatRef::from_column_major_slice(&system.b, n, 1).to_owned();
    let baseline = async || {
        let (time, llt) = timed(async || a.llt(Side::Lower)).await;
        system.check(llt?.solve(&b).col_as_slice(0))?;
        Ok(time)
    };
    let _parallel = Parallelism::set(Par::rayon(std::thread::available_parallelism()?.get()));
    Plan::DEFAULT.compare(ours, baseline).await
}

/// A `Batch` of products of order 4, against nalgebra's on all threads.
pub async fn products(count: usize) -> Result<Medians> {
    let device = Device::cpu();
    let host = [0, 1]
        .map(|s| Vec::from_iter((0..count).map(|k| Matrix4::from_fn(|i, j| wave(i, j, k + s)))));
    let upload =
        |items: &[Matrix4<f64>]| Batch::from_fn(&device, count, 4, 4, |k, i, j| items[k][(i, j)]);
    let (a, b, last) = (upload(&host[0]).await?, upload(&host[1]).await?, count - 1);
    let (expected, mut products) = (host[0][last] * host[1][last], vec![Matrix4::zeros(); count]);
    let ours = async || {
        let (time, products) = timed(async || (&a * &b).await).await;
        check(
            products?.item(last).to_host().await?.as_slice(),
            expected.as_slice(),
        )?;
        Ok(time)
    };
    let baseline = async || {
        let all = (&mut products, &host[0], &host[1]).into_par_iter();
        let (time, ()) =
            timed(async || all.with_min_len(256).for_each(|(c, a, b)| *c = a * b)).await;
        check(products[last].as_slice(), expected.as_slice())?;
        Ok(time)
    };
    Plan::DEFAULT.compare(ours, baseline).await
}

/// The sum of two batches of 4×4 items with so many elements each, against a loop that makes a new `Vec`.
pub async fn add(len: usize) -> Result<Medians> {
    let device = Device::cpu();
    let [x, y] = [0, 1].map(|s| Vec::from_iter((0..len).map(|i| wave(i, 0, s))));
    let upload = |elements| Batch::from_slice(&device, len / 16, 4, 4, elements);
    let (a, b) = (upload(&x).await?, upload(&y).await?);
    let sums = || Vec::from_iter(x.iter().zip(&y).map(|(x, y)| x + y));
    let (expected, mut checks) = (sums(), SpotChecks::default());
    let ours = async || {
        let (time, sum) = timed(async || (&a + &b).await).await;
        if checks.due() {
            check(sum?.to_host().await?.as_slice(), &expected)?;
        }
        Ok(time)
    };
    let baseline = async || {
        let (time, sum) = timed(async || std::hint::black_box(sums())).await;
        check(&sum[len - 1..], &expected[len - 1..])?;
        Ok(time)
    };
    Plan::DEFAULT.compare(ours, baseline).await
}

/// Sets the threads of faer's high-level API until dropped.
struct Parallelism(Par);

impl Parallelism {
    fn set(par: Par) -> Self {
        let before = faer::get_global_parallelism();
        faer::set_global_parallelism(par);
        Self(before)
    }
}

impl Drop for Parallelism {
    fn drop(&mut self) {
        faer::set_global_parallelism(self.0);
    }
}
