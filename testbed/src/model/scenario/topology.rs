//! Represents a scenario as a graph, and derives its addresses and shortest paths.

use crate::model::scenario::{Kind, Scenario, Settings};
use spillway::wire::{Address, Mac, Prefix};
use std::collections::VecDeque;

/// With more links than this, 198.18.0.0/15 has too few /24s.
const MAX_WIDE_LINKS: usize = 500;

/// The MTU of every link. It has room for a full RDMA packet in any tunnel.
pub(crate) const MTU: usize = 4400;

pub(crate) struct Topology {
    pub devices: Vec<Device>,
}

pub(crate) struct Device {
    pub name: String,
    pub kind: Kind,
    pub ports: Vec<Port>,
}

/// One end of a link. Link number `n` is the networks 198.18.`n`.0/24 and 2001:db8:`n`::/64,
/// counting from 1. Its first switch is host 1 on them, and the other end is host 2.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Port {
    /// The link's index among the scenario's links.
    pub link: usize,
    /// The device at the other end.
    pub peer: usize,
    host: u8,
    /// Whether the link's IPv4 network is a /30 and not a /24, as in a large simulation.
    is_narrow: bool,
}

impl Port {
    pub fn address(self, ipv6: bool) -> Address {
        let [high, low] = (self.link as u16 + 1).to_be_bytes();
        match ipv6 {
            true => Address([0x20, 1, 0xd, 0xb8, high, low, 0, 0, 0, 0, 0, 0, 0, 0, 0, self.host]),
            false => {
                let number = (self.link as u32 + 1) << (32 - self.prefix_len(false));
                let [_, b, c, d] = (number + u32::from(self.host)).to_be_bytes();
                [198, 18 + b, c, d].into()
            }
        }
    }

    pub fn prefix(self, ipv6: bool) -> Prefix {
        Prefix::new(self.address(ipv6), self.prefix_len(ipv6))
    }

    fn prefix_len(self, ipv6: bool) -> u8 {
        match (ipv6, self.is_narrow) {
            (true, _) => 64,
            (false, true) => 30,
            (false, false) => 24,
        }
    }

    pub fn mac(self) -> Mac {
        let [high, low] = (self.link as u16 + 1).to_be_bytes();
        Mac([2, 0, 0, high, low, self.host])
    }

    /// Returns the port at the other end of the link. `device` is the device that has this port.
    pub fn opposite(self, device: usize) -> Self {
        Self { peer: device, host: 3 - self.host, ..self }
    }
}

impl Topology {
    /// The scenario's links must have been checked.
    pub fn new(scenario: &Scenario) -> Self {
        let device = |(name, kind): (&spillway::document::Spanned<String>, _)| Device {
            name: name.get_ref().clone(),
            kind,
            ports: Vec::new(),
        };
        let mut devices: Vec<_> = scenario.devices().map(device).collect();
        for (link, ends) in scenario.links.iter().map(|link| link.ends.get_ref()).enumerate() {
            let mut ends =
                [0, 1].map(|end| scenario.find(&ends[end]).expect("links have been checked"));
            ends.sort_by_key(|(_, kind)| *kind != Kind::Switch);
            let port = Port {
                link,
                peer: ends[1].0,
                host: 1,
                is_narrow: scenario.links.len() > MAX_WIDE_LINKS,
            };
            devices[ends[0].0].ports.push(port);
            devices[ends[1].0].ports.push(port.opposite(ends[0].0));
        }
        Self { devices }
    }

    /// The number of links from each device to `target`.
    pub fn distances(&self, target: usize) -> Vec<Option<usize>> {
        self.distances_by(target, |_| true)
    }

    /// The same over only the links that are `usable`.
    fn distances_by(&self, target: usize, usable: impl Fn(usize) -> bool) -> Vec<Option<usize>> {
        let mut distances = vec![None; self.devices.len()];
        let mut frontier = VecDeque::from([(target, 0)]);
        while let Some((device, distance)) = frontier.pop_front() {
            if distances[device].is_none() {
                distances[device] = Some(distance);
                let ports = self.devices[device].ports.iter().filter(|port| usable(port.link));
                frontier.extend(ports.map(|port| (port.peer, distance + 1)));
            }
        }
        distances
    }

    /// Labels each device with its connected component: devices with a path between them get the
    /// same number.
    pub fn components(&self) -> Vec<Option<usize>> {
        self.components_by(|_| true)
    }

    /// The same over only the links that are `usable`.
    fn components_by(&self, usable: impl Fn(usize) -> bool) -> Vec<Option<usize>> {
        let mut components = vec![None; self.devices.len()];
        while let Some(first) = components.iter().position(Option::is_none) {
            for (component, distance) in
                components.iter_mut().zip(self.distances_by(first, &usable))
            {
                *component = component.or(distance.map(|_| first));
            }
        }
        components
    }

    /// Numbers each device's site, from 0. Long-haul links divide a fabric into sites.
    pub fn sites(&self, scenario: &Scenario, settings: &Settings) -> Vec<usize> {
        let is_local =
            Vec::from_iter(scenario.links.iter().map(|it| !scenario.is_long_haul(it, settings)));
        let mut firsts = Vec::new();
        let number = |first| {
            firsts.iter().position(|it| *it == first).unwrap_or_else(|| {
                firsts.push(first);
                firsts.len() - 1
            })
        };
        self.components_by(|link| is_local[link]).into_iter().map(number).collect()
    }

    /// The two devices on a link, each with its port.
    pub fn ends_of(&self, link: usize) -> impl Iterator<Item = (usize, Port)> {
        let end = move |(number, device): (usize, &Device)| {
            Some((number, *device.ports.iter().find(|port| port.link == link)?))
        };
        self.devices.iter().enumerate().filter_map(end)
    }

    /// The name of the interface of `device` at `port`: `to-PEER` if that fits in 15 characters and
    /// is unique, and otherwise `linkN`.
    pub fn interface_name(&self, device: usize, port: Port) -> String {
        let name = format!("to-{}", self.devices[port.peer].name);
        let parallel = self.devices[device].ports.iter().filter(|it| it.peer == port.peer).count();
        if name.len() <= 15 && parallel == 1 { name } else { format!("link{}", port.link + 1) }
    }
}
