//! Chooses the major version of CUDA whose libraries the process uses.
//!
//! Invariant: NVRTC, cuBLAS, cuSOLVER and cuFFT all come from one major version, which the driver
//! serves. It is settled when the first GPU opens.

use std::sync::OnceLock;

use super::libraries::{self, Library};
use crate::{Error, ErrorKind, Result};

/// The oldest architecture that the kernels, and CUDA 12's libraries as we use them, are for.
pub(crate) const OLDEST_ARCHITECTURE: u32 = 70;
/// The oldest architecture that CUDA 13 serves.
const OLDEST_FOR_13: u32 = 75;

const REMEDY: &str = "and put their folder on the library search path";

static CHOSEN: OnceLock<Major> = OnceLock::new();

/// A major version of CUDA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Major {
    Cuda13,
    Cuda12,
}

impl Major {
    pub const ALL: [Self; 2] = [Self::Cuda13, Self::Cuda12];

    pub fn number(self) -> u32 {
        match self {
            Self::Cuda13 => 13,
            Self::Cuda12 => 12,
        }
    }

    /// The versions to try for a GPU, the best first, and the reason if one is left out.
    fn candidates(
        driver: u32,
        architecture: u32,
        all_architectures: &[u32],
    ) -> (Vec<Self>, String) {
        let needs_12 =
            |architecture: &u32| (OLDEST_ARCHITECTURE..OLDEST_FOR_13).contains(architecture);
        let only = |major, reason| (vec![major], reason);
        if let Some(&major) = CHOSEN.get() {
            let number = major.number();
            only(major, format!("the process uses CUDA {number} already: "))
        } else if driver < 13_000 {
            only(Self::Cuda12, "the driver is for CUDA 12: ".into())
        } else if needs_12(&architecture) {
            only(Self::Cuda12, format!("sm_{architecture} needs CUDA 12: "))
        } else if all_architectures.iter().any(needs_12) {
            (vec![Self::Cuda12, Self::Cuda13], String::new())
        } else {
            (Self::ALL.into(), String::new())
        }
    }

    /// Settles on the best version for which `load` succeeds, and gives its result. `driver` is as
    /// `cuDriverGetVersion` gives it, and the GPUs are architectures. Calls do not overlap.
    pub fn choose<T>(
        driver: u32,
        architecture: u32,
        all_architectures: &[u32],
        mut load: impl FnMut(Self) -> Result<T>,
    ) -> Result<T> {
        let (candidates, mut message) = Self::candidates(driver, architecture, all_architectures);
        for &major in &candidates {
            match load(major) {
                Ok(loaded) => {
                    CHOSEN.get_or_init(|| major);
                    return Ok(loaded);
                }
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    message += &format!("{error}; ");
                }
                Err(error) => return Err(error),
            }
        }
        let numbers: Vec<_> = candidates.iter().map(|m| m.number().to_string()).collect();
        message += &format!(
            "install CUDA {}'s libraries, {REMEDY}",
            numbers.join(" or ")
        );
        Err(Error::new(ErrorKind::Unavailable, message))
    }
}

/// One of the toolkit's libraries.
pub(crate) struct ToolkitLibrary {
    pub title: &'static str,
    /// The library's file names, in the order of [`Major::ALL`].
    pub unix: [&'static str; 2],
    pub windows: [&'static str; 2],
}

impl ToolkitLibrary {
    /// Loads the file of the version that has been chosen. A GPU is open.
    pub fn load(&self) -> Result<Library> {
        let major = *CHOSEN.get().expect("a GPU is open");
        self.load_from(major).map_err(|error| {
            let number = major.number();
            let message = format!("{error}; install CUDA {number}'s libraries, {REMEDY}");
            Error::new(ErrorKind::Unavailable, message)
        })
    }

    pub fn load_from(&self, major: Major) -> Result<Library> {
        let names = if cfg!(windows) {
            self.windows
        } else {
            self.unix
        };
        libraries::search(self.title, &[names[major as usize]])
    }
}
