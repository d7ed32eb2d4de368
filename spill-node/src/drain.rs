//! `spill-node drain`: takes a node out of use without losing a packet.

use crate::Status;
use crate::control::{Command, ControlAddress};
use clap::Args;
use spillway::units::parse_duration;
use spillway::{Error, Result};
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(20);

#[derive(Args)]
pub(crate) struct Flags {
    /// For how long nothing must have come, for the switches to count as having heard
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_duration)]
    settle: Duration,
    /// Give up after this long. The node stays withdrawn
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_duration)]
    timeout: Duration,
    /// Print the node's status afterwards, as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(flags: &Flags, node: &ControlAddress) -> Result<()> {
    let (start, before) = (Instant::now(), node.ask(Command::Drain)?);
    let (mut status, mut last_arrival) = (before.clone(), start);
    let outcome = loop {
        let is_empty = status.held == 0 && status.frames["sending"] == 0;
        if status.state != "withdrawn" {
            break Err(Error::new(format!("the node is {} now", status.state))
                .fix("see who else is using it"));
        } else if is_empty && last_arrival.elapsed() >= flags.settle {
            break match losses(&status).saturating_sub(losses(&before)) {
                0 => Ok(()),
                lost => Err(Error::new(format!(
                    "the node is empty, but {lost} packets were lost on the way"
                ))
                .fix("`spill-node episodes` says where")),
            };
        } else if start.elapsed() >= flags.timeout {
            break Err(explain(&status, last_arrival.elapsed() < flags.settle)
                .within(format!("after {:?}", flags.timeout)));
        }
        std::thread::sleep(POLL);
        let earlier = std::mem::replace(&mut status, node.ask(Command::Status)?);
        if status.received - status.bounced != earlier.received - earlier.bounced {
            last_arrival = Instant::now();
        }
    };
    match flags.json {
        true => spillway::report(&status, true)?,
        false => spillway::print(format!(
            "{}, after {:.1} s: reinjected {}, dropped {}; it stays withdrawn until `spill-node resume`",
            status.summary(),
            start.elapsed().as_secs_f64(),
            status.reinjected.saturating_sub(before.reinjected),
            status.dropped_total().saturating_sub(before.dropped_total()),
        ))?,
    }
    outcome
}

/// The packets that were sound, and were not sent on.
fn losses(status: &Status) -> u64 {
    let reasons =
        ["pool_full", "over_share", "too_many_queues", "expired", "superseded", "send_failed"];
    reasons.iter().filter_map(|reason| status.dropped.get(*reason)).sum()
}

fn explain(status: &Status, still_receives: bool) -> Error {
    match (still_receives, &status.anycast) {
        (true, Some(_)) => Error::new("packets still come").fix("see whether the routing daemon has withdrawn the route"),
        (true, None) => Error::new("packets still come").fix(
            "point the switch elsewhere. Only anycast routes, and switches with credit and another node, follow a drain",
        ),
        (false, _) => Error::new("it is not empty").fix("`spill-node top` says what holds its packets back"),
    }
}
