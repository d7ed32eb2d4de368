//! Tests steered mode: rates for prefixes, and keeping a switch's queue from overflowing by its
//! mirrored marks.

use crate::rig::*;
use reinjector::Feedback;
use spillway::units::{Rate, Time};
use spillway::wire::{Flow, Pause, Psn};
use std::collections::VecDeque;
use std::time::Duration;

/// Hosts 256 to 511 are one network, with a narrower one inside it.
fn rig(mbps: u64) -> Rig {
    let mut config = config(Feedback::Steered);
    config.prefix_rates = [("198.18.1.0/24", mbps), ("198.18.1.128/25", 8)]
        .map(|(prefix, mbps)| (prefix.parse().unwrap(), Rate::from_mbps(mbps)))
        .into();
    Rig::with(config, 100_000)
}

#[test]
fn a_prefix_shares_its_rate_among_its_hosts_and_classes_and_the_longest_prefix_wins() {
    let mut rig = rig(80);
    for psn in 0..1500 {
        rig.deflect([
            stub(256, psn),
            Stub { dscp: 10, ..stub(257, psn) },
            stub(400, psn),
            stub(7, psn),
        ]);
    }
    rig.run_for(millis(100));
    let [first, second, narrower, unlisted] = [256, 257, 400, 7].map(|host| rig.count_to(host));
    assert!(
        (1000..1006).contains(&(first + second)) && first.abs_diff(second) < 5,
        "{first} {second}"
    );
    assert!((100..103).contains(&narrower), "{narrower}");
    assert_eq!(unlisted, 1500);
}

#[test]
fn steered_packets_leave_at_once_in_their_order_of_arrival_including_resends() {
    let mut rig = rig(100_000);
    let psns = [1, 2, 5, 3, 1, 2];
    rig.deflect(psns.map(|psn| stub(256, psn)));
    rig.run_for(micros(1));
    assert_eq!(rig.psns(), psns);
    assert_eq!(rig.offer(stub(256, 2), TTL), Ok(false), "an exact copy is a resend");
}

#[test]
fn a_pause_stops_a_steered_queue() {
    let mut rig = rig(80);
    rig.link.handle_pause(rig.now, &Pause { quanta: [Some(u16::MAX); 8] });
    rig.deflect([stub(256, 0)]);
    rig.run_for(millis(3));
    assert!(rig.left.is_empty());
    rig.run_for(millis(1));
    assert_eq!(rig.left.len(), 1);
}

/// A switch's queue, which mirrors each packet that finds more than `MARK_ABOVE` in it.
#[derive(Default)]
struct Port {
    queued: f64,
    peak: f64,
    /// The time in which the port had nothing to send, as the packets that it could have sent.
    idle: f64,
    marks: VecDeque<(Time, Stub)>,
}

const MARK_ABOVE: f64 = 12.0;
const TICK: Duration = micros(10);

impl Port {
    /// Lets `time` pass, in which the port can send `service` packets each tick.
    fn run(&mut self, rig: &mut Rig, time: Duration, service: f64, loop_time: Duration) {
        let end = rig.now + time;
        while rig.now < end {
            rig.run_for(TICK);
            for left in rig.left.drain(..) {
                self.marks
                    .extend((self.queued > MARK_ABOVE).then_some((left.at + loop_time, left.stub)));
                self.queued += 1.0;
            }
            self.peak = self.peak.max(self.queued);
            self.idle += (service - self.queued).max(0.0);
            self.queued = (self.queued - service).max(0.0);
            while let Some((_, it)) = self.marks.pop_front_if(|(due, _)| *due <= rig.now) {
                let flow = Flow {
                    source: host(9999),
                    destination: host(it.to),
                    qp: it.qp,
                    source_qp: 0,
                    is_response: false,
                };
                rig.reinjector.handle_mark(
                    rig.now,
                    flow.destination,
                    Some((flow, Psn::new(it.psn))),
                );
            }
        }
    }
}

/// A node with a backlog, which it may send at 80 Mbit/s: one packet in ten ticks.
fn backlogged() -> (Rig, Port) {
    let mut rig = rig(80);
    rig.deflect((0..8000).map(|psn| stub(256 + psn as u16 % 64, psn)));
    (rig, Port::default())
}

#[test]
fn a_blocked_port_gets_few_probes_and_its_full_rate_back_afterwards() {
    for loop_time in [micros(20), micros(300), millis(1)] {
        let (mut rig, mut port) = backlogged();
        port.run(&mut rig, millis(300), 0.0, loop_time);
        assert!(port.peak <= 48.0, "{} queued, with marks after {loop_time:?}", port.peak);
        port.run(&mut rig, millis(120), 0.1, loop_time);
        port.idle = 0.0;
        port.run(&mut rig, millis(100), 0.1, loop_time);
        assert!(port.idle < 2.0, "{}", port.idle);
    }
}

#[test]
fn a_port_that_is_partly_taken_stays_busy_and_does_not_overflow() {
    for service in [0.01, 0.05, 0.09] {
        let (mut rig, mut port) = backlogged();
        port.run(&mut rig, millis(500), service, micros(300));
        let used = 1.0 - port.idle / (50_000.0 * service);
        assert!(port.peak <= 24.0 && used > 0.9, "at {service}: peak {}, used {used}", port.peak);
    }
}

#[test]
fn other_senders_marks_slow_a_queue_but_never_stop_it() {
    let (mut rig, _) = backlogged();
    for _ in 0..5000 {
        rig.reinjector.handle_mark(rig.now, host(300), None);
        rig.run_for(micros(100));
    }
    assert!((10..40).contains(&rig.left.len()), "{}", rig.left.len());
}

#[test]
fn neither_idling_nor_waiting_after_a_mark_earns_a_burst() {
    // At 8 Gbit/s, one packet leaves each microsecond.
    let mut rig = rig(8000);
    for round in 0..2 {
        rig.deflect((0..1000).map(|psn| stub(256, 1000 * round + psn)));
        rig.run_for(micros(20));
        assert!((19..=22).contains(&rig.left.len()), "{}", rig.left.len());
        rig.reinjector.handle_mark(rig.now, host(256), None);
        rig.run_for(millis(20));
        assert_eq!(rig.left.len(), 1000);
        assert!(rig.left.windows(12).all(|it| it[11].at - it[0].at >= micros(10)));
        rig.left.clear();
    }
}
