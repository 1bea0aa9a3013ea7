//! Writes the statements of one step.

use std::cell::RefCell;

use num_complex::Complex;

use super::geometry::{TENSOR_THREADS, Target, is_small_cholesky};
use super::layout::{Layout, Memory};
use super::tiles;
use crate::base::scalar::Dtype;
use crate::ir::program::{ADDEND, Code, Id, Operand, Role, Step};
use crate::ir::{
    Call, Combine, Elementary, Map, Opcode, Product, Reduction, Solve, View, rank_tolerance,
};

/// The names of a step's operands in the source.
const NAMES: [&str; 5] = ["out", "a", "b", "c", "d"];

/// What is written for all steps of a program.
pub(super) struct Writer<'a> {
    pub code: &'a Code,
    pub layout: Layout,
    pub target: Target,
    /// The loops that are open.
    pub depth: usize,
    /// The pieces in registers that have been named, in turn.
    pub named: RefCell<Vec<Id>>,
    /// The offset in the data of the present step's numbers.
    pub numbers: usize,
}

/// A coefficient in the source.
enum Weight {
    Zero,
    One,
    MinusOne,
    /// The name of a number that is not zero.
    Number(&'static str),
    /// The name of a value that may be zero.
    Variable(&'static str),
}

impl Weight {
    /// The expression for the coefficient times `x`, unless that term is left out.
    fn times(&self, x: &str) -> Option<String> {
        match self {
            Self::Zero => None,
            Self::One => Some(x.into()),
            Self::MinusOne => Some(format!("-{x}")),
            Self::Number(name) => Some(format!("scale({name}, {x})")),
            Self::Variable(name) => Some(format!("weighted({name}, {x})")),
        }
    }

    fn value(&self) -> &'static str {
        match self {
            Self::Zero => "zero()",
            Self::One => "make(1, 0)",
            Self::MinusOne => "make(-1, 0)",
            Self::Number(name) | Self::Variable(name) => name,
        }
    }
}

fn sum(terms: [Option<String>; 2]) -> String {
    let terms = terms.into_iter().flatten();
    terms
        .reduce(|x, y| format!("{x} + {y}"))
        .unwrap_or("zero()".into())
}

fn fill(value: &str) -> String {
    format!("fill(out, [&](int i, int j) {{ return {value}; }});")
}

/// The name of a piece of storage that is in registers.
pub(super) fn register(storage: Id) -> String {
    format!("local{storage}")
}

impl Writer<'_> {
    /// The expression for the address of a piece of storage's memory.
    fn memory(&self, storage: Id) -> String {
        match self.layout.places[storage as usize].memory {
            Memory::Registers => format!(
                "(char*){}",
                register(*self.named.borrow_mut().push_mut(storage))
            ),
            Memory::Own => "own()".into(),
            Memory::Spill => "frame.spill".into(),
            Memory::Data => "data()".into(),
            Memory::Status => unreachable!("a status is no operand"),
        }
    }

    pub fn status(&self, id: Id) -> String {
        format!("frame.statuses[{}]", self.layout.places[id as usize].offset)
    }

    /// The index of the slices in the innermost loop.
    pub fn slice(&self) -> String {
        format!("frame.slices[{}]", self.depth - 1)
    }

    /// The expression for an operand: a `View`, or a pointer to integers.
    pub fn operand(&self, operand: &Operand, is_integers: bool) -> String {
        let view = self.layout.view(self.code, operand);
        let mut address = format!("{} + {}", self.memory(operand.value), view.address);
        if view.stride != 0 {
            address += &format!(" + {} * {}", self.slice(), view.stride);
        }
        if is_integers {
            return format!("reinterpret_cast<int*>({address})");
        }
        let (View { rows, cols, .. }, (down, across)) = (view, view.steps());
        let element = if usize::from(view.element) == self.code.dtype.size() {
            "T"
        } else {
            "Real"
        };
        let conjugated = if view.conjugated { ", true" } else { "" };
        let is_local = self.layout.places[operand.value as usize].memory == Memory::Registers;
        let kind = if is_local { "Local" } else { "View" };
        format!("{kind}<{element}, {rows}, {cols}, {down}, {across}{conjugated}>({address})")
    }

