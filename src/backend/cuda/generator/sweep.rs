//! Writes one sweep of a script as C++, over the words `w` that the script's table has for it.

use std::fmt::Write;

use crate::backend::cuda::kernels::sparse::row_lanes;
use crate::base::scalar::Dtype;
use crate::ir::Elementary;
use crate::ir::script::{Csr, Expr, Pass, Register, Statement, Sweep, Triangle, Vector};

/// A word of a script's table.
#[derive(Clone, Copy)]
pub(crate) enum Word {
    Bits(u64),
    /// The address of an operand.
    Address(usize),
    /// The elements between its columns.
    Step(usize),
}

fn row_threads(matrix: Csr) -> u64 {
    u64::from(matrix.rows) * u64::from(row_lanes(matrix.rows, matrix.entries))
}

/// About the most threads that a sweep has work for at once.
pub(super) fn threads(sweep: &Sweep) -> u64 {
    match sweep {
        Sweep::Pass(pass) => pass
            .product()
            .map_or(pass.rows.into(), |(matrix, _)| row_threads(matrix)),
        Sweep::Orthogonalize { w, .. } => w.len.into(),
        Sweep::Substitute { triangle, .. } | Sweep::Eliminate { triangle, .. } => {
            2 * row_threads(triangle.matrix) / u64::from(triangle.levels.max(1))
        }
    }
}

/// The code of a sweep, and its words.
pub(super) fn write(sweep: &Sweep, dtype: Dtype) -> (String, Vec<Word>) {
    let mut w = Words::default();
    let call = match *sweep {
        Sweep::Pass(ref pass) => return (PassWriter::write(&mut w, pass, dtype), w.0),
        Sweep::Orthogonalize {
            part,
            basis,
            count,
            w: vector,
            column,
            size,
            norm,
        } => format!(
            "orthogonalize<GramSchmidt::{part:?}>(team, {}, {}, {}.re, {}, {}, {}, {}.re, {}, partials)",
            w.address("T", basis),
            w.push(Word::Step(basis)),
            w.register(count),
            w.vector(vector),
            w.integer(vector.len),
            w.vector(column),
            w.register(size),
            w.register(norm),
        ),
        Sweep::Substitute {
            triangle,
            inverses,
            x,
        } => format!(
            "substitute(team, {}, {}, {}, {})",
            w.matrix(triangle.matrix),
            w.schedule(triangle),
            match inverses {
                Some(inverses) => w.vector(inverses),
                None => format!("reinterpret_cast<const T*>({})", w.integer(0)),
            },
            w.vector(x),
        ),
        Sweep::Eliminate {
            triangle,
            is_definite,
            inverses,
        } => format!(
            "eliminate(team, Pattern({}, {}), {}, {}, {}, {})",
            w.address("unsigned", triangle.matrix.pattern),
            w.integer(triangle.matrix.rows),
            w.address("T", triangle.matrix.values),
            w.schedule(triangle),
            w.integer(is_definite.into()),
            w.vector(inverses),
        ),
    };
    (format!("        {call};\n"), w.0)
}

/// A sweep's words. Each method adds some, and gives the C++ that reads them.
#[derive(Default)]
struct Words(Vec<Word>);

impl Words {
    fn push(&mut self, word: Word) -> String {
        self.0.push(word);
        format!("w[{}]", self.0.len() - 1)
    }

    fn integer(&mut self, value: u32) -> String {
        self.push(Word::Bits(value.into()))
    }

    fn register(&mut self, register: Register) -> String {
        format!("registers[{}]", self.integer(register.0))
    }

    fn address(&mut self, pointee: &str, operand: usize) -> String {
        format!("address<{pointee}>({})", self.push(Word::Address(operand)))
    }

    fn vector(
        &mut self,
        Vector {
            operand, column, ..
        }: Vector,
    ) -> String {
        let Some(column) = column else {
            return self.address("T", operand);
        };
        self.0.extend([
            Word::Address(operand),
            Word::Step(operand),
            Word::Bits(column.0.into()),
        ]);
        format!("column(w + {})", self.0.len() - 3)
    }

    /// A `Csr`, its rows, and the bits of the number of lanes for each.
    fn matrix(&mut self, matrix: Csr) -> String {
        let (pattern, values) = (
            self.address("unsigned", matrix.pattern),
            self.address("T", matrix.values),
        );
        let (rows, bits) = (
            self.integer(matrix.rows),
            self.integer(row_lanes(matrix.rows, matrix.entries).ilog2()),
        );
        format!("Csr({pattern}, {values}, {rows}), {rows}, {bits}")
    }

    fn schedule(&mut self, triangle: Triangle) -> String {
        format!(
            "{}, {}",
            self.address("unsigned", triangle.schedule),
            self.integer(triangle.levels)
        )
    }
}

/// Writes a pass so that a row loads all that it reads, computes in registers, and stores each vector once.
struct PassWriter<'a> {
    words: &'a mut Words,
    /// The declarations before the loop.
    head: String,
    /// Each vector, and whether the pass loads it and stores it. The k-th has its address in `v{k}`, and its element in
    /// `e{k}`.
    vectors: Vec<(Vector, bool, bool)>,
}

