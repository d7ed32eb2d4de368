//! Blocking rtnetlink calls, in the calling thread's network namespace.

use crate::wire::{Address, Mac, Prefix};
use netlink_packet_core::{
    NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, NLM_F_REPLACE, NLM_F_REQUEST, NLMSG_DONE,
    NLMSG_ERROR, NetlinkBuffer, NetlinkMessage, NlasIterator, Parseable, ParseableParametrized,
};
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage};
use netlink_packet_route::link::{LinkAttribute, LinkHeader, LinkMessage};
use netlink_packet_route::neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourMessage};
use netlink_packet_route::nsid::{NsidAttribute, NsidMessage};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteType, RouteVia,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Request};
use rustix::net::{
    self, RecvFlags, SendFlags, SocketFlags, SocketType, netlink::SocketAddrNetlink,
};
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, OwnedFd};

/// A dump is read no further than this, so that a full table of Internet routes cannot stall the
/// caller.
const MOST_ANSWERS: usize = 1 << 16;

/// One of the server's addresses.
pub(super) struct OwnAddress {
    pub interface: u32,
    pub address: Address,
    /// The network that the address puts on the link. On a point-to-point link it is the peer's.
    pub subnet: Prefix,
    pub broadcast: Option<Address>,
    /// False if it is deprecated, or has not passed duplicate address detection.
    pub is_preferred: bool,
}

/// One next hop of a unicast route, from any table.
pub(super) struct Route {
    pub network: Prefix,
    pub interface: u32,
    /// It may be an IPv6 address for an IPv4 network, as with BGP unnumbered.
    pub gateway: Option<Address>,
    /// The preferred source address.
    pub source: Option<Address>,
    pub metric: u32,
    pub is_main: bool,
}

/// An entry of a neighbour table or, if it has no `address`, of a forwarding database.
pub(super) struct Neighbour {
    pub interface: u32,
    pub mac: Mac,
    pub address: Option<Address>,
    /// The bridge that has the entry. `None` if it is the interface's own.
    pub bridge: Option<u32>,
}

/// Asks the kernel to make, change or delete something.
pub fn change(request: Request) -> io::Result<()> {
    // In a request to delete, the bits of `NLM_F_CREATE` and `NLM_F_EXCL` mean something else.
    let making =
        if matches!(request, Request::DelLink(_) | Request::DelAddress(_) | Request::DelRoute(_)) {
            0
        } else {
            NLM_F_CREATE | NLM_F_EXCL
        };
    call(request, NLM_F_ACK | making).map(drop)
}

/// Makes something, or replaces it if it is there.
pub(super) fn renew(request: Request) -> io::Result<()> {
    call(request, NLM_F_ACK | NLM_F_CREATE | NLM_F_REPLACE).map(drop)
}

/// A non-blocking socket that has a message whenever a link, an address or a neighbour changes.
pub fn watch() -> io::Result<OwnedFd> {
    let groups = libc::RTMGRP_LINK
        | libc::RTMGRP_NEIGH
        | libc::RTMGRP_IPV4_IFADDR
        | libc::RTMGRP_IPV6_IFADDR;
    let socket = socket(SocketFlags::NONBLOCK)?;
    net::bind(&socket, &SocketAddrNetlink::new(0, groups as u32))?;
    Ok(socket)
}

pub(super) fn links() -> io::Result<Vec<LinkMessage>> {
    links_in(None)
}

/// The links of each namespace that has an id in this one, as a container's gets when a device
/// moves into it or a veth leads there. Without `CAP_NET_ADMIN` there are none.
pub(super) fn links_elsewhere() -> Vec<(i32, LinkMessage)> {
    let id = |payload: &Vec<u8>| {
        NsidMessage::parse(payload).ok()?.attributes.into_iter().find_map(|it| match it {
            NsidAttribute::Id(id) => Some(id),
            _ => None,
        })
    };
    let namespaces = call(Request::GetNsId(NsidMessage::default()), NLM_F_DUMP).unwrap_or_default();
    let links = |id| links_in(Some(id)).into_iter().flatten().map(move |link| (id, link));
    namespaces.iter().filter_map(id).flat_map(links).collect()
}

fn links_in(namespace: Option<i32>) -> io::Result<Vec<LinkMessage>> {
    const HEADER_LEN: usize = 16;
    let parse = |payload: &Vec<u8>| {
        let mut link = LinkMessage::default();
        link.header = LinkHeader::parse(payload).ok()?;
        // Parse each attribute separately, so that one from a newer kernel does not spoil the rest.
        link.attributes = NlasIterator::new(&payload[HEADER_LEN..])
            .map_while(Result::ok)
            .filter_map(|nla| LinkAttribute::parse_with_param(&nla, AddressFamily::Unspec).ok())
            .collect();
        Some(link)
    };
    let mut request = LinkMessage::default();
    request.attributes.extend(namespace.map(LinkAttribute::IfNetnsId));
    let answers = call(Request::GetLink(request), NLM_F_DUMP)?;
    Ok(answers.iter().filter_map(parse).collect())
}

