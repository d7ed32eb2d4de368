//! Builds the probes that `verify` sends, and matches received frames to them.
//!
//! Probes are sent in numbered batches. A ping has the batch's number as its identifier, and its
//! index in the batch as its sequence number. A RoCEv2 probe always has index 0, and has the
//! batch's number as its UDP source port.

use spillway::wire::{Address, Ethernet, Fragment, Ip, Psn, RoceBuilder, echo, protocol};

/// Probes are ECN-capable, as markers are, so that a congested queue marks them and does not drop
/// them.
const ECT_0: u8 = 0b10;
/// The length of ICMP's header and of UDP's. An ICMP error quotes at least this much after the IP
/// header.
const HEADER_LEN: usize = 8;

/// RoCE has no queue pair 0, so a receiver discards what is sent to it.
pub(super) const QP: u32 = 0;

/// The two ends of a path.
#[derive(Clone, Copy)]
pub(super) struct Ends {
    pub own: Address,
    pub host: Address,
}

#[derive(Clone, Copy)]
pub(super) struct Probe {
    pub kind: Kind,
    pub dscp: u8,
    pub ttl: u8,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// An echo request, with this many bytes of data.
    Ping(usize),
    /// An empty RoCEv2 packet for [`QP`].
    Roce,
}

/// What became of a probe.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Answer {
    Reply {
        dscp: u8,
    },
    /// The probe itself came back, or a router's ICMP redirect showed that it is being sent back.
    Returned,
    /// Its TTL ran out at this router.
    Expired(Address),
    TooBig {
        router: Address,
        mtu: u32,
    },
    /// This router or host reported that the probe cannot be delivered.
    Unreachable(Address),
}

impl Ends {
    fn icmp(self) -> u8 {
        if self.host.is_ipv4() { protocol::ICMP } else { protocol::ICMPV6 }
    }

    /// The length of a probe from its IP header on, if it is a ping with this much data.
    pub fn ping_len(self, data: usize) -> usize {
        Ip::new(self.own, self.host, self.icmp(), HEADER_LEN + data).total_len
    }

    /// Builds the probe, from its IP header on.
    pub fn packet(self, Probe { kind, dscp, ttl }: Probe, batch: u16, index: u16) -> Vec<u8> {
        let mut packet = match kind {
            Kind::Ping(data) => {
                let ip = Ip::new(self.own, self.host, self.icmp(), HEADER_LEN + data);
                echo::request(&ip, batch, index)
            }
            Kind::Roce => {
                // Vary the PSN, because a running node would count a repeated PSN as a bounce.
                let mut builder = RoceBuilder::new(self.own, self.host, QP, Psn::new(batch.into()));
                builder.source_port = batch;
                builder.packet(&[])
            }
        };
        let ip = Ip::parse(self.host.ether_type(), &packet).expect("it has just been made");
        Ip { traffic_class: dscp << 2 | ECT_0, ttl, ..ip }.update(&mut packet);
        packet
    }

    /// If `frame` answers a probe of `batch`, returns that probe's index and the answer.
    pub fn read(self, frame: &[u8], batch: u16) -> Option<(usize, Answer)> {
        let ethernet = Ethernet::parse(frame).ok()?;
        let packet = frame.get(ethernet.header_len()..)?;
        if let Some(index) = self.index_of(packet, batch) {
            return Some((index, Answer::Returned));
        }
        let (ip, header, quoted) = self.split(packet)?;
        if ip.destination != self.own || ip.protocol != self.icmp() {
            return None;
        }
        let [kind, code, _, _, a, b, c, d] = header;
        let router = ip.source;
        let answer = match (self.host.is_ipv4(), kind, code) {
            (true, 0, _) | (false, 129, _) => {
                let is_ours = ip.source == self.host && u16::from_be_bytes([a, b]) == batch;
                let reply = Answer::Reply { dscp: ip.dscp() };
                return is_ours.then_some((u16::from_be_bytes([c, d]).into(), reply));
            }
            (true, 5, _) if Address::from([a, b, c, d]) == self.own => Answer::Returned,
            (true, 11, 0) | (false, 3, 0) => Answer::Expired(router),
            (true, 3, 4) => Answer::TooBig { router, mtu: u32::from_be_bytes([0, 0, c, d]) },
            (false, 2, _) => Answer::TooBig { router, mtu: u32::from_be_bytes([a, b, c, d]) },
            (true, 3, _) | (false, 1, _) => Answer::Unreachable(router),
            _ => return None,
        };
        Some((self.index_of(quoted, batch)?, answer))
    }

    /// The index of `packet` in `batch`, if it is one of that batch's probes, either whole or
    /// quoted in an ICMP error.
    fn index_of(self, packet: &[u8], batch: u16) -> Option<usize> {
        let (ip, [a, b, _, _, c, d, e, f], _) = self.split(packet)?;
        let (number, index) = match ip.protocol {
            _ if (ip.source, ip.destination) != (self.own, self.host) => return None,
            protocol::UDP => ([a, b], [0, 0]),
            other if other == self.icmp() => ([c, d], [e, f]),
            _ => return None,
        };
        (u16::from_be_bytes(number) == batch).then_some(u16::from_be_bytes(index).into())
    }

    /// Splits a packet into its IP header, the ICMP or UDP header, and the rest.
    fn split(self, packet: &[u8]) -> Option<(Ip, [u8; HEADER_LEN], &[u8])> {
        let ip = Ip::parse(self.host.ether_type(), packet).ok()?;
        let (header, rest) = packet[ip.header_len..].split_first_chunk()?;
        (ip.fragment != Fragment::Later).then_some((ip, *header, rest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use spillway::wire::Mac;

    #[test]
    fn a_reply_counts_only_for_its_own_batch_and_host_and_no_cut_frame_is_misread() {
        for addresses in [["198.18.3.1", "198.18.2.1"], ["2001:db8:3::1", "2001:db8:2::1"]] {
            let [own, host] = addresses.map(|it| it.parse::<Address>().unwrap());
            let ends = Ends { own, host };
            let ping = ends.packet(Probe { kind: Kind::Ping(0), dscp: 26, ttl: 64 }, 0xc001, 7);
            let header = Ethernet::new(Mac([2; 6]), Mac([4; 6]), host.ether_type());
            let ip = Ip::parse(host.ether_type(), &ping).unwrap();
            let reply = header.frame(&echo::reply(&ip, &ping).unwrap());
            assert_eq!(ends.read(&reply, 0xc001), Some((7, Answer::Reply { dscp: 0 })));
            assert_eq!(ends.read(&header.frame(&ping), 0xc001), Some((7, Answer::Returned)));
            assert_eq!(ends.read(&reply, 0xc002), None);
            assert_eq!(Ends { own, host: own }.read(&reply, 0xc001), None);
            assert!((0..14 + ping.len()).all(|len| ends.read(&reply[..len], 0xc001).is_none()));
        }
    }
}
