//! Holds the state that all the shards on one link share: the link's rate, its PFC pauses, and a
//! count of the bytes received.

use crossbeam_utils::CachePadded;
use spillway::units::{Rate, Time};
use spillway::wire::Pause;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

pub(crate) const PRIORITIES: usize = 8;

/// The link that packets are reinjected on.
pub struct Link {
    /// The rate to send at, and the link's physical speed. Both are in bits a second.
    rate: AtomicU64,
    speed: AtomicU64,
    /// The time, in nanoseconds, until which shards have booked the link for sending. They book in
    /// turn, so a shard that is the only busy one gets the whole rate.
    booked_until: CachePadded<AtomicU64>,
    paused_until: [AtomicU64; PRIORITIES],
    /// The bytes received. Each shard adds its count when it answers a heartbeat, not per packet.
    received: AtomicU64,
}

impl Link {
    /// A link of this `speed`, on which all shards together send at no more than `rate`.
    pub fn new(rate: Rate, speed: Rate) -> Self {
        let [rate, speed] = [rate, speed].map(|it| AtomicU64::new(it.bps()));
        let (booked_until, paused_until, received) = Default::default();
        Self { rate, speed, booked_until, paused_until, received }
    }

    /// Starts or ends pauses. Other shards must be woken, in case one has ended early.
    pub(crate) fn handle_pause(&self, now: Time, pause: &Pause) {
        for (priority, time) in pause.times(self.speed()) {
            self.paused_until[priority].store((now + time).as_nanos(), Relaxed);
        }
    }

    /// Changes the speed, which sets how long the quanta of a pause frame are.
    pub fn set_speed(&self, speed: Rate) {
        self.speed.store(speed.bps(), Relaxed);
    }

    /// Changes the rate, and forgets what was booked at the old one. Each shard follows when it is
    /// reconfigured.
    pub fn set_rate(&self, rate: Rate) {
        if self.rate.swap(rate.bps(), Relaxed) != rate.bps() {
            self.booked_until.store(0, Relaxed);
        }
    }

    #[inline]
    pub(crate) fn rate(&self) -> Rate {
        Rate::from_bps(self.rate.load(Relaxed))
    }

    pub(crate) fn speed(&self) -> Rate {
        Rate::from_bps(self.speed.load(Relaxed))
    }

    /// Adds to the count of bytes received, and returns the new total.
    pub(crate) fn add_received(&self, bytes: u64) -> u64 {
        self.received.fetch_add(bytes, Relaxed) + bytes
    }

    #[inline]
    pub(crate) fn paused_until(&self, priority: u8) -> Time {
        Time::from_nanos(self.paused_until[usize::from(priority) % PRIORITIES].load(Relaxed))
    }

    /// Books the time for `bytes`, from `earliest` on. Returns when the booking ends.
    pub(crate) fn book(&self, earliest: Time, bytes: u64) -> Time {
        book(&self.booked_until, earliest, self.rate().time_for(bytes))
    }
}

/// Books `time` on something that shards take turns with, and that is booked until `clock`, in
/// nanoseconds. The booking starts no sooner than `earliest`. Returns when it ends.
#[inline]
pub(crate) fn book(clock: &AtomicU64, earliest: Time, time: Duration) -> Time {
    let end = |booked_until| Time::from_nanos(booked_until).max(earliest) + time;
    end(clock.update(Relaxed, Relaxed, |until| end(until).as_nanos()))
}
