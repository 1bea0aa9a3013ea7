//! The expressions that steps assign and add: a scaled matrix, or a dense or sparse product.

use std::fmt;

use super::builder::Builder;
use super::model::{Dense, Shape};
use super::program::Tag;
use super::variables::ScalarVar;
use crate::Scaled;

#[derive(Clone)]
pub enum Weight {
    Host(f64),
    Device(ScalarVar),
}

/// Evaluates an expression with the coefficient that a [`Weight`] stands for.
macro_rules! with_weight {
    ($weight:expr, |$name:ident| $body:expr) => {
        match $weight {
            Weight::Host($name) => $body,
            Weight::Device(scalar) => {
                let $name = scalar.get();
                $body
            }
        }
    };
}

pub(super) use with_weight;

impl Weight {
    pub fn value(&self) -> f64 {
        match self {
            Self::Host(value) => *value,
            Self::Device(scalar) => *scalar.model,
        }
    }

    pub fn inputs(&self) -> Vec<Tag> {
        match self {
            Self::Host(_) => Vec::new(),
            Self::Device(scalar) => vec![scalar.tag.clone()],
        }
    }
}

impl fmt::Display for Weight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(value) => value.fmt(f),
            Self::Device(scalar) => scalar.fmt(f),
        }
    }
}

pub struct Term {
    pub text: String,
    pub model: Dense,
    pub inputs: Vec<Tag>,
    pub make: Box<dyn FnOnce() -> Scaled<f64> + Send>,
}

impl Builder {
    pub fn weight(&mut self) -> Weight {
        match self.rng.choice(&self.scalars).cloned() {
            Some(scalar) if scalar.model.abs() < 100.0 && self.rng.bool() => Weight::Device(scalar),
            _ if self.rng.bool() => Weight::Host(1.0),
            _ => Weight::Host(self.small()),
        }
    }

    pub fn term(&mut self, (rows, cols): Shape) -> Term {
        let inner = self.size();
        let mut term = match self.rng.u8(..8) {
            0..5 => {
                let a = self.operand((rows, cols));
                Term {
                    text: a.to_string(),
                    model: Dense::clone(&a.model),
                    inputs: vec![a.tag.clone()],
                    make: Box::new(move || 1.0 * a.get()),
                }
            }
            5..7 => {
                let (a, b) = (self.operand((rows, inner)), self.operand((inner, cols)));
                Term {
                    text: format!("{a} * {b}"),
                    model: a.model.times(&b.model),
                    inputs: vec![a.tag.clone(), b.tag.clone()],
                    make: Box::new(move || 1.0 * a.get() * b.get()),
                }
            }
            _ => self.sparse_product(rows, inner, cols),
        };
        let weight = self.weight();
        term.inputs.extend(weight.inputs());
        Term {
            text: format!("{weight} * {}", term.text),
            model: term.model.scaled(weight.value()),
            inputs: term.inputs,
            make: Box::new(move || with_weight!(weight, |weight| (term.make)() * weight)),
        }
    }
}
