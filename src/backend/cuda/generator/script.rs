//! Writes the source of a script's kernel, which `script_kernel.cuh` completes.
//!
//! The source has the scalar steps, and each kind of sweep once. Which sweeps run, on what, is in a table. So systems
//! of all sizes share a kernel, as do multigrid cycles of all depths.

use std::fmt::Write;

use super::sweep::{self, Word};
use crate::backend::cuda::kernels::script::SCRIPT_THREADS;
use crate::backend::cuda::kernels::sparse::Span;
use crate::base::scalar::Dtype;
use crate::ir::script::{Expr, Script, Step, Sweep};

pub(crate) struct ScriptKernel {
    /// The source, but for its [`Span`].
    text: String,
    pub table: Vec<Word>,
    /// The most threads that a sweep has work for.
    pub threads: u64,
    pub orthogonalizes: bool,
}

/// The steps at which the scalar code can be entered: the first, those that follow a pause or a run of sweeps, and the
/// targets of jumps.
fn entries(steps: &[Step]) -> Vec<usize> {
    let is_sweep = |index: usize| matches!(steps.get(index), Some(Step::Sweep(_)));
    let after = steps
        .iter()
        .enumerate()
        .filter_map(|(index, step)| match step {
            Step::Jump { to, .. } => Some(*to),
            Step::Pause { .. } => Some(index + 1),
            Step::Sweep(_) if !is_sweep(index + 1) => Some(index + 1),
            Step::Sweep(_) | Step::Set(..) | Step::Log { .. } => None,
        });
    let mut entries = Vec::from_iter(after.chain([0]));
    entries.sort_unstable();
    entries.dedup();
    entries
}

/// A scalar as C++. Its numbers are added to `numbers`.
fn scalar(expression: &Expr, numbers: &mut Vec<Word>) -> String {
    match expression {
        Expr::Number(number) => {
            numbers.push(Word::Bits(number.to_bits()));
            format!("wide(number(numbers[{}]))", numbers.len() - 1)
        }
        Expr::Register(register) => format!("registers[{}]", register.0),
        Expr::Apply(function, operands) => {
            let operands = Vec::from_iter(operands.iter().map(|each| scalar(each, numbers)));
            format!("scalar::{function:?}({})", operands.join(", "))
        }
        Expr::Element(_) | Expr::Product(..) | Expr::Blocks { .. } => {
            unreachable!("a scalar has no vector")
        }
    }
}

impl ScriptKernel {
    pub fn new(script: &Script, dtype: Dtype) -> Self {
        let (steps, entries) = (&script.steps, entries(&script.steps));
        let entry = |index: usize| entries.binary_search(&index).ok();
        let (mut scalars, mut numbers) = (String::new(), Vec::new());
        let (mut kinds, mut runs, mut threads) = (Vec::<String>::new(), vec![Vec::new()], 0);
        for (index, step) in steps.iter().enumerate() {
            entry(index).inspect(|label| _ = writeln!(scalars, "    case {label}: at_{label}:"));
            let (mut code, next) = (
                |expression| scalar(expression, &mut numbers),
                entry(index + 1),
            );
            let line = match step {
                Step::Set(to, value) => format!("registers[{}] = {};", to.0, code(value)),
                Step::Log { index, value } => format!(
                    "if (log) log[unsigned({}.re)] = {}.re;",
                    code(index),
                    code(value)
                ),
                Step::Jump { unless, to } => {
                    format!(
                        "if (!({}.re > 0)) goto at_{};",
                        code(unless),
                        entry(*to).unwrap_or_default()
                    )
                }
                Step::Pause { when, code: own } => {
                    format!(
                        "if ({}.re > 0) return {{{own}, 0, {}}};",
                        code(when),
                        next.unwrap_or_default()
                    )
                }
                Step::Sweep(sweep) => {
                    let (body, words) = sweep::write(sweep, dtype);
                    let kind = kinds
                        .iter()
                        .position(|kind| *kind == body)
                        .unwrap_or(kinds.len());
                    kinds.extend((kind == kinds.len()).then_some(body));
                    threads = threads.max(sweep::threads(sweep));
                    let (number, head) = (runs.len() - 1, [kind + 1, words.len() + 2]);
                    runs[number].extend(
                        head.map(|word| Word::Bits(word as u64))
                            .into_iter()
                            .chain(words),
                    );
                    let Some(next) = next else { continue };
                    runs.push(Vec::new());
                    format!("return {{BEGIN, {number}, {next}}};")
                }
            };
            _ = writeln!(scalars, "        {line}");
        }
        let (mut table, mut start) = (Vec::new(), runs.len() + numbers.len());
        for run in &runs {
            table.push(Word::Bits(start as u64));
            start += run.len() + 1;
        }
        let run_count = runs.len();
        table.extend(numbers);
        table.extend(
            runs.into_iter()
                .flat_map(|run| run.into_iter().chain([Word::Bits(0)])),
        );
        let cases = kinds
            .iter()
            .zip(1..)
            .map(|(body, kind)| format!("    case {kind}: {{\n{body}        break;\n    }}\n"));
        let text = format!(
            "#define IS_DOUBLE {is_double}
#define IS_COMPLEX {is_complex}
#define REGISTERS {registers}
#include \"script_orthogonalize.cuh\"
#include \"script_triangular.cuh\"
__device__ __noinline__ Place advance(unsigned from, const Word* table, double* log) {{
    const Word* const numbers = table + {run_count};
    switch (from) {{
{scalars}    }}
    return {{~0u, 0, 0}};
}}
INLINE void sweep(Team& team, const Word* words, Wide* partials) {{
    const Word* const w = words + 2;
    switch (words[0]) {{
{cases}    }}
}}
#include \"script_kernel.cuh\"
",
            is_double = u8::from(dtype.is_double()),
            is_complex = u8::from(dtype.is_complex()),
            registers = script.registers,
            cases = String::from_iter(cases),
        );
        let orthogonalizes = steps
            .iter()
            .any(|step| matches!(step, Step::Sweep(Sweep::Orthogonalize { .. })));
        Self {
            text,
            table,
            threads,
            orthogonalizes,
        }
    }

    pub fn source(&self, span: Span) -> String {
        let [grid, cluster] = [Span::Grid, Span::Cluster].map(|own| u8::from(span == own));
        let text = &self.text;
        format!(
            "#define THREADS {SCRIPT_THREADS}\n#define ON_GRID {grid}\n#define ON_CLUSTER {cluster}\n{text}"
        )
    }
}
