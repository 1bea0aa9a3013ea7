//! The sparse direct solver that works on the GPU: cuDSS, with `direct.cu` around it.
//!
//! Invariant: its work has ended whenever it returns to its caller, or gives up its session. So any
//! lane may use it next, and its memory may be freed.

use std::sync::Arc;

use super::errors::{not_finite, not_positive, zero_line};
use super::form::{Decomposition, SWEEPS};
use super::processor::Processor;
use super::refine::MAX_COLUMNS;
use super::solver::{Refinement, Scaled, Sizes, Solver};
use super::whole::{Stored, Whole};
use crate::backend::cuda::Group;
use crate::backend::cuda::driver::call;
use crate::backend::cuda::kernels::Item;
use crate::backend::cuda::kernels::direct::{RESULT_BYTES, kernel};
use crate::backend::cuda::launch::context::Context;
use crate::backend::cuda::vendor::cudss::{self, Csr, Failure, MatrixType, Session};
use crate::backend::interface::Charge;
use crate::base::host_sparse::filled;
use crate::base::locks::{Mutex, MutexGuard};
use crate::base::scalar::Dtype;
use crate::ir::{Space, View};
use crate::{Error, ErrorKind, Result};

/// What the kernel does. The numbers are shared with it.
#[derive(Clone, Copy)]
enum Kind {
    Gather,
    Measure,
    Balance,
    Scale,
    Begin,
    Correct,
    Residual,
    Finish,
}

/// What the kernel says of a matrix.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Summary {
    norms: [f64; 2],
    not_finite: f64,
    changed: f64,
    zero_line: f64,
    unequal: f64,
}

const _: () = assert!(MAX_COLUMNS * size_of::<Sizes>() <= RESULT_BYTES);

/// The bytes that the kernel keeps for a row and a column.
const LINES: usize = 32;

/// Whether cuDSS is to be used. An error says why it cannot be, where it was demanded.
pub(super) fn is_available() -> Result<bool> {
    cudss::api().map(|api| api.is_some())
}

pub(super) fn solver(
    whole: &Arc<Whole>,
    decomposition: Decomposition,
    dtype: Dtype,
) -> Box<dyn Solver> {
    Box::new(Cudss {
        session: Mutex::default(),
        charge: None,
        matrix: None,
        whole: Arc::clone(whole),
        decomposition,
        dtype,
    })
}

fn group<'a, 'b>(processor: &'a mut Processor<'_, 'b>) -> &'a mut Group<'b> {
    match processor {
        Processor::Gpu(group) => group,
        Processor::Cpu(..) => unreachable!("a factorization stays on its device"),
    }
}

/// The column of `len` elements at `address`.
fn column(address: u64, len: usize, dtype: Dtype) -> View {
    View {
        address,
        element: dtype.size() as u8,
        ..View::packed::<u8>(len as u32, 1)
    }
}

/// Copies the parts of a packed matrix to the host.
///
/// # Safety
///
/// `from` is such a matrix of this type, on the GPU.
unsafe fn fetch(group: &mut Group<'_>, from: View, dtype: Dtype) -> Result<Vec<f64>> {
    let mut parts = filled(from.len() * (1 + usize::from(dtype.is_complex())), 0.0)?;
    // SAFETY: the caller's promise.
    unsafe { Processor::Gpu(group).fetch(&mut parts, from, dtype) }.map(|()| parts)
}

/// The scaled matrix, in one allocation that begins with its values.
struct Matrix {
    context: &'static Context,
    csr: Csr,
    lines: u64,
    stored: Option<Stored>,
    _charge: Charge,
}

