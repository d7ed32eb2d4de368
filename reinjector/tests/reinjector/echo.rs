//! Tests the window of echo mode against a model switch port with hosts behind it.

use crate::rig::*;
use reinjector::{Arrival, Config, CongestionPoint, Departure, Feedback, Output, Trouble};
use spillway::units::{ByteCount, Rate, Time};
use spillway::wire::marker::{Marker, Reply, Signer};
use spillway::wire::{Ethernet, Ip, Opcode, Psn, Roce, RoceBuilder, echo, ether_type};
use std::collections::VecDeque;
use std::time::Duration;

const WINDOW: usize = 64_000;
const MARKER_LEN: usize = 76;
const TICK: Duration = micros(5);
const PORT: Rate = Rate::from_mbps(1000);

fn echo_config() -> Config {
    let mut config = config(Feedback::Echo);
    config.window = ByteCount(WINDOW as u64);
    config
}

/// For tests in which no marker is answered at first. Half of this window is [`WINDOW`].
fn doubled_window_config() -> Config {
    let mut config = echo_config();
    config.window.0 *= 2;
    config
}

fn reply_to(marker: &Marker) -> Reply {
    let (signer, mut frame) = (Signer { key: 1, port: 0, shard: 0 }, Vec::new());
    signer.append(marker, Ethernet::default(), host(9000), &mut frame);
    let ip = |packet: &[u8]| Ip::parse(ether_type::IPV4, packet).unwrap();
    let reply = echo::reply(&ip(&frame[14..]), &frame[14..]).unwrap();
    signer.verify(&ip(&reply), &reply[20..]).unwrap()
}

/// A node, one switch port's queue, and the hosts behind it. Probes bypass the queue.
struct Path {
    rig: Rig,
    /// Each queued frame's length, and its marker if the frame is one.
    queue: VecDeque<(usize, Option<Marker>)>,
    port_free_at: Time,
    is_blocked: bool,
    answers: fn(&Marker) -> bool,
    answers_after: Duration,
    /// The extra delay of the replies to three markers in four.
    jitter: Duration,
    replies: VecDeque<(Time, Reply)>,
    markers: Vec<Marker>,
    peak: usize,
    delivered: usize,
}

impl Path {
    fn new(config: Config) -> Self {
        Self {
            rig: Rig::with(config, 10_000),
            queue: VecDeque::new(),
            port_free_at: Time::ZERO,
            is_blocked: false,
            answers: |_| true,
            answers_after: micros(50),
            jitter: Duration::ZERO,
            replies: VecDeque::new(),
            markers: Vec::new(),
            peak: 0,
            delivered: 0,
        }
    }

    fn steer(&mut self, to: u16, psns: std::ops::Range<u32>) {
        self.rig.deflect(psns.map(|psn| stub(to, psn)));
    }

    /// Polls only when the reinjector's deadline has come, so a missed wake-up shows as a stall.
    fn run_for(&mut self, time: Duration) {
        let end = self.rig.now + time;
        while self.rig.now < end {
            let now = self.rig.now;
            while let Some((_, reply)) = self.replies.pop_front_if(|it| it.0 <= now) {
                self.rig.reinjector.handle_reply(now, &reply);
            }
            if self.rig.reinjector.next_deadline(true) <= now {
                self.poll();
            }
            self.peak = self.peak.max(self.queue.iter().map(|it| it.0).sum());
            self.serve_port();
            self.rig.now += TICK;
        }
    }

    fn poll(&mut self) {
        let Rig { reinjector, now, left, expired, .. } = &mut self.rig;
        reinjector.poll_with_markers(*now, 64, |output| match output {
            Output::Marker(marker, _) => {
                self.markers.push(marker);
                if !marker.is_probe() {
                    self.queue.push_back((MARKER_LEN, Some(marker)));
                } else if (self.answers)(&marker) {
                    self.replies.push_back((*now + self.answers_after, reply_to(&marker)));
                }
            }
            Output::Departure(Departure::Reinject(stub, held_for)) => {
                self.queue.push_back((stub.len, None));
                left.push(Left { at: *now, stub, held_for });
            }
            Output::Departure(Departure::Expired(stub) | Departure::Superseded(stub)) => {
                expired.push(stub)
            }
        });
    }

