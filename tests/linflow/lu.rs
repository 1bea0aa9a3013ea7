//! LU factorizations of matrices that have them.

use fastrand::Rng;
use futures::future::join_all;
use linflow::{HostMatrix, HostTransfer, Lu, Operand, Result, Scalar};

use crate::common::*;

for_every_scalar!(
    every_size_solves_in_all_three_ways,
    every_size_gives_its_factors_and_inverse,
    a_large_system_is_solved,
    mixed_sizes_and_ways_are_solved_together,
    other_handles_keep_the_matrix_and_the_right_hand_side,
    a_tiny_leading_element_is_not_the_pivot,
    equal_rows_cancel_exactly_across_panels,
    the_determinant_has_the_sign_of_the_permutation,
    the_determinant_survives_extreme_partial_products,
    the_logarithm_holds_where_the_determinant_is_out_of_range,
);

#[derive(Clone, Copy, Debug)]
enum Way {
    Plain,
    Transposed,
    Adjoint,
}

impl Way {
    const ALL: [Self; 3] = [Self::Plain, Self::Transposed, Self::Adjoint];

    fn solve<T: Scalar>(self, lu: &Lu<T>, b: impl Operand<T>) -> HostTransfer<T> {
        match self {
            Self::Plain => lu.solve(b).to_host(),
            Self::Transposed => lu.solve_transpose(b).to_host(),
            Self::Adjoint => lu.solve_adjoint(b).to_host(),
        }
    }

    /// The matrix of the system that is solved, given the one that is factored.
    fn matrix<T: Scalar>(self, a: &HostMatrix<T>) -> HostMatrix<T> {
        let (data, n) = (a.as_slice(), a.nrows());
        match self {
            Self::Plain => a.clone(),
            Self::Transposed => from_fn(n, n, |i, j| data[j + i * n]),
            Self::Adjoint => adjoint(a),
        }
    }
}

async fn every_size_solves_in_all_three_ways<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(1);
    for n in SIZES {
        let a = random::<T>(n, n, &mut rng);
        let matrices = Way::ALL.map(|way| way.matrix(&a));
        for device in devices() {
            let lu = Lu::compute(upload(device, &a));
            for (way, matrix) in Way::ALL.into_iter().zip(&matrices) {
                for width in WIDTHS {
                    let b = random(n, width, &mut rng);
                    let x = way.solve(&lu, upload(device, &b)).await?;
                    assert_solves(matrix, &x, &b, &format!("{device}, {way:?}"));
                }
            }
        }
    }
    Ok(())
}

/// The column of the 1 in each row, asserting that `p` is a permutation matrix.
fn permutation<T: Scalar>(p: &HostMatrix<T>, n: usize) -> Vec<usize> {
    assert_eq!(p.shape(), (n, n));
    let mut columns = vec![n; n];
    for (j, column) in p.as_slice().chunks(n.max(1)).enumerate() {
        let nonzero: Vec<_> = (0..n).filter(|&i| column[i] != T::ZERO).collect();
        assert!(matches!(nonzero[..], [i] if column[i] == T::ONE), "n = {n}");
        columns[nonzero[0]] = j;
    }
    assert!(!columns.contains(&n), "a row of P is empty, n = {n}");
    columns
}

async fn every_size_gives_its_factors_and_inverse<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(2);
    for n in SIZES {
        let a = random::<T>(n, n, &mut rng);
        for device in devices() {
            let case = &device.to_string();
            let lu = Lu::compute(upload(device, &a)).await?;
            let (l, u) = (lu.l().to_host().await?, lu.u().to_host().await?);
            let (rows, data) = (permutation(&lu.p().to_host().await?, n), a.as_slice());
            assert_factors(&from_fn(n, n, |i, j| data[rows[i] + j * n]), &l, &u, case);
            assert!((0..n).all(|i| l[(i, i)] == T::ONE), "{case}, n = {n}");
            assert_solves(&a, &lu.inverse().to_host().await?, &identity(n), case);
        }
    }
    Ok(())
}

async fn a_large_system_is_solved<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(3);
    let a = random::<T>(LARGE, LARGE, &mut rng);
    let b = random(LARGE, 3, &mut rng);
    for device in devices() {
        let x = Lu::compute(upload(device, &a)).solve(upload(device, &b));
        assert_solves(&a, &x.to_host().await?, &b, &device.to_string());
    }
    Ok(())
}

async fn mixed_sizes_and_ways_are_solved_together<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(4);
    let system = |(n, width)| {
        let way = Way::ALL[rng.usize(..3)];
        (random::<T>(n, n, &mut rng), random(n, width, &mut rng), way)
    };
    let systems: Vec<_> = mixed_shapes().into_iter().map(system).collect();
    for device in devices() {
        // With the uploads out of the way, the calls come close enough together to be grouped.
        let inputs: Vec<_> = systems
            .iter()
            .map(|(a, b, way)| (upload(device, a), upload(device, b), *way))
            .collect();
        let solve = |(a, b, way)| Way::solve(way, &Lu::<T>::compute(a), b);
        let answers = join_all(inputs.into_iter().map(solve)).await;
        for ((a, b, way), x) in systems.iter().zip(answers) {
            assert_solves(&way.matrix(a), &x?, b, &format!("{device}, {way:?}"));
        }
    }
    Ok(())
}

