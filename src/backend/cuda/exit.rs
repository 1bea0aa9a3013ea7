//! Keeps our threads out of NVIDIA's libraries while the process exits.
//!
//! No `Drop` joins a thread, so `main` can return while one is in a library whose static
//! destructors are about to run. An exit handler lets such calls finish, and refuses new ones.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use crate::{Error, ErrorKind, Result};

/// The longest that the exit waits.
const PATIENCE: Duration = Duration::from_secs(10);

static EXITING: AtomicBool = AtomicBool::new(false);
static INSIDE: AtomicUsize = AtomicUsize::new(0);

/// Delays the exit while it lives.
pub(super) struct Pass(());

pub(super) fn enter() -> Result<Pass> {
    INSIDE.fetch_add(1, SeqCst);
    let pass = Pass(());
    if EXITING.load(SeqCst) {
        return Err(Error::new(ErrorKind::DeviceLost, "the process is exiting"));
    }
    Ok(pass)
}

impl Drop for Pass {
    fn drop(&mut self) {
        INSIDE.fetch_sub(1, SeqCst);
    }
}

/// Puts the handler ahead of all that have been registered so far. Libraries register theirs as
/// they initialise, so call this after each step that may have initialised one.
pub(super) fn guard() {
    extern "C" fn handler() {
        if EXITING.swap(true, SeqCst) {
            return;
        }
        let start = Instant::now();
        while INSIDE.load(SeqCst) > 0 && start.elapsed() < PATIENCE {
            thread::sleep(Duration::from_micros(200));
        }
    }
    // SAFETY: the handler lives as long as the process, and does not unwind.
    unsafe { libc::atexit(handler) };
}

/// Has this thread call [`guard`] as it ends, or begins the exit: its locals are destroyed before any
/// handler runs. Only that gets ahead of what a library registers during a call that is still running,
/// as NVRTC does in its first compilation.
pub(crate) fn guard_exit_from_this_thread() {
    struct Last;

    impl Drop for Last {
        fn drop(&mut self) {
            guard();
        }
    }

    thread_local! {
        static LAST: Last = const { Last };
    }
    _ = LAST.try_with(|_| ());
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::env;
    use std::process::{self, Command};
    use std::sync::mpsc;

    use super::*;
    use crate::Device;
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
        futures::executor::block_on(Device::cuda(usize::MAX)).unwrap_err();
        let compiler = Compiler::newest();
        let (sender, entered) = mpsc::channel();
        thread::spawn(move || {
            let _pass = enter().unwrap();
            sender.send(()).unwrap();
            compiler.compile_foreign(SOURCE, "slow", &[], 90).unwrap();
        });
        entered.recv().unwrap();
        thread::sleep(Duration::from_millis(delay.parse().unwrap()));
        process::exit(7);
    }
}
