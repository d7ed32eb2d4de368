//! Applies the settings `profile` and `long_haul_weight`, which change how a scenario's classes are
//! queued. A class with `deflect` is a long-haul class, and any other that has traffic is local.
//!
//! Cumulus's guide sizes PFC for 100 m of cable, so its profiles leave PFC off on the long haul.
//! Their period of DCQCN is from Zhu et al., SIGCOMM 2015.

use super::check::{LocatedError, fail_at};
use super::{Overrides, Scenario, Settings, flag};
use forwarder::config::Class;
use serde::Deserialize;
use spillway::units::Span;
use std::collections::BTreeSet;
use std::time::Duration;

/// A vendor's published defaults. `docs/lab.md` gives their source.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Profile {
    /// Cumulus Linux's lossless RoCE, in which all RoCE shares one queue.
    CumulusRoce,
    /// Its profile between datacenters: a lossless local queue and a lossy long-haul queue, of
    /// equal weight.
    CumulusDci,
}

impl Profile {
    pub(super) fn settings(self) -> Overrides {
        Overrides {
            pfc: flag(Some(true)),
            long_haul_pfc: flag(Some(false)),
            ecn: flag(Some(true)),
            ecn_thresholds: flag("150KB..1500KB".parse().ok()),
            dcqcn_period: flag(Some(Span(Duration::from_micros(55)))),
            ..Overrides::default()
        }
    }

    fn apply(self, class: &mut Class) {
        let (priority, weight, lossless) = match (self, class.deflect) {
            (Self::CumulusRoce, _) => (3, 50, true),
            (Self::CumulusDci, false) => (3, 33, true),
            (Self::CumulusDci, true) => (4, 33, false),
        };
        (class.priority, class.weight, class.lossless) = (Some(priority), Some(weight), lossless);
    }
}

impl Scenario {
    /// The classes of the DSCPs that have traffic.
    pub fn classes_in_use(&self) -> Vec<Class> {
        let dscps = BTreeSet::from_iter(self.demands().map(|demand| demand.dscp));
        dscps.into_iter().map(|it| self.class(it).cloned().unwrap_or(Class::new(it))).collect()
    }

    /// Whether both a long-haul class and a local class have traffic.
    pub fn has_both_classes(&self) -> bool {
        let classes = self.classes_in_use();
        [true, false].iter().all(|&deflect| classes.iter().any(|it| it.deflect == deflect))
    }

    pub(super) fn apply_qos(&mut self, settings: &Settings) -> Result<(), LocatedError> {
        if let Some(profile) = settings.profile {
            self.classes = self.changed_classes(|class| profile.apply(class));
        }
        let Some(weight) = settings.long_haul_weight else { return Ok(()) };
        let at = settings.span_of("long_haul_weight").unwrap_or_default();
        if !(1..=99).contains(&weight) {
            return fail_at(at, "`long_haul_weight` is out of range", "give 1 to 99 percent");
        }
        if !self.has_both_classes() {
            return Ok(());
        }
        let classes = self.classes_in_use();
        let local = BTreeSet::from_iter(classes.iter().filter(|it| !it.deflect).map(Class::queue));
        // Queues 6 and 7 are for CNPs and the switches' own messages.
        let Some(free) =
            [4, 2, 1, 3, 5, 0].into_iter().find(|it| !local.contains(&usize::from(*it)))
        else {
            return fail_at(
                at,
                "no queue is left for the long-haul class",
                "merge two local classes",
            );
        };
        self.classes = self.changed_classes(|class| {
            class.weight = Some(if class.deflect { weight } else { 100 - weight });
            if class.deflect && local.contains(&class.queue()) {
                class.priority = Some(free);
            }
        });
        Ok(())
    }

    /// All classes, after a change to those that have traffic. An idle class follows the weight of
    /// its queue.
    pub fn changed_classes(&self, change: impl Fn(&mut Class)) -> Vec<Class> {
        let mut changed = self.classes_in_use();
        changed.iter_mut().for_each(change);
        let mut classes = self.classes.clone();
        classes.retain(|class| changed.iter().all(|it| it.dscp != class.dscp));
        for idle in &mut classes {
            let sharer = changed.iter().find(|it| it.queue() == idle.queue());
            idle.weight = sharer.map_or(idle.weight, |it| it.weight);
        }
        classes.extend(changed);
        classes
    }
}