pub(super) fn addresses() -> io::Result<Vec<OwnAddress>> {
    addresses_in(None)
}

/// The addresses of the namespace with this id, or of the caller's own.
pub(super) fn addresses_in(namespace: Option<i32>) -> io::Result<Vec<OwnAddress>> {
    let parse = |payload: &Vec<u8>| {
        let message = AddressMessage::parse(payload).ok()?;
        let (mut local, mut address, mut broadcast) = (None, None, None);
        for attribute in message.attributes {
            match attribute {
                AddressAttribute::Local(ip) => local = Some(ip),
                AddressAttribute::Address(ip) => address = Some(ip),
                AddressAttribute::Broadcast(ip) => broadcast = Some(ip.octets().into()),
                _ => {}
            }
        }
        // On a point-to-point link `address` is the peer's.
        let (header, on_link) = (message.header, address.or(local)?.into());
        let unfit = AddressHeaderFlags::Deprecated | AddressHeaderFlags::Tentative;
        Some(OwnAddress {
            interface: header.index,
            address: local.map_or(on_link, Address::from),
            subnet: Prefix::new(on_link, header.prefix_len).network(),
            broadcast,
            is_preferred: !header.flags.intersects(unfit),
        })
    };
    let (mut request, socket) = (AddressMessage::default(), socket(SocketFlags::empty())?);
    if let Some(id) = namespace {
        // Without this option the kernel ignores the attribute.
        crate::sys::set_option(socket.as_fd(), libc::SOL_NETLINK, libc::NETLINK_GET_STRICT_CHK, 1)?;
        request.attributes.push(AddressAttribute::TargetNetNsId(id));
    }
    let answers = exchange(&socket, encode(Request::GetAddress(request), NLM_F_DUMP))?;
    Ok(answers.iter().filter_map(parse).collect())
}

pub(super) fn routes() -> io::Result<Vec<Route>> {
    let answers = call(Request::GetRoute(RouteMessage::default()), NLM_F_DUMP)?;
    Ok(answers.iter().filter_map(|payload| next_hops(payload)).flatten().collect())
}

fn next_hops(payload: &[u8]) -> Option<Vec<Route>> {
    let RouteMessage { header, attributes, .. } = RouteMessage::parse(payload).ok()?;
    let mut network = match (header.kind, header.address_family) {
        (RouteType::Unicast, AddressFamily::Inet) => [0; 4].into(),
        (RouteType::Unicast, AddressFamily::Inet6) => Address::default(),
        _ => return None,
    };
    let (mut hops, mut source, mut metric) = (Vec::new(), None, 0);
    for attribute in &attributes {
        match attribute {
            RouteAttribute::Destination(address) => network = route_address(address)?,
            RouteAttribute::PrefSource(address) => source = route_address(address),
            RouteAttribute::Priority(priority) => metric = *priority,
            RouteAttribute::Oif(interface) => hops.push((*interface, gateway(&attributes))),
            RouteAttribute::MultiPath(all) => {
                hops.extend(all.iter().map(|it| (it.interface_index, gateway(&it.attributes))));
            }
            _ => {}
        }
    }
    let network = Prefix::new(network, header.destination_prefix_length);
    let is_main = header.table == RouteHeader::RT_TABLE_MAIN;
    let route =
        |(interface, gateway)| Route { network, interface, gateway, source, metric, is_main };
    Some(hops.into_iter().map(route).collect())
}

fn gateway(attributes: &[RouteAttribute]) -> Option<Address> {
    attributes.iter().find_map(|attribute| match attribute {
        RouteAttribute::Gateway(address) => route_address(address),
        RouteAttribute::Via(RouteVia::Inet6(ip)) => Some(Address(ip.octets())),
        _ => None,
    })
}

fn route_address(address: &RouteAddress) -> Option<Address> {
    match address {
        RouteAddress::Inet(ip) => Some(ip.octets().into()),
        RouteAddress::Inet6(ip) => Some(Address(ip.octets())),
        _ => None,
    }
}

pub(super) fn neighbours() -> io::Result<Vec<Neighbour>> {
    let parse = |payload: &Vec<u8>| {
        let message = NeighbourMessage::parse(payload).ok()?;
        let (mut mac, mut address, mut bridge) = (None, None, None);
        for attribute in message.attributes {
            match attribute {
                NeighbourAttribute::LinkLayerAddress(bytes) => mac = bytes.try_into().ok().map(Mac),
                NeighbourAttribute::Destination(NeighbourAddress::Inet(ip)) => {
                    address = Some(ip.octets().into());
                }
                NeighbourAttribute::Destination(NeighbourAddress::Inet6(ip)) => {
                    address = Some(Address(ip.octets()));
                }
                NeighbourAttribute::Controller(index) => bridge = Some(index),
                _ => {}
            }
        }
        Some(Neighbour { interface: message.header.ifindex, mac: mac?, address, bridge })
    };
    let dump = |family| {
        let mut request = NeighbourMessage::default();
        request.header.family = family;
        call(Request::GetNeighbour(request), NLM_F_DUMP)
    };
    let answers = [dump(AddressFamily::Unspec)?, dump(AddressFamily::Bridge)?];
    Ok(answers.iter().flatten().filter_map(parse).collect())
}

