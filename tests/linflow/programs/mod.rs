//! Programs: their calls, their loops, their misuse, and random ones on every executor.

mod calls;
mod loops;
mod misuse;
mod random;
mod recipe;
mod steps;
