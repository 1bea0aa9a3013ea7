//! NIST's Statistical Reference Datasets for nonlinear regression.

use std::f64::consts::TAU;
use std::path::PathBuf;

use futures::future::try_join_all;
use linflow::{Arg, Device, DeviceScalar, Fit, FitOptions, Result};

use crate::common::*;

type Number = DeviceScalar<f64>;
/// The residual for the parameters and a row of the data: y, x, and the last column.
type Model = fn(&[Number], &Number, [Number; 2]) -> Number;

fn polynomial(coefficients: &[Number], x: &Number) -> Number {
    coefficients
        .iter()
        .rev()
        .cloned()
        .reduce(|sum, b| sum * x + b)
        .unwrap()
}

fn model(name: &str) -> Model {
    match name {
        "Bennett5" => |b, y, [x, _]| &b[0] * (&b[1] + x).powf(-b[2].recip()) - y,
        "BoxBOD" | "Misra1a" => |b, y, [x, _]| &b[0] * (1.0 - (-&b[1] * x).exp()) - y,
        "Chwirut2" => |b, y, [x, _]| (-&b[0] * &x).exp() / (&b[1] + &b[2] * x) - y,
        "ENSO" => |b, y, [x, _]| {
            let wave = |angle: Number, k: usize| &b[k] * angle.cos() + &b[k + 1] * angle.sin();
            &b[0]
                + wave(&x * (TAU / 12.0), 1)
                + wave(&x * TAU / &b[3], 4)
                + wave(&x * TAU / &b[6], 7)
                - y
        },
        "Eckerle4" => {
            |b, y, [x, _]| &b[0] / &b[1] * (((x - &b[2]) / &b[1]).powi(2) * -0.5).exp() - y
        }
        "Gauss1" | "Gauss2" => |b, y, [x, _]| {
            let peak = |k: usize| &b[k] * (-((&x - &b[k + 1]) / &b[k + 2]).powi(2)).exp();
            &b[0] * (-&b[1] * &x).exp() + peak(2) + peak(5) - y
        },
        "Hahn1" | "Thurber" => {
            |b, y, [x, _]| polynomial(&b[..4], &x) / (polynomial(&b[4..], &x) * x + 1.0) - y
        }
        "Lanczos1" | "Lanczos3" => |b, y, [x, _]| {
            b.chunks(2)
                .fold(-y, |sum, b| sum + &b[0] * (-&b[1] * &x).exp())
        },
        "MGH09" => |b, y, [x, _]| &b[0] * &x * (&x + &b[1]) / (&x * (&x + &b[2]) + &b[3]) - y,
        "MGH10" => |b, y, [x, _]| &b[0] * (&b[1] / (x + &b[2])).exp() - y,
        "Misra1c" => |b, y, [x, _]| &b[0] * (1.0 - (&b[1] * x * 2.0 + 1.0).powf(-0.5)) - y,
        "Misra1d" => |b, y, [x, _]| &b[0] * &b[1] * &x / (&b[1] * x + 1.0) - y,
        "Nelson" => |b, y, [x, z]| &b[0] - &b[1] * x * (-&b[2] * z).exp() - y.ln(),
        "Rat42" => |b, y, [x, _]| &b[0] / ((&b[1] - &b[2] * x).exp() + 1.0) - y,
        _ => panic!("there is no model for {name}"),
    }
}

/// The correct digits of the worst parameter from the far start and from the near one, and of the worst deviation.
async fn digits(device: &Device, path: PathBuf) -> Result<(String, [f64; 3])> {
    let (name, text) = (
        path.file_stem().unwrap().to_str().unwrap(),
        std::fs::read_to_string(&path).unwrap(),
    );
    let numbers = |line: &str| {
        Vec::from_iter(
            line.split_whitespace()
                .filter_map(|word| word.parse::<f64>().ok()),
        )
    };
    let is_parameter = |line: &&str| line.trim_start().starts_with('b') && line.contains('=');
    let parameters = Vec::from_iter(
        text.lines()
            .skip(40)
            .take(20)
            .filter(is_parameter)
            .map(numbers),
    );
    let rows = Vec::from_iter(
        text.lines()
            .skip(60)
            .map(numbers)
            .filter(|row| !row.is_empty()),
    );
    let data = [0, 1, rows[0].len() - 1].map(|j| Vec::from_iter(rows.iter().map(|row| row[j])));

    let (n, options) = (parameters.len(), FitOptions::new().with_covariance());
    let fit = Fit::compile_with(
        device,
        n,
        [Arg::<f64>::matrix(rows.len(), 1); 3],
        options,
        |b, [y, x, z]| {
            let b = Vec::from_iter((0..n).map(|i| b.element(i, 0)));
            y.cwise_zip([x, z], |y, rest| model(name)(&b, &y, rest))
        },
    )
    .await?;
    let worst = |column: usize, found: &dyn Fn(usize) -> f64| {
        let digits = (0..n).map(|i| -(found(i) / parameters[i][column] - 1.0).abs().log10());
        digits.map(|digits| digits.max(0.0)).fold(11.0, f64::min)
    };
    let mut digits = [0.0; 3];
    for start in 0..2 {
        let outcome = fit
            .call_host(
                &Vec::from_iter(parameters.iter().map(|row| row[start])),
                data.each_ref(),
            )
            .await;
        if let Ok(best) = &outcome {
            digits[start] = worst(2, &|i| best.x[(i, 0)]);
            digits[2] = worst(3, &|i| best.covariance.as_ref().unwrap()[(i, i)].sqrt());
        }
        println!(
            "{name} {start}: {:.1} {:?}",
            digits[start],
            outcome.map(|best| (best.iterations, best.stop))
        );
    }
    Ok((name.into(), digits))
}

#[tokio::test]
#[ignore = "needs the data folder that LINFLOW_DATA names"]
async fn the_default_fit_reaches_six_certified_digits() -> Result<()> {
    let folder = PathBuf::from(std::env::var("LINFLOW_DATA").unwrap()).join("strd-nonlinear");
    for device in devices() {
        let files = folder.read_dir().unwrap().map(|file| file.unwrap().path());
        let results = try_join_all(files.map(|path| digits(device, path))).await?;
        assert!(results.len() >= 18);
        for (name, [_, near, deviations]) in &results {
            // Lanczos1's residuals are rounding errors, and so is its variance.
            assert!(
                *near >= 6.0 && (*deviations >= 4.0 || name == "Lanczos1"),
                "{device}, {name}: {near}, {deviations}"
            );
        }
        let missed = Vec::from_iter(results.iter().filter(|(_, [far, ..])| *far < 6.0));
        assert!(missed.len() <= 1, "{device}: {missed:?}");
    }
    Ok(())
}
