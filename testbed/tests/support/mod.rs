//! The tests of `spill-lab` and `spill-bench` share these helpers.

#![allow(dead_code, reason = "each test program uses a part")]

mod json;
pub mod stall;

pub use json::Json;

use std::process::{Command, Output};

/// A command that runs `program` under `ulimit`, with a `limit` such as `-v 100000`.
pub fn under_ulimit(limit: &str, program: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!(r#"ulimit {limit} && exec "$0" "$@""#), program]);
    command
}

/// Returns a program's standard error. Checks that the program exited with code 1, rather than by a
/// signal, and that it suggested a fix.
#[track_caller]
pub fn refusal(output: &Output) -> String {
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && said.contains("fix: "), "{}: {said}", output.status);
    said.into()
}
