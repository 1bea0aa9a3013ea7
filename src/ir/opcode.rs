//! What a call can do, and with which operands.

use super::header::shared;
use super::sparse::{Entries, Sparse, Symbolic};

/// How a matrix product may be computed. It matters only to large products on a GPU.
///
/// Choose one for a piece of code with [`run`](Self::run), which has an example.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// The full precision of the element type, by the fastest method that has it.
    #[default]
    Default,
    /// Single-precision operands may be rounded to TF32, which keeps 11 bits, to use the tensor
    /// cores. Double precision is not affected.
    Tf32,
    /// The element type's own arithmetic in every step, as cuBLAS's pedantic modes prescribe.
    Pedantic,
}

/// What a call does. Each variant lists its operands.
///
/// - An operand may have gaps between its columns, and is aligned only to its element.
/// - It is [plain](super::view::View::is_plain), unless it is said to have *any form*. Outputs always are.
/// - No output overlaps another operand, unless the two *may be the same*.
/// - The first operand is never empty, and nor is another, unless that is said.
/// - A `perm` is `n + 1` 32-bit integers: row `i` of P·A is row `perm[i]` of A, and the last is the
///   parity of P, or [`NO_SIGN`].
/// - `notes` are as [`qr`](super::qr) describes them. What their tau and the part of the factor below
///   the diagonal mean is the back end's own affair.
/// - α and β are the call's constants, each times the 1×1 operand `alpha` or `beta` if that is
///   present. A term whose coefficient is zero is left out, so that a NaN in it has no effect.
///   If the constant itself is zero, the term's operands may have any shape.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Opcode {
    /// A call that only orders its operands and passes failures on. It never reaches a back end.
    #[default]
    Nop,
    /// `[to, from]`, both without gaps, one of them on the host or another device. Never a batch.
    Transfer,
    /// `[to, from]`: fills `to` element by element. `from` has any form.
    Map(Map),
    /// `[out, x, y, alpha, beta]`. `x` and `y` have any form, and either may be the same as `out`.
    Combine(Combine),
    /// `[c, a, b, alpha]`: c = α·a·b + β·c. `a` and `b` have any form but that of a conjugate that
    /// is not transposed.
    Product(Product),
    /// `[l, a]`, which may be the same. Reads one triangle of `a`, and writes the lower one of `l`
    /// whichever that was. It fails if a pivot is [noise](super::noise), unless it is
    /// [lenient](super::call::Call::is_lenient).
    Llt { upper: bool },
    /// `[lu, a, perm]`. The first two may be the same; `perm` is written. The factors are whole even
    /// if it fails as singular. A [lenient](super::call::Call::is_lenient) call does not, and replaces zero
    /// pivots.
    Lu,
    /// `[x, b, factor]`, and `perm` for an LU factor. `b` has any form.
    Solve(Solve),
    /// `[x, b, a]`: solves with one triangle of `a`, after any transposition. `b` has any form, and
    /// `a` any but that of a conjugate that is not transposed. With `unit` the diagonal is not read;
    /// otherwise a zero on it is a failure.
    Triangular { upper: bool, unit: bool },
    /// `[qr, a, notes]`, of any shape: Π·A·P = Q·R. `a` has any form, and may be the same as `qr`. R is
    /// the upper triangle of `qr`, and `notes` are written. It fails if `a` is not finite.
    Qr(super::qr::Factoring),
    /// `[q, qr, notes]`: the first columns of the Q of A itself, at least one for each reflector. If
    /// there may be pivots, the [unpivoted](super::qr::Factoring::Unpivoted) factor and its notes follow.
    FormQ,
    /// `[x, b, qr, notes]`, where `qr` is not wide and `b` has any form. Solves A·x = b by least
    /// squares or, with `adjoint`, finds the shortest x with Aᴴ·x = b. It fails if a column of A
    /// depends on others.
    LeastSquares { adjoint: bool },
    /// `[values, a, u, v]`: a = u·diag(values)·vᴴ, with real values from the largest down. `a` has
    /// any form and is not wide. `v` is square, and `u` is as wide as `v` or square; or both are
    /// absent. It fails if `a` is not finite.
    Svd,
    /// `[v, a, values]`. The first two may be the same. Reads one triangle of `a`, and writes the
    /// real `values`. Without `vectors`, `v` is only a workspace.
    Eigen { upper: bool, vectors: bool },
    /// `[value, factor]`, and `perm` for an LU factor: the logarithm of the modulus of the determinant,
    /// also put in the report. `factor` may be empty.
    LogDeterminant,
    /// `[value, lu, perm]`: the determinant, also put in the report. `lu` may be empty.
    Determinant,
    /// One step of an estimate of a condition number.
    Estimate(Estimate),
    /// `[value, a]`, and `b` of the same shape for a dot product. They have any form, and may be
    /// empty. The value is also put in the report, unless the call is a batch.
    Reduce(Reduction),
    /// Moves or adds the items of batches. Never a batch itself.
    Indexed(Indexed),
    /// `[value, x, y]`, also put in the report. For an operand that is absent, the first constant
    /// stands in. A trace has [`Apply`](Self::Apply) in its place.
    Arithmetic(Arithmetic),
    /// `[out, x, y, z]`: a function of the elements in each place. An input has any form, may be the same as `out`, and
    /// is repeated if it has one row or column. For an absent `y` the first constant stands in, and for `x` or `z` the
    /// second. `out` has no gaps, and if it is one element, that is also put in the report.
    Apply(Elementary),
    /// `[out, inputs…]`: as `Apply`, for the [`Formula`](super::Formula) that the call has as its
    /// [attachment](super::call::Call::attachment). `out` may be real. The first constant counts the instructions.
    Formula,
    /// `[out, from]`: the Fourier transform of each column and, with `plane`, of each row. `from` has
    /// any form, and `out` is a whole buffer. The type is the complex one, though an operand may be
    /// real. An inverse is normalised. Never a batch.
    Fft { kind: Fourier, plane: bool },
    /// An operation on a sparse matrix. Never a batch.
    Sparse(Sparse),
    /// An operation that finds a sparse matrix's pattern.
    Symbolic(Symbolic),
    /// An operation that finds the values for a pattern.
    Entries(Entries),
    /// Runs the [script](super::script) that the call has as its [attachment](super::call::Call::attachment), on any
    /// number of operands.
    Script,
    /// A step in finding the sizes of rows and columns. Never a batch.
    Scaling(super::scaling::Scaling),
    /// `[work, b, pattern, values, blocks]`: one slice of conjugate gradients, as
    /// [`cg`](super::cg) describes it. Never a batch.
    Cg { start: CgStart, last: bool },
    /// Runs the procedure that the call has as its [attachment](super::call::Call::attachment), on any number of
    /// operands. It is planned as [solo](crate::backend::interface::Cost::Solo), and so is a group of its own.
    Procedure,
    /// Runs a compiled program, which the call has as its [attachment](super::call::Call::attachment), on the
    /// operands that [`linkage`](super::program::linkage) lists. The first constant is the work in one item.
    Program(Delivery),
}

