//! The receiving end of a connection. It checks every byte.

use super::Connection;
use super::connection::ACK;
use super::dcqcn::CNP_INTERVAL;
use crate::scenario::ReceiverKind;
use spillway::units::Time;
use spillway::wire::Roce;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

type Answers = VecDeque<Vec<u8>>;

pub(crate) struct Receiver {
    connection: Connection,
    /// For each packet up to the furthest accepted, whether it has been.
    placed: Vec<bool>,
    /// The first packet that has not.
    expected: u32,
    /// Go-back-N: whether the current gap has had its one NAK.
    has_naked: bool,
    /// Out of order: when to ask for what is still missing from each range.
    gaps: BinaryHeap<Reverse<(Time, u32, u32)>>,
    next_cnp: Time,
    body: Vec<u8>,
    /// Packets that came ahead of the first missing one.
    pub out_of_order: u64,
    /// When each packet was accepted, and its payload bytes.
    pub deliveries: Vec<(Time, u64)>,
}

impl Receiver {
    pub fn new(connection: Connection) -> Self {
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
            deliveries,
        }
    }

    /// Returns whether the packet was the one that its PSN stands for.
    pub(super) fn on_data(
        &mut self,
        now: Time,
        roce: &Roce,
        packet: &[u8],
        answers: &mut Answers,
    ) -> bool {
        let number = self.connection.number_of(roce.psn);
        if number >= self.connection.packets()
            || self.connection.data(number, &mut self.body).opcode != roce.opcode
            || !roce.body(packet).starts_with(&self.body)
        {
            return false;
        }
        if self.connection.runs_dcqcn && roce.ip.is_marked() && now >= self.next_cnp {
            self.next_cnp = now + CNP_INTERVAL;
            answers.push_back(self.connection.cnp());
        }
        self.out_of_order += u64::from(number > self.expected);
        if number > self.expected && self.connection.receiver == ReceiverKind::GoBackN {
            if !std::mem::replace(&mut self.has_naked, true) {
                answers.push_back(self.answer(Roce::SEQUENCE_NAK, self.expected));
            }
            return true;
        }
        let before = self.expected;
        self.place(now, number);
        let has_closed_a_gap = self.expected > before + 1;
        // A duplicate means that its sender has gone back, and may be waiting for any news at all.
        let is_duplicate = number < before;
        if (roce.ack_request || has_closed_a_gap || is_duplicate) && number < self.expected {
            answers.push_back(self.answer(ACK, self.expected - 1));
        }
        true
    }

    fn place(&mut self, now: Time, number: u32) {
        let furthest = self.placed.len() as u32;
        if number > furthest {
            self.gaps.push(Reverse((now + self.connection.gap_delay, furthest, number)));
        }
        self.placed.resize(furthest.max(number + 1) as usize, false);
        if !std::mem::replace(&mut self.placed[number as usize], true) {
            self.deliveries.push((now, self.connection.payload_len(number)));
            self.expected +=
                self.placed[self.expected as usize..].iter().take_while(|it| **it).count() as u32;
            self.has_naked = false;
        }
    }

    fn answer(&self, syndrome: u8, number: u32) -> Vec<u8> {
        self.connection.acknowledge(syndrome, number, self.connection.messages_in(self.expected))
    }

    /// Asks for the gaps that have had their time: a NAK for each, with its length.
    pub(super) fn advance(&mut self, now: Time, answers: &mut Answers) {
        while self.timer() <= now
            && let Some(Reverse((_, mut start, end))) = self.gaps.pop()
        {
            let again = now + self.connection.gap_delay.max(self.connection.ack_timeout / 2);
            for run in self.placed[start as usize..end as usize].chunk_by(|a, b| a == b) {
                let len = run.len() as u32;
                if !run[0] {
                    answers.push_back(self.connection.acknowledge(Roce::SEQUENCE_NAK, start, len));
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
