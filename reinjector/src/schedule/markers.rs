//! Builds the frames of markers.

use crate::classify::Rules;
use crate::counters::EchoCounters;
use spillway::pool::{Cache, Packet};
use spillway::wire::marker::{Marker, Signer};
use spillway::wire::{Ethernet, Tenant};

pub(crate) struct Markers {
    pub signer: Signer,
    /// For IPv6 and for IPv4, whether a marker has ever been due.
    pub have_been_due: [bool; 2],
    frame: Vec<u8>,
}

impl Markers {
    pub fn new(signer: Signer) -> Self {
        let frame = Vec::with_capacity(Marker::MAX_LEN + Marker::VLANS_LEN);
        Self { signer, have_been_due: [false; 2], frame }
    }

    /// Builds a marker with the Ethernet header of `data`, so that it takes the same path and the node
    /// stores no routes. With no source address or no free frame, the controller sees it as lost.
    pub(super) fn make(
        &mut self,
        marker: &Marker,
        data: &Packet,
        rules: &Rules,
        counters: &mut EchoCounters,
        cache: &mut Cache,
    ) -> Option<Packet> {
        let is_ipv4 = marker.destination.is_ipv4();
        let packet = Ethernet::parse(cache.pool().head(data)).ok().and_then(|mut ethernet| {
            let vlans = Tenant::default().with_vlans_of(&ethernet);
            let source = rules.source_toward(vlans, marker.destination)?;
            ethernet.source = rules.own;
            self.frame.clear();
            self.signer.append(marker, ethernet, source, &mut self.frame);
            cache.store(&self.frame)
        });
        self.have_been_due[usize::from(is_ipv4)] = true;
        *match packet {
            None => &mut counters.unsent,
            Some(_) if marker.overtakes_data() => &mut counters.probes,
            Some(_) => &mut counters.markers,
        } += 1;
        packet
    }
}
