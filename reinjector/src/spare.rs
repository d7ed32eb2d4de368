//! How much more traffic a port could carry, which credit reports tell the switches.

use crate::Link;
use spillway::units::{Rate, Time};
use std::time::Duration;

/// The shortest time that the port's intake is averaged over. The heartbeats of a switch's queues
/// come together, so they all get the same answer.
const PERIOD: Duration = Duration::from_millis(1);

/// One shard's view of what all the shards of its port receive.
#[derive(Default)]
pub(crate) struct Intake {
    /// The shard's own count of bytes, as far as it has been added to the link's.
    added: u64,
    /// When the current period began, and the link's count then.
    start: Option<(Time, u64)>,
    /// The average over the last period.
    bps: u64,
}

impl Intake {
    /// What is left of `capacity`. `received` is all the bytes that this shard has had so far.
    pub fn spare_bps(&mut self, now: Time, received: u64, capacity: Rate, link: &Link) -> u64 {
        let total = link.add_received(received.saturating_sub(self.added));
        self.added = received;
        let (since, before) = *self.start.get_or_insert((now, total));
        if now - since >= PERIOD {
            self.bps = (8.0 * (total - before) as f64 / (now - since).as_secs_f64()) as u64;
            self.start = Some((now, total));
        }
        capacity.bps().saturating_sub(self.bps)
    }
}