    /// The expression for all of a piece of storage.
    pub fn whole(&self, value: Id) -> String {
        let (view, index, role) = (
            self.code.storage[value as usize].shape.view(),
            0,
            Role::Read,
        );
        self.operand(
            &Operand {
                index,
                value,
                view,
                role,
            },
            false,
        )
    }

    /// The statement of a step that reads statuses or selects between them, if it is one.
    fn on_statuses(&self, step: &Step) -> Option<String> {
        let status = |index| {
            step.operand(index)
                .map_or("0".into(), |x| self.status(x.value))
        };
        if step.opcode == Opcode::Apply(Elementary::Succeeded) {
            let (out, status) = (self.operand(&step.output(), false), status(1));
            return Some(format!(
                "if (rank() == 0) {out}.set(0, 0, make({status} == 0, 0));"
            ));
        }
        let is_status = self.layout.places[step.output().value as usize].memory == Memory::Status;
        let condition = self.operand(step.operand(1).filter(|_| is_status)?, false);
        let [to, then, otherwise] = [0, 2, 3].map(status);
        Some(format!(
            "{to} = real({condition}(0, 0)) > 0 ? {then} : {otherwise};"
        ))
    }

    /// Gives the offset of a step's numbers, which its text calls `numbers`. So steps that differ only in those have
    /// one text.
    pub fn begin_numbers(&mut self) -> usize {
        self.numbers = self
            .layout
            .data
            .len()
            .next_multiple_of(self.code.dtype.size());
        self.numbers
    }

    /// The expression for a number, which goes into the data.
    fn number(&mut self, value: Complex<f64>) -> String {
        let (size, singles) = (self.code.dtype.size(), [value.re as f32, value.im as f32]);
        let bytes = match self.code.dtype.real() {
            Dtype::F32 => bytemuck::bytes_of(&singles),
            _ => bytemuck::bytes_of(&value),
        };
        let offset = self.layout.add_number(&bytes[..size]);
        format!("number(numbers + {})", offset - self.numbers)
    }

    /// Declares α or β, which the 1×1 operand with this index multiplies if the step has that.
    fn weight(
        &mut self,
        call: &Call,
        which: usize,
        operand: Option<usize>,
        lines: &mut Vec<String>,
    ) -> Weight {
        let (name, constant) = (["alpha", "beta"][which], call.constants[which]);
        let operand = operand.filter(|&index| call.args[index].is_present());
        let weight = match (constant.re, constant.im) {
            (0.0, 0.0) => return Weight::Zero,
            (1.0, 0.0) => Weight::One,
            (-1.0, 0.0) => Weight::MinusOne,
            _ if operand.is_none() => {
                lines.push(format!("const T {name} = {};", self.number(constant)));
                return Weight::Number(name);
            }
            _ => {
                lines.push(format!(
                    "const T constant{which} = {};",
                    self.number(constant)
                ));
                Weight::Number(["constant0", "constant1"][which])
            }
        };
        let Some(value) =
            operand.and_then(|index| weight.times(&format!("{}(0, 0)", NAMES[index])))
        else {
            return weight;
        };
        lines.push(format!("const T {name} = {value};"));
        Weight::Variable(name)
    }

