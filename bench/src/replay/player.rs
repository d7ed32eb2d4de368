//! Sends a playlist's frames at the requested pace.

use super::carrier::CarrierWatch;
use crate::pace::{Pace, Schedule};
use crate::playlist::Playlist;
use indicatif::ProgressBar;
use spillway::pool::{Cache, Packet};
use spillway::port::{MAX_BATCH, Port, Waiter};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// The longest sleep, which bounds the delay in noticing Ctrl-C and in updating the progress bar.
const TICK: Duration = Duration::from_millis(50);
pub(super) const STUCK_AFTER: Duration = Duration::from_secs(3);
/// The first few gaps of a capture that are at least this long are announced.
const LONG_GAP: Duration = Duration::from_secs(2);
const GAPS_ANNOUNCED: usize = 5;

/// Why a replay could not go on.
pub(super) enum Fault {
    CarrierLost,
    /// The interface took no frame for [`STUCK_AFTER`].
    Stuck,
}

pub(super) struct Player<'a> {
    pub port: &'a mut dyn Port,
    pub cache: Cache,
    pub schedule: Schedule,
    /// How many loops to play.
    pub loops: u64,
    /// How long to play for at most.
    pub duration: Duration,
    pub interrupted: &'a AtomicBool,
    pub carrier: CarrierWatch,
    pub bar: &'a ProgressBar,
    /// Packets that the interface would not take.
    pub refused: u64,
    /// How long after the start the last packet left.
    pub last_sent: Duration,
}

impl Player<'_> {
    /// Plays until a limit is reached. After a fault, the packets that had not left count as
    /// refused.
    pub fn play(&mut self, playlist: &mut Playlist) -> Result<(), Fault> {
        self.send_all(playlist).inspect_err(|_| self.refused += self.port.unfinished() as u64)
    }

    fn send_all(&mut self, playlist: &mut Playlist) -> Result<(), Fault> {
        Waiter::sharpen_timers();
        let (start, mut batch, mut announced) =
            (Instant::now(), Vec::with_capacity(MAX_BATCH), Vec::new());
        while let (now, Some(due)) = (start.elapsed(), self.next_due(playlist))
            && now < self.duration + self.grace()
            && !self.interrupted.load(Relaxed)
        {
            self.check_carrier()?;
            if due > now {
                self.announce_gap(playlist.progress.packets, due - now, &mut announced);
                self.refused += self.port.send(&mut self.cache, &mut batch);
                sleep((due - now).min(self.port.retry_in().unwrap_or(TICK)));
            } else {
                self.wait_for(|port| port.room() > 0)?;
                self.fill(&mut batch, playlist, now);
                self.refused += self.port.send(&mut self.cache, &mut batch);
                self.last_sent = start.elapsed();
            }
            self.bar.set_position(playlist.progress.packets);
        }
        self.wait_for(|port| port.retry_in().is_none())
    }

    fn check_carrier(&self) -> Result<(), Fault> {
        if self.carrier.is_lost() { Err(Fault::CarrierLost) } else { Ok(()) }
    }

    /// Says why nothing will be sent for a while. `announced` has the number of packets that were
    /// `sent` before each gap that has been announced.
    fn announce_gap(&self, sent: u64, gap: Duration, announced: &mut Vec<u64>) {
        if gap >= LONG_GAP
            && matches!(self.schedule.pace, Pace::Captured(_))
            && announced.len() < GAPS_ANNOUNCED
            && !announced.contains(&sent)
        {
            announced.push(sent);
            let seconds = gap.as_secs_f64();
            self.bar.suspend(|| {
                eprintln!("note: waiting out a gap of {seconds:.1} s after packet {sent}; --maxsleep shortens such gaps")
            });
        }
    }

    /// Extra time after `duration`, so that a paced packet that was due just before the end is
    /// still sent and the count is exact.
    fn grace(&self) -> Duration {
        if self.schedule.pace == Pace::TopSpeed { Duration::ZERO } else { TICK }
    }

    fn next_due(&self, playlist: &Playlist) -> Option<Duration> {
        Some(self.schedule.due()).filter(|due| {
            playlist.loops_done < self.loops && playlist.failure.is_none() && *due < self.duration
        })
    }

    fn fill(&mut self, batch: &mut Vec<Packet>, playlist: &mut Playlist, now: Duration) {
        let room = self.port.room().min(MAX_BATCH);
        while batch.len() < room
            && self.next_due(playlist).is_some_and(|due| due <= now)
            && let Some(packet) = self.cache.store(playlist.next_frame())
        {
            batch.push(packet);
            playlist.advance();
            self.schedule.advance(playlist.progress);
        }
    }

    fn wait_for(&mut self, condition: impl Fn(&dyn Port) -> bool) -> Result<(), Fault> {
        let mut deadline = None;
        while !condition(self.port) {
            self.check_carrier()?;
            if *deadline.get_or_insert_with(|| Instant::now() + STUCK_AFTER) < Instant::now() {
                return Err(Fault::Stuck);
            }
            sleep(self.port.retry_in().unwrap_or_default());
            self.refused += self.port.send(&mut self.cache, &mut Vec::new());
        }
        Ok(())
    }
}
