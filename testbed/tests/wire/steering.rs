//! Tests a real node with the flags for a switch that steers.

use crate::rig::*;
use spillway::wire::{Ip, ether_type};

#[test]
fn a_steering_rule_that_catches_the_nodes_own_packets_draws_a_warning() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    let node = cable.start(&["--prefix-rate", "198.18.2.9 = 1 Gbit,::/0=1G", "--remark=26=10"]);
    assert!(node.banner().contains("toward 198.18.2.9/32 at up to 1 Gbit/s"), "{}", node.banner());
    let mut packets = flow(9, 1, 64);
    for pass in 1..=5 {
        cable.route(&node, &packets);
        packets = cable.expect(1);
        let ip = Ip::parse(ether_type::IPV4, &packets[0]).unwrap();
        assert_eq!((ip.dscp(), ip.ttl), (10, 65 - pass), "only the TTL ends the loop");
        Ip { ttl: ip.ttl - 1, ..ip }.update(&mut packets[0]);
        // Fewer returns could be resends over other paths.
        let status = settle(&node);
        assert_eq!(warns_of(&status, "steers the node's own packets back"), pass == 5, "{status}");
    }
}

#[test]
fn steering_flags_that_make_no_sense_are_refused_with_a_fix() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    for (flag, wanted) in [
        ("--prefix-rate=198.18.2.0/24", "198.18.2.0/24=100G"),
        ("--prefix-rate=198.18.2.0/33=1G", "not an address with a prefix length"),
        ("--prefix-rate=198.18.2.0/24=1G,198.18.2.7/24=2G", "198.18.2.0/24 two rates"),
        ("--remark=26=64", "from 0 to 63"),
        ("--remark=26=10,10=3", "not itself remarked"),
    ] {
        let error = cable.try_start(&[flag]).err().expect(flag).to_string();
        assert!(error.contains(wanted), "{error}");
    }
}
