//! Each item of a batch gets what a matrix would, and a failed one can recover.

use fastrand::Rng;
use linflow::{
    Batch, BatchLlt, BatchLu, BatchQr, BatchSvd, Complex, DeviceMatrix, DeviceScalar, ErrorKind,
    Llt, Lu, Op, Qr, Result, Scalar, Side, Svd,
};

use crate::common::*;

const ITEMS: usize = 5;

fn single<T: Scalar>(x: DeviceScalar<T>) -> Op<DeviceMatrix<T>> {
    DeviceMatrix::from_scalars(&x.device().clone(), [[x]])
}

/// Checks that an expression of a batch and a shared matrix gives what it, or another, gives for each item.
macro_rules! agree {
    ($device:ident, $items:ident, |$a:ident| $($batch:expr $(=> $matrix:expr)?;)*) => {$({
        let $a = upload_batch($device, &$items, $items[0].shape()).into_inner();
        let found = Batch::from($batch).to_host().await?;
        for (k, own) in $items.iter().enumerate() {
            let $a = upload(&devices()[0], own).to_device($device).into_inner();
            let expected = DeviceMatrix::from(agree!(@ $batch $(=> $matrix)?)).to_host().await?;
            assert_close(&item(&found, k)?, &expected, &format!("{}: {}", $device, stringify!($batch)));
        }
    })*};
    (@ $batch:expr) => { $batch };
    (@ $batch:expr => $matrix:expr) => { $matrix };
}

for_every_scalar!(each_item_gets_what_a_matrix_would);

async fn each_item_gets_what_a_matrix_would<T: Scalar>() -> Result<()> {
    let (mut rng, two) = (Rng::with_seed(8), real::<T>(2.0));
    let items = Vec::from_iter((0..ITEMS).map(|_| positive_definite::<T>(3, &mut rng)));
    for device in devices() {
        let b = upload(device, &positive_definite::<T>(3, &mut rng)).into_inner();
        let (one, lower) = (T::Real::ONE, Side::Lower);
        agree! { device, items, |a|
            a.block(0, 1, 2, 2).reshape(1, 4);
            a.row(1) * a.col(2) + a.col_sums() * a.row_means();
            a.cross(b.col(0));
            { let mut c = a.transpose().into_inner(); c.block_mut(1, 0, 2, 3).assign(a.block(0, 0, 2, 3)); c.col_mut(2).sub_assign(b.col(0)); c };
            { let mut c = a.copy(); c.diagonal_mut().add_assign(a.col(0)); c.row_mut(0).fill(two); c.add_scalar(two); c };
            { let mut c = a.clone(); c.block_mut(1, 1, 2, 2).gemm(two, a.block(0, 0, 2, 3), b.block(0, 0, 3, 2), two); c };
            { let mut c = a.copy(); c.rank_update(Side::Upper, one, &a, one); let mut part = c.col_mut(0); part *= two; c };
            a.triangular(Side::Upper).adjoint().solve(&b) + a.triangular(lower).unit_diagonal().solve_right(&a);
            a.self_adjoint(lower) * &b + a.self_adjoint(Side::Upper).to_dense();
            Batch::hstack(device, [a.col(2), a.block(0, 0, 3, 2)]) => DeviceMatrix::hstack(device, [a.col(2), a.block(0, 0, 3, 2)]);
            Batch::vstack(device, [&*Batch::repeat(&b, ITEMS), &a]) => DeviceMatrix::vstack(device, [&b, &a]);
            Batch::from_diagonal(a.col(0)) + Batch::identity(device, ITEMS, 3) => DeviceMatrix::from_diagonal(a.col(0)) + DeviceMatrix::identity(device, 3);
            Batch::from_scalars(device, [[a.trace(), a.element(1, 0)]]) => DeviceMatrix::from_scalars(device, [[a.trace(), a.element(1, 0)]]);
            a.scaled_by(a.element(0, 1)).divided_by(a.trace()) => &a * a.element(0, 1) / a.trace();
            BatchLlt::compute(&a, lower).solve(&b) => Llt::compute(&a, lower).solve(&b);
            BatchLlt::compute(&a, lower).u() => Llt::compute(&a, lower).u();
            BatchLlt::compute(&a, lower).log_determinant() => single(Llt::compute(&a, lower).log_determinant());
            BatchLu::compute(&a * &b).solve_adjoint(&b) => Lu::compute(&a * &b).solve_adjoint(&b);
            BatchLu::compute(&a).determinant() => single(Lu::compute(&a).determinant());
            { let lu = BatchLu::compute(&a * &b); lu.p().transpose() * lu.l() * lu.u() } => &a * &b;
            { let qr = BatchQr::compute(a.col(0)); qr.full_q().col(0) * qr.r() } => a.col(0);
            BatchSvd::compute(&a).solve(&b) => Svd::compute(&a).solve(&b);
            BatchSvd::compute(a.col(0) * a.row(0)).rank() => DeviceMatrix::filled(a.device(), 1, 1, one);
            Llt::compute(&b, lower).solve_batch(&a) + Lu::compute(&b).solve_batch(&a) => Lu::compute(&b).solve(&a) * two;
            Qr::compute(&b).solve_batch(&a) + Svd::compute(&b).solve_batch(&a) => Lu::compute(&b).solve(&a) * two;
            b.triangular(lower).solve_batch(&a) => b.triangular(lower).solve(&a);
        }
    }
    Ok(())
}

