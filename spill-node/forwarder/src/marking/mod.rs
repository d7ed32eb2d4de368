//! Signals a filling queue to its senders, either by an ECN mark on the packet or by a CNP sent
//! straight back.

mod tuner;

use crate::Forwarder;
use crate::config::{self, Config, PRIORITIES};
use crate::egress::{Charge, Egress};
use spillway::ecn::{EcnMarker, Thresholds};
use spillway::pool::Cache;
use spillway::units::Time;
use spillway::wire::{Ethernet, Ip, Opcode, Psn, RoceBuilder};
use std::time::Duration;
use tuner::Tuner;

/// The class in which RoCE NICs send their CNPs.
pub(crate) const CNP_DSCP: u8 = 48;
const CNP_SLOTS: usize = 1 << 14;

pub(crate) struct Marking {
    /// The thresholds of each DSCP, unless it is never marked.
    thresholds: [Option<Thresholds>; 64],
    tune_every: Option<Duration>,
    /// The marking state of each queue, indexed by port and priority.
    queues: Vec<[(EcnMarker, Tuner); PRIORITIES]>,
    /// Present if the switch sends CNPs: the least interval between two to one flow, and the time
    /// at which the next is allowed, indexed by the flow's hash.
    cnps: Option<(Duration, Box<[Time]>)>,
}

impl Marking {
    pub fn new(config: &Config, thresholds: Thresholds) -> Self {
        let mut by_dscp = [Some(thresholds); 64];
        for class in &config.classes {
            by_dscp[usize::from(*class.dscp.get_ref())] =
                (class.ecn != Some(false)).then(|| class.ecn_thresholds.unwrap_or(thresholds));
        }
        Self {
            thresholds: by_dscp,
            tune_every: config.tune_ecn.map(|it| it.0),
            queues: config.ports.iter().map(|_| Default::default()).collect(),
            cnps: config.cnp_interval.map(|it| (it.0, vec![Time::ZERO; CNP_SLOTS].into())),
        }
    }

    /// The thresholds for packets of `dscp` on `port`, unless those are never marked.
    pub fn thresholds(&self, port: &config::Port, dscp: u8) -> Option<Thresholds> {
        let of_class = self.thresholds[usize::from(dscp)].filter(|_| port.ecn != Some(false))?;
        Some(port.ecn_thresholds.unwrap_or(of_class))
    }

    /// Whether the packet that now comes to this queue should be marked, or cause a CNP.
    pub fn should_signal(
        &mut self,
        now: Time,
        ports: &mut [Egress],
        (port, priority): (usize, usize),
        configured: Thresholds,
    ) -> bool {
        let (marker, tuner) = &mut self.queues[port][priority];
        let queued = ports[port].queues[priority].status.queued_bytes;
        let tuned = |every| tuner.tune(now, (configured, every), &ports[port], queued);
        let thresholds = self.tune_every.map_or(configured, tuned);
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
        let mut builder = RoceBuilder::new(ip.destination, ip.source, qp, Psn::new(0));
        builder.opcode = Opcode::CNP;
        self.notify_sender(now, builder, &[0; 16], flow, cache)
    }

    /// Routes a RoCEv2 packet of the switch's making in the class of CNPs. Returns `None` if it
    /// could not be queued.
    pub(crate) fn notify_sender(
        &mut self,
        now: Time,
        mut builder: RoceBuilder,
        body: &[u8],
        flow: u64,
        cache: &mut Cache,
    ) -> Option<()> {
        let sender = builder.destination;
        let hop = self.routes.find(sender).filter(|it| !it.usable.is_empty())?.by_hash(flow);
        let header = self.header_toward(now, hop.port, hop.gateway.unwrap_or(sender))?;
        builder.traffic_class = CNP_DSCP << 2;
        let (packet, class) = (builder.packet(body), self.classes[usize::from(CNP_DSCP)]);
        if self.buffers.room(hop.port, class.priority, class.alpha) < packet.len() as u64 {
            return None;
        }
        let header = Ethernet::new(header.destination, header.source, sender.ether_type());
        let frame = cache.store(&header.frame(&packet))?;
        self.buffers.push(now, hop.port, class.priority, frame, Charge::Lossy);
        Some(())
    }
}
