//! Seeded functions of ordinary operators, whose values stay moderate and whose systems are well conditioned.
//!
//! A function takes three matrices and a scalar. With a scalar of zero, one kind of factorization in it fails.

use fastrand::Rng;
use linflow::{
    Arg, Device, DeviceMatrix, DeviceScalar, Llt, Lu, Qr, Scalar, SelfAdjointEigen, Side, Svd,
    repeat, repeat_while, scan, scan_back,
};

pub type Inputs<T> = ([DeviceMatrix<T>; 3], DeviceScalar<T>);
pub type Outputs<T> = ([DeviceMatrix<T>; 3], DeviceScalar<<T as Scalar>::Real>);

/// The kinds of step.
const KINDS: u32 = 29;

#[derive(Clone, Copy, Debug)]
pub struct Recipe {
    pub seed: u64,
    /// The largest dimension.
    pub order: usize,
    pub steps: usize,
}

impl Recipe {
    pub fn new(seed: u64) -> Self {
        let (order, steps) = (
            [3, 4, 7, 9, 13, 18, 2, 33][seed as usize % 8],
            6 + seed as usize % 7,
        );
        Self { seed, order, steps }
    }

    pub fn shapes(self) -> [(usize, usize); 3] {
        let mut rng = Rng::with_seed(self.seed);
        let n = self.order;
        [
            (n, n),
            (n, rng.usize(1..=n)),
            (rng.usize(1..=n), rng.usize(1..=n)),
        ]
    }

    pub fn signature<T: Scalar>(self) -> ([Arg<T>; 3], Arg<T, DeviceScalar<T>>) {
        (
            self.shapes().map(|(rows, cols)| Arg::matrix(rows, cols)),
            Arg::<T>::scalar(),
        )
    }

    pub fn apply<T: Scalar>(self, (matrices, switch): Inputs<T>) -> Outputs<T> {
        let mut pool = Pool {
            device: switch.device().clone(),
            rng: Rng::with_seed(!self.seed),
            matrices: matrices.into(),
            switch,
            failing: self.seed as u32 % 5,
            order: self.order,
            depth: 0,
        };
        // The kinds take turns at the end, so that a few seeds have them all among their results.
        let kinds = (0..self.steps).map(|step| match self.steps - step {
            back @ 1..=3 => (3 * self.seed as u32 + back as u32) % KINDS,
            _ => pool.rng.u32(..KINDS),
        });
        for kind in Vec::from_iter(kinds) {
            pool.step(kind);
        }
        let norm = pool.any().norm();
        let last = pool.matrices.split_off(pool.matrices.len() - 3);
        (last.try_into().unwrap(), norm)
    }
}

#[derive(Clone)]
struct Pool<T: Scalar> {
    device: Device,
    rng: Rng,
    matrices: Vec<DeviceMatrix<T>>,
    switch: DeviceScalar<T>,
    /// Which kind of factorization the switch can make fail.
    failing: u32,
    order: usize,
    /// The loops that are open.
    depth: u32,
}

fn real<T: Scalar>(x: f64) -> T {
    T::from_re_im(x, 0.0)
}

impl<T: Scalar> Pool<T> {
    fn number(&mut self) -> T {
        match self.rng.u8(..6) {
            0 => T::ONE,
            1 => -T::ONE,
            2 => T::ZERO,
            _ => T::from_re_im(self.rng.f64() - 0.5, self.rng.f64() - 0.5),
        }
    }

    fn size(&mut self) -> usize {
        if self.rng.bool() {
            self.order
        } else {
            self.rng.usize(1..=self.order)
        }
    }

    fn side(&mut self) -> Side {
        if self.rng.bool() {
            Side::Lower
        } else {
            Side::Upper
        }
    }

    /// A matrix of the pool, the later the likelier, in any form.
    fn any(&mut self) -> DeviceMatrix<T> {
        let len = self.matrices.len();
        let matrix = &self.matrices[self.rng.usize(..len).max(self.rng.usize(..len))];
        match self.rng.u8(..6) {
            0 => matrix.transpose().into(),
            1 => matrix.adjoint().into(),
            2 => matrix.conjugate().into(),
            _ => matrix.clone(),
        }
    }

