//! The flags that say which prefixes a steered node draws traffic for.

use clap::Args;
use reinjector::Feedback;
use spillway::units::{Rate, parse_duration};
use spillway::wire::Prefix;
use spillway::{Error, Result};
use std::time::Duration;

const MAX_PREFIXES: usize = 1024;
/// The kernel's `local` table, in which a route would make a prefix the host's own.
const LOCAL_TABLE: u32 = 255;

#[derive(Args)]
#[command(next_help_heading = "Failing open")]
pub(crate) struct ServeFlags {
    /// Hold a route to this network, for a routing daemon to announce, while the node can carry it
    ///
    /// RATE is the most that its senders offer, like 198.18.2.0/24=100G. It may be repeated, up to
    /// 1,024 times. Put the most important first: an overloaded node gives up the last ones.
    #[arg(long, value_name = "PREFIX[=RATE]", value_parser = parse_serve, value_delimiter = ',')]
    pub serve: Vec<(Prefix, Option<Rate>)>,
    /// The kernel's routing table for those routes. The main table, which FRR needs, is 254
    #[arg(long, value_name = "N", default_value_t = 179, value_parser = parse_table)]
    pub serve_table: u32,
    /// For how long a worker or the whole process may hang before the routes go
    #[arg(long, value_name = "TIME", default_value = "150ms", value_parser = parse_timeout)]
    pub serve_timeout: Duration,
    /// How long a prefix stays away once it has been given up. That doubles if it soon happens again
    #[arg(long, value_name = "TIME", default_value = "5min", value_parser = parse_retry)]
    pub serve_retry: Duration,
    /// The most that one worker carries, for judging which rates fit [default: 4 million full packets a second with zero-copy, else half a million]
    #[arg(long, value_name = "RATE")]
    pub worker_rate: Option<Rate>,
}

impl ServeFlags {
    /// Finds the flags that contradict each other.
    pub fn check(&self, feedback: Feedback, prefix_rates: &[(Prefix, Rate)]) -> Result<()> {
        if self.serve.len() > MAX_PREFIXES {
            return Err(Error::new(format!("--serve has more than {MAX_PREFIXES} prefixes"))
                .fix("list fewer, shorter ones"));
        }
        if !self.serve.is_empty() && !feedback.is_steered() {
            return Err(Error::new(format!(
                "--serve draws steered traffic, which --feedback {feedback} is not for"
            ))
            .fix("add --feedback echo"));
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
            let mut networks = prefix_rates.iter().map(|it| it.0.network());
            let wider = networks.find(|&it| it != prefix && is_within(prefix, it));
            if let Some(wider) = wider.filter(|_| feedback == Feedback::Steered) {
                return Err(Error::new(format!("--serve {prefix} is inside --prefix-rate {wider}, whose hosts share one queue, so its load cannot be measured"))
                    .fix(format!("serve all of {wider}")));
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
