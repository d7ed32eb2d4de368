//! Streams captures that are too large to load. A thread reads them, loop after loop, just ahead of
//! the sender.

use super::loader::{Item, Loader, Notes, Preparation};
use super::renumber::{self, PsnRanges};
use spillway::host::MemoryBudget;
use spillway::trace::Reader;
use spillway::{Context, Error, Result};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;
use std::{mem, thread};

const CHUNK_BYTES: u64 = 1 << 20;
/// The most chunks to read ahead. A quarter of the free memory is the limit if that is less.
const CHUNKS_AHEAD: u64 = 32;

/// One or more frames. Their times count from the start of the first loop.
pub(super) struct Chunk {
    pub items: Vec<Item>,
    pub ends_loop: bool,
    /// The notes so far, counting only the first loop.
    pub notes: Notes,
}

pub(super) fn start(
    files: Vec<PathBuf>,
    preparation: Preparation,
    renumbers: bool,
) -> Result<Receiver<Result<Chunk>>> {
    let ahead = CHUNKS_AHEAD.min(MemoryBudget::now().bytes.0 / 4 / CHUNK_BYTES);
    let (sender, chunks) = mpsc::sync_channel(ahead as usize);
    let work = move || {
        // If the channel is closed the replay has ended, so the error need not be reported.
        let _ =
            feed(&files, &preparation, renumbers, &sender).map_err(|error| sender.send(Err(error)));
    };
    thread::Builder::new().name("reader".into()).spawn(work).context("cannot start a thread")?;
    Ok(chunks)
}

fn feed(
    files: &[PathBuf],
    preparation: &Preparation,
    renumbers: bool,
    out: &SyncSender<Result<Chunk>>,
) -> Result<()> {
    let (mut start, mut notes) = (Duration::ZERO, Notes::default());
    let (mut ranges, mut psn_steps) = (PsnRanges::new(), renumber::PsnSteps::default());
    let send = |items, ends_loop, notes| {
        out.send(Ok(Chunk { items, ends_loop, notes }))
            .map_err(|_| Error::new("the sender has finished"))
    };
    for loop_number in 0u32.. {
        let (mut loader, mut items, mut bytes) = (Loader::new(preparation), Vec::new(), 0);
        for file in files {
            loader.read(Reader::open(file)?, |mut item, so_far| {
                if bytes >= CHUNK_BYTES {
                    send(
                        mem::take(&mut items),
                        false,
                        if loop_number == 0 { so_far } else { notes },
                    )?;
                    bytes = 0;
                }
                match loop_number {
                    _ if !renumbers => {}
                    0 => ranges.add(&item.frame)?,
                    _ => {
                        let step = psn_steps.of(&item.frame).wrapping_mul(loop_number);
                        renumber::advance(&mut item.frame, step);
                    }
                }
                bytes += item.memory();
                items.push(Item { at: start + item.at, ..item });
                Ok(())
            })?;
        }
        loader.check_not_empty()?;
        if loop_number == 0 {
            (notes, psn_steps) = (loader.notes, ranges.take_steps());
        }
        start += loader.period();
        send(items, true, notes)?;
        super::check_rereadable(files)?;
    }
    Ok(())
}
