//! Tests the window controller's own rules: its sizes, its retries, silent hosts, and catching up
//! after ECN marks.

use self::Trouble::{Blocked, Silent, WindowLimited};
use crate::path::{PORT, Path, TICK};
use crate::rig::*;
use reinjector::{Config, CongestionPoint, Feedback, MarkerSources, TroubledQueues};
use spillway::units::ByteCount;
use spillway::wire::marker::Marker;
use std::sync::Arc;
use std::time::Duration;

const WINDOW: usize = 64_000;

fn echo_config() -> Config {
    Config { window: ByteCount(WINDOW as u64), ..config(Feedback::Echo) }
}

#[derive(Debug, PartialEq)]
enum Trouble {
    Silent,
    Blocked,
    WindowLimited,
}

/// What the node reports of host 1. It must report no other host.
fn troubles(path: &Path) -> Vec<Trouble> {
    let report = path.rig.shards[0].echo_report(path.rig.now).unwrap();
    let all = [
        (Silent, report.silent),
        (Blocked, report.blocked),
        (WindowLimited, report.window_limited),
    ];
    let troubled = all.into_iter().filter(|(_, queues)| queues.count > 0);
    let check = |(_, queues): &(_, TroubledQueues)| {
        assert_eq!((queues.count, queues.named[0]), (1, Some(CongestionPoint::Host(host(1), 26))));
    };
    troubled.inspect(check).map(|(trouble, _)| trouble).collect()
}

#[test]
fn a_burst_keeps_the_port_busy_and_its_queue_within_the_window() {
    let mut path = Path::new(&echo_config());
    path.steer(1, 0..5000);
    path.run_for(PORT.time_for(5000 * 1000).mul_f64(1.01));
    assert_eq!((path.delivered, path.rig.psns()), (5000, Vec::from_iter(0..5000)));
    assert!((WINDOW * 3 / 4..=WINDOW).contains(&path.peak), "{}", path.peak);
    assert!(path.rig.others.len() < 5000 / 12, "{} markers", path.rig.others.len());
    assert_eq!(troubles(&path), []);
}

#[test]
fn a_port_that_is_blocked_before_the_first_reply_gets_half_of_the_window() {
    let mut path = Path::blocked(&echo_config());
    path.steer(1, 0..500);
    path.run_for(micros(900));
    assert!((WINDOW / 2 - 2000..=WINDOW / 2).contains(&path.peak), "{}", path.peak);
    path.is_blocked = false;
    path.run_for(millis(5));
    assert!(path.delivered == 500 && path.peak > WINDOW * 3 / 4, "{}", path.peak);
}

#[test]
fn a_flow_that_meets_no_queue_is_not_held_and_draws_few_markers() {
    let mut path = Path::new(&echo_config());
    for psn in 0..1000 {
        path.steer(1, psn..psn + 1);
        path.run_for(micros(40));
    }
    assert!(path.rig.left.len() == 1000 && path.rig.count(|it| it.hold_times.max()) <= 5);
    let markers = path.rig.others.len();
    path.run_for(millis(500));
    assert!(markers <= 50 && path.rig.others.len() == markers, "{markers} markers");
}

#[test]
fn a_port_that_is_blocked_for_long_gets_no_more_data_and_is_not_taken_for_silent() {
    let mut path = Path::blocked(&echo_config());
    path.steer(1, 0..1000);
    path.run_for(millis(900));
    assert!(path.rig.left.len() < WINDOW / 1000 && path.rig.others.len() < 50);
    assert_eq!(troubles(&path), [Blocked]);
    assert!(path.rig.shards[0].counters().echo.blocked > millis(800));

    path.is_blocked = false;
    path.run_for(millis(9));
    assert_eq!((path.delivered, troubles(&path)), (1000, vec![]));
}

#[test]
fn a_host_that_has_answered_is_waited_for_even_when_probes_are_blocked_too() {
    let mut path = Path::new(&echo_config());
    path.steer(1, 0..1);
    path.run_for(millis(1));
    path.is_blocked = true;
    path.answers = |marker| !marker.is_probe();
    path.steer(1, 1..5000);
    path.run_for(millis(700));
    assert!(path.rig.left.len() <= WINDOW / 1000 && troubles(&path).is_empty());
}

