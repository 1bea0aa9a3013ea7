//! The derivative of each kind of step, written with the ordinary operators.

use super::factor_rules::{self, triangle};
use super::partials::{Partial, is_smooth, partial};
use super::tangents::{Tangent, Tangents};
use crate::dense::{Operation, Term, Weight, apply, select};
use crate::ir::program::{Operand, Role, Sources, Step};
use crate::ir::{Combine, Elementary, Map, Opcode, Product, Reduction, Solve, View};
use crate::{DeviceMatrix, DeviceScalar, Scalar, SelfAdjointEigen, Side, Svd};

type Matrix<T> = DeviceMatrix<T>;

/// Answers [`Rule`](super::tangents::Rule).
pub(super) fn differentiate<T: Scalar<Real = T>>(
    tangents: &Tangents<T>,
    step: &Step,
) -> Vec<Option<Tangent<T>>> {
    let missing = || vec![Some(Tangent::Missing(step.site)); tangents.directions];
    if step.is_comparison() {
        return Vec::new();
    } else if step.dtype != T::DTYPE || step.batch.is_some() || step.operand(0).is_none() {
        return missing();
    } else if let Some((function, sources)) = step.as_elementary() {
        return elementary(tangents, step, function, sources);
    }
    let all = (0..tangents.directions).map(|k| {
        let direction = Direction { tangents, step, k };
        match step.inputs().any(|id| tangents.get(id, k).is_some()) {
            true => direction.tangent(),
            false => Ok(None),
        }
    });
    all.collect::<Result<_, NoRule>>()
        .unwrap_or_else(|_| missing())
}

fn elementary<T: Scalar<Real = T>>(
    tangents: &Tangents<T>,
    step: &Step,
    function: Elementary,
    sources: Sources,
) -> Vec<Option<Tangent<T>>> {
    let device = &tangents.device;
    let operand = |index: usize| match if index == 2 {
        Ok(step.output())
    } else {
        sources[index]
    } {
        Ok(operand) => DeviceScalar::of(tangents.primal(&operand)),
        Err(number) => DeviceScalar::new(device, T::from_re_im(number.re, 0.0)),
    };
    let tangent = |index: usize, k| {
        sources[index]
            .ok()
            .and_then(|x| tangents.within(x.value, x.view, k))
    };
    let (mut partials, mut is_first) = ([None, None], None);
    let product = if is_smooth(function) {
        Elementary::Mul
    } else {
        Elementary::Weighted
    };
    let all = (0..tangents.directions).map(|k| {
        let first = usize::from(function == Elementary::Select);
        let given =
            [first, first + 1].map(|index| tangent(index, k).filter(|_| index < function.arity()));
        if given.iter().all(Option::is_none) {
            return None;
        }
        if let Elementary::Select | Elementary::Min | Elementary::Max = function {
            let sides = given.map(|side| side.map_or(Weight::host(T::ZERO), Weight::from));
            let condition: &Matrix<T> = is_first.get_or_insert_with(|| match sources[0] {
                // The condition may have the other precision, but only its view says so.
                Ok(condition) if first == 1 => tangents.primal(&condition),
                _ => operand(2).eq(operand(0)).0.storage,
            });
            return Some(select(condition, sides).storage);
        }
        let terms = given
            .into_iter()
            .enumerate()
            .filter_map(|(index, tangent)| {
                let tangent = tangent?;
                let is_one = tangent.handle == tangents.one.handle;
                Some(
                    match partials[index].get_or_insert_with(|| partial(function, index, &operand))
                    {
                        Partial::Zero => return None,
                        Partial::One => tangent,
                        Partial::Value(Weight {
                            device: Some(value),
                            ..
                        }) if is_one => value.clone(),
                        Partial::Value(value) => {
                            apply(device, product, &[tangent.into(), value.clone()], (1, 1)).storage
                        }
                    },
                )
            });
        terms.reduce(|x, y| apply(device, Elementary::Add, &[x.into(), y.into()], (1, 1)).storage)
    });
    all.map(|tangent| tangent.map(Tangent::Matrix)).collect()
}

struct NoRule;

/// One step's derivative in one direction.
struct Direction<'a, T: Scalar> {
    tangents: &'a Tangents<T>,
    step: &'a Step,
    k: usize,
}

fn sum<T: Scalar>(terms: impl IntoIterator<Item = Option<Matrix<T>>>) -> Option<Matrix<T>> {
    terms.into_iter().flatten().reduce(|x, y| (x + y).into())
}

/// The symmetric matrix that has one triangle of `a`.
fn mirrored<T: Scalar>(a: &Matrix<T>, upper: bool) -> Matrix<T> {
    let lower = if upper {
        a.transpose().into()
    } else {
        a.clone()
    };
    lower.map(Map::SelfAdjoint).into()
}

