//! Loads kernels on a GPU, and launches them.

use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use cudarc::driver::sys::{self, CUfunction_attribute as Attribute};

use super::class::{DTYPES, Kernel, MAX_BLOCKS, MAX_CLASSES};
use super::compile::Compiler;
use super::item::{Item, Launch};
use super::tables::TABLES;
use crate::Result;
use crate::backend::cuda::driver::{Raw, call, launch_config};
use crate::base::locks::Mutex;

/// The most blocks that share one item. Kernels stride over what is left.
const MAX_BLOCKS_PER_ITEM: u64 = 1024;
/// About the most kernels that are loaded ahead at once. More would slow those that are needed first.
const MAX_EXPECTED: u32 = 4;

/// One kernel on one GPU, which may not be loaded yet.
#[derive(Default)]
struct KernelSlot {
    function: OnceLock<Raw<sys::CUfunc_st>>,
    /// The bytes of dynamic shared memory that it is launched with. Set before `function`.
    shared: AtomicU32,
    /// A lock that is held while compiling, so that lanes which want the same kernel compile it once.
    loading: Mutex<()>,
    /// Whether a thread has been started to load it ahead of its launch.
    is_expected: AtomicBool,
}

/// The kernels on one GPU.
pub(crate) struct Kernels {
    pub compiler: &'static Compiler,
    pub architecture: u32,
    /// Whether blocks of a cluster can send each other messages: `common.cuh`'s `CLUSTER_MESSAGES`.
    pub has_cluster_messages: bool,
    /// The most bytes of shared memory that a block can have.
    pub shared_limit: u32,
    slots: Vec<KernelSlot>,
    /// How many kernels are being loaded ahead of their launch.
    expected: AtomicU32,
}

/// A kernel that counts as being loaded ahead of its launch, until this is dropped.
pub(crate) struct Expected<'a>(&'a Kernels, Kernel);

impl Expected<'_> {
    /// Loads the kernel. The caller has entered the context.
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
        let count = TABLES.len() * MAX_CLASSES * DTYPES.len();
        Self {
            compiler,
            architecture,
            has_cluster_messages: architecture >= 90 && compiler.version >= (12, 1),
            shared_limit,
            slots: (0..count).map(|_| KernelSlot::default()).collect(),
            expected: AtomicU32::new(0),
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

    /// Compiles and loads a kernel, unless that has been done. The caller has entered the context.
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
        let shared = self.reserve_shared(function, kernel.class.shared)?;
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
        (kernel.class.threads, shared)
    }

    /// # Safety
    ///
    /// The caller has entered the context. `items` are those of the launch's table, or its first, and
    /// are as the kernel's source states. The table and all that they point to outlive the launch.
    pub unsafe fn launch(
        &self,
        kernel: Kernel,
        stream: Raw<sys::CUstream_st>,
        launch: &Launch,
        items: &[Item],
    ) -> Result<()> {
        let (function, class) = (self.load(kernel)?, kernel.class);
        let across = launch.count.div_ceil(class.items_per_block);
        let most = (MAX_BLOCKS / u64::from(across)).clamp(1, MAX_BLOCKS_PER_ITEM);
        let down = items.iter().map(class.blocks).fold(1, u64::max).min(most) as u32;
        let (threads, shared) = self.block(kernel);
        let mut parameters = [ptr::from_ref(launch).cast_mut().cast()];
        let (parameters, extra) = (parameters.as_mut_ptr(), ptr::null_mut());
        if self.architecture >= 90 && (class.overlaps)(&items[0]) {
            let mut value = sys::CUlaunchAttributeValue { pad: [0; 64] };
            value.programmaticStreamSerializationAllowed = 1;
            let mut early = sys::CUlaunchAttribute {
                id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                pad: [0; 4],
                value,
            };
            let mut shape = launch_config((across, down), (threads, shared), stream.0);
            (shape.attrs, shape.numAttrs) = (&mut early, 1);
            // SAFETY: as below, and the class says that its kernel does the waiting.
            return unsafe { call!(cuLaunchKernelEx(&shape, function.0, parameters, extra)) };
        }
        // SAFETY: the caller's promise, and the parameter is that of every `run`. It is only read.
        unsafe {
            call! { cuLaunchKernel(
                function.0, across, down, 1, threads, 1, 1, shared, stream.0, parameters, extra,
            ) }
        }
    }
}

#[cfg(test)]
mod tests {
    use rayon::prelude::*;

    use super::*;
    use crate::backend::cuda::driver::toolkit::Major;
    use crate::backend::cuda::kernels::tables::HEADERS;
    use crate::ir::Source;

    /// Each class once, and each source for all its types. The types take turns, since all their
    /// combinations would take many minutes.
    fn sample(wanted: impl Fn(&Source) -> bool) -> Vec<Kernel> {
        let (mut kernels, mut seen) = (Vec::new(), std::collections::HashSet::new());
        for table in TABLES {
            let classes = table.classes.iter().enumerate();
            for (index, class) in classes.filter(|(_, class)| wanted(&class.source)) {
                for (turn, &dtype) in class.dtypes.iter().enumerate() {
                    let is_new = seen.insert((class.source.name, dtype));
                    if is_new || turn == index % class.dtypes.len() {
                        kernels.push(table.kernel(index, dtype));
                    }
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
        let text = (source.text)();
        let includes = |header: &&Source| text.contains(&format!("\"{}\"", header.name));
        let marks = ["__CUDA_ARCH__ >= 900", "CLUSTER_MESSAGES"];
        source.name != "common.cuh" && marks.iter().any(|mark| text.contains(mark))
            || HEADERS
                .iter()
                .copied()
                .filter(includes)
                .any(has_hopper_path)
    }

    /// `.ci/run` gives it NVRTC 12.0, which lacks some of Hopper's instructions.
    #[test]
    #[ignore = "needs NVRTC on the library search path"]
    fn the_older_compiler_takes_the_kernels_with_paths_for_hopper() {
        let compiler = Compiler::first_of([Major::Cuda12, Major::Cuda13]);
        assert_compile(compiler, &sample(has_hopper_path), &[90]);
    }
}
