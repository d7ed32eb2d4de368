//! Tests the engine in virtual time, on a real pool.

mod decapsulation;
mod echo;
mod shortcuts;
mod steering;
mod tenants;

use super::*;
use crate::Config;
use spillway::units::{ByteCount, Rate};
use spillway::wire::credit::{Grant, Message, Report};
use spillway::wire::{
    Address, Encapsulation, Ethernet, Ip, Mac, Opcode, Psn, RoceBuilder, Tunnel, TunnelKind,
};
use std::time::Duration;

const OWN: Mac = Mac([2, 0, 0, 0, 0, 1]);
const SWITCH: Mac = Mac([2, 0, 0, 0, 0, 2]);
const OTHER: Mac = Mac([2, 0, 0, 0, 0, 3]);

struct Rig {
    shards: Vec<Engine>,
    cache: Cache,
    now: Time,
}

impl Rig {
    fn new(shards: usize, gateway: Option<Mac>) -> Self {
        Self::with(Config { feedback: Feedback::None, ..Config::default() }, shards, gateway)
    }

    fn with(config: Config, shards: usize, gateway: Option<Mac>) -> Self {
        let pool = Pool::new(ByteCount(4 << 20), 2368).unwrap();
        let link = Arc::new(Link::new(Rate::from_mbps(10_000), Rate::from_mbps(10_000)));
        let config = EngineConfig { queues: config, gateways: vec![gateway], ..Default::default() };
        Self {
            shards: Engine::shards(&config, (0, OWN), &link, &pool, shards),
            cache: Cache::new(&pool),
            now: Time::ZERO,
        }
    }

    /// Gives `frame` to the first shard, and delivers what that hands over.
    fn receive(&mut self, frame: &[u8]) {
        let mut arrived = vec![self.cache.store(frame).unwrap()];
        self.shards[0].handle_frames(self.now, &mut arrived, &mut self.cache);
        for node in &mut self.shards {
            node.handle_handovers(self.now, 1, &mut arrived, &mut self.cache);
        }
    }

    /// All that leaves in the next 100 ms. By then every frame must be back in the pool.
    fn drain(&mut self) -> Vec<Vec<u8>> {
        let mut leaving = Vec::new();
        for _ in 0..100 {
            self.now += Duration::from_millis(1);
            for node in &mut self.shards {
                node.poll_transmit(self.now, usize::MAX, &mut leaving, &mut self.cache);
            }
        }
        let take = |packet| {
            let frame = self.cache.pool().segments(&packet).flatten().copied().collect();
            self.cache.free(packet);
            frame
        };
        let frames = leaving.into_iter().map(take).collect();
        assert_eq!(self.cache.available(), self.cache.pool().frames());
        frames
    }

    fn counters(&self) -> &Counters {
        &self.shards[0].counters
    }
}

fn host(ipv6: bool, last: u8) -> Address {
    if ipv6 { format!("2001:db8::{last}") } else { format!("198.18.0.{last}") }.parse().unwrap()
}

fn packet(ipv6: bool, to: u8, psn: u32, len: usize) -> Vec<u8> {
    let body: Vec<u8> = (0..len).map(|i| (i % 253) as u8).collect();
    RoceBuilder::new(host(ipv6, 200), host(ipv6, to), 7, Psn::new(psn)).packet(&body)
}

fn header(to: Mac, from: Mac, packet: &[u8]) -> Ethernet {
    Ethernet::new(to, from, Ip::ether_type_of(packet))
}

fn plain(packet: &[u8]) -> Vec<u8> {
    header(OWN, SWITCH, packet).frame(packet)
}

fn tunnelled(kind: TunnelKind, ipv6: bool, outer: Ethernet, packet: &[u8]) -> Vec<u8> {
    let tunnel = Tunnel { kind, id: 0, source: host(ipv6, 254), destination: host(ipv6, 253) };
    tunnel.wrap(outer, &header(OTHER, OTHER, packet).on_vlan(99), packet, 0)
}

