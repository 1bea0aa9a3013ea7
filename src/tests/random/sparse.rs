//! Steps over sparse matrices, and the jobs that they bring.

use std::collections::BTreeSet;

use futures::TryFutureExt;

use super::builder::Builder;
use super::model::{Dense, Shape};
use super::program::{Cause, Stage, Tag};
use super::terms::Term;
use super::variables::{SparseVar, Started};
use crate::tests::models::Bar;
use crate::{HostSparse, Iterative, Method, Preconditioner, SparseMatrix};

/// With so many entries, a pattern is prepared on a worker thread, and uploaded behind a gate.
const MANY_ENTRIES: usize = 5000;

impl Builder {
    /// A sparse matrix whose values are those of a variable.
    fn sparse_operand(&mut self, (rows, cols): Shape) -> SparseVar {
        if let Some(a) = self.sparse.iter().find(|a| a.model.shape == (rows, cols))
            && self.rng.bool()
        {
            return a.clone();
        }
        let count = match rows * cols {
            room if room > 2 * MANY_ENTRIES => MANY_ENTRIES,
            room => room.min(self.size()),
        };
        let (values, mut places) = (self.operand((count, 1)), BTreeSet::new());
        while places.len() < count {
            places.insert((self.rng.usize(..rows), self.rng.usize(..cols)));
        }
        let mut model = Dense::filled((rows, cols), 0.0);
        (places.iter().zip(&values.model.values)).for_each(|(&at, &value)| model[at] = value);
        let triplets = Vec::from_iter(places.iter().map(|&(i, j)| (i, j, 1.0)));
        let causes = self.begin_off_stream(&[&values], None);
        let var = self.declare(model, causes);
        let out = var.clone();
        self.end(
            format!("{var} = sparse {rows}×{cols} of {values}"),
            move |stage| {
                let pattern = SparseMatrix::from_triplets(&stage.home, rows, cols, &triplets);
                out.set(pattern.with_values(values.get()));
            },
        );
        self.sparse.push(var.clone());
        var
    }

    pub fn sparse_product(&mut self, rows: usize, inner: usize, cols: usize) -> Term {
        let transposed = self.one_in(3);
        let a = self.sparse_operand(if transposed {
            (inner, rows)
        } else {
            (rows, inner)
        });
        let x = self.operand((inner, cols));
        Term {
            text: format!("{a}{} * {x}", if transposed { "ᵀ" } else { "" }),
            model: match transposed {
                true => a.model.transpose().times(&x.model),
                false => a.model.times(&x.model),
            },
            inputs: vec![a.tag.clone(), x.tag.clone()],
            make: Box::new(move || match transposed {
                true => 1.0 * a.get().transpose() * x.get(),
                false => 1.0 * a.get() * x.get(),
            }),
        }
    }

    /// A job that fails does so on its stream only if it is not dropped first, so it gets none.
    pub fn begin_job(&mut self, inputs: &[&Tag]) -> Vec<Cause> {
        match inputs.iter().all(|input| input.causes.is_empty()) {
            true => self.begin(inputs, None),
            false => self.begin_off_stream(inputs, None),
        }
    }

    pub fn sparse_algebra(&mut self) -> Option<()> {
        let ((rows, cols), how) = (self.shape(), self.rng.u8(..3));
        let a = self.sparse_operand((rows, cols));
        let owns = 64 * (rows + cols + 4).pow(2);
        if how == 0 {
            let causes = self.begin(&[&a], None);
            let pending = self.expect(Vec::new(), causes);
            self.end(format!("{pending} = -{a}"), move |_| {
                pending.set(Started::done(-a.get(), owns));
            });
            return Some(());
        }
        let b = self.sparse_operand(if how == 1 { (rows, cols) } else { (cols, rows) });
        let (sign, model) = match how {
            1 => ("+", a.model.plus(&b.model)),
            _ => ("*", a.model.times(&b.model)),
        };
        let causes = self.begin_job(&[&a, &b]);
        let pending = self.expect(model.values, causes);
        self.end(format!("{pending} = {a} {sign} {b}"), move |_| {
            let job = if how == 1 {
                a.get() + b.get()
            } else {
                a.get() * b.get()
            };
            let values = job.and_then(|c| Started::download(c.to_dense().to_host()).future);
            pending.set(Started::new(values, owns));
        });
        Some(())
    }

