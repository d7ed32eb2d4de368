//! Produces warnings for a run whose figures could mislead.

use super::{Evidence, Figures};
use crate::model::scenario::Settings;
use spillway::units::ByteCount;
use std::collections::{BTreeMap, BTreeSet};

/// If a host was stalled for more than this share of a run, the run's times measure the machine and
/// not the scenario.
const MAX_LAG: f64 = 0.25;

impl Evidence<'_> {
    pub(super) fn warnings(&self, figures: &Figures) -> Vec<String> {
        let Settings { time_limit, pfc, pfc_xoff, unlimited_buffer, .. } = *self.plan.settings;
        let time = self.end - self.workload.start;
        let is_unfinished = figures.unfinished > 0;
        let lacked_routes = self.accounts.switches.iter().any(|it| it.dropped["no_route"] > 0);
        let has_cut = self.first_cut().is_some();
        let buffer = self
            .plan
            .settings
            .port_buffer()
            .min(self.plan.settings.shared_buffer.unwrap_or(ByteCount(u64::MAX)));
        let lag = self.workload.hosts.iter().map(|host| host.lag()).max().unwrap_or_default();
        let own = [
            (
                is_unfinished && time >= time_limit.0,
                "the run was stopped at its `time_limit`, which `--set` can raise",
            ),
            (
                is_unfinished && time < time_limit.0,
                "a flow gives up after eight ACK timeouts in a row",
            ),
            (
                is_unfinished && has_cut && lacked_routes,
                "a cut left some flows no route: failover picks only among the shortest paths",
            ),
            (
                !has_cut && !self.plan.scenario.cuts.is_empty(),
                "the traffic ended before the first cut; give that an earlier `at`",
            ),
            (
                pfc && !unlimited_buffer && pfc_xoff > buffer,
                "`pfc_xoff` is above the buffer, so lossless classes have more memory than the others; \
                 lower it for a fair comparison",
            ),
            (
                self.plan.settings.long_haul_weight.is_some()
                    && !self.plan.scenario.has_both_classes(),
                "`long_haul_weight` changes nothing: it needs long-haul traffic in a `deflect` class, and \
                 local traffic in another class",
            ),
            (
                self.plan.steers_nothing(),
                "no flow passes a node: a switch steers only what has crossed a long-haul link and is \
                 bound for its own site; move the nodes, or raise `long_haul_threshold`",
            ),
            (
                self.accounts.switches.iter().any(|it| it.refused_for_capacity > 0),
                "some flows got no detour, since no node had the spare capacity; add nodes, or give \
                 them faster links or a lower `node_cost`",
            ),
            (
                self.accounts.switches.iter().any(|it| it.refused_for_distance > 0),
                "some flows got no detour, since their queue is too small for the round trip to a \
                 node; move the nodes closer",
            ),
            (
                lag > time.mul_f64(MAX_LAG),
                "the machine could not send at the links' rates, so these times are its own; \
                 lower the rates, or use `spill-lab sim`",
            ),
        ];
        let own = own.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.into());
        let of_nodes = self.accounts.nodes.iter().flat_map(|node| node.warnings.clone());
        let direct = self.direct_traffic().into_iter().map(|(what, fix)| format!("{what}: {fix}"));
        own.chain(direct).chain(self.idle_nodes()).chain(of_nodes).collect()
    }

    /// For each reason that nodes did not serve some receivers: a sentence that names them, and the
    /// fix.
    fn direct_traffic(&self) -> Vec<(String, &'static str)> {
        let mut receivers = BTreeMap::<_, BTreeSet<_>>::new();
        for (host, reason) in self.plan.refusals().chain(self.accounts.given_up.iter().copied()) {
            receivers.entry((reason.to_string(), reason.fix())).or_default().insert(host);
        }
        let describe = |((cause, fix), hosts)| {
            (format!("traffic to {} goes direct, because {cause}", self.plan.names(&hosts)), fix)
        };
        receivers.into_iter().map(describe).collect()
    }

    fn idle_nodes(&self) -> Option<String> {
        let idle = Some(self.accounts.idle_nodes(self.plan)).filter(|it| !it.is_empty())?;
        let names = self.plan.names(&idle);
        Some(match self.accounts.lost_by_port(self.plan).first() {
            Some(worst) => format!(
                "{names} received nothing, while {} dropped the most; a node protects only what \
                 passes its own switch",
                worst.switch
            ),
            None => format!("{names} received nothing, so fewer nodes would do"),
        })
    }
}
