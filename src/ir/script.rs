//! Scripts: passes over vectors, with scalar arithmetic and jumps between them, that a back end runs without the host.
//!
//! [`Opcode::Script`](super::Opcode::Script) runs one until it pauses. The call's first operand is the script's
//! *state*, a column of `f64`: the code of its latest pause, the back end's place in the script, both parts of each
//! register, and then the log. Its first constant's parts are the code that it is to resume from, or [`BEGIN`], and its
//! work. If the script has paused with another code, the call does nothing. So the host may queue calls before it knows
//! how the last one ended.

use std::any::Any;
use std::sync::OnceLock;

use super::call::Call;
use super::header::shared;
use super::opcode::Elementary;

shared! {
    SCRIPT_HEADER = "script.h";

    /// The code for a first call. No pause has it.
    pub(crate) const BEGIN: u32 = 0;
    /// The numbers in a state before the registers.
    pub(crate) const STATE_HEAD: usize = 2;
    /// The part of [`Sweep::Orthogonalize`] that is run. Ranks add up their coefficients between the last two.
    pub(crate) enum GramSchmidt {
        Whole,
        /// One round's coefficients go into the column.
        Project,
        /// The parts that the column names are taken from the vector.
        Subtract,
    }

    /// A pivot is lost to cancellation if it is at most so many epsilons of the diagonal element that it came from.
    pub(crate) const LOST_PIVOT: f64 = 16.0;
}

/// A complex number in double precision. In a script of a real type, it is real.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Register(pub u32);

/// A column of a plain operand: the first, or the one whose index a register holds. Two that differ do not overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Vector {
    pub operand: usize,
    pub len: u32,
    pub column: Option<Register>,
}

/// A sparse matrix, by the operands that hold its pattern and its plain values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Csr {
    pub pattern: usize,
    pub values: usize,
    pub rows: u32,
    pub entries: u32,
}

/// A scalar or, in a pass, the element of a vector in the present row.
#[derive(Clone, Debug)]
pub(crate) enum Expr {
    Number(f64),
    Register(Register),
    Element(Vector),
    /// The product of a sparse matrix with a vector.
    Product(Csr, Vector),
    /// The product of diagonal blocks of this order, as [`Sparse::Blocks`](super::Sparse::Blocks) lays them out.
    Blocks {
        blocks: usize,
        order: u32,
        x: Vector,
    },
    /// A function of so many operands as it takes. A pass has only `Add`, `Sub`, `Mul` and `Div`, where a divisor
    /// counts as real. Scalars also have `Conj`, `Abs`, `IsFinite` and `Select`, and of real parts `Copy`, `Sqrt`,
    /// `Hypot`, `Max`, `Less` and `LessOrEqual`.
    Apply(Elementary, Vec<Self>),
}

/// What a pass does in each row.
#[derive(Clone, Debug)]
pub(crate) enum Statement {
    /// Writes an element, unless there is a `guard` and that is zero.
    Assign {
        to: Vector,
        value: Expr,
        guard: Option<Register>,
    },
    /// The sum of conj(x)·y over the rows, in double precision.
    Dot { to: Register, x: Expr, y: Expr },
    /// The sum of the squared moduli, in double precision.
    Squares { to: Register, x: Expr },
}

/// Statements that are run in order for each row, while the rows are run in any order.
///
/// It has at most one sparse product. It reads no register that it writes, and writes no vector that it multiplies. It
/// does not use a vector again after a guarded write.
#[derive(Clone, Debug)]
pub(crate) struct Pass {
    pub rows: u32,
    pub statements: Vec<Statement>,
}

/// One triangle of a square matrix, without the diagonal.
///
/// A GPU needs its *levels*, whose rows depend only on those of earlier ones. Their operand has `levels + 1` offsets
/// into the rows, in that order. For [`Sweep::Eliminate`] a list of those follows, with three integers for each: its
/// index, and where its entries in the triangle begin and end.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Triangle {
    pub matrix: Csr,
    pub is_upper: bool,
    pub schedule: usize,
    pub levels: u32,
}

