//! Writes the source of a kernel for one formula, which `formula_kernel.cuh` completes.

use std::fmt::Write;

use crate::backend::cuda::kernels::formula::{InputForm, RecordInput};
use crate::base::scalar::Dtype;
use crate::ir::{Formula, Place};

/// The source for an output of so many elements, which are real if it `is_narrow`. There is at least one input
/// and one constant.
pub(crate) fn formula_source(
    formula: &Formula,
    dtype: Dtype,
    inputs: &[RecordInput],
    len: u64,
    is_narrow: bool,
) -> String {
    let (mut loads, mut steps) = (String::new(), String::new());
    for (k, input) in inputs.iter().enumerate() {
        let value = match input.form {
            form if form == InputForm::Absent as u32 => "zero()".into(),
            form if form == InputForm::Flat as u32 => {
                format!("reinterpret_cast<const T*>(inputs[{k}].first)[element]")
            }
            form if form == InputForm::Single as u32 => {
                format!("input_element(inputs[{k}], 0u, 1, 1)")
            }
            _ => format!("input_element(inputs[{k}], element, m, n)"),
        };
        _ = writeln!(loads, "    values[{k}] = {value};");
    }
    let mut last = 0;
    for (_, step) in &formula.instructions {
        let [x, y, z] = step.operands.map(|operand| match Place::of(operand) {
            (Place::Constant, index) => format!("constants[{index}]"),
            (Place::Input, index) => format!("inputs[{index}]"),
            (Place::Slot, index) => format!("slots[{index}]"),
        });
        let (function, is_real) = (step.function, step.is_real);
        last = step.slot;
        _ = writeln!(
            steps,
            "    slots[{last}] = elementary({function}, {x}, {y}, {z}, {is_real});"
        );
    }
    format!(
        "#define IS_DOUBLE {is_double}
#define IS_COMPLEX {is_complex}
#include \"elementary.cuh\"
#include \"formula_input.cuh\"
using Index = {index};
using Output = {output};
constexpr int INPUTS = {input_count}, CONSTANTS = {constants};
INLINE void load(const RecordInput* inputs, Index element, unsigned m, unsigned n, T* values) {{
{loads}}}
INLINE T evaluate(const T* inputs, const T* constants) {{
    T slots[{slots}];
{steps}    return slots[{last}];
}}
#include \"formula_kernel.cuh\"
",
        is_double = u8::from(dtype.is_double()),
        is_complex = u8::from(dtype.is_complex()),
        index = if len < 1 << 31 {
            "unsigned"
        } else {
            "unsigned long long"
        },
        output = if is_narrow { "Real" } else { "T" },
        input_count = inputs.len(),
        constants = formula.constants.len(),
        slots = formula.slots,
    )
}
