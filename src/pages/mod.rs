//! The manual's pages as modules with no code. Rustdoc shows them, and runs their listings as tests.

/// Declares a module for each page. The numbers give the order, since rustdoc sorts modules by name.
macro_rules! pages {
    ($($(#[$condition:meta])* $module:ident $path:literal)*) => {
        /// The script that mends a page's links, given the path from that page to the manual's folder.
        macro_rules! links {
            ($manual:literal) => {
                concat!(
                    "\n<script>{ const manual = '", $manual, "', modules = [", $("'", stringify!($module), "',",)* "];\n",
                    include_str!("links.js"),
                    "}</script>",
                )
            };
        }

        #[doc = include_str!("../../docs/README.md")]
        #[doc = links!("")]
        pub mod manual {$(
            $(#[$condition])*
            #[doc = include_str!(concat!("../../", $path))]
            #[cfg_attr(not(doctest), doc = links!("../"))] // A test is then named after its page's own line.
            pub mod $module {}
        )*}
    };
}

pages! {
    p01_guide "docs/guide.md"
    p02_programs "docs/programs.md"
    p03_jax "docs/jax.md"
    p04_migrating "docs/migrating.md"
    p05_gpu "docs/gpu.md"
    p06_batches "docs/batches.md"
    p07_nonlinear "docs/nonlinear.md"
    p08_sparse "docs/sparse.md"
    p09_preconditioners "docs/preconditioners.md"
    p10_sparse_direct "docs/sparse-direct.md"
    p11_eigenproblems "docs/eigenproblems.md"
    p12_fft "docs/fft.md"
    p13_distributed "docs/distributed.md"
    #[cfg(any(not(doctest), feature = "nalgebra-0_35"))] // Its listing needs nalgebra.
    p14_crates "docs/crates.md"
    p15_cuda "docs/cuda.md"
    p16_profiling "docs/profiling.md"
    p17_dense "docs/dense.md"
    p18_devices "docs/devices.md"
    p19_failures "docs/failures.md"
    p20_memory "docs/memory.md"
    p21_matrix_market "docs/matrix-market.md"
    p22_performance "docs/performance.md"
    p23_changelog "CHANGELOG.md"
    p24_architecture "ARCHITECTURE.md"
    p25_examples "docs/examples.md"
    p26_batch_solve "docs/batch-solve.md"
    p27_solve "docs/solve.md"
    p28_kalman_tracks "docs/kalman-tracks.md"
    p29_bundle_adjust "docs/bundle-adjust.md"
}

/// Runs the README's listing as a test.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
