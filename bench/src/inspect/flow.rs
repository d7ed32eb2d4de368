//! Counts one flow's packets, and its signs of loss.

use super::losses::{Anomalies, Losses};
use spillway::trace::{Finding, Follower, Sighting};
use spillway::wire::icrc;

#[derive(Default)]
pub(super) struct FlowState {
    pub packets: u64,
    /// The packets' bytes, counted from the IP header on.
    pub bytes: u64,
    pub duplicates: u64,
    pub follower: Follower,
    /// Most flows have none, and so take less memory.
    losses: Option<Box<Losses>>,
}

impl FlowState {
    pub fn anomalies(&self) -> Anomalies {
        self.losses.as_ref().map(|it| it.counts).unwrap_or_default()
    }

    /// Counts a packet. Returns false if it is a duplicate.
    pub fn count(&mut self, seen: &Sighting) -> bool {
        let Sighting { roce, packet, .. } = seen;
        self.packets += 1;
        self.bytes += roce.ip.total_len as u64;
        if packet.len() >= roce.ip.total_len && !icrc::verify(roce, packet) {
            self.losses().counts.bad_icrcs += 1;
        }
        match self.follower.follow(seen) {
            Finding::Duplicate { earlier } => {
                self.duplicates += 1 + u64::from(earlier);
                if earlier > 0 {
                    self.losses().take_back(earlier);
                }
                return false;
            }
            Finding::InOrder => {}
            Finding::Gap(skipped) => self.losses().on_gap(skipped, roce.psn),
            Finding::Old(old) => self.losses().on_old_packet(old, roce.ip.total_len),
        }
        if matches!(roce.syndrome(packet), Some(0x20..0x40 | 0x60..0x80)) {
            self.losses().counts.naks += 1;
        }
        true
    }

    fn losses(&mut self) -> &mut Losses {
        self.losses.get_or_insert_default()
    }
}
