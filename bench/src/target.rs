//! Works out how frames are addressed: the node's MAC, and the endpoints of the tunnel to it.

use clap::{Args, value_parser};
use spillway::host::{Interface, NextHop};
use spillway::port::PacketSocket;
use spillway::trace::{Addressing, Wrapping};
use spillway::wire::neighbour::{self, Message, Station};
use spillway::wire::{Address, Mac, TunnelKind};
use spillway::{Context, Error, Result};
use std::time::{Duration, Instant};

const TRIES: usize = 4;
const WAIT: Duration = Duration::from_millis(500);

#[derive(Args)]
#[command(next_help_heading = "Addressing (default: as captured)")]
pub(crate) struct Target {
    /// The node's IP address. Its MAC is found by ARP or NDP, and tunnels are sent to it
    #[arg(long, value_name = "ADDR")]
    pub to: Option<Address>,
    /// The source address of tunnels [default: the interface's, or else the node's own]
    #[arg(long, value_name = "ADDR", requires = "to")]
    pub from: Option<Address>,
    /// The MAC to send to, instead of looking it up
    #[arg(long, value_name = "MAC")]
    pub dst_mac: Option<Mac>,
    /// Tag every frame with this VLAN
    #[arg(long, value_name = "ID", value_parser = value_parser!(u16).range(0..4095))]
    pub vlan: Option<u16>,
    /// Wrap frames as a switch would: gre, gretap, erspan1, erspan2, erspan3, vxlan, ipip,
    /// spectrum, or none
    #[arg(long, value_name = "KIND", value_parser = parse_wrapping)]
    encap: Option<Wrapping>,
    /// The tunnel's GRE key, ERSPAN session or VNI
    #[arg(long, value_name = "N", requires = "encap", default_value_t = 0)]
    tunnel_id: u32,
}

impl Target {
    /// Builds the addressing. If the node's MAC is needed and not given, it is found by ARP or NDP.
    pub fn addressing(&self, interface: &Interface) -> Result<Addressing> {
        let mut addressing =
            Addressing { vlan: self.vlan, wrapping: self.wrapping()?, ..Addressing::default() };
        let mut mac = self.dst_mac;
        if let Some(to) = self.to {
            let from = source(self.from, interface, to)?;
            // A node takes tunnels from its own subnet, of which `to` is the one address known here.
            addressing.endpoints = Some((if from.ip().is_unspecified() { to } else { from }, to));
            mac = Some(mac.map_or_else(|| resolve(interface, from, to, self.vlan), Ok)?);
        }
        // The source is the interface's own MAC, so that the node's returned frames arrive here.
        addressing.macs = mac.map(|mac| (interface.mac, mac));
        Ok(addressing)
    }

    fn wrapping(&self) -> Result<Wrapping> {
        match self.encap.unwrap_or_default() {
            Wrapping::In(kind, _) if self.to.is_none() => {
                Err(Error::new(format!("a {kind} tunnel needs an address to go to"))
                    .fix("pass the node's with --to"))
            }
            Wrapping::In(kind, _) if self.tunnel_id > kind.max_id() => {
                Err(Error::new(format!("{kind} has no room for the id {}", self.tunnel_id))
                    .fix(format!("pass a --tunnel-id of at most {}", kind.max_id())))
            }
            Wrapping::In(kind, _) => Ok(Wrapping::In(kind, self.tunnel_id)),
            other => Ok(other),
        }
    }
}

pub(crate) fn parse_wrapping(text: &str) -> Result<Wrapping> {
    match text.trim().to_lowercase().as_str() {
        "none" | "plain" => Ok(Wrapping::Plain),
        _ => text.parse::<TunnelKind>().map(|kind| Wrapping::In(kind, 0)),
    }
}

/// Returns `given`, or else the interface's address that shares the longest prefix with `to`. If
/// the interface has none, it returns the unspecified address, from which ARP and NDP may ask.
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

/// Finds the next hop's MAC. It sends ARP or NDP itself, and does not ask the kernel, so that it
/// works on a VLAN that this machine has no interface on.
fn resolve(interface: &Interface, from: Address, to: Address, vlan: Option<u16>) -> Result<Mac> {
    let (socket, NextHop { neighbour, asker }) =
        (PacketSocket::open(interface)?, interface.next_hop(from, to));
    let tagging = Addressing { vlan, ..Addressing::default() };
    let question = neighbour::question(Station { address: asker, mac: interface.mac }, neighbour);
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
    let protocol = if neighbour.is_ipv4() { "ARP" } else { "NDP" };
    Err(Error::new(format!("{neighbour} does not answer {protocol} on {}", interface.name))
        .fix("check --to, --vlan and the cable, or give the MAC with --dst-mac"))
}
