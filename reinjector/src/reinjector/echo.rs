//! Implements [`Feedback::Echo`](crate::Feedback::Echo) in a shard: it sends markers, handles their
//! replies, and lets acknowledgements overtake the data that waits for a window.

use super::Reinjector;
use super::admit::{Located, Order};
use crate::control::{EchoAction, EchoSample, MARKER_LEN};
use crate::table::{QueueHint, QueueId, QueueKey};
use crate::{CongestionPoint, EchoTotals, Holdable, Output, Trouble};
use spillway::units::Time;
use spillway::wire::marker::{Marker, Reply};
use std::time::Duration;

/// The size of the table of each flow's last response. If two flows share a slot, the only harm is
/// that the ACKs of one may wait for the responses of the other.
pub(super) const RESPONSE_SLOTS: usize = 4096;
/// A shard that holds more than one frame in this many of the pool cuts short its wait for a host's
/// first reply.
const POOL_FILLING_DIVISOR: usize = 3;

impl<P: Holdable> Reinjector<P> {
    /// Handles the reply to one of this shard's markers. Returns the marker's round trip, unless
    /// the reply is stale or answers a probe.
    pub fn handle_reply(&mut self, now: Time, reply: &Reply) -> Option<Duration> {
        let Marker { destination, dscp, priority, .. } = reply.marker;
        let id = self.table.find(
            &QueueKey::toward(destination, (dscp, priority), reply.tenant),
            &mut QueueHint::default(),
        );
        let found = id.and_then(|id| {
            Some((id, self.table[id].echo_mut()?.on_reply(now, reply, &self.config)?))
        });
        let Some((id, sample)) = found else {
            self.echo.stale_replies += 1;
            return None;
        };
        self.echo.replies += 1;
        let waited = self.waited(now, id);
        if reply.is_marked
            && let Some(echo) = self.table[id].echo_mut()
        {
            echo.on_mark(now, waited, &self.config);
        }
        self.record(id, sample);
        self.scheduler.recheck(id, &mut self.table);
        sample.round_trip
    }

    /// The totals of this shard's markers and replies since it was made.
    pub fn echo_totals(&self) -> EchoTotals {
        self.echo
    }

    /// The destinations that are silent, blocked or limited by their window. This visits every
    /// queue.
    pub fn troubles(&self, now: Time) -> impl Iterator<Item = (CongestionPoint, Trouble)> {
        let queues = (0..).map_while(|position| self.table.nth(position)).map(|id| &self.table[id]);
        queues.filter_map(move |queue| {
            Some((queue.key.point(), queue.echo()?.trouble(now, !queue.is_empty())?))
        })
    }

    /// Sends a marker or a probe ahead of the queue's next packet.
    #[inline(never)]
    pub(super) fn send_marker(
        &mut self,
        now: Time,
        id: QueueId,
        action: EchoAction,
        emit: &mut impl FnMut(Output<'_, P>),
    ) {
        let is_pool_filling = self.held_frames * POOL_FILLING_DIVISOR > self.pool_frames;
        let waited = self.waited(now, id);
        let queue = &mut self.table[id];
        let (destination, (dscp, priority)) = (queue.key.address(), queue.key.class());
        let control = queue.echo_mut().expect("it asked for a marker");
        let (is_probe, sample) = match action {
            EchoAction::Retry => control.on_retry(now, waited, is_pool_filling, &self.config),
            _ => (false, EchoSample::default()),
        };
        let (count, serial) = if is_probe { (0, 0) } else { control.on_marker(now, &self.config) };
        let marker = Marker { destination, dscp, priority, count, serial, sent_at: now };
        let next = queue.next(&self.entries).expect("its turn came, so it has a packet");
        emit(Output::Marker(marker, &next.packet));
        self.pacer.on_sent(now, MARKER_LEN, &self.link);
        self.record(id, sample);
    }

    fn record(&mut self, id: QueueId, sample: EchoSample) {
        self.echo.markers_lost += u64::from(sample.markers_lost);
        self.echo.blocked += sample.blocked;
        self.echo.window_limited += sample.blocked * u32::from(sample.is_window_limited);
        self.recorder.on_echo_sample(id, &self.table[id], sample);
    }

    /// Moves an ACK or a NAK to the bypass queue, which has no window, unless an earlier response
    /// of its flow may still be held. If an ACK overtook a READ response, the requester would
    /// conclude that the response was lost. For a response, this only notes the time.
    #[inline(never)]
    pub(super) fn place_response(&mut self, now: Time, located: &Located) -> Located {
        let slot = located.identity.flow as usize % RESPONSE_SLOTS;
        let queue =
            self.table.find(&located.key, &mut QueueHint::default()).map(|id| &self.table[id]);
        let oldest = queue.and_then(|it| it.next(&self.entries)).map(|held| held.stamp.arrived);
        let is_behind_response = oldest.is_some_and(|oldest| oldest <= self.responses[slot]);
        if located.order == Order::Acknowledge && !is_behind_response {
            return Located { key: QueueKey::bypass(located.key.class()), ..*located };
        }
        if located.order == Order::Response {
            self.responses[slot] = now;
        }
        *located
    }
}
