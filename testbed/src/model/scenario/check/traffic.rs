//! Checks a scenario's flows, jobs and faults.

use super::{LocatedError, MAX_CONNECTION_BYTES, MAX_TIME, MAX_TRANSFER, check_names, fail_at};
use crate::model::scenario::Topology;
use crate::model::scenario::{Demand, Job, Kind, Pattern, Scenario};
use spillway::document::suggest;
use spillway::units::{ByteCount, Span};
use std::collections::HashSet;
use std::ops::Range;

const MAX_QUEUE_PAIRS: u64 = 128;
const MAX_ROUNDS: u32 = 100_000;
const MAX_JOBS: usize = 256;

/// Finds each job's hosts, and checks the values that the job's number of connections depends on.
pub(super) fn resolve_jobs(scenario: &mut Scenario) -> Result<(), LocatedError> {
    if let Some(job) = scenario.jobs.get(MAX_JOBS) {
        return fail_at(
            job.name.span(),
            "this job is one too many",
            format!("give at most {MAX_JOBS}"),
        );
    }
    check_names(scenario.jobs.iter().map(|job| &job.name))?;
    for i in 0..scenario.jobs.len() {
        scenario.jobs[i].members = scenario.jobs[i].find_members(scenario)?;
        check_job(&scenario.jobs[i], &scenario.jobs[..i])?;
    }
    Ok(())
}

fn check_job(job: &Job, earlier: &[Job]) -> Result<(), LocatedError> {
    let (at, hosts) = (job.name.span(), HashSet::<_>::from_iter(&job.members));
    for name in &job.after {
        let Some(other) = earlier.iter().find(|other| other.name == *name) else {
            let fix = suggest(name.get_ref(), earlier.iter().map(|it| &it.name));
            return fail_at(name.span(), format!("no job `{name}` comes before this one"), fix);
        };
        if !hosts.is_subset(&other.members.iter().collect()) {
            let cause = format!("`{name}` does not run on all hosts of `{}`", job.name);
            return fail_at(
                name.span(),
                cause,
                "a host waits only for its own part in a job: add them",
            );
        }
    }
    let (computes, len) = (job.kind == Pattern::Compute, job.group_len());
    if hosts.len() < job.members.len() {
        fail_at(at, "this job names a host twice", "name each once")
    } else if len < 2 - usize::from(computes)
        || hosts.is_empty()
        || !hosts.len().is_multiple_of(len)
    {
        let cause = format!("this job's {} hosts do not make groups of {len}", hosts.len());
        fail_at(at, cause, "give a `group` of 2 or more that divides their number")
    } else if job.size.is_some() == computes {
        fail_at(
            at,
            "this job's `size` does not fit its kind",
            "give one to every job but a `compute`",
        )
    } else if !(1..=MAX_ROUNDS).contains(&job.rounds()) {
        fail_at(at, "this job's `rounds` is out of range", format!("give 1 to {MAX_ROUNDS}"))
    } else if !(1..=MAX_QUEUE_PAIRS).contains(&job.queue_pairs()) {
        let fix = format!("give 1 to {MAX_QUEUE_PAIRS}");
        fail_at(at, "this job's `queue_pairs` is out of range", fix)
    } else if job.compression.is_some_and(|ratio| !(1.0..=1e6).contains(&ratio)) {
        let fix = "give the size before compression divided by the size after, from 1 to 1000000";
        fail_at(at, "this job's `compression` is out of range", fix)
    } else {
        check_times(at, [job.start, job.compute])
    }
}

pub(super) fn check_traffic(scenario: &Scenario, topology: &Topology) -> Result<(), LocatedError> {
    let parts = topology.components();
    let check_path = |at, (from, to): (usize, usize)| match [from, to]
        .map(|it| &topology.devices[it].name)
    {
        _ if from == to => fail_at(at, "this flow goes from a host to itself", "name another host"),
        [a, b] if parts[from] != parts[to] => {
            fail_at(at, format!("no path leads from `{a}` to `{b}`"), "add a link")
        }
        _ => Ok(()),
    };
    for flow in &scenario.flows {
        check_path(flow.from.span(), (scenario.host(&flow.from)?, scenario.host(&flow.to)?))?;
        check_demand(flow.from.span(), flow.demand())?;
    }
    for job in scenario.jobs.iter().filter(|job| job.kind != Pattern::Compute) {
        job.pairs().into_iter().try_for_each(|pair| check_path(job.name.span(), pair))?;
        check_demand(job.name.span(), job.demand())?;
    }
    check_faults(scenario)
}

fn check_demand(at: Range<usize>, demand: Demand) -> Result<(), LocatedError> {
    // A transfer counts as at least 256 bytes, the smallest RDMA MTU, so that the limit on bytes
    // also limits the packets that a connection must number.
    let bytes = demand.size.max(256).saturating_mul(demand.transfers);
    match demand {
        Demand { size: 0, .. } => fail_at(at, "a flow cannot be 0 B", "give from 1B to 16GiB"),
        Demand { size, is_endless: false, .. } if size > MAX_TRANSFER.0 => {
            fail_at(at, format!("a flow cannot be {}", ByteCount(size)), "give from 1B to 16GiB")
        }
        _ if bytes > MAX_CONNECTION_BYTES => fail_at(
            at,
            format!("this job sends {} from one host to another", ByteCount(bytes)),
            "lower `size` or `rounds`, to 256GiB in all",
        ),
        Demand { connections: 0, .. } => {
            fail_at(at, "this flow's count is 0", "give 1 or more, or remove it")
        }
        Demand { dscp: 64.., .. } => fail_at(at, "there is no such DSCP", "use 0 to 63"),
        _ => Ok(()),
    }
}

fn check_faults(scenario: &Scenario) -> Result<(), LocatedError> {
    for cut in &scenario.cuts {
        let is_switch = |name| scenario.is_switch(name);
        if scenario.link_between(&cut.ends).is_none() || !cut.ends.get_ref().iter().all(is_switch) {
            return fail_at(
                cut.ends.span(),
                "there is no such link to cut",
                "name two switches that a link joins",
            );
        }
        check_times(cut.ends.span(), [cut.at, cut.lasts.unwrap_or_default()])?;
    }
    for stall in &scenario.stalls {
        if !matches!(scenario.find(&stall.node), Some((_, Kind::Node))) {
            let fix = suggest(stall.node.get_ref(), &scenario.nodes);
            return fail_at(stall.node.span(), format!("there is no node `{}`", stall.node), fix);
        }
        check_times(stall.node.span(), [stall.at, stall.lasts])?;
    }
    Ok(())
}

fn check_times(at: Range<usize>, times: [Span; 2]) -> Result<(), LocatedError> {
    match times.iter().any(|time| time.0 > MAX_TIME) {
        true => fail_at(at, "a time here is longer than any run", "give 10min or less"),
        false => Ok(()),
    }
}
