//! Slows a queue while its destination sends congestion notification packets (CNPs). Like a DCQCN
//! sender, the queue halves its rate on a CNP and recovers with time.

use spillway::units::{Rate, Time};
use std::time::Duration;

/// CNPs come in bunches, one for each flow. Those within this time count as one.
const CUT_INTERVAL: Duration = Duration::from_micros(100);
/// The lowest share of the link's rate. If CNPs could stop a queue, its packets would only expire.
const FLOOR: f64 = 1.0 / 256.0;
/// Without CNPs the share doubles in this time.
const DOUBLING_TIME: Duration = Duration::from_millis(6);
/// The longest lag behind the schedule that is made up for with a burst.
const MAX_LAG: Duration = Duration::from_micros(200);

#[derive(Default)]
pub(crate) struct CnpControl {
    /// The share of the link's rate just after the last cut, and when that was.
    cut: Option<(f64, Time)>,
    ready_at: Time,
}

impl CnpControl {
    #[inline]
    pub fn ready_at(&self) -> Time {
        self.ready_at
    }

    pub fn is_slowing(&self) -> bool {
        self.cut.is_some()
    }

    pub fn on_cnp(&mut self, now: Time) {
        if self.cut.is_none_or(|(_, at)| now - at >= CUT_INTERVAL) {
            self.cut = Some(((self.share(now).unwrap_or(1.0) / 2.0).max(FLOOR), now));
        }
    }

    #[inline]
    pub fn on_sent(&mut self, now: Time, len: u64, link_rate: Rate) {
        match self.share(now) {
            Some(share) => {
                let time = link_rate.times(share).time_for(len);
                self.ready_at = self.ready_at.max(now - MAX_LAG) + time;
            }
            None => self.cut = None,
        }
    }

    /// The current share of the link's rate, or `None` once the queue is back at the full rate.
    #[inline]
    fn share(&self, now: Time) -> Option<f64> {
        let (share, at) = self.cut?;
        Some(share * (now - at).div_duration_f64(DOUBLING_TIME).exp2()).filter(|share| *share < 1.0)
    }
}
