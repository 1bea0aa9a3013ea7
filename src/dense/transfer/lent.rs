//! A host matrix that a transfer has been given, and hands back.
//!
//! The command and the future share the matrix. The future takes it out only once the command is
//! known to have stopped, so dropping or forgetting the future leaves it to the command.

use std::sync::Arc;

use crate::base::locks::Mutex;
use crate::dense::matrix::device_matrix::{check_shape, clamp};
use crate::dense::matrix::operation::Operation;
use crate::ir::View;
use crate::runtime::{Deferred, Memory, Payload};
use crate::{Error, ErrorKind, HostMatrix, Result, Scalar};

/// A host matrix that a transfer is using.
pub(crate) struct Lent<T: Scalar>(Mutex<Option<Deferred<HostMatrix<T>>>>);

impl<T: Scalar> Lent<T> {
    /// Makes `host` an operand of `operation`. Also gives its shape.
    pub fn new(
        operation: &mut Operation<'_>,
        index: u16,
        mut host: HostMatrix<T>,
    ) -> (Arc<Self>, (usize, usize)) {
        let shape = host.shape();
        let view = View {
            space: host.space(),
            ..View::packed::<T>(clamp(host.nrows()), clamp(host.ncols()))
        };
        operation.check(check_shape::<T>(host.nrows(), host.ncols()));
        let address = host.as_mut_slice().as_mut_ptr() as u64;
        let lent = Arc::new(Self(Mutex::new(Some(Deferred::new(host)))));
        operation.use_host(index, Memory::foreign(address, lent.clone()), view);
        (lent, shape)
    }

    /// Gives the matrix back after the command's `outcome`.
    pub fn reclaim(&self, outcome: Result<Payload>) -> Result<HostMatrix<T>> {
        // A lost device may still be using it.
        let stopped = !matches!(&outcome, Err(error) if error.kind() == ErrorKind::DeviceLost);
        let host = self.0.lock().take_if(|_| stopped).map(Deferred::into_inner);
        match (outcome, host) {
            (Ok(_), host) => host.ok_or_else(already_given),
            (Err(error), Some(host)) => Err(error.with_partial(host)),
            (Err(error), None) => Err(error),
        }
    }
}

pub(crate) fn already_given() -> Error {
    let message = "this transfer has already given its result";
    Error::invalid(message)
}
