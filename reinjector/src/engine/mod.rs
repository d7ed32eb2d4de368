//! Joins the steps of the packet path into one [`Engine`] for each shard.

mod failover;
mod feedback;
mod inspect;
mod node;
mod receive;
mod shard;
mod transmit;

pub use node::Node;
pub use shard::{Admission, Engine, is_nearly_full};
