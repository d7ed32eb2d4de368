//! Builds the frames that the benchmarks send.

use spill_lab::Pair;
use spillway::wire::{
    Encapsulation, Ethernet, Mac, Psn, RoceBuilder, Tunnel, TunnelKind, ether_type, reseal,
};

/// The MACs of the two ends of a [`Pair`].
pub(super) const SWITCH: Mac = Mac([2, 0, 0, 0, 3, 254]);
pub(super) const NODE: Mac = Mac([2, 0, 0, 0, 3, 1]);
/// A MAC that no interface has. `testpmd` sends to it, and a node does not rewrite a frame that is
/// addressed to it.
pub(super) const ELSEWHERE: Mac = Mac([2, 0, 0, 0, 0, 0]);
/// Destination addresses count up from the first address of this network.
pub(super) const DESTINATIONS: &str = "198.19.0.0/16";

/// The bytes of the Ethernet, IPv4, UDP and BTH headers, and of the ICRC.
const OVERHEAD: usize = 58;
/// The offsets of three fields, in bytes from the start of the IP header.
const DESTINATION_LOW: usize = 18;
const QP: usize = 33;
const PSN: usize = 37;

/// A RoCEv2 frame whose flow and PSN can be changed quickly.
#[derive(Clone)]
pub(super) struct Template {
    frame: Vec<u8>,
    start: usize,
}

impl Template {
    pub fn plain(len: usize, to: Mac) -> Self {
        let frame = Ethernet::new(to, SWITCH, ether_type::IPV4).frame(&packet(len));
        Self { frame, start: Ethernet::MIN_LEN }
    }

    /// A frame in a GRE tunnel. Without the tunnel, it would be `len` bytes long.
    pub fn tunnelled(len: usize, is_tagged: bool) -> Self {
        let ((source, destination), packet) = (Pair::endpoints(false), packet(len));
        let header = Ethernet::new(NODE, SWITCH, ether_type::IPV4);
        let frame = Tunnel { kind: TunnelKind::Gre, id: 1, source, destination }.wrap(
            if is_tagged { header.on_vlan(7) } else { header },
            &header,
            &packet,
            0,
        );
        Self { start: frame.len() - packet.len(), frame }
    }

    pub fn len(&self) -> usize {
        self.frame.len()
    }

    /// Sets the frame's flow and PSN. This leaves the ICRC stale, but no measured device checks it.
    #[inline]
    pub fn set(&mut self, destination: u32, qp: u32, psn: u32) -> &[u8] {
        let packet = &mut self.frame[self.start..];
        let [old, new] = [
            u16::from_be_bytes([packet[DESTINATION_LOW], packet[DESTINATION_LOW + 1]]),
            destination as u16,
        ];
        // Update the IP header's checksum as in RFC 1624, because a forwarding kernel does check
        // it.
        let sum = u32::from(!u16::from_be_bytes([packet[10], packet[11]]))
            + u32::from(!old)
            + u32::from(new);
        let sum = (sum & 0xffff) + (sum >> 16);
        packet[10..12].copy_from_slice(&(!((sum & 0xffff) + (sum >> 16)) as u16).to_be_bytes());
        packet[DESTINATION_LOW..][..2].copy_from_slice(&new.to_be_bytes());
        packet[QP..][..3].copy_from_slice(&(0x11 + qp).to_be_bytes()[1..]);
        packet[PSN..][..3].copy_from_slice(&psn.to_be_bytes()[1..]);
        &self.frame
    }

    /// Packet `number` of a series that goes to sixteen destinations in turn.
    #[inline]
    pub fn nth(&mut self, number: u64) -> &[u8] {
        self.set(number as u32 % 16, 0, (number / 16) as u32)
    }

    /// Like `nth`, but with a correct ICRC.
    pub fn sealed(&mut self, number: u64) -> &[u8] {
        let (encap, roce) = Encapsulation::with_roce(self.nth(number)).expect("it is RoCEv2");
        reseal(&encap, &roce, &mut self.frame);
        &self.frame
    }
}

fn packet(frame_len: usize) -> Vec<u8> {
    RoceBuilder::new([198, 18, 1, 2].into(), [198, 19, 0, 0].into(), 0x11, Psn::new(0))
        .packet(&vec![0xa5; frame_len - OVERHEAD])
}
