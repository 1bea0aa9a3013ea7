//! Steps over batches, whose items fail one by one.

use futures::TryFutureExt;

use super::builder::Builder;
use super::model::Shape;
use super::program::{Cause, Stage};
use super::solves::{ROUNDER, shift_for};
use super::variables::{BatchVar, Items, Matrix, Started};
use crate::{Batch, BatchLlt, BatchLu, ErrorKind, Op, Result, Side};

/// Stands for the elements of an item that has failed.
fn code(kind: ErrorKind) -> f64 {
    match kind {
        ErrorKind::NotPositiveDefinite { pivot } => 1e9 + pivot as f64,
        ErrorKind::Singular { pivot } => 2e9 + pivot as f64,
        _ => f64::NAN,
    }
}

/// What a [`download`] of these items gives.
pub fn expected(items: &Items) -> Vec<f64> {
    let values = items.iter().flat_map(|(item, fault)| match fault {
        Some(kind) => vec![code(*kind)],
        None => item.values.clone(),
    });
    values.collect()
}

pub fn download(batch: &Batch<f64>) -> impl Future<Output = Result<Vec<f64>>> + use<> {
    batch.to_host().map_ok(|host| {
        let items = host.iter();
        let values = items.map(|x| x.map_or_else(|e| vec![code(e.kind())], Vec::from));
        values.flatten().collect()
    })
}

fn upload(stage: &Stage, items: &Items) -> Op<Batch<f64>> {
    let (rows, cols) = items[0].0.shape;
    Batch::from_fn(&stage.home, items.len(), rows, cols, |k, i, j| {
        items[k].0[(i, j)]
    })
}

impl Builder {
    pub fn produce_batch(
        &mut self,
        text: String,
        items: Items,
        causes: Vec<Cause>,
        make: impl FnOnce(&Stage) -> Op<Batch<f64>> + Send + 'static,
    ) -> BatchVar {
        let text = format!("{text}: {} of {:?}", items.len(), items[0].0.shape);
        let var = self.declare(items, causes);
        let out = var.clone();
        self.end(format!("{var} = {text}"), move |stage| {
            out.set(make(stage).into_inner())
        });
        self.batches.push(var.clone());
        var
    }

    fn new_batch(&mut self, count: usize, shape: Shape) -> BatchVar {
        let items = Vec::from_iter((0..count).map(|_| (self.random(shape), None)));
        let (causes, copy) = (self.begin(&[], None), items.clone());
        self.produce_batch("upload".into(), items, causes, move |stage| {
            upload(stage, &copy)
        })
    }

    fn item_size(&mut self) -> usize {
        self.size().clamp(1, 20)
    }

    pub fn batch(&mut self) -> BatchVar {
        self.rng.choice(&self.batches).cloned().unwrap_or_else(|| {
            let (count, shape) = (self.rng.usize(1..6), (self.item_size(), self.item_size()));
            self.new_batch(count, shape)
        })
    }

    /// A batch whose items have this shape.
    pub fn batch_of(&mut self, shape: Shape) -> BatchVar {
        let found = self.batches.iter().find(|a| a.model[0].0.shape == shape);
        found.cloned().unwrap_or_else(|| {
            let count = self.rng.usize(1..12);
            self.new_batch(count, shape)
        })
    }

    pub fn batch_algebra(&mut self) -> Option<()> {
        let a = self.batch();
        let (count, shape) = (a.model.len(), a.model[0].0.shape);
        if self.rng.bool() {
            let cols = self.item_size();
            let b = self.operand((shape.1, cols));
            let items =
                (a.model.iter()).map(|(a, fault)| Some((a.times(&b.model).bounded()?, *fault)));
            let (items, text) = (items.collect::<Option<_>>()?, format!("{a} * {b}"));
            let causes = self.begin(&[&a, &b], None);
            self.produce_batch(text, items, causes, move |_| a.get() * b.get());
            return Some(());
        }
        let suits = |b: &&BatchVar| (b.model.len(), b.model[0].0.shape) == (count, shape);
        let b = self.batches.iter().find(suits).cloned();
        let b = b
            .filter(|_| self.rng.bool())
            .unwrap_or_else(|| self.new_batch(count, shape));
        let pairs = a.model.iter().zip(&*b.model);
        let items = pairs.map(|(a, b)| Some((a.0.plus(&b.0).bounded()?, a.1.or(b.1))));
        let (items, text) = (items.collect::<Option<_>>()?, format!("{a} + {b}"));
        let causes = self.begin(&[&a, &b], None);
        self.produce_batch(text, items, causes, move |_| a.get() + b.get());
        Some(())
    }

    pub fn batch_solve(&mut self) -> Option<()> {
        let (x, pivoted) = (self.batch(), self.rng.bool());
        let (n, cols) = x.model[0].0.shape;
        let (mut systems, mut items) = (Items::new(), Items::clone(&x.model));
        for (_, fault) in &mut items {
            let half = self.random((n, n));
            let mut a = half.plus(&half.transpose());
            let (shift, pivot) = (shift_for(&a), self.rng.usize(..n));
            (0..n).for_each(|i| a[(i, i)] += shift);
            if self.one_in(5) {
                (0..n).for_each(|i| a[(i, pivot)] = 0.0);
                *fault = Some(match pivoted {
                    true => ErrorKind::Singular { pivot },
                    false => ErrorKind::NotPositiveDefinite { pivot },
                });
            }
            systems.push((a, None));
        }
        let (causes, text) = (
            self.begin(&[&x], None),
            format!("solve(A * {x}), pivoted {pivoted}"),
        );
        self.produce_batch(text, items, causes, move |stage| {
            let a = upload(stage, &systems);
            let b = &a * x.get();
            let x = match pivoted {
                true => BatchLu::compute(a).solve(b),
                false => BatchLlt::compute(a, Side::Lower).solve(b),
            };
            let rounder = Matrix::filled(&stage.home, n, cols, ROUNDER);
            x + &rounder - &rounder
        });
        Some(())
    }

    pub fn batch_item(&mut self) -> Option<()> {
        let batch = self.batch();
        let index = self.rng.usize(..batch.model.len());
        let (model, fault) = batch.model[index].clone();
        let causes = self.begin_off_stream(&[&batch], fault);
        let item = self.declare(model, causes);
        self.matrices.push(item.clone());
        self.end(format!("{item} = {batch}.item({index})"), move |_| {
            item.set(batch.lock().item(index).into());
        });
        Some(())
    }

    pub fn end_batch(&mut self, batch: BatchVar) {
        if !self.one_in(3) {
            let (causes, values) = (self.begin(&[&batch], None), expected(&batch.model));
            let (pending, batch) = (self.expect(values, causes), batch.clone());
            self.end(format!("{pending} = {batch}.to_host()"), move |_| {
                pending.set(Started::new(download(&batch.lock()), 0));
            });
        }
        self.abandon(batch, |batch| batch.0.handle.bytes() + 4 * batch.len());
    }
}
