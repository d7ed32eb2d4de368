//! A model of what routed packets meet after the node: one switch port, and the hosts behind it.

use crate::model::Random;
use crate::rig::*;
use reinjector::Config;
use spillway::units::{Rate, Time};
use spillway::wire::marker::{Form, Marker};
use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

pub const TICK: Duration = micros(5);
pub const PORT: Rate = Rate::from_mbps(1000);

pub struct Path {
    pub rig: Rig,
    /// The frames in the port's queue, and their bytes. Pings in DSCP 48 bypass it, unless `is_one_class`.
    queue: VecDeque<Left>,
    queued: usize,
    port_free_at: Time,
    pub is_blocked: bool,
    pub is_one_class: bool,
    /// Whether the replies in the data's class wait on their way back.
    pub is_way_back_blocked: bool,
    /// How many more pings the host answers.
    pub ration: usize,
    pub answers: fn(&Marker) -> bool,
    pub answers_after: Duration,
    /// Each reply takes up to this much longer. Replies keep their order.
    pub jitter: Duration,
    random: Random,
    replies: VecDeque<(Time, Vec<u8>)>,
    /// Whether replies have an ECN mark when they reach the node.
    pub marks_replies: bool,
    pub peak: usize,
    pub delivered: usize,
}

impl Path {
    pub fn new(config: &Config) -> Self {
        Self {
            rig: Rig::with(config, 10_000),
            queue: VecDeque::new(),
            queued: 0,
            port_free_at: Time::ZERO,
            is_blocked: false,
            is_one_class: false,
            is_way_back_blocked: false,
            ration: usize::MAX,
            answers: |_| true,
            answers_after: micros(50),
            jitter: Duration::ZERO,
            random: Random(1),
            replies: VecDeque::new(),
            marks_replies: false,
            peak: 0,
            delivered: 0,
        }
    }

    pub fn blocked(config: &Config) -> Self {
        Self { is_blocked: true, ..Self::new(config) }
    }

    pub fn steer(&mut self, to: u16, psns: Range<u32>) {
        self.rig.hold(psns.map(|psn| stub(to, psn)));
    }

    /// Steers a packet to host 1 after each `gap` in microseconds, for `time`. A gap of 8 fills the port.
    pub fn stream(&mut self, gap: u64, time: Duration) {
        let start = self.rig.now;
        for count in 1..=time.as_micros() as u64 / gap {
            let psn = self.rig.count(|it| it.received) as u32;
            self.steer(1, psn..psn + 1);
            self.run_for(start + micros(count * gap) - self.rig.now);
        }
    }

    /// How long the oldest packet of a stream with this `gap` has waited.
    pub fn delay(&self, gap: u64) -> Duration {
        micros(self.rig.held() as u64 * gap)
    }

    /// Polls only when the engine's deadline has come, so a missed wake-up shows as a stall.
    pub fn run_for(&mut self, time: Duration) {
        let end = self.rig.now + time;
        while self.rig.now < end {
            let now = self.rig.now;
            while let Some((_, reply)) = self.replies.pop_front_if(|it| it.0 <= now) {
                self.rig.receive(&if self.marks_replies {
                    with_outer_ecn(&reply, 3)
                } else {
                    reply
                });
            }
            if self.rig.shards[0].next_deadline(true) <= now {
                let frames = self.rig.transmit(0, 64);
                frames.iter().for_each(|left| self.enqueue(left));
                self.rig.record(frames);
            }
            self.peak = self.peak.max(self.queued);
            self.serve_port();
            self.rig.now += TICK;
        }
    }

    fn enqueue(&mut self, left: &Left) {
        if ip_of(split(&left.frame).1).dscp() == 48 && !self.is_one_class {
            return self.deliver(left);
        }
        self.queued += left.frame.len();
        self.queue.push_back(left.clone());
    }

    fn serve_port(&mut self) {
        while !self.is_blocked
            && self.port_free_at <= self.rig.now
            && let Some(left) = self.queue.pop_front()
        {
            let start = self.port_free_at.max(self.rig.now - TICK);
            self.port_free_at = start + PORT.time_for(left.frame.len() as u64);
            self.queued -= left.frame.len();
            self.deliver(&left);
        }
    }

    fn deliver(&mut self, left: &Left) {
        self.delivered += usize::from(Stub::of(&left.frame).is_some());
        let Some((frame, reply)) = self.rig.answer(left) else { return };
        let is_stuck = self.is_way_back_blocked
            && reply.marker.form == Form::Whole
            && !reply.marker.is_probe();
        if (self.answers)(&reply.marker) && !is_stuck && self.ration > 0 {
            self.ration -= 1;
            let at = self.rig.now
                + self.answers_after
                + self.jitter * self.random.below(101) as u32 / 100;
            self.replies.push_back((at, frame));
        }
    }
}
