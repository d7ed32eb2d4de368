//! The busiest queues, as the control socket gives them.

use serde::{Deserialize, Serialize};

/// One queue that has had packets recently. Bytes are counted from the IP header on.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Destination {
    /// The interface that the queue's packets leave by.
    pub iface: String,
    /// What the queue is for: a host, a network, or under credit a switch and one of its queues.
    pub destination: String,
    /// The VLANs and the VNI of the queue's packets, like `VLAN 30`, if they have any.
    pub tenant: Option<String>,
    /// The packets' DSCP, unless the queue is one that a switch names.
    pub dscp: Option<u8>,
    /// The bytes in the queue.
    pub held_bytes: u64,
    /// How long the packet at the head of the queue has waited.
    pub waited_us: u64,
    /// The bytes that have arrived in the current episode, if there is one.
    pub episode_bytes: u64,
    /// What governs the queue's sending now: `idle`, `quiet`, `probing`, `ramping`, `credit`,
    /// `no_credit`, `window_full`, `silent`, `marks`, `cnp`, `pfc`, `limited`, `open`, `shedding`,
    /// `paused` or `no_carrier`.
    pub state: String,
    /// The queue's rate in the states `ramping` and `limited`, in bits a second.
    pub rate_bps: Option<u64>,
    /// For routed packets, the window: the most frame bytes that may be in flight.
    pub window_bytes: Option<u64>,
    /// For routed packets, the frame bytes that have been sent and are not yet confirmed.
    pub under_way_bytes: Option<u64>,
    /// For routed packets, the smoothed round trip of the queue's markers.
    pub round_trip_us: Option<u64>,
}
