//! The parts of one shard, and the changes that the control thread makes to it.

use crate::accounts::{Accounts, Tap};
use crate::classify::{Classifier, Move, Sorted};
use crate::config::Config;
use crate::control::MarkerBudget;
use crate::counters::DropReason;
use crate::deflect::{Deflected, Reports};
use crate::link::Link;
use crate::peers::Peers;
use crate::queue::Queues;
use crate::route::Routed;
use crate::schedule::{Markers, Scheduler};
use spillway::host::Host;
use spillway::pool::Packet;
use spillway::units::Time;
use spillway::wire::Mac;
use std::collections::VecDeque;
use std::sync::Arc;

/// The whole packet path of one worker on one port.
pub struct Engine {
    /// Which packets it accepts.
    pub admission: Admission,
    pub(super) classifier: Classifier,
    pub(super) sorted: Sorted,
    pub(super) routed: Routed,
    pub(super) deflected: Deflected,
    pub(super) queues: Queues,
    pub(super) scheduler: Scheduler,
    pub(super) markers: Markers,
    pub(super) marker_budget: MarkerBudget,
    pub(super) reports: Reports,
    pub(super) accounts: Accounts,
    pub(super) link: Arc<Link>,
    pub(super) peers: Peers,
    /// Replies that came by this port, each with the port that sent its marker.
    pub(super) stray_replies: VecDeque<(usize, Packet)>,
    /// The position of the queue from which a live port next takes packets over.
    pub(super) evacuating: usize,
    /// When each port next looks for packets to take over, after it has found none that it can send.
    pub(super) stranded_until: [Time; Config::MAX_PORTS],
    /// Space for the bytes of one frame.
    pub(super) scratch: Vec<u8>,
}

/// Which packets an engine accepts, and whether it asks switches for more.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Admission {
    /// The engine accepts all packets, and asks switches for more flows while the pool has room.
    Open,
    /// The engine accepts all packets, but its credit reports ask switches to start no new detours.
    NoNewFlows,
    /// Of deflected packets, the engine accepts only its own bounces, because the node is stopping.
    BouncesOnly,
}

/// Whether a node with `free` of its pool's `frames` free should be sent no new flows. The last
/// quarter of the pool is kept for the packets that arrive before the switches react.
pub fn is_nearly_full(free: u64, frames: u64) -> bool {
    free < frames / 4
}

impl Engine {
    /// Applies `config` and the link's present rate, and keeps every packet. `feedback`, `max_queues`
    /// and `seed` stay as they were.
    ///
    /// Held packets stay in their queues. So when a prefix rate comes or goes, later packets in bounce
    /// mode join other queues, and may overtake them, as those that the switch does not deflect do.
    pub fn reconfigure(&mut self, now: Time, config: &Config) {
        let rules = self.classifier.rules_mut();
        let former = rules.gateway();
        let own = &mut rules.config;
        let Config { feedback, max_queues, seed, .. } = *own;
        *own = Config { feedback, max_queues, seed, ..config.clone() };
        self.queues.reconfigure(now, own);
        self.scheduler.reconfigure(now, &self.link);
        if rules.gateway() != former {
            self.classifier.follow(Move::Gateway(former));
        }
    }

    /// Follows a change to the interface's MAC, or to the `host`.
    pub fn set_host(&mut self, mac: Mac, host: &Arc<Host>) {
        let known = self.classifier.rules();
        if !Arc::ptr_eq(&known.host, host) {
            host.moves(known.port)
                .iter()
                .for_each(|moved| self.classifier.follow(Move::Mac(*moved)));
        }
        let rules = self.classifier.rules_mut();
        (rules.own, rules.host) = (mac, Arc::clone(host));
    }

    /// Swaps the engine's tap with `other`, if `other` holds a tap or the engine's tap has
    /// finished. The caller can thus allocate and free taps on another thread.
    pub fn exchange_tap(&mut self, other: &mut Option<Box<dyn Tap>>) {
        if other.is_some() || self.accounts.tap.as_ref().is_some_and(|tap| tap.is_finished()) {
            std::mem::swap(&mut self.accounts.tap, other);
        }
    }

    /// Recounts `packets` as dropped. They were counted as reinjected, but never left the port.
    #[inline]
    pub fn on_not_sent(&mut self, packets: u64, reason: DropReason) {
        // The port does not say which packets failed, and some may have been credit reports or
        // markers, which were never counted as reinjected.
        let counters = &mut self.accounts.counters;
        let packets = packets.min(counters.reinjected);
        counters.reinjected -= packets;
        counters.dropped[reason as usize] += packets;
    }
}
