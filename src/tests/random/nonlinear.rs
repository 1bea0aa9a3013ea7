//! Steps that map and select elements, and that compile and call `Program`s and `Fit`s.

use futures::{FutureExt, TryFutureExt};

use super::batches;
use super::builder::Builder;
use super::model::Dense;
use super::program::{Stage, Var};
use super::variables::{FunctionVar, Matrix, Started};
use crate::tests::models;
use crate::{Batch, ErrorKind, Job, Llt, Side};

/// The shape of a function's argument and result.
const SHAPE: (usize, usize) = (2, 2);

/// What a function gives, and its own failure.
fn evaluate(function: &FunctionVar, x: &Dense, square: f64) -> Option<(Dense, Option<ErrorKind>)> {
    let y = x.zip(&function.model, |x, offset| (x + 2.0 * offset).abs());
    let fault = (square == 0.0).then_some(ErrorKind::NotPositiveDefinite { pivot: 0 });
    Some((y.scaled(square.sqrt()).bounded()?, fault))
}

impl Builder {
    /// The greater of each two elements: by one formula, or by a selection, which is replayed.
    pub fn map(&mut self) -> Option<()> {
        let (a, selects) = (self.matrix(), self.rng.bool());
        let b = self.operand(a.model.shape);
        let (model, causes) = (a.model.zip(&b.model, f64::max), self.begin(&[&a, &b], None));
        let text = format!("the greater of {a} and {b}, by a selection {selects}");
        let make = move |_: &Stage| {
            a.get().cwise_zip([b.get()], |x, [y]| match selects {
                true => x.gt(&y).select(&x, &y),
                false => (&x - &y).max(0.0) + y,
            })
        };
        self.produce(text, model, causes, Box::new(make));
        Some(())
    }

    /// A selection of a whole matrix. The side that it leaves out may fail in a kernel.
    pub fn select(&mut self) -> Option<()> {
        let (x, a) = (self.rng.choice(&self.scalars)?.clone(), self.matrix());
        let (b, holds) = (self.operand(a.model.shape), *x.model > 0.0);
        let (chosen, other) = if holds { (&a, &b) } else { (&b, &a) };
        // A failed condition may choose either side.
        let is_sound = x.causes.is_empty();
        (is_sound || (other.causes.is_empty() && chosen.causes.is_empty())).then_some(())?;
        let spoils = is_sound && chosen.causes.is_empty() && (self.errs() || self.errs());
        // The side that is left out fails only its stream.
        let causes = match spoils || !other.causes.is_empty() {
            true => self.begin_off_stream(&[&x, chosen], None),
            false => self.begin(&[&x, &a, &b], None),
        };
        self.touch(other);
        let var = self.declare(Dense::clone(&chosen.model), causes);
        let text = format!("{var} = if {x} > 0 {a} else {b}, with the other failing {spoils}");
        let out = var.clone();
        self.end(text, move |stage| {
            let mut sides = [a.get(), b.get()];
            if spoils {
                let llt = Llt::compute(Matrix::zeros(&stage.home, 1, 1), Side::Lower);
                sides[usize::from(holds)] *= llt.l().sum();
            }
            let [a, b] = sides;
            out.set(x.get().gt(0.0).select(a, b));
        });
        self.matrices.push(var.clone());
        self.download(var);
        Some(())
    }

    /// Ends a step that waits for a compilation.
    fn compile<T: Send + 'static, M: Send + Sync + 'static>(
        &mut self,
        text: String,
        model: M,
        start: impl FnOnce(&Stage) -> Job<T> + Send + 'static,
    ) -> Var<T, M> {
        let var = self.declare(model, Vec::new());
        let out = var.clone();
        let action = move |stage: &Stage| {
            let set = start(stage).map_ok(move |compiled| out.set(compiled));
            Some(set.map_err(|error| error.to_string()).boxed())
        };
        self.end_with(format!("{var} = {text}"), Box::new(action));
        var
    }

    fn function(&mut self) -> Option<FunctionVar> {
        if let Some(function) = self.rng.choice(&self.functions).cloned()
            && !self.one_in(4)
        {
            return Some(function);
        }
        let offset = Some(self.operand(SHAPE)).filter(|offset| offset.causes.is_empty())?;
        self.begin_off_stream(&[&offset], None);
        let (text, model) = (
            format!("a function of {offset}"),
            Dense::clone(&offset.model),
        );
        let function = self.compile(text, model, move |_| models::function(&offset.get()));
        self.functions.push(function.clone());
        Some(function)
    }

