//! Working out where frames go: the node's MAC, and the ends of its tunnel.

use super::Settings;
use spillway::host::Interface;
use spillway::port::PacketSocket;
use spillway::trace::Addressing;
use spillway::wire::neighbour::{self, Message, Station};
use spillway::wire::{Address, Mac};
use spillway::{Context, Error, Result};
use std::time::{Duration, Instant};

const TRIES: usize = 4;
const WAIT: Duration = Duration::from_millis(500);

pub(super) fn addressing(settings: &Settings, interface: &Interface) -> Result<Addressing> {
    let mut addressing = Addressing::default();
    addressing.vlan = settings.vlan;
    addressing.wrapping = settings.wrapping()?;
    let mut mac = settings.dst_mac;
    if let Some(to) = settings.to {
        let from = source(settings.from, interface, to)?;
        addressing.endpoints = Some((from, to));
        mac = Some(mac.map_or_else(|| resolve(interface, from, to, settings.vlan), Ok)?);
    }
    // From the interface's own MAC, so that what the node sends back finds its way here.
    addressing.macs = mac.map(|mac| (interface.mac, mac));
    Ok(addressing)
}

/// The address nearest to `to` among the interface's. With none, it is the unspecified address,
/// which a node on the same link accepts.
fn source(given: Option<Address>, interface: &Interface, to: Address) -> Result<Address> {
    let distance = |own: &Address| u128::from_be_bytes(own.0) ^ u128::from_be_bytes(to.0);
    let own = interface.addresses.iter().copied().filter(|own| own.is_ipv4() == to.is_ipv4());
    let unspecified = if to.is_ipv4() { [0; 4].into() } else { Address::default() };
    match given.or(own.min_by_key(distance)).unwrap_or(unspecified) {
        from if from.is_ipv4() == to.is_ipv4() => Ok(from),
        from => Err(Error::new(format!("{from} and {to} are of different families"))
            .fix("correct --from or --to")),
    }
}

/// Asks on the link itself, not the kernel, so that it works on a VLAN that the host is not on.
fn resolve(interface: &Interface, from: Address, to: Address, vlan: Option<u16>) -> Result<Mac> {
    let (socket, neighbour) = (PacketSocket::open(interface)?, interface.next_hop(to));
    let mut tagging = Addressing::default();
    tagging.vlan = vlan;
    let question = neighbour::question(Station { address: from, mac: interface.mac }, neighbour);
    let question = tagging.apply(&question, 0).expect("it is an Ethernet frame");
    let failed = format!("cannot ask for {neighbour} on {}", interface.name);
    for _ in 0..TRIES {
        socket.send(&question).context(&failed)?;
        let deadline = Instant::now() + WAIT;
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            let frame = socket.receive(left).context(&failed)?.unwrap_or_default();
            match Message::parse(&frame) {
                Some(Message::Answer(station)) if station.address == neighbour => {
                    return Ok(station.mac);
                }
                _ => {}
            }
        }
    }
    let protocol = if to.is_ipv4() { "ARP" } else { "NDP" };
    Err(Error::new(format!("{neighbour} does not answer {protocol} on {}", interface.name))
        .fix("check --to, --vlan and the cable, or give the MAC with --dst-mac"))
}
