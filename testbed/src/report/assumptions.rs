//! States the assumptions that a variant's figures rest on most.

use crate::model::plan::Plan;
use crate::model::scenario::{Feedback, Kind, NicScheduler, ReceiverKind, Settings};
use spillway::units::{ByteCount, Rate};
use std::time::Duration;

pub(crate) fn assumptions(plan: &Plan<'_>) -> Vec<String> {
    let own = [traffic(plan), scheduling(plan), buffers(plan), hosts(plan.settings)];
    own.into_iter().chain(long_haul(plan)).chain(nodes(plan)).collect()
}

fn traffic(plan: &Plan<'_>) -> String {
    let flows: u64 = plan.scenario.demands().map(|it| it.connections).sum();
    let bytes = ByteCount(plan.scenario.demands().map(|it| it.bytes()).sum());
    format!("Hosts: {}. Flows: {flows}, of {bytes} in all.", plan.all(Kind::Host).count())
}

fn scheduling(plan: &Plan<'_>) -> String {
    let classes = plan.scenario.classes_in_use().into_iter().map(|class| {
        let role = if class.deflect { "long-haul" } else { "local" };
        let share = class.weight.map_or("strict priority".into(), |it| format!("weight {it}"));
        let loss = if class.lossless && plan.settings.pfc { "lossless" } else { "lossy" };
        let (dscp, queue, alpha) = (&class.dscp, class.queue(), class.alpha.unwrap_or(1.0));
        format!("DSCP {dscp} ({role}) is {loss}, in queue {queue} with {share} and alpha {alpha}.")
    });
    Vec::from_iter(classes).join(" ")
}

fn buffers(plan: &Plan<'_>) -> String {
    let size = |bytes: ByteCount| format!("{} MB", bytes.0 as f64 / 1e6);
    match plan.settings.shared_buffer {
        _ if plan.settings.unlimited_buffer => "The switches' buffers are unlimited.".into(),
        Some(shared) => format!("The ports of a switch share a buffer of {}.", size(shared)),
        None => format!("A switch port has a buffer of {}.", size(plan.settings.port_buffer())),
    }
}

fn hosts(settings: &Settings) -> String {
    let kind = match settings.receiver {
        ReceiverKind::GoBackN => "go-back-N",
        ReceiverKind::SelectiveRepeat => "selective-repeat",
        ReceiverKind::TimeoutOnly => "out-of-order with no NAKs",
    };
    let (dcqcn, timeout) = (if settings.ecn { "run" } else { "do not run" }, settings.ack_timeout);
    let mut text = format!(
        "The NICs are {kind}, {dcqcn} DCQCN, and time out after {} ms.",
        timeout.0.as_millis()
    );
    if settings.receiver == ReceiverKind::SelectiveRepeat {
        text += &match settings.gap_delay.0 {
            Duration::ZERO => " They ask for a missing packet at once.".into(),
            delay => format!(" They ask for a missing packet after {delay:?}."),
        };
    }
    if settings.nic_scheduler == NicScheduler::RoundRobin {
        text += " They serve their queue pairs in turn, whatever the class.";
    }
    text
}

fn long_haul(plan: &Plan<'_>) -> Option<String> {
    let links =
        plan.scenario.links.iter().filter(|it| plan.scenario.is_long_haul(it, plan.settings));
    let delay = links.clone().map(|link| link.delay.0).max()?;
    let loss = links.clone().map(|it| plan.scenario.loss_of(it, plan.settings)).fold(0.0, f64::max);
    let rate = Rate::from_bps(links.map(|link| link.rate.bps()).sum());
    let mut text =
        format!("The long haul carries {rate} in all, and takes up to {delay:?} each way.");
    text.extend(
        (loss > 0.0).then(|| format!(" It loses up to {loss:e} of its packets at random.")),
    );
    Some(text)
}

fn nodes(plan: &Plan<'_>) -> Option<String> {
    let Settings {
        node_cost,
        echo_delay,
        echo_jitter,
        echo_spread,
        interrupt_moderation,
        window,
        ..
    } = *plan.settings;
    let (mode, rate) = (plan.settings.feedback, plan.line_rate(plan.busiest_node()?));
    let mut text = format!("Nodes run in {mode} mode, on ports of {rate}.");
    if plan.is_simulated {
        text += &format!(" A core takes {:?} for each packet.", node_cost.0);
    }
    if mode == Feedback::Echo {
        let answer = echo_delay.0 + echo_jitter.0 + echo_spread.0 + interrupt_moderation.0;
        text += &format!(" Hosts answer a ping within {answer:?}.");
        text.extend(window.map(|it| format!(" The window is at most {} KB.", it.0 / 1000)));
    }
    Some(text)
}
