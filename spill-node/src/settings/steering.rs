//! The flags for a stock switch that steers traffic through the node.

use clap::Args;
use spillway::units::Rate;
use spillway::wire::Prefix;
use spillway::{Error, Result};

#[derive(Args)]
#[command(next_help_heading = "Steering")]
pub(crate) struct SteeringFlags {
    /// The highest rate at which to send to a network, like 198.18.2.0/24=100G; may be repeated
    ///
    /// The longest matching prefix applies. Deflected packets for the network's hosts share one queue
    /// for each class, so feedback about one host slows all of them. Routed packets share only the
    /// rate. The limit does not apply to the queues that a switch names in its grants.
    #[arg(long, value_name = "PREFIX=RATE", value_parser = parse_prefix_rate, value_delimiter = ',')]
    pub prefix_rate: Vec<(Prefix, Rate)>,
    /// Rewrite one DSCP to another as packets pass through the node, like 26=10; may be repeated
    ///
    /// The new DSCP decides which queue a packet joins, and which PFC priority pauses it.
    #[arg(long, value_name = "FROM=TO", value_parser = parse_remark, value_delimiter = ',')]
    pub remark: Vec<(u8, u8)>,
}

impl SteeringFlags {
    /// Rejects flags that contradict each other.
    pub fn check(&self) -> Result<()> {
        let mut networks = foldhash::HashSet::default();
        if let Some((prefix, _)) =
            self.prefix_rate.iter().find(|it| !networks.insert(it.0.network()))
        {
            return Err(Error::new(format!("--prefix-rate gives {} two rates", prefix.network()))
                .fix("give each network one"));
        }
        for &(from, to) in &self.remark {
            // A bounced packet is remarked a second time, which must not change its DSCP again.
            let is_clash = |it: &&(u8, u8)| (it.0 == from || it.0 == to) && it.1 != to;
            if let Some((other_from, other_to)) = self.remark.iter().find(is_clash) {
                return Err(Error::new(format!(
                    "--remark {from}={to} clashes with --remark {other_from}={other_to}"
                ))
                .fix("give each DSCP one target, which is not itself remarked"));
            }
        }
        Ok(())
    }
}

fn parse_prefix_rate(text: &str) -> Result<(Prefix, Rate)> {
    let (prefix, rate) = text
        .split_once('=')
        .ok_or_else(|| Error::new("the rate is missing").fix("write it like 198.18.2.0/24=100G"))?;
    Ok((super::parse_network(prefix)?, rate.parse()?))
}

fn parse_remark(text: &str) -> Result<(u8, u8)> {
    let dscp = |text: &str| text.trim().parse().ok().filter(|dscp| *dscp < 64);
    text.split_once('=').and_then(|(from, to)| dscp(from).zip(dscp(to))).ok_or_else(|| {
        Error::new("that is not a pair of DSCPs").fix("write it like 26=10, each from 0 to 63")
    })
}
