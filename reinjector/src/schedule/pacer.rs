//! Paces one shard with a token bucket, which is filled by booking time on the shared link.
//!
//! It works by absolute deadlines, so a sleep that overshoots costs no rate.

use crate::link::Link;
use spillway::units::Time;
use std::time::Duration;

/// How much of the link's time is booked at once. This keeps the shared atomic counter off the
/// per-packet path.
const SLICE: Duration = Duration::from_micros(10);
/// The longest lag that is made up for afterwards, and so the longest burst.
const MAX_LAG: Duration = Duration::from_millis(2);

pub(super) struct Pacer {
    slice_bytes: u64,
    /// The bytes that may leave from `ready_at` on. One packet may overdraw them.
    tokens: u64,
    ready_at: Time,
    /// The time since which there has been something to send. Idle time earns no burst.
    busy_since: Option<Time>,
}

impl Pacer {
    pub fn new(link: &Link) -> Self {
        let slice_bytes = link.rate().bytes_in(SLICE).max(1);
        Self { slice_bytes, tokens: 0, ready_at: Time::ZERO, busy_since: None }
    }

    #[inline]
    pub fn ready_at(&self) -> Time {
        self.ready_at
    }

    /// How many bytes may leave before `ready_at` can change. The last packet may overdraw them.
    #[inline]
    pub fn tokens(&self) -> u64 {
        self.tokens.max(1)
    }

    #[inline]
    pub fn on_sent(&mut self, now: Time, len: u64, link: &Link) {
        let busy_since = *self.busy_since.get_or_insert(now);
        if len < self.tokens {
            self.tokens -= len;
        } else {
            self.book(busy_since, now, len, link);
        }
    }

    #[inline(never)]
    fn book(&mut self, busy_since: Time, now: Time, len: u64, link: &Link) {
        // Book the overdraft and the next slice together; the slice may be used from its start.
        let overdraft = len - self.tokens;
        let end = link.book(busy_since.max(now - MAX_LAG), overdraft + self.slice_bytes);
        self.ready_at = end - link.rate().time_for(self.slice_bytes);
        self.tokens = self.slice_bytes;
    }

    #[inline]
    pub fn on_idle(&mut self) {
        self.busy_since = None;
    }
}