#[tokio::test]
async fn each_item_has_its_extremes_and_transforms() -> Result<()> {
    let mut rng = Rng::with_seed(9);
    let items = Vec::from_iter((0..ITEMS).map(|_| random::<f64>(8, 4, &mut rng)));
    for device in devices() {
        agree! { device, items, |a|
            a.row_maxima() * a.col_minima();
            a.argmin() + a.argmax() * 100.0 => single(a.argmin() + a.argmax() * 100.0);
            a.rfft2();
            a.rfft().irfft(8) + a.rfft2().irfft2(8);
            a.cast::<Complex<f64>>().fft2().ifft();
            a.cast::<Complex<f64>>().fft().ifft2();
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_failed_item_stays_so_until_it_is_overwritten_or_passed_over() -> Result<()> {
    for device in devices() {
        let a = Batch::from_slice(device, 3, 1, 1, &[4.0_f64, 0.0, -2.0]);
        let (by_llt, lu) = (
            BatchLlt::compute(&a, Side::Lower).inverse(),
            BatchLu::compute(&a),
        );
        let failed = async |batch: &Batch<f64>| {
            batch
                .to_host()
                .await
                .map(|host| Vec::from_iter(host.failures().map(|(k, _)| k)))
        };
        assert_eq!(lu.succeeded().to_host().await?.as_slice(), [1.0, 0.0, 1.0]);
        assert_eq!(a.succeeded().to_host().await?.as_slice(), [1.0; 3]);
        assert_eq!(
            lu.determinant().to_host().await?.as_slice(),
            [4.0, 0.0, -2.0]
        );
        assert_eq!(
            failed(&BatchLu::compute(lu.inverse()).determinant()).await?,
            [1]
        );

        let retried = by_llt.succeeded().select(&by_llt, lu.inverse());
        let host = retried.to_device(&devices()[0]).to_host().await?;
        assert_eq!((host.get(0)?, host.get(2)?), (&[0.25][..], &[-0.5][..]));
        assert_eq!(failure(host.get(1)), Some(ErrorKind::Singular { pivot: 0 }));
        assert_eq!(failed(&Batch::from_host(device, host)).await?, [1]);
        assert_eq!(
            failed(&retried.succeeded().select(&retried, &a)).await?,
            [0_usize; 0]
        );
        assert_eq!(failed(&by_llt.select(&a, &a)).await?, [1, 2]);

        let mut wide = Batch::hstack(device, [&a, &by_llt]);
        wide.col_mut(1).assign(&a);
        assert_eq!(failed(&wide).await?, [1, 2]);
        wide.fill(1.0);
        assert_eq!(failed(&wide).await?, [0_usize; 0]);
        wide.col_mut(0).add_assign(lu.inverse());
        assert_eq!(failed(&wide).await?, [1]);

        let (one, failed) = (
            Batch::filled(device, 1, 1, 1, 1.0),
            DeviceMatrix::<f64>::zeros(device, 1, 1).col(1),
        );
        let misfits = [
            one.select(&one, &failed),
            a.scaled_by(&wide),
            wide.select(&a, &a),
            a.select(&a, &wide),
            Batch::hstack(device, [&a, &Batch::zeros(device, 2, 1, 1)]),
        ];
        for misfit in misfits {
            assert_eq!(failure(misfit.await), Some(ErrorKind::Shape));
        }
    }
    Ok(())
}
