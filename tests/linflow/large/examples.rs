//! The logic of the `modes` and `heat` examples, compiled into this binary.

#[allow(dead_code, reason = "its `main` is not called")]
#[path = "../../../examples/heat.rs"]
mod heat;
#[allow(dead_code, reason = "its `main` is not called")]
#[path = "../../../examples/modes.rs"]
mod modes;

use std::ffi::OsString;
use std::{env, fs, process};

use linflow::{Device, matrix_market};
use serde_json::Value;

use crate::common::devices;

async fn find(
    device: &Device,
    args: impl IntoIterator<Item = OsString>,
) -> Result<(Value, Option<String>), String> {
    let options = modes::Options::parse(args.into_iter().chain(["--json".into()]))
        .map_err(|error| error.to_string())?;
    let report = modes::find(device, &options.unwrap())
        .await
        .map_err(|error| error.to_string())?;
    Ok((serde_json::from_str(&report.text).unwrap(), report.failure))
}

#[tokio::test]
async fn modes_prints_values_and_tells_bad_input_from_a_failure() -> Result<(), String> {
    let folder = env::temp_dir().join(format!("linflow-modes-{}", process::id()));
    fs::create_dir_all(&folder).unwrap();
    for (name, text) in [
        ("k", "array complex hermitian\n2 2\n2 0\n0 1\n2 0"),
        ("m", "array real symmetric\n2 2\n2\n0\n2"),
        ("indefinite", "array real symmetric\n2 2\n1\n3\n1"),
        ("skewed", "array real general\n2 2\n1\n3\n0\n1"),
        ("tall", "array real general\n2 1\n1\n1"),
    ] {
        fs::write(folder.join(name), format!("%%MatrixMarket matrix {text}\n")).unwrap();
    }
    let args = |line: &str| {
        let word = |word: &str| {
            if word.starts_with(char::is_alphabetic) {
                folder.join(word).into()
            } else {
                word.into()
            }
        };
        Vec::<OsString>::from_iter(line.split(' ').map(word))
    };
    for device in devices() {
        let (json, failure) = find(device, args("k --mass m --out x")).await?;
        let values = [0, 1].map(|k| json["values"][k].as_f64().unwrap());
        assert!(
            failure.is_none() && (values[0] - 0.5).abs() < 1e-14 && (values[1] - 1.5).abs() < 1e-14,
            "{json}"
        );
        let x =
            matrix_market::read::<linflow::Complex<f64>>(&fs::read(folder.join("x")).unwrap()[..])
                .unwrap();
        assert!(
            x.triplets()
                .iter()
                .all(|entry| (entry.2.norm() - 0.5).abs() < 1e-14)
                && x.shape() == (2, 2)
        );
        let (json, failure) = find(device, args("k --mass indefinite")).await?;
        assert!(json["converged"] == false && failure.unwrap().contains("not positive definite"));
        for (line, cause) in [
            ("skewed", "not self-adjoint"),
            ("tall", "must be 2×2"),
            ("k --mass tall", "must be 2×2"),
            ("k --count 3", "does not have 3"),
            ("k --count 0", "--count needs"),
            ("k --out k", "this is an input"),
        ] {
            let error = find(device, args(line)).await.unwrap_err();
            assert!(error.contains(cause), "{line}: {error}");
        }
    }
    fs::remove_dir_all(folder).unwrap();
    Ok(())
}

#[tokio::test]
async fn heat_follows_the_same_steps_in_one_dimension() -> linflow::Result<()> {
    let (cells, steps) = (10, 30);
    // Without the ball, all lines of nodes along x are alike. Each step is solved here by sweeps of Gauss and Seidel.
    let mut line = Vec::from_iter((0..=cells).map(|i| f64::from(i == 0)));
    for step in 0..steps {
        let (before, ratio) = (
            line.clone(),
            1e-4 * f64::from(1 << (step / 4)) * (cells * cells) as f64,
        );
        for i in (0..300).flat_map(|_| 1..=cells) {
            line[i] = (before[i]
                + ratio * (line[i - 1] + line[if i == cells { i - 1 } else { i + 1 }]))
                / (1.0 + 2.0 * ratio);
        }
    }
    for device in devices() {
        let outcome = heat::simulate(
            device,
            &heat::Options {
                cells,
                steps,
                ball: 1.0,
                out: Default::default(),
            },
        )
        .await?;
        let mut pairs = outcome.temperatures.iter().zip(line.iter().cycle());
        assert!(
            pairs.all(|(found, expected)| (found - expected).abs() < 1e-6)
                && outcome.iterations < 12 * steps,
            "{device}"
        );
        let mut file = Vec::new();
        heat::write_vtk(&mut file, cells, &outcome)?;
        assert_eq!(
            String::from_utf8(file).unwrap().lines().count(),
            10 + 11 * 11 * 11
        );
    }
    Ok(())
}
