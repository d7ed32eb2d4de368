//! Generates the load's packets, and tracks which of them are delivered. Each packet carries a
//! serial number that identifies it.

use spillway::units::Time;
use spillway::wire::{Address, Psn, Roce, RoceBuilder, icrc};
use std::collections::BTreeMap;

pub(super) const DESTINATIONS: &str = "198.19.0.0/16";
pub(super) const SENDER: [u8; 4] = [198, 18, 1, 2];

#[derive(Default)]
pub(super) struct DeliveryTracker {
    pub sent: u64,
    pub delivered: u64,
    /// Packets that came twice or changed, or that were never sent.
    pub wrong: u64,
    /// Packets that came after a later packet of their flow. This count is valid only for a load
    /// with eight destinations.
    pub reordered: u64,
    /// For each flow: the serial number that came last, and how often a serial number was lower
    /// than the one before it.
    flows: BTreeMap<u64, (u64, u64)>,
    /// When each packet was sent, if [`DeliveryTracker::keep_times`] has been called.
    sent_at: Option<Vec<Time>>,
    /// One bit for each serial number, which is set when that packet is delivered.
    seen: Vec<u64>,
}

pub(super) fn destination(number: u16) -> Address {
    let [high, low] = number.to_be_bytes();
    [198, 19, high, low].into()
}

impl DeliveryTracker {
    /// Builds the next packet. Successive packets go to each of the `destinations` in turn, and
    /// each such round uses the next of eight queue pairs.
    pub fn next(&mut self, destinations: u64, payload: usize) -> Vec<u8> {
        let (serial, turn) = (self.sent, self.sent / destinations);
        self.sent += 1;
        self.sent_at.iter_mut().for_each(|times| times.push(Time::now()));
        let to = destination((serial % destinations) as u16);
        let mut body = vec![serial as u8; payload];
        body[..8].copy_from_slice(&serial.to_be_bytes());
        RoceBuilder::new(SENDER.into(), to, 0x11 + (turn % 8) as u32, Psn::new((turn / 8) as u32))
            .packet(&body)
    }

    pub fn on_delivered(&mut self, roce: &Roce, packet: &[u8]) {
        let serial = roce.body(packet).first_chunk().map(|bytes| u64::from_be_bytes(*bytes));
        let serial =
            serial.filter(|it| *it < self.sent && icrc::verify(roce, &packet[..roce.ip.total_len]));
        self.seen.resize(self.sent.div_ceil(64) as usize, 0);
        if let Some(serial) = serial {
            let (latest, reorders) = self.flows.entry(serial % 64).or_default();
            let reorder = u64::from(std::mem::replace(latest, serial) > serial);
            *reorders += reorder;
            self.reordered += reorder;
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

    /// Starts recording when each packet is sent. Call this before the first packet.
    pub fn keep_times(&mut self) {
        self.sent_at = Some(Vec::new());
    }

    /// How many of the most recently sent packets have been delivered without a gap.
    pub fn delivered_in_a_row(&self) -> u64 {
        let has_come = |serial: &u64| {
            self.seen.get(*serial as usize / 64).is_some_and(|word| word >> (serial % 64) & 1 == 1)
        };
        (0..self.sent).rev().take_while(has_come).count() as u64
    }

    pub fn last_missing_sent_at(&self) -> Option<Time> {
        let serial = (self.sent - self.delivered_in_a_row()).checked_sub(1)?;
        self.sent_at.as_ref().map(|times| times[serial as usize])
    }

    /// The largest number of times that one flow has been reordered since the last call.
    pub fn take_most_reorders(&mut self) -> u64 {
        self.flows.values_mut().map(|(_, count)| std::mem::take(count)).max().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use spillway::wire::ether_type;

    #[test]
    fn a_copy_and_a_changed_packet_are_wrong_and_a_lost_one_is_missing() {
        let mut tracker = DeliveryTracker::default();
        let [whole, mut changed, _lost] = [(); 3].map(|()| tracker.next(8, 64));
        changed[60] ^= 1;
        for packet in [&whole, &whole, &changed] {
            tracker.on_delivered(
                &Roce::parse(ether_type::IPV4, packet, packet.len()).unwrap(),
                packet,
            );
        }
        assert_eq!((tracker.delivered, tracker.wrong, tracker.missing()), (1, 2, 2));
    }

    #[test]
    fn an_outage_ends_at_the_last_missing_packet_and_a_late_batch_counts_as_one_reorder() {
        let mut tracker = DeliveryTracker::default();
        tracker.keep_times();
        let packets = Vec::from_iter((0..256).map(|_| tracker.next(8, 64)));
        for packet in (200..256).chain(0..190).map(|serial| &packets[serial]) {
            let roce = Roce::parse(ether_type::IPV4, packet, packet.len()).unwrap();
            tracker.on_delivered(&roce, packet);
        }
        assert_eq!(tracker.delivered_in_a_row(), 56);
        assert_eq!(tracker.last_missing_sent_at(), Some(tracker.sent_at.as_ref().unwrap()[199]));
        assert_eq!([(); 2].map(|()| tracker.take_most_reorders()), [1, 0]);
    }
}
