//! Checks that the XDP program, as the kernel runs it, takes the same frames as the classifier in
//! Rust.

use crate::rig::*;
use crate::site::shell;
use spill_lab::Pair;
use spillway::host::Host;
use spillway::pool::Cache;
use spillway::port::{self, Intake, Io, Options};
use spillway::units::{ByteCount, Time};
use spillway::wire::credit::{Grant, Message};
use spillway::wire::marker::{Form, Marker, Signer};
use spillway::wire::{Address, Ethernet, Ip, Mac, Pause, Tunnel, TunnelKind, echo, protocol};
use std::collections::BTreeSet;
use std::time::Instant;

const FRAMES: u32 = 200_000;
const BATCH: u32 = 200;
/// Byte values that have a meaning in some header, such as protocol numbers and EtherTypes.
const HEADER_BYTES: [u8; 24] = [
    0, 1, 4, 6, 8, 17, 41, 44, 47, 60, 77, 0x12, 0x20, 0x45, 0x4f, 0x60, 0x81, 0x86, 0x88, 0xb0,
    0xb5, 0xb7, 0xe0, 0xff,
];

/// Valid frames of every kind, both those that the node takes and those that it leaves to the host.
fn seeds(cable: &Cable) -> Vec<Vec<u8>> {
    let mut seeds = vec![Pause::default().frame(cable.pair.switch.mac)];
    for ipv6 in [false, true] {
        let (source, own) = Pair::endpoints(ipv6);
        let inner = packet(host(ipv6, 1), 7, 0, 16);
        let header = cable.header(&inner);
        seeds.extend(
            [host(ipv6, 1), host(ipv6, 5), own].map(|to| cable.routed(&packet(to, 7, 0, 16))),
        );
        for (&kind, id) in TunnelKind::ALL.iter().flat_map(|kind| [(kind, 5), (kind, 77)]) {
            let tunnel = Tunnel { kind, id: kind.max_id().min(id), source, destination: own };
            seeds.extend(
                [header, header.on_vlan(7)].map(|outer| tunnel.wrap(outer, &header, &inner, 1)),
            );
        }
        let mut grant = header.frame(&[]);
        Message::Grant(Grant { queue: 1, epoch: 1, limit: 0, used: 0, wants_report: true })
            .append(source, own, &mut grant);
        seeds.push(grant);

        let (destination, mut ping) = (host(ipv6, 1), Vec::new());
        let marker = Marker {
            destination,
            dscp: 26,
            priority: 3,
            count: 1,
            serial: 1,
            sent_at: Time::ZERO,
            form: Form::Whole,
        };
        Signer { key: 1, port: 0, shard: 0 }.append(&marker, header, own, &mut ping);
        let reply = echo::reply(&Ip::parse(header.ether_type, &ping[14..]).unwrap(), &ping[14..]);
        seeds.extend([ping, cable.routed(&reply.unwrap())]);
    }
    // IPv6 with extension headers, and with IPv4 addresses mapped into it.
    let (source, own) = Pair::endpoints(true);
    let header = Ethernet::new(cable.pair.node.mac, cable.pair.switch.mac, own.ether_type());
    for last in [protocol::GRE, protocol::IPV6, protocol::UDP] {
        let payload = [
            &[44, 0, 0, 0, 0, 0, 0, 0, 60, 0, 0, 0, 0, 0, 0, 0, last, 0, 0, 0, 0, 0, 0, 0][..],
            &[0, 0, 0x12, 0xb7],
            &[0; 40],
        ]
        .concat();
        let mut frame = header.frame(&[]);
        Ip::new(source, own, 0, payload.len()).append(0, &mut frame);
        frame.extend(payload);
        seeds.push(frame.clone());
        frame[38..54].copy_from_slice(&Address::from([198, 18, 3, 1]).0);
        seeds.push(frame);
    }
    // The node takes more kinds of frame if they are addressed to its own MAC. So the seeds are
    // repeated with a virtual MAC, a container's and a stranger's.
    let mut others = Vec::new();
    for last in [7, 8, 9] {
        others
            .extend(seeds[1..].iter().map(|it| [&Mac([2, 0, 0, 0, 3, last]).0, &it[6..]].concat()));
    }
    seeds.extend(others);
    seeds
}