/// A step that all threads share.
#[derive(Clone, Debug)]
pub(crate) enum Sweep {
    Pass(Pass),
    /// Takes from `w` its parts along the first `count` columns of the operand `basis`, by classical Gram–Schmidt,
    /// twice. `column` gets their coefficients, and then the norm of what is left, as `norm` does. `size` is the norm
    /// of `w` before.
    Orthogonalize {
        part: GramSchmidt,
        basis: usize,
        count: Register,
        w: Vector,
        column: Vector,
        size: Register,
        norm: Register,
    },
    /// Solves with a triangle and the diagonal whose reciprocals are `inverses`, or else ones. `x` begins as the
    /// right-hand side.
    ///
    /// On a GPU the matrix has no other entries, and its rows are in the order of the levels, so these need no list.
    /// The script writes neither its values nor the reciprocals.
    Substitute {
        triangle: Triangle,
        inverses: Option<Vector>,
        x: Vector,
    },
    /// Turns the values of a matrix that has all of its diagonal into those of its incomplete LU factors, and gives the
    /// pivots' reciprocals. The triangle is the lower one.
    ///
    /// A [lost pivot](LOST_PIVOT) is replaced by its diagonal element, and that of a row of zeros by one. Any other
    /// pivot that is zero, or with `is_definite` lacks its diagonal element's sign, gets a reciprocal of zero.
    Eliminate {
        triangle: Triangle,
        is_definite: bool,
        inverses: Vector,
    },
}

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Sweep(Sweep),
    Set(Register, Expr),
    /// Puts a real number into the log, at an index within it.
    Log {
        index: Expr,
        value: Expr,
    },
    /// Goes to the step with this index, unless the condition holds.
    Jump {
        unless: Expr,
        to: usize,
    },
    /// Ends the call, if the condition holds.
    Pause {
        when: Expr,
        code: u32,
    },
}

/// The last step is one that control does not pass. A register is set before it is read.
#[derive(Default)]
pub(crate) struct Script {
    pub steps: Vec<Step>,
    pub registers: u32,
    /// What a back end has made of the script, for later calls.
    pub prepared: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl Script {
    pub fn of(call: &Call) -> &Self {
        call.attached()
    }

    /// Where the log begins in the state.
    pub fn log_start(&self) -> usize {
        STATE_HEAD + 2 * self.registers as usize
    }
}

impl Expr {
    /// Whether this, or any expression within it, `is` so.
    pub fn any(&self, is: &mut impl FnMut(&Self) -> bool) -> bool {
        is(self)
            || matches!(self, Self::Apply(_, operands) if operands.iter().any(|each| each.any(is)))
    }
}

impl Statement {
    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        let (first, second) = match self {
            Self::Assign { value: x, .. } | Self::Squares { x, .. } => (x, None),
            Self::Dot { x, y, .. } => (x, Some(y)),
        };
        [first].into_iter().chain(second)
    }

    /// The register that gets the statement's sum, if it has one.
    pub fn sum(&self) -> Option<Register> {
        match *self {
            Self::Assign { .. } => None,
            Self::Dot { to, .. } | Self::Squares { to, .. } => Some(to),
        }
    }
}

impl Pass {
    /// Whether any expression in the pass `is` so.
    pub fn any(&self, mut is: impl FnMut(&Expr) -> bool) -> bool {
        let mut expressions = self.statements.iter().flat_map(Statement::expressions);
        expressions.any(|expression| expression.any(&mut is))
    }

    /// The sparse product, if there is one.
    pub fn product(&self) -> Option<(Csr, Vector)> {
        let mut found = None;
        self.any(|expression| {
            if let Expr::Product(matrix, x) = *expression {
                found = Some((matrix, x));
            }
            found.is_some()
        });
        found
    }

    /// About how many elements and entries it moves.
    pub fn traffic(&self) -> u64 {
        let (rows, mut traffic) = (u64::from(self.rows), 0);
        self.any(|expression| {
            traffic += match *expression {
                Expr::Element(_) => rows,
                Expr::Product(matrix, _) => rows + 2 * u64::from(matrix.entries),
                Expr::Blocks { order, .. } => rows * u64::from(order),
                Expr::Number(_) | Expr::Register(_) | Expr::Apply(..) => 0,
            };
            false
        });
        traffic + rows
    }
}
