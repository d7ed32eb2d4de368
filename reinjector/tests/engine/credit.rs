//! Tests credit mode (grants, epochs, the fallback and spare capacity).

use crate::rig::*;
use reinjector::{Config, Feedback};
use spillway::units::Rate;
use spillway::wire::TunnelKind;
use spillway::wire::credit::{Grant, Message, Report};

/// A node that holds `count` packets of 1,000 bytes for the switch's queue 7.
fn holding(count: u32) -> Rig {
    let mut rig = Rig::new(Feedback::Credit, 10_000);
    rig.tunnel = Some(tunnel(TunnelKind::Gre, false, 7));
    rig.hold((0..count).map(|psn| ip_stub(1, psn)));
    rig
}

fn grant(rig: &mut Rig, epoch: u32, limit: u64, used: u64) -> Option<Report> {
    let grant = Grant { queue: 7, epoch, limit, used, wants_report: true };
    rig.receive(&plain(&grant_packet(false, grant)));
    rig.run_for(millis(5));
    let frame = rig.others.pop()?.frame;
    match Message::parse(&ip_of(split(&frame).1), split(&frame).1) {
        Ok(Message::Report(report)) => Some(report),
        other => panic!("{other:?} is no report"),
    }
}

fn spare_bps(report: &[u8]) -> u64 {
    match Message::parse(&ip_of(split(report).1), split(report).1) {
        Ok(Message::Report(report)) => report.spare_bps,
        other => panic!("{other:?} is no report"),
    }
}

#[test]
fn only_what_is_granted_leaves_however_grants_are_lost_repeated_or_reordered() {
    let mut rig = holding(100);
    for (limit, left) in
        [(0, 0), (2500, 2), (2500, 2), (9000, 9), (5000, 9), (9999, 9), (10_000, 10)]
    {
        grant(&mut rig, 1, limit, 0);
        assert_eq!(rig.left.len(), left, "at a limit of {limit}");
    }
}

#[test]
fn credit_is_pooled_between_flows_in_their_order_of_arrival() {
    let mut rig = holding(0);
    let stubs: Vec<_> =
        (0..500).map(|i| Stub { qp: i % 100, ..ip_stub(i as u16 % 3, 500 - i) }).collect();
    rig.hold(stubs.clone());
    (1..=500).for_each(|packets| {
        let grant =
            Grant { queue: 7, epoch: 1, limit: packets * 1000, used: 0, wants_report: false };
        rig.receive(&plain(&grant_packet(false, grant)));
        rig.run_for(millis(1));
    });
    assert!(rig.left.iter().map(Left::stub).eq(stubs));
}

#[test]
fn a_restarted_node_adopts_the_switchs_byte_count() {
    let mut rig = holding(10);
    let report = grant(&mut rig, 1, 903_000, 900_000).unwrap();
    assert_eq!((rig.left.len(), report.sent, report.wanted), (3, 900_000, 910_000));
}

#[test]
fn a_restarted_switch_learns_what_is_held_and_its_old_grants_are_ignored() {
    let mut rig = holding(10);
    grant(&mut rig, 1, 4000, 0);
    assert_eq!(grant(&mut rig, 2, 0, 0).map(|report| report.wanted), Some(6000));
    assert_eq!((grant(&mut rig, 1, 9000, 0), rig.left.len()), (None, 4));
    grant(&mut rig, 2, 6000, 0);
    assert_eq!(rig.left.len(), 10);
}

#[test]
fn stale_grants_are_refused_and_do_not_restart_the_grant_timeout() {
    let mut rig = holding(10);
    for epoch in 1..=3 {
        grant(&mut rig, epoch, 1000, 1000);
    }
    assert_eq!((grant(&mut rig, 1, 9000, 0), rig.left.len()), (None, 0));
    assert!((0..40).all(|_| grant(&mut rig, 3, 999, 0).is_none()));
    assert_eq!(rig.left.len(), 10, "it has fallen back");
    assert_eq!(rig.count(|it| it.stale_grants), 41);
}

#[test]
fn a_late_grant_from_an_epoch_never_seen_does_not_lock_out_the_live_one() {
    let mut rig = holding(10);
    grant(&mut rig, 11, 0, 0);
    grant(&mut rig, 10, 0, 0);
    let answered = (0..100).filter(|_| grant(&mut rig, 11, 3000, 0).is_some()).count();
    assert_eq!((answered, rig.left.len()), (95, 3));
}

