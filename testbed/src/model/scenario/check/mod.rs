//! Checks a scenario for the mistakes that parsing cannot catch.

mod settings;
mod traffic;

pub(super) use settings::check_settings;

use super::{Kind, Link, Name, Scenario, Variant};
use crate::model::scenario::Topology;
use forwarder::config::Class;
use spillway::document::suggest;
use spillway::units::ByteCount;
use spillway::{Error, Result};
use std::collections::HashSet;
use std::ops::Range;
use std::time::Duration;

pub(crate) const MAX_PORTS: usize = 120;
pub(super) const MAX_DEVICES: usize = 8192;
pub(crate) const MAX_FLOWS: usize = 200_000;
pub(crate) const MAX_TRANSFER: ByteCount = ByteCount(16 << 30);
pub(super) const MAX_CONNECTION_BYTES: u64 = 256 << 30;
/// The most devices, links and flows in a simulation. `LIVE_LIMITS` is for real interfaces.
const SIM_LIMITS: [usize; 3] = [MAX_DEVICES, 16_000, MAX_FLOWS];
const LIVE_LIMITS: [usize; 3] = [128, 500, 8192];
pub(crate) const MAX_TIME: Duration = Duration::from_secs(600);

/// An error, and the byte range in the scenario file that it refers to.
pub(super) type LocatedError = (Range<usize>, Error);

pub(super) fn fail_at(
    at: Range<usize>,
    cause: impl std::fmt::Display,
    fix: impl std::fmt::Display,
) -> Result<(), LocatedError> {
    Err((at, Error::new(cause).fix(fix)))
}

pub(super) fn check(scenario: &mut Scenario) -> Result<()> {
    check_size(scenario, SIM_LIMITS, "")?;
    Class::check_all(&scenario.classes, &scenario.document)?;
    check_names(scenario.devices().map(|(name, _)| name)).map_err(|it| scenario.locate(it))?;
    traffic::resolve_jobs(scenario).map_err(|it| scenario.locate(it))?;
    // Check again, because the jobs' connections are known only now.
    check_size(scenario, SIM_LIMITS, "")?;
    check_parts(scenario).map_err(|it| scenario.locate(it))
}

impl Variant {
    /// Refuses a variant that real interfaces cannot run.
    pub fn check_fits_the_lab(&self) -> Result<()> {
        let Self { scenario, settings } = self;
        match scenario.links.iter().find(|link| scenario.loss_of(link, settings) > 0.0) {
            Some(link) => {
                let error = Error::new("the lab's real links cannot lose packets at random");
                Err(scenario.locate((link.ends.span(), error.fix("use `spill-lab sim`"))))
            }
            None => scenario.check_fits_the_lab(),
        }
    }
}

impl Scenario {
    /// Refuses a scenario that is too large or too fast for real interfaces.
    pub(super) fn check_fits_the_lab(&self) -> Result<()> {
        check_size(self, LIVE_LIMITS, ", or use `spill-lab sim`")?;
        match self.links.iter().find(|link| link.rate.bps() > 100_000_000_000) {
            Some(link)
                if self.jobs.iter().map(|job| job.demand().bytes()).sum::<u64>() > 128 << 20 =>
            {
                let error =
                    Error::new(format!("real interfaces cannot carry so much at {}", link.rate));
                Err(self.locate((link.ends.span(), error.fix("use `spill-lab sim`"))))
            }
            _ => Ok(()),
        }
    }
}

fn check_size(
    scenario: &Scenario,
    [devices, links, flows]: [usize; 3],
    or_else: &str,
) -> Result<()> {
    let jobs = scenario.jobs.iter().filter(|job| !job.members.is_empty()).map(|job| job.demand());
    let demands = scenario.flows.iter().map(|flow| flow.demand()).chain(jobs);
    let own = (
        scenario.devices().count(),
        scenario.links.len(),
        demands.map(|it| it.connections).sum::<u64>(),
    );
    if own.0 <= devices && (1..=links).contains(&own.1) && own.2 <= flows as u64 {
        return Ok(());
    }
    let error =
        Error::new(format!("it has {} devices, {} links and {} flows", own.0, own.1, own.2));
    Err(scenario.document.error(error.fix(format!(
        "give at least one link, and at most {devices} devices, {links} links and {flows} flows{or_else}"
    ))))
}

fn check_parts(scenario: &Scenario) -> Result<(), LocatedError> {
    scenario.links.iter().try_for_each(|link| check_link(scenario, link))?;
    let topology = Topology::new(scenario);
    for ((name, kind), device) in scenario.devices().zip(&topology.devices) {
        let (cause, most) = (
            format!("`{name}` has {} links", device.ports.len()),
            if kind == Kind::Switch { MAX_PORTS } else { 1 },
        );
        if !(1..=most).contains(&device.ports.len()) {
            return fail_at(
                name.span(),
                cause,
                format!("give a host or a node exactly one, and a switch from 1 to {MAX_PORTS}"),
            );
        }
    }
    traffic::check_traffic(scenario, &topology)?;
    check_variants(scenario)
}

/// Names become parts of file names, so they are kept plain.
pub(super) fn check_names<'a>(names: impl Iterator<Item = &'a Name>) -> Result<(), LocatedError> {
    let mut taken = HashSet::new();
    for name in names {
        let text = name.get_ref();
        if !(1..=32).contains(&text.len())
            || !text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        {
            return fail_at(
                name.span(),
                format!("{text:?} cannot be a name"),
                "use 1 to 32 letters, digits, - and _",
            );
        }
        if !taken.insert(text) {
            return fail_at(name.span(), format!("the name `{text}` is taken"), "choose another");
        }
    }
    Ok(())
}

fn check_link(scenario: &Scenario, link: &Link) -> Result<(), LocatedError> {
    let [a, b] = &link.ends.get_ref()[..] else {
        return fail_at(link.ends.span(), "a link has two ends", "write ends = [\"a\", \"b\"]");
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
            fail_at(link.ends.span(), format!("this links `{a}` to itself"), "name another device")
        }
        kinds if !kinds.contains(&Kind::Switch) => {
            fail_at(link.ends.span(), "neither end is a switch", "put a switch between them")
        }
        _ if link.delay.0 > Duration::from_secs(1) => {
            fail_at(link.ends.span(), "this link's delay is too long", "give 1s or less")
        }
        _ => Ok(()),
    }
}

fn check_variants(scenario: &Scenario) -> Result<(), LocatedError> {
    if let Some(name) = &scenario.settings.name {
        return fail_at(
            name.span(),
            "only a variant has a name",
            "use `title`, at the top of the file",
        );
    }
    if let Some(variant) = scenario.variants.iter().find(|it| it.get_ref().name.is_none()) {
        return fail_at(variant.span(), "this variant has no name", "add `name = \"…\"`");
    }
    check_names(scenario.variants.iter().filter_map(|it| it.get_ref().name.as_ref()))?;
    match scenario.nodes.first().filter(|_| !scenario.classes.iter().any(|class| class.deflect)) {
        Some(node) => fail_at(
            node.span(),
            "no class is deflected to the nodes",
            "add `class = [{ dscp = 26, deflect = true }]`",
        ),
        None => Ok(()),
    }
}
