//! General products by cuBLASLt, with a stream's workspace and its most recent plans.

use std::ffi::c_void;
use std::ptr;

use cudarc::driver::sys::CUstream;

use super::dense::{ADJOINT, DATA_TYPES, Handle, HostScalar, PLAIN, Status, TRANSPOSE, check_blas};
use crate::backend::cuda::driver::libraries::table;
use crate::backend::cuda::driver::toolkit::ToolkitLibrary;
use crate::backend::cuda::driver::{Raw, call, exit};
use crate::base::lru::Lru;
use crate::base::scalar::Dtype;
use crate::ir::{Call, View};
use crate::{Precision, Result};

/// How many plans a stream keeps.
const PLANS: usize = 32;
/// The size of a stream's workspace, which is what NVIDIA recommends for its largest GPUs. A stream gets
/// it when a plan first needs any.
const WORKSPACE_BYTES: usize = 32 << 20;
/// The most alignment that any algorithm asks for.
const FULL_ALIGNMENT: u64 = 256;

/// `cublasStatus_t`.
const NOT_SUPPORTED: Status = 15;
/// `cublasComputeType_t`.
const COMPUTE_32F: i32 = 68;
const COMPUTE_32F_PEDANTIC: i32 = 69;
const COMPUTE_64F: i32 = 70;
const COMPUTE_64F_PEDANTIC: i32 = 71;
const COMPUTE_32F_FAST_TF32: i32 = 77;
/// `cublasLtMatmulDescAttributes_t`.
const OPERATION_A: i32 = 3;
const OPERATION_B: i32 = 4;
/// `cublasLtMatrixLayoutAttribute_t`.
const BATCH_COUNT: i32 = 5;
const BATCH_STRIDE: i32 = 6;
/// `cublasLtMatmulPreferenceAttributes_t`. The alignments are those of A, B, C and D.
const MAX_WORKSPACE: i32 = 1;
const ALIGNMENTS: [i32; 4] = [5, 6, 7, 8];

/// `cublasLtMatmulHeuristicResult_t`.
#[derive(Default)]
#[repr(C)]
struct Choice {
    algorithm: [u64; 8],
    workspace_bytes: usize,
    status: Status,
    waves: f32,
    reserved: [i32; 4],
}

table!(Lt from CUBLAS_LT as api {
    create = "cublasLtCreate"(handle: *mut Handle);
    create_product = "cublasLtMatmulDescCreate"(out: *mut Handle, compute_type: i32, scale_type: i32);
    set_product = "cublasLtMatmulDescSetAttribute"(
        product: Handle, attribute: i32, value: *const c_void, bytes: usize
    );
    destroy_product = "cublasLtMatmulDescDestroy"(product: Handle);
    create_layout = "cublasLtMatrixLayoutCreate"(
        out: *mut Handle, kind: i32, rows: u64, cols: u64, ld: i64
    );
    set_layout = "cublasLtMatrixLayoutSetAttribute"(
        layout: Handle, attribute: i32, value: *const c_void, bytes: usize
    );
    destroy_layout = "cublasLtMatrixLayoutDestroy"(layout: Handle);
    create_preference = "cublasLtMatmulPreferenceCreate"(out: *mut Handle);
    set_preference = "cublasLtMatmulPreferenceSetAttribute"(
        preference: Handle, attribute: i32, value: *const c_void, bytes: usize
    );
    destroy_preference = "cublasLtMatmulPreferenceDestroy"(preference: Handle);
    choose = "cublasLtMatmulAlgoGetHeuristic"(
        handle: Handle, product: Handle, a: Handle, b: Handle, c: Handle, d: Handle,
        preference: Handle, wanted: i32, choices: *mut c_void, found: *mut i32
    );
    matmul = "cublasLtMatmul"(
        handle: Handle, product: Handle, alpha: *const c_void, a: u64, a_layout: Handle, b: u64,
        b_layout: Handle, beta: *const c_void, c: u64, c_layout: Handle, d: u64, d_layout: Handle,
        algorithm: *const [u64; 8], workspace: u64, workspace_bytes: usize, stream: CUstream
    );
});

pub(crate) const CUBLAS_LT: ToolkitLibrary = ToolkitLibrary {
    title: "cuBLASLt",
    unix: ["libcublasLt.so.13", "libcublasLt.so.12"],
    windows: ["cublasLt64_13.dll", "cublasLt64_12.dll"],
};

