//! Supplies the frames to send. They are loaded and prepared before the clock starts, or streamed
//! if they do not fit in memory.

mod clock;
mod loader;
mod renumber;
mod stream;

pub(crate) use loader::{Notes, Preparation, Skipped};

use crate::pace::ReplayProgress;
use loader::{Item, Loader};
use renumber::PsnRanges;
use spillway::host::MemoryBudget;
use spillway::trace::Reader;
use spillway::units::ByteCount;
use spillway::{Error, Result};
use std::path::PathBuf;
use std::sync::mpsc::Receiver;
use std::time::Duration;
use stream::Chunk;

/// The most memory for loaded frames. Half of the free memory is the limit if that is less.
const MAX_MEMORY: ByteCount = ByteCount(4 << 30);

pub(crate) struct Playlist {
    /// All the frames, or the chunk that is being sent.
    items: Vec<Item>,
    source: Source,
    position: usize,
    pub notes: Notes,
    pub loops_done: u64,
    pub progress: ReplayProgress,
    /// The error that ended the supply of frames, if any.
    pub failure: Option<Error>,
}

enum Source {
    Memory { period: Duration },
    Stream { chunks: Receiver<Result<Chunk>>, ends_loop: bool },
}

/// Fails unless `files` can be streamed more than once.
pub(crate) fn check_rereadable(files: &[PathBuf]) -> Result<()> {
    let is_pipe =
        |file: &&PathBuf| *file == "-" || file.exists() && !file.is_file() && !file.is_dir();
    files.iter().find(is_pipe).map_or(Ok(()), |pipe| {
        Err(Error::new(format!("{} is a pipe, which can be streamed only once", pipe.display()))
            .fix("leave out --stream, or save it to a file"))
    })
}

impl Playlist {
    /// Opens the captures. `renumbers` advances PSNs on each loop, and `streams` forces streaming
    /// however small the files are.
    pub fn open(
        files: &[PathBuf],
        preparation: &Preparation,
        renumbers: bool,
        streams: bool,
    ) -> Result<Self> {
        let limit = MAX_MEMORY.0.min(MemoryBudget::now().bytes.0 / 2);
        let size: u64 =
            files.iter().filter_map(|file| file.metadata().ok()).map(|it| it.len()).sum();
        if !streams
            && size <= limit
            && let Some(playlist) = Self::load(files, preparation, renumbers, limit)?
        {
            return Ok(playlist);
        }
        let chunks = stream::start(files.into(), preparation.clone(), renumbers)?;
        let mut playlist = Self::new(Vec::new(), Source::Stream { chunks, ends_loop: false });
        playlist.fetch();
        playlist.failure.take().map_or(Ok(playlist), Err)
    }

    /// Loads the captures. Returns `None` if they take more than `limit` bytes, as a compressed
    /// file can.
    fn load(
        files: &[PathBuf],
        preparation: &Preparation,
        renumbers: bool,
        limit: u64,
    ) -> Result<Option<Self>> {
        let (mut loader, mut items, mut memory) = (Loader::new(preparation), Vec::new(), 0);
        let outcome = files.iter().try_for_each(|file| {
            loader.read(Reader::open(file)?, |item, _| {
                memory += item.memory();
                items.push(item);
                let too_much = || {
                    Error::new(format!("the frames take more than {} of memory", ByteCount(limit)))
                        .fix("pass --stream")
                };
                if memory > limit { Err(too_much()) } else { Ok(()) }
            })
        });
        // A pipe cannot be read again from its start.
        if memory > limit && files.iter().all(|file| file.is_file()) {
            return Ok(None);
        }
        outcome.and_then(|()| loader.check_not_empty())?;
        if renumbers {
            let mut ranges = PsnRanges::new();
            items.iter().try_for_each(|item| ranges.add(&item.frame))?;
            let psn_steps = ranges.take_steps();
            items.iter_mut().for_each(|item| item.psn_step = psn_steps.of(&item.frame));
        }
        Ok(Some(Self {
            notes: loader.notes,
            ..Self::new(items, Source::Memory { period: loader.period() })
        }))
    }

