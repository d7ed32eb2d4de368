//! The load's packets. Each has a serial number, by which the receiving side knows it.

use spillway::wire::{Address, Draft, Psn, Roce, icrc};
use std::collections::BTreeMap;

pub(super) const DESTINATIONS: &str = "198.19.0.0/16";
pub(super) const SENDER: [u8; 4] = [198, 18, 1, 2];

#[derive(Default)]
pub(super) struct Ledger {
    pub sent: u64,
    pub delivered: u64,
    /// Packets that came twice or changed, or that were never sent.
    pub wrong: u64,
    /// Packets that came after a later one of their flow. It holds only for a load to eight destinations.
    pub reordered: u64,
    latest: BTreeMap<u64, u64>,
    /// A bit for each serial number.
    seen: Vec<u64>,
}

pub(super) fn destination(number: u16) -> Address {
    let [high, low] = number.to_be_bytes();
    [198, 19, high, low].into()
}

impl Ledger {
    /// The next packet. They go round `destinations`, and then round eight queue pairs of each.
    pub fn next(&mut self, destinations: u64, payload: usize) -> Vec<u8> {
        let (serial, turn) = (self.sent, self.sent / destinations);
        self.sent += 1;
        let to = destination((serial % destinations) as u16);
        let mut body = vec![serial as u8; payload];
        body[..8].copy_from_slice(&serial.to_be_bytes());
        Draft::new(SENDER.into(), to, 0x11 + (turn % 8) as u32, Psn::new((turn / 8) as u32))
            .packet(&body)
    }

    pub fn on_delivered(&mut self, roce: &Roce, packet: &[u8]) {
        let serial = roce.body(packet).first_chunk().map(|bytes| u64::from_be_bytes(*bytes));
        let serial =
            serial.filter(|it| *it < self.sent && icrc::verify(roce, &packet[..roce.ip.total_len]));
        self.seen.resize(self.sent.div_ceil(64) as usize, 0);
        if let Some(serial) = serial {
            self.reordered += u64::from(self.latest.insert(serial % 64, serial) > Some(serial));
        }
        match serial.map(|it| (&mut self.seen[it as usize / 64], 1 << (it % 64))) {
            Some((word, bit)) if *word & bit == 0 => {
                (*word, self.delivered) = (*word | bit, self.delivered + 1)
            }
            _ => self.wrong += 1,
        }
    }

    pub fn missing(&self) -> u64 {
        self.sent - self.delivered
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use spillway::wire::ether_type;

    #[test]
    fn a_copy_and_a_changed_packet_are_wrong_and_a_lost_one_is_missing() {
        let mut ledger = Ledger::default();
        let [whole, mut changed, _lost] = [(); 3].map(|()| ledger.next(8, 64));
        changed[60] ^= 1;
        for packet in [&whole, &whole, &changed] {
            ledger.on_delivered(
                &Roce::parse(ether_type::IPV4, packet, packet.len()).unwrap(),
                packet,
            );
        }
        assert_eq!((ledger.delivered, ledger.wrong, ledger.missing()), (1, 2, 2));
    }
}
