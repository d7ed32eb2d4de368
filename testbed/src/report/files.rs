//! Makes the directories and files that the lab's output goes in.

use spillway::{Context, Result};
use std::fs;
use std::path::Path;

pub(crate) fn make_directory(path: &Path) -> Result<()> {
    fs::create_dir_all(path).context(format!("cannot make the directory {}", path.display()))
}

pub(crate) fn write_file(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).context(format!("cannot write {}", path.display()))
}
