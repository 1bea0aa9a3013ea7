//! Cholesky and LU alike: views as operands, and systems by the thousand.

use fastrand::Rng;
use futures::future::join_all;
use linflow::{Batch, BatchLlt, BatchLu, ErrorKind, HostMatrix, Llt, Lu, Result, Scalar, Side};

use crate::common::*;

for_every_scalar!(
    operands_may_be_views,
    a_large_batch_of_blocks_is_solved_and_its_items_fail_alone,
    one_system_takes_many_columns,
    solves_that_follow_their_factorizations_in_any_order_are_right,
);

async fn operands_may_be_views<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(1);
    for device in devices() {
        let large = [(130, 6), (600, 1), (LARGE, 2)]
            .into_iter()
            .filter(|_| device.is_gpu());
        for (n, width) in [(3, 1), (6, 12), (16, 17), (17, 1), (33, 6)]
            .into_iter()
            .chain(large)
        {
            let (a, b) = (
                positive_definite::<T>(n, &mut rng),
                random(n, width, &mut rng),
            );
            let general = random::<T>(n, n, &mut rng);
            let transpose = from_fn(n, n, |i, j| general[(j, i)]);
            for layout in 0..LAYOUTS {
                let side = [Side::Lower, Side::Upper][layout / 2 % 2];
                let on_b = laid_out(device, &b, layout + 2);
                let x = Llt::compute(laid_out(device, &a, layout), side)
                    .solve(&on_b)
                    .to_host();
                let lu = Lu::compute(laid_out(device, &general, layout));
                let (y, z) = (
                    lu.solve(&on_b).to_host(),
                    lu.solve_transpose(&on_b).to_host(),
                );
                let w = lu.solve_adjoint(&on_b).to_host();
                let case = format!("{device}, layout {layout}");
                assert_solves(&a, &x.await?, &b, &case);
                assert_solves(&general, &y.await?, &b, &case);
                assert_solves(&transpose, &z.await?, &b, &case);
                assert_solves(&adjoint(&general), &w.await?, &b, &case);
            }
        }
    }
    Ok(())
}

/// `a` with zeros in one row and column.
fn without<T: Scalar>(a: &HostMatrix<T>, pivot: usize) -> HostMatrix<T> {
    from_fn(a.nrows(), a.ncols(), |i, j| {
        if i == pivot || j == pivot {
            T::ZERO
        } else {
            a[(i, j)]
        }
    })
}

async fn a_large_batch_of_blocks_is_solved_and_its_items_fail_alone<T: Scalar>() -> Result<()> {
    // Enough for the narrowest kernels, and a last block that is not full.
    const BULK: usize = 1027;
    // Enough for the kernels that share a multiprocessor.
    const CROWD: usize = 200;
    // Enough for our kernels of large orders, which leave fewer items to the vendor's routines.
    const FEW: usize = 28;
    // The items repeat, and the last of each period fails.
    const PERIOD: usize = 7;
    let mut rng = Rng::with_seed(2);
    for device in devices() {
        let shapes = [
            (2, 3, BULK),
            (3, 1, BULK),
            (6, 12, BULK),
            (1, 1, BULK),
            (4, 17, BULK),
            (5, 1, BULK),
            (8, 2, BULK),
            (12, 1, BULK),
            (17, 2, BULK),
            (19, 1, BULK),
            (32, 1, BULK),
            (32, 1, CROWD),
            (33, 1, BULK),
            (48, 1, CROWD),
            (49, 1, CROWD),
            (64, 1, CROWD),
            (65, 1, CROWD),
            (96, 1, CROWD),
            (128, 2, CROWD),
            (145, 1, CROWD),
            (145, 1, FEW),
            (256, 1, FEW),
            (259, 5, FEW),
            (512, 1, FEW),
            (535, 1, FEW),
            (641, 1, FEW),
            (768, 1, FEW),
            (640, 1, CROWD / 4),
            // The vendor's routines, fanned out and batched.
            (700, 2, PERIOD),
            (769, 1, 49),
        ];
        // The CPU has one method for all of these.
        for &(n, width, count) in &shapes[..if device.is_gpu() { shapes.len() } else { 3 }] {
            let pivot = n / 2;
            let mut a: Vec<_> = (0..PERIOD)
                .map(|_| positive_definite::<T>(n, &mut rng))
                .collect();
            a[PERIOD - 1] = without(&a[0], pivot);
            let mut general: Vec<_> = (0..PERIOD).map(|_| random::<T>(n, n, &mut rng)).collect();
            general[PERIOD - 1] = a[PERIOD - 1].clone();
            let b: Vec<_> = (0..PERIOD)
                .map(|_| random::<T>(n, width, &mut rng))
                .collect();
            let blocks = |items: &[HostMatrix<T>]| {
                let element = |k: usize, i, j| {
                    if i == 0 {
                        nan()
                    } else {
                        items[k % PERIOD][(i - 1, j)]
                    }
                };
                Batch::from_fn(device, count, n + 1, n, element).block(1, 0, n, n)
            };
            let (on_a, on_general) = (blocks(&a), blocks(&general));
            let adjoints = Batch::from_fn(device, count, width, n, |k, i, j| {
                conj(b[k % PERIOD][(j, i)])
            });
            let on_b = adjoints.await?.adjoint();

            // Each is solved straight after the factorization, and again once that has finished.
            let llt = BatchLlt::compute(&on_a, Side::Lower);
            let by_llt = [
                llt.solve(&on_b).to_host().await?,
                llt.solve(&on_b).to_host().await?,
            ];
            let lu = BatchLu::compute(&on_general);
            let by_lu = [
                lu.solve(&on_b).to_host().await?,
                lu.solve(&on_b).to_host().await?,
            ];
            for (answers, a, kind) in [
                (by_llt, &a, ErrorKind::NotPositiveDefinite { pivot }),
                (by_lu, &general, ErrorKind::Singular { pivot }),
            ] {
                for x in &answers {
                    let case = format!("{device}, n = {n}, {kind:?}");
                    for k in 0..PERIOD - 1 {
                        assert_solves(&a[k], &item(x, k)?, &b[k], &case);
                    }
                    for k in 0..count {
                        match k % PERIOD {
                            last if last == PERIOD - 1 => {
                                assert_eq!(failure(x.get(k)), Some(kind), "{case}")
                            }
                            first => assert_eq!(x.get(k)?, x.get(first)?, "{case}, item {k}"),
                        }
                    }
                }
            }
        }
    }
    Ok(())
}

