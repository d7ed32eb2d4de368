//! Models the lab's hosts as RoCEv2 NICs that send WRITEs over reliable connections. Hosts are
//! unaware of nodes.
//!
//! Like the node's engine, a [`Host`] does no I/O and reads no clock.

mod connection;
mod dcqcn;
mod moderation;
mod ping;
mod ping_limit;
mod receiver;
mod scheduler;
mod sender;
mod task;
#[cfg(test)]
mod tests;

pub(crate) use connection::Connection;
pub(crate) use dcqcn::cnp_interval;
pub(crate) use moderation::Moderation;
pub(crate) use ping::{Responder, reply_to_marker};
pub(crate) use ping_limit::PingLimit;
pub(crate) use receiver::Receiver;
pub(crate) use sender::Sender;
pub(crate) use task::Task;

use crate::model::scenario::Stage;
use foldhash::HashMap;
use scheduler::LinkScheduler;
use spillway::units::{Rate, Time};
use spillway::wire::{Encapsulation, Ethernet, Ip, Opcode, Pause, Roce, ether_type, icrc};
use std::collections::VecDeque;
use std::time::Duration;
use task::State;

const PRIORITIES: usize = 8;

/// A queue of ACKs, NAKs and CNPs for each priority, stored from the IP header on. These packets
/// are small, and are sent ahead of all data.
type ControlQueues = [VecDeque<Vec<u8>>; PRIORITIES];

pub(crate) struct Host {
    header: Ethernet,
    scheduler: LinkScheduler,
    pub senders: Vec<Sender>,
    pub receivers: Vec<Receiver>,
    pub tasks: Vec<Task>,
    /// Maps each queue pair number to an index in `senders` or `receivers`.
    queue_pairs: HashMap<u32, QueuePair>,
    control_queues: ControlQueues,
    /// Answers ping. A host with no responder ignores ping.
    pub responder: Option<Responder>,
    /// No connection's timer is due before `timers_at`, and no task is due before `tasks_at`.
    timers_at: Time,
    tasks_at: Time,
    /// The senders before this one are all over.
    first_busy: usize,
    /// The stages that awaited connections have reached, each with its queue pair number. The
    /// workload takes them.
    pub reached: Vec<(u32, Stage)>,
    pub sent: u64,
    pub received: u64,
    /// The data packets received so far, not counting those beyond a gap.
    pub accepted: u64,
    /// Packets with a wrong ICRC or payload.
    pub corrupt: u64,
}

#[derive(Clone, Copy)]
enum QueuePair {
    Sender(usize),
    Receiver(usize),
}

impl Host {
    /// The host puts `header` on every frame that it sends.
    pub fn new(header: Ethernet, line_rate: Rate) -> Self {
        let (senders, receivers, tasks, queue_pairs, control_queues) = Default::default();
        Self {
            header,
            scheduler: LinkScheduler::new(line_rate),
            senders,
            receivers,
            tasks,
            queue_pairs,
            control_queues,
            responder: None,
            timers_at: Time::NEVER,
            tasks_at: Time::ZERO,
            first_busy: 0,
            reached: Vec::new(),
            sent: 0,
            received: 0,
            accepted: 0,
            corrupt: 0,
        }
    }

    /// Has the priorities that have a weight share the link, as they do on the switches.
    pub fn set_weights(&mut self, weights: [Option<u8>; PRIORITIES]) {
        self.scheduler.set_weights(weights);
    }

    /// Has the senders take turns on the link, whatever their priorities.
    pub fn set_round_robin(&mut self) {
        self.scheduler.is_round_robin = true;
    }

    /// Adds a sender and returns its index. It sends at up to `rate` once a transfer is posted.
    pub fn add_sender(&mut self, connection: Connection, rate: Rate) -> usize {
        self.queue_pairs.insert(connection.qp, QueuePair::Sender(self.senders.len()));
        self.senders.push(Sender::new(connection, rate));
        self.senders.len() - 1
    }

