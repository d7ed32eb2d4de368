//! Makes files in memory, which child processes can open by name and which leave nothing on disk.

use rustix::fs::{MemfdFlags, memfd_create};
use spillway::{Context, Result};
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;

pub(crate) struct MemoryFile {
    pub file: File,
}

impl MemoryFile {
    pub fn new(content: &[u8]) -> Result<Self> {
        const DOING: &str = "cannot make a file in memory";
        let mut file = File::from(memfd_create("spill-lab", MemfdFlags::CLOEXEC).context(DOING)?);
        file.write_all(content).context(DOING).map(|()| Self { file })
    }

    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd())
    }
}
