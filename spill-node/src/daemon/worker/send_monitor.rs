//! Detects packets that were handed to a port, and that the kernel has not sent in time.
//!
//! A frame cannot be taken back from the kernel. So an overdue packet is counted as dropped while
//! the kernel still has it. If the kernel sends it after all, it is also counted as sent late. The
//! port finishes packets in the order in which it got them, so a running count identifies each.

use spillway::units::Time;
use std::collections::VecDeque;
use std::time::Duration;

/// The shortest time after which a packet is overdue. A NIC may take some milliseconds to report
/// that it has sent a packet.
const LEAST_LIMIT: Duration = Duration::from_millis(50);
/// How many times the port is checked within one time limit.
const CHECKS_PER_LIMIT: u32 = 8;

pub(crate) struct SendMonitor {
    given: u64,
    /// Checkpoints, oldest first. Each is a time and the value of `given` at that time.
    given_by: VecDeque<(Time, u64)>,
    next_check: Time,
    /// Packets up to this number have either finished or been counted as overdue.
    counted_to: u64,
    /// How many of the packets that were counted as overdue the port still has.
    pub overdue: u64,
    pub sent_late: u64,
}

impl SendMonitor {
    pub fn new() -> Self {
        let given_by = VecDeque::with_capacity(CHECKS_PER_LIMIT as usize + 2);
        Self { given: 0, given_by, next_check: Time::ZERO, counted_to: 0, overdue: 0, sent_late: 0 }
    }

    /// Records that the port was handed `given` more packets, and has refused `refused` of its
    /// packets, old or new. Returns how many of the refused ones were not already counted as
    /// overdue.
    #[inline]
    pub fn on_send(&mut self, given: usize, refused: u64) -> u64 {
        self.given += given as u64;
        self.uncounted(refused)
    }

    /// Records that the port's oldest `packets` will never leave. Returns how many of them were not
    /// already counted as overdue.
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

    /// Returns how many packets have become overdue since the last check, by spending `limit` in
    /// the port. `unfinished` is the number of packets that the port still has.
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
        // If the next check is too far off, it was scheduled before a reload shortened the limit.
        if self.is_due(now) || self.next_check > now + limit / CHECKS_PER_LIMIT {
            self.next_check = now + limit / CHECKS_PER_LIMIT;
            // The list can be full only after a reload has changed the limit. It must not grow,
            // because that would allocate.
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
