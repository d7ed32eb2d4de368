//! Tests what an observer makes of a mirror, and that a node in service counts the same.

use crate::rig::*;
use reinjector::{Cost, DropReason, Feedback, MAX_NETWORKS, MirrorCounters, Observer, Traffic};
use spillway::wire::TunnelKind;
use std::ops::Range;
use std::time::Duration;

/// The time between two packets, which makes 800 Mbit/s.
const GAP: Duration = micros(10);

struct Mirror {
    rig: Rig,
    observer: Observer,
}

impl Mirror {
    fn new() -> Self {
        Self { rig: Rig::new(Feedback::Auto, 1000), observer: Observer::new(SEED) }
    }

    /// A mirror that has shown `frames` of each of these packets to host 1.
    fn of(psns: &[u32], mut frames: impl FnMut(&[u8]) -> Vec<Vec<u8>>) -> Self {
        let mut mirror = Self::new();
        for &psn in psns {
            mirror.rig.now += GAP;
            frames(&stub(1, psn).packet()).iter().for_each(|frame| mirror.show(frame));
        }
        mirror
    }

    fn show(&mut self, frame: &[u8]) {
        let Rig { shards, cache, now, .. } = &mut self.rig;
        let mut packets = vec![cache.store(frame).unwrap()];
        shards[0].observe_frames(*now, &mut self.observer, &mut packets, cache);
    }

    fn networks(&mut self) -> Vec<Traffic> {
        let mut networks = Vec::new();
        self.observer.read_traffic(&mut networks);
        networks
    }

    /// The losses before and after this point.
    fn losses(&mut self) -> [u64; 2] {
        let Traffic { before, after, .. } = self.networks()[0];
        [before.losses, after.losses]
    }

    fn counts(&self) -> &MirrorCounters {
        &self.rig.shards[0].counters().mirror
    }
}

fn psns<const N: usize>(runs: [Range<u32>; N]) -> Vec<u32> {
    runs.into_iter().flatten().collect()
}

/// Packet 100 is lost on its way here. Later, packet 250 is lost after this point.
fn two_losses() -> Vec<u32> {
    psns([0..100, 101..150, 100..300, 250..400])
}

fn costs() -> [Cost; 2] {
    [Cost { losses: 1, packets: 50, bytes: 50_000, time: GAP * 50 }; 2]
}

#[test]
fn every_form_of_mirror_gives_the_same_figures_and_nothing_is_sent_on() {
    let check = |frames: &dyn Fn(&[u8]) -> Vec<Vec<u8>>, truncated, duplicates| {
        let mut mirror = Mirror::of(&two_losses(), frames);
        let Traffic { network, bytes, before, after, .. } = mirror.networks()[0];
        assert_eq!((network.unwrap().to_string(), bytes), ("198.18.0.0/24".into(), 499_000));
        assert_eq!([before, after], costs());
        let counts = mirror.counts();
        assert_eq!((counts.packets, counts.skipped, counts.filled), (499, 1, 1));
        assert_eq!((counts.truncated, counts.duplicates), (truncated, duplicates));
        assert!(mirror.rig.drain().is_empty());
    };
    check(&|it| vec![plain(it)], 0, 0);
    check(&|it| vec![mirrored(&it[..50])], 499, 0);
    check(&|it| vec![mirrored(it); 2], 0, 499);
    check(&|it| vec![mirrored(&it[..64]); 3], 499, 998);
    check(&|it| vec![mirrored(it), plain(&after_a_hop(it))], 0, 499);
    for (&kind, is_ipv6) in TunnelKind::ALL.iter().zip([false, true].into_iter().cycle()) {
        check(&|it| vec![tunnelled(tunnel(kind, is_ipv6, 1), it)], 0, 0);
        check(&|it| vec![tunnelled(tunnel(kind, is_ipv6, 1), &it[..64])], 499, 0);
    }
}

#[test]
fn a_node_in_service_counts_what_an_observer_does() {
    let mut rig = Rig::new(Feedback::Auto, 1000).answering();
    for psn in two_losses() {
        rig.hold([stub(1, psn)]);
        rig.run_for(GAP);
    }
    let mut networks = Vec::new();
    rig.shards[0].read_traffic(&mut networks);
    let found = [networks[0].before, networks[0].after].map(in_whole_micros);
    assert_eq!((networks[0].bytes, found), (499_000, costs()));
}

/// A node in service keeps times to within 256 ns.
fn in_whole_micros(cost: Cost) -> Cost {
    Cost { time: micros((cost.time.as_secs_f64() * 1e6).round() as u64), ..cost }
}