    /// The statements of a step, without its barrier. `factor` names the `Cholesky` that the step makes or solves
    /// with, if it does, and says whether that must be stored too.
    pub fn step(&mut self, step: &Step, factor: Option<(&str, bool)>) -> Vec<String> {
        if let Some(statement) = self.on_statuses(step) {
            return vec![statement];
        }
        let call = step.call();
        let is_integers = |index| match step.opcode {
            Opcode::Map(Map::Permutation) => index == 1,
            Opcode::Lu | Opcode::LogDeterminant | Opcode::Determinant => index == 2,
            Opcode::Solve(_) | Opcode::LeastSquares { .. } => index == 3,
            Opcode::Qr(_) => index >= 2,
            Opcode::FormQ => index == 2 || index == 4,
            _ => false,
        };
        let declare = |operand: &Operand| {
            let name = NAMES[usize::from(operand.index)];
            format!(
                "const auto {name} = {};",
                self.operand(operand, is_integers(operand.index))
            )
        };
        let mut lines = Vec::from_iter(step.operands.iter().map(declare));
        let status = step
            .status
            .map_or(String::new(), |id| format!("{} = ", self.status(id)));
        let (lenient, is_real) = (call.is_lenient(), step.dtype != self.code.dtype);
        let on_tensor_cores = self.suits_tensor_cores(step, &call);
        let perm = if call.args[2].is_present() {
            "b"
        } else {
            "nullptr"
        };
        let statement = match step.opcode {
            Opcode::Map(kind) => fill(match kind {
                Map::Identity => "make(i == j, 0)",
                Map::Lower => "i >= j ? a(i, j) : zero()",
                Map::UnitLower => "i > j ? a(i, j) : make(i == j, 0)",
                Map::Upper => "i <= j ? a(i, j) : zero()",
                Map::UnitUpper => "i < j ? a(i, j) : make(i == j, 0)",
                Map::SelfAdjoint => "mirrored(a)(i, j)",
                Map::Permutation => "make(a[i] == j, 0)",
            }),
            Opcode::Combine(kind) => self.combine(&call, kind, &mut lines),
            Opcode::Product(kind) => self.product(&call, (kind, on_tensor_cores), &mut lines),
            Opcode::Apply(function) => {
                let [x, y, z] = [1, 2, 3].map(|index| match call.args[index] {
                    _ if index > function.arity() => "zero()".into(),
                    view if view.is_present() => {
                        let [i, j] = [(view.rows, "i"), (view.cols, "j")]
                            .map(|(len, k)| if len > 1 { k } else { "0" });
                        format!("{}({i}, {j})", NAMES[index])
                    }
                    _ => self.number(call.constants[index % 2]),
                });
                fill(&format!(
                    "elementary(Elementary::{function:?}, {x}, {y}, {z}, {is_real})"
                ))
            }
            Opcode::Reduce(kind) => {
                let View { rows, cols, .. } = call.args[1];
                let sum =
                    |term| format!("sum<{rows}, {cols}>([&](int i, int j) {{ return {term}; }})");
                let value = match kind {
                    Reduction::Dot => sum("conj(a(i, j)) * b(i, j)"),
                    Reduction::Sum => sum("a(i, j)"),
                    Reduction::MaxAbs => "max_abs(a)".into(),
                    Reduction::SquaredNorm => "program::squared_norm(a)".into(),
                    Reduction::Norm => "program::norm(a)".into(),
                };
                format!("const T value = {value}; {}", fill("value"))
            }
            Opcode::Llt { upper } => match factor {
                Some((name, is_stored)) => {
                    lines.extend(is_stored.then(|| format!("{name}.store(out);")));
                    format!("{status}{name}.status;")
                }
                None => format!(
                    "{status}cholesky(out, {}, {lenient});",
                    if upper { "a.adjoint()" } else { "a" }
                ),
            },
            Opcode::Lu => {
                let is_in_place =
                    step.operand(0).map(|out| out.value) == step.operand(1).map(|a| a.value);
                lines.extend((!is_in_place).then(|| fill("a(i, j)") + " barrier();"));
                format!("{status}lu(out, b, {lenient});")
            }
            Opcode::Solve(kind) => solve(kind, factor.map(|(name, _)| name)),
            Opcode::Triangular { upper, unit } => {
                format!(
                    "const auto t = triangle<{upper}, {unit}>(b); t.solve(out, a); {status}t.status();"
                )
            }
            Opcode::LogDeterminant => {
                format!("if (rank() == 0) out.set(0, 0, determinant(a, {perm}, true));")
            }
            Opcode::Determinant => {
                "if (rank() == 0) out.set(0, 0, determinant(a, b, false));".into()
            }
            Opcode::Qr(_)
            | Opcode::FormQ
            | Opcode::LeastSquares { .. }
            | Opcode::Svd
            | Opcode::Eigen { .. } => {
                format!("{} {status}step.report.code;", orthogonal(step, &call))
            }
            Opcode::Nop
            | Opcode::Transfer
            | Opcode::Arithmetic(_)
            | Opcode::Formula
            | Opcode::Estimate(_)
            | Opcode::Indexed(_)
            | Opcode::Fft { .. }
            | Opcode::Sparse(_)
            | Opcode::Symbolic(_)
            | Opcode::Entries(_)
            | Opcode::Script
            | Opcode::Scaling(_)
            | Opcode::Cg { .. }
            | Opcode::Procedure
            | Opcode::Program(_) => unreachable!("a program with such a step is replayed"),
        };
        lines.push(statement);
        if on_tensor_cores && self.layout.item_threads < 32 {
            // The whole warp takes each of its items in turn.
            lines.insert(
                0,
                "UNROLL for (int item = 0; item < TOGETHER; ++item) {".into(),
            );
            lines.insert(
                1,
                "const auto own = [=] { return own_in_warp(item); };".into(),
            );
            lines[1..]
                .iter_mut()
                .for_each(|line| line.insert_str(0, "    "));
            lines.push("}".into());
        }
        lines
    }

