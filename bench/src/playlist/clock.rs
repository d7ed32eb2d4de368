//! Turns the timestamps of a capture into gaps between its frames, which are never negative.

use foldhash::HashMap;
use std::time::Duration;

/// An interface's queues can reorder its packets a little. If its time goes back by more than this,
/// its clock has been set back.
const MAX_REORDERING: Duration = Duration::from_millis(10);
/// The most interfaces whose times are remembered at once.
const MAX_POINTS: usize = 4096;

#[derive(Default)]
pub(super) struct CaptureClock {
    /// The time up to which the gaps have been given out.
    latest: Option<Duration>,
    /// What `latest` was, if the last frame seemed to set the clock back.
    before_step: Option<Duration>,
    /// The last time of each interface. Their clocks may differ, and that is no step.
    by_point: HashMap<u64, Duration>,
    last_point: u64,
    /// How often the clock has been set back.
    pub steps: u64,
}

impl CaptureClock {
    /// The gap before a frame that was captured at `time` and at `point`.
    pub fn gap_before(&mut self, time: Duration, point: u64) -> Duration {
        if self.by_point.len() == MAX_POINTS {
            self.by_point.clear();
        }
        let own = self.by_point.insert(point, time).unwrap_or(time);
        let mut latest = self.latest.unwrap_or(time);
        // A single frame with an early time is no step.
        if let Some(before) = self.before_step.take().filter(|it| time + MAX_REORDERING >= *it) {
            (latest, self.steps) = (before, self.steps - 1);
        }
        if time + MAX_REORDERING < own.min(latest) {
            (self.before_step, latest, self.steps) = (Some(latest), time, self.steps + 1);
        }
        // While only an interface with an earlier clock has frames, its own gaps count.
        let is_alone = std::mem::replace(&mut self.last_point, point) == point;
        let time = match is_alone && time + MAX_REORDERING < latest {
            true => latest + time.saturating_sub(own),
            false => time,
        };
        self.latest = Some(latest.max(time));
        time.saturating_sub(latest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gaps(frames: &[(u64, u64)]) -> (Vec<u128>, u64) {
        let mut clock = CaptureClock::default();
        let gap = |&(ms, point): &(u64, u64)| clock.gap_before(Duration::from_millis(ms), point);
        (frames.iter().map(gap).map(|it| it.as_millis()).collect(), clock.steps)
    }

    #[test]
    fn a_step_back_keeps_the_later_gaps() {
        let frames = [10_000, 10_100, 200, 300, 400].map(|ms| (ms, 0));
        assert_eq!(gaps(&frames), (vec![0, 100, 0, 100, 100], 1));
    }

    #[test]
    fn an_interface_with_an_earlier_clock_keeps_its_gaps_while_it_is_alone() {
        let frames = [(9000, 0), (50, 1), (150, 1), (250, 1), (9300, 0)];
        assert_eq!(gaps(&frames), (vec![0, 0, 100, 100, 100], 0));
    }

    #[test]
    fn a_stray_time_or_an_interface_with_another_clock_adds_no_gap() {
        assert_eq!(gaps(&[9000, 9100, 0, 9200].map(|ms| (ms, 0))), (vec![0, 100, 0, 100], 0));
        assert_eq!(gaps(&[(9000, 0), (50, 1), (9100, 0), (150, 1)]), (vec![0, 0, 100, 0], 0));
    }
}
