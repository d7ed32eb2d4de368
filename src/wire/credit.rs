//! Reads and writes the credit protocol's two messages, the grant and the report. `docs/credit.md`
//! specifies them.

use super::{Address, Fragment, Ip, Reject, Udp, be32, field, header, protocol};

const PORT: u16 = 14791;
const GRANT_LEN: usize = 32;
const REPORT_LEN: usize = 40;
const MAGIC: [u8; 4] = *b"SPCR";
const CURRENT_VERSION: u8 = 1;
/// The messages travel in a network control class, so that a congested class cannot delay its own
/// feedback.
const DSCP: u8 = 56;

const VERSION: usize = 4;
const KIND: usize = 5;
const FLAGS: usize = 6;
const QUEUE: usize = 8;
const EPOCH: usize = 12;
/// The offsets of the two 64-bit counts: a grant's `limit` and `used`, or a report's `wanted` and
/// `sent`.
const FIRST_COUNT: usize = 16;
const SECOND_COUNT: usize = 24;
const SPARE: usize = 32;

const GRANT: u8 = 1;
const REPORT: u8 = 2;
const WANTS_REPORT: u8 = 1;
const IS_CLOSED: u8 = 1;
/// The flags that every report has set.
const REPORT_FLAGS: u8 = 2;

/// A switch's permission for a node to send. Its counts are in IP bytes, since the epoch began.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Grant {
    /// The egress queue, as the tunnel's key names it.
    pub queue: u32,
    /// Changes whenever the switch starts counting from zero.
    pub epoch: u32,
    /// The node may send until its count of bytes sent reaches this limit.
    pub limit: u64,
    /// The bytes that the switch has seen come back from the node, or has given up as lost.
    pub used: u64,
    /// Whether this grant is a heartbeat, which the node answers with a [`Report`].
    pub wants_report: bool,
}

/// A node's answer to a switch's heartbeat.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Report {
    /// The egress queue, copied from the grant.
    pub queue: u32,
    /// The epoch, copied from the grant.
    pub epoch: u32,
    /// The limit that would let the node send everything that it holds for the queue.
    pub wanted: u64,
    /// The node's count of bytes sent.
    pub sent: u64,
    /// Whether the node wants no further flows, because it is nearly full or is being emptied.
    pub is_closed: bool,
    /// The bits a second that the node could carry on top of its present traffic.
    pub spare_bps: u64,
}

/// Either message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Message {
    /// A grant.
    Grant(Grant),
    /// A report.
    Report(Report),
}

/// Whether the packet with header `ip` and this `payload` is for the protocol's UDP port.
#[inline]
pub(crate) fn is_carried_by(ip: &Ip, payload: &[u8]) -> bool {
    ip.protocol == protocol::UDP
        && ip.fragment != Fragment::Later
        && Udp::parse(payload).is_ok_and(|udp| udp.destination_port == PORT)
}

impl Message {
    /// Reads `packet`, whose header is `ip`. A packet for another port is [`Reject::NotRoce`].
    pub fn parse(ip: &Ip, packet: &[u8]) -> Result<Self, Reject> {
        if !is_carried_by(ip, &packet[ip.header_len..]) {
            return Err(Reject::NotRoce);
        }
        let (packet, start) = (&packet[..ip.total_len.min(packet.len())], ip.header_len + Udp::LEN);
        let bytes = header::<GRANT_LEN>(packet, start)?;
        let (queue, epoch) = (be32(bytes, QUEUE), be32(bytes, EPOCH));
        let [first, second] =
            [FIRST_COUNT, SECOND_COUNT].map(|at| u64::from_be_bytes(field(bytes, at)));
        match (field(bytes, 0), bytes[VERSION], bytes[KIND]) {
            (MAGIC, CURRENT_VERSION, GRANT) => {
                let wants_report = bytes[FLAGS] & WANTS_REPORT != 0;
                Ok(Self::Grant(Grant { queue, epoch, limit: first, used: second, wants_report }))
            }
            (MAGIC, CURRENT_VERSION, REPORT) => {
                let spare_bps =
                    u64::from_be_bytes(field(header::<REPORT_LEN>(packet, start)?, SPARE));
                let is_closed = bytes[FLAGS] & IS_CLOSED != 0;
                Ok(Self::Report(Report {
                    queue,
                    epoch,
                    wanted: first,
                    sent: second,
                    is_closed,
                    spare_bps,
                }))
            }
            _ => Err(Reject::Malformed),
        }
    }

