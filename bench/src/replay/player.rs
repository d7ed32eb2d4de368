//! Sends a playlist's frames at the requested pace.

use crate::pace::Pace;
use crate::playlist::Playlist;
use indicatif::ProgressBar;
use spillway::pool::{Cache, Packet};
use spillway::port::{MAX_BATCH, Port, Waiter};
use spillway::{Error, Result};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// The longest sleep, which bounds the delay in noticing Ctrl-C and in updating the progress bar.
const TICK: Duration = Duration::from_millis(50);
const STUCK_AFTER: Duration = Duration::from_secs(3);

pub(super) struct Player<'a> {
    pub port: &'a mut dyn Port,
    pub cache: Cache,
    pub pace: Pace,
    /// How many loops to play.
    pub loops: u64,
    /// How long to play for at most.
    pub duration: Duration,
    pub interrupted: &'a AtomicBool,
    pub bar: &'a ProgressBar,
    /// Packets that the interface would not take.
    pub refused: u64,
}

impl Player<'_> {
    /// Plays until a limit is reached. Returns how long after the start the last packet left.
    pub fn play(&mut self, playlist: &mut Playlist) -> Result<Duration> {
        Waiter::sharpen_timers();
        let (start, mut batch, mut last_sent) =
            (Instant::now(), Vec::with_capacity(MAX_BATCH), Duration::ZERO);
        while let (now, Some(due)) = (start.elapsed(), self.next_due(playlist))
            && now < self.duration + self.grace()
            && !self.interrupted.load(Relaxed)
        {
            if due > now {
                self.refused += self.port.send(&mut self.cache, &mut batch);
                sleep((due - now).min(self.port.retry_in().unwrap_or(TICK)));
            } else {
                self.wait_for(|port| port.room() > 0)?;
                self.fill(&mut batch, playlist, now);
                self.refused += self.port.send(&mut self.cache, &mut batch);
                last_sent = start.elapsed();
            }
            self.bar.set_position(playlist.progress.packets);
        }
        self.wait_for(|port| port.retry_in().is_none())?;
        Ok(last_sent)
    }

    /// Extra time after `duration`, so that a paced packet that was due just before the end is
    /// still sent and the count is exact.
    fn grace(&self) -> Duration {
        if self.pace == Pace::TopSpeed { Duration::ZERO } else { TICK }
    }

    fn next_due(&self, playlist: &Playlist) -> Option<Duration> {
        Some(self.pace.due(playlist.progress)).filter(|due| {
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
        }
    }

    fn wait_for(&mut self, condition: impl Fn(&dyn Port) -> bool) -> Result<()> {
        let mut deadline = None;
        while !condition(self.port) {
            if *deadline.get_or_insert_with(|| Instant::now() + STUCK_AFTER) < Instant::now() {
                return Err(Error::new(format!(
                    "the interface has taken no frame for {STUCK_AFTER:?}"
                ))
                .fix("check that its link is up, and that its peer is not pausing it"));
            }
            sleep(self.port.retry_in().unwrap_or_default());
            self.refused += self.port.send(&mut self.cache, &mut Vec::new());
        }
        Ok(())
    }
}
