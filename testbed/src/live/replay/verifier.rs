//! Checks what comes back against what was sent.

use serde::Serialize;
use spillway::wire::{Encapsulation, Flow, Ip, Mac, Psn};

#[derive(Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Tally {
    pub sent: u64,
    /// Came back once, unwrapped, addressed to the switch, and the same from the IP header on.
    pub verified: u64,
    /// Of those, how many overtook a packet of their flow with an earlier PSN.
    pub out_of_order: u64,
    /// RoCEv2 frames that match nothing that was under way: altered packets, and copies.
    pub unexpected: u64,
    pub missing: u64,
}

impl Tally {
    /// Whether all of `count` packets came back as they should, and nothing else did.
    pub fn is_clean(&self, count: u64) -> bool {
        self.verified == count && self.out_of_order + self.unexpected == 0
    }
}

pub(super) struct Ledger {
    /// The source and destination that a returned frame must have.
    macs: (Mac, Mac),
    /// A packet that is sent twice with different TTLs comes back twice with the higher one.
    ignores_ttl: bool,
    under_way: Vec<Sent>,
    tally: Tally,
}

#[derive(PartialEq)]
struct Sent {
    flow: Flow,
    psn: Psn,
    packet: Vec<u8>,
}

impl Ledger {
    pub fn new(macs: (Mac, Mac), ignores_ttl: bool) -> Self {
        Self { macs, ignores_ttl, under_way: Vec::new(), tally: Tally::default() }
    }

    pub fn outstanding(&self) -> usize {
        self.under_way.len()
    }

    pub fn on_sent(&mut self, frame: &[u8]) {
        self.tally.sent += 1;
        self.under_way.extend(self.read(frame).map(|(_, sent)| sent));
    }

    pub fn on_returned(&mut self, frame: &[u8]) {
        // The kernels at both ends talk too, in ARP and ICMP.
        let Some((encap, returned)) = self.read(frame) else { return };
        let is_well_formed =
            encap.tunnel.is_none() && (encap.outer.source, encap.outer.destination) == self.macs;
        match self.under_way.iter().position(|sent| is_well_formed && *sent == returned) {
            Some(position) => {
                let is_due_first =
                    |sent: &Sent| sent.flow == returned.flow && sent.psn.since(returned.psn) < 0;
                self.tally.out_of_order +=
                    u64::from(self.under_way[..position].iter().any(is_due_first));
                self.tally.verified += 1;
                self.under_way.remove(position);
            }
            None => self.tally.unexpected += 1,
        }
    }

    pub fn close(self) -> Tally {
        Tally { missing: self.under_way.len() as u64, ..self.tally }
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
        let mut ledger = Ledger::new((node, switch), false);
        (0..4).for_each(|psn| ledger.on_sent(&frame(psn, node)));
        let mut altered = frame(2, switch);
        altered[56] ^= 1;
        for returned in
            [frame(1, switch), frame(0, switch), frame(0, switch), altered, frame(3, node)]
        {
            ledger.on_returned(&returned);
        }
        assert_eq!(
            ledger.close(),
            Tally { sent: 4, verified: 2, out_of_order: 1, unexpected: 3, missing: 2 }
        );
    }
}
