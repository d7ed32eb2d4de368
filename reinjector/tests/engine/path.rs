//! A model of what routed packets meet after the node: one switch port, and the hosts behind it.

use crate::rig::*;
use reinjector::Config;
use spillway::units::{Rate, Time};
use spillway::wire::marker::Marker;
use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

pub const TICK: Duration = micros(5);
pub const PORT: Rate = Rate::from_mbps(1000);

pub struct Path {
    pub rig: Rig,
    /// The frames in the port's queue, and their bytes. Probes bypass it.
    queue: VecDeque<Vec<u8>>,
    queued: usize,
    port_free_at: Time,
    pub is_blocked: bool,
    pub answers: fn(&Marker) -> bool,
    pub answers_after: Duration,
    /// The extra delay of the replies to three markers in four.
    pub jitter: Duration,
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
            answers: |_| true,
            answers_after: micros(50),
            jitter: Duration::ZERO,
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
                frames.iter().for_each(|left| self.enqueue(&left.frame));
                self.rig.record(frames);
            }
            self.peak = self.peak.max(self.queued);
            self.serve_port();
            self.rig.now += TICK;
        }
    }

    fn enqueue(&mut self, frame: &[u8]) {
        if reply_to(frame).is_some_and(|(_, reply)| reply.marker.is_probe()) {
            return self.deliver(frame);
        }
        self.queued += frame.len();
        self.queue.push_back(frame.to_vec());
    }

    fn serve_port(&mut self) {
        while !self.is_blocked
            && self.port_free_at <= self.rig.now
            && let Some(frame) = self.queue.pop_front()
        {
            let start = self.port_free_at.max(self.rig.now - TICK);
            self.port_free_at = start + PORT.time_for(frame.len() as u64);
            self.queued -= frame.len();
            self.deliver(&frame);
        }
    }

    fn deliver(&mut self, frame: &[u8]) {
        let Some((frame, reply)) = reply_to(frame) else { return self.delivered += 1 };
        if (self.answers)(&reply.marker) {
            let jitter = self.jitter * u32::from(!reply.marker.serial.is_multiple_of(4));
            let at = self.rig.now + self.answers_after + jitter;
            self.replies.insert(self.replies.partition_point(|it| it.0 <= at), (at, frame));
        }
    }
}
