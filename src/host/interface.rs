//! Looks up a network interface's settings and counters, and changes the few offloads that get in
//! the way.

use super::drops::{DropCounters, InterfaceDrops};
use super::stacking::{self, Layer};
use super::{is_routable, netlink};
use crate::sys::{Ethtool, EthtoolWords, ethtool};
use crate::units::Rate;
use crate::wire::{Address, Ethernet, Mac};
use crate::{Context, Error, Result};
use netlink_packet_route::link::{
    LinkAttribute, LinkFlags, LinkLayerType, LinkMessage, LinkXdp, Prop,
};
use std::fs::read_to_string;
use std::path::{Path, PathBuf};

const STRIPS_VLAN_TAGS: u32 = 1 << 8;

/// An Ethernet interface, as it was when it was looked up.
#[derive(Debug, Clone, Default)]
pub struct Interface {
    /// Its name.
    pub name: String,
    /// Its index.
    pub index: u32,
    /// Its Ethernet address.
    pub mac: Mac,
    /// Its MTU.
    pub mtu: usize,
    /// How many RX queues are in use.
    pub rx_queues: u32,
    /// How many TX queues are in use.
    pub tx_queues: u32,
    /// The devices that it is stacked on: a bond's members, or a VLAN device's parent.
    pub lower_devices: Vec<String>,
    /// The link's speed, if the driver knows it.
    pub speed: Option<Rate>,
    /// Whether it is up.
    pub is_up: bool,
    /// Whether it is up and has a carrier.
    pub has_carrier: bool,
    /// The id of the XDP program on it.
    pub xdp_program: Option<u32>,
    /// Its addresses.
    pub addresses: Vec<Address>,
    /// The sysctls by which the server forwards IP packets that arrive on it, or on a device above it.
    pub forwarding: Vec<String>,
    /// The frames that it has received.
    pub rx_packets: u64,
    /// The frames that the NIC or the kernel has dropped on the way in.
    pub rx_dropped: u64,
    /// The frames that the NIC or the kernel has dropped on the way out.
    pub tx_dropped: u64,
    is_stacked_kind: bool,
    drops: DropCounters,
}

/// The result of [`Interface::next_hop`].
#[derive(Debug, Clone, Copy)]
pub struct NextHop {
    /// The neighbour's address.
    pub neighbour: Address,
    /// The address to ask from, which is of the same family.
    pub asker: Address,
}

impl Interface {
    /// The largest MTU that Spillway is sized for. Longer frames may arrive cut short.
    pub const MAX_MTU: usize = 9216;

    /// Looks up the interface called `name`.
    pub fn find(name: &str) -> Result<Self> {
        let links = netlink::links().context("cannot list the interfaces")?;
        let Some(link) = links.iter().find(|link| names(link).any(|own| own == name)) else {
            let known: Vec<_> = links.iter().filter_map(|link| names(link).next()).collect();
            return Err(Error::new(format!("there is no interface {name:?}"))
                .fix(format!("name one of: {}", known.join(", "))));
        };
        if !matches!(link.header.link_layer_type, LinkLayerType::Ether | LinkLayerType::Loopback) {
            return Err(Error::new(format!("{name} does not carry Ethernet frames"))
                .fix("name the Ethernet port that faces the switch"));
        }
        let addresses = netlink::addresses().context("cannot list the host's addresses")?;
        Ok(Self::read(link, &links, &addresses))
    }

    /// Looks the same interface up again. `None` means that it is gone.
    pub fn refresh(&self) -> Result<Option<Self>> {
        Ok(Self::refresh_all([self])?.remove(0))
    }