impl<T: Scalar<Real = T>> Direction<'_, T> {
    fn primal(&self, index: u16) -> Matrix<T> {
        self.tangents
            .primal(self.step.operand(index).expect("the step has this operand"))
    }

    /// The tangent of an input.
    fn of(&self, index: u16) -> Option<Matrix<T>> {
        let operand = self.step.operand(index)?;
        self.tangents.within(operand.value, operand.view, self.k)
    }

    /// The tangent of what the output held before.
    fn before(&self) -> Option<Matrix<T>> {
        let out = self.step.output();
        let Role::Update(before) = out.role else {
            return None;
        };
        self.tangents.within(before, out.view, self.k)
    }

    /// The step that made the factors that are an input, and the tangent of the matrix that it factored.
    fn factored(&self, index: u16) -> Option<(&Step, &Matrix<T>)> {
        match self.tangents.get(self.step.operand(index)?.value, self.k)? {
            Tangent::Factored(step, tangent) => Some((step, tangent)),
            _ => None,
        }
    }

    fn constant(&self, which: u16) -> T {
        T::from_re_im(self.step.constants[usize::from(which)].re, 0.0)
    }

    /// α or β.
    fn weight(&self, which: u16) -> Weight<T> {
        let device = self.step.operand(3 + which).map(|_| self.primal(3 + which));
        Weight {
            host: self.constant(which),
            device,
        }
    }

    /// The tangent of α or β times a matrix, which has this `tangent` and which `primal` gives.
    fn scaled(
        &self,
        which: u16,
        tangent: impl FnOnce() -> Option<Matrix<T>>,
        primal: impl FnOnce() -> Matrix<T>,
    ) -> Option<Matrix<T>> {
        let (weight, host) = (self.weight(which), self.constant(which));
        let scale = |x: Matrix<T>, weight: Weight<T>| match weight.is(T::ONE) {
            true => x,
            false => Term::from(x).scaled(weight).start().into_inner(),
        };
        if host == T::ZERO {
            return None;
        }
        let own = self.of(3 + which).map(|device| Weight {
            host,
            device: Some(device),
        });
        sum([
            tangent().map(|x| scale(x, weight)),
            own.map(|own| scale(primal(), own)),
        ])
    }

    /// Solves for `b` with the factors that are this step's operands from the `first` on.
    fn solve(&self, opcode: Opcode, first: u16, b: &Matrix<T>, rows: usize) -> Matrix<T> {
        let factors = [first, first + 1]
            .into_iter()
            .map_while(|k| self.step.operand(k));
        self.solve_with(opcode, factors, b, rows)
    }

    fn solve_with<'a>(
        &self,
        opcode: Opcode,
        factors: impl Iterator<Item = &'a Operand>,
        b: &Matrix<T>,
        rows: usize,
    ) -> Matrix<T> {
        let mut operation = Operation::new::<T>(&self.tangents.device, opcode);
        operation.input(1, b);
        for (index, operand) in (2..).zip(factors) {
            operation.input(index, &self.tangents.primal(operand));
        }
        if self.step.call().is_lenient() {
            operation.lenient();
        }
        operation.produce((rows, b.ncols())).into_inner()
    }

    fn tangent(&self) -> Result<Option<Tangent<T>>, NoRule> {
        let (step, out) = (self.step, self.step.output().view);
        let factored = |tangent: Option<Matrix<T>>| {
            tangent.map(|tangent| Tangent::Factored(step.clone(), tangent))
        };
        let tangent = match step.opcode {
            Opcode::Combine(kind) => self.combine(kind, out)?,
            Opcode::Product(kind) => self.product(kind),
            Opcode::Reduce(kind) => self.reduce(kind),
            Opcode::Map(kind) => self.map(kind)?,
            Opcode::Llt { upper } => return Ok(factored(self.of(1).map(|a| mirrored(&a, upper)))),
            Opcode::Lu => return Ok(factored(self.of(1))),
            Opcode::Qr(_) => {
                let earlier = self
                    .factored(1)
                    .map(|(step, change)| Tangent::Factored(step.clone(), change.clone()));
                return Ok(earlier.or_else(|| factored(self.of(1))));
            }
            Opcode::FormQ => self.q()?,
            Opcode::Eigen { upper, vectors } => return Ok(self.eigen(upper, vectors)),
            Opcode::Svd => return Ok(self.svd()),
            Opcode::Solve(kind) => {
                let change = self.factored(2).map(|(_, a)| match kind {
                    Solve::Llt | Solve::Lu => a.clone(),
                    Solve::LuTranspose | Solve::LuAdjoint => a.transpose().into(),
                });
                self.linear_system(change)
            }
            Opcode::Triangular { upper, unit } => {
                self.linear_system(self.of(2).map(|a| triangle(&a, upper, unit)))
            }
            Opcode::LeastSquares { adjoint } => self.least_squares(adjoint),
            Opcode::LogDeterminant | Opcode::Determinant => {
                self.factored(1).map(|(factoring, a)| {
                    let kind = if factoring.opcode == Opcode::Lu {
                        Solve::Lu
                    } else {
                        Solve::Llt
                    };
                    let trace = self
                        .solve(Opcode::Solve(kind), 1, a, a.nrows())
                        .trace()
                        .storage;
                    match step.opcode {
                        Opcode::Determinant => trace.cwise_mul(self.primal(0)).into(),
                        _ => trace,
                    }
                })
            }
            _ => return Err(NoRule),
        };
        Ok(tangent.map(Tangent::Matrix))
    }

    fn combine(&self, kind: Combine, out: View) -> Result<Option<Matrix<T>>, NoRule> {
        let term = |which: u16| {
            self.step.operand(which + 1)?;
            self.scaled(which, || self.of(which + 1), || self.primal(which + 1))
        };
        Ok(match kind {
            Combine::Sum => sum([term(0), term(1)]),
            Combine::Shift => {
                let ones = || {
                    Matrix::filled(
                        &self.tangents.device,
                        out.rows as usize,
                        out.cols as usize,
                        T::ONE,
                    )
                    .into()
                };
                sum([self.scaled(0, || None, ones), term(1)])
            }
            Combine::Divide => {
                let change = sum([
                    self.of(1),
                    self.scaled(0, || None, || (-self.primal(0)).into()),
                ]);
                change.map(|change| change.divide(&self.weight(0)).into())
            }
            // By way of the vectors, a matrix's own would be lost where two singular values meet.
            Combine::Filter if self.of(2).is_none() => self.filter(),
            _ => return Err(NoRule),
        })
    }

    fn product(&self, kind: Product) -> Option<Matrix<T>> {
        let arrange = |index: u16, x: Matrix<T>| match kind {
            Product::SelfAdjoint { upper, right } if right == (index == 2) => mirrored(&x, upper),
            _ => x,
        };
        let (a, b) = (|| arrange(1, self.primal(1)), || arrange(2, self.primal(2)));
        let change = || {
            sum([
                self.of(1).map(|x| (arrange(1, x) * b()).into()),
                self.of(2).map(|x| (a() * arrange(2, x)).into()),
            ])
        };
        let kept = self.before().filter(|_| self.constant(1) != T::ZERO);
        let all = sum([
            self.scaled(0, change, || (a() * b()).into()),
            kept.map(|x| (x * self.constant(1)).into()),
        ]);
        let Product::RankUpdate { upper } = kind else {
            return all;
        };
        sum([
            all.map(|x| triangle(&x, upper, false)),
            self.before().map(|x| triangle(&x, !upper, true)),
        ])
    }

    fn reduce(&self, kind: Reduction) -> Option<Matrix<T>> {
        let (a, value) = (self.primal(1), || DeviceScalar::of(self.primal(0)));
        if kind == Reduction::Dot {
            return sum([
                self.of(1).map(|x| self.primal(2).dot(x).storage),
                self.of(2).map(|x| a.dot(x).storage),
            ]);
        }
        let change = self.of(1)?;
        let tangent = match kind {
            Reduction::Dot | Reduction::Sum => change.sum(),
            Reduction::SquaredNorm => a.dot(change) * (T::ONE + T::ONE),
            Reduction::Norm => a
                .dot(change)
                .binary(Elementary::Weighted, value().recip().operand()),
            // Elements that tie share the derivative.
            Reduction::MaxAbs => {
                let (a, change) = (DeviceScalar::of(a), DeviceScalar::of(change));
                let is_largest = a.abs().eq(value()).0;
                let terms =
                    (&is_largest * a.signum()).binary(Elementary::Weighted, change.operand());
                terms.storage.sum() / is_largest.storage.sum()
            }
        };
        Some(tangent.storage)
    }

    fn map(&self, kind: Map) -> Result<Option<Matrix<T>>, NoRule> {
        let Some((factoring, change)) = self.factored(1) else {
            return Ok(self.of(1).map(|a| match kind {
                Map::UnitLower | Map::UnitUpper => triangle(&a, kind == Map::UnitUpper, true),
                _ => a.map(kind).into(),
            }));
        };
        let factor = self.tangents.primal(&factoring.output());
        Ok(Some(match (factoring.opcode, kind) {
            (_, Map::Permutation) => return Ok(None),
            (Opcode::Llt { .. }, Map::Upper) => {
                factor_rules::cholesky(&factor, change).transpose().into()
            }
            (Opcode::Llt { .. }, _) => factor_rules::cholesky(&factor, change),
            (Opcode::Lu, _) => {
                let factors = [0, 2]
                    .into_iter()
                    .filter_map(|index| factoring.operand(index));
                let solved =
                    self.solve_with(Opcode::Solve(Solve::Lu), factors, change, change.nrows());
                factor_rules::lu(&factor, &solved, kind == Map::Upper)
            }
            _ => {
                let (a, r) = (
                    self.tangents.primal(factoring.operand(1).ok_or(NoRule)?),
                    self.primal(0),
                );
                let (m, k) = (a.nrows(), r.nrows());
                let q = r
                    .block(0, 0, k, k)
                    .triangular(Side::Upper)
                    .solve_right(a.block(0, 0, m, k));
                let [_, tangent] = factor_rules::qr(&q, &r, change);
                tangent
            }
        }))
    }

    /// The tangent of Q, which has none if it has more columns than A.
    fn q(&self) -> Result<Option<Matrix<T>>, NoRule> {
        let (factoring, change) = self.factored(1).ok_or(NoRule)?;
        let (a, q) = (
            self.tangents.primal(factoring.operand(1).ok_or(NoRule)?),
            self.primal(0),
        );
        if q.ncols() > a.ncols() {
            return Err(NoRule);
        }
        let [tangent, _] = factor_rules::qr(&q, &(q.transpose() * a), change);
        Ok(Some(tangent))
    }

    fn eigen(&self, upper: bool, has_vectors: bool) -> Option<Tangent<T>> {
        let (change, side) = (
            mirrored(&self.of(1)?, upper),
            if upper { Side::Upper } else { Side::Lower },
        );
        let vectors = match has_vectors {
            true => self.primal(0),
            false => SelfAdjointEigen::compute(self.primal(1), side)
                .vectors()
                .clone(),
        };
        let [vectors, values] = factor_rules::eigen(&self.primal(2), &vectors, &change);
        Some(Tangent::Outputs(vec![(0, vectors), (2, values)]))
    }

    fn svd(&self) -> Option<Tangent<T>> {
        let (change, a) = (self.of(1)?, self.primal(1));
        let [u, v] = match self.step.operand(3) {
            Some(_) => [
                self.primal(2).block(0, 0, a.nrows(), a.ncols()).into(),
                self.primal(3),
            ],
            None => {
                let svd = Svd::compute(a);
                [svd.u().clone(), svd.v().clone()]
            }
        };
        let tangents =
            [0, 2, 3]
                .into_iter()
                .zip(factor_rules::svd(&self.primal(0), [&u, &v], &change));
        let fits = |(index, tangent): &(u16, Matrix<T>)| {
            self.step
                .operand(*index)
                .is_some_and(|out| out.view.len() == tangent.view.len())
        };
        Some(Tangent::Outputs(tangents.filter(fits).collect()))
    }

    /// The tangent of a solve by an SVD of a constant matrix.
    fn filter(&self) -> Option<Matrix<T>> {
        let (x, mut operation) = (
            self.of(1)?,
            Operation::new::<T>(&self.tangents.device, self.step.opcode),
        );
        [0, 1]
            .into_iter()
            .for_each(|which| operation.constant(which, self.constant(which.into()).re_im()));
        Some(
            operation
                .input(1, &x)
                .input(2, &self.primal(2))
                .produce(x.shape())
                .into(),
        )
    }

    /// The tangent of x in A·x = b, from the `change` of A. The step's own factors serve again.
    fn linear_system(&self, change: Option<Matrix<T>>) -> Option<Matrix<T>> {
        let rest = sum([self.of(1), change.map(|a| (-a * self.primal(0)).into())])?;
        Some(self.solve(self.step.opcode, 2, &rest, rest.nrows()))
    }

    fn least_squares(&self, adjoint: bool) -> Option<Matrix<T>> {
        let (rows, cols) = self.primal(2).shape();
        // The pseudo-inverse of A, and its transpose.
        let inverse =
            |b: &Matrix<T>| self.solve(Opcode::LeastSquares { adjoint: false }, 2, b, cols);
        let transposed =
            |b: &Matrix<T>| self.solve(Opcode::LeastSquares { adjoint: true }, 2, b, rows);
        let Some((factoring, change)) = self.factored(2) else {
            return self
                .of(1)
                .map(|b| if adjoint { transposed(&b) } else { inverse(&b) });
        };
        let (a, x) = (self.tangents.primal(factoring.operand(1)?), self.primal(0));
        if adjoint {
            let rest = sum([self.of(1), Some((-change.transpose() * &x).into())])?;
            let turned = (change * inverse(&x)).into_inner();
            return Some((transposed(&rest) + &turned - &a * inverse(&turned)).into());
        }
        let residual = self.primal(1) - &a * &x;
        let turned = transposed(&(change.transpose() * residual));
        sum([self.of(1), Some((turned - change * x).into())]).map(|rest| inverse(&rest))
    }
}
