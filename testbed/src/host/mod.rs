//! The lab's hosts: RoCEv2 NICs that WRITE over reliable connections. They know nothing of nodes.
//!
//! Like the node, a [`Host`] does no I/O and reads no clock.

mod connection;
mod dcqcn;
mod receiver;
mod sender;
#[cfg(test)]
mod tests;

pub(crate) use connection::Connection;
pub(crate) use receiver::Receiver;
pub(crate) use sender::Sender;

use spillway::units::{Rate, Time};
use spillway::wire::{Envelope, Ethernet, Opcode, icrc};
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

/// A real NIC never stalls, so a stall of up to this long is made up for afterwards.
const CATCH_UP: Duration = Duration::from_millis(8);

pub(crate) struct Host {
    header: Ethernet,
    line_rate: Rate,
    line_free_at: Time,
    /// By queue pair, as are the receivers.
    pub senders: BTreeMap<u32, Sender>,
    pub receivers: BTreeMap<u32, Receiver>,
    /// ACKs, NAKs and CNPs, from the IP header on. They are small, and wait for no data.
    answers: VecDeque<Vec<u8>>,
    pub sent: u64,
    pub received: u64,
    /// Packets with a wrong ICRC or payload.
    pub corrupt: u64,
}

impl Host {
    /// Every frame leaves under `header`.
    pub fn new(header: Ethernet, line_rate: Rate) -> Self {
        let (senders, receivers, answers) = Default::default();
        Self {
            header,
            line_rate,
            line_free_at: Time::ZERO,
            senders,
            receivers,
            answers,
            sent: 0,
            received: 0,
            corrupt: 0,
        }
    }

    pub fn handle_frame(&mut self, now: Time, frame: &[u8]) {
        let Ok((envelope, roce)) = Envelope::with_roce(frame) else { return };
        let packet = &frame[envelope.start..];
        self.received += 1;
        let is_sound = icrc::verify(&roce, packet)
            && match (roce.opcode, self.senders.get_mut(&roce.qp), self.receivers.get_mut(&roce.qp))
            {
                (Opcode::CNP | Opcode::ACKNOWLEDGE, Some(sender), _) => {
                    sender.on_answer(now, &roce, packet)
                }
                (_, _, Some(receiver)) => receiver.on_data(now, &roce, packet, &mut self.answers),
                _ => false,
            };
        self.corrupt += u64::from(!is_sound);
    }

    /// Runs the timers that are due.
    pub fn advance(&mut self, now: Time) {
        self.senders.values_mut().for_each(|sender| sender.advance(now));
        self.receivers.values_mut().for_each(|receiver| receiver.advance(now, &mut self.answers));
    }

    /// Puts the next frame that is due in `frame`. Returns whether there was one.
    pub fn poll_transmit(&mut self, now: Time, frame: &mut Vec<u8>) -> bool {
        frame.clear();
        self.header.append(frame);
        if let Some(answer) = self.answers.pop_front() {
            frame.extend(answer);
        } else {
            let Some(sender) = self.senders.values_mut().min_by_key(|sender| sender.ready_at())
            else {
                return false;
            };
            let due = sender.ready_at().max(self.line_free_at);
            if due > now {
                return false;
            }
            let start = due.max(now - CATCH_UP);
            sender.transmit(now, start, frame);
            self.line_free_at = start + self.line_rate.time_for(frame.len() as u64);
        }
        self.sent += 1;
        true
    }

    pub fn next_deadline(&self) -> Time {
        let sends = self
            .senders
            .values()
            .map(|sender| sender.ready_at().max(self.line_free_at).min(sender.timer()));
        let answers = (!self.answers.is_empty()).then_some(Time::ZERO);
        sends
            .chain(self.receivers.values().map(Receiver::timer))
            .chain(answers)
            .min()
            .unwrap_or(Time::NEVER)
    }
}