/// How many packets the queueing discipline of each of these interfaces has dropped.
pub(super) fn queueing_drops(interfaces: &[u32]) -> Vec<(u32, u64)> {
    /// The length of `struct tcmsg`, and the offsets in it of the interface and of the parent.
    const MESSAGE: (usize, usize, usize) = (20, 4, 12);
    const NO_PARENT: u32 = u32::MAX;
    /// The attribute that holds `struct tc_stats`, and the offset of the drop count in that
    /// structure.
    const STATISTICS: (u16, usize) = (3, 12);
    let word = |bytes: &[u8], at| Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?));
    // Read by offset, since each kind of discipline has options of its own that a parser may not
    // know.
    let drops = |payload: &Vec<u8>| {
        let interface = word(payload, MESSAGE.1)?;
        let is_wanted = interfaces.contains(&interface) && word(payload, MESSAGE.2)? == NO_PARENT;
        let statistics = super::generic::find(payload.get(MESSAGE.0..)?, STATISTICS.0).next()?;
        word(statistics, STATISTICS.1).filter(|_| is_wanted).map(|drops| (interface, drops.into()))
    };
    // A kernel may be built without queueing disciplines, and then the request fails.
    let answers = call(Request::GetQueueDiscipline(Default::default()), NLM_F_DUMP);
    answers.unwrap_or_default().iter().filter_map(drops).collect()
}

/// The route that a packet for `target` would take out of the interface. Policy rules see `source`,
/// which must be one of the server's addresses.
pub(super) fn route_to(interface: u32, source: Option<Address>, target: Address) -> Option<Route> {
    let encode = |address: Address| match address.ip() {
        IpAddr::V4(ip) => RouteAddress::Inet(ip),
        IpAddr::V6(ip) => RouteAddress::Inet6(ip),
    };
    let (family, bits) =
        if target.is_ipv4() { (AddressFamily::Inet, 32) } else { (AddressFamily::Inet6, 128) };
    let mut route = RouteMessage::default();
    (route.header.address_family, route.header.destination_prefix_length) = (family, bits);
    route.header.source_prefix_length = source.map_or(0, |_| bits);
    route.attributes =
        vec![RouteAttribute::Destination(encode(target)), RouteAttribute::Oif(interface)];
    route.attributes.extend(source.map(|it| RouteAttribute::Source(encode(it))));
    next_hops(call(Request::GetRoute(route), NLM_F_ACK).ok()?.first()?)?.pop()
}

/// Sends one request. Returns the payload of each answer.
fn call(request: Request, flags: u16) -> io::Result<Vec<Vec<u8>>> {
    exchange(&socket(SocketFlags::empty())?, encode(request, flags))
}

fn encode(request: Request, flags: u16) -> Vec<u8> {
    let mut message = NetlinkMessage::from(request);
    message.header.flags = NLM_F_REQUEST | flags;
    message.finalize();
    let mut buffer = vec![0; message.buffer_len()];
    message.serialize(&mut buffer);
    buffer
}

/// A message of this kind, for the requests that `netlink-packet-route` does not have.
pub(super) fn request(kind: u16, flags: u16, body: &[u8]) -> Vec<u8> {
    const HEADER_LEN: usize = 16;
    let len = (HEADER_LEN + body.len()) as u32;
    [&len.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body].concat()
}

/// Sends the request in `buffer`, which must ask for a dump or an acknowledgement.
pub(super) fn exchange(socket: &OwnedFd, mut buffer: Vec<u8>) -> io::Result<Vec<Vec<u8>>> {
    net::send(socket, &buffer, SendFlags::empty())?;

    buffer.resize(64 << 10, 0);
    let mut answers = Vec::new();
    while answers.len() < MOST_ANSWERS {
        let receive = || net::recv(socket, &mut buffer[..], RecvFlags::empty());
        let (len, _) = rustix::io::retry_on_intr(receive)?;
        let mut unread = &buffer[..len];
        while !unread.is_empty() {
            let answer = NetlinkBuffer::new_checked(unread).map_err(io::Error::other)?;
            if matches!(answer.message_type(), NLMSG_DONE | NLMSG_ERROR) {
                return match answer.payload().first_chunk().copied().map(i32::from_ne_bytes) {
                    Some(code @ ..0) => Err(io::Error::from_raw_os_error(-code)),
                    _ => Ok(answers),
                };
            }
            answers.push(answer.payload().to_vec());
            unread = unread.get(answer.length().next_multiple_of(4) as usize..).unwrap_or_default();
        }
    }
    Ok(answers)
}

pub(super) fn socket(flags: SocketFlags) -> io::Result<OwnedFd> {
    let flags = flags | SocketFlags::CLOEXEC;
    Ok(net::socket_with(net::AddressFamily::NETLINK, SocketType::RAW, flags, None)?)
}