    /// The best tile for a product, on the tensor cores or not, and its cost.
    fn tiling(&self, call: &Call, on_tensor_cores: bool) -> tiles::Choice {
        let sizes = (call.args[0].rows, call.args[0].cols, call.args[1].cols);
        match on_tensor_cores {
            // One tile takes each column of a and row of b once, so that those need not be kept.
            _ if self.layout.is_unrolled && sizes.0 * sizes.1 <= 64 => ((sizes.0, sizes.1), 0),
            true => tiles::for_warps(sizes, self.layout.item_threads),
            false => tiles::for_threads(sizes, self.layout.item_threads, self.code.dtype),
        }
    }

    fn suits_tensor_cores(&self, step: &Step, call: &Call) -> bool {
        let is_spilled =
            |operand: &Operand| self.layout.places[operand.value as usize].memory == Memory::Spill;
        matches!(step.opcode, Opcode::Product(_))
            && self.target.has_tensor_cores(self.code.dtype)
            && self.layout.item_threads >= TENSOR_THREADS
            && !step.operands.iter().any(is_spilled)
            && self.tiling(call, true).1 < self.tiling(call, false).1
    }

    /// The declaration of the `Cholesky` that a step makes, if it is one that fits the registers.
    pub fn declare_factor(&self, step: &Step, name: &str) -> Option<String> {
        let (Opcode::Llt { upper }, Some(a), call) = (step.opcode, step.operand(1), step.call())
        else {
            return None;
        };
        let (order, a, lenient) = (a.view.rows, self.operand(a, false), call.is_lenient());
        let adjoint = if upper { ".adjoint()" } else { "" };
        is_small_cholesky(&call)
            .then(|| format!("const Cholesky<{order}> {name}({a}{adjoint}, {lenient});"))
    }

    fn combine(&mut self, call: &Call, kind: Combine, lines: &mut Vec<String>) -> String {
        let [alpha, beta] = [0, 1].map(|which| self.weight(call, which, Some(3 + which), lines));
        let term = |weight: &Weight, index: usize| {
            let element = format!("{}(i, j)", NAMES[index]);
            weight
                .times(&element)
                .filter(|_| call.args[index].is_present())
        };
        let is_real = call.dtype != self.code.dtype;
        let arithmetic =
            |kind, y: &str| format!("arithmetic(Arithmetic::{kind}, a(i, j), {y}, {is_real})");
        fill(&match kind {
            Combine::Sum => sum([term(&alpha, 1), term(&beta, 2)]),
            Combine::Shift => sum([Some(alpha.value().into()), term(&beta, 2)]),
            Combine::Product => arithmetic("Mul", "b(i, j)"),
            Combine::Quotient => arithmetic("Div", "b(i, j)"),
            Combine::Divide => arithmetic("Div", alpha.value()),
            Combine::CastReal | Combine::CastComplex => "a(i, j)".into(),
            Combine::Filter => format!(
                "filtered(a(i, j), b(i, 0), {}, {} * b(0, 0))",
                alpha.value(),
                beta.value()
            ),
            Combine::Checked | Combine::FirstFailure | Combine::Masked => {
                unreachable!("it is no dense step")
            }
        })
    }

