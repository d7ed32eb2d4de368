//! Reads a file through io_uring, keeping several blocks ahead of the caller.

use io_uring::{IoUring, opcode, types::Fd};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;

const BLOCK: usize = 1 << 20;
const DEPTH: usize = 8;

pub(crate) struct ReadAhead {
    ring: IoUring,
    file: File,
    /// The blocks are used in rotation. While a block's `outcome` is `None`, the kernel owns its
    /// bytes.
    blocks: Vec<Block>,
    current: usize,
    /// How many bytes of the current block the caller has read.
    taken: usize,
    next_offset: u64,
}

struct Block {
    bytes: Vec<u8>,
    offset: u64,
    outcome: Option<i32>,
}

impl ReadAhead {
    /// Returns the file as the error if io_uring is missing or forbidden, or the file is not a
    /// regular one.
    pub fn new(file: File) -> Result<Self, File> {
        let is_regular = file.metadata().is_ok_and(|it| it.is_file());
        let Some(ring) = IoUring::new(DEPTH as u32).ok().filter(|_| is_regular) else {
            return Err(file);
        };
        let block = |_| Block { bytes: vec![0; BLOCK], offset: 0, outcome: Some(0) };
        let blocks = (0..DEPTH).map(block).collect();
        let mut this = Self { ring, file, blocks, current: 0, taken: 0, next_offset: 0 };
        (0..DEPTH).for_each(|block| this.request_next(block));
        Ok(this)
    }

    fn request_next(&mut self, block: usize) {
        self.request(block, self.next_offset, BLOCK);
        self.next_offset += BLOCK as u64;
    }

    fn request(&mut self, number: usize, offset: u64, len: usize) {
        let block = &mut self.blocks[number];
        assert!(block.outcome.take().is_some(), "the kernel still has this block");
        block.offset = offset;
        let read = opcode::Read::new(
            Fd(self.file.as_raw_fd()),
            block.bytes[..len].as_mut_ptr(),
            len as u32,
        );
        // SAFETY: the bytes are neither touched nor freed until `wait_for` has seen the outcome.
        unsafe {
            self.ring.submission().push(&read.offset(offset).build().user_data(number as u64))
        }
        .expect("the ring has an entry for each block");
    }

    fn wait_for(&mut self, block: usize) -> io::Result<i32> {
        loop {
            for done in self.ring.completion() {
                self.blocks[done.user_data() as usize].outcome = Some(done.result());
            }
            if let Some(outcome) = self.blocks[block].outcome {
                return Ok(outcome);
            }
            match self.ring.submit_and_wait(1) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
    }
}

impl Read for ReadAhead {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let outcome = self.wait_for(self.current)?;
        let filled =
            usize::try_from(outcome).map_err(|_| io::Error::from_raw_os_error(-outcome))?;
        let block = &self.blocks[self.current];
        let len = (&block.bytes[self.taken..filled]).read(out)?;
        self.taken += len;
        if self.taken == filled && filled > 0 {
            let end = block.offset + filled as u64;
            match end as usize % BLOCK {
                0 => {
                    self.request_next(self.current);
                    self.current = (self.current + 1) % DEPTH;
                }
                // A short read need not be the end of the file. Only an empty one is.
                done => self.request(self.current, end, BLOCK - done),
            }
            self.taken = 0;
            // If this submission fails, the next wait submits the request instead.
            let _ = self.ring.submit();
        }
        Ok(len)
    }
}

impl Drop for ReadAhead {
    fn drop(&mut self) {
        if (0..DEPTH).any(|block| self.wait_for(block).is_err()) {
            // The kernel may still write to the blocks, so they must not be freed.
            std::mem::forget(std::mem::take(&mut self.blocks));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;

    #[test]
    fn a_file_reads_the_same_whatever_its_length() {
        for len in [0, 1, BLOCK, BLOCK * DEPTH + 1, BLOCK * (DEPTH + 3) - 1] {
            let content = Vec::from_iter((0..len).map(|i| (i % 251) as u8));
            let mut file = tempfile::NamedTempFile::new().unwrap();
            file.write_all(&content).unwrap();
            let mut read = Vec::new();
            match ReadAhead::new(file.reopen().unwrap()) {
                Ok(mut ahead) => ahead.read_to_end(&mut read),
                Err(mut plain) => plain.read_to_end(&mut read),
            }
            .unwrap();
            assert!(read == content, "{len}");
        }
    }
}
