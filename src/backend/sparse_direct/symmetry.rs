//! Checks that a matrix is self-adjoint, so that a factorization of one triangle ignores nothing.
//!
//! A stored zero counts as no entry. So one triangle alone is fine, if it is the one that was named.

use std::cell::LazyCell;

use num_complex::Complex;

use super::errors::not_finite;
use super::form::SWEEPS;
use crate::base::host_sparse::{Pattern, filled};
use crate::base::scalar::Dtype;
use crate::{Error, Result};

/// A matrix as it was given.
struct Given<'a> {
    pattern: &'a Pattern,
    parts: &'a [f64],
    dtype: Dtype,
}

/// How large the entries of a row and of the column with its index are.
#[derive(Clone, Copy)]
struct Line {
    largest: f64,
    /// What dividing both by would leave them with a largest entry of about 1.
    scale: f64,
}

fn size(z: Complex<f64>) -> f64 {
    z.re.abs().max(z.im.abs())
}

/// Fails unless a square matrix is self-adjoint. `parts` are the real and imaginary parts of its values.
pub(super) fn check(pattern: &Pattern, upper: bool, parts: &[f64], dtype: Dtype) -> Result<()> {
    if !parts.iter().all(|part| part.is_finite()) {
        return Err(not_finite());
    }
    let a = Given {
        pattern,
        parts,
        dtype,
    };
    let holds = |upper| (a.entries()).any(|(i, j, z)| i != j && (i < j) == upper && size(z) != 0.0);
    let has_other = holds(!upper);
    if has_other && !holds(upper) {
        let [named, other] = if upper {
            ["Upper", "Lower"]
        } else {
            ["Lower", "Upper"]
        };
        return Err(Error::invalid(format!(
            "`Side::{named}` names an empty triangle, but the other has entries; pass \
             `Side::{other}`, or if the matrix is triangular use `SparseLu`"
        )));
    }
    let (third, lines) = (dtype.epsilon().cbrt(), LazyCell::new(|| a.lines()));
    for (i, j, z) in a.entries().filter(|&(i, j, _)| has_other || i == j) {
        let mirror = a.at(j, i);
        let difference = size(z - mirror.conj());
        if difference <= third * third * size(z) {
            continue;
        }
        // An entry whose terms cancel has the error of those, which are like its neighbours. But one
        // huge entry, such as a penalty, does not excuse what is large for the other line.
        let lines = lines.as_ref().map_err(Error::clone)?;
        let (row, column) = (lines[i], lines[j]);
        let rounding = (third * row.scale * column.scale).min(row.largest.min(column.largest));
        if difference > third * rounding {
            return Err(a.disagreement(i, j));
        }
    }
    Ok(())
}

impl Given<'_> {
    fn value(&self, at: usize) -> Complex<f64> {
        match self.dtype.is_complex() {
            true => Complex::new(self.parts[2 * at], self.parts[2 * at + 1]),
            false => self.parts[at].into(),
        }
    }

    fn at(&self, i: usize, j: usize) -> Complex<f64> {
        let found = self.pattern.row(i).binary_search(&(j as u32));
        found.map_or(Complex::ZERO, |k| {
            self.value(self.pattern.range(i).start + k)
        })
    }

    fn entries(&self) -> impl Iterator<Item = (usize, usize, Complex<f64>)> {
        let places = self.pattern.rows().zip(self.pattern.columns()).enumerate();
        places.map(|(at, (i, &j))| (i as usize, j as usize, self.value(at)))
    }

    /// Finds each line's size by Ruiz's scaling, with one scale for a row and its column.
    fn lines(&self) -> Result<Vec<Line>> {
        let (order, largest, scale) = (self.pattern.shape().0, 0.0, 1.0);
        let (mut lines, mut found) = (
            filled(order, Line { largest, scale })?,
            filled(order, 0.0_f64)?,
        );
        for sweep in 0..SWEEPS {
            for (i, j, z) in self.entries() {
                let scaled = size(z) / lines[i].scale / lines[j].scale;
                (found[i], found[j]) = (found[i].max(scaled), found[j].max(scaled));
            }
            if sweep == 0 {
                (lines.iter_mut().zip(&found)).for_each(|(line, &found)| line.largest = found);
            }
            let mut settled = true;
            for (line, found) in lines
                .iter_mut()
                .zip(&mut found)
                .filter(|pair| *pair.1 != 0.0)
            {
                settled &= (0.5..2.0).contains(found);
                line.scale *= std::mem::take(found).sqrt();
            }
            if settled {
                break;
            }
        }
        Ok(lines)
    }

    #[cold]
    fn disagreement(&self, i: usize, j: usize) -> Error {
        let [value, mirror] = [self.at(i, j), self.at(j, i)].map(|z| match self.dtype {
            Dtype::F32 => format!("{:?}", z.re as f32),
            Dtype::F64 => format!("{:?}", z.re),
            Dtype::C32 => format!("{:?}{:+?}i", z.re as f32, z.im as f32),
            Dtype::C64 => format!("{:?}{:+?}i", z.re, z.im),
        });
        let fault = match i == j {
            true => format!("its diagonal is not real, as ({i}, {i}) is {value}"),
            false => format!(
                "its triangles do not agree, as ({i}, {j}) is {value} and ({j}, {i}) is {mirror}"
            ),
        };
        Error::invalid(format!(
            "the matrix is not self-adjoint: {fault}; use `SparseLu`"
        ))
    }
}
