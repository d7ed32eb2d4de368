//! Counts the hardware that a remedy takes, and works out when it has paid for itself.

use crate::model::plan::Plan;
use crate::model::scenario::Kind;
use clap::{Args, ValueEnum};
use serde::Serialize;
use spillway::port::{Mode, cost};
use spillway::units::ByteCount;
use spillway::{Error, Result};
use std::collections::BTreeMap;
use std::fmt;

/// The NIC of a node's server, named by its Linux driver.
#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Nic {
    /// NVIDIA ConnectX
    Mlx5,
    /// Broadcom NetXtreme and Thor
    Bnxt,
    /// Intel E810 and E830
    Ice,
}

#[derive(Args)]
pub(super) struct Prices {
    /// The price of one server with its NICs and switch ports, for working out a payback time
    #[arg(long, value_name = "PRICE", requires = "gpu_hour_cost", value_parser = price)]
    server_cost: Option<f64>,
    /// The price of one GPU for one hour, in the same currency. Each host counts as one GPU
    #[arg(long, value_name = "PRICE", requires = "server_cost", value_parser = price)]
    gpu_hour_cost: Option<f64>,
}

/// What all the nodes together take.
#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Hardware {
    /// The servers. Each has up to four ports, or `node_ports`.
    pub servers: usize,
    /// Their ports.
    ports: usize,
    /// The ports of the optional spare servers, one at each switch that has nodes. No other figure
    /// includes those servers.
    spare_ports: usize,
    /// The rate of each port, in Gbit/s.
    port_gbps: f64,
    /// The cores for all ports' workers.
    cores: usize,
    /// The memory for all ports' pools, in bytes.
    memory_bytes: u64,
}

impl Nic {
    /// The best I/O path for frames of `len` bytes.
    pub fn mode(self, len: usize) -> Mode {
        cost::best_mode(&self.to_string(), len)
    }
}

impl fmt::Display for Nic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().expect("none is hidden").get_name())
    }
}

fn price(text: &str) -> Result<f64> {
    let number = text.trim().trim_matches(['$', '€', '£']).trim().replace('_', "").parse().ok();
    number.filter(|it| (1e-6..=1e12).contains(it)).ok_or_else(|| {
        Error::new("that is no price").fix("give a number above 0 with no comma, like 15000 or 2.5")
    })
}

impl Prices {
    /// The days after which the GPU time that is saved has paid for the servers, if both prices are
    /// known and there is a gain.
    pub fn payback_days(&self, servers: usize, gpus: usize, gain_percent: f64) -> Option<f64> {
        let saved_each_day = 24.0 * gpus as f64 * self.gpu_hour_cost? * gain_percent / 100.0;
        let days = servers as f64 * self.server_cost? / saved_each_day;
        (gain_percent > 0.0).then_some((days * 10.0).round() / 10.0)
    }
}

impl Hardware {
    pub fn of(plan: &Plan<'_>) -> Self {
        let (Some(node), settings) = (plan.busiest_node(), plan.settings) else {
            return Self::default();
        };
        let mut by_switch = BTreeMap::<_, usize>::new();
        for port in plan.all(Kind::Node) {
            *by_switch.entry(plan.own_port(port).peer).or_default() += 1;
        }
        let each = plan.ports_per_server();
        let ports = by_switch.values().sum();
        Self {
            servers: by_switch.values().map(|ports| ports.div_ceil(each)).sum(),
            ports,
            spare_ports: by_switch.values().map(|&ports| ports.min(each)).sum(),
            port_gbps: plan.line_rate(node).bps() as f64 / 1e9,
            cores: ports * settings.workers(),
            memory_bytes: ports as u64 * plan.pool(node).0,
        }
    }

    /// The servers, ports and cores, as cells of a table.
    pub fn cells(&self) -> [Option<String>; 3] {
        [self.servers, self.ports, self.cores].map(|it| (self.servers > 0).then(|| it.to_string()))
    }
}

impl fmt::Display for Hardware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { servers, ports, spare_ports, port_gbps, cores, memory_bytes } = *self;
        write!(
            f,
            "Servers: {servers}. Ports of {port_gbps} Gbit/s: {ports}. Cores for workers: {cores}. \
             Memory for pools: {}. An optional spare server at each switch adds ports: {spare_ports}.",
            ByteCount(memory_bytes)
        )
    }
}
