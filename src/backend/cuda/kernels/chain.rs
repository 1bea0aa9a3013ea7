//! The kernel that runs a chain of operations. It takes a program in place of a table of items, is
//! launched as a cluster, and loads in the background, since no call needs it.

use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use cudarc::driver::sys;

use super::item::Item;
use super::sparse::PRODUCT_THREADS;
use super::{Class, DTYPES, Family, Kernel};
use crate::Result;
use crate::backend::cuda::driver::{Raw, call};
use crate::backend::cuda::launch::context::Card;
use crate::backend::cuda::launch::group::Group;
use crate::base::scalar::Dtype;

/// The most steps in a program.
pub(crate) const STEPS: usize = 32;
/// The steps in the kernel's parameter, each kilobyte of which adds over a microsecond to a launch.
const FEW: usize = 8;
/// `reduce.cuh`'s: the threads in a block, each with an element of a vector.
pub(crate) const TILE: u32 = 512;
/// `reduce.cuh`'s, and the most blocks in a cluster.
pub(crate) const STRANDS: u32 = 16;
/// The kernel is compiled once it would have saved so many launches.
const MISSES: u32 = 6;

pub(super) static CLASSES: [Class; 1] = [Class {
    defines: &[
        ("STEPS", STEPS as u32),
        ("FEW", FEW as u32),
        ("THREADS", PRODUCT_THREADS),
    ],
    contracts: false,
    ..Class::new(source!("chain", "chain.cu"), TILE)
}];

/// The kernel's parameter.
#[derive(Default)]
#[repr(C)]
struct Program {
    first: [Item; FEW],
    /// The address of the other steps.
    rest: u64,
    count: u32,
}

/// The kernel for one type, ready to launch.
pub(crate) struct Interpreter {
    function: Raw<sys::CUfunc_st>,
    /// The most blocks in a launch: a power of two.
    pub blocks: u32,
}

/// The kernels on one card.
#[derive(Default)]
pub(crate) struct Interpreters {
    loaded: [OnceLock<Interpreter>; DTYPES.len()],
    misses: [AtomicU32; DTYPES.len()],
}

impl Interpreter {
    /// The kernel, if it is loaded. If not, this counts as a launch that it could have saved.
    #[inline]
    pub fn get(card: &'static Card, dtype: Dtype) -> Option<&'static Self> {
        let Interpreters { loaded, misses } = &card.kernels.interpreters;
        let (loaded, misses) = (&loaded[dtype as usize], &misses[dtype as usize]);
        if loaded.get().is_none() && misses.fetch_add(1, Ordering::Relaxed) == MISSES {
            // If this fails, each call goes on using its own kernel.
            card.in_background(move || Self::load(card, dtype).map(|this| _ = loaded.set(this)));
        }
        loaded.get()
    }

    fn load(card: &'static Card, dtype: Dtype) -> Result<Self> {
        let function = card.kernels.load(Kernel::new(Family::Chain, 0, dtype))?;
        let mut most = 1;
        if card.kernels.has_cluster_messages {
            let large =
                sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED;
            let shape = shape(STRANDS, Raw(ptr::null_mut()));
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
        Ok(Self { function, blocks })
    }

    /// Launches a program whose longest vector has `len` elements.
    ///
    /// # Safety
    ///
    /// There are at most [`STEPS`], as `chain.cu` states, and what they point to outlives the launch.
    pub unsafe fn launch(&self, group: &mut Group<'_>, steps: &[Item], len: u32) -> Result<()> {
        let (first, rest) = steps.split_at(steps.len().min(FEW));
        let mut program = Program {
            count: steps.len() as u32,
            ..Program::default()
        };
        program.first[..first.len()].copy_from_slice(first);
        if !rest.is_empty() {
            program.rest = group.publish(rest)?;
        }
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
            ..shape(blocks, group.stream)
        };
        let mut parameters = [ptr::from_mut(&mut program).cast()];
        group.launches += 1;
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

fn shape(blocks: u32, stream: Raw<sys::CUstream_st>) -> sys::CUlaunchConfig {
    sys::CUlaunchConfig {
        gridDimX: blocks,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: TILE,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: 0,
        hStream: stream.0,
        attrs: ptr::null_mut(),
        numAttrs: 0,
    }
}
