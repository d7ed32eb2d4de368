//! Tests what becomes of routed packets, whatever the size of their window.

use crate::path::Path;
use crate::rig::*;
use reinjector::{Config, DropReason, Feedback};
use spillway::units::ByteCount;
use spillway::wire::credit::{Grant, Message};
use spillway::wire::{Mac, Opcode, Tunnel, TunnelKind};
use std::sync::Arc;

fn rig() -> Rig {
    Rig::new(Feedback::Echo, 100_000).answering()
}

fn small_window() -> Config {
    Config { window: Some(ByteCount(64_000)), ..config(Feedback::Echo) }
}

#[test]
fn a_routed_packet_stays_on_the_shard_that_received_it() {
    let mut rig = Rig::with_workers(&config(Feedback::Echo), 4).answering();
    for shard in 0..4 {
        rig.inlet = shard;
        rig.hold((1..=20).map(|to| Stub { qp: shard as u32, ..stub(to, 0) }));
        assert_eq!(rig.shards[shard].held(), 20);
    }
    rig.run_for(millis(1));
    assert_eq!(rig.left.len(), 80);
    assert!(rig.left.iter().all(|left| left.stub().qp == left.shard as u32));
}

#[test]
fn routed_packets_leave_at_once_in_their_order_of_arrival_including_resends() {
    let (mut rig, psns) = (rig(), [1, 2, 5, 3, 1, 2]);
    rig.hold(psns.map(|psn| stub(1, psn)));
    rig.run_for(micros(1));
    assert_eq!(rig.psns(), psns);
    assert_eq!(rig.offer(stub(1, 2), TTL), Ok(false), "an exact copy is a resend");
}

#[test]
fn a_steering_loop_is_counted_from_its_fourth_lap_and_forgotten_after_it_ends() {
    let mut rig = rig();
    rig.hold((0..5).map(|psn| stub(1, psn)));
    for lap in 1..=10u64 {
        rig.run_for(micros(100));
        let left = std::mem::take(&mut rig.left);
        rig.receive_batch(left.iter().map(|it| plain(&after_a_hop(split(&it.frame).1))));
        assert_eq!(rig.count(|it| it.routed_back), 5 * lap.saturating_sub(3));
    }
    assert_eq!((rig.held(), rig.count(|it| it.bounced)), (5, 0));
    rig.run_for(millis(1100));
    rig.hold([stub(1, 4)]);
    assert_eq!(rig.count(|it| it.routed_back), 35);
}

#[test]
fn a_resend_over_a_longer_path_is_no_loop_and_keeps_its_order_and_its_ttl() {
    let (mut rig, mut sent) = (rig(), Vec::new());
    for (psns, ttl) in [(0..20, TTL), (2..20, TTL - 2), (2..20, TTL - 4), (2..30, TTL - 2)] {
        for psn in psns {
            assert_eq!(rig.offer(stub(1, psn), ttl), Ok(false));
            sent.push((psn, ttl));
        }
        // Some leave, and the rest are still held when the sender goes back.
        rig.now += micros(1);
        rig.poll(10);
    }
    rig.run_for(millis(1));
    let left = rig.left.iter().map(|it| (it.stub().psn, ip_of(split(&it.frame).1).ttl));
    assert_eq!((Vec::from_iter(left), rig.count(|it| it.routed_back)), (sent, 0));
}

#[test]
fn acks_and_cnps_pass_held_data_but_no_ack_passes_a_read_response_of_its_flow() {
    let mut path = Path::blocked(&small_window());
    path.steer(1, 0..100);
    path.run_for(micros(500));
    let first_held = path.rig.left.len() as u32;
    assert!(first_held < 100);
    for (qp, psn, opcode) in [
        (2, 1000, READ_RESPONSE_ONLY),
        (2, 1001, Opcode::ACKNOWLEDGE),
        (1, 1002, Opcode::ACKNOWLEDGE),
        (2, 1003, Opcode::CNP),
    ] {
        path.rig.hold([Stub { qp, opcode, ..stub(1, psn) }]);
    }
    path.run_for(millis(1));
    path.is_blocked = false;
    path.run_for(millis(5));
    let wanted = (0..first_held).chain([1002, 1003]).chain(first_held..100).chain([1000, 1001]);
    assert_eq!(path.rig.psns(), Vec::from_iter(wanted));
}

