//! An engine's settings. The daemon makes them from its flags, and the simulator from a scenario.

use super::MarkerSources;
use crate::Config;
use spillway::units::Rate;
use spillway::wire::{Mac, Prefix};

/// The settings that all the engines of a node share. The default is that of `spill-node run`.
#[derive(Debug, Clone)]
pub struct EngineConfig {
    /// How packets are queued and paced.
    pub queues: Config,
    /// The GRE key, ERSPAN session or VNI of the tunnel that brings copies of marked packets.
    pub mark_tunnel: Option<u32>,
    /// A tunnel also brings copies of marked packets if its outer source or destination is in this
    /// network. This serves tunnels that have no key.
    pub mark_address: Option<Prefix>,
    /// Pairs of DSCPs: one that a packet arrives with, and the one that it then leaves with.
    pub remarks: Vec<(u8, u8)>,
    /// For each port, the MAC to send to. A port without one sends each packet back to the
    /// neighbour that it came from.
    pub gateways: Vec<Option<Mac>>,
    /// The networks that packets may be sent toward. An empty list allows every destination.
    pub allow_to: Vec<Prefix>,
    /// The addresses that markers come from, in preference to the interface's own.
    pub marker_sources: MarkerSources,
    /// In echo mode, whether each shard keeps the packets that it receives, whatever their
    /// destination. It cannot be changed once the engines are made.
    pub splits_hosts: bool,
}

impl EngineConfig {
    /// The settings of a shard's queues, if a host's packets are split among this many shards. Each
    /// gets an equal share of every window and prefix rate.
    pub(super) fn share_of_queues(&self, shards: usize) -> Config {
        let (mut queues, shards) = (self.queues.clone(), shards as u64);
        queues.window.0 /= shards;
        queues.prefix_windows.iter_mut().for_each(|(_, window)| window.0 /= shards);
        queues
            .prefix_rates
            .iter_mut()
            .for_each(|(_, rate)| *rate = Rate::from_bps(rate.bps() / shards));
        queues
    }
}

impl Default for EngineConfig {
    fn default() -> Self {
        Self {
            queues: Config { episodes: 1024, ..Config::default() },
            mark_tunnel: None,
            mark_address: None,
            remarks: Vec::new(),
            gateways: Vec::new(),
            allow_to: Vec::new(),
            marker_sources: MarkerSources::default(),
            splits_hosts: false,
        }
    }
}
