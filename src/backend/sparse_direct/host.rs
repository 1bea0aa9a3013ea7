//! The solver that works on the host. `direct.cu` does the same on a GPU, around cuDSS.
//!
//! It works in double precision whatever the type, which halves the code to compile.

use std::cell::LazyCell;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use num_complex::Complex;

use super::errors::{not_finite, zero_line};
use super::factors::{Factors, Wide};
use super::form::{Decomposition, SWEEPS};
use super::processor::Processor;
use super::solver::{Refinement, Scaled, Sizes, Solver};
use super::whole::Whole;
use crate::Result;
use crate::backend::interface::Charge;
use crate::base::host_sparse::filled;
use crate::base::scalar::Dtype;
use crate::ir::View;

/// The least entries of a matrix that is worth more threads.
const PARALLEL_ENTRIES: usize = 1 << 16;

/// The greatest scale, 2⁶⁰⁰. With scales between it and its inverse, no entry leaves the range half way through its
/// scaling.
const GREATEST_SCALE: f64 = f64::from_bits((1023 + 600) << 52);

pub(super) fn solver(
    whole: &Arc<Whole>,
    decomposition: Decomposition,
    dtype: Dtype,
) -> Box<dyn Solver> {
    match dtype.is_complex() {
        false => Box::new(Host::<f64>::new(whole, decomposition, dtype)),
        true => Box::new(Host::<Complex<f64>>::new(whole, decomposition, dtype)),
    }
}

struct Host<T> {
    whole: Arc<Whole>,
    decomposition: Decomposition,
    /// The operands' type.
    dtype: Dtype,
    /// The scaled matrix's values.
    values: Vec<T>,
    /// For each index, what its row and its column were multiplied by.
    scales: Vec<[f64; 2]>,
    /// The charge for the values and the scales.
    charge: Option<Charge>,
    factors: Option<Factors<T>>,
}

/// The larger of a number's two parts, where a NaN counts as infinite.
fn size<T: Wide>(x: T) -> f64 {
    match x.re_im() {
        (re, im) if re.is_nan() || im.is_nan() => f64::INFINITY,
        (re, im) => re.abs().max(im.abs()),
    }
}

fn times<T: Wide>(x: T, factor: f64) -> T {
    let (re, im) = x.re_im();
    T::from_re_im(re * factor, im * factor)
}

/// A pseudorandom number between ½ and 1 in size, with either sign.
fn noise(index: usize) -> f64 {
    let mut bits = (index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 32).wrapping_mul(0xd134_2543_de82_ef95);
    f64::from_bits(bits & 1 << 63 | 1022 << 52 | bits >> 11 & ((1 << 52) - 1))
}

impl<T: Wide> Host<T> {
    fn new(whole: &Arc<Whole>, decomposition: Decomposition, dtype: Dtype) -> Self {
        Self {
            whole: Arc::clone(whole),
            decomposition,
            dtype,
            values: Vec::new(),
            scales: Vec::new(),
            charge: None,
            factors: None,
        }
    }

    fn factors(&self) -> &Factors<T> {
        self.factors.as_ref().expect("it has factored")
    }

    fn is_large(&self) -> bool {
        self.values.len() >= PARALLEL_ENTRIES
    }

    /// The values of the whole matrix.
    fn gather(&self, given: Vec<T>) -> Result<Vec<T>> {
        let sources = &self.whole.sources;
        if sources.is_empty() {
            return Ok(given);
        }
        let mut values = filled(sources.len(), T::ZERO)?;
        for i in 0..self.whole.order {
            for (at, j) in self
                .whole
                .row(i)
                .filter(|&(at, _)| sources[at] != Whole::ABSENT)
            {
                let (re, im) = given[(sources[at] & !Whole::MIRRORED) as usize].re_im();
                let im = if sources[at] & Whole::MIRRORED == 0 {
                    im
                } else {
                    -im
                };
                values[at] = T::from_re_im(re, if i == j { 0.0 } else { im });
            }
        }
        Ok(values)
    }

    /// Ruiz's scaling: each sweep divides every row and column by the root of its largest entry.
    fn find_scales(&mut self) -> Result<()> {
        let (whole, values) = (&*self.whole, &self.values);
        let (mut scales, mut largest) = (
            filled(whole.order, [1.0; 2])?,
            filled(whole.order, [0.0_f64; 2])?,
        );
        let top = LazyCell::new(|| values.iter().map(|&value| size(value)).fold(0.0, f64::max));
        for _ in 0..SWEEPS {
            for i in 0..whole.order {
                for (at, j) in whole.row(i) {
                    let size = size(values[at]) * scales[i][0] * scales[j][1];
                    largest[i][0] = largest[i][0].max(size);
                    largest[j][1] = largest[j][1].max(size);
                }
            }
            let mut changed = false;
            let lines = scales
                .as_flattened_mut()
                .iter_mut()
                .zip(largest.as_flattened_mut());
            for (line, (scale, largest)) in lines.enumerate() {
                match std::mem::take(largest) {
                    0.0 if self.decomposition != Decomposition::LenientLu => {
                        return Err(zero_line(line / 2));
                    }
                    // So that its pivot's stand-in is tiny beside the given entries too.
                    0.0 => *scale = libm::scalbn(1.0, -(libm::frexp(*top).1 >> 1)),
                    0.5..2.0 => {}
                    largest => {
                        let scaled = libm::scalbn(*scale, -(libm::frexp(largest).1 >> 1));
                        (*scale, changed) =
                            (scaled.clamp(1.0 / GREATEST_SCALE, GREATEST_SCALE), true);
                    }
                }
            }
            if !changed {
                break;
            }
        }
        self.scales = scales;
        Ok(())
    }

