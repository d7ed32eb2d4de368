//! Trims a packet that finds no room, and returns its headers to its sender. The sender so learns
//! of the loss without waiting for the receiver to see a gap.
//!
//! This stands in for the back-to-sender notification in NVIDIA's Cumulus Linux guide, but the
//! format is the lab's own. The packet has DSCP 48, its addresses swapped, the same opcode, queue
//! pair and PSN, the start of the dropped IP header as its body, and a valid ICRC.

use crate::Forwarder;
use crate::marking::CNP_DSCP;
use crate::transit::Transit;
use spillway::pool::Cache;
use spillway::units::Time;
use spillway::wire::{Ethernet, Roce, RoceBuilder};

/// The bytes of the packet's IP header that go back too. They hold IPv4's identification and IPv6's
/// flow label, by which a sender can tell two copies of a packet apart.
const QUOTED: usize = 8;

impl Forwarder {
    /// Returns the packet's BTH to its sender, if it is a RoCEv2 request. Nothing in the class of
    /// CNPs is trimmed, since the trimmed packets travel in it.
    pub(crate) fn trim(&mut self, now: Time, transit: &Transit, cache: &mut Cache) -> Option<()> {
        let Transit { ip, hop, class, flow, .. } = *transit;
        let packet = &cache.pool().head(&transit.packet)[Ethernet::MIN_LEN..];
        let roce = Roce::parse(ip.ether_type, packet, ip.total_len).ok();
        let roce = roce.filter(|it| !it.opcode.is_response() && ip.dscp() != CNP_DSCP)?;
        let quoted: [u8; QUOTED] = *packet.first_chunk()?;
        let mut builder = RoceBuilder::new(ip.destination, ip.source, transit.qp?, roce.psn);
        builder.opcode = roce.opcode;
        self.notify_sender(now, builder, &quoted, flow, cache)?;
        self.buffers.ports[hop.port].queues[class.priority].status.trimmed += 1;
        Some(())
    }
}
