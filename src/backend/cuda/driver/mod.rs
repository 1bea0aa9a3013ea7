//! NVIDIA's driver, the search for its libraries, and the guard on the process's exit.

pub(super) mod exit;
mod functions;
pub(super) mod libraries;
pub(crate) mod toolkit;

pub(crate) use functions::{
    COOPERATIVE_LAUNCH_TOO_LARGE, Driver, NOT_PERMITTED, NOT_READY, NOT_SUPPORTED, PARAMETER_INFO,
    Raw, Status, api, call, check, launch_config, start,
};
