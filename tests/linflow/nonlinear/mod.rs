//! Functions of numbers, branches, derivatives and fits.

mod arrays;
mod batches;
mod bounds;
mod branches;
mod derivatives;
mod fits;
mod functions;
mod jobs;
mod nist;
