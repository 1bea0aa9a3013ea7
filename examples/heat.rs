//! Heat flows into a cube from one hot face, around a ball that conducts it badly.
//!
//! `cargo run --release --example heat -- [OPTIONS]`; `--help` lists the options.
//!
//! The mesh has trilinear elements, whose matrices are added up on the device. Each time step is implicit, and is
//! solved by conjugate gradients with multigrid. The steps lengthen as the heat spreads, and each new length refreshes
//! the multigrid.

#[allow(clippy::duplicate_mod, reason = "the tests hold several examples")]
#[path = "common/mod.rs"]
mod common;

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use linflow::{
    Batch, Device, DeviceMatrix, Dirichlet, HostSparse, Iterative, Method, Preconditioner,
    SparseMatrix,
};

use self::common::Result;
use self::common::output::Output;

const HELP: &str = "\
Usage: heat [OPTIONS]

Solves for the heat that flows into a unit cube from its face x = 0, and writes the temperatures for ParaView.

  --cells N     The elements along each edge, up to 160 [default: 32]
  --steps N     The time steps, whose length begins at 1e-4 and doubles after every four [default: 32]
  --ball K      The conductivity of the ball in the middle, where the rest has 1 [default: 0.01]
  --out X.vtk   Where to write the last temperatures [default: heat.vtk]
  -h, --help    Print this help";

const FIRST_STEP: f64 = 1e-4;
const STEPS_OF_ONE_LENGTH: usize = 4;

pub(crate) struct Options {
    pub cells: usize,
    pub steps: usize,
    pub ball: f64,
    pub out: PathBuf,
}

impl Options {
    /// Parses the arguments after the program's name. Gives `None` if they ask for help.
    pub fn parse(args: impl IntoIterator<Item = OsString>) -> Result<Option<Self>> {
        use lexopt::Arg::{Long, Short};

        let mut options = Self {
            cells: 32,
            steps: 32,
            ball: 0.01,
            out: "heat.vtk".into(),
        };
        let parser = &mut lexopt::Parser::from_args(args);
        while let Some(arg) = parser.next()? {
            match arg {
                Long("cells") => options.cells = common::whole_number(parser, "--cells", 1..=160)?,
                Long("steps") => options.steps = common::whole_number(parser, "--steps", 1..=100)?,
                Long("ball") => {
                    let parse =
                        |text: &str| text.parse().ok().filter(|ball| (1e-6..=1e6).contains(ball));
                    options.ball =
                        common::value(parser, "--ball needs a number from 1e-6 to 1e6", parse)?;
                }
                Long("out") => options.out = parser.value()?.into(),
                Long("help") | Short('h') => return Ok(None),
                _ => return Err(arg.unexpected().into()),
            }
        }
        Ok(Some(options))
    }
}

pub(crate) struct Outcome {
    /// The temperature at each node, with x running fastest.
    pub temperatures: Vec<f64>,
    pub time: f64,
    pub iterations: usize,
}

/// Entry (i, j) of the stiffness matrix of a cube with edges of this length. The bits of an index are its corner's
/// coordinates.
fn stiffness(i: usize, j: usize, edge: f64) -> f64 {
    let differs = |axis: usize| (i ^ j) >> axis & 1 == 1;
    let factor = |along: usize, axis: usize| match (axis == along, differs(axis)) {
        (true, differs) => 1.0 - 2.0 * f64::from(differs),
        (false, differs) => (2.0 - f64::from(differs)) / 6.0,
    };
    edge * (0..3)
        .map(|along| (0..3).map(|axis| factor(along, axis)).product::<f64>())
        .sum::<f64>()
}

