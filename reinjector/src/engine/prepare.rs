//! The first pass over a batch. It reads each data frame of a known kind, and makes it ready to leave
//! while its headers are in the CPU's cache. Every other frame stays untouched, for the general path.

use super::Engine;
use super::receive::Batch;
use super::templates::{HeaderBytes, Kind, Templates};
use crate::packet::Identity;
use crate::reinjector::Shortcut;
use crate::table::QueueKey;
use crate::{Arrival, Located};
use spillway::pool::{Packet, PoolView};
use spillway::sys::with_wide_vectors;
use spillway::wire::{Flow, Opcode};

/// Headers are prefetched this many packets ahead, which covers about one trip to memory.
const LOOKAHEAD: usize = 12;

/// What the first pass has found out about one frame.
#[derive(Clone, Copy)]
pub(super) enum Prepared {
    /// The packet is ready to leave, unless it turns out to be a bounce. Its ICRC has yet to be read.
    Ready { located: Located, was_routed: bool },
    /// The frame is unchanged, and belongs to this other shard.
    ForShard(usize),
    /// The frame is unchanged, and must be parsed in full.
    Unread,
}

/// For each opcode, whether it is that of a request on a connection.
static IS_REQUEST: [bool; 256] = {
    let (mut table, mut index) = ([false; 256], 0);
    while index < table.len() {
        let opcode = Opcode(index as u8);
        table[index] = !(opcode.is_response() || opcode.is_datagram() || opcode.0 == Opcode::CNP.0);
        index += 1;
    }
    table
};

impl Engine {
    /// Fills `prepared`, which is as long as `packets`.
    #[inline(never)]
    pub(super) fn prepare(
        &mut self,
        batch: &Batch,
        packets: &mut [Packet],
        prepared: &mut [Prepared],
        pool: PoolView<'_>,
    ) {
        // The processor ignores a prefetch while too many are under way. So each is asked for up to
        // three times: by the port, here, and shortly before the bytes are read.
        for packet in packets.iter() {
            pool.prefetch_head(packet);
            self.reads_icrc().then(|| pool.prefetch_tail(packet));
        }
        let templates = std::mem::take(&mut self.templates);
        let has_plain_rules = self.allow_to.is_none() && !self.reinjector.has_prefix_rates();
        let (mut kind, mut at) = (templates.first(), 0);
        while at < packets.len() {
            if let Some(kind) = kind.filter(|it| has_plain_rules && !it.rewrite.changes_class) {
                let (packets, prepared) = (&mut packets[at..], &mut prepared[at..]);
                let count = match kind.template.is_ipv4() {
                    true => with_wide_vectors(
                        #[inline(always)]
                        || self.prepare_requests::<true>(batch, kind, packets, prepared, pool),
                    ),
                    false => with_wide_vectors(
                        #[inline(always)]
                        || self.prepare_requests::<false>(batch, kind, packets, prepared, pool),
                    ),
                };
                self.reinjector.note_shortcut(Shortcut::Template, count);
                at += count;
            }
            packets.get(at + LOOKAHEAD).inspect(|later| pool.prefetch_head(later));
            let Some(packet) = packets.get_mut(at) else { break };
            prepared[at] = self
                .prepare_any(batch, &templates, &mut kind, packet, pool)
                .unwrap_or(Prepared::Unread);
            at += 1;
        }
        self.templates = templates;
    }

    /// Prepares a frame of any known kind, and sets `last` to that kind.
    #[inline(never)]
    fn prepare_any<'a>(
        &mut self,
        batch: &Batch,
        templates: &'a Templates,
        last: &mut Option<&'a Kind>,
        packet: &mut Packet,
        pool: PoolView<'_>,
    ) -> Option<Prepared> {
        let (mut spare, len) = (None, packet.wire_len() as u16);
        let headers = HeaderBytes::of(pool.head(packet), &mut spare);
        let kind = *last.insert(with_wide_vectors(
            #[inline(always)]
            || templates.find(headers.bytes),
        )?);
        let (mut roce, egress) = match kind.template.is_ipv4() {
            true => kind.read::<true>(headers, len)?,
            false => kind.read::<false>(headers, len)?,
        };
        if roce.opcode == Opcode::CNP
            || roce.opcode.is_datagram()
            || self.forbids(roce.ip.destination)
        {
            return None;
        }
        if let Some(shard) = self.owner(batch.origin, roce.ip.destination, egress) {
            return Some(Prepared::ForShard(shard));
        }
        let rewrite = &kind.rewrite;
        rewrite.apply(packet, pool);
        roce.ip.traffic_class = rewrite.traffic_class;
        let arrival = Arrival::new(&roce, [0; 4], rewrite.class.1);
        let located =
            self.reinjector.locate(&Arrival { egress, tenant: rewrite.tenant, ..arrival });
        Some(Prepared::Ready { located, was_routed: rewrite.was_routed })
    }

    /// Does what [`Self::prepare_any`] would, in half the instructions, for as long as the frames are
    /// requests of this `kind`. Returns how many there were. No setting may depend on a packet's
    /// destination, and the kind's traffic class must stay as it is.
    #[inline(always)]
    fn prepare_requests<const IS_IPV4: bool>(
        &mut self,
        batch: &Batch,
        kind: &Kind,
        packets: &mut [Packet],
        prepared: &mut [Prepared],
        pool: PoolView<'_>,
    ) -> usize {
        let may_hand_over = self.may_hand_over(batch.origin);
        let (rewrite, reads_icrc) = (&kind.rewrite, self.reads_icrc());
        let order = self.reinjector.order_of_requests(rewrite.switch.is_some());
        let prepared = &mut prepared[..packets.len()];
        for at in 0..packets.len() {
            packets.get(at + LOOKAHEAD).inspect(|later| pool.prefetch_head(later));
            let packet = &mut packets[at];
            let Some(headers) = HeaderBytes::whole(pool.head(packet)) else { return at };
            if !kind.template.matches(headers.bytes) {
                return at;
            }
            let Some((roce, egress)) = kind.read::<IS_IPV4>(headers, packet.wire_len() as u16)
            else {
                return at;
            };
            if !IS_REQUEST[usize::from(roce.opcode.0)] {
                return at;
            }
            let (source, destination) = (roce.ip.source, roce.ip.destination);
            if may_hand_over && let Some(shard) = self.peers.owner_of(destination, egress) {
                prepared[at] = Prepared::ForShard(shard);
                continue;
            }
            let key = match egress {
                Some(egress) => {
                    self.reinjector.associate(destination, egress);
                    QueueKey::named(egress)
                }
                None => rewrite.queue.with_address(destination),
            };
            let flow = Flow { source, destination, qp: roce.qp, source_qp: 0, is_response: false };
            let flow = self.reinjector.hash(flow, rewrite.tenant_key);
            let located = Located {
                key,
                identity: Identity { flow, psn: roce.psn, icrc: [0; 4] },
                ip_len: roce.ip.total_len as u16,
                ttl: roce.ip.ttl,
                priority: rewrite.class.1,
                order,
            };
            prepared[at] = Prepared::Ready { located, was_routed: rewrite.was_routed };
            if reads_icrc {
                pool.prefetch_tail(packet);
            }
            rewrite.replace_header(packet, pool);
        }
        packets.len()
    }
}
