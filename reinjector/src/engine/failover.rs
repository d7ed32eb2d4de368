//! Lets a live port take over the held packets of a port that has died.

use super::Engine;
use crate::Arrival;
use spillway::pool::{Cache, Packet};
use spillway::units::Time;
use spillway::wire::{Encapsulation, Reject, Tenant};

impl Engine {
    /// Moves up to `most` held packets from `dead` to this engine, and addresses them to this
    /// port's gateway. Returns how many it moved.
    pub fn take_over(
        &mut self,
        now: Time,
        dead: &mut Self,
        most: usize,
        cache: &mut Cache,
    ) -> usize {
        self.tap.now = now;
        let count = dead.held().min(most);
        dead.reinjector.evacuate_with_tenants(now, most, |packet, arrived, tenant| {
            self.adopt(now, (arrived, tenant), packet, cache)
        });
        dead.counters.moved_out += count as u64;
        self.counters.moved_in += count as u64;
        count
    }

    fn adopt(
        &mut self,
        now: Time,
        (arrived, tenant): (Time, Option<Tenant>),
        mut packet: Packet,
        cache: &mut Cache,
    ) {
        let head = cache.pool().head(&packet);
        let read =
            Encapsulation::parse(head, packet.wire_len()).and_then(|it| Ok((it, it.roce(head)?)));
        // The node removed its own tunnel on arrival, so any tunnel left belongs to another host.
        let read = read.and_then(|it| it.0.tunnel.is_none().then_some(it).ok_or(Reject::NotRoce));
        let (encap, roce) = match read {
            Ok(headers) => headers,
            Err(reject) => {
                return self.counters.discard(packet, reject.into(), cache, &mut self.tap);
            }
        };
        let read = || cache.pool().read(&packet, encap.start + roce.icrc_start());
        let icrc = self.reads_icrc().then(read).unwrap_or_default();
        let tenant = tenant.unwrap_or(Tenant::default().with_vlans_of(&encap.outer));
        let arrival = Arrival { tenant, ..Arrival::new(&roce, icrc, encap.outer.priority()) };
        self.return_path.answer(encap.outer).write(cache.pool().head_mut(&mut packet));
        if let Err((packet, refusal)) = self.reinjector.adopt(now, packet, &arrival, arrived) {
            self.counters.discard(packet, refusal.into(), cache, &mut self.tap);
        }
    }
}
