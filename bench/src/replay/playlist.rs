//! The frames to send, loaded and prepared before the clock starts.

use super::pace::Progress;
use super::renumber;
use serde::Serialize;
use spillway::trace::{Addressing, Reader, Record};
use spillway::units::ByteCount;
use spillway::wire::{Envelope, Ethernet, reseal};
use spillway::{Error, Result};
use std::fmt;
use std::time::Duration;

const MAX_MEMORY: ByteCount = ByteCount(4 << 30);
/// Roughly what a frame costs beyond its bytes.
const ITEM_OVERHEAD: u64 = 64;

/// How records become frames.
pub(super) struct Preparation {
    pub addressing: Addressing,
    pub pad: bool,
    pub mtu: usize,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize)]
pub(super) struct Skipped {
    pub cut_short: u64,
    pub oversized: u64,
    pub unusable_link: u64,
    /// Where the tunnel carries only IP.
    pub not_ip: u64,
}

pub(super) struct Item {
    pub frame: Vec<u8>,
    /// Since the first frame.
    at: Duration,
    /// How far its PSN moves on each loop.
    pub stride: u32,
}

#[derive(Default)]
pub(super) struct Playlist {
    items: Vec<Item>,
    pub skipped: Skipped,
    /// The longest frame that was skipped for its length.
    longest_skipped: usize,
    memory: u64,
    position: usize,
    pub loops_done: u64,
    pub progress: Progress,
}

impl Playlist {
    /// Adds a capture, to follow straight on from those before it.
    pub fn load(&mut self, mut reader: Reader, how: &Preparation) -> Result<()> {
        let (mut at, mut latest) = (self.period(), None);
        for record in reader.by_ref() {
            let record = record?;
            let time = record.time;
            let Some(frame) = self.prepare(record, how) else { continue };
            // Interfaces' clocks differ a little, so time can run backwards in a capture.
            at += time.saturating_sub(latest.unwrap_or(time));
            latest = latest.max(Some(time));
            self.memory += frame.len() as u64 + ITEM_OVERHEAD;
            if self.memory > MAX_MEMORY.0 {
                return Err(Error::new(format!(
                    "the frames to send take more than {MAX_MEMORY} of memory"
                ))
                .fix("take a part with `editcap -c`, and lengthen it with --loop and --renumber"));
            }
            self.items.push(Item { frame, at, stride: 0 });
        }
        self.skipped.cut_short += u64::from(reader.ends_early());
        reader.unusable_link().filter(|_| latest.is_none()).map_or(Ok(()), Err)
    }

    fn prepare(&mut self, record: Record, how: &Preparation) -> Option<Vec<u8>> {
        let skip = |count: &mut u64| {
            *count += 1;
            None
        };
        let Some(mut frame) = record.frame else { return skip(&mut self.skipped.unusable_link) };
        let mut len = frame.len() + record.missing;
        if frame.len() < Ethernet::MIN_LEN || (record.missing > 0 && !how.pad) {
            return skip(&mut self.skipped.cut_short);
        }
        if len <= u16::MAX.into() {
            pad(&mut frame, len);
            let Some(frame) = how.addressing.apply(&frame, self.items.len() as u32) else {
                return skip(&mut self.skipped.not_ip);
            };
            // The kernel allows for one VLAN tag beyond the MTU.
            let header_len =
                Ethernet::parse(&frame).map_or(0, |it| it.header_len().min(Ethernet::MIN_LEN + 4));
            len = frame.len();
            if len - header_len <= how.mtu {
                return Some(frame);
            }
        }
        self.longest_skipped = self.longest_skipped.max(len);
        skip(&mut self.skipped.oversized)
    }

    /// Fails with the reason if there is nothing to send.
    pub fn check_not_empty(&self, interface: &str, mtu: usize) -> Result<()> {
        let error =
            Error::new(format!("nothing to send: every record was skipped ({})", self.skipped));
        Err(match self.skipped {
            _ if !self.items.is_empty() => return Ok(()),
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
            _ => Error::new("nothing to send: the capture has no packets").fix("name another file"),
        })
    }

