//! Checks the packets that come back from the node against those that were sent.

use serde::Serialize;
use spillway::trace::Decoded;
use spillway::wire::{Encapsulation, Flow, Ip, Mac, Psn, Tenant};

#[derive(Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Tally {
    /// The packets sent.
    pub sent: u64,
    /// Packets that came back once, out of their tunnel, addressed to the switch, and unchanged
    /// from the IP header on.
    pub verified: u64,
    /// The verified packets that overtook a packet of their flow with an earlier PSN.
    pub out_of_order: u64,
    /// RoCEv2 frames that match no packet in flight: altered packets and duplicates.
    pub unexpected: u64,
    /// The packets that did not come back.
    pub missing: u64,
}

impl Tally {
    /// Whether all of `count` packets came back as they should, and nothing else did.
    pub fn is_clean(&self, count: u64) -> bool {
        self.verified == count && self.out_of_order + self.unexpected == 0
    }
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.sent += other.sent;
        self.verified += other.verified;
        self.out_of_order += other.out_of_order;
        self.unexpected += other.unexpected;
        self.missing += other.missing;
    }
}

pub(super) struct Verifier {
    /// The source and destination MAC addresses that a returned frame must have.
    macs: (Mac, Mac),
    /// Whether TTLs are left out of the comparison. A packet that is sent twice with different TTLs
    /// comes back twice with the higher TTL.
    ignores_ttl: bool,
    /// A packet comes back without its overlay, so its tenant is remembered here.
    in_flight: Vec<(Tenant, Sent)>,
    tally: Tally,
}

#[derive(PartialEq)]
struct Sent {
    flow: Flow,
    psn: Psn,
    packet: Vec<u8>,
}

impl Verifier {
    pub fn new(macs: (Mac, Mac), ignores_ttl: bool) -> Self {
        Self { macs, ignores_ttl, in_flight: Vec::new(), tally: Tally::default() }
    }

    pub fn outstanding(&self) -> usize {
        self.in_flight.len()
    }

    pub fn on_sent(&mut self, frame: &[u8]) {
        self.tally.sent += 1;
        let tenant = Decoded::new(frame, 0).tenant;
        self.in_flight.extend(self.read(frame).map(|(_, sent)| (tenant, sent)));
    }

    pub fn on_returned(&mut self, frame: &[u8]) {
        // Frames that are not RoCEv2 are ignored: the kernels at both ends send ARP and ICMP.
        let Some((encap, returned)) = self.read(frame) else { return };
        let is_well_formed =
            encap.tunnel.is_none() && (encap.outer.source, encap.outer.destination) == self.macs;
        match self.in_flight.iter().position(|(_, sent)| is_well_formed && *sent == returned) {
            Some(position) => {
                let is_due_first = |(tenant, sent): &(Tenant, Sent)| {
                    *tenant == self.in_flight[position].0
                        && sent.flow == returned.flow
                        && sent.psn.since(returned.psn) < 0
                };
                self.tally.out_of_order +=
                    u64::from(self.in_flight[..position].iter().any(is_due_first));
                self.tally.verified += 1;
                self.in_flight.remove(position);
            }
            None => self.tally.unexpected += 1,
        }
    }

    pub fn close(self) -> Tally {
        Tally { missing: self.in_flight.len() as u64, ..self.tally }
    }

    fn read(&self, frame: &[u8]) -> Option<(Encapsulation, Sent)> {
        let (encap, roce) = Encapsulation::with_roce(frame).ok()?;
        let mut packet = frame[encap.start..][..roce.ip.total_len].to_vec();
        if self.ignores_ttl {
            Ip { ttl: 0, ..roce.ip }.update(&mut packet);
        }
        Some((encap, Sent { flow: roce.flow(), psn: roce.psn, packet }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use spillway::wire::{Ethernet, RoceBuilder, ether_type};

    #[test]
    fn each_way_of_coming_back_wrong_is_counted() {
        let (node, switch) = (Mac([2; 6]), Mac([4; 6]));
        let frame = |psn, to| {
            let builder =
                RoceBuilder::new([198, 18, 1, 1].into(), [198, 18, 2, 1].into(), 1, Psn::new(psn));
            Ethernet::new(to, node, ether_type::IPV4).frame(&builder.packet(b"payload!"))
        };
        let mut verifier = Verifier::new((node, switch), false);
        (0..4).for_each(|psn| verifier.on_sent(&frame(psn, node)));
        let mut altered = frame(2, switch);
        altered[56] ^= 1;
        for returned in
            [frame(1, switch), frame(0, switch), frame(0, switch), altered, frame(3, node)]
        {
            verifier.on_returned(&returned);
        }
        assert_eq!(
            verifier.close(),
            Tally { sent: 4, verified: 2, out_of_order: 1, unexpected: 3, missing: 2 }
        );
    }
}
