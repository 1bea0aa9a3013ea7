//! Blocks, Dirichlet conditions, and solves with a transpose.

use fastrand::Rng;
use linflow::{
    Batch, Complex, DeviceMatrix, Dirichlet, ErrorKind, HostSparse, Result, Scalar, Side,
    SparseLdlt, SparseLu,
};

use super::problems::*;
use crate::common::*;

for_every_scalar!(
    blocks_add_up,
    fixed_unknowns_take_their_values,
    factors_solve_with_the_transpose
);

async fn blocks_add_up<T: Scalar>() -> Result<()> {
    let (mut rng, count) = (Rng::with_seed(1), 30);
    let rows = Vec::from_iter((0..2 * count).map(|_| rng.usize(..7)));
    let cols = Vec::from_iter((0..3 * count).map(|_| rng.usize(..9)));
    let (values, mut expected) = (
        random::<T>(6, count, &mut rng),
        from_fn(7, 9, |_, _| T::ZERO),
    );
    for (k, at) in (0..count).flat_map(|k| (0..6).map(move |at| (k, at))) {
        expected[(rows[2 * k + at % 2], cols[3 * k + at / 2])] += values[(at, k)];
    }
    for device in devices() {
        let pattern = sparse(
            device,
            &HostSparse::<T>::from_blocks(7, 9, (2, 3), &rows, &cols)?,
        );
        let flipped = Batch::from_fn(device, count, 3, 2, |k, j, i| values[(i + 2 * j, k)]);
        assert_close(
            &dense(&pattern.with_blocks(flipped.transpose())).await?,
            &expected,
            "blocks",
        );
        let few = pattern.with_blocks(Batch::zeros(device, count - 1, 2, 3));
        assert_eq!(failure(dense(&few).await), Some(ErrorKind::Shape));
    }
    for (shape, kind) in [
        ((2, 2), ErrorKind::Shape),
        ((0, 3), ErrorKind::Shape),
        ((2, 3), ErrorKind::InvalidInput),
    ] {
        assert_eq!(
            failure(HostSparse::<T>::from_blocks(7, 3, shape, &rows, &cols)),
            Some(kind)
        );
    }
    Ok(())
}

async fn fixed_unknowns_take_their_values<T: Scalar>() -> Result<()> {
    let (mut rng, fixed) = (Rng::with_seed(2), [7, 0, 19, 7]);
    // Unknown 19 has nothing on the diagonal.
    let triplets = diffusion(&[4, 5], false, |_, _| 3.0)
        .into_iter()
        .filter(|&(i, j, _)| (i, j) != (19, 19));
    let (a, b, values) = (
        matrix::<T>(&triplets.collect(), true),
        random::<T>(20, 2, &mut rng),
        random::<T>(4, 2, &mut rng),
    );
    for device in devices() {
        let (a, dirichlet) = (sparse(device, &a), Dirichlet::new(device, 20, &fixed)?);
        let (held, rhs) = (
            dirichlet.matrix(&a).await?,
            dirichlet.rhs(&a, upload(device, &b), upload(device, &values)),
        );
        let (whole, shown) = (dense(&a).await?, dense(&held).await?);
        assert_close(&shown, &adjoint(&shown), "the matrix stays self-adjoint");
        let x = SparseLdlt::compute(held, Side::Lower)
            .solve(rhs)
            .to_host()
            .await?;
        let found = product(&whole, &x);
        let place = |i: usize| fixed.iter().rposition(|&k| k == i);
        let met = from_fn(20, 2, |i, j| {
            if place(i).is_some() {
                x[(i, j)]
            } else {
                found[(i, j)]
            }
        });
        assert_close(
            &met,
            &from_fn(20, 2, |i, j| place(i).map_or(b[(i, j)], |k| values[(k, j)])),
            "the conditions",
        );

        let free = Vec::from_iter((0..20).filter(|&i| place(i).is_none()));
        assert_eq!(
            dense(&dirichlet.reduce(&a).await?).await?,
            from_fn(17, 17, |i, j| whole[(free[i], free[j])])
        );
        let again = dirichlet
            .expand(dirichlet.restrict(upload(device, &b)))
            .to_host()
            .await?;
        assert_eq!(
            again,
            from_fn(20, 2, |i, j| if place(i).is_some() {
                T::ZERO
            } else {
                b[(i, j)]
            })
        );
        assert_eq!(
            failure(Dirichlet::<T>::new(device, 19, &fixed)),
            Some(ErrorKind::InvalidInput)
        );
        assert_eq!(
            failure(Dirichlet::new(device, 21, &[])?.matrix(&a).await),
            Some(ErrorKind::Shape)
        );
        assert_eq!(
            failure(dirichlet.rhs(&a, ones(device, 20), ones(device, 3)).await),
            Some(ErrorKind::Shape)
        );
        let (cleared, b, values) = (
            dirichlet.matrix(&a).await?,
            ones(device, 20),
            ones(device, fixed.len()),
        );
        for derived in [
            cleared.clone(),
            cleared.adjoint(),
            (&cleared * real::<T>(2.0)).into(),
            (-&cleared).await?,
            (&a + &cleared).await?,
            (&cleared * &a).await?,
            Dirichlet::new(device, 20, &[1])?.matrix(&cleared).await?,
        ] {
            assert_eq!(
                failure(dirichlet.rhs(derived, &b, &values).await),
                Some(ErrorKind::InvalidInput)
            );
        }
        // Other conditions may be added to those.
        Dirichlet::new(device, 20, &[1])?
            .rhs(&cleared, &b, ones(device, 1))
            .await?;
    }
    Ok(())
}

