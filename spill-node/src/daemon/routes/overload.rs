//! Distinguishes lasting overload from a single burst or stall.

use super::policy::{LASTING_SAMPLES, Reason};
use super::sample::{Packets, Sample};
use std::collections::VecDeque;

/// A port counts as full at this share of its rate or more.
const FULL: f64 = 0.95;
/// An overloaded node keeps prefixes up to this share of what it was able to carry.
const KEPT: f64 = 0.8;
/// The share to keep if the link is full. It is lower, because the node cannot see how much the
/// switch is dropping.
const KEPT_OF_FULL_LINK: f64 = 0.5;
/// Losing more than one packet in this many is overload.
const LOSS_ONE_IN: u64 = 100;
/// Fewer losses than this in a sample are ignored, even on a link that carries nothing else.
const MIN_LOSSES: u64 = 10;
/// How many samples are remembered: 120 of 50 ms, or 6 s. It takes that long because training
/// traffic overloads a node only in its bursts, and because drivers update their drop counters only
/// every second or two.
const REMEMBERED: usize = 120;
/// A port that was full in this many remembered samples is overloaded, even if it was idle between
/// them.
const OFTEN_FULL: usize = REMEMBERED / 6;

/// If the node is overloaded: the symptom, and the share of its present load that it can keep.
type Assessment = Option<(Reason, f64)>;

#[derive(Default)]
pub(super) struct Overload {
    /// Each sample's packet counts and the utilisation of its busiest port, the latest first.
    recent: VecDeque<(Packets, f64)>,
}

impl Overload {
    /// Adds a sample. Returns an assessment if overload has lasted, or keeps coming back.
    pub fn on_sample(&mut self, sample: &Sample) -> Assessment {
        self.recent.truncate(REMEMBERED - 1);
        self.recent.push_front((sample.packets, sample.port_use));
        let assessment = self.in_a_row().or_else(|| self.recurring());
        // The caller now withdraws some prefixes, so the samples so far no longer apply.
        assessment.inspect(|_| self.recent.clear())
    }

    /// Whether the latest sample showed overload, which is not yet known to last.
    pub fn is_suspected(&self) -> bool {
        self.recent.front().and_then(of_sample).is_some()
    }

    fn in_a_row(&self) -> Assessment {
        let count = self.recent.iter().map_while(of_sample).count();
        of_sample(&self.recent[0]).filter(|_| count >= LASTING_SAMPLES.into())
    }

    fn recurring(&self) -> Assessment {
        let (latest, port_use) = self.recent[0];
        let lossy = self.recent.iter().filter(|(packets, _)| packets.lost() >= MIN_LOSSES).count();
        let full = self.recent.iter().filter(|(_, port_use)| *port_use >= FULL).count();
        let all = self.recent.iter().fold(Packets::default(), |sum, it| sum.plus(it.0));
        let keeps_losing = by_loss(latest).is_some() && lossy >= LASTING_SAMPLES.into();
        worse(
            by_loss(all).filter(|_| keeps_losing),
            by_rate(port_use).filter(|_| full >= OFTEN_FULL),
        )
    }
}

fn of_sample(&(packets, port_use): &(Packets, f64)) -> Assessment {
    worse(by_loss(packets), by_rate(port_use))
}

fn by_loss(packets: Packets) -> Assessment {
    let (came, lost) = (packets.received + packets.missed, packets.lost());
    (lost * LOSS_ONE_IN > came && lost >= MIN_LOSSES)
        .then(|| (Reason::Loss, KEPT * came.saturating_sub(lost) as f64 / came.max(1) as f64))
}

fn by_rate(port_use: f64) -> Assessment {
    let kept = if port_use <= 1.0 / FULL { KEPT_OF_FULL_LINK } else { KEPT };
    (port_use >= FULL).then_some((Reason::Overload, kept / port_use))
}

fn worse(a: Assessment, b: Assessment) -> Assessment {
    [a, b].into_iter().flatten().min_by(|a, b| a.1.total_cmp(&b.1))
}
