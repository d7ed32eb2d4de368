//! Admits packets: finds each packet's queue, decides whether the packet is a bounce, and checks
//! that there is room for it.

use super::Reinjector;
use crate::episode::Loss;
use crate::order::{Placement, holds_copy};
use crate::packet::{Held, Identity, Stamp};
use crate::table::{QueueId, QueueKey};
use crate::{Arrival, Bounce, Egress, Feedback, Holdable, Refusal};
use spillway::units::Time;
use spillway::wire::{Address, Flow, Opcode};

/// A queue may hold this many frames for each one that is free. One congested destination thus
/// stops at eight ninths of the pool, which leaves room for the next.
const FRAMES_PER_FREE_FRAME: usize = 8;
/// If less than one frame in this many is free, a refusal counts as `PoolFull`, not `OverShare`.
const NEARLY_FULL: usize = 64;
/// The most queues of other tenants that are asked whether they sent a packet.
const MAX_TENANTS: usize = 16;

/// An [`Arrival`] whose hashes have been worked out, by [`Reinjector::locate`].
#[derive(Debug, Clone, Copy)]
pub struct Located {
    pub(crate) key: QueueKey,
    pub(crate) identity: Identity,
    pub(crate) ip_len: u16,
    pub(crate) ttl: u8,
    pub(crate) priority: u8,
    pub(crate) order: Order,
}

/// How a packet is ordered among the others in its queue.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Order {
    /// The packet may have been overtaken on its way here, and is then put back in PSN order.
    ByPsn,
    /// The packet keeps its order of arrival. A detour or steering brings the whole flow, resends
    /// included, already in the right order.
    ByArrival,
    /// The packet's PSN says nothing of its place in the flow.
    Unnumbered,
    /// The packet is not RoCEv2, so nothing identifies it, and it is never recognised as a bounce.
    Unidentified,
    /// In echo mode, a response such as a READ response. It keeps its order of arrival.
    Response,
    /// In echo mode, an ACK or a NAK. It may overtake everything but the responses of its own flow.
    Acknowledge,
}

impl Order {
    #[inline(always)]
    fn is_numbered(self) -> bool {
        matches!(self, Self::ByPsn | Self::ByArrival | Self::Response)
    }
}

/// The queue and the order of a packet in echo mode. `key` is the queue for its destination's data.
#[inline]
fn queue_and_order_for_echo(opcode: Option<Opcode>, key: QueueKey) -> (QueueKey, Order) {
    match opcode {
        None => (key, Order::Unidentified),
        Some(Opcode::CNP) => (QueueKey::bypass(key.class()), Order::Unnumbered),
        Some(opcode) if opcode.is_acknowledge() => (key, Order::Acknowledge),
        Some(opcode) if opcode.is_response() => (key, Order::Response),
        Some(_) => (key, Order::ByArrival),
    }
}

impl<P: Holdable> Reinjector<P> {
    /// Computes the hashes and the queue key that the `_at` methods need. To hide most cache
    /// misses, locate a whole batch, then prefetch it, and only then hold it. Unless the packet
    /// names an egress queue, any shard with the same config may use the result.
    #[inline(always)]
    pub fn locate(&mut self, arrival: &Arrival) -> Located {
        let identity = Identity {
            flow: self.hash(arrival.flow, self.key_of(arrival.tenant)),
            psn: arrival.psn,
            icrc: arrival.icrc,
        };
        if let Some(egress) = arrival.egress {
            self.table.associate(arrival.flow.destination, egress);
        }
        let key = self.table.key(arrival);
        let (key, order) = match self.config.feedback {
            Feedback::Echo => queue_and_order_for_echo(arrival.opcode, key),
            _ if arrival.is_unnumbered => (key, Order::Unnumbered),
            _ => (key, self.order_of_requests(arrival.egress.is_some())),
        };
        let Arrival { ip_len, ttl, priority, .. } = *arrival;
        Located { key, identity, ip_len, ttl, priority, order }
    }

    /// The order of requests, whose tunnel may name an egress queue.
    #[inline(always)]
    pub(crate) fn order_of_requests(&self, names_queue: bool) -> Order {
        if names_queue || self.config.feedback.is_steered() {
            Order::ByArrival
        } else {
            Order::ByPsn
        }
    }

