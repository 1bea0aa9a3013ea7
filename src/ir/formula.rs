//! Functions of single elements, and formulas that apply several of them in one pass.

use num_complex::Complex;
use smallvec::SmallVec;

use super::call::Call;
use super::header::shared;
use super::opcode::{Elementary, Opcode};
use crate::base::scalar::Dtype;

shared! {
    FORMULA_HEADER = "formula.h";

    /// The most instructions, inputs and intermediate values in a formula.
    pub(crate) const MOST_INSTRUCTIONS: usize = 96;
    pub(crate) const MOST_INPUTS: usize = 16;
    pub(crate) const MOST_SLOTS: usize = 32;

    /// Where an instruction finds an operand. That is a place in the list that this names.
    pub(crate) enum Place {
        Constant,
        Input,
        Slot,
    }

    /// One function of a formula, whose value goes to a slot. The last one's is the result.
    #[derive(Debug)]
    pub(crate) struct Instruction {
        /// An [`Elementary`].
        pub function: u32 as "unsigned",
        /// Whether only the operands' real parts count.
        pub is_real: u32 as "unsigned",
        pub slot: u32 as "unsigned",
        /// For each operand a [`Place`] in the low two bits, and above those the index.
        pub operands: [u32; 3] as "unsigned[3]",
    }
}

/// A straight line of instructions, all in one precision.
#[derive(Debug, Default)]
pub(crate) struct Formula {
    pub instructions: SmallVec<[(Elementary, Instruction); 1]>,
    /// An instruction with fewer than three operands has the first of these for the others.
    pub constants: SmallVec<[Complex<f64>; 2]>,
    /// The types of the call's operands after the first.
    pub inputs: SmallVec<[Dtype; 3]>,
    pub slots: u32,
}

impl Place {
    pub fn at(self, index: usize) -> u32 {
        (index as u32) << 2 | self as u32
    }

    pub fn of(operand: u32) -> (Self, usize) {
        let place = [Self::Constant, Self::Input, Self::Slot][operand as usize % 4];
        (place, operand as usize >> 2)
    }
}

impl Formula {
    /// Adds an instruction.
    pub fn push(&mut self, function: Elementary, is_real: bool, slot: u32, operands: [u32; 3]) {
        let instruction = Instruction {
            function: function as u32,
            is_real: is_real.into(),
            slot,
            operands,
        };
        self.instructions.push((function, instruction));
        self.slots = self.slots.max(slot + 1);
    }

    /// Passes `run` the formula of a call of [`Opcode::Apply`] or [`Opcode::Formula`].
    pub fn with<R>(call: &Call, run: impl FnOnce(&Self) -> R) -> R {
        let Opcode::Apply(function) = call.opcode else {
            return run(call.attached());
        };
        let mut formula = Self {
            constants: call.constants.into(),
            ..Self::default()
        };
        let operands = [1, 2, 3].map(|index| {
            let view = call.args[index];
            formula.inputs.push(match view.element {
                4 => Dtype::F32,
                8 if index == 1 && function == Elementary::Select => Dtype::F64,
                _ => call.dtype,
            });
            match view.is_present() {
                true => Place::Input.at(index - 1),
                false => Place::Constant.at(index % 2),
            }
        });
        formula.push(function, !call.dtype.is_complex(), 0, operands);
        run(&formula)
    }
}

impl Call {
    /// Whether the call selects one of two whole matrices, and so [reports](super::Report::ignored) the other.
    pub fn chooses(&self) -> bool {
        self.opcode == Opcode::Apply(Elementary::Select)
            && self.args[1].len() == 1
            && self.count == 1
    }
}