    /// A function's second argument, whose root is exact, or zero to make it fail.
    fn square(&mut self, fails: bool) -> f64 {
        if fails {
            0.0
        } else {
            [1.0, 4.0][self.rng.usize(..2)]
        }
    }

    pub fn call(&mut self) -> Option<()> {
        let (function, is_fused) = (self.function()?, !self.one_in(3));
        let (name, var) = (format!("{function}, fused {is_fused},"), function.clone());
        let get = move || {
            if is_fused {
                var.get()
            } else {
                var.get().replayed()
            }
        };
        match self.rng.u8(..4) {
            0 => {
                // Calls in a row share a command, in which each fails alone.
                for _ in 0..self.rng.u8(1..6) {
                    let (x, errs) = (self.random(SHAPE), self.errs());
                    let (square, get) = (self.square(errs), get.clone());
                    let (y, fault) = evaluate(&function, &x, square)?;
                    let causes = self.begin(&[&function], fault);
                    let pending = self.expect(y.values, causes);
                    self.end(format!("{pending} = {name} on the host"), move |_| {
                        let call = get().call_host((&x.values, &[square]));
                        pending.set(Started::new(call.map_ok(|y| y.as_slice().to_vec()), 0));
                    });
                }
            }
            1 => {
                let xs = self.batch_of(SHAPE);
                let (mut squares, mut items) = (Vec::new(), Vec::new());
                for (x, earlier) in xs.model.iter() {
                    let fails = self.one_in(5);
                    let square = self.square(fails);
                    let (y, fault) = evaluate(&function, x, square)?;
                    squares.push(square);
                    items.push((y, earlier.or(fault)));
                }
                let causes = self.begin(&[&function, &xs], None);
                self.produce_batch(format!("{name} of {xs}"), items, causes, move |stage| {
                    let squares = Batch::from_vec(&stage.home, squares.len(), 1, 1, squares);
                    get().call_batch((xs.get(), squares))
                });
            }
            how => {
                let (x, errs) = (self.operand(SHAPE), self.errs());
                let (square, text) = (self.square(errs), format!("{name} of {x}"));
                let (y, fault) = evaluate(&function, &x.model, square)?;
                let causes = self.begin(&[&function, &x], fault);
                if how == 2 {
                    let make = move |_: &Stage| get().call((x.get(), &[square]));
                    self.produce(text, y, causes, Box::new(make));
                    return Some(());
                }
                let pending = self.expect(y.values, causes);
                self.end(format!("{pending} = {text}, to the host"), move |_| {
                    let call = get().call_host((x.get(), &[square]));
                    pending.set(Started::new(call.map_ok(|y| y.as_slice().to_vec()), 0));
                });
            }
        }
        Some(())
    }

    /// Fits to a variable and to a batch. Compiling takes long, so it is rare.
    pub fn fit(&mut self) -> Option<()> {
        self.one_in(8).then_some(())?;
        let is_fused = !self.one_in(4);
        self.begin_off_stream(&[], None);
        let text = format!("a fit, fused {is_fused}");
        let fit = self.compile(text, (), move |stage| models::fit(&stage.home, is_fused));

        let (x, own) = (self.operand((2, 1)), fit.clone());
        let causes = self.begin_job(&[&fit, &x]);
        let pending = self.expect(x.model.values.clone(), causes);
        self.end(format!("{pending} = {fit} to {x}"), move |_| {
            let best = own.get().call_host(&[0.0; 2], x.get());
            let values = best.map_ok(|best| best.x.as_slice().to_vec());
            pending.set(Started::new(values, 0));
        });

        let xs = self.batch_of((2, 1));
        let causes = self.begin_job(&[&fit, &xs]);
        let pending = self.expect(batches::expected(&xs.model), causes);
        self.end(format!("{pending} = {fit} to {xs}"), move |_| {
            let fits = fit.get().call_batch(&[0.0; 2], xs.get());
            let values = fits.and_then(|fits| batches::download(fits.best_x()));
            pending.set(Started::new(values, 4096));
        });
        Some(())
    }
}
