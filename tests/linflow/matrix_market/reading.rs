//! What well-formed files mean.

use std::io::{self, BufReader, Read};

use linflow::matrix_market::{Field, Format, Reader, Symmetry, read};
use linflow::{Complex, ErrorKind, Result};

use super::parse;
use crate::common::as_people_save;

#[test]
fn triplets_are_sorted_and_summed_and_keep_zeros() -> Result<()> {
    let a = parse::<f64>("coordinate real general\n2 3 5\n2 1 2\n1 3 3\n2 1 5\n2 2 0\n1 1 1\n")?;
    assert_eq!((a.shape(), a.header().entries), ((2, 3), 5));
    assert_eq!(a.to_dense()?.as_slice(), [1.0, 7.0, 0.0, 0.0, 3.0, 0.0]);
    let expected = [(0, 0, 1.0), (0, 2, 3.0), (1, 0, 7.0), (1, 1, 0.0)];
    assert_eq!(a.into_triplets(), expected);
    Ok(())
}

#[test]
fn every_form_expands_to_the_whole_matrix() -> Result<()> {
    let symmetric = [1, 2, 3, 2, 4, 5, 3, 5, 6];
    let skew = [0, 1, 2, -1, 0, 3, -2, -3, 0];
    #[rustfmt::skip]
    let cases: [(&str, &[i8]); 10] = [
        ("array integer general\n2 3\n1\n2\n3\n4\n5\n6", &[1, 2, 3, 4, 5, 6]),
        ("array real symmetric\n3 3\n1\n2\n3\n4\n5\n6", &symmetric),
        ("array double hermitian\n3 3\n1\n2\n3\n4\n5\n6", &symmetric),
        ("array real skew-symmetric\n3 3\n1\n2\n3", &skew),
        ("array real skew-symmetric\n1 1", &[0]),
        ("coordinate real skew-symmetric\n3 3 4\n2 1 1\n1 3 -2\n3 2 3\n2 2 0", &skew),
        ("coordinate unsigned-integer symmetric\n2 2 3\n1 2 1\n1 2 2.0\n2 2 1e1", &[0, 3, 3, 10]),
        ("coordinate pattern symmetric\n2 2 2\n2 1\n2 2", &[0, 1, 1, 1]),
        ("coordinate pattern general\n1 2 2\n1 2\n1 2", &[0, 2]),
        ("coordinate real general\n0 0 0", &[]),
    ];
    for (file, columns) in cases {
        let expected: Vec<f32> = columns.iter().map(|&x| x.into()).collect();
        assert_eq!(
            parse::<f32>(file)?.to_dense()?.as_slice(),
            expected,
            "{file}"
        );
    }
    Ok(())
}

#[test]
fn each_symmetry_mirrors_complex_values_its_own_way() -> Result<()> {
    let c = Complex::new;
    for (symmetry, mirrored) in [
        ("symmetric", c(1.0, 2.0)),
        ("skew-symmetric", c(-1.0, -2.0)),
        ("hermitian", c(1.0, -2.0)),
    ] {
        let a = parse::<Complex<f64>>(&format!("coordinate complex {symmetry}\n2 2 1\n2 1 1 2"))?;
        assert_eq!(a.triplets(), [(0, 1, mirrored), (1, 0, c(1.0, 2.0))]);
    }
    Ok(())
}

#[test]
fn the_header_comes_before_the_choice_of_type() -> Result<()> {
    let file = "\n%%MatrixMarket matrix array complex hermitian\n4 4\n";
    let reader = Reader::new(file.as_bytes())?;
    let h = reader.header();
    let form = (Format::Array, Field::Complex, Symmetry::Hermitian);
    assert_eq!((h.format, h.field, h.symmetry), form);
    assert_eq!((h.nrows, h.ncols, h.entries), (4, 4, 10));
    let error = reader.read::<f64>().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Parse { line: 2 });
    assert!(error.to_string().contains("Complex<f64>"), "{error}");
    Ok(())
}

