//! Measures the time that a worker spends on a packet when it has no time to spare.
//!
//! A worker's busy time does not tell this. With little traffic every batch is short, and each packet
//! bears a whole batch's fixed costs. So only steps that both received and sent many packets count.
//! Their median is taken, because a step during which the worker lost its core is no guide.

use super::Moved;
use spillway::units::Time;
use std::time::Duration;

const LEAST_PACKETS: usize = 16;
/// Each step moves the estimate by this share of itself, toward that step's own time.
const STEP: f32 = 1.0 / 32.0;
/// After this many steps the estimate has left even a first one that was 2,000 times too slow.
const ENOUGH_STEPS: u32 = 256;
/// An estimate lapses, so that one from a bad time cannot keep traffic away for good.
const LIFETIME: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct PacketTime {
    nanos: f32,
    steps: u32,
    last_step: Time,
}

impl PacketTime {
    #[inline]
    pub fn on_step(&mut self, start: Time, end: Time, Moved { arrived, left }: Moved) {
        if arrived.min(left) < LEAST_PACKETS {
            return;
        }
        let nanos =
            (2.0 * (end - start).as_nanos() as u64 as f32 / (arrived + left) as f32).max(1.0);
        if self.steps == 0 || end > self.last_step + LIFETIME {
            (self.nanos, self.steps) = (nanos, 0);
        }
        self.nanos *= if nanos > self.nanos { 1.0 + STEP } else { 1.0 / (1.0 + STEP) };
        (self.steps, self.last_step) = (self.steps.saturating_add(1), end);
    }

    /// The time for one packet, from receiving it to sending it, if enough has been seen of late.
    pub fn get(&self, now: Time) -> Option<Duration> {
        (self.steps >= ENOUGH_STEPS && now <= self.last_step + LIFETIME)
            .then(|| Duration::from_nanos(self.nanos as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Feeds steps of `(arrived, left, microseconds)`, and returns the estimate and the time.
    fn after(steps: impl Iterator<Item = (usize, usize, u64)>) -> (PacketTime, Time) {
        let (mut estimate, mut now) = (PacketTime::default(), Time::ZERO);
        for (arrived, left, micros) in steps {
            let end = now + Duration::from_micros(micros);
            estimate.on_step(now, end, Moved { arrived, left });
            now = end;
        }
        (estimate, now)
    }

    #[test]
    fn stalls_and_short_or_one_way_steps_do_not_move_the_estimate() {
        let mix = [(64, 64, 4000), (64, 64, 32), (1, 1, 9), (64, 64, 32), (64, 0, 2), (32, 32, 16)];
        let (estimate, now) = after(mix.into_iter().cycle().take(3000));
        let nanos = estimate.get(now).unwrap().as_nanos();
        assert!((470..530).contains(&nanos), "{nanos}");
        assert_eq!(estimate.get(now + 2 * LIFETIME), None);
    }

    #[test]
    fn light_traffic_gives_no_estimate() {
        let (estimate, now) = after(std::iter::repeat_n((2, 2, 9), 100_000));
        assert_eq!(estimate.get(now), None);
    }
}
