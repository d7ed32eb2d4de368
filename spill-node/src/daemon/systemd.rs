//! Reports the node's state to systemd. Without a service manager, these functions do nothing.

use sd_notify::NotifyState;
use std::time::Duration;

/// Errors are ignored, because systemd's own timeouts reveal a notification that did not arrive.
fn notify(states: &[NotifyState<'_>]) {
    let _ = sd_notify::notify(false, states);
}

/// Extends the start-up timeout. Each GiB of the pool takes a second or two to fill, and as long
/// again to register with the kernel.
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

/// The watchdog's timeout, if the service has a watchdog.
pub(super) fn watchdog() -> Option<Duration> {
    let mut micros = 0;
    sd_notify::watchdog_enabled(false, &mut micros).then(|| Duration::from_micros(micros))
}

fn micros(time: Duration) -> u32 {
    time.as_micros().try_into().unwrap_or(u32::MAX)
}
