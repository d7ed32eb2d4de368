//! The flags for routed packets, which get a window.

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
#[command(next_help_heading = "Routed packets")]
pub(crate) struct EchoFlags {
    /// An upper limit on the bytes in flight to each receiver in each traffic class and VLAN; repeat
    /// it as PREFIX=SIZE to give a network another limit [default: no limit]
    ///
    /// The window sizes itself, so a limit is rarely needed. A receiver gets at most one limit's
    /// worth in each round trip of a ping. The node's workers and ports share the limit. The longest
    /// matching prefix applies, to each receiver in it separately.
    #[arg(long, value_name = "SIZE", value_parser = parse_window, value_delimiter = ',')]
    window: Vec<(Option<Prefix>, ByteCount)>,
    /// The source address of markers, which are the pings that follow the data; at most one for
    /// IPv4 and one for IPv6 [default: the one that the kernel would choose for each receiver]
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

    /// Describes the windows for the start-up log.
    pub fn describe(&self) -> String {
        let limit = self.plain_limit().map(|it| format!(", up to {it}")).unwrap_or_default();
        let others = match self.window.iter().filter(|it| it.0.is_some()).count() {
            0 => String::new(),
            networks => format!(" (networks with a limit of their own: {networks})"),
        };
        format!("routed packets get a window that sizes itself{limit}{others}")
    }

    /// The key of the first of these flags that is set.
    pub fn first_set(&self) -> Option<&'static str> {
        let keys = [("window", self.window.len()), ("marker_source", self.marker_source.len())];
        keys.into_iter().find_map(|(key, values)| (values > 0).then_some(key))
    }

    fn plain_limit(&self) -> Option<ByteCount> {
        self.window.iter().find(|it| it.0.is_none()).map(|it| it.1)
    }

    pub fn apply(&self, config: &mut Config) {
        config.window = self.plain_limit();
        config.prefix_windows =
            Arc::new(self.window.iter().filter_map(|it| Some((it.0?, it.1))).collect());
    }
}

pub(super) fn parse_window(text: &str) -> Result<(Option<Prefix>, ByteCount)> {
    let (network, size) = match text.split_once('=') {
        Some((network, size)) => (Some(super::parse_network(network)?.network()), size),
        None => (None, text),
    };
    match size.parse()? {
        size if size < LEAST_WINDOW => {
            Err(Error::new(format!("a window of {size} holds no packet"))
                .fix("give the limit with its unit, like 512KiB, or give none"))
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
