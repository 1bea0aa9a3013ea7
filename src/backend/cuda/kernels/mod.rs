//! Our own kernels: which there are, and how one is loaded and launched.
//!
//! A kernel is a [`Class`] for one scalar type. It is a module of its own with one entry point,
//! `run(launch)`, and is compiled for the card when it is first used. One launch serves a table of
//! [`Item`]s of mixed sizes, or the items of a batch.

macro_rules! source {
    ($folder:literal, $name:literal) => {
        $crate::backend::cuda::kernels::Source {
            name: $name,
            text: include_str!(concat!("../device_code/", $folder, "/", $name)),
        }
    };
}

pub(super) mod batch;
pub(super) mod chain;
mod compile;
pub(crate) mod direct;
pub(super) mod fourier;
pub(super) mod helpers;
mod item;
pub(super) mod orthogonal;
pub(super) mod product;
pub(super) mod solvers;
mod sparse;

use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use cudarc::driver::sys::{self, CUfunction_attribute as Attribute};

use super::driver::{Raw, call};
use crate::Result;
use crate::base::locks::Mutex;
use crate::base::scalar::Dtype;
pub(crate) use compile::Compiler;
pub(crate) use helpers::Helper;
pub(crate) use item::{Item, Launch};
pub(crate) use sparse::SparseKernel;

/// The most blocks that share one item. Kernels stride over what is left.
const MAX_BLOCKS_PER_ITEM: u64 = 1024;
/// About the most blocks in a launch whose items share blocks. In a group of mixed sizes most of
/// them find nothing to do, but each still reads its item across the bus.
const MAX_BLOCKS: u64 = 8192;
/// About the most kernels that are loaded ahead at once. More would slow those that are needed first.
const MAX_EXPECTED: u32 = 4;
/// The most classes in a family.
const MAX_CLASSES: usize = 64;

const DTYPES: [Dtype; 4] = [Dtype::F32, Dtype::F64, Dtype::C32, Dtype::C64];

/// Every file that a kernel may include.
static HEADERS: &[Source] = &[
    source!("common", "common.cuh"),
    source!("product", "product.cuh"),
    source!("sparse", "rows.cuh"),
    source!("sparse", "team.cuh"),
    source!("sparse", "strip.cuh"),
    source!("sparse", "cg.cuh"),
    source!("sparse", "cg_resident.cuh"),
    source!("sparse", "cg_streamed.cuh"),
    source!("elementwise", "arithmetic.cuh"),
    source!("elementwise", "combine.cuh"),
    source!("elementwise", "reduce.cuh"),
    source!("sparse", "block_product.cuh"),
    source!("chain", "chain_rows.cuh"),
    source!("factor", "solvers.cuh"),
    source!("factor", "tile.cuh"),
    source!("factor", "llt.cuh"),
    source!("common", "power.cuh"),
    source!("orthogonal", "squads.cuh"),
    source!("orthogonal", "householder.cuh"),
    source!("factor", "substitution.cuh"),
    Source {
        name: "thresholds.cuh",
        text: crate::ir::noise::HEADER,
    },
    source!("factor", "noise.cuh"),
    source!("orthogonal", "elimination.cuh"),
    source!("factor", "pivots.cuh"),
    source!("factor", "system.cuh"),
    source!("factor", "solve.cuh"),
    source!("factor", "fused.cuh"),
    source!("factor", "subwarp.cuh"),
];

/// A list of classes, in the order of [`FAMILIES`].
#[derive(Clone, Copy)]
enum Family {
    Helper,
    Batch,
    Sparse,
    Direct,
    Orthogonal,
    Product,
    Chain,
    Fourier,
    Llt,
    Lu,
    CrowdedLlt,
    CrowdedLu,
    Solve,
    SubwarpSolve,
}

static FAMILIES: &[&[Class]] = &[
    &helpers::CLASSES,
    &batch::CLASSES,
    &sparse::CLASSES,
    &direct::CLASSES,
    orthogonal::CLASSES.as_flattened(),
    &product::CLASSES,
    &chain::CLASSES,
    &fourier::CLASSES,
    &solvers::LLT,
    &solvers::LU,
    &solvers::CROWDED_LLT,
    &solvers::CROWDED_LU,
    solvers::SOLVE.as_flattened(),
    &solvers::SUBWARP_SOLVE,
];

