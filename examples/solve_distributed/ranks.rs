//! Gives each rank a device, and joins them.

use std::error::Error;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::{env, io};

use linflow::{Communicator, Device, ErrorKind};
use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator as _, CommunicatorCollectives};

use super::common::Result;

/// Fails on all ranks unless they have the same arguments.
pub fn check_arguments(world: &SimpleCommunicator) -> Result<()> {
    let (mut hasher, mut all) = (DefaultHasher::new(), vec![0_u64; world.size() as usize]);
    Vec::from_iter(env::args_os().skip(1)).hash(&mut hasher);
    world.all_gather_into(&hasher.finish(), &mut all[..]);
    match all.iter().position(|&hash| hash != all[0]) {
        Some(rank) => Err(format!("rank {rank} has other arguments than rank 0").into()),
        None => Ok(()),
    }
}

/// Starts a communicator of GPUs if each rank finds one of its own, and otherwise one of CPUs.
pub async fn start(world: &SimpleCommunicator) -> Result<Communicator> {
    let choice = env::var_os("LINFLOW_DEVICE").unwrap_or_default();
    let place = world.split_shared(0).rank() as usize;
    let gpu = match choice.to_str() {
        Some("" | "cuda") => Device::cuda(place).await,
        // A launcher that gives each rank a setting of its own may name any device.
        _ => Device::auto().await,
    };
    let mut are_all_there = 0;
    world.all_reduce_into(
        &i32::from(gpu.is_ok()),
        &mut are_all_there,
        SystemOperation::min(),
    );
    if are_all_there == 1 {
        return Ok(Communicator::from_mpi(&gpu?, world).await?);
    }
    let ranks = Communicator::from_mpi(&Device::cpu(), world).await?;
    if !choice.is_empty() {
        ranks.agree(gpu).await?;
    }
    Ok(ranks)
}

/// Gives this rank's outcome, or fails on all ranks if any has failed.
pub async fn on_all<V>(ranks: &Communicator, outcome: Result<V>) -> Result<V> {
    let own = outcome
        .as_ref()
        .map(drop)
        .map_err(|error| io::Error::other(error.to_string()).into());
    ranks.agree(own).await?;
    outcome
}

pub fn is_lost(error: &(dyn Error + 'static)) -> bool {
    (error.downcast_ref::<linflow::Error>())
        .is_some_and(|error| error.kind() == ErrorKind::RankLost)
}
