//! The command line of the benchmarks that criterion does not run.
//!
//! cargo gives every benchmark the same arguments. So each takes those of Rust's own test harness,
//! and a filter that selects none of its cases is no error.

use std::ffi::OsString;

use lexopt::prelude::*;

#[derive(Default)]
pub struct Options {
    filters: Vec<String>,
    skipped: Vec<String>,
    exact: bool,
    only_ignored: bool,
    list: bool,
    terse: bool,
    /// The value of the benchmark's own option.
    pub own: Option<OsString>,
    /// An option that is not ours. Reading stops there, as its values would pass for filters.
    unknown: Option<String>,
}

impl Options {
    /// `own` is the name of the benchmark's own option, and of its value.
    pub fn parse(
        arguments: impl IntoIterator<Item: Into<OsString>>,
        (own, value): (&str, &str),
    ) -> Result<Self, lexopt::Error> {
        let (mut options, mut parser) = (Self::default(), lexopt::Parser::from_args(arguments));
        while let Some(argument) = parser.next()? {
            match argument {
                Value(filter) => options.filters.push(filter.string()?),
                Long(name) if name == own => options.own = Some(value_of(&mut parser, own)?),
                Long("skip") => options
                    .skipped
                    .push(value_of(&mut parser, "skip")?.string()?),
                Long("format") => options.terse = value_of(&mut parser, "format")? == "terse",
                Long("exact") => options.exact = true,
                Long("ignored") => options.only_ignored = true,
                Long("list") => options.list = true,
                Long("color" | "test-threads") => _ = parser.value()?,
                Long("bench" | "test" | "include-ignored" | "quiet") | Short('q') => {}
                Long("nocapture" | "no-capture" | "show-output") => {}
                other => {
                    let usage = format!("the arguments are [FILTER...] [--{own} {value}] [--list]");
                    options.unknown = Some(format!("{}; {usage}", other.unexpected()));
                    break;
                }
            }
        }
        Ok(options)
    }

    pub fn from_env(own: (&str, &str)) -> Result<Self, lexopt::Error> {
        Self::parse(std::env::args_os().skip(1), own)
    }

    /// The cases to run. With `--list` it prints their ids instead, and gives none.
    pub fn select<C>(&self, mut cases: Vec<C>, id: fn(&C) -> &str) -> Result<Vec<C>, String> {
        let matches = |patterns: &[String], id: &str| {
            (patterns.iter()).any(|pattern| id == pattern || (!self.exact && id.contains(pattern)))
        };
        cases.retain(|case| {
            let wanted = self.filters.is_empty() || matches(&self.filters, id(case));
            wanted && !matches(&self.skipped, id(case)) && !self.only_ignored
        });
        // If none is selected, the option may be another benchmark's.
        if let Some(error) = self.unknown.as_ref().filter(|_| !cases.is_empty()) {
            return Err(error.clone());
        }
        if self.list {
            let kind = if self.terse { ": benchmark" } else { "" };
            (cases.drain(..)).for_each(|case| println!("{}{kind}", id(&case)));
        }
        Ok(cases)
    }
}

/// cargo appends `--bench`, which a bare option would take for its value.
fn value_of(parser: &mut lexopt::Parser, option: &str) -> Result<OsString, lexopt::Error> {
    let option = Some(format!("--{option}"));
    let value = Some(parser.value()?).filter(|value| value != "--bench");
    value.ok_or(lexopt::Error::MissingValue { option })
}