#[derive(Clone, Copy)]
struct Source {
    name: &'static str,
    text: &'static str,
}

/// A source with its macros, and the shape of its launch.
#[derive(Clone, Copy)]
struct Class {
    source: Source,
    defines: &'static [(&'static str, u32)],
    /// Whether the compiler may join a product and a sum. Code that must round alike in two kernels
    /// says no.
    contracts: bool,
    /// The types that it is compiled for.
    dtypes: &'static [Dtype],
    /// The largest size that it takes, in a measure that is its family's to choose.
    limit: u32,
    threads: u32,
    /// The bytes of dynamic shared memory that a block gets, or as many of them as the card allows.
    shared: u32,
    /// Block `x` of the grid takes so many items, from `x` times as many on.
    items_per_block: u32,
    /// How many blocks an item can use. It may be given more or fewer, as the grid's height.
    blocks: fn(&Item) -> u64,
    /// Whether a launch with this first item may start before the one ahead of it has ended, on a
    /// card that can do that. The kernel then waits for that one itself.
    overlaps: fn(&Item) -> bool,
}

impl Class {
    /// For all types and sizes, with one block for each item.
    const fn new(source: Source, threads: u32) -> Self {
        Self {
            source,
            defines: &[],
            contracts: true,
            dtypes: &DTYPES,
            limit: u32::MAX,
            threads,
            shared: 0,
            items_per_block: 1,
            blocks: |_| 1,
            overlaps: |_| false,
        }
    }

    #[inline]
    fn takes(&self, dtype: Dtype, size: u32) -> bool {
        size <= self.limit && self.dtypes.contains(&dtype)
    }
}

/// Names a class and a type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Kernel {
    family: u8,
    class: u8,
    dtype: Dtype,
}

impl Kernel {
    #[inline]
    fn new(family: Family, class: usize, dtype: Dtype) -> Self {
        Self {
            family: family as u8,
            class: class as u8,
            dtype,
        }
    }

    /// The first class of a family that takes this type and size.
    #[inline]
    fn first(family: Family, dtype: Dtype, size: u32) -> Option<Self> {
        let mut classes = FAMILIES[family as usize].iter();
        let class = classes.position(|class| class.takes(dtype, size))?;
        Some(Self::new(family, class, dtype))
    }

    /// A number that no other kernel has.
    #[inline]
    pub fn index(self) -> usize {
        let class = usize::from(self.family) * MAX_CLASSES + usize::from(self.class);
        class * DTYPES.len() + self.dtype as usize
    }

    fn class(self) -> &'static Class {
        &FAMILIES[usize::from(self.family)][usize::from(self.class)]
    }
}

#[derive(Default)]
struct Slot {
    function: OnceLock<Raw<sys::CUfunc_st>>,
    /// The bytes of dynamic shared memory that it is launched with. Set before `function`.
    shared: AtomicU32,
    /// Held while compiling, so that lanes which want the same kernel compile it once.
    loading: Mutex<()>,
    /// Whether a thread has been started to load it ahead of its launch.
    is_expected: AtomicBool,
}

/// The kernels on one card.
pub(crate) struct Kernels {
    pub compiler: &'static Compiler,
    pub architecture: u32,
    /// Whether blocks of a cluster can send each other messages: `common.cuh`'s `CLUSTER_MESSAGES`.
    pub has_cluster_messages: bool,
    /// The most bytes of shared memory that a block can have.
    shared_limit: u32,
    slots: Vec<Slot>,
    /// How many kernels are being loaded ahead of their launch.
    expected: AtomicU32,
    interpreters: chain::Interpreters,
}

/// A kernel that counts as being loaded ahead of its launch, until this is dropped.
pub(crate) struct Expected<'a>(&'a Kernels, Kernel);

impl Expected<'_> {
    /// The caller has entered the card.
    pub fn load(self) -> Result<()> {
        self.0.load(self.1).map(drop)
    }
}

