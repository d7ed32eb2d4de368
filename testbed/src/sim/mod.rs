//! Simulates one run of one variant in virtual time. The hosts, switches and nodes run the same
//! state machines as in a live run, and only their ports and their clock are simulated.
//!
//! A host's frame reaches its switch as the frame starts, so a path takes one frame's time less
//! than with store and forward. No test compares a simulation with a live run, because live times
//! depend on the machine. After a change to either, run both and compare them.

pub(crate) mod advise;
mod capture;
mod event_queue;
pub(crate) mod hunt;
mod invariants;
mod loss;
mod memory;
mod node;
mod routing;
mod serving;
#[cfg(test)]
mod tests;
mod world;

pub(crate) use memory::in_parallel;

use crate::model::plan::Plan;
use crate::model::trial::{Evidence, Levels, Series, Trial};
use forwarder::config::Balance;
use forwarder::plan::Controller;
use spill_node::serve::SAMPLE_EVERY;
use spillway::Result;
use spillway::history::Sample;
use spillway::units::Time;
use std::time::Duration;
use world::World;

/// The time at which the devices start. It is not zero, because their timers treat zero as long
/// ago.
const BOOT: Time = Time::from_nanos(1_000_000_000);
const SETTLE_STEP: Duration = Duration::from_millis(10);

/// Simulates `plan`. `progress` is called periodically with the share of the traffic that has
/// arrived.
pub(crate) fn run(plan: &Plan<'_>, progress: &dyn Fn(f64)) -> Result<Trial> {
    let mut world = World::new(plan, BOOT)?;
    let levels = run_traffic(plan, &mut world, progress)?;
    let end = world.now;
    world.workload.stop_sending();
    world.resume_nodes();
    let deadline = end + plan.time_to_settle();
    let accounts = loop {
        world.run_until(world.now + SETTLE_STEP, false)?;
        let accounts = world.accounts(plan);
        if invariants::is_at_rest(&accounts, &world.workload) || world.now > deadline {
            break accounts;
        }
    };
    let episodes = world.episodes(plan);
    let leaked = world.finish()?;
    let violations = invariants::violations(plan, &accounts, &world, leaked);
    let evidence = Evidence {
        plan,
        workload: &world.workload,
        accounts,
        levels,
        end,
        faults: std::mem::take(&mut world.faults),
        host_drops: 0,
        peak_held: Some(world.peak_held),
        episodes,
    };
    Ok(Trial { violations, peak_held_by_one: world.peak_held_by_one, ..evidence.into_trial() })
}

/// Runs until the hosts are done or the time is up. It pauses for each fault, route change, round
/// of the planning controller, and sample.
fn run_traffic(plan: &Plan<'_>, world: &mut World, progress: &dyn Fn(f64)) -> Result<Levels> {
    let (settings, start) = (plan.settings, world.workload.start);
    let limit = start + settings.time_limit.0;
    let mut faults = plan.faults().into_iter().peekable();
    let mut reroutes = routing::changes(plan).into_iter().peekable();
    let mut controller = Controller::new(world.switches.len());
    let mut plan_at = if settings.balance == Balance::Planned { world.now } else { Time::NEVER };
    let mut loads_at =
        if plan.policies.is_empty() { Time::NEVER } else { world.now + SAMPLE_EVERY };
    let (step, mut sampled_until) = (Series::step_for(plan).as_nanos() as u64, start);
    let (mut queued, mut held) = (Vec::new(), Vec::new());
    let packets: f64 =
        world.workload.connections().map(|it| f64::from(it.1.connection.packets())).sum();
    while !world.is_over() && world.now < limit {
        let fault_at = faults.peek().map_or(Time::NEVER, |(after, _)| start + *after);
        let reroute_at = reroutes.peek().map_or(Time::NEVER, |change| start + change.after);
        let stop_at = limit.min(fault_at).min(reroute_at).min(plan_at).min(loads_at);
        // While no device runs, every sample would be the same as the last.
        let idle = (world.idle_until().min(stop_at) - sampled_until).as_nanos() as u64;
        let sample_at = sampled_until + Duration::from_nanos(idle / step * step);
        world.run_until(stop_at.min(sample_at), true)?;
        let now = world.now;
        while let Some((_, fault)) = faults.next_if(|(after, _)| start + *after <= now) {
            world.inject(plan, fault);
        }
        while let Some(change) = reroutes.next_if(|change| start + change.after <= now) {
            world.set_steered(change.node, change.has_routes);
        }
        if now >= loads_at {
            world.follow_loads(plan);
            loads_at = now + SAMPLE_EVERY;
        }
        if now >= plan_at {
            controller.round(|switch, order| {
                let survey = world.switches[switch].handle_order(now, &order);
                Ok(|| Ok(survey))
            })?;
            plan_at = now + settings.plan_interval.0;
        }
        if now >= sample_at {
            note(&mut queued, now, world.switches.iter().map(|it| it.queued_bytes()).sum());
            note(&mut held, now, world.held);
            sampled_until = sample_at + Duration::from_nanos(step);
            memory::check_periodically(plan)?;
            progress(world.workload.total(|host| host.accepted) as f64 / packets);
        }
    }
    Ok(Levels { queued: vec![queued], held: vec![held] })
}

/// Adds a sample, if it differs from the last.
fn note(history: &mut Vec<Sample>, now: Time, level: u64) {
    if history.last().is_none_or(|(_, last)| *last != level) {
        history.push((now.as_nanos(), level));
    }
}
