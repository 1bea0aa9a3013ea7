//! The logic of the `bundle_adjust` example, compiled into this binary.

#[allow(dead_code, reason = "its `main` is not called")]
#[path = "../../examples/bundle_adjust/main.rs"]
pub mod example;

#[path = "../../benches/common/linearized.rs"]
pub mod linearized;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{env, fs, process};

use futures::executor::block_on;
use linflow::{Batch, Device};
use serde_json::Value;

use self::example::adjust::{Stop, upload};
use self::example::bal::{self, Bundle, scene};
use self::example::cameras::Solver;
use self::example::options::Options;
use self::example::report::Report;
use self::example::residuals::{Estimate, compile};
use self::example::schur::Normal;
use self::example::structure::Structure;
use self::linearized::Linearized;
use crate::common::devices;

/// A file that is removed when it is dropped.
struct Temporary(PathBuf);

impl Temporary {
    fn new(contents: impl AsRef<[u8]>) -> Self {
        static FILES: AtomicUsize = AtomicUsize::new(0);
        let name = format!(
            "linflow-{}-{}.bal",
            process::id(),
            FILES.fetch_add(1, Relaxed)
        );
        let path = env::temp_dir().join(name);
        fs::write(&path, contents).unwrap();
        Self(path)
    }

    fn name(&self) -> &str {
        self.0.to_str().unwrap()
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        fs::remove_file(&self.0).unwrap();
    }
}

/// The report, and the lines that were printed before it.
fn run(device: &Device, args: &[&str]) -> Result<(Report, Vec<String>), String> {
    let options =
        Options::parse(args.iter().map(OsString::from)).map_err(|error| error.to_string())?;
    let mut lines = Vec::new();
    let mut log = |line| {
        lines.push(line);
        Ok(())
    };
    let report = block_on(example::solve(device, &options.unwrap(), &mut log));
    Ok((report.map_err(|error| error.to_string())?, lines))
}

fn download(batch: &Batch<f64>) -> Vec<f64> {
    block_on(batch.to_host()).unwrap().as_slice().to_vec()
}

fn norm(values: impl Iterator<Item = f64>) -> f64 {
    values.map(|x| x * x).sum::<f64>().sqrt()
}

#[test]
fn a_step_solves_the_damped_normal_equations() {
    const DAMPING: f64 = 0.01;
    // With a camera that does not turn, a repeated observation, and a camera and a point in none.
    let mut bundle = scene::make(6, 40, 3);
    bundle.cameras[3][..3].fill(0.0);
    bundle.observations.push(bundle.observations[5]);
    bundle.cameras.push(bundle.cameras[0]);
    bundle.points.push([1.0; 3]);
    let host = Linearized::new(&bundle);
    let before = [bundle.cameras.as_flattened(), bundle.points.as_flattened()].concat();
    for device in devices() {
        for (solver, tolerance) in [(Solver::Cholesky, 1e-11), (Solver::Cg, 1e-3)] {
            let structure =
                Structure::new(&block_on(compile(device)).unwrap(), &bundle, solver).unwrap();
            let (cameras, points) = (
                upload(device, &bundle.cameras),
                upload(device, &bundle.points),
            );
            let at = Estimate::new(&structure, cameras, points);
            assert!((block_on(at.cost()).unwrap() / host.cost() - 1.0).abs() < 1e-12);
            let trial =
                block_on(Normal::new(&structure, &at).step(&structure, &at, DAMPING)).unwrap();
            let after = [&trial.estimate.cameras, &trial.estimate.points]
                .map(download)
                .concat();
            let step = Vec::from_iter(after.iter().zip(&before).map(|(x, y)| x - y));

            let mut model = host.residuals.clone();
            (host.jacobian.iter()).for_each(|&(i, j, value)| model[i] += value * step[j]);
            let mut error = Vec::from_iter(step.iter().map(|x| DAMPING * 1e-6 * x));
            let mut gradient = vec![0.0; host.unknowns];
            for &(i, j, value) in &host.jacobian {
                error[j] += value * model[i] + DAMPING * value * value * step[j];
                gradient[j] += value * host.residuals[i];
            }
            let error = norm(error.into_iter()) / norm(gradient.into_iter());
            assert!(error < tolerance, "{device}, {solver:?}: {error:e}");
            let predicted = host.cost() - norm(model.into_iter()).powi(2) / 2.0;
            assert!((block_on(trial.predicted).unwrap() / predicted - 1.0).abs() < 1e-10);
        }
    }
}

