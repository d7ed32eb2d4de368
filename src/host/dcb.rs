//! A NIC's settings for data center bridging (DCB): its priorities, traffic classes and PFC.

use super::generic::{encode, find, text};
use super::netlink;
use netlink_packet_core::{NLM_F_ACK, NLM_F_REQUEST};
use rustix::net::SocketFlags;

const GET_DCB: u16 = 78;
const GET_IEEE: u8 = 21;
/// The attributes of a message.
const NAME: u16 = 1;
const IEEE: u16 = 13;
/// The attributes inside `IEEE`.
const ETS: u16 = 1;
const PFC: u16 = 2;
const APPLICATIONS: u16 = 3;
const APPLICATION: u16 = 1;
/// Where `struct ieee_ets` has the traffic class of each priority.
const CLASSES_AT: usize = 27;
const BY_DSCP: u8 = 5;

/// What a NIC does with each of the eight priorities.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Dcb {
    /// One bit for each priority on which the NIC obeys PFC.
    pub pfc: u8,
    /// The traffic class of each priority. A pause stops a whole class.
    pub classes: [u8; 8],
    /// Pairs of a DSCP and the priority that it maps to. If there are none, the NIC takes
    /// priorities from VLAN tags alone.
    pub by_dscp: Vec<(u8, u8)>,
}

impl Dcb {
    /// `None` means that the driver or the kernel has no DCB.
    pub(super) fn of(interface: &str) -> Option<Self> {
        let body = [&[0, GET_IEEE, 0, 0][..], &encode(&[(NAME, &text(interface))])].concat();
        let request = netlink::request(GET_DCB, NLM_F_REQUEST | NLM_F_ACK, &body);
        let answers = netlink::exchange(&netlink::socket(SocketFlags::empty()).ok()?, request);
        Self::parse(answers.ok()?.first()?.get(4..)?)
    }

    fn parse(answer: &[u8]) -> Option<Self> {
        let ieee = find(answer, IEEE).next()?;
        let classes = find(ieee, ETS).find_map(|ets| ets.get(CLASSES_AT..)?.first_chunk());
        let entries = find(ieee, APPLICATIONS).flat_map(|table| find(table, APPLICATION));
        let by_dscp = entries.filter_map(|entry| match *entry {
            [BY_DSCP, priority, a, b] => Some((u16::from_ne_bytes([a, b]) as u8, priority)),
            _ => None,
        });
        Some(Self {
            pfc: *find(ieee, PFC).next()?.get(1)?,
            classes: classes.copied().unwrap_or_default(),
            by_dscp: by_dscp.collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pfc_classes_and_the_priorities_of_dscps_are_read() {
        let mut ets = [0; 59];
        ets[CLASSES_AT + 3] = 1;
        let [low, high] = 26u16.to_ne_bytes();
        let table =
            encode(&[(APPLICATION, &[BY_DSCP, 3, low, high]), (APPLICATION, &[1, 4, 6, 137])]);
        let ieee = encode(&[(ETS, &ets), (PFC, &[8, 0b1000, 0, 0]), (APPLICATIONS, &table)]);
        let expected = Dcb { pfc: 8, classes: [0, 0, 0, 1, 0, 0, 0, 0], by_dscp: vec![(26, 3)] };
        assert_eq!(Dcb::parse(&encode(&[(NAME, b"eth2\0"), (IEEE, &ieee)])), Some(expected));
        assert_eq!(Dcb::of("lo"), None);
    }
}
