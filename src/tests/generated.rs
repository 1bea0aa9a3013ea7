//! The kernels that are generated for seeded programs compile, which needs no GPU.

use std::iter;
use std::sync::Arc;

use rayon::prelude::*;

use super::mock_backend::Controlled;
use super::recipe::Recipe;
use super::runtime::wait;
use crate::backend::cuda::driver::toolkit::Major;
use crate::backend::cuda::generator::{ScriptKernel, Target, formula_source, generate};
use crate::backend::cuda::kernels::Compiler;
use crate::backend::cuda::kernels::formula::{InputForm, RecordInput};
use crate::backend::cuda::kernels::sparse::Span;
use crate::backend::open::open_cpu;
use crate::base::scalar::Dtype;
use crate::ir::script::{Expr, GramSchmidt, Script, Sweep};
use crate::ir::{Elementary, Formula, Place};
use crate::sparse::script::{Arithmetic, Builder, Schedule};
use crate::{Arg, Complex, Device, Fit, Program, Scalar, SparseMatrix};

fn compile<T: Scalar>(device: &Device, seed: u64) {
    let recipe = Recipe::new(seed);
    let program = Program::compile(device, recipe.signature::<T>(), |x| recipe.apply(x));
    wait(program).unwrap();
}

#[test]
#[ignore = "needs NVRTC on the library search path"]
fn the_kernels_of_formulas_compile() {
    let mut formula = Formula {
        constants: [Complex::ONE].as_slice().into(),
        ..Formula::default()
    };
    let [x, y, z] = [0, 1, 2].map(|index| Place::Input.at(index));
    formula.push(Elementary::Select, false, 1, [x, y, z]);
    let operands = [
        Place::Slot.at(1),
        Place::Constant.at(0),
        Place::Constant.at(0),
    ];
    formula.push(Elementary::Pow, false, 0, operands);
    let inputs = [InputForm::Flat, InputForm::Single, InputForm::Any].map(|form| RecordInput {
        form: form as u32,
        ..RecordInput::default()
    });
    let (new, old) = (Major::Cuda13, Major::Cuda12);
    for (dtype, len, majors) in [
        (Dtype::F32, 1 << 40, [old, new]),
        (Dtype::C64, 9, [new, old]),
    ] {
        let source = formula_source(&formula, dtype, &inputs, len, dtype.is_complex());
        let cubin =
            Compiler::first_of(majors).compile_own("formula.cu", &source, 90, iter::empty());
        assert!(cubin.unwrap().starts_with(b"\x7fELF"), "{dtype:?}");
    }
}

/// A script with every kind of step.
fn script<T: Scalar>() -> Arc<Script> {
    let device = Device::cpu();
    let a = SparseMatrix::<T>::identity(&device, 4);
    let (mut s, schedule) = (
        Builder::<T>::new(&device),
        wait(Schedule::new(&a.structure, false)).unwrap(),
    );
    let (x, basis, matrix) = (s.vector_of(4, 1.0), s.columns(4, 2), s.matrix(&a));
    let triangle = s.triangle(matrix, &schedule);
    let (k, top) = s.begin_columns();
    let image = s.times(&a, x);
    s.assign(
        basis.at(k),
        image / 2.0
            - Expr::Blocks {
                blocks: x.operand,
                order: 1,
                x,
            },
    );
    let (dot, size) = (s.dot(x, basis.at(k)), s.norm(x));
    s.assign_if(
        k,
        x,
        x * dot.conj().abs().hypot(size).max(dot.real().finite()),
    );
    s.log(k, size);
    for part in [
        GramSchmidt::Whole,
        GramSchmidt::Project,
        GramSchmidt::Subtract,
    ] {
        s.sweep(Sweep::Orthogonalize {
            part,
            basis: basis.operand,
            count: k,
            w: x,
            column: basis,
            size,
            norm: dot,
        });
    }
    s.sweep(Sweep::Eliminate {
        triangle,
        is_definite: true,
        inverses: x,
    });
    s.sweep(Sweep::Substitute {
        triangle,
        inverses: None,
        x,
    });
    s.end_columns((k, top), 2);
    s.finish(2, 1).script
}

/// A script with no register.
fn plain_script() -> Arc<Script> {
    let mut s = Builder::<f32>::new(&Device::cpu());
    s.vector_of(4, 1.0);
    s.finish(0, 1).script
}

#[test]
#[ignore = "needs NVRTC on the library search path"]
fn the_kernels_of_scripts_compile() {
    let (new, old) = (Major::Cuda13, Major::Cuda12);
    let cases = [
        (script::<f64>(), Dtype::F64, Span::Grid, [old, new], 90),
        (plain_script(), Dtype::F32, Span::Block, [new, old], 75),
        (
            script::<Complex<f32>>(),
            Dtype::C32,
            Span::Grid,
            [new, old],
            75,
        ),
        (
            script::<Complex<f64>>(),
            Dtype::C64,
            Span::Cluster,
            [new, old],
            90,
        ),
    ];
    cases
        .into_par_iter()
        .for_each(|(script, dtype, span, majors, architecture)| {
            let source = ScriptKernel::new(&script, dtype).source(span);
            let cubin = Compiler::first_of(majors).compile_own(
                "script.cu",
                &source,
                architecture,
                iter::empty(),
            );
            assert!(cubin.unwrap().starts_with(b"\x7fELF"), "{dtype:?}");
        });
}

/// The types, the compilers and the cards take turns.
#[test]
#[ignore = "needs NVRTC on the library search path"]
fn generated_kernels_compile() {
    let (backend, controls) = Controlled::wrap(open_cpu());
    let device = Device::start(backend, None);
    for seed in 0..10 {
        match seed % 5 {
            0 => compile::<f32>(&device, seed),
            1 => compile::<Complex<f32>>(&device, seed),
            2 => compile::<Complex<f64>>(&device, seed),
            _ => compile::<f64>(&device, seed),
        }
    }
    let peak = Fit::compile(&device, 2, Arg::<f32>::matrix(9, 1), |x, y| {
        y.cwise_map(|y| x.element(0, 0) * (x.element(1, 0) * &y).exp() - y)
    });
    wait(peak).unwrap();
    let turn = Program::compile(&device, Arg::<Complex<f64>>::matrix(3, 2), |a| {
        a.cwise_map(|z| z.abs().lt(1.0).select(z.tan(), z.powf(&z)))
    });
    wait(turn).unwrap();
    let power = Program::compile(&device, Arg::<f64>::matrix(12, 12), |a| {
        (0..500).fold(a.clone(), |x, _| (x * &a).into_inner())
    });
    wait(power).unwrap();
    let programs = controls.take_compiled();
    assert_eq!(programs.len(), 13);
    let (new, old) = (Major::Cuda13, Major::Cuda12);
    (programs.par_iter().enumerate()).for_each(|(turn, (code, captured))| {
        let (majors, architecture) =
            [([new, old], 90), ([old, new], 90), ([new, old], 75)][turn % 3];
        let target = Target {
            architecture,
            shared_limit: if architecture == 90 { 227 } else { 64 } << 10,
        };
        let source = generate(code, captured, target).unwrap().source;
        // The last has 500 steps, which take several lines each unless they share functions.
        assert!(turn < 12 || source.lines().count() < 1000);
        let cubin = Compiler::first_of(majors).compile_own(
            "program.cu",
            &source,
            architecture,
            iter::empty(),
        );
        assert!(cubin.unwrap().starts_with(b"\x7fELF"), "seed {turn}");
    });
}
