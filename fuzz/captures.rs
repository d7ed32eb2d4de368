//! Reads arbitrary bytes as a capture file, which may be compressed.

#![no_main]

use spillway::trace::Reader;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let Ok(reader) = Reader::new("file", std::io::Cursor::new(file.to_vec())) else { return };
    // Unless the file is compressed, each record takes up some of its bytes, so reading must end.
    let records = reader.map_while(Result::ok).take(1 << 20).count();
    let is_compressed = matches!(file, [0x1f | 0x28 | 0x50..=0x5f | 0x04 | 0x02, ..]);
    assert!(records <= file.len() || is_compressed);
});
