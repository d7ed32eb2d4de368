//! Reads arbitrary text as a node's config file.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| spill_node::fuzzing::config_file(text));
