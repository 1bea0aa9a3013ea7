//! Seeded programs give what their closures give untraced, on every executor and in every kind of call.

use fastrand::Rng;
use futures::future::join_all;
use linflow::{
    Batch, Device, DeviceMatrix, DeviceScalar, Error, Executor, HostMatrix, Program, Result, Scalar,
};

use super::recipe::{Inputs, Outputs, Recipe};
use crate::common::*;

macro_rules! in_parts {
    ($($name:ident = $part:literal),*) => {
        for_every_scalar!($($name),*);

        $(async fn $name<T: Scalar>() -> Result<()> {
            run_seeds::<T>($part).await
        })*
    };
}

in_parts!(first_seeds = 0, second_seeds = 1, third_seeds = 2);

/// The problems of each program. They do not fill whole vectors or warps.
const PROBLEMS: usize = 11;

type Problem<T> = ([HostMatrix<T>; 3], T);
type Outcome<T> = Result<Vec<HostMatrix<T>>>;

/// `LINFLOW_TEST_SEEDS` sets how many each test takes. A GPU takes seconds to compile one.
async fn run_seeds<T: Scalar>(part: u64) -> Result<()> {
    for device in devices() {
        let chosen = std::env::var("LINFLOW_TEST_SEEDS")
            .ok()
            .and_then(|text| text.parse().ok());
        let count = chosen.unwrap_or(if device.is_gpu() { 3 } else { 24 });
        let offset = 1000 * (size_of::<T>() + size_of::<T::Real>()) as u64;
        for seed in part * count..(part + 1) * count {
            compare::<T>(device, Recipe::new(offset + seed)).await?;
        }
    }
    Ok(())
}

fn on_device<T: Scalar>(
    device: &Device,
    (matrices, switch): &Problem<T>,
    layout: usize,
) -> Inputs<T> {
    let matrices = [0, 1, 2].map(|k| laid_out(device, &matrices[k], layout + k));
    (matrices, DeviceScalar::new(device, *switch))
}

fn with_norm<T: Scalar>(matrices: [HostMatrix<T>; 3], norm: T::Real) -> Vec<HostMatrix<T>> {
    matrices
        .into_iter()
        .chain([from_fn(1, 1, |_, _| real(norm.re_im().0))])
        .collect()
}

/// Each result alone, as a matrix.
async fn download<T: Scalar>((matrices, norm): Outputs<T>) -> Vec<Result<HostMatrix<T>>> {
    let norm = DeviceMatrix::filled(norm.device(), 1, 1, T::ONE) * norm.cast::<T>();
    join_all(matrices.iter().chain([&*norm]).map(DeviceMatrix::to_host)).await
}

/// Checks a call against the results of the closure. A call fails as a whole.
#[track_caller]
fn assert_agrees<T: Scalar>(found: &Outcome<T>, expected: &[Result<HostMatrix<T>>], case: &str) {
    let failures = Vec::from_iter(expected.iter().filter_map(|result| result.as_ref().err()));
    let found = match found {
        Ok(found) => found,
        Err(error) => {
            let is_it = |other: &&Error| other.kind() == error.kind();
            assert!(
                failures.iter().any(is_it),
                "{case}: {error}, but the closure has {failures:?}"
            );
            return assert!(
                error.location().is_some(),
                "{case}: {error} has no location"
            );
        }
    };
    assert!(
        failures.is_empty(),
        "{case}: succeeded, but the closure has {failures:?}"
    );
    for (index, (found, expected)) in found.iter().zip(expected.iter().flatten()).enumerate() {
        assert_eq!(found.shape(), expected.shape(), "{case}");
        let elements = |a: &HostMatrix<T>| Vec::from_iter(a.as_slice().iter().map(|&x| wide(x)));
        let bound = 500.0 * epsilon::<T>() * (1.0 + norm(expected));
        assert_within(
            &elements(found),
            &elements(expected),
            bound,
            &format!("{case}, result {index}"),
        );
    }
}

async fn compare<T: Scalar>(device: &Device, recipe: Recipe) -> Result<()> {
    let fused = Program::compile(device, recipe.signature::<T>(), |inputs| {
        recipe.apply(inputs)
    })
    .await?;
    assert_ne!(
        fused.executor(),
        Executor::Replay,
        "{recipe:?}: {}",
        fused.reason()
    );
    let mut rng = Rng::with_seed(recipe.seed);
    let problem = |k| {
        (
            recipe
                .shapes()
                .map(|(rows, cols)| random(rows, cols, &mut rng)),
            real(f64::from(k % 4 != 2)),
        )
    };
    let problems: Vec<Problem<T>> = (0..PROBLEMS).map(problem).collect();
    let expected = problems
        .iter()
        .map(|problem| download(recipe.apply(on_device(device, problem, 0))));
    let expected = join_all(expected).await;

    for program in [&fused, &fused.replayed()] {
        let case = |way: &str, k: usize| {
            format!("{device}, {:?}, {recipe:?}, {way} {k}", program.executor())
        };
        let from_host = join_all(
            problems
                .iter()
                .map(|(matrices, switch)| program.call_host((matrices.each_ref(), *switch))),
        );
        for (k, found) in from_host.await.into_iter().enumerate() {
            let found = found.map(|(matrices, norm)| with_norm(matrices, norm));
            assert_agrees(&found, &expected[k], &case("host call", k));
        }
        let call =
            |(k, problem)| download(program.call(on_device(device, problem, k)).into_inner());
        for (k, found) in join_all(problems.iter().enumerate().take(4).map(call))
            .await
            .into_iter()
            .enumerate()
        {
            assert!(
                found
                    .iter()
                    .all(|result| result.is_ok() == found[0].is_ok()),
                "{}",
                case("call", k)
            );
            assert_agrees(&found.into_iter().collect(), &expected[k], &case("call", k));
        }
        let batch = |index: usize| {
            let items = Vec::from_iter(problems.iter().map(|problem| problem.0[index].clone()));
            upload_batch(device, &items, recipe.shapes()[index])
        };
        let switches = Batch::from_fn(device, PROBLEMS, 1, 1, |k, _, _| problems[k].1);
        let (matrices, norms) = program.call_batch(([0, 1, 2].map(batch), switches)).await?;
        let (matrices, norms) = (
            join_all(matrices.iter().map(Batch::to_host)).await,
            norms.to_host().await?,
        );
        let matrices: Vec<_> = matrices.into_iter().collect::<Result<_>>()?;
        for (k, expected) in expected.iter().enumerate() {
            let found = norms.get(k).and_then(|norm| {
                Ok(with_norm(
                    [
                        item(&matrices[0], k)?,
                        item(&matrices[1], k)?,
                        item(&matrices[2], k)?,
                    ],
                    norm[0],
                ))
            });
            assert_agrees(&found, expected, &case("item", k));
        }
    }
    Ok(())
}
