//! Tests the limits on a queue's share of the pool, on the number of queues, and on hold time.

use crate::rig::*;
use reinjector::{Admission, Config, DropReason, Feedback};

const BOUNCE_RESERVE: usize = POOL / 128 + 64;

#[test]
fn one_queue_stops_at_its_share_and_others_still_get_in() {
    let mut rig = Rig::new(Feedback::None, 100_000);
    let refusal = (0..).find_map(|psn| rig.offer(stub(1, psn), TTL).err());
    assert_eq!(refusal, Some(DropReason::OverShare));
    let share = rig.held();
    // The packet that is being admitted has a frame already.
    assert_eq!(share, (POOL - BOUNCE_RESERVE - 1) * 8 / 9 + 1);
    rig.hold((0..500).map(|psn| stub(2, psn)));
    rig.run_for(millis(100));
    assert_eq!((rig.count_to(1), rig.count_to(2)), (share, 500));
}

#[test]
fn many_queues_fill_the_pool_and_none_is_displaced() {
    let mut rig = Rig::new(Feedback::None, 100_000);
    let offers = (0..2 * POOL as u32).map(|i| rig.offer(stub(i as u16 % 100, i), TTL));
    let refusals: Vec<_> = offers.filter_map(Result::err).collect();
    assert!(refusals.iter().all(|refusal| *refusal == DropReason::PoolFull));
    assert!(rig.held() > (POOL - BOUNCE_RESERVE) * 99 / 100);
    rig.run_for(millis(100));
    assert_eq!(rig.left.len() + refusals.len(), 2 * POOL);
}

#[test]
fn a_full_table_refuses_new_destinations_until_a_queue_is_idle() {
    for feedback in [Feedback::None, Feedback::Echo] {
        let mut rig = Rig::with(&Config { max_queues: 4, ..config(feedback) }, 1000);
        rig.hold((1..=4).map(|to| stub(to, 0)));
        assert_eq!(rig.offer(stub(5, 0), TTL), Err(DropReason::TooManyQueues));
        rig.run_for(millis(1));
        rig.hold((5..=8).map(|to| stub(to, 0)));
        rig.run_for(millis(1));
        assert!((1..=8).all(|to| rig.count_to(to) == 1));
    }
}

#[test]
fn packets_age_while_nothing_may_leave() {
    let mut rig = Rig::new(Feedback::Bounce, 1000);
    rig.hold((0..3000).map(|psn| stub(1, psn)));
    rig.stall_for(millis(600));
    rig.hold([stub(1, 3000)]);
    rig.stall_for(millis(399));
    assert_eq!(rig.dropped(DropReason::Expired), 0);
    rig.stall_for(millis(40));
    assert_eq!(rig.dropped(DropReason::Expired), 3000);
    rig.run_for(millis(10));
    assert_eq!(rig.psns(), [3000]);
}

#[test]
fn a_packet_that_always_bounces_expires() {
    let mut rig = Rig::new(Feedback::Bounce, 1000);
    rig.hold([stub(1, 0)]);
    for _ in 0..1100 {
        rig.run_for(millis(1));
        if let Some(left) = rig.left.pop() {
            rig.bounce(left.stub());
        }
    }
    assert_eq!((rig.dropped(DropReason::Expired), rig.held()), (1, 0));
}

#[test]
fn a_pool_that_new_packets_have_filled_still_takes_its_bounces_back() {
    let mut rig = Rig::new(Feedback::None, 100_000);
    rig.hold((0..100).map(|psn| stub(1, psn)));
    rig.run_for(millis(1));
    let refused =
        (0..2 * POOL as u32).filter(|&i| rig.offer(stub(2 + i as u16 % 3000, i), TTL).is_err());
    assert!(refused.count() > POOL);
    (0..100).for_each(|psn| rig.bounce(stub(1, psn)));
}

#[test]
fn a_stopping_node_takes_back_its_own_packets_and_no_others() {
    let (mut rig, own) = (Rig::new(Feedback::None, 10_000), packet(true, 1, 0, 64));
    rig.receive(&plain(&own));
    let first = rig.drain();
    rig.shards[0].admission = Admission::BouncesOnly;
    rig.receive(&plain(&after_a_hop(&own)));
    rig.receive(&plain(&packet(true, 1, 1, 64)));
    assert_eq!((rig.drain(), rig.dropped(DropReason::Stopping)), (first, 1));
}
