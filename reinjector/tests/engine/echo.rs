//! Tests the engine in echo mode: the frames of its markers, which replies it accepts, and which
//! other packets it passes on.

use super::*;
use spillway::wire::{echo, protocol};

const GATEWAY: Mac = Mac([2, 0, 0, 0, 0, 9]);
/// How many packets with a payload of about 1,000 bytes leave before the first reply. They fill half
/// of a window of 40,000 bytes.
const WINDOWFUL: usize = 17;

fn rig(shards: usize, gateway: Option<Mac>) -> Rig {
    let mut config = Config::default();
    (config.feedback, config.window, config.seed) = (Feedback::Echo, ByteCount(40_000), 77);
    let mut rig = Rig::with(config, shards, gateway);
    let own = MarkerSources::among([false, true].map(|ipv6| host(ipv6, 253)));
    rig.shards.iter_mut().for_each(|node| node.echo.of_interface = own);
    rig
}

/// The frames that leave in the next 500 µs, which is too soon for a retry. The first list has the
/// RoCEv2 data, and the second has all other frames.
fn leaving(rig: &mut Rig) -> (Vec<Vec<u8>>, Vec<Vec<u8>>) {
    let mut packets = Vec::new();
    for _ in 0..5 {
        rig.now += Duration::from_micros(100);
        for node in &mut rig.shards {
            node.poll_transmit(rig.now, usize::MAX, &mut packets, &mut rig.cache);
        }
    }
    let take = |packet| {
        let frame = rig.cache.pool().head(&packet).to_vec();
        rig.cache.free(packet);
        frame
    };
    packets.into_iter().map(take).partition(|frame| Encapsulation::with_roce(frame).is_ok())
}

fn headers(frame: &[u8]) -> (Ethernet, Ip) {
    let ethernet = Ethernet::parse(frame).unwrap();
    (ethernet, Ip::parse(ethernet.ether_type, &frame[ethernet.header_len()..]).unwrap())
}

fn reply_to(marker: &[u8]) -> Vec<u8> {
    let (ethernet, ip) = headers(marker);
    plain(&echo::reply(&ip, &marker[ethernet.header_len()..]).unwrap())
}

fn udp(to: Address) -> Vec<u8> {
    let mut packet = Vec::new();
    Ip::new(host(!to.is_ipv4(), 200), to, protocol::UDP, 8).append(0, &mut packet);
    [packet, vec![0, 9, 0, 9, 0, 8, 0, 0]].concat()
}

#[test]
fn shards_that_split_a_host_keep_their_own_packets_and_together_fill_one_window() {
    let mut rig = rig(1, None);
    let mut config = EngineConfig {
        splits_hosts: true,
        marker_sources: MarkerSources::among([host(false, 253)]),
        ..EngineConfig::default()
    };
    (config.queues.feedback, config.queues.window) = (Feedback::Echo, ByteCount(40_000));
    let (pool, link) =
        (Pool::new(ByteCount(4 << 20), 2368).unwrap(), Arc::clone(&rig.shards[0].link));
    (rig.shards, rig.cache) =
        (Engine::shards(&config, (0, OWN), &link, &pool, 2), Cache::new(&pool));
    for shard in &mut rig.shards {
        let store = |psn| rig.cache.store(&plain(&packet(false, 1, psn, 1060))).unwrap();
        let mut arrived = Vec::from_iter((0..30).map(store));
        shard.handle_frames(rig.now, &mut arrived, &mut rig.cache);
        assert_eq!(shard.held(), 30);
    }
    let (data, markers) = leaving(&mut rig);
    assert_eq!(data.len(), WINDOWFUL / 2 * 2);
    // Every reply comes in at the first shard, and must still open its own shard's share.
    markers.iter().for_each(|marker| rig.receive(&reply_to(marker)));
    leaving(&mut rig);
    assert!(rig.shards.iter().all(|shard| shard.held() < 30 - WINDOWFUL / 2));
}

