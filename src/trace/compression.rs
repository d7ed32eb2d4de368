//! Recognises a compressed file by its first bytes, and unpacks it as it is read.

use flate2::bufread::MultiGzDecoder;
use std::io::{self, BufRead, BufReader, Cursor, Read};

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
            (Box::new(BufReader::new(zstd::Decoder::with_buffer(source)?)), Some("zstd"))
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