/// Where the results of [`Opcode::Program`] go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Delivery {
    Device {
        can_fail: bool,
    },
    Host,
    /// To the host, where each item is another caller's, and has its status in its record.
    HostGroup,
}

impl Opcode {
    /// Whether a call works on dense matrices alone, and can be a batch. A program can fuse such calls.
    pub fn is_dense(self) -> bool {
        match self {
            Self::Combine(kind) => !matches!(
                kind,
                Combine::Checked | Combine::FirstFailure | Combine::Masked
            ),
            Self::Nop
            | Self::Map(_)
            | Self::Product(_)
            | Self::Llt { .. }
            | Self::Lu
            | Self::Solve(_)
            | Self::Triangular { .. }
            | Self::Qr(_)
            | Self::FormQ
            | Self::LeastSquares { .. }
            | Self::Svd
            | Self::Eigen { .. }
            | Self::LogDeterminant
            | Self::Determinant
            | Self::Estimate(_)
            | Self::Reduce(_)
            | Self::Apply(_) => true,
            Self::Transfer
            | Self::Arithmetic(_)
            | Self::Formula
            | Self::Indexed(_)
            | Self::Fft { .. }
            | Self::Sparse(_)
            | Self::Symbolic(_)
            | Self::Entries(_)
            | Self::Script
            | Self::Scaling(_)
            | Self::Cg { .. }
            | Self::Procedure
            | Self::Program(_) => false,
        }
    }

