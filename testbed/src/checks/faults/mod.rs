//! `spill-lab faults` breaks links, nodes and switches under load, and then checks that every
//! packet was either delivered or counted as lost.
//!
//! Afterwards traffic must flow again, no idle node may use more than 30% of a core, and each node
//! that has stopped must account for every frame of its pool. Where a variant allows no loss, the
//! load waits whenever 700 packets are under way, so that a stall of the machine cannot overflow a
//! ring.

mod anycast;
mod congestion;
mod credit;
mod fixture;
mod links;
mod loss_counts;
mod processes;
mod resources;
mod routing;
mod soak;
mod steered;
mod switch;
mod tracker;

use crate::live::privilege;
use crate::report::{Progress, Table};
use clap::Args;
use clap::builder::PossibleValuesParser;
use fixture::Fixture;
use loss_counts::Run;
use routing::{Daemons, Routing};
use serde::Serialize;
use spillway::units::parse_duration;
use spillway::{Error, Result};
use std::fmt;
use std::time::Duration;

/// One variant's script. It builds what it needs in an empty fixture, injects its fault, and
/// returns a few words on what it saw.
type Script = fn(&mut Fixture) -> Result<String>;

#[derive(Clone, Copy, PartialEq)]
enum Length {
    Quick,
    Slow,
    /// The variant runs only if `--variant` names it.
    Long,
}

use Length::{Long, Quick, Slow};

const ALL: [(&str, Length, Script); 35] = [
    ("link-flap", Quick, links::flap),
    ("port-lost", Quick, links::port_lost),
    ("port-deleted", Quick, links::port_deleted),
    ("interface-recreated", Quick, links::recreated),
    ("mtu-changed", Quick, links::mtu_changed),
    ("sigterm", Quick, processes::sigterm),
    ("sigkill", Quick, processes::sigkill),
    ("sigstop", Quick, processes::sigstop),
    ("restarts", Slow, processes::restarts),
    ("second-daemon", Slow, processes::second_daemon),
    ("other-xdp-program", Slow, processes::other_program),
    ("pool-exhausted", Quick, congestion::pool_exhausted),
    ("never-clears", Quick, congestion::never_clears),
    ("endless-pause", Quick, congestion::endless_pause),
    ("routing-loop", Quick, congestion::routing_loop),
    ("grants-lost", Quick, credit::lost),
    ("grants-repeated", Quick, credit::repeated),
    ("grants-reordered", Quick, credit::reordered),
    ("grants-stopped", Quick, credit::stopped),
    ("forwarder-restarted", Quick, credit::restarted),
    ("credit-drained", Quick, credit::drained),
    ("node-killed", Quick, anycast::killed),
    ("node-drained", Quick, anycast::drained),
    ("node-full", Slow, anycast::full),
    ("node-hung", Slow, anycast::hung),
    ("steered-killed", Slow, steered::killed),
    ("steered-hung", Slow, steered::hung),
    ("steered-server-hung", Slow, steered::server_hung),
    ("steered-upgraded", Slow, steered::upgraded),
    ("steered-pair-upgraded", Slow, steered::pair_upgraded),
    ("steered-overloaded", Slow, steered::overloaded),
    ("disk-full", Quick, resources::disk_full),
    ("low-memlock", Quick, resources::low_memlock),
    ("no-capabilities", Quick, resources::no_capabilities),
    ("soak", Long, soak::run),
];

#[derive(Args)]
pub(crate) struct Flags {
    /// Run only this variant; may be repeated [default: all but soak]
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = PossibleValuesParser::new(ALL.map(|it| it.0)))]
    variant: Vec<String>,
    /// Skip the slow variants, which wait for a timeout or repeat many times
    #[arg(long, conflicts_with = "variant")]
    quick: bool,
    /// The routing daemon that the steered variants run, on the switch and on the buffer servers
    #[arg(long, value_enum, default_value_t = Routing::Bird)]
    routing: Routing,
    /// The routing daemon on the buffer servers, if it differs from the switch's
    #[arg(long, value_enum, value_name = "ROUTING")]
    server_routing: Option<Routing>,
    /// How long the soak variant runs, from 5s to 6h
    #[arg(long, value_name = "TIME", default_value = "15min", value_parser = parse_soak)]
    duration: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// What `spill-lab faults --json` prints.
#[derive(Serialize)]
struct Results {
    /// The version of this format.
    version: u32,
    /// The outcome of each variant.
    runs: Vec<Run>,
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    let is_wanted = |(name, length, _): &(&str, Length, Script)| match flags.variant.is_empty() {
        true => *length == Quick || *length == Slow && !flags.quick,
        false => flags.variant.iter().any(|it| it == name),
    };
    let wanted = Vec::from_iter(ALL.into_iter().filter(is_wanted));
    let daemons =
        Daemons { switch: flags.routing, servers: flags.server_routing.unwrap_or(flags.routing) };
    for (family, routing) in
        [("node-", Routing::Bird), ("steered-", daemons.switch), ("steered-", daemons.servers)]
    {
        if wanted.iter().any(|it| it.0.starts_with(family)) {
            routing.check_installed()?;
        }
    }
    privilege::leave_host_network_as_root("injecting faults")?;

    let progress = Progress::new(wanted.len());
    let run_variant = |(name, _, script): (&'static str, Length, Script)| {
        progress.step(name);
        let mut fixture = Fixture::new(flags.duration, daemons)?;
        let outcome = script(&mut fixture);
        Ok(fixture.audit(name, outcome))
    };
    let results =
        Results { version: 1, runs: wanted.into_iter().map(run_variant).collect::<Result<_>>()? };
    drop(progress);
    spillway::report(&results, flags.json)?;
    match Vec::from_iter(results.runs.iter().filter(|run| !run.passed).map(|run| run.variant))[..] {
        [] => Ok(()),
        ref failed => Err(Error::new(format!("these failed: {}", failed.join(", ")))),
    }
}

fn parse_soak(text: &str) -> Result<Duration> {
    let is_sound = |time: &Duration| (5..=6 * 3600).contains(&time.as_secs());
    Some(parse_duration(text)?)
        .filter(is_sound)
        .ok_or_else(|| Error::new("that is out of range").fix("give from 5s to 6h"))
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table =
            Table::new(2, ["variant", "", "sent", "delivered", "counted", "unaccounted", "leaked"]);
        for run in &self.runs {
            let counts = [
                run.sent,
                run.delivered,
                run.counted.values().sum(),
                run.unaccounted,
                run.leaked_frames,
            ];
            let words = [run.variant, if run.passed { "ok" } else { "FAILED" }].map(String::from);
            table.add(words.into_iter().chain(counts.map(|count| count.to_string())));
        }
        writeln!(f, "{table}")?;
        self.runs.iter().try_for_each(|Run { variant, found, counted, outage_ms, .. }| {
            let counted =
                Vec::from_iter(counted.iter().map(|(reason, count)| format!("{reason} {count}")));
            let counted = if counted.is_empty() {
                String::new()
            } else {
                format!(" ({})", counted.join(", "))
            };
            let outage =
                outage_ms.map(|ms| format!("; the outage was {ms:.0} ms")).unwrap_or_default();
            writeln!(f, "{variant}: {found}{outage}{counted}")
        })
    }
}
