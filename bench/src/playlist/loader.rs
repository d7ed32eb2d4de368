//! Turns a capture's records into frames to send, and counts the records that it must skip.

use super::clock::CaptureClock;
use serde::Serialize;
use spillway::host::Interface;
use spillway::trace::{Addressing, Decoded, Reader, Record};
use spillway::wire::{Encapsulation, Ethernet, Opcode, Reject};
use spillway::{Error, Result};
use std::fmt;
use std::time::Duration;

/// A clock that jumps back and forth can add up to any time. This bound keeps the sums in range.
const LONGEST_LOOP: Duration = Duration::from_secs(1 << 32);

/// The options for turning records into frames.
#[derive(Clone, Default)]
pub(crate) struct Preparation {
    pub addressing: Addressing,
    pub pad: bool,
    /// Whether to skip the frames that a node would not send back.
    pub only_returnable: bool,
    pub interface: String,
    pub mtu: usize,
}

impl Preparation {
    pub fn new(interface: &Interface, addressing: Addressing, pad: bool) -> Self {
        let (mtu, interface) = (interface.mtu.min(Interface::MAX_MTU), interface.name.clone());
        Self { addressing, pad, only_returnable: false, interface, mtu }
    }
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize)]
pub(crate) struct Skipped {
    /// Records that hold only the start of their packet.
    pub cut_short: u64,
    /// Frames that are too long to send.
    pub oversized: u64,
    /// Records from a type of link that carries no IP.
    pub unusable_link: u64,
    /// Frames that are not IP, when the tunnel carries only IP.
    pub not_ip: u64,
    /// Frames whose tunnel had to change, and is fragmented or cannot be opened.
    pub not_rewritten: u64,
    /// Frames that a node would not send back, if only those that it would are wanted.
    pub not_roce: u64,
}

/// What reading the captures has met.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Notes {
    pub skipped: Skipped,
    /// How often a capture's clock was set back.
    pub clock_steps: u64,
}

pub(super) struct Item {
    pub frame: Vec<u8>,
    /// The frame's time, counted from the first frame.
    pub at: Duration,
    /// The amount that is added to the frame's PSN on each loop.
    pub psn_step: u32,
}

impl Item {
    /// The item's approximate memory in bytes, including its vector slot and the allocator's
    /// overhead.
    pub fn memory(&self) -> u64 {
        (self.frame.capacity() + size_of::<Self>() + 16) as u64
    }
}

/// Reads one loop's captures, one straight after another.
pub(super) struct Loader<'a> {
    preparation: &'a Preparation,
    pub notes: Notes,
    /// The longest frame that was skipped for its length.
    longest_skipped: usize,
    count: u64,
    /// The time of the last frame.
    at: Duration,
}

impl<'a> Loader<'a> {
    pub fn new(preparation: &'a Preparation) -> Self {
        Self {
            preparation,
            notes: Notes::default(),
            longest_skipped: 0,
            count: 0,
            at: Duration::ZERO,
        }
    }

    /// Reads one capture. `take` is called with each frame, and the notes so far.
    pub fn read(
        &mut self,
        mut reader: Reader,
        mut take: impl FnMut(Item, Notes) -> Result<()>,
    ) -> Result<()> {
        let (mut at, mut clock) = (self.period(), CaptureClock::default());
        let (earlier_frames, earlier_steps) = (self.count, self.notes.clock_steps);
        for record in reader.by_ref() {
            let record = record?;
            let (time, point) = (record.time, record.point);
            let Some(frame) = self.prepare(record) else { continue };
            at = at.saturating_add(clock.gap_before(time, point)).min(LONGEST_LOOP);
            (self.at, self.count) = (at, self.count + 1);
            self.notes.clock_steps = earlier_steps + clock.steps;
            take(Item { frame, at, psn_step: 0 }, self.notes)?;
        }
        self.notes.skipped.cut_short += u64::from(reader.ends_early());
        reader.unusable_link().filter(|_| self.count == earlier_frames).map_or(Ok(()), Err)
    }

