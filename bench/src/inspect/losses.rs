//! Counts the signs of loss in a flow, and what its recovery cost.

use serde::{Serialize, Serializer};
use spillway::wire::Psn;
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
    /// The PSNs that the flow has skipped, and that no late packet has made up for.
    skipped: u32,
    /// The PSN that followed the last gap.
    gap_end: Psn,
    /// The PSN of the last packet, if that was not a new one.
    last_resent: Option<Psn>,
    /// The cost of the packets since the last new one, while they may all just be late.
    unproven: Cost,
}

impl Losses {
    pub fn on_gap(&mut self, skipped: u32, end: Psn) {
        self.gap_end = end;
        self.counts.psn_gaps += 1;
        self.skipped = self.skipped.saturating_add(skipped);
    }

    pub fn on_new_packet(&mut self) {
        (self.last_resent, self.unproven) = Default::default();
    }

    /// Counts a packet of `len` bytes that is not past the flow's highest PSN. It came `pause`
    /// after the packet before it.
    pub fn on_old_packet(&mut self, psn: Psn, len: usize, pause: Duration) {
        self.counts.resends += 1;
        let goes_back = self.last_resent.replace(psn).is_none_or(|last| psn.since(last) <= 0);
        self.unproven.add(Cost {
            go_backs: goes_back.into(),
            resent_bytes: len as u64,
            time_lost: pause,
        });
        // A packet that may fill a gap proves nothing. One that has certainly been seen before does.
        if self.skipped > 0 && psn.since(self.gap_end) < 0 {
            self.skipped -= 1;
        } else {
            self.skipped = 0;
            self.counts.cost.add(std::mem::take(&mut self.unproven));
        }
    }
}