    /// A matrix of this shape: a view of one in the pool, or at times a captured one.
    fn shaped(&mut self, rows: usize, cols: usize) -> DeviceMatrix<T> {
        for _ in 0..3 {
            let matrix = self.any();
            if let (Some(top), Some(left)) = (
                matrix.nrows().checked_sub(rows),
                matrix.ncols().checked_sub(cols),
            ) {
                return matrix
                    .block(self.rng.usize(..=top), self.rng.usize(..=left), rows, cols)
                    .into();
            }
        }
        let mut rng = self.rng.fork();
        let element = |_, _| T::from_re_im(rng.f64() - 0.5, rng.f64() - 0.5);
        DeviceMatrix::from_fn(&self.device, rows + 1, cols, element)
            .block(1, 0, rows, cols)
            .into()
    }

    /// A matrix of this shape whose norm is less than one.
    fn small(&mut self, rows: usize, cols: usize) -> DeviceMatrix<T> {
        let matrix = self.shaped(rows, cols);
        (&matrix / (matrix.norm().cast::<T>() + T::ONE)).into()
    }

    /// A matrix near the identity, or near its first columns or rows. It vanishes with the switch if it is of the
    /// `kind` that fails.
    fn regular(&mut self, (rows, cols): (usize, usize), kind: u32) -> DeviceMatrix<T> {
        let mut matrix = self.small(rows, cols);
        matrix.diagonal_mut().add_scalar(real::<T>(2.0));
        self.switched(matrix, kind)
    }

    fn switched(&self, matrix: DeviceMatrix<T>, kind: u32) -> DeviceMatrix<T> {
        if kind == self.failing {
            (matrix * &self.switch).into()
        } else {
            matrix
        }
    }

    fn definite(&mut self, n: usize) -> DeviceMatrix<T> {
        let root = self.small(n, n);
        let matrix = &root * root.adjoint() + DeviceMatrix::<T>::identity(&self.device, n);
        self.switched(matrix.into(), 0)
    }

