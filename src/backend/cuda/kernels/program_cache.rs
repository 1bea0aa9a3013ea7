//! The generated kernels that one GPU has loaded.
//!
//! A kernel stays loaded while a program or the cache has it. From CUDA 12.9 on, NVRTC keeps what it has compiled
//! in the driver's cache on disk, which serves later processes.

use std::iter;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cudarc::driver::sys;

use super::loaded::Kernels;
use crate::Result;
use crate::backend::cuda::driver::{Raw, call};
use crate::base::locks::Mutex;
use crate::base::lru::Lru;

/// The most kernels that are kept for programs yet to be compiled, and the most bytes of their sources.
const KEPT: (usize, usize) = (64, 8 << 20);

type Retired = Arc<Mutex<Vec<Raw<sys::CUmod_st>>>>;

/// A loaded kernel. It is quick to drop, since the next compilation unloads it.
pub(crate) struct Module {
    pub function: Raw<sys::CUfunc_st>,
    /// A number that no other module has.
    pub id: u64,
    module: Raw<sys::CUmod_st>,
    retired: Retired,
}

impl Drop for Module {
    fn drop(&mut self) {
        self.retired.lock().push(self.module);
    }
}

/// A kernel, once it is loaded. It is locked while compiling, so that equal programs compile once.
type Slot = Arc<Mutex<Option<Arc<Module>>>>;

pub(crate) struct ProgramCache {
    slots: Mutex<Lru<String, Slot>>,
    retired: Retired,
    loaded: AtomicU64,
}

impl Default for ProgramCache {
    fn default() -> Self {
        Self {
            slots: Mutex::new(Lru::new(KEPT.0, KEPT.1)),
            retired: Retired::default(),
            loaded: AtomicU64::new(0),
        }
    }
}

impl ProgramCache {
    /// The kernel of this source, which may have so many bytes of `shared` memory. If it `contracts`, a product and a
    /// sum may be rounded as one. The caller has entered the context.
    pub fn load(
        &self,
        kernels: &Kernels,
        source: &str,
        shared: u32,
        contracts: bool,
    ) -> Result<Arc<Module>> {
        let (mut slots, key) = (self.slots.lock(), source.to_owned());
        let slot = slots.get(&key).cloned().unwrap_or_else(|| {
            let slot = Slot::default();
            drop(slots.make_room(source.len()));
            slots.insert(key, Arc::clone(&slot), source.len());
            slot
        });
        drop(slots);
        let mut slot = slot.lock();
        if let Some(module) = &*slot {
            return Ok(Arc::clone(module));
        }
        let cubin = (kernels.compiler).compile_own(
            "program.cu",
            source,
            kernels.architecture,
            iter::once(format!("--fmad={contracts}")),
        )?;
        let retired = std::mem::take(&mut *self.retired.lock());
        // SAFETY: a call or an event keeps each module until its work is done, so none uses these. The image is a whole
        // cubin, which the driver copies.
        let module = unsafe {
            retired
                .into_iter()
                .for_each(|module| _ = call!(cuModuleUnload(module.0)));
            Raw::create(|out| call!(cuModuleLoadData(out, cubin.as_ptr().cast())))?
        };
        let mut module = Module {
            function: Raw(std::ptr::null_mut()),
            id: self.loaded.fetch_add(1, Ordering::Relaxed),
            module,
            retired: Arc::clone(&self.retired),
        };
        // SAFETY: the module is loaded.
        module.function = Raw::create(|out| unsafe {
            call!(cuModuleGetFunction(out, module.module.0, c"run".as_ptr()))
        })?;
        kernels.reserve_shared(module.function, shared)?;
        Ok(Arc::clone(slot.insert(Arc::new(module))))
    }
}
