//! Finds the values for a sparse pattern.

use faer::Par;

use super::csr::{Csr, Pattern, by_rows, update};
use super::views::{Element, elements, elements_mut, input, quotient, scale};
use crate::Scalar;
use crate::base::scalar::{long_sum, modulus, narrow, widen};
use crate::ir::sparse::{ISOLATED, SAME_SIGN};
use crate::ir::{Call, Entries, View};

/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch), and `T` is the call's type.
pub(super) unsafe fn run<T: Element>(kind: Entries, call: &Call, par: Par) {
    let ([out, own, third, fourth, fifth], rows) = (call.operands(), call.constants[0].re as usize);
    let (sixth, number) = (
        call.args.get(5).copied().unwrap_or_default(),
        call.constants[1].re,
    );
    // SAFETY: the views are valid for the call, with the shapes that `Entries` states.
    unsafe {
        let pattern = Pattern::of(own, rows);
        let starts = (rows, |i| pattern.offsets[i] as usize);
        match kind {
            Entries::Lookup | Entries::LookupTransposed => {
                let (b, is_straight) = (Csr::<T>::of(third, fourth), kind == Entries::Lookup);
                each(pattern, out, par, |i, j, _| {
                    if is_straight { b.at(i, j) } else { b.at(j, i) }
                });
            }
            Entries::Sample => {
                let dense = input::<T>(third);
                each(pattern, out, par, |i, j, _| {
                    dense.at(i, j % third.cols as usize)
                });
            }
            Entries::Rescale => {
                let [values, left, right, diagonal] =
                    [third, fourth, fifth, sixth].map(|view| elements::<T>(view));
                let times = |factor: Option<&T>, x| match factor {
                    Some(&factor) if factor == T::ZERO => T::ZERO,
                    factor => factor.map_or(x, |&factor| scale(factor, x)),
                };
                each(pattern, out, par, |i, j, k| {
                    let scaled = times(right.get(j), times(left.get(i), values[k]));
                    (diagonal.get(i).filter(|_| i == j)).map_or(scaled, |&added| scaled + added)
                });
            }
            Entries::Multiply => {
                let (a, b) = (Csr::<T>::of(third, fourth), Csr::<T>::of(fifth, sixth));
                each(pattern, out, par, |i, j, _| shared((a, i), (b, j)));
            }
            Entries::Accumulate => {
                let (a, b) = (Csr::<T>::of(third, fourth), Csr::<T>::of(fifth, sixth));
                let row = |places: &mut Vec<u32>, i, sums: &mut [T]| {
                    (pattern.row(i).iter().zip(0..))
                        .for_each(|(&j, place)| places[j as usize] = place);
                    sums.fill(T::ZERO);
                    for (k, x) in a.row(i) {
                        b.row(k)
                            .for_each(|(j, y)| sums[places[j] as usize] += x * y);
                    }
                };
                by_rows(
                    starts,
                    (elements_mut(out), par),
                    || vec![0; number as usize],
                    row,
                );
            }
            Entries::Couplings => {
                let a = Csr::<T>::of(own, third);
                update(elements_mut::<T>(out), par, |i, _| coupling(a, i));
            }
            Entries::Strong => {
                let (a, couplings) = (Csr::<T>::of(own, third), elements::<T>(fourth));
                let row =
                    |(): &mut (), i, flags: &mut [u32]| strong(a, couplings, number, i, flags);
                by_rows(starts, (elements_mut(out), par), || (), row);
            }
            Entries::Smoother => {
                let (b, couplings) = (Csr::<T>::of(third, fourth), elements::<T>(fifth));
                let row = |(): &mut (), i, out: &mut [T]| {
                    smoother(b, couplings, number, (i, pattern.row(i)), out)
                };
                by_rows(starts, (elements_mut(out), par), || (), row);
            }
        }
    }
}

/// Writes `value(row, column, entry)` for each entry.
///
/// # Safety
///
/// `out` is a column of `T` for the pattern, which nothing else touches.
unsafe fn each<T: Scalar>(
    pattern: Pattern<'_>,
    out: View,
    par: Par,
    value: impl Fn(usize, usize, usize) -> T + Sync,
) {
    let row = |(): &mut (), i, out: &mut [T]| {
        for (out, k) in out.iter_mut().zip(pattern.range(i)) {
            *out = value(i, pattern.columns[k] as usize, k);
        }
    };
    let starts = (pattern.offsets.len() - 1, |i| pattern.offsets[i] as usize);
    // SAFETY: the caller's promise.
    by_rows(starts, (unsafe { elements_mut(out) }, par), || (), row);
}

/// The sum of the products of the entries that two rows have in the same columns.
fn shared<'a, T: Scalar>(mut few: (Csr<'a, T>, usize), mut many: (Csr<'a, T>, usize)) -> T {
    if few.0.pattern.range(few.1).len() > many.0.pattern.range(many.1).len() {
        (few, many) = (many, few);
    }
    let partner = |k: usize| many.0.pattern.find(many.1, k).map(|at| many.0.values[at]);
    let add = |sum, (k, x)| partner(k).map_or(sum, |y| sum + x * y);
    long_sum(few.0.pattern.range(few.1), |piece| {
        few.0.entries(piece).fold(T::ZERO, add)
    })
}

fn coupling<T: Scalar>(a: Csr<'_, T>, i: usize) -> T {
    let beside: f64 = a
        .row(i)
        .filter(|&(j, _)| j != i)
        .map(|(_, x)| modulus(x))
        .sum();
    let ratio = if beside == 0.0 {
        0.0
    } else {
        beside / modulus(a.at(i, i))
    };
    T::from_re_im(ratio.min(T::DTYPE.greatest()), 0.0)
}

fn is_coupled<T: Scalar>(coupling: T) -> bool {
    coupling.re_im().0 > ISOLATED
}

fn strong<T: Scalar>(a: Csr<'_, T>, couplings: &[T], threshold: f64, i: usize, flags: &mut [u32]) {
    let is_positive = a.at(i, i).re_im().0 > 0.0;
    let weight =
        |(j, x): (usize, T)| match j != i && is_coupled(couplings[i]) && is_coupled(couplings[j]) {
            true if (x.re_im().0 > 0.0) == is_positive => SAME_SIGN * modulus(x),
            true => modulus(x),
            false => 0.0,
        };
    let least = threshold * a.row(i).map(weight).fold(0.0, f64::max);
    for (flag, entry) in flags.iter_mut().zip(a.row(i)) {
        *flag = (entry.0 == i || weight(entry) > 0.0 && weight(entry) >= least).into();
    }
}

fn smoother<T: Scalar>(
    b: Csr<'_, T>,
    couplings: &[T],
    omega: f64,
    (i, kept): (usize, &[u32]),
    out: &mut [T],
) {
    let diagonal = Some(b.at(i, i)).filter(|&diagonal| diagonal != T::ZERO);
    let factor = narrow::<T>(quotient((-omega).into(), widen(diagonal.unwrap_or(T::ONE))));
    let (mut next, mut lumped) = (0, T::ZERO);
    for (j, x) in b.row(i) {
        if kept.get(next) == Some(&(j as u32)) {
            out[next] = factor * x;
            next += 1;
        } else if is_coupled(couplings[j]) {
            lumped += x;
        }
    }
    if let Ok(at) = kept.binary_search(&(i as u32)) {
        out[at] += T::ONE + factor * lumped;
    }
}
