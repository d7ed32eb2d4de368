//! Makes a header template of one frame, and reads a changed copy with it. Whatever the template
//! reads, the parsers must read in the same way.

#![no_main]

use spillway::wire::{Encapsulation, HeaderTemplate, Roce};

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
    let long = read::<{ HeaderTemplate::LEN }>(&template, &other);
    if template.is_short() {
        assert_eq!(read::<{ HeaderTemplate::SHORT_LEN }>(&template, &other), long);
    }
    if let Some((read, tunnel_id)) = long {
        let (parsed, roce) = Encapsulation::with_roce(&other).unwrap();
        assert_eq!((read, encap.outer, encap.start), (roce, parsed.outer, parsed.start));
        assert_eq!(tunnel_id, parsed.tunnel.map_or(0, |it| it.id));
    }
});

/// The headers and the tunnel's id that `template` reads from the first `N` bytes of `frame`.
fn read<const N: usize>(template: &HeaderTemplate, frame: &[u8]) -> Option<(Roce, u32)> {
    let head: [u8; N] = std::array::from_fn(|at| frame.get(at).copied().unwrap_or(0));
    let roce = match template.is_ipv4() {
        true => template.read::<true, N>(&head, frame.len(), frame.len() as u16),
        false => template.read::<false, N>(&head, frame.len(), frame.len() as u16),
    };
    let roce = roce.filter(|it| template.matches(&head) && !it.opcode.is_datagram())?;
    Some((roce, template.tunnel_id(&head)))
}
