//! An LU by single rows, for a matrix with a border: columns that are far longer than the rest.
//!
//! A pivot in a long column fills all of its rows, so faer, which plans for any pivots, makes them
//! dense. Here those columns are pivots only when nothing else will do, and the factors take memory
//! as they grow. It can also go on past a pivot of zero, which faer cannot.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::errors::{charge, singular};
use super::whole::Whole;
use crate::backend::interface::{Budget, Charge};
use crate::base::host_matrix::reserve;
use crate::base::host_memory;
use crate::base::host_sparse::filled;
use crate::{Result, Scalar};

/// A column is long with more entries than this, and than so many times the mean.
const SHORT: usize = 32;
const TIMES_THE_MEAN: usize = 10;

/// A long column's entry is the pivot if it is so many times its length larger than the others.
/// Elimination may add up all of its entries, which is no reason to choose it.
const RELUCTANCE: f64 = 16.0;

const NONE: u32 = u32::MAX;

pub(super) struct Border {
    /// The length of each column that is long, and zero for the rest.
    lengths: Vec<u32>,
}

impl Border {
    pub fn of(whole: &Whole) -> Result<Self> {
        let (columns, mut lengths) = (whole.columns(), filled(whole.order, 0_u32)?);
        columns.iter().for_each(|&j| lengths[j as usize] += 1);
        let most = SHORT.max(TIMES_THE_MEAN * columns.len().div_ceil(whole.order));
        let short = lengths.iter_mut().filter(|len| **len as usize <= most);
        short.for_each(|len| *len = 0);
        Ok(Self { lengths })
    }

    pub fn width(&self) -> usize {
        self.lengths.iter().filter(|&&len| len != 0).count()
    }

    pub fn has(&self, column: usize) -> bool {
        self.lengths[column] != 0
    }

    /// How good a pivot `value` would be in this column.
    fn merit<T: Scalar>(&self, column: usize, value: T) -> f64 {
        let (re, im) = value.re_im();
        (re.abs() + im.abs()) / (RELUCTANCE * f64::from(self.lengths[column])).max(1.0)
    }
}

/// The rows of a factor, without its diagonal.
#[derive(Default)]
struct Rows<T> {
    ends: Vec<usize>,
    indices: Vec<u32>,
    values: Vec<T>,
    /// For each time that a list grew.
    charges: Vec<Charge>,
}

impl<T: Scalar> Rows<T> {
    fn clear(&mut self) {
        self.ends.clear();
        self.indices.clear();
        self.values.clear();
    }

    fn push(&mut self, index: u32, value: T, budget: &dyn Budget) -> Result<()> {
        push(&mut self.indices, index, budget, &mut self.charges)?;
        push(&mut self.values, value, budget, &mut self.charges)
    }

    fn end_row(&mut self, budget: &dyn Budget) -> Result<()> {
        push(&mut self.ends, self.values.len(), budget, &mut self.charges)
    }

    fn row(&self, k: usize) -> impl Iterator<Item = (usize, T)> {
        let range = k.checked_sub(1).map_or(0, |k| self.ends[k])..self.ends[k];
        let indices = self.indices[range.clone()].iter().map(|&j| j as usize);
        indices.zip(self.values[range].iter().copied())
    }

    fn dot(&self, k: usize, x: &[T]) -> T {
        (self.row(k)).fold(T::ZERO, |sum, (j, value)| sum + value * x[j])
    }

    /// Subtracts `multiple` times row `k` from `x`.
    fn subtract(&self, k: usize, multiple: T, x: &mut [T]) {
        self.row(k)
            .for_each(|(j, value)| x[j] += -(multiple * value));
    }
}

/// Grows by a quarter at a time, if the budget allows that and the host really has it.
fn push<E>(
    list: &mut Vec<E>,
    element: E,
    budget: &dyn Budget,
    charges: &mut Vec<Charge>,
) -> Result<()> {
    if list.len() == list.capacity() {
        let more = list.len() / 4 + 16;
        let bytes = more * size_of::<E>();
        let growth = charge(budget, bytes)?;
        host_memory::check(bytes)?;
        (list.try_reserve_exact(more)).map_err(|_| host_memory::refused(bytes))?;
        charges.push(growth);
    }
    list.push(element);
    Ok(())
}

/// Step k eliminates row `order[k]`.
pub(super) struct BorderedLu<T> {
    border: Border,
    order: Vec<u32>,
    /// The pivot of a row that elimination leaves empty, if that is no failure.
    stand_in: Option<f64>,
    /// The steps that have it. Later steps may have entries in their columns.
    empty: Vec<usize>,
    /// Each step's column and pivot.
    pivots: Vec<(u32, T)>,
    /// The multiples of earlier steps that were subtracted.
    lower: Rows<T>,
    /// What was left in the other columns, over the pivot.
    upper: Rows<T>,
}

/// The row that is being eliminated.
struct Front<T> {
    values: Vec<T>,
    /// For each column, the last step that had an entry in it, and the one whose pivot it has.
    seen: Vec<u32>,
    taken: Vec<u32>,
    /// The steps of its entries that are still to be eliminated, and the columns of the others.
    pending: BinaryHeap<Reverse<u32>>,
    free: Vec<u32>,
}

