//! Queues text for a stream whose reader may stall. Only the queue's own thread ever blocks on the
//! stream.

use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

/// The most lines that the queue holds, in addition to what the stream itself buffers.
const CAPACITY: usize = 1024;
/// A line is cut after this many bytes, so that a full queue takes about 4 MiB at most.
const MAX_LINE_LEN: usize = 4096;

pub(super) struct Queue {
    entries: async_channel::Sender<Entry>,
    /// The lines that were dropped from the front, and have not been reported yet.
    left_out: Arc<AtomicUsize>,
}

enum Entry {
    Line(String),
    /// The sender is told when all earlier lines have been written.
    Flush(mpsc::Sender<()>),
}

impl Queue {
    /// Starts the writing thread. If lines have to be dropped, `notice` is given their number, and
    /// returns the text to write in their place.
    pub fn start(
        mut stream: impl Write + Send + 'static,
        notice: impl Fn(usize) -> String + Send + 'static,
    ) -> io::Result<Self> {
        let (entries, queued) = async_channel::bounded(CAPACITY);
        let queue = Self { entries, left_out: Arc::default() };
        let left_out = Arc::clone(&queue.left_out);
        // Write errors are ignored, because the node keeps running if the reader has gone away.
        let work = move || {
            while let Ok(entry) = queued.recv_blocking() {
                if let count @ 1.. = left_out.swap(0, Relaxed) {
                    let _ = stream.write_all(notice(count).as_bytes());
                }
                match entry {
                    Entry::Line(line) => _ = stream.write_all(line.as_bytes()),
                    Entry::Flush(done) => _ = done.send(()),
                }
            }
        };
        thread::Builder::new().name("output".into()).spawn(work).map(|_| queue)
    }

    /// Queues `text` without blocking.
    pub fn push(&self, text: &str) {
        for line in text.lines() {
            self.send(Entry::Line(format!(
                "{}\n",
                &line[..line.floor_char_boundary(MAX_LINE_LEN)]
            )));
        }
    }

    /// Waits up to a second for everything to be written. Returns whether it was.
    pub fn flush(&self) -> bool {
        let (done, outcome) = mpsc::channel();
        self.send(Entry::Flush(done));
        wait_for(&outcome).is_some()
    }

    /// A full queue drops its oldest entry, so that the last lines before an exit are kept.
    fn send(&self, entry: Entry) {
        if let Ok(Some(Entry::Line(_))) = self.entries.force_send(entry) {
            self.left_out.fetch_add(1, Relaxed);
        }
    }
}

/// Waits a second, in ten steps, so that a stall of this process uses up only one step.
pub(super) fn wait_for<T>(outcome: &mpsc::Receiver<T>) -> Option<T> {
    (0..10).find_map(|_| outcome.recv_timeout(Duration::from_millis(100)).ok())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::{BufRead, BufReader};

    #[test]
    fn a_stalled_reader_blocks_no_writer_and_is_told_how_many_lines_it_missed() {
        const LINES: usize = 5000;
        let (reader, writer) = io::pipe().unwrap();
        let queue = Queue::start(writer, |count| format!("missed {count}\n")).unwrap();
        (0..LINES).for_each(|number| queue.push(&format!("{number:<9999}\n")));
        assert!(!queue.flush());
        drop(queue);

        let (mut numbers, mut missed) = (Vec::new(), 0);
        for line in BufReader::new(reader).lines().map(Result::unwrap) {
            assert!(line.len() <= MAX_LINE_LEN);
            match line.strip_prefix("missed ") {
                Some(count) => missed += count.parse::<usize>().unwrap(),
                None => numbers.push(line.trim_end().parse::<usize>().unwrap()),
            }
        }
        // The flush took one place in the queue.
        let newest = Vec::from_iter(LINES - (CAPACITY - 1)..LINES);
        assert!(numbers.is_sorted_by(|a, b| a < b) && numbers.ends_with(&newest));
        assert!(missed > 0 && numbers.len() + missed == LINES, "{missed} were missed");
    }
}