    fn serve_port(&mut self) {
        let now = self.rig.now;
        while !self.is_blocked
            && self.port_free_at <= now
            && let Some((len, marker)) = self.queue.pop_front()
        {
            self.port_free_at = self.port_free_at.max(now - TICK) + PORT.time_for(len as u64);
            self.delivered += usize::from(marker.is_none());
            let reply = marker.filter(self.answers).map(|it| reply_to(&it));
            let delay = |it: &Reply| self.jitter * u32::from(!it.marker.serial.is_multiple_of(4));
            if let Some(reply) = reply {
                let at = now + self.answers_after + delay(&reply);
                self.replies.insert(self.replies.partition_point(|it| it.0 <= at), (at, reply));
            }
        }
    }

    fn troubles(&self) -> Vec<(CongestionPoint, Trouble)> {
        self.rig.reinjector.troubles(self.rig.now).collect()
    }
}

#[test]
fn a_burst_keeps_the_port_busy_and_its_queue_within_the_window() {
    let mut path = Path::new(echo_config());
    path.steer(1, 0..5000);
    path.run_for(PORT.time_for(5000 * 1000).mul_f64(1.01));
    assert_eq!((path.delivered, path.rig.psns()), (5000, Vec::from_iter(0..5000)));
    assert!((WINDOW * 3 / 4..=WINDOW).contains(&path.peak), "{}", path.peak);
    assert!(path.markers.len() < 5000 / 12, "{} markers", path.markers.len());
    assert_eq!(path.troubles(), []);
}

#[test]
fn a_port_that_is_blocked_before_the_first_reply_gets_half_of_the_window() {
    let mut path = Path { is_blocked: true, ..Path::new(echo_config()) };
    path.steer(1, 0..500);
    path.run_for(micros(900));
    assert!((WINDOW / 2 - 2000..=WINDOW / 2).contains(&path.peak), "{}", path.peak);
    path.is_blocked = false;
    path.run_for(millis(5));
    assert!(path.delivered == 500 && path.peak > WINDOW * 3 / 4, "{}", path.peak);
}

#[test]
fn a_flow_that_meets_no_queue_is_not_held_and_draws_few_markers() {
    let mut path = Path::new(echo_config());
    for psn in 0..1000 {
        path.steer(1, psn..psn + 1);
        path.run_for(micros(40));
    }
    assert!(path.rig.left.len() == 1000 && path.rig.left.iter().all(|it| it.held_for <= TICK));
    let markers = path.markers.len();
    path.run_for(millis(500));
    assert!(markers <= 50 && path.markers.len() == markers, "{markers} markers");
}

#[test]
fn a_port_that_is_blocked_for_long_gets_no_more_data_and_is_not_taken_for_silent() {
    let mut path = Path::new(echo_config());
    path.is_blocked = true;
    path.steer(1, 0..1000);
    path.run_for(millis(900));
    assert!(path.rig.left.len() < WINDOW / 1000 && path.markers.len() < 50);
    assert_eq!(path.troubles(), [(CongestionPoint::Host(host(1), 26), Trouble::Blocked)]);
    assert!(path.rig.reinjector.echo_totals().blocked > millis(800));

    path.is_blocked = false;
    path.run_for(millis(9));
    assert_eq!((path.delivered, path.troubles()), (1000, vec![]));
}

#[test]
fn a_host_that_has_answered_is_waited_for_even_when_probes_are_blocked_too() {
    let mut path = Path::new(echo_config());
    path.steer(1, 0..1);
    path.run_for(millis(1));
    path.is_blocked = true;
    path.answers = |marker| !marker.is_probe();
    path.steer(1, 1..5000);
    path.run_for(millis(700));
    assert!(path.rig.left.len() <= WINDOW / 1000 && path.troubles().is_empty());
}

#[test]
fn a_silent_host_is_named_and_served_at_its_prefix_rate_until_it_answers() {
    let mut config = echo_config();
    config.prefix_rates = vec![("198.18.0.0/24".parse().unwrap(), Rate::from_mbps(80))];
    let mut path = Path::new(config);
    path.answers = |_| false;
    path.steer(1, 0..3000);
    path.run_for(millis(400));
    assert_eq!(path.troubles(), [(CongestionPoint::Host(host(1), 26), Trouble::Silent)]);
    let before = path.delivered;
    path.run_for(millis(50));
    let sent = path.delivered - before;
    assert!((499..=501).contains(&sent), "{sent}");

    path.answers = |_| true;
    path.run_for(millis(300));
    assert_eq!((path.delivered, path.troubles()), (3000, vec![]));
}

