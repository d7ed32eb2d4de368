//! Gives the queues their turns on the link, and drops the packets that have been held too long.

use super::{Reinjector, Shortcut};
use crate::control::{Allowance, EchoAction, Train};
use crate::episode::Loss;
use crate::packet::Held;
use crate::table::QueueId;
use crate::{Departure, Holdable, Output};
use spillway::units::Time;
use std::time::Duration;

/// The most steps that one call spends on expiry, so that it never holds up receiving.
const EXPIRY_BUDGET: usize = 1024;

/// Takes what leaves a reinjector.
pub(crate) trait Sink<P> {
    /// Takes packets to send. Each comes with the time at which it first arrived.
    fn reinject(&mut self, packets: impl Iterator<Item = (P, Time)>);
    /// Takes a marker, or a packet to drop.
    fn emit(&mut self, output: Output<'_, P>);
}

/// A sink that passes everything to one closure.
struct Emit<F> {
    emit: F,
    now: Time,
}

impl<P, F: FnMut(Output<'_, P>)> Sink<P> for Emit<F> {
    #[inline(always)]
    fn reinject(&mut self, packets: impl Iterator<Item = (P, Time)>) {
        for (packet, arrived) in packets {
            (self.emit)(Output::Departure(Departure::Reinject(packet, self.now - arrived)));
        }
    }

    #[inline(always)]
    fn emit(&mut self, output: Output<'_, P>) {
        (self.emit)(output);
    }
}

impl<P: Holdable> Reinjector<P> {
    /// Passes to `depart` the packets that have expired, and up to `room` that may leave now.
    /// Markers are left out, so [`Feedback::Echo`](crate::Feedback::Echo) needs
    /// [`Self::poll_with_markers`] instead.
    #[inline]
    pub fn poll(&mut self, now: Time, room: usize, mut depart: impl FnMut(Departure<P>)) {
        self.poll_with_markers(now, room, |output| {
            if let Output::Departure(departure) = output {
                depart(departure);
            }
        });
    }

