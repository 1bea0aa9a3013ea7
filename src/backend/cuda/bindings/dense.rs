//! The cuBLAS and cuSOLVER functions that we call.
//!
//! One signature serves all four scalar types.
//! Device addresses are passed as `u64`, which is the same thing on the 64-bit hosts CUDA runs on.

use std::ffi::c_void;

use cudarc::driver::sys::CUstream;
use num_complex::Complex;

use crate::backend::cuda::driver::libraries::table;
use crate::backend::cuda::driver::toolkit::{Major, ToolkitLibrary};
use crate::base::scalar::Dtype;
use crate::{Error, ErrorKind, Result};

pub(crate) type Handle = *mut c_void;
pub(crate) type Status = i32;

/// `cublasFillMode_t`.
pub(crate) const LOWER: i32 = 0;
pub(crate) const UPPER: i32 = 1;
/// `cublasOperation_t`.
pub(crate) const PLAIN: i32 = 0;
pub(crate) const TRANSPOSE: i32 = 1;
pub(crate) const ADJOINT: i32 = 2;
/// `cublasDiagType_t`.
pub(crate) const NON_UNIT: i32 = 0;
pub(crate) const UNIT: i32 = 1;
/// `cublasSideMode_t`.
pub(crate) const LEFT: i32 = 0;
pub(crate) const RIGHT: i32 = 1;
/// `cudaDataType_t`, in the order of `Dtype`.
pub(crate) const DATA_TYPES: [i32; 4] = [0, 1, 4, 5];

table!(Blas from CUBLAS as blas {
    create = "cublasCreate_v2"(handle: *mut Handle);
    set_stream = "cublasSetStream_v2"(handle: Handle, stream: CUstream);
    gemm = "cublasGemmStridedBatchedEx"(
        handle: Handle, op_a: i32, op_b: i32, m: i32, n: i32, k: i32, alpha: *const c_void,
        a: u64, a_type: i32, lda: i32, a_stride: i64, b: u64, b_type: i32, ldb: i32, b_stride: i64,
        beta: *const c_void, c: u64, c_type: i32, ldc: i32, c_stride: i64, count: i32,
        compute_type: i32, algorithm: i32
    );
} typed {
    symv = "cublas?#mv_v2"(
        handle: Handle, fill: i32, n: i32, alpha: *const c_void, a: u64, lda: i32, x: u64,
        x_step: i32, beta: *const c_void, y: u64, y_step: i32
    );
    symm = "cublas?#mm_v2"(
        handle: Handle, side: i32, fill: i32, m: i32, n: i32, alpha: *const c_void, a: u64,
        lda: i32, b: u64, ldb: i32, beta: *const c_void, c: u64, ldc: i32
    );
    syrk = "cublas?#rk_v2"(
        handle: Handle, fill: i32, op: i32, n: i32, k: i32, alpha: *const c_void, a: u64, lda: i32,
        beta: *const c_void, c: u64, ldc: i32
    );
    trsv = "cublas?trsv_v2"(
        handle: Handle, fill: i32, op: i32, diag: i32, n: i32, a: u64, lda: i32, x: u64, step: i32
    );
    trsm = "cublas?trsm_v2"(
        handle: Handle, side: i32, fill: i32, op: i32, diag: i32, m: i32, n: i32,
        alpha: *const c_void, a: u64, lda: i32, b: u64, ldb: i32
    );
    getrf_batched = "cublas?getrfBatched"(
        handle: Handle, n: i32, matrices: u64, lda: i32, swaps: u64, info: u64, count: i32
    );
});

