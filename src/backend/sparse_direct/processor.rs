//! The processor that a task runs on, and how the host gets at the operands there.

use faer::Par;

use super::errors::charge;
use crate::Result;
use crate::backend::cpu::Workers;
#[cfg(feature = "cuda")]
use crate::backend::cuda::{Group, driver::call};
use crate::backend::interface::{Budget, Charge};
use crate::base::host_sparse::filled;
use crate::base::scalar::Dtype;
use crate::ir::View;

/// The CPU or the GPU that a task runs on, and whose memory holds its operands.
pub(super) enum Processor<'a, 'b> {
    Cpu(&'a Workers, &'b dyn Budget),
    #[cfg(feature = "cuda")]
    Gpu(&'a mut Group<'b>),
}

impl Processor<'_, '_> {
    pub fn budget(&self) -> &dyn Budget {
        match self {
            Self::Cpu(_, budget) => *budget,
            #[cfg(feature = "cuda")]
            Self::Gpu(group) => group.scratch.budget(),
        }
    }

    /// Counts so many bytes of the host's or the GPU's towards the device's limit.
    pub fn charge(&self, bytes: usize) -> Result<Charge> {
        charge(self.budget(), bytes)
    }

    /// Runs `work` on the host: on all of its cores if it is `large`.
    pub fn on_host(
        &self,
        large: bool,
        work: &mut (dyn FnMut(Par) -> Result<()> + Send),
    ) -> Result<()> {
        match self {
            _ if !large => work(Par::Seq),
            Self::Cpu(workers, _) => workers.parallel(work),
            #[cfg(feature = "cuda")]
            Self::Gpu(_) => Workers::new().parallel(work),
        }
    }

    /// # Safety
    ///
    /// Each address is that of so many bytes, here or on the host, and they do not overlap.
    unsafe fn copy(&mut self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                _ if bytes == 0 => {}
                Self::Cpu(..) => (to as *mut u8).copy_from_nonoverlapping(from as *const u8, bytes),
                #[cfg(feature = "cuda")]
                Self::Gpu(group) => group.copy_and_wait(to, from, bytes)?,
            }
        }
        Ok(())
    }

    /// Copies out the real and imaginary parts of a matrix, in double precision.
    ///
    /// # Safety
    ///
    /// `from` is a packed operand of this type, with as many parts as `parts`.
    pub unsafe fn fetch(&mut self, parts: &mut [f64], from: View, dtype: Dtype) -> Result<()> {
        if dtype.is_double() {
            // SAFETY: the caller's promise.
            return unsafe { self.copy(parts.as_mut_ptr() as u64, from.address, from.bytes()) };
        }
        let mut single = filled(parts.len(), 0.0_f32)?;
        // SAFETY: the caller's promise.
        unsafe { self.copy(single.as_mut_ptr() as u64, from.address, from.bytes()) }?;
        (parts.iter_mut().zip(single)).for_each(|(wide, single)| *wide = single.into());
        Ok(())
    }

    /// Copies out a column of integers.
    ///
    /// # Safety
    ///
    /// `from` is an operand of 32-bit integers.
    pub unsafe fn fetch_integers(&mut self, from: View) -> Result<Vec<u32>> {
        let mut integers = filled(from.len(), 0)?;
        // SAFETY: the caller's promise.
        unsafe { self.copy(integers.as_mut_ptr() as u64, from.address, from.bytes()) }
            .map(|()| integers)
    }

    /// The reverse of [`fetch`](Self::fetch).
    ///
    /// # Safety
    ///
    /// As for that, and `to` is an output.
    pub unsafe fn store(&mut self, to: View, parts: &[f64], dtype: Dtype) -> Result<()> {
        if dtype.is_double() {
            // SAFETY: the caller's promise.
            return unsafe { self.copy(to.address, parts.as_ptr() as u64, to.bytes()) };
        }
        let mut single = filled(parts.len(), 0.0_f32)?;
        (single.iter_mut().zip(parts)).for_each(|(single, &wide)| *single = wide as f32);
        // SAFETY: the caller's promise.
        unsafe { self.copy(to.address, single.as_ptr() as u64, to.bytes()) }
    }
}

#[cfg(feature = "cuda")]
impl Group<'_> {
    /// Blocks until the stream is idle.
    pub(super) fn wait(&mut self) -> Result<()> {
        // SAFETY: the context is current, and streams are never destroyed.
        unsafe { call!(cuStreamSynchronize(self.stream.0)) }
    }

    /// # Safety
    ///
    /// Each address is that of so many bytes, on the GPU or the host, and they do not overlap.
    pub(super) unsafe fn copy_and_wait(&mut self, to: u64, from: u64, bytes: usize) -> Result<()> {
        self.launches += 1;
        // SAFETY: the caller's promise, and the copy ends before this returns.
        unsafe { call!(cuMemcpyAsync(to, from, bytes, self.stream.0)) }.and(self.wait())
    }
}
