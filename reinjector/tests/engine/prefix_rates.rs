//! Tests the rates that an operator sets for networks.

use crate::rig::*;
use reinjector::{Config, Feedback};
use std::time::Duration;

const MODES: [Feedback; 2] = [Feedback::None, Feedback::Echo];
/// The network of hosts 256 to 511.
const NETWORK: &str = "198.18.1.0/24";
/// At this rate, ten packets leave in a millisecond.
const RATE: u64 = 80_000_000;

fn limited(feedback: Feedback, limits: &[(&str, u64)]) -> Config {
    Config { prefix_rates: rates(limits), ..config(feedback) }
}

#[test]
fn a_prefix_shares_its_rate_among_its_hosts_and_classes_and_the_longest_prefix_wins() {
    for feedback in MODES {
        let config = limited(feedback, &[(NETWORK, RATE), ("198.18.1.128/25", RATE / 10)]);
        let mut rig = Rig::with(&config, 100_000).answering();
        for psn in 0..1500 {
            let other_class = Stub { dscp: 10, ..stub(257, psn) };
            rig.hold([stub(256, psn), other_class, stub(400, psn), stub(7, psn)]);
        }
        rig.run_for(millis(100));
        let [first, second, narrower, unlisted] = [256, 257, 400, 7].map(|it| rig.count_to(it));
        assert!((1000..1006).contains(&(first + second)), "{first} {second}");
        assert!(first.abs_diff(second) < 5, "{first} {second}");
        assert!((100..103).contains(&narrower), "{narrower}");
        assert_eq!(unlisted, 1500);
    }
}

#[test]
fn a_ports_shards_share_a_prefixs_rate_and_one_busy_shard_gets_all_of_it() {
    let mut rig = Rig::with_workers(&limited(Feedback::Echo, &[(NETWORK, RATE)]), 4).answering();
    for (shard, count) in [3000, 300, 300, 300].into_iter().enumerate() {
        rig.inlet = shard;
        rig.hold((0..count).map(|psn| stub(256 + shard as u16 % 2, psn)));
    }
    rig.run_for(millis(100));
    let counts = [0, 1, 2, 3].map(|shard| rig.left.iter().filter(|it| it.shard == shard).count());
    assert!(counts.iter().all(|count| (249..=252).contains(count)), "{counts:?}");
    rig.run_for(millis(50));
    rig.left.clear();
    rig.run_for(millis(100));
    assert!((999..=1001).contains(&rig.left.len()), "{}", rig.left.len());
    assert!(rig.left.iter().all(|left| left.shard == 0));
}

#[test]
fn each_port_has_a_prefixs_whole_rate() {
    let config = limited(Feedback::Echo, &[(NETWORK, RATE)]);
    let mut rig = Rig::shaped(&config, Shape { ports: 2, ..Shape::default() }).answering();
    for port in 0..2 {
        rig.inlet = port;
        rig.hold((0..1000).map(|psn| stub(256, psn)));
    }
    rig.run_for(millis(50));
    assert!((1000..=1004).contains(&rig.left.len()), "{}", rig.left.len());
}

#[test]
fn neither_idling_nor_a_pause_earns_a_burst() {
    for feedback in MODES {
        // At 8 Gbit/s, one packet leaves each microsecond.
        let mut rig = Rig::with(&limited(feedback, &[(NETWORK, 100 * RATE)]), 100_000).answering();
        for round in 0..2 {
            rig.hold((0..1000).map(|psn| stub(256, 1000 * round + psn)));
            rig.run_for(micros(20));
            // A new window may take a marker's interval to open.
            let least = if feedback.routes() { 6 } else { 19 };
            assert!((least..=22).contains(&rig.left.len()), "{}", rig.left.len());
            rig.pause(3, 10_000);
            rig.run_for(millis(20));
            assert_eq!(rig.left.len(), 1000);
            for (index, it) in rig.left.windows(12).enumerate() {
                // Nine pings may delay the first packet, each by its own 8 ns on the link.
                let time = it[11].at - it[0].at + Duration::from_nanos(9 * 9);
                assert!(time >= micros(10), "{feedback}: 12 packets in {time:?} from {index} on");
            }
            rig.left.clear();
        }
    }
}

#[test]
fn held_packets_follow_their_prefixs_new_rate_and_still_leave_if_it_is_removed() {
    for feedback in MODES {
        let config = limited(feedback, &[(NETWORK, 1000), ("198.18.2.0/24", 1000)]);
        let mut rig = Rig::with(&config, 10_000).answering();
        rig.hold((0..1000).flat_map(|psn| [stub(0x101, psn), stub(0x201, psn)]));
        rig.run_for(millis(10));
        assert_eq!(rig.left.len(), 2);

        rig.reconfigure(&limited(feedback, &[("198.18.2.0/24", RATE)]));
        rig.run_for(millis(10));
        assert_eq!(rig.count_to(0x101), 1000);
        assert!((100..=105).contains(&rig.count_to(0x201)), "{}", rig.count_to(0x201));
    }
}

#[test]
fn routed_packets_keep_their_order_when_their_prefix_gains_or_loses_a_rate() {
    let mut rig = Rig::new(Feedback::Auto, 100).answering();
    for (round, limits) in (0..).zip([&[][..], &[(NETWORK, RATE)], &[]]) {
        rig.reconfigure(&limited(Feedback::Auto, limits));
        rig.hold((0..100).map(|psn| stub(256, 100 * round + psn)));
        rig.run_for(millis(1));
        assert!(rig.held() > 50);
    }
    rig.run_for(millis(100));
    assert_eq!(rig.psns(), Vec::from_iter(0..300));
}
