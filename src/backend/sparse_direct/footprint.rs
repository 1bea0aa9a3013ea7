//! The memory that faer's factorizations take, which is charged before they start.

use faer::dyn_stack::{MemBuffer, MemStack, StackReq};
use faer::sparse::SymbolicSparseColMatRef;
use faer::sparse::linalg::cholesky::{SymbolicCholesky, SymbolicCholeskyRaw};
use faer::sparse::linalg::lu::SymbolicLu;
use faer::sparse::linalg::qr;

use super::whole::Whole;
use crate::Result;
use crate::base::host_memory;
use crate::base::host_sparse::{accumulate, filled};

/// About the bytes of permutations, trees and offsets that factors keep for each row.
pub(super) const PER_ROW: usize = 48;

/// faer's LU works by blocks if it makes more than so many operations for each entry.
const BLOCKED_RATIO: f64 = 40.0;
/// About so many columns that follow each other become one block, even if their patterns differ.
const MERGED: usize = 32;

pub(super) fn workspace(request: StackReq) -> Result<MemBuffer> {
    host_memory::check(request.size_bytes())?;
    MemBuffer::try_new(request).map_err(|_| host_memory::refused(request.size_bytes()))
}

/// About the most bytes that ordering and analysing take.
pub(super) fn of_analysis(whole: &Whole) -> usize {
    16 * whole.columns().len() + 2 * PER_ROW * whole.order
}

/// About the bytes of a Cholesky factor whose elements have this `size`.
pub(super) fn of_cholesky(symbolic: &SymbolicCholesky<u32>, size: usize) -> usize {
    let indices = match symbolic.raw() {
        SymbolicCholeskyRaw::Simplicial(factor) => factor.row_idx().len(),
        SymbolicCholeskyRaw::Supernodal(factor) => factor.row_idx().len(),
    };
    symbolic.len_val() * size + 4 * indices + PER_ROW * symbolic.nrows()
}

/// About the most that an LU can take, whatever the pivots.
pub(super) struct LuBound {
    order: usize,
    /// The entries of L and U. Neither has more than R of a QR.
    pub entries: usize,
    /// The elements of the updates that the method by blocks makes. faer frees none until it ends.
    updates: Option<usize>,
}

impl LuBound {
    pub fn of(whole: &Whole, symbolic: &SymbolicLu<u32>) -> Result<Self> {
        let (n, order) = (whole.order, Some(symbolic.col_perm()));
        // One place late, so that filling in the rows moves each start to where it belongs.
        let (mut offsets, mut rows) = (filled(n + 2, 0_u32)?, filled(whole.columns().len(), 0)?);
        (whole.columns().iter()).for_each(|&j| offsets[j as usize + 2] += 1);
        accumulate(&mut offsets);
        for i in 0..n {
            for (_, j) in whole.row(i) {
                rows[offsets[j + 1] as usize] = i as u32;
                offsets[j + 1] += 1;
            }
        }
        let ours = SymbolicSparseColMatRef::new_checked(n, n, &offsets[..=n], None, &rows);

        let list = || filled(n, 0_u32);
        let (mut tree, mut post, mut counts, mut firsts) = (list()?, list()?, list()?, list()?);
        let mut memory = workspace(StackReq::any_of(&[
            qr::col_etree_scratch::<u32>(n, n),
            qr::postorder_scratch::<u32>(n),
            qr::column_counts_aat_scratch::<u32>(n, n),
        ]))?;
        let stack = MemStack::new(&mut memory);
        let tree = qr::col_etree(whole.transposed(), order, &mut tree, stack);
        qr::postorder(&mut post, tree, stack);
        qr::column_counts_ata(&mut counts, &mut firsts, ours, order, tree, &post, stack);

        // A column of L has the rows that start there, and those that its children pass on.
        let mut heights = post;
        heights.fill(0);
        let starts = firsts.iter().filter(|&&first| (first as usize) < n);
        starts.for_each(|&first| heights[first as usize] += 1);
        let (mut entries, mut stored, mut operations, mut updates) = (0_usize, 0.0, 0.0, 0.0);
        let mut first = 0;
        for (j, &parent) in tree.into_inner().iter().enumerate() {
            let (height, width) = (f64::from(heights[j]), f64::from(counts[j]));
            entries = entries.saturating_add(2 * counts[j] as usize);
            (stored, operations) = (stored + height + width, operations + height * (1.0 + width));
            if let Ok(parent) = usize::try_from(parent) {
                heights[parent] += heights[j].saturating_sub(1);
                // A run of columns that is short, or has one pattern, is a block with one update.
                if parent != j + 1 || (parent - first >= MERGED && counts[parent] + 1 != counts[j])
                {
                    first = j + 1;
                    updates += (height - 1.0).max(0.0) * (width - 1.0);
                }
            }
        }
        let updates = (operations > BLOCKED_RATIO * stored).then_some(updates as usize);
        Ok(Self {
            order: n,
            entries,
            updates,
        })
    }

    /// The bytes of factors whose elements have this `size`. By single columns, each has an index.
    pub fn kept(&self, size: usize) -> usize {
        let index = if self.updates.is_some() { 1 } else { 4 };
        (self.entries.saturating_mul(size + index)).saturating_add(PER_ROW * self.order)
    }

    /// The further bytes that factoring takes while it lasts.
    pub fn passing(&self, size: usize) -> usize {
        self.updates.unwrap_or(0).saturating_mul(size)
    }
}
