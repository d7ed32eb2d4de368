//! The tests of `spill-lab` and `spill-bench` share these helpers.

#![allow(dead_code, reason = "each test program uses a part")]

mod json;

pub use json::Json;

use std::process::{Command, Output};

/// Tries up to `attempts` times, and passes on the first success. Use it for a result that a stall
/// of the machine can spoil but cannot cause, so that one success is proof.
#[track_caller]
pub fn in_one_of<T>(attempts: usize, mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let outcome = (1..attempts).fold(attempt(), |outcome, _| outcome.or_else(|_| attempt()));
    match outcome {
        Ok(it) => it,
        Err(last) => panic!("all {attempts} attempts failed, the last with: {last}"),
    }
}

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
