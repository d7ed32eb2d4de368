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
    /// has held packets back since the marker left.
    pub backlog: Option<(f32, f32)>,
    pub packet: f32,
    pub spacing: f32,
    pub interval: f32,
    pub least: f32,
    pub most: f32,
}

pub(super) struct WindowSize {
    pub bytes: f32,
    pub round_trips: RoundTrips,
    growth: f32,
    /// The highest rate at which the present backlog has arrived, in bytes a nanosecond.
    demand: f32,
    tolerance: f32,
    allowed: f32,
    /// While the window is cut for a test, the round trip before it.
    tested: Option<f32>,
    suspicion: i16,
    failed_tests: u8,
    pub wants_probes: bool,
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
            allowed: 0.0,
            tested: None,
            suspicion: 0,
            failed_tests: 0,
            wants_probes: false,
            peak: 0.0,
            ceiling: f32::INFINITY,
            updated_at: now,
        }
    }

    /// The share of the window that may be used now.
    pub fn share(&self) -> f32 {
        if self.tested.is_some() { k(26, 0.6) } else { 1.0 }
    }

    pub fn on_probe_reply(&mut self, now: Time, sent_at: Time, is_first: bool) {
        let base = self.round_trips.base;
        self.round_trips.add_probe(now, sent_at, is_first, self.allowed, self.ceiling.is_finite());
        self.follow_base(base);
    }

    fn follow_base(&mut self, before: f32) {
        let base = self.round_trips.base;
        if base - before > self.tolerance * k(57, 1.0)
            && self.round_trips.queue() < self.tolerance * k(58, 1.0)
        {
            self.growth = 1.0;
        } else if base < before {
            self.bytes *= 1.0 + (base / before - 1.0) * k(19, 1.0);
        }
    }

    /// Returns whether packets wait although the path has no queue.
    pub fn on_reply(&mut self, it: &Evidence) -> bool {
        let (elapsed, base) = (self.elapse(it.now), self.round_trips.base);
        self.peak = self.peak.max(it.under_way);
        match self.round_trips.add(it.now, it.sent_at) {
            Reading::Outdated => return false,
            Reading::Stall => return false,
            Reading::Fresh => self.follow_base(base),
        }
        self.bytes = self.bytes.max(it.least);
        let RoundTrips { smoothed, base, deviation, .. } = self.round_trips;
        let packet_time = it.packet * base / self.bytes;
        self.tolerance = base * k(8, 0.125) + deviation * k(9, 1.5) + packet_time * k(10, 2.0);
        let backlog = it.backlog.filter(|(_, waited)| *waited > smoothed * k(11, 0.25));
        self.demand =
            backlog.map_or(0.0, |(bytes, waited)| self.demand.max(bytes / waited.max(smoothed)));
        self.allowed = self.tolerance;
        let queue = self.round_trips.queue();
        self.wants_probes = backlog.is_some() && queue > self.tolerance * k(18, 0.5);
        if self.test(it, backlog.is_some()) {
        } else if let Some((bytes, waited)) = backlog {
            self.adjust(it, bytes, waited);
        } else {
            if queue < self.tolerance {
                self.growth = (self.growth * (1.0 + it.confirmed / self.bytes)).min(1.0);
            }
            self.fade(elapsed, it.under_way * k(12, 1.125) + it.packet);
        }
        self.bytes = self.bytes.max(it.least).min(it.most);
        if k(39, 0.0) > 0.0 {
            eprintln!(
                "T {:p} t={} rtt={} {} tol={} W={} uw={} g={:.3} dem={:.1} wait={} test={} m={}",
                self,
                it.now.as_nanos() / 1000,
                nanos(it.now, it.sent_at) as u64 / 1000,
                self.round_trips.dbg(),
                self.tolerance as u64 / 1000,
                self.bytes as u64 / 1000,
                it.under_way as u64 / 1000,
                self.growth,
                self.demand * 8.0,
                it.backlog.map_or(0, |it| it.1 as u64 / 1000),
                self.tested.is_some() as u8,
                it.is_marked as u8
            );
        }
        backlog.is_some() && queue < self.tolerance
    }

    fn adjust(&mut self, it: &Evidence, backlog: f32, waited: f32) {
        let RoundTrips { smoothed, base, deviation, .. } = self.round_trips;
        let rate = self.demand.max(backlog / waited);
        let needed = rate
            * (base.max(smoothed.min(base + self.tolerance * k(15, 0.5))) + deviation * k(14, 1.0))
            + it.spacing.max(rate * it.interval);
        let needed = needed.min(it.under_way + backlog + it.spacing).max(1.0);
        let round = (it.confirmed / self.bytes).min(1.0);
        let allowed =
            self.tolerance * (needed / self.bytes).powf(k(25, 0.5)).clamp(k(38, 1.0), k(40, 2.0));
        let queue = self.round_trips.queue();
        self.allowed = allowed;
        if queue > allowed {
            self.growth = k(7, 1.0 / 32.0);
            return self.bytes *= 1.0 - round * k(42, 0.75) * (queue - allowed) / (base + queue);
        }
        let enough = needed * 1.125;
        if (it.is_marked || self.bytes > self.ceiling) && self.bytes > enough {
            self.growth = k(7, 1.0 / 32.0);
            return self.bytes = enough.max(self.bytes * (1.0 - round / 4.0));
        }
        let wanted = needed
            * (k(36, 1.125)
                + (waited - k(64, 2.0) * smoothed).max(0.0)
                    / (k(37, 16.0) * smoothed).min(k(59, 1e6)));
        if self.bytes > wanted {
            return;
        }
        let headroom = (k(44, 1.25) * (1.0 - queue / allowed)).min(1.0);
        let is_behind = self.bytes < needed && self.bytes <= self.ceiling;
        let brisk = (smoothed / k(60, 600e3)).min(k(61, 1.0)).max(k(17, 0.125));
        let fastest = if is_behind { brisk.max(k(16, 0.5)) } else { brisk };
        if self.growth < 1.0 {
            self.growth = (self.growth
                * (1.0
                    + round * k(43, 1.0) * (1.0 - k(41, 2.0) * queue / allowed).clamp(-0.5, 1.0)))
            .clamp(k(7, 1.0 / 32.0), fastest.min(0.99));
        }
        let step =
            round * headroom * (self.growth.min(fastest) * self.bytes + k(20, 1.0) * it.packet);
        self.bytes = (self.bytes + step).min(wanted);
        if self.growth >= 1.0 && headroom > k(62, 0.5) {
            let share = (waited / k(63, 500e3)).powi(2).clamp(k(21, 0.25), 1.0);
            self.bytes = self.bytes.max((needed * share).min(self.ceiling));
        }
    }

    fn test(&mut self, it: &Evidence, is_waiting: bool) -> bool {
        let RoundTrips { smoothed, base, .. } = self.round_trips;
        match self.tested {
            Some(_) if !self.round_trips.is_settled() => {}
            Some(before) => {
                if before - smoothed < ((before - base) / 2.0).min(before * k(45, 0.15)) {
                    self.round_trips.accept();
                    self.bytes *= 1.0 + (self.round_trips.base / base - 1.0).min(3.0) * k(46, 1.0);
                    (self.failed_tests, self.growth) = (0, 1.0);
                } else {
                    self.failed_tests = (self.failed_tests + 1).min(10);
                }
                (self.tested, self.suspicion) = (None, 0);
            }
            None => {
                let is_suspect =
                    is_waiting && self.round_trips.unproven() > self.tolerance * k(47, 0.75);
                self.suspicion = (self.suspicion + if is_suspect { 1 } else { -1 }).max(0);
                if self.suspicion < (k(48, 4.0) as i16) << self.failed_tests {
                    return false;
                }
                self.tested = Some(smoothed);
                self.round_trips.restart(after(it.now, smoothed * k(49, 0.25)));
            }
        }
        true
    }

    fn fade(&mut self, elapsed: f32, used: f32) {
        let share = elapsed / (k(28, 8.0) * self.round_trips.long());
        self.bytes -= (self.bytes - used).max(0.0) * share.min(1.0);
    }

    /// The queue has been empty for `idle`.
    pub fn on_idle(&mut self, idle: f32) {
        self.fade(idle, 0.0);
        if self.bytes == 0.0 {
            (self.growth, self.tested, self.demand) = (1.0, None, 0.0);
        }
    }

    /// A packet was lost after the node.
    pub fn on_loss(&mut self) {
        if self.peak > 0.0 {
            self.ceiling = self.ceiling.min(std::mem::take(&mut self.peak) * k(29, 0.75));
        }
    }

    fn elapse(&mut self, now: Time) -> f32 {
        let earlier = std::mem::replace(&mut self.updated_at, now);
        if now.as_nanos() >> 30 != earlier.as_nanos() >> 30 {
            self.ceiling *= 1.0 + 1.0 / 64.0;
        }
        nanos(now, earlier)
    }
}
