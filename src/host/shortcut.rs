//! Recognises most routed frames without parsing them, as a quicker way to [`Host::verdict`].

use super::{Host, MacOwner};
use crate::wire::{Mac, ether_type};

/// Where the destination address of an untagged frame begins, and where its last two bytes do.
const IPV4: (usize, usize) = (30, 32);
const IPV6: (usize, usize) = (38, 52);

/// A frame is routed if it is untagged, is sent to a MAC that the switch steers to, and has an IP
/// destination that is not the server's.
pub(crate) struct Shortcut {
    steered: Option<Mac>,
    /// A bit for each value that the last two bytes of one of the server's addresses have.
    own_endings: [u64; 1 << 10],
}

impl Shortcut {
    /// A shortcut for the frames that are sent to `mac`.
    pub fn new(host: &Host, mac: Mac) -> Self {
        let is_steered = host.macs.get(&mac) == Some(&MacOwner::Steered);
        let steered = (is_steered && host.container_networks.is_empty()).then_some(mac);
        let mut own_endings = [0; _];
        for address in host.addresses.keys() {
            let ending = usize::from(u16::from_be_bytes([address.0[14], address.0[15]]));
            own_endings[ending / 64] |= 1 << (ending % 64);
        }
        Self { steered, own_endings }
    }

    /// Whether the frame is certainly the node's. If its IP header is malformed, the node counts it so.
    #[inline]
    pub fn is_routed(&self, frame: &[u8]) -> bool {
        let Some(head) = frame.first_chunk::<54>() else { return false };
        let (is_group, at) = match u16::from_be_bytes([head[12], head[13]]) {
            ether_type::IPV4 => (head[IPV4.0] >= 224, IPV4.1),
            ether_type::IPV6 => (head[IPV6.0] == 0xff, IPV6.1),
            _ => return false,
        };
        let ending = usize::from(u16::from_be_bytes([head[at], head[at + 1]]));
        self.steered.is_some_and(|mac| head[..6] == mac.0)
            && !is_group
            && self.own_endings[ending / 64] >> (ending % 64) & 1 == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Verdict;
    use crate::wire::{Address, Ethernet, Psn, RoceBuilder};

    #[test]
    fn it_takes_routed_frames_and_nothing_that_the_full_rule_would_not() {
        let [own, other] = [Mac([2; 6]), Mac([4; 6])];
        let addresses = ["198.18.3.1", "2001:db8:3::1"].map(|it| it.parse().unwrap());
        let host = Host::new(addresses.into_iter(), std::iter::empty()).steered_to([own]);
        for (mac, to, is_routed) in [
            (own, "198.18.2.1", true),
            (own, "2001:db8:2::7", true),
            (other, "198.18.2.1", false),
            (own, "198.18.3.1", false),
            (own, "2001:db8:3::1", false),
            (own, "224.0.0.5", false),
            (own, "ff02::5", false),
        ] {
            let to: Address = to.parse().unwrap();
            let packet = RoceBuilder::new(to, to, 1, Psn::new(0)).packet(&[0; 64]);
            let frame = Ethernet::new(mac, other, to.ether_type()).frame(&packet);
            assert_eq!(Shortcut::new(&host, own).is_routed(&frame), is_routed, "{to}");
            assert!(!is_routed || host.verdict(&frame) == Verdict::Node);
            assert!(!Shortcut::new(&host, other).is_routed(&frame));
        }
    }
}