impl Matrix {
    fn new(group: &mut Group<'_>, whole: &Whole, dtype: Dtype) -> Result<Self> {
        let (order, entries) = (whole.order, whole.columns().len());
        let lines = (entries * dtype.size()).next_multiple_of(256);
        let pattern = (lines + order * LINES).next_multiple_of(256);
        let mut values = 0;
        let bytes = pattern + 4 * (whole.indices.len() + whole.sources.len());
        let _charge = Processor::Gpu(group).charge(bytes)?;
        // SAFETY: the context is current, and the pointer is to a local.
        unsafe { call!(cuMemAlloc_v2(&mut values, bytes)) }?;
        let matrix = Self {
            context: group.context,
            csr: Csr {
                order,
                entries,
                pattern: values + pattern as u64,
                values,
                dtype,
            },
            lines: values + lines as u64,
            stored: whole.stored(),
            _charge,
        };
        let mut to = matrix.csr.pattern;
        for list in [&whole.indices, &whole.sources]
            .into_iter()
            .filter(|list| !list.is_empty())
        {
            // SAFETY: the allocation ends with room for both lists.
            unsafe { group.copy_and_wait(to, list.as_ptr() as u64, 4 * list.len()) }?;
            to += 4 * list.len() as u64;
        }
        Ok(matrix)
    }
}

impl Drop for Matrix {
    fn drop(&mut self) {
        if let Ok(_pass) = self.context.enter() {
            // SAFETY: no work uses it. A failure means that the context, and so the memory, is gone.
            _ = unsafe { call!(cuMemFree_v2(self.csr.values)) };
        }
    }
}

/// The kernel at work on a matrix, with scratch for its results and vectors.
struct Work<'a, 'b> {
    group: &'a mut Group<'b>,
    item: Item,
    dtype: Dtype,
    /// The blocks of scratch that were taken before it.
    kept: usize,
}

impl<'a, 'b> Work<'a, 'b> {
    fn new(group: &'a mut Group<'b>, matrix: &'a Matrix, columns: usize) -> Result<Self> {
        let (Csr { order, dtype, .. }, kept) = (matrix.csr, group.scratch.taken());
        let apart = (order * columns).next_multiple_of(64);
        let scratch =
            (group.scratch).take(Space::Device, RESULT_BYTES + 4 * apart * dtype.size())?;
        let item = Item {
            p: [
                matrix.csr.pattern,
                matrix.csr.values,
                matrix.lines,
                scratch,
                0,
            ],
            ld: [0, 0, 0, apart as u32, 0],
            m: order as u32,
            n: columns.max(1) as u32,
            k: match matrix.stored {
                None => 0,
                Some(Stored::Triangle | Stored::Mixed) => 1,
                Some(Stored::Whole) => 2,
            },
            ..Item::default()
        };
        Ok(Self {
            group,
            item,
            dtype,
            kept,
        })
    }

    /// The address of b, x, the residual or the correction.
    fn vector(&self, index: usize) -> u64 {
        self.item.p[3]
            + (RESULT_BYTES + index * self.item.ld[3] as usize * self.dtype.size()) as u64
    }

    /// # Safety
    ///
    /// `operand` is what the kernel's source says of this kind, and the work has columns if it uses
    /// vectors.
    unsafe fn run(&mut self, kind: Kind, operand: u64) -> Result<()> {
        (self.item.flags, self.item.p[4]) = (kind as u32, operand);
        // SAFETY: the caller's promise, and the matrix and the scratch outlive the work.
        unsafe { self.group.run(kernel(self.dtype), &[self.item]) }
    }

    /// Runs some kinds in turn, and waits for their `results`, which are made of `f64`s.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run), and there is no more than one result for each column.
    unsafe fn ask<R>(&mut self, kinds: &[Kind], operand: u64, results: &mut [R]) -> Result<()> {
        let (address, bytes) = (self.item.p[3], size_of_val(results));
        // SAFETY: the caller's promise, and the scratch begins with room for the results.
        unsafe {
            call!(cuMemsetD32Async(address, 0, bytes / 4, self.group.stream.0))?;
            kinds.iter().try_for_each(|&kind| self.run(kind, operand))?;
            (self.group).copy_and_wait(results.as_mut_ptr() as u64, address, bytes)
        }
    }

