//! Sizes a window from what its replies show.
//!
//! A whole window ends up in the switch's queue when the port is blocked, so the least window that
//! carries the host's traffic is also the safest. The window therefore grows only while packets wait for
//! it and the path has no queue, and it shrinks when either ends. Queues that share a link all see that
//! link's queue, so they give way together without knowing of each other.

use super::nanos::{after, since};
use super::pings::Place;
use super::round_trips::{RoundTrips, USUAL_HOST};
use spillway::units::Time;

/// The queue that is tolerated on the path, as a share of the base round trip, in deviations, and in
/// packets. A window below its demand tolerates more, which evens out the shares. One above its demand
/// tolerates less while its packets have not waited long, because a queue that comes of catching up is the
/// node's own doing.
const TOLERATED_SHARE: f32 = 0.1;
const TOLERATED_DEVIATIONS: f32 = 1.25;
const TOLERATED_PACKETS: f32 = 2.0;
const LEAST_TOLERANCE: f32 = 0.3;
const MOST_TOLERANCE: f32 = 1.15;
/// The share of the excess queue that the window gives up in each round trip.
const CUT: f32 = 0.6;
/// The growth in each round trip: just after a queue, on a crowded path or above the demand, and below the
/// demand. A queue shows two round trips late, so these bound by how much the window overshoots.
const SLOWEST: f32 = 1.0 / 32.0;
const CAUTIOUS: f32 = 0.06;
const BEHIND: f32 = 0.45;
/// A path counts as having met a queue once its growth has fallen to this.
const CHECKED: f32 = 0.125;
/// A queue was another sender's if, once it has gone, the path delivers this many times as fast as it did.
const MORE_ROOM: f32 = 1.6;
/// Growth slows as the queue nears what is tolerated, from a fifth of that on.
const EAGERNESS: f32 = 1.25;
/// The share of its shortfall that the window makes up in each round trip, besides that growth.
const SHORTFALL: f32 = 0.02;
/// Toward a slow host, the window may double in this time even if that is only a few round trips.
const DOUBLING: f32 = 2.5e6;
/// A window that has met no queue yet goes to this share of the demand at once, and to all of it when
/// packets have waited for `PATIENCE`. With no node, the path would have had all of it from the start.
const FIRST_SHARE: f32 = 0.3;
const PATIENCE: f32 = 500e3;
/// Until it has this share, it heeds only a queue of this many times what is tolerated.
const EARLY: f32 = 0.17;
const CLEAR: f32 = 3.0;
/// A path is crowded once it has had such a queue, if that was also this share of the base round trip.
const LONG: f32 = 0.75;
/// That step is at most this many times the bytes confirmed so far, or this much time of the demand,
/// which any port's queue has room for. It may also be as much as has been under way before with no loss.
const STEP: f32 = 2.5;
const STEP_TIME: f32 = 30e3;
/// Such a window is *starting* once it is below this share of the demand, until it has all of it.
const STARTING: f32 = 0.5;
/// A window is only as far above the demand as it takes to clear its backlog within this many round trips
/// or nanoseconds.
const CLEARED_IN: (f32, f32) = (16.0, 3e6);
/// The unused part of a window is gone after this many round trips.
const FADES_IN: f32 = 8.0;
/// A slow probe is taken at its word only on a path that has lost nothing, and that carries this many bytes
/// a nanosecond, or 4 Gbit/s. A slower path may lead through a router that has one queue for all classes.
const SWITCHED: f32 = 0.5;
/// A test uses this share of the window.
const TEST_SHARE: f32 = 0.6;
/// A loss lowers the ceiling to this share of the most bytes that were under way. Each second it then
/// rises by `FORGETTING`, so it doubles in 45 s, until it is four times what is used.
const AFTER_LOSS: f32 = 0.75;
const FORGETTING: f32 = 1.0 + 1.0 / 64.0;
/// A window keeps this much more than it uses. Above its ceiling, it may be this much above the demand.
const MARGIN: f32 = 1.125;

/// How boldly a window catches up once it carries its demand. The first three are in multiples of the tolerance.
struct Manner {
    /// How much of a longer round trip counts toward the demand.
    followed: f32,
    /// The queue that a long backlog tolerates, and the queue at which probes check the base.
    tolerated: f32,
    doubted: f32,
    /// How far above the demand the window goes even for a small backlog.
    margin: f32,
}

const BOLD: Manner = Manner { followed: 0.5, tolerated: 1.0, doubted: 0.5, margin: MARGIN };
/// For as long as a loss is remembered.
const CAREFUL: Manner =
    Manner { followed: 0.1, tolerated: LEAST_TOLERANCE, doubted: 2.0, margin: 1.0 };

