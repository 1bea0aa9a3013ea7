//! Decides whether a program fits a multiprocessor, and how many threads share one of its problems.
//!
//! That depends on its shapes alone, so a call's results do not depend on what it is grouped with.
//! docs/performance.md has the sweep behind the thresholds.

use std::fmt;

use crate::backend::cuda::kernels::generated::{COLUMN_REGISTER_BYTES, STACK_ORDER};
use crate::backend::cuda::kernels::orthogonal::COLUMN_BYTES;
use crate::base::error::counted;
use crate::base::scalar::Dtype;
use crate::ir::program::{Code, Step};
use crate::ir::{Call, Opcode, Solve};

/// The most steps that are compiled.
const MOST_STEPS: usize = 4096;
/// The most [work](Call::work) in one step.
const STEP_WORK: u64 = 1 << 20;
/// The largest order of a factorization or a solve, and that of an SVD or an eigenproblem.
const ORDERS: (u32, u32) = (64, 32);
/// The most bytes of a Cholesky factor that each thread keeps in its registers.
const REGISTER_FACTOR_BYTES: usize = 288;
/// The shared memory that a warp should stay within, so that enough warps are resident.
const WARP_BYTES: usize = 12 << 10;
/// The fewest threads for one problem with which its products may use the tensor cores.
pub(super) const TENSOR_THREADS: u32 = 4;
/// The most threads for one problem.
const MOST_THREADS: u32 = 256;

/// What the generator knows of a GPU.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub architecture: u32,
    /// The most bytes of shared memory that a block can have.
    pub shared_limit: usize,
}

impl Target {
    /// Whether products of this type are quicker on the tensor cores. They are on the cards for data centres.
    pub(super) fn has_tensor_cores(self, dtype: Dtype) -> bool {
        dtype == Dtype::F64 && matches!(self.architecture, 80 | 90 | 100)
    }
}

/// How a generated kernel is launched.
#[derive(Clone, Copy)]
pub(crate) struct Geometry {
    /// The most threads in a block, and those that share an item.
    pub threads: u32,
    pub item_threads: u32,
    /// The shared memory that a block has for the data, and that each of its items has.
    pub data_bytes: usize,
    pub item_bytes: usize,
    /// The device memory that each item in progress has.
    pub spill_bytes: usize,
}

impl Geometry {
    /// The items in a block of so many threads.
    pub fn items(&self, threads: u32) -> u32 {
        threads / self.item_threads
    }

    pub fn shared_bytes(&self, threads: u32) -> u32 {
        (self.data_bytes + self.items(threads) as usize * self.item_bytes) as u32
    }
}

impl fmt::Display for Geometry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (threads, bytes) = (
            counted(self.item_threads as usize, "thread"),
            self.item_bytes,
        );
        write!(
            f,
            "All steps run as one kernel, in which a problem has {threads} and {bytes} bytes of shared memory"
        )?;
        match self.spill_bytes {
            0 => f.write_str("."),
            bytes => write!(
                f,
                ", and {bytes} bytes of device memory for its loops' outputs."
            ),
        }
    }
}

/// Whether a step is one of those in `device_code/orthogonal`.
pub(super) fn is_orthogonal(opcode: Opcode) -> bool {
    matches!(
        opcode,
        Opcode::Qr(_)
            | Opcode::FormQ
            | Opcode::LeastSquares { .. }
            | Opcode::Svd
            | Opcode::Eigen { .. }
    )
}

/// Whether a step makes or uses a Cholesky factor that fits the registers.
pub(super) fn is_small_cholesky(call: &Call) -> bool {
    let n = call.args[0].rows as usize;
    matches!(call.opcode, Opcode::Llt { .. } | Opcode::Solve(Solve::Llt))
        && n * (n + 1) / 2 * call.dtype.size() <= REGISTER_FACTOR_BYTES
}

/// Fails with the reason, if a step cannot be a part of a kernel.
pub(super) fn check(code: &Code) -> Result<(), String> {
    let (mut steps, mut reason) = (0, None);
    code.each_step(|step, _| {
        steps += 1;
        reason = reason.take().or_else(|| {
            Some(format!(
                "the step at {} {}",
                step.site,
                obstacle(code, step)?
            ))
        });
    });
    match reason {
        None if steps > MOST_STEPS => Err(format!(
            "it has {steps} steps, and at most 4,096 are compiled"
        )),
        reason => reason.map_or(Ok(()), Err),
    }
}

