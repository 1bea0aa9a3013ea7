//! The limits on device memory.

use std::pin::pin;
use std::time::Duration;

use linflow::{Device, DeviceMatrix, Llt, Side};

use crate::common::Result;
use crate::common::solves::{Solves, Style};
use crate::common::systems::{Method, System};
use crate::common::vendor::workspace_len;
use crate::gpu::Rig;
use crate::rows::Outcome;

const MIB: f64 = (1 << 20) as f64;

/// The most memory that a new device takes for one Cholesky solve in place, by the driver's count.
///
/// The limit is the inputs, the solution and cuSOLVER's workspace, plus 10% and 256 MiB. The CUDA
/// context exists beforehand and does not count; another process on the GPU does.
pub async fn large_solve(rig: &Rig, n: usize) -> Result<Outcome> {
    let elements = n * n + 2 * n + workspace_len::<f64>(&rig.gpu, Method::Llt, n)?;
    let limit = 1.1 * (elements * size_of::<f64>()) as f64 / MIB + 256.0;
    let mut system = System::<f64>::new(Method::Llt, n, 0);
    let ordinal = rig.device.cuda_ordinal().ok_or("the device is not a GPU")?;

    let free_before = rig.gpu.free_bytes()?;
    let device = Device::cuda(ordinal).await?;
    let a = DeviceMatrix::from_vec(&device, n, n, std::mem::take(&mut system.a));
    let b = DeviceMatrix::from_slice(&device, n, 1, &system.b);
    let mut solve = pin!(Llt::compute(a, Side::Lower).solve(&b).to_host());
    let mut least_free = free_before;
    let x = loop {
        let finished = tokio::time::timeout(Duration::from_millis(1), &mut solve).await;
        least_free = least_free.min(rig.gpu.free_bytes()?);
        if let Ok(x) = finished {
            break x?;
        }
    };
    system.check(x.as_slice())?;
    Ok(Outcome::Budget {
        used: (free_before - least_free) as f64 / MIB,
        limit,
        unit: "MiB",
    })
}

/// The driver allocations that a warm loop of uploads, solves and downloads makes.
pub async fn steady_loop(rig: &Rig) -> Result<Outcome> {
    const ROUNDS: usize = 20;
    let mut sets = Vec::new();
    for (n, count) in [(16, 64), (256, 16), (1024, 1)] {
        sets.push(Solves::upload(&rig.device, System::<f64>::many(Method::Llt, n, count)).await?);
    }
    let allocations_after_loop = async || -> Result<u64> {
        for _ in 0..ROUNDS {
            for solves in &sets {
                solves.sample(Style::SequentialFromHost).await?;
                solves.sample(Style::Join).await?;
            }
        }
        Ok(rig.device.stats().driver_allocations)
    };
    let warm = allocations_after_loop().await?;
    Ok(Outcome::Budget {
        used: (allocations_after_loop().await? - warm) as f64,
        limit: 0.0,
        unit: "driver allocations",
    })
}

/// The memory that a multigrid solve needs on a new device, with its set-up, its matrix and its vectors.
pub async fn multigrid(rig: &Rig, grid: (usize, u32)) -> Result<Outcome> {
    let device = Device::cuda(rig.device.cuda_ordinal().ok_or("the device is not a GPU")?).await?;
    Ok(Outcome::Budget {
        used: crate::sparse::least_memory(&device, grid).await?,
        limit: 500.0,
        unit: "% of its matrix",
    })
}
