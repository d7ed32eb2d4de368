//! Ethernet II, with up to two VLAN tags.

use super::{Mac, Reject, be16, field, header};

const DESTINATION: usize = 0;
const SOURCE: usize = 6;
const ETHER_TYPE: usize = 12;
const TAG_LEN: usize = 4;

/// The EtherTypes that Spillway looks at.
pub mod ether_type {
    /// IPv4.
    pub const IPV4: u16 = 0x0800;
    /// ARP.
    pub const ARP: u16 = 0x0806;
    /// An 802.1Q tag.
    pub const VLAN: u16 = 0x8100;
    /// IPv6.
    pub const IPV6: u16 = 0x86dd;
    /// Pause and PFC frames.
    pub const MAC_CONTROL: u16 = 0x8808;
    /// An 802.1ad tag.
    pub const SERVICE_VLAN: u16 = 0x88a8;
    /// An outer tag, as switches that predate 802.1ad write it.
    pub const OLD_SERVICE_VLAN: u16 = 0x9100;
}

/// An Ethernet header.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Ethernet {
    /// The destination MAC address.
    pub destination: Mac,
    /// The source MAC address.
    pub source: Mac,
    /// The EtherType that follows the VLAN tags.
    pub ether_type: u16,
    tags: [[u8; TAG_LEN]; 2],
    tag_count: u8,
}

impl Ethernet {
    /// The length of a header without tags.
    pub const MIN_LEN: usize = 14;
    /// The length of a header with two tags.
    pub const MAX_LEN: usize = Self::MIN_LEN + 2 * TAG_LEN;

    /// A header without tags.
    #[inline(always)]
    pub fn new(destination: Mac, source: Mac, ether_type: u16) -> Self {
        Self { destination, source, ether_type, ..Self::default() }
    }

    /// Reads the header at the start of `frame`.
    #[inline(always)]
    pub fn parse(frame: &[u8]) -> Result<Self, Reject> {
        let fixed = header::<{ Self::MIN_LEN }>(frame, 0)?;
        let (destination, source) = (Mac(field(fixed, DESTINATION)), Mac(field(fixed, SOURCE)));
        let mut parsed = Self::new(destination, source, be16(fixed, ETHER_TYPE));
        while matches!(
            parsed.ether_type,
            ether_type::VLAN | ether_type::SERVICE_VLAN | ether_type::OLD_SERVICE_VLAN
        ) && parsed.tag_count < 2
        {
            let tagged = header::<{ TAG_LEN + 2 }>(frame, parsed.header_len() - 2)?;
            parsed.tags[usize::from(parsed.tag_count)] = field(tagged, 0);
            parsed.tag_count += 1;
            parsed.ether_type = be16(tagged, TAG_LEN);
        }
        Ok(parsed)
    }

    /// The same header with one 802.1Q tag in place of any that it had.
    #[must_use]
    pub fn on_vlan(self, id: u16) -> Self {
        let tag = u32::from(ether_type::VLAN) << 16 | u32::from(self.priority()) << 13;
        Self { tags: [(tag | u32::from(id)).to_be_bytes(), [0; TAG_LEN]], tag_count: 1, ..self }
    }

    /// The same header, with this priority in each tag that it has.
    #[must_use]
    #[inline]
    pub fn with_priority(mut self, priority: u8) -> Self {
        for tag in &mut self.tags[..usize::from(self.tag_count)] {
            tag[2] = priority << 5 | tag[2] & 0x1f;
        }
        self
    }

    /// The same header without tags.
    #[must_use]
    pub fn untagged(self) -> Self {
        Self::new(self.destination, self.source, self.ether_type)
    }

    /// The same header with the tags of `other` in place of its own.
    #[must_use]
    pub(crate) fn with_tags_of(self, other: &Self) -> Self {
        Self { tags: other.tags, tag_count: other.tag_count, ..self }
    }

    /// Adds a tag of this EtherType inside those that it has, and keeps the innermost two.
    pub(crate) fn push_tag(&mut self, tag_type: u16, control: u16) {
        if self.tag_count == 2 {
            (self.tags[0], self.tag_count) = (self.tags[1], 1);
        }
        let tag = u32::from(tag_type) << 16 | u32::from(control);
        self.tags[usize::from(self.tag_count)] = tag.to_be_bytes();
        self.tag_count += 1;
    }

    /// The VLAN id in each tag, the outer one first.
    #[inline]
    pub(crate) fn vlans(&self) -> impl Iterator<Item = u16> {
        self.tags[..usize::from(self.tag_count)].iter().map(|tag| be16(tag, 2) & 0x0fff)
    }

    /// Its length, tags included.
    #[inline]
    pub fn header_len(&self) -> usize {
        Self::MIN_LEN + TAG_LEN * usize::from(self.tag_count)
    }

    /// The priority in the outer tag, or 0 without one.
    #[inline]
    pub fn priority(&self) -> u8 {
        self.tags[0][2] >> 5
    }

    /// Writes the header over the start of `frame`.
    #[inline(always)]
    pub fn write(&self, frame: &mut [u8]) {
        frame[DESTINATION..SOURCE].copy_from_slice(&self.destination.0);
        frame[SOURCE..ETHER_TYPE].copy_from_slice(&self.source.0);
        let mut at = ETHER_TYPE;
        for tag in &self.tags[..usize::from(self.tag_count)] {
            frame[at..at + TAG_LEN].copy_from_slice(tag);
            at += TAG_LEN;
        }
        frame[at..at + 2].copy_from_slice(&self.ether_type.to_be_bytes());
    }

    /// Adds the header to the end of `out`.
    pub fn append(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.resize(start + self.header_len(), 0);
        self.write(&mut out[start..]);
    }

    /// A frame of this header and `payload`.
    pub fn frame(&self, payload: &[u8]) -> Vec<u8> {
        let mut frame = Vec::with_capacity(self.header_len() + payload.len());
        self.append(&mut frame);
        frame.extend_from_slice(payload);
        frame
    }
}
