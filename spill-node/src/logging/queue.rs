//! Queues text for a stream whose reader may stall. Only the queue's own thread ever blocks on the
//! stream.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

/// The most bytes that the queue holds, in addition to what the stream itself buffers.
const CAPACITY: usize = 256 << 10;
/// A wait for the reader lasts a second, in ten steps of 100 ms. Counting steps, and not time,
/// means that a stall of this process uses up only one step.
pub(super) const WAIT_STEP: Duration = Duration::from_millis(100);
pub(super) const WAIT_STEPS: usize = 10;

#[derive(Default)]
pub(super) struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    texts: VecDeque<String>,
    /// The total length of `texts` and of the text that is being written.
    bytes: usize,
    /// The lines that were dropped from the front of `texts`, and have not been reported yet.
    left_out: usize,
}

impl Queue {
    /// Starts the writing thread. If lines have to be dropped, `notice` is given their number, and
    /// returns the text to write in their place.
    pub fn start(
        mut stream: impl Write + Send + 'static,
        notice: impl Fn(usize) -> String + Send + 'static,
    ) -> io::Result<Arc<Self>> {
        let queue = Arc::new(Self::default());
        let own = Arc::clone(&queue);
        let work = move || {
            loop {
                let (left_out, text) = own.take();
                let notice = if left_out > 0 { notice(left_out) } else { String::new() };
                // The node keeps running if the reader has gone away.
                let _ = stream.write_all((notice + &text).as_bytes());
                own.lock().bytes -= text.len();
                own.changed.notify_all();
            }
        };
        thread::Builder::new().name("output".into()).spawn(work).map(|_| queue)
    }

    /// Queues `text` without blocking. If the queue is full, the oldest text is dropped, so that
    /// the last lines before an exit are kept.
    pub fn push(&self, text: String) {
        let mut state = self.lock();
        state.bytes += text.len();
        while state.bytes > CAPACITY
            && let Some(oldest) = state.texts.pop_front()
        {
            state.bytes -= oldest.len();
            state.left_out += oldest.lines().count();
        }
        state.texts.push_back(text);
        self.changed.notify_all();
    }

    /// Waits up to a second for everything to be written. Returns whether it was.
    pub fn flush(&self) -> bool {
        (0..WAIT_STEPS).any(|_| {
            let waited = self.changed.wait_timeout_while(self.lock(), WAIT_STEP, |it| it.bytes > 0);
            waited.is_ok_and(|(state, _)| state.bytes == 0)
        })
    }

    /// Waits for the next text. Returns the number of lines dropped before that text, and the text.
    fn take(&self) -> (usize, String) {
        let mut state = self.lock();
        loop {
            if let Some(text) = state.texts.pop_front() {
                return (std::mem::take(&mut state.left_out), text);
            }
            state = self.changed.wait(state).expect("nothing panics under this lock");
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics under this lock")
    }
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
        (0..LINES).for_each(|number| queue.push(format!("{number:0999}\n")));
        assert!(!queue.flush() && queue.lock().bytes <= CAPACITY);

        let (mut lines, mut next, mut missed) = (BufReader::new(reader).lines(), 0, 0);
        while next < LINES {
            let line = lines.next().unwrap().unwrap();
            match line.strip_prefix("missed ").map(|count| count.parse::<usize>().unwrap()) {
                Some(count) => (next, missed) = (next + count, missed + count),
                None => {
                    assert_eq!(line.parse(), Ok(next));
                    next += 1;
                }
            }
        }
        assert!(next == LINES && (1..LINES).contains(&missed), "{missed} of {next}");
    }
}
