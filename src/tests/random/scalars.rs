//! Steps that reduce matrices to scalars on the device, and compute with those.

use futures::TryFutureExt;

use super::builder::{Builder, replace};
use super::model::Dense;
use super::program::Cause;
use super::variables::{Matrix, ScalarVar, Started};
use crate::{DeviceScalar, ErrorKind};

type Scalar = DeviceScalar<f64>;

/// An operation's name, what it is in the model, and what it is on the device.
type Rule<M, T> = (&'static str, fn(&M, &M) -> f64, fn(&T, &T) -> Scalar);

/// Only the first reads its second operand.
const REDUCTIONS: [Rule<Dense, Matrix>; 5] = [
    ("dot", Dense::dot, |a, b| a.dot(b)),
    ("sum", |a, _| a.values.iter().sum(), |a, _| a.sum()),
    ("max_abs", |a, _| a.max_abs(), |a, _| a.max_abs()),
    ("squared_norm", |a, _| a.dot(a), |a, _| a.squared_norm()),
    (
        "trace",
        |a, _| (0..a.shape.0.min(a.shape.1)).map(|i| a[(i, i)]).sum(),
        |a, _| a.trace(),
    ),
];

const ARITHMETIC: [Rule<f64, Scalar>; 3] = [
    ("+", |x, y| x + y, |x, y| x + y),
    ("-", |x, y| x - y, |x, y| x - y),
    ("*", |x, y| x * y, |x, y| x * y),
];

impl Builder {
    fn produce_scalar(
        &mut self,
        text: String,
        model: f64,
        causes: Vec<Cause>,
        make: Box<dyn FnOnce() -> Scalar + Send>,
    ) {
        let var = self.declare(model, causes);
        self.scalars.push(var.clone());
        self.end(format!("{var} = {text}"), move |_| var.set(make()));
    }

    pub fn reduce(&mut self) -> Option<()> {
        let (index, a) = (self.rng.usize(..REDUCTIONS.len()), self.matrix());
        let ((name, model, real), (rows, cols)) = (REDUCTIONS[index], a.model.shape);
        let errs = index == 0 && self.errs();
        let b = match index {
            0 => self.operand((rows + usize::from(errs), cols)),
            _ => a.clone(),
        };
        let causes = self.begin(&[&a, &b], errs.then_some(ErrorKind::Shape));
        let (text, model) = (format!("{name}({a}, {b})"), model(&a.model, &b.model));
        let make = move || {
            let a = a.get();
            real(&a, &b.get())
        };
        self.produce_scalar(text, model, causes, Box::new(make));
        Some(())
    }

    pub fn arithmetic(&mut self) -> Option<()> {
        let x = self.rng.choice(&self.scalars)?.clone();
        let y = self.rng.choice(&self.scalars)?.clone();
        let (name, model, real) = self.rng.choice(ARITHMETIC)?;
        let model = Some(model(&x.model, &y.model)).filter(|value| value.abs() < 1e15)?;
        let (causes, text) = (self.begin(&[&x, &y], None), format!("{x} {name} {y}"));
        self.produce_scalar(
            text,
            model,
            causes,
            Box::new(move || real(&x.get(), &y.get())),
        );
        Some(())
    }

    /// Dot products, arithmetic and updates of a vector in a row, which a GPU fuses. Each weight is
    /// one only if the dot product before it was right.
    pub fn chain(&mut self) -> Option<()> {
        let rows = self.size();
        let (x, y) = (self.operand((rows, 1)), self.operand((rows, 1)));
        let (mut model, mut dots) = (Dense::clone(&y.model), Vec::new());
        for _ in 0..self.rng.u8(1..5) {
            dots.push(x.model.dot(&model));
            model = model.plus(&x.model).bounded()?;
        }
        let causes = self.begin(&[&x, &y], None);
        replace(&mut self.matrices, y.becomes(model, causes));
        self.end(
            format!("{y} += {x}, in a chain of {}", dots.len()),
            move |_| {
                let (x, y) = (x.get(), &mut *y.lock());
                for dot in dots {
                    let one = x.dot(&*y) - (dot - 1.0);
                    *y += &one * &x;
                }
            },
        );
        Some(())
    }

    pub fn end_scalar(&mut self, x: ScalarVar) {
        // Clones share a slot in a completion block.
        for _ in 0..self.rng.u8(..3) {
            let (causes, x) = (self.begin_off_stream(&[&x], None), x.clone());
            let pending = self.expect(vec![*x.model], causes);
            self.end(format!("{pending} = {x}.clone()"), move |_| {
                pending.set(Started::new(x.get().map_ok(|x| vec![x]), size_of::<f64>()));
            });
        }
        self.abandon(x, |_| size_of::<f64>());
    }
}
