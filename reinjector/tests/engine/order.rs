//! Tests the order in which overtaken, resent and bounced packets leave.

use crate::rig::*;
use reinjector::Feedback;

fn leaving_order(psns: &[u32]) -> Vec<u32> {
    let mut rig = Rig::new(Feedback::None, 1000);
    rig.hold(psns.iter().map(|&psn| stub(1, psn)));
    rig.run_for(millis(100));
    rig.psns()
}

#[test]
fn a_psn_gap_is_never_waited_for_and_a_psn_wrap_keeps_the_order() {
    let psns = [0xff_fff0, 0xff_ffff, 0, 7, 500_000];
    assert_eq!(leaving_order(&psns), psns);
}

#[test]
fn an_overtaken_packet_goes_back_to_its_place_across_the_wrap() {
    let left = leaving_order(&[0xff_ffff, 2, 0, 0xff_fffe, 3, 1]);
    assert_eq!(left, [0xff_fffe, 0xff_ffff, 0, 1, 2, 3]);
}

#[test]
fn a_resend_leaves_after_what_was_sent_before_it() {
    let psns = [5, 7, 8, 5, 6, 7, 8, 4, 5];
    assert_eq!(leaving_order(&psns), psns);
}

#[test]
fn a_resend_of_what_has_left_does_not_jump_the_queue() {
    let mut rig = Rig::new(Feedback::None, 100_000);
    rig.hold((1..=4).map(|psn| stub(1, psn)));
    rig.let_out(2);
    rig.hold([Stub { mark: 1, ..stub(1, 2) }]);
    rig.run_for(millis(1));
    assert_eq!(rig.psns(), [1, 2, 3, 4, 2]);
}

#[test]
fn bounced_packet_keeps_its_place_and_age() {
    let mut rig = Rig::new(Feedback::None, 100_000);
    rig.hold((0..6).map(|i| stub(1, 0xff_fffe + i)));
    rig.let_out(4);
    let out: Vec<_> = rig.left.drain(..).map(|left| left.stub()).collect();
    rig.now += millis(3);
    [2, 0, 3, 1].into_iter().for_each(|i| rig.bounce(out[i]));
    rig.run_for(millis(1));
    assert_eq!(rig.psns(), [0xff_fffe, 0xff_ffff, 0, 1, 2, 3]);
    assert!(rig.shards[0].counters().hold_times.histogram().count_between(2990, 4000) == 6);
}

#[test]
fn a_retransmission_is_not_mistaken_for_a_bounce() {
    let sent = || {
        let mut rig = Rig::new(Feedback::Bounce, 1000);
        rig.hold([stub(1, 1), stub(1, 2)]);
        rig.run_for(millis(5));
        rig
    };
    assert_eq!(sent().offer(stub(1, 1), TTL), Ok(true), "a switch that does not route");
    assert_eq!(sent().offer(Stub { mark: 1, ..stub(1, 1) }, TTL - 1), Ok(false), "another ICRC");

    let mut late = sent();
    late.run_for(millis(100));
    assert_eq!(late.offer(stub(1, 1), TTL), Ok(false), "long after");

    let mut routed = sent();
    routed.bounce(stub(1, 1));
    assert_eq!(routed.offer(stub(1, 1), TTL - 1), Ok(false), "it has come back already");
    assert_eq!(routed.offer(stub(1, 2), TTL), Ok(false), "this path lowers the TTL");

    let mut routed = sent();
    routed.bounce(stub(1, 1));
    routed.run_for(millis(100));
    routed.hold([stub(1, 3)]);
    routed.run_for(millis(5));
    assert_eq!(routed.offer(stub(1, 3), TTL), Ok(true), "the path may have changed since");
}
