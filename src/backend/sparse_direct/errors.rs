//! The errors that all solvers give for a matrix that cannot be factored.

use crate::backend::interface::{Budget, Charge};
use crate::{Error, ErrorKind, Result};

/// Counts so many bytes towards the limit, with an error that names the factors.
pub(super) fn charge(budget: &dyn Budget, bytes: usize) -> Result<Charge> {
    budget.charge(bytes).map_err(|error| {
        let message = format!("the sparse factors or their workspace do not fit: {error}");
        Error::new(error.kind(), message)
    })
}

pub(super) fn not_finite() -> Error {
    let message = "the matrix holds a NaN or an infinity";
    Error::new(ErrorKind::NotFinite, message)
}

pub(super) fn not_positive(pivot: usize) -> Error {
    let message = format!(
        "the matrix is not positive definite: the Cholesky pivot of row {pivot} is not positive; \
         it may be singular, as it is with too few boundary conditions, or if it is indefinite, use `SparseLdlt`"
    );
    Error::new(ErrorKind::NotPositiveDefinite { pivot }, message)
}

pub(super) fn zero_line(pivot: usize) -> Error {
    let message = format!("the matrix is singular: row or column {pivot} is zero");
    Error::new(ErrorKind::Singular { pivot }, message)
}

pub(super) fn singular(pivot: usize) -> Error {
    let message = "the matrix is singular, as it is with too few boundary conditions, or so nearly singular that \
                   rounding decides its solutions";
    Error::new(ErrorKind::Singular { pivot }, message)
}
