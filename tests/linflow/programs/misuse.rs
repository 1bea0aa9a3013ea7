//! Each misuse of a program gets an error that names its cause and its line.

use futures::FutureExt;
use linflow::{
    Arg, Batch, Device, DeviceMatrix, Error, ErrorKind, Iterative, Method, Preconditioner, Program,
    Result, SparseLu, SparseMatrix, repeat, scan,
};

type Matrix = DeviceMatrix<f64>;

#[track_caller]
fn assert_names<T>(result: Result<T>, kind: ErrorKind, words: &str, line: u32) {
    let error: Error = result.err().expect("it is an error");
    assert!(
        error.kind() == kind && error.message().contains(words),
        "{error:?}"
    );
    let place = error.location().map(|place| (place.file(), place.line()));
    assert_eq!(place, Some((file!(), line)), "{error}");
}

/// Checks that a closure of a 2×3 matrix does not compile, for a cause on the line of the call.
macro_rules! refuses {
    ($kind:ident, $words:literal, $closure:expr) => {
        let program = Program::compile(&Device::cpu(), Arg::<f64>::matrix(2, 3), $closure).await;
        assert_names(program, ErrorKind::$kind, $words, line!());
    };
}

#[tokio::test]
#[rustfmt::skip]
async fn a_wrong_shape_fails_the_compilation() {
    refuses!(Shape, "cannot multiply", |a| &a * &a);
    refuses!(Shape, "cannot multiply", |a| { _ = &a * &a; a });
    refuses!(Shape, "has no row 2", |a| a.row(2));
    refuses!(Shape, "keep their shapes", |a| repeat(2, a, |a| a.transpose()));
    refuses!(Shape, "2 equal slices", |a| scan(2, (), a, |(), part| ((), part)));
    refuses!(InvalidInput, "this has 0", |a| scan(0, (), a, |(), part| ((), part)));
    refuses!(DeviceMismatch, "another device", |a| a + Matrix::zeros(&Device::cpu(), 2, 3));
    refuses!(DeviceMismatch, "a value is on", |_| Matrix::zeros(&Device::cpu(), 2, 3));
}

#[tokio::test]
#[rustfmt::skip]
async fn a_traced_value_cannot_reach_the_host() {
    refuses!(InvalidInput, "downloaded", |a| { _ = a.to_host(); a });
    refuses!(InvalidInput, "awaited", |a| { _ = a.norm().now_or_never(); a });
    refuses!(InvalidInput, "awaited", |a| { _ = futures::executor::block_on(a.ready()); a });
    refuses!(InvalidInput, "panicked: no way", |_| -> Matrix { panic!("no way") });
    refuses!(InvalidInput, "iterative solve", |a| { _ = solver(a.device()).solve(a.col(0)); a });
}

fn solver(device: &Device) -> Iterative<f64> {
    Iterative::compute(
        Method::Cg,
        SparseMatrix::identity(device, 2).into_inner(),
        Preconditioner::None,
    )
    .into_inner()
}

#[tokio::test]
#[rustfmt::skip]
async fn a_trace_past_a_limit_is_refused() {
    refuses!(InvalidInput, "65,536 steps", |a| (0..70_000).fold(a, |a, _| (-a).into()));
    refuses!(InvalidInput, "268,435,456", |a| repeat(1 << 20, a, |a| repeat(1 << 20, a, |a| -a)));
    refuses!(InvalidInput, "4,294,967,295", |a| repeat(usize::MAX, a, |a| -a));
    refuses!(InvalidInput, "1,048,576", |a| repeat(1 << 20, a, |a| a.cast::<f32>().cast()));
}

#[tokio::test]
#[rustfmt::skip]
async fn a_sparse_matrix_of_traced_values_is_not_factored() {
    let sparse = |a: &Matrix| SparseMatrix::from_triplets(a.device(), 1, 1, &[(0, 0, 1.0)]).with_values(a.block(0, 0, 1, 1));
    refuses!(InvalidInput, "factor it outside", |a| SparseLu::compute(sparse(&a)).solve(a.row(0)));
}

#[tokio::test]
#[rustfmt::skip]
async fn a_traced_value_cannot_escape() -> Result<()> {
    let (device, mut kept) = (Device::cpu(), Vec::new());
    let mut outer = Matrix::zeros(&device, 1, 1).into_inner();
    let program = Program::compile(&device, Arg::<f64>::matrix(1, 1), |a| {
        outer += &a;
        kept.extend([a.clone(), (&a * &a).into()]);
        outer.clone()
    });
    assert_eq!(program.await?.call_host(&[3.0]).await?[(0, 0)], 3.0);
    for value in kept.iter().chain([&outer]) {
        assert_names(value.norm().await, ErrorKind::InvalidInput, "escaped", line!());
    }
    let (other, line) = (Program::compile(&device, Arg::<f64>::matrix(1, 1), |a| a + &kept[0]), line!());
    assert_names(other.await, ErrorKind::InvalidInput, "escaped", line);

    let inside = std::cell::Cell::new(None);
    let program = Program::compile(&device, Arg::<f64>::matrix(1, 1), |a| {
        repeat(2, a, |a| {
            inside.set(Some(a.clone()));
            a
        });
        inside.take().unwrap().copy()
    });
    assert_names(program.await, ErrorKind::InvalidInput, "escaped", line!() - 6);

    let program = Program::compile(&device, Arg::<f64>::matrix(1, 1), |a| {
        let total = std::cell::RefCell::new(a.clone());
        repeat(3, a, |x| { *total.borrow_mut() += &x; total.borrow().clone() })
    });
    assert_names(program.await, ErrorKind::InvalidInput, "traced only once", line!() - 2);
    Ok(())
}

#[tokio::test]
#[rustfmt::skip]
async fn a_call_checks_its_arguments() -> Result<()> {
    let device = Device::cpu();
    let add = Program::compile(&device, [Arg::<f64>::matrix(2, 1); 2], |[a, b]| a + b).await?;
    let (row, column) = (Matrix::zeros(&device, 1, 2), Matrix::zeros(&device, 2, 1));
    let batch = |count| Batch::<f64>::zeros(&device, count, 2, 1);
    let elsewhere = Matrix::zeros(&Device::cpu(), 2, 1);
    for add in [add.replayed(), add] {
        assert_names(add.call_host([&[1.0, 2.0][..], &[1.0][..]]).await, ErrorKind::Shape, "has 1 element", line!());
        assert_names(add.call([&column, &row]).await, ErrorKind::Shape, "argument 1", line!());
        assert_names(add.call([&column, &elsewhere]).await, ErrorKind::DeviceMismatch, "another device", line!());
        assert_names(add.call_batch([batch(2), batch(3)]).await, ErrorKind::Shape, "2 and 3 items", line!());
        assert_names(add.call_batch([&column, &column]).await, ErrorKind::InvalidInput, "needs a `Batch`", line!());
        assert_eq!(add.call_host([&[1.0, 2.0], &[3.0, 4.0]]).await?.as_slice(), [4.0, 6.0]);
    }
    Ok(())
}
