//! The mistakes in a scenario that its types cannot rule out.

use super::{Feedback, Flow, Kind, Link, Name, Scenario, Settings};
use crate::fabric::Topology;
use forwarder::config::{Class, Credit};
use spillway::document::suggest;
use spillway::pool::Pool;
use spillway::{Error, Result};
use std::ops::Range;
use std::time::Duration;

const MAX_DEVICES: usize = 128;
/// Each link has a /24 of 198.18.0.0/15.
const MAX_LINKS: usize = 500;
const MAX_FLOWS: u64 = 8192;
const MAX_FLOW_BYTES: u64 = 1 << 30;
const MAX_TIME: Duration = Duration::from_secs(600);

/// Where a mistake is, and what.
type Mistake = (Range<usize>, Error);

fn mistake(
    at: Range<usize>,
    cause: impl std::fmt::Display,
    fix: impl std::fmt::Display,
) -> Result<(), Mistake> {
    Err((at, Error::new(cause).fix(fix)))
}

pub(super) fn check(scenario: &Scenario) -> Result<()> {
    let document = &scenario.document;
    let flows: u64 = scenario.flows.iter().map(|flow| u64::from(flow.count())).sum();
    if scenario.devices().count() > MAX_DEVICES
        || !(1..=MAX_LINKS).contains(&scenario.links.len())
        || flows > MAX_FLOWS
    {
        let cause = format!(
            "it has {} devices, {} links and {flows} flows",
            scenario.devices().count(),
            scenario.links.len()
        );
        let fix = format!(
            "give at least one link, and at most {MAX_DEVICES} devices, {MAX_LINKS} links and {MAX_FLOWS} flows"
        );
        return Err(document.error(Error::new(cause).fix(fix)));
    }
    Class::check_all(&scenario.classes, document)?;
    check_parts(scenario).map_err(|(at, error)| document.error_at(at, error))
}

fn check_parts(scenario: &Scenario) -> Result<(), Mistake> {
    check_names(&Vec::from_iter(scenario.devices().map(|(name, _)| name)))?;
    scenario.links.iter().try_for_each(|link| check_link(scenario, link))?;
    let topology = Topology::new(scenario);
    for ((name, kind), device) in scenario.devices().zip(&topology.devices) {
        let (cause, most) = (
            format!("`{name}` has {} links", device.ports.len()),
            if kind == Kind::Switch { 120 } else { 1 },
        );
        if !(1..=most).contains(&device.ports.len()) {
            return mistake(
                name.span(),
                cause,
                "give a host or a node exactly one, and a switch from 1 to 120",
            );
        }
    }
    scenario.flows.iter().try_for_each(|flow| check_flow(scenario, &topology, flow))?;
    check_variants(scenario)
}

/// Names become parts of file names, so they are kept plain.
fn check_names(names: &[&Name]) -> Result<(), Mistake> {
    for (i, name) in names.iter().enumerate() {
        let text = name.get_ref();
        if !(1..=32).contains(&text.len())
            || !text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        {
            return mistake(
                name.span(),
                format!("{text:?} cannot be a name"),
                "use 1 to 32 letters, digits, - and _",
            );
        }
        if names[..i].contains(name) {
            return mistake(name.span(), format!("the name `{text}` is taken"), "choose another");
        }
    }
    Ok(())
}

fn check_link(scenario: &Scenario, link: &Link) -> Result<(), Mistake> {
    let [a, b] = &link.ends.get_ref()[..] else {
        return mistake(link.ends.span(), "a link has two ends", "write ends = [\"a\", \"b\"]");
    };
    let kind_of = |name: &Name| {
        let unknown = || {
            Error::new(format!("there is no device `{name}`"))
                .fix(suggest(name.get_ref(), scenario.devices().map(|it| it.0)))
        };
        scenario.find(name).map(|(_, kind)| kind).ok_or_else(|| (name.span(), unknown()))
    };
    match [kind_of(a)?, kind_of(b)?] {
        _ if a == b => {
            mistake(link.ends.span(), format!("this links `{a}` to itself"), "name another device")
        }
        kinds if !kinds.contains(&Kind::Switch) => {
            mistake(link.ends.span(), "neither end is a switch", "put a switch between them")
        }
        _ if link.delay.0 > Duration::from_secs(1) => {
            mistake(link.ends.span(), "this link's delay is too long", "give 1s or less")
        }
        _ => Ok(()),
    }
}