async fn factors_solve_with_the_transpose<T: Scalar>() -> Result<()> {
    let uneven = convection(7, 2.0)
        .into_iter()
        .map(|(i, j, x)| (i, j, x * 4_f64.powi(i as i32 % 3 - j as i32 % 2)));
    let (general, definite) = (
        matrix::<T>(&uneven.collect(), true),
        matrix::<T>(&laplacian(&[7, 7]), true),
    );
    let b = random::<T>(49, 3, &mut Rng::with_seed(3));
    for device in devices() {
        let [general, definite] = [&general, &definite].map(|a| sparse(device, a));
        let (mut lu, ldlt, on_device) = (
            SparseLu::compute(-&general),
            SparseLdlt::compute(&definite, Side::Lower),
            upload(device, &b),
        );
        lu.solve_adjoint(&on_device).await?;
        lu.refactor(&general);
        for (a, x) in [
            (general.adjoint(), lu.solve_adjoint(&on_device)),
            (general.transpose(), lu.solve_transpose(&on_device)),
            (definite.adjoint(), ldlt.solve_adjoint(&on_device)),
            (definite.transpose(), ldlt.solve_transpose(&on_device)),
        ] {
            assert_solves(&dense(&a).await?, &x.to_host().await?, &b, "a transpose");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_volume_has_the_transform_of_plain_sums() -> Result<()> {
    let (sides, value) = ([4, 3, 5], |k: usize, i: usize, j: usize| {
        ((7 * k + 3 * i * j + i) % 11) as f64
    });
    let term = |[p, q, r]: [usize; 3]| {
        let places = (0..60).map(|at| [at % 4, at / 4 % 3, at / 12]);
        let turns = |place: [usize; 3]| {
            (0..3)
                .map(|a| (place[a] * [p, q, r][a]) as f64 / f64::from(sides[a]))
                .sum::<f64>()
        };
        places
            .map(|[i, j, k]| {
                C64::from_polar(value(k, i, j), -std::f64::consts::TAU * turns([i, j, k]))
            })
            .sum::<C64>()
    };
    for device in devices() {
        let volume = Batch::from_fn(device, 5, 4, 3, value);
        let (whole, half) = (volume.cast::<Complex<f64>>().fft3(), volume.rfft3());
        for (spectrum, rows) in [(whole.to_host().await?, 4), (half.to_host().await?, 3)] {
            let expected = Vec::from_iter(
                (0..15 * rows).map(|at| term([at % rows, at / rows % 3, at / rows / 3])),
            );
            assert_within(spectrum.as_slice(), &expected, 1e-11, "a spectrum");
        }
        for back in [whole.ifft3().cast::<f64>(), half.irfft3(4)] {
            let error = DeviceMatrix::from_slice(
                device,
                60,
                1,
                (back - &volume).to_host().await?.as_slice(),
            );
            assert!(error.norm().await? < 1e-12);
        }
    }
    Ok(())
}
