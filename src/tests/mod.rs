//! The tests that need private access. Those of the public API are in `tests/linflow`.

mod loom;
mod mock_backend;
mod random;
mod runtime;