/// What a reply has shown, and what the queue was doing when it came.
pub(super) struct Evidence {
    pub now: Time,
    pub sent_at: Time,
    pub confirmed: f32,
    pub under_way: f32,
    /// The bytes in the queue and how long the oldest has waited, if the window or its pace has held
    /// packets back since the marker left.
    pub backlog: Option<(f32, f32)>,
    pub packet: f32,
    /// The fewest bytes between two markers, and the least time.
    pub spacing: f32,
    pub interval: f32,
    /// The least window and the greatest.
    pub bounds: (f32, f32),
}

/// Finds out whether a longer round trip is the node's own queue. It is if it falls when less is sent.
#[derive(Default)]
struct Test {
    /// While a test runs, the round trip before it.
    before: Option<f32>,
    /// The replies that have called for a test. Each test that finds a queue doubles how many it takes.
    calls: i16,
    failures: u8,
}

pub(super) struct Size {
    pub bytes: f32,
    pub round_trips: RoundTrips,
    /// Whether the path seems to have a queue, so that probes should check the host's own delay.
    pub wants_probes: bool,
    /// Whether packets wait only because the window is still growing to a new demand.
    pub is_starting: bool,
    /// The growth in each round trip that the path has earned by having no queue, up to 1.
    growth: f32,
    /// The bytes confirmed since the window began to follow a new demand, until it meets a queue.
    ramp: Option<f32>,
    /// Whether it has met a long queue, and has not yet earned its fastest growth back.
    is_crowded: bool,
    /// The greatest window and the longest round trip during the present queue, if there is one.
    in_queue: Option<(f32, f32)>,
    /// The highest rate at which the present backlog has arrived, in bytes a nanosecond.
    demand: f32,
    tolerance: f32,
    test: Test,
    /// The most bytes under way since the last loss, and the size above which that loss calls for care.
    peak: f32,
    ceiling: f32,
    updated_at: Time,
}

impl Size {
    pub fn new(now: Time) -> Self {
        Self {
            bytes: 0.0,
            round_trips: RoundTrips::default(),
            wants_probes: false,
            is_starting: false,
            growth: 1.0,
            ramp: Some(0.0),
            is_crowded: false,
            in_queue: None,
            demand: 0.0,
            tolerance: 0.0,
            test: Test::default(),
            peak: 0.0,
            ceiling: f32::INFINITY,
            updated_at: now,
        }
    }

    /// The share of the window that may be used now.
    pub fn usable(&self) -> f32 {
        if self.test.before.is_some() { TEST_SHARE } else { 1.0 }
    }

    /// Returns whether packets wait although the path has no queue.
    pub fn on_reply(&mut self, it: &Evidence) -> bool {
        let (earlier, base) =
            (std::mem::replace(&mut self.updated_at, it.now), self.round_trips.base);
        if let seconds @ 1.. = (it.now.as_nanos() >> 30).saturating_sub(earlier.as_nanos() >> 30) {
            let ceiling = self.ceiling * FORGETTING.powf(seconds as f32);
            self.ceiling =
                if ceiling < 4.0 * self.peak.max(self.bytes) { ceiling } else { f32::INFINITY };
        }
        self.peak = self.peak.max(it.under_way);
        if !self.round_trips.add(it.now, it.sent_at) {
            self.on_stall(it);
            return false;
        }
        // The same rate needs less of a window once the host is much faster.
        if self.round_trips.base < 0.9 * base {
            self.bytes *= self.round_trips.base / base;
        }
        self.bytes = self.bytes.max(it.bounds.0);
        self.look_for_end_of_queue();
        let RoundTrips { smoothed, base, deviation, .. } = self.round_trips;
        let packets = TOLERATED_PACKETS * it.packet / self.bytes;
        self.tolerance = (TOLERATED_SHARE + packets) * base + TOLERATED_DEVIATIONS * deviation;
        let (queue, round) = (self.round_trips.queue(), (it.confirmed / self.bytes).min(1.0));
        let backlog = it.backlog.filter(|(_, waited)| *waited > smoothed / 4.0);
        self.wants_probes = false;
        match backlog {
            _ if self.runs_test(it.now, backlog.is_some()) => self.wants_probes = true,
            Some(backlog) => self.follow_demand(backlog, round, it),
            None => {
                if queue < self.tolerance {
                    self.growth *= 1.0 + round;
                }
                if self.growth >= 1.0 {
                    self.start_ramp(it.under_way);
                }
                self.fade(since(earlier, it.now), MARGIN * it.under_way + it.packet);
            }
        }
        self.bytes = self.bytes.max(it.bounds.0).min(it.bounds.1);
        backlog.is_some() && queue < self.tolerance
    }

