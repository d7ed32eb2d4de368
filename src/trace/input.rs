//! Buffers the bytes of a capture file, one record at a time.

use crate::Error;
use std::io::{self, Read};

/// Why no further record could be read.
pub(super) enum Stop {
    /// The file ends where a record would start.
    End,
    /// The file ends inside a record, as it does when the capturing program is killed.
    CutShort,
    Failed(Error),
}

pub(super) struct Input {
    source: Box<dyn Read + Send>,
    compression: Option<&'static str>,
    /// The current record, as far as it has been read.
    record: Vec<u8>,
    /// The offset at which the current record starts, in uncompressed bytes.
    offset: u64,
    big_endian: bool,
}

impl Input {
    pub fn new(source: Box<dyn Read + Send>, compression: Option<&'static str>) -> Self {
        Self { source, compression, record: Vec::new(), offset: 0, big_endian: false }
    }

    pub fn start_record(&mut self) {
        self.offset += self.record.len() as u64;
        self.record.clear();
    }

    /// Reads on until the record has `len` bytes.
    pub fn fill(&mut self, len: usize) -> Result<(), Stop> {
        let wanted = len.saturating_sub(self.record.len()) as u64;
        match self.source.by_ref().take(wanted).read_to_end(&mut self.record) {
            Ok(_) if self.record.len() >= len => Ok(()),
            Ok(_) if self.record.is_empty() => Err(Stop::End),
            Ok(_) => Err(Stop::CutShort),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(Stop::CutShort),
            Err(error) => Err(match self.compression.filter(|_| error.raw_os_error().is_none()) {
                Some(compression) => self.damaged(format!("{compression} reports: {error}")),
                None => Stop::Failed(Error::new(error)),
            }),
        }
    }

    pub fn record(&self) -> &[u8] {
        &self.record
    }

    pub fn set_big_endian(&mut self, big_endian: bool) {
        self.big_endian = big_endian;
    }

    pub fn is_big_endian(&self) -> bool {
        self.big_endian
    }

    /// The word at `at` in the record, in the file's byte order.
    pub fn word(&self, at: usize) -> u32 {
        let bytes = std::array::from_fn(|i| self.record[at + i]);
        if self.big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) }
    }

    /// The two halves of the word at `at`, in the order in which they are stored.
    pub fn halves(&self, at: usize) -> [u16; 2] {
        let (high, low) = ((self.word(at) >> 16) as u16, self.word(at) as u16);
        if self.big_endian { [high, low] } else { [low, high] }
    }

    pub fn damaged(&self, how: impl std::fmt::Display) -> Stop {
        Stop::Failed(
            Error::new(format!("the capture is damaged at byte {}: {how}", self.offset))
                .fix("copy it again, or keep what precedes the damage with `editcap IN OUT`"),
        )
    }
}
