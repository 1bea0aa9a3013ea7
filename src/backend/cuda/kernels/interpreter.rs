//! Loads and launches `chain.cu`, which interprets a fused run of vector and scalar calls. It takes a program in place
//! of a table of items, is launched as a cluster, and loads in the background, since no call needs it.

use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use cudarc::driver::sys;

use super::chain::{CHAIN, FEW, Program};
use super::helpers::{STRANDS, TILE};
use super::item::Item;
use super::loaded::Kernels;
use crate::Result;
use crate::backend::cuda::driver::{Raw, call, launch_config};
use crate::base::scalar::Dtype;

/// The launches that the kernel must have been able to save before it is compiled.
const MISSES: u32 = 6;

/// The kernel for one type, ready to launch.
pub(crate) struct Interpreter {
    function: Raw<sys::CUfunc_st>,
    /// The most blocks in a launch: a power of two.
    pub blocks: u32,
}

/// The kernel for one type on one GPU, which may not be loaded yet.
#[derive(Default)]
pub(crate) struct InterpreterSlot {
    loaded: OnceLock<Interpreter>,
    misses: AtomicU32,
}

impl InterpreterSlot {
    #[inline]
    pub fn get(&self) -> Option<&Interpreter> {
        self.loaded.get()
    }

    /// Counts a launch that the kernel could have saved, unless it is loaded. Returns whether to load it now.
    #[inline]
    pub fn count_miss(&self) -> bool {
        self.get().is_none() && self.misses.fetch_add(1, Ordering::Relaxed) == MISSES
    }

    /// Compiles and loads the kernel. The caller has entered the context.
    pub fn load(&self, kernels: &Kernels, dtype: Dtype) -> Result<()> {
        let function = kernels.load(CHAIN.kernel(0, dtype))?;
        let mut most = 1;
        if kernels.has_cluster_messages {
            let large =
                sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED;
            let shape = launch_config((STRANDS, 1), (TILE, 0), ptr::null_mut());
            // SAFETY: the function is loaded, and the pointers are to locals. After an error,
            // `most` is still a size that works.
            unsafe {
                _ = call!(cuFuncSetAttribute(function.0, large, 1));
                _ = call!(cuOccupancyMaxPotentialClusterSize(
                    &mut most, function.0, &shape
                ));
            }
        }
        let blocks = 1 << (most as u32).clamp(1, STRANDS).ilog2();
        _ = self.loaded.set(Interpreter { function, blocks });
        Ok(())
    }
}

impl Interpreter {
    /// Launches a program whose longest vector has `len` elements.
    ///
    /// # Safety
    ///
    /// There are at most [`STEPS`](super::chain::STEPS), as `chain.cu` states, and those after the first
    /// [`FEW`] are also at the address `rest`. That copy and what the steps point to outlive the launch.
    pub unsafe fn launch(
        &self,
        stream: Raw<sys::CUstream_st>,
        steps: &[Item],
        rest: u64,
        len: u32,
    ) -> Result<()> {
        let first = &steps[..steps.len().min(FEW)];
        let mut program = Program {
            rest,
            count: steps.len() as u32,
            ..Program::default()
        };
        program.first[..first.len()].copy_from_slice(first);
        // A block takes two tiles as quickly as one, and saves the cluster's exchanges.
        let blocks = match len.div_ceil(TILE) {
            ..=2 => 1,
            tiles => tiles.next_power_of_two().min(self.blocks),
        };
        let mut value = sys::CUlaunchAttributeValue { pad: [0; 64] };
        (value.clusterDim.x, value.clusterDim.y, value.clusterDim.z) = (blocks, 1, 1);
        let mut cluster = sys::CUlaunchAttribute {
            id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
            pad: [0; 4],
            value,
        };
        let shape = sys::CUlaunchConfig {
            attrs: &mut cluster,
            numAttrs: (blocks > 1).into(),
            ..launch_config((blocks, 1), (TILE, 0), stream.0)
        };
        let mut parameters = [ptr::from_mut(&mut program).cast()];
        // SAFETY: the caller's promise, and the parameter is the kernel's.
        unsafe {
            call!(cuLaunchKernelEx(
                &shape,
                self.function.0,
                parameters.as_mut_ptr(),
                ptr::null_mut(),
            ))
        }
    }
}
