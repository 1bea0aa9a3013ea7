//! Steps with sparse factorizations, which are state on the host that `refactor` changes in place.

use super::builder::{Builder, replace};
use super::model::Dense;
use super::variables::{Direct, DirectVar, Matrix, System};
use crate::{ErrorKind, Side, SparseLdlt, SparseLlt, SparseLu, SparseMatrix};

macro_rules! with_factor {
    ($direct:expr, |$name:ident| $body:expr) => {
        match $direct {
            Direct::Llt($name) => $body,
            Direct::Ldlt($name) => $body,
            Direct::Lu($name) => $body,
        }
    };
}

impl Builder {
    /// Factors a tridiagonal matrix whose diagonal comes from a variable, as `old` or anew.
    fn factor_directly(&mut self, old: Option<DirectVar>) -> Option<DirectVar> {
        let n = old.as_ref().map_or(self.size(), |old| old.model.a.shape.0);
        let (x, method) = (
            self.operand((Some(n).filter(|&n| n > 0)?, 1)),
            self.rng.u8(..3),
        );
        let a = Dense::from_fn((n, n), |i, j| match i.abs_diff(j) {
            0 => x.model.values[i] + 2.0 * x.model.max_abs() + 8.0,
            1 => -1.0,
            _ => 0.0,
        });
        let errs = self.errs();
        let shift = if errs {
            f64::NAN
        } else {
            2.0 * x.model.max_abs() + 8.0
        };
        let causes = self.begin(&[&x], errs.then_some(ErrorKind::NotFinite));
        let system = System { a, late: None };
        let var = match &old {
            Some(old) => old.becomes(system, causes),
            None => self.declare(system, causes),
        };
        self.touch(&var);
        match old {
            Some(_) => replace(&mut self.directs, var.clone()),
            None => self.directs.push(var.clone()),
        }
        let out = var.clone();
        self.end(
            format!("{var} = sparse factors of {x} + {shift}"),
            move |stage| {
                let sides = (1..n).flat_map(|i| [(i, i - 1, -1.0), (i - 1, i, -1.0)]);
                let triplets = Vec::from_iter((0..n).map(|i| (i, i, shift)).chain(sides));
                let a = SparseMatrix::from_triplets(&stage.home, n, n, &triplets);
                // Each third entry is on the diagonal.
                let spread = Vec::from_iter((0..n).map(|i| (3 * i, i, 1.0)));
                let spread = SparseMatrix::from_triplets(&stage.home, a.nnz(), n, &spread);
                let a = a.with_sorted_values(a.values() + spread * x.get());
                out.set(match (out.take(), method) {
                    (Some(mut direct), _) => {
                        with_factor!(&mut direct, |factor| factor.refactor(a));
                        direct
                    }
                    (None, 0) => Direct::Llt(SparseLlt::compute(a, Side::Lower).into_inner()),
                    (None, 1) => Direct::Ldlt(SparseLdlt::compute(a, Side::Upper).into_inner()),
                    (None, _) => Direct::Lu(SparseLu::compute(a).into_inner()),
                });
            },
        );
        Some(var)
    }

    pub fn solve_directly(&mut self) -> Option<()> {
        let direct = match (self.rng.choice(&self.directs).cloned(), self.rng.u8(..4)) {
            (Some(direct), 0) => direct,
            (Some(direct), 1) => {
                let causes = self.begin_off_stream(&[&direct], None);
                let a = direct.model.a.clone();
                let clone = self.declare(System { a, late: None }, causes);
                let out = clone.clone();
                self.directs.push(clone.clone());
                self.end(format!("{clone} = {direct}.clone()"), move |_| {
                    out.set(direct.get())
                });
                clone
            }
            (old, _) => self.factor_directly(old)?,
        };
        self.solve_with(direct, |direct, b: Matrix| {
            with_factor!(direct, |factor| factor.solve(b))
        })
    }
}
