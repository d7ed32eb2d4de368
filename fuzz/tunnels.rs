//! Parses arbitrary bytes as the payload of a valid outer IP header, and as the packet in a valid
//! tunnel.

#![no_main]

use spillway::wire::{
    Address, Encapsulation, Ethernet, Ip, Mac, Tunnel, TunnelKind, protocol, reseal,
};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, cut, payload @ ..] = input else { return };
    let address = if choice & 0x80 == 0 { "198.18.3.1" } else { "2001:db8:3::1" };
    let address: Address = address.parse().unwrap();
    let header = Ethernet::new(Mac([2; 6]), Mac([4; 6]), address.ether_type());

    let protocols = [protocol::GRE, protocol::UDP, protocol::IPV4, protocol::IPV6];
    let mut frame = header.frame(&[]);
    Ip::new(address, address, protocols[usize::from(choice & 3)], payload.len())
        .append(0, &mut frame);
    frame.extend_from_slice(payload);
    // The parser sees only a packet's first pool frame, which may hold only part of the packet.
    let head = &frame[..frame.len().saturating_sub((*cut).into())];
    for encap in
        [Encapsulation::parse(head, frame.len()), Encapsulation::parse_cut(head, head.len())]
            .into_iter()
            .flatten()
    {
        assert!(encap.start <= encap.end.min(head.len()));
        assert!(
            encap.roce(head).ok().is_none_or(|it| encap.start + it.ip.total_len <= frame.len())
        );
    }
    if let Ok((encap, roce)) = Encapsulation::with_roce(&frame) {
        reseal(&encap, &roce, &mut frame);
        assert_eq!(Encapsulation::with_roce(&frame), Ok((encap, roce)));
    }

    let kind = TunnelKind::ALL[usize::from(choice >> 2) % TunnelKind::ALL.len()];
    let tunnel = Tunnel {
        kind,
        id: kind.max_id().min((*cut).into()),
        source: address,
        destination: address,
    };
    let frame = tunnel.wrap(header, &header, payload, 0);
    let encap = Encapsulation::parse(&frame, frame.len()).unwrap();
    assert_eq!((encap.tunnel, &frame[encap.start..encap.end]), (Some(tunnel), payload));
});
