//! Tests when, and for how long, a queue sheds the packets that their senders resend.

use crate::rig::*;
use reinjector::{DropReason, Feedback};
use spillway::wire::TunnelKind;
use std::time::Duration;

#[test]
fn a_destination_is_shed_once_its_sender_resends_into_a_full_port() {
    let run = |shed: bool, bounces: bool| {
        let mut config = config(Feedback::Bounce);
        config.shed = shed;
        let mut rig = Rig::with(&config, 10_000);
        rig.hold((0..100).flat_map(|psn| [stub(1, psn), stub(2, psn)]));
        rig.run_for(millis(1) / 2);
        if bounces {
            rig.bounce(stub(1, 0));
        }
        rig.hold([Stub { mark: 1, ..stub(1, 50) }]);
        rig.run_for(millis(100));
        assert_eq!(rig.count_to(2), 100);
        (rig.dropped(DropReason::Superseded), rig.count(|it| it.went_back))
    };
    assert_eq!([run(true, true), run(true, false), run(false, true)], [(101, 1), (0, 0), (0, 1)]);
}

#[test]
fn a_capture_replayed_in_a_loop_is_not_shed() {
    let mut rig = Rig::new(Feedback::Bounce, 10_000);
    for i in 0..2400 {
        rig.offer(stub(1, i % 24), TTL).unwrap();
        rig.run_for(millis(1) / 50);
    }
    rig.run_for(millis(900));
    assert_eq!((rig.left.len(), rig.count(|it| it.went_back)), (2400, 0));
}

/// Makes a sender go back four times, the last time after two calm hours. Each time, its
/// destination must be shed for that many `seconds`.
fn assert_periods(mut rig: Rig, seconds: [u64; 4]) {
    let sheds_after = |rig: &mut Rig, time, psn| {
        rig.run_for(time);
        let before = rig.dropped(DropReason::Superseded);
        rig.hold([stub(1, psn)]);
        rig.run_for(millis(5));
        rig.dropped(DropReason::Superseded) > before
    };
    for (round, (calm, seconds)) in (0..).zip([0, 0, 0, 7200].into_iter().zip(seconds)) {
        let (first, period) = (1000 * round, Duration::from_secs(seconds));
        rig.run_for(millis(1000 * calm + 200));
        rig.left.clear();
        rig.hold((first..first + 100).map(|psn| stub(1, psn)));
        while rig.left.is_empty() {
            rig.run_for(micros(50));
        }
        rig.bounce(stub(1, first));
        rig.hold([Stub { mark: 1, ..stub(1, first + 50) }]);
        assert!(sheds_after(&mut rig, period * 9 / 10, first + 200), "round {round}");
        assert!(!sheds_after(&mut rig, period / 5, first + 201), "round {round}");
    }
}

#[test]
fn each_new_detection_of_go_back_n_sheds_a_destination_sixteen_times_as_long() {
    assert_periods(Rig::new(Feedback::Bounce, 10_000), [1, 16, 256, 1]);
}

#[test]
fn the_period_of_shedding_never_grows_in_credit_mode() {
    assert_periods(Rig::new(Feedback::Credit, 10_000), [1; 4]);
}

#[test]
fn a_queue_that_a_switch_names_is_not_shed() {
    let mut rig = Rig::new(Feedback::Credit, 10_000);
    rig.tunnel = Some(tunnel(TunnelKind::Gre, false, 7));
    rig.hold((0..100).map(|psn| stub(1, psn)));
    while rig.left.is_empty() {
        rig.run_for(micros(50));
    }
    rig.bounce(stub(1, 0));
    rig.hold([Stub { mark: 1, ..stub(1, 50) }]);
    assert_eq!(rig.drain().len(), 101);
}
