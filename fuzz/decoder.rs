//! Decodes arbitrary bytes as a captured frame, and then pads, renumbers and re-addresses it.

#![no_main]

use spillway::trace::{Addressing, Decoded, Extent, Wrapping};
use spillway::wire::{Encapsulation, TunnelKind, icrc};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, missing, frame @ ..] = input else { return };
    let missing = usize::from(*missing);
    let decoded = Decoded::new(frame, missing);
    assert!(decoded.tunnels().count() <= Decoded::MAX_TUNNELS);
    let packet = &frame[decoded.packet.clone()];
    match decoded.roce {
        Ok(roce) => _ = (roce.read_len(packet), roce.syndrome(packet)),
        Err(reason) => assert!(!reason.to_string().is_empty()),
    }
    // The decoder reads all that a node reads, and in the same way.
    if let Ok((encap, roce)) = Encapsulation::with_roce(frame) {
        assert_eq!((decoded.roce, decoded.packet.start), (Ok(roce), encap.start));
    }

    let mut padded = frame.to_vec();
    Decoded::pad(&mut padded, missing);
    let mut whole = Decoded::new(&padded, 0);
    if let Ok(roce) = whole.roce {
        whole.set_psn(roce.psn + 1, &mut padded);
        assert_eq!(Decoded::new(&padded, 0).roce.map(|it| it.psn), Ok(roce.psn + 1));
        assert!(whole.extent != Extent::Whole || icrc::verify(&roce, &padded[whole.packet]));
    }

    let node = if choice & 0x80 == 0 { "198.18.3.1" } else { "2001:db8:3::1" }.parse().unwrap();
    let kind = TunnelKind::ALL[usize::from(*choice) % TunnelKind::ALL.len()];
    let mut addressing = Addressing { endpoints: Some((node, node)), ..Addressing::default() };
    for wrapping in [Wrapping::AsCaptured, Wrapping::Plain, Wrapping::In(kind, 0)] {
        addressing.wrapping = wrapping;
        if let (Some(sent), Ok(roce)) = (addressing.apply(frame, 0), decoded.roce) {
            assert_eq!(Decoded::new(&sent, 0).roce.map(|it| it.flow()), Ok(roce.flow()));
        }
    }
});
