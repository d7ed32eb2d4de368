//! Tests route look-up, forwarding and neighbour discovery.

use crate::rig::*;
use spillway::wire::neighbour::{self, Message, Station};
use spillway::wire::{Address, Ethernet, icrc};
use std::time::Duration;

const ROUTES: &str = r#"
[[route]]
prefix = "198.19.0.0/16"
via = ["198.18.2.2", "198.18.3.2"]
[[route]]
prefix = "198.19.7.0/24"
via = ["198.18.4.2"]
[[route]]
prefix = "::/0"
via = ["198.18.4.2"]
"#;

#[test]
fn the_longest_prefix_wins_and_families_do_not_mix() {
    let mut rig = Rig::new(&config("", ROUTES));
    let ports = ["198.19.7.1", "2001:db8:99::1", "198.18.3.2", "198.18.99.1"]
        .map(|to| rig.port_taken(to, 1));
    assert_eq!((ports, rig.dropped("no_route")), ([Some(4), Some(4), Some(3), None], 1));
}

#[test]
fn forwarding_changes_only_the_macs_and_the_ttl() {
    let mut rig = Rig::new(&config("", ""));
    let mut packet = packet(builder(peer(4), 1, 0));
    rig.receive(SENDER, &packet);
    let (left, roce) = (&rig.left[0], rig.left[0].roce().unwrap());
    assert_eq!(Ethernet::parse(&left.frame), Ok(Ethernet::new(peer_mac(4), own_mac(4), 0x0800)));
    assert!(roce.ip.ttl == 63 && icrc::verify(&roce, &left.frame[14..]));
    packet[8] = 1;
    rig.receive(SENDER, &packet);
    assert_eq!(rig.dropped("ttl_expired"), 1);
}

#[test]
fn packets_wait_for_an_unknown_neighbour_but_not_for_ever() {
    for (own, known, silent) in [
        ("198.18.4.1", "198.18.4.7", "198.18.4.8"),
        ("2001:db8:4::1", "2001:db8:4::7", "2001:db8:4::8"),
    ] {
        let [own, known, silent] =
            [own, known, silent].map(|text| text.parse::<Address>().unwrap());
        let (mut rig, switch) =
            (Rig::new(&config("", "")), Station { address: own, mac: own_mac(4) });
        (0..3).for_each(|psn| rig.receive(SENDER, &packet(builder(known, 1, psn))));
        rig.receive(SENDER, &packet(builder(silent, 1, 0)));
        assert_eq!(Message::parse(&rig.left[0].frame), Some(Message::Question(switch, known)));

        rig.receive_frame(
            4,
            &neighbour::answer(Station { address: known, mac: peer_mac(9) }, switch),
        );
        rig.run_for(Duration::from_secs(2));
        assert!(rig.left.iter().filter_map(Left::roce).map(|roce| roce.psn.get()).eq(0..3));
        assert_eq!(
            (rig.dropped("no_neighbour"), rig.cache.available()),
            (1, rig.cache.pool().frames())
        );
    }
}

#[test]
fn a_neighbour_in_use_is_asked_for_again_and_its_new_mac_is_taken() {
    let (mut rig, address) = (Rig::new(&config("", "")), Address::from([198, 18, 4, 7]));
    let switch = Station { address: [198, 18, 4, 1].into(), mac: own_mac(4) };
    rig.receive_frame(4, &neighbour::answer(Station { address, mac: peer_mac(8) }, switch));
    rig.run_for(Duration::from_secs(3));
    for psn in 0..100 {
        rig.receive(SENDER, &packet(builder(address, 1, psn)));
        rig.run_for(Duration::from_millis(1));
    }
    assert_eq!(rig.left.iter().filter(|left| Message::parse(&left.frame).is_some()).count(), 1);
    rig.receive_frame(4, &neighbour::answer(Station { address, mac: peer_mac(9) }, switch));
    rig.receive(SENDER, &packet(builder(address, 1, 100)));
    assert_eq!((rig.left.len(), &rig.left[101].frame[..6]), (102, &peer_mac(9).0[..]));
}