#[test]
fn markers_take_the_datas_vlan_and_class_and_their_replies_reach_any_shard() {
    let mut rig = rig(4, None);
    for (ipv6, to) in (1..=8).map(|to| (to % 2 == 0, to)) {
        for packet in (0..WINDOWFUL as u32 + 5)
            .map(|psn| packet(ipv6, to, psn, 1060 - 20 * usize::from(ipv6)))
        {
            rig.receive(&header(OWN, SWITCH, &packet).on_vlan(7).frame(&packet));
        }
        let (data, markers) = leaving(&mut rig);
        assert_eq!(data.len(), WINDOWFUL);
        for (ethernet, ip) in markers.iter().map(|it| headers(it)) {
            assert_eq!(ethernet, headers(&data[0]).0);
            assert_eq!(
                (ip.source, ip.destination, ip.dscp()),
                (host(ipv6, 253), host(ipv6, to), 26)
            );
        }
        rig.receive(&reply_to(markers.last().unwrap()));
        assert_eq!(leaving(&mut rig).0.len(), 5);
    }
    let total = |count: fn(&Counters) -> u64| rig.shards.iter().map(|it| count(&it.counters)).sum();
    let counts: [u64; 2] = [total(|it| it.received), total(|it| it.reinjected)];
    assert_eq!(counts, [8 * (WINDOWFUL as u64 + 5); 2]);
    assert_eq!(rig.cache.available(), rig.cache.pool().frames());
}

#[test]
fn a_reply_with_any_bit_changed_or_from_another_host_does_not_open_the_window() {
    const COVERED: [std::ops::Range<usize>; 3] = [26..30, 38..42, 50..76];
    let mut rig = rig(2, None);
    (0..30).for_each(|psn| rig.receive(&plain(&packet(false, 1, psn, 1060))));
    let reply = reply_to(leaving(&mut rig).1.last().unwrap());
    for (at, bit) in COVERED.into_iter().flatten().flat_map(|at| (0..8).map(move |bit| (at, bit))) {
        let mut forged = reply.clone();
        forged[at] ^= 1 << bit;
        rig.receive(&forged);
    }
    (50..reply.len()).for_each(|len| rig.receive(&reply[..len]));
    assert_eq!((leaving(&mut rig).0.len(), rig.counters().echo.forged_replies), (0, 34 * 8 + 26));
    rig.receive(&reply);
    assert_eq!(leaving(&mut rig).0.len(), 30 - WINDOWFUL);
}

#[test]
fn a_reply_that_comes_by_another_port_is_set_aside_for_the_one_that_sent_its_marker() {
    let (mut first, mut second) = (rig(1, None), rig(1, None));
    second.shards[0].echo.signer.port = 1;
    second.receive(&plain(&packet(false, 1, 0, 64)));
    first.receive(&reply_to(&leaving(&mut second).1[0]));
    let waiting = &first.shards[0].echo.for_other_ports;
    assert_eq!(Vec::from_iter(waiting.iter().map(|it| it.0)), [1]);
}

#[test]
fn other_steered_packets_go_back_whole_to_their_sender_and_never_to_the_gateway() {
    let mut rig = rig(2, Some(GATEWAY));
    let inner = packet(false, 1, 0, 64);
    let (source, destination) = (host(false, 200), host(false, 5));
    let passing = Tunnel { kind: TunnelKind::Vxlan, id: 3, source, destination };
    let tunnel =
        passing.wrap(header(OWN, SWITCH, &inner), &header(OTHER, OTHER, &inner), &inner, 0);
    for packet in [udp(host(false, 1)), udp(host(true, 1)), tunnel[14..].to_vec()] {
        rig.receive(&plain(&packet));
        let (data, rest) = leaving(&mut rig);
        assert!([data, rest].concat().contains(&header(SWITCH, OWN, &packet).frame(&packet)));
    }
    assert_eq!(rig.counters().echo.other_packets, 3);
}

#[test]
fn other_packets_are_not_passed_on_for_another_mac_a_group_or_a_forbidden_network() {
    let mut rig = rig(1, None);
    rig.shards[0].allow_to = Some([("198.18.0.1/32".parse().unwrap(), ())].into_iter().collect());
    let allowed = udp(host(false, 1));
    rig.receive(&header(OTHER, SWITCH, &allowed).frame(&allowed));
    rig.receive(&header(OWN, Mac::BROADCAST, &allowed).frame(&allowed));
    rig.receive(&plain(&udp([224, 0, 0, 5].into())));
    rig.receive(&plain(&udp(host(false, 2))));
    assert_eq!((rig.drain().len(), rig.counters().dropped.iter().sum()), (0, 4));
}

#[test]
fn a_node_with_no_address_of_a_family_reports_that_and_still_passes_its_packets_on() {
    let mut rig = rig(1, None);
    let addresses = [host(false, 253), "fe80::1".parse().unwrap()];
    rig.shards[0].echo.of_interface = MarkerSources::among(addresses);
    (0..40).for_each(|psn| rig.receive(&plain(&packet(true, 1, psn, 1000))));
    assert_eq!((0..700).map(|_| leaving(&mut rig).0.len()).sum::<usize>(), 40);
    assert_eq!(rig.shards[0].echo_report(rig.now).unwrap().lacks_source, [true, false]);
}
