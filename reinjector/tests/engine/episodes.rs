//! Tests the episode recorder, and the list of the busiest queues.

use crate::path::Path;
use crate::rig::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use reinjector::{CongestionPoint, Drain, DropReason, Episode, Feedback, Gaps};
use spillway::wire::Ethernet;
use std::collections::BTreeMap;

fn recording(feedback: Feedback, mbps: u64, keep: usize) -> Rig {
    let mut config = config(feedback);
    (config.episodes, config.max_hold) = (keep, millis(200));
    Rig::with(&config, mbps)
}

fn read(rig: &Rig) -> (Vec<Episode>, Gaps) {
    let mut episodes = Vec::new();
    let gaps = rig.shards[0].episodes(rig.now, &mut episodes);
    episodes.sort_by_key(|episode| episode.start);
    (episodes, gaps)
}

#[test]
fn an_episode_has_its_times_peak_bounces_and_flows() {
    let mut rig = recording(Feedback::None, 80, 8);
    let start = rig.now;
    rig.hold((0..30).map(|psn| ip_stub(1, psn)));
    rig.hold((0..10).map(|psn| Stub { qp: 2, len: 514, ..ip_stub(1, psn) }));
    rig.stall_for(millis(7));
    assert_eq!((read(&rig).0[0].longest_hold, read(&rig).0[0].peak_bytes), (millis(7), 35_000));
    rig.run_for(millis(1));
    rig.bounce(ip_stub(1, 0));
    assert!(!read(&rig).0[0].is_over);
    rig.run_for(millis(100));

    let ([episode], gaps) = (<[_; 1]>::try_from(read(&rig).0).unwrap(), read(&rig).1);
    let last = rig.left.last().unwrap();
    assert_eq!(
        (episode.point, episode.start, episode.end),
        (CongestionPoint::Host(host(1), 26), start, last.at)
    );
    assert_eq!((episode.packets, episode.bytes, episode.peak_bytes), (40, 35_000, 35_000));
    assert_eq!(
        (episode.bounces, episode.paused, episode.longest_hold),
        (1, millis(7), last.at - start)
    );
    let flows = episode.flows.iter().flatten().map(|it| (it.flow.qp, it.bytes, it.error));
    assert_eq!(Vec::from_iter(flows), [(1, 30_000, 0), (2, 5000, 0)]);
    assert!(episode.is_over && !episode.is_partial && episode.unlisted_at_most == 0);
    assert_eq!(gaps, Gaps::default());
}

#[test]
fn only_a_long_enough_gap_ends_an_episode() {
    let mut rig = recording(Feedback::None, 1000, 8);
    for (psn, gap) in [49, 49, 51, 1].into_iter().enumerate() {
        rig.hold([ip_stub(1, psn as u32)]);
        rig.run_for(millis(gap));
    }
    assert_eq!(Vec::from_iter(read(&rig).0.iter().map(|it| it.packets)), [3, 1]);
}

#[test]
fn in_a_routed_transfer_each_burst_is_one_episode_and_the_rest_is_none() {
    let (mut path, mut starts) = (Path::new(&config(Feedback::Auto)), Vec::new());
    for is_blocked in [false, true, false, true, false] {
        starts.extend(is_blocked.then_some(path.rig.now));
        path.is_blocked = is_blocked;
        path.stream(40, millis(if is_blocked { 5 } else { 40 }));
    }
    let (calm, bursts): (Vec<_>, Vec<_>) = read(&path.rig).0.into_iter().partition(|it| it.is_calm);
    assert_eq!((calm.len(), bursts.len()), (1, 2), "{bursts:?}");
    for (burst, start) in bursts.iter().zip(starts) {
        assert!((start..start + millis(2)).contains(&burst.start), "{burst:?}");
        assert!((millis(4)..millis(20)).contains(&(burst.end - burst.start)), "{burst:?}");
        // The transfer has 3,250 packets.
        assert!(burst.is_over && (100..700).contains(&burst.packets), "{burst:?}");
    }
    let all = path.rig.shards[0].bursts(path.rig.now);
    assert_eq!((all.count, all.with_drops, all.bytes), (2, 0, bursts[0].bytes + bursts[1].bytes));
}

#[test]
fn pfc_counts_only_for_its_priority_and_never_twice() {
    let mut rig = recording(Feedback::None, 1000, 8);
    rig.hold([ip_stub(1, 0), Stub { dscp: 10, ..ip_stub(2, 0) }]);
    rig.pause(3, 40_000);
    assert!(rig.shards[0].busiest(rig.now, 9).iter().any(|it| it.drain == Drain::Pfc));
    rig.stall_for(millis(1));
    rig.run_for(millis(100));
    let paused = |to, dscp| {
        read(&rig)
            .0
            .iter()
            .find(|it| it.point == CongestionPoint::Host(host(to), dscp))
            .unwrap()
            .paused
    };
    assert_eq!((paused(1, 26), paused(2, 10)), (micros(2048), millis(1)));
}

