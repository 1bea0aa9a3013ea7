//! Operations as plain data: what the runtime orders, and what the back ends run.

// Some of what a call carries matters only to a GPU.
#![cfg_attr(not(feature = "cuda"), allow(dead_code, unused_imports))]

mod call;
mod cg;
mod formula;
pub(crate) mod fourier;
mod header;
mod indexed;
pub(crate) mod noise;
mod opcode;
pub(crate) mod program;
mod qr;
pub(crate) mod report;
mod scaling;
pub(crate) mod script;
pub(crate) mod sparse;
mod view;
mod work;

pub(crate) use call::{Call, LISTED_ARGS, STATUS};
pub(crate) use cg::{
    CG_BLOCK, CG_COLUMNS, CG_HEADER, CG_WEIGHTS, CgReport, CgState, cg_state_bytes,
};
pub(crate) use formula::{
    FORMULA_HEADER, Formula, Instruction, MOST_INPUTS, MOST_INSTRUCTIONS, MOST_SLOTS, Place,
};
pub(crate) use fourier::{Transform, half, table_elements};
pub(crate) use header::{Source, shared};
pub use opcode::Precision;
pub(crate) use opcode::{
    Arithmetic, CgStart, Combine, Delivery, Elementary, Estimate, Fourier, Indexed, Map, NO_SIGN,
    OPCODE_HEADER, Opcode, Product, Reduction, Solve,
};
pub(crate) use qr::{Factoring, QR_HEADER, notes_len, rank_tolerance};
pub(crate) use report::{REPORT_HEADER, Report, failure};
pub(crate) use scaling::{SCALING_HEADER, Scaling};
pub(crate) use sparse::{Aggregation, Entries, Rule, Sparse, Symbolic};
pub(crate) use view::{Space, View};
