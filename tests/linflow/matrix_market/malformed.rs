//! A malformed file is refused with its line and its cause.

use std::fmt::Debug;
use std::io::{self, BufReader};

use linflow::matrix_market::read;
use linflow::{Complex, ErrorKind, Result};

use super::parse;

#[track_caller]
fn assert_refused(result: Result<impl Debug>, line: usize, cause: &str) {
    let error = result.expect_err(cause);
    let text = error.to_string();
    assert_eq!(error.kind(), ErrorKind::Parse { line }, "{text}");
    assert!(text.starts_with(&format!("line {line}: ")), "{text}");
    assert!(text.contains(cause), "`{cause}` is not in: {text}");
}

#[test]
fn other_kinds_of_file_are_named() {
    let mut tar = [0; 512];
    tar[..14].copy_from_slice(b"././@PaxHeader");
    tar[257..262].copy_from_slice(b"ustar");
    let cases: [(&[u8], _, _); 8] = [
        (&tar, 1, "a tar archive"),
        (b"", 1, "ends without a header"),
        (b"% only\n% comments\n", 2, "ends without a header"),
        (b"\n2 2 1\n1 1 1\n", 2, "expected a header"),
        (b"\xfd7zXZ\0", 1, "not with gzip or bzip2"),
        (b"\xff\xfe%\0%\0", 1, "ends without a header"),
        (b"%\0%\0M\0", 1, "UTF-16"),
        (b"%%MatrixMarket vector array real general", 1, "`vector`"),
    ];
    for (file, line, cause) in cases {
        assert_refused(read::<f64>(file), line, cause);
    }
}

#[test]
fn a_bad_header_is_refused() {
    for (file, line, cause) in [
        ("coordinate real", 1, "a symmetry"),
        ("sparse real general", 1, "coordinate, array"),
        ("array float general", 1, "the field `float`"),
        ("array real upper", 1, "the symmetry `upper`"),
        ("array pattern general", 1, "cannot be a pattern"),
        ("coordinate pattern skew-symmetric", 1, "cannot be skew"),
        (
            "array real general\n% no sizes\n",
            2,
            "before its size line",
        ),
        ("array real general\n2 2 4", 2, "rows and columns"),
        ("coordinate real general\n2 2", 2, "and entries"),
        ("coordinate real general\n-2 2 0", 2, "`-2`"),
        ("coordinate real symmetric\n2 3 0", 2, "square"),
        ("array real general\n99999999999999999999 1", 2, "too large"),
        ("array real general\n9999999999 9999999999", 2, "too large"),
    ] {
        assert_refused(parse::<f64>(file), line, cause);
    }
}

#[test]
fn a_bad_entry_is_refused() {
    for (entry, cause) in [
        ("", "ends after 1 of its 2 entries"),
        ("1 1", "expected a row, a column and a value"),
        ("1 1 1 000", "expected a row, a column and a value"),
        ("1,1,5", "separate them with spaces"),
        ("0 1 5", "indices start at 1"),
        ("3 1 5", "the row 3 is out of range"),
        ("1 4 5", "the column 4 is out of range"),
        ("1.5 1 5", "the row `1.5`"),
        ("1 1 2,5", "decimal point"),
        ("1 1 2.5e", "`2.5e` is not a number"),
        ("1 1 2.5-1", "not a number"),
        ("1 1 1.#INF", "not a number"),
        ("1 1 1e39", "too large for f32"),
    ] {
        let file = format!("coordinate real general\r\n% c\r\n2 3 2\r\n1 1 1\r\n{entry}\r\n");
        assert_refused(parse::<f32>(&file), 5, cause);
    }
}

#[test]
fn entries_that_contradict_the_header_are_refused() {
    #[rustfmt::skip]
    let cases = [
        ("array real general\n1 1\n1\n\n2", 5, "more entries"),
        ("array real general\n2 2\n1 2\n3 4", 3, "one value"),
        ("array integer general\n1 1\n1.5", 3, "not an integer"),
        ("array complex general\n1 1\n1", 3, "imaginary part"),
        ("array complex hermitian\n1 1\n1 2", 3, "must be real"),
        ("coordinate pattern general\n1 1 1\n1 1 5", 3, "a row and a column"),
        ("coordinate real skew-symmetric\n2 2 1\n1 1 5", 3, "must be zero"),
        ("coordinate real symmetric\n2 2 2\n1 2 5\n2 1 5", 3, "both (1, 2) and (2, 1)"),
    ];
    for (file, line, cause) in cases {
        assert_refused(parse::<Complex<f64>>(file), line, cause);
    }
}

/// Reserving for these claims would abort, or fail with another kind of error.
#[test]
fn a_header_that_claims_too_much_is_only_a_truncated_file() {
    for file in [
        "coordinate real general\n9 9 1000000000000000000\n1 1 1\n",
        "array real general\n1000000000 1000000000\n1\n",
        "array real symmetric\n1000000000 1000000000\n1\n",
    ] {
        assert_refused(parse::<f64>(file), 3, "ends after 1 of");
    }
}

#[test]
fn an_endless_line_is_not_collected() {
    let endless = BufReader::new(io::repeat(b'1'));
    assert_refused(read::<f64>(endless), 1, "longer than");
}

#[test]
fn a_long_text_with_no_header_is_not_searched_to_its_end() {
    let text = "1 2 3\n".repeat(100_000);
    let mut rest = text.as_bytes();
    assert_refused(read::<f64>(&mut rest), 1, "expected a header");
    assert!(rest.len() > text.len() / 2);
}

#[test]
fn a_compressed_file_that_is_cut_short_says_so() {
    let file = format!(
        "%%MatrixMarket matrix array real general\n900 1\n{}",
        "1.5\n".repeat(900)
    );
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    io::Write::write_all(&mut gzip, file.as_bytes()).unwrap();
    let cut = &gzip.finish().unwrap()[..2000];
    let error = read::<f64>(cut).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Io(io::ErrorKind::UnexpectedEof));
    assert!(error.to_string().contains("cut short"), "{error}");
}
