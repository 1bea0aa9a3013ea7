//! Functions of numbers, branches, derivatives and fits.

mod arrays;
mod branches;
mod derivatives;
mod fits;
mod functions;
mod nist;
