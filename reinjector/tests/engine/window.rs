//! Tests how a window sizes itself, its upper limit, and catching up after ECN marks.

use crate::path::{PORT, Path};
use crate::rig::*;
use crate::trust::{Trouble::WindowLimited, troubles};
use reinjector::{Config, Feedback};
use spillway::units::ByteCount;
use std::sync::Arc;

/// A path whose host answers after this many microseconds. The port carries 125 bytes in each.
fn path(answers_after: u64) -> Path {
    let mut path = Path::new(&config(Feedback::Auto));
    path.answers_after = micros(answers_after);
    path
}

fn limited(bytes: u64) -> Config {
    Config { window: Some(ByteCount(bytes)), ..config(Feedback::Auto) }
}

fn window(path: &Path) -> u64 {
    path.rig.shards[0].busiest(path.rig.now, 1)[0].window.unwrap().bytes
}

#[test]
fn a_backlog_keeps_the_port_busy_with_a_short_queue_whether_or_not_probes_overtake_it() {
    for (is_one_class, answers_after) in [(true, 50), (false, 50), (false, 1000), (true, 1000)] {
        let mut path = path(answers_after);
        path.is_one_class = is_one_class;
        path.stream(6, millis(100));
        path.run_for(
            PORT.time_for(1000 * path.rig.count(|it| it.received)).mul_f64(1.08) - millis(100),
        );
        assert_eq!(
            path.delivered as u64,
            path.rig.count(|it| it.received),
            "{is_one_class} {answers_after}"
        );
        assert!(
            path.peak < 16_000 + 125 * answers_after as usize,
            "{is_one_class} {answers_after} {}",
            path.peak
        );
    }
}

#[test]
fn a_blocked_port_gets_little_more_than_the_rate_times_the_round_trip() {
    for (gap, answers_after) in [(10, 400), (40, 400), (20, 2000)] {
        let mut path = path(answers_after);
        path.stream(gap, millis(100));
        assert!(path.delay(gap) < micros(answers_after), "{gap} {answers_after}");
        (path.is_blocked, path.peak) = (true, 0);
        path.stream(gap, millis(10));
        let carried = (1000 * answers_after / gap) as usize;
        assert!((carried..carried * 3 / 2 + 4000).contains(&path.peak), "{carried} {}", path.peak);
    }
}

#[test]
fn the_window_fades_when_the_rate_falls_and_when_the_traffic_pauses() {
    let mut path = path(1000);
    path.stream(10, millis(50));
    assert!(window(&path) > 100_000);
    path.stream(100, millis(50));
    assert!(window(&path) < 20_000, "{}", window(&path));
    path.stream(10, millis(50));
    path.run_for(millis(50));
    (path.is_blocked, path.peak) = (true, 0);
    path.stream(10, millis(5));
    assert!(path.peak < 8000, "{}", path.peak);
}

#[test]
fn a_short_burst_that_meets_a_new_window_costs_it_only_a_few_round_trips() {
    let longest_hold = |burst| {
        let mut path = path(400);
        path.is_blocked = true;
        path.stream(10, micros(burst));
        path.is_blocked = false;
        path.stream(10, millis(20));
        path.rig.count(|it| it.hold_times.histogram().max())
    };
    for burst in [350, 750, 1200] {
        let (alone, with_burst) = (longest_hold(0), longest_hold(burst));
        assert!(with_burst < alone + burst + 5 * 400, "{burst}: {alone} {with_burst}");
    }
}

#[test]
fn the_window_follows_a_host_that_becomes_slower_or_uneven() {
    for (answers_after, jitter) in [(300, 0), (3000, 0), (50, 300)] {
        let mut path = path(50);
        path.stream(16, millis(10));
        (path.answers_after, path.jitter) = (micros(answers_after), micros(jitter));
        path.stream(16, millis(if answers_after > 1000 { 250 } else { 40 }));
        assert!(
            path.delay(16) < micros(answers_after + jitter),
            "{answers_after} {:?}",
            path.delay(16)
        );
    }
}

#[test]
fn after_a_loss_behind_the_node_a_backlog_is_made_up_with_a_smaller_window() {
    let most_while_catching_up = |has_lost: bool| {
        let (mut path, mut most) = (path(500), 0);
        path.stream(40, millis(20));
        if has_lost {
            path.steer(1, 400..401);
        }
        assert_eq!(path.rig.count(|it| it.lost_after), u64::from(has_lost));
        path.is_blocked = true;
        path.stream(40, millis(5));
        path.is_blocked = false;
        for _ in 0..100 {
            path.stream(40, millis(1));
            most = most.max(window(&path));
        }
        assert!(path.delay(40) < millis(1), "{:?}", path.delay(40));
        most
    };
    let (wary, unwary) = (most_while_catching_up(true), most_while_catching_up(false));
    assert!(wary < unwary * 4 / 5, "{wary} {unwary}");
}

#[test]
fn a_flow_that_meets_no_queue_is_not_held_and_an_idle_one_draws_no_markers() {
    let mut path = path(50);
    path.stream(40, millis(40));
    assert!(
        path.rig.left.len() == 1000 && path.rig.count(|it| it.hold_times.histogram().max()) <= 5
    );
    let pings = path.rig.others.len();
    path.run_for(millis(500));
    assert!(pings <= 350 && path.rig.others.len() == pings, "{pings} pings");
}

#[test]
fn a_shard_with_many_hosts_spaces_its_markers_wider() {
    let mut rig = Rig::new(Feedback::Auto, 400_000).answering();
    for psn in 0..300 {
        rig.hold((1..=200).map(|to| stub(to, psn)));
        rig.run_for(micros(20));
    }
    assert!(rig.left.len() == 60_000 && rig.others.len() < 60_000 / 16, "{}", rig.others.len());
}