    /// The length of the loop: from its first frame to its last, and one average gap to the next.
    pub fn period(&self) -> Duration {
        self.at + self.at / (self.count.max(2) - 1).try_into().unwrap_or(u32::MAX)
    }

    fn prepare(&mut self, record: Record) -> Option<Vec<u8>> {
        let preparation = self.preparation;
        let skip = |count: &mut u64| {
            *count += 1;
            None
        };
        let Some(mut frame) = record.frame else {
            return skip(&mut self.notes.skipped.unusable_link);
        };
        let mut len = frame.len() + record.missing;
        if frame.len() < Ethernet::MIN_LEN || (record.missing > 0 && !preparation.pad) {
            return skip(&mut self.notes.skipped.cut_short);
        }
        if preparation.pad && len <= u16::MAX.into() {
            Decoded::pad(&mut frame, record.missing);
            len = frame.len();
        }
        if len <= u16::MAX.into() {
            let frame = match preparation.addressing.rewrite(&frame, self.count as u32) {
                Ok(frame) => frame,
                Err(Reject::NotRoce) => return skip(&mut self.notes.skipped.not_ip),
                Err(_) => return skip(&mut self.notes.skipped.not_rewritten),
            };
            let is_returnable =
                || Encapsulation::with_roce(&frame).is_ok_and(|it| it.1.opcode != Opcode::CNP);
            if preparation.only_returnable && !is_returnable() {
                return skip(&mut self.notes.skipped.not_roce);
            }
            // The kernel allows for one VLAN tag beyond the MTU.
            let header_len =
                Ethernet::parse(&frame).map_or(0, |it| it.header_len().min(Ethernet::MIN_LEN + 4));
            len = frame.len();
            if len - header_len <= preparation.mtu {
                return Some(frame);
            }
        }
        self.longest_skipped = self.longest_skipped.max(len);
        skip(&mut self.notes.skipped.oversized)
    }

    /// Fails with the reason if there is nothing to send.
    pub fn check_not_empty(&self) -> Result<()> {
        let Preparation { interface, mtu, .. } = self.preparation;
        let error = Error::new(format!(
            "nothing to send: every record was skipped ({})",
            self.notes.skipped
        ));
        Err(match self.notes.skipped {
            _ if self.count > 0 => return Ok(()),
            Skipped { oversized: 1.., .. } => error.fix(format!(
                "{interface} has MTU {mtu}; raise it with `ip link set {interface} mtu {}`",
                self.longest_skipped - Ethernet::MIN_LEN
            )),
            Skipped { cut_short: 1.., .. } => {
                error.fix("if only their headers were captured, pass --pad; if the file is cut off, copy it again")
            }
            Skipped { not_ip: 1.., .. } => {
                error.fix("use a tunnel that carries Ethernet, such as gretap")
            }
            Skipped { not_rewritten: 1.., .. } => {
                error.fix("see what they hold with `spill-bench inspect`, or send them as captured, without --to and --encap")
            }
            Skipped { not_roce: 1.., .. } => error.fix(
                "use a capture of RoCEv2, such as `spill-bench generate` makes; if it has several tunnels, pass --encap",
            ),
            _ => Error::new("nothing to send: the capture has no packets").fix("name another file"),
        })
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = [
            (self.cut_short, "cut short"),
            (self.oversized, "larger than the MTU"),
            (self.unusable_link, "from an unusable link"),
            (self.not_ip, "not IP"),
            (self.not_rewritten, "that cannot be rewritten (a broken tunnel, or an IP fragment)"),
            (self.not_roce, "not RoCEv2 that a node returns"),
        ];
        let counts: Vec<_> = counts
            .iter()
            .filter(|it| it.0 > 0)
            .map(|(count, why)| format!("{count} {why}"))
            .collect();
        f.write_str(&counts.join(", "))
    }
}
