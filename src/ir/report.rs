//! How a call tells the host of a numerical failure or a scalar result, without a copy.

use super::header::shared;
use crate::base::call_site::{self, NUMBER_BITS};
use crate::{Error, ErrorKind};

shared! {
    REPORT_HEADER = "report.h";

    /// The low bits of a report's code, which hold the cause.
    const CAUSE_BITS: u32 = 4;
    /// A code that names its call has its top bit set, and the call's number from this bit up to there.
    const SITE_SHIFT: u32 = 31 - NUMBER_BITS;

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
        /// The index of an input whose failure does not count, or zero. That is the side that a selection has not
        /// taken.
        pub(crate) ignored: u32 as "unsigned",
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

/// The `earlier` status, or if that is zero the `later` one, which then names the call with the number `site`.
/// A call that `is_lenient` takes a singular matrix for no failure. `status.cuh` has its twin.
#[inline]
pub(crate) fn merge(earlier: u32, later: u32, site: u32, is_lenient: bool) -> u32 {
    match later {
        _ if earlier != 0 || later == 0 => earlier,
        _ if is_lenient && later % (1 << CAUSE_BITS) == Cause::Singular as u32 => 0,
        _ if site == 0 || later >> SITE_SHIFT != 0 => later,
        _ => 1 << 31 | site << SITE_SHIFT | later,
    }
}

/// As [`merge`], for the statuses within a fused program. Above its code, each has its place in the order of the
/// problem's `failures`, which a step's own gets here. The first failure wins. `status.cuh` has its twin.
#[inline]
pub(crate) fn merge_in_order(
    earlier: u64,
    later: u64,
    (site, is_lenient): (u32, bool),
    failures: &mut u32,
) -> u64 {
    match (earlier, later >> 32) {
        _ if later == 0 => earlier,
        (0, 0) => match merge(0, later as u32, site, is_lenient) {
            0 => 0,
            code => {
                *failures = failures.saturating_add(1);
                u64::from(*failures) << 32 | u64::from(code)
            }
        },
        (0, _) => later,
        (_, 0) => earlier,
        _ => earlier.min(later),
    }
}

/// The error that a report's code, or an item's status, stands for.
pub(crate) fn failure(code: u32) -> Option<Error> {
    if code >> 31 == 1 {
        let error = failure(code % (1 << SITE_SHIFT))?;
        let site = call_site::numbered((code >> SITE_SHIFT) % (1 << NUMBER_BITS));
        return Some(site.into_iter().fold(error, Error::at));
    }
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
