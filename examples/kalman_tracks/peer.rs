//! The same updates with nalgebra, for comparison: plain loops over the tracks, with no tasks and no deadlines.

use std::hint::black_box;
use std::thread;
use std::time::Instant;

use nalgebra_0_35::allocator::Allocator;
use nalgebra_0_35::{Const, DefaultAllocator, Dim, Dyn, OMatrix, U1};

use super::plain::{Matrix, PlainModel};
use super::scenario::Script;

/// The updates a second on so many threads. The sizes are static for 12 states, which is nalgebra's best case.
pub fn updates_per_second(model: &PlainModel, scripts: &[&Script], threads: usize) -> f64 {
    let follow = |script: &&Script| match (model.f.len(), model.h.len()) {
        (12, 6) => follow(model, script, Const::<12>, Const::<6>),
        (states, measurements) => follow(model, script, Dyn(states), Dyn(measurements)),
    };
    let start = Instant::now();
    let applied: usize = thread::scope(|scope| {
        let shares = scripts.chunks(scripts.len().div_ceil(threads));
        let threads = Vec::from_iter(
            shares.map(|share| scope.spawn(|| share.iter().map(follow).sum::<usize>())),
        );
        threads.into_iter().flat_map(|thread| thread.join()).sum()
    });
    applied as f64 / start.elapsed().as_secs_f64()
}

/// Follows one track, and gives the number of updates that were applied.
fn follow<N: Dim, M: Dim>(model: &PlainModel, script: &Script, n: N, m: M) -> usize
where
    DefaultAllocator: Allocator<N, N>
        + Allocator<M, M>
        + Allocator<M, N>
        + Allocator<N, M>
        + Allocator<N>
        + Allocator<M>,
{
    let (f, q, h, r) = (
        convert(&model.f, n, n),
        convert(&model.q, n, n),
        convert(&model.h, m, n),
        convert(&model.r, m, m),
    );
    let (mut x, mut p, mut applied) = (
        OMatrix::zeros_generic(n, U1),
        OMatrix::identity_generic(n, n),
        0,
    );
    for reading in &script.readings[..script.leaves_at.unwrap_or(script.readings.len())] {
        (x, p) = (&f * x, &f * p * f.transpose() + &q);
        let hp = &h * &p;
        let s = &hp * h.transpose() + &r * reading.variance;
        if let Some(factor) = s.cholesky().filter(|_| reading.is_finite()) {
            let (gain, z) = (
                factor.solve(&hp).transpose(),
                OMatrix::from_column_slice_generic(m, U1, &reading.values),
            );
            x += &gain * (z - &h * &x);
            p -= gain * hp;
            applied += 1;
        }
    }
    black_box((x, p));
    applied
}

fn convert<R: Dim, C: Dim>(matrix: &Matrix, rows: R, cols: C) -> OMatrix<f64, R, C>
where
    DefaultAllocator: Allocator<R, C>,
{
    OMatrix::from_fn_generic(rows, cols, |i, j| matrix[i][j])
}
