//! The busiest queues, as the control socket gives them.

use serde::{Deserialize, Serialize};

/// One queue that has had packets lately. Bytes are counted from the IP header on.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Destination {
    /// The port that it leaves by.
    pub iface: String,
    /// A host, a network, or a switch and the queue that it names.
    pub destination: String,
    /// Its DSCP, unless the switch names the queue.
    pub dscp: Option<u8>,
    /// What it holds.
    pub held_bytes: u64,
    /// How long its next packet has waited.
    pub waited_us: u64,
    /// What its episode has brought, if one is under way.
    pub episode_bytes: u64,
    /// `idle`, `quiet`, `probing`, `ramping`, `credit`, `no_credit`, `window_full`, `silent`, `marks`, `cnp`, `pfc`,
    /// `limited`, `open`, `shedding`, `paused` or `no_carrier`.
    pub state: String,
    /// The rate that it is ramping at, or limited to.
    pub rate_bps: Option<u64>,
    /// Under echo, the most frame bytes that may be under way.
    pub window_bytes: Option<u64>,
    /// Under echo, the frame bytes that have been sent and are not yet confirmed.
    pub under_way_bytes: Option<u64>,
    /// Under echo, the smoothed round trip of its markers.
    pub round_trip_us: Option<u64>,
}
