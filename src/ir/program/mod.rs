//! A user's function as plain data, and the passes that ready it for a back end.
//!
//! A trace gives a [`Function`], whose values are each written once. The passes run in this order:
//!
//! | File | Pass |
//! |---|---|
//! | `dead.rs` | Removes the steps that no result needs. A replay runs what is left |
//! | `simplify.rs` | Forwards copies, merges equal steps, and folds sums into products |
//! | `failures.rs` | Gives each value a status, so that failures follow dependencies inside one call |
//! | `storage.rs` | Lets values share memory, and makes the [`Code`] that a back end compiles |
//!
//! Each takes time in proportion to the steps. `linkage.rs` says how a call passes its operands.

mod code;
mod dead;
mod failures;
mod function;
mod lifetimes;
pub(crate) mod linkage;
mod simplify;
mod storage;

pub(crate) use code::{Code, Home, Instruction, Storage, Transfer};
pub(crate) use function::{
    ADDEND, Function, Id, Loop, Merge, Node, Operand, Origin, Role, Shape, Slice, Sources, State,
    Step,
};
pub(crate) use lifetimes::Lifetimes;