#[test]
fn a_silent_host_is_named_and_served_at_its_prefix_rate_until_it_answers() {
    let mut config = echo_config();
    config.prefix_rates = rates(&[("198.18.0.0/24", 80_000_000)]);
    let mut path = Path::new(&config);
    path.answers = |_| false;
    path.steer(1, 0..3000);
    path.run_for(millis(400));
    assert_eq!(troubles(&path), [Silent]);
    let before = path.delivered;
    path.run_for(millis(50));
    let sent = path.delivered - before;
    assert!((499..=501).contains(&sent), "{sent}");

    path.answers = |_| true;
    path.run_for(millis(300));
    assert_eq!((path.delivered, troubles(&path)), (3000, vec![]));
}

#[test]
fn the_backlog_for_a_silent_host_leaves_no_faster_than_its_port_takes_it() {
    let mut path = Path::new(&echo_config());
    path.answers = |_| false;
    for psn in 0..20_000 {
        path.steer(1, psn..psn + 1);
        path.run_for(micros(40));
    }
    assert!(path.delivered > 19_990 && path.peak <= WINDOW, "{} {}", path.delivered, path.peak);
    assert_eq!(troubles(&path).len(), 1);
    path.rig.now += Duration::from_secs(61);
    assert_eq!(troubles(&path), [], "a host that has no traffic is not listed for ever");
}

#[test]
fn a_host_that_answers_probes_and_never_a_marker_is_not_starved() {
    let mut path = Path::new(&echo_config());
    path.answers = Marker::is_probe;
    for psn in 0..2000 {
        path.steer(1, psn..psn + 1);
        path.run_for(millis(1));
    }
    assert_eq!(troubles(&path), [Silent]);
    assert!(path.delivered > 1900 && path.rig.psns().last() == Some(&1999), "{}", path.delivered);
}

#[test]
fn a_filling_pool_cuts_the_wait_for_a_first_reply_short() {
    let mut path = Path::new(&echo_config());
    path.answers = |_| false;
    path.steer(1, 0..POOL as u32 / 2);
    path.run_for(millis(15));
    assert_eq!(path.rig.held(), 0);
}

#[test]
fn lost_markers_are_counted_and_lose_no_packet() {
    let mut path = Path::new(&echo_config());
    // Six lost markers in a row are more than one window holds, so only a retry can recover.
    path.answers = |marker| !(20..26).contains(&marker.serial) && marker.serial != 40;
    path.steer(1, 0..2000);
    path.run_for(millis(400));
    assert_eq!((path.delivered, path.rig.shards[0].counters().echo.markers_lost), (2000, 7));
    assert!(path.peak <= WINDOW);
}

#[test]
fn a_reply_that_is_a_duplicate_or_is_for_an_earlier_queue_does_not_open_the_window() {
    let mut config = echo_config();
    config.max_queues = 1;
    let mut path = Path::new(&config);
    path.steer(1, 0..200);
    path.run_for(millis(5));
    path.steer(2, 0..1);
    path.run_for(millis(1));
    let old = path.rig.others.clone();

    path.is_blocked = true;
    path.steer(1, 200..400);
    path.run_for(micros(500));
    let first = path.rig.others[old.len()].clone();
    for marker in old.iter().chain([&first, &first]) {
        path.rig.receive(&reply_to(&marker.frame).unwrap().0);
    }
    path.run_for(micros(400));
    assert!(path.rig.left.len() - 201 < WINDOW / 1000);
    assert_eq!(path.rig.shards[0].counters().echo.stale_replies, old.len() as u64 + 1);
}

#[test]
fn a_window_too_small_for_the_round_trip_is_reported_as_the_limit() {
    let mut path = Path::new(&echo_config());
    path.answers_after = millis(2);
    path.steer(1, 0..2000);
    path.run_for(millis(75));
    assert_eq!(path.delivered, 2000, "seven eighths of the window are of use");
    assert_eq!(troubles(&path), [WindowLimited]);
    assert!(path.rig.shards[0].counters().echo.window_limited > millis(40));
}

#[test]
fn a_host_whose_delay_varies_does_not_hide_that_the_window_is_the_limit() {
    let mut path = Path::new(&echo_config());
    (path.answers_after, path.jitter) = (micros(500), millis(1));
    path.steer(1, 0..4000);
    path.run_for(millis(75));
    assert_eq!(troubles(&path), [WindowLimited]);
}