impl PassWriter<'_> {
    /// Declares a constant before the loop, and gives its name.
    fn constant(&mut self, value: String) -> String {
        let name = format!("c{}", self.words.0.len());
        _ = writeln!(self.head, "        const auto {name} = {value};");
        name
    }

    fn index(&mut self, vector: Vector) -> usize {
        let known = self.vectors.iter().position(|known| known.0 == vector);
        known.unwrap_or_else(|| {
            let (index, address) = (self.vectors.len(), self.words.vector(vector));
            _ = writeln!(self.head, "        T* const v{index} = {address};");
            self.vectors.push((vector, false, false));
            index
        })
    }

    fn element(&mut self, expression: &Expr) -> String {
        let constant = match *expression {
            Expr::Number(number) => format!(
                "make(number({}), 0)",
                self.words.push(Word::Bits(number.to_bits()))
            ),
            Expr::Register(register) => format!("narrow({})", self.words.register(register)),
            Expr::Element(vector) => {
                let index = self.index(vector);
                let (_, is_loaded, is_stored) = &mut self.vectors[index];
                *is_loaded |= !*is_stored;
                return format!("e{index}");
            }
            Expr::Product(..) => return "product".into(),
            Expr::Blocks { blocks, order, x } => {
                let (blocks, order) = (self.words.address("T", blocks), self.words.integer(order));
                return format!(
                    "block_row({blocks}, {order}, {}, rows, i)",
                    self.words.vector(x)
                );
            }
            Expr::Apply(function, ref operands) => {
                let (x, y) = (self.element(&operands[0]), self.element(&operands[1]));
                return match function {
                    Elementary::Add => format!("({x} + {y})"),
                    Elementary::Sub => format!("({x} - {y})"),
                    Elementary::Mul => format!("({x} * {y})"),
                    Elementary::Div => format!("({x} / real({y}))"),
                    _ => unreachable!("a pass has no {function:?}"),
                };
            }
        };
        self.constant(constant)
    }

    fn write(words: &mut Words, pass: &Pass, dtype: Dtype) -> String {
        let head = format!(
            "        const unsigned rows = {};\n",
            words.integer(pass.rows)
        );
        let mut writer = PassWriter {
            words,
            head,
            vectors: Vec::new(),
        };
        // Each part of a sum, and its place in a register.
        let (mut body, mut sums) = (String::new(), Vec::new());
        for (k, statement) in pass.statements.iter().enumerate() {
            let values = Vec::from_iter(statement.expressions().map(|each| writer.element(each)));
            let (x, y) = (&values[0], &values[values.len() - 1]);
            let line = match *statement {
                Statement::Assign {
                    to, guard: None, ..
                } => {
                    let index = writer.index(to);
                    writer.vectors[index].2 = true;
                    format!("e{index} = {x};")
                }
                Statement::Assign {
                    to,
                    guard: Some(guard),
                    ..
                } => {
                    let guard = format!("{}.re != 0", writer.words.register(guard));
                    let (guard, index) = (writer.constant(guard), writer.index(to));
                    match writer.vectors[index].2 {
                        true => format!("if ({guard}) e{index} = {x};"),
                        false => format!("if ({guard}) v{index}[i] = {x};"),
                    }
                }
                Statement::Dot { to, .. } | Statement::Squares { to, .. } => {
                    let has_two = dtype.is_complex() && matches!(statement, Statement::Dot { .. });
                    let register = writer.words.register(to);
                    let parts = ["re", "im"].into_iter().take(1 + usize::from(has_two));
                    sums.extend(
                        parts.map(|part| (format!("s{k}.{part}"), format!("{register}.{part}"))),
                    );
                    _ = writeln!(writer.head, "        Wide s{k}{{}};");
                    format!("s{k} = scalar::Add(s{k}, inner({x}, {y}));")
                }
            };
            _ = writeln!(body, "            {line}");
        }
        let PassWriter {
            words,
            mut head,
            vectors,
        } = writer;
        let (mut loads, mut locals) = (Vec::new(), String::new());
        for (index, (_, is_loaded, is_stored)) in vectors.into_iter().enumerate() {
            if is_loaded {
                _ = writeln!(
                    locals,
                    "            T e{index} = row.elements[{}];",
                    loads.len()
                );
                loads.push(format!("v{index}[i]"));
            } else if is_stored {
                _ = writeln!(locals, "            T e{index};");
            }
            if is_stored {
                _ = writeln!(body, "            v{index}[i] = e{index};");
            }
        }
        let each = match pass.product() {
            Some((matrix, x)) => {
                let is_square = words.integer((x.len == matrix.rows).into());
                format!(
                    "each_product({}, {}, {is_square}",
                    words.matrix(matrix),
                    words.vector(x)
                )
            }
            None => "each_row(rows".into(),
        };
        _ = write!(
            head,
            "        struct Row {{ T elements[{count}]; }};
        team.{each}, [&](unsigned i) {{ return Row{{{{{loads}}}}}; }}, [&](unsigned i, const Row& row, T product) {{
{locals}{body}        }});
",
            count = loads.len().max(1),
            loads = loads.join(", "),
        );
        for pair in sums.chunks(2) {
            let kept = pair
                .iter()
                .zip(["x", "y"])
                .map(|((_, to), part)| format!("{to} = sums.{part}; "));
            let (x, y) = (&pair[0].0, pair.get(1).map_or("0", |(sum, _)| sum));
            _ = writeln!(
                head,
                "        team.sum({x}, {y}, [&](Pair sums) {{ {}}});",
                String::from_iter(kept)
            );
        }
        head
    }
}
