//! For how long a queue drops its packets, once its senders have been seen to resend them anyway.

use spillway::units::Time;
use std::time::Duration;

/// The first time: past the senders' recovery, even one that takes a timeout. It is short, since a
/// sender whose receiver places packets out of order goes back after a timeout too.
const FIRST: Duration = Duration::from_secs(1);
/// Go-back-N is a property of the receiver's NIC, and each new proof of it costs a round trip. So
/// each further time is this many times as long, up to [`LONGEST`].
const GROWTH: u32 = 16;
const LONGEST: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(crate) struct Shedding {
    until: Time,
    /// Of the last time.
    length: Duration,
}

impl Shedding {
    #[inline]
    pub fn is_on(&self, now: Time) -> bool {
        now < self.until
    }

    /// A sender has gone back. All the resends that come while it sheds count as one proof.
    pub fn on_resend(&mut self, now: Time) {
        if now - self.until > LONGEST {
            self.length = Duration::ZERO;
        }
        if !self.is_on(now) {
            self.length = (self.length * GROWTH).clamp(FIRST, LONGEST);
        }
        self.until = now + self.length;
    }
}
