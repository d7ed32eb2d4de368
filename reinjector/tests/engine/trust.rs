//! Tests what a window does when replies fail, and that it never costs a routed packet.

use self::Trouble::*;
use crate::path::Path;
use crate::rig::*;
use reinjector::{
    Admission, Config, CongestionPoint, DropReason, Feedback, MarkerSources, TroubledQueues,
};
use spillway::wire::marker::Marker;
use std::time::Duration;

fn path() -> Path {
    Path::new(&config(Feedback::Auto))
}

/// Checks that every packet has left in order, after at most `time` more.
fn assert_all_leave(path: &mut Path, time: Duration) {
    path.run_for(time);
    let received = path.rig.count(|it| it.received) as u32;
    assert!(
        path.rig.psns() == Vec::from_iter(0..received),
        "{} of {received}",
        path.rig.left.len()
    );
}

#[derive(Debug, PartialEq)]
pub enum Trouble {
    Silent,
    Filtered,
    Rationed,
    Blocked,
    WindowLimited,
}

/// What the node reports of host 1. It must report no other host.
pub fn troubles(path: &Path) -> Vec<Trouble> {
    let report = path.rig.shards[0].echo_report(path.rig.now).unwrap();
    let all = [
        (Silent, report.silent),
        (Filtered, report.filtered),
        (Rationed, report.rationed),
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
fn a_port_that_is_blocked_for_long_gets_no_more_data_and_is_not_taken_for_silent() {
    let mut path = Path::blocked(&config(Feedback::Auto));
    path.steer(1, 0..1000);
    path.run_for(millis(900));
    assert!(path.rig.left.len() < 8 && path.rig.others.len() < 60, "{}", path.rig.others.len());
    assert_eq!(troubles(&path), [Blocked]);
    assert!(path.rig.shards[0].counters().echo.blocked > millis(800));

    path.is_blocked = false;
    path.run_for(millis(10));
    assert_eq!((path.delivered, troubles(&path)), (1000, vec![]));
}

#[test]
fn a_host_that_never_answers_waits_a_few_milliseconds_and_is_named_until_it_does() {
    let mut path = path();
    path.answers = |_| false;
    path.stream(20, millis(300));
    assert!(path.rig.count(|it| it.hold_times.histogram().max()) < 3500);
    assert!(path.peak < 8000 && path.rig.held() <= 1, "{}", path.peak);
    assert_eq!(troubles(&path), [Silent]);
    path.answers = |_| true;
    path.stream(20, millis(110));
    assert_eq!(troubles(&path), []);
}

#[test]
fn a_host_that_stops_answering_is_soon_passed_at_the_pace_of_arrival_and_later_forgotten() {
    let mut path = path();
    path.stream(20, millis(10));
    path.answers = |_| false;
    path.stream(20, millis(150));
    assert!((16_000..25_000).contains(&path.rig.count(|it| it.hold_times.histogram().max())));
    assert!(path.peak < 8000 && path.rig.held() <= 1, "{}", path.peak);
    assert_eq!(troubles(&path), [Silent]);
    assert_all_leave(&mut path, millis(1));
    path.rig.now += Duration::from_secs(61);
    assert_eq!(troubles(&path), []);
}

#[test]
fn a_limit_on_pings_is_named_and_stalls_the_traffic_only_at_first() {
    for (every, burst) in [(100, 5), (1, 1), (50, 100)] {
        let mut path = path();
        for _ in 0..1500 / every {
            path.ration = burst;
            path.stream(50, millis(every));
        }
        assert_eq!(troubles(&path), [Rationed], "{every} {burst}");
        assert!(
            path.delay(50) < millis(1)
                && path.rig.count(|it| it.hold_times.histogram().max()) < 60_000
        );
        assert_all_leave(&mut path, millis(1));
    }
}

#[test]
fn a_filter_on_markers_is_named_after_max_hold_and_its_delay_goes_away() {
    for trusted_for in [0, 20] {
        let mut path = Path::new(&Config { max_hold: millis(100), ..config(Feedback::Auto) });
        path.stream(50, millis(trusted_for));
        path.answers = Marker::is_probe;
        path.stream(50, millis(600));
        assert!(
            troubles(&path) == [Filtered] && path.delay(50) < millis(1),
            "{:?}",
            path.delay(50)
        );
        assert_all_leave(&mut path, millis(1));
    }
}

#[test]
fn a_filter_on_markers_is_named_as_soon_as_a_sender_times_out() {
    for (time, trouble) in [(20, None), (300, Some(Filtered))] {
        let mut path = path();
        path.answers = Marker::is_probe;
        path.stream(100, millis(time));
        path.steer(1, 0..1);
        path.run_for(millis(if trouble.is_some() { 70 } else { 20 }));
        assert_eq!(troubles(&path), Vec::from_iter(trouble));
    }
}

#[test]
fn resends_during_long_bursts_blame_no_filter_and_leave_the_window_in_force() {
    let mut path = path();
    let send = |path: &mut Path, psns: std::ops::Range<u32>| {
        for psn in psns {
            path.steer(1, psn..psn + 1);
            path.run_for(micros(100));
        }
    };
    for first in [0, 420, 840, 1260] {
        send(&mut path, first..first + 100);
        path.is_blocked = true;
        // The sender goes back every 12 ms, for 192 ms.
        (0..16).for_each(|_| send(&mut path, first + 100..first + 220));
        assert_eq!(troubles(&path), [Blocked]);
        assert!(path.rig.held() < 1500, "the node must have stopped holding");
        path.is_blocked = false;
        send(&mut path, first + 220..first + 420);
        assert_eq!(troubles(&path), []);
    }
}

#[test]
fn a_filter_that_looked_like_a_long_burst_is_named_after_max_hold() {
    let mut path = path();
    path.stream(100, millis(10));
    path.answers = Marker::is_probe;
    path.stream(100, millis(300));
    path.steer(1, 0..1);
    path.stream(100, millis(100));
    assert_eq!(troubles(&path), [Blocked]);
    path.stream(100, millis(800));
    assert_eq!(troubles(&path), [Filtered]);
}

#[test]
fn a_lost_probe_does_not_end_the_wait_for_a_blocked_port() {
    let mut path = Path::blocked(&config(Feedback::Auto));
    path.steer(1, 0..1000);
    path.run_for(millis(100));
    path.answers = |_| false;
    let probes = |path: &Path| {
        path.rig
            .others
            .iter()
            .filter_map(|it| reply_to(&it.frame))
            .filter(|it| it.1.marker.is_probe())
            .count()
    };
    let before = probes(&path);
    while probes(&path) == before {
        path.run_for(millis(1));
    }
    path.answers = |_| true;
    path.run_for(millis(400));
    assert!(troubles(&path) == [Blocked] && path.rig.left.len() < 8);
}

#[test]
fn cnps_neither_cost_a_routed_packet_nor_slow_its_queue_once_they_have_stopped() {
    let prefix_rates = rates(&[("198.18.0.0/24", 5_000_000_000)]);
    let mut path =
        Path::new(&Config { max_hold: millis(2), prefix_rates, ..config(Feedback::Auto) });
    for _ in 0..400 {
        path.rig.receive(&mirrored(&cnp(host(1))));
        path.stream(10, micros(100));
    }
    assert!(path.rig.count(|it| it.sent_beyond_window) > 0);
    path.stream(20, millis(100));
    assert!(path.delay(20) < micros(100), "{:?}", path.delay(20));
    assert_all_leave(&mut path, millis(1));
}

#[test]
fn a_burst_on_the_way_back_does_not_stall_the_data_and_a_blocked_port_still_does() {
    let mut path = path();
    path.stream(20, millis(5));
    path.is_way_back_blocked = true;
    path.stream(20, millis(50));
    assert!(
        path.rig.count(|it| it.hold_times.histogram().max()) < 700 && troubles(&path).is_empty()
    );
    path.is_blocked = true;
    path.stream(20, millis(10));
    assert!(path.peak < 20_000, "{}", path.peak);
    (path.is_blocked, path.is_way_back_blocked) = (false, false);
    path.stream(20, millis(20));
    path.rig.others.clear();
    path.stream(20, millis(5));
    assert_eq!(path.rig.markers().count(), path.rig.others.len(), "markers are whole again");
}

#[test]
fn a_packet_that_has_been_held_for_max_hold_leaves_at_the_pace_at_which_it_came() {
    let mut path = Path::blocked(&Config { max_hold: millis(20), ..config(Feedback::Auto) });
    path.stream(100, millis(5));
    // A pause keeps the node from retrying, so that it does not give up on the markers first.
    path.rig.stall_for(millis(10));
    let early = path.rig.left.len();
    assert_all_leave(&mut path, millis(11));
    let late = &path.rig.left[early..];
    assert_eq!(path.rig.count(|it| it.sent_beyond_window), late.len() as u64);
    assert!(late.windows(2).all(|it| it[1].at - it[0].at > micros(70)));
}

#[test]
fn a_queue_that_has_used_up_its_share_of_the_pool_sends_one_packet_for_each_that_comes() {
    let mut path = Path::blocked(&config(Feedback::Auto));
    path.stream(10, millis(100));
    let (held, left) = (path.rig.held(), path.rig.left.len());
    assert!(held > POOL * 8 / 10);
    path.stream(10, millis(10));
    assert_eq!((path.rig.held(), path.rig.left.len() - left), (held, 1000));
    assert!(path.rig.count(|it| it.sent_beyond_window) as usize > path.rig.left.len() - 8);
    path.is_blocked = false;
    assert_all_leave(&mut path, millis(200));
}

#[test]
fn a_routed_packet_expires_only_if_its_port_cannot_send_for_twice_max_hold() {
    let mut rig = Rig::new(Feedback::Auto, 1000);
    rig.hold([stub(1, 0)]);
    rig.stall_for(millis(500));
    rig.hold([stub(1, 1)]);
    rig.stall_for(millis(1600));
    assert_eq!(rig.dropped(DropReason::Expired), 1);
    rig.now += Duration::from_secs(10);
    rig.run_for(millis(1));
    assert_eq!(rig.psns(), [1]);
}

#[test]
fn a_node_that_is_about_to_stop_sends_all_that_it_holds() {
    let mut path = Path::blocked(&config(Feedback::Auto));
    path.stream(100, millis(5));
    path.rig.reconfigure(&Config { is_releasing: true, ..config(Feedback::Auto) });
    assert_all_leave(&mut path, micros(100));
}

#[test]
fn a_stopping_node_still_passes_routed_packets_on() {
    let mut path = path();
    path.rig.shards[0].admission = Admission::BouncesOnly;
    path.stream(20, millis(1));
    assert_all_leave(&mut path, millis(1));
}

#[test]
fn a_node_with_no_address_of_a_family_reports_that_and_still_passes_its_packets_on() {
    let marker_sources = MarkerSources::among([host(NODE), "fe80::1".parse().unwrap()]);
    let mut rig = Rig::with(&Config { marker_sources, ..config(Feedback::Auto) }, 10_000);
    (0..40).for_each(|psn| rig.receive(&plain(&packet(true, 1, psn, 1000))));
    rig.run_for(millis(350));
    assert_eq!((rig.left.len(), rig.others.len()), (40, 0));
    assert_eq!(rig.shards[0].echo_report(rig.now).unwrap().lacks_source, [true, false]);
}