async fn one_system_takes_many_columns<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(3);
    for (n, width) in [(2, 1023), (2, 1024), (6, 3000), (32, 1024), (33, 1024)] {
        let (a, b) = (
            positive_definite::<T>(n, &mut rng),
            random(n, width, &mut rng),
        );
        for device in devices() {
            let (on_a, on_b) = (upload(device, &a), upload(device, &b));
            let (llt, lu) = (Llt::compute(&on_a, Side::Lower), Lu::compute(&on_a));
            for x in [llt.solve(&on_b), lu.solve(&on_b), lu.solve_adjoint(&on_b)] {
                assert_solves(&a, &x.to_host().await?, &b, &device.to_string());
            }
        }
    }
    Ok(())
}

async fn solves_that_follow_their_factorizations_in_any_order_are_right<T: Scalar>() -> Result<()> {
    let mut rng = Rng::with_seed(4);
    for (smallest, widest) in [(1, 16), (17, 1)] {
        let system = |k: usize| {
            let (n, pivot) = (smallest + k % 16, k % 16 / 2);
            let a = positive_definite::<T>(n, &mut rng);
            let fails = (k % 5 == 4).then_some(pivot);
            (
                fails.map_or(a.clone(), |pivot| without(&a, pivot)),
                random::<T>(n, 1 + k % widest, &mut rng),
                fails,
            )
        };
        let systems: Vec<_> = (0..21).map(system).collect();
        for device in devices() {
            let inputs: Vec<_> = systems
                .iter()
                .map(|(a, b, _)| (upload(device, a), upload(device, b)))
                .collect();
            // The first round also loads the kernels.
            for (pivoted, shift) in [
                (false, 0),
                (true, 0),
                (false, 0),
                (true, 0),
                (false, 16),
                (true, 16),
            ] {
                let order = || (0..systems.len()).map(|k| (k + shift) % systems.len());
                let downloads: Vec<_> = if pivoted {
                    let factors: Vec<_> = inputs.iter().map(|(a, _)| Lu::compute(a)).collect();
                    order()
                        .map(|k| factors[k].solve(&inputs[k].1).to_host())
                        .collect()
                } else {
                    let factors: Vec<_> = inputs
                        .iter()
                        .map(|(a, _)| Llt::compute(a, Side::Upper))
                        .collect();
                    order()
                        .map(|k| factors[k].solve(&inputs[k].1).to_host())
                        .collect()
                };
                for (k, x) in order().zip(join_all(downloads).await) {
                    let ((a, b, fails), case) = (&systems[k], format!("{device}, system {k}"));
                    match (*fails, pivoted) {
                        (None, _) => assert_solves(a, &x?, b, &case),
                        (Some(pivot), true) => {
                            assert_eq!(failure(x), Some(ErrorKind::Singular { pivot }), "{case}")
                        }
                        (Some(pivot), false) => assert_eq!(
                            failure(x),
                            Some(ErrorKind::NotPositiveDefinite { pivot }),
                            "{case}"
                        ),
                    }
                }
            }
        }
    }
    Ok(())
}
