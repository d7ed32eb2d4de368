//! How a status counts lost packets.

use reinjector::DropReason;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

/// The losses that the PSNs of routed or mirrored packets have shown, wherever on the path they happened.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Losses {
    /// The times that a sender went back to a packet that had not reached the node.
    pub before_node: u64,
    /// The times that a sender went back to a packet that had reached the node.
    pub after_node: u64,
    /// The packets that senders sent again.
    pub resent_packets: u64,
    /// The frame bytes of those packets.
    pub resent_bytes: u64,
    /// The part of them that was resent for losses after the node.
    pub resent_bytes_after: u64,
    /// The seconds from a flow's last new packet to its last resent one, added up over the losses.
    pub time_lost_s: f64,
    /// The part of that time that was lost to losses after the node.
    pub time_lost_after_s: f64,
}

impl Losses {
    pub(crate) fn add(&mut self, other: &Self) {
        let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more);
        add(&mut self.before_node, other.before_node);
        add(&mut self.after_node, other.after_node);
        add(&mut self.resent_packets, other.resent_packets);
        add(&mut self.resent_bytes, other.resent_bytes);
        add(&mut self.resent_bytes_after, other.resent_bytes_after);
        self.time_lost_s += other.time_lost_s;
        self.time_lost_after_s += other.time_lost_after_s;
    }
}

impl fmt::Display for Losses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { before_node, after_node, resent_packets, .. } = self;
        write!(
            f,
            "{before_node} before the node, {after_node} after it; packets resent: {resent_packets}"
        )
    }
}

/// The warning about recent losses after a node in service.
pub(crate) const LOST_AFTER: &str = "packets have been lost after the node in the last 5 minutes: \
    `spill-node status` names the networks. Look at the drop counters of the switches on the way";

/// Numbers of packets, by the reason for their loss.
pub(crate) type Counts = BTreeMap<String, u64>;

/// The name and meaning of each counter of packets that the kernel or the NIC dropped.
pub(crate) const KERNEL_DROPS: [(&str, &str); 9] = [
    (
        "rx_dropped",
        "a worker fell behind, so the kernel had no free frame to receive the packet into. A \
         larger --pool gives larger receive rings",
    ),
    ("rx_ring_full", "a worker fell behind, and its receive ring was full"),
    (
        "invalid_descriptors",
        "the kernel rejected an AF_XDP descriptor, which means a bug in the node or the driver",
    ),
    (
        "not_allowed",
        "a tunnel or a grant came from outside the interface's own subnets and allow_from",
    ),
    (
        "no_socket",
        "the packet arrived on an RX queue that was added after the node started, and went to the \
         server's network stack",
    ),
    (
        "interface_rx_dropped",
        "the interface dropped an arriving packet, for example because the NIC's ring was full. \
         This also counts the server's own traffic",
    ),
    ("interface_rx_errors", "the packet arrived damaged, or was too long for the interface's MTU"),
    (
        "interface_tx_dropped",
        "the interface dropped a departing packet, or a queueing discipline below a bond or a VLAN \
         device did",
    ),
    ("interface_tx_errors", "the NIC failed to send the packet"),
];

/// What a reason in `dropped` or in `kernel_drops` means.
pub(crate) fn meaning_of_loss(reason: &str) -> &'static str {
    DropReason::ALL.iter().chain(&KERNEL_DROPS).find(|it| it.0 == reason).map_or("", |it| it.1)
}

/// How much each count has risen from `before` to `now`.
pub(crate) fn since(now: &Counts, before: &Counts) -> Counts {
    let gain = |(name, count): (&String, &u64)| {
        (name.clone(), count.saturating_sub(before.get(name).copied().unwrap_or(0)))
    };
    now.iter().map(gain).collect()
}
