//! The receiving end of a connection. It checks every byte that arrives, and sends ACKs, NAKs and
//! CNPs.
//!
//! A go-back-N receiver sends one NAK for a gap, and acknowledges every duplicate. A
//! selective-repeat receiver puts the gap's length in the AETH's message number, which is the lab's
//! own convention. It repeats the NAK after `gap_delay` or half the ACK timeout, whichever is
//! longer.

use super::connection::{ACK, CNP_DSCP};
use super::dcqcn::cnp_interval;
use super::{Connection, ControlQueues, Sender};
use crate::model::scenario::ReceiverKind;
use spillway::units::Time;
use spillway::wire::Roce;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

/// Deliveries within one step of this many nanoseconds are recorded as one. No plot has finer steps.
const DELIVERY_STEP: u64 = 100_000;

pub(crate) struct Receiver {
    pub(super) connection: Connection,
    /// The first packet that has not been accepted.
    pub(super) expected: u32,
    /// Whether each packet has been accepted, from `expected` to the highest accepted one.
    placed: VecDeque<bool>,
    /// For a go-back-N receiver: whether the one NAK for the current gap has been sent.
    has_naked: bool,
    /// For a selective-repeat receiver: when to NAK each gap, and the gap's start and end.
    gaps: BinaryHeap<Reverse<(Time, u32, u32)>>,
    next_cnp: Time,
    body: Vec<u8>,
    /// Packets that arrived while an earlier packet was missing.
    pub out_of_order: u64,
    /// Packets that arrived after one that was sent later, or arrived twice. Only a simulation uses
    /// this count.
    pub overtaken: u64,
    latest_id: u16,
    /// When packets were accepted, and their payload bytes.
    pub deliveries: Vec<(Time, u64)>,
    pub delivered_at: Time,
    /// The longest time in the middle of a transfer during which no packet was accepted.
    longest_stall: Duration,
    /// The waits between transfers: the number of the next transfer, and the wait's start and end.
    waits: Vec<(u32, Time, Time)>,
}

impl Receiver {
    pub(super) fn new(connection: Connection) -> Self {
        let (placed, gaps, body, deliveries) = Default::default();
        Self {
            connection,
            placed,
            expected: 0,
            has_naked: false,
            gaps,
            next_cnp: Time::ZERO,
            body,
            out_of_order: 0,
            overtaken: 0,
            latest_id: 0,
            deliveries,
            delivered_at: Time::ZERO,
            longest_stall: Duration::ZERO,
            waits: Vec::new(),
        }
    }

    /// The number of transfers that have been received in full.
    pub(super) fn completed(&self) -> u32 {
        self.expected / self.connection.packets_per_transfer()
    }

    /// The longest time during which no packet was accepted although `sender` had data to send.
    pub fn longest_stall(&self, sender: &Sender) -> Duration {
        // If nothing was resent, the wait for a transfer's first packet is only the path's delay.
        let waits = self.waits.iter().filter(|_| sender.retransmitted > 0);
        waits
            .map(|&(transfer, from, until)| until - from.max(sender.posted[transfer as usize]))
            .fold(self.longest_stall, Duration::max)
    }

