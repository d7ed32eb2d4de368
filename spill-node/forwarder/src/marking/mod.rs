//! Signals a filling queue to its senders, either by an ECN mark on the packet or by a CNP sent
//! straight back.

mod tuner;

use crate::Forwarder;
use crate::config::{Config, PRIORITIES};
use crate::egress::{Charge, Egress};
use spillway::ecn::{EcnMarker, Thresholds};
use spillway::pool::Cache;
use spillway::units::Time;
use spillway::wire::{Ethernet, Ip, Opcode, Psn, RoceBuilder};
use std::time::Duration;
use tuner::Tuner;

/// The class in which RoCE NICs send their CNPs.
const CNP_DSCP: u8 = 48;
const CNP_SLOTS: usize = 1 << 14;

pub(crate) struct Marking {
    thresholds: Thresholds,
    tune_every: Option<Duration>,
    /// The marking state of each queue, indexed by port and priority.
    queues: Vec<[(EcnMarker, Tuner); PRIORITIES]>,
    /// Present if the switch sends CNPs: the least interval between two to one flow, and the time
    /// at which the next is allowed, indexed by the flow's hash.
    cnps: Option<(Duration, Box<[Time]>)>,
}

impl Marking {
    pub fn new(config: &Config, thresholds: Thresholds) -> Self {
        Self {
            thresholds,
            tune_every: config.tune_ecn.map(|it| it.0),
            queues: config.ports.iter().map(|_| Default::default()).collect(),
            cnps: config.cnp_interval.map(|it| (it.0, vec![Time::ZERO; CNP_SLOTS].into())),
        }
    }

    /// Whether the packet that now comes to this queue should be marked, or cause a CNP.
    pub fn should_signal(
        &mut self,
        now: Time,
        ports: &mut [Egress],
        port: usize,
        priority: usize,
    ) -> bool {
        let (marker, tuner) = &mut self.queues[port][priority];
        let queued = ports[port].queues[priority].status.queued_bytes;
        let tuned = |every| tuner.tune(now, (self.thresholds, every), &ports[port], queued);
        let thresholds = self.tune_every.map_or(self.thresholds, tuned);
        ports[port].queues[priority].status.marks_above_bytes = thresholds.min().0;
        marker.should_mark(thresholds, queued)
    }

    pub fn sends_cnps(&self) -> bool {
        self.cnps.is_some()
    }

    /// Whether `flow` may be sent a CNP now. If so, this starts the flow's next interval.
    pub fn allows_cnp(&mut self, now: Time, flow: u64) -> bool {
        let Some((interval, slots)) = &mut self.cnps else { return false };
        let next = &mut slots[flow as usize % CNP_SLOTS];
        (now >= *next).then(|| *next = now + *interval).is_some()
    }
}

impl Forwarder {
    /// Sends the CNP that the receiver would send for a packet with header `ip`. A packet does not
    /// name its sender's queue pair, so that is assumed to have the same number as the receiver's,
    /// `qp`. Returns `None` if the CNP could not be queued.
    pub(crate) fn send_cnp(
        &mut self,
        now: Time,
        ip: &Ip,
        qp: u32,
        flow: u64,
        cache: &mut Cache,
    ) -> Option<()> {
        let hop = self.routes.find(ip.source).filter(|it| !it.usable.is_empty())?.by_hash(flow);
        let header = self.header_toward(now, hop.port, hop.gateway.unwrap_or(ip.source))?;
        let mut builder = RoceBuilder::new(ip.destination, ip.source, qp, Psn::new(0));
        (builder.opcode, builder.traffic_class) = (Opcode::CNP, CNP_DSCP << 2);
        let (packet, class) = (builder.packet(&[0; 16]), self.classes[usize::from(CNP_DSCP)]);
        if self.buffers.room(hop.port, class.priority, class.alpha) < packet.len() as u64 {
            return None;
        }
        let frame = Ethernet::new(header.destination, header.source, ip.ether_type).frame(&packet);
        self.buffers.push(now, hop.port, class.priority, cache.store(&frame)?, Charge::Lossy);
        Some(())
    }
}
