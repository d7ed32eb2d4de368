//! Models a cable with a delay. It injects one scripted fault into a transfer, and records how the
//! sender and the receiver recover.

use serde::Serialize;
use spillway::units::Time;
use spillway::wire::{Encapsulation, Psn, Roce};
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

const DELAY: Duration = Duration::from_millis(10);
/// The number of packets in the transfer. Every eighth packet asks for an ACK.
pub(super) const PACKETS: u32 = 96;
/// 4.096 µs × 2¹⁶, or 268 ms.
pub(super) const ACK_TIMEOUT: Duration = Duration::from_nanos(4096 << 16);
/// The number of the packet that most faults affect. It is in the middle of a message.
const TARGET_PACKET: u32 = 42;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(into = "&str")]
pub(in crate::checks::interop) enum Fault {
    OneLost,
    TwoGaps,
    ResendLost,
    LaterResendLost,
    NakLost,
    TailLost,
    TailLostThrice,
    LastAckLost,
    Doubled,
    Overtaken,
}

impl Fault {
    pub const ALL: [Self; 10] = [
        Self::OneLost,
        Self::TwoGaps,
        Self::ResendLost,
        Self::LaterResendLost,
        Self::NakLost,
        Self::TailLost,
        Self::TailLostThrice,
        Self::LastAckLost,
        Self::Doubled,
        Self::Overtaken,
    ];

    /// Whether data packet `number` is lost on its `attempt`, counting from 1.
    fn loses_data(self, number: u32, attempt: u32) -> bool {
        match self {
            Self::OneLost | Self::NakLost => number == TARGET_PACKET && attempt == 1,
            Self::TwoGaps => {
                (number == TARGET_PACKET || number == TARGET_PACKET + 2) && attempt == 1
            }
            Self::ResendLost => number == TARGET_PACKET && attempt <= 2,
            Self::LaterResendLost => {
                [(TARGET_PACKET, 1), (TARGET_PACKET + 2, 2)].contains(&(number, attempt))
            }
            Self::TailLost => number == PACKETS - 1 && attempt == 1,
            Self::TailLostThrice => number == PACKETS - 1 && attempt <= 3,
            Self::LastAckLost | Self::Doubled | Self::Overtaken => false,
        }
    }
}

impl From<Fault> for &str {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::OneLost => "one packet lost",
            Fault::TwoGaps => "two gaps in one flight",
            Fault::ResendLost => "the resend lost too",
            Fault::LaterResendLost => "a later resend lost",
            Fault::NakLost => "the NAK lost",
            Fault::TailLost => "the last packet lost",
            Fault::TailLostThrice => "the last lost three times",
            Fault::LastAckLost => "the last ACK lost",
            Fault::Doubled => "one packet doubled",
            Fault::Overtaken => "one packet overtaken",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Side {
    Sender,
    Receiver,
}

/// What the two ends did, in terms that do not depend on their speed.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Recovery {
    /// Each NAK, and each time that the sender went back to resend, in order.
    steps: Vec<String>,
    /// Packets that reached the receiver after it had accepted them.
    duplicates: u32,
    /// The number of ACKs beyond those that the accepted packets asked for.
    extra_acks: i32,
    is_complete: bool,
}

pub(super) struct FaultyCable {
    fault: Fault,
    first: Option<Psn>,
    attempts: [u32; PACKETS as usize],
    /// The packet that the sender sent last. `expected` is the one that the receiver needs next.
    previous: Option<u32>,
    expected: u32,
    has_lost_an_answer: bool,
    /// The frame that is held back, so that later frames overtake it.
    late: Option<Vec<u8>>,
    /// The packet number in a NAK that the sender has received and not yet acted on.
    nak: Option<u32>,
    /// When the sender last got an answer or timed out.
    timer_from: Time,
    /// The frames on the cable, keyed by arrival time and then by the order of sending.
    in_flight: BTreeMap<(Time, u64), (Side, Vec<u8>)>,
    serial: u64,
    recovery: Recovery,
}

impl FaultyCable {
    pub fn new(fault: Fault) -> Self {
        Self {
            fault,
            first: None,
            attempts: [0; _],
            previous: None,
            expected: 0,
            has_lost_an_answer: false,
            late: None,
            nak: None,
            timer_from: Time::ZERO,
            in_flight: BTreeMap::new(),
            serial: 0,
            recovery: Recovery::default(),
        }
    }

    pub fn handle_frame(&mut self, now: Time, from: Side, frame: Vec<u8>) {
        match (from, self.read(&frame)) {
            (Side::Sender, Some((number, ..))) => self.handle_data(now, number, frame),
            (Side::Receiver, Some((number, _, is_nak))) if self.loses_answer(number, is_nak) => {}
            _ => self.carry(now, from, frame),
        }
    }