/// The `cublasOperation_t` of a view that is not conjugated without being transposed.
pub(crate) fn operation(view: View) -> i32 {
    match (view.transposed, view.conjugated) {
        (false, _) => PLAIN,
        (true, false) => TRANSPOSE,
        (true, true) => ADJOINT,
    }
}

/// A matrix as it is stored, before its `operation`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Layout {
    pub operation: i32,
    rows: u32,
    cols: u32,
    pub ld: u32,
    /// The elements from one item to the next.
    pub stride: u32,
    /// The alignment of every item's first element, in bytes.
    alignment: u32,
}

impl Layout {
    fn of(view: View) -> Self {
        let stored = if view.transposed {
            view.transpose()
        } else {
            view
        };
        Self {
            operation: operation(view),
            rows: stored.rows,
            cols: stored.cols,
            ld: view.ld,
            stride: view.stride / u32::from(view.element),
            alignment: 1
                << (view.address | u64::from(view.stride) | FULL_ALIGNMENT).trailing_zeros(),
        }
    }
}

/// All that the choice of an algorithm depends on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Problem {
    /// The layouts of c, a and b.
    pub layouts: [Layout; 3],
    pub compute_type: i32,
    dtype: Dtype,
    count: u32,
}

impl Problem {
    pub fn new(call: &Call, precision: Precision) -> Self {
        let [c, a, b, ..] = call.operands();
        Self {
            layouts: [c, a, b].map(Layout::of),
            compute_type: match (call.dtype.real(), precision) {
                (Dtype::F32, Precision::Default) => COMPUTE_32F,
                (Dtype::F32, Precision::Tf32) => COMPUTE_32F_FAST_TF32,
                (Dtype::F32, Precision::Pedantic) => COMPUTE_32F_PEDANTIC,
                (_, Precision::Default | Precision::Tf32) => COMPUTE_64F,
                (_, Precision::Pedantic) => COMPUTE_64F_PEDANTIC,
            },
            dtype: call.dtype,
            count: call.count,
        }
    }
}

/// One of the library's descriptions. It is host memory, which only a call in progress reads.
struct Descriptor {
    raw: Raw<c_void>,
    set: unsafe extern "C" fn(Handle, i32, *const c_void, usize) -> Status,
    destroy: unsafe extern "C" fn(Handle) -> Status,
}

impl Descriptor {
    fn product(api: &Lt, problem: &Problem) -> Result<Self> {
        let (compute, scale) = (problem.compute_type, DATA_TYPES[problem.dtype as usize]);
        // SAFETY: the pointer is to a local.
        let raw = create(|out| unsafe { (api.create_product)(out, compute, scale) })?;
        let (set, destroy) = (api.set_product, api.destroy_product);
        let [_, a, b] = problem.layouts;
        let product = Self { raw, set, destroy }.with(OPERATION_A, a.operation)?;
        product.with(OPERATION_B, b.operation)
    }

    fn layout(api: &Lt, problem: &Problem, layout: Layout) -> Result<Self> {
        let (kind, ld) = (DATA_TYPES[problem.dtype as usize], layout.ld.into());
        let (rows, cols) = (layout.rows.into(), layout.cols.into());
        // SAFETY: the pointer is to a local.
        let raw = create(|out| unsafe { (api.create_layout)(out, kind, rows, cols, ld) })?;
        let (set, destroy) = (api.set_layout, api.destroy_layout);
        let batch = Self { raw, set, destroy }.with(BATCH_COUNT, problem.count)?;
        batch.with(BATCH_STRIDE, i64::from(layout.stride))
    }

    fn preference(api: &Lt, problem: &Problem) -> Result<Self> {
        // SAFETY: the pointer is to a local.
        let raw = create(|out| unsafe { (api.create_preference)(out) })?;
        let (set, destroy) = (api.set_preference, api.destroy_preference);
        let mut preference = Self { raw, set, destroy }.with(MAX_WORKSPACE, WORKSPACE_BYTES)?;
        let [c, a, b] = problem.layouts;
        for (attribute, layout) in ALIGNMENTS.into_iter().zip([a, b, c, c]) {
            preference = preference.with(attribute, layout.alignment)?;
        }
        Ok(preference)
    }

