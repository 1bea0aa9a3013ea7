//! Chooses the vector code for a step, with the instructions that the processor has.

use pulp::{Arch, Simd, WithSimd};

use super::apply::{Application, apply};
use super::matrix::Operands;
use super::vector::{Complexes, Doubles, Number, Singles};
use super::{elementwise, factor, product};
use crate::base::scalar::Dtype;
use crate::ir::{Call, Opcode, Product};

/// The bytes in a vector, or zero if the processor has none.
pub(super) fn vector_bytes(arch: Arch) -> usize {
    struct Size;

    impl WithSimd for Size {
        type Output = usize;

        fn with_simd<S: Simd>(self, _: S) -> usize {
            if S::IS_SCALAR {
                0
            } else {
                size_of::<S::f64s>()
            }
        }
    }

    arch.dispatch(Size)
}

/// Whether a step has vector code, at least for some of its kinds.
pub(super) fn is_vectorized(opcode: Opcode) -> bool {
    matches!(
        opcode,
        Opcode::Combine(_)
            | Opcode::Map(_)
            | Opcode::Apply(_)
            | Opcode::Reduce(_)
            | Opcode::Product(Product::General(_))
            | Opcode::Llt { .. }
            | Opcode::Lu
            | Opcode::Solve(_)
            | Opcode::Triangular { .. }
    )
}

/// One step, or a run of them.
pub(super) trait Steps {
    /// # Safety
    ///
    /// As for [`Operands::new`].
    unsafe fn run<N: Number>(&self, zero: N::Real, memory: *mut u8, iteration: u32) -> u32;
}

impl Steps for Call {
    #[inline(always)]
    unsafe fn run<N: Number>(&self, zero: N::Real, memory: *mut u8, iteration: u32) -> u32 {
        // SAFETY: the caller's promise.
        choose::<N>(&unsafe { Operands::new(self, zero, memory, iteration) })
    }
}

impl Steps for Vec<Application> {
    #[inline(always)]
    unsafe fn run<N: Number>(&self, zero: N::Real, memory: *mut u8, iteration: u32) -> u32 {
        for step in self {
            // SAFETY: the caller's promise.
            unsafe { apply::<N>(step, zero, memory, iteration) };
        }
        0
    }
}

/// Runs steps of this type on all lanes. Gives a bit for each lane that the ordinary routine must do again, from inputs
/// that are then unchanged.
///
/// # Safety
///
/// As for [`Operands::new`], where `memory` has the lanes of `arch`.
#[inline]
pub(super) unsafe fn run<W: Steps>(
    arch: Arch,
    dtype: Dtype,
    steps: &W,
    memory: *mut u8,
    iteration: u32,
) -> u32 {
    /// Steps in double precision or not, of complex numbers or not. Each kind is a function of its own.
    struct Typed<'a, W, const DOUBLE: bool, const COMPLEX: bool>(&'a W, *mut u8, u32);

    impl<W: Steps, const DOUBLE: bool, const COMPLEX: bool> WithSimd for Typed<'_, W, DOUBLE, COMPLEX> {
        type Output = u32;

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) -> u32 {
            let Self(steps, memory, iteration) = self;
            // SAFETY: the promise of `run`, which alone makes this, and does so for the steps' type.
            unsafe {
                if const { S::IS_SCALAR } {
                    !0
                } else if const { DOUBLE && COMPLEX } {
                    steps.run::<Complexes<_>>(Doubles::zero(simd), memory, iteration)
                } else if const { DOUBLE } {
                    steps.run::<Doubles<S>>(Doubles::zero(simd), memory, iteration)
                } else if const { COMPLEX } {
                    steps.run::<Complexes<_>>(Singles::zero(simd), memory, iteration)
                } else {
                    steps.run::<Singles<S>>(Singles::zero(simd), memory, iteration)
                }
            }
        }
    }

    match dtype {
        Dtype::F32 => arch.dispatch(Typed::<W, false, false>(steps, memory, iteration)),
        Dtype::F64 => arch.dispatch(Typed::<W, true, false>(steps, memory, iteration)),
        Dtype::C32 => arch.dispatch(Typed::<W, false, true>(steps, memory, iteration)),
        Dtype::C64 => arch.dispatch(Typed::<W, true, true>(steps, memory, iteration)),
    }
}

#[inline(always)]
fn choose<N: Number>(step: &Operands<'_, N>) -> u32 {
    use crate::ir::Combine::{CastComplex, CastReal, Filter};
    match step.call.opcode {
        Opcode::Combine(CastReal | CastComplex | Filter) => !0,
        Opcode::Combine(kind) => elementwise::combine(step, kind),
        Opcode::Map(kind) => elementwise::map(step, kind),
        Opcode::Reduce(kind) => elementwise::reduce(step, kind),
        Opcode::Product(Product::General(_)) => product::multiply(step),
        Opcode::Llt { upper } => factor::llt(step, upper),
        Opcode::Lu => factor::lu(step),
        Opcode::Solve(kind) => factor::solve(step, kind),
        Opcode::Triangular { upper, unit } => factor::triangular(step, upper, unit),
        _ => !0,
    }
}
