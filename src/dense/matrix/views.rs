//! Views: other matrices in the same storage.

use super::device_matrix::{DeviceMatrix, clamp};
use super::read_only::MatrixView;
use crate::ir::View;
use crate::{Error, ErrorKind, Result, Scalar};

/// A part of a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Region {
    Whole,
    /// The first row and column, and the rows and columns.
    Block([usize; 4]),
    Diagonal,
}

impl Region {
    /// The region's shape within a matrix, whether it fits or not.
    pub fn shape(self, whole: &View) -> (usize, usize) {
        let (rows, cols) = (whole.rows as usize, whole.cols as usize);
        match self {
            Self::Whole => (rows, cols),
            Self::Block([.., rows, cols]) => (rows, cols),
            Self::Diagonal => (rows.min(cols), 1),
        }
    }

    #[inline]
    pub fn of(self, whole: View) -> Result<View> {
        let (m, n) = Self::Whole.shape(&whole);
        let message = match self {
            Self::Whole => return Ok(whole),
            Self::Block([top, left, rows, cols]) => {
                if top.saturating_add(rows) <= m && left.saturating_add(cols) <= n {
                    return Ok(whole.block(clamp(top), clamp(left), clamp(rows), clamp(cols)));
                }
                match [top, left, rows, cols] {
                    [_, 0, 1, _] if cols == n => format!("a {m}×{n} matrix has no row {top}"),
                    [0, _, _, 1] if rows == m => format!("a {m}×{n} matrix has no column {left}"),
                    [_, _, 1, 1] => format!("a {m}×{n} matrix has no element ({top}, {left})"),
                    _ => format!(
                        "a {rows}×{cols} block at ({top}, {left}) does not fit in a {m}×{n} matrix"
                    ),
                }
            }
            Self::Diagonal => {
                let (rows, ld) = (whole.rows.min(whole.cols), whole.ld + 1);
                if rows <= 1 || clamp(ld as usize) == ld {
                    let transposed = true;
                    return Ok(View {
                        rows,
                        cols: 1,
                        ld,
                        transposed,
                        ..whole
                    }
                    .simplified());
                }
                format!("the elements on the diagonal of a {m}×{n} matrix lie too far apart")
            }
        };
        Err(Error::new(ErrorKind::Shape, message))
    }
}

/// A view copies nothing and launches nothing, and every operation takes one. It is a snapshot:
/// later writes to the matrix do not change it. It keeps all of the matrix's storage alive, and while
/// it lives a write to the matrix copies that first.
///
/// A [`MatrixView`] cannot be written. Use [`col_mut`](Self::col_mut) and its like for that.
///
/// A view that does not fit is a failed matrix, which fails whatever uses it.
impl<T: Scalar> DeviceMatrix<T> {
    /// The transpose.
    pub fn transpose(&self) -> MatrixView<T> {
        MatrixView(self.with_view(self.view.transpose()))
    }

    /// The complex conjugate.
    pub fn conjugate(&self) -> MatrixView<T> {
        let mut conjugate = self.clone();
        conjugate.view.conjugated ^= T::DTYPE.is_complex();
        MatrixView(conjugate)
    }

    /// The conjugate transpose, which for a real matrix is the transpose.
    pub fn adjoint(&self) -> MatrixView<T> {
        let mut adjoint = self.conjugate();
        adjoint.0.view = adjoint.view.transpose();
        adjoint
    }

    /// The `rows` × `cols` block whose first element is at (`top`, `left`). To write to it, use
    /// [`block_mut`](Self::block_mut).
    #[track_caller]
    pub fn block(&self, top: usize, left: usize, rows: usize, cols: usize) -> MatrixView<T> {
        MatrixView(self.region(Region::Block([top, left, rows, cols])))
    }

    /// Row `i`, as a matrix of one row. To write to it, use [`row_mut`](Self::row_mut).
    #[track_caller]
    pub fn row(&self, i: usize) -> MatrixView<T> {
        self.block(i, 0, 1, self.ncols())
    }

    /// Column `j`. To write to it, use [`col_mut`](Self::col_mut).
    #[track_caller]
    pub fn col(&self, j: usize) -> MatrixView<T> {
        self.block(0, j, self.nrows(), 1)
    }

    /// The diagonal, as a column. The matrix need not be square. To write to it, use
    /// [`diagonal_mut`](Self::diagonal_mut).
    #[track_caller]
    pub fn diagonal(&self) -> MatrixView<T> {
        MatrixView(self.region(Region::Diagonal))
    }

    #[track_caller]
    pub(crate) fn region(&self, region: Region) -> Self {
        match region.of(self.view) {
            Ok(view) => self.with_view(view),
            Err(error) => self.refuse(region.shape(&self.view), error).into_inner(),
        }
    }

    /// Whether the matrix is conjugated and not transposed, a form that the vendor's libraries lack.
    #[inline]
    pub(crate) fn is_bare_conjugate(&self) -> bool {
        self.view.conjugated && !self.view.transposed
    }

    /// Gives the matrix, copied if it would otherwise not be `suitable`.
    #[inline]
    #[track_caller]
    pub(crate) fn arranged(mut self, suitable: impl Fn(&Self) -> bool) -> Self {
        if !suitable(&self) {
            self.view = self.view.simplified();
            if !suitable(&self) {
                return self.copy().into_inner();
            }
        }
        self
    }

    /// Gives the matrix in a form that is neither transposed nor conjugated in memory.
    #[inline]
    #[track_caller]
    pub(crate) fn plain(self) -> Self {
        self.arranged(|matrix| matrix.view.is_plain())
    }

    /// Gives the matrix in a form that is plain and has no gaps.
    #[track_caller]
    pub(crate) fn packed(self) -> Self {
        self.arranged(|matrix| matrix.view.is_packed(matrix.count()))
    }
}