    /// Scales the values, and gives the norms after that and before.
    fn scale(&mut self) -> [f64; 2] {
        let mut norms = [0.0_f64; 2];
        for i in 0..self.whole.order {
            let mut sums = [0.0; 2];
            for (at, j) in self.whole.row(i) {
                let value = &mut self.values[at];
                sums[1] += size(*value);
                *value = times(times(*value, self.scales[i][0]), self.scales[j][1]);
                sums[0] += size(*value);
            }
            norms = [0, 1].map(|k| norms[k].max(sums[k]));
        }
        norms
    }
}

impl<T: Wide> Solver for Host<T> {
    unsafe fn factor(
        &mut self,
        processor: &mut Processor<'_, '_>,
        values: View,
    ) -> Result<[f64; 2]> {
        let (n, entries) = (self.whole.order, self.whole.columns().len());
        if self.charge.is_none() {
            self.charge =
                Some(processor.charge(entries * size_of::<T>() + n * size_of::<[f64; 2]>())?);
        }
        (self.values, self.scales) = Default::default();
        // The given values, and what checking and scaling them takes for each index.
        let loading =
            processor.charge(values.len() * size_of::<T>() + n * size_of::<[f64; 3]>())?;
        let mut given = filled(values.len(), T::ZERO)?;
        // SAFETY: the caller's promise.
        unsafe { processor.fetch(cast_slice_mut(&mut given), values, self.dtype) }?;
        self.whole.check_symmetry(cast_slice(&given), self.dtype)?;
        self.values = self.gather(given)?;
        if !self.values.iter().all(|&value| size(value).is_finite()) {
            return Err(not_finite());
        }
        self.find_scales()?;
        drop(loading);
        let (norms, large, budget) = (self.scale(), self.is_large(), processor.budget());
        let factors = match &mut self.factors {
            Some(factors) => factors,
            none => none.insert(Factors::analyse(
                &self.whole,
                self.decomposition,
                self.dtype,
                budget,
            )?),
        };
        processor.on_host(large, &mut |par| {
            factors.factor(&self.whole, &self.values, par, budget)
        })?;
        Ok(norms)
    }

    unsafe fn begin<'a>(
        &'a self,
        processor: &'a mut Processor<'_, '_>,
        given: Option<View>,
        is_adjoint: bool,
    ) -> Result<Box<dyn Refinement + 'a>> {
        let len = given.map_or(self.whole.order, |b| b.len());
        // Three vectors, and the two that the factors' solves may take.
        let _charge = processor.charge(5 * len * size_of::<T>())?;
        let vector = || filled(len, T::ZERO);
        let (mut b, x, mut residual) = (vector()?, vector()?, vector()?);
        if let Some(given) = given {
            // SAFETY: the caller's promise.
            unsafe { processor.fetch(cast_slice_mut(&mut b), given, self.dtype) }?;
            (b.iter_mut().zip(self.scales.iter().cycle()))
                .for_each(|(b, scales)| *b = times(*b, scales[usize::from(is_adjoint)]));
        } else {
            (b.iter_mut().enumerate()).for_each(|(i, b)| *b = T::from_re_im(noise(i), 0.0));
        }
        residual.copy_from_slice(&b);
        Ok(Box::new(Solve {
            host: self,
            is_adjoint,
            processor,
            b,
            x,
            residual,
            _charge,
        }))
    }

    fn has_adjoint(&self) -> bool {
        true
    }

    fn adjoint_norms(&self) -> Result<[f64; 2]> {
        let mut sums = filled(self.whole.order, [0.0; 2])?;
        for i in 0..self.whole.order {
            for (at, j) in self.whole.row(i) {
                let scaled = size(self.values[at]);
                sums[j] = [
                    sums[j][0] + scaled,
                    sums[j][1] + scaled / self.scales[i][0] / self.scales[j][1],
                ];
            }
        }
        Ok([0, 1].map(|k| sums.iter().fold(0.0, |norm, sums| sums[k].max(norm))))
    }

    fn apply_inverse(&self, _: &mut Processor<'_, '_>, x: &mut [f64], adjoint: bool) -> Result<()> {
        self.factors().solve(cast_slice_mut(x), 1, adjoint)
    }

    fn scaled(&self, _: &mut Processor<'_, '_>) -> Result<Scaled<'_>> {
        Ok(Scaled {
            values: cast_slice(&self.values).into(),
            scales: (&self.scales).into(),
            precision: T::DTYPE,
            _charge: Charge::default(),
        })
    }
}

