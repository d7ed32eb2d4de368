//! Tests the limits on a queue's share of the pool, on the number of queues, and on hold time.

use crate::rig::{POOL, Rig, TTL, config, millis, stub};
use reinjector::{Feedback, Refusal};

const BOUNCE_RESERVE: usize = POOL / 128 + 64;

#[test]
fn one_queue_stops_at_its_share_and_others_still_get_in() {
    let mut rig = Rig::new(Feedback::None, 100_000);
    let refusal = (0..).find_map(|psn| rig.offer(stub(1, psn), TTL).err());
    assert_eq!(refusal, Some(Refusal::OverShare));
    let share = rig.reinjector.held();
    assert_eq!(share, (POOL - BOUNCE_RESERVE) * 8 / 9 + 1);
    rig.deflect((0..500).map(|psn| stub(2, psn)));
    rig.run_for(millis(100));
    assert_eq!((rig.count_to(1), rig.count_to(2)), (share, 500));
}

#[test]
fn many_queues_fill_the_pool_and_none_is_displaced() {
    let mut rig = Rig::new(Feedback::None, 100_000);
    let offers = (0..2 * POOL as u32).map(|i| rig.offer(stub(i as u16 % 100, i), TTL));
    let refusals: Vec<_> = offers.filter_map(Result::err).collect();
    assert!(refusals.iter().all(|refusal| *refusal == Refusal::PoolFull));
    assert!(rig.reinjector.held() > (POOL - BOUNCE_RESERVE) * 99 / 100);
    rig.run_for(millis(100));
    assert_eq!(rig.left.len() + refusals.len(), 2 * POOL);
}

#[test]
fn a_full_table_refuses_new_destinations_until_a_queue_is_idle() {
    let mut config = config(Feedback::None);
    config.max_queues = 4;
    let mut rig = Rig::with(config, 1000);
    rig.deflect((1..=4).map(|to| stub(to, 0)));
    assert_eq!(rig.offer(stub(5, 0), TTL), Err(Refusal::TooManyQueues));
    rig.run_for(millis(1));
    rig.deflect((5..=8).map(|to| stub(to, 0)));
    rig.run_for(millis(1));
    assert!((1..=8).all(|to| rig.count_to(to) == 1));
}

#[test]
fn packets_age_while_nothing_may_leave() {
    let mut rig = Rig::new(Feedback::Bounce, 1000);
    rig.deflect((0..3000).map(|psn| stub(1, psn)));
    rig.run_with_room(millis(600), 0);
    rig.deflect([stub(1, 3000)]);
    rig.run_with_room(millis(399), 0);
    assert_eq!(rig.expired.len(), 0);
    rig.run_with_room(millis(40), 0);
    assert_eq!(rig.expired.len(), 3000);
    rig.run_for(millis(10));
    assert_eq!(rig.psns(), [3000]);
}

#[test]
fn a_packet_that_always_bounces_expires() {
    let mut rig = Rig::new(Feedback::Bounce, 1000);
    rig.deflect([stub(1, 0)]);
    for _ in 0..1100 {
        rig.run_for(millis(1));
        if let Some(left) = rig.left.pop() {
            rig.bounce(left.stub);
        }
    }
    assert_eq!((rig.expired.len(), rig.reinjector.held()), (1, 0));
}

#[test]
fn a_pool_that_new_packets_have_filled_still_takes_its_bounces_back() {
    let mut rig = Rig::new(Feedback::None, 100_000);
    rig.deflect((0..100).map(|psn| stub(1, psn)));
    rig.run_for(millis(1));
    let refused =
        (0..2 * POOL as u32).filter(|&i| rig.offer(stub(2 + i as u16 % 3000, i), TTL).is_err());
    assert!(refused.count() > POOL);
    (0..100).for_each(|psn| rig.bounce(stub(1, psn)));
}
