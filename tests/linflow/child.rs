//! Runs a test again in a child process.

use std::process::Command;
use std::{env, thread};

use futures::executor::block_on;
use linflow::{Device, DeviceMatrix, ErrorKind, Result};

/// Set in a child, to what it needs to know.
pub const CHILD: &str = "LINFLOW_TEST_CHILD";

/// Runs the present test in a child, which must succeed. Gives its standard error.
pub fn in_child(note: &str, set_up: impl FnOnce(&mut Command) -> &mut Command) -> String {
    let name = thread::current().name().unwrap().to_owned();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([&name, "--exact", "--include-ignored", "--nocapture"]);
    let output = set_up(command.env(CHILD, note)).output().unwrap();
    let text = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(
        output.status.success(),
        "{note}: {}: {}",
        output.status,
        text.concat()
    );
    eprint!("{}", text[1]);
    assert!(text[0].contains("running 1 test"));
    text[1].clone()
}

/// Checks that no GPU opens, for a reason that has this `cause`, and that the CPU stands in.
pub fn falls_back(cause: &str) -> Result<()> {
    block_on(async {
        let (error, device) = (Device::cuda(0).await.unwrap_err(), Device::auto().await?);
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(
            device.fallback_reason().unwrap().to_string(),
            error.to_string()
        );
        assert_eq!(DeviceMatrix::filled(&device, 2, 2, 1.0).sum().await?, 4.0);
        Ok(())
    })
}
