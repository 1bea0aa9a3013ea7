//! Users' own kernels and streams.

use std::ffi::c_void;
use std::ptr;

use cudarc::driver::sys;

use super::driver::{PARAMETER_INFO, Raw, call};
use super::launch::{Context, Group};
use crate::base::locks::Mutex;
use crate::{Error, ErrorKind, Result};

/// A kernel's source, and what it has become on each GPU. Dropping it may wait for the device.
pub(crate) struct Modules {
    source: String,
    name: String,
    options: Vec<String>,
    /// The module for each context. It is locked while compiling, so that lanes which want the kernel
    /// compile it once.
    loaded: Mutex<Vec<(&'static Context, Result<Module>)>>,
}

#[derive(Clone)]
struct Module {
    module: Raw<sys::CUmod_st>,
    function: Raw<sys::CUfunc_st>,
    /// The size of each parameter, if the driver can tell.
    parameters: Option<Vec<usize>>,
}

impl Modules {
    pub fn new(source: String, name: String, options: Vec<String>) -> Self {
        Self {
            source,
            name,
            options,
            loaded: Mutex::default(),
        }
    }

    /// Compiles and loads the kernel for the group's GPU, unless that has been done.
    pub fn prepare(&self, group: &Group<'_>) -> Result<()> {
        self.module(group.context).map(drop)
    }

    fn module(&self, context: &'static Context) -> Result<Module> {
        let mut loaded = self.loaded.lock();
        if let Some((_, module)) = loaded.iter().find(|(other, _)| ptr::eq(*other, context)) {
            return module.clone();
        }
        let module = self.load(context);
        // Only a fault in the source is sure to recur.
        let kind = module.as_ref().err().map(Error::kind);
        if kind.is_none_or(|kind| kind == ErrorKind::Kernel) {
            loaded.push((context, module.clone()));
        }
        module
    }

    fn load(&self, context: &Context) -> Result<Module> {
        let (compiler, architecture) = (context.kernels.compiler, context.kernels.architecture);
        let (cubin, symbol) =
            compiler.compile_foreign(&self.source, &self.name, &self.options, architecture)?;
        if cubin.is_empty() {
            let message = format!("the options of `{}` make no machine code", self.name);
            return Err(Error::new(ErrorKind::Kernel, message));
        }
        // SAFETY: the context has been entered, and the image is a whole cubin, which the driver copies.
        let (module, function) = unsafe {
            let module = Raw::create(|out| call!(cuModuleLoadData(out, cubin.as_ptr().cast())))?;
            let find = |out| call!(cuModuleGetFunction(out, module.0, symbol.as_ptr()));
            let unload = |_: &Error| _ = call!(cuModuleUnload(module.0));
            (module, Raw::create(find).inspect_err(unload)?)
        };
        context.kernels.reserve_shared(function, u32::MAX)?;
        let parameters = PARAMETER_INFO.map(|info| {
            let size = |index| {
                let (mut offset, mut size) = (0, 0);
                // SAFETY: the function is loaded, and the pointers are to locals.
                (unsafe { info(function.0, index, &mut offset, &mut size) } == 0).then_some(size)
            };
            (0..).map_while(size).collect()
        });
        Ok(Module {
            module,
            function,
            parameters,
        })
    }

    /// Launches the kernel on a grid of blocks, with so many bytes of dynamic shared memory.
    ///
    /// # Safety
    ///
    /// The kernel is sound with this geometry and the bytes of these arguments.
    pub unsafe fn launch(
        &self,
        group: &mut Group<'_>,
        ([x, y, z], [across, down, deep], shared): ([u32; 3], [u32; 3], u32),
        arguments: &[&[u8]],
    ) -> Result<()> {
        let module = self.module(group.context)?;
        if let Some(sizes) = &module.parameters {
            self.check(sizes, arguments)?;
        }
        let pointer = |bytes: &&[u8]| bytes.as_ptr().cast_mut().cast::<c_void>();
        let mut pointers: Vec<_> = arguments.iter().map(pointer).collect();
        group.launches += 1;
        // SAFETY: the caller's promise. The driver only copies the arguments.
        let launched = unsafe {
            call! { cuLaunchKernel(
                module.function.0, x, y, z, across, down, deep, shared, group.stream.0,
                pointers.as_mut_ptr(), ptr::null_mut(),
            ) }
        };
        launched.map_err(|error| match error.kind() {
            ErrorKind::Backend => Error::new(
                ErrorKind::Kernel,
                format!(
                    "`{}` could not be launched in blocks of {across}×{down}×{deep} threads with \
                     {shared} bytes of shared memory: {error}",
                    self.name
                ),
            ),
            _ => error,
        })
    }

    /// Checks the arguments against the `sizes` of the kernel's parameters.
    fn check(&self, sizes: &[usize], arguments: &[&[u8]]) -> Result<()> {
        let (name, given) = (&self.name, arguments.len());
        let mut pairs = sizes.iter().zip(arguments).enumerate();
        let message = match pairs.find(|(_, (size, bytes))| **size != bytes.len()) {
            _ if sizes.len() != given => {
                format!(
                    "`{name}` has {} parameters, but was given {given}",
                    sizes.len()
                )
            }
            Some((index, (size, bytes))) => format!(
                "parameter {index} of `{name}` has {size} bytes, but its argument has {}",
                bytes.len()
            ),
            None => return Ok(()),
        };
        Err(Error::invalid(message))
    }
}

impl Drop for Modules {
    fn drop(&mut self) {
        for (context, module) in self.loaded.get_mut() {
            if let (Ok(module), Ok(_permit)) = (module, context.enter()) {
                // SAFETY: a launch keeps its kernel until its work is done.
                _ = unsafe { call!(cuModuleUnload(module.module.0)) };
            }
        }
    }
}

impl Group<'_> {
    /// Passes the stream to foreign code.
    pub fn lend_stream<R>(&mut self, borrower: impl FnOnce(*mut c_void) -> R) -> Result<R> {
        self.launches += 1;
        let outcome = borrower(self.stream.0.cast());
        self.context.reenter().map(|()| outcome)
    }

    /// Makes the stream wait for all that is on `other` now.
    ///
    /// # Safety
    ///
    /// `other` is a live `CUstream`.
    pub unsafe fn wait_for(&mut self, other: *mut c_void) -> Result<()> {
        self.context
            .record(Raw(other.cast()))?
            .hold_back(self.stream)
    }
}
