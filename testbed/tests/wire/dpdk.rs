//! Tests a node on DPDK. It is the zero-copy client of a memif link, whose server is `testpmd`:
//!
//! ```text
//! switch0 ── veth ── testpmd ── memif ── node, with the tap node0
//! ```

use crate::rig::*;
use crate::site::{Site, echo, shell};
use rustix::process::Signal;
use spill_lab::{End, KillOnDrop, Namespace, NodeProcess, Pair};
use spill_node::{Command, Losses};
use spillway::wire::TunnelKind;
use std::io::{BufRead, BufReader};
use std::process::{self, Stdio};
use std::sync::Arc;
use tempfile::TempDir;

/// Where an IPv4 header has its destination.
const DESTINATION: std::ops::Range<usize> = 16..20;

struct Memif {
    testpmd: KillOnDrop,
    folder: TempDir,
}

impl Memif {
    /// Puts the link between the cable's veth and its node, whose end becomes a persistent tap in a
    /// new namespace, with the same name, MAC and addresses.
    fn insert(cable: &mut Cable, queues: u32) -> Self {
        let node =
            End { namespace: Arc::new(Namespace::new().unwrap()), ..cable.pair.node.clone() };
        let veth = std::mem::replace(&mut cable.pair.node, node);
        let mtu = veth.with_interface(|it| Ok(it.mtu)).unwrap();
        shell(&veth, "ip address flush dev node0; ip link set node0 address 02:00:00:00:00:99");
        cable.pair.switch.with_interface(|it| it.finish_packets()).unwrap();
        let (v4, v6) = (Pair::endpoints(false).1, Pair::endpoints(true).1);
        shell(
            &cable.pair.node,
            &format!(
                "ip tuntap add node0 mode tap
             ip link set node0 address {} mtu {mtu} up
             ip address add {v4}/24 dev node0
             ip address add {v6}/64 dev node0 nodad
             ip route add 198.18.0.0/15 via 198.18.3.254
             ip route add 2001:db8::/32 via 2001:db8:3::254",
                cable.pair.node.mac
            ),
        );
        let folder = TempDir::new().unwrap();
        let socket = folder.path().join("memif");
        let mut command = process::Command::new("nice");
        command.args(["stdbuf", "-oL", "dpdk-testpmd"]);
        command.args(["--no-huge", "--no-pci", "--no-shconf", "--no-telemetry"]);
        let cores = Vec::from_iter(spillway::host::allowed_cores().iter().map(usize::to_string));
        command.args(["-m256", &format!("--lcores=(0,1)@({})", cores.join(","))]).args([
            format!("--vdev=net_af_packet0,iface=node0,qpairs={queues},framesz=8192,blocksz=8192,framecnt=4096"),
            format!("--vdev=net_memif0,role=server,bsize=8192,{}", on_socket(&socket)),
        ]);
        command.args(["--", "--total-num-mbufs=8191", "--mbuf-size=8320", "--disable-link-check"]);
        command.args([format!("--rxq={queues}"), format!("--txq={queues}")]);
        command
            .env("RUNTIME_DIRECTORY", folder.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let testpmd = veth.namespace.enter(|| Ok(command.stderr(Stdio::null()).spawn().unwrap()));
        let mut this = Self { testpmd: KillOnDrop(testpmd.unwrap()), folder };
        let mut said = BufReader::new(this.testpmd.0.stdout.as_mut().unwrap()).lines();
        assert!(said.any(|line| line.unwrap().contains("Press enter")), "testpmd did not start");
        this
    }

    fn device(&self) -> String {
        let socket = on_socket(&self.folder.path().join("memif"));
        format!("--dpdk-device=net_memif0,zero-copy=yes,{socket}")
    }

    /// Starts a node, and waits until its server can ping the switch.
    fn start(&self, cable: &Cable, flags: &[&str]) -> NodeProcess {
        let node = cable.start(&[flags, &[&self.device()]].concat());
        assert_eq!(wait_for(&node, |it| it.ports[0].carrier).io, "dpdk");
        shell(&cable.pair.node, "ping -c1 -i0.1 -w20 198.18.3.254");
        node
    }
}

fn on_socket(path: &std::path::Path) -> String {
    format!("socket={},socket-abstract=no", path.display())
}

fn cable_with_memif(queues: u32) -> Option<(Cable, Memif)> {
    if spill_lab::skip_without_root() || spill_lab::skip_without(&["dpdk-testpmd", "ip", "ping"]) {
        return None;
    }
    let mut cable = Cable::new(4400, queues);
    let memif = Memif::insert(&mut cable, queues);
    Some((cable, memif))
}

/// Sends `frames` to a node, no faster than it takes them in.
fn fill(cable: &Cable, node: &NodeProcess, frames: impl Iterator<Item = Vec<u8>>) {
    let mut total = status(node).received;
    for burst in Vec::from_iter(frames).chunks(200) {
        burst.iter().for_each(|frame| cable.send(frame));
        total += burst.len() as u64;
        wait_for(node, |it| it.received == total);
    }
}

/// A driver frees sent frames only when it sends again, so some are always still with it.
fn assert_frames_add_up(node: &NodeProcess) {
    let status = wait_for(node, |it| it.held == 0);
    assert_eq!(status.frames.values().sum::<u64>(), status.pool.frames, "{status}");
    assert!(status.frames["free"] + 2 * 3000 > status.pool.frames, "{status}");
    assert_eq!(status.received, status.reinjected + status.dropped_total(), "{status}");
}

#[test]
fn a_deep_backlog_of_full_frames_in_every_tunnel_comes_back_whole_from_two_workers() {
    let Some((cable, memif)) = cable_with_memif(2) else { return };
    let node = memif.start(&cable, &["--workers=2", "--feedback=none", "--pool", "128MiB"]);
    node.ask(Command::Pause).unwrap();
    let flows = [1, 2, 3, 4, 5, 6].map(|to| flow(to, 500, 4096));
    for (i, part) in flows.iter().enumerate() {
        let kind = [TunnelKind::Gre, TunnelKind::Vxlan, TunnelKind::Erspan3][i % 3];
        fill(&cable, &node, part.iter().map(|it| cable.tunnelled(kind, 1, i < 3, it)));
    }
    assert_eq!((status(&node).held, status(&node).workers), (3000, 2));
    node.ask(Command::Resume).unwrap();
    let mut back = cable.expect(3000);
    back.sort_by_key(|packet| packet[DESTINATION].to_vec());
    assert!(back == flows.concat());
    assert_frames_add_up(&node);
    let drained = finish(cable.spawn(&["drain", CONTROL, "--settle=10ms", "--timeout=10s"]));
    assert!(drained.status.success(), "{drained:?}");
}

#[test]
fn with_a_full_pool_drops_are_counted_and_the_server_is_still_reached() {
    let Some((cable, memif)) = cable_with_memif(1) else { return };
    let node = memif.start(&cable, &["--pool", "16MiB"]);
    node.ask(Command::Pause).unwrap();
    // Each destination takes most of what the earlier ones have left.
    let packets = [flow(1, 2400, 4096), flow(2, 800, 4096), flow(3, 400, 4096), flow(4, 400, 4096)];
    let packets = packets.concat();
    fill(&cable, &node, packets.iter().map(|it| cable.plain(it)));
    let full = status(&node);
    assert!(full.held > 1500 && full.dropped["pool_full"] > 0, "{full}");
    shell(&cable.pair.switch, "ping -c1 -w20 -s4000 198.18.3.1; ping -c1 -w20 2001:db8:3::1");
    node.ask(Command::Resume).unwrap();
    let mut back = cable.expect(full.held as usize);
    back.sort_by_key(|packet| packet[DESTINATION].to_vec());
    assert!(back.iter().is_sorted_by_key(|it| packets.iter().position(|sent| sent == it).unwrap()));
    assert_frames_add_up(&node);
}

#[test]
fn routed_traffic_gets_its_window_and_the_operators_commands_work() {
    let Some(mut site) = Site::new(1) else { return };
    if spill_lab::skip_without(&["dpdk-testpmd"]) {
        return;
    }
    let memif = Memif::insert(&mut site.cable, 1);
    let (cable, file) = (&site.cable, memif.folder.path().join("config.toml"));
    std::fs::write(&file, "version = 2").unwrap();
    let node = memif.start(cable, &["--config", file.to_str().unwrap(), "--max-hold=60s"]);
    let verified = finish(cable.spawn(&["verify", "--iface=node0", "--to", "198.18.1.1"]));
    assert!(verified.status.success(), "{verified:?}");

    site.slow_port(48_000);
    site.burst(&node, 1000);
    let after = wait_for(&node, |it| echo(it).replies > 0);
    assert_eq!((after.reinjected, after.losses), (1000, Losses::default()));

    let pcap = memif.folder.path().join("capture.pcapng");
    let mut capture = cable.spawn(&["capture", CONTROL, "-c", "4", "-w", pcap.to_str().unwrap()]);
    poll("the capture to end", || {
        site.burst(&node, 2);
        capture.try_wait().unwrap()
    });
    assert_eq!(spillway::trace::Reader::open(&pcap).unwrap().count(), 4);
    std::fs::write(&file, "version = 2\nrate = '1G'").unwrap();
    assert!(finish(cable.spawn(&["reload", CONTROL])).status.success());
    assert_eq!(status(&node).ports[0].rate_bps, 1_000_000_000);

    node.ask(Command::Pause).unwrap();
    let (psns, before) = (site.next_psns(20), status(&node).received);
    site.send(&node, psns.clone(), 64);
    wait_for(&node, |it| it.received == before + 20);
    node.signal(Signal::TERM).unwrap();
    assert!(site.arrivals().take(20).map(|it| it.0).eq(psns));
    assert!(node.wait().unwrap().0.success());
}

#[test]
fn a_node_that_is_killed_leaves_nothing_and_can_start_again() {
    needs_root!();
    let (namespace, folder) = (Arc::new(Namespace::new().unwrap()), TempDir::new().unwrap());
    let end = End { namespace, name: "spill0".into(), mac: Default::default() };
    let device = format!("--dpdk-device=net_vhost0,iface={}/vhost", folder.path().display());
    for _ in 0..2 {
        let node = NodeProcess::start(LAB.as_ref(), &end, &[&device, "--pool=16MiB"]).unwrap();
        let runtime = format!("/var/run/dpdk/spillway-{}", node.id());
        assert!(
            end.with_interface(|it| Ok(it.is_up && !it.has_carrier && it.mtu == 4400)).unwrap()
        );
        drop(node);
        assert!(end.with_interface(|_| Ok(())).is_err() && !std::fs::exists(runtime).unwrap());
    }
}

#[test]
fn each_obstacle_is_named_with_its_fix() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    let tap = End { name: "spill0".into(), ..cable.pair.node.clone() };
    let server = "--dpdk-device=net_memif0,role=server";
    let start = |end, flags: &[&str]| {
        NodeProcess::start(LAB.as_ref(), end, &[flags, &["--pool=16MiB"]].concat())
    };
    let refuses = |end, flags: &[&str], words: &str| {
        let error = start(end, flags).err().expect("it started").to_string();
        assert!(error.contains(words) && error.contains("fix: "), "{flags:?}: {error}");
    };
    refuses(&cable.pair.node, &["--io=dpdk"], "name the device with --dpdk-device");
    refuses(&cable.pair.node, &[server], "is not a tap");
    refuses(&tap, &["--dpdk-device=net_nothing0"], "install the device's driver");
    refuses(&tap, &["--dpdk-device=ffff:ff:1f.7"], "there is no PCI device");
    refuses(&tap, &["--dpdk-device=net_memif0"], "start a memif server before its client");
    refuses(&tap, &["--dpdk-device=net_af_packet0,iface=node0", "--workers=2"], "pass --workers 1");
    refuses(&tap, &[server, "--io=xdp"], "leave out one of the two");
    let _running = start(&tap, &[server]).unwrap();
    refuses(&tap, &[server], "another process has the tap");
}
