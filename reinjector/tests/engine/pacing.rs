//! Tests the sending rate, fairness between queues, PFC pauses and CNPs.

use crate::rig::*;
use reinjector::Feedback;
use spillway::units::Rate;

fn assert_near(count: usize, expected: usize) {
    assert!(count.abs_diff(expected) <= 2 + expected / 100, "{count} is not near {expected}");
}

/// The routed packets that fit in the time of `count`, with a marker after every third or fourth.
fn beside_markers(count: usize) -> usize {
    count * 1000 / 1030
}

#[test]
fn the_rate_holds_from_megabits_to_hundreds_of_gigabits() {
    for (mbps, time, packets) in
        [(10, millis(800), 1000), (1000, millis(40), 5000), (400_000, micros(150), 7500)]
    {
        let mut rig = Rig::new(Feedback::None, mbps);
        rig.hold((0..8000).map(|psn| stub(1, psn)));
        rig.run_for(time - micros(1));
        assert_near(rig.left.len(), packets);
    }
}

#[test]
fn late_wake_ups_cost_no_rate_and_idleness_earns_no_burst() {
    let mut rig = Rig::new(Feedback::None, 100);
    rig.hold((0..1000).map(|psn| stub(1, psn)));
    for _ in 0..=50 {
        rig.poll(64);
        rig.now += millis(1);
    }
    assert_near(rig.left.len(), 625);
    rig.run_for(millis(500));
    rig.hold((1000..1100).map(|psn| stub(1, psn)));
    rig.poll(64);
    assert_eq!(rig.left.len(), 1001);
}

#[test]
fn queues_get_equal_bytes_whatever_their_packet_size() {
    let mut rig = Rig::new(Feedback::None, 1000);
    rig.hold((0..500).map(|psn| Stub { len: 9000, ..stub(1, psn) }));
    rig.hold((0..4000).map(|psn| Stub { len: 300, ..stub(2, psn) }));
    rig.run_for(millis(16));
    assert!((rig.count_to(1) * 9000).abs_diff(rig.count_to(2) * 300) <= 9000 + 4096);
}

#[test]
fn pfc_stops_only_its_priority_for_its_time() {
    let mut rig = Rig::new(Feedback::None, 1000);
    // With its tag, this frame has 1,000 bytes too.
    let tagged = Stub { qp: 2, len: 996, ..stub(1, 0) }.packet();
    rig.receive(&header(OWN, SWITCH, &tagged).on_vlan(0).with_priority(5).frame(&tagged));
    rig.hold([stub(1, 0), Stub { dscp: 40, ..stub(2, 0) }]);
    let start = rig.now;
    rig.pause(3, 50_000);
    rig.run_for(millis(10));
    let left: Vec<_> = rig.left.iter().map(|left| (left.stub().to, left.at - start)).collect();
    assert_eq!(left, [(1, micros(0)), (2, micros(8)), (1, micros(2560))]);
}

#[test]
fn a_pause_is_measured_by_the_links_latest_speed() {
    let mut rig = Rig::new(Feedback::None, 1000);
    rig.hold([stub(1, 0)]);
    rig.links[0].set_speed(Rate::from_mbps(100_000));
    // 10,000 quanta of 512 bits last 51.2 µs at that speed.
    rig.pause(3, 10_000);
    rig.run_for(micros(51));
    assert_eq!(rig.left.len(), 0);
    rig.run_for(micros(1));
    assert_eq!(rig.left.len(), 1);
}

#[test]
fn a_pause_stops_every_shard_until_it_is_over_or_a_pause_of_zero_ends_it() {
    for feedback in [Feedback::None, Feedback::Echo] {
        let mut rig = Rig::with_workers(&config(feedback), 2).answering();
        for psn in [0, 1] {
            // This lasts 3.4 ms.
            rig.pause(3, u16::MAX);
            for to in 0..8 {
                rig.inlet = usize::from(to) % 2;
                rig.hold([stub(to, psn)]);
            }
            rig.run_for(millis(3));
            assert!(rig.shards.iter().all(|shard| shard.held() > 0) && rig.held() == 8);
            if psn == 1 {
                rig.pause(3, 0);
            }
            rig.run_for(if psn == 1 { micros(20) } else { millis(1) });
            assert_eq!(rig.held(), 0, "{feedback}");
        }
    }
}

#[test]
fn cnps_slow_only_the_queue_toward_their_sender_on_any_shard_and_it_recovers() {
    for (feedback, workers) in [(Feedback::None, 1), (Feedback::Echo, 1), (Feedback::Echo, 2)] {
        let shape = Shape { workers, mbps: 1000, ..Shape::default() };
        let mut rig = Rig::shaped(&config(feedback), shape).answering();
        rig.hold((0..8000).map(|i| stub(1 + i as u16 % 2, i)));
        rig.inlet = workers - 1;
        for _ in 0..20 {
            rig.receive(&mirrored(&cnp(host(1))));
            rig.run_for(millis(1));
        }
        assert!((1..250).contains(&rig.count_to(1)), "{}", rig.count_to(1));
        let of_link = |count| if feedback.routes() { beside_markers(count) } else { count };
        assert_near(rig.left.len(), of_link(2500));
        rig.run_for(millis(50));
        rig.left.clear();
        rig.run_for(millis(4));
        assert_near(rig.count_to(1), of_link(500));
    }
}

#[test]
fn deflected_destinations_spread_over_the_shards_and_each_cnp_counts_once() {
    let mut rig = Rig::with_workers(&config(Feedback::None), 2);
    for to in 1..=40 {
        rig.hold([stub(to, 0)]);
        rig.receive(&plain(&cnp(host(to))));
    }
    assert_eq!(rig.drain().len(), 40, "feedback is not reinjected");
    assert!(rig.shards.iter().all(|shard| shard.counters().received > 5));
    assert_eq!(rig.count(|it| it.cnp), 40);
}

#[test]
fn shards_share_one_rate_and_one_alone_gets_all_of_it() {
    let shape = Shape { workers: 2, mbps: 100, ..Shape::default() };
    let mut rig = Rig::shaped(&config(Feedback::Echo), shape).answering();
    rig.hold((0..5000).map(|psn| stub(1, psn)));
    rig.inlet = 1;
    rig.hold((0..500).map(|psn| stub(2, psn)));
    rig.run_for(millis(64));
    assert_near(rig.count_to(1), beside_markers(400));
    assert_near(rig.count_to(2), beside_markers(400));
    rig.run_for(millis(96));
    assert_near(rig.left.len(), beside_markers(2000));
}

#[test]
fn a_new_link_rate_applies_at_once_however_slow_the_old_one_was() {
    let mut rig = Rig::new(Feedback::None, 1);
    rig.links[0].set_rate(Rate::from_bps(1000));
    rig.hold((0..1000).map(|psn| stub(1, psn)));
    rig.run_for(millis(10));
    rig.links[0].set_rate(Rate::from_mbps(400));
    rig.reconfigure(&config(Feedback::None));
    rig.run_for(millis(10));
    assert!((500..=610).contains(&rig.left.len()), "{}", rig.left.len());
    rig.run_for(millis(20));
    assert_eq!(rig.psns(), Vec::from_iter(0..1000));
}
