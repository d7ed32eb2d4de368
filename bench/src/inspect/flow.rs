//! Follows one flow's PSNs, and counts its gaps, resends, NAKs and bad ICRCs.

use serde::Serialize;
use spillway::wire::{Flow, Opcode, Psn, Roce, icrc};

/// The smallest RDMA MTU. A READ uses one PSN for each packet of its response, so its length
/// divided by this is the most PSNs that it can use.
const MIN_PAYLOAD: u32 = 256;

#[derive(Default, Serialize)]
pub(super) struct Anomalies {
    /// Bad ICRCs among the packets that were captured whole.
    pub bad_icrcs: u64,
    /// Places where a flow skips PSNs.
    pub psn_gaps: u64,
    /// Packets whose PSN is not past the highest that their flow had reached.
    pub resends: u64,
    /// NAKs of every kind, receiver-not-ready included.
    pub naks: u64,
}

impl Anomalies {
    pub fn add(&mut self, other: &Self) {
        self.bad_icrcs += other.bad_icrcs;
        self.psn_gaps += other.psn_gaps;
        self.resends += other.resends;
        self.naks += other.naks;
    }
}

#[derive(Serialize)]
pub(super) struct FlowSummary {
    pub source: String,
    pub destination: String,
    pub qp: u32,
    /// `request` or `response`.
    pub kind: &'static str,
    pub packets: u64,
    /// The packets' bytes, counted from the IP header on.
    pub bytes: u64,
    #[serde(flatten)]
    pub anomalies: Anomalies,
    /// The highest PSN so far, and the most PSNs that its packet can use.
    #[serde(skip)]
    highest: Option<(Psn, u32)>,
}

impl FlowSummary {
    pub fn new(flow: &Flow) -> Self {
        Self {
            source: flow.source.to_string(),
            destination: flow.destination.to_string(),
            qp: flow.qp,
            kind: if flow.is_response { "response" } else { "request" },
            packets: 0,
            bytes: 0,
            anomalies: Anomalies::default(),
            highest: None,
        }
    }

    /// `packet` is as much as was captured, from the IP header on.
    pub fn count(&mut self, roce: &Roce, packet: &[u8]) {
        self.packets += 1;
        self.bytes += roce.ip.total_len as u64;
        let is_whole = packet.len() >= roce.ip.total_len;
        self.anomalies.bad_icrcs += u64::from(is_whole && !icrc::verify(roce, packet));
        self.anomalies.naks +=
            u64::from(matches!(roce.syndrome(packet), Some(0x20..0x40 | 0x60..0x80)));
        // ACKs repeat PSNs, a CNP has none, and a datagram's are shared with other destinations.
        if !(roce.opcode.is_acknowledge()
            || roce.opcode == Opcode::CNP
            || roce.opcode.is_datagram())
        {
            self.follow(roce, packet);
        }
    }

    fn follow(&mut self, roce: &Roce, packet: &[u8]) {
        if let Some((highest, span)) = self.highest {
            // Responses skip the PSNs of requests that get no response, so that is not a gap.
            let follows_on = !roce.opcode.is_response() || roce.opcode.continues_read_response();
            match roce.psn.since(highest) {
                ..=0 => return self.anomalies.resends += 1,
                ahead => self.anomalies.psn_gaps += u64::from(follows_on && ahead as u32 > span),
            }
        }
        let span = match roce.opcode.is_read_request() {
            true => roce.read_len(packet).map_or(u32::MAX, |len| len.div_ceil(MIN_PAYLOAD).max(1)),
            false => 1,
        };
        self.highest = Some((roce.psn, span));
    }
}
