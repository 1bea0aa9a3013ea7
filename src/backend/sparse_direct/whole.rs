//! The pattern of the matrix that is solved with: for a self-adjoint one, both triangles.

use std::cmp::Ordering;
use std::sync::Arc;

use faer::sparse::SymbolicSparseColMatRef;

use super::errors::charge;
use super::symmetry;
use crate::Result;
use crate::backend::interface::{Budget, Charge};
use crate::base::host_matrix::reserve;
use crate::base::host_sparse::{Pattern, accumulate, check_size, filled};
use crate::base::scalar::Dtype;

/// Which entries a self-adjoint matrix was given with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stored {
    /// No entry in the triangle that was not named.
    Triangle,
    /// The entries of the whole matrix, so the indices of the two agree.
    Whole,
    Mixed,
}

/// A self-adjoint matrix as it was given.
struct Given {
    pattern: Arc<Pattern>,
    upper: bool,
    stored: Stored,
}

/// The pattern of a square matrix with both of its triangles. Invariant: it is a valid [`Pattern`].
pub(crate) struct Whole {
    pub order: usize,
    /// The offsets, and then the columns.
    pub indices: Vec<u32>,
    /// For each entry of a self-adjoint matrix, the index of the given value that it comes from.
    /// Any other matrix has none: its entries are the given ones.
    pub sources: Vec<u32>,
    given: Option<Given>,
    _charge: Charge,
}

impl Whole {
    /// The source of a diagonal entry that was not given. This and the next are shared with the kernel.
    pub const ABSENT: u32 = u32::MAX;
    /// The bit that is set in the source of an entry that is its conjugate.
    pub const MIRRORED: u32 = 1 << 31;

    pub fn general(pattern: &Pattern, budget: &dyn Budget) -> Result<Self> {
        let _charge = charge(budget, size_of_val(pattern.indices()))?;
        let mut indices = reserve(pattern.indices().len(), 1)?;
        indices.extend_from_slice(pattern.indices());
        Ok(Self {
            order: pattern.shape().0,
            indices,
            sources: Vec::new(),
            given: None,
            _charge,
        })
    }

    /// One triangle of `pattern`, its mirror image, and all of the diagonal.
    pub fn self_adjoint(pattern: &Arc<Pattern>, upper: bool, budget: &dyn Budget) -> Result<Self> {
        let order = pattern.shape().0;
        let mut ends = filled(order + 1, 0_u32)?;
        let mut entries = 0;
        visit(pattern, upper, &mut |i, _, _| {
            ends[i + 1] += 1;
            entries += 1;
        });
        check_size((order, order), entries)?;
        let _charge = charge(budget, size_of::<u32>() * (order + 2 * entries))?;
        accumulate(&mut ends);
        let (mut indices, mut sources) = (filled(order + 1 + entries, 0)?, filled(entries, 0)?);
        let (offsets, columns) = indices.split_at_mut(order + 1);
        offsets.copy_from_slice(&ends);
        visit(pattern, upper, &mut |i, j, source| {
            let at = ends[i] as usize;
            (columns[at], sources[at]) = (j as u32, source);
            ends[i] += 1;
        });
        let is_other = |(i, &j): (u32, &u32)| i != j && (i < j) != upper;
        let stored = match pattern.rows().zip(pattern.columns()).any(is_other) {
            false => Stored::Triangle,
            true if indices == pattern.indices() => Stored::Whole,
            true => Stored::Mixed,
        };
        let given = Some(Given {
            pattern: Arc::clone(pattern),
            upper,
            stored,
        });
        Ok(Self {
            order,
            indices,
            sources,
            given,
            _charge,
        })
    }

    /// Which entries were given, if the matrix is self-adjoint.
    #[cfg(feature = "cuda")]
    pub fn stored(&self) -> Option<Stored> {
        self.given.as_ref().map(|given| given.stored)
    }

    /// Fails if the given values, whose `parts` these are, should be self-adjoint and are not.
    pub fn check_symmetry(&self, parts: &[f64], dtype: Dtype) -> Result<()> {
        match &self.given {
            Some(given) if given.stored != Stored::Triangle || dtype.is_complex() => {
                symmetry::check(&given.pattern, given.upper, parts, dtype)
            }
            _ => Ok(()),
        }
    }

    /// The pattern alone, with the columns that are `left_out` empty.
    pub fn without_columns(
        &self,
        left_out: &dyn Fn(usize) -> bool,
        budget: &dyn Budget,
    ) -> Result<Self> {
        let _charge = charge(budget, size_of_val(&self.indices[..]))?;
        let (order, mut indices) = (self.order, reserve(self.indices.len(), 1)?);
        indices.resize(order + 1, 0);
        for i in 0..order {
            let kept = self.row(i).filter(|&(_, j)| !left_out(j));
            indices.extend(kept.map(|(_, j)| j as u32));
            indices[i + 1] = (indices.len() - order - 1) as u32;
        }
        Ok(Self {
            order,
            indices,
            sources: Vec::new(),
            given: None,
            _charge,
        })
    }

    /// The pattern as faer reads it, by columns.
    pub fn transposed(&self) -> SymbolicSparseColMatRef<'_, u32> {
        let n = self.order;
        // SAFETY: the offsets rise to the number of entries, and each row's columns rise and are in range.
        unsafe {
            SymbolicSparseColMatRef::new_unchecked(n, n, self.offsets(), None, self.columns())
        }
    }

    pub fn offsets(&self) -> &[u32] {
        &self.indices[..=self.order]
    }

    pub fn columns(&self) -> &[u32] {
        &self.indices[self.order + 1..]
    }

    /// The index and the column of each entry in a row.
    pub fn row(&self, i: usize) -> impl Iterator<Item = (usize, usize)> {
        let range = self.indices[i] as usize..self.indices[i + 1] as usize;
        let columns = self.columns()[range.clone()].iter();
        range.zip(columns.map(|&j| j as usize))
    }
}

/// Passes on the row, the column and the source of each entry. Within a row, the columns rise.
fn visit(pattern: &Pattern, upper: bool, entry: &mut dyn FnMut(usize, usize, u32)) {
    let side = if upper {
        Ordering::Greater
    } else {
        Ordering::Less
    };
    for i in 0..pattern.shape().0 {
        let (first, row) = (pattern.range(i).start, pattern.row(i));
        let diagonal = row.binary_search(&(i as u32));
        let diagonal = diagonal.map_or(Whole::ABSENT, |within| (first + within) as u32);
        if upper {
            entry(i, i, diagonal);
        }
        for (&j, at) in row.iter().zip(first as u32..) {
            if (j as usize).cmp(&i) == side {
                entry(i, j as usize, at);
                entry(j as usize, i, at | Whole::MIRRORED);
            }
        }
        if !upper {
            entry(i, i, diagonal);
        }
    }
}