    /// Adds the message to `out`, from its IP header on.
    pub fn append(&self, source: Address, destination: Address, out: &mut Vec<u8>) {
        let (kind, flags, words, counts): (_, _, _, &[u64]) = match *self {
            Self::Grant(it) => (
                GRANT,
                u8::from(it.wants_report) * WANTS_REPORT,
                [it.queue, it.epoch],
                &[it.limit, it.used],
            ),
            Self::Report(it) => (
                REPORT,
                REPORT_FLAGS | (u8::from(it.is_closed) * IS_CLOSED),
                [it.queue, it.epoch],
                &[it.wanted, it.sent, it.spare_bps],
            ),
        };
        let len = Udp::LEN + FIRST_COUNT + size_of_val(counts);
        Ip { traffic_class: DSCP << 2, ..Ip::new(source, destination, protocol::UDP, len) }
            .append(0, out);
        Udp { destination_port: PORT, len }.append(PORT, out);
        out.extend(MAGIC);
        out.extend([CURRENT_VERSION, kind, flags, 0]);
        out.extend(words.into_iter().flat_map(u32::to_be_bytes));
        out.extend(counts.iter().flat_map(|count| count.to_be_bytes()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::ether_type;

    /// The example in `docs/credit.md`.
    const EXAMPLE: &[u8; GRANT_LEN] =
        b"SPCR\x01\x01\x01\0\0\0\0\x07\x12\x34\x56\x78\0\0\0\0\0\x03\0\0\0\0\0\0\0\0\x10\x2c";

    #[test]
    fn a_grant_is_laid_out_as_documented_and_another_version_is_refused() {
        let grant = Message::Grant(Grant {
            queue: 7,
            epoch: 0x1234_5678,
            limit: 196_608,
            used: 4140,
            wants_report: true,
        });
        let mut packet = Vec::new();
        grant.append([198, 18, 3, 254].into(), [198, 18, 3, 1].into(), &mut packet);
        assert_eq!(&packet[28..], EXAMPLE);
        let ip = Ip::parse(ether_type::IPV4, &packet).unwrap();
        assert_eq!(Message::parse(&ip, &packet), Ok(grant));
        assert_eq!(Message::parse(&ip, &packet[..59]), Err(Reject::Truncated));
        packet[28 + VERSION] = 2;
        assert_eq!(Message::parse(&ip, &packet), Err(Reject::Malformed));
    }

    /// The second example in `docs/credit.md`.
    const REPORT_EXAMPLE: &[u8; REPORT_LEN] =
        b"SPCR\x01\x02\x03\0\0\0\0\x07\x12\x34\x56\x78\0\0\0\0\0\x03\0\0\0\0\0\0\0\0\x10\x2c\
          \0\0\0\x0a\x02\xff\xee\0";

    #[test]
    fn a_report_is_laid_out_as_documented_and_a_shorter_one_is_refused() {
        let report = Message::Report(Report {
            queue: 7,
            epoch: 0x1234_5678,
            wanted: 196_608,
            sent: 4140,
            is_closed: true,
            spare_bps: 43_000_000_000,
        });
        let mut packet = Vec::new();
        report.append([198, 18, 3, 1].into(), [198, 18, 3, 254].into(), &mut packet);
        assert_eq!(&packet[28..], REPORT_EXAMPLE);
        let ip = Ip::parse(ether_type::IPV4, &packet).unwrap();
        assert_eq!(Message::parse(&ip, &packet), Ok(report));
        // Padding after the IP packet is no part of the report.
        let short = Ip { total_len: ip.total_len - 8, ..ip };
        assert_eq!(Message::parse(&short, &packet), Err(Reject::Truncated));
    }
}