    /// As [`Self::poll`], with the markers in their places among the packets. Each marker counts
    /// against `room`.
    #[inline]
    pub fn poll_with_markers(&mut self, now: Time, room: usize, emit: impl FnMut(Output<'_, P>)) {
        self.poll_into(now, room, &mut Emit { emit, now });
    }

    #[inline(always)]
    pub(crate) fn poll_into(&mut self, now: Time, mut room: usize, sink: &mut impl Sink<P>) {
        let cutoff = now - self.config.max_hold;
        let mut drops_left = EXPIRY_BUDGET;
        self.recorder.on_poll(now, &self.link, room == 0);
        if self.held > 0 && self.sweep.0 <= now {
            self.sweep(now, cutoff, &mut |departure| sink.emit(Output::Departure(departure)));
        }
        self.scheduler.wake(now, &mut self.table, &self.link);
        while room > 0 && drops_left > 0 {
            let Some(id) = self.scheduler.next(now, &mut self.table, &self.link, &self.entries)
            else {
                return self.pacer.on_idle();
            };
            if self.pacer.ready_at() > now {
                return;
            }
            let sent = match self.send_train(now, cutoff, id, room, sink) {
                0 => self.send_one(now, cutoff, id, sink),
                train => train,
            };
            room -= sent;
            drops_left -= usize::from(sent == 0);
        }
    }

    /// Sends up to `room` packets on one decision of the queue's controllers, and returns how many.
    /// It leaves every packet that needs more thought to [`Self::send_one`].
    #[inline(always)]
    fn send_train(
        &mut self,
        now: Time,
        cutoff: Time,
        id: QueueId,
        room: usize,
        sink: &mut impl Sink<P>,
    ) -> usize {
        let takes_shortcuts = self.takes_shortcuts();
        let queue = &mut self.table[id];
        let Some(mut allowance) = queue.allowance(now).filter(|_| takes_shortcuts) else {
            return 0;
        };
        allowance.start_before = allowance.start_before.min(self.pacer.tokens());
        let mut train = Train::new(now);
        while train.packets < room {
            let block = self.entries.front_block(&queue.fresh);
            let len = block.len().min(room - train.packets);
            // One loop in place of these three runs out of registers, and takes more instructions.
            let taken = extend_train(&mut train, &block[..len], &allowance, cutoff);
            let leaving = block[..taken].iter().map(|it| it.as_ref().expect("it has been counted"));
            self.sent.record_fresh(now, leaving.map(|held| &held.stamp));
            sink.reinject(block[..taken].iter_mut().map(|entry| {
                let Held { packet, stamp, .. } = entry.take().expect("it has been counted");
                (packet, stamp.arrived)
            }));
            self.entries.advance(&mut queue.fresh, taken);
            if taken < len.max(1) {
                break;
            }
        }
        if train.packets > 0 {
            let bytes = queue.bytes;
            queue.on_train(now, &train);
            self.held -= train.packets;
            self.held_frames -= train.frames;
            self.pacer.on_sent(now, train.bytes, &self.link);
            self.recorder.on_left(now, queue, bytes, train.oldest);
        }
        self.note_shortcut(Shortcut::Train, train.packets);
        train.packets
    }

    /// Sends the queue's next packet or a marker and returns 1, or drops that packet and returns 0.
    #[inline(never)]
    fn send_one(&mut self, now: Time, cutoff: Time, id: QueueId, sink: &mut impl Sink<P>) -> usize {
        let queue = &mut self.table[id];
        let held = queue.next(&self.entries).expect("its turn came, so it has a packet");
        let (arrived, ip_len, bytes) = (held.stamp.arrived, held.stamp.ip_len, queue.bytes);
        let is_dropped = arrived < cutoff || queue.is_shedding(now);
        if !is_dropped {
            let action = queue.next_action(now, held);
            if action != EchoAction::Data {
                self.recorder.on_left(now, queue, bytes, arrived);
                self.send_marker(now, id, action, &mut |output| sink.emit(output));
                return 1;
            }
            self.sent.record(now, held);
        }
        let packet = queue.pop(now, &mut self.entries).expect("it is still there");
        self.held -= 1;
        self.held_frames -= packet.frames();
        self.recorder.on_left(now, queue, bytes, arrived);
        if is_dropped {
            let (loss, departure) = match arrived < cutoff {
                true => (Loss::Expired, Departure::Expired(packet)),
                false => (Loss::Superseded, Departure::Superseded(packet)),
            };
            self.recorder.on_lost(queue, loss);
            sink.emit(Output::Departure(departure));
            return 0;
        }
        let len = packet.wire_len() as u64;
        queue.on_sent(now, len, ip_len, self.link.rate(), &mut self.prefix_limits);
        self.pacer.on_sent(now, len, &self.link);
        sink.reinject(std::iter::once((packet, arrived)));
        1
    }

    /// Frees the expired packets of queues that are not sending. It also has the scheduler recheck
    /// each queue that waits for feedback, which is how a grant timeout takes effect.
    fn sweep(&mut self, now: Time, cutoff: Time, depart: &mut impl FnMut(Departure<P>)) {
        for _ in 0..EXPIRY_BUDGET {
            let Some(id) = self.table.nth(self.sweep.1) else {
                let interval = (self.config.max_hold / 32).min(self.config.grant_timeout / 4);
                let interval =
                    interval.clamp(Duration::from_micros(100), Duration::from_millis(50));
                self.sweep = (now + interval, 0);
                return;
            };
            let Some((packet, _)) = self.pop_older(now, id, cutoff) else {
                self.scheduler.recheck(id, &mut self.table);
                self.sweep.1 += 1;
                continue;
            };
            self.recorder.on_lost(&self.table[id], Loss::Expired);
            depart(Departure::Expired(packet));
        }
    }

    /// When [`Self::poll`] next has something to do, unless an arrival or feedback comes first.
    /// `can_send` says whether the caller will offer it any room.
    pub fn next_deadline(&self, can_send: bool) -> Time {
        if self.held == 0 {
            return Time::NEVER;
        }
        let next_send = match self.scheduler.is_busy() {
            _ if !can_send => Time::NEVER,
            true => self.pacer.ready_at(),
            false => self.scheduler.next_wake(&self.link),
        };
        next_send.min(self.sweep.0)
    }
}

/// Adds to `train` the packets at the start of `entries` that the allowance covers and that came at
/// or after `cutoff`. Returns how many there were.
#[inline(never)]
fn extend_train<P: Holdable>(
    train: &mut Train,
    entries: &[Option<Held<P>>],
    allowance: &Allowance,
    cutoff: Time,
) -> usize {
    let mut sums = *train;
    for entry in entries {
        let Some(Held { packet, stamp, .. }) = entry else { break };
        let len = packet.wire_len() as u64;
        if !allowance.covers(&sums, len) || stamp.arrived < cutoff {
            break;
        }
        sums.packets += 1;
        sums.bytes += len;
        sums.frames += packet.frames();
        sums.ip_bytes += u64::from(stamp.ip_len);
        sums.oldest = sums.oldest.min(stamp.arrived);
    }
    sums.packets - std::mem::replace(train, sums).packets
}
