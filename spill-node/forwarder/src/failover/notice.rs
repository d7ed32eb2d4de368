//! Builds and parses the heartbeat between two forwarders, which also lists the networks that its
//! sender cannot reach.
//!
//! It is broadcast, and its fields are big-endian. After the Ethernet header come `SPHB` (4 bytes),
//! the version, which is 1 (1 byte), the number of networks in this part (1), the part's number
//! from 0 (2), the number of parts (2), and when the latest failure was noticed, in nanoseconds on
//! the monotonic clock of the switch that noticed it (8). Each network then has an IPv6 or
//! IPv4-mapped address (16), and the prefix length in the address's own family (1).

use spillway::units::Time;
use spillway::wire::{Address, Ethernet, Mac, Prefix};

/// The first of IEEE 802's two EtherTypes for local experiments.
pub(crate) const ETHER_TYPE: u16 = 0x88b5;
const START: [u8; 5] = *b"SPHB\x01";
const PREFIX_LEN: usize = 17;
/// The most prefixes in one frame: as many as fit in an MTU of 1,280 bytes.
const PREFIXES_PER_PART: usize = 72;

/// One frame of a heartbeat. Each heartbeat has the whole list, so a lost one does no harm.
pub(super) struct Notice {
    pub part: usize,
    pub parts: usize,
    /// When the failure behind the list's last change was detected, by the clock of the switch that
    /// detected it.
    pub detected: Time,
    pub unreachable: Vec<Prefix>,
}

impl Notice {
    /// Reads what follows the Ethernet header.
    pub fn parse(payload: &[u8]) -> Option<Self> {
        let (&[count, a, b, c, d], rest) = payload.strip_prefix(&START)?.split_first_chunk()?;
        let (&detected, rest) = rest.split_first_chunk()?;
        let prefix = |&[address @ .., len]: &[u8; PREFIX_LEN]| Prefix::new(Address(address), len);
        let notice = Self {
            part: u16::from_be_bytes([a, b]).into(),
            parts: u16::from_be_bytes([c, d]).into(),
            detected: Time::from_nanos(u64::from_be_bytes(detected)),
            unreachable: rest.as_chunks().0.get(..count.into())?.iter().map(prefix).collect(),
        };
        (notice.part < notice.parts).then_some(notice)
    }
}

/// The frames of one heartbeat.
pub(super) fn frames(from: Mac, detected: Time, unreachable: &[Prefix]) -> Vec<Vec<u8>> {
    let parts = unreachable.len().div_ceil(PREFIXES_PER_PART).max(1);
    let frame = |part: usize| {
        let prefixes = unreachable.chunks(PREFIXES_PER_PART).nth(part).unwrap_or_default();
        let mut frame = Ethernet::new(Mac::BROADCAST, from, ETHER_TYPE).frame(&START);
        frame.push(prefixes.len() as u8);
        frame.extend([part, parts].map(|it| (it as u16).to_be_bytes()).as_flattened());
        frame.extend(detected.as_nanos().to_be_bytes());
        for prefix in prefixes {
            frame.extend(prefix.address.0);
            frame.push(prefix.network_bits());
        }
        frame
    };
    (0..parts).map(frame).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_written_and_read_as_released() {
        let released = b"SPHB\x01\x01\0\0\0\x01\0\0\0\0\0\0\0\x07\
                         \0\0\0\0\0\0\0\0\0\0\xff\xff\xc6\x12\x02\0\x18";
        let list = [Prefix::new([198, 18, 2, 0].into(), 24)];
        assert_eq!(frames(Mac::default(), Time::from_nanos(7), &list)[0][14..], *released);
        assert_eq!(Notice::parse(released).unwrap().unreachable, list);
    }

    #[test]
    fn a_long_list_goes_in_parts_and_a_cut_part_is_refused() {
        let list = Vec::from_iter((0..100).map(|i| Prefix::new([198, 18, i, 0].into(), 24)));
        let frames = frames(Mac::default(), Time::from_nanos(7), &list);
        let parts = Vec::from_iter(frames.iter().map(|it| Notice::parse(&it[14..]).unwrap()));
        assert_eq!(Vec::from_iter(parts.iter().map(|it| (it.part, it.parts))), [(0, 2), (1, 2)]);
        assert_eq!(Vec::from_iter(parts.into_iter().flat_map(|it| it.unreachable)), list);
        assert!((14..frames[1].len()).all(|len| Notice::parse(&frames[1][14..len]).is_none()));
    }
}
