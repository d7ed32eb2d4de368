//! Sets the ECN field and the VLAN priority of a packet as it leaves its tunnel. The packet
//! inherits the tunnel's congestion mark, but not the tunnel's priority. Also finds the tenant that
//! the packet belongs to.
//!
//! A tenant is the VLANs outside and inside the tunnel, and a VXLAN tunnel's VNI. A GRE key or an
//! ERSPAN session never names one. If a mirrored frame has no tag, the VLAN in its ERSPAN header
//! counts as its own.

use super::rules::Rules;
use spillway::wire::{Encapsulation, Ethernet, Ip, Tenant, TunnelKind, ether_type};

/// The values of the ECN field. ECT means that the sender reacts to marks, and CE is a mark.
const NOT_ECT: u8 = 0b00;
const ECT_1: u8 = 0b01;
const ECT_0: u8 = 0b10;
const CE: u8 = 0b11;

/// The traffic class with which the packet under `ip` leaves its tunnel, by RFC 6040, section 4.2.
/// `None` means that the packet must be dropped: the tunnel was marked, and a sender without ECN
/// reacts only to loss.
pub(super) fn traffic_class(head: &[u8], encap: &Encapsulation, ip: &Ip) -> Option<u8> {
    if encap.tunnel.is_none() {
        return Some(ip.traffic_class);
    }
    let second_byte = head[encap.outer.header_len() + 1];
    let is_ipv4 = encap.outer.ether_type == ether_type::IPV4;
    let outer = (if is_ipv4 { second_byte } else { second_byte >> 4 }) & CE;
    match (ip.traffic_class & CE, outer) {
        (NOT_ECT, CE) => None,
        (_, CE) | (ECT_0, ECT_1) => Some(ip.traffic_class & !CE | outer),
        _ => Some(ip.traffic_class),
    }
}

/// Gives the VLAN tags in `header` the packet's own priority, in place of its tunnel's. That is the
/// priority of the tag that it had inside the tunnel, or else the top three bits of its DSCP.
pub(super) fn with_own_priority(header: Ethernet, encap: &Encapsulation, dscp: u8) -> Ethernet {
    let is_tagged = |header: &Ethernet| header.header_len() > Ethernet::MIN_LEN;
    match encap.tunnel {
        Some(_) if is_tagged(&header) && is_tagged(&encap.inner) => {
            header.with_priority(encap.inner.priority())
        }
        Some(_) if is_tagged(&header) => header.with_priority(dscp >> 3),
        _ => header,
    }
}

/// The VLANs of a frame, outside its tunnel and inside it.
fn vlans(head: &[u8], encap: &Encapsulation) -> Tenant {
    let outer = Tenant::default().with_vlans_of(&encap.outer);
    match encap.tunnel {
        None => outer,
        Some(_) if encap.inner.header_len() > Ethernet::MIN_LEN => {
            outer.with_vlans_of(&encap.inner)
        }
        Some(_) => outer.with_vlan(encap.erspan_vlan(head).unwrap_or(0)),
    }
}

/// The tenant of the packet in `encap`.
pub(super) fn tenant(head: &[u8], encap: &Encapsulation, rules: &Rules) -> Tenant {
    match encap.tunnel {
        // Under credit a VNI names an egress queue, and not an overlay.
        Some(it) if it.kind == TunnelKind::Vxlan && !rules.names_queues(it.source) => {
            vlans(head, encap).with_vni(it.id)
        }
        _ => vlans(head, encap),
    }
}