    /// Writes the matrix out whole and scaled, and gives its norms.
    ///
    /// # Safety
    ///
    /// As for [`Solver::factor`].
    unsafe fn load(&mut self, whole: &Whole, values: View) -> Result<[f64; 2]> {
        let ask = |work: &mut Self, kinds| {
            let mut summary = [Summary::default()];
            // SAFETY: the caller's promise, and none of these kinds uses vectors.
            unsafe { work.ask(kinds, values.address, &mut summary) }.map(|()| summary[0])
        };
        for sweep in 0..SWEEPS {
            let found = ask(
                self,
                &[Kind::Gather, Kind::Measure, Kind::Balance][sweep.min(1)..],
            )?;
            if found.not_finite != 0.0 {
                return Err(not_finite());
            }
            // The kernel does not look at the other triangle of a mixed pattern.
            if found.unequal != 0.0 || (sweep == 0 && whole.stored() == Some(Stored::Mixed)) {
                // SAFETY: the caller's promise.
                let parts = unsafe { fetch(self.group, values, self.dtype) }?;
                whole.check_symmetry(&parts, self.dtype)?;
            }
            if found.zero_line != 0.0 {
                return Err(zero_line(whole.order - found.zero_line as usize));
            } else if found.changed == 0.0 {
                break;
            }
        }
        ask(self, &[Kind::Scale]).map(|found| found.norms)
    }
}

impl Drop for Work<'_, '_> {
    fn drop(&mut self) {
        if self.group.wait().is_ok() {
            // SAFETY: the stream is idle.
            unsafe { self.group.scratch.give_back(self.kept) };
        }
    }
}

struct Cudss {
    /// cuDSS's objects, which solves take turns with. The session refers to the matrix,
    /// and so is dropped first.
    session: Mutex<Option<Session>>,
    /// The charge for the memory that the session keeps.
    charge: Option<Charge>,
    matrix: Option<Matrix>,
    whole: Arc<Whole>,
    decomposition: Decomposition,
    dtype: Dtype,
}

impl Solver for Cudss {
    unsafe fn factor(
        &mut self,
        processor: &mut Processor<'_, '_>,
        values: View,
    ) -> Result<[f64; 2]> {
        let group = group(processor);
        let matrix = match &mut self.matrix {
            Some(matrix) => matrix,
            none => none.insert(Matrix::new(group, &self.whole, self.dtype)?),
        };
        // SAFETY: the caller's promise.
        let norms = unsafe { Work::new(group, matrix, 0)?.load(&self.whole, values) }?;
        let matrix_type = match self.decomposition {
            Decomposition::Llt => MatrixType::PositiveDefinite,
            Decomposition::Ldlt => MatrixType::SelfAdjoint,
            Decomposition::Lu | Decomposition::LenientLu => MatrixType::General,
        };
        let (charge, session) = (self.charge.take(), self.session.get_mut().take());
        let mut session = match session {
            Some(session) => session,
            // SAFETY: the matrix has been written whole, and is never replaced.
            None => unsafe { Session::analyse(group, &matrix.csr, matrix_type) }?,
        };
        let [kept, peak] = session.footprint;
        let charge = charge.map_or_else(|| Processor::Gpu(group).charge(kept), Ok)?;
        let _workspace = Processor::Gpu(group).charge(peak.saturating_sub(kept))?;
        let failure = session.factor(group)?;
        (self.charge, *self.session.get_mut()) = (Some(charge), Some(session));
        match failure {
            None => Ok(norms),
            Some(Failure::NotPositive(row)) => Err(not_positive(row)),
            Some(Failure::Info(info)) => {
                let message = format!("cuDSS could not factor the matrix (info {info})");
                Err(Error::new(ErrorKind::Inaccurate, message))
            }
        }
    }

