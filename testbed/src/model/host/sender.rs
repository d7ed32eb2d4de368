//! The sending end of a connection. It paces packets, and resends them after a NAK, a trimmed
//! header or a timeout.

use super::Connection;
use super::connection::FLOW_LABEL;
use super::dcqcn::Dcqcn;
use crate::model::scenario::ReceiverKind;
use spillway::units::{LineClock, Rate, Time};
use spillway::wire::{Opcode, Roce};
use std::collections::BTreeSet;
use std::time::Duration;

/// The most retries after consecutive timeouts, which is the highest count that verbs allows. One
/// more timeout ends the connection.
const RETRIES: u32 = 7;

pub(crate) struct Sender {
    pub connection: Connection,
    full_rate: Rate,
    dcqcn: Option<Dcqcn>,
    clock: LineClock,
    paced_until: Time,
    /// Whether the sender is queued in its host's link scheduler.
    pub(super) is_queued: bool,
    /// When each transfer so far was posted. `completed` has when each was acknowledged.
    pub(super) posted: Vec<Time>,
    completed: Vec<Time>,
    /// `acked` is the first unacknowledged packet, `next` is the next to send, and `first_unsent`
    /// is the first that has never been sent.
    acked: u32,
    next: u32,
    first_unsent: u32,
    /// Single packets that a selective-repeat receiver has asked for.
    requested: BTreeSet<u32>,
    timer: Time,
    /// How long the timer has run, over all its expiries since the last progress.
    waited: Duration,
    /// Whether the sender has gone back to resend, and has had no ACK since.
    is_retrying: bool,
    /// The first packet after all those whose trimmed headers have made the sender go back.
    trimmed_below: u32,
    ip_id: u16,
    body: Vec<u8>,
    pub retransmitted: u64,
    pub timeouts: u64,
}

impl Sender {
    pub(super) fn new(connection: Connection, rate: Rate) -> Self {
        Self {
            connection,
            full_rate: rate,
            dcqcn: connection.dcqcn.map(|period| Dcqcn::new(rate, period)),
            clock: LineClock::default(),
            paced_until: Time::ZERO,
            is_queued: false,
            posted: Vec::new(),
            completed: Vec::new(),
            acked: 0,
            next: 0,
            first_unsent: 0,
            requested: BTreeSet::new(),
            timer: Time::NEVER,
            waited: Duration::ZERO,
            is_retrying: false,
            trimmed_below: 0,
            ip_id: 0,
            body: Vec::new(),
            retransmitted: 0,
            timeouts: 0,
        }
    }

    /// Posts one more transfer, which may begin at `start`.
    pub(super) fn post(&mut self, start: Time) {
        self.wake(start);
        self.posted.push(start);
    }

    /// How many transfers have been acknowledged.
    pub(super) fn completed(&self) -> u32 {
        self.completed.len() as u32
    }

    /// When the last transfer was acknowledged.
    pub fn completed_at(&self) -> Option<Time> {
        self.completed.get(self.connection.transfers as usize - 1).copied()
    }

    /// The time from the start of the first transfer to the ACK of the last, if that has arrived.
    pub fn completion_time(&self) -> Option<Duration> {
        Some(self.completed_at()? - self.posted[0])
    }

    /// Whether every packet has been sent at least once.
    pub(super) fn has_sent_all(&self) -> bool {
        self.first_unsent == self.connection.packets()
    }

    /// The time from posting to the final ACK, for each completed transfer.
    pub fn latencies(&self) -> impl Iterator<Item = Duration> {
        self.completed.iter().zip(&self.posted).map(|(end, start)| *end - *start)
    }

    /// Whether the sender has finished or given up.
    pub fn is_over(&self) -> bool {
        self.completed() == self.connection.transfers
            || self.waited / (RETRIES + 1) >= self.connection.ack_timeout
    }

    pub(super) fn give_up(&mut self) {
        (self.waited, self.timer) = (Duration::MAX, Time::NEVER);
    }

    pub(super) fn ready_at(&self) -> Time {
        if self.has_work() { self.paced_until } else { Time::NEVER }
    }

    pub(super) fn timer(&self) -> Time {
        self.timer
    }

    fn timeout(&self) -> Duration {
        self.connection.early_resend.unwrap_or(self.connection.ack_timeout)
    }

    fn has_work(&self) -> bool {
        let posted = self.posted.len() as u32 * self.connection.packets_per_transfer();
        !self.is_over() && (self.next < posted || !self.requested.is_empty())
    }

