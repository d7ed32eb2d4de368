//! Changes the RoCEv2 packet in a frame, and corrects the lengths and checksums around it.

use super::{Decoded, Extent};
use crate::wire::erspan::Erspan;
use crate::wire::gre::Gre;
use crate::wire::{Psn, Roce, Udp, protocol, reseal_packet};

impl Decoded {
    /// Adds zeros in place of the `missing` bytes that were not captured, and of any that a switch
    /// cut from a RoCEv2 packet. That packet then gets a new ICRC.
    pub fn pad(frame: &mut Vec<u8>, missing: usize) {
        frame.resize(frame.len() + missing, 0);
        let mut decoded = Self::new(frame, 0);
        match (decoded.roce, decoded.extent) {
            (Ok(roce), Extent::CutBySwitch) => decoded.lengthen(roce, frame),
            (Ok(_), Extent::Whole) if missing > 0 => {}
            _ => return,
        }
        decoded.reseal(frame);
    }

    /// Stores `psn` in the RoCEv2 packet of `frame`, if it has one, and corrects the checksums.
    /// `frame` is what was decoded, and the capture must have all of it.
    pub fn set_psn(&mut self, psn: Psn, frame: &mut [u8]) {
        if let Ok(roce) = &mut self.roce {
            roce.set_psn(psn, &mut frame[self.packet.clone()]);
            self.reseal(frame);
        }
    }

    fn lengthen(&mut self, mut roce: Roce, frame: &mut Vec<u8>) {
        let end = self.packet.start + roce.ip.total_len;
        frame.truncate(self.packet.end);
        frame.resize(end, 0);
        (self.packet.end, self.extent) = (end, Extent::Whole);
        roce.ip.set_total_len(roce.ip.total_len, &mut frame[self.packet.clone()]);
        for carrier in self.layers.iter_mut().filter_map(|layer| layer.carrier.as_mut()) {
            carrier.ip.set_total_len(end - carrier.start, &mut frame[carrier.start..]);
            if carrier.ip.protocol == protocol::UDP {
                let datagram = carrier.payload(end);
                Udp::set_len(&mut frame[datagram.clone()], datagram.len());
            }
            carrier.erspan.into_iter().for_each(|at| Erspan::mark_whole(&mut frame[at..]));
        }
    }

    /// Recomputes the ICRC and every GRE checksum, and clears every UDP checksum.
    fn reseal(&self, frame: &mut [u8]) {
        if let (Ok(roce), Extent::Whole) = (&self.roce, self.extent) {
            reseal_packet(roce, &mut frame[self.packet.clone()]);
        }
        let len = frame.len();
        for carrier in self.carriers().rev() {
            let payload = &mut frame[carrier.payload(len)];
            match (carrier.ip.protocol, Gre::parse(payload)) {
                (protocol::UDP, _) => payload[Udp::CHECKSUM].fill(0),
                (protocol::GRE, Some(gre)) => gre.update_checksum(payload),
                _ => {}
            }
        }
    }
}