    /// Notes that `destination` lies behind `egress`, as [`Self::locate`] does.
    #[inline(always)]
    pub(crate) fn associate(&mut self, destination: Address, egress: Egress) {
        self.table.associate(destination, egress);
    }

    #[inline(always)]
    pub(crate) fn has_prefix_rates(&self) -> bool {
        !self.config.prefix_rates.is_empty()
    }

    /// Prefetches the flow table's entry for the packet.
    #[inline(always)]
    pub fn prefetch_flow(&self, located: &Located) {
        self.flows.prefetch(located.identity.flow);
    }

    /// Prefetches the queues that a batch will join. Call [`Self::prefetch_flow`] on each first.
    #[inline]
    pub fn prefetch<'a>(&self, batch: impl Iterator<Item = &'a Located> + Clone) {
        if self.has_many_queues() {
            let flows = batch.map(|it| it.identity.flow);
            let queues =
                flows.filter_map(|flow| Some((self.table.hinted(self.flows.hint(flow))?, flow)));
            queues.clone().for_each(|(queue, _)| queue.prefetch());
            for (queue, flow) in queues {
                self.entries.prefetch_back(&queue.fresh);
                self.recorder.prefetch(queue, flow);
            }
        }
    }

    /// Prefetches a batch's flows and then its queues, unless they are likely to be in the cache.
    #[inline]
    pub(crate) fn prefetch_all<'a>(&self, batch: impl Iterator<Item = &'a Located> + Clone) {
        if self.has_many_queues() {
            batch.clone().for_each(|located| self.prefetch_flow(located));
            self.prefetch(batch);
        }
    }

    /// Up to 256 queues stay in the CPU's cache without prefetching.
    #[inline]
    fn has_many_queues(&self) -> bool {
        self.table.nth(256).is_some()
    }

    /// Whether the packet should be marked with ECN, for the length of the queue that it will join.
    pub fn should_mark(&mut self, arrival: &Arrival) -> bool {
        let located = self.locate(arrival);
        self.should_mark_at(&located)
    }

    /// As [`Self::should_mark`].
    #[inline]
    pub fn should_mark_at(&mut self, located: &Located) -> bool {
        let Some(thresholds) = self.config.ecn else { return false };
        self.table.find(&located.key, self.flows.hint_mut(located.identity)).is_some_and(|id| {
            let queue = &mut self.table[id];
            queue.ecn.should_mark(thresholds, queue.bytes)
        })
    }

    /// Whether `arrival` is a packet that this shard sent. Pass the answer on to [`Self::hold`].
    ///
    /// A sender's retransmission can be the same byte for byte, but it comes with the TTL that the
    /// original had. So a lower TTL proves a bounce. The same TTL counts only shortly after
    /// sending, and only where bounces are expected and have not been seen to pass a router.
    pub fn recognise(&mut self, now: Time, arrival: &Arrival) -> Option<Bounce> {
        let located = self.locate(arrival);
        self.recognise_at(now, &located)
    }

    /// As [`Self::recognise`].
    #[inline]
    pub fn recognise_at(&mut self, now: Time, located: &Located) -> Option<Bounce> {
        // A packet whose PSN is higher than all that its flow has brought cannot have been sent
        // yet.
        match located.order.is_numbered() && self.flows.is_ahead(located.identity) {
            true => None,
            false if located.order == Order::Unidentified => None,
            false => self.search_sent(now, located),
        }
    }

    /// The packet as another tenant's, if it left that tenant's queue with a higher TTL. A packet
    /// leaves without its tunnel, so it may bounce with other inner tags or another VNI.
    pub(crate) fn as_sent_by_other_tenant(
        &self,
        located: &Located,
        name: impl Fn() -> Option<Flow>,
    ) -> Option<Located> {
        let is_new = !located.order.is_numbered() || self.flows.is_ahead(located.identity);
        if is_new || located.key.is_named() {
            return None;
        }
        self.table.other_tenants(located.key).take(MAX_TENANTS).find_map(|tenant| {
            let flow = self.hash(name()?, self.key_of(tenant));
            let identity = Identity { flow, ..located.identity };
            let sent = Located { key: located.key.with_tenant(tenant), identity, ..*located };
            self.sent.left_with_higher_ttl(identity, located.ttl).then_some(sent)
        })
    }

    #[inline(never)]
    fn search_sent(&mut self, now: Time, located: &Located) -> Option<Bounce> {
        self.sent.take(located.identity, |departure| {
            let age = now - departure.sent;
            let queue = self
                .table
                .find(&located.key, self.flows.hint_mut(located.identity))
                .map(|id| &mut self.table[id]);
            if located.ttl < departure.ttl() {
                queue.into_iter().for_each(|queue| queue.is_routed = true);
                return age <= self.config.max_hold;
            }
            located.ttl == departure.ttl()
                && age <= self.config.bounce_window
                && self.config.feedback.expects_bounces()
                && queue.is_none_or(|queue| !queue.is_routed && !queue.has_live_credit(now))
        })
    }

    /// Holds `packet`, or gives it back with the reason. No held packet is ever dropped to make
    /// room for it. `free_frames` is the number of free frames in the pool.
    pub fn hold(
        &mut self,
        now: Time,
        packet: P,
        arrival: &Arrival,
        bounce: Option<Bounce>,
        free_frames: usize,
    ) -> Result<(), (P, Refusal)> {
        let located = self.locate(arrival);
        self.hold_named(now, packet, &located, bounce, free_frames, |_| Some(arrival.flow))
    }

    /// As [`Self::hold`], but episodes cannot name the packet's flow.
    #[inline(always)]
    pub fn hold_at(
        &mut self,
        now: Time,
        packet: P,
        located: &Located,
        bounce: Option<Bounce>,
        free_frames: usize,
    ) -> Result<(), (P, Refusal)> {
        self.hold_named(now, packet, located, bounce, free_frames, |_| None)
    }

    /// As [`Self::hold`]. `name` finds the packet's flow. It is called only when the episode
    /// recorder needs the flow, which is seldom.
    #[inline(always)]
    pub fn hold_named(
        &mut self,
        now: Time,
        packet: P,
        located: &Located,
        bounce: Option<Bounce>,
        free_frames: usize,
        name: impl FnOnce(&P) -> Option<Flow>,
    ) -> Result<(), (P, Refusal)> {
        let placed;
        let located = match located.order {
            Order::Response | Order::Acknowledge => {
                placed = self.place_response(now, located);
                &placed
            }
            _ => located,
        };
        let id = match self.admit(now, &packet, located, bounce.as_ref(), free_frames) {
            Ok(id) => id,
            Err(refusal) => return Err((packet, refusal)),
        };
        let queue = &mut self.table[id];
        match self.recorder.on_arrival(now, id, queue, located.priority) {
            Some(_) if bounce.is_some() => self.recorder.on_bounce(queue),
            Some(flows) => flows.add(located.identity.flow, located.ip_len, || name(&packet)),
            None => {}
        }
        let held = self.count_in(packet, located, now);
        match bounce {
            Some(bounce @ Bounce { arrived, send_order, .. }) => {
                let stamp = Stamp { arrived, ttl: bounce.ttl(), has_bounced: true, ..held.stamp };
                let held = Held { stamp, rank: send_order, ..held };
                self.table[id].push_bounced(held, &mut self.entries);
            }
            None => self.hold_fresh(now, id, held, located.order),
        }
        self.scheduler.add(id, &mut self.table[id], located.priority);
        Ok(())
    }

    /// Takes over a packet that another reinjector has [given up](Self::evacuate), and that first
    /// came at `arrived`. The packet goes ahead of those that came here directly, which may be the
    /// rest of its flow. It has its frames already, so only a full table of queues can refuse it.
    pub fn adopt(
        &mut self,
        now: Time,
        packet: P,
        arrival: &Arrival,
        arrived: Time,
    ) -> Result<(), (P, Refusal)> {
        let located @ Located { identity, ip_len, priority, .. } = self.locate(arrival);
        let id = match self.admit(now, &packet, &located, None, u32::MAX as usize) {
            Ok(id) => id,
            Err(refusal) => return Err((packet, refusal)),
        };
        if let Some(flows) = self.recorder.on_arrival(now, id, &mut self.table[id], priority) {
            flows.add(identity.flow, ip_len, || Some(arrival.flow));
        }
        if located.order.is_numbered() {
            self.flows.note(now, identity);
        }
        if located.order == Order::Response {
            self.place_response(now, &located);
        }
        let held = Held {
            rank: self.sent.far_future_send_order(),
            ..self.count_in(packet, &located, arrived)
        };
        self.table[id].push_adopted(held, &mut self.entries);
        self.scheduler.add(id, &mut self.table[id], priority);
        Ok(())
    }

    /// Counts an admitted packet as held, and makes its entry.
    #[inline(always)]
    fn count_in(&mut self, packet: P, located: &Located, arrived: Time) -> Held<P> {
        self.held += 1;
        self.held_frames += packet.frames();
        let Located { identity, ip_len, ttl, .. } = *located;
        Held {
            packet,
            stamp: Stamp { arrived, identity, ip_len, ttl, has_bounced: false },
            rank: 0,
        }
    }

    #[inline(always)]
    fn hold_fresh(&mut self, now: Time, id: QueueId, held: Held<P>, order: Order) {
        let place = match order {
            Order::ByPsn => {
                self.flows.place(now, held.stamp.identity, &self.table[id].fresh, &mut self.entries)
            }
            Order::ByArrival | Order::Response => self.flows.note(now, held.stamp.identity),
            Order::Unnumbered | Order::Unidentified | Order::Acknowledge => Placement::default(),
        };
        if place.is_resend {
            self.on_resend(now, id, held.stamp.identity);
        }
        self.table[id].push_fresh(
            Held { rank: place.step.into(), ..held },
            place.before,
            &mut self.entries,
        );
    }

    /// Handles a sender that resends packets which the node has held. That shows a go-back-N
    /// receiver, which discards every packet that follows a gap. On a full port, each packet
    /// reinjected now would push out a resent one and open a new gap, so the queue sheds.
    #[cold]
    fn on_resend(&mut self, now: Time, id: QueueId, identity: Identity) {
        let queue = &mut self.table[id];
        // A capture that is replayed in a loop looks like both bounces and resends. So at least one
        // of the two must be certain: the bounces by their lower TTL, or the resend by not being an
        // exact copy of an earlier packet.
        let is_copy =
            || self.sent.has(identity) || holds_copy(identity, &queue.fresh, &self.entries);
        if queue.is_contended() && (queue.is_routed || !is_copy()) {
            self.went_back += 1;
            if self.config.shed {
                queue.rate_limits().shedding.on_resend(now, self.config.feedback);
            }
        }
    }

    /// Finds the packet's queue, tells its controller, and checks that there is room.
    #[inline(always)]
    fn admit(
        &mut self,
        now: Time,
        packet: &P,
        located: &Located,
        bounce: Option<&Bounce>,
        free_frames: usize,
    ) -> Result<QueueId, Refusal> {
        let id = self
            .table
            .find_or_add(now, &located.key, self.flows.hint_mut(located.identity), &self.config)
            .ok_or(Refusal::TooManyQueues)?;
        let queue = &mut self.table[id];
        let (frames, free_frames) = match bounce {
            // A bounce is exempt from the queue's share and may use the reserve. It was admitted
            // before, and it is the packet that the receiver needs next.
            Some(bounce) => {
                queue.on_bounce(now, bounce, &self.config);
                (1, free_frames)
            }
            None => {
                queue.on_deflected(now, &self.config);
                queue.offered += packet.wire_len() as u64;
                (
                    queue.frames as usize + packet.frames(),
                    free_frames.saturating_sub(bounce_reserve(self.pool_frames)),
                )
            }
        };
        let (refusal, loss) = match frames <= free_frames * FRAMES_PER_FREE_FRAME {
            true => return Ok(id),
            false if free_frames * NEARLY_FULL < self.pool_frames => {
                (Refusal::PoolFull, Loss::PoolFull)
            }
            false => (Refusal::OverShare, Loss::OverShare),
        };
        if self.recorder.is_on() {
            self.recorder.on_refused(now, (id, queue), located.priority, bounce.is_some(), loss);
        }
        Err(refusal)
    }
}

/// The most frames that a queue may hold once it has taken a new packet.
#[inline]
pub(super) fn largest_share(free_frames: usize, pool_frames: usize) -> usize {
    free_frames.saturating_sub(bounce_reserve(pool_frames)) * FRAMES_PER_FREE_FRAME
}

/// The frames that only bounces may take, so that new packets cannot crowd out accepted ones.
#[inline]
fn bounce_reserve(pool_frames: usize) -> usize {
    pool_frames / 128 + spillway::port::BATCH
}