#[test]
fn a_stalled_worker_does_not_collect_the_last_free_frame_of_an_observer() {
    let shape = Shape { workers: 2, frames: 1000, ..Shape::default() };
    let mut mirror = Mirror { rig: Rig::shaped(&config(Feedback::Auto), shape), ..Mirror::new() };
    (0..3000).for_each(|qp| mirror.show(&plain(&Stub { qp, ..stub(1, 0) }.packet())));
    assert!(mirror.rig.dropped(DropReason::PoolFull) > 300 && mirror.counts().packets > 300);
}

#[test]
fn a_node_in_service_measures_the_pause_before_a_resend_whenever_it_begins() {
    for (start, pause) in (0..20).flat_map(|it| [(it, 300), (it, 5_000), (it, 70_000)]) {
        let (mut rig, mut networks) = (Rig::new(Feedback::Auto, 1000).answering(), Vec::new());
        rig.now += millis(start);
        rig.hold([stub(1, 0), stub(1, 1)]);
        rig.run_for(micros(pause));
        rig.hold([stub(1, 1)]);
        rig.shards[0].read_traffic(&mut networks);
        assert_eq!(in_whole_micros(networks[0].after).time, micros(pause), "from {start} ms");
    }
}

#[test]
fn what_a_mirror_misses_is_no_loss_and_does_not_move_a_real_one() {
    for copies in [1, 2] {
        let lossy = |psns: &[u32]| {
            let mut count = 0;
            Mirror::of(psns, |packet| {
                count += 1;
                vec![mirrored(packet); if count % 7 == 3 { 0 } else { copies }]
            })
        };
        let mut clean = lossy(&Vec::from_iter(0..700));
        assert_eq!((clean.losses(), clean.counts().skipped), ([0, 0], 100));
        assert_eq!(lossy(&psns([0..300, 250..400])).losses(), [0, 1]);
        assert_eq!(lossy(&two_losses()).losses(), [1, 1]);
    }
}

#[test]
fn a_resent_packet_that_is_lost_on_its_way_here_is_no_loss_after_this_point() {
    let sent = psns([0..100, 101..200, 100..150, 151..200, 150..300]);
    assert_eq!(Mirror::of(&sent, |it| vec![mirrored(it)]).losses(), [2, 0]);
}

#[test]
fn copies_that_lag_or_that_are_read_after_a_stall_are_no_loss() {
    for lag in [1, 5, 16] {
        let both = |psn: u32| [psn].into_iter().chain(psn.checked_sub(lag));
        let mut mirror =
            Mirror::of(&Vec::from_iter((0..500).flat_map(both)), |it| vec![mirrored(it)]);
        assert_eq!((mirror.losses(), mirror.counts().packets), ([0, 0], 500), "{lag}");
    }
    let mut mirror = Mirror::new();
    for (psn, stall) in (0..100).zip([1, 0, 50].into_iter().cycle()) {
        let frame = mirrored(&stub(1, psn).packet());
        mirror.show(&frame);
        mirror.rig.now += millis(stall);
        mirror.show(&frame);
    }
    assert_eq!((mirror.losses(), mirror.counts().duplicates), ([0, 0], 100));
}

/// Each of `sent`, and a copy of it `lag` packets later.
fn doubled(sent: Range<u32>, lag: u32) -> Vec<u32> {
    let first = sent.start;
    let both = |psn: u32| [psn].into_iter().chain(psn.checked_sub(lag).filter(|it| *it >= first));
    sent.flat_map(both).collect()
}

fn shown(psns: &[u32]) -> Mirror {
    Mirror::of(psns, |it| vec![mirrored(it)])
}

#[test]
fn copies_are_no_loss_however_far_they_lag_and_wherever_the_mirror_starts() {
    for lag in [1, 2, 17, 40, 300] {
        let all = doubled(0..1000, lag);
        for start in [0, 1, 700, 701] {
            assert_eq!(shown(&all[start..]).losses(), [0, 0], "lag {lag}, from {start}");
        }
    }
}

#[test]
fn copies_are_no_loss_if_the_mirror_missed_the_first() {
    let mut all = doubled(0..500, 1);
    assert_eq!(all.remove(2), 0);
    let mut mirror = shown(&all);
    assert_eq!((mirror.losses(), mirror.counts().packets), ([0, 0], 500));
}

