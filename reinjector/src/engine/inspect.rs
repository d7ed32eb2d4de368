//! What a shard tells of itself.

use super::shard::Engine;
use crate::config::Feedback;
use crate::counters::Counters;
use crate::queue::{Bursts, Episode, Gaps};
use crate::traffic::Traffic;
use crate::view::{EchoReport, QueueLoad, QueueView};
use spillway::units::Time;

impl Engine {
    /// The mode that the engine was made with.
    pub fn feedback(&self) -> Feedback {
        self.classifier.rules().config.feedback
    }

    /// What it has done since it was made.
    pub fn counters(&self) -> &Counters {
        &self.accounts.counters
    }

    /// The packets that have come to this shard, other than feedback.
    pub fn data_packets(&self) -> u64 {
        self.counters().received + self.peers.data_handed_over
    }

    /// How many packets it holds.
    #[inline]
    pub fn held(&self) -> usize {
        self.queues.roster.held
    }

    /// How many frames those packets and its credit reports take up.
    pub fn held_frames(&self) -> usize {
        self.queues.roster.held_frames + self.reports.waiting.len()
    }

    /// How many frames other shards have handed to this one that it has not yet taken.
    pub fn frames_in_handover(&self) -> usize {
        self.peers.frames_in_handover()
    }

    /// Adds the remembered episodes and calm periods to `out`, in no particular order. Returns what the
    /// record lacks.
    pub fn episodes(&self, now: Time, out: &mut Vec<Episode>) -> Gaps {
        self.queues.episodes(now, out)
    }

    /// Sums up the bursts that it has recorded since it was made.
    pub fn bursts(&self, now: Time) -> Bursts {
        self.queues.bursts(now)
    }

    /// Adds each network's routed traffic to `out`. Returns the highest rate of them all together
    /// since the last call, in bits a second.
    pub fn read_traffic(&mut self, out: &mut Vec<Traffic>) -> u64 {
        self.queues.tally(&mut self.routed.networks);
        self.routed.networks.read(out)
    }

    /// The queues that hold packets, or have been offered any since the last call.
    pub fn take_loads(&mut self, now: Time) -> impl Iterator<Item = QueueLoad> {
        self.queues.take_loads(now)
    }

    /// Up to `most` of the queues that have had packets lately: the longest, and then those whose
    /// episodes have brought the most.
    pub fn busiest(&self, now: Time, most: usize) -> Vec<QueueView> {
        self.queues.busiest(now, most, &self.link, &self.classifier.rules().config)
    }

    /// The state of the shard's windows, or `None` in a mode that has none.
    pub fn echo_report(&self, now: Time) -> Option<EchoReport> {
        let rules = Some(self.classifier.rules()).filter(|it| it.config.feedback.routes())?;
        let lacks = |is_ipv4| {
            self.markers.have_been_due[usize::from(is_ipv4)] && !rules.has_marker_source(is_ipv4)
        };
        let (window, lacks_source) = (rules.config.window, [false, true].map(lacks));
        let mut report = EchoReport { window, lacks_source, ..EchoReport::default() };
        self.queues.note_troubles(now, &mut report);
        Some(report)
    }
}
