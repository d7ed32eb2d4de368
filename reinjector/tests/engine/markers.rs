//! Tests the frames of markers, which replies a node accepts, and how many markers a host gets.

use crate::rig::*;
use reinjector::{Config, Feedback};
use spillway::units::ByteCount;
use std::time::Duration;

/// This is too short for a retry.
const A_WHILE: Duration = micros(150);

fn rig(ports: usize, workers: usize) -> Rig {
    let config = Config { window: Some(ByteCount(40_000)), ..config(Feedback::Echo) };
    Rig::shaped(&config, Shape { ports, workers, ..Shape::default() })
}

/// Gives a shard more than it may send with no reply. Returns the reply to its last marker.
fn fill_window(rig: &mut Rig, shard: usize) -> Vec<u8> {
    rig.inlet = shard;
    rig.hold((0..100).map(|psn| stub(1, psn)));
    rig.run_for(A_WHILE);
    assert!((1..100).contains(&rig.shards[shard].held()));
    reply_to(&rig.markers().next_back().unwrap().frame).unwrap().0
}

#[test]
fn markers_take_the_datas_header_and_class() {
    for ipv6 in [false, true] {
        let mut rig = rig(1, 1);
        for packet in (0..50).map(|psn| packet(ipv6, 1, psn, 1000)) {
            rig.receive(&header(OWN, SWITCH, &packet).on_vlan(7).frame(&packet));
        }
        rig.run_for(A_WHILE);
        assert!(rig.markers().count() > 1);
        for (ethernet, packet) in rig.markers().map(|marker| split(&marker.frame)) {
            let ip = ip_of(packet);
            assert_eq!(ethernet, split(&rig.left[0].frame).0);
            assert_eq!((ip.source, ip.destination), (address(ipv6, NODE), address(ipv6, 1)));
            assert_eq!(ip.dscp(), 26);
        }
    }
}

#[test]
fn a_marker_goes_the_way_of_the_newest_held_packet() {
    let mut rig = rig(1, 1);
    for (neighbour, packet) in
        [SWITCH, OTHER].into_iter().zip([0, 1].map(|it| stub(1, it).packet()))
    {
        rig.receive(&header(OWN, neighbour, &packet).frame(&packet));
    }
    rig.run_for(A_WHILE);
    assert_eq!(split(&rig.others[0].frame).0.destination, OTHER);
}

#[test]
fn a_reply_opens_the_window_of_its_own_shard_whichever_shard_and_port_it_comes_by() {
    for (sender, inlet) in (0..16).map(|it| (it / 4, it % 4)) {
        let mut rig = rig(2, 2);
        let replies = [0, 1, 2, 3].map(|shard| fill_window(&mut rig, shard));
        rig.left.clear();
        rig.inlet = inlet;
        rig.receive(&replies[sender]);
        rig.run_for(micros(100));
        let is_from_sender = |left: &Left| left.shard == sender;
        assert!(!rig.left.is_empty() && rig.left.iter().all(is_from_sender), "{sender} {inlet}");
        assert_eq!(rig.cache.available() + rig.held(), POOL);
    }
}

#[test]
fn a_reply_with_any_bit_changed_or_from_another_host_does_not_open_the_window() {
    const COVERED: [std::ops::Range<usize>; 3] = [26..30, 38..42, 50..76];
    let mut rig = rig(1, 2);
    let reply = fill_window(&mut rig, 0);
    rig.left.clear();
    for (at, bit) in COVERED.into_iter().flatten().flat_map(|at| (0..8).map(move |bit| (at, bit))) {
        let mut forged = reply.clone();
        forged[at] ^= 1 << bit;
        rig.receive(&forged);
    }
    (50..reply.len()).for_each(|len| rig.receive(&reply[..len]));
    rig.run_for(A_WHILE);
    assert_eq!((rig.left.len(), rig.count(|it| it.echo.forged_replies)), (0, 34 * 8 + 26));
    rig.receive(&reply);
    rig.run_for(A_WHILE);
    assert!(!rig.left.is_empty());
}

#[test]
fn each_host_gets_at_most_60_000_markers_a_second_from_all_shards_and_ports_together() {
    for (ports, workers) in [(1, 1), (1, 4), (2, 4)] {
        // Each shard's window holds only three packets, so it wants a marker all the time.
        let config = Config {
            window: Some(ByteCount(4000 * (ports * workers) as u64)),
            ..config(Feedback::Echo)
        };
        let mut rig =
            Rig::shaped(&config, Shape { ports, workers, ..Shape::default() }).answering();
        let shards = ports * workers;
        for shard in 0..shards {
            rig.inlet = shard;
            rig.hold((0..4000 / shards as u32).flat_map(|psn| [stub(1, psn), stub(2, psn)]));
        }
        rig.run_for(millis(10));
        for to in [1, 2] {
            let to_host = |it: &&Left| ip_of(split(&it.frame).1).destination == host(to);
            let of_shard =
                |shard| rig.markers().filter(to_host).filter(|it| it.shard == shard).count();
            let counts = Vec::from_iter((0..shards).map(of_shard));
            // A shard's first marker waits for no other.
            assert!((590..=600 + shards).contains(&counts.iter().sum()), "{counts:?}");
            assert!(counts.iter().all(|count| count.abs_diff(600 / shards) <= 10), "{counts:?}");
        }
    }
}
