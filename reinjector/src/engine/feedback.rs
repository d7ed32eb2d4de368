//! Brings each kind of feedback (pauses, CNPs, marks and grants) to the shards that it concerns.

use super::classify::Signal;
use super::{Admission, Engine, Origin, is_nearly_full};
use crate::{Egress, Feedback};
use spillway::pool::{Cache, Packet};
use spillway::units::Time;
use spillway::wire::credit::Grant;
use spillway::wire::{Ethernet, Ip};

impl Engine {
    #[inline(never)]
    pub(super) fn handle_feedback(
        &mut self,
        now: Time,
        origin: Origin,
        packet: Packet,
        signal: Signal,
        cache: &mut Cache,
    ) {
        let is_from_port = origin == Origin::Port;
        match signal {
            Signal::Pause(pause) => {
                self.counters.pfc += 1;
                self.link.handle_pause(now, &pause);
                self.peers.wake_all();
            }
            Signal::Cnp(host, tenant) | Signal::Mark(host, tenant, _) => {
                let is_cnp = matches!(signal, Signal::Cnp(..));
                self.counters.cnp += u64::from(is_from_port && is_cnp);
                self.counters.marks += u64::from(is_from_port && !is_cnp);
                // In credit mode, packets are divided among shards by their egress queue. Neither a
                // CNP nor a mark names that queue, so every shard gets a copy, as it does if hosts are split.
                if is_from_port && (self.feedback == Feedback::Credit || self.shards_per_host > 1) {
                    cache.pool().copy_out(&packet, &mut self.scratch);
                    self.peers.hand_to_all(|| cache.store(&self.scratch));
                } else if let Some(shard) = self.owner(origin, host, None) {
                    return self.peers.hand_over(shard, packet);
                }
                match signal {
                    Signal::Mark(.., marked) => {
                        self.reinjector.handle_mark_of(now, host, Some(tenant), marked)
                    }
                    _ => self.reinjector.handle_cnp_of(now, host, Some(tenant)),
                }
            }
            Signal::Grant(grant, ethernet, ip) => {
                self.counters.grants += u64::from(is_from_port);
                match self.peers.other_owner(Egress { switch: ip.source, queue: grant.queue }) {
                    _ if self.feedback != Feedback::Credit => {}
                    Some(shard) => return self.peers.hand_over(shard, packet),
                    None => self.handle_grant(now, &grant, ethernet, &ip, cache),
                }
            }
        }
        cache.free(packet);
    }

    fn handle_grant(
        &mut self,
        now: Time,
        grant: &Grant,
        ethernet: Ethernet,
        ip: &Ip,
        cache: &mut Cache,
    ) {
        let Some(report) = self.reinjector.handle_grant(now, ip.source, grant) else {
            return self.counters.stale_grants += 1;
        };
        // It is safe to skip a report when there is no room, since the next heartbeat asks again.
        if grant.wants_report && self.reports.len() < self.reports.capacity() {
            self.scratch.clear();
            self.return_path.answer(ethernet).append(&mut self.scratch);
            let is_closed = self.admission != Admission::Open
                || is_nearly_full(cache.available() as u64, cache.pool().frames() as u64);
            let (received, shards) = (self.counters.received_bytes, self.peers.count());
            let spare = self.reinjector.spare_bps(now, received, shards);
            let (own, switch) = (ip.destination, ip.source);
            let report = spillway::wire::credit::Report { is_closed, spare_bps: spare, ..report };
            spillway::wire::credit::Message::Report(report).append(own, switch, &mut self.scratch);
            self.reports.extend(cache.store(&self.scratch));
        }
    }
}