async fn other_handles_keep_the_matrix_and_the_right_hand_side<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(5);
    for n in [5, 40, 150] {
        let (a, b) = (random::<T>(n, n, &mut rng), random(n, 2, &mut rng));
        for device in devices() {
            assert_inputs_are_kept(device, &a, &b, |a, b| Lu::compute(a).solve(b)).await?;
        }
    }
    Ok(())
}

async fn a_tiny_leading_element_is_not_the_pivot<T: Scalar>() -> Result<()> {
    let a = from_rows::<T, 2>(&[[1e-20, 1.0], [-1.0, 1.0]]);
    let (b, expected) = (from_rows(&[[2.0], [1.0]]), from_rows(&[[1.0], [2.0]]));
    for device in devices() {
        let x = Lu::compute(upload(device, &a)).solve(upload(device, &b));
        assert_close(&x.to_host().await?, &expected, &device.to_string());
    }
    Ok(())
}

async fn equal_rows_cancel_exactly_across_panels<T: Scalar>() -> Result<()> {
    let (n, mut rng) = (139, Rng::with_seed(7));
    let values = random::<f64>(n, n, &mut rng);
    let a = from_fn::<T>(n, n, |i, j| real(values[(if i == 135 { 3 } else { i }, j)]));
    for device in devices() {
        let kind = Lu::compute(upload(device, &a)).await.unwrap_err().kind();
        assert_eq!(kind, linflow::ErrorKind::Singular { pivot: n - 1 });
    }
    Ok(())
}

async fn the_determinant_has_the_sign_of_the_permutation<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(6);
    for (k, n) in SIZES.into_iter().enumerate() {
        // A triangular matrix, whose rows are then swapped: an odd number of times for odd `k`.
        let mut triangle = random::<T>(n, n, &mut rng);
        let mut expected = C64::ONE;
        for (j, column) in triangle.as_mut_slice().chunks_mut(n.max(1)).enumerate() {
            let x = wide(column[j]);
            let x = x / x.norm() * (rng.f64() - 0.5).exp();
            column[j] = T::from_re_im(x.re, x.im);
            column[j + 1..].fill(T::ZERO);
            expected *= wide(column[j]);
        }
        let mut rows: Vec<_> = (0..n).collect();
        for _ in 0..if n < 2 { 0 } else { 2 * n + k } {
            let i = rng.usize(..n);
            rows.swap(i, (i + rng.usize(1..n)) % n);
            expected = -expected;
        }
        let data = triangle.as_slice();
        let a = from_fn(n, n, |i, j| data[rows[i] + j * n]);
        for device in devices() {
            let found = wide(Lu::compute(upload(device, &a)).determinant().await?);
            let bound = tolerance::<T>(n) * expected.norm();
            assert_within(&[found], &[expected], bound, &format!("{device}, n = {n}"));
        }
    }
    Ok(())
}

async fn the_determinant_survives_extreme_partial_products<T: Scalar>() -> Result<()> {
    let huge = 2.0_f64.powi(if size_of::<T::Real>() == 4 { 50 } else { 400 });
    for device in devices() {
        for (n, first) in [(8, huge), (8, 1.0 / huge), (200, huge), (200, 1.0 / huge)] {
            let diagonal = |i| if i < n / 2 { first } else { 1.0 / first };
            let mut a = from_fn::<T>(n, n, |i, j| real(if i == j { diagonal(i) } else { 0.0 }));
            a[(0, 0)] *= real(-3.0);
            let found = wide(Lu::compute(upload(device, &a)).determinant().await?);
            let case = format!("{device}, n = {n}, {first:e} first");
            assert_within(&[found], &[(-3.0).into()], 3.0 * tolerance::<T>(n), &case);
        }
    }
    Ok(())
}

async fn the_logarithm_holds_where_the_determinant_is_out_of_range<T: Scalar>() -> Result<()> {
    for device in devices() {
        for (n, size) in [(0, 1.0), (3, 0.2), (40, 1e30), (200, 1e-30)] {
            let pivot = T::from_re_im(-3.0 * size, 4.0 * size);
            let a = from_fn(n, n, |i, j| if i + j + 1 == n { pivot } else { T::ZERO });
            let found = wide(
                Lu::compute(upload(device, &a))
                    .log_abs_determinant()
                    .await?,
            );
            let expected = n as f64 * wide(pivot).norm().ln();
            let bound = tolerance::<T>(n) * (1.0 + expected.abs());
            assert_within(
                &[found],
                &[expected.into()],
                bound,
                &format!("{device}, n = {n}"),
            );
        }
    }
    Ok(())
}