#[test]
fn copies_are_no_loss_if_the_mirror_misses_each_independently() {
    for lag in [0, 1, 5, 17, 100] {
        for seed in 0..8u64 {
            let (mut all, mut state) = (doubled(0..600, lag), seed);
            all.retain(|_| {
                state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                state >> 32 > u64::from(u32::MAX / 10)
            });
            assert_eq!(shown(&all).losses(), [0, 0], "lag {lag}, seed {seed}");
        }
    }
}

#[test]
fn copies_that_begin_in_the_middle_of_a_flow_are_no_loss_and_hide_no_earlier_one() {
    let in_bursts = |first: u32| psns([first..first + 8, first..first + 8]);
    let lagging = [1, 20, 300].map(|lag| doubled(510..2000, lag));
    for copies in lagging.into_iter().chain([(510..2000).step_by(8).flat_map(in_bursts).collect()])
    {
        let all = [two_losses(), (400..510).collect(), copies].concat();
        let Traffic { before, after, .. } = shown(&all).networks()[0];
        assert_eq!([before, after], costs());
    }
}

#[test]
fn selective_repeat_and_a_go_back_to_the_start_are_not_taken_for_copies() {
    for every in [2, 10, 100] {
        let lost = |psn: &u32| (100..900).contains(psn) && psn.is_multiple_of(every);
        let sent = (0..1000u32).flat_map(|psn| [Some(psn), psn.checked_sub(50).filter(lost)]);
        let losses = shown(&Vec::from_iter(sent.flatten())).losses();
        assert_eq!(losses, [0, u64::from(800 / every)], "{every}");
    }
    assert_eq!(shown(&psns([0..200, 0..300])).losses(), [0, 1]);
    assert_eq!(shown(&psns([0..200, 5..300])).losses(), [0, 1]);
    assert_eq!(shown(&psns([0..5, 6..200, 5..300])).losses(), [1, 0]);
}

#[test]
fn a_last_packet_that_is_resent_after_a_timeout_is_a_loss_on_a_mirror_that_copies() {
    for copies in [2, 3] {
        let mut mirror = Mirror::of(&Vec::from_iter(0..100), |it| vec![mirrored(it); copies]);
        for timeouts in 1..=2 {
            mirror.rig.now += millis(70);
            (0..copies).for_each(|_| mirror.show(&mirrored(&stub(1, 99).packet())));
            assert_eq!(mirror.losses(), [0, timeouts], "{copies}");
        }
        assert_eq!(mirror.networks()[0].after.time, millis(140));
    }
}

#[test]
fn a_packet_that_selective_repeat_resends_after_a_loss_before_this_point_is_late() {
    let mut mirror = shown(&psns([0..100, 101..150, 100..101, 150..200]));
    assert_eq!((mirror.losses(), mirror.counts().filled), ([0, 0], 1));
}

#[test]
fn a_timeout_costs_its_whole_pause_and_a_new_connection_costs_nothing() {
    for (pause, psn, time) in [(millis(70), 99, millis(70)), (millis(31_000), 0, Duration::ZERO)] {
        let mut mirror = Mirror::of(&Vec::from_iter(0..100), |it| vec![mirrored(it)]);
        mirror.rig.now += pause;
        mirror.show(&mirrored(&stub(1, psn).packet()));
        assert_eq!(mirror.networks()[0].after.time, time);
    }
}

#[test]
fn a_peak_is_the_rate_of_the_busiest_ten_milliseconds_since_the_last_reading() {
    let mut mirror = Mirror::of(&Vec::from_iter(0..2500), |it| vec![mirrored(it)]);
    assert_eq!(mirror.networks()[0].peak_bps, 800_000_000);
    assert_eq!(
        (mirror.networks()[0].peak_bps, mirror.observer.fastest_flow_bps()),
        (0, 800_000_000)
    );
}

#[test]
fn too_many_networks_are_counted_together_and_other_frames_apart() {
    let mut mirror = Mirror::new();
    for number in 0..300u16 {
        let mut to = address(true, 1);
        to.0[4..6].copy_from_slice(&number.to_be_bytes());
        let mut packet = packet(true, 1, 0, 24);
        packet[24..40].copy_from_slice(&to.0);
        mirror.show(&mirrored(&packet));
    }
    mirror.show(&mirrored(&udp(host(1), b"")));
    mirror.show(&mirrored(&stub(1, 0).packet()[..36]));
    let networks = mirror.networks();
    assert_eq!(
        (networks.len(), networks[0].network, networks[0].bytes),
        (MAX_NETWORKS + 1, None, 44 * 102)
    );
    assert_eq!((mirror.counts().other, mirror.counts().unreadable), (1, 1));
}
