//! Integers on a device: statuses, permutations and indices.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::device_matrix::DeviceMatrix;
use super::operation::Operation;
use crate::ir::View;
use crate::runtime::Handle;
use crate::{Device, HostMatrix, HostTransfer, Op, Result};

/// The element type of a call that moves or compares integers. It has their size, and the call does no
/// arithmetic in it.
pub(crate) type Word = f32;

/// A column of 32-bit integers, or one for each item of a batch.
///
/// Taken for floats, small integers are subnormal, and arithmetic may flush them to zero. So this type
/// has none: it can only be an operand of a call that knows what it holds.
#[derive(Clone, Debug)]
pub(crate) struct Integers(DeviceMatrix<Word>);

fn words(integers: Vec<u32>) -> Vec<Word> {
    integers.into_iter().map(Word::from_bits).collect()
}

impl Integers {
    /// So many integers for a command to write.
    #[inline]
    pub fn unwritten(device: &Device, len: usize) -> Self {
        Self(DeviceMatrix::unwritten(device, len, 1))
    }

    #[track_caller]
    pub fn zeros(device: &Device, len: usize) -> Self {
        Self(DeviceMatrix::zeros(device, len, 1).into_inner())
    }

    /// Starts uploading the integers, or fails with the reason that there are none.
    #[track_caller]
    pub fn upload(device: &Device, integers: Result<Vec<u32>>) -> Op<Self> {
        match integers {
            Ok(integers) => DeviceMatrix::from_vec(device, integers.len(), 1, words(integers)),
            Err(error) => DeviceMatrix::upload(device, 0, 1, Err(error)),
        }
        .wrap(Self)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.nrows()
    }

    #[inline]
    pub fn device(&self) -> &Device {
        self.0.device()
    }

    #[inline]
    pub fn handle(&self) -> &Handle {
        &self.0.handle
    }

    #[inline]
    pub fn view(&self) -> View {
        self.0.view
    }

    /// Another view of the same storage.
    pub fn with_view(&self, view: View) -> Self {
        Self(self.0.with_view(view))
    }

    #[track_caller]
    pub fn to_host(&self) -> IntegersTransfer {
        IntegersTransfer(self.0.to_host())
    }
}

/// A download of [`Integers`] that has started.
#[derive(Debug)]
pub(crate) struct IntegersTransfer(HostTransfer<Word>);

impl Future for IntegersTransfer {
    type Output = Result<HostIntegers>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx).map_ok(HostIntegers)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct HostIntegers(HostMatrix<Word>);

impl HostIntegers {
    pub fn as_slice(&self) -> &[u32] {
        bytemuck::cast_slice(self.0.as_slice())
    }
}

impl Operation<'_> {
    /// Adds an [input](Self::input) of integers.
    #[inline]
    pub(crate) fn integers(&mut self, index: usize, integers: &Integers) -> &mut Self {
        self.input(index, &integers.0)
    }

    /// Adds a [result](Self::create) of so many integers.
    #[inline]
    pub(crate) fn create_integers(&mut self, index: usize, len: usize) -> Integers {
        Integers(self.create(index, (len, 1)))
    }

    /// Submits an operation whose one result is a row of so many integers, and gives them as a column.
    pub(crate) fn produce_integers(&mut self, len: usize) -> Integers {
        let row = self.produce::<Word>((1, len)).into_inner();
        Integers(row.with_view(View::packed::<u32>(row.view.cols, 1)))
    }
}
