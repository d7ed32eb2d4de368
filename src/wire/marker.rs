//! Builds markers and verifies their replies. A marker is a ping that a node sends behind its data.
//! `docs/how-it-works.md` describes their use. The ICMP message has these fields, by byte offset:
//!
//! ```text
//!  0    type, code, checksum    an ICMP or ICMPv6 echo request
//!  4    port, shard             the identifier: which part of the node sent it
//!  6    serial                  the sequence number
//!  8    "Spillway"              distinguishes its reply from replies to the server's own pings
//! 16    count                   the bytes sent to this destination and class so far
//! 24    sent at                 the node's clock, in nanoseconds
//! 32    DSCP, priority          the class of the data. The top bit says that the marker is split
//! 34    cookie                  SipHash-1-3 of the destination and of bytes 4 to 33 and 42 to 45
//! 42    VLANs                   only on a VLAN: the ids of the data's tags, 12 bits each
//! ```

use super::{Address, Ethernet, Fragment, Ip, Tenant, be16, be32, echo, field, header, protocol};
use crate::units::Time;
use siphasher::sip::SipHasher13;

const TYPE: usize = 0;
const PORT: usize = 4;
const SHARD: usize = 5;
const SERIAL: usize = 6;
const SIGNATURE: usize = 8;
const COUNT: usize = 16;
const SENT_AT: usize = 24;
const DSCP: usize = 32;
const PRIORITY: usize = 33;
const COOKIE: usize = 34;
const LEN: usize = 42;
const LEN_ON_VLAN: usize = LEN + Marker::VLANS_LEN;

const IS_SPLIT: u8 = 0x80;
const SPILLWAY: [u8; 8] = *b"Spillway";
/// The DSCP of probes, CS6. RoCE fabrics carry their congestion notifications (CNPs) in this class,
/// and serve it before any data.
const PROBE_DSCP: u8 = 48;
/// Markers are ECN-capable, because a congested switch marks such a packet where it would drop
/// another.
const ECT_0: u8 = 0b10;

/// How a marker travels.
///
/// A *split* marker is sent as two IP fragments: the first in the network's control class, and the last
/// behind the data. The host answers once it has both, and in the class of the first. So the reply proves
/// that the data's queue has drained, and does not itself wait in a queue on the way back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// One packet.
    Whole,
    /// The first fragment of a split marker.
    FirstFragment,
    /// Its last fragment. The reply to a split marker has this form.
    LastFragment,
}

/// The contents of a marker, which its reply echoes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Marker {
    /// The host that it is sent to.
    pub destination: Address,
    /// The DSCP of the data that it follows.
    pub dscp: u8,
    /// The PFC priority of that data.
    pub priority: u8,
    /// The bytes sent to this destination and class so far, the marker's own included. A probe has
    /// 0.
    pub count: u64,
    /// The marker's number, which is one more than the previous marker's. It wraps.
    pub serial: u16,
    /// When the marker was sent.
    pub sent_at: Time,
    /// Whether it is split, and which fragment is meant.
    pub form: Form,
}

impl Marker {
    /// The length of a marker's longest frame, which is IPv6 under two VLAN tags, without
    /// [`Self::VLANS_LEN`].
    pub const MAX_LEN: usize = Ethernet::MAX_LEN + 40 + LEN;
    /// The bytes with which a marker on a VLAN names that VLAN. Its reply may return on another.
    pub const VLANS_LEN: usize = 4;

    /// Whether the marker is a probe. A probe travels in the network's control class and overtakes
    /// the data, so its reply shows only that the host answers.
    pub fn is_probe(&self) -> bool {
        self.count == 0
    }

    /// Whether its frame travels in the control class.
    pub fn overtakes_data(&self) -> bool {
        self.is_probe() || self.form == Form::FirstFragment
    }
}

/// Signs the markers of one shard with a cookie, and verifies the cookies in replies.
#[derive(Clone, Copy)]
pub struct Signer {
    /// The secret key of the cookies. All shards of a node have the same key.
    pub key: u64,
    /// The position of the shard's interface among the node's interfaces.
    pub port: u8,
    /// The number of the shard's worker.
    pub shard: u8,
}

/// A reply whose cookie is right.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reply {
    /// The marker that it answers.
    pub marker: Marker,
    /// The [`Signer::port`] that sent the marker.
    pub port: u8,
    /// The [`Signer::shard`] that sent the marker.
    pub shard: u8,
    /// Whether it carries an ECN mark. Linux copies a request's mark into its reply.
    pub is_marked: bool,
    /// The VLANs that the marker was sent on.
    pub tenant: Tenant,
}

