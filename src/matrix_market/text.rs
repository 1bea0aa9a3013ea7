//! Turns a file's bytes into text, and lets its start be read twice.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytes;

use super::lines::{malformed, unreadable};
use crate::Result;

/// The bytes that niffler looks at. It takes any failure to read them for a file that is too short.
const MAGIC: usize = 5;

/// Decompresses gzip and bzip2, and turns UTF-16 with a byte order mark into UTF-8.
pub(super) fn decode<'a>(mut input: impl Read + 'a) -> Result<impl BufRead + 'a> {
    let mut start = Vec::new();
    let read = input.by_ref().take(MAGIC as u64).read_to_end(&mut start);
    read.map_err(|error| unreadable(1, &error))?;
    start.resize(MAGIC, b' ');
    let (plain, _) =
        niffler::get_reader(Box::new(Cursor::new(start).chain(input))).map_err(|_| {
            malformed(
                1,
                "the file is compressed, but not with gzip or bzip2; decompress it",
            )
        })?;
    Ok(BufReader::new(DecodeReaderBytes::new(plain)))
}

/// An input that keeps what has been read of it.
pub(super) struct Recorder<R> {
    input: R,
    seen: Vec<u8>,
}

impl<R: Read> Recorder<R> {
    pub(super) fn new(input: R) -> Self {
        let seen = Vec::new();
        Self { input, seen }
    }

    /// The input from its start.
    pub(super) fn rewind(self) -> impl Read {
        Cursor::new(self.seen).chain(self.input)
    }
}

impl<R: Read> Read for Recorder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.seen.try_reserve(buffer.len())?;
        let len = self.input.read(buffer)?;
        self.seen.extend_from_slice(&buffer[..len]);
        Ok(len)
    }
}
