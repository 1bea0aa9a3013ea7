//! Where a matrix's elements lie, and moves between kinds of memory and between devices.

use std::future::Future;
use std::sync::Arc;
use std::task::ready;

use futures::future::poll_fn;

use crate::base::call_site;
use crate::dense::matrix::operation::Operation;
use crate::ir::{Combine, Opcode, Space, View};
use crate::runtime::{self, Command, Handle, Mechanism, Memory, Payload, is_disabled};
use crate::{Device, DeviceMatrix, Op, Result, Scalar, Stream};

/// The kinds of memory that a [`DeviceMatrix`] can live in. On the CPU they are all the same.
///
/// Every operation takes every kind. A matrix keeps its kind through writes such as `+=` and
/// [`assign`](DeviceMatrix::assign), and new results are in device memory, unless a solver that is
/// given a matrix by value takes over its storage.
///
/// [`DeviceMatrix::read`] has an example.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceMemory {
    /// The GPU's own, which the host cannot see. It is the fastest for the GPU.
    #[default]
    Device,
    /// Memory whose pages the driver moves to whichever of the host and the GPU touches them. Where
    /// the host could not touch it while a kernel runs, as on Windows and most Jetsons, mapped memory
    /// stands in for it.
    Managed,
    /// Pinned host memory that the GPU uses where it lies. On a card with memory of its own, every
    /// access crosses the bus.
    Mapped,
}

impl DeviceMemory {
    fn space(self) -> Space {
        match self {
            Self::Device => Space::Device,
            Self::Managed => Space::Managed,
            Self::Mapped => Space::Mapped,
        }
    }
}

impl<T: Scalar> DeviceMatrix<T> {
    /// Starts making a matrix of zeros in this `kind` of memory.
    #[track_caller]
    pub fn zeros_in(device: &Device, rows: usize, cols: usize, kind: DeviceMemory) -> Op<Self> {
        let mut operation = Operation::new::<T>(device, Opcode::Combine(Combine::Shift));
        operation.place(kind.space()).produce((rows, cols))
    }

    /// Starts copying the matrix into new storage in this `kind` of memory.
    #[track_caller]
    pub fn copy_in(&self, kind: DeviceMemory) -> Op<Self> {
        let mut operation = self.start(Opcode::Combine(Combine::Sum));
        operation.constant(0, (1.0, 0.0));
        operation.place(kind.space()).input(1, self);
        operation.produce(self.shape())
    }

    /// The kind of memory that holds the matrix. Memory from a raw pointer counts as the device's.
    pub fn memory_kind(&self) -> DeviceMemory {
        match self.handle.space() {
            Space::Managed => DeviceMemory::Managed,
            Space::Mapped => DeviceMemory::Mapped,
            _ => DeviceMemory::Device,
        }
    }

    /// Where storage that takes the place of this matrix's goes.
    pub(crate) fn home(&self) -> Space {
        self.memory_kind().space()
    }

    /// Whether a write goes where the matrix lies, and not to new storage, given whether its layout
    /// `suits` the write. A matrix in adopted memory never moves: it fails instead.
    #[inline]
    pub(crate) fn stays_for_write(&mut self, suits: bool) -> bool {
        if suits && self.is_writable() {
            return true;
        }
        let is_adopted = self.handle.space() == Space::Adopted;
        if is_adopted {
            let packed = View::packed::<T>(self.view.rows, self.view.cols);
            let stride = self.items.as_ref().map_or(0, |_| packed.bytes() as u32);
            (self.handle, self.view) = (Handle::misplace(self.device()), View { stride, ..packed });
        }
        is_adopted
    }

    /// Makes the matrix packed and writable, if need be by a copy.
    #[track_caller]
    pub(crate) fn make_exclusive(&mut self) {
        if !self.stays_for_write(self.view.is_packed(self.count())) {
            *self = self.copy_in(self.memory_kind()).into_inner();
        }
    }

    /// Gives the matrix's address and a share in its buffer, once all earlier writes are done and, if
    /// the caller `writes`, all reads. It fails if `check` has.
    #[track_caller]
    pub(crate) fn locate(
        &self,
        writes: bool,
        check: Result<()>,
    ) -> impl Future<Output = Result<(u64, Handle)>> + Send + Unpin + use<T> {
        locate(self.handle.clone(), &self.view, writes, check)
    }

    /// Starts copying the matrix to another device, into device memory. For the matrix's own device
    /// it gives a clone.
    ///
    /// Between two GPUs the data goes through the host's memory. On a [`Stream`] of either device, the
    /// part of the work on that device is on the stream.
    ///
    /// # Errors
    ///
    /// The future fails if the matrix has, or if memory runs out.
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Device, DeviceMatrix};
    ///
    /// # futures::executor::block_on(async {
    /// let (cpu, best) = (Device::cpu(), Device::auto().await?);
    /// let a = DeviceMatrix::from_rows(&cpu, &[[1.0_f64, 2.0]]);
    /// let doubled = (a.to_device(&best) * 2.0).await?;
    /// assert_eq!(doubled.to_device(&cpu).dot(&a).await?, 10.0);
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn to_device(&self, target: &Device) -> Op<Self> {
        let _site = call_site::hold();
        let source = self.device();
        if source == target {
            return Op::new(self.clone(), self.handle.written());
        }
        let same_card = source.is_gpu() && source.cuda_ordinal() == target.cuda_ordinal();
        let memory = Stream::suspend(target, || self.export(same_card || !source.is_gpu()));
        let space = if same_card {
            Space::Device
        } else {
            Space::Heap
        };
        Stream::suspend(source, || {
            let mut operation = Operation::new::<T>(target, Opcode::Transfer);
            let copy: Self = operation.create(0, self.shape());
            operation.read_later(1, copy.view, space);
            let (waiter, mut gate) = operation.submit_gated();
            runtime::detach(source, async move {
                match memory.await {
                    Ok(memory) => gate.deliver(1, memory),
                    Err(error) => gate.set(Err(error.abroad())),
                }
            });
            Op::new(copy, waiter)
        })
    }

    /// The elements with no gaps, `in_place` or on the host.
    #[track_caller]
    fn export(&self, in_place: bool) -> futures::future::BoxFuture<'static, Result<Memory>> {
        if in_place {
            // A share in adopted memory would keep writes from it.
            let source = match self.handle.space() {
                Space::Adopted => self.copy().into_inner(),
                _ => self.clone().packed(),
            };
            let located = source.locate(false, Ok(()));
            return Box::pin(async {
                let (address, handle) = located.await?;
                Ok(Memory::foreign(address, Arc::new(handle)))
            });
        }
        let download = self.to_host();
        Box::pin(async { Ok(download.await?.into_source().0) })
    }
}

#[track_caller]
fn locate(
    handle: Handle,
    view: &View,
    writes: bool,
    check: Result<()>,
) -> impl Future<Output = Result<(u64, Handle)>> + Send + Unpin + use<> {
    let mut command = Command::new(
        handle.device(),
        Opcode::Nop,
        crate::base::scalar::Dtype::F32,
    );
    // A refusal must not mark the matrix as failed.
    match writes && check.is_ok() && !is_disabled(Mechanism::GuardAfterRead) {
        true => command.update(0, &handle, view),
        false => command.read(0, &handle, view),
    }
    command.check(check);
    command.return_address();
    let mut waiter = command.submit();
    drop(command);
    poll_fn(move |cx| {
        let Payload::Value([address, _]) = ready!(waiter.poll(cx))? else {
            unreachable!("the command returns an address");
        };
        Ok((address, handle.clone())).into()
    })
}