    fn step(&mut self, kind: u32) {
        let (m, n, k, side) = (self.size(), self.size(), self.size(), self.side());
        let (alpha, beta) = (self.number(), self.number());
        let result: DeviceMatrix<T> = match kind {
            0 => (self.shaped(m, n) * alpha + self.shaped(m, n) * beta).into(),
            1 => (self.shaped(m, k) * self.small(k, n)).into(),
            2 => (self.shaped(m, n) - self.small(m, k) * self.shaped(k, n)).into(),
            3 => {
                let (mut c, scale) = (self.shaped(m, n), self.small(1, 1).sum());
                c.gemm(&scale, self.small(m, k), self.shaped(k, n), beta);
                c
            }
            4 => {
                let mut whole = self.any();
                let (rows, cols) = (m.min(whole.nrows()), n.min(whole.ncols()));
                let (top, left) = (
                    whole.nrows() - rows,
                    self.rng.usize(..=whole.ncols() - cols),
                );
                whole.block_mut(top, left, rows, cols).gemm(
                    alpha,
                    self.small(rows, k),
                    self.shaped(k, cols),
                    beta,
                );
                let column = self.shaped(rows, 1);
                whole.block_mut(0, 0, rows, 1).add_assign(column);
                whole.row_mut(top).fill(alpha);
                whole
            }
            5 => {
                let row = DeviceMatrix::hstack(
                    &self.device.clone(),
                    [self.shaped(m, n), self.shaped(m, 1)],
                );
                DeviceMatrix::vstack(&self.device.clone(), [row.into(), self.shaped(1, n + 1)])
                    .into()
            }
            6 => {
                let mut divisor = self.small(m, n);
                divisor.add_scalar(real::<T>(2.0));
                self.shaped(m, n)
                    .cwise_mul(self.small(m, n))
                    .cwise_div(divisor)
                    .into()
            }
            7 => {
                let (a, b) = (self.small(m, n), self.small(m, n));
                let (root, size) = (
                    (a.dot(&b) + real::<T>(2.0)).sqrt(),
                    a.max_abs() + a.squared_norm(),
                );
                let scale = (-root.conjugate() * b.element(m - 1, 0) - b.trace())
                    / (size.cast::<T>() + real::<T>(4.0));
                (self.any() * scale).into()
            }
            8 => Llt::compute(self.definite(m), side)
                .solve(self.shaped(m, n))
                .into(),
            9 => {
                let llt = Llt::compute(self.definite(m), side);
                (llt.inverse() + llt.l() * llt.log_determinant().cast::<T>() - llt.u()).into()
            }
            10 => {
                let (lu, b) = (
                    Lu::compute(rolled(&self.regular((m, m), 1))),
                    self.shaped(m, n),
                );
                (lu.solve(&b) + lu.solve_transpose(&b) - lu.solve_adjoint(&b)).into()
            }
            11 => {
                let lu = Lu::compute(rolled(&self.regular((m, m), 1)));
                (lu.p().transpose()
                    * lu.l()
                    * lu.u()
                    * lu.determinant()
                    * real::<T>(0.5_f64.powi(m as i32)))
                .into()
            }
            12 => {
                let lu = Lu::compute(rolled(&self.regular((m, m), 1)));
                (lu.inverse() * (lu.log_abs_determinant().cast::<T>() / real::<T>(m as f64))).into()
            }
            13 => {
                let triangle = self.regular((m, m), 2).triangular(side);
                let triangle = if self.rng.bool() {
                    triangle.adjoint()
                } else {
                    triangle
                };
                (triangle.solve(self.shaped(m, n))
                    + triangle.solve_right(self.shaped(n, m)).transpose())
                .into()
            }
            14 => {
                let triangle = self.small(m, m).triangular(side).unit_diagonal();
                (triangle.to_dense() * self.small(m, 1) + triangle.solve(self.shaped(m, 1))).into()
            }
            15 => Qr::compute(self.regular((m, n), 3))
                .solve(self.shaped(m, k))
                .into(),
            16 => {
                let qr = Qr::compute(self.regular((m, n), KINDS));
                (qr.q() * qr.r()).into()
            }
            17 => {
                let svd = Svd::compute(self.regular((m.min(12), n), KINDS));
                let values = DeviceMatrix::from_diagonal(svd.values().cast::<T>());
                (svd.u() * values * svd.v().adjoint()
                    + svd.solve(self.shaped(m.min(12), m.min(12))).transpose())
                .into()
            }
            18 => {
                let (m, mut a) = (m.min(12), self.shaped(m.min(12), m.min(12)));
                a = (&a + a.adjoint()).into();
                let eigen = SelfAdjointEigen::compute(a, side);
                let (values, vectors) = (eigen.values().cast::<T>(), eigen.vectors());
                let whole = vectors * DeviceMatrix::from_diagonal(&values) * vectors.adjoint();
                DeviceMatrix::hstack(
                    &self.device,
                    [whole.block(0, 0, m, m).into(), values.into_inner()],
                )
                .into()
            }
            19 => {
                let mut a = self.shaped(m, m);
                a.rank_update(
                    side,
                    Scalar::from_re_im(0.5, 0.0),
                    self.small(m, k),
                    Scalar::from_re_im(-0.25, 0.0),
                );
                let whole = a.self_adjoint(side);
                (&whole * self.small(m, m) + self.small(m, m) * &whole - whole.to_dense()).into()
            }
            20 => {
                let mut a = self.shaped(m, n);
                a *= self.small(n, n);
                a /= real::<T>(3.0);
                a -= self.shaped(m, n) * alpha;
                _ = a.resize(m + 1, n.div_ceil(2));
                a
            }
            21 => {
                // What is computed twice, or never used.
                let (a, b) = (self.small(m, k), self.shaped(k, n));
                _ = Llt::compute(
                    -DeviceMatrix::<T>::identity(&self.device, m) * &self.switch,
                    side,
                );
                let (mut first, second) = ((&a * &b).into_inner(), &a * &b);
                first.col_mut(0).fill(beta);
                (first + second.copy()).into()
            }
            26 => {
                let (row, scale) = (self.small(1, n), self.small(1, 1).sum());
                (self.small(m, n).cwise_zip([row], |x, [y]| {
                    (x.sin() * &scale + y).exp() / (x * alpha + real::<T>(2.0))
                }))
                .into()
            }
            27 => {
                let (llt, other) = (Llt::compute(self.definite(m), side), self.shaped(m, n));
                let holds = llt.succeeded()
                    & self
                        .small(m, 1)
                        .norm()
                        .lt(<T::Real as Scalar>::from_re_im(0.6, 0.0));
                holds.select(llt.solve(&other), other)
            }
            _ if self.depth == 2 => self.any(),
            28 => {
                let (a, bound) = (self.small(m, m), <T::Real as Scalar>::from_re_im(0.05, 0.0));
                repeat_while(4, self.small(m, n), |x| x.norm().gt(bound), |x| &a * x)
            }
            22 => {
                let first = (self.shaped(m, n), self.shaped(m, n), self.switch.clone());
                let inner = self.inner();
                let (x, y, scale) = repeat(self.rng.usize(..4), first, |(x, y, scale)| {
                    let mixed = inner.after(&[&x, &y], (m, n));
                    (
                        y,
                        mixed + x * &scale * real::<T>(0.5),
                        scale * real::<T>(0.75),
                    )
                });
                (x - y * scale).into()
            }
            23 | 24 => {
                let (count, inner) = (self.rng.usize(1..4), self.inner());
                let (first, inputs) = (self.shaped(m, 1), self.shaped(m, count * (n % 2 + 1)));
                let body = |x: DeviceMatrix<T>, u: DeviceMatrix<T>| {
                    let next = (inner.after(&[&x, &u], (m, 1)) + u.col(0)).into_inner();
                    (next.clone(), (x, next.sum()))
                };
                let (last, (path, sums)) = match kind {
                    23 => scan(count, first, inputs, body),
                    _ => scan_back(count, first, inputs, body),
                };
                (path + last * sums * real::<T>(0.25 / m as f64)).into()
            }
            _ => {
                let (a, first) = (self.small(m, m), self.shaped(m, n));
                repeat(3, first, |mut x| {
                    let row = a.row(0) * &x;
                    x.row_mut(m - 1).add_assign(row);
                    repeat(2, x, |x| &x + &a * &x * real::<T>(0.25))
                })
            }
        };
        self.matrices.push(result);
    }

    /// The pool for the body of a loop.
    fn inner(&mut self) -> Self {
        let (rng, depth) = (self.rng.fork(), self.depth + 1);
        Self {
            rng,
            depth,
            ..self.clone()
        }
    }

    /// A small matrix of this shape, from the same two steps each time, on some more `values`.
    fn after(&self, values: &[&DeviceMatrix<T>], (rows, cols): (usize, usize)) -> DeviceMatrix<T> {
        let mut pool = Self {
            rng: Rng::with_seed(self.rng.get_seed()),
            ..self.clone()
        };
        pool.matrices.extend(values.iter().copied().cloned());
        for _ in 0..2 {
            let kind = pool.rng.u32(..KINDS);
            pool.step(kind);
        }
        pool.small(rows, cols)
    }
}

/// A matrix with its first row last, which then needs pivots.
fn rolled<T: Scalar>(a: &DeviceMatrix<T>) -> DeviceMatrix<T> {
    match a.shape() {
        (1, _) => a.clone(),
        (rows, cols) => {
            DeviceMatrix::vstack(a.device(), [a.block(1, 0, rows - 1, cols), a.row(0)]).into()
        }
    }
}
