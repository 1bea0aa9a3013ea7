//! The table of rows and their goals.

use futures::future::LocalBoxFuture;
use futures::{FutureExt, TryFutureExt};
use linflow::{Device, Method as Krylov};

use crate::common::Result;
use crate::common::measure::Medians;
use crate::programs::{self, Calls, Threads};
#[cfg(feature = "cuda")]
use crate::{
    cg,
    common::fourier::Place,
    common::jobs::{Input, Job, Route},
    common::solves::Style,
    common::systems::Method,
    gpu, memory,
};
use crate::{cpu, nonlinear, sparse};

pub struct Row {
    pub id: &'static str,
    pub work: Work,
}

type Running<'a> = LocalBoxFuture<'a, Result<Outcome>>;

/// How to start a row. Nothing is set up until then.
pub enum Work {
    Cpu(fn() -> Running<'static>),
    #[cfg(feature = "cuda")]
    Gpu(fn(&gpu::Rig) -> Running<'_>),
    #[cfg(not(feature = "cuda"))]
    NotBuilt,
}

pub enum Outcome {
    /// It holds if the baseline's time over ours reaches `goal`.
    Speed {
        medians: Medians,
        goal: f64,
        note: Option<String>,
    },
    /// It holds if our time is at most `goal_us` on an H200, or more on a card with slower memory.
    Time { medians: Medians, goal_us: f64 },
    /// It holds if `used` is no more than `limit`.
    Budget {
        used: f64,
        limit: f64,
        unit: &'static str,
    },
    /// Its input is missing, and this is the remedy.
    Skipped(String),
}

fn speed<'a>(goal: f64, work: impl Future<Output = Result<Medians>> + 'a) -> Running<'a> {
    work.map_ok(move |medians| Outcome::Speed {
        medians,
        goal,
        note: None,
    })
    .boxed_local()
}

#[cfg(feature = "cuda")]
fn time<'a>(goal_us: f64, work: impl Future<Output = Result<Medians>> + 'a) -> Running<'a> {
    (work.map_ok(move |medians| Outcome::Time { medians, goal_us })).boxed_local()
}

/// Rows that need a GPU. Without the `cuda` feature only their ids remain.
macro_rules! gpu_rows {
    ($rig:ident; $($id:literal => $work:expr,)*) => {
        [$(Row {
            id: $id,
            #[cfg(feature = "cuda")]
            work: Work::Gpu(|$rig| $work),
            #[cfg(not(feature = "cuda"))]
            work: Work::NotBuilt,
        }),*]
    };
}

macro_rules! cpu_rows {
    ($($id:literal => $work:expr,)*) => {
        [$(Row { id: $id, work: Work::Cpu(|| $work) }),*]
    };
}