#[test]
fn lost_markers_are_counted_and_lose_no_packet() {
    let mut path = path(50);
    // Two lost markers in a row fill the window, so only a retry can recover.
    path.answers = |marker| !(20..24).contains(&marker.serial) && marker.serial != 60;
    path.steer(1, 0..2000);
    path.run_for(millis(25));
    assert!((3..=5).contains(&path.rig.shards[0].counters().echo.markers_lost));
    assert!(path.delivered == 2000 && troubles(&path).is_empty());
}

#[test]
fn a_reply_that_is_a_duplicate_or_is_for_an_earlier_queue_does_not_open_the_window() {
    let mut path = Path::new(&Config { max_queues: 1, ..config(Feedback::Auto) });
    path.steer(1, 0..200);
    path.run_for(millis(5));
    path.steer(2, 0..1);
    path.run_for(millis(1));
    let old = std::mem::take(&mut path.rig.others);

    path.is_blocked = true;
    path.steer(1, 200..400);
    path.run_for(micros(200));
    let stale = path.rig.count(|it| it.echo.stale_replies);
    let (first, left) = (path.rig.markers().next().unwrap().clone(), path.rig.left.len());
    for marker in old.iter().chain([&first, &first]) {
        path.rig.receive(&reply_to(&marker.frame).unwrap().0);
    }
    path.run_for(micros(100));
    assert!(path.rig.left.len() <= left + 3);
    assert_eq!(path.rig.shards[0].counters().echo.stale_replies, stale + old.len() as u64 + 1);
}

#[test]
fn an_upper_limit_that_is_too_low_for_the_round_trip_is_kept_and_reported() {
    for jitter in [0, 1000] {
        let mut path = Path::new(&limited(64_000));
        (path.answers_after, path.jitter) = (millis(2), micros(jitter));
        path.stream(10, millis(60));
        assert_eq!((window(&path), troubles(&path)), (64_000, vec![WindowLimited]), "{jitter}");
        assert!(path.rig.shards[0].counters().echo.window_limited > millis(30));
    }
}

#[test]
fn each_host_has_its_prefixs_limit_and_a_reload_changes_it() {
    let limits = |others, of_prefix| {
        let network = ("198.18.1.0/24".parse().unwrap(), ByteCount(of_prefix));
        Config { prefix_windows: Arc::new([network].into_iter().collect()), ..limited(others) }
    };
    let mut path = Path::blocked(&limits(4500, 2500));
    let counts = |path: &Path| [1, 257, 258].map(|to| path.rig.count_to(to));
    [1, 257, 258].into_iter().for_each(|to| path.steer(to, 0..200));
    path.run_for(micros(100));
    assert_eq!(counts(&path), [4, 2, 2]);

    path.rig.reconfigure(&limits(2000, 5900));
    path.run_for(micros(100));
    assert_eq!(counts(&path), [4, 5, 5]);
}

#[test]
fn the_shards_that_carry_a_host_share_its_limit_and_one_alone_has_all_of_it() {
    for (busy, each) in [(1, 6000), (2, 3000)] {
        let mut rig = Rig::with_workers(&limited(6000), 4).answering();
        for shard in 0..busy {
            rig.inlet = shard;
            rig.hold((0..30).map(|psn| Stub { qp: shard as u32, ..stub(1, psn) }));
        }
        rig.run_for(millis(5));
        assert!(
            rig.shards[..busy]
                .iter()
                .all(|it| it.busiest(rig.now, 1)[0].window.unwrap().bytes == each)
        );
    }
}

#[test]
fn after_an_ecn_mark_a_backlog_leaves_at_its_senders_rate_and_is_made_up_later() {
    let delays = |is_marked: bool| {
        let mut path = path(50);
        let steps = [(1, false), (6, true), (1, false), (5, false), (60, false)];
        Vec::from_iter(steps.into_iter().enumerate().map(|(step, (time, is_blocked))| {
            (path.is_blocked, path.marks_replies) = (is_blocked, is_marked && step == 2);
            path.stream(20, millis(time));
            path.delay(20)
        }))
    };
    let marked = delays(true);
    assert!(marked[1] > millis(5) && marked[3].abs_diff(marked[1]) < micros(400), "{marked:?}");
    assert!(marked[4] < micros(50) && delays(false)[3] < micros(50), "{marked:?}");
}

#[test]
fn a_backlog_that_keeps_its_delay_does_not_repeat_its_senders_pause() {
    let mut path = path(50);
    for (time, is_blocked, marks_replies) in [(1, false, false), (6, true, false), (1, false, true)]
    {
        (path.is_blocked, path.marks_replies) = (is_blocked, marks_replies);
        path.stream(20, millis(time));
    }
    path.marks_replies = false;
    path.run_for(millis(4));
    path.stream(20, millis(7));
    assert!((millis(1)..millis(3)).contains(&path.delay(20)), "{:?}", path.delay(20));
}

#[test]
fn marks_alone_build_up_no_delay() {
    let mut path = path(1000);
    (path.marks_replies, path.jitter) = (true, micros(200));
    path.stream(100, millis(1500));
    assert!(path.rig.count(|it| it.hold_times.histogram().max()) < 6000);
}

#[test]
fn an_episode_has_the_time_blocked_and_the_longest_round_trip() {
    let mut path = Path::blocked(&config(Feedback::Auto));
    path.steer(1, 0..100);
    path.run_for(millis(20));
    path.is_blocked = false;
    path.run_for(millis(5));
    let mut episodes = Vec::new();
    path.rig.shards[0].episodes(path.rig.now, &mut episodes);
    for time in [episodes[0].blocked, episodes[0].longest_round_trip] {
        assert!((millis(19)..millis(22)).contains(&time), "{time:?}");
    }
}
