//! Sizes a window.

use super::round_trips::{Reading, RoundTrips, after, nanos};
use super::tune::k;
use spillway::units::Time;

/// What a reply has shown, and what the queue was doing when it came. Sizes are in bytes.
pub(super) struct Evidence {
    pub now: Time,
    pub sent_at: Time,
    pub confirmed: f32,
    pub under_way: f32,
    pub is_marked: bool,
    /// The bytes in the queue and the nanoseconds that the oldest has waited, if the window or the pace
    /// has held packets back since the previous reply.
    pub backlog: Option<(f32, f32)>,
    pub packet: f32,
    pub spacing: f32,
    pub least: f32,
    pub most: f32,
}

#[derive(Clone, Copy)]
struct Draining {
    before: f32,
    bytes: f32,
    round_trip: f32,
}

pub(super) struct WindowSize {
    pub bytes: f32,
    pub round_trips: RoundTrips,
    growth: f32,
    /// The highest rate at which the present backlog has arrived, in bytes a nanosecond.
    demand: f32,
    tolerance: f32,
    draining: Option<Draining>,
    peak: f32,
    ceiling: f32,
    updated_at: Time,
}

impl WindowSize {
    pub fn new(now: Time) -> Self {
        Self {
            bytes: 0.0,
            round_trips: RoundTrips::default(),
            growth: 1.0,
            demand: 0.0,
            tolerance: 0.0,
            draining: None,
            peak: 0.0,
            ceiling: f32::INFINITY,
            updated_at: now,
        }
    }

    /// Returns whether packets wait although the path has no queue.
    pub fn on_reply(&mut self, it: &Evidence) -> bool {
        let elapsed = self.elapse(it.now);
        self.bytes = self.bytes.max(it.least);
        self.peak = self.peak.max(it.under_way);
        match self.round_trips.add(it.now, it.sent_at) {
            Reading::Outdated => return false,
            Reading::Stall => {
                self.growth = self.growth.min(k(7, 1.0 / 32.0));
                return false;
            }
            Reading::Fresh(change) => self.bytes *= change.min(1.0),
        }
        let RoundTrips { smoothed, base, deviation, .. } = self.round_trips;
        if self.draining.is_none() {
            let packet_time = it.packet * base / self.bytes.max(it.least);
            self.tolerance = base * k(8, 0.125) + deviation * k(9, 2.0) + packet_time * k(10, 2.0);
        }
        let backlog = it.backlog.filter(|(_, waited)| *waited > smoothed * k(11, 0.25));
        self.demand =
            backlog.map_or(0.0, |(bytes, waited)| self.demand.max(bytes / waited.max(smoothed)));
        let has_queue = self.draining.is_some() || smoothed - base > self.tolerance;
        match backlog {
            _ if has_queue => self.drain(it),
            Some((bytes, waited)) => self.grow(it, bytes, waited),
            None => {
                self.growth = (self.growth * (1.0 + it.confirmed / self.bytes)).min(1.0);
                self.fade(elapsed, it.under_way * k(12, 1.125) + it.packet)
            }
        }
        self.bytes = self.bytes.max(it.least).min(it.most);
        if k(39, 0.0) > 0.0 {
            eprintln!(
                "T {:p} t={} rtt={} s={} b={} dev={} tol={} W={} uw={} g={:.3} dem={:.1} wait={} dr={} m={}",
                self,
                it.now.as_nanos() / 1000,
                nanos(it.now, it.sent_at) as u64 / 1000,
                smoothed as u64 / 1000,
                base as u64 / 1000,
                deviation as u64 / 1000,
                self.tolerance as u64 / 1000,
                self.bytes as u64 / 1000,
                it.under_way as u64 / 1000,
                self.growth,
                self.demand * 8.0,
                it.backlog.map_or(0, |it| it.1 as u64 / 1000),
                self.draining.is_some() as u8,
                it.is_marked as u8
            );
        }
        backlog.is_some() && !has_queue
    }

    fn grow(&mut self, it: &Evidence, backlog: f32, waited: f32) {
        let RoundTrips { smoothed, base, deviation, .. } = self.round_trips;
        let rate = self.demand.max(backlog / waited);
        let needed =
            (rate * (smoothed + deviation * k(13, 1.0)) + it.spacing).min(self.bytes + backlog);
        let enough = needed * k(14, 1.125);
        let is_wary = it.is_marked || self.bytes > self.ceiling;
        if is_wary && self.bytes > enough {
            self.growth = k(7, 1.0 / 32.0);
            return self.bytes = enough.max(self.bytes - it.confirmed * k(15, 0.25));
        }
        if nanos(it.now, it.sent_at) - base > self.tolerance {
            return;
        }
        let fastest = if self.bytes < needed && self.bytes <= self.ceiling {
            k(16, 1.0)
        } else {
            k(17, 0.125)
        };
        if smoothed - base < self.tolerance * k(18, 0.5) {
            self.growth *= 1.0 + k(19, 1.0) * it.confirmed / self.bytes;
        }
        self.growth = self.growth.min(fastest);
        let grown = self.bytes
            + it.confirmed.min(self.bytes) * (self.growth + k(20, 1.0) * it.packet / self.bytes);
        self.bytes = match self.growth >= k(16, 1.0) {
            true => grown.min(needed).max((needed * k(21, 0.25)).min(self.ceiling)),
            false => grown,
        };
    }

    fn drain(&mut self, it: &Evidence) {
        if !self.round_trips.is_settled() {
            return;
        }
        let RoundTrips { smoothed, base, .. } = self.round_trips;
        let (bytes, noise) = (self.bytes, self.tolerance * k(22, 0.5));
        let present = Draining { before: bytes, bytes, round_trip: smoothed };
        match self.draining {
            Some(_) if smoothed - base < self.tolerance * k(23, 0.5) => {
                return self.draining = None;
            }
            Some(test) if (smoothed - test.round_trip).abs() > noise => {
                self.draining = Some(Draining { before: test.before, ..present });
            }
            Some(test) if bytes <= (test.bytes * k(24, 0.75)).max(it.least) => {
                (self.round_trips.base, self.bytes) = (smoothed, test.before);
                return (self.draining, self.growth) = (None, k(25, 0.25));
            }
            Some(_) => {}
            None => self.draining = Some(present),
        }
        self.bytes *= ((base + self.tolerance * k(26, 0.0)) / smoothed).max(0.5);
        self.growth = k(7, 1.0 / 32.0);
        self.round_trips.restart(after(it.now, (smoothed - base) * k(27, 0.5)));
    }

    fn fade(&mut self, elapsed: f32, used: f32) {
        let share = elapsed / (k(28, 8.0) * self.round_trips.long());
        self.bytes -= (self.bytes - used).max(0.0) * share.min(1.0);
    }

    /// The queue has been empty for `idle`.
    pub fn on_idle(&mut self, idle: f32) {
        self.fade(idle, 0.0);
        if self.bytes == 0.0 {
            (self.growth, self.draining, self.demand) = (1.0, None, 0.0);
        }
    }

    /// A packet was lost after the node.
    pub fn on_loss(&mut self) {
        if self.peak > 0.0 {
            self.ceiling = self.ceiling.min(std::mem::take(&mut self.peak) * k(29, 0.75));
        }
    }

    fn elapse(&mut self, now: Time) -> f32 {
        let elapsed = nanos(now, std::mem::replace(&mut self.updated_at, now));
        if (now.as_nanos() >> 30) != (now.as_nanos().saturating_sub(elapsed as u64) >> 30) {
            self.ceiling *= 1.0 + 1.0 / 64.0;
        }
        elapsed
    }
}
