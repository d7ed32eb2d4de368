//! Says where the baseline loses its packets, and so which remedies could help.

use super::attempt::Attempt;
use super::remedy::Remedy;
use crate::model::plan::Plan;
use crate::model::scenario::{Port, Tier};
use crate::model::trial::{LINK_LOSS, LONG_HAUL_LOSS};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// A place with less than this share of the loss is not worth a sentence.
const LEAST_SHARE: f64 = 0.01;

/// Where a packet is lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum LossPlace {
    /// In a queue on the way to the long haul, up to the sending border's port.
    SendingSite,
    /// At random, on a long-haul link.
    LongHaul,
    /// In a queue after the long haul. Only here can a node help.
    ReceivingSite,
    /// At random, on any other link.
    LocalLink,
    /// In the queue of a local class.
    LocalClass,
}

#[derive(Default)]
pub(super) struct Losses {
    /// The packets lost under all seeds together.
    pub by_place: BTreeMap<LossPlace, u64>,
    /// The same for each switch port, which is named as a sentence would name it.
    by_port: BTreeMap<(LossPlace, String), u64>,
    /// The switches that drop in a receiving site.
    pub dropping: BTreeSet<usize>,
    loses_anything: bool,
}

impl Losses {
    pub fn of(baseline: &Attempt) -> Self {
        let (plan, mut losses) = (baseline.plan(), Self::default());
        let to_border = distances_to_borders(&plan);
        let is_outbound = |(switch, port): (usize, Port)| {
            plan.scenario.is_long_haul(&plan.scenario.links[port.link], plan.settings)
                || to_border[port.peer] < to_border[switch]
        };
        for trial in baseline.trials.values() {
            losses.loses_anything |= trial.figures.lost > 0;
            for (place, reason) in
                [(LossPlace::LongHaul, LONG_HAUL_LOSS), (LossPlace::LocalLink, LINK_LOSS)]
            {
                losses.add(place, None, trial.lost_by_reason.get(reason).copied().unwrap_or(0));
            }
            for port in &trial.lost_by_port {
                let name = format!("{} toward {}", port.switch, port.toward);
                losses.add(LossPlace::LocalClass, Some(&name), port.lost - port.of_long_haul);
                if is_outbound(port.at) {
                    losses.add(LossPlace::SendingSite, Some(&name), port.of_long_haul);
                } else if port.of_long_haul > 0 {
                    losses.add(LossPlace::ReceivingSite, Some(&name), port.of_long_haul);
                    losses.dropping.insert(port.at.0);
                }
            }
        }
        losses
    }

    fn add(&mut self, place: LossPlace, port: Option<&str>, packets: u64) {
        if packets > 0 {
            *self.by_place.entry(place).or_default() += packets;
            if let Some(port) = port {
                *self.by_port.entry((place, port.into())).or_default() += packets;
            }
        }
    }

    /// Why `remedy` cannot gain anything, if the place of the loss shows that.
    pub fn rules_out(&self, remedy: Remedy) -> Option<&'static str> {
        match remedy {
            Remedy::Nothing | Remedy::Weight(_) | Remedy::Ideal => None,
            _ if !self.loses_anything => Some("nothing is lost"),
            Remedy::Trim if self.by_port.is_empty() => Some("no queue overflows"),
            Remedy::Nodes(_) if self.dropping.is_empty() => Some("the loss is elsewhere"),
            Remedy::Trim | Remedy::Nodes(_) | Remedy::SelectiveRepeat => None,
        }
    }

    /// The places that lose anything, the worst first, each with its share of the loss.
    fn shares(&self) -> Vec<(LossPlace, f64)> {
        let mut places = Vec::from_iter(&self.by_place);
        places.sort_by_key(|(_, packets)| Reverse(**packets));
        let total: u64 = self.by_place.values().sum();
        places.into_iter().map(|(place, lost)| (*place, *lost as f64 / total as f64)).collect()
    }

    /// The clause of a verdict that says why there is nothing to deploy, if the loss explains that.
    pub fn excuse(&self) -> Option<String> {
        if !self.loses_anything {
            return Some("nothing is lost".into());
        }
        let (place, _) = self.shares().first().copied().filter(|_| self.dropping.is_empty())?;
        Some(format!("packets are lost {}, where nodes do not help", place.phrase()))
    }

    /// For each place that matters: its share of the loss, and what helps there if nodes do not.
    pub fn sentences(&self) -> Vec<String> {
        let sentence = |(place, share): (LossPlace, f64)| {
            let ports = self.by_port.iter().filter(|((at, _), _)| *at == place);
            let worst = ports.min_by_key(|(_, lost)| Reverse(**lost));
            let worst = worst.map(|((_, port), _)| format!(", the most at {port}"));
            let help = place.help().map(|it| format!(" Nodes do not help there. {it}"));
            let [worst, help] = [worst, help].map(Option::unwrap_or_default);
            format!("{:.0}% of the loss is {}{worst}.{help}", 100.0 * share, place.phrase())
        };
        self.shares().into_iter().filter(|(_, share)| *share >= LEAST_SHARE).map(sentence).collect()
    }
}

impl LossPlace {
    fn phrase(self) -> &'static str {
        match self {
            Self::SendingSite => "before the long haul",
            Self::LongHaul => "on the long haul itself",
            Self::ReceivingSite => "in the receivers' site",
            Self::LocalLink => "on links inside a site",
            Self::LocalClass => "in a local class",
        }
    }

    fn help(self) -> Option<&'static str> {
        Some(match self {
            Self::SendingSite => {
                "Pace the senders to fit the long haul, add long-haul links, or use a border with \
                 deep buffers."
            }
            Self::LongHaul => {
                "Selective repeat in the NICs does, and so does stronger error correction on the link."
            }
            Self::ReceivingSite => return None,
            Self::LocalLink => "Repair those links, or use selective repeat in the NICs.",
            Self::LocalClass => "Make that class lossless with PFC, or give it more buffer.",
        })
    }
}

/// The number of links from each device to the nearest border. It is `None` if there is no border.
fn distances_to_borders(plan: &Plan<'_>) -> Vec<Option<usize>> {
    let borders = plan.scenario.switches_of(Tier::Borders, plan.settings);
    let each =
        Vec::from_iter(borders.iter().map(|it| plan.topology.distances(plan.scenario.number(it))));
    (0..plan.topology.devices.len()).map(|at| each.iter().filter_map(|it| it[at]).min()).collect()
}