    /// Adds the next packet to `frame`. `start` is when it goes on the line, at or before `now`.
    /// Returns the frame's length on the wire.
    pub(super) fn transmit(&mut self, now: Time, start: Time, frame: &mut Vec<u8>) -> usize {
        let number = self.requested.pop_first().unwrap_or_else(|| {
            self.next += 1;
            self.next - 1
        });
        self.retransmitted += u64::from(number < self.first_unsent);
        self.first_unsent = self.first_unsent.max(number + 1);
        let mut builder = self.connection.data(number, &mut self.body);
        self.ip_id = self.ip_id.wrapping_add(1);
        builder.ip_id = self.ip_id;
        let omitted = self.connection.omitted(number);
        let header = frame.len();
        builder.append_abridged(&[&self.body], omitted, frame);
        if self.connection.numbers_flow_labels() {
            frame[header..][FLOW_LABEL].copy_from_slice(&self.ip_id.to_be_bytes());
        }
        let rate = self.dcqcn.as_mut().map_or(self.full_rate, |dcqcn| dcqcn.at(now));
        self.paced_until = start + self.clock.time_for(rate, frame.len() + omitted);
        // The ACK timer runs only for packets that request an ACK.
        if builder.ack_request {
            self.timer = self.timer.min(now + self.timeout());
        }
        frame.len() + omitted
    }

    /// Handles an ACK, a NAK or a CNP. Returns whether it was valid.
    pub(super) fn on_answer(&mut self, now: Time, roce: &Roce, packet: &[u8]) -> bool {
        if roce.opcode == Opcode::CNP {
            self.dcqcn.iter_mut().for_each(|dcqcn| dcqcn.on_cnp(now));
            return true;
        }
        let number = self.connection.number_of(roce.psn, self.acked);
        let Some(&[syndrome, a, b, c]) =
            roce.body(packet).first_chunk().filter(|_| number < self.first_unsent)
        else {
            return false;
        };
        self.wake(now);
        match (syndrome, self.connection.receiver) {
            (Roce::SEQUENCE_NAK, ReceiverKind::SelectiveRepeat) => {
                let end = number + u32::from_be_bytes([0, a, b, c]);
                self.requested.extend(number.max(self.acked)..end.min(self.next));
            }
            (Roce::SEQUENCE_NAK, ReceiverKind::GoBackN)
                if number >= self.acked.max(self.trimmed_below) =>
            {
                self.acknowledge(now, number);
                if !std::mem::replace(&mut self.is_retrying, true)
                    || self.connection.obeys_every_nak
                {
                    self.next = number;
                }
            }
            (Roce::SEQUENCE_NAK, ReceiverKind::GoBackN) => {}
            _ => {
                self.is_retrying &= number < self.acked;
                self.acknowledge(now, number + 1);
            }
        }
        true
    }

    /// Handles the headers of one of its own packets, which a switch has trimmed and returned.
    /// Returns whether they were valid.
    pub(super) fn on_trimmed(&mut self, now: Time, roce: &Roce, packet: &[u8]) -> bool {
        let number = self.connection.number_of(roce.psn, self.acked);
        let count = self.connection.send_count(roce.body(packet));
        let Some(count) = count.filter(|_| number < self.first_unsent) else { return false };
        if !(self.acked..self.next).contains(&number) {
            return true;
        }
        self.wake(now);
        // Until a sender goes back, its count and its packet number rise together. If they have
        // not, it has gone back since this copy left, and has resent the packet already.
        let is_latest_copy = self.ip_id.wrapping_sub(count) == (self.next - 1 - number) as u16;
        match self.connection.receiver {
            ReceiverKind::SelectiveRepeat | ReceiverKind::TimeoutOnly => {
                self.requested.insert(number);
            }
            ReceiverKind::GoBackN if is_latest_copy => {
                (self.next, self.trimmed_below) = (number, self.trimmed_below.max(number + 1));
            }
            ReceiverKind::GoBackN => {}
        }
        true
    }

    pub(super) fn advance(&mut self, now: Time) {
        if self.timer <= now {
            self.wake(now);
            self.timeouts += 1;
            self.waited = self.waited.saturating_add(self.timeout());
            (self.next, self.timer, self.is_retrying) = (self.acked, Time::NEVER, true);
            self.requested.clear();
        }
    }

    /// Moves an idle sender's pacer up to `now`, so that idle time does not allow a burst later.
    fn wake(&mut self, now: Time) {
        if !self.has_work() {
            self.paced_until = self.paced_until.max(now);
        }
    }

    fn acknowledge(&mut self, now: Time, packets: u32) {
        if packets <= self.acked || self.is_over() {
            return;
        }
        (self.acked, self.next, self.waited) = (packets, self.next.max(packets), Duration::ZERO);
        self.requested.retain(|number| *number >= packets);
        self.timer = if packets < self.first_unsent { now + self.timeout() } else { Time::NEVER };
        self.completed.resize((packets / self.connection.packets_per_transfer()) as usize, now);
    }
}
