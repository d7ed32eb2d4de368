//! Decides for how long a queue sheds (drops) its packets, once its senders have been seen to
//! resend them anyway.

use crate::Feedback;
use spillway::units::Time;
use std::time::Duration;

/// The length of the first shedding period. It outlasts the senders' recovery, even one that takes
/// a timeout. It is no longer than that, because a sender whose receiver accepts packets out of
/// order also goes back after a timeout, and shedding would harm that sender.
const FIRST: Duration = Duration::from_secs(1);
/// Go-back-N is a property of the receiver's NIC, and detecting it again costs a round trip. So
/// each further period is this many times as long, up to [`LONGEST`]: 1 s, 16 s, 256 s, an hour.
const GROWTH: u32 = 16;
const LONGEST: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(crate) struct Shedding {
    until: Time,
    /// The length of the last shedding period.
    length: Duration,
}

impl Shedding {
    #[inline]
    pub fn is_on(&self, now: Time) -> bool {
        now < self.until
    }

    /// A sender has gone back to resend. Resends during a period extend it, but do not multiply its
    /// length.
    pub fn on_resend(&mut self, now: Time, feedback: Feedback) {
        // In credit mode the period never grows, because grants may resume, and the switch then
        // detours whole flows to this queue.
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
    fn the_shedding_period_grows_in_bounce_mode_and_never_in_credit_mode() {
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
