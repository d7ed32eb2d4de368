//! The table of a capture's flows, and the form in which each is printed.

use super::flow::FlowState;
use super::losses::Anomalies;
use indexmap::IndexMap;
use serde::{Serialize, Serializer};
use spillway::trace::Sighting;
use spillway::wire::{Address, Flow, Tenant};
use std::cmp::Reverse;

/// The most bytes that a flow takes: while the table grows, and if the flow has losses.
pub(super) const FLOW_BYTES: u64 = 512;

type Key = (Flow, Tenant);

#[derive(Default)]
pub(super) struct Flows {
    current: IndexMap<Key, FlowState, foldhash::fast::RandomState>,
    /// The flows whose queue pair number has been used again since, oldest first.
    ended: Vec<(Key, FlowState)>,
}

#[derive(Serialize)]
pub(super) struct FlowSummary {
    /// The sender.
    pub source: Address,
    /// The receiver.
    pub destination: Address,
    /// The receiver's queue pair number.
    pub qp: u32,
    /// `request` or `response`.
    pub kind: &'static str,
    #[serde(skip)]
    pub tenant: Tenant,
    /// The VLANs around its packets.
    vlans: Vec<u16>,
    /// The VNI of its innermost overlay.
    vni: Option<u32>,
    /// Its bottom MPLS label.
    mpls_label: Option<u32>,
    /// Its packets.
    pub packets: u64,
    /// Their bytes, from the IP header on.
    bytes: u64,
    /// Its packets that were captured twice.
    duplicates: u64,
    #[serde(flatten)]
    pub anomalies: Anomalies,
}

impl Flows {
    pub fn len(&self) -> usize {
        self.current.len() + self.ended.len()
    }

    /// Counts a packet. Returns false if it is a duplicate.
    pub fn count(&mut self, tenant: Tenant, seen: &Sighting) -> bool {
        let key = (seen.roce.flow(), tenant);
        let state = self.current.entry(key).or_default();
        if state.follower.has_ended_before(seen) {
            self.ended.push((key, std::mem::take(state)));
        }
        state.count(seen)
    }

    pub fn states(&self) -> impl Iterator<Item = &FlowState> {
        self.entries().map(|(_, state)| state)
    }

    /// The flows that have a `rank`, the highest first.
    pub fn ranked<R: Ord>(
        &self,
        rank: impl Fn(&FlowState) -> Option<R>,
    ) -> impl ExactSizeIterator<Item = FlowSummary> {
        let mut entries = Vec::from_iter(self.entries().filter(|(_, state)| rank(state).is_some()));
        entries.sort_by_key(|&(key, state)| (Reverse(rank(state)), key));
        entries.into_iter().map(|(key, state)| FlowSummary::new(*key, state))
    }

    pub fn largest_first(&self) -> impl ExactSizeIterator<Item = FlowSummary> {
        self.ranked(|state| Some(state.bytes))
    }

    fn entries(&self) -> impl Iterator<Item = (&Key, &FlowState)> {
        self.ended.iter().map(|(key, state)| (key, state)).chain(&self.current)
    }
}

impl Serialize for Flows {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(self.largest_first())
    }
}

impl FlowSummary {
    fn new((flow, tenant): Key, state: &FlowState) -> Self {
        Self {
            source: flow.source,
            destination: flow.destination,
            qp: flow.qp,
            kind: if flow.is_response { "response" } else { "request" },
            tenant,
            vlans: tenant.vlans().collect(),
            vni: tenant.vni(),
            mpls_label: tenant.mpls_label(),
            packets: state.packets,
            bytes: state.bytes,
            duplicates: state.duplicates,
            anomalies: state.anomalies(),
        }
    }
}