    fn handle_data(&mut self, now: Time, number: u32, frame: Vec<u8>) {
        if self.previous.replace(number).is_some_and(|previous| number <= previous) {
            self.note_going_back(now, number);
        }
        self.attempts[number as usize] += 1;
        match (self.fault, number, self.attempts[number as usize]) {
            (fault, _, attempt) if fault.loses_data(number, attempt) => {}
            (Fault::Overtaken, TARGET_PACKET, 1) => self.late = Some(frame),
            (Fault::Doubled, TARGET_PACKET, 1) => {
                [frame.clone(), frame].into_iter().for_each(|it| self.carry(now, Side::Sender, it))
            }
            _ => self.carry(now, Side::Sender, frame),
        }
        if let Some(late) = self.late.take_if(|_| number == TARGET_PACKET + 4) {
            self.carry(now, Side::Sender, late);
        }
    }

    /// Records that the sender went back to packet `number`, and why. InfiniBand lets a timeout
    /// take from one to four times its nominal length. The sender's own queue delays what the cable
    /// sees, so 0.75 of that length already counts as a timeout.
    fn note_going_back(&mut self, now: Time, number: u32) {
        let timeouts = (now - self.timer_from).div_duration_f64(ACK_TIMEOUT);
        let (cause, timer_from) = match self.nak.take() {
            Some(_) if timeouts < 0.75 => ("at once".into(), self.timer_from),
            _ if (0.75..4.0).contains(&timeouts) => ("on a timeout".into(), now),
            _ => (format!("after {timeouts:.1} timeouts"), now),
        };
        self.recovery.steps.push(format!("back to {number} {cause}"));
        self.timer_from = timer_from;
    }

    fn loses_answer(&mut self, number: u32, is_nak: bool) -> bool {
        match is_nak {
            true => self.recovery.steps.push(format!("NAK {number}")),
            false => self.recovery.extra_acks += 1,
        }
        let is_target = match self.fault {
            Fault::NakLost => is_nak,
            Fault::LastAckLost => number == PACKETS - 1,
            _ => false,
        };
        is_target && !std::mem::replace(&mut self.has_lost_an_answer, true)
    }

    fn carry(&mut self, now: Time, from: Side, frame: Vec<u8>) {
        let to = if from == Side::Sender { Side::Receiver } else { Side::Sender };
        self.serial += 1;
        self.in_flight.insert((now + DELAY, self.serial), (to, frame));
    }

    /// Returns the next frame that has arrived by `now`, with the side that it arrives at.
    pub fn poll(&mut self, now: Time) -> Option<(Side, Vec<u8>)> {
        let (to, frame) = self.in_flight.first_entry().filter(|it| it.key().0 <= now)?.remove();
        match (to, self.read(&frame)) {
            (Side::Receiver, Some((number, roce, _))) => {
                self.recovery.duplicates += u32::from(number < self.expected);
                self.recovery.extra_acks -= i32::from(number == self.expected && roce.ack_request);
                self.expected += u32::from(number == self.expected);
            }
            (Side::Sender, Some((number, _, is_nak))) => {
                (self.timer_from, self.nak) = (now, self.nak.or(is_nak.then_some(number)));
                self.recovery.is_complete |= !is_nak && number == PACKETS - 1;
            }
            (_, None) => {}
        }
        Some((to, frame))
    }

    pub fn next_deadline(&self) -> Time {
        self.in_flight.first_key_value().map_or(Time::NEVER, |((due, _), _)| *due)
    }

    pub fn recovery(self) -> Recovery {
        self.recovery
    }

    /// If `frame` belongs to the transfer, returns its number, its headers, and whether it is a
    /// NAK.
    fn read(&mut self, frame: &[u8]) -> Option<(u32, Roce, bool)> {
        let (encap, roce) = Encapsulation::with_roce(frame).ok()?;
        let number = roce.psn.since(*self.first.get_or_insert(roce.psn)) as u32;
        let is_nak = roce.syndrome(&frame[encap.start..]) == Some(Roce::SEQUENCE_NAK);
        (number < PACKETS).then_some((number, roce, is_nak))
    }
}

impl fmt::Display for Recovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let duplicates = match (self.duplicates, self.extra_acks) {
            (0, 0) => None,
            (count, acks) if count as i32 == acks => Some("an ACK for every duplicate"),
            _ => Some("not one ACK for each duplicate"),
        };
        let ending = (!self.is_complete).then_some("incomplete");
        let parts = self.steps.iter().map(String::as_str).chain(duplicates).chain(ending);
        f.pad(&Vec::from_iter(parts).join(", "))
    }
}
