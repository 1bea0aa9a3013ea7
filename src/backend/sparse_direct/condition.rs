//! How near a factored matrix is to a singular one.
//!
//! Both engines' factors are used only through solves. The vectors are on the host, as their real
//! and imaginary parts in double precision.

use num_complex::Complex;

use super::errors::singular;
use super::processor::Processor;
use super::solver::{Factored, Scaled};
use crate::Result;
use crate::base::host_sparse::filled;
use crate::base::scalar::Dtype;

/// A matrix in double precision must be so many times its rounding away from a singular one, which
/// allows for entries that are long sums. In single precision, ordinary problems lie that close.
const DOUBLE_MARGIN: f64 = 4.0;
/// The further margin of a solver that has to guess the left null vector. A later one then decides.
const GUESS_MARGIN: f64 = 4.0;

/// Entries that are exact multiples of the least, up to so many times it, have not been rounded.
const SMALL_INTEGER: f64 = 1024.0;

/// The most rounds of the estimate of a norm.
const ROUNDS: usize = 5;
/// The relative correction at which a solve of that estimate needs no more refinement.
const ESTIMATE_ERROR: f64 = 1e-4;

fn size(element: &[f64]) -> f64 {
    match *element {
        [re, im] => re.hypot(im),
        _ => element[0].abs(),
    }
}

/// Divides by the Euclidean norm, and gives that. It is not finite if a part is not.
fn normalize(x: &mut [f64]) -> f64 {
    let most = x
        .iter()
        .fold(f64::MIN_POSITIVE, |most, part| part.abs().max(most));
    let norm = most
        * x.iter()
            .map(|part| (part / most).powi(2))
            .sum::<f64>()
            .sqrt();
    x.iter_mut().for_each(|part| *part /= norm);
    norm
}

