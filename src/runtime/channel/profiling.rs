//! Shows commands and groups to profilers, as `tracing` spans and NVTX ranges.
//!
//! The caller's thread decides whether a command is profiled. Its [`Profile`] then travels with it, and
//! a group is profiled if one of its commands is. So where no one listens, the other threads only find
//! that there is no profile.

use std::fmt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use tracing::field::{Empty, display};
use tracing::level_filters::{LevelFilter, STATIC_MAX_LEVEL};
use tracing::span::EnteredSpan;
use tracing::{Level, Span, debug_span, span_enabled, trace_span};

use crate::Error;
use crate::ir::Call;

const TARGET: &str = "linflow";
/// The most operations that a group is named after.
const NAMES: usize = 4;

/// Whether a profiler wants the commands of this thread.
#[inline]
pub(crate) fn is_on() -> bool {
    let may_listen = Level::DEBUG <= STATIC_MAX_LEVEL && Level::DEBUG <= LevelFilter::current();
    has_nvtx_tool() || (may_listen && span_enabled!(target: TARGET, Level::DEBUG))
}

/// Whether one of NVIDIA's profilers has named its library, which NVTX then loads.
#[inline]
fn has_nvtx_tool() -> bool {
    static IS_SET: LazyLock<bool> =
        LazyLock::new(|| std::env::var_os("NVTX_INJECTION64_PATH").is_some());
    cfg!(feature = "nvtx") && *IS_SET
}

/// A span that is entered, and an NVTX range, until this is dropped.
pub(crate) struct Scope {
    _span: EnteredSpan,
}

impl Scope {
    #[cfg_attr(not(feature = "nvtx"), expect(unused_variables))]
    fn new(span: Span, name: fmt::Arguments<'_>) -> Self {
        let _span = span.entered();
        #[cfg(feature = "nvtx")]
        if has_nvtx_tool() {
            nvtx::range_push!("{name}");
        }
        Self { _span }
    }
}

#[cfg(feature = "nvtx")]
impl Drop for Scope {
    fn drop(&mut self) {
        if has_nvtx_tool() {
            nvtx::range_pop!();
        }
    }
}

/// The description of a profiled command, and its span, which closes when this is dropped.
pub(crate) struct Profile {
    span: Span,
    op: String,
    dtype: &'static str,
    /// The shapes of all operands, the result first.
    shapes: String,
    /// The profile of the command's inline download.
    pub download: Option<Box<Profile>>,
}

impl Profile {
    /// Opens the span of a command of so many items. The scope is for its submission.
    pub fn open(
        (op, dtype, shapes): (String, &'static str, String),
        count: u32,
        device: &str,
    ) -> (Box<Self>, Scope) {
        let span = trace_span!(
            target: TARGET, "command",
            op, dtype, shapes, count, %device, queue = Empty, group = Empty, error = Empty
        );
        let name = format_args!("command {op} {dtype} {shapes} count={count}");
        let scope = Scope::new(span.clone(), name);
        let profile = Self {
            span,
            op,
            dtype,
            shapes,
            download: None,
        };
        (Box::new(profile), scope)
    }

    fn spans(&self) -> impl Iterator<Item = &Span> {
        std::iter::successors(Some(self), |own| own.download.as_deref()).map(|own| &own.span)
    }
}

/// The profiles of a launch list's commands, by their positions in it.
#[derive(Default)]
pub(crate) struct Profiles(Vec<Option<Box<Profile>>>);

impl Profiles {
    #[cold]
    pub fn insert(&mut self, position: usize, profile: Box<Profile>) {
        if self.0.len() <= position {
            self.0.resize_with(position + 1, || None);
        }
        self.0[position] = Some(profile);
    }

    fn get(&self, position: usize) -> Option<&Profile> {
        self.0.get(position)?.as_deref()
    }

    /// Records why a command failed.
    pub fn fail(&self, position: usize, error: &Error) {
        for span in self.get(position).into_iter().flat_map(Profile::spans) {
            span.record("error", display(error));
        }
    }

    /// The scope for one launch of these `groups`, if any of their commands is profiled.
    pub fn launch(
        &self,
        groups: &[&[Call]],
        position: impl Fn(&Call) -> usize,
        (device, queue): (&str, usize),
    ) -> Option<Scope> {
        static GROUPS: AtomicU64 = AtomicU64::new(1);
        if self.0.is_empty() {
            return None;
        }
        let calls = || groups.iter().copied().flatten();
        let profiles = || calls().filter_map(|call| self.get(position(call)));
        let Profile { dtype, shapes, .. } = profiles().next()?;
        let (id, mut ops) = (GROUPS.fetch_add(1, Ordering::Relaxed), Vec::new());
        for profile in profiles() {
            for span in profile.spans() {
                span.record("queue", queue).record("group", id);
            }
            if ops.len() < NAMES && !ops.contains(&profile.op.as_str()) {
                ops.push(profile.op.as_str());
            }
        }
        let (op, commands) = (ops.join("&"), calls().count());
        let count: u64 = calls().map(|call| u64::from(call.count)).sum();
        let span = debug_span!(
            target: TARGET, parent: None, "group",
            id, op, dtype, shapes, count, commands, device, queue
        );
        let name = format_args!("group {op} {dtype} {shapes} count={count} queue={queue}");
        Some(Scope::new(span, name))
    }
}