    /// The port was blocked. All its hosts' windows now open at once, and fill the links that they share, so
    /// one that had sufficed for its traffic must earn its growth again.
    fn on_stall(&mut self, it: &Evidence) {
        self.is_starting = false;
        if self.demand == 0.0 && self.bytes > 2.0 * it.bounds.0 {
            self.growth = SLOWEST;
        }
    }

    /// A window's own queue goes only as fast as the window shrinks. One that goes faster was another
    /// sender's burst, which says nothing about the room on the path, so the window starts afresh.
    fn look_for_end_of_queue(&mut self) {
        let Some((window, round_trip)) = self.in_queue else { return };
        let RoundTrips { base, recent_longer, .. } = self.round_trips;
        if recent_longer - base >= self.tolerance / 2.0 {
            return;
        }
        // A shaper saves up tokens while a window is cut deeply, and then seems faster than it is.
        let was_cut = self.bytes < window / 2.0;
        if !was_cut && self.bytes / recent_longer.max(base) > MORE_ROOM * window / round_trip {
            self.round_trips.forget_queue();
            self.start_ramp(self.bytes);
            self.in_queue = None;
        } else if self.round_trips.queue() < self.tolerance / 4.0 {
            self.in_queue = None;
        }
    }

    /// The path has this `queue`, which is more than is `allowed`.
    fn give_way(&mut self, queue: f32, allowed: f32, round: f32) {
        let (base, (window, round_trip)) =
            (self.round_trips.base, self.in_queue.unwrap_or_default());
        self.in_queue = Some((window.max(self.bytes), round_trip.max(base + queue)));
        self.growth = (self.growth * (1.0 - 2.5 * round)).max(SLOWEST);
        self.bytes *= 1.0 - round * CUT * (queue - allowed) / (base + queue);
    }

    /// Packets wait. The reply has confirmed the share `round` of the window.
    fn follow_demand(&mut self, (backlog, waited): (f32, f32), round: f32, it: &Evidence) {
        let RoundTrips { smoothed, base, deviation, .. } = self.round_trips;
        self.demand = self.demand.max(backlog / waited.max(smoothed));
        let rate = self.demand.max(backlog / waited);
        let manner = if self.ceiling.is_finite() { CAREFUL } else { BOLD };
        let usual = if self.ceiling.is_finite() { smoothed } else { smoothed.max(base) };
        let round_trip = usual.min(base + manner.followed * self.tolerance) + deviation;
        let needed = rate * round_trip + it.spacing.max(rate * it.interval);
        let needed = needed.min(it.under_way + backlog + it.spacing);
        let lack = needed / self.bytes;
        let share = if lack > 1.0 { lack.sqrt() } else { lack.powi(3) };
        let least = (waited / CLEARED_IN.1).clamp(LEAST_TOLERANCE, manner.tolerated);
        let allowed = self.tolerance * share.clamp(least, MOST_TOLERANCE);
        let doubt = if self.bytes < needed { 0.5 } else { manner.doubted };
        self.wants_probes = self.round_trips.queue() > doubt * self.tolerance;
        // Early on, the noise is known too little to blame a small queue on a window far below its demand.
        let is_early = self.ramp.is_some() && self.bytes < EARLY * needed;
        let queue = Some(self.round_trips.queue())
            .filter(|it| !is_early || *it > CLEAR * allowed)
            .unwrap_or(0.0);
        self.is_crowded |= queue > (CLEAR * allowed).max(LONG * base);
        self.ramp = self
            .ramp
            .filter(|_| self.growth > CHECKED && !self.is_crowded)
            .map(|sum| sum + it.confirmed);
        self.is_starting = self.ramp.is_some()
            && self.bytes < if self.is_starting { 1.0 } else { STARTING } * needed;
        if queue > allowed {
            return self.give_way(queue, allowed, round);
        }
        // A loss takes away the speed for catching up. It never slows the traffic below its own rate,
        // since the loss may have had another cause, and the backlog would then only grow.
        let is_wary = self.bytes > self.ceiling;
        if is_wary && self.bytes > MARGIN * needed {
            self.growth = SLOWEST;
            return self.bytes = (self.bytes * (1.0 - round / 4.0)).max(MARGIN * needed);
        }
        let clearing =
            (waited - 2.0 * smoothed).max(0.0) / (CLEARED_IN.0 * smoothed).min(CLEARED_IN.1);
        let wanted = (needed * (manner.margin + clearing)).max(self.bytes);
        let least = if self.bytes < needed && !is_wary { BEHIND } else { CAUTIOUS };
        let fastest = (smoothed / DOUBLING).clamp(least, 0.99);
        if self.growth < 1.0 {
            let calm = (1.0 - 2.0 * queue / allowed).clamp(-0.5, 1.0);
            self.growth = (self.growth * (1.0 + round * calm)).clamp(SLOWEST, fastest);
        }
        self.is_crowded &= self.growth < fastest;
        let fastest = if self.is_crowded { CAUTIOUS } else { fastest };
        let room = if self.growth > 2.0 * CHECKED { self.tolerance } else { allowed };
        let headroom = (EAGERNESS * (1.0 - queue / room)).clamp(0.0, 1.0);
        let shortfall = (needed - self.bytes).clamp(0.0, self.bytes);
        let step = self.growth.min(fastest) * self.bytes + SHORTFALL * shortfall + it.packet;
        self.bytes = (self.bytes + round * headroom * step).min(wanted);
        if let Some(confirmed) = self.ramp.filter(|_| headroom > 0.5) {
            let share = (waited / PATIENCE).powi(2).clamp(FIRST_SHARE, 1.0);
            let most = (STEP * confirmed).max(STEP_TIME * rate).max(self.peak).min(self.ceiling);
            self.bytes = self.bytes.max(most.min(share * needed));
        }
    }

