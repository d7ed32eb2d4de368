//! Writes a file through io_uring, so that the caller can fill the next block in the meantime.

use io_uring::{IoUring, opcode, types::Fd};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;

/// A file that is written in whole blocks. If a write fails, as on a full disk, the file is
/// truncated to the end of the last block that was written in full.
pub struct WriteBehind {
    /// `None` if io_uring is missing or forbidden, or the file is not a regular one.
    ring: Option<IoUring>,
    file: File,
    can_truncate: bool,
    /// The block that is being written. The kernel owns its bytes while it is here.
    in_flight: Option<Vec<u8>>,
    /// The total length of the blocks that have been written in full, in bytes.
    written_len: u64,
}

impl WriteBehind {
    /// If `file` is a regular file, it must be empty.
    pub fn new(file: File) -> Self {
        let mut this = Self::plain(file);
        this.can_truncate = this.file.metadata().is_ok_and(|it| it.is_file());
        this.ring = this.can_truncate.then(|| IoUring::new(2).ok()).flatten();
        this
    }

    /// Writes at the file's current position, without io_uring, and never truncates. This suits
    /// standard output.
    pub fn plain(file: File) -> Self {
        Self { ring: None, file, can_truncate: false, in_flight: None, written_len: 0 }
    }

    /// Waits until the previous block has been written, and then starts writing `block`.
    pub fn write(&mut self, block: Vec<u8>) -> io::Result<()> {
        self.flush()?;
        if self.ring.is_none() {
            let outcome = self.file.write_all(&block);
            return self.finish_block(block.len(), outcome);
        }
        self.in_flight = Some(block);
        self.submit(0)
    }

    /// Waits until every block has been written.
    pub fn flush(&mut self) -> io::Result<()> {
        let mut done = 0;
        while let Some(len) = self.in_flight.as_ref().map(Vec::len) {
            let outcome = match self.wait()? {
                code @ ..0 => Err(io::Error::from_raw_os_error(-code)),
                written if done + written as usize == len => Ok(()),
                0 => Err(io::ErrorKind::WriteZero.into()),
                written => {
                    done += written as usize;
                    self.submit(done)?;
                    continue;
                }
            };
            self.in_flight = None;
            self.finish_block(len, outcome)?;
        }
        Ok(())
    }

    /// The length of the blocks that have been written in full.
    pub fn written(&self) -> u64 {
        self.written_len
    }

    fn finish_block(&mut self, len: usize, outcome: io::Result<()>) -> io::Result<()> {
        match outcome {
            Ok(()) => self.written_len += len as u64,
            // If truncating fails too, the write's error is still the one to report.
            Err(_) if self.can_truncate => drop(self.file.set_len(self.written_len)),
            Err(_) => {}
        }
        outcome
    }

    fn submit(&mut self, from: usize) -> io::Result<()> {
        let (Some(ring), Some(block)) = (&mut self.ring, &self.in_flight) else { return Ok(()) };
        let rest = &block[from..];
        let write = opcode::Write::new(Fd(self.file.as_raw_fd()), rest.as_ptr(), rest.len() as u32);
        // SAFETY: the block is neither touched nor freed until `flush` has seen the outcome.
        unsafe { ring.submission().push(&write.offset(self.written_len + from as u64).build()) }
            .expect("only one write is ever in the ring");
        ring.submit().map(drop)
    }

    fn wait(&mut self) -> io::Result<i32> {
        let ring = self.ring.as_mut().expect("only a ring has a block in flight");
        loop {
            if let Some(done) = ring.completion().next() {
                return Ok(done.result());
            }
            match ring.submit_and_wait(1) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
    }
}

impl Drop for WriteBehind {
    fn drop(&mut self) {
        if self.flush().is_err() {
            // If a block is still in flight, the kernel may still read it, so it must not be freed.
            std::mem::forget(self.in_flight.take());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_arrive_whole_and_in_order_with_and_without_a_ring() {
        for open in [WriteBehind::new, WriteBehind::plain] {
            let file = tempfile::NamedTempFile::new().unwrap();
            let blocks = [vec![1; 10], vec![], vec![2; 3 << 20], vec![3; 7]];
            let mut out = open(file.reopen().unwrap());
            blocks.iter().for_each(|block| out.write(block.clone()).unwrap());
            drop(out);
            assert!(std::fs::read(file.path()).unwrap() == blocks.concat());
        }
    }
}
