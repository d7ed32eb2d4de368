//! Generates numbered packets for a node in a guest, and checks the packets that come back.

use super::{NODE_MAC, SWITCH_MAC};
use crate::model::host::reply_to_marker;
use spillway::wire::{Encapsulation, Ethernet, Psn, RoceBuilder, ether_type};

#[derive(Default)]
pub(super) struct Traffic {
    flows: usize,
    payload: usize,
    vlan: Option<u16>,
    /// Whether another program makes the packets, so that only their order can be checked.
    is_external: bool,
    pub sent: usize,
    pub returned: usize,
    /// The packets that came back changed, twice, or after a later packet of their flow.
    pub wrong: usize,
    /// For each flow, the lowest PSN that may still come.
    next: Vec<u32>,
    /// The receivers' replies to markers, which have yet to be sent.
    pub replies: Vec<Vec<u8>>,
}

impl Traffic {
    /// Traffic whose flows take turns. Each flow has its own pair of hosts, so that a NIC spreads
    /// the flows over its queues.
    pub fn new(flows: usize, payload: usize, vlan: Option<u16>) -> Self {
        Self { flows, payload, vlan, next: vec![0; flows], ..Self::default() }
    }

    /// One flow of `sent` packets, which another program sends.
    pub fn external(sent: usize) -> Self {
        Self { is_external: true, sent, ..Self::new(1, 0, None) }
    }

    /// The next frame, as a switch would route it to the node.
    pub fn next_frame(&mut self) -> Vec<u8> {
        let (flow, psn) = (self.sent % self.flows, self.sent / self.flows);
        self.sent += 1;
        self.frame(Ethernet::new(NODE_MAC, SWITCH_MAC, ether_type::IPV4), flow, psn as u32)
    }

    pub fn on_frame(&mut self, frame: &[u8]) {
        let Ok((_, roce)) = Encapsulation::with_roce(frame) else {
            // Markers get a reply. Other frames are from the kernels, and are ignored.
            return self.replies.extend(reply_to_marker(frame));
        };
        let (flow, psn) = (roce.qp as usize % self.flows, roce.psn.get());
        let is_intact = self.is_external
            || frame
                == self.frame(Ethernet::new(SWITCH_MAC, NODE_MAC, ether_type::IPV4), flow, psn);
        if is_intact && psn >= self.next[flow] {
            (self.next[flow], self.returned) = (psn + 1, self.returned + 1);
        } else {
            self.wrong += 1;
        }
    }

    fn frame(&self, header: Ethernet, flow: usize, psn: u32) -> Vec<u8> {
        let [from, to] = [1, 2].map(|network| [198, 18, network, 1 + flow as u8].into());
        let builder = RoceBuilder::new(from, to, (self.flows + flow) as u32, Psn::new(psn));
        let header = self.vlan.map_or(header, |id| header.on_vlan(id));
        header.frame(&builder.packet(&psn.to_be_bytes().repeat(self.payload / 4)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_is_allowed_but_duplicated_changed_and_reordered_packets_are_wrong() {
        let mut traffic = Traffic::new(2, 64, Some(7));
        let mut frames = Vec::from_iter((0..8).map(|_| traffic.next_frame()));
        traffic.on_frame(&frames[0]);
        frames.iter_mut().for_each(|frame| frame[..12].rotate_left(6));
        frames[6][70] ^= 1;
        [0, 4, 4, 2, 1, 6, 7].iter().for_each(|&i| traffic.on_frame(&frames[i]));
        assert_eq!((traffic.sent, traffic.returned, traffic.wrong), (8, 4, 4));
    }
}
