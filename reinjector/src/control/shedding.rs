//! For how long a queue drops its packets, once its senders have been seen to resend them anyway.

use crate::Feedback;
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
    pub fn on_resend(&mut self, now: Time, feedback: Feedback) {
        // Under credit the grants may return, and the switch then sends whole flows to this queue.
        if now - self.until > LONGEST || feedback != Feedback::Bounce {
            self.length = Duration::ZERO;
        }
        if !self.is_on(now) || self.length.is_zero() {
            self.length = (self.length * GROWTH).clamp(FIRST, LONGEST);
        }
        self.until = now + self.length;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_grows_under_bounce_and_never_under_credit() {
        for (feedback, seconds) in [(Feedback::Bounce, [1, 16, 256]), (Feedback::Credit, [1; 3])] {
            let mut shedding = Shedding::default();
            let lengths = seconds.map(|_| {
                let now = shedding.until;
                shedding.on_resend(now, feedback);
                (shedding.until - now).as_secs()
            });
            assert_eq!(lengths, seconds);
        }
    }
}
