//! The flags that say which networks a node attracts traffic for.

use clap::Args;
use reinjector::Feedback;
use spillway::units::{Rate, parse_duration};
use spillway::wire::Prefix;
use spillway::{Error, Result};
use std::time::Duration;

const MAX_PREFIXES: usize = 1024;
/// The kernel's `local` routing table. A route there would make the prefix the server's own.
const LOCAL_TABLE: u32 = 255;

#[derive(Args)]
#[command(next_help_heading = "Failing open")]
pub(crate) struct ServeFlags {
    /// Keep a kernel route to this network while the node can carry its traffic, for a routing
    /// daemon to announce
    ///
    /// RATE is the most that senders send to the network, like 198.18.2.0/24=100G. The flag may be
    /// repeated, up to 1,024 times. List the most important networks first, because an overloaded
    /// node keeps them in this order, as far as they fit.
    #[arg(long, value_name = "PREFIX[=RATE]", value_parser = parse_serve, value_delimiter = ',')]
    pub serve: Vec<(Prefix, Option<Rate>)>,
    /// The kernel routing table for the routes of --serve. FRR needs the main table, which is 254
    #[arg(long, value_name = "N", default_value_t = 179, value_parser = parse_table)]
    pub serve_table: u32,
    /// How long a worker or the whole process may hang before the routes of --serve are withdrawn
    #[arg(long, value_name = "TIME", default_value = "150ms", value_parser = parse_timeout)]
    pub serve_timeout: Duration,
    /// How long the node waits before it tries again to serve a network that it could not carry.
    /// The time doubles if the node soon fails again
    #[arg(long, value_name = "TIME", default_value = "5min", value_parser = parse_retry)]
    pub serve_retry: Duration,
    /// Override the highest rate that one worker can carry [default: measured while the node runs]
    ///
    /// The rate decides which networks of --serve fit, and how much spare capacity the node reports
    /// to a switch that grants. Until it has been busy, a worker is taken to carry 4 million
    /// full-size packets a second with zero-copy, and otherwise half a million.
    #[arg(long, value_name = "RATE")]
    pub worker_rate: Option<Rate>,
}

impl ServeFlags {
    /// Rejects flags that contradict each other.
    pub fn check(&self, feedback: Feedback) -> Result<()> {
        if self.serve.len() > MAX_PREFIXES {
            return Err(Error::new(format!("--serve has more than {MAX_PREFIXES} prefixes"))
                .fix("list fewer, shorter ones"));
        }
        if !self.serve.is_empty() && !feedback.routes() {
            return Err(Error::new(format!(
                "--serve draws routed traffic, which --feedback {feedback} is not for"
            ))
            .fix("leave out --feedback, or set it to auto"));
        }
        let is_within = |inner: Prefix, outer: Prefix| {
            outer.contains(inner.address) && outer.network_bits() <= inner.network_bits()
        };
        for (index, &(prefix, _)) in self.serve.iter().enumerate() {
            let mut earlier = self.serve[..index].iter().map(|it| it.0);
            if let Some(other) = earlier.find(|&it| is_within(prefix, it) || is_within(it, prefix))
            {
                return Err(Error::new(format!("--serve {other} and --serve {prefix} overlap, so neither could be given up alone"))
                    .fix("list each network once, and none inside another"));
            }
        }
        Ok(())
    }
}

fn parse_serve(text: &str) -> Result<(Prefix, Option<Rate>)> {
    let (prefix, rate) = text.split_once('=').map_or((text, None), |(it, rate)| (it, Some(rate)));
    Ok((super::parse_network(prefix)?.network(), rate.map(str::parse).transpose()?))
}

fn parse_table(text: &str) -> Result<u32> {
    text.trim().parse().ok().filter(|table| ![0, LOCAL_TABLE].contains(table)).ok_or_else(|| {
        Error::new("that is no table for routes").fix("give a number from 1 up, other than 255")
    })
}

fn parse_timeout(text: &str) -> Result<Duration> {
    let range = Duration::from_millis(20)..=Duration::from_secs(60);
    (Some(parse_duration(text)?).filter(|time| range.contains(time)))
        .ok_or_else(|| Error::new("that is out of range").fix("give from 20ms to 60s"))
}

fn parse_retry(text: &str) -> Result<Duration> {
    let range = Duration::from_secs(1)..=Duration::from_secs(24 * 3600);
    (Some(parse_duration(text)?).filter(|time| range.contains(time)))
        .ok_or_else(|| Error::new("that is out of range").fix("give from 1s to 24h"))
}
