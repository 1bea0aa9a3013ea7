//! The self-adjoint solvers ignore no part of a matrix.

use super::*;

for_all!(
    either_triangle_or_both_may_be_stored,
    what_is_not_self_adjoint_is_refused,
    triangles_need_agree_only_to_rounding
);

const SIDES: [Side; 2] = [Side::Lower, Side::Upper];

fn either_triangle_or_both_may_be_stored<T: Scalar>(device: &Device, kind: Kind, case: &str) {
    let a = sparse::<T>(9, &suitable(kind, 9, 6));
    let b = random(9, 1, &mut Rng::with_seed(2));
    for (side, other) in SIDES
        .into_iter()
        .flat_map(|side| [None, Some(0.0), Some(1.0)].map(|other| (side, other)))
    {
        // The matrix's adjoint, so that its own adjoint has conjugated values.
        let store = |(i, j, z): (usize, usize, T)| {
            let is_named = kind == Kind::Lu || i == j || (i < j) == (side == Side::Upper);
            Some((j, i, wide(z).conj() * if is_named { 1.0 } else { other? }))
        };
        let stored = sparse::<T>(9, &a.triplets().filter_map(store).collect());
        let factor = Factor::new(
            kind,
            &SparseMatrix::from_host(device, stored).adjoint(),
            side,
        );
        assert_solves(&a, &factor.solve(&upload(device, &b)), &b, case);
        factor.assert_first_engine(device, case);
    }
}

#[track_caller]
fn assert_refused<T: Scalar>(
    device: &Device,
    kind: Kind,
    a: &HostSparse<T>,
    side: Side,
    cause: &str,
) {
    let on_device = SparseMatrix::from_host(device, a.clone());
    // The same pattern with good values, which `refactor` then replaces.
    let ones = Vec::from_iter(a.triplets().map(|(i, j, _)| real::<T>(f64::from(i == j))));
    let ones = DeviceMatrix::from_vec(device, a.nnz(), 1, ones);
    let mut again = Factor::new(kind, &on_device.with_sorted_values(ones), side);
    again.refactor(&on_device);
    for factor in [
        Factor::new(kind, &on_device, side),
        Factor::lenient(kind, &on_device, side),
        again,
    ] {
        let x = fetch(&factor.solve(&DeviceMatrix::filled(device, a.nrows(), 1, T::ONE)));
        let error = x.expect_err(&format!("{device}, {kind:?}, {side:?}: {a:?}"));
        assert!(
            error.to_string().contains(cause),
            "{device}, {a:?}: {error}"
        );
        let is_finite = a.values().iter().all(|&z| wide(z).is_finite());
        assert_eq!(
            error.kind(),
            if is_finite {
                ErrorKind::InvalidInput
            } else {
                ErrorKind::NotFinite
            }
        );
    }
}

fn what_is_not_self_adjoint_is_refused<T: Scalar>(device: &Device, kind: Kind, _: &str) {
    if kind == Kind::Lu {
        return;
    }
    let refused = |a: HostSparse<T>, sides: &[Side], cause: &str| {
        (sides.iter()).for_each(|&side| assert_refused(device, kind, &a, side, cause));
    };
    let full = |values: [C64; 4]| sparse(2, &(0..4).map(|k| (k / 2, k % 2, values[k])).collect());
    let reals = |values: [f64; 4]| full(values.map(C64::from));
    refused(
        from_rows(&[&[2.0, 0.0], &[-1.0, 2.0]]),
        &[Side::Upper],
        "`Side::Upper` names an empty",
    );
    refused(
        from_rows(&[&[0.0, 1.0], &[0.0, 0.0]]),
        &[Side::Lower],
        "pass `Side::Upper`",
    );
    refused(
        reals([2.0, -1.0, 0.0, 2.0]),
        &[Side::Lower],
        "`Side::Lower` names an empty",
    );
    // A boundary condition that replaced a row, by 1 or by a penalty, and left its column.
    for diagonal in [1.0, 1e30] {
        let rows: [&[f64]; 3] = [&[diagonal, 0.0, 0.0], &[-1.0, 2.0, -1.0], &[0.0, -1.0, 2.0]];
        refused(from_rows(&rows), &SIDES, "(1, 0) is -1");
    }
    let slightly = 1.0 + epsilon::<T>().sqrt();
    for scale in [1e-15, 1.0, 1e15] {
        refused(
            reals([2.0, slightly * scale, scale, 2.0 * scale * scale]),
            &SIDES,
            "do not agree",
        );
    }
    refused(reals([2.0, f64::NAN, -1.0, 2.0]), &SIDES, "NaN");
    if size_of::<T>() > size_of::<T::Real>() {
        let (two, complex) = (C64::from(2.0), C64::new(2.0, 1.0));
        refused(
            full([complex, -C64::ONE, -C64::ONE, complex]),
            &SIDES,
            "diagonal is not real",
        );
        refused(
            sparse(2, &vec![(0, 0, two), (1, 1, complex)]),
            &SIDES,
            "(1, 1) is 2.0+1.0i",
        );
        refused(full([two, C64::I, C64::I, two]), &SIDES, "do not agree");
    }
}

fn triangles_need_agree_only_to_rounding<T: Scalar>(device: &Device, kind: Kind, case: &str) {
    let (n, mut rng, epsilon) = (40, Rng::with_seed(13), epsilon::<T>());
    let scales = Vec::from_iter((0..n).map(|_| 10_f64.powf(3.0 * rng.f64())));
    let mut triplets = suitable(kind, n, 6);
    let mut noise = || 2.0 * epsilon * C64::new(rng.f64() - 0.5, rng.f64() - 0.5);
    (triplets.iter_mut()).for_each(|entry| entry.2 *= 1.0 + noise());
    // What cancellation leaves where there should be zeros, on one side only.
    triplets.extend((0..n).map(|i| (i, (i + 7) % n, noise())));
    (triplets.iter_mut()).for_each(|(i, j, z)| *z *= scales[*i] * scales[*j]);
    let (a, b) = (sparse::<T>(n, &triplets), random(n, 1, &mut rng));
    for side in SIDES {
        let factor = Factor::new(kind, &SparseMatrix::from_host(device, a.clone()), side);
        assert_solves(&a, &factor.solve(&upload(device, &b)), &b, case);
        factor.assert_first_engine(device, case);
    }
}
