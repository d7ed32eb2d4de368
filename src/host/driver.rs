//! Queries an interface's driver for its features, settings and counters, without changing
//! anything.

use super::{Dcb, Interface, generic};
use crate::sys::{Ethtool, ethtool, ethtool_driver, ethtool_features, ethtool_statistics};
use std::collections::BTreeMap;
use std::time::Duration;

const NETDEV_GET: u8 = 1;
const NETDEV_INDEX: u16 = 1;
const NETDEV_XDP_FEATURES: u16 = 3;
const NETDEV_ZERO_COPY_SEGMENTS: u16 = 4;

const DEVLINK_GET_PARAMETER: u8 = 38;
const DEVLINK_BUS: u16 = 1;
const DEVLINK_DEVICE: u16 = 2;
const DEVLINK_PARAMETER: u16 = 80;
const DEVLINK_NAME: u16 = 81;
const DEVLINK_VALUES: u16 = 84;
const DEVLINK_VALUE: u16 = 85;
const DEVLINK_DATA: u16 = 86;

/// An interface's driver. A field that the driver does not report is empty, zero or `None`.
#[derive(Debug, Clone, Default)]
pub struct Driver {
    /// The driver's name, such as `mlx5_core`.
    pub name: String,
    /// The NIC's bus address, such as `0000:3b:00.0`.
    pub bus: String,
    /// The driver's XDP features. Kernels report them from Linux 6.3 on.
    pub xdp: Option<XdpFeatures>,
    /// The most RX queues that it can have.
    pub max_queues: u32,
    /// The present size of the NIC's own receive rings, and their largest possible size.
    pub rx_ring: (u32, u32),
    /// How long the NIC may delay the interrupt for a received frame, and whether it adapts that
    /// time to the load.
    pub rx_moderation: (Duration, bool),
    /// The offloads that are on, by the kernel's names, like `rx-lro`.
    pub offloads: Vec<String>,
    /// How many packets each RX queue has received.
    pub queue_packets: Vec<u64>,
    /// Its devlink parameter `enable_roce`.
    pub enable_roce: Option<bool>,
    /// The RDMA device of the same NIC.
    pub rdma_device: Option<String>,
    /// Its priorities and PFC.
    pub dcb: Option<Dcb>,
}

/// What a driver offers to XDP.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct XdpFeatures {
    /// Whether it runs XDP programs that redirect, in native mode.
    pub native: bool,
    /// Whether it also does so for frames that span several buffers.
    pub multi_buffer: bool,
    /// The most buffers that a frame can span in zero-copy mode, or 0 if there is no zero-copy.
    pub zero_copy_buffers: u32,
}

impl Driver {
    /// Whether the interface is a PCI device, and not a virtual one such as a veth or a tap.
    pub fn is_on_pci(&self) -> bool {
        self.bus.contains(':')
    }

    /// Asks the kernel about the driver of `interface`.
    pub fn of(interface: &Interface) -> Self {
        let (name, bus) = ethtool_driver(&interface.name).unwrap_or_default();
        let ask = |command| ethtool(&interface.name, command, &[]).unwrap_or_default();
        let ([max_rx, _, _, max_combined, ..], [max_ring, _, _, _, ring, ..]) =
            (ask(Ethtool::GetChannels), ask(Ethtool::GetRings));
        let [micros, _, _, _, _, _, _, _, _, is_adaptive, ..] = ask(Ethtool::GetCoalescing);
        let mut rdma =
            interface.device().into_iter().flat_map(|it| it.join("infiniband").read_dir());
        Self {
            xdp: xdp_features(interface.index),
            max_queues: max_rx.max(max_combined),
            rx_ring: (ring, max_ring),
            rx_moderation: (Duration::from_micros(micros.into()), is_adaptive != 0),
            offloads: ethtool_features(&interface.name).unwrap_or_default(),
            queue_packets: by_queue(&ethtool_statistics(&interface.name).unwrap_or_default()),
            enable_roce: enable_roce(&bus),
            rdma_device: rdma.find_map(|mut it| it.next()?.ok()?.file_name().into_string().ok()),
            dcb: Dcb::of(&interface.name),
            name,
            bus,
        }
    }
}

