//! Runs the present test as several ranks, on loopback only.

use std::process::{Command, Output};
use std::{env, thread};

use futures::executor::block_on;
use linflow::{Communicator, CommunicatorId, Device, ErrorKind, Result};

/// Set in a rank: to `mpi`, or to its number, the size and the id.
const RANK: &str = "LINFLOW_TEST_RANK";
/// A rank prints this when its part of the test has passed.
const PASSED: &str = "this rank has passed";

/// Ranks that spin for each other need the cores.
#[cfg(feature = "mpi")]
static ONE_JOB: std::sync::Mutex<()> = std::sync::Mutex::new(());

pub type Test = for<'a> fn(&'a Communicator) -> futures::future::LocalBoxFuture<'a, Result<()>>;

/// Makes a test of each `async fn(&Communicator) -> Result<()>`. It needs the least number of ranks beside it, and so
/// many may fail to end it.
macro_rules! on_ranks {
    ($($name:ident: $least:literal $(lose $lost:literal)?),+ $(,)?) => {
        mod on_ranks {$(
            #[test]
            fn $name() -> linflow::Result<()> {
                $crate::launch::run(|ranks| Box::pin(super::$name(ranks)), $least, 0 $(+ $lost)?)
            }
        )+}
    };
}
pub(crate) use on_ranks;

fn this_test() -> [String; 4] {
    let name = thread::current().name().unwrap().to_owned();
    [
        name,
        "--exact".into(),
        "--nocapture".into(),
        "--include-ignored".into(),
    ]
}

#[cfg(feature = "mpi")]
pub fn mpirun(size: usize, set_up: impl FnOnce(&mut Command) -> &mut Command) -> Output {
    let _turn = ONE_JOB.lock();
    let mut command = Command::new("mpirun");
    command.args([
        "-n",
        &size.to_string(),
        "--oversubscribe",
        "--allow-run-as-root",
        "--timeout",
        "600",
    ]);
    command.args([
        "--mca",
        "pml",
        "ob1",
        "--mca",
        "btl",
        "self,vader",
        "--mca",
        "oob_tcp_if_include",
        "lo",
    ]);
    set_up(command.env("LINFLOW_DEVICE", "cpu"))
        .output()
        .expect("the feature `mpi` needs Open MPI's `mpirun`")
}

fn check(name: &str, outputs: &[Output], (size, lost): (usize, usize)) {
    let text = String::from_iter(
        outputs
            .iter()
            .flat_map(|output| [&output.stdout, &output.stderr])
            .map(|text| String::from_utf8_lossy(text)),
    );
    let ended_well = outputs
        .iter()
        .filter(|output| output.status.success())
        .count();
    let passed = text.matches(PASSED).count();
    match lost {
        0 => assert!(
            ended_well == outputs.len() && passed == size,
            "{size} {name} ranks: {text}"
        ),
        // The launcher may end the job before the others have noticed.
        _ if name == "MPI" => assert!(
            ended_well == 0 && !text.contains("panicked") && !text.contains("time limit"),
            "{size} MPI ranks: {text}"
        ),
        _ => assert!(passed == size - lost, "{size} {name} ranks: {text}"),
    }
}

fn on_one_gpu(size: usize, lost: usize) -> Result<()> {
    let id = block_on(CommunicatorId::new())?
        .to_bytes()
        .map(|byte| byte.to_string())
        .join(" ");
    let arguments = this_test();
    let run = |rank| {
        Command::new("timeout")
            .args(["--signal=KILL", "240"])
            .arg(env::current_exe().unwrap())
            .args(&arguments)
            .env(RANK, format!("{rank} {size} {id}"))
            .env("NCCL_HOSTID", format!("rank-{rank}"))
            .env("NCCL_IB_DISABLE", "1")
            .output()
            .unwrap()
    };
    let outputs = thread::scope(|scope| {
        let ranks = Vec::from_iter((0..size).map(|rank| scope.spawn(move || run(rank))));
        Vec::from_iter(ranks.into_iter().map(|rank| rank.join().unwrap()))
    });
    check("NCCL", &outputs, (size, lost));
    Ok(())
}

fn as_rank(setting: &str, test: Test) -> Result<()> {
    let finish = |ranks: Communicator| {
        block_on(test(&ranks))
            .inspect(|()| println!("{PASSED}"))
            .map(|()| ranks)
    };
    #[cfg(feature = "mpi")]
    if setting == "mpi" {
        let (mpi, _) = mpi::initialize_with_threading(mpi::Threading::Multiple).unwrap();
        return finish(block_on(Communicator::from_mpi(
            &Device::cpu(),
            &mpi.world(),
        ))?)
        .map(drop);
    }
    let numbers = Vec::from_iter(
        setting
            .split(' ')
            .map(|word| word.parse::<usize>().unwrap()),
    );
    let id = CommunicatorId::from_bytes(std::array::from_fn(|k| numbers[2 + k] as u8));
    let ranks = finish(block_on(async {
        let joined = Communicator::join(&Device::cuda(0).await?, id, numbers[0], numbers[1]).await;
        joined.inspect(|ranks| ranks.set_timeout(std::time::Duration::from_secs(90)))
    })?)?;
    block_on(ranks.close()).or_else(|error| {
        (error.kind() == ErrorKind::RankLost)
            .then_some(())
            .ok_or(error)
    })
}

pub fn run(test: Test, least: usize, lost: usize) -> Result<()> {
    if let Ok(setting) = env::var(RANK) {
        return as_rank(&setting, test);
    }
    if least == 1 {
        block_on(async { test(&Communicator::alone(&Device::cpu()).await?).await })?;
    }
    if !block_on(Device::auto())?.is_gpu() {
        #[cfg(feature = "mpi")]
        for size in least..=4 {
            let output = mpirun(size, |command| {
                command
                    .env(RANK, "mpi")
                    .arg(env::current_exe().unwrap())
                    .args(this_test())
            });
            check("MPI", &[output], (size, lost));
        }
        return Ok(());
    }
    if env::var("NCCL_SOCKET_IFNAME").as_deref() != Ok("lo") {
        eprintln!("set NCCL_SOCKET_IFNAME=lo to test NCCL ranks");
        return Ok(());
    }
    [1, 2, 4]
        .into_iter()
        .filter(|&size| size >= least)
        .try_for_each(|size| on_one_gpu(size, lost))
}
