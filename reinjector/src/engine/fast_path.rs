//! The fast path, which takes a packet from the port to its queue in one pass. It serves the next
//! packet of a known flow, in a frame of a known kind, and leaves every other frame untouched for
//! the general path in `receive.rs`. Both paths have the same effect.

use super::receive::Batch;
use super::templates::{Kind, Templates, Window};
use super::{Engine, Origin};
use crate::Egress;
use crate::reinjector::{AppendLimits, Next};
use spillway::pool::{Packet, PoolView};
use spillway::sys::with_wide_vectors;
use spillway::wire::{Encapsulation, Flow, Opcode, Roce};
use std::vec::Drain;

/// Headers are prefetched this many packets ahead, which covers about one trip to memory.
pub(super) const LOOKAHEAD: usize = 16;

/// What a packet is, by its opcode.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Request,
    /// A response that has a PSN of its own, such as a READ response.
    Response,
    /// An ACK, a CNP or a datagram.
    Other,
}

static ROLES: [Role; 256] = {
    let (mut roles, mut index) = ([Role::Request; 256], 0);
    while index < roles.len() {
        let opcode = Opcode(index as u8);
        if opcode.is_acknowledge() || opcode.is_datagram() || opcode.0 == Opcode::CNP.0 {
            roles[index] = Role::Other;
        } else if opcode.is_response() {
            roles[index] = Role::Response;
        }
        index += 1;
    }
    roles
};

#[inline(always)]
fn flow_of(roce: &Roce) -> Option<Flow> {
    let role = Some(ROLES[usize::from(roce.opcode.0)]).filter(|role| *role != Role::Other)?;
    let (source, destination) = (roce.ip.source, roce.ip.destination);
    Some(Flow {
        source,
        destination,
        qp: roce.qp,
        source_qp: 0,
        is_response: role == Role::Response,
    })
}

/// What stays the same while the fast path runs.
struct Run<'a> {
    batch: Batch,
    pool: PoolView<'a>,
    limits: AppendLimits,
    /// Whether a packet may be forbidden, or belong to another shard.
    checks_destination: bool,
}

/// What became of a frame that was not held.
enum Declined {
    General,
    ToShard(usize),
}

impl Engine {
    /// Takes packets from the front of `packets` up to the first that needs the general path, and
    /// returns that one.
    #[inline(never)]
    pub(super) fn take_known(
        &mut self,
        batch: &Batch,
        packets: &mut Drain<'_, Packet>,
        templates: &Templates,
        pool: PoolView<'_>,
    ) -> Option<Packet> {
        let may_hand_over = batch.origin == Origin::Port && !self.peers.is_alone();
        let run = Run {
            batch: *batch,
            pool,
            limits: self.reinjector.append_limits(batch.free_frames),
            checks_destination: may_hand_over || self.allow_to.is_some(),
        };
        let (held, mut bytes) = (self.held(), 0);
        let declined = with_wide_vectors(
            #[inline(always)]
            || self.take_run(&run, packets, templates, &mut bytes),
        );
        self.counters.received += (self.held() - held) as u64;
        self.counters.received_bytes += bytes;
        declined
    }

    #[inline(always)]
    fn take_run(
        &mut self,
        run: &Run<'_>,
        packets: &mut Drain<'_, Packet>,
        templates: &Templates,
        bytes: &mut u64,
    ) -> Option<Packet> {
        let Some(mut kind) = templates.first() else { return packets.next() };
        loop {
            if let Some(later) = packets.as_slice().get(LOOKAHEAD) {
                run.pool.prefetch(later);
            }
            let packet = packets.next()?;
            let mut spare = None;
            let window = Window::of(run.pool.head(&packet), &mut spare);
            if !kind.template.matches(window.bytes) {
                std::hint::cold_path();
                let Some(other) = templates.find(window.bytes) else { return Some(packet) };
                kind = other;
            }
            let len = packet.wire_len() as u16;
            let outcome = match kind.template.is_ipv4() {
                true => match kind.read::<true>(window, len) {
                    Some((roce, id)) => self.take_next(run, kind, packet, roce, id, bytes),
                    None => return Some(packet),
                },
                false => match kind.read::<false>(window, len) {
                    Some((roce, id)) => self.take_next(run, kind, packet, roce, id, bytes),
                    None => return Some(packet),
                },
            };
            match outcome {
                Ok(()) => {}
                Err((packet, Declined::ToShard(shard))) => self.peers.hand_over(shard, packet),
                Err((packet, Declined::General)) => return Some(packet),
            }
        }
    }

    #[inline(always)]
    fn take_next(
        &mut self,
        run: &Run<'_>,
        kind: &Kind,
        mut packet: Packet,
        roce: Roce,
        tunnel_id: u32,
        bytes: &mut u64,
    ) -> Result<(), (Packet, Declined)> {
        let (Some(flow), Some(icrc)) = (flow_of(&roce), run.pool.last_bytes(&packet)) else {
            return Err((packet, Declined::General));
        };
        let (rewrite, egress) =
            (&kind.rewrite, kind.rewrite.switch.map(|switch| Egress { switch, queue: tunnel_id }));
        if run.checks_destination {
            std::hint::cold_path();
            match self.owner(run.batch.origin, flow.destination, egress) {
                _ if self.forbids(flow.destination) => return Err((packet, Declined::General)),
                Some(_) if run.batch.free_frames == 0 => return Err((packet, Declined::General)),
                Some(shard) => return Err((packet, Declined::ToShard(shard))),
                None => {}
            }
        }
        let next = Next {
            flow,
            psn: roce.psn,
            ip_len: roce.ip.total_len as u16,
            class: rewrite.class,
            egress,
        };
        let (head, len) = (run.pool.head(&packet), packet.wire_len());
        let name = move || parse_flow(head, len);
        let Some(tail) =
            self.reinjector.admit_next(run.batch.now, &next, packet.frames(), &run.limits, name)
        else {
            return Err((packet, Declined::General));
        };
        rewrite.apply(&mut packet, run.pool);
        *bytes += packet.wire_len() as u64;
        tail.push(packet, roce.ip.ttl, icrc);
        Ok(())
    }

    /// Prefetches the flow entries and then the queues of a whole batch, so that their cache misses
    /// overlap.
    #[inline(never)]
    pub(super) fn prefetch_queues(
        &mut self,
        packets: &[Packet],
        templates: &Templates,
        pool: PoolView<'_>,
    ) {
        self.hashes.clear();
        with_wide_vectors(
            #[inline(always)]
            || {
                for (index, packet) in packets.iter().enumerate() {
                    packets.get(index + LOOKAHEAD).inspect(|later| pool.prefetch(later));
                    let (mut spare, len) = (None, packet.wire_len() as u16);
                    let window = Window::of(pool.head(packet), &mut spare);
                    let read = match templates.find(window.bytes) {
                        Some(kind) if kind.template.is_ipv4() => kind.read::<true>(window, len),
                        Some(kind) => kind.read::<false>(window, len),
                        None => None,
                    };
                    if let Some(flow) = read.and_then(|(roce, _)| flow_of(&roce)) {
                        self.hashes.push(self.reinjector.prefetch_entry(flow));
                    }
                }
            },
        );
        self.reinjector.prefetch_queues(self.hashes.iter().copied());
    }
}

/// The flow of a frame of `len` bytes that starts with `head`.
#[cold]
#[inline(never)]
fn parse_flow(head: &[u8], len: usize) -> Option<Flow> {
    Encapsulation::parse(head, len).and_then(|it| it.roce(head)).ok().map(|roce| roce.flow())
}
