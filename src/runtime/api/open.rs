//! Finding and opening devices.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, thread};

use futures::channel::oneshot;

use super::device::Device;
use super::fork;
use crate::backend::open::{count_gpus, guard_exit, open_cpu, open_gpu};
use crate::runtime::sync::process::Process;
use crate::{Error, ErrorKind, Result};

const VARIABLE: &str = "LINFLOW_DEVICE";

/// The process that first began to load the driver.
static USED_CUDA: OnceLock<Process> = OnceLock::new();
/// Whether the loading of the driver has ended, and found no GPU.
static HAS_NO_GPU: AtomicBool = AtomicBool::new(false);

#[derive(Debug, PartialEq, Eq)]
enum Choice {
    Auto,
    Cpu,
    Cuda(usize),
}

impl Choice {
    fn parse(text: &str) -> Result<Self> {
        let lower = text.trim().to_ascii_lowercase();
        let ordinal = || lower.strip_prefix("cuda:")?.parse().ok();
        match lower.as_str() {
            "" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            _ => ordinal().map(Self::Cuda).ok_or_else(|| {
                let message = format!("{VARIABLE} is {text:?}; it must be cpu, cuda or cuda:N");
                Error::invalid(message)
            }),
        }
    }
}

impl Device {
    /// Opens the first GPU or, if that cannot be used, the CPU.
    ///
    /// [`fallback_reason`](Self::fallback_reason) then says why not. The environment variable
    /// `LINFLOW_DEVICE`, set to `cpu`, `cuda` or `cuda:N`, makes the choice instead.
    ///
    /// # Errors
    ///
    /// Fails if `LINFLOW_DEVICE` has another value, or asks for a GPU that cannot be used.
    pub async fn auto() -> Result<Self> {
        match Choice::parse(&env::var_os(VARIABLE).unwrap_or_default().to_string_lossy())? {
            Choice::Cpu => Ok(Self::cpu()),
            Choice::Cuda(ordinal) => Self::cuda(ordinal).await,
            Choice::Auto => {
                let fall_back = |reason| Self::start(open_cpu(), Some(reason));
                Ok(Self::cuda(0).await.unwrap_or_else(fall_back))
            }
        }
    }

    /// Opens the CPU, which runs the same operations, as asynchronously, on worker threads.
    pub fn cpu() -> Self {
        Self::start(open_cpu(), None)
    }

    /// Opens the GPU with this CUDA ordinal.
    ///
    /// # Errors
    ///
    /// Fails with [`ErrorKind::Unavailable`], naming what is missing, if there is no such GPU, no
    /// driver, cuBLAS, cuSOLVER or NVRTC, or the crate was built without its `cuda` feature.
    pub async fn cuda(ordinal: usize) -> Result<Self> {
        guard_exit();
        off_thread(move || Ok(Self::start(open_gpu(ordinal, true)?, None))).await
    }

    /// Opens every GPU that the driver shows, and last the CPU. It ignores `LINFLOW_DEVICE`.
    ///
    /// # Errors
    ///
    /// Fails if the driver shows a GPU that cannot be opened. Having no driver is no error.
    pub async fn all() -> Result<Vec<Self>> {
        let mut devices = Vec::new();
        for ordinal in 0..off_thread(|| Ok(count_gpus())).await? {
            devices.push(Self::cuda(ordinal).await?);
        }
        devices.push(Self::cpu());
        Ok(devices)
    }
}

/// Notes that this process uses the driver, unless one that it was forked from has. An opening counts
/// from its start, even if it fails or its future is dropped.
fn claim_driver() -> Result<()> {
    fork::watch_for_forks();
    let message = "this process was forked from one that had opened a GPU, and CUDA does not work after \
                   that; fork first, or start the child as a new program";
    match USED_CUDA.get_or_init(Process::default).is_current() || HAS_NO_GPU.load(Ordering::Acquire)
    {
        true => Ok(()),
        false => Err(Error::new(ErrorKind::Unavailable, message)),
    }
}

/// Runs `work` on a new thread. Loading the driver takes most of a second, which an executor's thread does not have.
pub(crate) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    claim_driver()?;
    let (sender, receiver) = oneshot::channel();
    let builder = thread::Builder::new().name("linflow-open".into());
    builder.spawn(move || {
        HAS_NO_GPU.store(count_gpus() == 0, Ordering::Release);
        _ = sender.send(work());
    })?;
    let panicked = |_| {
        Err(Error::new(
            ErrorKind::Unavailable,
            "opening the GPU panicked",
        ))
    };
    receiver.await.unwrap_or_else(panicked)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variable_names_a_device_or_is_refused() {
        assert_eq!(Choice::parse("").unwrap(), Choice::Auto);
        assert_eq!(Choice::parse(" CPU\n").unwrap(), Choice::Cpu);
        assert_eq!(Choice::parse("cuda").unwrap(), Choice::Cuda(0));
        assert_eq!(Choice::parse("cuda:3").unwrap(), Choice::Cuda(3));
        for text in ["gpu", "cuda:", "cuda:-1", "cuda0"] {
            let error = Choice::parse(text).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            assert!(error.to_string().contains(text));
        }
    }
}
