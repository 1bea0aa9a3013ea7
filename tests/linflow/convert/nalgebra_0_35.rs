use ::nalgebra_0_35::{
    DMatrix, DMatrixView, DMatrixViewMut, DVector, Dyn, Matrix2x3, Matrix3, Matrix3xX, MatrixView,
    RowDVector, Vector3,
};
use linflow::{
    Arg, Batch, BatchLu, DeviceMatrix, ErrorKind, HostBatch, HostMatrix, Lu, Program, Result,
};

use super::{SHAPES, assert_refused, mark, marked};
use crate::common::{C64, devices, from_fn};

#[test]
fn matrices_go_both_ways_in_one_allocation() {
    for (rows, cols) in SHAPES {
        let a = DMatrix::<C64>::from_fn(rows, cols, mark);
        assert_eq!(HostMatrix::from(&a), marked(rows, cols));
        let (copy, address) = (a.clone(), a.as_ptr());
        let mut host = HostMatrix::from(a);
        assert_eq!(host, marked(rows, cols));
        assert_eq!(DMatrixView::from(&host), copy);
        assert_eq!(DMatrixView::from(&host).as_ptr(), address);
        assert_eq!(DMatrixViewMut::from(&mut host), copy);
        let back = DMatrix::from(host);
        assert_eq!((back.as_ptr(), &back), (address, &copy));
    }
}

#[test]
fn views_of_any_strides_are_copied() {
    let mut a = DMatrix::<f32>::from_fn(90, 80, mark);
    let block = from_fn(40, 35, |i, j| mark(i + 2, j + 3));
    assert_eq!(HostMatrix::from(a.view((2, 3), (40, 35))), block);
    assert_eq!(HostMatrix::from(a.view_mut((2, 3), (40, 35))), block);
    let stepped = HostMatrix::from(a.view_with_steps((1, 2), (41, 25), (1, 2)));
    assert_eq!(stepped, from_fn(41, 25, |i, j| mark(1 + 2 * i, 2 + 3 * j)));
    let row = from_fn(1, 80, |_, j| mark(7, j));
    assert_eq!(HostMatrix::from(a.row(7)), row);
    assert_eq!(HostMatrix::from(a.fixed_view::<2, 3>(0, 0)), marked(2, 3));
    let by_rows = MatrixView::<f32, Dyn, Dyn, Dyn, Dyn>::from_slice_with_strides;
    let transpose = from_fn(80, 90, |i, j| mark(j, i));
    assert_eq!(
        HostMatrix::from(by_rows(a.as_slice(), 80, 90, 90, 1)),
        transpose
    );
}

#[test]
fn vectors_and_fixed_sizes_check_their_shapes() -> Result<()> {
    let host = marked::<f64>;
    let (fixed, points) = (Matrix2x3::from_fn(mark), Matrix3xX::from_fn(5, mark));
    let (column, row) = (DVector::from_fn(4, mark), RowDVector::from_fn(4, mark));
    assert_eq!(Matrix2x3::try_from(host(2, 3))?, fixed);
    assert_eq!(Matrix3xX::try_from(host(3, 5))?, points);
    assert_eq!(DVector::try_from(host(4, 1))?, column);
    assert_eq!(RowDVector::try_from(host(1, 4))?, row);
    let found: [HostMatrix<f64>; 4] = [fixed.into(), points.into(), column.into(), row.into()];
    assert_eq!(found, [host(2, 3), host(3, 5), host(4, 1), host(1, 4)]);
    assert_refused(Matrix2x3::try_from(host(3, 2)), "3×2 matrix");
    assert_refused(DVector::try_from(host(1, 4)), "n×1 type");
    assert_refused(Matrix3xX::try_from(host(5, 3)), "3×n type");
    Ok(())
}

#[test]
fn a_view_writes_through() {
    let mut host = marked::<f64>(3, 4);
    DMatrixViewMut::from(&mut host)[(2, 1)] = -1.0;
    assert_eq!(host[(2, 1)], -1.0);
}

#[tokio::test]
async fn a_download_converts() -> Result<()> {
    let a = Matrix3::new(4.0, 1.0, 0.0, 2.0, 5.0, 1.0, 0.0, 3.0, 6.0);
    let x = Vector3::new(1.0, -2.0, 3.0);
    for device in devices() {
        let b = DeviceMatrix::from_host(device, (a * x).into());
        let lu = Lu::compute(DeviceMatrix::from_host(device, a.into()));
        let found = DVector::<f64>::try_from(lu.solve(b).to_host().await?)?;
        assert!((0..3).all(|i| (found[i] - x[i]).abs() < 1e-14), "{found}");
    }
    Ok(())
}

#[test]
fn a_refused_matrix_is_handed_back() {
    super::assert_handed_back::<::nalgebra_0_35::DVector<f64>>();
    super::assert_handed_back::<::nalgebra_0_35::Matrix2<f64>>();
}

#[tokio::test]
async fn slices_of_matrices_go_to_a_batch_and_back() -> Result<()> {
    let items = [1.0, 2.0, 0.0].map(|k| Matrix2x3::from_fn(|i, j| k * (1 + i + 2 * j) as f64));
    let batch = Batch::from_host(&devices()[0], items[..].into());
    let host = batch.to_host().await?;
    assert_eq!(Vec::<Matrix2x3<f64>>::try_from(host.clone())?, items);
    let mut dynamic = Vec::<DMatrix<f64>>::try_from(host.clone())?;
    assert_eq!(
        HostBatch::try_from(&dynamic[..])?.as_slice(),
        host.as_slice()
    );

    let double = Program::compile(&devices()[0], Arg::<f64>::matrix(2, 3), |a| a * 2.0).await?;
    assert_eq!(
        double.call_host(&items[0]).await?,
        double.call_host(&dynamic[0]).await?
    );
    assert_eq!(
        double
            .call_host(&items[0].transpose())
            .await
            .unwrap_err()
            .kind(),
        ErrorKind::Shape
    );

    dynamic.push(DMatrix::zeros(3, 2));
    assert_eq!(
        HostBatch::try_from(&dynamic[..]).unwrap_err().kind(),
        ErrorKind::Shape
    );
    assert_eq!(
        Vec::<Matrix3<f64>>::try_from(host.clone())
            .unwrap_err()
            .kind(),
        ErrorKind::Shape
    );
    let inverses = BatchLu::compute(batch.block(0, 0, 2, 2))
        .inverse()
        .to_host()
        .await?;
    assert_eq!(
        Vec::<DMatrix<f64>>::try_from(inverses).unwrap_err().kind(),
        ErrorKind::Singular { pivot: 0 }
    );
    Ok(())
}
