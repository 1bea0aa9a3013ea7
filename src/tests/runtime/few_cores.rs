//! The runtime's other paths, which a machine with few cores takes.

use std::env;
use std::process::Command;

use crate::runtime::completion::policy::TEST_FEW_CORES;

/// The tests spin as on a large machine, so some of them run again in a process that does not.
#[test]
fn the_promises_hold_without_spinning() {
    let modules = ["faults", "grouping", "lifetimes", "limits", "ordering"];
    let output = Command::new(env::current_exe().unwrap())
        .args(modules.map(|module| format!("tests::runtime::{module}::")))
        .args(["tests::random::", "--skip", "without_any_one_wait"])
        .env(TEST_FEW_CORES, "1")
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && !text.contains(" 0 passed"),
        "{text}"
    );
}
