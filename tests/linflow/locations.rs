//! An error names the call that failed first, however late it is seen.

use linflow::{
    Batch, BatchEigen, BatchLlt, BatchLu, BatchQr, BatchSvd, Complex, Device, DeviceMatrix,
    DeviceScalar, Error, Indices, Iterative, Llt, Lu, Method, Preconditioner, Qr, Result,
    SelfAdjointEigen, Side, SparseLdlt, SparseLlt, SparseLu, SparseMatrix, Stream, Svd,
};

use crate::common::*;

fn names(error: &Error, line: u32) -> bool {
    let location = error.location().map(|at| (at.file(), at.line()));
    location == Some((file!(), line)) && error.to_string().contains(&format!("{}:{line}:", file!()))
}

#[tokio::test]
async fn a_chain_names_its_first_failure() -> Result<()> {
    for device in devices() {
        let a = DeviceMatrix::from_rows(device, &[[1.0_f64, 2.0], [2.0, 1.0]]);
        let b = DeviceMatrix::<f64>::zeros(device, 3, 1);
        let (wrong, shape) = (&a * &a * &b, line!());
        let (factor, numerical) = (Llt::compute(&a, Side::Lower), line!());
        let n = 1 << 24;
        let (huge, memory) = (DeviceMatrix::zeros(device, n, n), line!());
        let firsts = [wrong, factor.inverse(), huge];
        for (mut x, line) in firsts.into_iter().zip([shape, numerical, memory]) {
            for _ in 0..20 {
                x = &a * &x + &b;
            }
            let error = x.to_host().await.unwrap_err();
            assert!(names(&error, line), "{error}");
            assert!(!error.message().contains(file!()), "{error}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_solve_names_its_call_and_keeps_its_solution() -> Result<()> {
    for device in devices() {
        let entries = [(0, 0, 1.0_f64), (1, 1, 2.0), (2, 2, 3.0)];
        let a = SparseMatrix::from_triplets(device, 3, 3, &entries);
        let b = DeviceMatrix::filled(device, 3, 1, 1.0);
        let solver = Iterative::compute(Method::Cg, &a, Preconditioner::None);
        let (solving, line) = (solver.with_max_iterations(1).solve(&b), line!());
        let error = solving.await.unwrap_err();
        assert!(names(&error, line), "{error}");
        assert!(error.solution::<f64>().is_some());
    }
    Ok(())
}

/// Every operation fails on a stream of another device, so this finds any that hides its caller.
#[tokio::test]
async fn every_kind_of_operation_names_its_caller() -> Result<()> {
    type C = Complex<f64>;
    let (d, foreign, mut wrong) = (&Device::cpu(), Stream::new(&Device::cpu()), Vec::new());
    macro_rules! check {
        ($call:expr) => {
            let error = foreign.run(|| $call).await.map(drop).err();
            if !error.as_ref().is_some_and(|error| names(error, line!())) {
                wrong.push(format!("{}: {error:?}", stringify!($call)));
            }
        };
    }
    fn write<M: Clone>(original: &M, change: impl FnOnce(&mut M)) -> M {
        let mut changed = original.clone();
        change(&mut changed);
        changed
    }
    let (one, side) = (C::new(1.0, 0.0), Side::Lower);
    let a = DeviceMatrix::<C>::identity(d, 2).await?;
    let (real, x) = (a.cast::<f64>().await?, a.col(0).copy().await?);
    let (s, r, host) = (a.sum(), a.norm(), a.to_host().await?);

    check!(DeviceMatrix::<C>::zeros(d, 2, 2));
    check!(DeviceMatrix::from_rows(d, &[[one]]));
    check!(DeviceMatrix::from_fn(d, 1, 1, |_, _| one));
    check!(DeviceMatrix::from_vec(d, 1, 1, vec![one]));
    check!(DeviceMatrix::from_host(d, host.clone()));
    check!(DeviceMatrix::from_diagonal(&x));
    check!(DeviceMatrix::hstack(d, [&a, &a]));
    check!(a.to_host());
    check!(a.adjoint().to_host());
    check!(a.to_host_into(host.clone()));
    check!(a.block(1, 1, 2, 2).copy());
    check!(&a + &a);
    check!(a.clone() - a.transpose());
    check!(&a * &a);
    check!(a.conjugate() * &a);
    check!(&a * &a * &a + &a);
    check!((&a * one).into_future());
    check!((-&a).norm());
    check!((&a * &r).into_future());
    check!((&a / &s).into_future());
    check!(a.cwise_mul(&a));
    check!(a.dot(&a));
    check!(a.element(0, 0));
    check!(&s * &s + one);
    check!(r.sqrt());
    check!(DeviceScalar::new(d, one));
    check!(write(&a, |m| *m += &a).ready());
    check!(write(&a, |m| *m *= one).ready());
    check!(write(&a, |m| m.fill(one)).ready());
    check!(write(&a, |m| m.col_mut(0).assign(&x)).ready());
    check!(write(&a, |m| m.gemm(one, &a, &a, one)).ready());
    check!(write(&a, |m| m.rank_update(side, 1.0, &a, 1.0)).ready());
    check!(write(&a, |m| _ = m.resize(3, 3)).ready());
    check!(a.triangular(side).solve_right(&a));
    check!(a.self_adjoint(side) * &a);
    check!(a.fft2());
    check!(real.rfft());

    let (llt, lu) = (Llt::compute(&a, side), Lu::compute(&a));
    let (qr, svd) = (Qr::compute(&a), Svd::compute(&a));
    check!(Llt::compute(&a, side));
    check!(Lu::compute(&a));
    check!(Qr::compute(&a));
    check!(Svd::compute(&a));
    check!(SelfAdjointEigen::compute(&a, side));
    check!(llt.solve(&a));
    check!(llt.rcond());
    check!(lu.solve_transpose(&a));
    check!(lu.inverse());
    check!(lu.determinant());
    check!(lu.p());
    check!(qr.solve(&a));
    check!(qr.q());
    check!(qr.r());
    check!(svd.solve(&a));
    check!(svd.rank());

    let batch = Batch::from_matrix(&a, 1, 1).await?;
    let indices = Indices::new(d, 4, [3, 2, 1, 0]).await?;
    let failable = BatchLu::compute(&batch).inverse().await?;
    check!(Batch::<C>::zeros(d, 2, 2, 2));
    check!(Batch::from_fn(d, 2, 2, 2, |_, _, _| one));
    check!(Batch::from_vec(d, 1, 1, 1, vec![one]));
    check!(Indices::new(d, 1, [0]));
    check!(&batch * &batch + &batch);
    check!(write(&batch, |m| *m -= &batch).ready());
    check!(batch.norm());
    check!(batch.to_host());
    check!(failable.to_matrix(1));
    check!(failable.checked());
    check!(failable.gather(&indices));
    check!(failable.segment_sums(&indices));
    check!(write(&batch, |m| m.scatter(&indices, &batch)).ready());
    check!(BatchLlt::compute(&batch, side).solve(&batch));
    check!(BatchQr::compute(&batch));
    check!(BatchSvd::compute(&batch));
    check!(BatchEigen::compute(&batch, side));

    let sparse = SparseMatrix::<C>::identity(d, 2).await?;
    let direct = SparseLu::compute(&sparse).await?;
    let solver = Iterative::compute(Method::Cg, &sparse, Preconditioner::Jacobi);
    check!(SparseMatrix::from_triplets(d, 1, 1, &[(0, 0, one)]));
    check!(&sparse * &a);
    check!(&a * &sparse);
    check!(&sparse + &sparse);
    check!(&sparse * &sparse);
    check!(sparse.to_dense());
    check!(sparse.to_host());
    check!(SparseLlt::compute(&sparse, side));
    check!(SparseLdlt::compute(&sparse, side));
    check!(direct.solve(&a));
    check!(direct.rcond());
    check!(solver.solve(&x));
    assert!(wrong.is_empty(), "{wrong:#?}");
    Ok(())
}
