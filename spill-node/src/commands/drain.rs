//! `spill-node drain`: takes a node out of use without losing a packet.

use crate::protocol::Status;
use crate::protocol::status::since;
use crate::protocol::status::text::list;
use crate::protocol::{Command, ControlAddress};
use clap::Args;
use spillway::units::parse_duration;
use spillway::{Error, Result};
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(20);

#[derive(Args)]
pub(crate) struct Flags {
    /// How long no packet must have arrived before the switches count as having stopped sending
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_duration)]
    settle: Duration,
    /// Stop waiting after this long. The node stays withdrawn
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
        if status.state != "withdrawn" {
            break Err(Error::new(format!("the node is {} now", status.state))
                .fix("see who else is using it"));
        } else if status.is_empty() && last_arrival.elapsed() >= flags.settle {
            let losses = since(&status.drops(), &before.drops());
            break match losses.values().sum::<u64>() {
                0 => Ok(()),
                lost => Err(Error::new(format!(
                    "the node is empty, but {lost} packets were lost on the way: {}", list(&losses)
                ))
                .fix("`spill-node status` says what each reason means, and `spill-node episodes` where")),
            };
        } else if start.elapsed() >= flags.timeout {
            break Err(explain(&status, last_arrival.elapsed() < flags.settle)
                .within(format!("after {:?}", flags.timeout)));
        }
        std::thread::sleep(POLL);
        let earlier = std::mem::replace(&mut status, node.ask(Command::Status)?);
        if status.arrivals() != earlier.arrivals() {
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
            since(&status.drops(), &before.drops()).values().sum::<u64>(),
        ))?,
    }
    outcome
}

fn explain(status: &Status, still_receives: bool) -> Error {
    match (still_receives, status.anycast.is_some() || !status.serve.is_empty()) {
        (true, true) => Error::new("packets still come").fix("see whether the routing daemon has withdrawn the route"),
        (true, false) => Error::new("packets still come").fix(
            "point the switch elsewhere. Only --serve, --anycast, and switches with credit and another node, follow a drain",
        ),
        (false, _) if status.held == 0 => Error::new("the kernel has not sent its last packets").fix("see whether the NIC is paused or stalled"),
        (false, _) => Error::new("it is not empty").fix("`spill-node top` says what holds its packets back"),
    }
}