    /// Adds up the items of a batch, as blocks that may overlap.
    pub fn assemble(&mut self) -> Option<()> {
        let (rows, cols) = Some(self.shape()).filter(|(rows, cols)| rows * cols > 0)?;
        let blocks = Some(self.batch()).filter(|a| a.model.iter().all(|item| item.1.is_none()))?;
        let (count, shape @ (m, n)) = (blocks.model.len(), blocks.model[0].0.shape);
        let [is, js] = [(m, rows), (n, cols)].map(|(each, bound)| {
            Vec::from_iter((0..count * each).map(|_| self.rng.usize(..bound)))
        });
        let mut model = Dense::filled((rows, cols), 0.0);
        for (k, (block, _)) in blocks.model.iter().enumerate() {
            for (at, value) in block.values.iter().enumerate() {
                model[(is[k * m + at % m], js[k * n + at / m])] += value;
            }
        }
        let (model, text) = (model.bounded()?, format!("the assembly of {blocks}"));
        let causes = self.begin_off_stream(&[&blocks], None);
        let make = move |stage: &Stage| {
            let pattern = HostSparse::from_blocks(rows, cols, shape, &is, &js).unwrap();
            let pattern = SparseMatrix::from_host(&stage.home, pattern);
            pattern.with_blocks(blocks.get()).to_dense()
        };
        self.produce(text, model, causes, Box::new(make));
        Some(())
    }

    /// Solves a larger system whose solution is a variable, or finds the modes of one that a variable
    /// scales. Those take long, so they are rare.
    pub fn solve_bar(&mut self) -> Option<()> {
        const OWNS: usize = 1 << 18;
        self.one_in(4).then_some(())?;
        let (x, index) = (
            self.operand((Bar::NODES, 1)),
            self.rng.usize(..=Bar::SOLVERS),
        );
        let causes = self.begin_job(&[&x]);
        if index == Bar::SOLVERS {
            let pending = self.expect(vec![x.model.max_abs() + 1.0; 2], causes);
            self.end(format!("{pending} = the modes for {x}"), move |stage| {
                let bar = Bar::new(&stage.home).unwrap();
                pending.set(Started::new(bar.modes(x.get().max_abs() + 1.0), OWNS));
            });
            return Some(());
        }
        let pending = self.expect(x.model.values.clone(), causes);
        self.end(
            format!("{pending} = solver {index} for {x}"),
            move |stage| {
                let a = Bar::new(&stage.home).unwrap().assemble(1.25);
                let solving = Bar::solver(index, &a).solve(&a * x.get());
                let values =
                    solving.and_then(|solution| Started::download(solution.x.to_host()).future);
                pending.set(Started::new(values, OWNS));
            },
        );
        Some(())
    }

    /// Solves a tridiagonal system whose solution is a variable.
    pub fn iterate(&mut self) -> Option<()> {
        let n = Some(self.size()).filter(|&n| n > 0)?;
        let x = self.operand((n, 1));
        let method = if n <= 3 && self.rng.bool() {
            Method::Gmres { restart: 3 }
        } else {
            Method::Cg
        };
        let preconditioner =
            [Preconditioner::None, Preconditioner::Jacobi][self.rng.usize(..2)].clone();
        let causes = self.begin_job(&[&x]);
        let pending = self.expect(x.model.values.clone(), causes);
        self.end(format!("{pending} = {method:?} for {x}"), move |stage| {
            let sides = (1..n).flat_map(|i| [(i, i - 1, -1.0), (i - 1, i, -1.0)]);
            let triplets = Vec::from_iter((0..n).map(|i| (i, i, 8.0)).chain(sides));
            let a = SparseMatrix::from_triplets(&stage.home, n, n, &triplets);
            let solver = Iterative::compute(method, &a, preconditioner).with_tolerance(1e-12);
            let solving = solver.solve(&a * x.get());
            let values =
                solving.and_then(|solution| Started::download(solution.x.to_host()).future);
            pending.set(Started::new(values, 64 * (n + 4)));
        });
        Some(())
    }
}
