//! Finds the installed programs that build guests or run inside them, and names the Debian packages
//! of those that are missing.

use spillway::{Error, Result};
use std::collections::BTreeSet;
use std::env;
use std::path::PathBuf;
use std::process::Command;

/// A program's name or a file's path, and its package.
type Requirement = (&'static str, &'static str);

pub(super) const QEMU: &str = "qemu-system-x86_64";
pub(super) const RXE_DRIVER: &str = "/etc/libibverbs.d/rxe.driver";

const FOR_BUILDING: [Requirement; 5] = [
    (QEMU, "qemu-system-x86"),
    ("depmod", "kmod"),
    ("ldd", "libc-bin"),
    ("setpriv", "util-linux"),
    (RXE_DRIVER, "ibverbs-providers"),
];

pub(super) const FOR_GUESTS: [Requirement; 10] = [
    ("busybox", "busybox-static"),
    ("dash", "dash"),
    ("ip", "iproute2"),
    ("tc", "iproute2"),
    ("ethtool", "ethtool"),
    ("rdma", "iproute2"),
    ("ib_write_bw", "perftest"),
    ("ib_send_bw", "perftest"),
    ("ib_read_bw", "perftest"),
    ("rstream", "rdmacm-utils"),
];

/// Checks that every required program is installed. The error gives one command that installs all
/// that are missing.
pub(crate) fn check_installed() -> Result<()> {
    if env::consts::ARCH != "x86_64" || find("apt-get").is_none() {
        return Err(Error::new(
            "guests are built from Debian's amd64 packages, and this machine has none",
        )
        .fix("run this on Debian 12 or later, on x86-64"));
    }
    let missing = FOR_BUILDING.iter().chain(&FOR_GUESTS).filter(|(name, _)| find(name).is_none());
    let packages = Vec::from_iter(BTreeSet::from_iter(missing.map(|(_, package)| *package)));
    match packages.join(" ") {
        list if list.is_empty() => Ok(()),
        list => Err(Error::new("the guests need packages that are not installed")
            .fix(format!("sudo apt-get install --no-install-recommends {list}"))),
    }
}

/// Looks for a program in `PATH`, and then in the `sbin` directories, which on Debian are only in
/// root's `PATH`.
pub(crate) fn find(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let directories = env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]);
    directories.map(|directory| directory.join(name)).find(|file| file.is_file())
}

pub(crate) fn command(name: &str) -> Command {
    Command::new(find(name).unwrap_or_else(|| name.into()))
}
