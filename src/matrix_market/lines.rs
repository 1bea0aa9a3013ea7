//! Cuts the input into numbered lines, and lines into words.
//!
//! Invariant: at most `MAX_LINE` bytes of a line are held, whatever the input.

use std::fmt::{self, Display};
use std::io::{self, BufRead};

use crate::{Error, ErrorKind, Result};

/// Far more than the format's own limit of 1,024. A comment may be longer still.
const MAX_LINE: usize = 1 << 16;

const BOM: &[u8] = "\u{feff}".as_bytes();
/// What DOS programs end a file with.
const CTRL_Z: u8 = 0x1a;
const NO_BREAK_SPACE: &[u8] = "\u{a0}".as_bytes();

/// The error for a fault on `line`.
#[cold]
pub(super) fn malformed(line: usize, why: impl Display) -> Error {
    Error::new(ErrorKind::Parse { line }, format!("line {line}: {why}"))
}

/// The error for an input that failed on `line`.
#[cold]
pub(super) fn unreadable(line: usize, error: &io::Error) -> Error {
    let message = match error.kind() {
        io::ErrorKind::UnexpectedEof => format!("line {line}: the file is cut short ({error})"),
        _ => format!("line {line}: {error}"),
    };
    Error::new(ErrorKind::Io(error.kind()), message)
}

/// A cursor over lines that end in LF, CRLF or CR.
pub(super) struct Lines<R> {
    input: R,
    text: Vec<u8>,
    number: usize,
    after_cr: bool,
}

impl<R> Lines<R> {
    pub(super) fn new(input: R) -> Self {
        Self {
            input,
            text: Vec::new(),
            number: 0,
            after_cr: false,
        }
    }

    /// The number of the current line, or of the last one once the input has ended.
    pub(super) fn number(&self) -> usize {
        self.number.max(1)
    }

    /// The current line, comment included.
    pub(super) fn text(&self) -> &[u8] {
        self.text.strip_prefix(BOM).unwrap_or(&self.text)
    }

    /// The current line, up to any comment.
    pub(super) fn data(&self) -> &[u8] {
        uncommented(self.text())
    }

    /// The error for a fault on the current line.
    pub(super) fn error(&self, why: impl Display) -> Error {
        malformed(self.number(), why)
    }
}

impl<R: BufRead> Lines<R> {
    /// Moves to the next line, if there is one.
    pub(super) fn advance(&mut self) -> Result<bool> {
        let line = self.number + 1;
        let mut in_long_comment = false;
        self.text.clear();
        loop {
            let chunk = match self.input.fill_buf() {
                Ok([]) if self.text.is_empty() => return Ok(false),
                Ok([]) => break,
                Ok(chunk) => chunk,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(unreadable(line, &error)),
            };
            if std::mem::take(&mut self.after_cr) && chunk[0] == b'\n' {
                self.input.consume(1);
                continue;
            }
            let end = chunk.iter().position(|&b| b == b'\n' || b == b'\r');
            let len = end.unwrap_or(chunk.len());
            let kept = len.min(MAX_LINE - self.text.len());
            self.text.extend_from_slice(&chunk[..kept]);
            if kept < len && !in_long_comment {
                if !self.text.contains(&b'%') && !is_comment(&self.text) {
                    let why = format_args!("the line is longer than {MAX_LINE} bytes");
                    return Err(malformed(line, why));
                }
                in_long_comment = true;
            }
            if end.is_some() {
                self.after_cr = chunk[len] == b'\r';
                self.input.consume(len + 1);
                break;
            }
            self.input.consume(len);
        }
        self.number = line;
        while self.text.pop_if(|byte| *byte == CTRL_Z).is_some() {}
        // Text copied from a web page has no-break spaces, which nobody can see to remove.
        if !self.text.is_ascii() {
            for end in NO_BREAK_SPACE.len()..=self.text.len() {
                let bytes = &mut self.text[end - NO_BREAK_SPACE.len()..end];
                if bytes == NO_BREAK_SPACE {
                    bytes.fill(b' ');
                }
            }
        }
        Ok(true)
    }

    /// Moves to the next line that is neither blank nor a comment, if there is one.
    pub(super) fn advance_to_data(&mut self) -> Result<bool> {
        while self.advance()? {
            if !self.text().trim_ascii().is_empty() && !is_comment(self.text()) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Whether a whole line is a comment. A `#` after data starts none, since `1.#INF` is not 1.
pub(super) fn is_comment(text: &[u8]) -> bool {
    matches!(text.trim_ascii_start(), [b'%' | b'#', ..])
}

/// What comes before the first `%`.
pub(super) fn uncommented(text: &[u8]) -> &[u8] {
    text.split(|&b| b == b'%').next().unwrap_or(text)
}

pub(super) fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty())
}

/// The first `count` (at most four) words of `text`, if it has just that many. `what` names them.
pub(super) fn split<'a>(text: &'a [u8], count: usize, what: &str) -> Result<[&'a [u8]; 4], String> {
    let mut parts: [&[u8]; 4] = Default::default();
    let mut found = 0;
    for word in words(text) {
        if let Some(part) = parts.get_mut(found) {
            *part = word;
        }
        found += 1;
    }
    if found == count {
        return Ok(parts);
    }
    let hint = match found < count && text.iter().any(|b| b",;".contains(b)) {
        true => "; separate them with spaces",
        false => "",
    };
    Err(format!("expected {what}, but found {}{hint}", Quoted(text)))
}

/// Shows input in a message: short, on one line, and with invisible characters escaped.
pub(super) struct Quoted<'a>(pub(super) &'a [u8]);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 60;
        let text = String::from_utf8_lossy(self.0.trim_ascii());
        let mut chars = text.chars();
        let shown: String = chars.by_ref().take(SHOWN).collect();
        let more = if chars.next().is_some() { "…" } else { "" };
        write!(f, "`{}{more}`", shown.escape_debug())
    }
}
