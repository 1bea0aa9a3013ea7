//! α·a and α·a·b, before they are started: what the operators are built from.

use std::sync::Arc;

use crate::base::error::counted;
use crate::dense::matrix::operation::Operation;
use crate::ir::{Combine, Opcode, Product, Sparse};
use crate::{DeviceMatrix, Op, Precision, Scalar};

/// A value from the host, perhaps times one on the device.
#[derive(Clone, Debug)]
pub struct Weight<T: Scalar> {
    pub(crate) host: T,
    pub(crate) device: Option<DeviceMatrix<T>>,
}

impl<T: Scalar> Weight<T> {
    #[inline]
    pub(crate) fn host(host: T) -> Self {
        Self { host, device: None }
    }

    #[inline]
    pub(crate) fn is(&self, value: T) -> bool {
        self.host == value && self.device.is_none()
    }

    #[inline]
    #[track_caller]
    pub(crate) fn times(self, other: Self) -> Self {
        let device = match (self.device, other.device) {
            (Some(x), Some(y)) => Some(x.cwise_mul(y).into_inner()),
            (x, y) => x.or(y),
        };
        // A complex one would turn an infinity in the other factor into a NaN.
        let host = match (self.host, other.host) {
            (x, y) if x == T::ONE => y,
            (x, y) if y == T::ONE => x,
            (x, y) => x * y,
        };
        Self { host, device }
    }
}

impl<T: Scalar> From<DeviceMatrix<T>> for Weight<T> {
    fn from(matrix: DeviceMatrix<T>) -> Self {
        let (host, device) = (T::ONE, Some(matrix));
        Self { host, device }
    }
}

impl Operation<'_> {
    /// Sets α if `which` is 0, and β if it is 1.
    #[inline]
    pub(crate) fn weight<T: Scalar>(&mut self, which: u8, weight: &Weight<T>) -> &mut Self {
        self.constant(which, weight.host.re_im());
        if let Some(scalar) = &weight.device {
            self.input(3 + usize::from(which), scalar);
        }
        self
    }

    /// Adds the factors of a product, and fails unless they fit.
    #[inline]
    pub(crate) fn factors<T: Scalar>(
        &mut self,
        a: &DeviceMatrix<T>,
        b: &DeviceMatrix<T>,
    ) -> &mut Self {
        self.input(1, a)
            .input(2, b)
            .multipliable(a.shape(), b.shape())
    }

    #[inline]
    pub(crate) fn multipliable(
        &mut self,
        (m, k): (usize, usize),
        (rows, n): (usize, usize),
    ) -> &mut Self {
        let scales = self.items().is_some() && [(m, k), (rows, n)].contains(&(1, 1));
        self.require(k == rows, || {
            let (needed, remedy) = (counted(k, "row"), if scales { "; `scaled_by` takes a scalar for each item" } else { "" });
            format!("a {m}×{k} matrix cannot multiply a {rows}×{n} one, which would need {needed}{remedy}")
        })
    }
}

/// Where a sparse matrix's values lie in it.
#[derive(Debug)]
pub(crate) struct Layout {
    pub shape: (usize, usize),
    /// Its elements hold 32-bit integers.
    pub pattern: DeviceMatrix<f32>,
}

/// What the left factor of a product is.
#[derive(Clone, Debug)]
pub(crate) enum Left {
    Dense(Precision),
    /// The values of a sparse matrix.
    Sparse(Arc<Layout>),
}

/// The expression `weight · a`, and times `b` if there is one.
#[derive(Clone, Debug)]
pub struct Term<T: Scalar> {
    pub(crate) weight: Weight<T>,
    pub(crate) a: DeviceMatrix<T>,
    pub(crate) b: Option<(DeviceMatrix<T>, Left)>,
}

impl<T: Scalar> From<DeviceMatrix<T>> for Term<T> {
    #[inline]
    fn from(a: DeviceMatrix<T>) -> Self {
        let (weight, b) = (Weight::host(T::ONE), None);
        Self { weight, a, b }
    }
}

impl<T: Scalar> Term<T> {
    #[inline]
    pub(crate) fn shape(&self) -> (usize, usize) {
        match &self.b {
            None => self.a.shape(),
            Some((b, Left::Dense(_))) => (self.a.nrows(), b.ncols()),
            Some((b, Left::Sparse(layout))) => (layout.shape.0, b.ncols()),
        }
    }