    pub fn add_receiver(&mut self, connection: Connection) -> usize {
        self.queue_pairs.insert(connection.qp, QueuePair::Receiver(self.receivers.len()));
        self.receivers.push(Receiver::new(connection));
        self.receivers.len() - 1
    }

    /// Lets a sender send its next transfer, from `start` on.
    pub fn post(&mut self, sender: usize, start: Time) {
        self.senders[sender].post(start);
        self.scheduler.enqueue(sender, &mut self.senders);
    }

    /// Whether every sender has finished or given up, and every task has ended.
    pub fn is_over(&self) -> bool {
        self.tasks.iter().rev().all(|task| task.ended_at().is_some())
            && self.senders[self.first_busy..].iter().all(Sender::is_over)
    }

    /// The link time that the host has lost because its process was stalled.
    pub fn lag(&self) -> Duration {
        self.scheduler.lag
    }

    /// Ends the flows that are still going, and starts no more.
    pub fn stop_sending(&mut self) {
        self.senders.iter_mut().for_each(Sender::give_up);
        self.tasks.iter_mut().filter(|task| task.ended_at().is_none()).for_each(Task::abandon);
    }

    /// Handles a received frame of `len` bytes, of which `kept` are stored. Only a simulation
    /// stores less than the whole frame.
    pub fn handle_frame(&mut self, now: Time, kept: &[u8], len: usize) {
        let Ok(encap) = Encapsulation::parse(kept, len) else { return };
        let packet = &kept[encap.start..];
        if encap.outer.ether_type == ether_type::MAC_CONTROL {
            return Pause::parse(packet).iter().for_each(|pause| self.scheduler.pause(now, pause));
        }
        let Ok(roce) = encap.roce(kept) else {
            return self.handle_ping(now, encap.outer.ether_type, packet);
        };
        let verify = if kept.len() < len { icrc::verify_abridged } else { icrc::verify };
        self.received += 1;
        self.corrupt += u64::from(!(verify(&roce, packet) && self.deliver(now, &roce, packet)));
    }

    fn handle_ping(&mut self, now: Time, ether_type: u16, packet: &[u8]) {
        if let (Some(responder), Ok(ip)) = (&mut self.responder, Ip::parse(ether_type, packet)) {
            self.received += u64::from(responder.on_packet(now, &ip, packet));
        }
    }

    /// Returns when the next reply to a ping can leave, and its priority. Unlike an ACK, a reply
    /// waits behind data of higher priorities.
    fn next_reply(&self) -> Option<(Time, usize)> {
        let with_start =
            |(ready_at, priority)| Some((self.scheduler.start_time(ready_at, priority)?, priority));
        self.responder.as_ref()?.waiting().filter_map(with_start).min()
    }

    /// An ACK, a NAK, a CNP or a reply to a ping that can leave by `now`.
    fn take_answer(&mut self, now: Time) -> Option<Vec<u8>> {
        let mut open = self
            .control_queues
            .iter_mut()
            .enumerate()
            .filter(|it| self.scheduler.open_from(it.0) <= now);
        open.find_map(|(_, queue)| queue.pop_front()).or_else(|| {
            let (_, priority) = self.next_reply().filter(|(start, _)| *start <= now)?;
            self.responder.as_mut()?.take(priority)
        })
    }

