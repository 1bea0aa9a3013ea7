//! How a call tells the host of a numerical failure or a scalar result, without a copy.

use super::header::shared;
use crate::{Error, ErrorKind};

shared! {
    REPORT_HEADER = "report.h";

    /// The low bits of a report's code, which hold the cause.
    const CAUSE_BITS: u32 = 4;

    /// Why a factorization stopped.
    pub(crate) enum Cause {
        NotPositive = 1,
        Singular,
        NotFinite,
        InputNotFinite,
        /// An overflow, or an iteration that did not end. The kernels do not tell those apart.
        NoResult,
        RankDeficient,
        /// An iteration that did not end. Only the CPU reports it.
        NoConvergence,
        NotReal,
    }

    /// A call's outcome. It is zeroed before the launch, written by the call, and read once its event is
    /// complete.
    #[derive(Debug)]
    pub(crate) struct Report {
        /// Zero for a success, or else the pivot above the [`Cause`].
        pub(crate) code: u32 as "unsigned",
        /// One kernel's note to another that the input held a NaN or an infinity.
        not_finite: u32 as "unsigned",
        /// One kernel's note to another that the diagonal of a self-adjoint input was not real.
        not_real: u32 as "unsigned",
        padding: u32 as "unsigned",
        /// The bytes of a scalar result.
        pub(crate) value: [u64; 2] as "unsigned long long[2]",
    }
}

impl Report {
    pub(crate) fn fail(&mut self, cause: Cause, pivot: usize) {
        self.code = (pivot as u32) << CAUSE_BITS | cause as u32;
    }

    pub fn with_value(value: u64) -> Self {
        let value = [value, 0];
        Self {
            value,
            ..Self::default()
        }
    }

    pub fn value(&self) -> [u64; 2] {
        self.value
    }

    pub fn failed(&self) -> bool {
        self.code != 0
    }

    pub fn failure(&self) -> Option<Error> {
        failure(self.code)
    }
}

/// The error that a report's code, or an item's status, stands for.
pub(crate) fn failure(code: u32) -> Option<Error> {
    let pivot = (code >> CAUSE_BITS) as usize;
    let (kind, message) = match code % (1 << CAUSE_BITS) {
        0 => return None,
        cause if cause == Cause::NotPositive as u32 => (
            ErrorKind::NotPositiveDefinite { pivot },
            format!(
                "the matrix is not positive definite: Cholesky pivot {pivot} is not a \
                 positive finite number, or is only rounding noise; if the matrix is singular \
                 use `Svd`, and otherwise look for a NaN or an infinity in it, or if it is \
                 indefinite use `Lu`"
            ),
        ),
        cause if cause == Cause::Singular as u32 => (
            ErrorKind::Singular { pivot },
            format!(
                "the matrix is singular: pivot {pivot} is zero, or only rounding noise; `Svd` \
                 gives a least-squares solution"
            ),
        ),
        cause if cause == Cause::NotReal as u32 => (
            ErrorKind::InvalidInput,
            "the matrix is not self-adjoint: its diagonal is not real; to solve a complex \
             symmetric system, use `Lu`"
                .into(),
        ),
        cause if cause == Cause::InputNotFinite as u32 => (
            ErrorKind::NotFinite,
            "the matrix holds a NaN or an infinity".into(),
        ),
        cause if cause == Cause::NoResult as u32 => (
            ErrorKind::NotFinite,
            "the decomposition has no finite result, as when it overflows; scale the matrix".into(),
        ),
        cause if cause == Cause::NoConvergence as u32 => (
            ErrorKind::NoConvergence,
            "the decomposition did not converge; if the elements are extreme, scale them".into(),
        ),
        cause if cause == Cause::RankDeficient as u32 => (
            ErrorKind::RankDeficient { index: pivot },
            format!(
                "the matrix is rank deficient: column {pivot} (of a wide matrix, that row) \
                     depends on those before it; use `Svd`"
            ),
        ),
        _ => (
            ErrorKind::NotFinite,
            format!(
                "LU pivot {pivot} is not finite: the matrix holds a NaN or an infinity, or \
                     the elimination overflowed"
            ),
        ),
    };
    Some(Error::new(kind, message))
}
