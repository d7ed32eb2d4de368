//! A server that lacks something.

use super::stage::Stage;
use super::switch::Load;
use crate::live::End;
use crate::live::wait::ensure;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsconfig_set_string, fsmount,
    fsopen,
};
use spillway::trace::Reader;
use spillway::{Context, Result};
use std::os::fd::{AsRawFd, OwnedFd};

/// A file system of 1 MiB that is mounted nowhere, and so goes with its descriptor.
fn small_disk() -> rustix::io::Result<OwnedFd> {
    let context = fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_set_string(&context, "size", "1m")?;
    fsconfig_create(&context)?;
    fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())
}

pub(super) fn disk_full(stage: &mut Stage) -> Result<String> {
    stage.simple(&[])?;
    let disk = small_disk().context("cannot make a small file system")?;
    let path = format!("/proc/{}/fd/{}/some.pcapng", std::process::id(), disk.as_raw_fd());
    let capture = |stage: &Stage, flags: &[&str]| {
        stage.node(0).tool(&stage.lab, &[&["capture", "-w"], flags].concat())
    };
    let said = stage
        .losing_nothing(|stage| Ok(capture(stage, &[&path]).err().map(|it| it.to_string())))?;
    ensure(
        said.as_ref().is_some_and(|it| it.contains("No space left")),
        format!("the capture said {said:?}"),
    )?;
    let mut reader = Reader::open(path.as_ref())?;
    let packets = reader.by_ref().collect::<Result<Vec<_>>>()?.len();
    ensure(packets > 0 && !reader.ends_early(), "the file is not whole")?;
    capture(stage, &["/dev/null", "--count=10"])?;
    Ok(format!(
        "the capture failed with a whole file of {packets} packets, and the node lost nothing"
    ))
}

pub(super) fn low_memlock(stage: &mut Stage) -> Result<String> {
    let link = stage.bare()?;
    stage.load(Some(Load::default()));
    let wrapper = ["setpriv", "--bounding-set=-ipc_lock", "prlimit", "--memlock=65536"];
    stage.refusal(&wrapper, &link.far, &["--io=xdp"], "raise `ulimit -l`")?;
    fall_back(stage, &wrapper, &link.far, "would not lock the pool")
}

pub(super) fn no_capabilities(stage: &mut Stage) -> Result<String> {
    let link = stage.bare()?;
    stage.load(Some(Load::default()));
    stage.refusal(&["setpriv", "--bounding-set=-all"], &link.far, &[], "CAP_NET_RAW")?;
    let wrapper = ["setpriv", "--bounding-set=-all,+net_raw"];
    stage.refusal(&wrapper, &link.far, &["--io=xdp"], "CAP_BPF")?;
    fall_back(stage, &wrapper, &link.far, "not allowed to use XDP")
}

/// Beside packet sockets the host's stack gets every packet too, so its count must be closed first.
fn fall_back(stage: &mut Stage, wrapper: &[&str], end: &End, reason: &str) -> Result<String> {
    let load = stage.rest()?;
    stage.close_hosts()?;
    let node = stage.launch(wrapper, end, &[])?;
    ensure(
        node.banner().contains(reason),
        format!("the node did not say why it fell back:\n{}", node.banner()),
    )?;
    stage.nodes.push(Some(node));
    stage.load(load);
    Ok("--io xdp was refused with a fix; auto said why, and ran on packet sockets".into())
}
