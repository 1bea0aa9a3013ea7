//! Loads the libraries that every GPU needs, and keeps a stream's handles to them.

use std::ffi::c_void;

use cudarc::driver::sys::CUstream_st;

use super::dense::{self, Handle, blas, check_blas, check_solver, solver};
use super::matmul;
use crate::Result;
use crate::backend::cuda::driver::toolkit::Major;
use crate::backend::cuda::driver::{Raw, exit};

/// Loads a version's libraries, or names the one that is missing.
pub(crate) fn probe(major: Major) -> Result<()> {
    // cuBLAS needs this one, and may not look for it in its own folder.
    matmul::CUBLAS_LT.load_from(major)?;
    dense::probe(major)
}

/// Finds the functions in the libraries of the version that has been chosen.
pub(crate) fn load() -> Result<()> {
    matmul::api()?;
    blas().and(solver()).map(drop)
}

/// One stream's library handles, each made on first use.
#[derive(Default)]
pub(crate) struct Handles {
    blas: Option<Raw<c_void>>,
    pub matmul: matmul::Matmul,
    /// cuSOLVER's handle, its general parameters, and those of the Jacobi method.
    solver: Option<[Raw<c_void>; 3]>,
}

impl Handles {
    /// The cuBLAS handle. `stream` is the one that these handles belong to.
    pub fn blas(&mut self, stream: Raw<CUstream_st>) -> Result<Handle> {
        if let Some(handle) = self.blas {
            return Ok(handle.0);
        }
        let api = blas()?;
        // SAFETY: the context is current, and the stream lives as long as the handle.
        let handle = Raw::create(|out| unsafe {
            check_blas((api.create)(out), "create")?;
            check_blas((api.set_stream)(*out, stream.0), "set_stream")
        })?;
        exit::guard();
        Ok(self.blas.insert(handle).0)
    }

    /// The cuSOLVER handle and its parameters. `stream` is the one that these handles belong to.
    pub fn solver(&mut self, stream: Raw<CUstream_st>) -> Result<[Handle; 3]> {
        if let Some(handles) = self.solver {
            return Ok(handles.map(|raw| raw.0));
        }
        let api = solver()?;
        // SAFETY: the context is current, and the stream lives as long as the handle.
        let handles = unsafe {
            let handle = Raw::create(|out| check_solver((api.create)(out), "create"))?;
            check_solver((api.set_stream)(handle.0, stream.0), "set_stream")?;
            [
                handle,
                Raw::create(|out| check_solver((api.create_params)(out), "create_params"))?,
                Raw::create(|out| check_solver((api.create_jacobi_params)(out), "create_params"))?,
            ]
        };
        exit::guard();
        Ok(self.solver.insert(handles).map(|raw| raw.0))
    }
}
