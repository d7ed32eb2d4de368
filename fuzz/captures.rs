//! Reads arbitrary bytes as a capture file.

#![no_main]

use spillway::trace::Reader;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let Ok(reader) = Reader::new("file", std::io::Cursor::new(file.to_vec())) else { return };
    // Unless the file is compressed, each record takes up some of its bytes, so reading must end.
    let records = reader.map_while(Result::ok).take(1 << 20).count();
    assert!(records <= file.len() || file.starts_with(&[0x1f, 0x8b]));
});
