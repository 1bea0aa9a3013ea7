//! Chains of vector and scalar operations, which a GPU runs as one launch if they come together.

use std::time::{Duration, Instant};

use fastrand::Rng;
use futures::future::try_join_all;
use linflow::{
    BlockMut, Device, DeviceMatrix, DeviceScalar, HostTransfer, Result, Scalar, SparseMatrix,
};

use crate::common::*;

for_every_scalar!(
    a_chain_gives_the_bits_of_its_steps,
    a_reduction_gives_the_same_bits_in_any_company,
);

/// Both sides of one tile, one block, one round of a cluster, and the longest chain.
const LENGTHS: [usize; 10] = [1, 33, 512, 513, 1024, 1025, 5000, 16_385, 65_536, 65_537];

/// Where a vector lies.
#[derive(Clone, Copy, Debug)]
enum Place {
    Own(usize),
    /// In a column of the tall matrix, from this row on. Such vectors overlap.
    Column(usize, usize),
    Row(usize),
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Sum,
    Update,
    Shift,
    Normalize,
    Product,
    Cosine,
    Mean,
    Download,
    Sparse,
    SparseUpdate,
}

/// One or a few operations, which keep all values near one.
#[derive(Clone, Copy, Debug)]
struct Step {
    kind: Kind,
    target: Place,
    /// Each perhaps conjugated.
    inputs: [(Place, bool); 2],
}

const WEIGHT: f64 = 0.375;

/// Three diagonals, but for some rows that are empty, or long enough for a warp or for a block.
fn entries(len: usize) -> impl Iterator<Item = (usize, usize, C64)> {
    (0..len).flat_map(move |i| {
        let count = match i {
            5 => 0,
            6 => 32,
            7 | 600 => 33,
            8 => 512,
            9 => 513,
            _ => 3,
        };
        let value = move |k| C64::cis((i + 3 * k) as f64) / count as f64;
        (0..count.min(len)).map(move |k| (i, (i + len - 1 + k) % len, value(k)))
    })
}

impl Step {
    fn random(rng: &mut Rng) -> Self {
        use Kind::*;
        let mut place = || match rng.u8(..6) {
            0 | 1 => Place::Column(rng.usize(..3), rng.usize(..2)),
            2 => Place::Row(rng.usize(..2)),
            _ => Place::Own(rng.usize(..3)),
        };
        let (target, inputs) = (place(), [place(), place()]);
        let kinds = [
            Sum,
            Update,
            Shift,
            Normalize,
            Product,
            Cosine,
            Mean,
            Download,
            Sparse,
            SparseUpdate,
        ];
        Self {
            kind: rng.choice(kinds).unwrap(),
            target,
            inputs: inputs.map(|place| (place, rng.bool())),
        }
    }

    /// The new target or the new scalar, by plain loops.
    fn expected<T: Scalar>(&self, [old, x, y]: &[Vec<C64>; 3], a: C64) -> Vec<C64> {
        let each = |f: &dyn Fn(usize) -> C64| Vec::from_iter((0..x.len()).map(f));
        let squares = |x: &[C64]| x.iter().map(C64::norm_sqr).sum::<f64>();
        let most = y.iter().map(|y| y.norm()).fold(0.0, f64::max);
        let sum = |f| each(f).iter().sum::<C64>();
        match self.kind {
            Kind::Sum => each(&|i| WEIGHT * a * x[i] + y[i]),
            Kind::Update => each(&|i| old[i] - WEIGHT * a * x[i]),
            Kind::Shift => each(&|i| old[i] + a / 7.0),
            Kind::Normalize => each(&|i| y[i] / most),
            Kind::Product => each(&|i| x[i] * y[i] / most),
            Kind::Cosine => {
                vec![sum(&|i| x[i].conj() * y[i]) / (squares(x) * squares(y)).sqrt()]
            }
            Kind::Mean => vec![-sum(&|i| x[i].conj()) / (squares(x) * x.len() as f64).sqrt()],
            Kind::Download => old.clone(),
            Kind::Sparse | Kind::SparseUpdate => {
                let (mut sums, factor) = match self.kind {
                    Kind::Sparse => (each(&|_| C64::ZERO), C64::ONE),
                    _ => (old.clone(), WEIGHT * a),
                };
                for (i, j, value) in entries(x.len()) {
                    sums[i] += factor * wide(T::from_re_im(value.re, value.im)) * x[j];
                }
                sums
            }
        }
    }
}

