//! How much of a switch's buffer the steered traffic to each receiver can count on.
//!
//! A queue may hold `alpha` bytes for each that is free. So when all the queues that can fill have
//! filled, the free part of a buffer is its size divided by one more than the sum of their alphas.

use super::Plan;
use super::load::{self, Loads};
use crate::scenario::Kind;
use spillway::units::ByteCount;
use std::collections::{BTreeMap, BTreeSet};

/// Loads that add up to a port's rate may exceed it by this factor through rounding.
const ROUNDING: f64 = 1.0001;

/// The traffic of one DSCP.
struct Class {
    priority: usize,
    alpha: f64,
    is_steered: bool,
    /// Under PFC a lossless class takes none of the buffer.
    takes_buffer: bool,
    loads: Loads,
}

pub(super) struct Queues {
    classes: Vec<Class>,
    /// By host for its port's buffer, and by switch for the shared one.
    claims: BTreeMap<usize, Claims>,
}

/// The queues of one buffer that can fill.
#[derive(Default)]
struct Claims {
    /// The sums of the alphas of the steered ones, and of the others.
    steered: f64,
    others: f64,
    /// All that the others are ever sent.
    others_bytes: f64,
}

impl Claims {
    fn add(&mut self, class: &Class, host: usize) {
        if class.is_steered {
            self.steered += class.alpha;
        } else {
            self.others += class.alpha;
            self.others_bytes += load::total(&class.loads, host).bytes as f64;
        }
    }

    /// The least that is ever free of a buffer of `size` bytes.
    fn free(&self, size: ByteCount) -> f64 {
        if std::env::var("NR").is_ok() {
            return size.0 as f64 / (1.0 + self.steered);
        }
        let by_alphas = size.0 as f64 / (1.0 + self.steered + self.others);
        by_alphas.max((size.0 as f64 - self.others_bytes) / (1.0 + self.steered))
    }
}

impl Class {
    fn new(plan: &Plan<'_>, dscp: u8) -> Self {
        let class = plan.scenario.class(dscp);
        Self {
            priority: plan.scenario.priority(dscp),
            alpha: class.and_then(|it| it.alpha).unwrap_or(1.0),
            is_steered: class.is_some_and(|it| it.deflect),
            takes_buffer: !(plan.settings.pfc && class.is_some_and(|it| it.lossless)),
            loads: load::offered(plan, |it| it == dscp),
        }
    }
}

impl Queues {
    pub fn new(plan: &Plan<'_>) -> Self {
        let dscps = BTreeSet::from_iter(plan.scenario.demands().map(|demand| demand.dscp));
        let classes = dscps.into_iter().map(|dscp| Class::new(plan, dscp)).collect();
        let (queues, mut claims) = (Self { classes, claims: BTreeMap::new() }, BTreeMap::new());
        for host in plan.all(Kind::Host) {
            for device in [host, plan.own_port(host).peer] {
                let claims: &mut Claims = claims.entry(device).or_default();
                let filling = queues.toward(host).filter(|it| queues.can_fill(plan, it, host));
                filling.for_each(|class| claims.add(class, host));
            }
        }
        Self { claims, ..queues }
    }

    /// The bytes that a steered class can always queue at the port of `host`.
    pub fn room(&self, plan: &Plan<'_>, host: usize) -> u64 {
        let (settings, port) = (plan.settings, plan.own_port(host));
        let own = plan.scenario.links[port.link].buffer.unwrap_or(settings.port_buffer());
        let free = |size, device| self.claims[&device].free(size);
        let shared = settings.shared_buffer.map_or(f64::INFINITY, |it| free(it, port.peer));
        let limited = |it: &&Class| it.is_steered && it.takes_buffer && !settings.unlimited_buffer;
        let alpha = self.toward(host).filter(limited).map(|it| it.alpha).reduce(f64::min);
        alpha.map_or(u64::MAX, |alpha| (alpha * free(own, host).min(shared)) as u64)
    }

    /// The classes that have traffic for `host`.
    fn toward(&self, host: usize) -> impl Iterator<Item = &Class> {
        self.classes.iter().filter(move |it| it.loads.contains_key(&host))
    }

    /// A steered class is what nodes are there for. Another fills its queue if it and the classes
    /// that do not yield to it offer more than the port carries.
    fn can_fill(&self, plan: &Plan<'_>, class: &Class, host: usize) -> bool {
        let ahead = self.toward(host).filter(|it| it.priority >= class.priority);
        let bps: f64 = ahead.map(|it| load::total(&it.loads, host).bps).sum();
        let is_overloaded = bps > ROUNDING * plan.line_rate(host).bps() as f64;
        class.takes_buffer && (class.is_steered || is_overloaded)
    }
}