fn xdp_features(index: u32) -> Option<XdpFeatures> {
    const REDIRECT: u64 = 1 << 1;
    const ZERO_COPY: u64 = 1 << 3;
    const MULTI_BUFFER: u64 = 1 << 5;
    let answer = generic::ask("netdev", NETDEV_GET, &[(NETDEV_INDEX, &index.to_ne_bytes())])?;
    let value = |kind| generic::find(&answer, kind).next();
    let bits = u64::from_ne_bytes(*value(NETDEV_XDP_FEATURES)?.first_chunk()?);
    let segments = value(NETDEV_ZERO_COPY_SEGMENTS).and_then(|it| it.first_chunk().copied());
    Some(XdpFeatures {
        native: bits & REDIRECT != 0,
        multi_buffer: bits & MULTI_BUFFER != 0,
        zero_copy_buffers: segments.map_or((bits & ZERO_COPY != 0).into(), u32::from_ne_bytes),
    })
}

fn enable_roce(bus: &str) -> Option<bool> {
    let [kind, device, name] = ["pci", bus, "enable_roce"].map(generic::text);
    let question = [(DEVLINK_BUS, &kind[..]), (DEVLINK_DEVICE, &device), (DEVLINK_NAME, &name)];
    read_flag(&generic::ask("devlink", DEVLINK_GET_PARAMETER, &question)?)
}

/// Reads a boolean devlink parameter. It is true if its value has a data attribute, even an empty
/// one.
fn read_flag(answer: &[u8]) -> Option<bool> {
    let path = [DEVLINK_PARAMETER, DEVLINK_VALUES, DEVLINK_VALUE];
    let value =
        path.into_iter().try_fold(answer, |outer, kind| generic::find(outer, kind).next())?;
    Some(generic::find(value, DEVLINK_DATA).next().is_some())
}

/// Finds each RX queue's packet count among a driver's counters. Drivers name these counters
/// differently, so it tries the usual spellings, in which `#` is the queue's number.
fn by_queue(statistics: &[(String, u64)]) -> Vec<u64> {
    const SPELLINGS: [&str; 9] = [
        "rx#_packets",
        "rx#_xsk_packets",
        "rx#_xdp_redirect",
        "rx-#.packets",
        "rx_queue_#_packets",
        "rx_queue_#_xdp_packets",
        "queue_#_rx_cnt",
        "[#]: rx_ucast_packets",
        "rx-#.rx_packets",
    ];
    let mut queues = BTreeMap::new();
    for (name, count) in statistics {
        let number = |spelling: &str| {
            let (before, after) = spelling.split_once('#')?;
            name.strip_prefix(before)?.strip_suffix(after)?.parse::<u16>().ok()
        };
        if let Some(queue) = SPELLINGS.into_iter().find_map(number) {
            let known = queues.entry(queue).or_insert(0);
            *known = (*count).max(*known);
        }
    }
    queues.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queues_packets_are_found_under_each_drivers_name_for_them() {
        let names = ["rx_packets", "rx1_packets", "rx0_packets", "tx0_packets", "rx0_xsk_packets"];
        let statistics =
            Vec::from_iter(names.map(String::from).into_iter().zip([99, 7, 3, 99, 50]));
        assert_eq!(by_queue(&statistics), [50, 7]);
    }

    #[test]
    fn a_devlink_flag_is_true_only_with_data() {
        let answer = |value: &[(u16, &[u8])]| {
            let nest = |inner: Vec<u8>, kind| generic::encode(&[(kind, &inner)]);
            [DEVLINK_VALUE, DEVLINK_VALUES, DEVLINK_PARAMETER]
                .into_iter()
                .fold(generic::encode(value), nest)
        };
        let mode = (87, &[1][..]);
        assert_eq!(read_flag(&answer(&[mode, (DEVLINK_DATA, &[])])), Some(true));
        assert_eq!((read_flag(&answer(&[mode])), read_flag(&[])), (Some(false), None));
    }
}
