//! The reasons under which a status counts lost packets.

use reinjector::engine::DropReason;
use std::collections::BTreeMap;

/// Numbers of packets, by the reason for their loss.
pub(crate) type Counts = BTreeMap<String, u64>;

/// The name and meaning of each counter of packets that the kernel or the NIC dropped.
pub(crate) const KERNEL_DROPS: [(&str, &str); 9] = [
    (
        "rx_dropped",
        "a worker fell behind, and the kernel had no frame for it. A larger --pool has larger rings",
    ),
    ("rx_ring_full", "a worker fell behind, and its ring was full"),
    ("invalid_descriptors", "a fault in the node or the driver"),
    (
        "not_allowed",
        "its source is not in allow_from (--allow-from). A tunnel has the switch's address, and a steered or plain packet its sender's",
    ),
    (
        "no_socket",
        "it came on an RX queue that was added after the node started, and went to the host",
    ),
    (
        "interface_rx_dropped",
        "the interface dropped it on the way in, as when the NIC's ring is full. This counts the host's traffic too",
    ),
    ("interface_rx_errors", "it arrived damaged, or too long for the interface's MTU"),
    (
        "interface_tx_dropped",
        "the interface dropped it on the way out, or a queueing discipline below a bond or a VLAN device did",
    ),
    ("interface_tx_errors", "the NIC failed to send it"),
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