    /// Passes a packet to its queue pair. Returns whether the packet was valid.
    fn deliver(&mut self, now: Time, roce: &Roce, packet: &[u8]) -> bool {
        let (is_valid, has_completed, timer, awaited) = match self.queue_pairs.get(&roce.qp) {
            Some(&QueuePair::Sender(index)) => {
                let sender = &mut self.senders[index];
                let before = sender.completed();
                let is_valid = match roce.opcode {
                    Opcode::CNP | Opcode::ACKNOWLEDGE => sender.on_answer(now, roce, packet),
                    _ => sender.on_trimmed(now, roce, packet),
                };
                let awaited = sender.connection.is_awaited.then_some(Stage::Acknowledged);
                let outcome = (is_valid, sender.completed() > before, sender.timer(), awaited);
                self.scheduler.enqueue(index, &mut self.senders);
                outcome
            }
            Some(&QueuePair::Receiver(index)) => {
                let receiver = &mut self.receivers[index];
                let (before, expected) = (receiver.completed(), receiver.expected);
                let is_valid = receiver.on_data(now, roce, packet, &mut self.control_queues);
                self.accepted += u64::from(receiver.expected - expected);
                let awaited = receiver.connection.is_awaited.then_some(Stage::Received);
                (is_valid, receiver.completed() > before, receiver.timer(), awaited)
            }
            None => return false,
        };
        self.timers_at = self.timers_at.min(timer);
        if has_completed {
            self.tasks_at = now;
            self.reached.extend(awaited.map(|stage| (roce.qp, stage)));
        }
        is_valid
    }

    /// Runs the timers and the tasks that are due.
    pub fn advance(&mut self, now: Time) {
        if self.timers_at <= now {
            for sender in 0..self.senders.len() {
                self.senders[sender].advance(now);
                self.scheduler.enqueue(sender, &mut self.senders);
            }
            self.receivers.iter_mut().for_each(|it| it.advance(now, &mut self.control_queues));
            let timers = self.senders.iter().map(Sender::timer);
            self.timers_at = timers
                .chain(self.receivers.iter().map(Receiver::timer))
                .fold(Time::NEVER, Time::min);
        }
        if self.tasks_at <= now {
            self.first_busy +=
                self.senders[self.first_busy..].iter().take_while(|it| it.is_over()).count();
            // A task waits only for earlier ones, so one pass is enough.
            (0..self.tasks.len()).for_each(|task| self.run_task(now, task));
            self.tasks_at =
                self.tasks.iter().map(|task| task.timer(now)).fold(Time::NEVER, Time::min);
        }
    }

    fn run_task(&mut self, now: Time, task: usize) {
        while let Some(state) =
            self.tasks[task].next(now, &self.tasks, &self.senders, &self.receivers)
        {
            self.tasks[task].state = state;
            if let State::Exchanging(_) = state {
                self.tasks[task]
                    .senders
                    .clone()
                    .into_iter()
                    .for_each(|sender| self.post(sender, now));
            }
        }
    }

    /// Puts the next frame that is due in `frame`. Returns its length on the wire, if there was one.
    pub fn poll_transmit(&mut self, now: Time, frame: &mut Vec<u8>) -> Option<usize> {
        frame.clear();
        self.header.append(frame);
        let len = if let Some(answer) = self.take_answer(now) {
            frame.extend(answer);
            self.scheduler.occupy(None, frame.len());
            frame.len()
        } else {
            self.transmit_data(now, frame)?
        };
        self.sent += 1;
        Some(len)
    }

    fn transmit_data(&mut self, now: Time, frame: &mut Vec<u8>) -> Option<usize> {
        let (index, start) = self.scheduler.next(now, &mut self.senders)?;
        let sender = &mut self.senders[index];
        let is_awaited = sender.connection.is_awaited && !sender.has_sent_all();
        let len = sender.transmit(now, start, frame);
        if is_awaited && sender.has_sent_all() {
            self.reached.push((sender.connection.qp, Stage::Sent));
        }
        self.timers_at = self.timers_at.min(sender.timer());
        self.scheduler.on_sent(sender.connection.priority, len);
        self.scheduler.occupy(Some(start), len);
        self.scheduler.enqueue(index, &mut self.senders);
        Some(len)
    }

    pub fn next_deadline(&self) -> Time {
        let answering =
            (0..PRIORITIES).filter(|&priority| !self.control_queues[priority].is_empty());
        let own = self.scheduler.next_deadline().min(self.timers_at).min(self.tasks_at);
        let replying = self.next_reply().map(|(start, _)| start);
        answering
            .map(|priority| self.scheduler.open_from(priority))
            .chain(replying)
            .fold(own, Time::min)
    }
}
