//! The logic of the `solve` and `cg_by_hand` examples, compiled into this binary.

#[allow(dead_code, reason = "its `main` is not called")]
#[path = "../../examples/cg_by_hand.rs"]
mod by_hand;
#[allow(dead_code, reason = "its `main` is not called")]
#[path = "../../examples/solve/main.rs"]
mod example;

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{env, fs, process};

use flate2::{Compression, write::GzEncoder};
use linflow::{Device, DeviceMatrix, SparseMatrix, matrix_market};
use serde_json::Value;

use self::example::common::output::Output;
use self::example::options::Options;
use crate::common::{C64, devices};

const DEFINITE: &str = "array real symmetric\n3 3\n4\n1\n0\n3\n1\n5";
const GENERAL: &str = "array real general\n2 2\n4\n1\n2\n5";
const SINGULAR: &str = "coordinate real general\n2 2 2\n1 1 1\n2 1 1";
const TALL: &str = "array real general\n2 1\n1\n1";
const ONE_THREE: &str = "array real general\n2 1\n1\n3";

#[derive(Debug)]
struct Run {
    json: Value,
    failures: Vec<String>,
    x: Vec<C64>,
}

/// Solves with files that hold these texts after their banners. The matrix's is compressed.
async fn run(device: &Device, a: &str, b: Option<&str>, flags: &str) -> Result<Run, String> {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    let name = format!(
        "linflow-solve-{}-{}",
        process::id(),
        RUNS.fetch_add(1, Relaxed)
    );
    let folder = env::temp_dir().join(name);
    fs::create_dir_all(&folder).unwrap();
    let [a_path, b_path, x_path] = ["a.mtx", "b.mtx", "x.mtx"].map(|name| folder.join(name));
    let mtx = |rest| format!("%%MatrixMarket matrix {rest}\n");

    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(mtx(a).as_bytes()).unwrap();
    fs::write(&a_path, encoder.finish().unwrap()).unwrap();
    let mut args = vec![a_path, "--out".into(), x_path.clone()];
    if let Some(b) = b {
        fs::write(&b_path, mtx(b)).unwrap();
        args.extend(["--rhs".into(), b_path]);
    }
    args.extend(flags.split_whitespace().map(Into::into));
    let report = match Options::parse(args.into_iter().map(Into::into)) {
        Ok(options) => example::solve(device, &options.unwrap()).await,
        Err(error) => Err(error),
    };
    let x = fs::read(x_path);
    fs::remove_dir_all(folder).unwrap();

    let report = report.map_err(|error| error.to_string())?;
    let json: Value = serde_json::from_str(&report.json()).unwrap();
    assert_eq!(json.as_object().unwrap().len(), 9, "{json}");
    assert_eq!(json["device"], device.to_string());
    assert!(
        json["relative_residual"].is_f64() && json["seconds"].is_f64(),
        "{json}"
    );
    assert_eq!(report.text().contains("yes"), json["converged"] == true);
    let x = matrix_market::read(&x.unwrap()[..]).unwrap();
    assert_eq!(x.shape(), (json["cols"].as_u64().unwrap() as usize, 1));
    let (x, failures) = (x.to_dense().unwrap().into_vec(), report.failures);
    Ok(Run { json, failures, x })
}

impl Run {
    fn assert_solved(&self, method: &str, x: impl Into<C64> + Copy) {
        assert_eq!(self.json["method"], method, "{self:?}");
        assert_eq!(self.json["converged"], true, "{self:?}");
        assert!(
            self.x.iter().all(|found| (found - x.into()).norm() < 1e-7),
            "{self:?}"
        );
    }

    fn assert_failed(&self, cause: &str) {
        assert_eq!(self.json["converged"], false, "{self:?}");
        assert!(
            self.failures.iter().any(|line| line.contains(cause)),
            "{self:?}"
        );
        assert!(self.x.iter().all(|x| x.is_finite()), "{self:?}");
    }
}