    pub fn renumber_each_loop(&mut self) {
        renumber::plan(&mut self.items);
    }

    /// The progress that one loop makes.
    pub fn one_loop(&self) -> Progress {
        let bytes = self.items.iter().map(|item| item.frame.len() as u64).sum();
        Progress { packets: self.items.len() as u64, bytes, captured: self.period() }
    }

    /// The length of one loop: from its first frame to its last, and one average gap to the next.
    fn period(&self) -> Duration {
        let span = self.items.last().map_or(Duration::ZERO, |last| last.at);
        span + span / (self.items.len().max(2) - 1) as u32
    }

    pub fn next_frame(&self) -> &[u8] {
        &self.items[self.position].frame
    }

    /// Moves past the frame that [`Playlist::next_frame`] gave.
    pub fn advance(&mut self) {
        let item = &mut self.items[self.position];
        self.progress.packets += 1;
        self.progress.bytes += item.frame.len() as u64;
        renumber::advance(item);
        let at = item.at;
        self.position = (self.position + 1) % self.items.len();
        self.loops_done += u64::from(self.position == 0);
        self.progress.captured +=
            if self.position == 0 { self.period() } else { self.items[self.position].at } - at;
    }
}

fn pad(frame: &mut Vec<u8>, len: usize) {
    if len > frame.len() {
        frame.resize(len, 0);
        if let Ok((envelope, roce)) = Envelope::with_roce(frame) {
            reseal(&envelope, &roce, frame);
        }
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = [
            (self.cut_short, "cut short"),
            (self.oversized, "larger than the MTU"),
            (self.unusable_link, "from an unusable link"),
            (self.not_ip, "not IP"),
        ];
        let counts: Vec<_> = counts
            .iter()
            .filter(|it| it.0 > 0)
            .map(|(count, why)| format!("{count} {why}"))
            .collect();
        f.write_str(&counts.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replay::pace::Pace;
    use spillway::trace::Writer;

    /// Frames of 100 bytes, captured at these milliseconds.
    fn playlist(files: &[&[u64]]) -> Playlist {
        let mut playlist = Playlist::default();
        for times in files {
            let mut writer = Writer::new(Vec::new()).unwrap();
            times
                .iter()
                .for_each(|&ms| writer.write(Duration::from_millis(ms), &[0; 100], 100).unwrap());
            let reader =
                Reader::new("test", std::io::Cursor::new(writer.finish().unwrap())).unwrap();
            playlist
                .load(
                    reader,
                    &Preparation { addressing: Addressing::default(), pad: false, mtu: 1500 },
                )
                .unwrap();
        }
        playlist
    }

    fn due_micros(playlist: &mut Playlist, pace: Pace, count: usize) -> Vec<u64> {
        let next = |_| {
            let due = pace.due(playlist.progress);
            playlist.advance();
            (due.as_secs_f64() * 1e6).round() as u64
        };
        (0..count).map(next).collect()
    }

    #[test]
    fn the_millionth_loop_is_timed_like_the_first() {
        let due = due_micros(&mut playlist(&[&[500, 501, 504]]), Pace::Captured(2.0), 3_000_003);
        assert_eq!(due[..4], [0, 500, 2000, 3000]);
        assert_eq!(due[3_000_000..], [0, 500, 2000].map(|micros| 3_000_000_000 + micros));
    }

    #[test]
    fn files_follow_each_other_and_time_never_runs_backwards() {
        let due = due_micros(&mut playlist(&[&[900, 904, 902], &[10, 11]]), Pace::Captured(1.0), 5);
        assert_eq!(due, [0, 4000, 4000, 6000, 7000]);
    }

    #[test]
    fn fixed_rates_ignore_the_captures_times() {
        for pace in [Pace::Packets(1000.0), Pace::Bits(800_000.0)] {
            assert_eq!(due_micros(&mut playlist(&[&[0, 77]]), pace, 4), [0, 1000, 2000, 3000]);
        }
    }
}
