//! Tests the sending rate, fairness between queues, PFC pauses and CNPs.

use crate::rig::{Rig, Stub, config, host, micros, millis, stub};
use reinjector::Feedback;
use spillway::wire::Pause;
use std::sync::Arc;

fn assert_near(count: usize, expected: usize) {
    assert!(count.abs_diff(expected) <= 2 + expected / 100, "{count} is not near {expected}");
}

fn pause(priority: usize, quanta: u16) -> Pause {
    let mut pause = Pause::default();
    pause.quanta[priority] = Some(quanta);
    pause
}

#[test]
fn the_rate_holds_from_megabits_to_hundreds_of_gigabits() {
    for (mbps, time, packets) in
        [(10, millis(800), 1000), (1000, millis(40), 5000), (400_000, micros(150), 7500)]
    {
        let mut rig = Rig::new(Feedback::None, mbps);
        rig.deflect((0..8000).map(|psn| stub(1, psn)));
        rig.run_for(time - micros(1));
        assert_near(rig.left.len(), packets);
    }
}

#[test]
fn late_wake_ups_cost_no_rate_and_idleness_earns_no_burst() {
    let mut rig = Rig::new(Feedback::None, 100);
    rig.deflect((0..1000).map(|psn| stub(1, psn)));
    for _ in 0..=50 {
        rig.poll(64);
        rig.now += millis(1);
    }
    assert_near(rig.left.len(), 625);
    rig.run_for(millis(500));
    rig.deflect((1000..1100).map(|psn| stub(1, psn)));
    rig.poll(64);
    assert_eq!(rig.left.len(), 1001);
}

#[test]
fn queues_get_equal_bytes_whatever_their_packet_size() {
    let mut rig = Rig::new(Feedback::None, 1000);
    rig.deflect((0..500).map(|psn| Stub { len: 9000, ..stub(1, psn) }));
    rig.deflect((0..4000).map(|psn| Stub { len: 300, ..stub(2, psn) }));
    rig.run_for(millis(16));
    assert!((rig.count_to(1) * 9000).abs_diff(rig.count_to(2) * 300) <= 9000 + 4096);
}

#[test]
fn shards_share_one_rate_and_one_alone_gets_all_of_it() {
    let mut first = Rig::new(Feedback::None, 100);
    let mut second = Rig::on(config(Feedback::None), Arc::clone(&first.link));
    first.deflect((0..5000).map(|psn| stub(1, psn)));
    second.deflect((0..500).map(|psn| stub(2, psn)));
    let mut run = |time| {
        for _ in 0..time * 100 {
            first.run_for(micros(10));
            second.run_for(micros(10));
        }
        (first.left.len(), second.left.len())
    };
    let (a, b) = run(64);
    assert_near(a, 400);
    assert_near(b, 400);
    let (a, b) = run(96);
    assert_near(a + b, 2000);
}

#[test]
fn pfc_stops_only_its_priority_for_its_time() {
    let mut rig = Rig::new(Feedback::None, 1000);
    rig.deflect([
        Stub { vlan_priority: 5, qp: 2, ..stub(1, 0) },
        stub(1, 0),
        Stub { dscp: 40, ..stub(2, 0) },
    ]);
    let start = rig.now;
    rig.link.handle_pause(start, &pause(3, 50_000));
    rig.run_for(millis(10));
    let left: Vec<_> = rig.left.iter().map(|left| (left.stub.to, left.at - start)).collect();
    assert_eq!(left, [(1, micros(0)), (2, micros(8)), (1, micros(2560))]);
}

#[test]
fn a_pause_is_measured_by_the_links_latest_speed() {
    let mut rig = Rig::new(Feedback::None, 1000);
    rig.deflect([stub(1, 0)]);
    rig.link.set_speed(spillway::units::Rate::from_mbps(100_000));
    // 10,000 quanta of 512 bits last 51.2 µs at that speed.
    rig.link.handle_pause(rig.now, &pause(3, 10_000));
    rig.run_for(micros(51));
    assert_eq!(rig.left.len(), 0);
    rig.run_for(micros(1));
    assert_eq!(rig.left.len(), 1);
}

#[test]
fn a_pause_of_zero_resumes_at_once() {
    let mut rig = Rig::new(Feedback::None, 1000);
    rig.deflect([stub(1, 0)]);
    rig.link.handle_pause(rig.now, &pause(3, u16::MAX));
    rig.run_for(millis(1));
    assert_eq!(rig.left.len(), 0);
    rig.link.handle_pause(rig.now, &pause(3, 0));
    rig.poll(1);
    assert_eq!(rig.left.len(), 1);
}

#[test]
fn cnps_slow_only_the_queue_toward_their_sender_and_it_recovers() {
    let mut rig = Rig::new(Feedback::None, 1000);
    rig.deflect((0..8000).map(|i| stub(1 + i as u16 % 2, i)));
    for _ in 0..20 {
        rig.reinjector.handle_cnp(rig.now, host(1));
        rig.run_for(millis(1));
    }
    assert!((1..250).contains(&rig.count_to(1)), "{}", rig.count_to(1));
    assert_near(rig.left.len(), 2500);
    rig.run_for(millis(50));
    rig.left.clear();
    rig.run_for(millis(4));
    assert_near(rig.count_to(1), 500);
}