impl Factored<'_> {
    /// The parts of an element.
    fn width(&self) -> usize {
        1 + usize::from(self.form.dtype.is_complex())
    }

    fn sizes<'a>(&self, x: &'a [f64]) -> impl Iterator<Item = f64> + use<'a> {
        x.chunks(self.width()).map(size)
    }

    /// The index of the largest element.
    pub fn largest(&self, x: &[f64]) -> usize {
        let largest = (self.sizes(x).enumerate()).max_by(|a, b| a.1.total_cmp(&b.1));
        largest.map_or(0, |(index, _)| index)
    }

    /// Fails if errors in the entries as large as their rounding could make the matrix singular.
    ///
    /// Two steps of inverse iteration from `u`, the solution for noise, give the singular vectors
    /// u and v of the least singular value uᴴ·A·v. Errors E change that by uᴴ·E·v. So the test weighs
    /// each entry's error by that entry, and does not depend on how rows and columns are scaled.
    pub fn check_regular(&self, processor: &mut Processor<'_, '_>, mut u: Vec<f64>) -> Result<()> {
        let (solver, whole, dtype) = (self.solver, self.whole, self.form.dtype);
        let refusal = singular(self.largest(&u));
        let _charge = processor.charge(3 * size_of_val(&u[..]))?;
        normalize(&mut u);
        solver.apply_inverse(processor, &mut u, solver.has_adjoint())?;
        normalize(&mut u);
        let mut v = filled(u.len(), 0.0)?;
        v.copy_from_slice(&u);
        solver.apply_inverse(processor, &mut v, false)?;
        let least = 1.0 / normalize(&mut v);

        let guess = if solver.has_adjoint() {
            1.0
        } else {
            GUESS_MARGIN
        };
        let clears = |dtype: Dtype, spread: f64| {
            let margin = if dtype.is_double() {
                DOUBLE_MARGIN
            } else {
                1.0
            };
            least > guess * margin * dtype.epsilon() * spread
        };
        // The most that the spread can be, which spares most matrices a pass over their values.
        let longest = (whole.offsets().windows(2)).fold(0, |most, row| most.max(row[1] - row[0]));
        let sum = self.norms[0] * self.sizes(&u).sum::<f64>() * self.sizes(&v).fold(0.0, f64::max);
        if clears(dtype, sum * f64::from(longest + 2)) {
            return Ok(());
        }
        let a = solver.scaled(processor)?;
        let spread = self.spread(&a, &u, &v);
        match clears(dtype, spread) || (clears(a.precision, spread) && self.is_exact(&a)) {
            true => Ok(()),
            false => Err(refusal),
        }
    }

    /// About the most, in epsilons, that rounding has changed uᴴ·A·v by.
    fn spread(&self, a: &Scaled<'_>, u: &[f64], v: &[f64]) -> f64 {
        let element = |of: &[f64], at: usize| size(&of[at * self.width()..][..self.width()]);
        let (mut alike, mut squares) = (0.0, 0.0);
        for (i, weight) in self.sizes(u).enumerate() {
            let (mut top, mut rest, mut rest_squares) = (0.0_f64, 0.0, 0.0);
            for (at, j) in self.whole.row(i) {
                let term = weight * element(&a.values, at) * element(v, j);
                let lesser = term.min(top);
                (top, rest, rest_squares) =
                    (top.max(term), rest + lesser, rest_squares + lesser * lesser);
            }
            let sum = top + rest;
            // Equal rows are rounded alike, by up to half an epsilon. The top entry may also be the
            // sum of the rest, as in a Laplacian, and have been rounded for each that matters.
            let terms = 1.0 + rest * rest / rest_squares.max(f64::MIN_POSITIVE);
            alike += sum.max(terms * top * (top / sum)) / 2.0;
            // Other errors are independent from row to row.
            squares += sum * sum;
        }
        alike + squares.sqrt()
    }

    /// Whether the given matrix is a multiple of one of small integers, as a stencil's is.
    fn is_exact(&self, a: &Scaled<'_>) -> bool {
        let row = |i| {
            self.whole.row(i).flat_map(move |(at, j)| {
                let parts = a.values[at * self.width()..][..self.width()].iter();
                parts.map(move |part| part.abs() / a.scales[i][0] / a.scales[j][1])
            })
        };
        let parts = || {
            (0..self.whole.order)
                .flat_map(row)
                .filter(|&part| part != 0.0)
        };
        let unit = parts().fold(f64::INFINITY, f64::min);
        parts().all(|part| part <= SMALL_INTEGER * unit && part % unit == 0.0)
    }

    /// Solves with the scaled matrix or its `adjoint`, in place. The factors of a self-adjoint matrix
    /// may have replaced pivots, so their solution is refined while the corrections shrink.
    fn solve_refined(
        &self,
        processor: &mut Processor<'_, '_>,
        a: &Scaled<'_>,
        x: &mut [f64],
        adjoint: bool,
    ) -> Result<()> {
        let (b, width) = (x.to_vec(), self.width());
        self.solver.apply_inverse(processor, x, adjoint)?;
        if self.whole.sources.is_empty() {
            return Ok(());
        }
        let element = |of: &[f64], at: usize| match width {
            1 => Complex::from(of[at]),
            _ => Complex::new(of[2 * at], of[2 * at + 1]),
        };
        let mut last = self.sizes(x).sum::<f64>();
        let enough = ESTIMATE_ERROR * last;
        while last > enough {
            let mut step = b.clone();
            for (i, residual) in step.chunks_mut(width).enumerate() {
                let terms =
                    (self.whole.row(i)).map(|(at, j)| element(&a.values, at) * element(x, j));
                let Complex { re, im } = terms.sum();
                (residual.iter_mut().zip([re, im])).for_each(|(part, sum)| *part -= sum);
            }
            self.solver.apply_inverse(processor, &mut step, adjoint)?;
            match self.sizes(&step).sum::<f64>() {
                size if size < last / 2.0 => last = size,
                _ => break,
            }
            (x.iter_mut().zip(step)).for_each(|(x, step)| *x += step);
        }
        Ok(())
    }

    /// Estimates 1 / (‖A‖₁·‖A⁻¹‖₁) for the given matrix, by Hager's method with Higham's last vector.
    /// The solver has an adjoint.
    pub fn rcond(&self, processor: &mut Processor<'_, '_>) -> Result<f64> {
        let (n, width) = (self.whole.order, self.width());
        let _charge = processor.charge(size_of::<f64>() * n * (4 * width + 1))?;
        let (a, mut sums) = (self.solver.scaled(processor)?, filled(n, 0.0)?);
        for i in 0..n {
            for (at, j) in self.whole.row(i) {
                sums[j] += size(&a.values[at * width..][..width]) / a.scales[i][0] / a.scales[j][1];
            }
        }
        let norm = sums.into_iter().fold(0.0, f64::max);
        // Multiplies by ‖A‖·A⁻¹ or its adjoint, and gives the result's 1-norm.
        let mut apply = |x: &mut [f64], adjoint: bool| {
            let scale = |x: &mut [f64], side: bool, factor: f64| {
                for (element, scales) in x.chunks_mut(width).zip(&*a.scales) {
                    let factor = factor * scales[usize::from(side)];
                    element.iter_mut().for_each(|part| *part *= factor);
                }
            };
            scale(x, adjoint, norm);
            let length = normalize(x);
            self.solve_refined(processor, &a, x, adjoint)?;
            scale(x, !adjoint, length);
            let sum: f64 = self.sizes(x).sum();
            Ok::<_, crate::Error>(if sum.is_nan() { f64::INFINITY } else { sum })
        };
        let set = |x: &mut [f64], value: &dyn Fn(usize) -> f64| {
            x.fill(0.0);
            (0..n).for_each(|i| x[i * width] = value(i));
        };
        let mut x = filled(n * width, 0.0)?;
        set(&mut x, &|_| 1.0 / n as f64);
        let mut condition = apply(&mut x, false)?;
        for _ in 1..ROUNDS {
            for element in x.chunks_mut(width) {
                match size(element) {
                    0.0 => element[0] = 1.0,
                    size => element.iter_mut().for_each(|part| *part /= size),
                }
            }
            apply(&mut x, true)?;
            let column = self.largest(&x);
            set(&mut x, &|i| f64::from(i == column));
            match apply(&mut x, false)? {
                found if found > condition => condition = found,
                _ => break,
            }
        }
        let ramp = |i: usize| (1.0 + i as f64 / (n - 1).max(1) as f64) / (1.5 * n as f64);
        set(&mut x, &|i| if i % 2 == 0 { ramp(i) } else { -ramp(i) });
        Ok(1.0 / condition.max(apply(&mut x, false)?).max(1.0))
    }
}
