//! Tests a real node with packets in every kind of tunnel, on VLANs, and with damaged headers.

use crate::rig::*;
use spillway::pool::Cache;
use spillway::port::{self, Intake, Io, Options};
use spillway::trace::Reader;
use spillway::units::ByteCount;
use spillway::wire::{Ethernet, Mac, TunnelKind};
use std::path::{Path, PathBuf};
use std::time::Instant;

#[test]
fn each_deflected_capture_comes_back_as_the_plain_packets() {
    needs_root!();
    let cable = Cable::new(4400, 1);
    let plain: Vec<_> = trace("deflected-plain").iter().map(|frame| frame[14..].to_vec()).collect();
    for (flags, io) in [
        (&[][..], "xdp-native-copy"),
        (&["--xdp-mode", "generic"], "xdp-generic-copy"),
        (&["--io", "packet"], "packet"),
    ] {
        let node = cable.start(flags);
        for kind in ["plain", "gre", "gretap", "erspan2", "vxlan", "ipip"] {
            trace(&format!("deflected-{kind}")).iter().for_each(|frame| cable.send(frame));
            assert!(cable.expect(24) == plain, "{kind} over {io}");
        }
        let status = settle(&node);
        assert_eq!((status.io.as_str(), status.reinjected), (io, 6 * 24));
    }
}

#[test]
fn every_tunnel_works_in_both_families_from_the_smallest_packet_to_mtu_9000() {
    needs_root!();
    for (mtu, largest) in [(1500, 1024), (3000, 2048), (9000, 8800)] {
        let cable = Cable::new(mtu, 1);
        for io in BOTH_IO_MODES {
            let node = cable.start(&["--io", io, "--feedback", "none"]);
            let mut sent = Vec::new();
            for &kind in TunnelKind::ALL {
                for (inner_ipv6, outer_ipv6, len) in [
                    (false, false, largest),
                    (false, true, 0),
                    (true, false, 4),
                    (true, true, largest),
                ] {
                    let packet = packet(host(inner_ipv6, 1), 7, sent.len() as u32, len);
                    cable.send(&cable.tunnelled(kind, 0, outer_ipv6, &packet));
                    assert!(
                        cable.next(TIMEOUT).unwrap().1 == packet,
                        "{kind} over {io} at MTU {mtu}"
                    );
                    sent.push(packet);
                }
            }
            assert_eq!(settle(&node).reinjected, 4 * TunnelKind::ALL.len() as u64);
        }
    }
}

#[test]
fn a_tagged_frame_returns_on_its_vlan_to_the_gateway() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    // A plain packet socket never shows a VLAN tag, so the test receives through a port, which
    // does.
    let mut options = Options::new(Intake::Deflected, ByteCount(2 << 20));
    options.io = Io::Packet;
    let mut tap =
        cable.pair.switch.with_interface(|it| port::open(&[it], &options, &mut drop)).unwrap();
    let mut cache = Cache::new(&tap.pool);
    for io in BOTH_IO_MODES {
        let _node = cable.start(&["--io", io, "--gateway", "02:00:00:00:00:09"]);
        let packet = packet(host(true, 1), 7, 0, 256);
        cable.send(&cable.header(&packet).on_vlan(42).frame(&packet));
        let (mut arrived, mut frame, deadline) = (Vec::new(), Vec::new(), Instant::now() + TIMEOUT);
        while arrived.is_empty() && Instant::now() < deadline {
            tap.ports[0][0].receive(&mut cache, &mut arrived);
        }
        tap.pool.copy_out(&arrived[0], &mut frame);
        let header = Ethernet::new(Mac([2, 0, 0, 0, 0, 9]), cable.pair.node.mac, 0x86dd);
        assert_eq!(frame, header.on_vlan(42).frame(&packet), "{io}");
    }
}

#[test]
fn bad_payloads_are_counted_by_reason_among_good_ones() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    for io in BOTH_IO_MODES {
        let node = cable.start(&["--io", io]);
        let good = flow(1, 4, 256);
        for (i, (at, byte)) in [(2, 9), (25, 1), (6, 0x20), (9, 6)].into_iter().enumerate() {
            let mut bad = good[i].clone();
            bad[at] = byte;
            cable.send(&cable.tunnelled(TunnelKind::Erspan3, 1, false, &bad));
            cable.send(&cable.plain(&good[i]));
        }
        assert_eq!(cable.expect(4), good);
        let status = settle(&node);
        let dropped =
            ["truncated", "malformed", "fragmented", "not_roce"].map(|it| status.dropped[it]);
        assert_eq!(dropped, [1; 4], "{status}");
    }
}

#[test]
fn a_tunnel_that_is_in_use_while_the_node_starts_is_opened_from_its_first_packet() {
    needs_root!();
    let (cable, packet) = (Cable::new(1500, 1), packet(host(false, 1), 7, 0, 64));
    let frame = cable.tunnelled(TunnelKind::Gre, 0, false, &packet);
    for io in BOTH_IO_MODES {
        let node = std::thread::scope(|scope| {
            let start = scope.spawn(|| cable.start(&["--io", io]));
            while !start.is_finished() {
                // The link may refuse a frame while the XDP program is attached.
                let _ = cable.socket.send(&frame);
                std::thread::sleep(std::time::Duration::from_micros(200));
            }
            start.join().unwrap()
        });
        let status = status(&node);
        assert_eq!(status.echo.as_ref().unwrap().other_packets, 0, "{status}");
    }
}

fn field(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../tests/traces/field/{name}.cap"))
}

fn field_frames(name: &str) -> Vec<Vec<u8>> {
    Reader::open(&field(name)).unwrap().map(|record| record.unwrap().frame.unwrap()).collect()
}

#[test]
fn two_tenants_and_a_spectrum_mirror_come_back_and_a_trimmed_packet_is_counted() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    for io in BOTH_IO_MODES {
        let node = cable.start(&["--io", io, "--max-hold=5s"]);
        let tenants = field_frames("two-tenants-node");
        cable.send(&tenants[0]);
        cable.expect(1);
        tenants[1..].iter().for_each(|frame| cable.send(frame));
        cable.expect(5);
        field_frames("spectrum-mirror").iter().for_each(|frame| cable.send(frame));
        cable.expect(2);
        cable.send(&cable.plain(&field_frames("trimmed")[1][14..]));
        let status = wait_for(&node, |status| status.dropped["truncated"] == 1);
        assert_eq!((status.reinjected, status.bounced, status.dropped["superseded"]), (8, 1, 0));
        assert!(status.warnings.iter().all(|it| !it.contains("resend")), "{:?}", status.warnings);
        let episodes = cable.output_of(&["episodes", CONTROL]);
        assert!(["on VLAN 30", "on VLAN 40"].iter().all(|it| episodes.contains(it)), "{episodes}");
    }
}

#[test]
fn the_labs_replay_finds_roce_under_headers_that_a_node_does_not_open() {
    needs_root!();
    let _lock = serial_lock();
    let replay = |name| {
        std::process::Command::new(LAB)
            .args(["replay", "--json"])
            .arg(field(name))
            .output()
            .unwrap()
    };
    for (name, packets) in
        [("two-tenants", 4), ("nested-tunnel", 2), ("other-overlay", 2), ("link-shim", 2)]
    {
        assert_eq!(Json::of(&replay(name))["verified"], packets, "{name}");
    }
    assert!(String::from_utf8_lossy(&replay("roce-v1").stderr).contains("RoCE v1"));
}