    /// Like [`Self::refresh`] for several interfaces, but lists the kernel's links and addresses
    /// only once.
    pub fn refresh_all<'a>(
        interfaces: impl IntoIterator<Item = &'a Self>,
    ) -> Result<Vec<Option<Self>>> {
        let links = netlink::links().context("cannot list the interfaces")?;
        let addresses = netlink::addresses().context("cannot list the host's addresses")?;
        let refresh = |known: &Self| {
            let link = links.iter().find(|link| link.header.index == known.index)?;
            Some(Self::read(link, &links, &addresses))
        };
        Ok(interfaces.into_iter().map(refresh).collect())
    }

    /// The indexes of all interfaces that have a carrier. It is quicker than looking each one up.
    pub fn with_carrier() -> Result<Vec<u32>> {
        let links = netlink::links().context("cannot list the interfaces")?;
        let live = links.iter().filter(|link| link.header.flags.contains(LinkFlags::LowerUp));
        Ok(live.map(|link| link.header.index).collect())
    }

    fn read(link: &LinkMessage, all: &[LinkMessage], addresses: &[netlink::OwnAddress]) -> Self {
        let mut this = Self {
            index: link.header.index,
            mac: mac(link).unwrap_or_default(),
            is_up: link.header.flags.contains(LinkFlags::Up),
            has_carrier: link.header.flags.contains(LinkFlags::LowerUp),
            lower_devices: (stacking::lower_devices(link, all).into_iter())
                .filter_map(|lower| names(lower).next().map(String::from))
                .collect(),
            is_stacked_kind: stacking::is_stacked_kind(link),
            drops: DropCounters::of(link, all),
            ..Self::default()
        };
        link.attributes.iter().for_each(|attribute| this.note(attribute));
        let own = addresses.iter().filter(|own| own.interface == this.index);
        this.addresses = own.map(|own| own.address).collect();
        this.forwarding = forwarding(&stacking::layers(this.index, all));

        // Netlink gives the queues that exist; fewer may be in use.
        if let Ok([_, _, _, _, rx, tx, _, combined, ..]) = this.ask(Ethtool::GetChannels) {
            (this.rx_queues, this.tx_queues) = (rx + combined, tx + combined);
        }
        (this.rx_queues, this.tx_queues) = (this.rx_queues.max(1), this.tx_queues.max(1));
        this.speed = this.ask(Ethtool::GetSettings).ok().and_then(speed);
        this
    }

    fn note(&mut self, attribute: &LinkAttribute) {
        match attribute {
            LinkAttribute::IfName(name) => self.name.clone_from(name),
            LinkAttribute::Mtu(mtu) => self.mtu = *mtu as usize,
            LinkAttribute::NumRxQueues(queues) => self.rx_queues = *queues,
            LinkAttribute::NumTxQueues(queues) => self.tx_queues = *queues,
            LinkAttribute::Stats64(stats) => {
                self.rx_dropped = stats.rx_dropped + stats.rx_missed_errors;
                self.tx_dropped = stats.tx_dropped;
                self.rx_packets = stats.rx_packets;
            }
            LinkAttribute::Xdp(details) => {
                self.xdp_program = details.iter().find_map(|detail| match detail {
                    LinkXdp::DrvProgId(id) | LinkXdp::SkbProgId(id) => Some(*id),
                    _ => None,
                });
            }
            _ => {}
        }
    }

    /// The frames that the interface, and any devices below it, have lost since `earlier` was
    /// looked up.
    pub fn drops_since(&self, earlier: &Self) -> InterfaceDrops {
        self.drops.since(&earlier.drops)
    }

    /// Whether it is stacked on other devices, as a bond, a bridge or a VLAN device is.
    pub fn is_stacked(&self) -> bool {
        self.is_stacked_kind || !self.lower_devices.is_empty()
    }

    fn ask(&self, command: Ethtool) -> std::io::Result<EthtoolWords> {
        ethtool(&self.name, command, &[])
    }

    /// The longest frame that it can receive, in bytes: the MTU, an Ethernet header and two VLAN
    /// tags.
    pub fn max_frame_len(&self) -> usize {
        self.mtu.min(Self::MAX_MTU) + Ethernet::MAX_LEN
    }

    /// The NUMA node that its NIC is attached to, if the kernel reports one.
    pub fn numa_node(&self) -> Option<u32> {
        read_to_string(self.device()?.join("numa_node")).ok()?.trim().parse().ok()
    }

    /// Its NIC's directory under `/sys`. `None` if `/sys` shows another network namespace's
    /// interfaces.
    pub(super) fn device(&self) -> Option<PathBuf> {
        let own = Path::new("/sys/class/net").join(&self.name);
        (read_to_string(own.join("address")).ok()?.parse() == Ok(self.mac))
            .then(|| own.join("device"))
    }

    /// The neighbour to hand packets from `source` to `target` to, which is a router or `target`
    /// itself, and the address from which to ask for its MAC. With BGP unnumbered, both are IPv6
    /// link-local addresses, even for IPv4 packets.
    pub fn next_hop(&self, source: Address, target: Address) -> NextHop {
        let route = |source| netlink::route_to(self.index, source, target);
        let gateway = route(Some(source)).or_else(|| route(None)).and_then(|it| it.gateway);
        let neighbour = gateway.unwrap_or(target);
        let is_link_local = |it: &Address| !it.is_ipv4() && !is_routable(*it);
        let asker = match neighbour.is_ipv4() == source.is_ipv4() {
            true => source,
            false => self.addresses.iter().copied().find(is_link_local).unwrap_or_default(),
        };
        NextHop { neighbour, asker }
    }

    /// Turns off transmit checksum offload, so that the kernel fills in checksums and cuts segments
    /// itself. A veth otherwise leaves both jobs to its peer, and the forwarder does neither. The
    /// setting outlives the process.
    pub fn finish_packets(&self) -> Result<()> {
        ethtool(&self.name, Ethtool::SetTxChecksum, &[0])
            .map(drop)
            .context(format!("cannot turn off checksum offload on {}", self.name))
    }

    /// Makes the driver replace all its receive buffers, by halving its rings and then restoring them.
    pub(crate) fn renew_receive_buffers(&self) -> std::io::Result<()> {
        const RX_SIZE: usize = 4;
        let usual = self.ask(Ethtool::GetRings)?;
        let mut halved = usual;
        halved[RX_SIZE] /= 2;
        let [halved, restored] =
            [halved, usual].map(|it| ethtool(&self.name, Ethtool::SetRings, &it));
        halved.and(restored).map(drop)
    }

    /// Makes the NIC leave VLAN tags in the frame. The setting outlives the process.
    pub fn keep_vlan_tags(&self) -> Result<()> {
        self.ask(Ethtool::GetFlags)
            .and_then(|[flags, ..]| {
                ethtool(&self.name, Ethtool::SetFlags, &[flags & !STRIPS_VLAN_TAGS])
            })
            .map(drop)
            .context(format!("cannot turn off VLAN stripping on {}", self.name))
    }
}