    fn with<T: Copy>(self, attribute: i32, value: T) -> Result<Self> {
        let (value, bytes) = (ptr::from_ref(&value).cast(), size_of::<T>());
        // SAFETY: the function is for this kind of descriptor, and copies no more than `bytes`.
        let status = unsafe { (self.set)(self.raw.0, attribute, value, bytes) };
        check_blas(status, "matmul set-up").map(|()| self)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the function is for this kind of descriptor, which is not used again. Handles
        // last as long as the process, so this runs only inside a launch.
        _ = unsafe { (self.destroy)(self.raw.0) };
    }
}

fn create(create: impl FnOnce(*mut Handle) -> Status) -> Result<Raw<c_void>> {
    Raw::create(|out| check_blas(create(out), "matmul set-up"))
}

struct MatmulPlan {
    product: Descriptor,
    /// The layouts of c, a and b.
    layouts: [Descriptor; 3],
    choice: Choice,
}

impl MatmulPlan {
    /// The library's first choice, if it has one.
    fn new(api: &Lt, handle: Handle, problem: &Problem) -> Result<Option<Self>> {
        let [c, a, b] = (problem.layouts).map(|layout| Descriptor::layout(api, problem, layout));
        let mut plan = Self {
            product: Descriptor::product(api, problem)?,
            layouts: [c?, a?, b?],
            choice: Choice::default(),
        };
        let (preference, mut found) = (Descriptor::preference(api, problem)?, 0);
        let (product, [c, a, b]) = plan.descriptors();
        let (wishes, choice) = (preference.raw.0, ptr::from_mut(&mut plan.choice).cast());
        // SAFETY: the descriptors are alive, and there is room for the one choice.
        match unsafe { (api.choose)(handle, product, a, b, c, c, wishes, 1, choice, &mut found) } {
            NOT_SUPPORTED => Ok(None),
            status => {
                check_blas(status, "choice of a matmul algorithm")?;
                Ok((found > 0 && plan.choice.status == 0).then_some(plan))
            }
        }
    }

    fn descriptors(&self) -> (Handle, [Handle; 3]) {
        let layouts = self.layouts.each_ref().map(|layout| layout.raw.0);
        (self.product.raw.0, layouts)
    }
}

/// What one stream keeps for cuBLASLt.
pub(crate) struct Matmul {
    handle: Option<Raw<c_void>>,
    /// The workspace's address, or zero until it is needed. The stream's order keeps one product out of
    /// another's way.
    workspace: u64,
    plans: Lru<Problem, Option<MatmulPlan>>,
}

impl Default for Matmul {
    fn default() -> Self {
        Self {
            handle: None,
            workspace: 0,
            plans: Lru::new(PLANS, 0),
        }
    }
}

impl Matmul {
    /// Starts c = α·a·b + β·c. Returns false, having done nothing, if the library has no algorithm.
    ///
    /// # Safety
    ///
    /// The addresses are those of the problem's operands, which outlive the work. The context is
    /// current, and `stream` is the same in every call.
    #[rustfmt::skip]
    pub unsafe fn run(
        &mut self,
        stream: CUstream,
        problem: &Problem,
        [c, a, b]: [u64; 3],
        [alpha, beta]: [&HostScalar; 2],
    ) -> Result<bool> {
        let api = api()?;
        let handle = match self.handle {
            Some(handle) => handle.0,
            None => {
                // SAFETY: the context is current, and the pointer is to a local.
                let handle = create(|out| unsafe { (api.create)(out) })?;
                exit::guard();
                self.handle.insert(handle).0
            }
        };
        let Some(plan) = self
            .plans
            .get_or_make(problem, || MatmulPlan::new(api, handle, problem))?
        else {
            return Ok(false);
        };
        if plan.choice.workspace_bytes > 0 && self.workspace == 0 {
            let mut address = 0;
            // SAFETY: the context is current. The block lasts as long as the stream.
            unsafe { call!(cuMemAlloc_v2(&mut address, WORKSPACE_BYTES)) }?;
            self.workspace = address;
        }
        let (product, [in_c, in_a, in_b]) = plan.descriptors();
        // SAFETY: the caller's promise. The plan is for this problem and a workspace of at most this
        // size, and the coefficients are read during the call.
        let status = unsafe {
            (api.matmul)(
                handle, product, alpha.as_ptr(), a, in_a, b, in_b, beta.as_ptr(), c, in_c, c, in_c,
                &plan.choice.algorithm, self.workspace, plan.choice.workspace_bytes, stream,
            )
        };
        match status {
            NOT_SUPPORTED => Ok(false),
            _ => check_blas(status, "matmul").map(|()| true),
        }
    }
}
