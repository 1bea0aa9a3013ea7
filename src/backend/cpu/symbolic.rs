//! Finds the patterns of sparse matrices.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use faer::Par;
use rayon::prelude::*;

use super::aggregation;
use super::csr::{Pattern, by_rows};
use super::views::{elements, elements_mut};
use crate::ir::sparse::{NO_AGGREGATE, ROOT};
use crate::ir::{Call, Entries, Opcode, Rule, Symbolic};

/// About the most bytes that a call of [`Opcode::Symbolic`] or [`Opcode::Entries`] allocates for itself.
pub(super) fn temporaries(call: &Call, threads: usize) -> usize {
    let columns = match call.opcode {
        Opcode::Symbolic(Symbolic::Count(Rule::Product) | Symbolic::Fill(Rule::Product)) => {
            threads * call.constants[0].im as usize
        }
        Opcode::Entries(Entries::Accumulate) => threads * call.constants[1].re as usize,
        Opcode::Symbolic(Symbolic::Transpose) => call.constants[0].re as usize,
        _ => 0,
    };
    columns * size_of::<u32>()
}

/// Gives the report's value.
///
/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch).
pub(super) unsafe fn run(kind: Symbolic, call: &Call, par: Par) -> u64 {
    let ([out, a, _, fourth, _], rows) = (call.operands(), call.constants[0].re as usize);
    // SAFETY: the views are valid for the call, with the shapes that `Symbolic` states.
    unsafe {
        let out = elements_mut::<u32>(out);
        match kind {
            Symbolic::Count(rule) => {
                let source = Source::of(rule, call);
                let count = |workspace: &mut _, i, count: &mut [u32]| {
                    count[0] = source.row(i, workspace).len() as u32;
                };
                by_rows(
                    (rows, |i| i),
                    (&mut out[1..], par),
                    || source.workspace(),
                    count,
                );
                return accumulate(out);
            }
            Symbolic::Fill(rule) => {
                let (source, (offsets, columns)) =
                    (Source::of(rule, call), out.split_at_mut(rows + 1));
                offsets.copy_from_slice(elements(fourth));
                let fill = |workspace: &mut _, i, row: &mut [u32]| {
                    row.copy_from_slice(source.row(i, workspace));
                    row.sort_unstable();
                };
                let starts = (rows, |i| offsets[i] as usize);
                by_rows(starts, (columns, par), || source.workspace(), fill);
            }
            Symbolic::Transpose => {
                let (offsets, columns) = out.split_at_mut(rows + 1);
                transpose(
                    Pattern::of(a, call.constants[1].re as usize),
                    offsets,
                    columns,
                    par,
                );
            }
            Symbolic::Aggregation(kind) => return aggregation::run(kind, call, out, par).into(),
        }
    }
    0
}

/// Turns the count of each row, stored one place late, into the offsets. Gives the sum.
fn accumulate(offsets: &mut [u32]) -> u64 {
    offsets[0] = 0;
    offsets.iter_mut().fold(0, |sum, offset| {
        let sum = sum + u64::from(*offset);
        *offset = sum as u32;
        sum
    })
}

/// A [`Rule`] with its operands.
enum Source<'a> {
    Union([Pattern<'a>; 2]),
    Product([Pattern<'a>; 2], usize),
    Longest([Pattern<'a>; 2]),
    Filter(Pattern<'a>, &'a [u32]),
    Blocks(Option<&'a [u32]>, usize, u32),
    Roots(&'a [u32]),
}

struct Workspace {
    columns: Vec<u32>,
    /// For each column of a product, one more than the last row that had it.
    seen: Vec<u32>,
}

impl Source<'_> {
    /// # Safety
    ///
    /// As for [`run`], during the source's life.
    unsafe fn of(rule: Rule, call: &Call) -> Self {
        let ([_, a, b, ..], [shape, more]) = (call.operands(), call.constants);
        let rows = shape.re as usize;
        // SAFETY: the caller's promise.
        unsafe {
            let factors = || [Pattern::of(a, rows), Pattern::of(b, more.re as usize)];
            match rule {
                Rule::Union => Self::Union([a, b].map(|view| Pattern::of(view, rows))),
                Rule::Product => Self::Product(factors(), shape.im as usize),
                Rule::Longest => Self::Longest(factors()),
                Rule::Filter => Self::Filter(Pattern::of(a, rows), elements(b)),
                Rule::Blocks => Self::Blocks(
                    a.is_present().then(|| elements(a)),
                    more.re as usize,
                    more.im as u32,
                ),
                Rule::Roots => Self::Roots(elements(a)),
            }
        }
    }

    fn workspace(&self) -> Workspace {
        let columns = if let Self::Product(_, columns) = *self {
            columns
        } else {
            0
        };
        Workspace {
            columns: Vec::new(),
            seen: vec![0; columns],
        }
    }

    /// The columns of row `i`, in any order.
    fn row<'w>(&'w self, i: usize, Workspace { columns, seen }: &'w mut Workspace) -> &'w [u32] {
        columns.clear();
        match *self {
            Self::Union([a, b]) => {
                let (left, right) = (a.row(i), b.row(i));
                columns.extend(left);
                columns.extend(right.iter().filter(|j| left.binary_search(j).is_err()));
            }
            Self::Product([a, b], _) => {
                for &j in a.row(i).iter().flat_map(|&k| b.row(k as usize)) {
                    if std::mem::replace(&mut seen[j as usize], i as u32 + 1) != i as u32 + 1 {
                        columns.push(j);
                    }
                }
            }
            Self::Longest([a, b]) => {
                let rows = a.row(i).iter().map(|&k| b.row(k as usize));
                return rows.max_by_key(|row| row.len()).unwrap_or_default();
            }
            Self::Filter(a, flags) => {
                let entries = a.row(i).iter().zip(&flags[a.range(i)]);
                columns.extend(entries.filter(|(_, flag)| **flag != 0).map(|(j, _)| j));
            }
            Self::Blocks(blocks, height, width) => {
                let block = blocks.map_or((i / height) as u32, |blocks| blocks[i / height]);
                if block != NO_AGGREGATE {
                    columns.extend(block * width..(block + 1) * width);
                }
            }
            Self::Roots(keys) => columns.extend((keys[i] == ROOT).then_some(0)),
        }
        columns
    }
}

fn transpose(a: Pattern<'_>, offsets: &mut [u32], columns: &mut [u32], par: Par) {
    let sources = 0..a.offsets.len() - 1;
    offsets.fill(0);
    a.columns.iter().for_each(|&j| offsets[j as usize + 1] += 1);
    accumulate(offsets);
    if par == Par::Seq {
        let mut next = offsets.to_vec();
        for (i, &j) in sources.flat_map(|i| a.row(i).iter().map(move |j| (i, j))) {
            columns[next[j as usize] as usize] = i as u32;
            next[j as usize] += 1;
        }
        return;
    }
    let next = Vec::from_iter(offsets.iter().map(|&offset| AtomicU32::new(offset)));
    // SAFETY: the atomics have the layout of the integers, which this borrow has to itself.
    let shared = unsafe { &*(&raw mut *columns as *const [AtomicU32]) };
    sources.into_par_iter().for_each(|i| {
        for &j in a.row(i) {
            shared[next[j as usize].fetch_add(1, Relaxed) as usize].store(i as u32, Relaxed);
        }
    });
    let starts = (offsets.len() - 1, |i| offsets[i] as usize);
    by_rows(
        starts,
        (columns, par),
        || (),
        |(), _, row| row.sort_unstable(),
    );
}