    /// Handles a data packet. Returns whether its opcode and contents are right for its PSN.
    pub(super) fn on_data(
        &mut self,
        now: Time,
        roce: &Roce,
        packet: &[u8],
        control_queues: &mut ControlQueues,
    ) -> bool {
        let number = self.connection.number_of(roce.psn, self.expected);
        if number >= self.connection.packets()
            || self.connection.data(number, &mut self.body).opcode != roce.opcode
            || !roce.body(packet).starts_with(&self.body)
        {
            return false;
        }
        self.note_order(packet);
        if let Some(period) = self.connection.dcqcn
            && roce.ip.is_marked()
            && now >= self.next_cnp
        {
            self.next_cnp = now + cnp_interval(period);
            control_queues[usize::from(CNP_DSCP >> 3)].push_back(self.connection.cnp());
        }
        let queue = &mut control_queues[self.connection.priority];
        self.out_of_order += u64::from(number > self.expected);
        if number > self.expected && self.connection.receiver == ReceiverKind::GoBackN {
            if !std::mem::replace(&mut self.has_naked, true) {
                queue.push_back(self.answer(Roce::SEQUENCE_NAK, self.expected));
            }
            return true;
        }
        let before = self.expected;
        self.place(now, number);
        let has_closed_a_gap = self.expected > before + 1;
        // A duplicate means that the sender has gone back, and may be waiting for any ACK at all.
        let is_duplicate = number < before;
        if (roce.ack_request || has_closed_a_gap || is_duplicate) && number < self.expected {
            queue.push_back(self.answer(ACK, self.expected - 1));
        }
        true
    }

    fn note_order(&mut self, packet: &[u8]) {
        match self.connection.send_count(packet) {
            Some(id) if id.wrapping_sub(self.latest_id) as i16 > 0 => self.latest_id = id,
            _ => self.overtaken += 1,
        }
    }

    fn place(&mut self, now: Time, number: u32) {
        let Some(index) = number.checked_sub(self.expected).map(|it| it as usize) else { return };
        let furthest = self.expected + self.placed.len() as u32;
        if number > furthest && self.connection.receiver == ReceiverKind::SelectiveRepeat {
            self.gaps.push(Reverse((now + self.connection.gap_delay, furthest, number)));
        }
        self.placed.resize(self.placed.len().max(index + 1), false);
        if std::mem::replace(&mut self.placed[index], true) {
            return;
        }
        let is_mid_transfer = furthest > self.expected
            || !furthest.is_multiple_of(self.connection.packets_per_transfer());
        self.note_delivery(now, number, is_mid_transfer);
        while self.placed.pop_front_if(|is_placed| *is_placed).is_some() {
            self.expected += 1;
        }
        self.has_naked = false;
    }

    fn note_delivery(&mut self, now: Time, number: u32, is_mid_transfer: bool) {
        let before = std::mem::replace(&mut self.delivered_at, now);
        if is_mid_transfer {
            self.longest_stall = self.longest_stall.max(now - before);
        } else {
            self.waits.push((number / self.connection.packets_per_transfer(), before, now));
        }
        let bytes = self.connection.payload_len(number);
        match self.deliveries.last_mut() {
            Some((at, sum)) if at.as_nanos() / DELIVERY_STEP == now.as_nanos() / DELIVERY_STEP => {
                *sum += bytes
            }
            _ => self.deliveries.push((now, bytes)),
        }
    }

    fn answer(&self, syndrome: u8, number: u32) -> Vec<u8> {
        self.connection.acknowledge(syndrome, number, self.connection.messages_in(self.expected))
    }

    /// Sends a NAK for each gap whose delay has passed. The NAK carries the gap's length.
    pub(super) fn advance(&mut self, now: Time, control_queues: &mut ControlQueues) {
        while self.timer() <= now
            && let Some(Reverse((_, mut start, end))) = self.gaps.pop()
        {
            let again = now + self.connection.gap_delay.max(self.connection.ack_timeout / 2);
            start = start.max(self.expected);
            let range = (start - self.expected) as usize..(end.max(start) - self.expected) as usize;
            for run in self.placed.make_contiguous()[range].chunk_by(|a, b| a == b) {
                let len = run.len() as u32;
                if !run[0] {
                    control_queues[self.connection.priority]
                        .push_back(self.connection.acknowledge(Roce::SEQUENCE_NAK, start, len));
                    self.gaps.push(Reverse((again, start, start + len)));
                }
                start += len;
            }
        }
    }

    pub(super) fn timer(&self) -> Time {
        self.gaps.peek().map_or(Time::NEVER, |Reverse((due, ..))| *due)
    }
}