#[test]
fn refused_and_expired_packets_are_counted_in_their_episode() {
    let mut rig = recording(Feedback::None, 1000, 8);
    let refused = (0..POOL as u32).filter(|&psn| rig.offer(ip_stub(1, psn), TTL).is_err()).count();
    rig.stall_for(millis(400));
    let episode = read(&rig).0[0];
    assert!(refused > 0 && episode.is_over && episode.longest_hold >= millis(200));
    assert_eq!(episode.losses.over_share, refused as u64);
    assert_eq!(episode.losses.expired, rig.dropped(DropReason::Expired));
}

#[test]
fn overwritten_episodes_are_counted_and_the_last_ones_end_is_reported() {
    let (mut rig, mut ends) = (recording(Feedback::None, 1000, 3), Vec::new());
    for to in 0..10 {
        rig.hold([ip_stub(to, 0)]);
        ends.push(rig.now);
        rig.run_for(millis(120));
    }
    rig.poll(1);
    let (episodes, gaps) = read(&rig);
    assert_eq!(Vec::from_iter(episodes.iter().map(|it| it.end)), ends[7..]);
    assert_eq!((gaps.overwritten, gaps.complete_since), (7, ends[6]));
    assert_eq!(rig.shards[0].bursts(rig.now).count, 10);
}

#[test]
fn history_is_complete_only_from_when_recording_began() {
    let (mut rig, mut config) = (recording(Feedback::None, 1000, 0), config(Feedback::None));
    rig.hold([ip_stub(1, 0)]);
    config.episodes = 8;
    rig.reconfigure(&config);
    rig.hold([ip_stub(1, 1)]);
    assert!(read(&rig).1.complete_since == rig.now && read(&rig).0[0].is_partial);
}

#[test]
fn packets_beyond_the_recorders_room_are_counted_and_a_late_start_is_marked() {
    let mut rig = recording(Feedback::None, 10_000, 8);
    rig.hold((0..5000).map(|to| ip_stub(to, 0)));
    assert_eq!(read(&rig).1.unrecorded_packets, 5000 - 1024);
    for psn in 1..20 {
        rig.run_for(millis(10));
        rig.hold([ip_stub(4999, psn)]);
    }
    let (episodes, gaps) = read(&rig);
    let late = episodes.last().unwrap();
    assert!(late.is_partial && late.point == CongestionPoint::Host(host(4999), 26));
    assert_eq!(late.packets + gaps.unrecorded_packets, 5000 - 1024 + 19);
}

#[test]
fn the_busiest_queues_come_longest_first_with_what_holds_them_back() {
    let mut rig = recording(Feedback::Bounce, 1000, 8);
    (1..=5).for_each(|to| rig.hold((0..10 * u32::from(to)).map(|psn| ip_stub(to, psn))));
    let view = |rig: &Rig| {
        Vec::from_iter(rig.shards[0].busiest(rig.now, 2).iter().map(|it| (it.bytes, it.drain)))
    };
    assert_eq!(view(&rig), [(50_000, Drain::Quiet), (40_000, Drain::Quiet)]);
    rig.run_for(micros(400));
    assert_eq!(view(&rig), [(49_000, Drain::Probing), (39_000, Drain::Probing)]);
    rig.run_for(millis(6000));
    assert_eq!(view(&rig), []);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn every_flows_true_bytes_lie_within_the_bounds(
        seed: u64,
        packets in prop::collection::vec((prop_oneof![0..3u32, 0..300u32], Stub::MIN_LEN..4200), 1..1500),
    ) {
        let mut config = config(Feedback::None);
        (config.episodes, config.seed) = (8, seed);
        let (mut rig, mut truth) = (Rig::with(&config, 1000), BTreeMap::new());
        for (psn, (qp, len)) in packets.into_iter().enumerate() {
            rig.hold([Stub { qp, len, ..ip_stub(1, psn as u32) }]);
            *truth.entry(qp).or_insert(0) += (len - Ethernet::MIN_LEN) as u64;
        }
        let episode = read(&rig).0[0];
        prop_assert_eq!(episode.bytes, truth.values().sum::<u64>());
        for share in episode.flows.iter().flatten() {
            let bytes = truth.remove(&share.flow.qp).unwrap();
            prop_assert!((share.bytes..=share.bytes + share.error).contains(&bytes));
        }
        prop_assert!(truth.values().all(|bytes| *bytes <= episode.unlisted_at_most));
        // Three flows have a sixth of the packets each.
        prop_assert!(episode.packets < 500 || (0..3).all(|qp| !truth.contains_key(&qp)), "{episode:?}");
    }
}
