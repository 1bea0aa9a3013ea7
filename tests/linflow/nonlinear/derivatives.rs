//! Each rule of `jacobian` agrees with central differences.

use futures::future::try_join_all;
use linflow::{
    Arg, Device, DeviceMatrix, DeviceScalar, ErrorKind, Llt, Lu, Program, Qr, Result,
    SelfAdjointEigen, Side, Svd, jacobian, repeat, repeat_while, scan_back,
};

use crate::common::*;

type Matrix = DeviceMatrix<f64>;
type Case = (&'static str, fn(Matrix) -> Matrix);

/// A 2×2 matrix that is not symmetric, and whose triangles both make definite ones.
const POINT: [f64; 4] = [0.9, 0.2, -0.3, 0.7];

fn single(x: DeviceScalar<f64>) -> Matrix {
    Matrix::from_scalars(&x.device().clone(), [[x]]).into()
}

fn tall(a: &Matrix) -> Matrix {
    Matrix::vstack(a.device(), [a.clone(), (a.row(0) * a).into()]).into()
}

macro_rules! cases {
    ($($unary:ident)*; $(|$a:ident| $value:expr;)*) => {
        [
            $((stringify!($unary), (|a| a.cwise_map(|x| (x * 0.4 + 0.5).$unary()).into()) as fn(Matrix) -> Matrix),)*
            $((stringify!($value), |$a| Matrix::from($value)),)*
        ]
    };
}

#[rustfmt::skip]
fn cases() -> Vec<Case> {
    cases! {
        sqrt cbrt exp exp2 exp_m1 ln log2 log10 ln_1p sin cos tan asin acos atan sinh cosh tanh asinh atanh floor recip;
        |a| a.cwise_map(|x| (x + 2.0).acosh());
        |a| a.cwise_zip([a.row(0)], |x, [y]| (x * 5.3).rem_euclid(y).fract());
        |a| a.cwise_zip([a.transpose()], |x, [y]| x.abs().powf(&y) + x.atan2(&y) * x.hypot(&y) - y.copysign(&x) / 3.0);
        |a| a.cwise_zip([a.row(0)], |x, [y]| x.min(&y * 0.5) + x.max(0.5) * y.clamp(-0.1, &x + 2.0));
        |a| a.cwise_map(|x| x.gt(0.0).select(x.sqrt(), x.powi(2)));
        |a| a.cwise_mul(a.transpose()).cwise_div(&a * &a) / a.element(0, 1);
        |a| &a * a.element(1, 0) - a.transpose() * (2.0 * a.trace()) * &a;
        |a| { let mut b = &a * &a; b.diagonal_mut().add_scalar(a.norm()); b.row_mut(1).fill(1.0); b.col_mut(0).add_assign(a.col(1)); b };
        |a| { let mut b = a.copy(); b.gemm(a.sum(), &a, a.transpose(), 0.5); b.rank_update(Side::Upper, 2.0, &a, -1.0); b };
        |a| a.self_adjoint(Side::Upper) * &a;
        |a| single(a.dot(&a * &a) * a.squared_norm() + a.max_abs());
        |a| Llt::compute(&a, Side::Upper).solve(&a * &a);
        |a| { let llt = Llt::compute(&a, Side::Lower); llt.l() * llt.log_determinant() + llt.u() * llt.inverse() };
        |a| { let lu = Lu::compute(&a); lu.solve(a.transpose()) * lu.determinant() + lu.solve_transpose(&a) * lu.log_abs_determinant() };
        |a| a.triangular(Side::Lower).solve(&a * &a) + a.triangular(Side::Upper).unit_diagonal().solve(&a);
        |a| a.triangular(Side::Upper).unit_diagonal().to_dense();
        |a| Qr::compute(tall(&a)).solve(tall(&(&a * &a)).cwise_map(|x| x.cos()));
        |a| Qr::compute(tall(&a).transpose()).solve(&a);
        |a| { let lu = Lu::compute(a.transpose() * 0.1 - &a * &a); lu.p() * lu.l().transpose() * lu.u() };
        |a| { let qr = Qr::compute(tall(&a)); qr.q().cwise_mul(qr.q()) * qr.r().cwise_mul(qr.r()) };
        |a| { let qr = Qr::compute(tall(&a).transpose()); qr.q().cwise_mul(qr.q()) * qr.r().cwise_mul(qr.r()) };
        |a| { let eigen = SelfAdjointEigen::compute(&a, Side::Upper); eigen.vectors().cwise_mul(eigen.vectors()) * eigen.values() };
        |a| SelfAdjointEigen::compute_values(&a, Side::Lower) + Svd::compute_values(tall(&a).transpose());
        |a| { let svd = Svd::compute(tall(&a)); svd.u() * svd.v().transpose() };
        |a| Svd::compute(Matrix::from_slice(a.device(), 2, 2, &POINT)).solve_tikhonov(&a * &a, 0.3);
        |a| Matrix::vstack(a.device(), [a.col_maxima(), a.row_means().reshape(1, 2).copy()]);
        |a| tall(&a).col(0).cross(tall(&a).col(1));
        |a| repeat(3, Matrix::identity(a.device(), 2), |x| repeat(2, x, |x| (&a * x).cwise_map(|x| x.sin())));
        |a| scan_back(2, a.col(0), &a, |x, u| (x.cwise_mul(&u), x * u.norm())).1;
        |a| repeat_while(9, &a, |x| x.norm().gt(0.5), |x| &x * &a * 0.7);
        |a| { let llt = Llt::compute(-&a, Side::Lower); llt.succeeded().select(llt.inverse(), &a * &a) };
        |a| Qr::compute(tall(&a)).full_q().norm().gt(0.0).select(&a * &a, &a);
        |a| jacobian(&a, |a| Llt::compute(a, Side::Lower).l()).1;
        |a| jacobian(&a, |a| (&a * &a).cwise_map(|x| x.exp())).1;
    }.into()
}

async fn differences(device: &Device, function: fn(Matrix) -> Matrix) -> Result<Vec<f64>> {
    let shifted = |k: usize, step: f64| {
        function(
            Matrix::from_fn(device, 2, 2, |i, j| {
                POINT[i + 2 * j] + step * f64::from(i + 2 * j == k)
            })
            .into(),
        )
    };
    let columns =
        try_join_all((0..4).map(|k| ((shifted(k, 1e-6) - shifted(k, -1e-6)) / 2e-6).to_host()))
            .await?;
    Ok(columns
        .iter()
        .flat_map(|column| column.as_slice().to_vec())
        .collect())
}

#[tokio::test]
async fn each_rule_agrees_with_differences() -> Result<()> {
    for device in devices() {
        let (at, cases) = (Matrix::from_slice(device, 2, 2, &POINT), cases());
        // A GPU takes seconds to compile a program, so all compile at once.
        let compile = |case: &Case| {
            Program::compile(device, Arg::<f64>::matrix(2, 2), |a| jacobian(a, case.1).1)
        };
        let programs = try_join_all(cases.iter().map(compile)).await?;
        for ((name, function), program) in cases.into_iter().zip(programs) {
            let expected = differences(&devices()[0], function).await?;
            let (value, untraced) = jacobian(&at, function);
            assert_close(
                &value.to_host().await?,
                &function(at.clone()).to_host().await?,
                name,
            );
            for found in [untraced.to_host().await?, program.call_host(&POINT).await?] {
                let is_near = |(x, y): (&f64, &f64)| (x - y).abs() < 1e-7 * (1.0 + y.abs());
                let agrees = found.as_slice().len() == expected.len()
                    && found.as_slice().iter().zip(&expected).all(is_near);
                assert!(agrees, "{device}: {name} has {found:?}, not {expected:?}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn what_is_captured_is_a_constant_and_rows_follow_each_other() -> Result<()> {
    let at = Matrix::from_slice(&devices()[0], 2, 1, &[3.0, 4.0]).into_inner();
    let (_, slope) = jacobian(&at, |x| {
        (x.dot(&at), x.cwise_map(|x| x.sqrt() * 0.0), at.sum())
    });
    assert_eq!(
        slope.to_host().await?.as_slice(),
        [3.0, 0.0, 0.0, 0.0, 4.0, 0.0, 0.0, 0.0]
    );
    Ok(())
}

#[tokio::test]
async fn a_step_with_no_rule_is_an_error_at_its_line() {
    let at = Matrix::identity(&devices()[0], 2);
    let (result, line) = (jacobian(&at, |a| Svd::compute(&a).solve(&a)), line!());
    let error = result.1.to_host().await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::InvalidInput && error.message().contains("no rule"),
        "{error}"
    );
    assert_eq!(error.location().map(|place| place.line()), Some(line));
}

#[tokio::test]
async fn a_call_of_a_program_has_its_derivative() -> Result<()> {
    let device = &devices()[0];
    let square = Program::compile(device, Arg::<f32>::matrix(1, 1), |x| &x * &x).await?;
    let (_, slope) = jacobian(DeviceMatrix::filled(device, 1, 1, 3.0_f32), |x| {
        square.call(x)
    });
    assert_eq!(slope.to_host().await?.as_slice(), [6.0]);
    Ok(())
}

#[tokio::test]
async fn a_loop_hides_no_step_without_a_rule() {
    let through = |x: Matrix| repeat(2, x.cast::<f32>(), |x| x * 2.0).cast::<f64>();
    let (_, slope) = jacobian(Matrix::identity(&devices()[0], 1), through);
    assert_eq!(
        failure(slope.to_host().await),
        Some(ErrorKind::InvalidInput)
    );
}

#[tokio::test]
async fn vectors_of_values_that_meet_have_no_finite_derivative() -> Result<()> {
    let (sin, cos) = 0.3_f64.sin_cos();
    let at = Matrix::from_rows(&devices()[0], &[[cos, -sin], [sin, cos]]);
    let (_, slope) = jacobian(at, |a| Svd::compute(a).u().clone());
    assert!(slope.sum().await?.is_nan());
    Ok(())
}