pub(crate) async fn simulate(
    device: &Device,
    Options {
        cells, steps, ball, ..
    }: &Options,
) -> linflow::Result<Outcome> {
    let (cells, side, edge) = (*cells, cells + 1, 1.0 / *cells as f64);
    let (n, elements, place) = (side.pow(3), cells.pow(3), |k: usize| {
        [k % cells, k / cells % cells, k / cells / cells]
    });
    let corners = |[x, y, z]: [usize; 3]| {
        (0..8).map(move |c| x + (c & 1) + side * (y + (c >> 1 & 1) + side * (z + (c >> 2))))
    };
    let nodes = Vec::from_iter((0..elements).map(place).flat_map(corners));
    let pattern = SparseMatrix::from_host(
        device,
        HostSparse::from_blocks(n, n, (8, 8), &nodes, &nodes)?,
    );

    let is_in_ball = |k| {
        place(k)
            .iter()
            .map(|&c| ((c as f64 + 0.5) * edge - 0.5).powi(2))
            .sum::<f64>()
            < 0.3 * 0.3
    };
    let conductivities = Batch::from_fn(device, elements, 1, 1, |k, _, _| {
        if is_in_ball(k) { *ball } else { 1.0 }
    });
    let element = DeviceMatrix::from_fn(device, 8, 8, |i, j| stiffness(i, j, edge));
    let k = pattern.with_blocks(Batch::repeat(element, elements).scaled_by(conductivities));
    // Each corner gets an eighth of its element's heat capacity.
    let m = pattern.with_blocks(Batch::repeat(
        DeviceMatrix::<f64>::identity(device, 8) * (edge.powi(3) / 8.0),
        elements,
    ));
    let hot_face = Dirichlet::new(device, n, &Vec::from_iter((0..n).step_by(side)))?;
    let hot = DeviceMatrix::filled(device, side * side, 1, 1.0);

    let (mut u, mut time, mut iterations) =
        (DeviceMatrix::zeros(device, n, 1).into_inner(), 0.0, 0);
    let mut last: Option<Iterative<f64>> = None;
    for first in (0..*steps).step_by(STEPS_OF_ONE_LENGTH) {
        let length = FIRST_STEP * 2_f64.powi((first / STEPS_OF_ONE_LENGTH) as i32);
        let a = (&m + length * &k).await?;
        let held = hot_face.matrix(&a).await?;
        let solver = match &last {
            Some(last) => last.refresh(held).await?,
            None => Iterative::compute(Method::Cg, held, Preconditioner::multigrid()).await?,
        };
        for _ in first..(first + STEPS_OF_ONE_LENGTH).min(*steps) {
            let solution = solver
                .solve_from(hot_face.rhs(&a, &m * &u, &hot), &u)
                .await?;
            (u, time, iterations) = (solution.x, time + length, iterations + solution.iterations);
        }
        last = Some(solver);
    }
    Ok(Outcome {
        temperatures: u.to_host().await?.into_vec(),
        time,
        iterations,
    })
}

/// Writes the temperatures in VTK's legacy format.
pub(crate) fn write_vtk(out: impl Write, cells: usize, outcome: &Outcome) -> io::Result<()> {
    let (mut out, side, edge) = (BufWriter::new(out), cells + 1, 1.0 / cells as f64);
    writeln!(
        out,
        "# vtk DataFile Version 3.0\nTemperature at time {}\nASCII\nDATASET STRUCTURED_POINTS",
        outcome.time
    )?;
    writeln!(
        out,
        "DIMENSIONS {side} {side} {side}\nORIGIN 0 0 0\nSPACING {edge} {edge} {edge}"
    )?;
    writeln!(
        out,
        "POINT_DATA {}\nSCALARS temperature double\nLOOKUP_TABLE default",
        side.pow(3)
    )?;
    outcome
        .temperatures
        .iter()
        .try_for_each(|value| writeln!(out, "{value:e}"))?;
    out.flush()
}

#[tokio::main]
async fn main() -> ExitCode {
    common::exit(run().await)
}

async fn run() -> Result<ExitCode> {
    let Some(options) = common::options(Options::parse, HELP)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let (out, device, start) = (
        Output::new(&options.out, [])?,
        Device::auto().await?,
        Instant::now(),
    );
    let outcome = simulate(&device, &options).await?;
    let seconds = start.elapsed().as_secs_f64();
    out.write(|file| Ok(write_vtk(file, options.cells, &outcome)?))?;
    common::print(&format!(
        "{} unknowns on {}: {} steps to time {:.4}, with {} iterations, in {seconds:.2} s\nwrote {}",
        outcome.temperatures.len(),
        common::describe(&device),
        options.steps,
        outcome.time,
        outcome.iterations,
        options.out.display(),
    ))?;
    Ok(ExitCode::SUCCESS)
}