#[tokio::test]
async fn every_method_solves_with_every_preconditioner() -> Result<(), String> {
    for device in devices() {
        for method in [
            "cg", "minres", "bicgstab", "gmres", "lsqr", "llt", "ldlt", "lu", "qr", "svd",
        ] {
            for precond in ["none", "jacobi", "block-jacobi", "ilu", "ic", "amg"] {
                let flags = format!("--method {method} --precond {precond}");
                let run = run(device, DEFINITE, None, &flags).await?;
                run.assert_solved(method, 1.0);
                assert!(run.json["rows"] == 3 && run.failures.is_empty(), "{run:?}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn auto_turns_to_a_stronger_preconditioner_when_jacobi_is_slow() -> Result<(), String> {
    let n = 2000;
    for (above, method) in [(-1.0, "cg"), (-0.999, "bicgstab")] {
        let rows = (1..n).map(|i| format!("\n{i} {i} 2\n{} {i} -1\n{i} {} {above}", i + 1, i + 1));
        let a = format!(
            "coordinate real general\n{n} {n} {}{}\n{n} {n} 2",
            3 * n - 2,
            String::from_iter(rows)
        );
        for device in devices() {
            let json = run(device, &a, None, "").await?.json;
            assert!(
                json["method"] == method && json["converged"] == true,
                "{json}"
            );
            assert!(
                (301..330).contains(&json["iterations"].as_u64().unwrap()),
                "{json}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn auto_goes_by_shape_and_symmetry() -> Result<(), String> {
    for (a, method, failures) in [
        (DEFINITE, "cg", 0),
        ("array real general\n2 2\n4\n1\n1\n5", "cg", 0),
        ("array complex hermitian\n2 2\n4 0\n1 1\n5 0", "cg", 0),
        ("array complex symmetric\n2 2\n4 0\n1 1\n5 0", "bicgstab", 0),
        (GENERAL, "bicgstab", 0),
        ("array real symmetric\n2 2\n-4\n1\n-5", "bicgstab", 0),
        ("array real symmetric\n2 2\n4\n1\n0", "minres", 0),
        // Indefinite, which its diagonal does not show.
        ("array real symmetric\n2 2\n1\n5\n2", "ldlt", 1),
        // A rotation, on which BiCGSTAB breaks down at once.
        ("array real general\n2 2\n0\n1\n-1\n0", "lu", 1),
        (TALL, "lsqr", 0),
        ("coordinate real general\n0 0 0", "bicgstab", 0),
    ] {
        for device in devices() {
            let run = run(device, a, None, "").await?;
            run.assert_solved(method, 1.0);
            assert_eq!(run.failures.len(), failures, "{run:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_right_hand_side_may_be_sparse_or_complex() -> Result<(), String> {
    for (b, x) in [
        (
            "coordinate integer general\n2 1 2\n2 1 12\n1 1 12",
            C64::new(2.0, 0.0),
        ),
        ("array complex general\n2 1\n6 12\n6 12", C64::new(1.0, 2.0)),
        ("coordinate real general\n2 1 0", C64::ZERO),
    ] {
        for device in devices() {
            run(device, GENERAL, Some(b), "")
                .await?
                .assert_solved("bicgstab", x);
        }
    }
    Ok(())
}

#[tokio::test]
async fn least_squares_and_shortest_solutions_are_successes() -> Result<(), String> {
    for device in devices() {
        for method in ["lsqr", "qr", "svd"] {
            let flags = format!("--method {method}");
            let tall = run(device, TALL, Some(ONE_THREE), &flags).await?;
            tall.assert_solved(method, 2.0);
            let residual = tall.json["relative_residual"].as_f64().unwrap();
            assert!((residual - 0.2_f64.sqrt()).abs() < 1e-12, "{tall:?}");

            let wide = run(device, "array real general\n1 2\n1\n3", None, &flags).await?;
            assert!(
                (wide.x[0] - 0.4).norm() + (wide.x[1] - 1.2).norm() < 1e-12,
                "{wide:?}"
            );
        }
        for flags in ["--method lsqr", "--method svd"] {
            let run = run(device, SINGULAR, Some(ONE_THREE), flags).await?;
            assert!(
                run.json["converged"] == true && (run.x[0] - 2.0).norm() < 1e-12,
                "{run:?}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn only_a_given_tolerance_is_held_against_rounding() -> Result<(), String> {
    // A chain of 40 springs, one of which is 10⁸ times as stiff as the others.
    let spring = |i: usize| if i == 20 { 1.3e8 } else { 1.0 };
    let row = |i: usize| {
        let below = format!("{} {i} {}\n", i + 1, -spring(i));
        let diagonal = format!("{i} {i} {}\n", spring(i - 1) + spring(i));
        diagonal + if i < 39 { &below } else { "" }
    };
    let a = format!(
        "coordinate real symmetric\n39 39 77\n{}",
        String::from_iter((1..40).map(row))
    );
    let b = format!("array real general\n39 1\n{}", "0.7\n".repeat(39));
    for device in devices() {
        for method in ["auto", "cg", "gmres", "llt", "qr"] {
            let flags = format!("--method {method}");
            let free = run(device, &a, Some(&b), &flags).await?;
            let residual = free.json["relative_residual"].as_f64().unwrap();
            assert!(
                free.json["converged"] == true && free.failures.is_empty(),
                "{free:?}"
            );
            assert!((1e-8..1e-4).contains(&residual), "{free:?}");
            let strict = run(device, &a, Some(&b), &(flags + " --tol 1e-8")).await?;
            strict.assert_failed("tolerance");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_numerical_failure_has_a_cause_a_report_and_an_x() -> Result<(), String> {
    let (tiny, huge) = (
        "array real general\n1 1\n1e-300",
        "array real general\n1 1\n1e300",
    );
    for device in devices() {
        for (a, b, flags, cause) in [
            (
                "array real symmetric\n2 2\n1\n0\n-1",
                None,
                "--method cg",
                "not positive definite",
            ),
            (
                GENERAL,
                Some(ONE_THREE),
                "--method cg --max-iter 1",
                "not symmetric",
            ),
            (SINGULAR, Some(ONE_THREE), "", "lu: the matrix is singular"),
            (
                "array real symmetric\n2 2\n1\n5\n2",
                None,
                "--method llt",
                "not positive definite",
            ),
            (
                "array real symmetric\n2 2\n1\n5\n2",
                None,
                "--method llt",
                "use --method ldlt (rows and columns count from 0",
            ),
            (SINGULAR, None, "--method qr", "use --method svd"),
            (GENERAL, None, "--method ldlt", "which ldlt needs"),
            (tiny, Some(huge), "--method lu", "lu: "),
            (
                SINGULAR,
                Some(ONE_THREE),
                "--max-iter 100000",
                "least-squares",
            ),
            (GENERAL, None, "--max-iter 0", "iteration limit"),
            (
                "array real general\n2 2\n1\n2\n1\n2",
                None,
                "--method gmres --precond block-jacobi",
                "Jacobi block",
            ),
            (tiny, Some(huge), "--method qr", "overflows"),
            (tiny, Some(huge), "--method cg", "cg: "),
        ] {
            run(device, a, b, flags).await?.assert_failed(cause);
        }

        // One step from zero along b = (5, 5, 6), whose image is (25, 26, 35).
        let run = run(device, DEFINITE, None, "--max-iter 1 --precond none").await?;
        run.assert_failed("iteration limit");
        assert!(
            run.json["iterations"] == 1 && run.json["method"] == "cg",
            "{run:?}"
        );
        assert!((run.x[2] - 6.0 * 86.0 / 465.0).norm() < 1e-12, "{run:?}");
    }
    Ok(())
}

#[tokio::test]
async fn no_file_is_lost_to_the_output() -> std::io::Result<()> {
    let folder = env::temp_dir().join(format!("linflow-output-{}", process::id()));
    fs::create_dir_all(folder.join("inner"))?;
    let [a, b, x] = ["a.mtx", "b.mtx", "x.mtx"].map(|name| folder.join(name));
    let texts = [GENERAL, ONE_THREE, TALL].map(|rest| format!("%%MatrixMarket matrix {rest}\n"));
    for (path, text) in [&a, &b, &x].into_iter().zip(&texts) {
        fs::write(path, text)?;
    }
    let mut aliases = vec![a.clone(), folder.join("inner/../b.mtx")];
    #[cfg(unix)]
    {
        aliases.push(folder.join("link.mtx"));
        std::os::unix::fs::symlink(&a, &aliases[2])?;
    }
    let entries = fs::read_dir(&folder)?.count();
    for out in aliases {
        let args = [a.clone(), "--rhs".into(), b.clone(), "--out".into(), out];
        let options = Options::parse(args.map(Into::into)).unwrap().unwrap();
        let error = example::solve(&devices()[0], &options).await.err().unwrap();
        assert!(error.to_string().contains("is an input"), "{error}");
    }
    let cut_short = Output::new(&x, []).unwrap().write(|mut file| {
        file.write_all(b"half")?;
        Err("the disk is full".into())
    });
    let error = cut_short.unwrap_err().to_string();
    assert!(error.ends_with("x.mtx: the disk is full"), "{error}");
    assert_eq!(
        [a, b, x].map(|path| fs::read_to_string(path).unwrap()),
        texts
    );
    assert_eq!(fs::read_dir(&folder)?.count(), entries);
    fs::remove_dir_all(folder)
}

#[tokio::test]
async fn bad_flags_and_files_are_refused() {
    let empty = |size: &str| format!("coordinate real general\n{size} 0");
    for (a, b, flags, cause) in [
        (GENERAL, None, "--method ilu", "--method needs"),
        (GENERAL, None, "--precond sor", "--precond needs"),
        (GENERAL, None, "--tol nan", "--tol needs"),
        (GENERAL, None, "--tol -1", "--tol needs"),
        (GENERAL, None, "--max-iter 1.5", "--max-iter needs"),
        (GENERAL, None, "--fast", "--fast"),
        (GENERAL, None, "second.mtx", "second.mtx"),
        (
            GENERAL,
            None,
            "--rhs no-such-file.mtx",
            "no-such-file.mtx: ",
        ),
        (
            GENERAL,
            None,
            "--out no-such-folder/x.mtx",
            "no-such-folder/x.mtx: ",
        ),
        (GENERAL, Some(GENERAL), "", "must be 2×1"),
        (
            GENERAL,
            Some("array real general\n2 1\n1\ninf"),
            "",
            "b.mtx: the entry at (2, 1)",
        ),
        ("array real general\n1 1\nnan", None, "", "not finite"),
        (
            "coordinate real general\n1 1 2\n1 1 1e308\n1 1 1e308",
            None,
            "",
            "the sum of several",
        ),
        ("array real general\n1 1\n1,5", None, "", "line 3"),
        (
            "array real general\n1 2\n1e308\n1e308",
            None,
            "",
            "overflows",
        ),
        (TALL, None, "--method gmres", "square"),
        (TALL, None, "--method lu", "square"),
        (&empty("9999999999 9999999999"), None, "", "past the limits"),
        (&empty("5793 5793"), None, "--method svd", "past the limit"),
    ] {
        let error = run(&devices()[0], a, b, flags).await.expect_err(cause);
        assert!(error.contains(cause) && !error.contains('\n'), "{error}");
    }
    assert!(Options::parse([]).is_err());
    assert!(Options::parse(["--help".into()]).unwrap().is_none());
}

#[tokio::test]
#[ignore = "needs the data folder that LINFLOW_DATA names"]
async fn auto_solves_what_cg_and_bicgstab_cannot() {
    let data = env::var("LINFLOW_DATA").expect("LINFLOW_DATA is not set");
    for (name, method) in [("tuma1.mtx.gz", "minres"), ("west0479.mtx", "lu")] {
        let options = Options::parse([format!("{data}/mtx/{name}").into()])
            .unwrap()
            .unwrap();
        for device in devices() {
            let report = example::solve(device, &options).await.unwrap();
            assert!(report.converged() && report.residual <= 1e-8, "{report:?}");
            assert_eq!(report.solver.name(), method);
        }
    }
}

#[tokio::test]
async fn cg_by_hand_takes_an_iteration_for_each_distinct_eigenvalue() -> linflow::Result<()> {
    let triplets: Vec<_> = (0..60).map(|i| (i, i, (1 + i % 3) as f64)).collect();
    for device in devices() {
        let a = SparseMatrix::from_triplets(device, 60, 60, &triplets);
        let b = DeviceMatrix::filled(device, 60, 1, 6.0);
        let (x, iterations) = by_hand::cg(&a, &b, 1e-10).await?.unwrap();
        assert_eq!(iterations, 3);
        for (x, (_, _, d)) in x.to_host().await?.as_slice().iter().zip(&triplets) {
            assert!((x * d - 6.0).abs() < 1e-12, "{device}: {x}");
        }
    }
    Ok(())
}