/// Every row, in the order in which they run.
pub fn all() -> Vec<Row> {
    let on_gpu = gpu_rows! { rig;
        // First, while no other row's memory can be on its way back to the driver.
        "memory/large-solve" => memory::large_solve(rig, 8192).boxed_local(),
        "memory/steady-loop" => memory::steady_loop(rig).boxed_local(),
        "join/16" => speed(30.0, gpu::against_streams(rig, Style::Join, 16, 64)),
        "join/32" => speed(28.0, gpu::against_streams(rig, Style::Join, 32, 64)),
        "join/64" => speed(22.0, gpu::against_streams(rig, Style::Join, 64, 64)),
        "join/128" => speed(16.0, gpu::against_streams(rig, Style::Join, 128, 64)),
        "join/256" => speed(9.0, gpu::against_streams(rig, Style::Join, 256, 64)),
        "join/512" => speed(3.2, gpu::against_streams(rig, Style::Join, 512, 64)),
        "join-vs-batched/128" => speed(2.2, gpu::against_batched(rig, 128, 64)),
        "join-vs-batched/256" => speed(2.1, gpu::against_batched(rig, 256, 64)),
        "join-vs-batched/512" => speed(3.0, gpu::against_batched(rig, 512, 64)),
        "after-idle/16" => speed(15.0, gpu::after_idle(rig, 16, 64)),
        "join/2048" => speed(0.97, gpu::against_streams(rig, Style::Join, 2048, 8)),
        "join-stepwise/16" => speed(18.0, gpu::against_streams(rig, Style::JoinStepwise, 16, 64)),
        "join-lu/32" => speed(26.0, gpu::against_streams(rig, Style::JoinLu, 32, 64)),
        "tasks/32" => speed(35.0, gpu::tasks(rig, Style::Tasks, 32, 256)),
        "upload/4096" => speed(3.3, gpu::upload(rig, 4096)),
        "dot/4096" => speed(1.2, gpu::dot(rig, 4096)),
        "gemm/64" => speed(0.95, gpu::gemm(rig, 64)),
        "gemm/4096" => speed(0.98, gpu::gemm(rig, 4096)),
        "llt/4096" => speed(0.98, gpu::llt(rig, 4096, Job::Compute(Input::Device))),
        "chain/64" => speed(2.5, gpu::llt(rig, 64, Job::chain(8, Route::Download))),
        "batch/16" => speed(2.4, gpu::batch(rig, Method::Llt, 16, 4096)),
        "batch/32" => speed(3.0, gpu::batch(rig, Method::Llt, 32, 4096)),
        "batch/64" => speed(3.5, gpu::batch(rig, Method::Llt, 64, 4096)),
        "batch/128" => speed(2.5, gpu::batch(rig, Method::Llt, 128, 4096)),
        "batch-lu/32" => speed(2.7, gpu::batch(rig, Method::Lu, 32, 4096)),
        "cg/2d-32" => cg::grid(rig, 60.0, (32, 2), None).boxed_local(),
        "cg/2d-128" => cg::grid(rig, 23.0, (128, 2), None).boxed_local(),
        "cg/2d-512" => cg::grid(rig, 15.0, (512, 2), None).boxed_local(),
        "cg/2d-2048" => cg::grid(rig, 1.9, (2048, 2), Some(500)).boxed_local(),
        "cg/3d-64" => cg::grid(rig, 10.0, (64, 3), None).boxed_local(),
        "cg/ladybug" => cg::ladybug(rig, 10.0).boxed_local(),
        "cg-by-hand/16384" => cg::by_hand(rig, 2.5, 16384).boxed_local(),
        "fft/1048576" => speed(0.9, gpu::fft(rig, 1 << 20, Place::Device)),
        "fft-host/1048576" => speed(2.0, gpu::fft(rig, 1 << 20, Place::Host)),
        "kalman/tasks" => speed(6.0, programs::kalman_tasks(rig.device.clone(), Calls::Host, Threads::One)),
        "kalman/device-tasks" => speed(1.5, programs::kalman_tasks(rig.device.clone(), Calls::Device, Threads::One)),
        "kalman/1" => time(25.0, programs::kalman_alone(&rig.device)),
        "kalman/4096" => time(30.0, programs::kalman_batch(rig.device.clone(), 4096)),
        "kalman/65536" => time(150.0, programs::kalman_batch(rig.device.clone(), 65536)),
        "riccati/tasks" => speed(10.0, programs::riccati_tasks(&rig.device)),
        "riccati/4096" => time(240.0, programs::riccati_batch(rig.device.clone(), 4096)),
        "riccati/65536" => time(3000.0, programs::riccati_batch(rig.device.clone(), 65536)),
        "call/16" => speed(40.0, gpu::against_streams(rig, Style::Calls, 16, 64)),
        "call-tasks/32" => speed(70.0, gpu::tasks(rig, Style::CallTasks, 32, 256)),
        "compile/riccati" => programs::compile_riccati(&rig.device, 1.5e6).boxed_local(),
        "map/16777216" => speed(0.8, nonlinear::map(rig, 1 << 24)),
        "ekf/65536" => speed(30.0, nonlinear::filters(&rig.device, 65536)),
        "ilqr/4096" => speed(20.0, nonlinear::plans(&rig.device, 4096)),
        "ba/ladybug" => nonlinear::ladybug(&rig.device, 13346.0, 20000.0).boxed_local(),
        "fit/gauss" => time(800.0, nonlinear::fits(rig.device.clone(), 1 << 20)),
        "amg/2d-2048" => time(60000.0, sparse::multigrid(&rig.device, (2048, 2), true)),
        "amg/3d-128" => time(40000.0, sparse::multigrid(&rig.device, (128, 3), true)),
        "amg/3d-256" => time(250000.0, sparse::multigrid(&rig.device, (256, 3), true)),
        "amg-solve/2d-512" => time(3000.0, sparse::multigrid(&rig.device, (512, 2), false)),
        "amg-solve/2d-2048" => time(20000.0, sparse::multigrid(&rig.device, (2048, 2), false)),
        "amg-solve/3d-256" => time(100000.0, sparse::multigrid(&rig.device, (256, 3), false)),
        "amg-refresh/3d-128" => speed(3.0, sparse::refresh(&rig.device, (128, 3))),
        "one-rank/2d-2048" => speed(0.85, sparse::one_rank(&rig.device, (2048, 2))),
        "memory/amg" => memory::multigrid(rig, (128, 3)).boxed_local(),
        "ilu/2d-512" => speed(2.0, sparse::ilu(rig, 512)),
        "gmres/2d-64" => time(15.0, sparse::iteration(rig.device.clone(), Krylov::Gmres { restart: 30 }, 64)),
        "bicgstab/2d-64" => time(10.0, sparse::iteration(rig.device.clone(), Krylov::BiCgStab, 64)),
        "lsqr/2d-64" => time(10.0, sparse::iteration(rig.device.clone(), Krylov::Lsqr, 64)),
        "modes/3d-64" => time(200000.0, sparse::modes(&rig.device, 64, 20)),
        "sparse-upload/3d-256" => time(600000.0, sparse::from_slices(&rig.device, (256, 3))),
    };
    let on_cpu = cpu_rows! {
        "cpu-join/32" => speed(0.9, cpu::join(32, 64)),
        "cpu-llt/1024" => speed(1.1, cpu::llt(1024)),
        "cpu-kalman/4096" => speed(2.0, programs::kalman_batch(Device::cpu(), 4096)),
        "cpu-riccati/4096" => speed(3.0, programs::riccati_batch(Device::cpu(), 4096)),
        "cpu-kalman/tasks" => speed(0.4, programs::kalman_tasks(Device::cpu(), Calls::Host, Threads::All)),
        "cpu-product/4" => speed(0.7, cpu::products(65536)),
        "cpu-add/160000" => speed(0.8, cpu::add(160_000)),
        "cpu-fit/gauss" => speed(1.0, nonlinear::fits(Device::cpu(), 1 << 16)),
        "cpu-bicgstab/2d-32" => speed(0.7, sparse::iteration(Device::cpu(), Krylov::BiCgStab, 32)),
    };
    on_gpu.into_iter().chain(on_cpu).collect()
}
