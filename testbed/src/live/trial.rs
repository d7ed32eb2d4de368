//! Runs one variant once on real interfaces, from building its fabric to reading every counter.

use super::traffic::Traffic;
use crate::live::Fabric;
use crate::live::NodeProcess;
use crate::model::plan::{Fault, Plan};
use crate::model::trial::{Accounts, Evidence, Levels, Trial};
use spill_node::{Command, Episode, Reply};
use spillway::history::Sample;
use spillway::units::Time;
use spillway::{Error, Result};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

const SETTLE_STEP: Duration = Duration::from_millis(10);

pub(crate) fn run(plan: &Plan<'_>) -> Result<Trial> {
    let fabric = Fabric::build(plan)?;
    let mut traffic = Traffic::new(plan, &fabric)?;
    let (end, faults) = run_with_faults(plan, &fabric, &mut traffic)?;
    traffic.workload.stop_sending();
    let accounts = settle(plan, &fabric, &mut traffic)?;
    let trial = Evidence {
        plan,
        accounts,
        levels: Levels { queued: histories(&fabric.switches)?, held: histories(&fabric.nodes)? },
        end,
        faults,
        host_drops: traffic.kernel_drops(),
        peak_held: None,
        episodes: fabric.nodes.iter().map(episodes).collect::<Result<Vec<_>>>()?.concat(),
        workload: &traffic.workload,
    }
    .into_trial();
    fabric.finish().map(|()| trial)
}

/// Runs the traffic. Returns the time at which it ended, and the faults that had been injected by
/// then.
fn run_with_faults(
    plan: &Plan<'_>,
    fabric: &Fabric,
    traffic: &mut Traffic,
) -> Result<(Time, Vec<(Time, Fault)>)> {
    let start = traffic.workload.start;
    let prepare = |(after, fault)| (start + after, fault, fabric.prepare(plan, fault));
    let faults = Vec::from_iter(plan.faults().into_iter().map(prepare));
    let (running, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let injector = scope.spawn(move || {
            let mut done = Vec::new();
            for (due, fault, inject) in faults {
                if ended.recv_timeout(due - Time::now()) == Err(RecvTimeoutError::Timeout) {
                    done.push((Time::now(), fault));
                    inject()?;
                } else if let Fault::Node(_, true) = fault {
                    // The traffic is over, but a stopped node must still be resumed, so that it can
                    // report its counters.
                    inject()?;
                }
            }
            Ok(done)
        });
        traffic.run(start + plan.settings.time_limit.0, |it| {
            it.hosts.iter().all(|host| host.is_over())
        });
        let end = Time::now();
        drop(running);
        injector.join().expect("it does not panic").map(|done| (end, done))
    })
}

/// Waits for duplicates and late packets to arrive, so that every packet can be accounted for.
fn settle(plan: &Plan<'_>, fabric: &Fabric, traffic: &mut Traffic) -> Result<Accounts> {
    let deadline = Time::now() + plan.time_to_settle();
    loop {
        traffic.run(Time::now() + SETTLE_STEP, |_| false);
        let switches = fabric.switches.iter().map(NodeProcess::forwarder_status);
        let nodes = fabric.nodes.iter().map(|node| node.ask(Command::Status));
        let accounts =
            Accounts::new(plan, switches.collect::<Result<_>>()?, nodes.collect::<Result<_>>()?);
        if accounts.unaccounted(&traffic.workload) <= 0 || Time::now() > deadline {
            return Ok(accounts);
        }
    }
}

fn histories(processes: &[NodeProcess]) -> Result<Vec<Vec<Sample>>> {
    let of = |process: &NodeProcess| match process.request(Command::History)? {
        Reply::History(histories) => Ok(histories),
        other => Err(Error::new(format!("that is no history: {other:?}"))),
    };
    Ok(processes.iter().map(of).collect::<Result<Vec<_>>>()?.concat())
}

fn episodes(node: &NodeProcess) -> Result<Vec<Episode>> {
    match node.request(Command::Episodes)? {
        Reply::Episodes(recorded) => Ok(recorded.episodes),
        other => Err(Error::new(format!("those are no episodes: {other:?}"))),
    }
}
