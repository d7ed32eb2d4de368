//! Records congestion episodes, so that an operator can look at them afterwards.
//!
//! An episode is one burst. Deflected packets come only during a burst, so theirs lasts from the first
//! packet until the queue has stayed empty for [`Config::episode_gap`](crate::Config::episode_gap).
//! Routed packets come all the time. Their burst begins with a backlog in which a packet waits, and
//! ends once packets pass without waiting again. The periods between bursts are *calm*.

mod pauses;
mod recorder;
mod sketch;
mod summary;

pub(crate) use recorder::Recorder;
pub use summary::{Bursts, Episode, Gaps, Losses, Share};