#[test]
fn the_backlog_for_a_silent_host_leaves_no_faster_than_its_port_takes_it() {
    let mut path = Path::new(echo_config());
    path.answers = |_| false;
    for psn in 0..20_000 {
        path.steer(1, psn..psn + 1);
        path.run_for(micros(40));
    }
    assert!(path.delivered > 19_990 && path.peak <= WINDOW, "{} {}", path.delivered, path.peak);
    assert_eq!(path.troubles().len(), 1);
    path.rig.now += Duration::from_secs(61);
    assert_eq!(path.troubles(), [], "a host that has no traffic is not listed for ever");
}

#[test]
fn a_host_that_answers_probes_and_never_a_marker_is_not_starved() {
    let mut path = Path::new(echo_config());
    path.answers = Marker::is_probe;
    for psn in 0..2000 {
        path.steer(1, psn..psn + 1);
        path.run_for(millis(1));
    }
    assert_eq!(path.troubles(), [(CongestionPoint::Host(host(1), 26), Trouble::Silent)]);
    assert!(path.delivered > 1900 && path.rig.psns().last() == Some(&1999), "{}", path.delivered);
}

#[test]
fn a_filling_pool_cuts_the_wait_for_a_first_reply_short() {
    let mut path = Path::new(echo_config());
    path.answers = |_| false;
    path.steer(1, 0..POOL as u32 / 2);
    path.run_for(millis(15));
    assert_eq!(path.rig.reinjector.held(), 0);
}

#[test]
fn lost_markers_are_counted_and_lose_no_packet() {
    let mut path = Path::new(echo_config());
    // Six lost markers in a row are more than one window holds, so only a retry can recover.
    path.answers = |marker| !(20..26).contains(&marker.serial) && marker.serial != 40;
    path.steer(1, 0..2000);
    path.run_for(millis(400));
    assert_eq!((path.delivered, path.rig.reinjector.echo_totals().markers_lost), (2000, 7));
    assert!(path.peak <= WINDOW);
}

#[test]
fn a_reply_that_is_a_duplicate_or_is_for_an_earlier_queue_does_not_open_the_window() {
    let mut config = echo_config();
    config.max_queues = 1;
    let mut path = Path::new(config);
    path.steer(1, 0..200);
    path.run_for(millis(5));
    path.steer(2, 0..1);
    path.run_for(millis(1));
    let old = path.markers.clone();

    path.is_blocked = true;
    path.steer(1, 200..400);
    path.run_for(micros(500));
    let first = path.markers[old.len()];
    for marker in old.iter().chain([&first, &first]) {
        path.rig.reinjector.handle_reply(path.rig.now, &reply_to(marker));
    }
    path.run_for(micros(400));
    assert!(path.rig.left.len() - 201 < WINDOW / 1000);
    assert_eq!(path.rig.reinjector.echo_totals().stale_replies, old.len() as u64 + 1);
}

#[test]
fn a_window_too_small_for_the_round_trip_is_reported_as_the_limit() {
    let mut path = Path::new(echo_config());
    path.answers_after = millis(2);
    path.steer(1, 0..2000);
    path.run_for(millis(75));
    assert_eq!(path.delivered, 2000, "seven eighths of the window are of use");
    assert_eq!(path.troubles(), [(CongestionPoint::Host(host(1), 26), Trouble::WindowLimited)]);
    assert!(path.rig.reinjector.echo_totals().window_limited > millis(40));
}

#[test]
fn a_host_whose_delay_varies_does_not_hide_that_the_window_is_the_limit() {
    let mut path = Path::new(echo_config());
    (path.answers_after, path.jitter) = (micros(500), millis(1));
    path.steer(1, 0..4000);
    path.run_for(millis(75));
    assert_eq!(path.troubles(), [(CongestionPoint::Host(host(1), 26), Trouble::WindowLimited)]);
}

#[test]
fn each_host_has_its_prefixs_window_and_a_reload_changes_it() {
    let mut config = doubled_window_config();
    config.prefix_windows = vec![("198.18.1.0/24".parse().unwrap(), ByteCount(40_000))];
    let mut path = Path::new(config.clone());
    path.is_blocked = true;
    let counts = |path: &Path| [1, 257, 258].map(|to| path.rig.count_to(to));
    [1, 257, 258].into_iter().for_each(|to| path.steer(to, 0..200));
    path.run_for(micros(500));
    // No marker has been answered, so each host gets half of its window.
    assert_eq!(counts(&path), [63, 19, 19]);

    (config.window, config.prefix_windows[0].1) = (ByteCount(20_000), ByteCount(80_000));
    path.rig.reinjector.reconfigure(path.rig.now, &config);
    path.run_for(micros(400));
    assert_eq!(counts(&path), [63, 39, 39]);
}

