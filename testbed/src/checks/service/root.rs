//! Builds the smallest Debian root file system that has systemd, and keeps it in the cache.

use crate::guest::{command, find};
use crate::live::output;
use spillway::{Context, Error, Result};
use std::fs;
use std::path::{Path, PathBuf};

/// Returns the path of a tar file of the root file system. It has this machine's Debian release, so
/// that a package that was built here installs. Building it uses the network, so call this before
/// the lab leaves the machine's network.
pub(super) fn get(cache: &Path) -> Result<PathBuf> {
    let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    let suite = release.lines().find_map(|line| line.strip_prefix("VERSION_CODENAME="));
    let suite = suite.map_or("stable", |it| it.trim_matches('"'));
    let tar = cache.join(format!("systemd-{suite}.tar"));
    if tar.is_file() {
        return Ok(tar);
    }
    if find("mmdebstrap").is_none() {
        return Err(Error::new("the guest is made with mmdebstrap, which is not installed")
            .fix("sudo apt-get install --no-install-recommends mmdebstrap"));
    }
    let unfinished = tar.with_extension("unfinished");
    let options = ["--quiet", "--variant=essential", "--include=systemd,iproute2", "--format=tar"];
    let prune = r#"--customize-hook=rm -r "$1"/usr/share/doc/* "$1"/usr/share/locale/*"#;
    output(command("mmdebstrap").args(options).args([prune, suite]).arg(&unfinished))?;
    fs::rename(unfinished, &tar).context(format!("cannot make {}", tar.display())).map(|()| tar)
}
