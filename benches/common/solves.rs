//! The ways to solve many systems with linflow, through its public API.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use linflow::{Arg, Device, DeviceMatrix, HostMatrix, Llt, Lu, Program, Side, Stream};

use super::systems::{Number, System, check_downloads};
use super::{Result, timed};

/// How a program asks for its solves. Every style ends with all solutions on the host.
#[derive(Clone, Copy)]
pub enum Style {
    /// One after another, each uploading its inputs.
    SequentialFromHost,
    /// One after another.
    Sequential,
    /// A [`Stream`] each; when all have finished, one download after another.
    Streams,
    /// A [`Stream`] each, with the download queued behind the solve.
    StreamsOverlapped,
    /// `join_all` of chained calls.
    Join,
    /// `join_all` of futures that await every step.
    JoinStepwise,
    /// As [`Join`](Self::Join), by LU where all the others use Cholesky.
    JoinLu,
    /// A tokio task for each system, which solves it [`TASK_ROUNDS`] times in turn.
    Tasks,
    /// As [`Join`](Self::Join), where each solve is one call of a program on the system in the host's memory.
    Calls,
    /// As [`Tasks`](Self::Tasks), with such calls.
    CallTasks,
}

/// The solves that each task of [`Style::Tasks`] makes in one sample.
pub const TASK_ROUNDS: u32 = 32;

type Calls<T> = (
    Program<[DeviceMatrix<T>; 2], DeviceMatrix<T>>,
    Vec<Arc<[Vec<T>; 2]>>,
);
type Solution<T> = linflow::Result<HostMatrix<T>>;

/// Systems that are already on a device.
pub struct Solves<T: Number> {
    device: Device,
    host: Vec<System<T>>,
    inputs: Vec<(DeviceMatrix<T>, DeviceMatrix<T>)>,
    streams: OnceCell<Vec<Stream>>,
    /// The program, and the systems in a form that tasks can share. They are made during the warm-up.
    calls: OnceCell<Calls<T>>,
}

impl<T: Number> Solves<T> {
    /// Uploads `host` and waits for it to arrive.
    pub async fn upload(device: &Device, host: Vec<System<T>>) -> Result<Self> {
        let mut inputs = Vec::with_capacity(host.len());
        for System { n, a, b, .. } in &host {
            let a = DeviceMatrix::from_slice(device, *n, *n, a);
            let b = DeviceMatrix::from_slice(device, *n, 1, b);
            inputs.push((a.await?, b.await?));
        }
        Ok(Self {
            device: device.clone(),
            host,
            inputs,
            streams: OnceCell::new(),
            calls: OnceCell::new(),
        })
    }

    pub fn systems(&self) -> &[System<T>] {
        &self.host
    }

    /// Times the solves, then checks their results.
    pub async fn sample(&self, style: Style) -> Result<Duration> {
        let (time, found) = timed(async || self.solve(style).await).await;
        check_downloads(&self.host, found?)?;
        Ok(time)
    }

    async fn solve(&self, style: Style) -> Result<Vec<Solution<T>>> {
        let inputs = self.inputs.iter();
        Ok(match style {
            Style::SequentialFromHost => {
                let solves = self.host.iter().map(|System { n, a, b, .. }| {
                    let a = DeviceMatrix::from_slice(&self.device, *n, *n, a);
                    let b = DeviceMatrix::from_slice(&self.device, *n, 1, b);
                    Llt::compute(a, Side::Lower).solve(b).to_host()
                });
                in_turn(solves).await
            }
            Style::Sequential => in_turn(inputs.map(|(a, b)| llt_solve(a, b))).await,
            Style::Streams => {
                let solves = inputs
                    .zip(self.streams())
                    .map(|((a, b), stream)| stream.run(|| Llt::compute(a, Side::Lower).solve(b)));
                let solves: Vec<_> = solves.collect();
                for stream in self.streams() {
                    stream.await?;
                }
                in_turn(solves.iter().map(|x| x.to_host())).await
            }
            Style::StreamsOverlapped => {
                let solves = inputs.zip(self.streams());
                join_all(solves.map(|((a, b), stream)| stream.run(|| llt_solve(a, b)))).await
            }
            Style::Join => join_all(inputs.map(|(a, b)| llt_solve(a, b))).await,
            Style::JoinStepwise => {
                let solves = inputs.map(async |(a, b)| {
                    let llt = Llt::compute(a, Side::Lower).await?;
                    let x = llt.solve(b).await?;
                    x.to_host().await
                });
                join_all(solves).await
            }
            Style::JoinLu => join_all(inputs.map(|(a, b)| Lu::compute(a).solve(b).to_host())).await,
            Style::Tasks => {
                let tasks = inputs.cloned().map(|(a, b)| {
                    tokio::spawn(async move {
                        for _ in 1..TASK_ROUNDS {
                            llt_solve(&a, &b).await?;
                        }
                        llt_solve(&a, &b).await
                    })
                });
                let finished = join_all(tasks).await;
                finished.into_iter().collect::<Result<_, _>>()?
            }
            Style::Calls => {
                let (solve, _) = self.calls().await?;
                join_all(
                    self.host
                        .iter()
                        .map(|System { a, b, .. }| solve.call_host([a, b])),
                )
                .await
            }
            Style::CallTasks => {
                let (solve, systems) = self.calls().await?;
                let tasks = systems.iter().map(|system| {
                    let (solve, system) = (solve.clone(), Arc::clone(system));
                    tokio::spawn(async move {
                        for _ in 1..TASK_ROUNDS {
                            solve.call_host(system.each_ref()).await?;
                        }
                        solve.call_host(system.each_ref()).await
                    })
                });
                let finished = join_all(tasks).await;
                finished.into_iter().collect::<Result<_, _>>()?
            }
        })
    }

    /// The systems are all of one order.
    async fn calls(&self) -> Result<&Calls<T>> {
        if self.calls.get().is_none() {
            let arguments = [self.host[0].n, 1].map(|cols| Arg::matrix(self.host[0].n, cols));
            let solve = Program::compile(&self.device, arguments, |[a, b]| {
                Llt::compute(a, Side::Lower).solve(b)
            });
            let systems =
                (self.host.iter()).map(|System { a, b, .. }| Arc::new([a.clone(), b.clone()]));
            _ = self.calls.set((solve.await?, systems.collect()));
        }
        Ok(self.calls.get().expect("they were just made"))
    }

    /// A stream for each system, made during the warm-up.
    fn streams(&self) -> &[Stream] {
        let make = || {
            self.host
                .iter()
                .map(|_| Stream::new(&self.device))
                .collect()
        };
        self.streams.get_or_init(make)
    }
}

fn llt_solve<T: Number>(a: &DeviceMatrix<T>, b: &DeviceMatrix<T>) -> linflow::HostTransfer<T> {
    Llt::compute(a, Side::Lower).solve(b).to_host()
}

/// Awaits each future before taking, and so starting, the next.
async fn in_turn<F: Future>(futures: impl ExactSizeIterator<Item = F>) -> Vec<F::Output> {
    let mut outputs = Vec::with_capacity(futures.len());
    for future in futures {
        outputs.push(future.await);
    }
    outputs
}
