//! Runs one call, or one item of a batch.

use std::ptr;

use faer::Par;
use num_complex::Complex;

use super::reduce::{arithmetic, reduce};
use super::views::{Element, elements, elements_mut, input, read, scale, write};
use super::{
    cg, determinant, eigen, elementwise, estimate, factor, product, qr, sparse, svd, triangular,
};
use crate::Scalar;
use crate::base::scalar::{Dtype, narrow};
use crate::ir::{Call, Combine, Estimate, Factoring, Formula, Opcode, Report, STATUS, View};

/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch), and `call` has this item.
pub(super) unsafe fn run(call: &Call, index: u32, par: Par) {
    let run = match call.dtype {
        Dtype::F32 => run_as::<f32>,
        Dtype::F64 => run_as::<f64>,
        Dtype::C32 => run_as::<Complex<f32>>,
        Dtype::C64 => run_as::<Complex<f64>>,
    };
    // SAFETY: the caller's promise, and `run` is for the call's own type. A call's report, and an
    // item's status, are its own.
    unsafe {
        if !call.is_batch() {
            return run(call, &mut *(call.report as *mut Report), par);
        }
        let (item, mut report) = (call.item(index, 0), Report::default());
        run(&item, &mut report, par);
        if call.has_status {
            (item.args[STATUS].address as *mut u32).write(report.code);
        }
    }
}

