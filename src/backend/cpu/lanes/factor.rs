//! Cholesky, LU and triangular solves on all lanes. None of these steps works in place.
//!
//! A lane is done again by the ordinary routine if a pivot is a [suspect](crate::ir::noise), or is so extreme
//! that its inverse may be out of range, or if U's inverse may have grown.

use smallvec::SmallVec;

use super::matrix::{Matrix, Operands};
use super::vector::{Number, Real};
use crate::Scalar;
use crate::ir::Solve;
use crate::ir::noise::{growth, least_determinant, probe, screen};

/// Counts, in each lane, the tests that have failed there.
struct Doubts<R>(R);

impl<R: Real> Doubts<R> {
    #[inline(always)]
    fn unless_above(&mut self, x: R, bound: R) {
        self.0 = x.if_above(bound, self.0, x.splat(1.0));
    }

    /// Gives the inverse of a pivot, which must be moderate.
    #[inline(always)]
    fn invert<N: Number<Real = R>>(&mut self, pivot: N) -> N {
        let (size, bound) = (
            pivot.magnitude(),
            if size_of::<R::Lane>() == 4 {
                1e12
            } else {
                1e100
            },
        );
        self.unless_above(size, size.splat(1.0 / bound));
        self.unless_above(size.splat(bound), size);
        pivot.inverse()
    }
}

#[inline(always)]
pub(super) fn llt<N: Number>(step: &Operands<'_, N>, upper: bool) -> u32 {
    let (l, a) = (step.matrix(0), step.matrix(1));
    let (a, screen) = (
        if upper { a.adjoint() } else { a },
        step.zero.splat(screen(step.call.dtype)),
    );
    let (mut doubts, mut determinant) = (Doubts(step.zero), step.zero.splat(1.0));
    let is_strict = !step.call.is_lenient();
    for j in 0..l.cols {
        let element = a.get(j, j);
        let mut pivot = element.re();
        for k in 0..j {
            pivot = pivot - l.get(j, k).square();
        }
        doubts.unless_above(pivot, screen * element.re());
        if is_strict {
            determinant = determinant * (pivot / element.re());
        }
        if N::IS_COMPLEX {
            doubts.unless_above(element.re() * screen * screen, element.im().abs());
        }
        let root = pivot.sqrt();
        let inverse = root.splat(1.0) / root;
        l.set(j, j, N::real(root));
        for i in j + 1..l.rows {
            let mut rest = a.get(i, j);
            for k in 0..j {
                rest = rest.sub_product(l.get(i, k), l.get(j, k).conj());
            }
            l.set(i, j, rest.scale(inverse));
        }
    }
    let (least, mut small) = (least_determinant(step.call.dtype), Doubts(step.zero));
    small.unless_above(determinant, step.zero.splat(least));
    match small.0.bits() {
        0 => doubts.0.bits(),
        lanes => doubts.0.bits() | (lanes & grown_lanes(step)),
    }
}

/// The lanes in which the inverse of a Cholesky factor may have grown.
#[inline(always)]
fn grown_lanes<N: Number>(step: &Operands<'_, N>) -> u32 {
    let (l, zero) = (step.matrix(0), step.zero);
    let (limit, mut doubts) = (
        zero.splat(growth(step.call.dtype, true) / 2.0),
        Doubts(zero),
    );
    let mut w = SmallVec::<[N; 16]>::with_capacity(l.rows);
    for i in 0..l.rows {
        let mut rest = N::real(zero);
        for (k, &weight) in w.iter().enumerate() {
            rest = rest.sub_product(weight, l.get(i, k));
        }
        let inverse = N::real(zero.splat(1.0) / l.get(i, i).re());
        w.push(N::real(zero.splat(probe(i))).add_product(rest, inverse));
        doubts.unless_above(limit, w[i].magnitude());
    }
    doubts.0.bits()
}