#[test]
fn acks_pass_held_data_again_once_the_read_response_has_left() {
    let mut path = Path::new(&small_window());
    let response = |psn, opcode| [Stub { qp: 2, opcode, ..stub(1, psn) }];
    path.steer(1, 0..300);
    path.rig.hold(response(10_000, READ_RESPONSE_ONLY));
    for round in 1..=100 {
        path.run_for(micros(100));
        path.steer(1, 300 + 15 * round..315 + 15 * round);
        path.rig.hold(response(10_000 + round, Opcode::ACKNOWLEDGE));
    }
    path.run_for(micros(20));
    assert!(path.rig.held() > 300 && path.rig.psns().contains(&10_100));
}

#[test]
fn a_cnp_that_is_routed_goes_on_and_one_that_is_mirrored_is_feedback() {
    let (mut rig, cnp) = (rig(), cnp(host(1)));
    rig.receive_batch([plain(&cnp), mirrored(&cnp)]);
    assert_eq!(rig.drain(), [header(SWITCH, OWN, &cnp).frame(&cnp)]);
    assert_eq!(rig.count(|it| it.cnp), 1);
}

#[test]
fn other_routed_packets_go_back_whole_to_their_sender_and_never_to_the_gateway() {
    let config = Config { gateways: vec![Some(GATEWAY)], ..config(Feedback::Echo) };
    let mut rig = Rig::with_workers(&config, 2);
    let passing =
        Tunnel { kind: TunnelKind::Vxlan, id: 3, source: host(SENDER), destination: host(5) };
    let tunnel = split(&tunnelled(passing, &packet(false, 1, 0, 64))).1.to_vec();
    for packet in [udp(host(1), &[]), udp(address(true, 1), &[]), tunnel] {
        rig.receive(&plain(&packet));
        assert!(rig.drain().contains(&header(SWITCH, OWN, &packet).frame(&packet)));
    }
    assert_eq!(rig.count(|it| it.echo.other_packets), 3);
}

#[test]
fn other_packets_are_not_passed_on_for_another_mac_a_group_or_a_forbidden_network() {
    let allow_to = Some(Arc::new([("198.18.0.1/32".parse().unwrap(), ())].into_iter().collect()));
    let mut rig = Rig::with(&Config { allow_to, ..config(Feedback::Echo) }, 10_000);
    let allowed = udp(host(1), &[]);
    rig.receive(&mirrored(&allowed));
    rig.receive(&header(OWN, Mac::BROADCAST, &allowed).frame(&allowed));
    rig.receive(&plain(&udp([224, 0, 0, 5].into(), &[])));
    rig.receive(&plain(&udp(host(2), &[])));
    assert_eq!((rig.drain().len(), rig.count(|it| it.dropped.iter().sum())), (0, 4));
}

/// The ports check the source only of what is addressed to the server.
#[test]
fn a_tunnel_or_a_grant_that_is_not_for_the_server_is_never_opened() {
    let inner = stub(1, 0).packet();
    let credit = Grant { queue: 7, epoch: 1, limit: 1000, used: 0, wants_report: false };
    let (link_local, elsewhere) = ([169, 254, 0, 1].into(), host(5));
    for (mac, destination) in [(OWN, link_local), (mac_of_port(1), elsewhere)] {
        let mut rig = Rig::new(Feedback::Auto, 10_000);
        let tunnel = Tunnel { destination, ..tunnel(TunnelKind::Gre, false, 0) };
        let (ethernet, mut grant) = (header(mac, SWITCH, &inner), Vec::new());
        Message::Grant(credit).append(host(SWITCH_HOST), destination, &mut grant);
        rig.receive_batch([tunnel.wrap(ethernet, &ethernet, &inner, 0), ethernet.frame(&grant)]);
        assert_eq!((rig.held(), rig.count(|it| it.grants)), (0, 0), "{destination}");
        assert_eq!(rig.dropped(DropReason::NotRoce), 2);
    }
}

#[test]
fn a_sender_that_goes_back_shows_on_which_side_of_the_node_it_lost_packets() {
    let losses = |runs: &[std::ops::Range<u32>]| {
        let mut rig = rig();
        runs.iter().for_each(|run| rig.hold(run.clone().map(|psn| stub(1, psn))));
        [rig.count(|it| it.lost_before), rig.count(|it| it.lost_after), rig.count(|it| it.resent)]
    };
    assert_eq!(losses(&[0..10, 11..20, 10..30]), [1, 0, 10]);
    assert_eq!(losses(&[0..20, 5..30, 25..40]), [0, 2, 20]);
    assert_eq!(losses(&[0..10, 11..13, 10..11, 13..20]), [0, 0, 0], "a late packet is no resend");
}