    unsafe fn begin<'a>(
        &'a self,
        processor: &'a mut Processor<'_, '_>,
        b: Option<View>,
        _is_adjoint: bool,
    ) -> Result<Box<dyn Refinement + 'a>> {
        let matrix = self.matrix.as_ref().expect("it has factored");
        let session = self.session.lock();
        let mut work = Work::new(group(processor), matrix, b.map_or(1, |b| b.cols as usize))?;
        // SAFETY: the caller's promise.
        unsafe { work.run(Kind::Begin, b.map_or(0, |b| b.address)) }?;
        Ok(Box::new(Solve { work, session }))
    }

    /// cuDSS has no solve with the transpose.
    fn has_adjoint(&self) -> bool {
        !self.whole.sources.is_empty()
    }

    fn apply_inverse(
        &self,
        processor: &mut Processor<'_, '_>,
        x: &mut [f64],
        _: bool,
    ) -> Result<()> {
        let (matrix, dtype) = (self.matrix.as_ref().expect("it has factored"), self.dtype);
        let mut session = self.session.lock();
        let session = session.as_mut().expect("it has factored");
        let work = Work::new(group(processor), matrix, 1)?;
        let [from, to] = [2, 3].map(|index| column(work.vector(index), self.whole.order, dtype));
        assert_eq!(
            x.len() * dtype.real().size(),
            from.bytes(),
            "it is one column"
        );
        // SAFETY: the work has those two vectors, and `x` has as many parts as either.
        unsafe {
            Processor::Gpu(work.group).store(from, x, dtype)?;
            session.solve(work.group, to.address, from.address, 1)?;
            Processor::Gpu(work.group).fetch(x, to, dtype)
        }
    }

    fn scaled(&self, processor: &mut Processor<'_, '_>) -> Result<Scaled<'_>> {
        let Matrix { csr, lines, .. } = self.matrix.as_ref().expect("it has factored");
        let parts = csr.entries * (1 + usize::from(csr.dtype.is_complex()));
        let _charge = processor.charge(size_of::<f64>() * parts + 2 * LINES * csr.order)?;
        // A line is its scale and one more number, and an index has two.
        let (group, lines) = (group(processor), column(*lines, 2 * csr.order, Dtype::C64));
        // SAFETY: the matrix has so many of each, and no work is writing them.
        let (values, lines) = unsafe {
            (
                fetch(group, column(csr.values, csr.entries, csr.dtype), csr.dtype)?,
                fetch(group, lines, Dtype::C64)?,
            )
        };
        Ok(Scaled {
            values: values.into(),
            scales: lines.chunks(4).map(|both| [both[0], both[2]]).collect(),
            precision: csr.dtype,
            _charge,
        })
    }
}

struct Solve<'a, 'b> {
    /// The work is dropped first, which waits for the stream.
    work: Work<'a, 'b>,
    session: MutexGuard<'a, Option<Session>>,
}

impl Refinement for Solve<'_, '_> {
    fn step(&mut self) -> Result<Vec<Sizes>> {
        let (work, session) = (
            &mut self.work,
            self.session.as_mut().expect("it has factored"),
        );
        let mut sizes = vec![Sizes::default(); work.item.n as usize];
        let (residual, correction) = (work.vector(2), work.vector(3));
        // SAFETY: the work has those vectors, and neither kind has an operand.
        unsafe {
            session.solve(work.group, correction, residual, sizes.len())?;
            work.ask(&[Kind::Correct, Kind::Residual], 0, &mut sizes)?;
        }
        Ok(sizes)
    }

    unsafe fn finish(&mut self, x: View) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.work.run(Kind::Finish, x.address) }
    }

    fn first_column(&mut self) -> Result<Vec<f64>> {
        let (work, dtype) = (&self.work, self.work.dtype);
        let x = column(work.vector(1), work.item.m as usize, dtype);
        // SAFETY: that is the first column of x.
        unsafe { fetch(self.work.group, x, dtype) }
    }
}