/// A solve on the host, whose vectors are those of the scaled system.
struct Solve<'a, 'b, 'c, T> {
    host: &'a Host<T>,
    is_adjoint: bool,
    processor: &'a mut Processor<'b, 'c>,
    b: Vec<T>,
    x: Vec<T>,
    residual: Vec<T>,
    _charge: Charge,
}

fn raise(sizes: &mut [f64; 2], scaled: f64, factor: f64) {
    *sizes = [sizes[0].max(scaled), sizes[1].max(scaled * factor)];
}

impl<T: Wide> Host<T> {
    /// A step of refinement for as many columns as there are `sizes`.
    fn step(
        &self,
        is_adjoint: bool,
        b: &[T],
        x: &mut [T],
        residual: &mut [T],
        sizes: &mut [Sizes],
    ) -> Result<()> {
        let n = self.whole.order;
        self.factors().solve(residual, sizes.len(), is_adjoint)?;
        let vectors = b.chunks(n).zip(x.chunks_mut(n)).zip(residual.chunks_mut(n));
        for (((b, x), residual), sizes) in vectors.zip(sizes) {
            *sizes = self.correct(is_adjoint, b, x, residual)?;
        }
        Ok(())
    }

    /// For one column, adds the correction in `residual` to `x`, and then puts the residual there.
    fn correct(&self, is_adjoint: bool, b: &[T], x: &mut [T], residual: &mut [T]) -> Result<Sizes> {
        let (mut sizes, of_rows) = (Sizes::default(), usize::from(is_adjoint));
        for ((x, &correction), scales) in x.iter_mut().zip(&*residual).zip(&self.scales) {
            *x += correction;
            raise(&mut sizes.x, size(*x), scales[1 - of_rows]);
            raise(&mut sizes.correction, size(correction), scales[1 - of_rows]);
        }
        // Kahan's sum, since a long row's own rounding could pass the tolerance.
        let add = |(sum, excess): (T, T), term: T| {
            let term = term - excess;
            (sum + term, sum + term - sum - term)
        };
        let mut sums = filled(if is_adjoint { x.len() } else { 0 }, (T::ZERO, T::ZERO))?;
        for (i, &x) in x.iter().enumerate().take(sums.len()) {
            for (at, j) in self.whole.row(i) {
                let (re, im) = self.values[at].re_im();
                sums[j] = add(sums[j], T::from_re_im(re, -im) * x);
            }
        }
        for (i, scales) in self.scales.iter().enumerate() {
            let terms = self.whole.row(i).map(|(at, j)| self.values[at] * x[j]);
            let (sum, excess) = sums
                .get(i)
                .copied()
                .unwrap_or_else(|| terms.fold((T::ZERO, T::ZERO), add));
            residual[i] = b[i] - sum + excess;
            raise(
                &mut sizes.residual,
                size(residual[i]),
                1.0 / scales[of_rows],
            );
            raise(&mut sizes.b, size(b[i]), 1.0 / scales[of_rows]);
        }
        Ok(sizes)
    }
}

impl<T: Wide> Refinement for Solve<'_, '_, '_, T> {
    fn step(&mut self) -> Result<Vec<Sizes>> {
        let (host, n, is_adjoint) = (self.host, self.host.whole.order, self.is_adjoint);
        let mut sizes = vec![Sizes::default(); self.b.len() / n];
        // Each thread takes some columns, since most of faer's blocks are too small to share.
        self.processor
            .on_host(host.is_large() && sizes.len() > 1, &mut |par| {
                let width = sizes.len().div_ceil(par.degree());
                if width == sizes.len() {
                    return host.step(
                        is_adjoint,
                        &self.b,
                        &mut self.x,
                        &mut self.residual,
                        &mut sizes,
                    );
                }
                let mut outcomes = vec![Ok(()); par.degree()];
                let vectors = (self.b.chunks(n * width).zip(self.x.chunks_mut(n * width)))
                    .zip(self.residual.chunks_mut(n * width));
                let results = sizes.chunks_mut(width).zip(&mut outcomes);
                rayon::scope(|scope| {
                    for (((b, x), residual), (sizes, outcome)) in vectors.zip(results) {
                        scope.spawn(move |_| {
                            *outcome = host.step(is_adjoint, b, x, residual, sizes)
                        });
                    }
                });
                outcomes.into_iter().collect()
            })?;
        Ok(sizes)
    }

    unsafe fn finish(&mut self, x: View) -> Result<()> {
        let scales = self.host.scales.iter().cycle();
        (self.x.iter_mut().zip(scales))
            .for_each(|(x, scales)| *x = times(*x, scales[usize::from(!self.is_adjoint)]));
        // SAFETY: the caller's promise.
        unsafe {
            self.processor
                .store(x, cast_slice(&self.x), self.host.dtype)
        }
    }

    fn first_column(&mut self) -> Result<Vec<f64>> {
        Ok(cast_slice(&self.x[..self.host.whole.order]).to_vec())
    }
}
