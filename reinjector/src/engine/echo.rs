//! Builds the markers of echo mode, and brings each reply to the shard and port that wait for it.

use super::counters::EchoCounters;
use super::{EchoReport, Engine, Origin};
use crate::Feedback;
use spillway::host::Host;
use spillway::pool::{Cache, Packet};
use spillway::port::MAX_BATCH;
use spillway::units::{ByteCount, Time};
use spillway::wire::marker::{Marker, Signer};
use spillway::wire::{Address, Ethernet, Ip, Mac};
use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;

/// The addresses that markers come from: at most one of each family.
#[derive(Debug, Clone, Copy, Default)]
pub struct MarkerSources([Option<Address>; 2]);

impl MarkerSources {
    /// The first of each family among `addresses` that a host beyond the link could answer.
    pub fn among(addresses: impl IntoIterator<Item = Address>) -> Self {
        let mut sources = Self::default();
        for address in addresses.into_iter().filter(|it| is_routable(*it)) {
            sources.0[usize::from(address.is_ipv4())].get_or_insert(address);
        }
        sources
    }

    pub fn of_family(self, is_ipv4: bool) -> Option<Address> {
        self.0[usize::from(is_ipv4)]
    }
}

/// Whether `address` names a single host, and is valid beyond its own link.
pub fn is_routable(address: Address) -> bool {
    let ip = address.ip();
    let is_link_local = matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
    !(address.is_group() || ip.is_unspecified() || ip.is_loopback() || is_link_local)
}

/// What a shard needs to build markers and to verify their replies.
pub(super) struct Echo {
    pub(super) signer: Signer,
    /// The addresses from `--marker-source`, which take precedence over the interface's own.
    pub(super) configured: MarkerSources,
    pub(super) window: ByteCount,
    pub of_interface: MarkerSources,
    pub host: Arc<Host>,
    /// Replies that came by this port, each with the port that sent its marker.
    pub for_other_ports: VecDeque<(usize, Packet)>,
    /// For IPv6 and for IPv4, whether a marker has ever been due.
    has_been_due: [bool; 2],
    frame: Vec<u8>,
}

impl Echo {
    pub(super) fn new(key: u64, shard: usize) -> Self {
        Self {
            signer: Signer { key, port: 0, shard: shard as u8 },
            configured: MarkerSources::default(),
            of_interface: MarkerSources::default(),
            host: Arc::default(),
            for_other_ports: VecDeque::with_capacity(MAX_BATCH),
            has_been_due: [false; 2],
            window: ByteCount::default(),
            frame: Vec::with_capacity(Marker::MAX_LEN + Marker::VLANS_LEN),
        }
    }

    fn source(&self, is_ipv4: bool) -> Option<Address> {
        self.configured.of_family(is_ipv4).or(self.of_interface.of_family(is_ipv4))
    }

    /// Whether `address` belongs to this server, so that a packet for it is not passing through.
    pub(super) fn is_own(&self, address: Address) -> bool {
        self.source(address.is_ipv4()) == Some(address) || self.host.has(address)
    }

    /// Builds a marker with the Ethernet header of `data`, so that it takes the same path. If there
    /// is no source address or no free frame, the controller sees the marker as lost.
    #[inline(never)]
    pub(super) fn make(
        &mut self,
        marker: &Marker,
        data: &Packet,
        own: Mac,
        counters: &mut EchoCounters,
        cache: &mut Cache,
    ) -> Option<Packet> {
        let packet = self.source(marker.destination.is_ipv4()).and_then(|source| {
            let mut ethernet = Ethernet::parse(cache.pool().head(data)).ok()?;
            ethernet.source = own;
            self.frame.clear();
            self.signer.append(marker, ethernet, source, &mut self.frame);
            cache.store(&self.frame)
        });
        self.has_been_due[usize::from(marker.destination.is_ipv4())] = true;
        *match packet {
            None => &mut counters.unsent,
            Some(_) if marker.is_probe() => &mut counters.probes,
            Some(_) => &mut counters.markers,
        } += 1;
        packet
    }
}

impl Engine {
    /// The shard's report on its markers, or `None` unless the engine runs in echo mode.
    pub fn echo_report(&self, now: Time) -> Option<EchoReport> {
        let echo = Some(&self.echo).filter(|_| self.feedback == Feedback::Echo)?;
        let lacks =
            |is_ipv4| echo.has_been_due[usize::from(is_ipv4)] && echo.source(is_ipv4).is_none();
        let mut report = EchoReport {
            window: echo.window,
            totals: self.reinjector.echo_totals(),
            lacks_source: [false, true].map(lacks),
            ..EchoReport::default()
        };
        self.reinjector.troubles(now).for_each(|(point, trouble)| report.note(point, trouble));
        Some(report)
    }

    /// Takes a reply that came in by this port but answers another port's marker, with the number
    /// of that port. The caller passes it to [`Self::handle_stray_reply`] of the same shard there.
    #[inline]
    pub fn poll_stray_reply(&mut self) -> Option<(usize, Packet)> {
        self.echo.for_other_ports.pop_front()
    }

    /// Handles and empties `reply`, which holds a reply to one of this engine's markers that came
    /// in by another port.
    pub fn handle_stray_reply(&mut self, now: Time, reply: &mut Vec<Packet>, cache: &mut Cache) {
        self.take_frames(now, Origin::OtherShard, reply, cache);
    }

    /// Handles a packet that claims to answer a marker. Its IP header is `ip`, at offset `start`.
    pub(super) fn handle_reply(
        &mut self,
        now: Time,
        packet: Packet,
        (ip, start): (&Ip, usize),
        cache: &mut Cache,
    ) {
        let Echo { signer, for_other_ports, .. } = &mut self.echo;
        match signer.verify(ip, &cache.pool().head(&packet)[start + ip.header_len..]) {
            None => self.counters.echo.forged_replies += 1,
            Some(reply) if reply.shard != signer.shard => {
                return self.peers.hand_over(reply.shard.into(), packet);
            }
            Some(reply) if reply.port == signer.port => {
                let round_trip = self.reinjector.handle_reply(now, &reply);
                round_trip.inspect(|time| self.counters.echo.on_round_trip(*time));
            }
            Some(reply) if for_other_ports.len() < for_other_ports.capacity() => {
                return for_other_ports.push_back((reply.port.into(), packet));
            }
            // The list is full. Dropping this reply is safe: the next one confirms the same bytes.
            Some(_) => {}
        }
        cache.free(packet);
    }
}