    fn new(items: Vec<Item>, source: Source) -> Self {
        let (notes, progress) = Default::default();
        Self { items, source, position: 0, notes, loops_done: 0, progress, failure: None }
    }

    pub fn is_streamed(&self) -> bool {
        matches!(self.source, Source::Stream { .. })
    }

    /// The progress that one loop makes, if that is known.
    pub fn one_loop(&self) -> Option<ReplayProgress> {
        let Source::Memory { period } = self.source else { return None };
        let bytes = self.items.iter().map(|item| item.frame.len() as u64).sum();
        Some(ReplayProgress { packets: self.items.len() as u64, bytes, captured: period })
    }

    pub fn next_frame(&mut self) -> &mut [u8] {
        &mut self.items[self.position].frame
    }

    /// Moves past the frame that [`Playlist::next_frame`] gave.
    pub fn advance(&mut self) {
        let item = &mut self.items[self.position];
        self.progress.packets += 1;
        self.progress.bytes += item.frame.len() as u64;
        renumber::advance(&mut item.frame, item.psn_step);
        let at = item.at;
        self.position += 1;
        let next_at = match self.source {
            _ if self.position < self.items.len() => self.items[self.position].at,
            Source::Memory { period } => {
                (self.position, self.loops_done) = (0, self.loops_done + 1);
                period
            }
            Source::Stream { ends_loop, .. } => {
                self.loops_done += u64::from(ends_loop);
                self.fetch();
                self.items[0].at
            }
        };
        self.progress.captured += next_at.saturating_sub(at);
    }

    /// Takes the next chunk. If there is none, it keeps the last chunk and records the error.
    fn fetch(&mut self) {
        self.position = 0;
        let Source::Stream { chunks, ends_loop } = &mut self.source else { return };
        match chunks.recv().unwrap_or_else(|_| Err(Error::new("the captures cannot be read again")))
        {
            Ok(chunk) => {
                (self.items, *ends_loop, self.notes) = (chunk.items, chunk.ends_loop, chunk.notes)
            }
            Err(error) => _ = self.failure.get_or_insert(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pace::Pace;
    use spillway::trace::Writer;

    /// Frames of 100 bytes, captured at these milliseconds.
    fn playlist(files: &[&[u64]], streams: bool) -> (Playlist, tempfile::TempDir) {
        let directory = tempfile::tempdir().unwrap();
        let write = |(i, times): (usize, &&[u64])| {
            let path = directory.path().join(i.to_string());
            let mut writer = Writer::new(std::fs::File::create(&path).unwrap()).unwrap();
            times
                .iter()
                .for_each(|&ms| writer.write(Duration::from_millis(ms), &[0; 100], 100).unwrap());
            path
        };
        let files = Vec::from_iter(files.iter().enumerate().map(write));
        let preparation = Preparation { mtu: 1500, ..Preparation::default() };
        (Playlist::open(&files, &preparation, false, streams).unwrap(), directory)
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
        let due =
            due_micros(&mut playlist(&[&[500, 501, 504]], false).0, Pace::Captured(2.0), 3_000_003);
        assert_eq!(due[..4], [0, 500, 2000, 3000]);
        assert_eq!(due[3_000_000..], [0, 500, 2000].map(|micros| 3_000_000_000 + micros));
    }

    #[test]
    fn files_follow_each_other_and_time_never_runs_backwards() {
        for streams in [false, true] {
            let (mut playlist, _files) = playlist(&[&[900, 904, 902], &[10, 11]], streams);
            let due = due_micros(&mut playlist, Pace::Captured(1.0), 7);
            assert_eq!(
                (due, playlist.loops_done),
                (vec![0, 4000, 4000, 6000, 7000, 8750, 12750], 1)
            );
        }
    }

    #[test]
    fn fixed_rates_ignore_the_captures_times() {
        for pace in [Pace::Packets(1000.0), Pace::Bits(800_000.0)] {
            assert_eq!(
                due_micros(&mut playlist(&[&[0, 77]], false).0, pace, 4),
                [0, 1000, 2000, 3000]
            );
        }
    }
}
