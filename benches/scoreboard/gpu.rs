//! The CUDA back end against the vendor's libraries.

use std::time::Duration;

use linflow::{Device, DeviceMatrix};

use crate::common::fourier::{self, Kind, Place, Signal};
use crate::common::jobs::{self, Job};
use crate::common::measure::{Medians, Plan};
use crate::common::products::{self, Factors, Form, Target, Vectors};
use crate::common::solves::{Solves, Style, TASK_ROUNDS};
use crate::common::systems::{Method, System};
use crate::common::vendor::{self, Batched, Buffer, Gpu, Streams};
use crate::common::{Result, batches, timed};

/// One GPU, as linflow sees it and as the baselines do.
pub struct Rig {
    pub device: Device,
    pub gpu: Gpu,
}

impl Rig {
    pub fn new(device: &Device) -> Result<Self> {
        let gpu = Gpu::of(device)?;
        let device = device.clone();
        Ok(Self { device, gpu })
    }

    async fn solves(&self, method: Method, n: usize, count: usize) -> Result<Solves<f64>> {
        Solves::upload(&self.device, System::many(method, n, count)).await
    }
}

/// `count` solves against a stream for each.
pub async fn against_streams(rig: &Rig, style: Style, n: usize, count: usize) -> Result<Medians> {
    compare_with_streams(rig, Plan::DEFAULT, style, n, count).await
}

/// As [`against_streams`], with both sides left idle before each sample.
pub async fn after_idle(rig: &Rig, n: usize, count: usize) -> Result<Medians> {
    let plan = Plan {
        blocks: 5,
        block_samples: 5,
        pause: Duration::from_millis(20),
        ..Plan::DEFAULT
    };
    compare_with_streams(rig, plan, Style::Join, n, count).await
}

async fn compare_with_streams(
    rig: &Rig,
    plan: Plan,
    style: Style,
    n: usize,
    count: usize,
) -> Result<Medians> {
    let method = match style {
        Style::JoinLu => Method::Lu,
        _ => Method::Llt,
    };
    let solves = rig.solves(method, n, count).await?;
    let mut streams = Streams::new(&rig.gpu, solves.systems())?;
    let ours = async || solves.sample(style).await;
    plan.compare(ours, async || streams.sample()).await
}

/// `join_all` of Cholesky solves against the batched routines.
pub async fn against_batched(rig: &Rig, n: usize, count: usize) -> Result<Medians> {
    let solves = rig.solves(Method::Llt, n, count).await?;
    let mut batched = Batched::new(&rig.gpu, solves.systems())?;
    let ours = async || solves.sample(Style::Join).await;
    Plan::DEFAULT.compare(ours, async || batched.sample()).await
}

/// The time for each solve when `count` tasks loop over one each, against that on 64 streams.
pub async fn tasks(rig: &Rig, style: Style, n: usize, count: usize) -> Result<Medians> {
    const STREAMS: usize = 64;
    let solves = rig.solves(Method::Llt, n, count).await?;
    let mut streams = Streams::new(&rig.gpu, &solves.systems()[..STREAMS])?;
    let ours = async || solves.sample(style).await;
    let whole = Plan::DEFAULT
        .compare(ours, async || streams.sample())
        .await?;
    Ok(Medians {
        ours_us: whole.ours_us / (count as f64 * f64::from(TASK_ROUNDS)),
        baseline_us: whole.baseline_us / STREAMS as f64,
    })
}

/// An owned `Vec` against a pageable copy into memory that is already allocated.
///
/// Each sample fills a new `Vec` with new values before its clock starts. The baseline frees its
/// `Vec` after the clock stops. Each side's last upload is read back.
pub async fn upload(rig: &Rig, n: usize) -> Result<Medians> {
    let values = |sample: usize| (sample..sample + n * n).map(|i| i as f64);
    let (mut our_samples, mut baseline_samples) = (0, 0);
    let mut matrix = None;
    let buffer = Buffer::<f64>::new(&rig.gpu, n * n)?;

    let ours = async || {
        matrix = None;
        our_samples += 1;
        let data = values(our_samples).collect();
        let upload = async || DeviceMatrix::<f64>::from_vec(&rig.device, n, n, data).await;
        let (time, uploaded) = timed(upload).await;
        matrix = Some(uploaded?);
        Ok(time)
    };
    let baseline = async || {
        baseline_samples += 1;
        let data: Vec<f64> = values(baseline_samples).collect();
        let (time, written) = timed(async || buffer.write(0, &data)).await;
        written.map(|()| time)
    };
    let plan = Plan {
        first_uses: 0,
        blocks: 3,
        block_time: Duration::ZERO,
        ..Plan::DEFAULT
    };
    let medians = plan.compare(ours, baseline).await?;

    let check = |side, found: &[f64], sample| match found.iter().copied().eq(values(sample)) {
        true => Ok(()),
        false => Err(format!(
            "{side}: the device does not hold what was uploaded"
        )),
    };
    let matrix = matrix.ok_or("nothing was uploaded")?;
    check("ours", matrix.to_host().await?.as_slice(), our_samples)?;
    check("baseline", &buffer.to_vec()?, baseline_samples)?;
    Ok(medians)
}

/// One dot product, awaited for its value, against cuBLAS's blocking call.
pub async fn dot(rig: &Rig, n: usize) -> Result<Medians> {
    let vectors = Vectors::<f64>::new(n);
    let ours = products::dot(&rig.device, &vectors).await?;
    Plan::DEFAULT
        .compare(ours, vendor::dot(&rig.gpu, &vectors)?)
        .await
}

/// A product into a fresh matrix, against cuBLAS's into memory that is already allocated.
pub async fn gemm(rig: &Rig, n: usize) -> Result<Medians> {
    let factors = Factors::<f64>::new(n);
    let ours = products::gemm(&rig.device, &factors, Form::Plain, Target::Fresh).await?;
    let baseline = vendor::gemm(&rig.gpu, &factors, Form::Plain)?;
    Plan::DEFAULT.compare(ours, baseline).await
}

/// A job on one positive definite system, against the same calls of cuSOLVER.
pub async fn llt(rig: &Rig, n: usize, job: Job) -> Result<Medians> {
    let system = System::<f64>::new(Method::Llt, n, 0);
    let ours = jobs::job(&rig.device, &system, job).await?;
    Plan::DEFAULT
        .compare(ours, vendor::job(&rig.gpu, &system, job)?)
        .await
}

/// The solves of a `Batch` against the batched routines.
pub async fn batch(rig: &Rig, method: Method, n: usize, count: usize) -> Result<Medians> {
    let systems = System::<f64>::many(method, n, count);
    let ours = batches::solve(&rig.device, &systems).await?;
    let mut batched = Batched::new(&rig.gpu, &systems)?;
    Plan::DEFAULT.compare(ours, async || batched.sample()).await
}

/// A complex `f32` transform into a fresh matrix, against cuFFT's into memory that is already
/// allocated.
pub async fn fft(rig: &Rig, n: usize, place: Place) -> Result<Medians> {
    let signals = [Signal::<f32>::new(Kind::Forward, n, 1)];
    let ours = fourier::transforms(&rig.device, &signals, place);
    let baseline = vendor::fft(&rig.gpu, &signals[0], place, false)?;
    Plan::DEFAULT.compare(ours, baseline).await
}