#[inline(always)]
pub(super) fn lu<N: Number>(step: &Operands<'_, N>) -> u32 {
    let (lu, a, zero) = (step.matrix(0), step.matrix(1), step.zero);
    let (n, screen, mut doubts) = (lu.rows, zero.splat(screen(step.call.dtype)), Doubts(zero));
    lu.fill(
        #[inline(always)]
        |i, j| a.get(i, j),
    );
    for lane in 0..N::Real::LANES {
        (0..=n).for_each(|i| step.set_integer(2, i, lane, i % n));
    }
    let (mut w, limit) = (
        SmallVec::<[N; 16]>::with_capacity(n),
        zero.splat(growth(step.call.dtype, false) / 2.0),
    );
    for k in 0..n {
        let (mut largest, mut below) = (lu.get(k, k).magnitude(), zero);
        for i in k + 1..n {
            let size = lu.get(i, k).magnitude();
            below = size.if_above(largest, zero.splat((i - k) as f64), below);
            largest = size.if_above(largest, size, largest);
        }
        for (lane, below) in below.lanes().iter().enumerate() {
            let i = k + below.re_im().0 as usize;
            if i != k {
                lu.swap_rows(k, i, lane);
                let [own, other, parity] = [k, i, n].map(|index| step.get_integer(2, index, lane));
                for (index, value) in [(k, other), (i, own), (n, parity ^ 1)] {
                    step.set_integer(2, index, lane, value);
                }
            }
        }
        let mut rest = N::real(zero);
        for (i, &weight) in w.iter().enumerate() {
            doubts.unless_above(largest, screen * lu.get(i, k).magnitude());
            rest = rest.sub_product(weight, lu.get(i, k));
        }
        doubts.unless_above(limit * largest, rest.magnitude());
        let inverse = doubts.invert(lu.get(k, k));
        w.push(N::real(zero.splat(probe(k))).add_product(rest, inverse));
        for i in k + 1..n {
            let l = lu.get(i, k) * inverse;
            lu.set(i, k, l);
            for j in k + 1..n {
                lu.set(i, j, lu.get(i, j).sub_product(l, lu.get(k, j)));
            }
        }
    }
    doubts.0.bits()
}

/// Puts in `x` the solution for the lower triangle of `a` and the right-hand sides `b`, which may be `x`.
#[inline(always)]
fn substitute<N: Number>(
    x: Matrix<'_, N>,
    b: Matrix<'_, N>,
    a: Matrix<'_, N>,
    unit: bool,
    doubts: &mut Doubts<N::Real>,
) {
    for i in 0..x.rows {
        let inverse = if unit {
            None
        } else {
            Some(doubts.invert(a.get(i, i)))
        };
        let mut j = 0;
        while j + 4 <= x.cols {
            substitute_row::<N, 4>([x.tail(0, j), b.tail(0, j), a], i, inverse);
            j += 4;
        }
        for j in j..x.cols {
            substitute_row::<N, 1>([x.tail(0, j), b.tail(0, j), a], i, inverse);
        }
    }
}

/// Finds row `i` of the first so many columns of `x`. Several columns hide the latency of each other's sums.
#[inline(always)]
fn substitute_row<N: Number, const COLS: usize>(
    [x, b, a]: [Matrix<'_, N>; 3],
    i: usize,
    inverse: Option<N>,
) {
    let mut rests = [b.get(i, 0); COLS];
    for (j, rest) in rests.iter_mut().enumerate() {
        *rest = b.get(i, j);
    }
    for k in 0..i {
        let element = a.get(i, k);
        for (j, rest) in rests.iter_mut().enumerate() {
            *rest = rest.sub_product(element, x.get(k, j));
        }
    }
    for (j, &rest) in rests.iter().enumerate() {
        x.set(
            i,
            j,
            if let Some(inverse) = inverse {
                rest * inverse
            } else {
                rest
            },
        );
    }
}

#[inline(always)]
pub(super) fn solve<N: Number>(step: &Operands<'_, N>, kind: Solve) -> u32 {
    let (x, mut b, factor) = (step.matrix(0), step.matrix(1), step.matrix(2));
    let upper = match kind {
        Solve::Llt => factor.adjoint(),
        Solve::Lu if !step.call.args[1].conjugated => {
            for lane in 0..N::Real::LANES {
                // The factors of a failed matrix may be anything.
                let row = |i| step.get_integer(3, i, lane).min(x.rows - 1);
                (0..x.rows).for_each(|i| x.copy_row(i, &b, row(i), lane));
            }
            b = x;
            factor
        }
        Solve::Lu | Solve::LuTranspose | Solve::LuAdjoint => return !0,
    };
    let mut doubts = Doubts(step.zero);
    substitute(x, b, factor, kind == Solve::Lu, &mut doubts);
    substitute(
        x.upside_down(),
        x.upside_down(),
        upper.reversed(),
        false,
        &mut doubts,
    );
    doubts.0.bits()
}

#[inline(always)]
pub(super) fn triangular<N: Number>(step: &Operands<'_, N>, upper: bool, unit: bool) -> u32 {
    let (mut x, mut b, mut a, mut doubts) = (
        step.matrix(0),
        step.matrix(1),
        step.matrix(2),
        Doubts(step.zero),
    );
    if upper {
        (x, b, a) = (x.upside_down(), b.upside_down(), a.reversed());
    }
    substitute(x, b, a, unit, &mut doubts);
    doubts.0.bits()
}
