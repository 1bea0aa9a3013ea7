//! A user's kernel, and its twin on the CPU.

use std::ffi::c_void;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::arguments::{Argument, KernelArguments};
use crate::backend::cpu::Workers;
#[cfg(feature = "cuda")]
use crate::backend::cuda::{Group, Modules};
use crate::backend::interface::Budget;
use crate::backend::procedure::Procedure;
use crate::ir::View;
use crate::runtime::{Command, Deferred};
use crate::{Device, Error, ErrorKind, Op, Result};

/// What a [`Kernel`]'s closures return. `?` converts any error to it, as in the example there.
///
/// The launch fails with the error's text, and no source. Its kind is [`ErrorKind::Kernel`], unless the
/// error is linflow's own, as those of [`KernelArguments`] are: such a one keeps its kind.
pub type KernelResult = Result<(), Box<dyn std::error::Error + Send + Sync>>;

type Twin = dyn Fn(&KernelArguments<'_>) -> KernelResult + Send + Sync;
type Launcher = dyn Fn(&KernelArguments<'_>, *mut c_void) -> KernelResult + Send + Sync;

/// Your own CUDA code as an operation, with a Rust closure as its twin on the CPU.
///
/// A [`Launch`](super::launch::Launch) declares what the kernel reads and writes. It then runs in program order like
/// any other operation, and its operands are kept alive until it is done. Unlike them it is never skipped or grouped.
/// Clones share the compiled code.
///
/// The twin runs once for the whole launch. The closures run on one of the device's threads, several
/// launches at a time. They may take long, but must not wait for work on the same device. An error or
/// a panic fails the launch and the matrices that it writes.
///
/// [The manual](crate::manual::p15_cuda) has the rules for its arguments.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix, Kernel};
///
/// const SOURCE: &str = "
///     __global__ void clip(int n, float limit, const float* x, float* y) {
///         int i = blockIdx.x * blockDim.x + threadIdx.x;
///         if (i < n) y[i] = fminf(x[i], limit);
///     }";
///
/// # futures::executor::block_on(async {
/// let clip = Kernel::new(SOURCE, "clip", |args| {
///     let (limit, x, y) = (args.value::<f32>(1)?, args.read::<f32>(2)?, args.write(3)?);
///     x.iter().zip(y).for_each(|(x, y)| *y = x.min(limit));
///     Ok(())
/// });
///
/// let device = Device::auto().await?;
/// let x = DeviceMatrix::from_slice(&device, 3, 1, &[1.0_f32, 5.0, 9.0]);
/// let mut y = DeviceMatrix::<f32>::zeros(&device, 3, 1);
/// let launch = clip.launch(&device).threads(3).value(3_i32).value(4.0_f32);
/// // SAFETY: the kernel reads three floats of `x`, and writes three of `y`.
/// let done = unsafe { launch.read(&x).write(&mut y).start() };
/// assert_eq!(y.sum().await?, 9.0);
/// done.await?;
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Kernel(Arc<Deferred<Program>>);

struct Program {
    name: String,
    code: Code,
    twin: Box<Twin>,
}

enum Code {
    Source(#[cfg(feature = "cuda")] Modules),
    Closure(Box<Launcher>),
}

impl Kernel {
    /// A kernel in CUDA C++. `name` is that of a `__global__` function in `source`, or an instance
    /// of a template, such as `scale<float>`. NVRTC compiles it at its first use on each GPU.
    pub fn new(
        source: impl Into<String>,
        name: impl Into<String>,
        twin: impl Fn(&KernelArguments<'_>) -> KernelResult + Send + Sync + 'static,
    ) -> Self {
        Self::with_options(source, name, &[], twin)
    }

    /// As [`new`](Self::new), with options for NVRTC, such as `-DN=8`, `-I/usr/local/cuda/include`
    /// or `--use_fast_math`. The architecture is always that of the GPU.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub fn with_options(
        source: impl Into<String>,
        name: impl Into<String>,
        options: &[&str],
        twin: impl Fn(&KernelArguments<'_>) -> KernelResult + Send + Sync + 'static,
    ) -> Self {
        let (name, twin) = (name.into(), Box::new(twin));
        let code = Code::Source(
            #[cfg(feature = "cuda")]
            Modules::new(
                source.into(),
                name.clone(),
                options.iter().map(ToString::to_string).collect(),
            ),
        );
        Self(Arc::new(Deferred::new(Program { name, code, twin })))
    }

    /// A kernel that you launch yourself, or a call into another CUDA library.
    ///
    /// When its turn comes on a GPU, `launcher` is lent the operands' [pointers](KernelArguments::pointer)
    /// and a `CUstream`, with the GPU's primary context current. It puts its work on that stream,
    /// and need not wait. It must keep neither for later work. `name` is for error messages.
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Device, DeviceMatrix, Kernel};
    ///
    /// # futures::executor::block_on(async {
    /// let device = Device::cpu();
    /// let negate = Kernel::from_launcher(
    ///     "negate",
    ///     |args, stream| Ok(their_negate(args.pointer(0)?, args.shape(0)?.0, stream)?),
    ///     |args| {
    ///         args.write::<f64>(0)?.iter_mut().for_each(|x| *x = -*x);
    ///         Ok(())
    ///     },
    /// );
    /// let mut x = DeviceMatrix::filled(&device, 3, 1, 2.0_f64);
    /// // SAFETY: their library writes only the elements of the column.
    /// let _ = unsafe { negate.launch(&device).write(&mut x).start() };
    /// assert_eq!(x.sum().await?, -6.0);
    /// # fn their_negate(_: u64, _: usize, _: *mut std::ffi::c_void) -> Result<(), String> { Ok(()) }
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    pub fn from_launcher(
        name: impl Into<String>,
        launcher: impl Fn(&KernelArguments<'_>, *mut c_void) -> KernelResult + Send + Sync + 'static,
        twin: impl Fn(&KernelArguments<'_>) -> KernelResult + Send + Sync + 'static,
    ) -> Self {
        let (name, code, twin) = (
            name.into(),
            Code::Closure(Box::new(launcher)),
            Box::new(twin),
        );
        Self(Arc::new(Deferred::new(Program { name, code, twin })))
    }

    /// Starts compiling the source for `device`, so that the first launch need not. On the CPU, and
    /// for a kernel with no source, this does nothing.
    ///
    /// # Errors
    ///
    /// The future fails with [`ErrorKind::Kernel`] and NVRTC's log if the source does not compile.
    /// So does every launch.
    #[track_caller]
    pub fn compile(&self, device: &Device) -> Op<()> {
        let mut command = Command::procedure(device, Arc::new(Compilation(self.clone())));
        command.always_run();
        Op::new((), command.submit())
    }

    pub(super) fn name(&self) -> &str {
        &self.0.name
    }

    pub(super) fn has_source(&self) -> bool {
        matches!(self.0.code, Code::Source(..))
    }

    /// Turns a closure's failure or panic into an error that names the kernel.
    fn guard(&self, closure: impl FnOnce() -> KernelResult) -> Result<()> {
        let what = || format!("the kernel `{}`", self.name());
        let error = match catch_unwind(AssertUnwindSafe(closure)) {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => error,
            Err(panic) => return Err(Error::panicked(ErrorKind::Kernel, &what(), &*panic)),
        };
        // The loss of some other device must not be taken for that of this one.
        let kind = error.downcast_ref().map(Error::kind);
        let kind = kind.filter(|&kind| kind != ErrorKind::DeviceLost);
        let message = format!("{} failed: {error}", what());
        Err(Error::new(kind.unwrap_or(ErrorKind::Kernel), message))
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({})", self.name())
    }
}

struct Compilation(Kernel);

impl Procedure for Compilation {
    unsafe fn on_cpu(&self, _: &[View], _: &Workers, _: &dyn Budget) -> Result<()> {
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, _: &[View], group: &mut Group<'_>) -> Result<()> {
        match &self.0.0.code {
            Code::Source(modules) => modules.prepare(group),
            Code::Closure(_) => Ok(()),
        }
    }
}

/// A launch that has started. Whoever started it has vouched for the kernel.
pub(super) struct KernelCall {
    pub kernel: Kernel,
    pub arguments: Vec<Argument>,
    /// The grid, the block and the bytes of dynamic shared memory.
    pub geometry: ([u32; 3], [u32; 3], u32),
}

impl Procedure for KernelCall {
    fn name(&self) -> &str {
        self.kernel.name()
    }

    unsafe fn on_cpu(&self, operands: &[View], _: &Workers, _: &dyn Budget) -> Result<()> {
        // SAFETY: the caller's promise, and the CPU's memory is the host's.
        let arguments = unsafe { KernelArguments::new(&self.arguments, operands, true) };
        self.kernel.guard(|| (self.kernel.0.twin)(&arguments))
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, operands: &[View], group: &mut Group<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        let arguments = unsafe { KernelArguments::new(&self.arguments, operands, false) };
        match &self.kernel.0.code {
            // SAFETY: the promise of whoever started the launch.
            Code::Source(modules) => unsafe {
                modules.launch(group, self.geometry, &arguments.bytes())
            },
            Code::Closure(launcher) => {
                group.lend_stream(|stream| self.kernel.guard(|| launcher(&arguments, stream)))?
            }
        }
    }
}
