//! The types and shapes of a program's arguments.

use std::fmt;
use std::marker::PhantomData;

use super::values::{Values, for_tuples};
use crate::base::scalar::Dtype;
use crate::{DeviceMatrix, DeviceScalar, Scalar};

/// One argument of a [`Program`](crate::Program): a matrix of `T` with a fixed shape, or a scalar.
///
/// # Examples
///
/// ```
/// use linflow::{Arg, Device, Program};
///
/// # futures::executor::block_on(async {
/// let arguments = (Arg::<f32>::matrix(2, 1), Arg::<f32>::scalar());
/// let scale = Program::compile(&Device::cpu(), arguments, |(x, factor)| x * factor).await?;
/// assert_eq!(scale.call_host((&[1.0, 2.0], 3.0)).await?.as_slice(), [3.0, 6.0]);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
pub struct Arg<T: Scalar, V = DeviceMatrix<T>> {
    shape: (usize, usize),
    value: PhantomData<fn() -> (T, V)>,
}

impl<T: Scalar> Arg<T> {
    /// A matrix, which the closure gets as a [`DeviceMatrix`].
    pub fn matrix(rows: usize, cols: usize) -> Self {
        let (shape, value) = ((rows, cols), PhantomData);
        Self { shape, value }
    }

    /// A number, which the closure gets as a [`DeviceScalar`].
    pub fn scalar() -> Arg<T, DeviceScalar<T>> {
        let (shape, value) = ((1, 1), PhantomData);
        Arg { shape, value }
    }
}

impl<T: Scalar, V> Clone for Arg<T, V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: Scalar, V> Copy for Arg<T, V> {}

impl<T: Scalar, V> fmt::Debug for Arg<T, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Arg({}×{} {:?})", self.shape.0, self.shape.1, T::DTYPE)
    }
}

/// The type and the shape of each argument.
pub type Declared = Vec<(Dtype, (usize, usize))>;

/// All arguments of a [`Program`](crate::Program): an [`Arg`], or a tuple or an array of such, to any depth.
///
/// [`Arg`] has an example. The trait is sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an `Arg`, nor a tuple or an array of them"
)]
pub trait Signature {
    /// What the closure gets.
    type Values: Values;

    #[doc(hidden)]
    fn declare(self, declared: &mut Declared);
}

impl<T: Scalar, V: Values> Signature for Arg<T, V> {
    type Values = V;

    fn declare(self, declared: &mut Declared) {
        declared.push((T::DTYPE, self.shape));
    }
}

impl<S: Signature, const N: usize> Signature for [S; N] {
    type Values = [S::Values; N];

    fn declare(self, declared: &mut Declared) {
        self.into_iter().for_each(|arg| arg.declare(declared));
    }
}

macro_rules! tuple {
    ($($S:ident $Other:ident $arg:ident,)*) => {
        #[allow(unused_variables, reason = "the tuple may be empty")]
        impl<$($S: Signature),*> Signature for ($($S,)*) {
            type Values = ($($S::Values,)*);

            fn declare(self, declared: &mut Declared) {
                let ($($arg,)*) = self;
                $($arg.declare(declared);)*
            }
        }
    };
}

for_tuples!(tuple);
