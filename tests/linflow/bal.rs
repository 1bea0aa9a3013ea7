//! The bundle adjustment problems that the example and the benchmarks read and make.

use crate::bundle_adjust::example::bal::camera::{centre, project};
use crate::bundle_adjust::example::bal::{Bundle, Observation, reader, scene};
use crate::bundle_adjust::linearized::Linearized;
use crate::common::as_people_save;

const FILE: &str = "1 2 2\n0 0 1.5 -2\n0 1 3e0 4\n0 0 0\n0 0 -2\n10 0 0\n1 0 0\n0 1 0\n";

#[test]
fn a_file_gives_its_residuals() {
    let windows = format!("\u{feff}{} \r\n", FILE.replace('\n', " \t\r\n\n"));
    let fortran = FILE.replace("3e0", "0.3D+01").replace("1.5", "15d-1");
    let one_a_line = FILE.replace(' ', "\r");
    let typed = [FILE, FILE.trim_end(), &windows, &one_a_line, &fortran].map(Vec::from);
    for file in typed.iter().chain(&as_people_save(FILE)) {
        let linearized = Linearized::new(&reader::read(file.as_slice()).unwrap());
        assert_eq!(linearized.unknowns, 15);
        assert_eq!(linearized.residuals, [3.5, 2.0, -3.0, 1.0]);
        // The last row's slope along its point's y is f over the depth.
        let is_known =
            |&(i, j, value): &(_, _, f64)| (i, j) == (3, 13) && (value - 5.0).abs() < 1e-14;
        assert!(linearized.jacobian.iter().any(is_known));
    }
}

#[test]
fn a_malformed_file_gets_its_line_number() {
    for (text, line, cause) in [
        (String::new(), 1, "the file ends"),
        (FILE.replace("1 2 2", "1 -2 2"), 1, "`-2`"),
        (FILE.replace("0 0 1.5", "1 0 1.5"), 2, "camera's index"),
        (FILE.replace("0 1 3e0", "0 2 3e0"), 3, "point's index"),
        (FILE.replace("10", "NaN"), 6, "`NaN`"),
        (FILE.replace("1 2 2", "1 4000000000 2"), 8, "the file ends"),
        (format!("{FILE}\n7"), 10, "`7`"),
        (
            FILE.replace("1 2 2", "1 2 z"),
            2,
            "line 1 was taken for a title",
        ),
        (FILE.replace(' ', ","), 1, "`1,2,2`"),
    ] {
        let error = reader::read(text.as_bytes()).unwrap_err().to_string();
        let prefix = format!("line {line}: ");
        assert!(
            error.starts_with(&prefix) && error.contains(cause),
            "{error}"
        );
    }
}

#[test]
fn the_derivatives_match_central_differences() {
    const STEP: f64 = 1e-6;
    for [w0, w1, w2] in [[0.0; 3], [1e-7, 0.0, -1e-7], [0.3, -2.0, 0.7]] {
        let both = [
            w0, w1, w2, 0.2, -0.1, -6.0, 400.0, -0.2, 0.05, 1.0, -2.0, 0.5,
        ];
        let moved = |k: usize, step: f64| {
            let mut both = both;
            both[k] += step;
            project(both.first_chunk().unwrap(), both.last_chunk().unwrap())
        };
        let bundle = Bundle {
            cameras: vec![*both.first_chunk().unwrap()],
            points: vec![*both.last_chunk().unwrap()],
            observations: vec![Observation {
                camera: 0,
                point: 0,
                pixel: [0.0; 2],
            }],
        };
        for (i, k, exact) in Linearized::new(&bundle).jacobian {
            let slope = (moved(k, STEP)[i] - moved(k, -STEP)[i]) / (2.0 * STEP);
            assert!((slope - exact).abs() < 1e-5, "{i}, {k}: {slope}, {exact}");
        }
    }
}

#[test]
fn a_camera_sees_each_line_through_its_centre_as_one_pixel() {
    let camera = [0.3, -2.0, 0.7, 0.2, -0.1, -6.0, 400.0, -0.2, 0.05];
    let (from, direction) = (centre(&camera), [1.0, -0.2, -0.5]);
    let seen = |far: f64| project(&camera, &[0, 1, 2].map(|i| from[i] + far * direction[i]));
    for (near, far) in seen(1.0).iter().zip(seen(7.0)) {
        assert!((near / far - 1.0).abs() < 1e-12);
    }
}

#[test]
fn a_scene_is_repeatable_and_some_pixels_out() {
    let bundle = scene::make(8, 100, 1);
    assert_eq!(bundle, scene::make(8, 100, 1));
    let mean_square = Linearized::new(&bundle).cost() / bundle.observations.len() as f64;
    assert!((1.0..100.0).contains(&mean_square), "{mean_square}");
}
