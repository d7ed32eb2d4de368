//! Noticing packets that a port has been given, and has not sent in time.
//!
//! A frame cannot be taken back from the kernel. So one that is overdue is counted as dropped where
//! it lies, and if it leaves after all, it is also counted as sent late. Packets finish in the order
//! in which they were given, so a number in that order stands for each.

use spillway::units::Time;
use std::collections::VecDeque;
use std::time::Duration;

/// A NIC may report what it has sent some milliseconds afterwards, so no less than this is overdue.
const LEAST_LIMIT: Duration = Duration::from_millis(50);
/// How many times within the limit the port is looked at.
const CHECKS_PER_LIMIT: u32 = 8;

pub(crate) struct SendMonitor {
    given: u64,
    /// Oldest first: times, each with how many had been given by then.
    given_by: VecDeque<(Time, u64)>,
    next_check: Time,
    /// The number of the last that has been counted as overdue.
    counted_to: u64,
    /// How many of those the port still has.
    overdue: u64,
    pub sent_late: u64,
}

impl SendMonitor {
    pub fn new() -> Self {
        let given_by = VecDeque::with_capacity(CHECKS_PER_LIMIT as usize + 2);
        Self { given: 0, given_by, next_check: Time::ZERO, counted_to: 0, overdue: 0, sent_late: 0 }
    }

    /// The port has been given more, and has refused some of all that it had. Returns how many of
    /// those have not been counted as overdue already.
    #[inline]
    pub fn on_send(&mut self, given: usize, refused: u64) -> u64 {
        self.given += given as u64;
        self.uncounted(refused)
    }

    /// The same, for the oldest `packets` that the port has, which will never leave.
    #[inline]
    pub fn uncounted(&mut self, packets: u64) -> u64 {
        let counted = packets.min(self.overdue);
        self.overdue -= counted;
        packets - counted
    }

    #[inline]
    pub fn is_due(&self, now: Time) -> bool {
        now >= self.next_check
    }

    /// The port still has `unfinished`. Returns how many more of them it has had for `limit`.
    #[cold]
    pub fn check(&mut self, now: Time, limit: Duration, unfinished: usize) -> u64 {
        let (limit, finished) = (limit.max(LEAST_LIMIT), self.given - unfinished as u64);
        let left = self.overdue.saturating_sub(self.counted_to.saturating_sub(finished));
        (self.overdue, self.sent_late) = (self.overdue - left, self.sent_late + left);
        let mut counted = 0;
        let is_past =
            |&mut (time, given): &mut (Time, u64)| given <= finished || time + limit <= now;
        while let Some((_, given)) = self.given_by.pop_front_if(is_past) {
            counted += given.saturating_sub(self.counted_to.max(finished));
            self.counted_to = given;
        }
        self.overdue += counted;
        // A look that is further off than it should be was planned under a longer limit.
        if self.is_due(now) || self.next_check > now + limit / CHECKS_PER_LIMIT {
            self.next_check = now + limit / CHECKS_PER_LIMIT;
            // It can be full only when a reload has changed the limit.
            if self.given_by.len() < self.given_by.capacity() {
                self.given_by.push_back((now, self.given));
            }
        }
        counted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Duration = Duration::from_millis(800);

    fn at(millis: u64) -> Time {
        Time::ZERO + Duration::from_millis(millis)
    }

    #[test]
    fn a_port_that_is_always_behind_but_keeps_moving_has_nothing_overdue() {
        let mut send_monitor = SendMonitor::new();
        for millis in 1..5000 {
            send_monitor.on_send(1, 0);
            assert_eq!(send_monitor.check(at(millis), LIMIT, millis.min(790) as usize), 0);
        }
    }

    #[test]
    fn each_stalled_packet_is_counted_once_whether_it_then_leaves_or_is_refused() {
        let mut send_monitor = SendMonitor::new();
        let mut step = |millis, given, refused, unfinished| {
            (
                send_monitor.on_send(given, refused),
                send_monitor.check(at(millis), LIMIT, unfinished),
                send_monitor.sent_late,
            )
        };
        assert_eq!(step(0, 30, 0, 20), (0, 0, 0));
        assert_eq!(step(500, 5, 0, 25), (0, 0, 0));
        assert_eq!(step(799, 0, 0, 25), (0, 0, 0));
        assert_eq!(step(800, 0, 0, 25), (0, 20, 0));
        assert_eq!(step(900, 0, 0, 18), (0, 0, 7));
        assert_eq!(step(1000, 0, 15, 3), (2, 0, 7));
        assert_eq!(step(1300, 0, 0, 3), (0, 3, 7));
        assert_eq!(step(9000, 0, 0, 0), (0, 0, 10));
    }
}
