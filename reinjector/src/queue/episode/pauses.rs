//! Keeps, for each priority, a clock that runs only while that priority cannot send.

use crate::link::{Link, PRIORITIES};
use spillway::units::Time;

#[derive(Default)]
pub(super) struct PauseClocks {
    /// The time paused up to `read_at`, in nanoseconds.
    totals: [u64; PRIORITIES],
    read_at: Time,
    /// When each priority's pause was due to end, as known at `read_at`.
    paused_until: [Time; PRIORITIES],
}

impl PauseClocks {
    /// Notes which priorities are paused from `now` on. A stalled port counts as paused in every
    /// priority until a later call says otherwise.
    #[inline]
    pub fn observe(&mut self, now: Time, link: &Link, is_stalled: bool) {
        if self.paused_until.iter().any(|until| *until > self.read_at) {
            self.totals = std::array::from_fn(|priority| self.at(now, priority as u8));
        }
        self.read_at = now;
        self.paused_until = match is_stalled {
            true => [Time::NEVER; PRIORITIES],
            false => std::array::from_fn(|priority| link.paused_until(priority as u8)),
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
