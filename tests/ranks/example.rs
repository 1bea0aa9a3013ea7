//! The example `solve_distributed`, which `cargo test` builds beside the tests.

use std::path::PathBuf;
use std::{env, fs, process};

use linflow::matrix_market;
use serde_json::Value;

use crate::launch::mpirun;

/// Gives the exit status, the standard output and the standard error.
fn run(size: usize, arguments: &[&str]) -> (Option<i32>, String, String) {
    let example = env::current_exe()
        .unwrap()
        .parent()
        .unwrap()
        .with_file_name("examples")
        .join("solve_distributed");
    assert!(
        example.exists(),
        "build it with `cargo build --features mpi --example solve_distributed`"
    );
    let output = mpirun(size, |command| command.arg(example).args(arguments));
    let [out, err] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    (output.status.code(), out, err)
}

fn temporary(name: &str) -> PathBuf {
    env::temp_dir().join(format!("linflow-ranks-{}-{name}", process::id()))
}

#[test]
fn eight_ranks_need_few_more_iterations_than_one() {
    let [one, eight] = [1, 8].map(|size| {
        let (status, out, err) = run(size, &["--laplacian", "40", "--precond", "amg", "--json"]);
        assert_eq!(status, Some(0), "{err}");
        let report: Value = serde_json::from_str(&out).unwrap();
        assert_eq!(
            (&report["ranks"], &report["rows"], &report["method"]),
            (&size.into(), &64000.into(), &"cg".into())
        );
        report["iterations"].as_f64().unwrap()
    });
    assert!(eight <= 1.5 * one, "{eight} and {one}");
}

#[test]
fn it_reads_and_writes_files_and_reports_once() {
    let [a, b, x] = ["a.mtx", "b.mtx", "x.mtx"]
        .map(|name| temporary(name).into_os_string().into_string().unwrap());
    fs::write(
        &a,
        "%%MatrixMarket matrix coordinate real symmetric\n3 3 4\n1 1 4\n2 2 3\n3 3 5\n3 1 1\n",
    )
    .unwrap();
    fs::write(
        &b,
        "%%MatrixMarket matrix array real general\n3 1\n7\n6\n16\n",
    )
    .unwrap();
    let (status, out, err) = run(4, &[&a, "--rhs", &b, "--out", &x]);
    assert!(
        status == Some(0) && out.matches("converged:").count() == 1,
        "{out}{err}"
    );
    let found = matrix_market::read::<f64>(&fs::read(&x).unwrap()[..])
        .unwrap()
        .to_dense()
        .unwrap();
    assert!(
        found
            .as_slice()
            .iter()
            .zip([1.0, 2.0, 3.0])
            .all(|(x, expected)| (x - expected).abs() < 1e-7),
        "{found:?}"
    );

    let (status, out, _) = run(2, &[&a, "--rhs", &b, "--max-iter", "1", "--json"]);
    assert_eq!(
        (
            status,
            &serde_json::from_str::<Value>(&out).unwrap()["converged"]
        ),
        (Some(1), &false.into())
    );
    fs::write(
        &a,
        "%%MatrixMarket matrix coordinate real general\n3 3 2\n1 1 4\n3 3 nan\n",
    )
    .unwrap();
    for (arguments, cause) in [
        (&[&a[..]][..], "(3, 3)"),
        (&[&x, "--method", "lu"], "whole matrix"),
        (&["missing.mtx"], "missing.mtx"),
    ] {
        let (status, _, err) = run(3, arguments);
        assert!(
            status == Some(2) && err.matches(cause).count() == 1,
            "{err}"
        );
    }
    [a, b, x]
        .into_iter()
        .for_each(|path| fs::remove_file(path).unwrap());
}

#[test]
#[ignore = "needs LINFLOW_DATA"]
fn it_solves_public_matrices() {
    let data =
        PathBuf::from(env::var_os("LINFLOW_DATA").expect("LINFLOW_DATA names the data folder"))
            .join("mtx");
    for (name, flags) in [
        ("1138_bus.mtx", &["--precond", "amg"][..]),
        ("orsirr_1.mtx", &["--method", "gmres", "--precond", "ilu"]),
        ("bcsstk14.mtx.gz", &[]),
    ] {
        let (status, out, err) = run(
            3,
            &[&[data.join(name).to_str().unwrap(), "--json"], flags].concat(),
        );
        assert_eq!(status, Some(0), "{name}: {err}");
        assert!(
            serde_json::from_str::<Value>(&out).unwrap()["relative_residual"]
                .as_f64()
                .unwrap()
                <= 1e-8,
            "{out}"
        );
    }
}