    fn product(
        &mut self,
        call: &Call,
        (kind, on_tensor_cores): (Product, bool),
        lines: &mut Vec<String>,
    ) -> String {
        let (alpha, beta) = (
            self.weight(call, 0, Some(3), lines),
            self.weight(call, 1, None, lines),
        );
        let addend = if call.args[usize::from(ADDEND)].is_present() {
            "d(i, j)"
        } else {
            "out(i, j)"
        };
        let value = sum([beta.times(addend), alpha.times("x")]);
        let mirrored =
            |name, upper| format!("mirrored({name}{})", if upper { ".adjoint()" } else { "" });
        let (factors, finish) = match kind {
            Product::General(_) => ("a, b".into(), format!("out.set(i, j, {value});")),
            Product::SelfAdjoint { upper, right } => {
                let factors = if right {
                    format!("a, {}", mirrored("b", upper))
                } else {
                    mirrored("a", upper) + ", b"
                };
                (factors, format!("out.set(i, j, {value});"))
            }
            Product::RankUpdate { upper } => {
                let side = if upper { "<=" } else { ">=" };
                let finish = format!(
                    "if (i {side} j) x = {value}, out.set(i, j, i == j ? make(real(x), 0) : x);"
                );
                ("a, b".into(), finish)
            }
        };
        let (function, (rows, cols)) = match self.tiling(call, on_tensor_cores) {
            (tile, _) if on_tensor_cores => ("multiply_tiles", tile),
            (tile, _) => ("multiply", tile),
        };
        format!("{function}<{rows}, {cols}>({factors}, [&](int i, int j, T x) {{ {finish} }});")
    }
}

fn solve(kind: Solve, factor: Option<&str>) -> String {
    let transposed = |b| {
        format!(
            "const auto x = permuted(out, c); triangle<false, false>({b}).solve(x, a); triangle<true, true>({b}).solve(x, x);"
        )
    };
    match (kind, factor) {
        (Solve::Llt, Some(name)) => format!("{name}.solve(out, a);"),
        (Solve::Llt, None) => "triangle<false, false>(b).solve(out, a); triangle<true, false>(b.adjoint()).solve(out, out);".into(),
        (Solve::Lu, _) => "triangle<false, true>(b).solve(out, permuted(a, c)); triangle<true, false>(b).solve(out, out);".into(),
        (Solve::LuTranspose, _) => transposed("b.transpose()"),
        (Solve::LuAdjoint, _) => transposed("b.adjoint()"),
    }
}

/// The statements that run one of the routines in `device_code/orthogonal`, whose sources describe their items.
fn orthogonal(step: &Step, call: &Call) -> String {
    let [out, a, b, ..] = call.operands();
    let reflect = |qr: View, task| {
        (
            "apply_reflectors",
            (qr.rows, out.cols, qr.rows.min(qr.cols)),
            format!("Reflection::{task}"),
        )
    };
    let (function, (m, n, k), flags) = match step.opcode {
        Opcode::Qr(kind) => (
            "factor_qr",
            (out.rows, out.cols, 0),
            format!("Factoring::{kind:?}"),
        ),
        Opcode::FormQ => reflect(a, "FormQ"),
        Opcode::LeastSquares { adjoint } => {
            reflect(b, if adjoint { "SolveAdjoint" } else { "Solve" })
        }
        Opcode::Svd => ("decompose_singular", (a.rows, a.cols, b.cols), "0".into()),
        _ => ("decompose_self_adjoint", (a.rows, a.cols, 0), "0".into()),
    };
    let add = |operand: &Operand| {
        let is_upper =
            operand.index == 1 && matches!(step.opcode, Opcode::Eigen { upper: true, .. });
        let (index, adjoint) = (
            usize::from(operand.index),
            if is_upper { ".adjoint()" } else { "" },
        );
        format!("step.add({index}, {}{adjoint}); ", NAMES[index])
    };
    let (operands, tolerance) = (
        String::from_iter(step.operands.iter().map(add)),
        rank_tolerance(call.dtype, m),
    );
    format!("Step step({m}, {n}, {k}, {flags}, {tolerance:e}); {operands}{function}(step.item);")
}
