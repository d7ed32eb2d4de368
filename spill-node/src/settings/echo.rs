//! The flags of echo mode (`--feedback echo`).

use clap::Args;
use reinjector::Config;
use reinjector::{MarkerSources, is_routable};
use spillway::units::ByteCount;
use spillway::wire::{Address, Prefix};
use spillway::{Error, Result};
use std::sync::Arc;

/// A smaller window could not hold one packet at the usual MTU, so its unit is probably missing.
pub(super) const LEAST_WINDOW: ByteCount = ByteCount(1500);

#[derive(Args)]
#[command(next_help_heading = "Echo")]
pub(crate) struct EchoFlags {
    /// The most bytes in flight to each receiver in each traffic class and VLAN; repeat it as
    /// PREFIX=SIZE to give a network another size
    ///
    /// The window must fit in the switch's queue for that class. A receiver gets about 7/8 of a
    /// window in each round trip of a ping: 512KiB over 100 µs carries 37 Gbit/s. The longest matching
    /// prefix applies, and each receiver in it has its own window of that size.
    #[arg(long, value_name = "SIZE", default_value = "512KiB", value_parser = parse_window, value_delimiter = ',')]
    window: Vec<(Option<Prefix>, ByteCount)>,
    /// The number of ports, on all nodes together, over which the switches may spread one
    /// receiver's packets [default: the number of this node's interfaces]
    ///
    /// Each port uses an equal share of the window: with 4, a window of 512KiB gives each port
    /// 128KiB. Give 1 if the switches send each receiver's packets to one port only.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    shared_by: Option<u16>,
    /// The source address of markers, which are the pings that follow the data; at most one for
    /// IPv4 and one for IPv6 [default: the interface's own]
    ///
    /// Receivers must have a route to this address, and the route must lead only to this node.
    #[arg(long, value_name = "ADDR", value_parser = parse_source, value_delimiter = ',')]
    pub marker_source: Vec<Address>,
}

impl EchoFlags {
    /// Rejects flags that contradict each other.
    pub fn check(&self, anycast: &[Address]) -> Result<()> {
        let mut networks = foldhash::HashSet::default();
        if let Some((network, _)) = self.window.iter().find(|it| !networks.insert(it.0)) {
            let hosts = network.map_or("all hosts".into(), |it| it.to_string());
            return Err(Error::new(format!("--window gives {hosts} two sizes"))
                .fix("give one plain size, and one PREFIX=SIZE for each network"));
        }
        for &source in &self.marker_source {
            if self.sources().of_family(source.is_ipv4()) != Some(source) {
                return Err(Error::new(format!(
                    "--marker-source {source} is the second address of its IP version"
                ))
                .fix("give at most one IPv4 address and one IPv6 address"));
            }
            if anycast.contains(&source) {
                return Err(Error::new(format!(
                    "--marker-source {source} is an --anycast address, so other nodes would get its replies"
                ))
                .fix("give an address that only this node has"));
            }
        }
        Ok(())
    }

    pub fn sources(&self) -> MarkerSources {
        MarkerSources::among(self.marker_source.iter().copied())
    }

    /// Describes the windows for the start-up log. `ports` is the node's number of interfaces.
    pub fn describe(&self, ports: usize) -> String {
        let networks = self.window.iter().filter(|it| it.0.is_some()).count();
        let others = match networks {
            0 => String::new(),
            _ => format!(" (networks with their own: {networks})"),
        };
        let shared = match self.sharers(ports) {
            1 => String::new(),
            sharers => format!(", shared by {sharers} ports"),
        };
        format!("a window of {} for each host{others}{shared}", self.plain_window())
    }

    /// The key of the first of these flags that differs from its default.
    pub fn first_set(&self) -> Option<&'static str> {
        let keys = [
            ("window", self.window != [(None, ByteCount(512 << 10))]),
            ("shared_by", self.shared_by.is_some()),
            ("marker_source", !self.marker_source.is_empty()),
        ];
        keys.into_iter().find_map(|(key, is_set)| is_set.then_some(key))
    }

    /// One port's share of the smallest window.
    pub fn least_share(&self, ports: usize) -> ByteCount {
        let least = self.window.iter().map(|it| it.1).fold(self.plain_window(), ByteCount::min);
        ByteCount(least.0 / self.sharers(ports))
    }

    fn plain_window(&self) -> ByteCount {
        self.window.iter().find(|it| it.0.is_none()).map_or(ByteCount(512 << 10), |it| it.1)
    }

    fn sharers(&self, ports: usize) -> u64 {
        self.shared_by.map_or(ports as u64, u64::from)
    }

    /// Puts one port's share of each window into `config`. `ports` is the node's number of
    /// interfaces.
    pub fn apply(&self, ports: usize, config: &mut Config) {
        let share = |window: ByteCount| ByteCount(window.0 / self.sharers(ports));
        config.window = Some(share(self.plain_window()));
        config.prefix_windows =
            Arc::new(self.window.iter().filter_map(|it| Some((it.0?, share(it.1)))).collect());
    }
}

fn parse_window(text: &str) -> Result<(Option<Prefix>, ByteCount)> {
    let (network, size) = match text.split_once('=') {
        Some((network, size)) => (Some(super::parse_network(network)?.network()), size),
        None => (None, text),
    };
    match size.parse()? {
        size if size < LEAST_WINDOW => {
            Err(Error::new(format!("a window of {size} holds no packet"))
                .fix("give the room in the switch's queue, with its unit, like 512KiB"))
        }
        size => Ok((network, size)),
    }
}

fn parse_source(text: &str) -> Result<Address> {
    Some(text.parse()?).filter(|it| is_routable(*it)).ok_or_else(|| {
        Error::new("no receiver could answer that address")
            .fix("give a unicast address that is routed to this node")
    })
}