#[test]
fn numbers_may_be_spelt_as_c_and_fortran_do() -> Result<()> {
    for (word, value) in [
        ("+.5", 0.5),
        ("12.", 12.0),
        ("-1.5E+02", -150.0),
        ("1.5D+02", 150.0),
        ("25d-2", 0.25),
        ("0.15-102", 0.15e-102),
        ("1e-999", 0.0),
        ("-Infinity", f64::NEG_INFINITY),
    ] {
        let a = parse::<f64>(&format!("array real general\n1 1\n{word}"))?;
        assert_eq!(a.triplets(), [(0, 0, value)], "{word}");
    }
    let a = parse::<f64>("array real general\n1 1\nnan")?;
    assert!(a.triplets()[0].2.is_nan());
    Ok(())
}

#[test]
fn single_precision_is_rounded_once() -> Result<()> {
    // Just above the midpoint of two `f32`s. Through `f64` it would land on it, and round down.
    let a = parse::<f32>("array real general\n1 1\n1.00000005960464477539062500001")?;
    assert_eq!(a.triplets(), [(0, 0, 1.0 + f32::EPSILON)]);
    Ok(())
}

#[test]
fn a_file_reads_alike_however_it_was_saved() -> Result<()> {
    // Long enough that the header's reader leaves some of it unread.
    let values = String::from_iter((0..5000).map(|k| format!("{k}.5\n")));
    let text = format!("%%MatrixMarket matrix array real general\n5000 1\n{values}");
    let clean = read::<f64>(text.as_bytes())?;
    assert_eq!(clean.triplets()[4999], (4999, 0, 4999.5));
    for file in as_people_save(&text) {
        assert_eq!(read::<f64>(&file[..])?, clean);
        let reader = Reader::new(BufReader::with_capacity(1, io::Cursor::new(file)))?;
        assert_eq!(reader.header(), clean.header());
        assert_eq!(
            std::thread::spawn(|| reader.read::<f64>())
                .join()
                .unwrap()?,
            clean
        );
    }
    Ok(())
}

#[test]
fn a_comment_may_have_any_length() -> Result<()> {
    let comment = "x".repeat(200_000);
    let a = parse::<f64>(&format!(
        "array real general\n%{comment}\n1 1\n2 %{comment}"
    ))?;
    assert_eq!(a.triplets(), [(0, 0, 2.0)]);
    Ok(())
}

#[test]
fn a_huge_shape_costs_nothing_until_it_is_made_dense() -> Result<()> {
    let n = usize::MAX;
    let a = parse::<f64>(&format!(
        "coordinate real skew-symmetric\n{n} {n} 1\n1 {n} 2"
    ))?;
    assert_eq!(a.triplets(), [(0, n - 1, 2.0), (n - 1, 0, -2.0)]);
    assert_eq!(a.to_dense().unwrap_err().kind(), ErrorKind::OutOfMemory);
    let a = parse::<f64>(&format!(
        "coordinate real skew-symmetric\n{n} {n} 1\n{n} {n} 0"
    ))?;
    assert_eq!(a.triplets(), [(n - 1, n - 1, 0.0)]);
    let empty = parse::<f64>(&format!("array real general\n0 {n}"))?;
    assert_eq!(empty.to_dense()?.shape(), (0, n));
    Ok(())
}

/// Fails once, and then ends.
struct FailsOnce(Option<io::ErrorKind>);

impl Read for FailsOnce {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), |kind| Err(kind.into()))
    }
}

#[test]
fn an_interruption_is_retried_and_other_io_errors_are_passed_on() -> Result<()> {
    let broken_by = |kind| {
        let start = "%%MatrixMarket matrix array real general\n1 1\n1".as_bytes();
        let input = start.chain(FailsOnce(Some(kind))).chain(&b"2\n"[..]);
        read::<f64>(BufReader::new(input))
    };
    let a = broken_by(io::ErrorKind::Interrupted)?;
    assert_eq!(a.triplets(), [(0, 0, 12.0)]);
    let error = broken_by(io::ErrorKind::TimedOut).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Io(io::ErrorKind::TimedOut));
    assert!(error.to_string().starts_with("line 3: "), "{error}");
    Ok(())
}