    /// Whether the values of its operands can make a call fail, so that a batch needs statuses.
    pub fn can_fail(self) -> bool {
        match self {
            Self::Triangular { unit, .. } => !unit,
            Self::Program(delivery) => delivery == Delivery::Device { can_fail: true },
            Self::Llt { .. }
            | Self::Lu
            | Self::Qr(_)
            | Self::LeastSquares { .. }
            | Self::Svd
            | Self::Eigen { .. } => true,
            Self::Nop
            | Self::Transfer
            | Self::Map(_)
            | Self::Combine(_)
            | Self::Product(_)
            | Self::Solve(_)
            | Self::FormQ
            | Self::LogDeterminant
            | Self::Determinant
            | Self::Estimate(_)
            | Self::Reduce(_)
            | Self::Indexed(_)
            | Self::Arithmetic(_)
            | Self::Apply(_)
            | Self::Formula
            | Self::Fft { .. }
            | Self::Sparse(_)
            | Self::Symbolic(_)
            | Self::Entries(_)
            | Self::Script
            | Self::Scaling(_)
            | Self::Cg { .. }
            | Self::Procedure => false,
        }
    }
}

/// What [`Opcode::Product`] knows of its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Product {
    General(Precision),
    /// Both are plain. `a`, or with `right` `b`, is self-adjoint: one triangle of it is read, and of
    /// its diagonal the real part. `alpha` is absent.
    SelfAdjoint {
        upper: bool,
        right: bool,
    },
    /// `b` is the adjoint of `a`, which is plain or an adjoint. The constants are real, and `alpha`
    /// is absent. Only one triangle of `c` is touched, and its diagonal becomes real.
    RankUpdate {
        upper: bool,
    },
}

/// Which system [`Opcode::Solve`] solves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Solve {
    Llt,
    Lu,
    LuTranspose,
    LuAdjoint,
}

/// Which transform [`Opcode::Fft`] makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Fourier {
    Forward,
    Inverse,
    /// From real columns to the first [`half`](super::fourier::half) of their spectra.
    Real,
    /// From half spectra back to real columns. Once any rows are transformed, the imaginary parts of the
    /// terms that mirror themselves, the first and for an even length the last, are ignored.
    InverseReal,
}

