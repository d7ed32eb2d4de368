//! Recognises a compressed file by its first bytes, and unpacks it as it is read.

use flate2::bufread::MultiGzDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};
use std::error::Error;
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};

/// The unpacked bytes of `source`, and the name of its compression if it has any.
pub(super) fn unpack(
    mut source: impl BufRead + Send + 'static,
) -> io::Result<(Box<dyn Read + Send>, Option<&'static str>)> {
    // A pipe may deliver even these few bytes in several parts.
    let mut magic = Vec::new();
    source.by_ref().take(4).read_to_end(&mut magic)?;
    let source = Cursor::new(magic.clone()).chain(source);
    Ok(match magic[..] {
        [0x1f, 0x8b, ..] => (Box::new(BufReader::new(MultiGzDecoder::new(source))), Some("gzip")),
        // The second is a skippable frame, with which `pzstd` starts its files.
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            let zstd = Zstd { source, frame: FrameDecoder::new(), ends_early: false };
            (Box::new(BufReader::new(zstd)), Some("zstd"))
        }
        [0x04, 0x22, 0x4d, 0x18] | [0x02, 0x21, 0x4c, 0x18] => {
            (Box::new(Lz4(lz4_flex::frame::FrameDecoder::new(source))), Some("lz4"))
        }
        _ => (Box::new(source), None),
    })
}

/// Reads all the frames of an lz4 file, where the library stops after each.
struct Lz4<R: Read>(lz4_flex::frame::FrameDecoder<R>);

impl<R: BufRead> Read for Lz4<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let len = self.0.read(out)?;
            if len > 0 || out.is_empty() || self.0.get_mut().fill_buf()?.is_empty() {
                return Ok(len);
            }
        }
    }
}

/// Reads all the frames of a zstd file, and verifies their checksums.
struct Zstd<R> {
    source: R,
    frame: FrameDecoder,
    ends_early: bool,
}

impl<R: BufRead> Read for Zstd<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.frame.can_collect() == 0 {
            if !self.frame.is_finished() {
                self.decode_block()?;
            } else if !self.start_next_frame()? {
                break;
            }
        }
        self.frame.read(out)
    }
}

impl<R: BufRead> Zstd<R> {
    fn decode_block(&mut self) -> io::Result<()> {
        /// An empty last block, and room for a checksum.
        const END_OF_FRAME: [u8; 7] = [1, 0, 0, 0, 0, 0, 0];
        let one = || BlockDecodingStrategy::UptoBlocks(1);
        match self.frame.decode_blocks(&mut self.source, one()).map_err(io_error) {
            // The decoder keeps up to a window of its output until the frame ends.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                self.ends_early = true;
                self.frame.decode_blocks(&END_OF_FRAME[..], one()).map(drop).map_err(io_error)
            }
            outcome => outcome.map(drop),
        }
    }

    /// Returns false at the end of the file.
    fn start_next_frame(&mut self) -> io::Result<bool> {
        if self.ends_early {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let stored = self.frame.get_checksum_from_data();
        if stored.is_some() && stored != self.frame.get_calculated_checksum() {
            return Err(io::Error::other("a frame's checksum is wrong"));
        }
        while !self.source.fill_buf()?.is_empty() {
            match self.frame.reset(&mut self.source) {
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                    length,
                    ..
                })) => io::copy(&mut self.source.by_ref().take(length.into()), &mut io::sink())?,
                outcome => return outcome.map(|()| true).map_err(io_error),
            };
        }
        Ok(false)
    }
}

/// The I/O error behind `error`, or else `error` itself.
fn io_error(error: FrameDecoderError) -> io::Error {
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    match causes.find_map(|cause| cause.downcast_ref::<io::Error>()) {
        Some(cause) => {
            cause.raw_os_error().map_or(cause.kind().into(), io::Error::from_raw_os_error)
        }
        None => io::Error::other(error.to_string()),
    }
}
