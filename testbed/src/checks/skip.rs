//! Lets a test skip itself where it cannot run. A skip is printed, and with `CI=true` it is a
//! panic.

use crate::live::Namespace;
use std::io::{self, Write};
use std::{env, fs, thread};

/// Whether to skip because the process is not root.
pub fn skip_without_root() -> bool {
    let is_real =
        fs::read_to_string("/proc/self/uid_map").map_or(true, |map| map.contains("4294967295"));
    skip_unless(rustix::process::geteuid().is_root() && is_real && Namespace::new().is_ok(), "root")
}

/// Whether to skip because one of `programs` is not installed.
pub fn skip_without(programs: &[&str]) -> bool {
    programs.iter().any(|program| skip_unless(crate::guest::find(program).is_some(), program))
}

fn skip_unless(is_met: bool, need: &str) -> bool {
    if !is_met {
        let test = thread::current().name().unwrap_or("a test").to_owned();
        assert!(
            env::var("CI").as_deref() != Ok("true"),
            "{test} needs {need}, and CI may not skip"
        );
        // This writes directly to standard error, because the test harness hides the `eprintln!`
        // output of a test that passes.
        let _ = writeln!(io::stderr(), "SKIPPED {test}: it needs {need}");
    }
    !is_met
}