#[test]
fn both_solvers_bring_a_scene_down_to_its_noise() {
    let (bundle, ply) = (scene::make(8, 100, 0), Temporary::new(""));
    for device in devices() {
        let costs = [("auto", "Cholesky"), ("cg", "CG")].map(|(solver, name)| {
            let args = [
                "--cameras=8",
                "--points=100",
                "--solver",
                solver,
                "--ply",
                ply.name(),
            ];
            let (report, lines) = run(device, &args).unwrap();
            assert_eq!(report.failure(), None);
            assert!(lines[1].ends_with(name), "{lines:?}");
            let json: Value = serde_json::from_str(&report.json()).unwrap();
            let number = |key: &str| json[key].as_f64().unwrap();
            assert_eq!(json.as_object().unwrap().len(), 5, "{json}");
            assert_eq!(json["device"], device.to_string());
            assert!(number("seconds") > 0.0);
            let steps = lines.iter().filter(|line| line.starts_with("step"));
            assert_eq!(json["iterations"], steps.count() - 1);
            assert!(
                report
                    .text()
                    .contains(&format!("{:.2}", number("final_cost")))
            );

            let solved = Bundle {
                cameras: report.outcome.cameras,
                points: report.outcome.points,
                ..bundle.clone()
            };
            for (key, bundle) in [("initial_cost", &bundle), ("final_cost", &solved)] {
                assert!(
                    (number(key) / Linearized::new(bundle).cost() - 1.0).abs() < 1e-10,
                    "{json}"
                );
            }
            let text = fs::read_to_string(&ply.0).unwrap();
            let (header, vertices) = text.split_once("end_header\n").unwrap();
            assert!(header.starts_with("ply\n") && header.contains("element vertex 108\n"));
            let words = Vec::from_iter(
                vertices
                    .split_whitespace()
                    .map(|word| word.parse::<f64>().unwrap()),
            );
            assert_eq!(words.len(), 6 * 108);
            assert_eq!(words[6 * 107..][..3], solved.points[99]);
            // The cameras stand on a ring of radius 8.
            assert!((norm(words[..3].iter().copied()) - 8.0).abs() < 0.5);
            number("final_cost")
        });
        // 800 errors of variance 1/12, less the 365 that the unknowns absorb.
        assert!((15.0..21.0).contains(&costs[0]), "{costs:?}");
        assert!((costs[1] / costs[0] - 1.0).abs() < 1e-4, "{costs:?}");
    }
}

#[test]
fn many_cameras_get_conjugate_gradients() {
    for device in devices() {
        let args = [
            "--cameras=201",
            "--points=300",
            "--max-steps=1",
            "--repeat=2",
        ];
        let (report, lines) = run(device, &args).unwrap();
        assert!(lines[1].ends_with("CG"), "{lines:?}");
        assert!(report.outcome.final_cost < report.outcome.initial_cost / 10.0);
        assert!(report.failure().unwrap().contains("--max-steps"));
        assert!(report.text().contains("the median of 2"));
    }
}

/// One camera at the origin, and one point that it sees.
fn one_point(pixel: &str, point: &str) -> String {
    format!("1 1 1\n0 0 {pixel}\n0 0 0 0 0 0 1 0 0\n{point}\n")
}

#[test]
fn a_step_that_fails_is_rejected() {
    // The normal equations of the first overflow, and so does the cost after a step of the second.
    let near = Temporary::new(one_point("1 1", "0 0 -1e-200"));
    let far = Temporary::new(one_point("1e100 0", "1 0 -1"));
    for device in devices() {
        for solver in ["--solver=cholesky", "--solver=cg"] {
            let (report, _) = run(device, &[near.name(), solver]).unwrap();
            assert!(matches!(report.outcome.stop, Stop::Stuck(_)), "{report:?}");
            assert!(report.failure().unwrap().contains("not positive definite"));
            assert_eq!(
                (report.outcome.final_cost, &*report.outcome.points),
                (1.0, &[[0.0, 0.0, -1e-200]][..])
            );

            let (report, lines) = run(device, &[far.name(), solver, "--max-steps=2"]).unwrap();
            assert!(
                lines
                    .last()
                    .unwrap()
                    .ends_with("rejected: the cost is not finite"),
                "{lines:?}"
            );
            assert_eq!(report.outcome.final_cost, report.outcome.initial_cost);
        }
    }
}