table!(Solver from CUSOLVER as solver {
    create = "cusolverDnCreate"(handle: *mut Handle);
    set_stream = "cusolverDnSetStream"(handle: Handle, stream: CUstream);
    create_params = "cusolverDnCreateParams"(params: *mut Handle);
    create_jacobi_params = "cusolverDnCreateSyevjInfo"(params: *mut Handle);
    syevd_size = "cusolverDnXsyevd_bufferSize"(
        handle: Handle, params: Handle, vectors: i32, fill: i32, n: i64, a_type: i32, a: u64,
        lda: i64, w_type: i32, w: u64, compute_type: i32, device_bytes: *mut usize,
        host_bytes: *mut usize
    );
    syevd = "cusolverDnXsyevd"(
        handle: Handle, params: Handle, vectors: i32, fill: i32, n: i64, a_type: i32, a: u64,
        lda: i64, w_type: i32, w: u64, compute_type: i32, device: u64, device_bytes: usize,
        host: u64, host_bytes: usize, info: u64
    );
    potrf_size = "cusolverDnXpotrf_bufferSize"(
        handle: Handle, params: Handle, fill: i32, n: i64, a_type: i32, a: u64, lda: i64,
        compute_type: i32, device_bytes: *mut usize, host_bytes: *mut usize
    );
    potrf = "cusolverDnXpotrf"(
        handle: Handle, params: Handle, fill: i32, n: i64, a_type: i32, a: u64, lda: i64,
        compute_type: i32, device: u64, device_bytes: usize, host: u64, host_bytes: usize, info: u64
    );
    potrs = "cusolverDnXpotrs"(
        handle: Handle, params: Handle, fill: i32, n: i64, columns: i64, a_type: i32, a: u64,
        lda: i64, b_type: i32, b: u64, ldb: i64, info: u64
    );
    getrf_size = "cusolverDnXgetrf_bufferSize"(
        handle: Handle, params: Handle, m: i64, n: i64, a_type: i32, a: u64, lda: i64,
        compute_type: i32, device_bytes: *mut usize, host_bytes: *mut usize
    );
    getrf = "cusolverDnXgetrf"(
        handle: Handle, params: Handle, m: i64, n: i64, a_type: i32, a: u64, lda: i64, swaps: u64,
        compute_type: i32, device: u64, device_bytes: usize, host: u64, host_bytes: usize, info: u64
    );
} typed {
    syevj_size = "cusolverDn?#evjBatched_bufferSize"(
        handle: Handle, vectors: i32, fill: i32, n: i32, a: u64, lda: i32, w: u64, len: *mut i32,
        params: Handle, count: i32
    );
    syevj = "cusolverDn?#evjBatched"(
        handle: Handle, vectors: i32, fill: i32, n: i32, a: u64, lda: i32, w: u64, work: u64,
        len: i32, info: u64, params: Handle, count: i32
    );
    potrf_batched = "cusolverDn?potrfBatched"(
        handle: Handle, fill: i32, n: i32, matrices: u64, lda: i32, info: u64, count: i32
    );
});

pub(crate) const CUBLAS: ToolkitLibrary = ToolkitLibrary {
    title: "cuBLAS",
    unix: ["libcublas.so.13", "libcublas.so.12"],
    windows: ["cublas64_13.dll", "cublas64_12.dll"],
};

pub(crate) const CUSOLVER: ToolkitLibrary = ToolkitLibrary {
    title: "cuSOLVER",
    unix: ["libcusolver.so.12", "libcusolver.so.11"],
    windows: ["cusolver64_12.dll", "cusolver64_11.dll"],
};

/// Loads both libraries from a version that may yet be passed over, and checks their functions.
pub(crate) fn probe(major: Major) -> Result<()> {
    Blas::load(&CUBLAS.load_from(major)?)?;
    Solver::load(&CUSOLVER.load_from(major)?).map(drop)
}

pub(crate) fn check_blas(status: Status, function: &str) -> Result<()> {
    check(status, 3, "cuBLAS", function)
}

pub(crate) fn check_solver(status: Status, function: &str) -> Result<()> {
    check(status, 2, "cuSOLVER", function)
}

pub(crate) fn check(
    status: Status,
    allocation_failed: Status,
    library: &str,
    function: &str,
) -> Result<()> {
    let (kind, what) = match status {
        0 => return Ok(()),
        _ if status == allocation_failed => (ErrorKind::OutOfMemory, "ran out of memory"),
        _ => (ErrorKind::Backend, "failed"),
    };
    Err(Error::new(
        kind,
        format!("{library}'s {function} {what} (status {status})"),
    ))
}

/// A scalar on the host, for a library to read during a call. cuBLAS loads it with aligned vector
/// instructions, so the 8 bytes' alignment of a `Complex<f64>` would crash it.
#[repr(C, align(16))]
pub(crate) struct HostScalar([u8; 16]);

impl HostScalar {
    /// A real routine reads only the real part, which comes first.
    pub fn new(dtype: Dtype, value: Complex<f64>) -> Self {
        Self(match dtype.real() {
            Dtype::F32 => bytemuck::cast([value.re as f32, value.im as f32, 0.0, 0.0]),
            _ => bytemuck::cast(value),
        })
    }

    pub fn as_ptr(&self) -> *const c_void {
        self.0.as_ptr().cast()
    }
}
