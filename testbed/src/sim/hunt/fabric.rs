//! Draws a case's switches, links and nodes.
//!
//! The senders are at the switch `far`. The receivers' site is one switch, or two leaves under one
//! or two spines. Each spine is a border, with a long-haul link to `far`.

use super::choices::ChoiceReader;

/// A long-haul link carries this many hosts' links, so it drops nothing itself.
pub(super) const SENDERS: u64 = 6;
/// What the fastest port of a node carries, and what one core does with 4 KiB packets, in Mbit/s.
const NODE_PORT: u64 = 400_000;
const NODE_CORE: u64 = 300_000;

/// The hosts' link rate and the RDMA MTU, which the other sizes and times of a case are scaled by.
#[derive(Clone, Copy)]
pub(super) struct Scale {
    pub mbit: u64,
    pub mtu: u64,
    /// A faster fabric has larger buffers and transfers. A unit of size is this many packets.
    pub factor: u64,
}

impl Scale {
    pub fn bytes(self, units: u64) -> u64 {
        units * self.factor * self.mtu
    }

    /// The microseconds that a host's link takes to carry this many units.
    pub fn micros(self, units: u64) -> u64 {
        self.bytes(units) * 8 / self.mbit
    }

    pub fn is_fast(self) -> bool {
        self.mbit >= 25_000
    }
}

pub(super) struct Fabric {
    pub scale: Scale,
    /// The delay of the long haul, in microseconds.
    pub long_haul: u64,
    /// The switches of the receivers' site. With only one, it is both leaves and the border.
    pub borders: &'static [&'static str],
    pub leaves: [&'static str; 2],
    pub links: Vec<String>,
    hosts: Vec<String>,
    nodes: Vec<String>,
}

impl Fabric {
    pub fn new(choices: &mut ChoiceReader<'_>) -> Self {
        let (mbit, factor) = choices.pick([
            (200, 1),
            (1000, 1),
            (10_000, 1),
            (25_000, 2),
            (100_000, 4),
            (400_000, 8),
        ]);
        let mut scale = Scale { mbit, mtu: choices.pick([4096, 1024]), factor };
        scale.mtu = if scale.is_fast() { 4096 } else { scale.mtu };
        let long_haul = choices.pick([10_000, 5000, 2500, 1000, 100]);
        let borders = choices.pick([&["near"][..], &["spine1"], &["spine1", "spine2"]]);
        let leaves = if borders == ["near"] { ["near"; 2] } else { ["leaf1", "leaf2"] };
        let (links, hosts, nodes) = Default::default();
        let mut fabric = Self { scale, long_haul, borders, leaves, links, hosts, nodes };
        let uplink = mbit * choices.pick([4, 2, 1]);
        for border in borders {
            fabric.link(["far", border], SENDERS * mbit, long_haul);
            for leaf in leaves.into_iter().filter(|leaf| leaf != border) {
                fabric.link([border, leaf], uplink, 1);
            }
        }
        fabric
    }

    fn link(&mut self, ends: [&str; 2], mbit: u64, micros: u64) {
        self.links.push(format!(r#"ends = {ends:?}, rate = "{mbit}Mbit", delay = "{micros}us""#));
    }

    /// Adds a host, unless the fabric has it already.
    pub fn attach(&mut self, host: &str, switch: &str, mbit: u64) {
        if !self.hosts.iter().any(|known| known == host) {
            self.link([host, switch], mbit, 1);
            self.hosts.push(host.into());
        }
    }

    /// Gives each border the nodes that `load_mbit` fills to 70%, and up to two more. A switch can
    /// deflect only to its own nodes, so the leaves get nodes too unless the borders steer.
    pub fn add_nodes(&mut self, choices: &mut ChoiceReader<'_>, load_mbit: u64, steers: bool) {
        let port = (self.scale.mbit * if self.scale.is_fast() { 4 } else { 5 }).min(NODE_PORT);
        let count = (10 * load_mbit).div_ceil(7 * port.min(NODE_CORE)) + choices.pick([0, 1, 2]);
        let port = port * choices.pick_fault([5, 3, 2]) / 5;
        let (near, far) = choices.pick([(1, 0), (1, 0), (2, 20), (5, 200)]);
        let delay = if self.scale.is_fast() { near } else { far };
        for switch in if steers { self.borders.to_vec() } else { self.site() } {
            for _ in 0..count {
                let node = format!("node{}", self.nodes.len() + 1);
                self.link([switch, &node], port, delay);
                self.nodes.push(node);
            }
        }
    }

    fn site(&self) -> Vec<&'static str> {
        let leaves = self.leaves.iter().filter(|leaf| !self.borders.contains(leaf));
        self.borders.iter().chain(leaves).copied().collect()
    }

    /// The lists of devices, as a scenario has them.
    pub fn devices(&self) -> String {
        let (Self { hosts, nodes, .. }, switches) = (self, [vec!["far"], self.site()].concat());
        format!("hosts = {hosts:?}\nswitches = {switches:?}\nnodes = {nodes:?}\n")
    }
}
