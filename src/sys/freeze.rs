//! Freezes one thread of another process, for fault tests. It uses ptrace, because a signal would
//! stop every thread.

use crate::{Context, Error, Result};
use std::{fs, io};

/// A thread that a fault test has stopped. The thread runs again when this value is dropped. Only
/// the thread that created the value may drop it, as ptrace requires.
pub struct Frozen(libc::pid_t);

impl Frozen {
    /// Freezes the thread called `name` in `process`, which must be a child of this process.
    pub fn new(process: u32, name: &str) -> Result<Self> {
        let threads =
            fs::read_dir(format!("/proc/{process}/task")).context("cannot list the threads")?;
        let is_wanted = |it: &fs::DirEntry| {
            fs::read_to_string(it.path().join("comm")).is_ok_and(|comm| comm.trim_end() == name)
        };
        let id =
            threads.flatten().find(is_wanted).and_then(|it| it.file_name().to_str()?.parse().ok());
        let this = Self(id.ok_or_else(|| Error::new(format!("there is no thread {name}")))?);
        (this.trace(libc::PTRACE_SEIZE as _))
            .and_then(|()| this.trace(libc::PTRACE_INTERRUPT as _))
            .context(format!("cannot freeze {name}"))?;
        // SAFETY: with a null pointer the call writes nothing.
        unsafe { libc::waitpid(this.0, std::ptr::null_mut(), libc::__WALL) };
        Ok(this)
    }

    fn trace(&self, request: libc::c_long) -> io::Result<()> {
        // SAFETY: none of the requests that are made here reads or writes any memory.
        let status = unsafe { libc::syscall(libc::SYS_ptrace, request, self.0, 0_usize, 0_usize) };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        // Detaching fails only if the thread has ended, or was never frozen.
        let _ = self.trace(libc::PTRACE_DETACH as _);
    }
}
