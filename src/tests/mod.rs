//! The tests that need private access. Those of the public API are in `tests/linflow`.

#[cfg(feature = "cuda")]
mod generated;
mod loom;
mod mock_backend;
#[path = "../../benches/load/models.rs"]
mod models;
mod random;
#[cfg(feature = "cuda")]
#[path = "../../tests/linflow/programs/recipe.rs"]
mod recipe;
mod runtime;
