//! Triangular solves and incomplete factorizations.

use fastrand::Rng;
use linflow::{
    Arg, ErrorKind, HostSparse, Iterative, Method, Preconditioner, Program, Result, Scalar, Side,
    SparseTriangular,
};

use super::problems::*;
use crate::common::*;

for_every_scalar!(
    a_triangle_is_solved_and_the_other_is_not_read,
    enough_fill_makes_a_factorization_exact
);

async fn a_triangle_is_solved_and_the_other_is_not_read<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(1);
    for (n, per_row) in [(0, 0), (1, 1), (40, 30), (1500, 1), (700, 12)] {
        let mut entries =
            Vec::from_iter((0..n).map(|i| (i, i, T::from_re_im(2.0 + rng.f64(), 1.0))));
        for k in 0..n * per_row {
            let value =
                T::from_re_im(rng.f64() - 0.5, rng.f64() - 0.5) * real(1.0 / per_row as f64);
            entries.push((k / per_row, rng.usize(..n), value));
        }
        let (a, b) = (
            HostSparse::from_triplets(n, n, &entries)?,
            random::<T>(n, 3, &mut rng),
        );
        for device in devices() {
            let (on_device, whole) = (sparse(device, &a), dense(&sparse(device, &a)).await?);
            for (layout, (side, is_unit)) in [
                (Side::Lower, false),
                (Side::Upper, false),
                (Side::Lower, true),
            ]
            .into_iter()
            .enumerate()
            {
                let compute = if is_unit {
                    SparseTriangular::compute_unit
                } else {
                    SparseTriangular::compute
                };
                let x = compute(&on_device, side)
                    .await?
                    .solve(laid_out(device, &b, layout))
                    .to_host()
                    .await?;
                let triangle = from_fn(n, n, |i, j| match i == j {
                    true if is_unit => T::ONE,
                    false if (i < j) != (side == Side::Upper) => T::ZERO,
                    _ => whole[(i, j)],
                });
                assert_close(
                    &product(&triangle, &x),
                    &b,
                    &format!("{device}, {n}, {side:?}"),
                );
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_triangle_may_have_wide_levels_narrow_ones_and_long_rows() -> Result<()> {
    let (n, mut rng) = (200_000, Rng::with_seed(2));
    let mut entries = Vec::from_iter((0..n).map(|i| (i, i, 2.0)));
    // A chain, then rows that hardly depend on each other, and a few long ones among them.
    entries.extend((1..2000).map(|i| (i, i - 1, 0.5)));
    for i in 2000..n {
        let (count, reach) = if i % 50_000 == 0 {
            (3000, i)
        } else {
            (i % 12, i / 8)
        };
        entries.extend((0..count).map(|_| (i, rng.usize(..reach), rng.f64() / count as f64)));
    }
    for side in [Side::Lower, Side::Upper] {
        let at = |i: usize| if side == Side::Upper { n - 1 - i } else { i };
        let entries = Vec::from_iter(entries.iter().map(|&(i, j, value)| (at(i), at(j), value)));
        let (a, mut b) = (HostSparse::from_triplets(n, n, &entries)?, vec![0.0; n]);
        entries
            .iter()
            .for_each(|&(i, j, value)| b[i] += value * (j % 5) as f64);
        for device in devices() {
            let triangle = SparseTriangular::compute(sparse(device, &a), side).await?;
            let x = triangle
                .solve(linflow::DeviceMatrix::from_slice(device, n, 1, &b))
                .to_host()
                .await?;
            let is_right = |(j, x): (usize, &f64)| (x - (j % 5) as f64).abs() < 1e-11;
            assert!(
                x.as_slice().iter().enumerate().all(is_right),
                "{device}, {side:?}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_triangle_names_its_faults_and_serves_a_program() -> Result<()> {
    for device in devices() {
        let singular = sparse(
            device,
            &matrix::<f64>(&vec![(0, 0, 1.0), (1, 0, 1.0), (2, 2, 1.0)], false),
        );
        assert_eq!(
            failure(SparseTriangular::compute(&singular, Side::Lower).await),
            Some(ErrorKind::Singular { pivot: 1 })
        );
        let wide = sparse(device, &HostSparse::<f64>::from_triplets(2, 3, &[])?);
        assert_eq!(
            failure(SparseTriangular::compute(wide, Side::Lower).await),
            Some(ErrorKind::Shape)
        );
        let unit = SparseTriangular::compute_unit(&singular, Side::Lower).await?;
        assert_eq!(
            failure(unit.solve(ones(device, 2)).await),
            Some(ErrorKind::Shape)
        );
        let program = Program::compile(device, Arg::<f64>::matrix(3, 1), |b| {
            unit.solve(b * 2.0).into_inner()
        })
        .await?;
        for _ in 0..2 {
            assert_eq!(
                program.call(ones(device, 3)).to_host().await?.as_slice(),
                [2.0, 0.0, 2.0]
            );
        }
    }
    Ok(())
}

async fn enough_fill_makes_a_factorization_exact<T: Scalar>() -> Result<()> {
    let (definite, other) = (
        matrix::<T>(&laplacian(&[12, 12]), true),
        matrix::<T>(&convection(12, 3.0), true),
    );
    for device in devices() {
        let (mut cg, mut gmres) = (Vec::new(), Vec::new());
        for fill in [0, 2, usize::MAX] {
            cg.push(iterations(device, &definite, Method::Cg, Preconditioner::Ic { fill }).await?);
            gmres.push(
                iterations(
                    device,
                    &other,
                    Method::Gmres { restart: 30 },
                    Preconditioner::Ilu { fill },
                )
                .await?,
            );
        }
        for counts in [cg, gmres] {
            assert!(
                counts[0] <= 18 && counts[1] < counts[0] && counts[2] <= 2,
                "{device}: {counts:?}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn ilu_has_the_factors_of_plain_elimination_on_the_pattern() -> Result<()> {
    let (triplets, n) = (elasticity([2, 2, 1]).0, 54);
    let skewed = triplets
        .into_iter()
        .map(|(i, j, x)| (i, j, x + if i == j { 0.3 } else { 0.001 * i as f64 }));
    let a = matrix::<f64>(&skewed.collect(), false);
    let mut lu = vec![vec![0.0; n]; n];
    a.triplets().for_each(|(i, j, x)| lu[i][j] = x);
    for (i, k, _) in a.triplets().filter(|(i, k, _)| k < i) {
        lu[i][k] /= lu[k][k];
        (k + 1..n)
            .filter(|&j| a.position(i, j).is_some())
            .for_each(|j| lu[i][j] -= lu[i][k] * lu[k][j]);
    }
    let factored = |i: usize, j: usize| {
        (0..=i.min(j))
            .map(|k| {
                if k == i {
                    lu[i][j]
                } else {
                    lu[i][k] * lu[k][j]
                }
            })
            .sum::<f64>()
    };
    for device in devices() {
        // That product is its preconditioner, so a solve with it takes one iteration.
        let ilu = Iterative::compute(Method::BiCgStab, sparse(device, &a), Preconditioner::ilu())
            .preconditioner();
        let exact = upload(device, &from_fn(n, n, factored)).into_inner();
        let gmres = Iterative::from_operator(device, Method::Gmres { restart: 9 }, exact, ilu)
            .with_tolerance(1e-12);
        assert_eq!(
            gmres.solve(ones(device, n)).await?.iterations,
            1,
            "{device}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn bad_pivots_are_mended_or_named() -> Result<()> {
    // Kershaw's matrix is positive definite, but its incomplete Cholesky factorization breaks down.
    let kershaw = [
        [3.0, -2.0, 0.0, 2.0],
        [-2.0, 3.0, -2.0, 0.0],
        [0.0, -2.0, 3.0, -2.0],
        [2.0, 0.0, -2.0, 3.0],
    ];
    let kershaw = Vec::from_iter(
        (0..16)
            .map(|k| (k / 4, k % 4, kershaw[k / 4][k % 4]))
            .filter(|entry| entry.2 != 0.0),
    );
    let saddle = vec![(0, 0, 2.0), (0, 1, 1.0), (1, 0, 1.0)];
    let cancels = vec![
        (0, 0, 1.0),
        (0, 1, 1.0),
        (1, 0, 1.0),
        (1, 1, 1.0),
        (1, 2, 1.0),
        (2, 1, 1.0),
        (2, 2, 3.0),
    ];
    let gmres = Method::Gmres { restart: 5 };
    for device in devices() {
        assert!(
            iterations(
                device,
                &matrix::<f64>(&kershaw, false),
                Method::Cg,
                Preconditioner::ic()
            )
            .await?
                <= 4
        );
        assert_eq!(
            iterations(
                device,
                &matrix::<f64>(&saddle, false),
                gmres,
                Preconditioner::ilu()
            )
            .await?,
            1
        );
        assert!(
            iterations(
                device,
                &matrix::<f64>(&cancels, false),
                gmres,
                Preconditioner::ilu()
            )
            .await?
                <= 3
        );
        let swap = sparse(
            device,
            &matrix::<f64>(&vec![(0, 0, 1.0), (1, 2, 1.0), (2, 1, 1.0)], false),
        );
        let error = Iterative::compute(gmres, &swap, Preconditioner::ilu())
            .await
            .unwrap_err();
        assert!(
            error.kind() == ErrorKind::Singular { pivot: 1 }
                && error.message().contains("SparseLu"),
            "{error}"
        );
        let indefinite = Iterative::compute(Method::Cg, &swap, Preconditioner::ic());
        assert_eq!(
            failure(indefinite.await),
            Some(ErrorKind::NotPositiveDefinite { pivot: 1 })
        );
        let broken = Iterative::compute(
            gmres,
            swap.with_values(ones::<f64>(device, 3) * f64::NAN),
            Preconditioner::ilu(),
        );
        assert_eq!(failure(broken.await), Some(ErrorKind::NotFinite));
    }
    Ok(())
}

#[tokio::test]
async fn a_dense_first_row_is_no_burden_and_many_columns_take_several_slices() -> Result<()> {
    let n = 100_000;
    let arrow = (1..n).flat_map(|i| [(0, i, -1.0), (i, 0, -1.0), (i, i, 2.0), (0, 0, 1.0)]);
    let a = matrix::<f64>(&arrow.collect(), false);
    for device in devices() {
        assert!(iterations(device, &a, Method::Cg, Preconditioner::ic()).await? <= 3);
        let lower = SparseTriangular::compute_unit(sparse(device, &a), Side::Lower).await?;
        let x = lower.solve(linflow::DeviceMatrix::from_fn(device, n, 7, |_, j| {
            j as f64
        }));
        assert_eq!(
            x.row(n - 1).to_host().await?.as_slice(),
            [0.0, 2.0, 4.0, 6.0, 8.0, 10.0, 12.0]
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_refresh_factors_new_values_on_wide_levels() -> Result<()> {
    // Its levels have more rows than one block of a GPU takes.
    let copies = (0..1500).flat_map(|k| {
        laplacian(&[3])
            .into_iter()
            .map(move |(i, j, x)| (3 * k + i, 3 * k + j, x))
    });
    let a = matrix::<f64>(&copies.collect(), false);
    for device in devices() {
        let on_device = sparse(device, &a);
        let solver = Iterative::compute(Method::Cg, &on_device, Preconditioner::ic())
            .refresh(4.0 * &on_device);
        let solution = solver.solve(ones(device, 4500)).await?;
        assert!(
            solution.iterations == 1 && (solution.x.element(4498, 0).await? - 0.5).abs() < 1e-14,
            "{device}"
        );
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs the data folder that LINFLOW_DATA names"]
async fn public_matrices_take_few_iterations() -> Result<()> {
    for device in devices() {
        for (name, most) in [("jpwh_991.mtx", 30), ("orsirr_1.mtx", 90)] {
            let found = iterations(
                device,
                &public(name),
                Method::Gmres { restart: 30 },
                Preconditioner::ilu(),
            )
            .await?;
            assert!(found <= most, "{device}, {name}: {found}");
        }
        for (name, most) in [
            ("1138_bus.mtx", 200),
            ("bcsstk14.mtx.gz", 200),
            ("nos7.mtx", 60),
        ] {
            let found = iterations(device, &public(name), Method::Cg, Preconditioner::ic()).await?;
            assert!(found <= most, "{device}, {name}: {found}");
        }
    }
    Ok(())
}
