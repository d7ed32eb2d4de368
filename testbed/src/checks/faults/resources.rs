//! Tests a node on a server that lacks disk space, lockable memory or capabilities.

use super::fixture::Fixture;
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

/// A file system of 1 MiB. It is mounted nowhere, so it disappears when its descriptor is closed.
fn small_disk() -> rustix::io::Result<OwnedFd> {
    let context = fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_set_string(&context, "size", "1m")?;
    fsconfig_create(&context)?;
    fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())
}

pub(super) fn disk_full(fixture: &mut Fixture) -> Result<String> {
    fixture.start_one_node(&[])?;
    let disk = small_disk().context("cannot make a small file system")?;
    let path = format!("/proc/{}/fd/{}/some.pcapng", std::process::id(), disk.as_raw_fd());
    let capture = |fixture: &Fixture, flags: &[&str]| {
        fixture.node(0).run_command(&fixture.lab, &[&["capture", "-w"], flags].concat())
    };
    let said = fixture
        .losing_nothing(|fixture| Ok(capture(fixture, &[&path]).err().map(|it| it.to_string())))?;
    ensure(
        said.as_ref().is_some_and(|it| it.contains("No space left")),
        format!("the capture said {said:?}"),
    )?;
    let mut reader = Reader::open(path.as_ref())?;
    let packets = reader.by_ref().collect::<Result<Vec<_>>>()?.len();
    ensure(packets > 0 && !reader.ends_early(), "the file is not whole")?;
    capture(fixture, &["/dev/null", "--count=10"])?;
    Ok(format!(
        "the capture failed with a whole file of {packets} packets, and the node lost nothing"
    ))
}

pub(super) fn low_memlock(fixture: &mut Fixture) -> Result<String> {
    let veth = fixture.add_empty_server()?;
    fixture.set_load(Some(Load::default()));
    let wrapper = ["setpriv", "--bounding-set=-ipc_lock", "prlimit", "--memlock=65536"];
    fixture.expect_refusal(&wrapper, &veth.far, &["--io=xdp"], "raise `ulimit -l`")?;
    fall_back(fixture, &wrapper, &veth.far, "would not lock the pool")
}

pub(super) fn no_capabilities(fixture: &mut Fixture) -> Result<String> {
    let veth = fixture.add_empty_server()?;
    fixture.set_load(Some(Load::default()));
    fixture.expect_refusal(&["setpriv", "--bounding-set=-all"], &veth.far, &[], "CAP_NET_RAW")?;
    let wrapper = ["setpriv", "--bounding-set=-all,+net_raw"];
    fixture.expect_refusal(&wrapper, &veth.far, &["--io=xdp"], "CAP_BPF")?;
    fall_back(fixture, &wrapper, &veth.far, "not allowed to use XDP")
}

/// Checks that a node falls back to packet sockets, and gives `reason` for it. With packet sockets
/// the server's network stack gets every packet too, so the fixture first stops counting that
/// stack's discards as losses.
fn fall_back(fixture: &mut Fixture, wrapper: &[&str], end: &End, reason: &str) -> Result<String> {
    let load = fixture.quiesce()?;
    fixture.close_hosts()?;
    let node = fixture.launch(wrapper, end, &[])?;
    ensure(
        node.banner().contains(reason),
        format!("the node did not say why it fell back:\n{}", node.banner()),
    )?;
    fixture.nodes.push(Some(node));
    fixture.set_load(load);
    Ok("--io xdp was refused with a fix; auto said why, and ran on packet sockets".into())
}
