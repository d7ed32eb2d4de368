//! Released names that have been replaced. They keep working.

// A trait can have a second name only by a re-export, which cannot be marked as deprecated.
pub use crate::Holdable as Load;

/// The earlier name of [`CongestionPoint`](crate::CongestionPoint).
#[deprecated = "renamed to CongestionPoint"]
pub type Point = crate::CongestionPoint;
