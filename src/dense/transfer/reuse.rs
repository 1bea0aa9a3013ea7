//! Transfers that are given a host matrix, and hand it back.

use super::download::HostTransfer;
use super::lent::Lent;
use crate::dense::matrix::operation::Operation;
use crate::ir::Opcode;
use crate::{DeviceMatrix, HostMatrix, Scalar};

impl<T: Scalar> DeviceMatrix<T> {
    /// Starts copying the matrix into `host`, which has its shape, and which the future gives back.
    /// No host memory is allocated, and a pinned or registered `host` needs no staging.
    ///
    /// # Errors
    ///
    /// The future fails if the matrix has, or if the shapes differ. The error's
    /// [`into_host_matrix`](crate::Error::into_host_matrix) then gives `host` back, whose elements
    /// may have changed.
    #[track_caller]
    pub fn to_host_into(&self, host: HostMatrix<T>) -> HostTransfer<T> {
        let source = self.clone().packed();
        let mut operation = source.start(Opcode::Transfer);
        operation.same_shapes("a download into a host matrix", self.shape(), host.shape());
        let lent = Lent::new(operation.input(1, &source), 0, host);
        if source.view.len() == 0 {
            operation.skip_launch();
        }
        operation.always_run();
        HostTransfer::lending(lent, operation.submit())
    }

    /// Starts overwriting the matrix with `host`, which has its shape, and which the future gives back
    /// for reuse. A pinned or registered `host` needs no staging.
    ///
    /// The write is like [`assign`](Self::assign)'s: later operations need not wait for the future.
    ///
    /// # Errors
    ///
    /// The future and the matrix fail if the shapes differ. The error's
    /// [`into_host_matrix`](crate::Error::into_host_matrix) then gives `host` back.
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Device, DeviceMatrix, HostMatrix, HostMemory};
    ///
    /// # futures::executor::block_on(async {
    /// let device = Device::auto().await?;
    /// let mut frame = HostMatrix::<f32>::zeros_in(&device, 480, 640, HostMemory::Pinned).await?;
    /// let mut image = DeviceMatrix::zeros(&device, 480, 640).await?;
    /// for k in 0..3 {
    ///     frame.as_mut_slice().fill(k as f32);
    ///     frame = image.copy_from_host(frame).await?;
    ///     image *= 2.0;
    ///     frame = image.to_host_into(frame).await?;
    ///     assert_eq!(frame[(7, 7)], 2.0 * k as f32);
    /// }
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn copy_from_host(&mut self, host: HostMatrix<T>) -> HostTransfer<T> {
        let (shape, device) = (self.shape(), self.device().clone());
        let mut operation = Operation::new::<T>(&device, Opcode::Transfer);
        operation.same_shapes("an upload into a matrix", shape, host.shape());
        let lent = Lent::new(&mut operation, 1, host);
        let in_place = self.stays_for_write(!self.has_impossible_room());
        if in_place && self.view.is_packed(1) {
            operation.reuse(self);
            return HostTransfer::lending(lent, operation.submit());
        }
        let home = if in_place {
            Default::default()
        } else {
            self.home()
        };
        let (uploaded, waiter) = (operation.place(home).create(0, shape), operation.submit());
        match in_place {
            true => self.assign(uploaded),
            false => *self = uploaded,
        }
        HostTransfer::lending(lent, waiter)
    }
}
