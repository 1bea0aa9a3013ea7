//! Steps that write a matrix, or a part of one.

use super::builder::{Builder, replace};
use super::model::{Dense, Shape};
use super::terms::{Weight, with_weight};
use super::variables::Matrix;
use crate::ErrorKind;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Part {
    Whole,
    /// Its corner and its shape.
    Block(Shape, Shape),
    Diagonal,
}

impl Part {
    fn shape(self, (rows, cols): Shape) -> Shape {
        match self {
            Self::Whole => (rows, cols),
            Self::Block(_, shape) => shape,
            Self::Diagonal => (rows.min(cols), 1),
        }
    }

    /// Where in the matrix an element of the part is.
    fn place(self, i: usize, j: usize) -> Shape {
        match self {
            Self::Whole => (i, j),
            Self::Block((top, left), _) => (top + i, left + j),
            Self::Diagonal => (i, i),
        }
    }
}

/// Evaluates an expression with the matrix, or with the `BlockMut` of a part of it.
macro_rules! with_part {
    ($matrix:expr, $part:expr, |$name:ident| $body:expr) => {{
        let matrix: &mut Matrix = &mut $matrix;
        match $part {
            Part::Whole => {
                let $name = matrix;
                $body
            }
            part => {
                let $name = &mut match part {
                    Part::Block((top, left), (rows, cols)) => {
                        matrix.block_mut(top, left, rows, cols)
                    }
                    _ => matrix.diagonal_mut(),
                };
                $body
            }
        }
    }};
}

impl Builder {
    pub fn write(&mut self) -> Option<()> {
        let target = self.matrix();
        let whole = target.model.shape;
        let part = match self.rng.u8(..8) {
            0..5 => Part::Whole,
            5..7 => {
                let shape = (whole.0.min(self.size()), whole.1.min(self.size()));
                Part::Block(self.corner(whole, shape), shape)
            }
            _ => Part::Diagonal,
        };
        let (shape, how, to) = (part.shape(whole), self.rng.u8(..10), target.clone());
        let old = Dense::from_fn(shape, |i, j| target.model[part.place(i, j)]);
        let (mut own, overwrites) = (None, matches!(how, 0..3 | 6));
        let (text, new, mut inputs, calls): (_, _, _, Box<dyn FnOnce() + Send>) = if how < 6 {
            own = self.errs().then_some(ErrorKind::Shape);
            let term = self.term((shape.0 + usize::from(own.is_some()), shape.1));
            let (sign, new) = match how {
                0..3 => ("=", old.zip(&term.model, |_, y| y)),
                3..5 => ("+=", old.plus(&term.model)),
                _ => ("-=", old.zip(&term.model, |x, y| x - y)),
            };
            let calls = move || {
                let value = (term.make)();
                with_part!(to.lock(), part, |part| match how {
                    0..3 => part.assign(value),
                    3..5 => *part += value,
                    _ => *part -= value,
                });
            };
            (
                format!("{sign} {}", term.text),
                new,
                term.inputs,
                Box::new(calls),
            )
        } else if how < 9 {
            let weight = self.weight();
            let all = Dense::filled(shape, weight.value());
            let (sign, new) = match how {
                6 => ("=", all),
                7 => ("+=", old.plus(&all)),
                _ => ("*=", old.scaled(weight.value())),
            };
            let (text, inputs) = (format!("{sign} {weight}"), weight.inputs());
            let calls = move || {
                with_weight!(weight, |weight| with_part!(
                    to.lock(),
                    part,
                    |part| match how {
                        6 => part.fill(weight),
                        7 => part.add_scalar(weight),
                        _ => *part *= weight,
                    }
                ));
            };
            (text, new, inputs, Box::new(calls))
        } else {
            let b = self.operand((shape.1, shape.1));
            let (text, new, inputs) = (format!("*= {b}"), old.times(&b.model), vec![b.tag.clone()]);
            let calls = move || {
                let b = b.get();
                with_part!(to.lock(), part, |part| *part *= b);
            };
            (text, new, inputs, Box::new(calls))
        };
        let (new, mut model) = (new.bounded()?, Dense::clone(&target.model));
        for j in 0..shape.1 {
            (0..shape.0).for_each(|i| model[part.place(i, j)] = new[(i, j)]);
        }
        // Only a write of the whole matrix clears its failure.
        if !overwrites || part != Part::Whole {
            inputs.push(target.tag.clone());
        }
        let causes = self.begin(&Vec::from_iter(&inputs), own);
        self.touch(&target);
        self.end(format!("{part:?} of {target} {text}"), |_| calls());
        let target = target.becomes(model, causes);
        replace(&mut self.matrices, target.clone());
        if self.one_in(5) {
            self.download(target);
        }
        Some(())
    }

    pub fn resize(&mut self) -> Option<()> {
        let (a, (rows, cols), spare) = (self.matrix(), self.shape(), self.rng.usize(..3));
        let kept = |i, j| i < a.model.shape.0 && j < a.model.shape.1;
        let model = Dense::from_fn(
            (rows, cols),
            |i, j| if kept(i, j) { a.model[(i, j)] } else { 0.0 },
        );
        let causes = self.begin_off_stream(&[&a], None);
        replace(&mut self.matrices, a.becomes(model, causes));
        self.end(
            format!("{a}.resize({rows}, {cols}), with {spare} to spare"),
            move |_| {
                if spare > 0 {
                    a.lock().reserve(rows + spare, cols + spare);
                }
                a.lock().resize(rows, cols);
            },
        );
        Some(())
    }
}
