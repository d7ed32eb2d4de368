//! Slows a queue while its destination sends congestion notifications, much as a DCQCN sender
//! would: halve on a CNP, recover with time.

use spillway::units::{Rate, Time};
use std::time::Duration;

/// CNPs come in bunches, one for each flow. Those within this time count as one.
const CUT_INTERVAL: Duration = Duration::from_micros(100);
/// The lowest share of the link's rate. A queue that CNPs could stop would only expire.
const FLOOR: f64 = 1.0 / 256.0;
/// Without CNPs the share doubles in this time.
const DOUBLING_TIME: Duration = Duration::from_millis(6);
const CATCH_UP: Duration = Duration::from_micros(200);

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
                self.ready_at = self.ready_at.max(now - CATCH_UP) + time;
            }
            None => self.cut = None,
        }
    }

    /// The current share, unless it has recovered in full.
    #[inline]
    fn share(&self, now: Time) -> Option<f64> {
        let (share, at) = self.cut?;
        Some(share * (now - at).div_duration_f64(DOUBLING_TIME).exp2()).filter(|share| *share < 1.0)
    }
}
