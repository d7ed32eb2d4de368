//! The branch for a mirror of traffic that takes another path. Its packets are counted, and freed.
//!
//! A mirror differs from the traffic itself: it may be cut short, miss packets, or show them twice.
//! So a gap is never a loss here. Only a sender that goes back proves one.

mod gaps;
mod observer;

pub use observer::Observer;