pub(super) fn mac(link: &LinkMessage) -> Option<Mac> {
    link.attributes.iter().find_map(|attribute| match attribute {
        LinkAttribute::Address(mac) => mac[..].try_into().ok().map(Mac),
        _ => None,
    })
}

/// IPv4 has a setting for each device, and IPv6 has one for the whole server.
fn forwarding(layers: &[Layer<'_>]) -> Vec<String> {
    let is = |path: String, value| {
        read_to_string(format!("/proc/sys/net/{path}")).is_ok_and(|it| it.trim() == value)
    };
    let devices = || layers.iter().filter_map(|it| names(it.link).next());
    let of_ipv4 = devices().filter(|name| is(format!("ipv4/conf/{name}/forwarding"), "1"));
    let has_ipv6 = is("ipv6/conf/all/forwarding".into(), "1")
        && devices().any(|name| is(format!("ipv6/conf/{name}/disable_ipv6"), "0"));
    // `sysctl` writes a dot in a device's name as a slash.
    let of_ipv4 =
        of_ipv4.map(|name| format!("net.ipv4.conf.{}.forwarding", name.replace('.', "/")));
    of_ipv4.chain(has_ipv6.then(|| "net.ipv6.conf.all.forwarding".into())).collect()
}

/// The link's name, then its alternative names.
pub(super) fn names(link: &LinkMessage) -> impl Iterator<Item = &str> {
    link.attributes.iter().flat_map(|attribute| match attribute {
        LinkAttribute::IfName(name) => vec![name.as_str()],
        LinkAttribute::PropList(properties) => (properties.iter())
            .filter_map(|property| match property {
                Prop::AltIfName(name) => Some(name.as_str()),
                _ => None,
            })
            .collect(),
        _ => Vec::new(),
    })
}

/// `struct ethtool_cmd` keeps the speed in Mbit/s, in two halves.
fn speed(settings: EthtoolWords) -> Option<Rate> {
    let mbps = settings[6] << 16 | settings[2] & 0xffff;
    (!matches!(mbps, 0 | 0xffff | u32::MAX)).then(|| Rate::from_mbps(mbps.into()))
}
