//! Looks up a network interface's settings and counters, and changes the few offloads that get in
//! the way.

use super::drops::{DropCounters, InterfaceDrops};
use super::{netlink, stacking};
use crate::sys::{Ethtool, ethtool};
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
    /// Whether the NIC takes VLAN tags off before XDP sees the frame.
    pub strips_vlan_tags: bool,
    /// The id of the XDP program on it.
    pub xdp_program: Option<u32>,
    /// Its addresses.
    pub addresses: Vec<Address>,
    /// The addresses of the VLAN devices on top of it.
    pub vlan_addresses: Vec<Address>,
    /// The frames that it has received.
    pub rx_packets: u64,
    /// The frames that the NIC or the kernel has dropped on the way in.
    pub rx_dropped: u64,
    /// The frames that the NIC or the kernel has dropped on the way out.
    pub tx_dropped: u64,
    is_stacked_kind: bool,
    drops: DropCounters,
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
        let vlans = stacking::vlans_on(link, all);
        let above = addresses.iter().filter(|it| vlans.contains(&it.interface));
        this.vlan_addresses = above.map(|it| it.address).collect();

        // Netlink gives the queues that exist; fewer may be in use.
        if let Ok([_, _, _, _, rx, tx, _, combined, ..]) = this.ask(Ethtool::GetChannels) {
            (this.rx_queues, this.tx_queues) = (rx + combined, tx + combined);
        }
        (this.rx_queues, this.tx_queues) = (this.rx_queues.max(1), this.tx_queues.max(1));
        this.speed = this.ask(Ethtool::GetSettings).ok().and_then(speed);
        this.strips_vlan_tags =
            this.ask(Ethtool::GetFlags).is_ok_and(|[flags, ..]| flags & STRIPS_VLAN_TAGS != 0);
        this
    }

    fn note(&mut self, attribute: &LinkAttribute) {
        match attribute {
            LinkAttribute::IfName(name) => self.name.clone_from(name),
            LinkAttribute::Address(mac) => self.mac = Mac(mac[..].try_into().unwrap_or_default()),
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

    fn ask(&self, command: Ethtool) -> std::io::Result<[u32; 15]> {
        ethtool(&self.name, command, 0)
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

    /// The neighbour to hand packets for `target` to: a router, or `target` itself.
    pub fn next_hop(&self, target: Address) -> Address {
        netlink::gateway(self.index, target).unwrap_or(target)
    }

    /// Turns off transmit checksum offload, so that the kernel fills in checksums and cuts segments
    /// itself. A veth otherwise leaves both jobs to its peer, and the forwarder does neither. The
    /// setting outlives the process.
    pub fn finish_packets(&self) -> Result<()> {
        ethtool(&self.name, Ethtool::SetTxChecksum, 0)
            .map(drop)
            .context(format!("cannot turn off checksum offload on {}", self.name))
    }

    /// Makes the NIC leave VLAN tags in the frame. The setting outlives the process.
    pub fn keep_vlan_tags(&self) -> Result<()> {
        self.ask(Ethtool::GetFlags)
            .and_then(|[flags, ..]| {
                ethtool(&self.name, Ethtool::SetFlags, flags & !STRIPS_VLAN_TAGS)
            })
            .map(drop)
            .context(format!("cannot turn off VLAN stripping on {}", self.name))
    }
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
fn speed(settings: [u32; 15]) -> Option<Rate> {
    let mbps = settings[6] << 16 | settings[2] & 0xffff;
    (!matches!(mbps, 0 | 0xffff | u32::MAX)).then(|| Rate::from_mbps(mbps.into()))
}
