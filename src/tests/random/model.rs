//! Matrices as plain loops see them. Their elements are small integers, so all is exact.

use std::ops::{Index, IndexMut};

/// No variable has a larger element, so sums of products of two variables are exact.
const LIMIT: f64 = 1e4;

pub type Shape = (usize, usize);

#[derive(Clone, Debug)]
pub struct Dense {
    pub shape: Shape,
    /// Column after column.
    pub values: Vec<f64>,
}

impl Dense {
    pub fn from_fn(shape: Shape, mut f: impl FnMut(usize, usize) -> f64) -> Self {
        let mut values = Vec::with_capacity(shape.0 * shape.1);
        for j in 0..shape.1 {
            values.extend((0..shape.0).map(|i| f(i, j)));
        }
        Self { shape, values }
    }

    pub fn filled(shape: Shape, value: f64) -> Self {
        let values = vec![value; shape.0 * shape.1];
        Self { shape, values }
    }

    pub fn max_abs(&self) -> f64 {
        self.values.iter().fold(0.0, |most, x| x.abs().max(most))
    }

    /// The matrix, if a variable may hold it.
    pub fn bounded(self) -> Option<Self> {
        (self.max_abs() <= LIMIT).then_some(self)
    }

    pub fn transpose(&self) -> Self {
        Self::from_fn((self.shape.1, self.shape.0), |i, j| self[(j, i)])
    }

    pub fn block(&self, (top, left): Shape, shape: Shape) -> Self {
        Self::from_fn(shape, |i, j| self[(top + i, left + j)])
    }

    pub fn scaled(&self, weight: f64) -> Self {
        Self::from_fn(self.shape, |i, j| weight * self[(i, j)])
    }

    pub fn zip(&self, other: &Self, f: fn(f64, f64) -> f64) -> Self {
        Self::from_fn(self.shape, |i, j| f(self[(i, j)], other[(i, j)]))
    }

    pub fn plus(&self, other: &Self) -> Self {
        self.zip(other, |x, y| x + y)
    }

    pub fn dot(&self, other: &Self) -> f64 {
        self.zip(other, |x, y| x * y).values.iter().sum()
    }

    pub fn times(&self, other: &Self) -> Self {
        let ((rows, inner), cols) = (self.shape, other.shape.1);
        let mut product = Self::filled((rows, cols), 0.0);
        for j in 0..cols {
            let column = &mut product.values[j * rows..][..rows];
            for k in 0..inner {
                let (left, right) = (&self.values[k * rows..][..rows], other[(k, j)]);
                for i in 0..rows {
                    column[i] += left[i] * right;
                }
            }
        }
        product
    }
}

impl Index<Shape> for Dense {
    type Output = f64;

    fn index(&self, (i, j): Shape) -> &f64 {
        &self.values[i + j * self.shape.0]
    }
}

impl IndexMut<Shape> for Dense {
    fn index_mut(&mut self, (i, j): Shape) -> &mut f64 {
        &mut self.values[i + j * self.shape.0]
    }
}