#[test]
fn every_tunnel_and_family_returns_to_its_sender_on_the_same_vlan() {
    let mut rig = Rig::new(1, None);
    for &kind in TunnelKind::ALL {
        for (inner_ipv6, outer_ipv6) in [(false, false), (false, true), (true, false), (true, true)]
        {
            // The inner VLAN tag has priority 0. If the tunnel carries no tag, DSCP 26 gives 3.
            let priority = if kind.carries_ethernet() { 0 } else { 3 };
            let packet = packet(inner_ipv6, 1, 0, 8800);
            rig.receive(&tunnelled(
                kind,
                outer_ipv6,
                header(OWN, SWITCH, &packet).on_vlan(7),
                &packet,
            ));
            assert_eq!(
                rig.drain(),
                [header(SWITCH, OWN, &packet).on_vlan(7).with_priority(priority).frame(&packet)]
            );
        }
    }
}

#[test]
fn a_gateway_replaces_the_sender_but_a_mirrored_frame_keeps_its_header() {
    let gateway = Mac([2, 0, 0, 0, 0, 9]);
    let mut rig = Rig::new(1, Some(gateway));
    let packet = packet(false, 1, 0, 64);
    let mirrored = header(OTHER, SWITCH, &packet).frame(&packet);
    rig.receive(&plain(&packet));
    rig.receive(&mirrored);
    assert_eq!(rig.drain(), [header(gateway, OWN, &packet).frame(&packet), mirrored]);
}

#[test]
fn padding_is_cut_off_and_a_bounce_gets_its_ttl_back_wherever_the_icrc_lies() {
    let mut rig = Rig::new(1, None);
    for (ipv6, len) in (2020..2064).step_by(4).flat_map(|len| [(false, len), (true, len)]) {
        let packet = packet(ipv6, 1, len as u32, len);
        rig.receive(&[plain(&packet), vec![0xee; 6]].concat());
        let first = rig.drain();
        assert_eq!(first[0][14..], packet);

        let mut routed = packet.clone();
        let ip = Ip::parse(Ip::ether_type_of(&packet), &packet).unwrap();
        Ip { ttl: ip.ttl - 1, ..ip }.update(&mut routed);
        rig.receive(&tunnelled(TunnelKind::Gre, false, header(OWN, SWITCH, &packet), &routed));
        assert_eq!(rig.drain(), first);
    }
    assert_eq!((rig.counters().received, rig.counters().bounced), (44, 22));
}

#[test]
fn bad_frames_are_counted_by_reason_and_displace_nothing() {
    let mut rig = Rig::new(1, None);
    let good = packet(false, 1, 0, 64);
    let changed = |at: usize, byte: u8| {
        let mut packet = good.clone();
        packet[at] = byte;
        tunnelled(TunnelKind::Vxlan, false, header(OWN, SWITCH, &packet), &packet)
    };
    rig.receive(&plain(&good));
    for (frame, reason) in [
        (plain(&good[..60]), DropReason::Truncated),
        (changed(25, 1), DropReason::Malformed),
        (changed(6, 0x20), DropReason::Fragmented),
        (changed(9, 6), DropReason::NotRoce),
    ] {
        rig.receive(&frame);
        assert_eq!(rig.counters().dropped[reason as usize], 1, "{reason:?}");
    }
    assert_eq!((rig.drain().len(), rig.counters().received), (1, 5));
}

#[test]
fn a_packet_that_a_switch_cut_or_trimmed_counts_as_truncated() {
    let mut rig = Rig::new(1, None);
    for ipv6 in [false, true] {
        let cut = packet(ipv6, 1, 0, 1024)[..200].to_vec();
        let mut trimmed = cut.clone();
        let (at, len) = if ipv6 { (4, 160u16) } else { (2, 200) };
        trimmed[at..at + 2].copy_from_slice(&len.to_be_bytes());
        for packet in [cut, trimmed] {
            let outer = header(OWN, SWITCH, &packet).on_vlan(7);
            rig.receive(&plain(&packet));
            for &kind in TunnelKind::ALL {
                rig.receive(&tunnelled(kind, ipv6, outer, &packet));
            }
        }
    }
    let sent = 4 * (1 + TunnelKind::ALL.len() as u64);
    assert_eq!(
        (rig.counters().dropped[DropReason::Truncated as usize], rig.drain().len()),
        (sent, 0)
    );
}

