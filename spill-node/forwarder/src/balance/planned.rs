//! Sends each large flow by the port that a [controller](crate::plan) has pinned it to. Other flows
//! go by their hash.

use super::{Balancer, Choice};
use crate::egress::Egress;
use crate::plan::{LargeFlow, Pin};
use crate::routes::Hop;
use foldhash::HashMap;
use spillway::units::Time;
use spillway::wire::Address;
use std::time::Duration;

/// The most flows that are tracked. Further flows go by their hash, and are not reported.
const MAX_FLOWS: usize = 1 << 16;
/// A packet of fewer IP bytes than this, such as an ACK or a CNP, starts no tracking of its flow.
const LEAST_LEN: usize = 128;
/// A large flow takes at least this share of its port.
const LARGE: f64 = 0.02;
/// A pin is removed after this many surveys in a row find its flow idle. The controller forgets the
/// flow sooner than that.
const MAX_IDLE_SURVEYS: u32 = 4 * crate::plan::MAX_IDLE_ROUNDS;

#[derive(Default)]
pub(crate) struct Planned {
    flows: HashMap<u64, Flow>,
    surveyed_at: Option<Time>,
}

#[derive(Default)]
struct Flow {
    pin: Option<usize>,
    destination: Address,
    /// The port that the flow's last packet took.
    port: usize,
    /// The flow's IP bytes since the last survey.
    bytes: u64,
    idle_surveys: u32,
}

impl Balancer for Planned {
    fn choose(&mut self, &Choice { now, ip, head, flow, group, .. }: &Choice<'_>) -> Hop {
        let hashed = group.by_hash(flow);
        self.surveyed_at.get_or_insert(now);
        // Unlike `flow`, this hash is the same in every switch, so the controller can match it up.
        let name = ip.flow_hash(head, ip.dscp().into());
        let is_tracked = self.flows.contains_key(&name)
            || ip.total_len >= LEAST_LEN && self.flows.len() < MAX_FLOWS;
        let Some(known) = is_tracked.then(|| self.flows.entry(name).or_default()) else {
            return hashed;
        };
        let hop = *group.usable.iter().find(|hop| Some(hop.port) == known.pin).unwrap_or(&hashed);
        (known.destination, known.port) = (ip.destination, hop.port);
        known.bytes += ip.total_len as u64;
        hop
    }

    fn as_planned(&mut self) -> Option<&mut Planned> {
        Some(self)
    }
}

impl Planned {
    /// The flows that have been large since the last call.
    pub fn survey(&mut self, now: Time, ports: &[Egress]) -> Vec<LargeFlow> {
        let time = self.surveyed_at.replace(now).map_or(Duration::ZERO, |last| now - last);
        let mut large = Vec::new();
        self.flows.retain(|&flow, it| {
            let least = ports[it.port].rate.map_or(0, |rate| rate.times(LARGE).bytes_in(time));
            let bytes = std::mem::take(&mut it.bytes);
            if bytes > least {
                large.push(LargeFlow { flow, destination: it.destination, port: it.port });
            }
            it.idle_surveys = if bytes == 0 { it.idle_surveys + 1 } else { 0 };
            it.idle_surveys <= if it.pin.is_some() { MAX_IDLE_SURVEYS } else { 0 }
        });
        large
    }

    pub fn pin(&mut self, pins: &[Pin]) {
        for &Pin(flow, port) in pins {
            if self.flows.len() < MAX_FLOWS || self.flows.contains_key(&flow) {
                let known = self.flows.entry(flow).or_default();
                (known.pin, known.idle_surveys) = (Some(port), 0);
            }
        }
    }
}
