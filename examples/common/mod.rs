//! What the examples share: opening files, reading options, printing, and the exit status.
//!
//! The status is 0 for success, 1 if some of the work failed, and 2 for bad input, which also gets
//! one line on stderr.

#[allow(dead_code, reason = "not every example reads a matrix")]
pub mod matrices;
#[allow(dead_code, reason = "not every example writes a file")]
pub mod output;

use std::env::{ArgsOs, args_os};
use std::error::Error;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::iter::Skip;
use std::ops::RangeInclusive;
use std::path::Path;
use std::process::ExitCode;

use linflow::Device;

/// An error here stops the program, with status 2.
pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

pub fn open(path: &Path) -> io::Result<Box<dyn BufRead>> {
    Ok(Box::new(BufReader::new(File::open(path)?)))
}

/// What `parse` makes of the command line. If that asks for `help`, this prints it and gives `None`.
pub fn options<O>(
    parse: impl FnOnce(Skip<ArgsOs>) -> Result<Option<O>>,
    help: &str,
) -> Result<Option<O>> {
    let options = parse(args_os().skip(1)).map_err(|error| format!("{error}; try --help"))?;
    if options.is_none() {
        print(help)?;
    }
    Ok(options)
}

/// The value of `flag`, which the parser has just given.
#[allow(dead_code, reason = "not every example has such a flag")]
pub fn whole_number(
    parser: &mut lexopt::Parser,
    flag: &str,
    range: RangeInclusive<usize>,
) -> Result<usize> {
    parse_whole(&parser.value()?.to_string_lossy(), flag, range)
}

/// What `parse` makes of a flag's value.
#[allow(dead_code, reason = "not every example has such a flag")]
pub fn value<V>(
    parser: &mut lexopt::Parser,
    needs: &str,
    parse: impl Fn(&str) -> Option<V>,
) -> Result<V> {
    let value = parser.value()?;
    let parsed = value.to_str().and_then(parse);
    parsed.ok_or_else(|| format!("{needs}, not {value:?}").into())
}

pub fn parse_whole(text: &str, flag: &str, range: RangeInclusive<usize>) -> Result<usize> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| {
        let (least, most) = range.into_inner();
        format!("{flag} needs a whole number from {least} to {most}, not {text:?}").into()
    })
}

/// Puts a file's name before an error about it.
pub fn about<V>(path: &Path, result: std::result::Result<V, impl Display>) -> Result<V> {
    result.map_err(|error| format!("{}: {error}", path.display()).into())
}

/// The device's name and, if it stands in for a GPU, why.
pub fn describe(device: &Device) -> String {
    match device.fallback_reason() {
        Some(reason) => format!("{device}, because {reason}"),
        None => device.to_string(),
    }
}

/// Prints `text` and a newline. It is no error if the reader, such as `head`, has gone.
pub fn print(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write the output: {error}").into())
        }
        _ => Ok(()),
    }
}

/// Prints `text` as one line on stderr, after the program's name.
pub fn warn(text: &str) {
    let text = text.replace(char::is_control, " ");
    // There is nowhere left to report a failure to.
    let _ = writeln!(io::stderr(), "{}: {text}", env!("CARGO_CRATE_NAME"));
}

/// The exit status of a program that ended with `result`, having reported any error.
pub fn exit(result: Result<ExitCode>) -> ExitCode {
    result.unwrap_or_else(|error| {
        // A line of this program means nothing to whoever runs it.
        match error.downcast_ref::<linflow::Error>() {
            Some(error) => warn(error.message()),
            None => warn(&error.to_string()),
        }
        ExitCode::from(2)
    })
}