#[test]
fn destinations_spread_over_the_shards_and_each_cnp_counts_once() {
    let mut rig = Rig::new(2, None);
    for to in 1..=40 {
        let mut cnp = RoceBuilder::new(host(false, to), host(false, 200), 7, Psn::new(0));
        cnp.opcode = Opcode::CNP;
        rig.receive(&plain(&packet(false, to, 0, 64)));
        rig.receive(&plain(&cnp.packet(&[0; 16])));
    }
    assert_eq!(rig.drain().len(), 40, "feedback is not reinjected");
    assert!(rig.shards.iter().all(|node| node.counters.received > 5));
    assert_eq!(rig.shards.iter().map(|node| node.counters.cnp).sum::<u64>(), 40);
}

#[test]
fn a_stopping_node_takes_back_its_own_packets_and_no_others() {
    let mut rig = Rig::new(1, None);
    let mut own = packet(true, 1, 0, 64);
    rig.receive(&plain(&own));
    let first = rig.drain();
    rig.shards[0].admission = Admission::BouncesOnly;
    own[7] -= 1;
    rig.receive(&plain(&own));
    rig.receive(&plain(&packet(true, 1, 1, 64)));
    assert_eq!(rig.drain(), first);
    assert_eq!(rig.counters().dropped[DropReason::Stopping as usize], 1);
}

#[test]
fn a_grant_finds_its_queue_on_any_shard_and_a_heartbeat_is_answered() {
    let mut config = Config::default();
    (config.feedback, config.grant_timeout) = (Feedback::Credit, Duration::from_secs(9));
    let mut rig = Rig::with(config, 2, None);
    let (switch, node) = (host(true, 254), host(true, 253));
    let frame_of = |message: Message, (from, to), header: Ethernet| {
        let mut frame = header.frame(&[]);
        message.append(from, to, &mut frame);
        frame
    };
    for queue in 1..=8 {
        let packets = [0, 1].map(|psn| packet(true, queue as u8, psn, 36));
        let (inward, outward) =
            (header(OWN, SWITCH, &packets[0]), header(SWITCH, OWN, &packets[0]));
        let tunnel =
            Tunnel { kind: TunnelKind::Vxlan, id: queue, source: switch, destination: node };
        packets.iter().for_each(|packet| rig.receive(&tunnel.wrap(inward, &inward, packet, 0)));
        let grant = Grant { queue, epoch: 5, limit: 200, used: 0, wants_report: true };
        rig.receive(&frame_of(Message::Grant(grant), (switch, node), inward));
        let left = rig.drain();
        let ip = Ip::parse(outward.ether_type, &left[0][14..]).unwrap();
        let Ok(Message::Report(Report { spare_bps, .. })) = Message::parse(&ip, &left[0][14..])
        else {
            panic!("the first frame is no report")
        };
        assert!((9_999_000_000..=10_000_000_000).contains(&spare_bps));
        let report = Report { queue, epoch: 5, wanted: 200, sent: 0, is_closed: false, spare_bps };
        let report = frame_of(Message::Report(report), (node, switch), outward);
        assert_eq!(left, [report, outward.frame(&packets[0]), outward.frame(&packets[1])]);
    }
}

#[test]
fn a_growing_queue_marks_its_packets_and_their_icrcs_still_verify() {
    let config = Config { ecn: Some("1000".parse().unwrap()), ..Config::default() };
    let mut rig = Rig::with(config, 1, None);
    (0..5).for_each(|psn| rig.receive(&plain(&packet(false, 1, psn, 400))));
    let is_marked = |frame: &Vec<u8>| {
        let (_, roce) = Encapsulation::with_roce(frame).unwrap();
        assert!(spillway::wire::icrc::verify(&roce, &frame[14..]));
        roce.ip.is_marked()
    };
    assert_eq!(
        Vec::from_iter(rig.drain().iter().map(is_marked)),
        [false, false, false, true, true]
    );
}