#[test]
fn a_queue_falls_back_to_bounce_mode_only_when_grants_stop_and_a_grant_ends_the_fallback() {
    let mut rig = holding(5000);
    (0..100).for_each(|_| assert!(grant(&mut rig, 1, 0, 0).is_some()));
    rig.run_for(millis(94));
    assert_eq!(rig.left.len(), 0);
    while rig.left.is_empty() {
        rig.run_for(millis(1) / 10);
    }
    assert_eq!(rig.left.len(), 1, "a probe");
    grant(&mut rig, 1, 3000, 1000);
    assert_eq!(rig.left.len(), 3);
}

#[test]
fn a_resend_on_a_detour_is_not_a_bounce_and_leaves_in_its_order_of_arrival() {
    let mut rig = holding(4);
    grant(&mut rig, 1, 2000, 0);
    assert_eq!(rig.offer(ip_stub(1, 1), TTL), Ok(false));
    grant(&mut rig, 1, 5000, 0);
    assert_eq!(rig.psns(), [0, 1, 2, 3, 1]);
}

#[test]
fn cnps_slow_a_named_queue_too() {
    let mut rig = holding(8000);
    for _ in 0..8 {
        rig.receive(&mirrored(&cnp(host(1))));
        rig.run_for(millis(1) / 5);
    }
    grant(&mut rig, 1, u64::MAX, 0);
    assert!((1..200).contains(&rig.left.len()), "{}", rig.left.len());
}

#[test]
fn a_grant_finds_its_queue_on_any_shard_and_a_heartbeat_is_answered() {
    let mut rig = Rig::with_workers(&config(Feedback::Credit), 2);
    let (switch, node) = (address(true, SWITCH_HOST), address(true, NODE));
    for queue in 1..=8 {
        let packets = [0, 1].map(|psn| packet(true, queue as u16, psn, 36));
        let tunnel = tunnel(TunnelKind::Vxlan, true, queue);
        packets.iter().for_each(|packet| rig.receive(&tunnelled(tunnel, packet)));
        let grant = Grant { queue, epoch: 5, limit: 200, used: 0, wants_report: true };
        rig.receive(&plain(&grant_packet(true, grant)));
        let (left, outward) = (rig.drain(), header(SWITCH, OWN, &packets[0]));
        let (mut report, spare) = (outward.frame(&[]), spare_bps(&left[0]));
        assert!((9_999_000_000..=10_000_000_000).contains(&spare));
        let contents =
            Report { queue, epoch: 5, wanted: 200, sent: 0, is_closed: false, spare_bps: spare };
        Message::Report(contents).append(node, switch, &mut report);
        assert_eq!(left, [report, outward.frame(&packets[0]), outward.frame(&packets[1])]);
    }
    assert!(rig.shards.iter().all(|shard| shard.counters().reinjected > 0));
}

#[test]
fn spare_capacity_is_the_lesser_of_link_and_workers_less_what_all_shards_receive() {
    let heartbeat = |rig: &mut Rig, queue| {
        let grant = Grant { queue, epoch: 1, limit: 0, used: 0, wants_report: true };
        rig.receive(&plain(&grant_packet(false, grant)));
        let report = rig.run(millis(0), 64).remove(0);
        (report.shard, (spare_bps(&report.frame) as f64 / 1e6).round() as u64)
    };
    for (shard_mbps, capacity) in [(None, 10_000), (Some(9000), 10_000), (Some(3000), 5100)] {
        let shard_rate = shard_mbps.map(Rate::from_mbps);
        let mut rig = Rig::with_workers(&Config { shard_rate, ..config(Feedback::Credit) }, 2);
        let queues =
            [0, 1].map(|shard| (1..).find(|it| heartbeat(&mut rig, *it).0 == shard).unwrap());
        assert_eq!(queues.map(|queue| heartbeat(&mut rig, queue).1), [capacity; 2]);
        // Each shard receives 1 Gbit/s, and answers a heartbeat every 10 ms.
        let [_, second] = [0..1250, 1250..2500].map(|psns| {
            rig.now += millis(10);
            queues.map(|queue| {
                rig.tunnel = Some(tunnel(TunnelKind::Gre, false, queue));
                rig.hold(psns.clone().map(|psn| stub(queue as u16, psn)));
                heartbeat(&mut rig, queue).1
            })
        });
        assert_eq!(second, [capacity - 2000; 2]);
    }
}