shared! {
    OPCODE_HEADER = "opcode.h";

    /// Where a slice of [`Opcode::Cg`] begins.
    pub(crate) enum CgStart {
        Zero,
        /// A start at the x that `work` holds.
        Guess,
        /// A start where the slice before ended. If that had stopped, this one only reports it again.
        Resume,
    }

    /// What [`Opcode::Combine`] writes.
    pub(crate) enum Combine {
        /// α·x + β·y, without the terms whose matrices are absent.
        Sum,
        /// α + β·y, where `x` is absent and `y` may be.
        Shift,
        /// x·y, element by element.
        Product,
        /// x / y, element by element.
        Quotient,
        /// x / α.
        Divide,
        /// `x`, whose elements are real and of any precision.
        CastReal,
        /// `x`, whose elements are complex and of any precision. A real output gets the real part.
        CastComplex,
        /// Row `i` of `x` times s / (s² + α²), where s is element `i` of the real column `y`; or zeros
        /// if s is at most β times the first element of `y`.
        Filter,
        /// `x`. The call fails with the status `y`, unless that is zero.
        Checked,
        /// The statuses `x` and `y`, [merged](super::report::merge). Either may be absent. The first constant is
        /// the number of the call, and the second is whether that is lenient. The type is `f32`, for its size.
        FirstFailure,
        /// `x`, or NaNs unless the status `y` is zero. The `ld` of `y` is zero.
        Masked,
    }

    /// What [`Opcode::Reduce`] computes.
    pub(crate) enum Reduction {
        Dot,
        Sum,
        MaxAbs,
        SquaredNorm,
        Norm,
    }

    /// What [`Opcode::Arithmetic`] computes.
    pub(crate) enum Arithmetic {
        Add,
        Sub,
        Mul,
        Div,
        Neg,
        Sqrt,
        Conj,
    }

    /// What [`Opcode::Apply`] computes. The names are those of `f64`'s methods, and a truth is one or zero. The
    /// functions of two operands begin at `Add`.
    pub(crate) enum Elementary {
        Copy,
        Neg,
        Conj,
        Abs,
        Signum,
        Sqrt,
        Cbrt,
        Exp,
        Exp2,
        ExpM1,
        Ln,
        Log2,
        Log10,
        Ln1p,
        Sin,
        Cos,
        Tan,
        Asin,
        Acos,
        Atan,
        Sinh,
        Cosh,
        Tanh,
        Asinh,
        Acosh,
        Atanh,
        Floor,
        Ceil,
        Round,
        Trunc,
        IsFinite,
        /// Whether the status `x` is zero. In a trace, `x` is the matrix whose status that will be.
        Succeeded,
        Add,
        Sub,
        Mul,
        /// x·y, but zero where `x` is, whatever `y` is.
        Weighted,
        Div,
        Rem,
        Pow,
        Atan2,
        Hypot,
        Min,
        Max,
        Copysign,
        Less,
        LessOrEqual,
        Equal,
        /// `y` where `x` is true, and else `z`. `x` is real, of either precision.
        Select,
    }

    /// What [`Opcode::Map`] writes.
    pub(crate) enum Map {
        /// The identity matrix, which has no source.
        Identity,
        /// The lower triangle, with zeros above.
        Lower,
        /// The lower triangle, with ones on the diagonal.
        UnitLower,
        /// The upper triangle, with zeros below.
        Upper,
        /// The upper triangle, with ones on the diagonal.
        UnitUpper,
        /// The lower triangle, with its adjoint above and a real diagonal.
        SelfAdjoint,
        /// The matrix P of a `perm`.
        Permutation,
    }

    /// The last word of the `perm` of a singular matrix.
    pub(crate) const NO_SIGN: u32 = 2;

    /// What [`Opcode::Estimate`] computes.
    ///
    /// The first two have `[out, from, factor]`, and scale `out` by 2ᵉ: e is the binary exponent of the first
    /// element of `factor`, times the second constant, rounded towards zero.
    pub(crate) enum Estimate {
        /// Each element over its modulus, or one for a zero.
        Signs,
        /// In each column, a one in the place of the first largest element, and zeros elsewhere.
        Peaks,
        /// `[value, x, y]`, of one shape, which may be empty: one over the product of their largest moduli, but
        /// at most one, and zero if anything is not finite. It is also put in the report, unless the call
        /// is a batch.
        Reciprocal,
    }

    /// What [`Opcode::Indexed`] writes.
    ///
    /// The operands are `[out, x, y, offsets, members]`. The call is no batch, but `x` and `y` are: their
    /// views have strides, and any form. They may be empty, and have every item that is named.
    ///
    /// `out` has no gaps and, but for [`Tile`](Self::Tile), an item in each column. `members` has 32-bit
    /// integers: a row of indices into `x`, and perhaps below it one into `y`. If it is absent, member
    /// `k` is item `k`. Item `k` of a sum takes the members from `offsets[k]` to `offsets[k + 1]`, in
    /// that order.
    pub(crate) enum Indexed {
        /// Item `k` is member `k`, bit for bit unless `x` is conjugated.
        Gather,
        /// Item `members[k]` becomes item `k` of `x`, and the others stay. No two members are equal.
        Scatter,
        Sum,
        /// Sums of the products of an item of `x` and one of `y`.
        SumProducts,
        /// The first status that is not zero, of `x` and `y`, either of which may be absent. Without
        /// `offsets`, there is one item, and the first constant counts its members. The type is `f32`,
        /// for its size.
        FirstFailure,
        /// The matrix that the items of `x` tile, downwards first.
        Tile,
        /// The tiles of a matrix, as items: `x` is one matrix, and the parts of the first constant are
        /// the shape of a tile.
        Untile,
    }
}

impl Reduction {
    /// Whether the value is real, whatever the elements are.
    pub fn is_real(self) -> bool {
        matches!(self, Self::MaxAbs | Self::SquaredNorm | Self::Norm)
    }
}

impl Elementary {
    /// How many operands it has.
    pub fn arity(self) -> usize {
        1 + usize::from(self as u32 >= Self::Add as u32) + usize::from(self == Self::Select)
    }
}