fn check_flow(scenario: &Scenario, topology: &Topology, flow: &Flow) -> Result<(), Mistake> {
    let host = |name: &Name| match scenario.find(name) {
        Some((device, Kind::Host)) => Ok(device),
        _ => Err((
            name.span(),
            Error::new(format!("there is no host `{name}`"))
                .fix(suggest(name.get_ref(), &scenario.hosts)),
        )),
    };
    let (from, to, at) = (host(&flow.from)?, host(&flow.to)?, flow.from.span());
    match flow {
        _ if from == to => mistake(at, "this flow goes from a host to itself", "name another host"),
        _ if topology.distances(to)[from].is_none() => mistake(
            at,
            format!("no path leads from `{}` to `{}`", flow.from, flow.to),
            "add a link",
        ),
        _ if !(1..=MAX_FLOW_BYTES).contains(&flow.size.0) => {
            mistake(at, format!("a flow cannot be {}", flow.size), "give from 1B to 1GiB")
        }
        Flow { count: Some(0), .. } => {
            mistake(at, "this flow's count is 0", "give 1 or more, or remove it")
        }
        Flow { dscp: Some(64..), .. } => mistake(at, "there is no such DSCP", "use 0 to 63"),
        _ => Ok(()),
    }
}

fn check_variants(scenario: &Scenario) -> Result<(), Mistake> {
    if let Some(name) = &scenario.settings.name {
        return mistake(
            name.span(),
            "only a variant has a name",
            "use `title`, at the top of the file",
        );
    }
    if let Some(variant) = scenario.variants.iter().find(|it| it.get_ref().name.is_none()) {
        return mistake(variant.span(), "this variant has no name", "add `name = \"…\"`");
    }
    check_names(&Vec::from_iter(
        scenario.variants.iter().filter_map(|it| it.get_ref().name.as_ref()),
    ))?;
    match scenario.nodes.first().filter(|_| !scenario.classes.iter().any(|class| class.deflect)) {
        Some(node) => mistake(
            node.span(),
            "no class is deflected to the nodes",
            "add `class = [{ dscp = 26, deflect = true }]`",
        ),
        None => Ok(()),
    }
}

/// Checks one variant as it will run, with the command line's overrides.
pub(super) fn check_settings(scenario: &Scenario, settings: &Settings) -> Result<()> {
    let needs_key = settings.use_nodes
        && !scenario.nodes.is_empty()
        && (settings.steer || settings.feedback == Feedback::Credit);
    let least = least_buffer(scenario, settings);
    let enlarge = format!("give {least} or more, so that a packet fits its queue");
    if let Some(link) =
        scenario.links.iter().find(|link| link.buffer.is_some_and(|it| it.0 < least))
    {
        let error = Error::new("this link's buffer is too small").fix(enlarge);
        return Err(scenario.document.error_at(link.ends.span(), error));
    }
    let (key, fix) = match settings {
        _ if needs_key && settings.tunnel.max_id() == 0 => (
            "tunnel",
            "credit and steering need one with a key: gre, gretap, erspan2, erspan3 or vxlan",
        ),
        Settings { credit: Credit::Off, .. } => ("credit", "write feedback = \"bounce\" instead"),
        _ if settings.time_limit.0.is_zero() || settings.time_limit.0 > MAX_TIME => {
            ("time_limit", "give more than 0, and up to 10min")
        }
        _ if settings.max_hold.0 < Duration::from_millis(1) => ("max_hold", "give 1ms or more"),
        _ if settings.ack_timeout.0 < Duration::from_millis(1) => {
            ("ack_timeout", "give 1ms or more")
        }
        _ if settings.node_pool < Pool::MIN_SIZE => ("node_pool", "give 1MiB or more"),
        _ if settings.buffer.0 < least => ("buffer", enlarge.as_str()),
        _ if settings.steer && settings.mark_above.0 >= longest_queue(scenario, settings) => {
            ("mark_above", "no queue grows that long: lower it, or enlarge `buffer`")
        }
        _ => return Ok(()),
    };
    let error = Error::new(format!("the variant `{}` cannot run with this `{key}`", settings.name))
        .fix(fix);
    Err(match settings.places.iter().find(|(known, _)| *known == key) {
        Some((_, place)) => scenario.document.error_at(place.clone(), error),
        None => scenario.document.error(error),
    })
}

/// The smallest buffer in which each flow's queue holds one packet.
fn least_buffer(scenario: &Scenario, settings: &Settings) -> u64 {
    const HEADERS: usize = 160;
    let alpha =
        |flow: &Flow| scenario.classes.iter().find(|it| *it.dscp.get_ref() == flow.dscp())?.alpha;
    let needed =
        |flow| (settings.rdma_mtu.0 + HEADERS) as f64 * (1.0 + 1.0 / alpha(flow).unwrap_or(1.0));
    scenario
        .flows
        .iter()
        .filter(|_| !settings.unlimited_buffer)
        .map(needed)
        .fold(0.0, f64::max)
        .ceil() as u64
}

/// The most that any queue of a deflected class can hold.
fn longest_queue(scenario: &Scenario, settings: &Settings) -> u64 {
    let buffers = scenario.links.iter().map(|link| link.buffer.unwrap_or(settings.buffer).0);
    let alphas = scenario.classes.iter().filter(|it| it.deflect).map(|it| it.alpha.unwrap_or(1.0));
    match alphas.reduce(f64::max).filter(|_| !settings.unlimited_buffer) {
        Some(alpha) => (buffers.max().unwrap_or(0) as f64 * alpha / (1.0 + alpha)) as u64,
        None => u64::MAX,
    }
}
