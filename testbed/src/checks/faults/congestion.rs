//! Congestion that does not end by itself.

use super::stage::Stage;
use super::switch::Conduct;
use crate::live::wait::ensure;
use spill_node::Command;
use spillway::Result;

const SHORT_HOLD: &str = "--max-hold=200ms";

pub(super) fn pool_exhausted(stage: &mut Stage) -> Result<String> {
    stage.simple(&["--pool=8MiB"])?;
    stage.node(0).ask(Command::Pause)?;
    let full = stage
        .until(0, "refusals", |it| it.dropped["pool_full"] + it.dropped["over_share"] >= 2000)?;
    stage.check_idle()?;
    let held = stage.status(0)?.held;
    stage.node(0).ask(Command::Resume)?;
    ensure(held >= full.held, "arrivals displaced held packets")?;
    Ok(format!("it kept {held} packets, and refused the rest"))
}

pub(super) fn never_clears(stage: &mut Stage) -> Result<String> {
    stage.simple(&[SHORT_HOLD])?;
    stage.behave(Conduct::BlockOne);
    let before = stage.until(0, "expiry", |it| it.dropped["expired"] > 0)?;
    // The seven other destinations must not notice.
    (0..4).try_for_each(|_| stage.flows())?;
    let after = stage.until(0, "the blocked destination to be probed and to expire", |it| {
        it.bounced > before.bounced && it.dropped["expired"] > before.dropped["expired"]
    })?;
    stage.check_idle()?;
    let [bounced, expired] =
        [after.bounced - before.bounced, after.dropped["expired"] - before.dropped["expired"]];
    Ok(format!(
        "{bounced} probes bounced while {expired} packets expired; other destinations flowed"
    ))
}

pub(super) fn endless_pause(stage: &mut Stage) -> Result<String> {
    stage.simple(&[SHORT_HOLD])?;
    // A ring that overflowed would count pause frames among its drops.
    stage.limit_load();
    stage.behave(Conduct::Pause);
    stage.until(0, "expiry", |it| it.dropped["expired"] >= 500)?;
    stage.limit_load();
    stage.until(0, "more expiry", |it| it.dropped["expired"] >= 1000)?;
    stage.check_idle()?;
    let load = stage.rest()?;
    stage.behave(Conduct::Deliver);
    stage.unlimit_load();
    stage.load(load);
    Ok("what it held expired, so that it emptied under the pause".into())
}

/// The node gives a bounce its TTL back, so only a packet's age can end its circling.
pub(super) fn routing_loop(stage: &mut Stage) -> Result<String> {
    stage.simple(&[SHORT_HOLD])?;
    stage.behave(Conduct::Loop);
    stage.until(0, "bounces and expiry", |it| it.bounced > 0 && it.dropped["expired"] >= 1000)?;
    let (load, bounced) = (stage.rest()?, stage.status(0)?.bounced);
    stage.check_idle()?;
    ensure(stage.status(0)?.bounced == bounced, "packets still circle")?;
    stage.load(load);
    Ok(format!("packets came back {bounced} times, and then the loop was empty"))
}
