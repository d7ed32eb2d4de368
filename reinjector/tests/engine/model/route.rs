//! The headers under which one sender's packets reach the node, and those that they must leave with.

use super::random::Random;
use super::settings::Settings;
use crate::rig::*;
use spillway::wire::{Ethernet, Mac, TunnelKind};

const CE: u8 = 0b11;
const OUTER_PRIORITY: u8 = 5;
const INNER_PRIORITY: u8 = 4;

#[derive(Debug, Clone, Copy)]
pub struct Route {
    /// The tunnel's kind, and whether it is IPv6.
    pub tunnel: Option<(TunnelKind, bool)>,
    pub is_tunnel_marked: bool,
    /// How many VLAN tags there are outside the tunnel, and inside it.
    pub tags: [usize; 2],
    pub vlan: u16,
    pub is_ipv6: bool,
    pub traffic_class: u8,
}

impl Route {
    pub fn new(random: &mut Random) -> Self {
        let tunnel = (random.pick(TunnelKind::ALL), random.one_in(3));
        let tunnel = random.one_in(2).then_some(tunnel);
        Self {
            tunnel,
            is_tunnel_marked: tunnel.is_some() && random.one_in(8),
            tags: [(); 2].map(|()| random.pick(&[0, 0, 1, 2])),
            vlan: random.pick(&[7, 8]),
            is_ipv6: random.one_in(3),
            traffic_class: random.pick(&[26 << 2 | 2, 26 << 2 | 2, 26 << 2 | CE, 10 << 2]),
        }
    }

    fn tagged(&self, (to, from): (Mac, Mac), tags: usize, priority: u8, packet: &[u8]) -> Ethernet {
        let tag = [0x8100, u16::from(priority) << 13 | self.vlan].map(u16::to_be_bytes);
        let ether_type = ip_of(packet).ether_type.to_be_bytes();
        let bytes = [&to.0[..], &from.0, &tag.as_flattened().repeat(tags), &ether_type].concat();
        Ethernet::parse(&bytes).unwrap()
    }

    /// The switch queue that the tunnel names for host `to`, and whether the switch uses IPv6.
    pub fn egress(&self, to: u16) -> Option<(u32, bool)> {
        self.tunnel.map(|(kind, is_ipv6)| (kind.max_id().min(1 + u32::from(to)), is_ipv6))
    }

    /// The frame that brings a packet for host `to` to the port with the MAC `own`.
    pub fn frame(&self, own: Mac, to: u16, packet: &[u8]) -> Vec<u8> {
        let outer = self.tagged((own, SWITCH), self.tags[0], OUTER_PRIORITY, packet);
        let Some(((kind, _), (id, is_ipv6))) = self.tunnel.zip(self.egress(to)) else {
            return outer.frame(packet);
        };
        let macs = (Mac([2, 0, 0, 0, 9, to as u8]), OTHER);
        let inner = self.tagged(macs, self.tags[1], INNER_PRIORITY, packet);
        let frame = tunnel(kind, is_ipv6, id).wrap(outer, &inner, packet, packet.len() as u32);
        if self.is_tunnel_marked { with_outer_ecn(&frame, CE) } else { frame }
    }

    /// Whether the tunnel has a congestion mark that `packet` cannot carry.
    pub fn loses_mark(&self, packet: &[u8]) -> bool {
        self.is_tunnel_marked && self.tunnel.is_some() && ip_of(packet).traffic_class & CE == 0
    }

    /// The frame in which `packet` must leave, between these MACs, unless the node marks it.
    pub fn leaving(&self, macs: (Mac, Mac), packet: &[u8], settings: &Settings) -> Vec<u8> {
        let packet = edited(packet, |ip| {
            ip.ttl = TTL;
            if self.is_tunnel_marked {
                ip.traffic_class |= CE;
            }
            if settings.reloadable.remarks && ip.dscp() == 26 {
                ip.traffic_class = 34 << 2 | ip.traffic_class & CE;
            }
        });
        let priority = match self.tunnel {
            None => OUTER_PRIORITY,
            Some((kind, _)) if kind.carries_ethernet() && self.tags[1] > 0 => INNER_PRIORITY,
            Some(_) => ip_of(&packet).dscp() >> 3,
        };
        self.tagged(macs, self.tags[0], priority, &packet).frame(&packet)
    }
}