#[test]
fn each_host_has_its_prefixs_window_and_a_reload_changes_it() {
    let windows = |others, of_prefix| {
        let network = ("198.18.1.0/24".parse().unwrap(), ByteCount(of_prefix));
        let prefix_windows = Arc::new([network].into_iter().collect());
        Config { window: ByteCount(others), prefix_windows, ..echo_config() }
    };
    let mut path = Path::blocked(&windows(128_000, 40_000));
    let counts = |path: &Path| [1, 257, 258].map(|to| path.rig.count_to(to));
    [1, 257, 258].into_iter().for_each(|to| path.steer(to, 0..200));
    path.run_for(micros(500));
    // No marker has been answered, so each host gets half of its window.
    assert_eq!(counts(&path), [63, 19, 19]);

    path.rig.reconfigure(&windows(20_000, 80_000));
    path.run_for(micros(400));
    assert_eq!(counts(&path), [63, 39, 39]);
}

#[test]
fn a_packet_that_comes_to_an_empty_queue_is_not_delayed_for_an_old_mark() {
    let mut path = Path::blocked(&echo_config());
    path.steer(1, 0..100);
    path.run_for(millis(50));
    path.is_blocked = false;
    path.marks_replies = true;
    while path.delivered < 100 {
        path.run_for(TICK);
    }
    path.marks_replies = false;
    path.steer(1, 100..101);
    path.run_for(micros(50));
    assert_eq!(path.delivered, 101);
}

#[test]
fn after_an_ecn_mark_a_backlog_leaves_at_its_senders_rate_and_is_made_up_later() {
    let held_after = |is_marked: bool| {
        let mut path = Path::new(&echo_config());
        let mut held = Vec::new();
        for psn in 0..3000 {
            path.is_blocked = (10..300).contains(&psn);
            path.marks_replies = is_marked && (300..315).contains(&psn);
            path.steer(1, psn..psn + 1);
            path.run_for(micros(20));
            held.push(path.rig.held());
        }
        (held[299], held[550], held[2999])
    };
    let (at_first, soon, at_last) = held_after(true);
    assert!(
        at_first > 200 && soon.abs_diff(at_first) < 20 && at_last == 0,
        "{at_first} {soon} {at_last}"
    );
    assert_eq!(held_after(false).1, 0);
}

#[test]
fn an_episode_has_the_time_blocked_and_the_longest_round_trip() {
    let mut config = echo_config();
    config.episodes = 4;
    let mut path = Path::blocked(&config);
    path.steer(1, 0..100);
    path.run_for(millis(20));
    path.is_blocked = false;
    path.run_for(millis(5));
    let mut episodes = Vec::new();
    path.rig.shards[0].episodes(path.rig.now, &mut episodes);
    for time in [episodes[0].blocked, episodes[0].longest_round_trip] {
        assert!((millis(19)..millis(21)).contains(&time), "{time:?}");
    }
}

#[test]
fn the_shards_of_a_port_share_one_window_and_half_of_it_before_the_first_reply() {
    for (workers, each) in [(1, 17), (2, 8)] {
        let mut rig =
            Rig::with_workers(&Config { window: ByteCount(40_000), ..echo_config() }, workers);
        for shard in 0..workers {
            rig.inlet = shard;
            rig.hold((0..30).map(|psn| Stub { len: 1118, ..stub(1, psn) }));
        }
        rig.run_for(micros(500));
        assert!(rig.shards.iter().all(|shard| shard.held() == 30 - each), "{}", rig.held());
    }
}

#[test]
fn a_node_with_no_address_of_a_family_reports_that_and_still_passes_its_packets_on() {
    let marker_sources = MarkerSources::among([host(NODE), "fe80::1".parse().unwrap()]);
    let mut rig = Rig::with(&Config { marker_sources, ..echo_config() }, 10_000);
    (0..40).for_each(|psn| rig.receive(&plain(&packet(true, 1, psn, 1000))));
    rig.run_for(millis(350));
    assert_eq!((rig.left.len(), rig.others.len()), (40, 0));
    assert_eq!(rig.shards[0].echo_report(rig.now).unwrap().lacks_source, [true, false]);
}
