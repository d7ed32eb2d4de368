//! Decides which warnings and drops to log. The lines come from counters, at a limited rate, so a
//! flood of packets cannot flood the log.

use crate::protocol::Status;
use crate::protocol::status::{since, text::list};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// The least time between two lines about drops.
const INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct WarningLog {
    logged_at: Option<Instant>,
    drops: BTreeMap<String, u64>,
    warnings: Vec<String>,
    was_losing: bool,
}

impl WarningLog {
    /// Returns the lines to log now: new warnings, a change in health, and a summary of new drops.
    pub fn due_warnings(&mut self, now: Instant, status: &Status) -> Vec<String> {
        let is_new = |warning: &&String| !self.warnings.contains(warning);
        let mut due = Vec::from_iter(status.warnings.iter().filter(is_new).cloned());
        self.warnings.clone_from(&status.warnings);
        if std::mem::replace(&mut self.was_losing, status.losing.is_some()) != self.was_losing {
            due.push(status.losing.clone().unwrap_or("most traffic gets through again".into()));
        }
        if self.logged_at.is_none_or(|at| now - at >= INTERVAL) {
            let drops = status.drops();
            let more = since(&drops, &self.drops);
            if let total @ 1.. = more.values().sum::<u64>() {
                due.push(format!("dropped {total} packets: {}", list(&more)));
                (self.logged_at, self.drops) = (Some(now), drops);
            }
        }
        due
    }

    /// Treats the warnings in `status` as already logged.
    pub fn mark_logged(&mut self, status: &Status) {
        self.warnings.clone_from(&status.warnings);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drops_are_logged_every_ten_seconds_and_a_warning_only_once() {
        let (mut warning_log, mut status, start) =
            (WarningLog::default(), Status::default(), Instant::now());
        status.warnings.push("mind".into());
        let tick = |second: u64| {
            status.dropped.insert("expired".into(), 1000 * (1 + second.min(14)));
            warning_log.due_warnings(start + Duration::from_secs(second), &status)
        };
        let [first, second, third] =
            [1000, 10_000, 4000].map(|n| format!("dropped {n} packets: expired {n}"));
        assert_eq!(Vec::from_iter((0..60).flat_map(tick)), ["mind", &first, &second, &third]);
    }
}
