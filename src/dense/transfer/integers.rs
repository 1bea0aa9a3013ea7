//! Transfers of [`Integers`].

use std::pin::Pin;
use std::task::{Context, Poll};

use super::download::HostTransfer;
use crate::dense::matrix::integers::{Integers, Word};
use crate::{Device, DeviceMatrix, HostMatrix, Op, Result};

impl Integers {
    /// Starts uploading the integers, or fails with the reason that there are none.
    #[track_caller]
    pub fn upload(device: &Device, integers: Result<Vec<u32>>) -> Op<Self> {
        match integers.map(|integers| Vec::from_iter(integers.into_iter().map(Word::from_bits))) {
            Ok(words) => DeviceMatrix::from_vec(device, words.len(), 1, words),
            Err(error) => DeviceMatrix::upload(device, 0, 1, Err(error)),
        }
        .wrap(DeviceMatrix::into_integers)
    }

    #[track_caller]
    pub fn to_host(&self) -> IntegersTransfer {
        IntegersTransfer(DeviceMatrix::from_parts(self.handle.clone(), self.view).to_host())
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