fn obstacle(code: &Code, step: &Step) -> Option<&'static str> {
    let call = step.call();
    let is_solver = matches!(
        step.opcode,
        Opcode::Llt { .. } | Opcode::Lu | Opcode::Solve(_) | Opcode::Triangular { .. }
    );
    let order = match step.opcode {
        Opcode::Estimate(_) => return Some("estimates a condition number"),
        Opcode::Svd | Opcode::Eigen { .. } => call.args[1].cols * (ORDERS.0 / ORDERS.1),
        Opcode::Qr(_) => call.args[0].cols,
        _ if is_solver => call.args[0].rows,
        _ => 0,
    };
    match () {
        () if (is_solver || is_orthogonal(step.opcode)) && step.dtype != code.dtype => {
            Some("factors or solves with a real matrix, while others are complex")
        }
        () if order > ORDERS.0 || (call.work() > STEP_WORK && step.opcode != Opcode::Svd) => {
            Some("is too large for one multiprocessor")
        }
        () => None,
    }
}

/// The bytes of scratch that a step needs, where several threads share an item or not.
pub(super) fn scratch_bytes(call: &Call, is_shared: bool) -> usize {
    let ([out, second, third, fourth, _], size) = (call.operands(), call.dtype.size());
    let notes = |cols: u32| cols as usize * COLUMN_BYTES;
    let reflectors = |rows: u32, cols: u32| {
        (rows as usize + 1) * rows.min(cols) as usize + (rows * out.cols.min(8)) as usize
    };
    match call.opcode {
        // A `NoiseTerm` for each row, and room to align them.
        Opcode::Llt { .. } | Opcode::Lu if out.rows > STACK_ORDER => {
            out.rows as usize * (size.max(8) + 16) + 8
        }
        // The row that probes U's growth.
        Opcode::Llt { .. } | Opcode::Lu if is_shared => out.rows as usize * size,
        // A `ScaledDivisor` for each row.
        Opcode::Solve(_) | Opcode::Triangular { .. } if is_shared => out.rows as usize * 3 * size,
        Opcode::Qr(_) => {
            notes(out.cols) + out.bytes().max(out.cols as usize * (size.max(8) + 16) + 8)
        }
        Opcode::FormQ => reflectors(second.rows, second.cols) * size,
        Opcode::LeastSquares { .. } => reflectors(third.rows, third.cols) * size,
        Opcode::Svd => notes(second.cols) + second.bytes() + fourth.bytes(),
        Opcode::Eigen { .. } => notes(out.cols) + 2 * out.bytes(),
        _ => 0,
    }
}

/// The threads that share a problem with so many bytes of shared memory.
pub(super) fn item_threads(code: &Code, bytes: usize) -> u32 {
    let mut has_orthogonal = false;
    code.each_step(|step, _| has_orthogonal |= is_orthogonal(step.opcode));
    let threads = ((32 * bytes).div_ceil(WARP_BYTES).next_power_of_two() as u32).min(MOST_THREADS);
    match threads {
        // Those routines take a thread, a warp or a block.
        2 if has_orthogonal => 1,
        2..32 if has_orthogonal => 32,
        _ => threads,
    }
}

/// About the registers that a thread needs for what its steps hold, and for so many bytes that it keeps between them.
pub(super) fn registers(code: &Code, kept: usize) -> usize {
    let mut most = 0;
    code.each_step(|step, _| {
        let call = step.call();
        let (n, size) = (call.args[0].rows as usize, step.dtype.size());
        let bytes = match step.opcode {
            _ if is_small_cholesky(&call) => (n * (n + 5) / 2) * size,
            Opcode::Solve(_) | Opcode::Triangular { .. }
                if n * size <= COLUMN_REGISTER_BYTES as usize =>
            {
                n * size
            }
            opcode if is_orthogonal(opcode) => 256,
            _ => 0,
        };
        most = most.max(bytes / 4);
    });
    (most + kept / 4 + 40).clamp(64 + 16 * (code.dtype.size() / 8), 255)
}
