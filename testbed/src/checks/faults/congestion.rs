//! Injects congestion that does not end by itself.

use super::fixture::Fixture;
use super::switch::Behaviour;
use crate::live::wait::ensure;
use spill_node::Command;
use spillway::Result;

const SHORT_HOLD: &str = "--max-hold=200ms";

pub(super) fn pool_exhausted(fixture: &mut Fixture) -> Result<String> {
    fixture.start_one_node(&["--pool=8MiB"])?;
    fixture.node(0).ask(Command::Pause)?;
    let full = fixture.wait_for_status(0, "refusals", |it| {
        it.dropped["pool_full"] + it.dropped["over_share"] >= 2000
    })?;
    fixture.check_idle()?;
    let held = fixture.status(0)?.held;
    fixture.node(0).ask(Command::Resume)?;
    ensure(held >= full.held, "arrivals displaced held packets")?;
    Ok(format!("it kept {held} packets, and refused the rest"))
}

pub(super) fn never_clears(fixture: &mut Fixture) -> Result<String> {
    fixture.start_one_node(&[SHORT_HOLD])?;
    fixture.set_behaviour(Behaviour::BlockOne);
    let before = fixture.wait_for_status(0, "expiry", |it| it.dropped["expired"] > 0)?;
    // Traffic to the seven other destinations must keep flowing.
    (0..4).try_for_each(|_| fixture.wait_for_delivery())?;
    let after =
        fixture.wait_for_status(0, "the blocked destination to be probed and to expire", |it| {
            it.bounced > before.bounced && it.dropped["expired"] > before.dropped["expired"]
        })?;
    fixture.check_idle()?;
    let [bounced, expired] =
        [after.bounced - before.bounced, after.dropped["expired"] - before.dropped["expired"]];
    Ok(format!(
        "{bounced} probes bounced while {expired} packets expired; other destinations flowed"
    ))
}

pub(super) fn endless_pause(fixture: &mut Fixture) -> Result<String> {
    fixture.start_one_node(&[SHORT_HOLD])?;
    // The load is limited because a ring that overflowed would count pause frames among its drops.
    fixture.limit_load();
    fixture.set_behaviour(Behaviour::Pause);
    fixture.wait_for_status(0, "expiry", |it| it.dropped["expired"] >= 500)?;
    fixture.limit_load();
    fixture.wait_for_status(0, "more expiry", |it| it.dropped["expired"] >= 1000)?;
    fixture.check_idle()?;
    let load = fixture.quiesce()?;
    fixture.set_behaviour(Behaviour::Deliver);
    fixture.unlimit_load();
    fixture.set_load(load);
    Ok("what it held expired, so that it emptied under the pause".into())
}

/// The node restores the TTL of a bounced packet, so only the packet's age can end its looping.
pub(super) fn routing_loop(fixture: &mut Fixture) -> Result<String> {
    // The loop brings packets back without a tunnel, so by default they would count as routed.
    fixture.start_one_node(&[SHORT_HOLD, "--feedback=bounce"])?;
    fixture.set_behaviour(Behaviour::Loop);
    fixture.wait_for_status(0, "bounces and expiry", |it| {
        it.bounced > 0 && it.dropped["expired"] >= 1000
    })?;
    let (load, bounced) = (fixture.quiesce()?, fixture.status(0)?.bounced);
    fixture.check_idle()?;
    ensure(fixture.status(0)?.bounced == bounced, "packets still circle")?;
    fixture.set_load(load);
    Ok(format!("packets came back {bounced} times, and then the loop was empty"))
}
