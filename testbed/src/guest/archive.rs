//! Writes the cpio archives that make up a guest's initramfs.

use cpio::newc::{self, Builder};
use spillway::{Context, Result};
use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

const DIRECTORY: u32 = 0o040_755;
const FILE: u32 = 0o100_755;

/// A cpio archive. The kernel unpacks several concatenated archives into one file system.
pub(super) struct Archive<W> {
    out: W,
    entries: BTreeSet<PathBuf>,
}

impl<W: Write> Archive<W> {
    pub fn new(out: W) -> Self {
        Self { out, entries: BTreeSet::new() }
    }

    /// Adds the file `from` as `path`, with the directories above it.
    pub fn copy(&mut self, from: &Path, path: &Path) -> Result<()> {
        self.add(path, &fs::read(from).context(format!("cannot read {}", from.display()))?)
    }

    pub fn add(&mut self, path: &Path, content: &[u8]) -> Result<()> {
        let path = path.strip_prefix("/").unwrap_or(path);
        let directories: Vec<_> = path.ancestors().skip(1).filter(|it| *it != "").collect();
        (directories.into_iter().rev())
            .try_for_each(|directory| self.write(directory, DIRECTORY, &[]))
            .and_then(|()| self.write(path, FILE, content))
            .context("cannot write the guests' image")
    }

    fn write(&mut self, path: &Path, mode: u32, content: &[u8]) -> io::Result<()> {
        if self.entries.insert(path.into()) {
            let header =
                Builder::new(&path.to_string_lossy()).mode(mode).ino(self.entries.len() as u32);
            let mut entry = header.write(&mut self.out, content.len() as u32);
            entry.write_all(content)?;
            entry.finish()?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<W> {
        newc::trailer(self.out).context("cannot write the guests' image")
    }
}