#[test]
fn the_smallest_problems_converge_however_they_are_compressed() {
    let text = one_point("0.5 0.25", "1 0 -1");
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    let mut bzip2 = bzip2::write::BzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(text.as_bytes()).unwrap();
    bzip2.write_all(text.as_bytes()).unwrap();
    let files = [
        (gzip.finish().unwrap(), 0.15625),
        (bzip2.finish().unwrap(), 0.15625),
        (one_point("1 0", "1 0 -1").into(), 0.0),
        ("0 0 0".into(), 0.0),
        ("0 1 0\n1 2 3".into(), 0.0),
    ];
    for (contents, initial_cost) in files {
        let file = Temporary::new(contents);
        for (device, solver) in devices()
            .iter()
            .flat_map(|device| [(device, "cholesky"), (device, "cg")])
        {
            let (report, lines) = run(device, &[file.name(), "--solver", solver]).unwrap();
            assert_eq!(report.failure(), None, "{lines:?}");
            assert_eq!(report.outcome.initial_cost, initial_cost);
            assert!(report.outcome.final_cost < 1e-25, "{lines:?}");
        }
    }
}

#[test]
fn bad_input_is_refused() {
    let malformed = Temporary::new(one_point("1 1,5", "0 0 1"));
    let flat = Temporary::new(one_point("1 1", "1 1 0"));
    let cut = Temporary::new("BZh91AY&SY");
    let crowded = Temporary::new(format!(
        "1 1 24000\n{}{}",
        "0 0 1 1\n".repeat(24_000),
        "1 ".repeat(12)
    ));
    let cases: [(&[&str], _); 12] = [
        (&[malformed.name()], ".bal: line 2: "),
        (&[flat.name()], "camera 0 cannot project point 0"),
        (&[cut.name()], ".bal: "),
        (&[crowded.name()], "too large"),
        (&["no-such-file.txt"], "no-such-file.txt: "),
        (&["--points=1", "--ply", "no-such-folder/a.ply"], "a.ply: "),
        (
            &["--cameras=5001", "--points=1", "--solver=cholesky"],
            "use cg",
        ),
        (&["a.txt", "--points=5"], "no file"),
        (&["a.txt", "b.txt"], "b.txt"),
        (&["--solver=lu"], "cholesky or cg"),
        (&["--repeat=0"], "whole number from 1"),
        (&["--ply"], "--ply"),
    ];
    for (args, cause) in cases {
        let error = run(&devices()[0], args).expect_err(cause);
        assert!(error.contains(cause), "{error}");
    }
    assert!(Options::parse(["--help".into()]).unwrap().is_none());
}

#[test]
fn no_file_is_lost_to_the_output() {
    let (flat, good) = (one_point("1 1", "1 1 0"), one_point("1 0", "1 0 -1"));
    let [refused, input, ply] = [&flat, &good, "earlier"].map(Temporary::new);
    let text = |file: &Temporary| fs::read_to_string(&file.0).unwrap();
    for device in devices() {
        let error = run(device, &[refused.name(), "--ply", ply.name()]).unwrap_err();
        assert!(error.contains(".bal: the initial cost"), "{error}");
        assert_eq!(text(&ply), "earlier");
    }
    let error = run(&devices()[0], &[input.name(), "--ply", input.name()]).unwrap_err();
    assert!(error.contains("is an input"), "{error}");
    assert_eq!(text(&input), good);
    run(&devices()[0], &[input.name(), "--ply", ply.name()]).unwrap();
    assert!(text(&ply).starts_with("ply\n"));
}

fn assert_reaches(name: &str, solvers: &[&str], initial_cost: f64, goal: f64) {
    let folder = env::var_os("LINFLOW_DATA").expect("LINFLOW_DATA names the data folder");
    let path = Path::new(&folder).join("bal").join(name);
    for device in devices() {
        for solver in solvers {
            let (report, _) = run(device, &[path.to_str().unwrap(), "--solver", solver]).unwrap();
            let case = format!("{device}, {solver}: {}", report.text());
            assert_eq!(report.failure(), None, "{case}");
            assert!(
                (report.outcome.initial_cost - initial_cost).abs() < 0.005,
                "{case}"
            );
            assert!(report.outcome.final_cost <= goal, "{case}");
        }
    }
}

#[test]
#[ignore = "needs LINFLOW_DATA"]
fn ladybug_reaches_its_known_cost() {
    assert_reaches("problem-49-7776-pre.txt", &["auto"], 850_912.46, 13_346.0);
}

#[test]
#[ignore = "needs LINFLOW_DATA"]
fn dubrovnik_reaches_its_known_cost() {
    assert_reaches(
        "problem-16-22106-pre.txt.gz",
        &["auto", "cg"],
        4_185_659.52,
        18_035.0,
    );
}
