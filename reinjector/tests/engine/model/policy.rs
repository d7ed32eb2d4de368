//! The rules that are a matter of choice: the size of a window, and what becomes of a packet that has
//! been held for `max_hold` or that meets a full pool. No other file of the model knows them.

use super::settings::{MAX_HOLD, Settings};
use reinjector::{DropReason, Feedback};
use spillway::wire::marker::Marker;
use std::time::Duration;

/// A ping that follows a pause of this length may be a retry.
pub const SHORTEST_RETRY: Duration = Duration::from_micros(400);

/// Whether one shard may send a routed packet of `len` bytes, with `under_way` bytes unconfirmed, if its
/// host has ever needed this many `retries`. The model knows only the window's upper limit.
pub fn fits_window(len: u64, under_way: u64, retries: u32, settings: &Settings) -> bool {
    let (limit, may_be_distrusted) = (settings.reloadable.window, retries >= 4);
    under_way <= Marker::MAX_LEN as u64 || under_way + len <= limit + limit / 4 || may_be_distrusted
}

/// Whether a packet may be sent at this `age`.
pub fn may_leave(age: Duration, settings: &Settings) -> bool {
    age <= MAX_HOLD || settings.routes()
}

/// Whether a packet may be dropped as expired at this `age`, when its port or its rate `is_stuck`.
pub fn may_expire(age: Duration, is_stuck: bool, settings: &Settings) -> bool {
    if settings.routes() { is_stuck && age > 2 * MAX_HOLD } else { age > MAX_HOLD }
}

/// Whether a new packet may be refused for `reason`, when at least `free` frames of the pool are free
/// and at most `held` are in queues, with its own.
pub fn may_refuse(reason: DropReason, free: usize, held: usize, settings: &Settings) -> bool {
    let frames = settings.shape.frames;
    let usable = free.saturating_sub(frames / 128 + 64);
    held > 8 * usable && (reason == DropReason::OverShare || 64 * usable < frames)
}

/// The drops for age and for room that some history of this mode must reach.
pub fn drops(feedback: Feedback) -> Vec<DropReason> {
    match feedback {
        Feedback::Echo => vec![DropReason::PoolFull],
        _ => vec![DropReason::Expired, DropReason::PoolFull, DropReason::OverShare],
    }
}
