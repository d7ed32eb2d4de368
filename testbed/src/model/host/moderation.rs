//! Models adaptive interrupt moderation, which mlx5 has on by default.
//!
//! The steps are those of Linux's `lib/dim/net_dim.c`. That code searches among them for the best
//! throughput, whereas this model climbs for as long as the load lasts. RDMA bypasses the kernel, so
//! only pings count as load.

use spillway::units::Time;
use std::time::Duration;

/// How long the NIC puts an interrupt off at each step, in microseconds.
const STEPS: [u64; 5] = [1, 8, 64, 128, 256];
const INTERRUPTS_PER_STEP: usize = 64;
/// Each pause of this length takes the NIC one step back.
const IDLE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(crate) struct Moderation {
    longest: Duration,
    /// The interrupts of the present spell of load, up to the count that reaches the last step.
    interrupts: usize,
    /// The time of the latest interrupt, which may be still to come.
    interrupt_at: Time,
}

impl Moderation {
    /// With a `longest` of zero, every packet interrupts at once.
    pub fn up_to(longest: Duration) -> Self {
        Self { longest, ..Self::default() }
    }

    /// Returns when the kernel sees a packet that arrives `now`.
    pub(super) fn on_packet(&mut self, now: Time) -> Time {
        if now > self.interrupt_at {
            let pauses = (now - self.interrupt_at).div_duration_f64(IDLE) as usize;
            self.interrupts = (self.interrupts + 1)
                .saturating_sub(pauses * INTERRUPTS_PER_STEP)
                .min(STEPS.len() * INTERRUPTS_PER_STEP - 1);
            let wait = Duration::from_micros(STEPS[self.interrupts / INTERRUPTS_PER_STEP]);
            self.interrupt_at = now + wait.min(self.longest);
        }
        self.interrupt_at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The longest wait in microseconds among the last 100 of 5,000 pings, `gap` microseconds apart.
    fn wait(nic: &mut Moderation, now: &mut Time, gap: u64) -> u128 {
        let ping = |_| {
            *now += Duration::from_micros(gap);
            (nic.on_packet(*now) - *now).as_micros()
        };
        Vec::from_iter((0..5000).map(ping))[4900..].iter().copied().max().unwrap()
    }

    #[test]
    fn replies_wait_under_load_and_idle_pings_do_not_show_it() {
        for longest in [0, 64, 256] {
            let (nic, now) =
                (&mut Moderation::up_to(Duration::from_micros(longest)), &mut Time::from_nanos(1));
            let waits = [10_000, 10, 10_000].map(|gap| wait(nic, now, gap) as u64);
            assert_eq!(waits, [longest.min(1), longest, longest.min(1)]);
        }
    }
}
