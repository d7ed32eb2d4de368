//! One shard's token bucket, filled from its share of the link.
//!
//! It works by absolute deadlines, so a sleep that overshoots costs no rate.

use crate::Link;
use spillway::units::Time;
use std::time::Duration;

/// How much of the link is booked at once. This keeps the shared clock off the per-packet path.
const SLICE: Duration = Duration::from_micros(10);
/// The longest stall that is made up for afterwards, and so the longest burst.
const CATCH_UP: Duration = Duration::from_millis(2);

pub(crate) struct Pacer {
    slice_bytes: u64,
    /// The bytes that may leave from `ready_at` on. A packet may overdraw it.
    credit: u64,
    ready_at: Time,
    /// Since when there has been something to send. Idle time earns no burst.
    busy_since: Option<Time>,
}

impl Pacer {
    pub fn new(link: &Link) -> Self {
        let slice_bytes = link.rate().bytes_in(SLICE).max(1);
        Self { slice_bytes, credit: 0, ready_at: Time::ZERO, busy_since: None }
    }

    #[inline]
    pub fn ready_at(&self) -> Time {
        self.ready_at
    }

    #[inline]
    pub fn on_sent(&mut self, now: Time, len: u64, link: &Link) {
        let busy_since = *self.busy_since.get_or_insert(now);
        if len < self.credit {
            self.credit -= len;
        } else {
            self.book(busy_since, now, len, link);
        }
    }

    #[inline(never)]
    fn book(&mut self, busy_since: Time, now: Time, len: u64, link: &Link) {
        // Book the overdraft and the next slice together; the slice may be used from its start.
        let overdraft = len - self.credit;
        let end = link.book(busy_since.max(now - CATCH_UP), overdraft + self.slice_bytes);
        self.ready_at = end - link.rate().time_for(self.slice_bytes);
        self.credit = self.slice_bytes;
    }

    #[inline]
    pub fn on_idle(&mut self) {
        self.busy_since = None;
    }
}
