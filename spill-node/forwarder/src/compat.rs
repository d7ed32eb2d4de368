//! Released names that have been replaced. They keep working, under their old paths.

/// The earlier name of [`PlanRequest`](crate::plan::PlanRequest).
#[deprecated = "renamed to PlanRequest"]
pub type Order = crate::plan::PlanRequest;

/// The earlier name of [`PlanReply`](crate::plan::PlanReply).
#[deprecated = "renamed to PlanReply"]
pub type Survey = crate::plan::PlanReply;
