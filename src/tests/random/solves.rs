//! Steps that factor matrices and solve with them, and others whose results need rounding.
//!
//! The model solves nothing: the right-hand side is A·x for a variable x, so the solution is x.

use super::builder::Builder;
use super::matrices::Make;
use super::model::Dense;
use super::program::{Cause, Stage, Var};
use super::variables::{Factor, Matrix, Solver, Started, System};
use crate::{ErrorKind, Llt, Lu, Op, Qr, SelfAdjointEigen, Side, Svd};

/// Adding this to a small number, and taking it away again, rounds that to an integer.
pub const ROUNDER: f64 = (3_u64 << 51) as f64;

#[derive(Clone, Copy, Debug)]
enum Method {
    Llt(Side),
    Lu,
    Triangular,
    Qr,
    Svd,
    Eigen,
}

impl Method {
    /// The element of the matrix that it takes for the one at (`i`, `j`).
    fn reads(self, a: &Dense, i: usize, j: usize) -> f64 {
        match self {
            Self::Llt(Side::Upper) => a[(i.min(j), i.max(j))],
            Self::Llt(_) | Self::Eigen => a[(i.max(j), i.min(j))],
            Self::Triangular if i < j => 0.0,
            _ => a[(i, j)],
        }
    }

    /// A value for all of one column, and the failure that this brings. That comes `late`, or not.
    fn flaw(self, pivot: usize) -> (f64, ErrorKind, bool) {
        match self {
            Self::Llt(_) => (0.0, ErrorKind::NotPositiveDefinite { pivot }, false),
            Self::Lu if pivot == 0 => (f64::NAN, ErrorKind::NotFinite, false),
            Self::Lu => (0.0, ErrorKind::Singular { pivot }, false),
            Self::Triangular => (0.0, ErrorKind::Singular { pivot }, true),
            Self::Qr => (0.0, ErrorKind::RankDeficient { index: pivot }, true),
            Self::Svd | Self::Eigen => (f64::NAN, ErrorKind::NotFinite, false),
        }
    }

    fn factor(self, a: Matrix) -> Solver {
        macro_rules! solver {
            ($factor:expr) => {{
                let factor = $factor;
                Box::new(move |b| factor.solve(b))
            }};
        }
        match self {
            Self::Llt(side) => solver!(Llt::compute(a, side).into_inner()),
            Self::Lu => solver!(Lu::compute(a).into_inner()),
            Self::Triangular => solver!(a.triangular(Side::Lower)),
            Self::Qr => solver!(Qr::compute(a).into_inner()),
            Self::Svd => solver!(Svd::compute(a).into_inner()),
            Self::Eigen => {
                let eigen = SelfAdjointEigen::compute(a, Side::Lower).into_inner();
                Box::new(move |b| {
                    let values = eigen.values() * Matrix::filled(b.device(), 1, b.ncols(), 1.0);
                    eigen.vectors() * (eigen.vectors().transpose() * b).cwise_div(values)
                })
            }
        }
    }
}

/// What makes the diagonal dominant, and so the matrix well-conditioned.
pub fn shift_for(a: &Dense) -> f64 {
    2.0 * a.shape.0 as f64 * a.max_abs() + 1.0
}

impl Builder {
    fn factor(&mut self) -> Option<Factor> {
        let n = Some(self.size()).filter(|&n| n > 0)?;
        let method = match self.rng.u8(..if n < 20 { 10 } else { 8 }) {
            0..2 => Method::Llt(Side::Lower),
            2 => Method::Llt(Side::Upper),
            3..6 => Method::Lu,
            6 => Method::Triangular,
            7 => Method::Qr,
            8 => Method::Svd,
            _ => Method::Eigen,
        };
        let source = self.operand((n, n));
        let (shift, pivot) = (shift_for(&source.model), self.rng.usize(..n));
        let a = Dense::from_fn((n, n), |i, j| {
            method.reads(&source.model, i, j) + if i == j { shift } else { 0.0 }
        });
        let flaw = (self.errs() || self.errs()).then(|| method.flaw(pivot));
        let failure = |when| flaw.filter(|flaw| flaw.2 == when).map(|flaw| flaw.1);
        // A matrix that is given up is factored in place, unless it is shared.
        let gives_up = self.rng.bool();
        self.matrices.retain(|var| !gives_up || var.id != source.id);
        let (causes, late) = (self.begin(&[&source], failure(false)), failure(true));
        let factor = self.declare(System { a, late }, causes);
        let out = factor.clone();
        self.end(
            format!("{factor} = {method:?} of {source}, with the flaw {flaw:?}"),
            move |_| {
                let mut a = if gives_up {
                    source.take().unwrap()
                } else {
                    source.get()
                };
                a.diagonal_mut().add_scalar(shift);
                if let Some((value, ..)) = flaw {
                    a.col_mut(pivot).fill(value);
                }
                out.set(method.factor(a));
            },
        );
        self.factors.push(factor.clone());
        Some(factor)
    }

    pub fn solve(&mut self) -> Option<()> {
        let factor = match self.rng.choice(&self.factors).cloned() {
            Some(factor) if self.rng.bool() => factor,
            _ => self.factor()?,
        };
        self.solve_with(factor, |solver, b| solver(b))
    }

    pub fn solve_with<T: Send + 'static>(
        &mut self,
        factor: Var<T, System>,
        solve: fn(&T, Matrix) -> Op<Matrix>,
    ) -> Option<()> {
        let (n, cols) = (
            factor.model.a.shape.0,
            Some(self.size()).filter(|&cols| cols > 0)?,
        );
        let x = self.operand((n, cols));
        let causes = self.begin(&[&factor, &x], factor.model.late);
        let (text, model) = (format!("{factor}.solve(A * {x})"), Dense::clone(&x.model));
        let make = move |stage: &Stage| {
            let b = Matrix::from_slice(&stage.home, n, n, &factor.model.a.values) * x.get();
            solve(&factor.lock(), b.into_inner())
        };
        self.produce_rounded(text, model, causes, Box::new(make));
        Some(())
    }

    /// A Fourier transform and its inverse.
    pub fn there_and_back(&mut self) -> Option<()> {
        let (shape, plane, errs) = (self.shape(), self.one_in(3), self.errs());
        let (x, rows) = (self.operand(shape), shape.0 + 2 * usize::from(errs));
        let causes = self.begin(&[&x], errs.then_some(ErrorKind::Shape));
        let model = if errs {
            Dense::filled((rows, shape.1), 0.0)
        } else {
            Dense::clone(&x.model)
        };
        let text = format!("the inverse of the spectrum of {x}, in a plane {plane}");
        let make = move |_: &Stage| match plane {
            true => x.get().rfft2().irfft2(rows),
            false => x.get().rfft().irfft(rows),
        };
        self.produce_rounded(text, model, causes, Box::new(make));
        Some(())
    }

    /// Ends a step that makes a matrix which is right only up to rounding.
    fn produce_rounded(&mut self, text: String, model: Dense, causes: Vec<Cause>, make: Make) {
        let unrounded = self
            .rng
            .bool()
            .then(|| self.expect(model.values.clone(), causes.clone()));
        let rounded = move |stage: &Stage| {
            let mut x = make(stage);
            if let Some(pending) = unrounded {
                pending.set(Started::download(x.to_host()));
            }
            x.add_scalar(ROUNDER);
            x.add_scalar(-ROUNDER);
            x
        };
        self.produce(text, model, causes, Box::new(rounded));
    }
}
