//! For each priority, a clock that runs only while it cannot send.

use crate::Link;
use crate::link::PRIORITIES;
use spillway::units::Time;

#[derive(Default)]
pub(super) struct PauseClocks {
    /// Nanoseconds, up to `read_at`.
    totals: [u64; PRIORITIES],
    read_at: Time,
    /// As things stood then.
    paused_until: [Time; PRIORITIES],
}

impl PauseClocks {
    /// Notes what holds from `now` on. A stalled port stays so until it is seen not to be.
    #[inline]
    pub fn observe(&mut self, now: Time, link: &Link, is_stalled: bool) {
        if self.paused_until.iter().any(|until| *until > self.read_at) {
            self.totals = std::array::from_fn(|priority| self.at(now, priority as u8));
        }
        self.read_at = now;
        self.paused_until = match is_stalled {
            true => [Time::NEVER; PRIORITIES],
            false => std::array::from_fn(|priority| link.paused_until(priority)),
        };
    }

    /// The reading at the last observation.
    #[inline]
    pub fn last(&self, priority: u8) -> u64 {
        self.totals[usize::from(priority) % PRIORITIES]
    }

    pub fn at(&self, now: Time, priority: u8) -> u64 {
        let until = self.paused_until[usize::from(priority) % PRIORITIES].min(now);
        self.last(priority) + until.as_nanos().saturating_sub(self.read_at.as_nanos())
    }
}