struct State<T: Scalar> {
    len: usize,
    own: [DeviceMatrix<T>; 3],
    tall: DeviceMatrix<T>,
    flat: DeviceMatrix<T>,
    sparse: Option<SparseMatrix<T>>,
    scalars: Vec<DeviceScalar<T>>,
    downloads: Vec<HostTransfer<T>>,
}

impl<T: Scalar> State<T> {
    /// With `late`, the values come behind a long upload, so that the steps gather meanwhile.
    fn new(device: &Device, len: usize, late: bool) -> Self {
        let mut values = random::<T>(len + 2, 7, &mut Rng::with_seed(1)).into_vec();
        let cols = 7 + if late { (1 << 20) / len } else { 0 };
        values.resize((len + 2) * cols, T::ZERO);
        let all = DeviceMatrix::from_vec(device, len + 2, cols, values);
        Self {
            len,
            own: [0, 1, 2].map(|j| all.block(0, j, len, 1).copy().into_inner()),
            tall: all.block(0, 3, len + 2, 2).copy().into_inner(),
            flat: all.block(0, 5, len, 2).transpose().copy().into_inner(),
            scalars: vec![all.element(0, 0)],
            sparse: None,
            downloads: Vec::new(),
        }
    }

    fn read(&self, (place, conjugated): (Place, bool)) -> DeviceMatrix<T> {
        let x = match place {
            Place::Own(k) => self.own[k].clone(),
            Place::Column(top, j) => self.tall.block(top, j, self.len, 1).into(),
            Place::Row(i) => self.flat.row(i).transpose().into(),
        };
        if conjugated { x.conjugate().into() } else { x }
    }

    fn write(&mut self, place: Place) -> BlockMut<'_, T> {
        match place {
            Place::Own(k) => self.own[k].col_mut(0),
            Place::Column(top, j) => self.tall.block_mut(top, j, self.len, 1),
            Place::Row(i) => self.flat.row_mut(i),
        }
    }

    fn scalar(&self) -> DeviceScalar<T> {
        self.scalars.last().unwrap().clone()
    }

    fn run(&mut self, step: &Step) {
        let is_row = matches!(step.target, Place::Row(_));
        let inputs = step.inputs.map(|input| self.read(input));
        let [x, y] = inputs.map(|x| if is_row { x.transpose().into() } else { x });
        let (a, weight) = (self.scalar(), real::<T>(WEIGHT));
        let len = real::<T::Real>(self.len as f64);
        let sparse = self.sparse.clone().unwrap();
        let times = |x: DeviceMatrix<T>| {
            if is_row {
                x * sparse.transpose()
            } else {
                &sparse * x
            }
        };
        let mut target = self.write(step.target);
        match step.kind {
            Kind::Sum => target.assign(a * weight * x + y),
            Kind::Update => target -= a * weight * x,
            Kind::Shift => target.add_scalar(a / real::<T>(7.0)),
            Kind::Normalize => target.assign(&y / y.max_abs().cast::<T>()),
            Kind::Product => target.assign(x.cwise_mul(&y) / y.max_abs().cast::<T>()),
            Kind::Cosine => (self.scalars).push(x.dot(&y) / (x.norm() * y.norm()).cast::<T>()),
            Kind::Mean => {
                let bound = (x.squared_norm() * len).sqrt();
                self.scalars.push(-x.sum().conjugate() / bound.cast::<T>());
            }
            Kind::Sparse => target.assign(times(x)),
            Kind::SparseUpdate if is_row => target += a * weight * times(x),
            Kind::SparseUpdate => target += a * weight * &sparse * x,
            Kind::Download => self.downloads.push(x.to_host()),
        }
    }

    async fn elements(&self, input: (Place, bool)) -> Result<Vec<C64>> {
        let values = self.read(input).to_host().await?.into_vec();
        Ok(values.into_iter().map(wide).collect())
    }

    /// Runs a step by itself, and checks it.
    async fn check(&mut self, step: &Step, case: &str) -> Result<()> {
        let [target, x, y] = [(step.target, false), step.inputs[0], step.inputs[1]];
        let before = [
            self.elements(target).await?,
            self.elements(x).await?,
            self.elements(y).await?,
        ];
        let expected = step.expected::<T>(&before, wide(self.scalar().await?));
        self.run(step);
        let (found, terms) = match step.kind {
            Kind::Cosine | Kind::Mean => (vec![wide(self.scalar().await?)], self.len),
            _ => (self.elements(target).await?, 1),
        };
        let most = (before.iter().flatten()).fold(1.0, |most, x| x.l1_norm().max(most));
        let bound = most * (16.0 * epsilon::<T>() + terms as f64 * f64::EPSILON);
        assert_within(&found, &expected, bound, &format!("{case}, {step:?}"));
        Ok(())
    }

    /// Every value that the steps have given.
    async fn outcome(mut self) -> Result<Vec<T>> {
        let matrices = self.own.iter().chain([&self.tall, &self.flat]);
        self.downloads.extend(matrices.map(DeviceMatrix::to_host));
        let mut values = try_join_all(self.scalars).await?;
        for download in self.downloads {
            values.extend(download.await?.into_vec());
        }
        Ok(values)
    }
}

