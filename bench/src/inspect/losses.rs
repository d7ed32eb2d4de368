//! Counts the signs of loss in a flow, and what its recovery cost.

use serde::{Serialize, Serializer};
use spillway::trace::OldPacket;
use spillway::wire::Psn;
use spillway::wire::sequence::Recovery;
use std::time::Duration;

#[derive(Default, Clone, Copy, Serialize)]
pub(super) struct Anomalies {
    /// Bad ICRCs among the packets that were captured whole.
    pub bad_icrcs: u64,
    /// Places where a flow skips PSNs.
    pub psn_gaps: u64,
    /// Packets whose PSN is not past the highest that their flow had reached.
    pub resends: u64,
    /// NAKs of every kind, receiver-not-ready included.
    pub naks: u64,
    #[serde(flatten)]
    pub cost: Cost,
}

#[derive(Default, Clone, Copy, Serialize)]
pub(super) struct Cost {
    /// The times that a sender returned to an earlier PSN.
    pub go_backs: u64,
    /// The bytes sent again, counted from the IP header on.
    pub resent_bytes: u64,
    /// The time from a flow's last new packet to the last packet that it sent again.
    #[serde(rename = "time_lost_s", serialize_with = "in_seconds")]
    pub time_lost: Duration,
}

fn in_seconds<S: Serializer>(time: &Duration, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_f64(time.as_secs_f64())
}

impl Anomalies {
    pub fn add(&mut self, other: &Self) {
        self.bad_icrcs += other.bad_icrcs;
        self.psn_gaps += other.psn_gaps;
        self.resends += other.resends;
        self.naks += other.naks;
        self.cost.add(other.cost);
    }
}

impl Cost {
    fn add(&mut self, other: Self) {
        self.go_backs += other.go_backs;
        self.resent_bytes += other.resent_bytes;
        self.time_lost = self.time_lost.saturating_add(other.time_lost);
    }
}

/// A flow's anomalies, and how far its recovery has come.
#[derive(Default)]
pub(super) struct Losses {
    pub counts: Anomalies,
    recovery: Recovery,
    /// The cost without the latest run of suspects.
    certain: Cost,
}

impl Losses {
    pub fn on_gap(&mut self, skipped: u32, end: Psn) {
        self.counts.psn_gaps += 1;
        self.recovery.on_gap(skipped, end);
    }

    /// Counts a packet of `len` bytes that is not past the flow's highest PSN.
    pub fn on_old_packet(&mut self, old: OldPacket, len: usize) {
        let proven = self.recovery.on_old(old.sequence, old.psn, len as u64, old.pause);
        let cost = Cost {
            go_backs: u64::from(proven.lost_before) + u64::from(proven.lost_after),
            resent_bytes: proven.bytes,
            time_lost: proven.time,
        };
        match old.suspect {
            0 => self.certain.add(cost),
            1 => self.certain = self.counts.cost,
            _ => {}
        }
        self.counts.resends += 1;
        self.counts.cost.add(cost);
    }

    /// Takes back the latest run of `suspects`, which were copies.
    pub fn take_back(&mut self, suspects: u32) {
        self.counts.resends -= u64::from(suspects);
        self.counts.cost = self.certain;
    }
}
