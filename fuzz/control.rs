//! Reads arbitrary bytes as a request on the control socket.

#![no_main]

libfuzzer_sys::fuzz_target!(|line: &[u8]| spill_node::fuzzing::control_request(line));