/// A device of its own whose kernels are loaded, so that a GPU is seen to fuse.
async fn fusing<T: Scalar>(device: &Device) -> Result<Device> {
    let Some(ordinal) = device.cuda_ordinal() else {
        return Ok(device.clone());
    };
    let (device, start) = (Device::cuda(ordinal).await?, Instant::now());
    loop {
        let launches = device.stats().launches;
        let mut x = State::<T>::new(&device, 2000, true).own[0].clone();
        for _ in 0..20 {
            x = (&x / x.dot(&x).sqrt()).into_inner();
        }
        x.to_host().await?;
        if device.stats().launches - launches < 20 {
            return Ok(device);
        }
        // The limit only ends a hang.
        assert!(start.elapsed() < Duration::from_secs(120), "nothing fuses");
    }
}

async fn a_chain_gives_the_bits_of_its_steps<T: Scalar>() -> Result<()> {
    for device in devices() {
        // The CPU has no thresholds among the longer ones.
        let lengths = if device.is_gpu() { 10 } else { 7 };
        compare_chains::<T>(device, &LENGTHS[..lengths]).await?;
    }
    Ok(())
}

/// One block and one cluster, which racecheck can finish.
#[tokio::test]
async fn two_short_chains_give_the_bits_of_their_steps() -> Result<()> {
    for device in devices() {
        compare_chains::<f64>(device, &[33, 1025]).await?;
    }
    Ok(())
}

async fn compare_chains<T: Scalar>(device: &Device, lengths: &[usize]) -> Result<()> {
    let (device, mut rng) = (&fusing::<T>(device).await?, Rng::with_seed(4));
    for &len in lengths {
        let case = format!("{device}, {len} elements");
        let steps = Vec::from_iter((0..30).map(|_| Step::random(&mut rng)));
        let triplets = entries(len).map(|(i, j, x)| (i, j, T::from_re_im(x.re, x.im)));
        let sparse =
            SparseMatrix::from_triplets(device, len, len, &Vec::from_iter(triplets)).await?;
        let state = |late| State {
            sparse: Some(sparse.clone()),
            ..State::new(device, len, late)
        };
        let mut alone = state(false);
        for step in &steps {
            alone.check(step, &case).await?;
        }
        let alone = alone.outcome().await?;
        let mut together = state(device.is_gpu());
        steps.iter().for_each(|step| together.run(step));
        assert!(together.outcome().await? == alone, "{case}");
    }
    Ok(())
}

async fn a_reduction_gives_the_same_bits_in_any_company<T: Scalar>() -> Result<()> {
    let reductions: [fn(&State<T>) -> _; 5] = [
        |state| state.own[0].dot(&state.own[1]),
        |state| state.own[0].sum(),
        |state| state.own[0].norm().cast(),
        |state| state.own[0].squared_norm().cast(),
        |state| state.own[0].max_abs().cast(),
    ];
    for device in devices() {
        let device = &fusing::<T>(device).await?;
        for len in LENGTHS {
            let state = State::new(device, len, false);
            // On a GPU, the longest need more partial sums than one launch has room for.
            let copies = if device.is_gpu() { 300 } else { 2 };
            for reduce in reductions {
                let alone = reduce(&state).await?;
                let late = State::new(device, len, device.is_gpu());
                let crowd = try_join_all((0..copies).map(|_| reduce(&late))).await?;
                assert!(crowd.iter().all(|&x| x == alone), "{device}, {len}");
            }
        }
    }
    Ok(())
}
