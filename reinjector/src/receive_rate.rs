//! Measures the rate at which a port receives. Credit reports derive its spare capacity from that.

use crate::Link;
use spillway::units::Time;
use std::time::Duration;

/// The shortest time over which the rate is averaged. The heartbeats for all of a switch's queues
/// come together, so they all get the same answer.
const PERIOD: Duration = Duration::from_millis(1);

/// One shard's view of what all the shards of its port receive.
#[derive(Default)]
pub(crate) struct ReceiveRate {
    /// How many of this shard's bytes have already been added to the link's count.
    added: u64,
    /// When the current period began, and the link's count then.
    start: Option<(Time, u64)>,
    /// The average over the last period.
    bps: u64,
}

impl ReceiveRate {
    /// The port's rate, in bits a second. `received` is this shard's total of bytes received so
    /// far.
    pub fn bps(&mut self, now: Time, received: u64, link: &Link) -> u64 {
        let total = link.add_received(received.saturating_sub(self.added));
        self.added = received;
        let (since, before) = *self.start.get_or_insert((now, total));
        if now - since >= PERIOD {
            self.bps = (8.0 * (total - before) as f64 / (now - since).as_secs_f64()) as u64;
            self.start = Some((now, total));
        }
        self.bps
    }
}
