//! Reads BAL's text format: three counts, the observations, the cameras and the points, as numbers
//! with any white space between them.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader};
use std::str::FromStr;

use encoding_rs_io::DecodeReaderBytes;

use super::{Bundle, Observation};

/// A byte order mark and DOS's end of a file, which count as white space.
const MARKS: [char; 2] = ['\u{feff}', '\u{1a}'];

/// The most lines of other text above the counts, so that a large file of another kind fails quickly.
const TITLE_LINES: usize = 100;

/// Reads a whole problem, which may be compressed with gzip or bzip2, and may be UTF-16 with a byte
/// order mark. An error about the text starts with the number of its line.
pub fn read(mut input: impl BufRead) -> io::Result<Bundle> {
    // niffler would take a failure to read for a file that is too short.
    input.fill_buf()?;
    let (plain, _) = niffler::get_reader(Box::new(input)).map_err(|error| match error {
        niffler::Error::FileTooShort => invalid("line 1: the file ends before its three counts"),
        _ => invalid("the file is compressed, but not with gzip or bzip2; decompress it"),
    })?;
    let mut words = Words {
        input: BufReader::new(DecodeReaderBytes::new(plain)),
        waiting: VecDeque::new(),
        line: String::new(),
        used: 0,
        line_number: 0,
    };
    let title = words
        .skip_title()
        .map_err(|(line, cause)| invalid(&format!("line {line}: {cause}")))?;
    words.bundle().map_err(|cause| {
        // Its counts may have been mistyped.
        let note = title.map(|line| format!("; line {line} was taken for a title"));
        let (line, note) = (words.line_number.max(1), note.unwrap_or_default());
        invalid(&format!("line {line}: {cause}{note}"))
    })
}

fn invalid(message: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}

struct Words<R> {
    input: R,
    /// The lines after this one that came with it, since they end in a bare CR.
    waiting: VecDeque<String>,
    line: String,
    /// The bytes of `line` that have been read.
    used: usize,
    line_number: usize,
}

impl<R: BufRead> Words<R> {
    /// Moves to the first line that starts as three counts do. Gives the number of the last line of
    /// other text above it, or the line and the cause of a failure.
    fn skip_title(&mut self) -> Result<Option<usize>, (usize, String)> {
        let mut titles = Vec::new();
        while titles.len() <= TITLE_LINES
            && self.advance().map_err(|cause| (self.line_number, cause))?
        {
            let mut start = self.line.split_whitespace().take(3);
            match start.find(|word| word.parse::<f64>().is_err()) {
                Some(word) => titles.push((self.line_number, unexpected("the three counts", word))),
                None => return Ok(titles.pop().map(|(line, _)| line)),
            }
        }
        titles.into_iter().next().map_or(Ok(None), Err)
    }

    fn bundle(&mut self) -> Result<Bundle, String> {
        let cameras = self.parse("the number of cameras", |_| true)?;
        let points = self.parse("the number of points", |_| true)?;
        let observations = self.parse("the number of observations", |_| true)?;
        let camera = format!("a camera's index, below {cameras}");
        let point = format!("a point's index, below {points}");
        let bundle = Bundle {
            observations: self.list(observations, |words| {
                Ok(Observation {
                    camera: words.parse(&camera, |&i| i < cameras)?,
                    point: words.parse(&point, |&i| i < points)?,
                    pixel: words.reals("a pixel's finite coordinate")?,
                })
            })?,
            cameras: self.list(cameras, |words| words.reals("a camera's finite parameter"))?,
            points: self.list(points, |words| words.reals("a point's finite coordinate"))?,
        };
        match self.word()? {
            None => Ok(bundle),
            Some(word) => Err(unexpected("the end of the file", word)),
        }
    }

    /// It reserves nothing, as `count` may be far more than the file holds.
    fn list<T>(
        &mut self,
        count: usize,
        item: impl Fn(&mut Self) -> Result<T, String>,
    ) -> Result<Vec<T>, String> {
        (0..count).map(|_| item(self)).collect()
    }

    fn reals<const N: usize>(&mut self, what: &str) -> Result<[f64; N], String> {
        let mut reals = [0.0; N];
        for real in &mut reals {
            *real = self.parse(what, |x: &f64| x.is_finite())?;
        }
        Ok(reals)
    }

    fn parse<T: FromStr>(&mut self, what: &str, valid: impl Fn(&T) -> bool) -> Result<T, String> {
        let Some(word) = self.word()? else {
            return Err(format!("expected {what}, but the file ends"));
        };
        let fortran = || word.replacen(['d', 'D'], "e", 1).parse().ok();
        let value = word.parse().ok().or_else(fortran).filter(valid);
        value.ok_or_else(|| unexpected(what, word))
    }

    /// Moves to the next line that is neither blank nor a comment, if there is one.
    fn advance(&mut self) -> Result<bool, String> {
        loop {
            if self.waiting.is_empty() {
                let mut bytes = Vec::new();
                match self.input.read_until(b'\n', &mut bytes) {
                    Ok(0) => return Ok(false),
                    Ok(_) => {}
                    Err(error) => {
                        self.line_number += 1;
                        return Err(error.to_string());
                    }
                }
                let text = String::from_utf8_lossy(&bytes);
                let lines = text.trim_end_matches(['\r', '\n']).split('\r');
                self.waiting
                    .extend(lines.map(|line| line.replace(MARKS, " ")));
            }
            (self.line, self.used) = (self.waiting.pop_front().unwrap_or_default(), 0);
            self.line_number += 1;
            if !matches!(
                self.line.trim_start().chars().next(),
                None | Some('#' | '%')
            ) {
                return Ok(true);
            }
            self.line.clear();
        }
    }

    fn word(&mut self) -> Result<Option<&str>, String> {
        if self.line[self.used..].trim_start().is_empty() && !self.advance()? {
            return Ok(None);
        }
        let rest = self.line[self.used..].trim_start();
        let (word, after) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        self.used = self.line.len() - after.len();
        Ok(Some(word))
    }
}

fn unexpected(what: &str, word: &str) -> String {
    format!("expected {what}, but found `{word:.40}`")
}
