//! The part of a shard that serves [`Feedback::Echo`](crate::Feedback::Echo): markers go out,
//! their replies come in, and acknowledgements pass the data that waits for a window.

use super::Reinjector;
use super::admit::{Located, Order};
use crate::control::{Findings, MARKER_LEN, Step};
use crate::table::{Hint, Key, QueueId};
use crate::{CongestionPoint, EchoTotals, Holdable, Output, Trouble};
use spillway::units::Time;
use spillway::wire::marker::{Marker, Reply};
use std::time::Duration;

/// Flows that share one of these places only wait for each other's responses.
pub(super) const RESPONSE_SLOTS: usize = 4096;
/// A shard that holds more than one frame in this many cannot wait long for a first reply.
const CROWDED: usize = 3;

impl<P: Holdable> Reinjector<P> {
    /// Takes in the reply to one of its markers. Returns the marker's round trip, unless the reply
    /// is stale or answers a probe.
    pub fn handle_reply(&mut self, now: Time, reply: &Reply) -> Option<Duration> {
        let Marker { destination, dscp, priority, .. } = reply.marker;
        let id = self.table.find(&Key::toward(destination, (dscp, priority)), &mut Hint::default());
        let found = id.and_then(|id| {
            Some((id, self.table[id].echo_mut()?.on_reply(now, reply, &self.config)?))
        });
        let Some((id, findings)) = found else {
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
        self.record(id, findings);
        self.scheduler.feed(id, &mut self.table);
        findings.round_trip
    }

    /// What its markers have come to, since the start.
    pub fn echo_totals(&self) -> EchoTotals {
        self.echo
    }

    /// The destinations that an operator should know of. This looks at every queue.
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
        step: Step,
        emit: &mut impl FnMut(Output<'_, P>),
    ) {
        let is_crowded = self.held_frames * CROWDED > self.pool_frames;
        let waited = self.waited(now, id);
        let queue = &mut self.table[id];
        let (destination, (dscp, priority)) = (queue.key.address(), queue.key.class());
        let control = queue.echo_mut().expect("it asked for a marker");
        let (is_probe, findings) = match step {
            Step::Retry => control.on_retry(now, waited, is_crowded, &self.config),
            _ => (false, Findings::default()),
        };
        let (count, serial) = if is_probe { (0, 0) } else { control.on_marker(now, &self.config) };
        let marker = Marker { destination, dscp, priority, count, serial, sent_at: now };
        let next = queue.next(&self.entries).expect("its turn came, so it has a packet");
        emit(Output::Marker(marker, &next.packet));
        self.pacer.on_sent(now, MARKER_LEN, &self.link);
        self.record(id, findings);
    }

    fn record(&mut self, id: QueueId, findings: Findings) {
        self.echo.markers_lost += u64::from(findings.markers_lost);
        self.echo.blocked += findings.blocked;
        self.echo.window_limited += findings.blocked * u32::from(findings.is_window_limited);
        self.recorder.on_findings(id, &self.table[id], findings);
    }

    /// Moves an ACK or a NAK to the queue that has no window, unless an earlier response of its flow
    /// may still be held: the requester would take an ACK that passed a READ response for a loss.
    #[inline(never)]
    pub(super) fn place_response(&mut self, now: Time, located: &Located) -> Located {
        let slot = located.identity.flow as usize % RESPONSE_SLOTS;
        let queue = self.table.find(&located.key, &mut Hint::default()).map(|id| &self.table[id]);
        let oldest = queue.and_then(|it| it.next(&self.entries)).map(|held| held.arrived);
        let is_behind_response = oldest.is_some_and(|oldest| oldest <= self.responses[slot]);
        if located.order == Order::Acknowledge && !is_behind_response {
            return Located { key: Key::bypass(located.key.class()), ..*located };
        }
        if located.order == Order::Response {
            self.responses[slot] = now;
        }
        *located
    }
}
