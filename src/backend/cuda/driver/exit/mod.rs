//! Keeps our threads out of NVIDIA's libraries while the process exits.
//!
//! No `Drop` joins a thread, so `main` can return while one is in a library whose static
//! destructors are about to run. An exit handler lets such calls finish, and refuses new ones.
//!
//! Handlers run from the newest to the oldest, so ours must be newer than all of a library's
//! destructors. In an executable on glibc, `interposer` sees to that. Elsewhere there are only
//! [`guard`] and [`guard_exit_from_this_thread`].

#[cfg(all(
    target_os = "linux",
    target_env = "gnu",
    not(target_feature = "crt-static"),
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
mod interposer;

use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use crate::{Error, ErrorKind, Result};

/// The longest that the exit waits.
const PATIENCE: Duration = Duration::from_secs(10);
/// How many steps are each followed by a new handler.
const EARLY_STEPS: usize = 256;

static EXITING: AtomicBool = AtomicBool::new(false);
static INSIDE: AtomicUsize = AtomicUsize::new(0);

/// Delays the exit while it lives.
pub(crate) struct CallPermit(());

pub(crate) fn enter() -> Result<CallPermit> {
    INSIDE.fetch_add(1, SeqCst);
    let permit = CallPermit(());
    if EXITING.load(SeqCst) {
        return Err(Error::new(ErrorKind::DeviceLost, "the process is exiting"));
    }
    Ok(permit)
}

impl Drop for CallPermit {
    fn drop(&mut self) {
        INSIDE.fetch_sub(1, SeqCst);
    }
}

extern "C" fn handler() {
    if EXITING.swap(true, SeqCst) {
        return;
    }
    let start = Instant::now();
    while INSIDE.load(SeqCst) > 0 && start.elapsed() < PATIENCE {
        thread::sleep(Duration::from_micros(200));
    }
}

fn register() {
    // SAFETY: the handler lives as long as the process, and does not unwind.
    unsafe { libc::atexit(handler) };
}

/// Readies the process for a library to be loaded.
pub(crate) fn prepare() {
    static PREPARED: Once = Once::new();
    PREPARED.call_once(|| {
        #[cfg(all(
            target_os = "linux",
            target_env = "gnu",
            not(target_feature = "crt-static"),
            any(target_arch = "x86_64", target_arch = "aarch64")
        ))]
        interposer::keep_first(handler);
        #[cfg(unix)]
        {
            /// A forked child has none of the threads that its exit would wait for.
            extern "C" fn forget_permits() {
                INSIDE.store(0, SeqCst);
            }
            // SAFETY: the function lives as long as the process, and only stores to an atomic.
            unsafe { libc::pthread_atfork(None, None, Some(forget_permits)) };
        }
    });
}

/// Puts the handler ahead of all that have been registered so far. Libraries register theirs as
/// they initialise, so call this after each step that may have initialised one.
///
/// A handler cannot be removed, so after many steps it does that ever more rarely.
pub(crate) fn guard() {
    static STEPS: AtomicUsize = AtomicUsize::new(0);
    let step = STEPS.fetch_add(1, SeqCst);
    if step < EARLY_STEPS || step.is_power_of_two() {
        register();
    }
}

/// Has this thread register the handler as it ends, or begins the exit: its locals are destroyed before
/// any handler runs. That gets ahead of what a library registers during a call that is still running,
/// as NVRTC does in its first compilation.
pub(crate) fn guard_exit_from_this_thread() {
    struct Last;

    impl Drop for Last {
        fn drop(&mut self) {
            register();
        }
    }

    thread_local! {
        static LAST: Last = const { Last };
    }
    _ = LAST.try_with(|_| ());
}

#[cfg(all(test, target_os = "linux", target_env = "gnu"))]
mod tests {
    use std::env;
    use std::process::{self, Command};
    use std::sync::mpsc;

    use super::*;
    use crate::backend::cuda::driver::toolkit::Major;
    use crate::backend::cuda::kernels::Compiler;

    #[test]
    #[ignore = "needs NVRTC on the library search path"]
    fn the_process_may_exit_during_the_first_compilation() {
        const DELAY: &str = "LINFLOW_TEST_CHILD";
        const SOURCE: &str = "
            __global__ void slow(double* x) {
                #pragma unroll
                for (int i = 0; i < 32; ++i) x[i] = exp(x[i]) * sin(x[i + 1]);
            }";
        let Ok(delay) = env::var(DELAY) else {
            for delay in ["20", "50", "150"] {
                let name = thread::current().name().unwrap().to_owned();
                let mut child = Command::new(env::current_exe().unwrap());
                child
                    .args([&name, "--exact", "--ignored"])
                    .env(DELAY, delay);
                assert_eq!(child.output().unwrap().status.code(), Some(7), "{delay} ms");
            }
            return;
        };
        let compiler = Compiler::first_of(Major::ALL);
        let (sender, entered) = mpsc::channel();
        thread::spawn(move || {
            let _permit = enter().unwrap();
            sender.send(()).unwrap();
            compiler.compile_foreign(SOURCE, "slow", &[], 90).unwrap();
        });
        entered.recv().unwrap();
        thread::sleep(Duration::from_millis(delay.parse().unwrap()));
        process::exit(7);
    }
}
