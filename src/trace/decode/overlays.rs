//! Reads the headers of the tunnels that a capture may have and a node does not open.

use super::{Undecoded, link_headers};
use crate::wire::{Ethernet, Ip, Tenant, be16, be24, be32, ether_type, gre, header, rest, vxlan};

pub(super) const MPLS: u16 = 0x8847;
pub(super) const MPLS_MULTICAST: u16 = 0x8848;
pub(super) const MPLS_IN_IP: u8 = 137;
pub(super) const ETHERNET_IN_IP: u8 = 143;

/// Linux's port for VXLAN, unless a device is given another.
const LINUX_VXLAN_PORT: u16 = 8472;
const VXLAN_GPE_PORT: u16 = 4790;
const GENEVE_PORT: u16 = 6081;
const MPLS_PORT: u16 = 6635;

/// A tunnel's own header.
pub(super) struct Opened {
    pub len: usize,
    /// The EtherType of what follows. [`gre::ETHERNET`] stands for a whole frame.
    pub carries: u16,
    /// The tenant of what follows.
    pub tenant: Tenant,
}

/// Reads the header that starts the bytes, for a packet whose tenant so far is given.
pub(super) type Parser = fn(&[u8], Tenant) -> Result<Opened, Undecoded>;

/// The name and the parser of the tunnel on this UDP port.
pub(super) fn on_port(port: u16) -> Option<(&'static str, Parser)> {
    Some(match port {
        LINUX_VXLAN_PORT => ("vxlan", linux_vxlan),
        VXLAN_GPE_PORT => ("vxlan_gpe", vxlan_gpe),
        GENEVE_PORT => ("geneve", geneve),
        MPLS_PORT => ("mpls", mpls),
        _ => return None,
    })
}

fn linux_vxlan(bytes: &[u8], tenant: Tenant) -> Result<Opened, Undecoded> {
    vxlan::check(bytes).map_err(Undecoded::of("vxlan"))?;
    let tenant = tenant.with_vni(vxlan::vni(bytes).unwrap_or_default());
    Ok(Opened { len: vxlan::LEN, carries: gre::ETHERNET, tenant })
}

fn vxlan_gpe(bytes: &[u8], tenant: Tenant) -> Result<Opened, Undecoded> {
    const HAS_PROTOCOL: u8 = 0x04;
    let opened = linux_vxlan(bytes, tenant)?;
    let carries = match bytes[3] {
        _ if bytes[0] & HAS_PROTOCOL == 0 => gre::ETHERNET,
        1 => ether_type::IPV4,
        2 => ether_type::IPV6,
        3 => gre::ETHERNET,
        5 => MPLS,
        _ => return Err(Undecoded::Unsupported("VXLAN-GPE of another protocol")),
    };
    Ok(Opened { carries, ..opened })
}

/// RFC 8926. The first byte has two bits of version, and then the length of the options in words.
fn geneve(bytes: &[u8], tenant: Tenant) -> Result<Opened, Undecoded> {
    let fixed = header::<8>(bytes, 0)?;
    if fixed[0] >> 6 != 0 {
        return Err(Undecoded::Malformed("geneve"));
    }
    let len = fixed.len() + 4 * usize::from(fixed[0] & 0x3f);
    Ok(Opened { len, carries: be16(fixed, 2), tenant: tenant.with_vni(be24(fixed, 4)) })
}

/// Reads a stack of labels, and a pseudowire's control word if one follows.
pub(super) fn mpls(bytes: &[u8], mut tenant: Tenant) -> Result<Opened, Undecoded> {
    const IS_BOTTOM: u32 = 0x100;
    const ENTROPY_FOLLOWS: u32 = 7;
    const FIRST_UNRESERVED: u32 = 16;
    let (mut len, mut previous) = (0, 0);
    loop {
        let entry = be32(header::<4>(bytes, len)?, 0);
        let label = entry >> 12;
        if label >= FIRST_UNRESERVED && previous != ENTROPY_FOLLOWS {
            tenant = tenant.with_mpls_label(label);
        }
        (len, previous) = (len + 4, label);
        if entry & IS_BOTTOM != 0 {
            let (control_len, carries) = guess_payload(rest(bytes, len))?;
            return Ok(Opened { len: len + control_len, carries, tenant });
        }
    }
}

/// MPLS does not say what it carries. Returns the length of the control word, and the EtherType.
fn guess_payload(bytes: &[u8]) -> Result<(usize, u16), Undecoded> {
    let ip_type = Ip::ether_type_of(bytes);
    // A MAC address may start with 4 or 6 too.
    let is_ip = Ip::parse(ip_type, bytes).is_ok_and(|ip| ip.total_len >= ip.header_len);
    match header::<1>(bytes, 0)?[0] >> 4 {
        0 if looks_like_frame(rest(bytes, 4)) => Ok((4, gre::ETHERNET)),
        _ if starts_with_ip_frame(bytes) => Ok((0, gre::ETHERNET)),
        _ if is_ip => Ok((0, ip_type)),
        _ if looks_like_frame(bytes) => Ok((0, gre::ETHERNET)),
        _ => Err(Undecoded::Unsupported("MPLS of something other than IP or Ethernet")),
    }
}

fn starts_with_ip_frame(bytes: &[u8]) -> bool {
    Ethernet::parse(bytes)
        .is_ok_and(|it| Ip::parse(it.ether_type, &bytes[it.header_len()..]).is_ok())
}

fn looks_like_frame(bytes: &[u8]) -> bool {
    let is_known = |it: u16| it == ether_type::ARP || it == MPLS || link_headers::is_known(it);
    starts_with_ip_frame(bytes) || Ethernet::parse(bytes).is_ok_and(|it| is_known(it.ether_type))
}
