//! Records congestion episodes, so that an operator can look at them afterwards.
//!
//! An episode begins when a packet comes to a queue, and ends once the queue has stayed empty for
//! [`Config::episode_gap`](crate::Config::episode_gap).

mod pauses;
mod recorder;
mod sketch;
mod summary;

pub(crate) use recorder::Recorder;
pub use summary::{Episode, Gaps, Losses, Share};