    /// Starts or ends a test. Returns whether the window must stay as it is.
    fn runs_test(&mut self, now: Time, has_backlog: bool) -> bool {
        let (test, trips) = (&mut self.test, &mut self.round_trips);
        let RoundTrips { smoothed, base, .. } = *trips;
        match test.before {
            Some(_) if !trips.is_settled() => {}
            Some(before) if before - smoothed < ((before - base) / 2.0).min(0.15 * before) => {
                trips.accept();
                self.bytes *= (trips.base / base).min(2.0);
                (*test, self.growth, self.is_crowded) = (Test::default(), BEHIND, false);
                self.ramp = self.ramp.filter(|_| trips.base < USUAL_HOST);
            }
            Some(_) => *test = Test { failures: (test.failures + 1).min(10), ..Test::default() },
            None => {
                let calls = has_backlog && trips.host_delay() - base > 0.75 * self.tolerance;
                test.calls = (test.calls + if calls { 1 } else { -1 }).max(0);
                if test.calls < 4 << test.failures {
                    return false;
                }
                test.before = Some(base + trips.queue());
                trips.restart(after(now, smoothed / 4.0));
            }
        }
        true
    }

    pub fn on_probe_reply(&mut self, round_trip: f32, place: Place) {
        let base = self.round_trips.base;
        let is_doubted = self.ceiling.is_finite() || self.bytes < SWITCHED * base;
        let own_queue = if is_doubted { f32::INFINITY } else { MOST_TOLERANCE * self.tolerance };
        match place {
            Place::First => self.round_trips.add_first_probe(round_trip),
            _ => self.round_trips.add_probe(round_trip, own_queue, place == Place::Overtaking),
        }
        // What had looked like a queue was the host's own delay.
        let was_host = round_trip < USUAL_HOST && self.round_trips.base - base > self.tolerance;
        if was_host && self.round_trips.queue() < self.tolerance {
            self.start_ramp(self.ramp.unwrap_or(self.bytes));
        }
    }

    fn start_ramp(&mut self, confirmed: f32) {
        (self.growth, self.ramp, self.is_crowded) = (1.0, Some(confirmed), false);
    }

    fn fade(&mut self, elapsed: f32, used: f32) {
        let share = elapsed / (FADES_IN * self.round_trips.long());
        self.bytes -= (self.bytes - used).max(0.0) * share.min(1.0);
        (self.demand, self.is_starting) = (0.0, false);
    }

    /// The queue has been empty for this long.
    pub fn on_idle(&mut self, time: f32) {
        self.fade(time, 0.0);
        if self.bytes <= self.peak / 8.0 {
            self.start_ramp(0.0);
            self.test.before = None;
        }
    }

    /// A packet was lost after the node.
    pub fn on_loss(&mut self) {
        if self.peak > 0.0 {
            self.ceiling = self.ceiling.min(AFTER_LOSS * std::mem::take(&mut self.peak));
        }
    }
}