impl Signer {
    /// Adds a marker's frame to the end of `out`. `ethernet` is the header of the data.
    pub fn append(&self, marker: &Marker, ethernet: Ethernet, source: Address, out: &mut Vec<u8>) {
        let (protocol, request) = match marker.destination.is_ipv4() {
            true => (protocol::ICMP, echo::REQUEST),
            false => (protocol::ICMPV6, echo::REQUEST_V6),
        };
        let (vlans, _) = Tenant::default().with_vlans_of(&ethernet).to_bits();
        let len = if vlans == 0 { LEN } else { LEN_ON_VLAN };
        let mut ip = Ip::new(source, marker.destination, protocol, len);
        let (dscp, mut ethernet) = match marker.overtakes_data() {
            true => (PROBE_DSCP, ethernet.with_priority(PROBE_DSCP >> 3)),
            false => (marker.dscp, ethernet),
        };
        (ip.traffic_class, ethernet.ether_type) = (dscp << 2 | ECT_0, ip.ether_type);

        let mut message = [0; LEN_ON_VLAN];
        (message[TYPE], message[PORT], message[SHARD]) = (request, self.port, self.shard);
        message[SERIAL..SIGNATURE].copy_from_slice(&marker.serial.to_be_bytes());
        message[SIGNATURE..COUNT].copy_from_slice(&SPILLWAY);
        message[COUNT..SENT_AT].copy_from_slice(&marker.count.to_be_bytes());
        message[SENT_AT..DSCP].copy_from_slice(&marker.sent_at.as_nanos().to_be_bytes());
        let split = if marker.form == Form::Whole { 0 } else { IS_SPLIT };
        (message[DSCP], message[PRIORITY]) = (marker.dscp, marker.priority | split);
        message[LEN..].copy_from_slice(&(vlans as u32).to_be_bytes());
        let cookie = self.cookie(marker.destination, &message);
        message[COOKIE..LEN].copy_from_slice(&cookie.to_be_bytes());
        echo::set_checksum(&ip, &mut message[..len]);

        ethernet.append(out);
        match marker.form {
            Form::Whole => {
                ip.append(0, out);
                out.extend(&message[..len]);
            }
            // No two shards may use the same identification at once, and their cookies differ.
            Form::FirstFragment => {
                ip.append_fragment(cookie as u32, &message[..len], 0..COUNT, out)
            }
            Form::LastFragment => {
                ip.append_fragment(cookie as u32, &message[..len], COUNT..len, out)
            }
        }
    }

    /// Reads the `payload` of a packet with header `ip`, if it answers a marker of this node.
    pub fn verify(&self, ip: &Ip, payload: &[u8]) -> Option<Reply> {
        let len = if ip.total_len == ip.header_len + LEN_ON_VLAN { LEN_ON_VLAN } else { LEN };
        let mut message = [0; LEN_ON_VLAN];
        message[..len].copy_from_slice(payload.get(..len).filter(|_| is_reply(ip, payload))?);
        let message = &message;
        let word = |at| u64::from_be_bytes(field(message, at));
        (word(COOKIE) == self.cookie(ip.source, message)).then(|| Reply {
            marker: Marker {
                destination: ip.source,
                dscp: message[DSCP],
                priority: message[PRIORITY] & !IS_SPLIT,
                count: word(COUNT),
                serial: be16(message, SERIAL),
                sent_at: Time::from_nanos(word(SENT_AT)),
                form: if message[PRIORITY] & IS_SPLIT == 0 {
                    Form::Whole
                } else {
                    Form::LastFragment
                },
            },
            port: message[PORT],
            shard: message[SHARD],
            is_marked: ip.is_marked(),
            tenant: Tenant::from_bits(be32(message, LEN).into(), 0),
        })
    }

    fn cookie(&self, destination: Address, message: &[u8; LEN_ON_VLAN]) -> u64 {
        let mut signed = [0; size_of::<Address>() + COOKIE - PORT + Marker::VLANS_LEN];
        let (address, fields) = signed.split_at_mut(size_of::<Address>());
        address.copy_from_slice(&destination.0);
        let (fields, vlans) = fields.split_at_mut(COOKIE - PORT);
        fields.copy_from_slice(&message[PORT..COOKIE]);
        vlans.copy_from_slice(&message[LEN..]);
        SipHasher13::new_with_keys(self.key, !self.key).hash(&signed)
    }
}

/// Whether the packet with header `ip` and this `payload` looks like a marker's reply. The cookie
/// is not checked.
pub fn is_reply(ip: &Ip, payload: &[u8]) -> bool {
    ip.fragment != Fragment::Later
        && header::<COUNT>(payload, 0).is_ok_and(|start| {
            let kind = (ip.protocol, start[TYPE]);
            matches!(kind, (protocol::ICMP, echo::REPLY) | (protocol::ICMPV6, echo::REPLY_V6))
                && start[SIGNATURE..] == SPILLWAY
        })
}