impl<T: Scalar> Front<T> {
    fn add(&mut self, step: u32, column: usize, value: T) {
        if std::mem::replace(&mut self.seen[column], step) == step {
            return self.values[column] += value;
        }
        self.values[column] = value;
        match self.taken[column] {
            NONE => self.free.push(column as u32),
            earlier => self.pending.push(Reverse(earlier)),
        }
    }
}

impl<T: Scalar> BorderedLu<T> {
    /// `order` is one that limits the fill of the matrix without its border.
    pub fn new(border: Border, order: &[u32], stand_in: Option<f64>) -> Result<Self> {
        let mut own = reserve(order.len(), 1)?;
        own.extend_from_slice(order);
        Ok(Self {
            border,
            order: own,
            stand_in,
            empty: Vec::new(),
            pivots: filled(order.len(), (0, T::ZERO))?,
            lower: Rows::default(),
            upper: Rows::default(),
        })
    }

    pub fn factor(&mut self, whole: &Whole, values: &[T], budget: &dyn Budget) -> Result<()> {
        let n = whole.order;
        let _front = charge(budget, n * size_of::<(T, [u32; 4])>())?;
        let mut front = Front {
            values: filled(n, T::ZERO)?,
            seen: filled(n, NONE)?,
            taken: filled(n, NONE)?,
            pending: reserve(n, 1)?.into(),
            free: reserve(n, 1)?,
        };
        self.lower.clear();
        self.upper.clear();
        self.empty.clear();
        for (&i, step) in self.order.iter().zip(0..) {
            (whole.row(i as usize)).for_each(|(at, j)| front.add(step, j, values[at]));
            // A step brings in only later ones, so the earliest is always complete.
            while let Some(Reverse(earlier)) = front.pending.pop() {
                let multiple = front.values[self.pivots[earlier as usize].0 as usize];
                if multiple != T::ZERO {
                    self.lower.push(earlier, multiple, budget)?;
                    for (j, value) in self.upper.row(earlier as usize) {
                        front.add(step, j, -(multiple * value));
                    }
                }
            }
            let merit = |j: u32| self.border.merit(j as usize, front.values[j as usize]);
            let best = (front.free.iter().copied()).max_by(|&a, &b| merit(a).total_cmp(&merit(b)));
            let (column, pivot) = match (best.filter(|&j| merit(j) > 0.0), self.stand_in) {
                (Some(column), _) => (column, front.values[column as usize]),
                // Its column is chosen at the end, from those that no other row needed.
                (None, Some(stand_in)) => {
                    self.pivots[step as usize] = (NONE, T::from_re_im(stand_in, 0.0));
                    self.empty.push(step as usize);
                    front.free.clear();
                    self.lower.end_row(budget)?;
                    self.upper.end_row(budget)?;
                    continue;
                }
                (None, None) => return Err(singular(i as usize)),
            };
            (front.taken[column as usize], self.pivots[step as usize]) = (step, (column, pivot));
            for j in front.free.drain(..).filter(|&j| j != column) {
                self.upper
                    .push(j, front.values[j as usize] / pivot, budget)?;
            }
            self.lower.end_row(budget)?;
            self.upper.end_row(budget)?;
        }
        let untaken = (0..n as u32).filter(|&j| front.taken[j as usize] == NONE);
        (self.empty.iter().zip(untaken)).for_each(|(&k, column)| self.pivots[k].0 = column);
        Ok(())
    }

    /// Solves in place, for each column of `x`. The last [`factor`](Self::factor) succeeded.
    pub fn solve(&self, x: &mut [T]) -> Result<()> {
        let mut y = filled(self.order.len(), T::ZERO)?;
        for x in x.chunks_mut(y.len()) {
            for (k, (&i, &(_, pivot))) in self.order.iter().zip(&self.pivots).enumerate() {
                y[k] = (x[i as usize] - self.lower.dot(k, &y)) / pivot;
            }
            (self.empty.iter()).for_each(|&k| x[self.pivots[k].0 as usize] = y[k]);
            for (k, &(column, _)) in self.pivots.iter().enumerate().rev() {
                x[column as usize] = y[k] - self.upper.dot(k, x);
            }
        }
        Ok(())
    }

    /// As [`solve`](Self::solve), with the adjoint.
    pub fn solve_adjoint(&self, x: &mut [T]) -> Result<()> {
        let conj = |z: T| T::from_re_im(z.re_im().0, -z.re_im().1);
        let mut y = filled(self.order.len(), T::ZERO)?;
        for x in x.chunks_mut(y.len()) {
            x.iter_mut().for_each(|x| *x = conj(*x));
            for (k, &(column, _)) in self.pivots.iter().enumerate() {
                y[k] = x[column as usize];
                self.upper.subtract(k, y[k], x);
            }
            (self.empty.iter()).for_each(|&k| y[k] = x[self.pivots[k].0 as usize]);
            for (k, (&i, &(_, pivot))) in self.order.iter().zip(&self.pivots).enumerate().rev() {
                let found = y[k] / pivot;
                self.lower.subtract(k, found, &mut y);
                x[i as usize] = conj(found);
            }
        }
        Ok(())
    }
}