    /// The product of a sparse matrix with `right`.
    #[track_caller]
    pub(crate) fn sparse(layout: Arc<Layout>, values: DeviceMatrix<T>, right: Self) -> Self {
        let Self { weight, a: b, .. } = right.single();
        Self {
            weight,
            a: values,
            b: Some((b, Left::Sparse(layout))),
        }
    }

    /// The opcode of its product, unless it has none, or that is a sum of no terms.
    #[inline]
    pub(crate) fn product(&self) -> Option<Opcode> {
        match self.b.as_ref()?.1 {
            Left::Dense(precision) => {
                (self.a.ncols() > 0).then_some(Opcode::Product(Product::General(precision)))
            }
            Left::Sparse(_) => (self.a.nrows() > 0).then_some(Opcode::Sparse(Sparse::Product)),
        }
    }

    /// Gives an operation the term's operands, but not its constant.
    #[inline]
    pub(crate) fn feed(&self, operation: &mut Operation<'_>) {
        let mut alpha = 3;
        match &self.b {
            None => operation.input(1, &self.a),
            Some((b, Left::Dense(_))) => operation.factors(&self.a, b),
            Some((b, Left::Sparse(layout))) => {
                alpha = 4;
                operation
                    .input(1, b)
                    .input(2, &layout.pattern)
                    .input(3, &self.a);
                operation.multipliable(layout.shape, b.shape())
            }
        };
        if let Some(scalar) = &self.weight.device {
            operation.input(alpha, scalar);
        }
    }

    #[inline]
    #[track_caller]
    pub(crate) fn scaled(self, weight: Weight<T>) -> Self {
        let weight = self.weight.times(weight);
        Self { weight, ..self }
    }

    #[inline]
    pub(crate) fn negated(mut self) -> Self {
        self.weight.host = -self.weight.host;
        self
    }

    /// Gives the term, with its product started if it has one.
    #[inline]
    #[track_caller]
    pub(crate) fn single(self) -> Self {
        match self.b {
            None => self,
            Some(_) => self.start().into_inner().into(),
        }
    }

    /// The product with another term. Of three or four matrices, the outer pairs are started.
    #[inline]
    #[track_caller]
    pub(crate) fn times(self, other: Self) -> Self {
        let (left, right) = (self.single(), other.single());
        let suits = |a: &DeviceMatrix<T>| !a.is_bare_conjugate();
        Self {
            weight: left.weight.times(right.weight),
            a: left.a.arranged(suits),
            b: Some((right.a.arranged(suits), Left::Dense(Precision::current()))),
        }
    }

    /// Starts the sum with another term.
    #[track_caller]
    pub(crate) fn plus(self, other: Self) -> Op<DeviceMatrix<T>> {
        let (left, right) = match (&self.b, &other.b) {
            (None, None) => (self, other),
            _ if self.shape() != other.shape() => (self.single(), other.single()),
            (_, Some(_)) => return self.then_add(other),
            (Some(_), None) => return other.then_add(self),
        };
        let mut operation = left.a.start(Opcode::Combine(Combine::Sum));
        operation.input(1, &left.a).weight(0, &left.weight);
        operation.input(2, &right.a).weight(1, &right.weight);
        operation
            .same_shapes("a sum", left.shape(), right.shape())
            .produce(left.shape())
    }

    #[track_caller]
    fn then_add(self, product: Self) -> Op<DeviceMatrix<T>> {
        let mut sum = self.start();
        sum.whole_mut().accumulate(product, Weight::host(T::ONE));
        sum
    }

    /// Starts computing the term, into a new matrix.
    #[track_caller]
    pub(crate) fn start(&self) -> Op<DeviceMatrix<T>> {
        let opcode = self.product();
        let mut operation = self
            .a
            .start(opcode.unwrap_or(Opcode::Combine(Combine::Sum)));
        // A product of nothing is a sum whose constants are zero.
        if opcode.is_some() || self.b.is_none() {
            operation.constant(0, self.weight.host.re_im());
        }
        self.feed(&mut operation);
        operation.produce(self.shape())
    }
}
