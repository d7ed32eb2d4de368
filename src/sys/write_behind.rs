//! Writing a file through io_uring, while the writer goes on to fill the next block.

use io_uring::{IoUring, opcode, types::Fd};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;

/// A file that takes whole blocks. If a write fails, as on a full disk, it is cut back to the end of
/// the last block that was written in full.
pub struct WriteBehind {
    /// `None` where io_uring is missing or forbidden, or the file has no offsets.
    ring: Option<IoUring>,
    file: File,
    can_be_cut: bool,
    /// The kernel owns its bytes while it is here.
    in_flight: Option<Vec<u8>>,
    /// The length of the blocks that have been written.
    whole: u64,
}

impl WriteBehind {
    /// `file` must be empty, or else no regular file.
    pub fn new(file: File) -> Self {
        let mut this = Self::plain(file);
        this.can_be_cut = this.file.metadata().is_ok_and(|it| it.is_file());
        this.ring = this.can_be_cut.then(|| IoUring::new(2).ok()).flatten();
        this
    }

    /// For a file that is written where it stands, like standard output.
    pub fn plain(file: File) -> Self {
        Self { ring: None, file, can_be_cut: false, in_flight: None, whole: 0 }
    }

    /// Waits for the block before, and starts on this one.
    pub fn write(&mut self, block: Vec<u8>) -> io::Result<()> {
        self.flush()?;
        if self.ring.is_none() {
            let outcome = self.file.write_all(&block);
            return self.settle(block.len(), outcome);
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
            self.settle(len, outcome)?;
        }
        Ok(())
    }

    /// The length of the blocks that have been written in full.
    pub fn written(&self) -> u64 {
        self.whole
    }

    fn settle(&mut self, len: usize, outcome: io::Result<()>) -> io::Result<()> {
        match outcome {
            Ok(()) => self.whole += len as u64,
            // Should this fail too, the first error is the one to tell.
            Err(_) if self.can_be_cut => drop(self.file.set_len(self.whole)),
            Err(_) => {}
        }
        outcome
    }

    fn submit(&mut self, from: usize) -> io::Result<()> {
        let (Some(ring), Some(block)) = (&mut self.ring, &self.in_flight) else { return Ok(()) };
        let rest = &block[from..];
        let write = opcode::Write::new(Fd(self.file.as_raw_fd()), rest.as_ptr(), rest.len() as u32);
        // SAFETY: the block is neither touched nor freed until `flush` has seen the outcome.
        unsafe { ring.submission().push(&write.offset(self.whole + from as u64).build()) }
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
            // If there still is a block, the kernel may yet read it.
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
