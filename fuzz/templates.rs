//! Makes a header template of one frame, and reads a changed copy with it. Whatever the template
//! reads, the parsers must read in the same way.

#![no_main]

use spillway::wire::{Encapsulation, HeaderTemplate};

/// The input starts with this many changes, each an offset and the bits to flip there.
const CHANGES: usize = 4;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((changes, frame)) = input.split_at_checked(2 * CHANGES) else { return };
    let Ok((encap, roce)) = Encapsulation::with_roce(frame) else { return };
    let Some(template) = HeaderTemplate::new(frame, &encap, &roce) else { return };
    let mut other = frame.to_vec();
    for &[offset, bits] in changes.as_chunks().0 {
        other[usize::from(offset) % frame.len()] ^= bits;
    }
    let head = std::array::from_fn(|at| other.get(at).copied().unwrap_or(0));
    let read = match template.is_ipv4() {
        true => template.read::<true>(&head, other.len(), other.len() as u16),
        false => template.read::<false>(&head, other.len(), other.len() as u16),
    };
    if let Some(read) = read.filter(|it| template.matches(&head) && !it.opcode.is_datagram()) {
        let (parsed, roce) = Encapsulation::with_roce(&other).unwrap();
        assert_eq!((read, encap.outer, encap.start), (roce, parsed.outer, parsed.start));
        assert_eq!(template.tunnel_id(&head), parsed.tunnel.map_or(0, |it| it.id));
    }
});
