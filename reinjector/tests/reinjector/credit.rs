//! Tests credit mode (grants, epochs, the fallback and spare capacity), and shedding.

use crate::rig::{Rig, Stub, TTL, config, host, millis, stub};
use reinjector::{Egress, Feedback};
use spillway::wire::credit::{Grant, Report};

/// A node that holds `count` packets of 1,000 bytes for the switch's queue 7.
fn holding(count: u32) -> Rig {
    let mut rig = Rig::new(Feedback::Credit, 10_000);
    rig.egress = Some(Egress { switch: host(500), queue: 7 });
    rig.deflect((0..count).map(|psn| stub(1, psn)));
    rig
}

fn grant(rig: &mut Rig, epoch: u32, limit: u64, used: u64) -> Option<Report> {
    let grant = Grant { queue: 7, epoch, limit, used, wants_report: true };
    let report = rig.reinjector.handle_grant(rig.now, host(500), &grant);
    rig.run_for(millis(5));
    report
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
        (0..500).map(|i| Stub { qp: i % 100, ..stub(i as u16 % 3, 500 - i) }).collect();
    rig.deflect(stubs.clone());
    (1..=500).for_each(|packets| {
        rig.reinjector.handle_grant(
            rig.now,
            host(500),
            &Grant { queue: 7, epoch: 1, limit: packets * 1000, used: 0, wants_report: false },
        );
        rig.run_for(millis(1));
    });
    assert!(rig.left.iter().map(|left| left.stub).eq(stubs));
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
    assert_eq!(rig.offer(stub(1, 1), TTL), Ok(false));
    grant(&mut rig, 1, 5000, 0);
    assert_eq!(rig.psns(), [0, 1, 2, 3, 1]);
}

#[test]
fn cnps_slow_a_named_queue_too() {
    let mut rig = holding(8000);
    for _ in 0..8 {
        rig.reinjector.handle_cnp(rig.now, host(1));
        rig.run_for(millis(1) / 5);
    }
    grant(&mut rig, 1, u64::MAX, 0);
    assert!((1..200).contains(&rig.left.len()), "{}", rig.left.len());
}

#[test]
fn a_destination_is_shed_once_its_sender_resends_into_a_full_port() {
    let run = |shed: bool, bounces: bool| {
        let mut config = config(Feedback::Bounce);
        config.shed = shed;
        let mut rig = Rig::with(config, 10_000);
        rig.deflect((0..100).flat_map(|psn| [stub(1, psn), stub(2, psn)]));
        rig.run_for(millis(1) / 2);
        if bounces {
            rig.bounce(stub(1, 0));
        }
        rig.deflect([Stub { mark: 1, ..stub(1, 50) }]);
        rig.run_for(millis(100));
        assert_eq!(rig.count_to(2), 100);
        (rig.shed.len(), rig.reinjector.went_back())
    };
    assert_eq!([run(true, true), run(true, false), run(false, true)], [(101, 1), (0, 0), (0, 1)]);
}

#[test]
fn each_new_detection_of_go_back_n_sheds_a_destination_sixteen_times_as_long() {
    let mut rig = Rig::new(Feedback::Bounce, 10_000);
    let sheds_after = |rig: &mut Rig, seconds: f64, psn| {
        rig.run_for(std::time::Duration::from_secs_f64(seconds));
        rig.shed.clear();
        rig.deflect([stub(1, psn)]);
        rig.run_for(millis(5));
        !rig.shed.is_empty()
    };
    // Before the last round, two hours pass without a resend, which resets the period.
    for (round, (calm, seconds)) in (0..).zip([(0, 1.0), (0, 16.0), (0, 256.0), (7200, 1.0)]) {
        let first = 1000 * round;
        rig.run_for(millis(1000 * calm + 100));
        rig.deflect((first..first + 100).map(|psn| stub(1, psn)));
        rig.run_for(millis(1) / 4);
        rig.bounce(stub(1, first));
        rig.deflect([Stub { mark: 1, ..stub(1, first + 50) }]);
        assert!(sheds_after(&mut rig, 0.9 * seconds, first + 200), "round {round}");
        assert!(!sheds_after(&mut rig, 0.2 * seconds, first + 201), "round {round}");
    }
}

#[test]
fn spare_capacity_is_the_lesser_of_link_and_workers_less_what_all_shards_receive() {
    for (shard_mbps, capacity) in [(None, 10_000), (Some(9000), 10_000), (Some(3000), 5100)] {
        let mut config = config(Feedback::Credit);
        config.shard_rate = shard_mbps.map(spillway::units::Rate::from_mbps);
        let first = Rig::with(config.clone(), 10_000);
        let mut shards = [Rig::on(config, first.link.clone()), first];
        // Each receives 1 Gbit/s, and answers a heartbeat every 10 ms.
        let mut spare_mbps = |round: u64| {
            shards.each_mut().map(|it| {
                let now = it.now + millis(10 * round);
                (it.reinjector.spare_bps(now, round * 1_250_000, 2) as f64 / 1e6).round() as u64
            })
        };
        assert_eq!(spare_mbps(0), [capacity; 2]);
        spare_mbps(1);
        assert_eq!(spare_mbps(2), [capacity - 2000; 2]);
    }
}

#[test]
fn a_capture_replayed_in_a_loop_is_not_shed() {
    let mut rig = Rig::new(Feedback::Bounce, 10_000);
    for i in 0..2400 {
        rig.offer(stub(1, i % 24), TTL).unwrap();
        rig.run_for(millis(1) / 50);
    }
    rig.run_for(millis(900));
    assert_eq!((rig.left.len(), rig.reinjector.went_back()), (2400, 0));
}
