//! The settings of one history's node.

use super::random::Random;
use crate::rig::*;
use reinjector::{Config, Feedback};
use spillway::units::ByteCount;
use std::sync::Arc;
use std::time::Duration;

pub const MAX_HOLD: Duration = millis(40);
pub const GRANT_TIMEOUT: Duration = millis(20);
/// Packets go to the hosts numbered below this. `allow_to` may leave out the last of them.
pub const HOSTS: u16 = 4;

#[derive(Debug, Clone, Copy)]
pub struct Settings {
    pub feedback: Feedback,
    pub shape: Shape,
    /// Whether the table has room for only three queues.
    pub has_few_queues: bool,
    /// Whether IPv4 hosts 2 and 3 share a rate. A reload never changes this, since that may reorder
    /// deflected packets.
    pub limits_prefix: bool,
    pub reloadable: Reloadable,
}

#[derive(Debug, Clone, Copy)]
pub struct Reloadable {
    /// Whether DSCP 26 becomes 34.
    pub remarks: bool,
    pub forbids: bool,
    pub marks: bool,
    pub sheds: bool,
    wants_gateway: bool,
    prefix_bps: u64,
    pub window: u64,
}

impl Reloadable {
    pub fn new(random: &mut Random) -> Self {
        let [remarks, forbids, marks, wants_gateway] = [(); 4].map(|()| random.one_in(4));
        let (sheds, prefix_bps) = (random.one_in(2), random.pick(&[50_000_000, 2_000_000_000]));
        let window = random.pick(&[6000, 40_000, 200_000]);
        Self { remarks, forbids, marks, sheds, wants_gateway, prefix_bps, window }
    }
}

impl Settings {
    pub fn new(feedback: Feedback, random: &mut Random) -> Self {
        let (ports, workers) = (random.pick(&[1, 2]), random.pick(&[1, 1, 2, 3]));
        let (mbps, frames) = (random.pick(&[100, 1000, 400_000]), random.pick(&[450, 4000, 4000]));
        Self {
            feedback,
            shape: Shape { ports, workers, mbps, frames },
            has_few_queues: random.one_in(5),
            limits_prefix: random.one_in(4),
            reloadable: Reloadable::new(random),
        }
    }

    pub fn routes(&self) -> bool {
        self.feedback == Feedback::Echo
    }

    /// With gateways, a failover moves every packet at once.
    pub fn has_gateway(&self) -> bool {
        self.reloadable.wants_gateway || self.shape.ports > 1
    }

    pub fn config(&self) -> Config {
        let it = self.reloadable;
        let allowed = (0..HOSTS - 1).flat_map(|to| {
            [format!("{}/32", host(to)), format!("{}/128", address(true, to))]
                .map(|prefix| (prefix.parse().unwrap(), ()))
        });
        Config {
            max_hold: MAX_HOLD,
            grant_timeout: GRANT_TIMEOUT,
            max_queues: if self.has_few_queues { 3 } else { 256 },
            window: Some(ByteCount(it.window)),
            shed: it.sheds,
            ecn: it.marks.then(|| "10KB..50KB".parse().unwrap()),
            prefix_rates: rates(
                self.limits_prefix.then_some(("198.18.0.2/31", it.prefix_bps)).as_slice(),
            ),
            remarks: Vec::from_iter(it.remarks.then_some((26, 34))),
            allow_to: it.forbids.then(|| Arc::new(allowed.collect())),
            gateways: vec![self.has_gateway().then_some(GATEWAY); self.shape.ports],
            ..config(self.feedback)
        }
    }
}
