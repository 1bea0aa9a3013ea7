//! A system on its device, and what the choice of a method needs to know of it.

use linflow::{
    DeviceMatrix, DistributedMatrix, HostSparse, Iterative, Method, Preconditioner, Scalar,
    SparseMatrix,
};

pub enum Matrix<T: Scalar> {
    Whole(SparseMatrix<T>),
    #[allow(dead_code, reason = "only `solve_distributed` has one")]
    Distributed(DistributedMatrix<T>),
}

/// With a distributed matrix, `b` is this rank's part, and the rest is about the whole system.
pub struct Loaded<T: Scalar> {
    pub a: Matrix<T>,
    pub b: DeviceMatrix<T>,
    pub is_b_zero: bool,
    /// Whether A equals its adjoint, up to the rounding of whatever made it.
    pub is_self_adjoint: bool,
    /// How many elements of the diagonal are negative, positive, and not zero.
    pub diagonal: [usize; 3],
}

impl<T: Scalar> Matrix<T> {
    /// The matrix, or this rank's own block of it.
    pub fn local(&self) -> &SparseMatrix<T> {
        match self {
            Self::Whole(a) => a,
            Self::Distributed(a) => a.local(),
        }
    }

    /// The rows, the columns and the entries of the whole matrix.
    pub fn sizes(&self) -> ((usize, usize), usize) {
        match self {
            Self::Whole(a) => (a.shape(), a.nnz()),
            Self::Distributed(a) => (
                (a.shape().0 as usize, a.shape().1 as usize),
                a.nnz() as usize,
            ),
        }
    }

    pub fn solver(&self, method: Method, preconditioner: Preconditioner<T>) -> Iterative<T> {
        match self {
            Self::Whole(a) => Iterative::compute(method, a, preconditioner).into_inner(),
            Self::Distributed(a) => Iterative::compute(method, a, preconditioner).into_inner(),
        }
    }
}

/// Counts a matrix's entries for [`Loaded::diagonal`].
pub fn count_diagonal<T: Scalar>(entries: impl Iterator<Item = (usize, usize, T)>) -> [usize; 3] {
    let add = |[negative, positive, all]: [usize; 3], (_, _, value): (usize, usize, T)| {
        let re = value.re_im().0;
        [
            negative + usize::from(re < 0.0),
            positive + usize::from(re > 0.0),
            all + usize::from(value != T::ZERO),
        ]
    };
    entries.filter(|(i, j, _)| i == j).fold([0; 3], add)
}

/// Whether a matrix equals its adjoint, up to rounding.
pub fn is_self_adjoint<T: Scalar>(a: &HostSparse<T>) -> bool {
    let mirrored = |(i, j, value): (usize, usize, T)| {
        let mirror = a.position(j, i).map_or(T::ZERO, |at| a.values()[at]);
        let ((re, im), (mirror_re, mirror_im)) = (value.re_im(), mirror.re_im());
        (re - mirror_re).hypot(im + mirror_im) <= 1e-12 * re.hypot(im)
    };
    a.shape().0 == a.shape().1 && a.triplets().all(mirrored)
}
