//! The smallest Debian that has systemd, made once and kept.

use crate::guest::{command, find};
use crate::live::output;
use spillway::{Context, Error, Result};
use std::fs;
use std::path::{Path, PathBuf};

/// A tar file of this machine's release, so that a package built here installs. Making it uses the
/// network, so this must come before the lab leaves that.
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
