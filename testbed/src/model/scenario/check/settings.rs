//! Checks that a variant's settings are consistent with each other and with the scenario.

use super::MAX_TIME;
use crate::model::scenario::MTU;
use crate::model::scenario::{Demand, Failover, Feedback, Scenario, Settings, Topology};
use forwarder::config::{Class, Credit};
use spillway::pool::Pool;
use spillway::units::Span;
use spillway::wire::TunnelKind;
use spillway::{Error, Result};
use std::time::Duration;

/// The key of a setting that cannot be used, and how to fix it.
type BadSetting = (&'static str, String);

/// Checks one variant as it will run, with the command line's overrides.
pub(in crate::model::scenario) fn check_settings(
    scenario: &Scenario,
    settings: &Settings,
) -> Result<()> {
    let reserved = Class::reserved_bytes(&scenario.classes).iter().sum::<u64>();
    let reserved = if settings.unlimited_buffer { 0 } else { reserved };
    let least = least_buffer(scenario, settings).saturating_add(reserved);
    let enlarge = |least: u64| {
        let besides = if reserved > 0 { " besides what is `reserved`" } else { "" };
        format!("give {least} or more, so that a packet fits its queue{besides}")
    };
    if let Some(link) =
        scenario.links.iter().find(|link| link.buffer.is_some_and(|it| it.0 < least))
    {
        let error = Error::new("this link's buffer is too small").fix(enlarge(least));
        return Err(scenario.locate((link.ends.span(), error)));
    }
    let ports = || Topology::new(scenario).devices.iter().map(|it| it.ports.len() as u64).max();
    let other_ports = if reserved > 0 { ports().unwrap_or(1) - 1 } else { 0 };
    let buffers = [
        ("shared_buffer", settings.shared_buffer, least + other_ports * reserved),
        ("buffer", Some(settings.port_buffer()), least),
    ];
    let too_small =
        buffers.into_iter().find(|(_, size, least)| size.is_some_and(|it| it.0 < *least));
    let Some((key, fix)) = mismatch(scenario, settings)
        .or_else(|| time_out_of_range(settings))
        .or(too_small.map(|(key, _, least)| (key, enlarge(least))))
        .or_else(|| heartbeat_too_short(scenario, settings))
    else {
        return Ok(());
    };
    let error = Error::new(format!("the variant `{}` cannot run with this `{key}`", settings.name))
        .fix(fix);
    Err(match settings.span_of(key) {
        Some(span) => scenario.locate((span, error)),
        None => scenario.document.error(error),
    })
}

fn mismatch(scenario: &Scenario, settings: &Settings) -> Option<BadSetting> {
    let needs_key =
        settings.use_nodes && !scenario.nodes.is_empty() && settings.feedback == Feedback::Credit;
    let of_ping_limit = ["ping_burst", "ping_limit_from", "ping_limit_dscp"]
        .into_iter()
        .find(|key| settings.span_of(key).is_some());
    let (key, fix) = match settings {
        _ if needs_key && settings.tunnel.max_id() == 0 => {
            let names = TunnelKind::names_with_id();
            return Some(("tunnel", format!("credit mode needs one with a key: {names}")));
        }
        Settings { credit: Credit::Off, .. } => ("credit", "write feedback = \"bounce\" instead"),
        _ if settings.port_pool().is_some_and(|it| it < Pool::MIN_SIZE) => {
            ("node_pool", "give 1MiB or more for each port")
        }
        Settings { window: Some(limit), .. } if limit.0 < 2 * MTU as u64 => {
            ("window", "give 9KB or more, which is two full packets, or leave it out")
        }
        _ if !(1.0..=1000.0).contains(&settings.loss_burst) => {
            ("loss_burst", "give the mean number of packets in a burst, from 1 to 1000")
        }
        Settings { ping_burst: 0, .. } => ("ping_burst", "give 1 or more"),
        Settings { ping_limit_dscp: Some(64..), .. } => ("ping_limit_dscp", "give 0 to 63"),
        Settings { ping_limit: None, .. } if let Some(key) = of_ping_limit => {
            (key, "add `ping_limit`, the number of pings that a host answers in a second")
        }
        _ if !(1..=100).contains(&settings.seeds) => ("seeds", "give 1 to 100"),
        Settings { tune_ecn: true, ecn: false, .. } => ("tune_ecn", "add `ecn = true`"),
        Settings { switch_cnp: true, ecn: false, .. } => ("switch_cnp", "add `ecn = true`"),
        Settings { pfc: true, profile: None, .. }
            if scenario.classes.iter().all(|it| !it.lossless) =>
        {
            ("pfc", "give a class `lossless = true`")
        }
        Settings { deflect_to_neighbours: true, .. }
            if scenario.classes.iter().all(|it| !it.deflect) =>
        {
            ("deflect_to_neighbours", "give a class `deflect = true`")
        }
        _ => return None,
    };
    Some((key, fix.into()))
}

fn time_out_of_range(settings: &Settings) -> Option<BadSetting> {
    let (micros, millis) = (Duration::from_micros, Duration::from_millis);
    let ranges = [
        ("time_limit", settings.time_limit, Duration::from_nanos(1)..=MAX_TIME),
        ("max_hold", settings.max_hold, millis(1)..=Duration::MAX),
        ("ack_timeout", settings.ack_timeout, millis(1)..=Duration::MAX),
        ("early_resend", Span(settings.resend_after()), millis(1)..=Duration::MAX),
        ("credit_timeout", settings.credit_timeout, millis(1)..=MAX_TIME),
        ("plan_interval", settings.plan_interval, micros(10)..=MAX_TIME),
        ("heartbeat", settings.heartbeat, micros(10)..=MAX_TIME),
        ("pfc_watchdog", settings.pfc_watchdog, micros(10)..=MAX_TIME),
        ("tune_period", settings.tune_period, micros(10)..=MAX_TIME),
        ("dcqcn_period", settings.dcqcn_period, micros(10)..=MAX_TIME),
        ("echo_delay", settings.echo_delay, Duration::ZERO..=millis(1000)),
        ("echo_jitter", settings.echo_jitter, Duration::ZERO..=millis(1000)),
        ("echo_spread", settings.echo_spread, Duration::ZERO..=millis(1000)),
        ("interrupt_moderation", settings.interrupt_moderation, Duration::ZERO..=micros(256)),
        ("ping_limit_from", settings.ping_limit_from, Duration::ZERO..=MAX_TIME),
        (
            "long_haul_threshold",
            settings.long_haul_threshold,
            Duration::from_nanos(1)..=Duration::MAX,
        ),
        ("withdraw_after", settings.withdraw_after, Duration::ZERO..=MAX_TIME),
        ("tick", settings.tick, Duration::from_nanos(1)..=micros(100)),
        ("node_cost", settings.node_cost, Duration::ZERO..=millis(1)),
        ("handover_cost", settings.handover_cost, Duration::ZERO..=millis(1)),
    ];
    let (key, _, range) =
        ranges.into_iter().find(|(_, Span(time), range)| !range.contains(time))?;
    Some(match range.into_inner() {
        (least, Duration::MAX) => (key, format!("give {least:?} or more")),
        (least, most) => (key, format!("give from {least:?} to {most:?}")),
    })
}

/// Refuses a heartbeat interval so short that a busy link would seem dead. A heartbeat waits behind
/// the frame ahead of it, and a wait of 2.5 intervals counts as a failure.
fn heartbeat_too_short(scenario: &Scenario, settings: &Settings) -> Option<BadSetting> {
    let is_switch = |name| scenario.is_switch(name);
    let trunks = scenario.links.iter().filter(|it| it.ends.get_ref().iter().all(is_switch));
    let least = trunks.map(|link| link.rate.time_for(MTU as u64) / 2).max()?;
    (settings.failover != Failover::Off && settings.heartbeat.0 < least).then(|| {
        ("heartbeat", format!("give {least:?} or more, so that a busy link does not seem dead"))
    })
}

/// The smallest buffer in which each flow's queue holds one packet.
fn least_buffer(scenario: &Scenario, settings: &Settings) -> u64 {
    const HEADERS: usize = 160;
    let alpha = |demand: Demand| scenario.class(demand.dscp)?.alpha;
    let needed = |demand| {
        (settings.rdma_mtu.0 + HEADERS) as f64 * (1.0 + 1.0 / alpha(demand).unwrap_or(1.0))
    };
    scenario.demands().filter(|_| !settings.unlimited_buffer).map(needed).fold(0.0, f64::max).ceil()
        as u64
}