#[test]
fn acks_and_cnps_pass_held_data_but_no_ack_passes_a_read_response_of_its_flow() {
    const READ_RESPONSE_ONLY: Opcode = Opcode(0x10);
    let mut path = Path::new(doubled_window_config());
    path.is_blocked = true;
    path.steer(1, 0..100);
    path.run_for(micros(500));
    for (qp, psn, opcode) in [
        (2, 1000, READ_RESPONSE_ONLY),
        (2, 1001, Opcode::ACKNOWLEDGE),
        (1, 1002, Opcode::ACKNOWLEDGE),
        (2, 1003, Opcode::CNP),
    ] {
        let mut builder = RoceBuilder::new(host(9999), host(1), qp, Psn::new(psn));
        builder.opcode = opcode;
        let packet = builder.packet(&[0; 16]);
        let roce = Roce::parse(ether_type::IPV4, &packet, packet.len()).unwrap();
        let (arrival, stub) = (Arrival::new(&roce, [0; 4], 0), stub(1, psn));
        path.rig.reinjector.hold(path.rig.now, stub, &arrival, None, POOL).unwrap();
    }
    path.run_for(millis(1));
    path.is_blocked = false;
    path.run_for(millis(5));
    let wanted = (0..63).chain([1002, 1003]).chain(63..100).chain([1000, 1001]);
    assert_eq!(path.rig.psns(), Vec::from_iter(wanted));
}

#[test]
fn acks_pass_held_data_again_once_the_read_response_has_left() {
    let mut path = Path::new(echo_config());
    let hold = |path: &mut Path, psn, opcode| {
        let mut builder = RoceBuilder::new(host(9999), host(1), 2, Psn::new(psn));
        builder.opcode = opcode;
        let packet = builder.packet(&[0; 16]);
        let roce = Roce::parse(ether_type::IPV4, &packet, packet.len()).unwrap();
        let arrival = Arrival::new(&roce, [0; 4], 0);
        path.rig.reinjector.hold(path.rig.now, stub(1, psn), &arrival, None, POOL).unwrap();
    };
    path.steer(1, 0..300);
    hold(&mut path, 10_000, Opcode(0x10));
    for round in 1..=100 {
        path.run_for(micros(100));
        path.steer(1, 300 + 15 * round..315 + 15 * round);
        hold(&mut path, 10_000 + round, Opcode::ACKNOWLEDGE);
    }
    path.run_for(micros(20));
    assert!(path.rig.reinjector.held() > 300 && path.rig.psns().contains(&10_100));
}

#[test]
fn a_packet_that_comes_to_an_empty_queue_is_not_delayed_for_an_old_mark() {
    let mut path = Path::new(echo_config());
    path.is_blocked = true;
    path.steer(1, 0..100);
    path.run_for(millis(50));
    path.is_blocked = false;
    while path.delivered < 100 {
        path.replies.iter_mut().for_each(|(_, reply)| reply.is_marked = true);
        path.run_for(TICK);
    }
    path.steer(1, 100..101);
    path.run_for(micros(50));
    assert_eq!(path.delivered, 101);
}

#[test]
fn after_an_ecn_mark_a_backlog_leaves_at_its_senders_rate_and_is_made_up_later() {
    let held_after = |is_marked: bool| {
        let mut path = Path::new(echo_config());
        let mut held = Vec::new();
        for psn in 0..3000 {
            path.is_blocked = (10..300).contains(&psn);
            let is_marking = is_marked && (300..315).contains(&psn);
            path.replies.iter_mut().for_each(|(_, reply)| reply.is_marked |= is_marking);
            path.steer(1, psn..psn + 1);
            path.run_for(micros(20));
            held.push(path.rig.reinjector.held());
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
    let mut path = Path::new(config);
    path.is_blocked = true;
    path.steer(1, 0..100);
    path.run_for(millis(20));
    path.is_blocked = false;
    path.run_for(millis(5));
    let mut episodes = Vec::new();
    path.rig.reinjector.episodes(path.rig.now, &mut episodes);
    for time in [episodes[0].blocked, episodes[0].longest_round_trip] {
        assert!((millis(19)..millis(21)).contains(&time), "{time:?}");
    }
}
