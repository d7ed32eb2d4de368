//! One run of one variant of a scenario: who takes part, and what its nodes are told.

use super::topology::{Port, Topology};
use crate::Namespace;
use crate::scenario::{Feedback, Kind, Scenario, Settings};
use forwarder::config::Steer;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

/// Room for a full RDMA packet in any tunnel.
pub(crate) const MTU: usize = 4400;

pub(crate) struct Plan<'a> {
    pub scenario: &'a Scenario,
    pub settings: &'a Settings,
    pub topology: Topology,
    /// Whether hosts' kernels have addresses and routes, for people's own programs. Otherwise the
    /// lab's hosts use the links alone, and switches are told every MAC.
    pub is_standing: bool,
    pub is_simulated: bool,
    /// Whether only the bystanders send, to show their time alone.
    pub is_for_bystanders: bool,
    /// Which run of the variant this is, from 0. The runs take its seeds in turn.
    pub repeat: u32,
    /// Where switches write a capture of each port.
    pub captures: Option<&'a Path>,
    /// The namespaces of the first hosts, where those are guests.
    pub guests: &'a [Arc<Namespace>],
}

impl<'a> Plan<'a> {
    pub fn new(scenario: &'a Scenario, settings: &'a Settings) -> Self {
        Self {
            scenario,
            settings,
            topology: Topology::new(scenario),
            is_standing: false,
            is_simulated: false,
            is_for_bystanders: false,
            repeat: 0,
            captures: None,
            guests: &[],
        }
    }

    pub fn kind(&self, device: usize) -> Kind {
        self.topology.devices[device].kind
    }

    /// Whether `device` takes part in this variant.
    pub fn includes(&self, device: usize) -> bool {
        self.settings.use_nodes || self.kind(device) != Kind::Node
    }

    /// The devices of one kind that take part.
    pub fn all(&self, kind: Kind) -> impl Iterator<Item = usize> {
        (0..self.topology.devices.len())
            .filter(move |&it| self.kind(it) == kind && self.includes(it))
    }

    /// The key of a device's hashes.
    pub fn seed(&self, device: usize) -> u32 {
        let Settings { seed, seeds, .. } = *self.settings;
        (u32::from(seed) + self.repeat % u32::from(seeds)) << 16 | device as u32
    }

    /// The length of a full data packet's frame.
    pub fn frame_len(&self) -> usize {
        self.settings.rdma_mtu.0 + if self.settings.ipv6 { 78 } else { 58 }
    }

    /// How long after the flows' end a packet may still be on its way.
    pub fn time_to_settle(&self) -> Duration {
        self.settings.max_hold.0.min(self.settings.time_limit.0) + Duration::from_secs(3)
    }

    /// Whether the hosts are kernels, which answer ARP and send what they like.
    pub(super) fn has_kernel_hosts(&self) -> bool {
        self.is_standing || !self.guests.is_empty()
    }

    pub fn ports(&self, device: usize) -> impl Iterator<Item = Port> {
        self.topology.devices[device].ports.iter().copied().filter(|port| self.includes(port.peer))
    }

    /// The place of `link` among the ports of `device`.
    pub fn port_number(&self, device: usize, link: usize) -> usize {
        self.ports(device).position(|port| port.link == link).expect("the device is on the link")
    }

    pub fn capture_path(&self, switch: usize, port: Port) -> Option<PathBuf> {
        let (device, port) =
            (&self.topology.devices[switch].name, self.topology.interface_name(switch, port));
        Some(self.captures?.join(format!("{}-{device}-{port}.pcap", self.settings.name)))
    }

    pub fn node_feedback(&self) -> &'static str {
        match self.settings.feedback {
            _ if self.settings.steer => "steered",
            Feedback::Credit => "credit",
            Feedback::Bounce => "bounce",
        }
    }

    pub fn node_flags(&self, node: usize) -> Vec<String> {
        let Settings { node_pool, max_hold, io, .. } = self.settings;
        let own = self.topology.devices[node].ports[0];
        let link = &self.scenario.links[own.link];
        let feedback = self.node_feedback();
        let mut flags = vec![
            format!("--pool={}", node_pool.0),
            format!("--rate={}", link.rate.bps()),
            format!("--max-hold={}ns", max_hold.0.as_nanos()),
            format!("--io={io}"),
            format!("--feedback={feedback}"),
            "--history".into(),
            format!("--grant-timeout={}ns", self.settings.credit_timeout.0.as_nanos()),
        ];
        flags.extend(self.settings.ecn.then(|| format!("--ecn={}", self.settings.ecn_thresholds)));
        flags.extend((!self.settings.shed).then(|| "--no-shed".into()));
        if self.settings.steer {
            flags.push(format!("--mark-tunnel={}", Steer::MARK_TUNNEL));
            let hosts = self.ports(own.peer).filter(|port| self.kind(port.peer) == Kind::Host);
            flags.extend(hosts.map(|port| {
                let rate = self.scenario.links[port.link].rate.bps();
                format!("--prefix-rate={}={rate}", port.prefix(self.settings.ipv6).network())
            }));
        }
        flags
    }
}