/// A VXLAN device, a virtual MAC, a container with a MAC on the port, and a container's network.
const SERVER: &str = "
    ip link add own up type vxlan id 77 dstport 4789
    ip link add link node0 name float address 02:00:00:00:03:07 up type macvlan
    bridge fdb add 02:00:00:00:03:08 dev node0
    ip link add pod up type veth peer inner
    ip link set inner up
    ip route add 198.18.2.4/30 dev pod
    echo 1 >/proc/sys/net/ipv4/ip_forward";

#[test]
fn the_xdp_program_and_the_rust_classifier_take_the_same_frames() {
    needs_root!();
    if spill_lab::skip_without(&["ip", "bridge"]) {
        return;
    }
    let (taken, refused) = compare(FRAMES, |host| host.clone().steered_to(host.port_macs()));
    assert!((FRAMES / 4..FRAMES * 3 / 4).contains(&taken) && refused > 1000, "{taken}, {refused}");
    let (taken, refused) = compare(FRAMES / 10, Host::observing);
    assert!((FRAMES / 40..FRAMES * 3 / 40).contains(&taken) && refused == 0, "{taken}, {refused}");
}

/// Sends `count` frames, with the host in this `mode`. Returns how many were taken, and how many refused.
fn compare(count: u32, mode: fn(Host) -> Host) -> (u32, u64) {
    let cable = Cable::new(1500, 1);
    shell(&cable.pair.node, SERVER);
    let mut options = Options::new(Intake::Deflected, ByteCount(32 << 20));
    options.io = Io::Xdp;
    let allowed = ["198.18.0.0/17", "2001:db8::/44"].map(|it| it.parse().unwrap());
    let open = |interface| {
        let ports = [interface];
        let mut opened = port::open(&ports, &options, &mut drop)?;
        let host = mode(Host::of(&ports, &[])?.allowing(&allowed));
        opened.attachment.set_host(&host).map(|()| (opened, host))
    };
    let (mut opened, host) = cable.pair.node.with_interface(open).unwrap();
    let (mut cache, mut packets, seeds, mut state) =
        (Cache::new(&opened.pool), Vec::new(), seeds(&cable), 1u64);
    let mut random = |below: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % below
    };

    let mut taken_in_all = 0;
    for first in (0..count).step_by(BATCH as usize) {
        let mut generate = |number: u32| {
            let mut frame = seeds[random(seeds.len())].clone();
            for _ in 0..random(4) {
                let at = 12 + random(frame.len().min(90) - 12);
                frame[at] = if random(3) == 0 {
                    random(256) as u8
                } else {
                    HEADER_BYTES[random(HEADER_BYTES.len())]
                };
            }
            frame.truncate(if random(5) == 0 { 18 + random(90) } else { usize::MAX });
            // Neither classifier reads the source MAC, so a number there makes each frame unique.
            frame[8..12].copy_from_slice(&number.to_be_bytes());
            frame
        };
        // Both classifiers take a valid pause frame, so one marks the end of the batch.
        let frames =
            Vec::from_iter((first..first + BATCH).map(&mut generate).chain([seeds[0].clone()]));
        frames.iter().for_each(|frame| cable.send(frame));
        let (mut taken, deadline) = (BTreeSet::new(), Instant::now() + TIMEOUT);
        while !taken.contains(&seeds[0]) {
            assert!(Instant::now() < deadline);
            opened.ports[0][0].receive(&mut cache, &mut packets);
            for packet in packets.drain(..) {
                taken.insert(opened.pool.head(&packet).to_vec());
                cache.free(packet);
            }
        }
        for frame in &frames {
            assert_eq!(
                taken.contains(frame),
                host.leaves_to_node(frame),
                "by XDP and in Rust: {frame:02x?}"
            );
        }
        taken_in_all += taken.len() as u32;
    }
    (taken_in_all, opened.attachment.refused(0))
}
