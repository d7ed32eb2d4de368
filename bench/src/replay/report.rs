//! Reports what a replay sent, and how fast.

use super::player::Player;
use crate::playlist::{Playlist, Skipped};
use serde::Serialize;
use spillway::port::Mode;
use spillway::units::ByteCount;
use std::fmt;
use std::time::Duration;

/// What `spill-bench replay --json` prints.
#[derive(Serialize)]
pub(super) struct Report {
    /// The version of this format.
    version: u32,
    /// The interface.
    iface: String,
    /// The I/O mode.
    io: String,
    /// Packets that the interface took.
    pub packets: u64,
    /// Packets that the interface refused.
    pub failed: u64,
    /// The bytes of the accepted and the refused packets together.
    bytes: u64,
    /// The number of complete loops.
    loops: u64,
    /// How long sending took.
    seconds: f64,
    /// The rate that was asked for. It is null at top speed.
    requested: Option<Speed>,
    /// The rate that was reached.
    achieved: Option<Speed>,
    /// The records that were skipped, counted once however many loops there were.
    skipped: Skipped,
    /// How often the captures' clock steps back, in one loop.
    clock_steps: u64,
}

#[derive(Serialize)]
struct Speed {
    /// Packets a second.
    pps: f64,
    /// Mbit/s.
    mbps: f64,
}

impl Report {
    pub fn new(iface: &str, mode: Mode, playlist: &Playlist, player: &Player) -> Self {
        let (offered, bytes) = (playlist.progress.packets, playlist.progress.bytes);
        let (failed, last_sent) = (player.refused.min(offered), player.last_sent);
        let speed = |packets: u64, time: Duration| {
            let pps = packets as f64 / time.as_secs_f64();
            pps.is_finite().then(|| Speed { pps, mbps: pps * bytes as f64 / offered as f64 * 8e-6 })
        };
        // A packet takes up the time until the next is due, and so does the last one.
        let planned = player.schedule.due();
        let taken = last_sent.max(planned);
        Self {
            version: 1,
            iface: iface.into(),
            io: mode.to_string(),
            packets: offered - failed,
            failed,
            bytes,
            loops: playlist.loops_done,
            seconds: last_sent.as_secs_f64(),
            requested: speed(offered, planned),
            achieved: speed(offered - failed, taken),
            skipped: playlist.notes.skipped,
            clock_steps: playlist.notes.clock_steps,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { packets, seconds, iface, io, loops, .. } = self;
        writeln!(
            f,
            "sent {packets} packets, {}, in {seconds:.3} s on {iface} ({io}); loops: {loops}",
            ByteCount(self.bytes)
        )?;
        for (label, speed) in [("requested", &self.requested), ("achieved", &self.achieved)] {
            match speed {
                Some(Speed { pps, mbps }) => {
                    writeln!(f, "  {label:<10} {pps:>12.1} packets/s {mbps:>12.2} Mbit/s")?
                }
                None => writeln!(f, "  {label:<10} {:>12}", "top speed")?,
            }
        }
        if self.skipped != Skipped::default() {
            writeln!(f, "  skipped    {}", self.skipped)?;
        }
        Ok(())
    }
}