/// # Safety
///
/// As for [`run`]. `call` is no batch, and `T` is its type.
unsafe fn run_as<T: Element>(call: &Call, report: &mut Report, par: Par) {
    let [out, from, third, fourth, fifth] = call.operands();
    // SAFETY: the views are valid for the call, with the shapes that `Opcode` states. Where two may
    // be the same, and are, no reference to the input is made. The download belongs to this call alone.
    unsafe {
        let source = || (from.address != out.address).then(|| read::<T>(from));
        let value = |view: View| elements::<T>(view).first().copied();
        let coefficient = |which: usize, view: View| {
            let host = narrow::<T>(call.constants[which]);
            value(view)
                .filter(|_| host != T::ZERO)
                .map_or(host, |device| scale(host, device))
        };
        let mut failure = None;
        match call.opcode {
            Opcode::Nop | Opcode::Procedure => {}
            Opcode::Program(_) => unreachable!("the lanes run programs"),
            Opcode::Transfer => elements_mut::<T>(out).copy_from_slice(elements(from)),
            Opcode::Map(kind) => elementwise::map::<T>(kind, write(out), from),
            Opcode::Combine(kind) => {
                if kind == Combine::Checked {
                    report.code = elements::<u32>(third)[0];
                }
                let coefficients = (coefficient(0, fourth), coefficient(1, fifth));
                elementwise::combine(kind, [out, from, third], coefficients);
            }
            Opcode::Product(kind) => {
                let coefficients = (coefficient(0, fourth), narrow(call.constants[1]));
                product::multiply(
                    kind,
                    write(out),
                    input(from),
                    input(third),
                    coefficients,
                    par,
                );
            }
            Opcode::Llt { upper } => {
                failure = factor::llt(write(out), source(), (upper, call.is_lenient()), par);
            }
            Opcode::Lu => {
                let perm = elements_mut(third);
                failure = factor::lu(write(out), source(), perm, call.is_lenient(), par);
            }
            Opcode::Solve(kind) => {
                let factors = (read(third), elements(fourth));
                triangular::solve_factored::<T>(kind, write(out), input(from), factors, par);
            }
            Opcode::Triangular { upper, unit } => {
                let (b, a) = (input(from), input(third));
                failure = triangular::solve::<T>(write(out), b, a, (upper, unit), par);
            }
            Opcode::Qr(Factoring::Unpivoted) => {
                let factors = qr::Factors::<T>::new(read(from), elements(fourth));
                let cause = qr::unpivot(write(out), factors, elements_mut(third), par);
                failure = cause.map(|cause| (cause, 0));
            }
            Opcode::Qr(kind) => {
                let a = (from.address != out.address).then(|| input::<T>(from));
                let cause = qr::factor(kind, write(out), a, elements_mut(third), par);
                failure = cause.map(|cause| (cause, 0));
            }
            Opcode::FormQ => {
                let factors = qr::Factors::<T>::new(read(from), elements(third));
                let unpivoted = || qr::Factors::new(read(fourth), elements(fifth));
                qr::form_q(write(out), factors, unpivoted, par);
            }
            Opcode::LeastSquares { adjoint } => {
                let factor = qr::Factors::new(read(third), elements(fourth));
                failure = qr::least_squares::<T>(write(out), input(from), factor, adjoint, par);
            }
            Opcode::Svd => {
                let vectors = third.is_present().then(|| [write(third), write(fourth)]);
                let cause = svd::decompose::<T>(elements_mut(out), input(from), vectors, par);
                failure = cause.map(|cause| (cause, 0));
            }
            Opcode::Eigen { upper, vectors } => {
                let values = elements_mut(third);
                let cause = eigen::decompose(write(out), source(), values, (upper, vectors), par);
                failure = cause.map(|cause| (cause, 0));
            }
            Opcode::Fft { .. } => super::fft::run(call, par),
            Opcode::Reduce(kind) => match reduce::<T>(kind, from, third) {
                z if kind.is_real() => publish(narrow::<<T as Scalar>::Real>(z), out, report),
                z => publish(narrow::<T>(z), out, report),
            },
            Opcode::Indexed(kind) => super::indexed::run::<T>(kind, call, par),
            Opcode::Arithmetic(operation) => {
                let [x, y] =
                    [from, third].map(|view| value(view).unwrap_or(narrow(call.constants[0])));
                publish(arithmetic(operation, x, y), out, report);
            }
            Opcode::Apply(_) | Opcode::Formula => {
                Formula::with(call, |formula| {
                    super::formula::run::<T>(call, formula, report)
                });
            }
            Opcode::Sparse(kind) => {
                let coefficients = || (coefficient(0, fifth), narrow(call.constants[1]));
                sparse::run::<T>(kind, call, coefficients, par);
            }
            Opcode::Symbolic(kind) => report.value[0] = super::symbolic::run(kind, call, par),
            Opcode::Entries(kind) => super::entries::run::<T>(kind, call, par),
            Opcode::Script => super::script::run::<T>(call, par),
            Opcode::Scaling(kind) => super::scaling::run::<T>(kind, call),
            Opcode::Cg { start, last } => {
                report.value = cg::run::<T>(call, start, last, par).encode()
            }
            Opcode::LogDeterminant => {
                let perm = third.is_present().then(|| elements(third));
                let value = determinant::logarithm::<T>(read(from), perm);
                publish(narrow::<<T as Scalar>::Real>(value), out, report);
            }
            Opcode::Determinant => {
                let value = determinant::of_lu::<T>(read(from), elements(third));
                publish(narrow::<T>(value), out, report);
            }
            Opcode::Estimate(Estimate::Reciprocal) => {
                let value = estimate::reciprocal::<T>([read(from), read(third)]);
                publish(narrow::<<T as Scalar>::Real>(value), out, report);
            }
            Opcode::Estimate(kind) => {
                let scale = (read::<T>(third)[(0, 0)], call.constants[1].re);
                estimate::step(kind, write(out), read(from), scale);
            }
        }
        if let Some((cause, pivot)) = failure {
            report.fail(cause, pivot);
        }
        for j in (0..out.cols as usize).filter(|_| call.download != 0) {
            let (rows, column) = (out.rows as usize, read::<T>(out).col(j).as_ptr());
            ptr::copy_nonoverlapping(column, (call.download as *mut T).add(j * rows), rows);
        }
    }
}

/// # Safety
///
/// `out` has room for an `S`, and nothing else touches it.
unsafe fn publish<S: Scalar>(value: S, out: View, report: &mut Report) {
    bytemuck::cast_slice_mut(&mut report.value)[0] = value;
    // SAFETY: the caller's promise.
    unsafe { (out.address as *mut S).write(value) };
}
