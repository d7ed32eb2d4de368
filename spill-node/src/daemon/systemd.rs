//! Telling a service manager how the node is. Without one, none of this does anything.

use sd_notify::NotifyState;
use std::time::Duration;

/// A manager that cannot be told will show that by its own timeouts.
fn notify(states: &[NotifyState<'_>]) {
    let _ = sd_notify::notify(false, states);
}

/// A large pool takes a second or two for each GiB, both to fill and then to register.
pub(super) fn expect_start_to_take(time: Duration) {
    notify(&[NotifyState::ExtendTimeoutUsec(micros(time))]);
}

pub(super) fn ready() {
    notify(&[NotifyState::Ready]);
}

pub(super) fn reloading() {
    if let Ok(now) = NotifyState::monotonic_usec_now() {
        notify(&[NotifyState::Reloading, now]);
    }
}

pub(super) fn stopping(within: Duration) {
    notify(&[NotifyState::Stopping, NotifyState::ExtendTimeoutUsec(micros(within))]);
}

/// Call this only when every worker has just answered.
pub(super) fn feed_watchdog(status: &str) {
    notify(&[NotifyState::Watchdog, NotifyState::Status(status)]);
}

/// How long the watchdog can go unfed, if there is one.
pub(super) fn watchdog() -> Option<Duration> {
    let mut micros = 0;
    sd_notify::watchdog_enabled(false, &mut micros).then(|| Duration::from_micros(micros))
}

fn micros(time: Duration) -> u32 {
    time.as_micros().try_into().unwrap_or(u32::MAX)
}