impl Drop for Expected<'_> {
    fn drop(&mut self) {
        self.0.expected.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Kernels {
    pub fn new(compiler: &'static Compiler, architecture: u32, shared_limit: u32) -> Self {
        let count = FAMILIES.len() * MAX_CLASSES * DTYPES.len();
        Self {
            compiler,
            architecture,
            has_cluster_messages: architecture >= 90 && compiler.version >= (12, 1),
            shared_limit,
            slots: (0..count).map(|_| Slot::default()).collect(),
            expected: AtomicU32::new(0),
            interpreters: Default::default(),
        }
    }

    #[inline]
    pub fn is_loaded(&self, kernel: Kernel) -> bool {
        self.slots[kernel.index()].function.get().is_some()
    }

    /// Gives leave to load a kernel ahead of its launch: once, and not while too many others have it.
    pub fn expect(&self, kernel: Kernel) -> Option<Expected<'_>> {
        let is_new = self.expected.load(Ordering::Relaxed) < MAX_EXPECTED
            && !(self.slots[kernel.index()].is_expected).swap(true, Ordering::Relaxed);
        self.expected.fetch_add(is_new.into(), Ordering::Relaxed);
        is_new.then(|| Expected(self, kernel))
    }

    /// Compiles and loads a kernel, unless that has been done. The caller has entered the card.
    pub fn load(&self, kernel: Kernel) -> Result<Raw<sys::CUfunc_st>> {
        let slot = &self.slots[kernel.index()];
        let _loading = (!self.is_loaded(kernel)).then(|| slot.loading.lock());
        if let Some(&function) = slot.function.get() {
            return Ok(function);
        }
        let cubin = self.compiler.compile(kernel, self.architecture, &[])?;
        // SAFETY: the image is a whole cubin, which the driver copies. The module is never unloaded.
        let function = unsafe {
            let module = Raw::create(|out| call!(cuModuleLoadData(out, cubin.as_ptr().cast())))?;
            Raw::create(|out| call!(cuModuleGetFunction(out, module.0, c"run".as_ptr())))?
        };
        let shared = self.reserve_shared(function, kernel.class().shared)?;
        slot.shared.store(shared, Ordering::Relaxed);
        Ok(*slot.function.get_or_init(|| function))
    }

    /// Lets `function` have up to `wanted` bytes of dynamic shared memory, and says how many.
    pub fn reserve_shared(&self, function: Raw<sys::CUfunc_st>, wanted: u32) -> Result<u32> {
        if wanted == 0 {
            return Ok(0);
        }
        let (mut fixed, name) = (0, Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
        // SAFETY: the function is loaded, and the pointer is to a local.
        unsafe { call!(cuFuncGetAttribute(&mut fixed, name, function.0)) }?;
        let bytes = wanted.min(self.shared_limit - fixed as u32);
        let name = Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is loaded.
        unsafe { call!(cuFuncSetAttribute(function.0, name, bytes as i32)) }.map(|()| bytes)
    }

    /// The threads in a block of a loaded kernel, and its bytes of dynamic shared memory.
    pub fn block(&self, kernel: Kernel) -> (u32, u32) {
        let shared = self.slots[kernel.index()].shared.load(Ordering::Relaxed);
        (kernel.class().threads, shared)
    }

    /// # Safety
    ///
    /// The caller has entered the card. `items` are those of the launch's table, or its first, and
    /// are as the kernel's source states. The table and all that they point to outlive the launch.
    pub unsafe fn launch(
        &self,
        kernel: Kernel,
        stream: Raw<sys::CUstream_st>,
        launch: &Launch,
        items: &[Item],
    ) -> Result<()> {
        let (function, class) = (self.load(kernel)?, kernel.class());
        let across = launch.count.div_ceil(class.items_per_block);
        let most = (MAX_BLOCKS / u64::from(across)).clamp(1, MAX_BLOCKS_PER_ITEM);
        let down = items.iter().map(class.blocks).fold(1, u64::max).min(most) as u32;
        let (threads, shared) = self.block(kernel);
        let mut parameters = [ptr::from_ref(launch).cast_mut().cast()];
        if self.architecture >= 90 && (class.overlaps)(&items[0]) {
            let mut value = sys::CUlaunchAttributeValue { pad: [0; 64] };
            value.programmaticStreamSerializationAllowed = 1;
            let mut early = sys::CUlaunchAttribute {
                id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                pad: [0; 4],
                value,
            };
            let shape = sys::CUlaunchConfig {
                gridDimX: across,
                gridDimY: down,
                gridDimZ: 1,
                blockDimX: threads,
                blockDimY: 1,
                blockDimZ: 1,
                sharedMemBytes: shared,
                hStream: stream.0,
                attrs: &mut early,
                numAttrs: 1,
            };
            let (parameters, extra) = (parameters.as_mut_ptr(), ptr::null_mut());
            // SAFETY: as below, and the class says that its kernel does the waiting.
            return unsafe { call!(cuLaunchKernelEx(&shape, function.0, parameters, extra)) };
        }
        // SAFETY: the caller's promise, and the parameter is that of every `run`. It is only read.
        unsafe {
            call!(cuLaunchKernel(
                function.0,
                across,
                down,
                1,
                threads,
                1,
                1,
                shared,
                stream.0,
                parameters.as_mut_ptr(),
                ptr::null_mut(),
            ))
        }
    }
}

#[cfg(test)]
mod tests {
    use rayon::prelude::*;

    use super::*;
    use crate::backend::cuda::driver::toolkit::Major;

    #[test]
    fn no_family_has_too_many_classes() {
        assert!(FAMILIES.iter().all(|family| family.len() <= MAX_CLASSES));
    }

    fn classes() -> impl Iterator<Item = (u8, u8, &'static Class)> {
        let families = FAMILIES.iter().zip(0..);
        families.flat_map(|(classes, family)| {
            (classes.iter().zip(0..)).map(move |(entry, class)| (family, class, entry))
        })
    }

    /// Each class once, and each source for all its types. The types take turns, since all their
    /// combinations would take many minutes.
    fn sample(wanted: impl Fn(&Source) -> bool) -> Vec<Kernel> {
        let (mut kernels, mut seen) = (Vec::new(), std::collections::HashSet::new());
        for (family, class, entry) in classes().filter(|(.., entry)| wanted(&entry.source)) {
            for (turn, &dtype) in entry.dtypes.iter().enumerate() {
                let is_new = seen.insert((entry.source.name, dtype));
                if is_new || turn == usize::from(class) % entry.dtypes.len() {
                    kernels.push(Kernel {
                        family,
                        class,
                        dtype,
                    });
                }
            }
        }
        kernels
    }

    /// The `architectures` take turns.
    fn assert_compile(compiler: &Compiler, kernels: &[Kernel], architectures: &[u32]) {
        assert!(!kernels.is_empty());
        // The optimiser would take most of the time, and the code is not run.
        let quick = (compiler.version >= (13, 0)).then_some("--Ofast-compile=mid");
        kernels.par_iter().enumerate().for_each(|(turn, &kernel)| {
            let architecture = architectures[turn % architectures.len()];
            let cubin = compiler.compile(kernel, architecture, quick.as_slice());
            assert!(cubin.unwrap().starts_with(b"\x7fELF"));
        });
    }

    #[test]
    #[ignore = "needs NVRTC on the library search path"]
    fn every_kernel_compiles() {
        let compiler = Compiler::first_of([Major::Cuda13, Major::Cuda12]);
        let oldest = if compiler.version.0 == 12 { 70 } else { 75 };
        assert_compile(compiler, &sample(|_| true), &[oldest, 90, 90]);
    }

    /// Whether a source, or a header that it includes, has code of its own for sm_90.
    fn has_hopper_path(source: &Source) -> bool {
        let includes = |header: &&Source| source.text.contains(&format!("\"{}\"", header.name));
        let marks = ["__CUDA_ARCH__ >= 900", "CLUSTER_MESSAGES"];
        source.name != "common.cuh" && marks.iter().any(|mark| source.text.contains(mark))
            || HEADERS.iter().filter(includes).any(has_hopper_path)
    }

    /// `.ci/run` gives it NVRTC 12.0, which lacks some of Hopper's instructions.
    #[test]
    #[ignore = "needs NVRTC on the library search path"]
    fn the_older_compiler_takes_the_kernels_with_paths_for_hopper() {
        let compiler = Compiler::first_of([Major::Cuda12, Major::Cuda13]);
        assert_compile(compiler, &sample(has_hopper_path), &[90]);
    }
}
