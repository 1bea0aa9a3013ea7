//! Sparse substitution and incomplete elimination, on one thread and in the rows' own order.

use crate::Scalar;
use crate::backend::cpu::csr::{Csr, Pattern};
use crate::backend::cpu::views::quotient;
use crate::base::scalar::{modulus, narrow, widen};
use crate::ir::script::LOST_PIVOT;

pub(super) fn substitute<T: Scalar>(
    a: Csr<'_, T>,
    is_upper: bool,
    inverses: Option<&[T]>,
    x: &mut [T],
) {
    let n = x.len();
    for i in (0..n).map(|k| if is_upper { n - 1 - k } else { k }) {
        let take = |rest: T, (j, value): (usize, T)| rest - value * x[j];
        let rest = match is_upper {
            true => a.row(i).rev().take_while(|&(j, _)| j > i).fold(x[i], take),
            false => a.row(i).take_while(|&(j, _)| j < i).fold(x[i], take),
        };
        x[i] = inverses.map_or(rest, |inverses| rest * inverses[i]);
    }
}

pub(super) fn eliminate<T: Scalar>(
    pattern: Pattern<'_>,
    values: &mut [T],
    is_definite: bool,
    inverses: &mut [T],
) {
    let diagonal = |i: usize| pattern.find(i, i).expect("the pattern has the diagonal");
    for i in 0..inverses.len() {
        let (row, own) = (pattern.range(i), diagonal(i));
        let (given, is_empty) = (
            values[own],
            values[row.clone()].iter().all(|&x| x == T::ZERO),
        );
        for entry in row.start..own {
            let k = pattern.columns[entry] as usize;
            let factor = values[entry] * inverses[k];
            values[entry] = factor;
            // The shorter of the two rows is walked, and the other is searched.
            let (rest, above) = (entry + 1..row.end, diagonal(k) + 1..pattern.range(k).end);
            let walks_own = rest.len() < above.len();
            let (walked, searched) = if walks_own {
                (rest, above)
            } else {
                (above, rest)
            };
            for at in walked {
                if let Ok(within) =
                    pattern.columns[searched.clone()].binary_search(&pattern.columns[at])
                {
                    let found = searched.start + within;
                    let (to, from) = if walks_own { (at, found) } else { (found, at) };
                    let taken = factor * values[from];
                    values[to] -= taken;
                }
            }
        }
        let pivot = match values[own] {
            _ if is_empty => T::ONE,
            pivot if modulus(pivot) <= LOST_PIVOT * T::DTYPE.epsilon() * modulus(given) => given,
            pivot => pivot,
        };
        let has_sign =
            is_empty || pivot.re_im().0 * given.re_im().0.signum() > 0.0 && given != T::ZERO;
        inverses[i] = match pivot == T::ZERO || is_definite && !has_sign {
            true => T::ZERO,
            false => narrow(quotient(1.0.into(), widen(pivot))),
        };
    }
}
